//! How threads share a row. It is read once and kept in the registers of a block or a cluster; one too long for that is
//! read again, from L2.
//!
//! Scheduled by hand, since it is 1.1 times as fast as a tile program on long rows, and 1.4 times where they are not aligned.

use std::cell::OnceCell;
use std::ops::RangeInclusive;

use warploom::group::{Cluster, PendingReduce};
use warploom::layout::{Gmem, layout};
use warploom::prelude::*;
use warploom::{CacheHint, DType, Tensor, blocks_per_sm, target, wait_for_previous_kernel};

use super::moments::Norm;
use crate::modes::{Tiling, require_same_shape};

const MIN_BLOCK: usize = 128;
const MAX_BLOCK: usize = 512;
const MAX_CLUSTER: usize = 8;
/// The elements of 16 bits in one vector.
const VECTOR: usize = 8;
/// What one thread can hold, with enough threads on an SM to keep memory busy.
const MAX_ELEMENTS: usize = 64;
/// Shifting the runs of an unaligned row takes registers too.
const MAX_UNALIGNED_ELEMENTS: usize = 56;
/// Joining LayerNorm's moments costs each thread as much as 50 elements do, so fewer threads take more.
const MAX_LAYER_ELEMENTS: usize = 80;
/// The longest row that one block takes.
const MAX_BLOCK_ROW: usize = 8192;
/// Threads with fewer elements need no limit on their registers, and those with more would spill under this one.
const CROWDED_ELEMENTS: RangeInclusive<usize> = 48..=56;
/// How many such threads an SM is to hold, and how many if they also keep a mean or a bias.
const CROWDED_THREADS_PER_SM: [usize; 2] = [896, 640];
pub(super) const VECTOR_BITS: usize = 128;
/// With fewer, the ragged ends of an unaligned row would be most of it.
const MIN_THREADS_FOR_HEAD: usize = 32;

/// How many threads take each row, and how many elements each of them takes at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowConfig {
    threads: usize,
    elements: usize,
    /// The blocks whose registers hold a row together, unless a cluster has too few.
    blocks_per_row: Option<usize>,
}

impl RowConfig {
    /// For rows of `len`: `threads`, a power of two, each take `elements`, a multiple of 8.
    pub fn new(len: usize, threads: usize, elements: usize) -> Self {
        let chunks = len.div_ceil(threads.saturating_mul(elements).max(1)).max(1);
        let most = if threads < MIN_BLOCK { 1 } else { MAX_CLUSTER };
        RowConfig { threads, elements, blocks_per_row: (chunks <= most).then_some(chunks) }
    }

    /// A good config for this norm of rows of `len` elements of `T`, on `arch`.
    pub fn for_norm<T: Element>(norm: Norm, len: usize, arch: Arch) -> Self {
        let threads = len.div_ceil(MAX_CLUSTER * MAX_LAYER_ELEMENTS).next_power_of_two().max(MIN_BLOCK);
        // The largest block would have no room to stage its part of the weight.
        let is_spread = arch.has(Feature::Clusters) && len > MAX_BLOCK_ROW && threads < MAX_BLOCK;
        if norm == Norm::Rms || size_of::<T>() != 2 || !is_spread {
            return RowConfig::for_length(len);
        }
        let blocks = len.div_ceil(threads * MAX_LAYER_ELEMENTS);
        RowConfig::new(len, threads, len.div_ceil(blocks * threads).next_multiple_of(VECTOR))
    }

    /// A good config for rows of `len`.
    pub fn for_length(len: usize) -> Self {
        let most = if len.is_multiple_of(VECTOR) { MAX_ELEMENTS } else { MAX_UNALIGNED_ELEMENTS };
        let threads_with = |elements: usize| len.div_ceil(elements).next_power_of_two();
        let (blocks, threads) = match len {
            // Enough lanes share a short row for their accesses to fill sectors.
            ..=MAX_BLOCK_ROW => (1, threads_with(32).max(threads_with(VECTOR).min(16))),
            8193..=16384 => (2, 256),
            // Several small blocks on an SM hide each other's barriers.
            _ => (MAX_CLUSTER, threads_with(MAX_CLUSTER * most).max(MIN_BLOCK)),
        };
        match threads {
            ..=MAX_BLOCK => {
                RowConfig::new(len, threads, len.div_ceil(blocks * threads).max(1).next_multiple_of(VECTOR))
            }
            _ => RowConfig::new(len, MAX_BLOCK, VECTOR),
        }
    }
}

