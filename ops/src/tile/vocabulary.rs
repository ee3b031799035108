//! The functions that make tiles, multiply them, and move them to and from memory.

use std::borrow::Borrow;

use warploom_codegen::Error;
use warploom_codegen::lang::untyped::AnyTensor;
use warploom_codegen::lang::{
    Arithmetic, Coordinate, Integer, IntoVal, Readable, Tensor, Val, Writable, instr, require,
};
use warploom_codegen::trace;
use warploom_layout::{DType, Element, Gmem, Space};

use super::any::{AnyTile, tile_shape};
use super::operators::binary;
use super::{INDEXED, Tile, TileOperand};
use crate::enter;
use crate::register_tile::{Visit, Write};

/// A tile of `shape` with zero in every element.
#[track_caller]
pub fn zeros<T: Element>(shape: impl Coordinate) -> Tile<T> {
    full(shape, T::default())
}

/// A tile of `shape` with `value` in every element.
#[track_caller]
pub fn full<V: IntoVal>(shape: impl Coordinate, value: V) -> Tile<V::Element> {
    let _call = enter();
    Tile::of(AnyTile::generate(None, &tile_shape(shape), Visit::default(), &mut |_| vec![value.into_val().node()]))
}

/// The tile `[0, 1, .., len - 1]`.
#[track_caller]
pub fn arange(len: usize) -> Tile<usize> {
    let _call = enter();
    Tile::of(AnyTile::generate(None, &tile_shape(len), INDEXED, &mut |coord| coord.to_vec()))
}

/// The elements of a view of constant shape. Masked ones are zero.
#[track_caller]
pub fn load<T: Element, A: Readable>(view: impl Borrow<Tensor<T, Gmem, A>>) -> Tile<T> {
    load_or(view, T::default())
}

/// [`load`], with `fill`, cast to the view's type, for the masked elements.
#[track_caller]
pub fn load_or<T: Element, A: Readable>(view: impl Borrow<Tensor<T, Gmem, A>>, fill: impl IntoVal) -> Tile<T> {
    let _call = enter();
    Tile::of(AnyTile::load(view.borrow().untyped(), fill.into_val().cast::<T>().node(), None))
}

/// [`load`] with `indices` in place of the coordinates along `mode`, whose extent need not be constant.
///
/// `indices` has one mode, or a shape that broadcasts to the result's, or for a view of one mode any shape. A negative index, or an unsigned type's greatest,
/// means "none" and gives zero. Any other that is out of range fails the launch.
#[track_caller]
pub fn gather<T: Element, S: Space, A: Readable, I: Integer>(
    view: impl Borrow<Tensor<T, S, A>>,
    mode: usize,
    indices: impl Borrow<Tile<I>>,
) -> Tile<T> {
    gather_or(view, mode, indices, T::default())
}

/// [`gather`], with `fill` for "none" and for the masked elements.
#[track_caller]
pub fn gather_or<T: Element, S: Space, A: Readable, I: Integer>(
    view: impl Borrow<Tensor<T, S, A>>,
    mode: usize,
    indices: impl Borrow<Tile<I>>,
    fill: impl IntoVal,
) -> Tile<T> {
    let _call = enter();
    let (view, indices) = through(view.borrow().untyped(), Some((mode, &indices.borrow().any)));
    Tile::of(AnyTile::load(view, fill.into_val().cast::<T>().node(), indices))
}

type Indices<'a> = Option<(usize, &'a AnyTile)>;

/// A vector takes indices of any shape, as if it were repeated along their other modes.
#[track_caller]
fn through(view: AnyTensor, indices: Indices<'_>) -> (AnyTensor, Indices<'_>) {
    let Some((0, tile)) = indices.filter(|_| view.rank() == 1) else { return (view, indices) };
    let last = tile.shape().len() - 1;
    (tile.shape()[..last].iter().rfold(view, |view, &extent| view.broadcast(0, extent)), Some((last, tile)))
}

