//! A closure as one fused, vectorised kernel over strided tensors.

use warploom::prelude::*;
use warploom::{Error, Result, View};

use crate::modes::MergedModes;
use crate::pointwise::{Place, PointwiseTile};

/// Up to so many elements, or integers, vectors gain nothing, and one kernel serves every length and alignment.
const FEW: usize = 2048;
const FEW_INTEGERS: usize = 1 << 16;

/// `y = function([x0, x1, ..])` for each element. The inputs are broadcast to the shape of `y`, and all may be strided.
///
/// ```
/// # use warploom::prelude::*;
/// # let device = Device::emulator(Arch::Sm90);
/// let (x, bias) = (device.upload(&[1.0f32, -5.0, 3.0, 4.0], (2, 2))?, device.upload(&[0.5f32, 1.0], 2)?);
/// let mut y = device.zeros::<f32>((2, 2))?;
/// warploom_kernels::elementwise(&device, [&x, &bias], &mut y, |[x, bias]| (x + bias).max(0.0))?;
/// assert_eq!(device.download(&y)?, [1.5, 0.0, 3.5, 5.0]);
/// # Ok::<(), warploom::Error>(())
/// ```
pub fn elementwise<T: Element, U: Element, const N: usize>(
    device: &Device,
    inputs: [&DeviceTensor<T>; N],
    y: &mut DeviceTensor<U>,
    function: impl Fn([Val<T>; N]) -> Val<U> + Copy + 'static,
) -> Result<()> {
    let inputs = inputs.iter().map(|x| x.broadcast(y.shape())).collect::<Result<Vec<_>>>()?;
    let strides: Vec<_> = [y.strides()].into_iter().chain(inputs.iter().map(|x| x.strides())).collect();
    let modes = MergedModes::new(y.shape(), &strides);
    let inputs = inputs.iter().map(|x| modes.view(x)).collect::<Result<Vec<_>>>()?;
    let inputs: [View<T>; N] = inputs.try_into().map_err(|_| Error::argument("an input is missing"))?;
    let tile = PointwiseTile::for_shape(modes.extents());
    let is_few = y.len() <= if T::DTYPE.is_integer() { FEW_INTEGERS } else { FEW } && U::DTYPE.bits() >= 8;
    let (inputs, y) = (inputs.each_ref().map(|x| &**x), &mut modes.view_mut(y)?);
    if is_few {
        map_few(inputs, y, function, tile).launch(device)
    } else {
        map_tiles(inputs, y, function, tile).launch(device)
    }
}

#[kernel(tiles)]
fn map_tiles<T: Element, U: Element, const N: usize>(
    inputs: [In<T>; N],
    y: Out<U>,
    function: impl Fn([Val<T>; N]) -> Val<U>,
    tile: PointwiseTile,
) {
    map_tile(inputs, y, function, tile);
}

#[kernel(tiles)]
fn map_few<T: Element, U: Element, const N: usize>(
    #[unaligned] inputs: [In<T>; N],
    #[unaligned] y: Out<U>,
    function: impl Fn([Val<T>; N]) -> Val<U>,
    tile: PointwiseTile,
) {
    map_tile(inputs, y, function, tile);
}

#[device]
fn map_tile<T: Element, U: Element, const N: usize>(
    inputs: [In<T>; N],
    y: Out<U>,
    function: impl Fn([Val<T>; N]) -> Val<U>,
    tile: PointwiseTile,
) {
    let place = Place::new(&y, tile);
    let inputs = inputs.map(|x| load(place.of(&x)));
    // Past the edge the inputs are zeros, on which the function may fail.
    let apply = |exists: Val<bool>, values| if exists { function(values) } else { Val::from(U::default()) };
    store(place.of(&y), place.exists().zip_all(inputs.each_ref(), apply));
}