/// A piece of a row.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// The few elements before the first aligned run and after the last.
    Ends,
    /// The rest is cut into chunks, of which each thread takes its number of elements.
    Chunk(Val<usize>),
}

/// The `len` columns that start `by`, under 16 bytes, after the aligned column `first`.
#[derive(Clone, Copy)]
pub(super) struct DisplacedChunk {
    pub(super) first: Val<usize>,
    pub(super) len: usize,
    pub(super) by: Val<usize>,
}

/// One thread's view of its row of the input and of the output.
pub(super) struct Row<T, Y = T> {
    pub(super) block: Group,
    cluster: Cluster,
    pending_reduce: PendingReduce,
    config: RowConfig,
    rows: Tiling,
    number: Val<usize>,
    x: In<T>,
    y: Out<Y>,
    /// What is added to the input, and where the sum goes.
    residual: Option<(In<T>, Out<T>)>,
    /// How many elements precede the first aligned run, if the row has ends.
    head: Option<Val<usize>>,
    /// `(thread, value)` to a position in a chunk of the row.
    shares: Layout,
    /// How many neighbours a thread takes together.
    run: usize,
    fill: Val<T>,
    /// Loaded at the first reading, so that a kernel can start other fetches before it.
    held: OnceCell<Vec<(Part, Fragment<T>)>>,
}

#[device]
impl<T: Element, Y: Element> Row<T, Y> {
    /// Declares the launch. Past its end, the row reads as `fill`.
    pub(super) fn new(x: &In<T>, y: &Out<Y>, fill: f32, config: RowConfig) -> Self {
        let blocks_per_row = config.blocks_per_row.filter(|&blocks| blocks == 1 || target().has(Feature::Clusters));
        let (config, sharers, elements) = (RowConfig { blocks_per_row, ..config }, config.threads, config.elements);
        require_same_shape(x, y);
        let rows = Tiling::of_rows(x, &[]);
        let is_valid = sharers.is_power_of_two() && elements.is_multiple_of(VECTOR);
        require(
            is_valid && [sharers, elements].iter().all(|count| (1..=1024).contains(count)),
            "a row takes a power of two of threads, and each of them a multiple of 8 elements, both up to 1024",
        );
        if let Some(blocks) = blocks_per_row {
            require(x.dim(x.rank() - 1) <= blocks * sharers * elements, "the config was made for shorter rows");
        }

        let block = threads(sharers.max(MIN_BLOCK));
        let (cluster, together) = (block.cluster(blocks_per_row.unwrap_or(1)), block.size() / sharers);
        let number = grid(rows.count().div_ceil(together)) * together + block.thread() / sharers;
        if cluster.size() > 1 && x.contiguous_mode() == Some(x.rank() - 1) {
            let (len, row_bytes) = (sharers * elements, cluster.size() * sharers * elements * size_of::<T>());
            let later = rows.tile(x, number + Cluster::prefetch_distance(row_bytes));
            if block.thread() == 0 {
                instr::bulk_prefetch(&later.tile(len, cluster.rank()));
            }
        }
        let pending_reduce = cluster.start_reduce();
        wait_for_previous_kernel();
        let (x, y) = (rows.tile(x, number), rows.tile(y, number));
        let widest = (VECTOR_BITS / T::DTYPE.bits() as usize).min(VECTOR);
        let vector = y.vector_len(0);
        let has_head = sharers >= MIN_THREADS_FOR_HEAD && y.contiguous_mode().is_some() && vector < widest;
        // A run of a narrower output is aligned sooner than 16 bytes are.
        let head = has_head.then(|| y.distance_to_alignment());
        let head = head.map(|head| if size_of::<Y>() < size_of::<T>() { head % widest } else { head });
        let run = if has_head { widest } else { x.vector_len(0).max(vector).min(VECTOR) };
        let shares = layout!((sharers, (run, elements / run)):(run, (1, run * sharers)));
        let (fill, held) = (Val::from(fill).cast(), OnceCell::new());
        Row {
            block,
            cluster,
            pending_reduce,
            config,
            rows,
            number,
            x,
            y,
            residual: None,
            head,
            shares,
            run,
            fill,
            held,
        }
    }

