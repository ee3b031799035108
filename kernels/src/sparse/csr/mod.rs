//! Compressed sparse rows: pruning a dense matrix to them, and expanding them again.

mod compact;
mod expand;
mod look_back;
mod one_pass;
mod percentile;
mod pruner;
mod scan;
mod tiling;

pub use compact::{prune_count, prune_fill};
pub use expand::csr_to_dense;
pub use one_pass::{TooLittleRoom, prune_into};
pub use percentile::percentile_threshold;
pub use pruner::Pruner;
use warploom::Result;
use warploom::prelude::*;

use super::{IndexBase, matrix_shape};

/// A matrix in compressed sparse rows, with its columns sorted within each row.
#[derive(Debug)]
pub struct Csr<T: Element, I: Element = i32> {
    shape: (usize, usize),
    base: IndexBase,
    row_pointers: Buffer<I>,
    columns: Buffer<I>,
    values: Buffer<T>,
}

impl<T: Element, I: Integer> Csr<T, I> {
    /// The rows and columns of the dense matrix.
    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// What the row pointers and the columns count from.
    pub fn base(&self) -> IndexBase {
        self.base
    }

    /// Where each row's entries start, and then where the last row's end.
    pub fn row_pointers(&self) -> &DeviceTensor<I> {
        &self.row_pointers
    }

    /// Each entry's column.
    pub fn columns(&self) -> &DeviceTensor<I> {
        &self.columns
    }

    /// Each entry's value.
    pub fn values(&self) -> &DeviceTensor<T> {
        &self.values
    }

    /// The row-major matrix with these entries, and zeros elsewhere.
    pub fn to_dense(&self, device: &Device) -> Result<Buffer<T>> {
        let mut dense = device.uninit(self.shape)?;
        expand::expand(device, (&self.row_pointers, &self.columns, &self.values), self.base, &mut dense, false)?;
        Ok(dense)
    }
}

/// The entries of `x` whose magnitude is above `threshold`. Ties and NaN are dropped. `x` may have any strides.
///
/// It waits for the device, to learn how much to allocate. [`Pruner`] has the two steps apart, and
/// [`percentile_threshold`] gives the threshold that drops a percentage.
///
/// ```
/// # use warploom::prelude::*;
/// # use warploom_kernels::sparse::{Csr, IndexBase, prune};
/// # let device = Device::from_env()?;
/// let x = device.upload(&[0.1f32, -3.0, 0.5, 2.0, 0.0, 4.0], (2, 3))?;
/// let csr: Csr<f32> = prune(&device, &x, 0.5, IndexBase::Zero)?;
/// assert_eq!(device.download(csr.row_pointers())?, [0, 1, 3]);
/// assert_eq!(device.download(csr.columns())?, [1, 0, 2]);
/// assert_eq!(device.download(csr.values())?, [-3.0, 2.0, 4.0]);
/// # Ok::<(), warploom::Error>(())
/// ```
pub fn prune<T: Real, I: Integer>(
    device: &Device,
    x: &DeviceTensor<T>,
    threshold: T,
    base: IndexBase,
) -> Result<Csr<T, I>> {
    let shape = matrix_shape(x, "what is pruned")?;
    let mut pruner = Pruner::new(device, shape, base)?;
    pruner.count(x, threshold)?;
    let total = pruner.total()?;
    let (mut columns, mut values) = (device.uninit(total)?, device.uninit(total)?);
    pruner.fill(x, &mut columns, &mut values)?;
    Ok(Csr { shape, base, row_pointers: pruner.into_row_pointers(), columns, values })
}
