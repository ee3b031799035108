//! Races of [`Timer`]s, and of peers that keep their own time. Times are in microseconds.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaStream;
use cudarc::driver::result::memcpy_dtod_async;
use warploom::__private::timer::pause_for;
use warploom::__private::turns::{self, ROUNDS};
use warploom::profile::Profile;
use warploom::{Buffer, Device, Timer};

use crate::choices::Config;

const PIECE_BYTES: usize = 128 << 20;

thread_local! {
    static PROFILES: RefCell<Option<Vec<Profile>>> = const { RefCell::new(None) };
}

pub fn stream(gpu: &Device) -> Result<&Arc<CudaStream>> {
    gpu.stream().context("timing needs a GPU")
}

/// How many sets of inputs, of `bytes` each, to rotate through.
pub fn rotation(gpu: &Device, bytes: usize) -> Result<usize> {
    Ok(gpu.sets_to_rotate(bytes)?)
}

/// [`Device::timer`] for calls with errors of any kind. Whatever a peer's calls use must outlive it.
pub fn timer(gpu: &Device, calls: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<Timer> {
    let mut call = |set| {
        call(set).map_err(|error| error.downcast().unwrap_or_else(|it| warploom::Error::Driver(format!("{it:#}"))))
    };
    let timer = gpu.timer(calls, &mut call)?;
    if PROFILES.with_borrow(Option::is_some) {
        // The first run loads the code, and the replays wake the card.
        gpu.profile(|| call(0))?;
        timer.lap()?;
        let profile = Some(gpu.profile(|| call(0))?).filter(|profile| !profile.kernels().is_empty());
        PROFILES
            .with_borrow_mut(|profiles| profiles.iter_mut().zip(profile).for_each(|(all, profile)| all.push(profile)));
    }
    Ok(timer)
}

/// Also gives a profile of one call of each timer that `work` makes for kernels of ours.
pub fn with_profiles<R>(work: impl FnOnce() -> R) -> (R, Vec<Profile>) {
    PROFILES.set(Some(Vec::new()));
    (work(), PROFILES.take().unwrap_or_default())
}

/// Copies that read and write so many bytes in all, as the peers of a kernel that memory bounds.
pub struct Copies {
    pub runners: [Timer; 2],
    _sets: Vec<[Buffer<u8>; 2]>,
}

impl Copies {
    pub fn new(gpu: &Device, bytes: usize) -> Result<Self> {
        let half = bytes.div_ceil(2);
        let sets = (0..rotation(gpu, bytes)?).map(|_| Ok([gpu.zeros(half)?, gpu.uninit(half)?]));
        let sets = sets.collect::<Result<Vec<[Buffer<u8>; 2]>>>()?;
        let copy_in = |piece_bytes: usize| {
            timer(gpu, sets.len(), |set| {
                let [from, to] = sets[set].each_ref().map(|buffer| buffer.address().unwrap_or(0));
                (0..half).step_by(piece_bytes).try_for_each(|start| {
                    let (bytes, start) = (piece_bytes.min(half - start), start as u64);
                    // SAFETY: both buffers hold `half` bytes, and outlive the timer.
                    Ok(unsafe { memcpy_dtod_async(to + start, from + start, bytes, stream(gpu)?.cu_stream()) }?)
                })
            })
        };
        // The driver copies a long range another way than a short one, and either may be the faster.
        Ok(Copies { runners: [copy_in(half)?, copy_in(PIECE_BYTES)?], _sets: sets })
    }
}

/// `enter` of each config, but for those of several that cannot be built. A wrong result is never skipped.
pub fn buildable<E>(configs: &[Config], mut enter: impl FnMut(Config) -> Result<E>) -> Result<Vec<(Config, E)>> {
    let mut entered = Vec::new();
    for &config in configs {
        match enter(config) {
            Ok(entry) => entered.push((config, entry)),
            Err(error) if configs.len() > 1 && error.is::<warploom::Error>() => {
                remark!("skipping {}: {error}", config.label().unwrap_or_default());
            }
            Err(error) => return Err(error),
        }
    }
    ensure!(!entered.is_empty(), "none of the configs can be built");
    Ok(entered)
}

fn micros(times: Vec<Duration>) -> Vec<f64> {
    times.iter().map(|time| 1e6 * time.as_secs_f64()).collect()
}

pub fn race(timers: &[&Timer]) -> Result<Vec<f64>> {
    Ok(micros(Timer::race(timers)?))
}

/// [`race`] against a peer that times its own laps. Returns the peer's time too.
pub fn race_with(timers: &[&Timer], mut peer_lap: impl FnMut() -> Result<f64>) -> Result<(Vec<f64>, f64)> {
    let pause = pause_for(timers.iter().copied())?;
    let mut times = take_turns(timers.len() + 1, ROUNDS, |contestant| {
        sleep(pause);
        timers.get(contestant).map_or_else(&mut peer_lap, |timer| Ok(1e6 * timer.lap()?.as_secs_f64()))
    })?;
    let peer_us = times.remove(timers.len());
    Ok((times, peer_us))
}

/// [`race`] in fewer rounds, with shorter pauses, for ranking many contestants.
pub fn short_race(timers: &[Timer]) -> Result<Vec<f64>> {
    let pause = pause_for(timers.first())? / 4;
    let lap = |timer: usize| {
        sleep(pause);
        timers[timer].lap()
    };
    Ok(micros(turns::take_turns(timers.len(), 3, lap)?))
}

/// The fastest of a library's algorithms.
pub fn fastest(mut timers: Vec<Timer>) -> Result<Option<Timer>> {
    let times = short_race(&timers)?;
    Ok((0..times.len()).min_by(|&a, &b| times[a].total_cmp(&times[b])).map(|winner| timers.swap_remove(winner)))
}

/// The median of each contestant's samples.
pub fn take_turns(contestants: usize, rounds: usize, mut sample: impl FnMut(usize) -> Result<f64>) -> Result<Vec<f64>> {
    turns::take_turns(contestants, rounds, |contestant| Ok(Duration::try_from_secs_f64(1e-6 * sample(contestant)?)?))
        .map(micros)
}
