//! A closure as one fused, vectorised kernel over strided tensors.

use warploom::prelude::*;
use warploom::{Error, Result, View, wait_for_previous_kernel};

use crate::modes::MergedModes;

const THREADS: usize = 256;
const TILE_ELEMENTS: usize = 4096;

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
    let shape = if let [len] = *modes.extents() { vec![1, len] } else { modes.extents().to_vec() };
    let inputs = inputs.iter().map(|x| modes.view(x)?.reshape(&shape)).collect::<Result<Vec<_>>>()?;
    let inputs: [View<T>; N] = inputs.try_into().map_err(|_| Error::argument("an input is missing"))?;
    let columns = shape[shape.len() - 1].next_power_of_two().min(TILE_ELEMENTS);
    let mut y = modes.view_mut(y)?.reshape(&shape)?;
    map_tiles(inputs.each_ref().map(|x| &**x), &mut y, function, columns).launch(device)
}

/// Each block takes a tile of the last two modes, at one coordinate of the others.
#[kernel]
fn map_tiles<T: Element, U: Element, const N: usize>(
    inputs: [In<T>; N],
    y: Out<U>,
    function: impl Fn([Val<T>; N]) -> Val<U>,
    columns: usize,
) {
    let (shape, outer) = ((TILE_ELEMENTS / columns, columns), y.rank() - 2);
    let planes = (0..outer).fold(Val::from(1), |count, mode| count * y.dim(mode));
    let (j, i, plane) = grid((y.dim(outer + 1).div_ceil(shape.1), y.dim(outer).div_ceil(shape.0), planes));
    let block = threads(THREADS);
    wait_for_previous_kernel();
    let digits = (0..outer).scan(plane, |rest, mode| {
        let (before, extent) = (*rest, y.dim(mode).max(1));
        host! { *rest = before / extent };
        Some(Some(before % extent))
    });
    let coord: Vec<_> = digits.chain([None, None]).collect();
    let y = y.slice(coord.clone()).tile(shape, (i, j));
    let result = block.tile_for(&y);
    let inputs = inputs.map(|x| {
        require(x.rank() == outer + 2, "the inputs must have the output's modes");
        result.load_alike(&x.slice(coord.clone()).tile(shape, (i, j))).fragment().values()
    });
    let own = y.partition(&result.thread_values(), block.thread()).reshape(TILE_ELEMENTS / THREADS);
    let values = Fragment::filled(TILE_ELEMENTS / THREADS, U::default());
    for n in 0..TILE_ELEMENTS / THREADS {
        // Past the edge the inputs are zeros, on which the function may fail.
        if own.contains(n) {
            values[n] = function(inputs.each_ref().map(|values| values[n]));
        }
    }
    result.fragment().store(&values);
    result.store(&y);
}
