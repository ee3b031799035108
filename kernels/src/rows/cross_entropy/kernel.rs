//! No tile program: that is one block, whose registers cannot hold the 250 KB of a row as a cluster's can.
//!
//! With `q` for the target's smoothed probabilities, the loss is `-Σ q * ln(softmax)` and its gradient `softmax - q`.

use warploom::prelude::*;
use warploom::{DType, blocks_per_sm, target};

use crate::modes::require_same_modes;
use crate::rows::moments::share_of_each;
use crate::rows::row::{Row, RowConfig};
use crate::rows::softmax::{joined, joined_in_block, weight};

/// Logits of 16 bits stay in pairs, so this many take half of a thread's registers.
const PAIRED_ELEMENTS: usize = 64;

/// Enough that some blocks of a multiprocessor are always loading. Blackwell's code would spill with 1,024.
fn threads_per_sm() -> usize {
    if target() == Arch::Sm90 { 1024 } else { 768 }
}

impl RowConfig {
    /// A good config for [`cross_entropy_rows`].
    pub fn for_logits<T: Real>(vocabulary: usize) -> Self {
        if size_of::<T>() == 2 { Self::holding(vocabulary, PAIRED_ELEMENTS) } else { Self::for_length(vocabulary) }
    }
}

/// The kernel of [`CrossEntropy`](super::CrossEntropy).
#[kernel]
#[allow(clippy::too_many_arguments, reason = "they are the operands of the formula")]
pub fn cross_entropy_rows<T: Real, L: Real>(
    logits: In<T>,
    targets: In<i64>,
    ignore_index: Val<i64>,
    smoothing: Option<Val<f32>>,
    losses: Out<L>,
    gradient: Option<Out<T>>,
    scale: Option<In<L>>,
    config: RowConfig,
) {
    let (row, modes) = (Row::new(&logits, gradient.as_ref(), f32::NEG_INFINITY, config), logits.rank() - 1);
    require([targets.rank(), losses.rank()] == [modes; 2], "each row must have a target and a loss");
    require_same_modes(&logits, &targets, modes);
    require_same_modes(&logits, &losses, modes);
    if let Some(scale) = &scale {
        require(scale.rank() == modes, "each row must have a scale");
        require_same_modes(&logits, scale, modes);
    }
    if let Some(smoothing) = smoothing {
        require((0.0..=1.0).contains(&smoothing), "label smoothing must be from 0 to 1");
    }
    if size_of::<T>() == 2 && row.held_in_vectors().is_some_and(|elements| elements <= PAIRED_ELEMENTS) {
        blocks_per_sm(usize::max(threads_per_sm() / row.block.size(), 1));
    }
    let label = Label {
        target: row.of(&targets.broadcast(modes, 1)).load_or(ignore_index).get(0),
        ignore_index,
        smoothing,
        scale: scale.map(|scale| row.of(&scale.broadcast(modes, 1)).load().get(0)),
    };
    let (logits, loss) = (row.of(&logits), row.of(&losses.broadcast(modes, 1)));
    let outputs = (&loss, gradient.map(|gradient| row.of(&gradient)));
    // A finite start keeps −∞ from being subtracted from itself.
    match T::DTYPE {
        DType::F64 => score(&row, &logits, &label, outputs, f64::MIN),
        _ => score(&row, &logits, &label, outputs, f32::MIN),
    }
}

/// What a row is held against.
struct Label<L> {
    target: Val<i64>,
    ignore_index: Val<i64>,
    smoothing: Option<Val<f32>>,
    scale: Option<Val<L>>,
}

/// What a `fraction` of a row adds to its mean distance below `new_max`, given that below `old_max`. The mean of the logits
/// themselves would lose it to their common offset.
#[device]
fn gap_below<C: Real>(new_max: Val<C>, old_max: Val<C>, [gap, fraction]: [Val<C>; 2]) -> Val<C> {
    (fraction > C::default()).select((new_max - old_max).mul_add(fraction, gap), gap)
}