    /// A long share of the row takes so many registers that too few rows would be in flight. Spilling a few costs less.
    pub(super) fn limit_registers(&self, norm: Option<Norm>, has_bias: bool) {
        let (is_layer, threads) = (norm == Some(Norm::Layer), self.block.size());
        let is_crowded = self.displaced_chunk().is_some_and(|chunk| CROWDED_ELEMENTS.contains(&(chunk.len / threads)));
        let is_longer = (CROWDED_ELEMENTS.end() + 1..=MAX_LAYER_ELEMENTS).contains(&self.config.elements);
        let threads_per_sm = if is_crowded {
            CROWDED_THREADS_PER_SM[usize::from(is_layer || has_bias)]
        } else if is_layer && is_longer && self.config.blocks_per_row.is_some() {
            MAX_BLOCK
        } else {
            return;
        };
        if size_of::<T>() == 2 {
            blocks_per_sm(usize::max(threads_per_sm / threads, 1));
        }
    }

    /// The row of `x + residual`, rounded to `T`, which reading also writes to `sum`.
    pub(super) fn plus(self, residual: &In<T>, sum: &Out<T>) -> Self {
        Row { residual: Some((self.rows.tile(residual, self.number), self.rows.tile(sum, self.number))), ..self }
    }

    fn load(&self, part: Part, cache: CacheHint) -> Fragment<T> {
        let values = self.share(&self.x.with_cache(cache), part).load_or(self.fill);
        let Some((residual, _)) = &self.residual else { return values };
        values.zip(&self.share(&residual.with_cache(cache), part).load(), |x, residual| match T::DTYPE {
            DType::F64 => (x.cast::<f64>() + residual.cast::<f64>()).cast::<T>(),
            _ => (x.cast::<f32>() + residual.cast::<f32>()).cast::<T>(),
        })
    }

    fn load_held(&self) -> Vec<(Part, Fragment<T>)> {
        let chunk = self.config.blocks_per_row.map(|_| Part::Chunk(self.cluster.rank()));
        let parts = self.head.map(|_| Part::Ends).into_iter().chain(chunk);
        parts.map(|part| (part, self.load(part, CacheHint::Normal))).collect()
    }

    pub(super) fn len(&self) -> Val<usize> {
        self.x.dim(0)
    }

    /// This thread's elements of a part of anything as long as the row.
    pub(super) fn share<U, A>(&self, vector: &Tensor<U, Gmem, A>, part: Part) -> Tensor<U, Gmem, A> {
        match part {
            Part::Ends => {
                let skipped = if self.thread() < self.head.unwrap_or(0.into()) { 0 } else { self.chunked_len() };
                vector.tile(1, self.thread() + skipped).masked(self.cluster.rank() == 0)
            }
            Part::Chunk(chunk) => {
                let rest = self
                    .head
                    .map_or(vector.clone(), |head| vector.narrow(0, head, self.chunked_len()).with_alignment_tests());
                self.share_of_chunk(&rest, chunk)
            }
        }
    }

    pub(super) fn share_of_chunk<U, S, A>(&self, vector: &Tensor<U, S, A>, chunk: Val<usize>) -> Tensor<U, S, A> {
        let RowConfig { threads, elements, .. } = self.config;
        vector.tile(threads * elements, chunk).partition(&self.shares, self.thread()).reshape(elements)
    }

    /// The row without its ends.
    fn chunked_len(&self) -> Val<usize> {
        self.head.map_or(self.len(), |head| self.len().saturating_sub(head) / self.run * self.run)
    }

    /// How many of the row's elements this block's threads have.
    pub(super) fn len_in_block(&self) -> Val<usize> {
        if self.config.blocks_per_row.is_none_or(|blocks| blocks == 1) {
            return self.len();
        }
        let (size, rank) = (self.config.threads * self.config.elements, self.cluster.rank());
        let ends = (rank == 0).select(self.len() - self.chunked_len(), 0usize);
        self.chunked_len().saturating_sub(rank * size).min(size) + ends
    }

