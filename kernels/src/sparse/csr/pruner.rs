//! Pruning in two steps, count and fill, with memory that can be used again.

use warploom::prelude::*;
use warploom::tune::{Workload, bucket};
use warploom::{Error, Result, Revision};

use super::compact::{prune_count, prune_fill};
use super::scan::{row_lengths, sum_counts, totals_for};
use super::tiling::{THREADS, Tiling, span_of};
use crate::sparse::{IndexBase, largest};

/// The bytes of the matrix for each byte of marks. Whole tiles need half as many marks.
const BYTES_PER_MARK: usize = 64;

/// Prunes matrices of one shape to CSR with indices of type `I`: [`count`](Self::count), allocate for the
/// [`total`](Self::total), then [`fill`](Self::fill). Only `total` waits, so a graph can capture the other two.
#[derive(Debug)]
pub struct Pruner<T: Element, I: Element = i32> {
    device: Device,
    shape: (usize, usize),
    base: IndexBase,
    /// In each row.
    spans: usize,
    row_pointers: Buffer<I>,
    /// Where each span's entries start, and then their end. With one span in a row, the row pointers serve.
    span_starts: Option<Buffer<I>>,
    totals: Buffer<usize>,
    marks: Buffer<u8>,
    counted: Option<Counted<T>>,
}

/// What the last count was of.
#[derive(Clone, Copy, Debug)]
struct Counted<T> {
    threshold: T,
    contents: Option<Contents>,
}

/// A matrix's revision and strides. The marks hold for as long as these do.
type Contents = (Revision, [usize; 2]);

fn contents_of<T: Element>(x: &DeviceTensor<T>) -> Option<Contents> {
    Some((x.revision()?, [x.strides()[0], x.strides()[1]]))
}

pub(super) fn ensure_numbers_columns<I: Integer>(columns: usize, base: IndexBase) -> Result<()> {
    let refusal = || Error::argument(format!("{} cannot number {columns} columns; use wider indices", I::DTYPE));
    (columns.saturating_sub(1).saturating_add(base.first()) <= largest::<I>()).then_some(()).ok_or_else(refusal)
}

pub(super) fn ensure_threshold<T: Real>(threshold: T) -> Result<()> {
    let refusal = || Error::argument(format!("the threshold must be zero or more, not {threshold:?}"));
    (threshold.to_f64() >= 0.0).then_some(()).ok_or_else(refusal)
}

/// Filling again writes the same again, so the tuner need keep no copy of the entries, which may outweigh the matrix.
struct Refill<F>(F);

impl<F: FnMut(&Device, bool) -> Result<()>> Workload<bool> for Refill<F> {
    fn run(&mut self, device: &Device, uses_marks: bool) -> Result<()> {
        self.0(device, uses_marks)
    }

    fn reset(&mut self, _: &Device) -> Result<()> {
        Ok(())
    }

    fn compare(&mut self, _: &Device, _: bool) -> Result<()> {
        Ok(())
    }
}

impl<T: Real, I: Integer> Pruner<T, I> {
    /// Allocates the row pointers and the scratch for matrices of `shape`.
    pub fn new(device: &Device, shape: (usize, usize), base: IndexBase) -> Result<Self> {
        let (rows, columns) = shape;
        ensure_numbers_columns::<I>(columns, base)?;
        let spans = columns.div_ceil(span_of(columns)).max(1);
        let starts = rows.saturating_mul(spans).saturating_add(1);
        Ok(Pruner {
            device: device.clone(),
            shape,
            base,
            spans,
            row_pointers: device.zeros(rows.saturating_add(1))?,
            span_starts: (spans > 1).then(|| device.uninit(starts)).transpose()?,
            totals: device.uninit(totals_for(starts))?,
            marks: device
                .uninit(rows.saturating_mul(columns) / (BYTES_PER_MARK * THREADS / size_of::<T>()) * THREADS)?,
            counted: None,
        })
    }

    /// The device memory that it holds besides the row pointers: under 5% of the matrix.
    pub fn scratch_bytes(&self) -> usize {
        self.span_starts.as_ref().map_or(0, |starts| starts.len()) * size_of::<I>()
            + self.totals.len() * 8
            + self.marks.len()
    }

