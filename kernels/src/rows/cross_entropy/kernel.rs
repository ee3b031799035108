//! With `q` for the target's smoothed probabilities, the loss is `-Σ q * ln(softmax)` and its gradient `softmax - q`.

use warploom::prelude::*;
use warploom::{CacheHint, DType};

use crate::modes::{Tiling, require_same_modes, require_same_shape};
use crate::rows::softmax::weight;

/// What the registers of a block hold of a row, and those of a cluster, in the type that it is computed in.
const BLOCK_BYTES: usize = 64 << 10;
const CLUSTER_BYTES: usize = 1 << 20;
const MIN_WIDTH: usize = 32;
/// From one power of two to the next there are half as many widths, so that little of a tile is padding.
const WIDTH_STEPS: usize = 8;

/// How many logits [`cross_entropy_rows`] holds at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogitsTile {
    width: usize,
    /// Whether a row fits, and so is read once.
    is_whole: bool,
}

impl LogitsTile {
    /// For rows of `vocabulary` logits of `T`.
    pub fn new<T: Real>(vocabulary: usize, arch: Arch) -> Self {
        let bytes = size_of::<T>().max(size_of::<f32>());
        let most = if arch.has(Feature::Clusters) { CLUSTER_BYTES } else { BLOCK_BYTES } / bytes;
        if vocabulary > most {
            return LogitsTile { width: BLOCK_BYTES / bytes / 2, is_whole: false };
        }
        let step = (vocabulary.next_power_of_two() / WIDTH_STEPS).max(MIN_WIDTH);
        LogitsTile { width: vocabulary.max(1).next_multiple_of(step), is_whole: true }
    }
}

/// The kernel of [`CrossEntropy`](super::CrossEntropy).
#[kernel(tiles)]
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub fn cross_entropy_rows<T: Real, L: Real>(
    logits: In<T>,
    targets: In<i64>,
    ignore_index: Val<i64>,
    smoothing: Option<Val<f32>>,
    losses: Out<L>,
    gradient: Option<Out<T>>,
    scale: Option<In<L>>,
    tile: LogitsTile,
) {
    let (rows, modes) = (Tiling::of_rows(&logits, &[]), logits.rank() - 1);
    require([targets.rank(), losses.rank()] == [modes; 2], "each row must have a target and a loss");
    require_same_modes(&logits, &targets, modes);
    require_same_modes(&logits, &losses, modes);
    gradient.iter().for_each(|gradient| require_same_shape(&logits, gradient));
    if let Some(scale) = &scale {
        require(scale.rank() == modes, "each row must have a scale");
        require_same_modes(&logits, scale, modes);
    }
    if let Some(smoothing) = smoothing {
        require((0.0..=1.0).contains(&smoothing), "label smoothing must be from 0 to 1");
    }
    require(logits.dim(modes).le(tile.width) | !tile.is_whole, "the tile was made for shorter rows");

    let row = grid(rows.count());
    let label = Label {
        target: rows.tile(&targets.broadcast(modes, 1), row)[0],
        ignore_index,
        smoothing,
        scale: scale.map(|scale| rows.tile(&scale.broadcast(modes, 1), row)[0]),
    };
    let (logits, loss) = (rows.tile(&logits, row), rows.tile(&losses.broadcast(modes, 1), row));
    let outputs = (&loss, gradient.map(|gradient| rows.tile(&gradient, row)));
    // A finite start keeps −∞ from being subtracted from itself.
    match T::DTYPE {
        DType::F64 => score(&logits, &label, outputs, tile, f64::MIN),
        _ => score(&logits, &label, outputs, tile, f32::MIN),
    }
}

/// What a row is held against.
struct Label<L> {
    target: Val<i64>,
    ignore_index: Val<i64>,
    smoothing: Option<Val<f32>>,
    scale: Option<Val<L>>,
}

/// Computes in the type of `least`.
#[device]
fn score<T: Real, L: Real, C: Real>(
    logits: &In<T>,
    label: &Label<L>,
    (loss, gradient): (&Out<L>, Option<Out<T>>),
    LogitsTile { width, is_whole }: LogitsTile,
    least: C,
) {
    let (zero, one, len) = (Val::from(C::default()), Val::from(C::from_f32(1.0)), logits.dim(0));
    let share = (len.max(1) as C).recip();
    let read = |logits: &In<T>, chunk: Val<usize>| load_or(logits.tile(width, chunk), f32::NEG_INFINITY);
    // Of the chunks so far: their maximum, their weights beside it, and what they add to the row's mean distance below it.
    // The mean of the logits themselves would lose that distance to their common offset. It is halved, so as not to overflow.
    let half = Val::from(C::from_f32(0.5));
    let half_gap = |high: Val<C>, low: Val<C>| (-low).mul_add(half, high * half);
    let add = |[old_max, total, gap]: [Val<C>; 3], chunk: Val<usize>, values: &Tile<T>| {
        let row_max = (values.max_all() as C).max(old_max);
        let (weights, total) = (values.map(|x| weight(x as C, row_max)), total * weight(old_max, row_max));
        if label.smoothing.is_none() {
            return [row_max, total + weights.sum_all(), gap];
        }
        let gaps =
            values.map_indexed(|[at], x| (chunk * width + at < len).select(half_gap(row_max, x as C) * share, zero));
        let (sum, more) = (&weights, &gaps).reduce(0, |a, b| (a.0 + b.0, a.1 + b.1));
        let gap = (chunk > 0).select(half_gap(row_max, old_max).mul_add((chunk * width) as C * share, gap), zero);
        [row_max, total + sum.item(), gap + more.item()]
    };
    let (last, mut earlier) = (len.saturating_sub(1) / width * usize::from(!is_whole), [Val::from(least), zero, zero]);
    if !is_whole {
        for chunk in 0..last {
            earlier = add(earlier, chunk, &read(logits, chunk));
        }
    }
    let held = read(logits, last);
    let [row_max, total, half_mean_gap] = add(earlier, last, &held);

    let counts = label.target != label.ignore_index;
    let column = counts.select(label.target as usize, 0usize);
    assert!(!counts | (column < len), "a target is out of range of the vocabulary");
    let smoothing = label.smoothing.map_or(zero, |smoothing| smoothing as C);
    if let Some(gradient) = &gradient {
        let scale = label.scale.map_or(one, |scale| scale as C);
        let [row_max, factor, for_each, for_target] =
            [row_max, scale * total.recip(), scale * smoothing * share, scale * (one - smoothing)]
                .map(|x| counts.select(x, zero));
        let write = |values: &Tile<T>, chunk: Val<usize>| {
            let own = column.wrapping_sub(chunk * width).min(width) as u32;
            // The selection also has the weights made again from the narrow logits, which take half their registers.
            let slope = |[at]: [Val<usize>; 1], x: Val<T>| {
                let weight = weight(counts.select(x, T::default()) as C, row_max);
                weight.mul_add(factor, -(at as u32 == own).select(for_each + for_target, for_each))
            };
            store(gradient.tile(width, chunk), values.map_indexed(slope));
        };
        write(&held, last);
        if !is_whole {
            // The last chunks are the likeliest to be in the cache still.
            for chunk in (0..last).rev() {
                write(&read(&logits.with_cache(CacheHint::Streaming), chunk), chunk);
            }
        }
    }
    let chosen = logits.tile(1, column)[0] as C;
    let smoothed = || (half_gap(row_max, chosen) * (one - smoothing) + half_mean_gap * smoothing) * (one + one);
    let gap = if label.smoothing.is_some() { smoothed() } else { row_max - chosen };
    loss[0] = counts.select(gap + total.ln(), zero) as L;
}
