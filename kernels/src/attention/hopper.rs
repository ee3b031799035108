//! Attention for Hopper: persistent, warp-specialised, with the softmax hidden behind the matrix products.
//!
//! A warpgroup weighs one tile of scores while the tensor cores add up the values of the tile before. The warpgroups
//! also take turns at starting their products, so that one's softmax falls under another's products.
//!
//! Scheduled by hand, since it is 4 to 10% faster than the tile program.

use warploom::group::{RegisterBudget, Stage, operand_layout};
use warploom::layout::{Major, Operand};
use warploom::prelude::*;
use warploom::{TileStore, Turns, target, wait_for_previous_kernel};

use super::batch::{Batch, require_results};
use super::config::{AttentionConfig, ROWS};
use super::repair::{Repair, has_non_finite};
use super::schedule::{Schedule, Work};
use super::score::Score;
use super::scorer::Scorer;
use super::softmax::{Denominator, OnlineSoftmax, finished, normalized};

/// The kernel of [`attention`](super::attention) on Hopper, for heads of up to 128. The last mode of `q`, `k` and `v` must be
/// contiguous and aligned to 16 bytes. It skips no block of a [`BlockMask`](super::BlockMask).
#[kernel]
pub fn hopper_attention<T: Element, const N: usize>(
    q: In<T>,
    k: In<T>,
    v: In<T>,
    out: InOut<T>,
    score: Score<N>,
    config: AttentionConfig,
) {
    attend([q, k, v], out, None, &score, config);
}

/// [`hopper_attention`] that also writes each query's log-sum-exp, as a row of one element.
#[kernel]
pub(super) fn hopper_attention_with_lse<T: Element, const N: usize>(
    inputs: [In<T>; 3],
    out: InOut<T>,
    lse: InOut<f32>,
    score: Score<N>,
    config: AttentionConfig,
) {
    attend(inputs, out, Some(lse), &score, config);
}

