//! The first kernel of decode attention. Each warp, or team of warps, works alone on one share of the keys of one KV head.
//!
//! Scheduled by hand, since the warps of a tile program cannot each follow a share of their own.

use warploom::layout::{Gmem, Major, Operand};
use warploom::prelude::*;
use warploom::{CacheHint, CopyRing, Stage, Tensor, blocks_per_sm, operand_layout, wait_for_previous_kernel};

use super::STATISTICS;
use super::config::{Plan, STEP};
use super::shares::for_each_piece;
use super::team::Team;
use crate::attention::batch::{require_heads, require_rows};
use crate::attention::cache::Pages;
use crate::attention::repair::{Repair, is_spoilt, spoilt_rows};
use crate::attention::score::Score;
use crate::attention::scorer::Scorer;
use crate::attention::softmax::{OnlineSoftmax, averaged};

/// What every head size is padded to a multiple of.
const GRAIN: usize = 64;

/// The queries that are the rows of a team's products: some heads of one KV head, for each of some tokens.
#[derive(Clone, Copy)]
struct Rows {
    /// The KV head's first query head, and how many it has.
    group: [Val<usize>; 2],
    /// Along the heads and along the tokens.
    coord: [Val<usize>; 2],
    shape: [usize; 2],
}

#[device]
impl Rows {
    /// Those rows of a tensor of `(sequences or parts, tokens, heads, size)`, `width` wide.
    fn of<X, A>(self, x: &Tensor<X, Gmem, A>, number: Val<usize>, width: usize) -> Tensor<X, Gmem, A> {
        let group = x.slice((number, .., .., ..)).transposed().narrow(0, self.group[0], self.group[1]);
        match self.shape {
            [heads, 1] => group.slice((.., self.coord[1], ..)).tile((heads, width), (self.coord[0], 0)),
            [heads, tokens] => group.tile((heads, tokens, width), (self.coord[0], self.coord[1], 0)).grouped(2),
        }
    }

    /// The head and the token of a row. Padding repeats the last of each.
    fn locate(self, row: Val<usize>, tokens: Val<usize>) -> [Val<usize>; 2] {
        let [head, token] = [(0, row % self.shape[0]), (1, row / self.shape[0])]
            .map(|(mode, at): (usize, _)| self.coord[mode] * self.shape[mode] + at);
        [self.group[0] + head.min(self.group[1] - 1), token.min(tokens.saturating_sub(1))]
    }
}

