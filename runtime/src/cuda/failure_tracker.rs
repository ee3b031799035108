//! Which streams are to report which failed checks.
//!
//! A kernel stores its failure in a word of its stream's, and the host sees it only later. So a stream that uses another's
//! result *follows* it: whatever turns up in the leader's words goes to both, until either has been waited for.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaStream;
use rustc_hash::FxHashMap;

use super::failure_words::FailureWords;
use super::stream_identity::{is_built_in, stream_key};
use crate::Result;
use crate::checks::{FailedCheck, Unreported};
use crate::lock::lock;
use crate::plan::Plan;

#[derive(Default)]
pub(super) struct FailureTracker {
    state: Mutex<State>,
    /// Counts the calls of [`FailureTracker::follow`].
    clock: AtomicU64,
}

#[derive(Default)]
struct State {
    /// The plan of each module, in the order of their failure words.
    plans: Vec<Arc<Plan>>,
    /// By [`stream_key`].
    streams: FxHashMap<usize, StreamState>,
    /// When each follower last waited for each leader.
    follows: FxHashMap<(usize, usize), u64>,
}

#[derive(Default)]
struct StreamState {
    /// Dead once the driver may give its handle to another.
    stream: Option<Weak<CudaStream>>,
    words: Option<Arc<FailureWords>>,
    unreported: Unreported,
}

impl FailureTracker {
    /// Gives a module the index of its failure words.
    pub fn register(&self, plan: Arc<Plan>) -> usize {
        let mut state = lock(&self.state);
        state.plans.push(plan);
        state.plans.len() - 1
    }

    pub fn words(&self, stream_key: usize) -> Result<Arc<FailureWords>> {
        let mut state = lock(&self.state);
        match &mut state.stream(stream_key).words {
            Some(words) => Ok(words.clone()),
            none => Ok(none.insert(Arc::new(FailureWords::new()?)).clone()),
        }
    }

    /// Forgets what an earlier stream with this one's handle left unreported.
    pub fn open(&self, stream: &Arc<CudaStream>, is_new: bool) {
        if is_built_in(stream) {
            return;
        }
        let (mut state, stream_key) = (lock(&self.state), stream_key(stream));
        let earlier = state.stream(stream_key).stream.replace(Arc::downgrade(stream));
        if is_new || earlier.is_some_and(|earlier| earlier.strong_count() == 0) {
            state.collect(stream_key);
            state.follows.retain(|&(follower, _), _| follower != stream_key);
            state.stream(stream_key).unreported = Unreported::default();
        }
    }

    /// Call once `follower` waits for `leader`, to use what that has computed.
    pub fn follow(&self, follower: usize, leader: usize) {
        let mut state = lock(&self.state);
        let now = self.clock.fetch_add(1, SeqCst);
        for leader in state.leaders(leader).into_iter().chain([leader]).filter(|&leader| leader != follower) {
            state.follows.insert((follower, leader), now);
        }
        for failed_check in state.stream(leader).unreported.waiting() {
            state.stream(follower).unreported.add(&failed_check);
        }
    }

    /// Runs a wait for the stream. All work that it had followed or led has then ended, and can fail no more.
    pub fn wait(&self, stream_key: usize, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let start = self.clock.load(SeqCst);
        wait()?;
        let mut state = lock(&self.state);
        let has_ended =
            |(pair, time): &(&(usize, usize), &u64)| **time < start && [pair.0, pair.1].contains(&stream_key);
        for pair in state.follows.iter().filter(has_ended).map(|(&pair, _)| pair).collect::<Vec<_>>() {
            state.collect(pair.1);
            state.follows.remove(&pair);
        }
        Ok(())
    }

    pub fn report(&self, stream_key: usize) -> Result<()> {
        let mut state = lock(&self.state);
        for source in state.leaders(stream_key).into_iter().chain([stream_key]) {
            state.collect(source);
        }
        state.stream(stream_key).unreported.report()
    }
}

impl State {
    fn stream(&mut self, stream_key: usize) -> &mut StreamState {
        self.streams.entry(stream_key).or_default()
    }

    fn leaders(&self, stream_key: usize) -> Vec<usize> {
        self.follows.keys().filter(|pair| pair.0 == stream_key).map(|pair| pair.1).collect()
    }

    /// Clears a stream's words, and hands what they held to it and to its followers.
    fn collect(&mut self, source: usize) {
        let State { plans, streams, follows } = self;
        let Some(words) = streams.get(&source).and_then(|stream| stream.words.clone()) else { return };
        for failure in plans.iter().enumerate().filter_map(|(module, plan)| plan.failures.get(words.take(module)?)) {
            let failed_check = FailedCheck::new(failure);
            for stream_key in follows.keys().filter(|pair| pair.1 == source).map(|pair| pair.0).chain([source]) {
                streams.entry(stream_key).or_default().unreported.add(&failed_check);
            }
        }
    }
}
