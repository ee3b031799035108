//! Pruning into arrays that exist already, with one read of the matrix.
//!
//! A block keeps its tile in shared memory, posts its count, and sums those of the tiles before it by a decoupled
//! look-back. Tiles of a column-major matrix share their rows with the others of a band, so they also post each row's count.
//!
//! Scheduled by hand, since single threads post and poll the counts, which a tile program cannot say.

use std::fmt;
use std::sync::atomic::Ordering;

use warploom::group::Cluster;
use warploom::prelude::*;
use warploom::{Error, Result, Scope, blocks_per_sm, zeroed_scratch};

use super::Pruner;
use super::look_back::{Posted, await_post};
use super::pruner::{ensure_numbers_columns, ensure_threshold};
use crate::elementwise;
use crate::gemm::LINE_BYTES;
use crate::sparse::{IndexBase, largest, matrix_shape};

const THREADS: usize = 256;
const WARP: usize = 32;
const TILE_BYTES: usize = 32 << 10;
/// The rows of a tile of a column-major matrix, unless that is too narrow to fill it.
const BAND_ROWS: usize = 16;
/// The tiles of such a matrix take turns to prefetch runs of this many rows, which memory reads faster than a band's.
const PREFETCHED_ROWS: usize = 64;

/// The entries that [`prune_into`] found did not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TooLittleRoom {
    /// How many there are.
    pub needed: usize,
}

impl fmt::Display for TooLittleRoom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`columns` and `values` need room for {} entries", self.needed)
    }
}

impl std::error::Error for TooLittleRoom {}

