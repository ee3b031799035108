//! A group's matrix products on the tensor cores: wgmma for warpgroups on Hopper, and `mma.sync` otherwise.
//!
//! As in CuTe, A is `(M, K)`, B is `(N, K)`, and the product is `A * Bᵀ`. A group's warps stack along M.

use warploom_codegen::Feature;
use warploom_codegen::lang::{IntoVal, Readable, Shared, Tensor, Val, instr, require, target};
use warploom_layout::{DType, Element, Operand, Space};

use crate::group::{WARP, WARPGROUP};
use crate::register_tile::{K_BITS, Multiplier, Product, RegisterTile, Source, TvLayout};
use crate::{Group, Tile, enter};

mod sealed {
    use super::{Shared, Source, Tile};

    #[allow(missing_debug_implementations, reason = "sealed")]
    pub struct Place(pub(super) Source);

    pub trait Located {
        fn place(&self) -> Place;
    }

    impl<T> Located for Shared<T> {
        fn place(&self) -> Place {
            Place(Source::Shared(self.retyped()))
        }
    }

    impl<T> Located for Tile<T> {
        fn place(&self) -> Place {
            Place(Source::Registers(self.held().aliased()))
        }
    }
}

/// An operand of a matrix product: a tensor in shared memory, or a [`Tile`].
#[diagnostic::on_unimplemented(
    message = "the tensor cores cannot read `{Self}`",
    label = "copy this to shared memory first, or load it with `load_operand`"
)]
pub trait MmaOperand<T>: sealed::Located {}

impl<T> MmaOperand<T> for Shared<T> {}
impl<T> MmaOperand<T> for Tile<T> {}

#[track_caller]
fn shape_of(source: &Source) -> [usize; 2] {
    match source {
        Source::Shared(tensor) => tensor.shape(),
        Source::Registers(tile) => crate::tile::with_rank(tile.shape()),
    }
}

/// `[m, n, k]`.
pub(crate) fn sizes([m, n]: [usize; 2], a: [usize; 2], b: [usize; 2], dtype: DType) -> [usize; 3] {
    let (k, step) = (a[1], K_BITS / dtype.bits() as usize);
    require(
        a == [m, k] && b == [n, k],
        format_args!("A of shape {a:?} times Bᵀ, B being {b:?}, is no tile of {:?}", [m, n]),
    );
    require(k > 0 && k.is_multiple_of(step), format_args!("K must be a multiple of {step} for {dtype}, and is {k}"));
    [m, n, k]
}

impl Group {
    /// The product in which this group's warps stack along M.
    #[track_caller]
    pub(crate) fn product(&self, operands: DType, shape: [usize; 3]) -> Product {
        require(self.size().is_multiple_of(WARP), "the tensor cores need whole warps");
        let multiplier = if self.size().is_multiple_of(WARPGROUP) { Multiplier::Wgmma } else { Multiplier::MmaSync };
        Product { multiplier, warps: [self.size() / WARP, 1], ..Product::synchronous(shape, operands, 1) }
    }

    #[track_caller]
    pub(crate) fn tv_layout(&self, operand: Operand, dtype: DType, shape: [usize; 2]) -> TvLayout {
        let mut product = self.product(dtype, [1; 3]);
        let unit = operand.modes().map(|mode| product.unit()[mode]);
        let divides = (0..2).all(|mode| shape[mode] > 0 && shape[mode].is_multiple_of(unit[mode]));
        require(
            divides,
            format_args!("for {} threads, {operand:?} must be a multiple of {unit:?}, not {shape:?}", self.size()),
        );
        operand.modes().into_iter().zip(shape).for_each(|(mode, extent)| product.shape[mode] = extent);
        product.tv_layout(operand)
    }

    /// A tile of zeros that this group's products can add to. Each warp has 16 rows of it, or a multiple of that.
    #[track_caller]
    pub fn accumulator(&self, (rows, columns): (usize, usize)) -> Tile<f32> {
        let _call = enter();
        let tv_layout = self.tv_layout(Operand::C, DType::TF32, [rows, columns]);
        RegisterTile::filled(self, tv_layout, Val::from(0f32).node()).into()
    }