/// Attends over each of `shares` shares of the keys, and writes their `parts`.
#[kernel]
pub(super) fn attend_pages<T: Element, C: Element, const N: usize>(
    q: In<T>,
    cache: [In<C>; 2],
    pages: Pages,
    parts: (Out<f32>, Out<f64>, Out<u32>),
    shares: Val<usize>,
    score: Score<N>,
    plan: Plan,
) {
    let (Plan { widths: widths @ [width, value_width], teams, stages, .. }, (means_out, statistics, spans)) =
        (plan, parts);
    let [keys, values] = cache.map(|cache| cache.with_cache(CacheHint::Streaming));
    let is_valid = stages > 0 && teams > 0 && teams * plan.team <= 32;
    require(
        is_valid,
        format_args!("decode attention takes a stage or more, and for these heads {} to 32 warps", plan.team),
    );
    require_heads::<T>([[q.dim(2), q.dim(3)], [keys.dim(1), keys.dim(3)], [values.dim(1), values.dim(3)]], widths);
    require_rows(&values, &keys, values.dim(3), "the values must have the shape of the keys, but for the head size");
    pages.require_fit(&keys, q.dim(0));
    require(
        q.dim(0) * (pages.capacity() / STEP + 1) <= i32::MAX as usize,
        "the page table has room for more than 2³⁵ keys",
    );
    score.require_valid(q.dim(0), q.dim(2));

    let (tokens, kv_heads) = (q.dim(1), keys.dim(1).max(1));
    let group = (q.dim(2) / kv_heads).max(1);
    let [head_tiles, token_tiles] = [group.div_ceil(plan.tile_heads).max(1), tokens.div_ceil(plan.tile_tokens())];
    let team = Team::new::<C>(&threads(32 * plan.team * teams), plan.team);
    let warp = &team.warp;
    blocks_per_sm(1);
    // A short batch has work for the first teams only, so those are in different blocks.
    let blocks = (kv_heads * head_tiles * token_tiles * shares).div_ceil(teams).min(u32::MAX as usize);
    let number = team.all.index() * blocks + grid(blocks);
    let (number, token_tiles) = (number.min(u32::MAX as usize), token_tiles.max(1));
    let (kv_head, tile) = (number % kv_heads, number / kv_heads);
    let (head_tile, token_tile, share) =
        (tile % head_tiles, tile / head_tiles % token_tiles, tile / head_tiles / token_tiles);
    let rows = Rows {
        group: [kv_head * group, group],
        coord: [head_tile, token_tile],
        shape: [plan.tile_heads, plan.tile_tokens()],
    };
    let stages_of = |width: usize| team.all.smem::<C>(operand_layout::<C>(Major::K, &[STEP, width, stages]));
    let (k_stages, v_stages) = (stages_of(width), (!plan.is_latent).then(|| stages_of(value_width)));
    let values_in = |stage: Stage| match &v_stages {
        Some(all) => stage.of(all),
        None => stage
            .of(&k_stages)
            .reshape((STEP, GRAIN, width / GRAIN))
            .narrow(2, 0, value_width / GRAIN)
            .reshape((STEP, value_width)),
    };
    wait_for_previous_kernel();

    let [key_scale, value_scale] = pages.scales(kv_head);
    let scorer_of = |length: Val<usize>| Scorer::new(&score, [tokens, length], q.dim(3)).for_scaled_keys(key_scale);
    let tiles_of = |scorer: &Scorer<N>| scorer.tiles([0.into(), tokens.saturating_sub(1)], STEP);
    let steps_of = |sequence| tiles_of(&scorer_of(pages.length(sequence))).1;
    for_each_piece(warp, [share, shares], q.dim(0), steps_of, |piece| {
        let (sequence, length) = (piece.sequence, pages.length(piece.sequence));
        let scorer = scorer_of(length);
        let first_step = tiles_of(&scorer).0 + piece.first_step;
        // A query that sees no key still has a step, so that some share writes its part.
        let steps = piece.steps.min(length.div_ceil(STEP).saturating_sub(first_step));
        let rows_from = |key: Val<usize>| pages.rows([&keys, &values], [sequence, kv_head, key, length]);
        // Rows past the sequence's end arrive as zeros, so that a stale NaN there needs no repair.
        let fetch = |step: Val<usize>, stage: Stage| {
            let run = STEP.min(1 << pages.size.trailing_zeros());
            if step < steps {
                let runs: Vec<_> =
                    (0..STEP / run).map(|part| rows_from((first_step + step) * STEP + part * run)).collect();
                for (part, sources) in runs.iter().enumerate() {
                    for (source, all) in sources.iter().zip([&k_stages].into_iter().chain(&v_stages)) {
                        let destination = stage.of(all).tile(run, part);
                        let source = source.tile(destination.shape::<2>(), (0, 0));
                        // Masks take most of a copy's instructions, and only a sequence's last step needs them.
                        match source.without_edges().filter(|_| run == STEP) {
                            Some((is_whole, whole)) => {
                                if is_whole {
                                    team.all.copy_async(&whole, &destination);
                                } else {
                                    team.all.copy_async(&source, &destination);
                                }
                            }
                            None => team.all.copy_async(&source, &destination),
                        }
                    }
                }
            }
        };
        let q_rows = rows.of(&q, sequence, width);
        let queries = warp.load_operand(Operand::A, &team.key_columns(&q_rows));
        let ring = CopyRing::start(&team.all, stages, fetch);

        let (scores, sums) = (warp.accumulator((STEP, STEP)), warp.accumulator((STEP, value_width / plan.team)));
        let softmax = OnlineSoftmax::new(&scores, &scorer);
        let query_of_row = |row: Val<usize>| {
            let [head, token] = rows.locate(row, tokens);
            [sequence, head, token]
        };
        for step in 0..steps {
            let (stage, first_key) = (ring.next(|free| fetch(step + (stages - 1), free)), (first_step + step) * STEP);
            scores.fill(0.0);
            team.multiply(&scores, &queries, &team.key_columns(&stage.of(&k_stages)));
            team.join(&scores);
            softmax.watch::<T>(&scores);
            scorer.apply(&scores, first_key, query_of_row);
            softmax.weigh(&scores);
            softmax.fade(&sums);
            let weights = score.dropped(&scores, |[i, j]| (query_of_row(i), first_key + j));
            let values = team.value_columns(&values_in(stage)).transposed();
            // Bytes become f16 in fewer instructions than bf16, and the weights fit either.
            match size_of::<C>() {
                1 => team.multiply(&sums, &weights.cast::<f16>(), &values),
                _ => team.multiply(&sums, &weights.cast::<T>(), &values),
            }
        }
        ring.finish();

        let total = softmax.total(|row| scorer.sees_keys(query_of_row(row)[2]));
        let means = averaged(&sums, &total);
        let found: [_; STATISTICS] = [softmax.top(), total.cast()];
        if instr::ballot(is_spoilt(&means)) != 0 {
            let spoilt = spoilt_rows(&means);
            let repair = Repair {
                scorer: &scorer,
                queries: q_rows.clone(),
                query_of_row: &query_of_row,
                keys: [first_step * STEP, (first_step + steps) * STEP],
                rows_from: &|key| {
                    let [keys, values] = rows_from(key);
                    [keys, team.value_columns(&values.tile((1, value_width), (0, 0)))]
                },
            };
            let (repaired, exact) = repair.run(&spoilt, &means);
            means.assign(&repaired);
            for (found, exact) in found.iter().zip(exact) {
                let choose = |old, [new, is_spoilt]: [Val<f64>; 2]| (is_spoilt != 0.0).select(new, old);
                found.assign(&found.zip_all([&exact, &spoilt.cast()], choose));
            }
        }

        let part = share + sequence;
        let means = score.dropout_gain().into_iter().chain(value_scale).fold(means, |means, gain| means * gain);
        means.store(&team.value_columns(&rows.of(&means_out, part, value_width)));
        for (column, found) in found.iter().enumerate() {
            found.store(&rows.of(&statistics, part, STATISTICS).tile((.., 1), (0, column)).masked(warp.index() == 0));
        }
        if (piece.first_step == 0) & (kv_head + head_tile + token_tile + team.all.thread() == 0) {
            spans[(sequence, 0)] = part as u32;
            spans[(sequence, 1)] = piece.sharers;
        }
    });
}