/// The operand as a tile of `T`.
#[track_caller]
fn cast_to<T: Element, V: TileOperand>(value: &V) -> Tile<T> {
    match value.tile_or_scalar() {
        Ok(tile) if V::Element::DTYPE == T::DTYPE => Tile::of(tile.any.aliased()),
        Ok(tile) => tile.cast(),
        Err(scalar) => full(1, scalar.cast::<T>()),
    }
}

#[track_caller]
fn write<T: Element>(view: AnyTensor, value: &impl TileOperand, write: Write, indices: Indices) {
    let (_call, ty) = (enter(), T::DTYPE);
    require(
        write == Write::Overwrite || ty.bits() >= 32 || ty.is_float(),
        format_args!("there is no atomic add of {ty}"),
    );
    let (view, indices) = through(view, indices);
    cast_to::<T, _>(value).any.store(view, write, indices);
}

/// Writes `value`, cast to the view's type and broadcast to its shape, to the elements that are not masked.
#[track_caller]
pub fn store<T: Element, S: Space, A: Writable>(view: impl Borrow<Tensor<T, S, A>>, value: impl TileOperand) {
    write::<T>(view.borrow().untyped(), &value, Write::Overwrite, None);
}

/// [`store`] that adds to each element atomically. The type is a float, or an integer of 32 or 64 bits.
#[track_caller]
pub fn atomic_add<T: Arithmetic, S: Space, A: Writable>(view: impl Borrow<Tensor<T, S, A>>, value: impl TileOperand) {
    write::<T>(view.borrow().untyped(), &value, Write::AddAtomically, None);
}

/// [`store`] through `indices`, as [`gather`] takes them. "None" is skipped. No element may be named twice.
#[track_caller]
pub fn scatter<T: Element, S: Space, A: Writable, I: Integer>(
    view: impl Borrow<Tensor<T, S, A>>,
    mode: usize,
    indices: impl Borrow<Tile<I>>,
    value: impl TileOperand,
) {
    write::<T>(view.borrow().untyped(), &value, Write::Overwrite, Some((mode, &indices.borrow().any)));
}

/// [`atomic_add`] through `indices`, which may repeat.
#[track_caller]
pub fn scatter_add<T: Arithmetic, S: Space, A: Writable, I: Integer>(
    view: impl Borrow<Tensor<T, S, A>>,
    mode: usize,
    indices: impl Borrow<Tile<I>>,
    value: impl TileOperand,
) {
    write::<T>(view.borrow().untyped(), &value, Write::AddAtomically, Some((mode, &indices.borrow().any)));
}

macro_rules! extremes {
    ($($name:ident $update:ident $kept:literal),*) => {$(
        #[doc = concat!("[`atomic_add`] that keeps the ", $kept, " value instead. A NaN loses to a number.")]
        #[track_caller]
        pub fn $name<T: Arithmetic, S: Space, A: Writable>(view: impl Borrow<Tensor<T, S, A>>, value: impl TileOperand) {
            let (_call, view) = (enter(), view.borrow());
            cast_to::<T, _>(&value).broadcast_to(view.extents()).visit_once(|value, coord| {
                trace::when(view.contains(coord.to_vec()).node(), || _ = view.atomic(coord.to_vec()).$update(value));
            });
        }
    )*};
}

extremes!(atomic_max fetch_max "greater", atomic_min fetch_min "lesser");

impl<T: Element> Tile<T> {
    /// [`store`], to a view of this tile's type and shape.
    #[track_caller]
    pub fn store<S: Space, A: Writable>(&self, view: &Tensor<T, S, A>) {
        let (_call, from, to) = (enter(), self.any.shape(), view.extents());
        require(*from == to, format_args!("a tile of shape {from:?} cannot be stored to one of shape {to:?}"));
        self.any.store(view.untyped(), Write::Overwrite, None);
    }
}