    /// Loads a matrix into the registers from which the tensor cores take that operand. Masked elements are zero.
    #[track_caller]
    pub fn load_operand<T: Element, S: Space, A: Readable>(
        &self,
        operand: Operand,
        matrix: &Tensor<T, S, A>,
    ) -> Tile<T> {
        let _call = enter();
        RegisterTile::read(self, &self.tv_layout(operand, T::DTYPE, matrix.shape()), matrix).into()
    }

    /// [`Group::load_operand`] of a matrix that is stored as another type, and is cast to `T` in the registers.
    #[track_caller]
    pub fn load_operand_as<T: Element, U: Element, S: Space, A: Readable>(
        &self,
        operand: Operand,
        matrix: &Tensor<U, S, A>,
    ) -> Tile<T> {
        let _call = enter();
        RegisterTile::read(self, &self.tv_layout(operand, T::DTYPE, matrix.shape()), matrix).cast(T::DTYPE).into()
    }

    /// `tile` in the registers from which the tensor cores take that operand. It is free for an accumulator that becomes a
    /// 16-bit A. A product does this itself; do it once for a tile that a loop reuses.
    #[track_caller]
    pub fn to_operand<T: Element>(&self, operand: Operand, tile: &Tile<T>) -> Tile<T> {
        let _call = enter();
        tile.held().arranged(&self.tv_layout(operand, T::DTYPE, tile.shape())).into()
    }

    /// Adds `a * bᵀ` to `accumulator` with `mma.sync`, on any architecture. On Hopper, [`Group::start_gemm`] is faster.
    #[track_caller]
    pub fn gemm<A: Element, B: Element, C: Element>(
        &self,
        accumulator: &Tile<C>,
        a: &impl MmaOperand<A>,
        b: &impl MmaOperand<B>,
    ) {
        let _call = self.enter();
        let (a, b) = (a.place().0, b.place().0);
        let shape = sizes(accumulator.shape(), shape_of(&a), shape_of(&b), A::DTYPE);
        let [a, b] = [(Operand::A, a, A::DTYPE), (Operand::B, b, B::DTYPE)].map(|(operand, source, ty)| {
            Source::Registers(source.to_registers(self, &self.tv_layout(operand, ty, shape_of(&source))))
        });
        self.product(A::DTYPE, shape).multiply(self.as_accumulator(accumulator), [&a, &b], None, &|_, _| ());
    }

    /// Starts `accumulator = a * bᵀ` with wgmma, added to the old value where `accumulate` holds. The group must be
    /// whole warpgroups. Until [`Group::wait_gemm`] has covered it, only other products may touch the accumulator,
    /// and nothing may overwrite the operands.
    #[track_caller]
    pub fn start_gemm<A: Element, B: Element, C: Element>(
        &self,
        accumulator: &Tile<C>,
        a: &impl MmaOperand<A>,
        b: &Shared<B>,
        accumulate: impl IntoVal<Element = bool>,
    ) {
        let _call = self.enter();
        require(target().has(Feature::Wgmma), format_args!("wgmma does not exist on {}; use `gemm`", target()));
        require(
            self.size().is_multiple_of(WARPGROUP),
            format_args!("wgmma needs whole warpgroups, not {} threads", self.size()),
        );
        let a = a.place().0;
        let shape = sizes(accumulator.shape(), shape_of(&a), b.shape(), A::DTYPE);
        self.product(A::DTYPE, shape).start(self.as_accumulator(accumulator), &a, &b.retyped(), accumulate.into_val());
    }

    /// Waits until all but the last `pending` of the products that [`Group::start_gemm`] started are complete.
    #[track_caller]
    pub fn wait_gemm(&self, pending: u32) {
        instr::wgmma_wait(pending);
    }

    /// The tile, whose threads must be those of an accumulator.
    #[track_caller]
    pub(crate) fn as_accumulator<'a, C>(&self, tile: &'a Tile<C>) -> &'a RegisterTile {
        let unit = self.product(DType::TF32, [1; 3]).unit();
        let (shape, expected) = ([unit[0], unit[1]], self.tv_layout(Operand::C, DType::TF32, tile.shape()));
        require(
            tile.held().tv_layout.window(&[0, 0], &shape) == expected.window(&[0, 0], &shape),
            "this tile lacks the layout that the tensor cores need; make it with this group's `accumulator`",
        );
        tile.held()
    }
}
