//! SwiGLU, the gated activation of Llama's feed-forward layers, and its gradients.

use warploom::prelude::*;
use warploom::{DType, Result};

use crate::modes::{MergedModes, require_one_shape};
use crate::pointwise::{Place, PointwiseTile};

/// `y = silu(gate) * up`, where `silu(x) = x / (1 + exp(-x))`.
pub fn swiglu<T: Real>(
    device: &Device,
    gate: &DeviceTensor<T>,
    up: &DeviceTensor<T>,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    require_one_shape(("gate", gate.shape()), &[("up", up.shape()), ("y", y.shape())])?;
    let modes = MergedModes::new(gate.shape(), &[y.strides(), gate.strides(), up.strides()]);
    let tile = PointwiseTile::for_shape(modes.extents());
    swiglu_tiles(&modes.view(gate)?, &modes.view(up)?, &mut modes.view_mut(y)?, tile).launch(device)
}

/// The gradients of [`swiglu`]'s inputs, from `dy`, that of its result.
pub fn swiglu_backward<T: Real>(
    device: &Device,
    gate: &DeviceTensor<T>,
    up: &DeviceTensor<T>,
    dy: &DeviceTensor<T>,
    dgate: &mut DeviceTensor<T>,
    dup: &mut DeviceTensor<T>,
) -> Result<()> {
    let others = [("up", up.shape()), ("dy", dy.shape()), ("dgate", dgate.shape()), ("dup", dup.shape())];
    require_one_shape(("gate", gate.shape()), &others)?;
    let strides = [dgate.strides(), dup.strides(), gate.strides(), up.strides(), dy.strides()];
    let modes = MergedModes::new(gate.shape(), &strides);
    let (gate, up, dy) = (modes.view(gate)?, modes.view(up)?, modes.view(dy)?);
    let (mut dgate, mut dup) = (modes.view_mut(dgate)?, modes.view_mut(dup)?);
    swiglu_backward_tiles(&gate, &up, &dy, &mut dgate, &mut dup, PointwiseTile::for_shape(modes.extents()))
        .launch(device)
}

/// The kernel of [`swiglu`].
#[kernel(tiles)]
pub fn swiglu_tiles<T: Real>(gate: In<T>, up: In<T>, y: Out<T>, tile: PointwiseTile) {
    let place = Place::new(&gate, tile);
    let inputs = [&gate, &up].map(|x| load(place.of(x)));
    store(place.of(&y), if T::DTYPE == DType::F64 { gated::<T, f64>(inputs) } else { gated::<T, f32>(inputs) });
}

/// The kernel of [`swiglu_backward`].
#[kernel(tiles)]
pub fn swiglu_backward_tiles<T: Real>(
    gate: In<T>,
    up: In<T>,
    dy: In<T>,
    dgate: Out<T>,
    dup: Out<T>,
    tile: PointwiseTile,
) {
    let place = Place::new(&gate, tile);
    let inputs = [&gate, &up, &dy].map(|x| load(place.of(x)));
    let [of_gate, of_up] =
        if T::DTYPE == DType::F64 { gradients::<T, f64>(inputs) } else { gradients::<T, f32>(inputs) };
    store(place.of(&dgate), of_gate);
    store(place.of(&dup), of_up);
}

#[device]
fn sigmoid<C: Real>(x: Val<C>) -> Val<C> {
    let one = C::from_f32(1.0);
    if C::DTYPE == DType::F64 { ((-x).exp() + one).recip() } else { ((-x).exp_approx() + one).recip_approx() }
}

/// Computes in `C`.
fn gated<T: Real, C: Real>(inputs: [Tile<T>; 2]) -> Tile<T> {
    let [gate, up] = inputs.map(|x| x.cast::<C>());
    (gate.map(sigmoid) * gate * up).cast()
}

/// Of the gate and of `up`, computed in `C`.
fn gradients<T: Real, C: Real>(inputs: [Tile<T>; 3]) -> [Tile<T>; 2] {
    let [gate, up, dy] = inputs.map(|x| x.cast::<C>());
    let opening = gate.map(sigmoid);
    let silu = gate * &opening;
    let slope = silu.zip(&opening, |silu, opening| silu.mul_add(-opening + C::from_f32(1.0), opening));
    [(&dy * up * slope).cast(), (dy * silu).cast()]
}