    /// Counts the entries whose magnitude is above `threshold`, and writes the row pointers. If the total does not fit
    /// in `I`, the next synchronisation is an `Err`.
    pub fn count(&mut self, x: &DeviceTensor<T>, threshold: T) -> Result<()> {
        self.ensure_shape(x)?;
        ensure_threshold(threshold)?;
        self.counted = None;
        let marks =
            self.marks_shape(x).map(|shape| self.marks.view_mut().narrow(0, 0, shape.iter().product())?.reshape(shape));
        let mut marks = marks.transpose()?;
        let (device, rows, spans) = (&self.device, self.shape.0, self.spans);
        let (starts, row_pointers) = match &mut self.span_starts {
            Some(starts) => (starts, Some(&mut *self.row_pointers)),
            None => (&mut self.row_pointers, None),
        };
        if x.is_empty() {
            (*starts, self.totals) = (device.zeros(starts.len())?, device.zeros(self.totals.len())?);
        } else {
            let mut counts = starts.view_mut().narrow(0, 0, rows * spans)?.reshape((rows, spans))?;
            prune_count(x, threshold, (&mut counts, marks.as_deref_mut()), &mut self.totals).launch(device)?;
        }
        sum_counts(device, starts, &mut self.totals, (row_pointers, spans), self.base)?;
        self.counted = Some(Counted { threshold, contents: contents_of(x) });
        Ok(())
    }

    /// Waits for the device, and returns the number of entries that were last counted.
    pub fn total(&self) -> Result<usize> {
        self.counted()?;
        let end = self.device.download(&self.row_pointers.narrow(0, self.shape.0, 1)?)?[0];
        Ok((end.to_raw() as usize).saturating_sub(self.base.first()))
    }

    /// Writes the entries of `x` to the start of the vectors `columns` and `values`. If they do not fit, or `x` has
    /// changed so that they no longer agree with the count, the next synchronisation is an `Err`.
    ///
    /// While `x` has the [revision](DeviceTensor::revision) that was counted, only the places of those entries are read.
    pub fn fill(&self, x: &DeviceTensor<T>, columns: &mut DeviceTensor<I>, values: &mut DeviceTensor<T>) -> Result<()> {
        self.ensure_shape(x)?;
        let Counted { threshold, contents } = self.counted()?;
        if x.is_empty() {
            return Ok(());
        }
        let (rows, spans) = (self.shape.0, self.spans);
        let edges = self.span_starts.as_ref().unwrap_or(&self.row_pointers);
        let edges_from = |first: usize| edges.narrow(0, first, rows * spans)?.reshape((rows, spans));
        let (starts, ends) = (edges_from(0)?, edges_from(1)?);
        let Some(shape) = self.marks_shape(x).filter(|_| contents.is_some() && contents == contents_of(x)) else {
            return prune_fill(x, threshold, (&starts, &ends, None), (columns, values), self.base).launch(&self.device);
        };
        // Reading the marks first delays the loads, but saves some.
        let marks = self.marks.narrow(0, 0, shape.iter().product())?.reshape(shape)?;
        let key = (bucket(rows), bucket(self.shape.1), (x.len() / values.len().max(1)).checked_ilog2());
        let mut work = Refill(|device: &Device, uses_marks: bool| {
            let marks = uses_marks.then_some(&*marks);
            prune_fill(x, threshold, (&starts, &ends, marks), (columns, values), self.base).launch(device)
        });
        self.device.tuner("prune_fill").run_workload(key, [true, false], &mut work).map(drop)
    }

    /// Where each row's entries start, and then where the last row's end, as last counted.
    pub fn row_pointers(&self) -> &DeviceTensor<I> {
        &self.row_pointers
    }

    /// Gives up the scratch, and keeps the row pointers.
    pub fn into_row_pointers(self) -> Buffer<I> {
        self.row_pointers
    }

    /// The number of entries in each row, as last counted.
    pub fn entries_per_row(&self) -> Result<Buffer<I>> {
        self.counted()?;
        let mut lengths = self.device.uninit(self.shape.0)?;
        row_lengths(&self.row_pointers, &mut lengths).launch(&self.device)?;
        Ok(lengths)
    }

    /// The shape of the marks, unless so much of the tiles lies past the edges that they do not fit.
    fn marks_shape(&self, x: &DeviceTensor<T>) -> Option<[usize; 3]> {
        let [down, across] = Tiling::of(x).counts(self.shape);
        (down * across * THREADS <= self.marks.len()).then_some([down, across, THREADS])
    }

    fn counted(&self) -> Result<Counted<T>> {
        self.counted.ok_or_else(|| Error::argument("`count` must succeed first"))
    }

    fn ensure_shape(&self, x: &DeviceTensor<T>) -> Result<()> {
        let (expected, given) = (<[usize; 2]>::from(self.shape), x.shape());
        (given == expected)
            .then_some(())
            .ok_or_else(|| Error::argument(format!("this pruner is for the shape {expected:?}, not {given:?}")))
    }
}