/// [`prune`](super::prune) into the caller's arrays, of which `columns` and `values` give the capacity. It waits for the
/// device, and gives the number of entries. If they do not fit, only the row pointers are complete.
///
/// It reads `x` once, unless that is column-major and so wide that the tiles across it cannot all run at
/// once: past about 33,000 columns on an H100.
pub fn prune_into<T: Real, I: Integer>(
    device: &Device,
    x: &DeviceTensor<T>,
    threshold: T,
    base: IndexBase,
    (row_pointers, columns, values): (&mut DeviceTensor<I>, &mut DeviceTensor<I>, &mut DeviceTensor<T>),
) -> Result<Result<usize, TooLittleRoom>> {
    let shape @ (height, width) = matrix_shape(x, "what is pruned")?;
    ensure_threshold(threshold)?;
    ensure_numbers_columns::<I>(width, base)?;
    let (room, shapes) = (values.len(), [row_pointers.shape(), columns.shape(), values.shape()]);
    if shapes != [[height + 1], [room], [room]] {
        let cause =
            format!("{height} rows need {} row pointers and a column for each value, not {shapes:?}", height + 1);
        return Err(Error::argument(cause));
    }
    let tile = TileShape::of(x);
    // The tiles of a band wait for each other, so they must all be running.
    let needed = if x.is_empty() || (tile.is_in_band && width.div_ceil(tile.columns) > device.sm_count() / 2) {
        let mut pruner = Pruner::new(device, shape, base)?;
        pruner.count(x, threshold)?;
        elementwise(device, [pruner.row_pointers()], row_pointers, |[start]| start)?;
        let needed = pruner.total()?;
        if needed <= room { pruner.fill(x, columns, values).map(|()| needed)? } else { needed }
    } else {
        let mut total = device.uninit(1)?;
        prune_once(x, threshold, (row_pointers, columns, values), &mut total, base, tile).launch(device)?;
        device.download(&total)?[0]
    };
    Ok(if needed <= room { Ok(needed) } else { Err(TooLittleRoom { needed }) })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct TileShape {
    rows: usize,
    columns: usize,
    /// Whether it has parts of several rows, so that its entries do not follow each other.
    is_in_band: bool,
}

impl TileShape {
    fn of<T: Element>(x: &DeviceTensor<T>) -> Self {
        let (elements, [height, width]) = (TILE_BYTES / size_of::<T>().max(4), [0, 1].map(|mode| x.shape()[mode]));
        let least_rows = if x.strides()[0] < x.strides()[1] { height.min(BAND_ROWS).next_power_of_two() } else { 1 };
        let columns = width.min(elements / least_rows).next_power_of_two();
        TileShape { rows: elements / columns, columns, is_in_band: columns < elements && columns < width }
    }
}

/// Starts bringing into L2 as much as a tile, some way ahead of tile `(i, j)`. A block that waits for memory holds up all after it.
#[device]
fn prefetch_ahead<T: Element>(
    block: &Group,
    x: &In<T>,
    TileShape { rows, columns, .. }: TileShape,
    [i, j]: [Val<usize>; 2],
) {
    let Some(mode) = x.contiguous_mode().filter(|_| warploom::target().has(Feature::Tma)) else { return };
    let (across, distance) = (x.dim(1).div_ceil(columns).max(1), Cluster::prefetch_distance(TILE_BYTES));
    let (runs, count) = if mode == 1 {
        let later = i * across + j + distance;
        (x.tile((rows, columns), (later / across, later % across)), rows)
    } else {
        let bands = (PREFETCHED_ROWS / rows).clamp(1, columns);
        let later = i + distance.div_ceil(across) + bands;
        (
            x.tile((rows * bands, columns / bands), (later / bands, j * bands + later % bands)).transposed(),
            columns / bands,
        )
    };
    if runs.can_prefetch(1) && runs.shape::<2>()[1] * size_of::<T>() >= LINE_BYTES {
        for run in (block.thread()..count).step_by(THREADS) {
            instr::bulk_prefetch(&runs.slice((run, ..)));
        }
    }
}

/// Leaves in `sums`, for each row of a band and each share of its tiles, the entries of those before `j` and of all.
/// `posts` has a column for each tile.
#[device]
fn sum_band(block: &Group, posts: &InOut<u32>, j: Val<usize>, sums: &Shared<u32>) {
    let [_, rows, shares] = sums.shape();
    let (row, share) = (block.thread() % rows, block.thread() / rows);
    let (mut earlier, mut all) = (0u32, 0u32);
    for tile in (share..posts.dim(1)).step_by(shares) {
        let count = await_post(&posts.slice((row, ..)), tile) - 1;
        all += count;
        earlier += (tile < j).select(count, 0u32);
    }
    sums.slice((.., row, share)).store(&Fragment::from_values([earlier, all]));
}

/// For each row of a tile, how many entries its band has before those, less those of the band's earlier tiles. A warp
/// calls it, and each lane takes a row.
#[device]
fn places_in_band(warp: &Group, sums: &Shared<u32>) -> Val<usize> {
    let [_, rows, _] = sums.shape();
    let own = sums.slice((.., warp.lane() % rows, ..)).load();
    let [earlier, all] =
        [0, 1].map(|it| (warp.lane() < rows).select(own.slice((it, ..)).reduce_all(|a, b| a + b), 0u32));
    (warp.scan(all, |a, b| a + b) - all + earlier) as usize - warp.reduce(earlier, |a, b| a + b) as usize
}

#[kernel]
fn prune_once<T: Real, I: Integer>(
    x: In<T>,
    threshold: Val<T>,
    (row_pointers, columns, values): (Out<I>, Out<I>, Out<T>),
    total: Out<usize>,
    base: IndexBase,
    tile: TileShape,
) -> Result<(), warploom::layout::Error> {
    let TileShape { rows, columns: width, is_in_band } = tile;
    let (across, down) = (x.dim(1).div_ceil(width), x.dim(0).div_ceil(rows));
    let (j, i) = grid((across, down));
    let (block, number) = (threads(THREADS), i * across + j);
    blocks_per_sm((warploom::target().shared_bytes_per_sm() / (TILE_BYTES * 8 / 5)).clamp(1, 4));
    let (warp, lane) = (block.warp(), block.lane());
    // The padding keeps the stores of a column-major tile off each other's banks.
    let bank = 4usize.div_ceil(size_of::<T>());
    let padding = if x.contiguous_mode() == Some(0) && width >= WARP { bank * (WARP / rows).max(1) } else { 0 };
    let staged = smem::<T>(Layout::new((rows, width), (width + padding, 1))?);
    block.copy_async(&x.tile((rows, width), (i, j)), &staged);
    instr::cp_async_commit();
    prefetch_ahead(&block, &x, tile, [i, j]);
    instr::cp_async_wait(0);
    block.sync();

    // A word is 32 elements in row-major order. Each thread gets the bits of one, and then lists its entries.
    let (in_order, words) = (staged.transposed(), rows * width / THREADS);
    let mut bits = 0u32;
    for word in 0..words {
        let keepers = instr::ballot(in_order[(warp.index() * words + word) * WARP + lane].abs() > threshold);
        bits = (lane == word).select(keepers, bits);
    }
    let first = (warp.index() * words + lane % words) * WARP;
    // The count goes out first, since the tiles after this one wait for it.
    let count = block.reduce(bits.count_ones(), |a, b| a + b) as usize;
    let posted = Posted::new(&block, &zeroed_scratch(down * across), number, count);
    let start = block.scan(bits.count_ones(), |a, b| a + b) - bits.count_ones();
    let (kept, row_starts) = (smem::<u16>(Layout::col_major(rows * width)), smem::<u16>(Layout::col_major(WARP + 1)));
    let row_posts = is_in_band.then(|| zeroed_scratch::<u32>((down, across, rows)).slice((i, .., ..)).transposed());
    if let Some(posts) = &row_posts {
        if (lane < words) & (first % width == 0) {
            row_starts[first / width] = start as u16;
        }
        block.sync();
        if block.thread() < rows {
            let edge = |row: Val<usize>| if row < rows { row_starts[row] as u32 } else { count as u32 };
            posts.atomic((lane, j)).ordered(Ordering::Relaxed, Scope::Device).store(edge(lane + 1) - edge(lane) + 1);
        }
    }
    let mut rest = bits;
    for place in start..start + bits.count_ones() {
        kept[place as usize % (rows * width)] = (first + rest.trailing_zeros() as usize) as u16;
        rest &= rest - 1;
    }

    let before = posted.look_back();
    assert!(
        before + count + base.first() <= largest::<I>(),
        "more entries are kept than the indices can count; use wider ones"
    );
    // What to add to an entry's place in the tile, for each row of a band.
    let shifts = smem::<usize>(Layout::col_major(WARP));
    if let Some(posts) = &row_posts {
        let sums = smem::<u32>(Layout::col_major((2, rows, THREADS / rows)));
        sum_band(&block, posts, j, &sums);
        block.sync();
        if block.thread() < WARP {
            let place = before + places_in_band(&warp, &sums);
            if lane < rows {
                shifts[lane] = place - row_starts[lane] as usize;
            }
        }
    }
    block.sync();
    let place_of = |element: Val<usize>, n: Val<usize>| n + if is_in_band { shifts[element / width] } else { before };
    for step in (0..WARP).step_by(width.min(WARP)) {
        let (element, earlier) = (first + step, (bits & ((1u32 << step) - 1)).count_ones());
        if (j == 0) & (lane < words) & (element % width == 0) & (i * rows + element / width < x.dim(0)) {
            row_pointers[i * rows + element / width] =
                (place_of(element, (start + earlier) as usize) + base.first()) as I;
        }
    }
    if (number + 1 == down * across) & (block.thread() == 0) {
        row_pointers[x.dim(0)] = (before + count + base.first()) as I;
        total[0] = before + count;
    }
    for n in (block.thread()..count.min(rows * width)).step_by(THREADS) {
        let element = kept[n] as usize % (rows * width);
        let place = place_of(element, n);
        if (place < columns.dim(0)) & (place < values.dim(0)) {
            columns[place] = (j * width + element % width + base.first()) as I;
            values[place] = in_order[element];
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_major_compiles_with_no_spill() -> Result<()> {
        let (x, mut total) = (Buffer::<f32>::stand_in((4096, 4096))?, Buffer::stand_in(1)?);
        let (mut pointers, mut columns, mut values) =
            (Buffer::<i32>::stand_in(4097)?, Buffer::stand_in(99)?, Buffer::stand_in(99)?);
        for (&arch, x) in Arch::ALL.iter().flat_map(|arch| [(arch, x.view()), (arch, x.transposed())]) {
            let arrays = (&mut *pointers, &mut *columns, &mut *values);
            let report = prune_once(&x, 0.5, arrays, &mut total, IndexBase::Zero, TileShape::of(&x)).report(arch)?;
            assert!(!report.spills() && report.warnings.is_empty(), "{arch}: {report}");
        }
        Ok(())
    }
}
