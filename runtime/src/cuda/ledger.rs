//! Which streams are to report which failed checks.
//!
//! A kernel stores its failure in a word of its stream's, and the host sees it only later. So a stream that uses another's
//! result *follows* it: whatever turns up in the leader's words goes to both, until either has been waited for.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use cudarc::driver::CudaStream;
use rustc_hash::FxHashMap;

use super::failure_words::FailureWords;
use super::stream_identity::{account, is_built_in};
use crate::Result;
use crate::checks::{Incident, Unreported};
use crate::lock::lock;
use crate::plan::Plan;

#[derive(Default)]
pub(super) struct Ledger {
    books: Mutex<Books>,
    /// Counts the calls of [`Ledger::follow`].
    clock: AtomicU64,
}

#[derive(Default)]
struct Books {
    /// The plan of each module, in the order of their failure words.
    plans: Vec<Arc<Plan>>,
    /// By [`account`].
    accounts: FxHashMap<usize, Account>,
    /// When each follower last waited for each leader.
    follows: FxHashMap<(usize, usize), u64>,
}

#[derive(Default)]
struct Account {
    /// Dead once the driver may give its handle to another.
    stream: Option<Weak<CudaStream>>,
    words: Option<Arc<FailureWords>>,
    unreported: Unreported,
}

impl Ledger {
    /// Gives a module the index of its failure words.
    pub fn register(&self, plan: Arc<Plan>) -> usize {
        let mut books = lock(&self.books);
        books.plans.push(plan);
        books.plans.len() - 1
    }

    pub fn words(&self, account: usize) -> Result<Arc<FailureWords>> {
        let mut books = lock(&self.books);
        match &mut books.account(account).words {
            Some(words) => Ok(words.clone()),
            none => Ok(none.insert(Arc::new(FailureWords::new()?)).clone()),
        }
    }

    /// Forgets what an earlier stream with this one's handle left unreported.
    pub fn open(&self, stream: &Arc<CudaStream>, is_new: bool) {
        if is_built_in(stream) {
            return;
        }
        let (mut books, account) = (lock(&self.books), account(stream));
        let earlier = books.account(account).stream.replace(Arc::downgrade(stream));
        if is_new || earlier.is_some_and(|earlier| earlier.strong_count() == 0) {
            books.collect(account);
            books.follows.retain(|&(follower, _), _| follower != account);
            books.account(account).unreported = Unreported::default();
        }
    }

    /// Call once `follower` waits for `leader`, to use what that has computed.
    pub fn follow(&self, follower: usize, leader: usize) {
        let mut books = lock(&self.books);
        let now = self.clock.fetch_add(1, SeqCst);
        for leader in books.leaders(leader).into_iter().chain([leader]).filter(|&leader| leader != follower) {
            books.follows.insert((follower, leader), now);
        }
        for incident in books.account(leader).unreported.waiting() {
            books.account(follower).unreported.add(&incident);
        }
    }

    /// Runs a wait for the stream. All work that it had followed or led has then ended, and can fail no more.
    pub fn wait(&self, account: usize, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let start = self.clock.load(SeqCst);
        wait()?;
        let mut books = lock(&self.books);
        let has_ended = |(pair, time): &(&(usize, usize), &u64)| **time < start && [pair.0, pair.1].contains(&account);
        for pair in books.follows.iter().filter(has_ended).map(|(&pair, _)| pair).collect::<Vec<_>>() {
            books.collect(pair.1);
            books.follows.remove(&pair);
        }
        Ok(())
    }

    pub fn report(&self, account: usize) -> Result<()> {
        let mut books = lock(&self.books);
        for source in books.leaders(account).into_iter().chain([account]) {
            books.collect(source);
        }
        books.account(account).unreported.report()
    }
}

impl Books {
    fn account(&mut self, account: usize) -> &mut Account {
        self.accounts.entry(account).or_default()
    }

    fn leaders(&self, account: usize) -> Vec<usize> {
        self.follows.keys().filter(|pair| pair.0 == account).map(|pair| pair.1).collect()
    }

    /// Clears a stream's words, and hands what they held to it and to its followers.
    fn collect(&mut self, source: usize) {
        let Books { plans, accounts, follows } = self;
        let Some(words) = accounts.get(&source).and_then(|account| account.words.clone()) else { return };
        for failure in plans.iter().enumerate().filter_map(|(module, plan)| plan.failures.get(words.take(module)?)) {
            let incident = Incident::new(failure);
            for account in follows.keys().filter(|pair| pair.1 == source).map(|pair| pair.0).chain([source]) {
                accounts.entry(account).or_default().unreported.add(&incident);
            }
        }
    }
}
