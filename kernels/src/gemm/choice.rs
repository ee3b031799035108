//! Choosing a config: the best by a model, or the best of its favourites by timing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use warploom::Result;
use warploom::prelude::*;
use warploom::tune::bucket;

use super::cost::{Candidate, ranked};
use super::shape::Shape;
use super::{Engine, GemmConfig, hopper_choices, layer_configs, other_choices};

/// How many of the model's favourites a search times.
const TUNED_CANDIDATES: usize = 24;
/// Each config is a compile. So without tuning, a tile's columns are a multiple of this, or fewer, unless others save so many
/// nanoseconds and so large a part of the time.
const USUAL_COLUMNS: usize = 32;
const LEAST_SAVING: (f32, f32) = (400.0, 0.01);
/// The layers' configs are left for a config that takes less than this part of its time, as where only splits fill the card.
const WORTH_A_COMPILE: f32 = 0.75;
const REMEMBERED_SHAPES: usize = 1024;

#[derive(Clone, Copy, Default)]
pub(super) enum Choice {
    #[default]
    Modelled,
    Tuned,
    Fixed(GemmConfig),
}

/// Every config that suits the shape, the model's favourite first.
pub(super) fn candidates(shape: &Shape) -> Vec<Candidate> {
    ranked(match shape.engine {
        Engine::Wgmma => hopper_choices::candidates(shape),
        _ => other_choices::candidates(shape),
    })
}

fn rank(shape: &Shape) -> Rc<[GemmConfig]> {
    let mut all = candidates(shape);
    let is_usual = |columns: usize| columns < USUAL_COLUMNS || columns.is_multiple_of(USUAL_COLUMNS);
    if let Some(first) = all.iter().position(|it| is_usual(it.config.tile[1])) {
        let [usual, best] = [first, 0].map(|place| all[place].nanoseconds());
        if usual - best < LEAST_SAVING.0.max(LEAST_SAVING.1 * usual) {
            all[..=first].rotate_right(1);
        }
    }
    all.iter().take(TUNED_CANDIDATES).map(Candidate::config).collect()
}

/// One thread's favourite configs for the shapes that it has met. Ranking takes longer than a launch.
pub(super) type Rankings<S> = RefCell<HashMap<S, Rc<[GemmConfig]>>>;

pub(super) fn remembered<S: Eq + Hash>(
    rankings: &Rankings<S>,
    shape: S,
    rank: impl FnOnce() -> Rc<[GemmConfig]>,
) -> Rc<[GemmConfig]> {
    let mut rankings = rankings.borrow_mut();
    if rankings.len() >= REMEMBERED_SHAPES && !rankings.contains_key(&shape) {
        rankings.clear();
    }
    rankings.entry(shape).or_insert_with(rank).clone()
}

fn ranking(shape: &Shape) -> Rc<[GemmConfig]> {
    thread_local!(static RANKINGS: Rankings<Shape> = Rankings::default());
    RANKINGS.with(|rankings| remembered(rankings, *shape, || rank(shape)))
}

/// The config that is used without tuning.
fn modelled(shape: &Shape) -> GemmConfig {
    let best_for = |shape: &Shape| ranking(shape).first().copied().unwrap_or_default();
    let for_layer = || {
        let (config, time) = layer_configs::best(shape)?;
        let rival = best_for(&Shape { sizes: [bucket(shape.sizes[0]), shape.sizes[1], shape.sizes[2]], ..*shape });
        let workload = if rival.is_swapped { shape.swapped() } else { *shape }.workload();
        let rival_time = Candidate { workload, config: rival }.nanoseconds();
        Some(if rival_time < WORTH_A_COMPILE * time { rival } else { config })
    };
    if !layer_configs::serves(shape) {
        return best_for(shape);
    }
    thread_local!(static CHOICES: Rankings<Shape> = Rankings::default());
    CHOICES.with(|choices| remembered(choices, *shape, || [for_layer().unwrap_or_else(|| best_for(shape))].into()))[0]
}

/// The model's favourites, after the one that is used without tuning.
pub(super) fn favourites(shape: &Shape) -> Rc<[GemmConfig]> {
    let (first, ranking) = (modelled(shape), ranking(shape));
    if ranking.first().is_none_or(|&best| best == first) {
        return ranking;
    }
    [first]
        .into_iter()
        .chain(ranking.iter().copied().filter(|&config| config != first))
        .take(TUNED_CANDIDATES)
        .collect()
}

/// Calls `launch` with the config that `choice` gives for `shape`.
pub(super) fn run(
    device: &Device,
    choice: Choice,
    shape: Shape,
    launch: &mut dyn FnMut(&Device, GemmConfig) -> Result<()>,
) -> Result<()> {
    match choice {
        Choice::Fixed(config) => launch(device, config),
        Choice::Modelled => launch(device, modelled(&shape)),
        Choice::Tuned => device.autotune("gemm", shape, &favourites(&shape)[..], launch).map(drop),
    }
}