/// The product of `a` of `(M, K)` and `b` of `(K, N)`, summed in f32.
///
/// Both are f16, bf16, tf32 or f32, or each is e4m3 or e5m2. All but f32 use the tensor cores; f32 is exact, and rounds
/// once for each term. `acc += dot(a, b)` adds each term straight to `acc`.
#[track_caller]
pub fn dot<A: Element, B: Element>(a: impl Borrow<Tile<A>>, b: impl Borrow<Tile<B>>) -> Tile<f32> {
    use DType::{BF16, E4M3, E5M2, F16, F32, TF32};
    let (_call, types) = (enter(), (A::DTYPE, B::DTYPE));
    if !matches!(types, (F16, F16) | (BF16, BF16) | (TF32, TF32) | (F32, F32) | (E4M3 | E5M2, E4M3 | E5M2)) {
        let help = "`cast` both to one of f16, bf16, tf32, f32 and fp8; for i8 and u8, use `dot_i32`";
        trace::fail(Error::new(format!("`dot` does not multiply {} by {}", types.0, types.1)).with_help(help));
    }
    Tile::of(a.borrow().any.dot(&b.borrow().any, F32))
}

/// [`dot`] of i8 or u8, summed exactly in i32.
#[track_caller]
pub fn dot_i32<A: Element, B: Element>(a: impl Borrow<Tile<A>>, b: impl Borrow<Tile<B>>) -> Tile<i32> {
    let (_call, types) = (enter(), (A::DTYPE, B::DTYPE));
    if !matches!(types, (DType::I8 | DType::U8, DType::I8 | DType::U8)) {
        let help = "`cast` each to i8 or u8; for floats, use `dot`";
        trace::fail(Error::new(format!("`dot_i32` does not multiply {} by {}", types.0, types.1)).with_help(help));
    }
    Tile::of(a.borrow().any.dot(&b.borrow().any, DType::I32))
}

#[track_caller]
fn from_philox<I: Integer, U: Element>(
    seed: Val<u64>,
    counters: &Tile<I>,
    f: impl Fn([Val<u32>; 4]) -> Val<U>,
) -> Tile<U> {
    binary(&seed, counters, |seed, counter| f(instr::philox(seed, [counter.cast(), 0.into()])))
}

/// In `[0, 1)`, from the top 24 bits.
fn unit_interval(bits: Val<u32>) -> Val<f32> {
    (bits >> 8u32).cast::<f32>() * 2f32.powi(-24)
}

/// 32 random bits for each counter: the first word of [`instr::philox`] for the key `seed` and the counter `[counter, 0]`.
/// They are the same on every target.
#[track_caller]
pub fn random_bits<I: Integer>(seed: impl IntoVal<Element = u64>, counters: impl Borrow<Tile<I>>) -> Tile<u32> {
    from_philox(seed.into_val(), counters.borrow(), |words| words[0])
}

/// [`random_bits`] as a uniform number in `[0, 1)`: a multiple of 2⁻²⁴.
#[track_caller]
pub fn random_uniform<I: Integer>(seed: impl IntoVal<Element = u64>, counters: impl Borrow<Tile<I>>) -> Tile<f32> {
    from_philox(seed.into_val(), counters.borrow(), |words| unit_interval(words[0]))
}

/// A standard normal number for each counter, by the Box–Muller transform of Philox's first two words. Targets agree on
/// it as closely as they do on `ln` and `cos`.
#[track_caller]
pub fn random_normal<I: Integer>(seed: impl IntoVal<Element = u64>, counters: impl Borrow<Tile<I>>) -> Tile<f32> {
    from_philox(seed.into_val(), counters.borrow(), |[radius, angle, ..]| {
        (-2.0 * (1.0 - unit_interval(radius)).ln()).sqrt() * (unit_interval(angle) * std::f32::consts::TAU).cos()
    })
}
