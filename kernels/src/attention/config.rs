//! What the attention kernel is specialised on.

use warploom::group::RegisterBudget;
use warploom::{Arch, Feature};

/// The rows of one wgmma, and the elements in one row of the widest swizzle.
pub(super) const ROWS: usize = 64;
pub(super) const MAX_HEAD_SIZE: usize = 256;
/// The hand-scheduled kernel has no room for larger heads.
pub(super) const MAX_HOPPER_SIZE: usize = 128;
/// From this many queries on, a ragged tile of 192 wastes under a twentieth.
const LONG: usize = 4096;

/// The tile and the pipeline of [`hopper_attention`](super::hopper_attention).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionConfig {
    /// The head sizes of the keys and of the values, padded.
    pub(super) widths: [usize; 2],
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) stages: usize,
}

/// A head size as the tiles hold it, which is at most `most`.
pub(super) fn padded(head_size: usize, most: usize) -> usize {
    head_size.clamp(1, most).next_multiple_of(ROWS)
}

impl AttentionConfig {
    /// A good config for heads of `head_size`, up to 128.
    pub fn new(head_size: usize) -> Self {
        AttentionConfig { widths: [padded(head_size, MAX_HOPPER_SIZE); 2], queries: 128, keys: 128, stages: 2 }
    }

    /// Small heads spend longer on the softmax than on the products, and a third warpgroup hides more of it. Its taller
    /// tiles pay only where they waste little, at the end of the queries and along a diagonal.
    pub(super) fn for_hopper(sizes: [usize; 2], length: usize, is_causal: bool) -> Self {
        let config = AttentionConfig { widths: sizes.map(|size| padded(size, MAX_HOPPER_SIZE)), ..Self::new(0) };
        if config.widths == [ROWS; 2] && !is_causal && length >= LONG { config.with_tile(3 * ROWS, 96) } else { config }
    }

    /// The config that [`Attention`](super::Attention) gives its tile program on `arch`, for heads of `head_size`.
    pub fn for_arch(head_size: usize, arch: Arch) -> Self {
        Self::for_tiles([head_size; 2], arch, false, false, false)
    }

    /// For the tile program. With a block mask, the tile must divide its blocks. Keys and values of another 16-bit type than the
    /// queries' are `converted`, for wgmma in a copy.
    pub(super) fn for_tiles(sizes: [usize; 2], arch: Arch, is_causal: bool, has_mask: bool, converted: bool) -> Self {
        let widths @ [width, value_width] = sizes.map(|size| padded(size, MAX_HEAD_SIZE));
        let stages = if arch.has(Feature::Wgmma) { 2 } else { 1 };
        let copies = stages + usize::from(converted && arch.has(Feature::Wgmma));
        let bytes = |(queries, keys): (usize, usize)| 2 * (queries * width + copies * keys * (width + value_width));
        let fits = |&(queries, keys): &(usize, usize)| {
            let has_room = match () {
                _ if arch.has(Feature::Wgmma) => {
                    bytes((queries, keys)) <= 224 << 10 && 2 * value_width + 3 * keys <= 768
                }
                _ if width.max(value_width) > 128 => bytes((queries, keys)) < arch.max_shared_bytes() && keys <= 64,
                // Two blocks on an SM hide each other's softmax and barriers. Their registers hold 176 accumulators and scores of each query.
                _ => {
                    keys == 32
                        || (keys <= 64
                            && 2 * bytes((queries, keys)) < arch.shared_bytes_per_sm()
                            && value_width + keys <= 176)
                }
            };
            // Keys that do not divide the queries waste more along a diagonal.
            has_room && (keys.is_power_of_two() || !(has_mask || (is_causal && arch.has(Feature::Wgmma))))
        };
        let tiles = [128, 96, 80, 64, 48, 32].map(|keys| (128, keys)).into_iter().chain([(64, 32)]);
        let (queries, keys) = tiles.into_iter().find(fits).unwrap_or((64, 16));
        AttentionConfig { widths, queries, keys, stages }
    }

    /// The queries and the keys of a step.
    pub fn tile(self) -> [usize; 2] {
        [self.queries, self.keys]
    }

    /// Each block takes `queries` queries at a time, 64 for each warpgroup, and goes through the keys in steps of `keys`.
    pub fn with_tile(self, queries: usize, keys: usize) -> Self {
        AttentionConfig { queries, keys, ..self }
    }

    /// Shared memory holds the keys and values of this many steps.
    pub fn with_stages(self, stages: usize) -> Self {
        AttentionConfig { stages, ..self }
    }

    /// The threads that compute.
    pub(super) fn consumers(&self) -> usize {
        self.queries / ROWS * 128
    }

    /// Whether the queries fit in registers beside the accumulators, scores and weights, which spares shared memory their reads.
    pub(super) fn holds_queries(&self) -> bool {
        let registers = RegisterBudget::new(128 + self.consumers(), 1, RegisterBudget::LEAST).compute;
        (self.widths[0] + 2 * self.widths[1] + 3 * self.keys) / 4 + 32 <= registers.min(232)
    }

    pub(super) fn is_valid(&self) -> bool {
        // One wgmma's accumulators must fit in the registers that a thread starts with.
        let most_keys = if self.queries > 2 * ROWS { 192 } else { 256 };
        let is_tile = [ROWS, 2 * ROWS, 3 * ROWS].contains(&self.queries) && (16..=most_keys).contains(&self.keys);
        is_tile && self.keys.is_multiple_of(16) && self.stages > 0
    }

    pub(super) fn rules(&self) -> String {
        let AttentionConfig { queries, keys, stages, .. } = self;
        format!(
            "attention cannot have the tile {queries}x{keys} with {stages} stages: it takes 64, 128 or 192 queries, a \
             multiple of 16 keys up to 256 (192 with 192 queries), and a stage or more"
        )
    }
}