#[device]
fn attend<T: Element, const N: usize>(
    [q, k, v]: [In<T>; 3],
    out: InOut<T>,
    lse: Option<InOut<f32>>,
    score: &Score<N>,
    config: AttentionConfig,
) {
    require(target().has(Feature::Wgmma), format!("this kernel needs Hopper (sm_90a), not {}", target()));
    require(config.is_valid(), config.rules());
    let AttentionConfig { widths: widths @ [width, value_width], queries, keys, stages } = config;
    Batch::dense().require_shapes(&q, &k, &v, widths);
    require_results(&q, &v, &out, lse.as_ref());
    score.require_valid(q.dim(0), q.dim(1));
    let heads_per_key = (q.dim(1) / k.dim(1).max(1)).max(1);
    let scorer = Scorer::new(score, [q.dim(2), k.dim(2)], q.dim(3));

    let block = threads(128 + config.consumers());
    let schedule = Schedule::new([q.dim(0), q.dim(1), q.dim(2).div_ceil(queries)], score.is_causal);
    // The first tile of keys that a tile of queries sees, and how many it does.
    let steps_of =
        |work: Work| scorer.tiles([work.tile * queries, (work.tile * queries + queries - 1).min(q.dim(2))], keys);
    let stages_of = |rows, width, stages| smem::<T>(operand_layout::<T>(Major::K, &[rows, width, stages]));
    let q_stages = stages_of(queries, width, 1);
    let k_stages = stages_of(keys, width, stages);
    let v_stages = stages_of(keys, value_width, stages);
    let q_pipeline = Pipeline::new(&block, 1, 1, config.consumers());
    let k_pipeline = Pipeline::new(&block, stages, 1, config.consumers());
    let v_pipeline = Pipeline::new(&block, stages, 1, config.consumers());
    wait_for_previous_kernel();

    block.roles(|roles| {
        // Queries, keys and values each have a thread that keeps their stages full, so none waits for another.
        roles.loader(RegisterBudget::LEAST, |producers| {
            let stream = |source: &In<T>, pipeline: &Pipeline, stages: &Shared<T>| {
                let [_, width, _] = stages.shape();
                schedule.for_each(|work| {
                    let source = source.slice((work.batch, work.head / heads_per_key, .., ..));
                    let (first_step, steps) = steps_of(work);
                    for step in first_step..first_step + steps {
                        pipeline.produce(|stage| stage.load(&source.tile((keys, width), (step, 0)), stages));
                    }
                })
            };
            let warp = producers.warp();
            if warp.elect() {
                match warp.index() {
                    0 => schedule.for_each(|work| {
                        let tile = q.slice((work.batch, work.head, .., ..)).tile((queries, width), (work.tile, 0));
                        q_pipeline.produce(|stage| stage.load(&tile, &q_stages))
                    }),
                    1 => stream(&k, &k_pipeline, &k_stages),
                    2 => stream(&v, &v_pipeline, &v_stages),
                    _ => {}
                }
            }
        });

        // Each other warpgroup attends for its own 64 queries.
        roles.rest(|consumers| {
            let (group, turns) = (consumers.warpgroup(), Turns::new(&consumers));
            let output = TileStore::new(&group, &out.slice((0, 0, .., ..)), (ROWS, value_width));
            let part_of = |work: Work| work.tile * (queries / ROWS) + group.index();
            let query_of = |work: Work, row: Val<usize>| [work.batch, work.head, part_of(work) * ROWS + row];
            let out_of =
                |work: Work| out.slice((work.batch, work.head, .., ..)).tile((ROWS, value_width), (part_of(work), 0));
            let lse_of = |work: Work| {
                lse.as_ref().map(|lse| lse.slice((work.batch, work.head, .., ..)).tile((ROWS, 1), (part_of(work), 0)))
            };
            let needs_repair = Var::new(false);
            schedule.for_each(|work| {
                let (first_step, steps) = steps_of(work);
                let q_shared = q_pipeline.wait().of(&q_stages).tile(ROWS, group.index());
                let q_held = config.holds_queries().then(|| group.load_operand(Operand::A, &q_shared));
                if q_held.is_some() {
                    q_pipeline.release();
                }

                let scores = group.accumulator((ROWS, keys));
                let acc = group.accumulator((ROWS, value_width));
                let softmax = OnlineSoftmax::new(&scores, &scorer);
                let start_scores = |stage: Stage| match &q_held {
                    Some(q_held) => group.start_gemm(&scores, q_held, &stage.of(&k_stages), false),
                    None => group.start_gemm(&scores, &q_shared, &stage.of(&k_stages), false),
                };
                let softmax_step = |step: Val<usize>| {
                    k_pipeline.release();
                    softmax.flag_overflow::<T>(&scores);
                    scorer.apply(&scores, (first_step + step) * keys, |row| query_of(work, row));
                    softmax.update(&scores);
                    if score.dropout.is_some() {
                        scores.assign(
                            &score.dropped(&scores, |[i, j]| (query_of(work, i), (first_step + step) * keys + j)),
                        );
                    }
                };
                let weights = group.to_operand(Operand::A, &scores.cast::<T>());
                // Once P·V of the step before is in, its weights can give way to those of `step`.
                let prepare_pv = |step: Val<usize>| {
                    group.wait_gemm(0);
                    weights.assign(&scores.cast());
                    if step > 0 {
                        v_pipeline.release();
                    }
                    softmax.rescale(&acc);
                };
                let start_pv = || group.start_gemm(&acc, &weights, &v_pipeline.wait().of(&v_stages).transposed(), true);

                start_scores(k_pipeline.wait());
                group.wait_gemm(0);
                softmax_step(0.into());
                // A step ends with its P·V still running. Within one, ptxas would move the wait ahead of the softmax.
                for step in 1..steps {
                    let stage = k_pipeline.wait();
                    prepare_pv(step - 1);
                    turns.take(|| {
                        start_scores(stage);
                        start_pv();
                    });
                    group.wait_gemm(1);
                    softmax_step(step);
                }
                if q_held.is_none() {
                    q_pipeline.release();
                }
                prepare_pv(steps - 1);
                start_pv();
                let total =
                    softmax.total(|row| scorer.sees_keys(query_of(work, row)[2]), score.sinks.as_ref(), work.head);
                group.wait_gemm(0);
                v_pipeline.release();
                let [result, lse] = finished(
                    &scorer,
                    work.head,
                    normalized(&acc, &total),
                    Denominator::Rounded(&softmax.lse(&total)),
                    None,
                );
                let result = result.cast::<T>();
                output.store(&result, &out_of(work));
                lse_of(work).iter().for_each(|rows| lse.store(rows));
                needs_repair.set(needs_repair.get() | has_non_finite(&result));
            });
            let needs_repair = group.reduce(needs_repair.get() as u32, |a, b| a | b) != 0;
            output.finish();
            turns.finish();

            // Left to the end, repairs cost the other tiles no branch and no register.
            if needs_repair {
                instr::bulk_wait(0);
                group.sync();
                schedule.for_each(|work| {
                    let results = group.accumulator((ROWS, value_width)).load_alike(&out_of(work)).cast::<f32>();
                    let heads = [&k, &v].map(|x| x.slice((work.batch, work.head / heads_per_key, .., ..)));
                    let repair = Repair {
                        scorer: &scorer,
                        queries: q.slice((work.batch, work.head, .., ..)).tile((ROWS, width), (part_of(work), 0)),
                        query_of_row: &|row| query_of(work, row),
                        keys: [0.into(), k.dim(2)],
                        rows_from: &|key| heads.each_ref().map(|head| head.skip(0, key)),
                    };
                    repair.rewrite(&results, &out_of(work), lse_of(work), None);
                });
            }
        });
    });
}
