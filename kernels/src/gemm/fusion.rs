//! Inside a kernel: all that a GEMM does besides the product, on tiles of sums in registers.
//!
//! [`Epilogue`](super::Epilogue) is the same on the host. What is absent there is absent from the generated code.

use warploom::prelude::*;

use super::{Corner, GemmConfig, matrix_of};

/// The side of the blocks of an operand that share a scale.
pub(super) const SCALE_BLOCK: usize = 128;

/// The last step of an epilogue: from an element's value and those of the operands there, its result.
pub type EpilogueFn<const N: usize> = fn(Val<f32>, [Val<f32>; N]) -> Val<f32>;

/// `function(alpha * scales * sums + beta * c, operands)`, as a kernel's parameter.
#[derive(Argument)]
pub struct Fusion<D: Element, const N: usize> {
    pub(super) scales: [Option<Broadcast<f32>>; 2],
    pub(super) block_scales: [Option<BlockScales>; 2],
    pub(super) promotes: bool,
    pub(super) alpha: Option<Val<f32>>,
    pub(super) beta: Option<Val<f32>>,
    /// Without it, `beta` multiplies the old result.
    pub(super) c: Option<Broadcast<D>>,
    #[expect(clippy::type_complexity, reason = "the derive tells a function by its spelling")]
    pub(super) function: Option<fn(Val<f32>, [Val<f32>; N]) -> Val<f32>>,
    pub(super) operands: [Broadcast<D>; N],
}

/// A tensor with the result's shape, which may be constant down the rows or across the columns.
#[derive(Argument)]
pub(super) struct Broadcast<T: Element> {
    pub(super) values: In<T>,
    pub(super) varies: [bool; 2],
}

/// The scales of A, or of Bᵀ: one for each block of `rows` rows and [`SCALE_BLOCK`] of K.
#[derive(Argument)]
pub(super) struct BlockScales {
    pub(super) values: In<f32>,
    pub(super) rows: usize,
}

impl<D: Element> Default for FusionArgs<'_, D, 0> {
    /// The product as it is.
    fn default() -> Self {
        FusionArgs {
            scales: [None, None],
            block_scales: [None, None],
            promotes: false,
            alpha: None,
            beta: None,
            c: None,
            function: None,
            operands: [],
        }
    }
}

#[device]
impl<T: Element> Broadcast<T> {
    /// The values that go with `sums`, with an extent of 1 along a mode where they do not vary.
    fn load(&self, sums: &Tile<f32>, corner: Corner) -> Tile<f32> {
        let along = |mode: usize, start: Val<usize>| match self.varies[mode] {
            true => (start, sums.shape::<2>()[mode]),
            false => (Val::from(0usize), 1),
        };
        let ((row, rows), (column, columns)) = (along(0, corner.row), along(1, corner.column));
        sums.load_alike(&Corner { row, column, ..corner }.tile(&self.values, [rows, columns])).cast()
    }
}

#[device]
impl<D: Element, const N: usize> Fusion<D, N> {
    /// The result for `sums`, the whole product of the tile of `d` at `corner`.
    pub fn apply(&self, sums: &Tile<f32>, corner: Corner, d: &InOut<D>) -> Tile<f32> {
        let scales = self.scales.iter().flatten().map(|scales| scales.load(sums, corner));
        let scaled = scales.fold(sums.clone(), |values, scale| values.zip(&scale, |value, scale| value * scale));
        let product = self.alpha.map_or(scaled.clone(), |alpha| scaled.map(|value| alpha * value));
        let values = self.beta.map_or(product.clone(), |beta| {
            let old = || sums.load_alike(&corner.tile(d, sums.shape())).cast();
            let c = self.c.as_ref().map_or_else(old, |c| c.load(sums, corner));
            product.zip(&c, |value, c| beta.mul_add(c, value))
        });
        let Some(function) = self.function else { return values };
        let operands = self.operands.each_ref().map(|operand| operand.load(sums, corner));
        values.zip_all(operands.each_ref(), function)
    }

    /// Whether the main loop must add up its steps in f32, and multiply each by [`Fusion::block_scale`].
    pub fn promotes(&self) -> bool {
        self.promotes
    }

    /// Whether it needs registers for another tile as large as the sums.
    pub(super) fn is_hungry(&self) -> bool {
        let reads_old = self.beta.is_some() && self.c.is_none();
        self.promotes || reads_old || self.c.iter().chain(&self.operands).any(|operand| operand.varies == [true; 2])
    }

    /// The factor of the terms of `sums` that lie in the block of K round `k`, if there are scales for blocks.
    pub fn block_scale(&self, sums: &Tile<f32>, corner: Corner, k: Val<usize>) -> Option<Tile<f32>> {
        let load = |mode: usize, start: Val<usize>| {
            let BlockScales { values, rows } = self.block_scales[mode].as_ref()?;
            let count = sums.shape::<2>()[mode].div_ceil(*rows);
            let scales = matrix_of(values, corner.batch).skip(0, start / *rows).tile((count, 1), (0, k / SCALE_BLOCK));
            Some(sums.load_alike(&if mode == 0 { scales } else { scales.transposed() }))
        };
        let scales = [load(0, corner.row), load(1, corner.column)].into_iter().flatten();
        scales.reduce(|a, b| {
            // Only a second tile is broadcast, and the product of a row and a column needs both to be.
            if b.shape() == [1, 1] { a.zip(&b, |a, b| a * b) } else { sums.zip_all([&a, &b], |_, [a, b]| a * b) }
        })
    }

    pub(super) fn has_block_scales(&self) -> bool {
        self.block_scales.iter().any(Option::is_some)
    }

    /// Refuses a config whose tile has no room in the registers, or straddles blocks that have different scales.
    pub(crate) fn require_config(&self, config: GemmConfig) {
        let copies = 1 + usize::from(self.promotes);
        require(config.is_valid(copies), config.rules(copies));
        let rows = self.block_scales.each_ref().map(|scales| scales.as_ref().map(|scales| scales.rows));
        let message =
            format!("a GEMM's tile must divide the blocks of {SCALE_BLOCK} by {SCALE_BLOCK} that have scales");
        require(fits_blocks(config, rows), message);
    }
}

/// Adds one step's `product` to `sums`, times its [`Fusion::block_scale`].
#[device]
pub(super) fn promote(sums: &Tile<f32>, product: &Tile<f32>, scale: Option<&Tile<f32>>) {
    sums.assign(&match scale {
        Some(scale) => sums.zip_all([product, scale], |sum, [term, scale]| term.mul_add(scale, sum)),
        None => sums.zip(product, |sum, term| sum + term),
    });
}

/// Whether each step of each warpgroup lies in one block of the operands that have scales for blocks of `rows` rows.
pub(super) fn fits_blocks(config: GemmConfig, rows: [Option<usize>; 2]) -> bool {
    let [m, n, k] = config.tile;
    let fits = |rows: usize, extent: usize| SCALE_BLOCK.is_multiple_of(k) && (rows == 1 || rows.is_multiple_of(extent));
    rows[0].is_none_or(|rows| fits(rows, m / config.parts())) && rows[1].is_none_or(|rows| fits(rows, n))
}
