//! A few configs for the large layers of a model, whose M changes with every batch. Each config is a compile.
//!
//! They are those that lose least, by the model, over the layers of models of 1 to 70 billion weights and an M up to 8,192.

use super::cost::Candidate;
use super::engine::Operands;
use super::hopper_choices::{fits_cluster, should_defer, suits_tile, with_most_stages};
use super::repack::LINE_BYTES;
use super::shape::Shape;
use super::{Engine, GemmConfig};

/// The elements of B from which on it counts as a large layer's.
const MIN_WEIGHTS: usize = 1 << 23;
const COLUMN_GRAIN: usize = 128;

/// The settings of a config that do not follow from the shape.
struct Entry {
    tile: [usize; 2],
    cluster: [usize; 2],
    splits: usize,
    blocks_per_sm: usize,
    is_swapped: bool,
}

const DIRECT: Entry = Entry { tile: [128, 256], cluster: [1, 1], splits: 1, blocks_per_sm: 1, is_swapped: false };
const SWAPPED: Entry = Entry { is_swapped: true, ..DIRECT };

/// For 2 to 8 rows, by layers with at most a tile of the first for each multiprocessor, and by wider ones. These were timed
/// in a whole model, where they start under the kernel before.
const THIN: [Entry; 2] = [
    Entry { tile: [64, 8], splits: 4, blocks_per_sm: 2, ..SWAPPED },
    Entry { tile: [128, 8], splits: 4, blocks_per_sm: 2, ..SWAPPED },
];
const PLAIN: [Entry; 17] = [
    Entry { tile: [64, 16], ..SWAPPED },
    Entry { tile: [128, 16], blocks_per_sm: 2, ..SWAPPED },
    Entry { tile: [128, 32], splits: 4, ..SWAPPED },
    Entry { tile: [64, 64], cluster: [1, 4], ..DIRECT },
    Entry { tile: [64, 128], cluster: [1, 4], splits: 4, ..DIRECT },
    Entry { tile: [64, 128], cluster: [2, 1], splits: 2, ..DIRECT },
    Entry { tile: [64, 256], cluster: [1, 2], ..DIRECT },
    Entry { tile: [128, 96], cluster: [4, 1], splits: 4, ..SWAPPED },
    Entry { tile: [128, 128], cluster: [1, 4], ..DIRECT },
    Entry { tile: [128, 160], cluster: [2, 1], splits: 4, ..SWAPPED },
    Entry { tile: [128, 192], cluster: [1, 2], splits: 2, ..DIRECT },
    Entry { tile: [128, 224], cluster: [2, 1], splits: 4, ..SWAPPED },
    Entry { tile: [128, 256], cluster: [2, 1], ..DIRECT },
    Entry { tile: [128, 256], cluster: [1, 2], splits: 4, ..DIRECT },
    Entry { tile: [192, 192], cluster: [1, 2], splits: 2, ..DIRECT },
    Entry { tile: [256, 160], cluster: [2, 1], ..SWAPPED },
    Entry { tile: [256, 192], cluster: [2, 1], ..SWAPPED },
];
/// A gated layer is wide, so its last wave matters less.
const GATED: [Entry; 5] = [
    Entry { tile: [64, 256], cluster: [1, 4], ..DIRECT },
    Entry { tile: [128, 160], cluster: [2, 1], splits: 2, ..SWAPPED },
    Entry { tile: [128, 224], cluster: [1, 2], ..DIRECT },
    Entry { tile: [128, 224], cluster: [2, 1], ..SWAPPED },
    Entry { tile: [128, 256], cluster: [2, 1], ..DIRECT },
];

pub(super) fn serves(shape: &Shape) -> bool {
    let [_, n, k] = shape.sizes;
    (shape.engine, shape.operands, shape.operand_bytes) == (Engine::Wgmma, Operands::Wide, 2)
        && (shape.batches == 1 && !shape.is_grouped && !shape.promotes)
        && (shape.is_k_major == [true; 2] && shape.has_whole_lines())
        && (n.is_multiple_of(COLUMN_GRAIN) && n.saturating_mul(k) >= MIN_WEIGHTS)
}

/// The best for a shape that it [`serves`], with its time by the model.
pub(super) fn best(shape: &Shape) -> Option<(GemmConfig, f32)> {
    let timed = |&Entry { tile: [m, n], cluster: [down, across], splits, blocks_per_sm, is_swapped }: &Entry| {
        let shape = &if is_swapped { shape.swapped() } else { *shape };
        let tile =
            GemmConfig::default().with_tile(m, n, LINE_BYTES / shape.operand_bytes).with_blocks_per_sm(blocks_per_sm);
        let config =
            with_most_stages(shape, tile, 2).with_cluster_shape(down, across).with_swapped_operands(is_swapped);
        let fits = suits_tile(shape, config) && fits_cluster(shape, config);
        fits.then(|| {
            let config = config.with_splits(splits);
            let time = Candidate { workload: shape.workload(), config }.nanoseconds();
            (config.with_deferred_stores(should_defer(shape, config)), time)
        })
    };
    let ([m, n, _], [rows, columns]) = (shape.sizes, THIN[0].tile);
    let entries = match shape.is_gated {
        _ if m <= columns => &THIN[usize::from(n > rows * shape.sm_count)..][..1],
        true => &GATED,
        false => &PLAIN,
    };
    entries.iter().filter_map(timed).min_by(|a, b| a.1.total_cmp(&b.1))
}