    /// Among those that share the row.
    pub(super) fn thread(&self) -> Val<usize> {
        self.block.thread() % self.config.threads
    }

    /// How many of this thread's elements of a part exist. They are its first.
    pub(super) fn count(&self, part: Part) -> Val<u32> {
        let Part::Chunk(chunk) = part else { return self.share(&self.x, part).contains(0) as u32 };
        let (size, stride) = (self.config.threads * self.config.elements, self.config.threads * self.run);
        let len = self.chunked_len().saturating_sub(chunk * size).min(size);
        (len / stride * self.run + (len % stride).saturating_sub(self.thread() * self.run).min(self.run)) as u32
    }

    /// Which of this thread's elements of a part exist. A run exists whole or not at all.
    pub(super) fn exists(&self, part: Part) -> Fragment<bool> {
        let count = self.count(part);
        Fragment::from_fn(self.share(&self.x, part).shape(), |[i]| count > (i / self.run * self.run) as u32)
    }

    /// Where this block's only chunk lies among the columns, if a head has pushed it out of line with them.
    pub(super) fn displaced_chunk(&self) -> Option<DisplacedChunk> {
        let len = self.config.threads * self.config.elements;
        let (by, _) =
            self.head.zip(self.config.blocks_per_row).filter(|_| self.run * T::DTYPE.bits() as usize == VECTOR_BITS)?;
        Some(DisplacedChunk { first: self.cluster.rank() * len, len, by })
    }

    fn for_each_part(&self, cache: CacheHint, visit: impl Fn(Part, &Fragment<T>)) {
        let held = self.held.get_or_init(|| self.load_held());
        if self.config.blocks_per_row.is_none() {
            for chunk in 0..self.len().div_ceil(self.config.threads * self.config.elements) {
                let part = Part::Chunk(chunk);
                visit(part, &self.load(part, cache));
            }
        }
        for (part, values) in held {
            visit(*part, values);
        }
    }

    /// Shows `visit` each part and this thread's elements of it.
    pub(super) fn read<C: Element>(&self, visit: impl Fn(Part, Fragment<C>)) {
        self.for_each_part(CacheHint::Normal, |part, values| {
            self.residual.iter().for_each(|(_, sum)| self.share(sum, part).store(values));
            visit(part, values.cast());
        });
    }

    /// Writes what `convert` makes of each part. Nothing reads the row after this.
    pub(super) fn write<C: Element>(&self, convert: impl Fn(Part, Fragment<C>) -> Fragment<C>) {
        let y =
            if self.config.blocks_per_row.is_some() { self.y.clone() } else { self.y.with_cache(CacheHint::Streaming) };
        self.for_each_part(CacheHint::Streaming, |part, values| {
            let place = self.share(&y, part);
            // Beside so many results, the code for a failed test of alignment would spill.
            let is_long = self.config.elements > MAX_ELEMENTS && matches!(part, Part::Chunk(_));
            // SAFETY: the head ends where a run of the output is aligned, and the chunks have only whole runs.
            let place = if is_long && self.head.is_some() { unsafe { place.assume_whole_vectors() } } else { place };
            place.store(&convert(part, values.cast()).cast())
        });
    }

    /// What each of the row's blocks has found, combined. A kernel calls it once.
    pub(super) fn join<C: Element, const N: usize>(
        &self,
        found: [Val<C>; N],
        combine: impl Fn([Val<C>; N], [Val<C>; N]) -> [Val<C>; N],
    ) -> [Val<C>; N] {
        self.pending_reduce.reduce(found, combine)
    }

    /// The `value`s of the row's threads in this block, combined.
    pub(super) fn reduce<C: Element>(&self, value: Val<C>, combine: impl Fn(Val<C>, Val<C>) -> Val<C>) -> Val<C> {
        let (threads, sharers) = (self.block.size(), self.config.threads);
        let one_each = Layout::col_major((threads, 1));
        let values =
            Tile::from_fragment(&self.block, [sharers, threads / sharers], &one_each, &Fragment::from_values([value]));
        values.reduce(0, combine).fragment().get(0)
    }
}
