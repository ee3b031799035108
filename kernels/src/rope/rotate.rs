//! Rotary position embedding by given cosines and sines, and its gradient.

use warploom::prelude::*;
use warploom::{Error, Result};

use super::rotated;
use crate::modes::{MergedModes, require_one_shape, rows_of};
use crate::pointwise::{Place, PointwiseTile};

/// Turns each pair `(x[.., i], x[.., i + size / 2])` by the angle whose cosine and sine are `cos[.., i]` and `sin[.., i]`.
///
/// `x` is `(.., size)`. `cos` and `sin` are `(.., size / 2)`, and their leading modes broadcast to those of `x`.
pub fn rope<T: Real, A: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    cos: &DeviceTensor<A>,
    sin: &DeviceTensor<A>,
    y: &mut DeviceTensor<T>,
) -> Result<()> {
    require_one_shape(("x", x.shape()), &[("y", y.shape())])?;
    rotate(device, x, [cos, sin], y, false)
}

/// The gradient of [`rope`]'s `x`, which is `dy` turned back.
pub fn rope_backward<T: Real, A: Real>(
    device: &Device,
    dy: &DeviceTensor<T>,
    cos: &DeviceTensor<A>,
    sin: &DeviceTensor<A>,
    dx: &mut DeviceTensor<T>,
) -> Result<()> {
    require_one_shape(("dy", dy.shape()), &[("dx", dx.shape())])?;
    rotate(device, dy, [cos, sin], dx, true)
}

fn rotate<T: Real, A: Real>(
    device: &Device,
    x: &DeviceTensor<T>,
    [cos, sin]: [&DeviceTensor<A>; 2],
    y: &mut DeviceTensor<T>,
    turns_back: bool,
) -> Result<()> {
    let (leading, size) = rows_of(x.shape())?;
    if !size.is_multiple_of(2) {
        return Err(Error::argument(format!("the head size must be even, not {size}")));
    }
    let (first, second) = x.view().split_at(leading.len(), size / 2)?;
    let (mut y_first, mut y_second) = y.view_mut().split_at(leading.len(), size / 2)?;
    let [cos, sin] = [("cos", cos), ("sin", sin)].map(|(name, angles)| {
        let repeated = angles.broadcast(first.shape()).ok().filter(|_| angles.shape().last() == Some(&(size / 2)));
        repeated.ok_or_else(|| {
            let (found, wanted) = (angles.shape(), first.shape());
            Error::argument(format!(
                "`{name}` of {found:?} must have half a head in a row, and broadcast to {wanted:?}"
            ))
        })
    });
    let (cos, sin) = (cos?, sin?);
    let modes = MergedModes::new(first.shape(), &[y_first.strides(), first.strides(), cos.strides(), sin.strides()]);
    let (first, second, cos, sin) = (modes.view(&first)?, modes.view(&second)?, modes.view(&cos)?, modes.view(&sin)?);
    let (mut y_first, mut y_second) = (modes.view_mut(&mut y_first)?, modes.view_mut(&mut y_second)?);
    // With its halves swapped, a pair turns the other way.
    let (x, y): ([&DeviceTensor<T>; 2], [&mut DeviceTensor<T>; 2]) = match turns_back {
        false => ([&first, &second], [&mut y_first, &mut y_second]),
        true => ([&second, &first], [&mut y_second, &mut y_first]),
    };
    rope_tiles(x, &cos, &sin, y, PointwiseTile::for_shape(modes.extents())).launch(device)
}

/// The kernel of [`rope`] and [`rope_backward`]. `x` and `y` come as their halves, and all six tensors have one shape.
#[kernel(tiles)]
pub fn rope_tiles<T: Real, A: Real>(x: [In<T>; 2], cos: In<A>, sin: In<A>, y: [Out<T>; 2], tile: PointwiseTile) {
    let place = Place::new(&x[0], tile);
    let (halves, angles) = (x.each_ref().map(|x| load(place.of(x))), [&cos, &sin].map(|x| load(place.of(x))));
    for (y, half) in y.iter().zip(rotated(halves.each_ref(), angles.each_ref())) {
        store(place.of(y), half);
    }
}