/// Computes in the type of `least`.
#[device]
fn score<T: Real, L: Real, C: Real>(
    row: &Row<T>,
    logits: &In<T>,
    label: &Label<L>,
    (loss, gradient): (&Out<L>, Option<Out<T>>),
    least: C,
) {
    let (zero, one) = (Val::from(C::default()), Val::from(C::from_f32(1.0)));
    let share = share_of_each(row.len() as C);
    let mut row_max = Val::from(least);
    let mut sum = zero;
    let mut spread = [zero; 2];
    row.read(|part, values: Fragment<T>| {
        let new_max = (values.reduce_all(Val::max) as C).max(row_max);
        sum = sum * weight(row_max, new_max) + values.map(|x| weight(x as C, new_max)).reduce_all(|a, b| a + b);
        if label.smoothing.is_some() {
            let mut gap = gap_below(new_max, row_max, spread);
            for (run, exists) in values.values().chunks(row.run).zip(row.exists(part).values().chunks(row.run)) {
                gap += exists[0].select(run.iter().fold(zero, |gap, &x| (new_max - x as C).mul_add(share, gap)), zero);
            }
            spread = [gap, spread[1] + row.count(part) as C * share];
        }
        row_max = new_max;
    });

    let counts = label.target != label.ignore_index;
    let column = counts.select(label.target as usize, 0usize);
    assert!(!counts | (column < row.len()), "a target is out of range of the vocabulary");
    let has_target = row.has(column);
    let logit = logits.tile(1, column).masked(has_target).load().get(0) as C;

    let [block_max, sum] = joined_in_block(row, [row_max, sum]);
    let [gap, fraction] = if label.smoothing.is_some() {
        [row.reduce(gap_below(block_max, row_max, spread), |a, b| a + b), row.len_in_block() as C * share]
    } else {
        [zero; 2]
    };
    let [row_max, total, mean_gap, _] = row.join([block_max, sum, gap, fraction], |ours, theirs| {
        let [row_max, sum] = joined([ours[0], ours[1]], [theirs[0], theirs[1]]);
        let gaps = [ours, theirs].map(|[own_max, _, gap, fraction]| gap_below(row_max, own_max, [gap, fraction]));
        [row_max, sum, gaps[0] + gaps[1], ours[3] + theirs[3]]
    });

    let smoothing = label.smoothing.map_or(zero, |smoothing| smoothing as C);
    let scale = label.scale.map_or(one, |scale| scale as C);
    let [row_max, factor, smoothing_term] =
        [row_max, scale * total.recip(), scale * smoothing * share].map(|x| counts.select(x, zero));
    let slope = |x: Val<T>| weight(x as C, row_max).mul_add(factor, -smoothing_term);
    row.write(|_, values: Fragment<T>| zero_unless(counts, &values).map(|x| slope(x) as T));

    // The thread that wrote the target's element mends it, which spares every element a comparison.
    if has_target {
        let gap = if label.smoothing.is_some() {
            (row_max - logit) * (one - smoothing) + mean_gap * smoothing
        } else {
            row_max - logit
        };
        loss.fill(counts.select(gap + total.ln(), zero) as L);
        if let Some(gradient) = &gradient {
            gradient.tile(1, column).masked(counts).fill((slope(logit as T) - scale * (one - smoothing)) as T);
        }
    }
}

/// It selects pairs as one. Each use of the logits then widens them anew, where the compiler would otherwise keep them
/// widened, in twice the registers.
#[device]
fn zero_unless<T: Real>(condition: Val<bool>, values: &Fragment<T>) -> Fragment<T> {
    if size_of::<T>() == 2 && values.values().len().is_multiple_of(2) {
        values.recast::<u32>().map(|word| condition.select(word, 0u32)).recast()
    } else {
        values.map(|x| condition.select(x, T::default()))
    }
}
