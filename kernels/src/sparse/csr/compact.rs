//! The two passes of pruning over the dense matrix.
//!
//! The first counts each span's entries. It can also mark, with one bit, each 16 bytes that hold an entry; the second
//! then reads only those. Both give each thread the same elements, so the marks need no layout of their own.
//!
//! Scheduled by hand, since a tile program does not say which thread holds which element.

use warploom::prelude::*;
use warploom::{Call, Kernel, blocks_per_sm, wait_for_previous_kernel};

use super::tiling::{MAX_SPAN, THREADS, Tiling, VECTORS};
use crate::sparse::IndexBase;

const WARP: usize = 32;
/// This leaves registers for all of a thread's loads to be in flight at once.
const BLOCKS_PER_SM: usize = 5;
const CHANGED: &str = "the matrix has changed since it was counted";

/// The first kernel of a [`Pruner`](super::Pruner), which gives it its arguments.
#[doc(hidden)]
pub fn prune_count<'a, T: Real, I: Integer>(
    x: &'a DeviceTensor<T>,
    threshold: T,
    (counts, marks): (&'a mut DeviceTensor<I>, Option<&'a mut DeviceTensor<u8>>),
    totals: &'a mut DeviceTensor<usize>,
) -> Call<impl Kernel> {
    count_spans(x, threshold, counts, marks, totals, Tiling::of(x))
}

/// The last kernel of a [`Pruner`](super::Pruner), which gives it its arguments.
#[doc(hidden)]
pub fn prune_fill<'a, T: Real, I: Integer>(
    x: &'a DeviceTensor<T>,
    threshold: T,
    (starts, ends, marks): (&'a DeviceTensor<I>, &'a DeviceTensor<I>, Option<&'a DeviceTensor<u8>>),
    (columns, values): (&'a mut DeviceTensor<I>, &'a mut DeviceTensor<T>),
    base: IndexBase,
) -> Call<impl Kernel> {
    let tiling = if values.len() < x.len() / 4 { Tiling::of(x) } else { Tiling::of(x).without_bands() };
    fill_spans(x, threshold, (starts, ends, marks), columns, values, base, tiling)
}

/// `marks` has a byte for each thread of each tile. `totals` is cleared for the scan that follows.
#[kernel]
fn count_spans<T: Real, I: Integer>(
    x: In<T>,
    threshold: Val<T>,
    counts: Out<I>,
    marks: Option<Out<u8>>,
    totals: Out<usize>,
    tiling: Tiling,
) {
    let (i, j) = tiling.grid(&x, false);
    let block = threads(THREADS);
    blocks_per_sm(BLOCKS_PER_SM);
    wait_for_previous_kernel();
    if (i == 0) & (j == 0) {
        for range in (block.thread()..totals.dim(0)).step_by(THREADS) {
            totals[range] = 0;
        }
    }
    let keeps = block.load(&tiling.tile(&x, (i, j))).map(|value| (value.abs() > threshold) as u32);
    if let Some(marks) = &marks {
        let own = keeps.fragment().values();
        let bits = own.iter().enumerate().map(|(n, &keeps)| keeps << (n * VECTORS / own.len()) as u32);
        marks.tile((1, 1, 1), (i, j, block.thread())).fill(bits.fold(Val::from(0u32), |all, bit| all | bit) as u8);
    }
    let counts = counts.tile((tiling.rows, tiling.spans), (i, j));
    keeps.reduce(1, |a, b| a + b).cast::<I>().store(&counts.broadcast(1, 1));
}

/// Copies the vectors of `tile` that this thread marked, and zeros for the others.
#[device]
fn copy_marked<T: Real>(block: &Group, tile: &In<T>, marks: Val<u8>, staged: &Shared<T>) {
    let tv_layout = block.tile_for(tile).thread_values();
    let (from, to) = (tile.partition(&tv_layout, block.thread()), staged.partition(&tv_layout, block.thread()));
    let shape = (from.extents().iter().product::<usize>() / VECTORS, VECTORS);
    let (from, to) = (from.reshape(shape), to.reshape(shape));
    let load = |n: usize| from.slice((.., n)).masked(marks & (1u8 << n) != 0).load();
    for (n, vector) in (0..VECTORS).map(load).collect::<Vec<_>>().iter().enumerate() {
        to.slice((.., n)).store(vector);
    }
}

/// `starts` and `ends` have an element for each span. A span that has not as many entries as they say fails the launch.
#[kernel]
fn fill_spans<T: Real, I: Integer>(
    x: In<T>,
    threshold: Val<T>,
    (starts, ends, marks): (In<I>, In<I>, Option<In<u8>>),
    #[unaligned] columns: Out<I>,
    #[unaligned] values: Out<T>,
    base: IndexBase,
    tiling: Tiling,
) -> Result<(), warploom::layout::Error> {
    require(columns.rank() == 1 && values.rank() == 1, "`columns` and `values` must be vectors");
    let Tiling { rows, span, spans, .. } = tiling;
    let (width, runs) = (span * spans, rows * span * spans / (THREADS / WARP * MAX_SPAN));
    // What the count read last is still in L2.
    let (i, j) = tiling.grid(&x, true);
    let block = threads(THREADS);
    blocks_per_sm(BLOCKS_PER_SM);
    let (warp, lane) = (block.warp(), block.lane());
    // The padding keeps the stores of a column-major tile off each other's banks.
    let bank = 4usize.div_ceil(size_of::<T>());
    let padding = if x.contiguous_mode() == Some(0) && width > bank { bank } else { 0 };
    let staged = smem::<T>(Layout::new((rows, width), (width + padding, 1))?);
    let kept = warp.smem::<u8>(Layout::col_major(MAX_SPAN));
    wait_for_previous_kernel();

    // A warp takes runs of the tile in row-major order. A run is one span or whole rows, so its entries are adjacent.
    let [starts, ends] = [starts, ends].map(|edges| edges.tile((rows, spans), (i, j)).transposed());
    let edge = |edges: &In<I>, number: Val<usize>| edges[number].cast_unsigned();
    // Each lane fetches the bounds of one run. Of a run of whole rows, the last may lie past the matrix.
    let first_span = (warp.index() * runs + lane % runs) * MAX_SPAN / span;
    let rows_left = x.dim(0).saturating_sub(i * rows + first_span).max(1).min(MAX_SPAN / span);
    let bounds = [edge(&starts, first_span), edge(&ends, (first_span + rows_left - 1).min(rows * spans - 1))];
    let (tile, destination) = (tiling.tile(&x, (i, j)), staged.reshape((rows, span, spans)));
    if let Some(marks) = &marks {
        copy_marked(&block, &tile, marks.tile((1, 1, 1), (i, j, block.thread()))[0], &destination);
    } else {
        block.copy_async(&tile, &destination);
        instr::cp_async_commit();
        instr::cp_async_wait(0);
    }
    block.sync();

    let (in_order, earlier_lanes) = (staged.transposed(), (1u32 << lane as u32) - 1);
    for run in 0..runs {
        let (first, [start, end]) = ((warp.index() * runs + run) * MAX_SPAN, bounds.map(|it| instr::shuffle(it, run)));
        // Listing the places first makes the stores to global memory few and full.
        let mut count = 0u32;
        let own: Vec<_> =
            (0..MAX_SPAN).step_by(WARP).map(|step| (step + lane, in_order[first + step + lane])).collect();
        for (place, value) in own {
            let keeps = value.abs() > threshold;
            let keepers = instr::ballot(keeps);
            if keeps {
                kept[(count + (keepers & earlier_lanes).count_ones()) as u8 as usize] = place as u8;
            }
            count += keepers.count_ones();
        }
        warp.sync();
        let (is_as_counted, count) = ((end - start) as usize == count as usize, (count as usize).min(MAX_SPAN));
        let (start, room) = (start as usize - base.first(), columns.dim(0).min(values.dim(0)));
        let is_sound = is_as_counted & (start < room) & (start + count <= room);
        if !(is_sound | (is_as_counted & (count == 0))) {
            assert!(is_as_counted, "{CHANGED}");
            assert!(!is_as_counted, "the entries are out of range of `columns` or `values`");
        }
        // Each store then starts on a line of the cache.
        let count = is_sound.select(count, 0usize);
        let skipped = start % WARP;
        for place in (lane..skipped + count).step_by(WARP) {
            if place >= skipped {
                let n = (place - skipped) % MAX_SPAN;
                let element = first + kept[n] as usize;
                // SAFETY: the run ends within both.
                let entry = unsafe { (start + n).assume_below(columns.dim(0)).assume_below(values.dim(0)) };
                columns[entry] = (j * width + element % width + base.first()) as I;
                values[entry] = in_order[element];
                if span < MAX_SPAN {
                    let (own, row) = (entry + base.first(), element / span);
                    assert!((edge(&starts, row) as usize <= own) & (own < edge(&ends, row) as usize), "{CHANGED}");
                }
            }
        }
        warp.sync();
    }
    Ok(())
}
