//! What a device remembers of its searches.

use std::any::Any;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::launch::Outline;
use crate::Constant;
use crate::kernel::Table;
use crate::lock::{read, write};

/// After an inconclusive search, each of this many calls tries again, and then only those whose number is a power of two.
const EAGER_RETRIES: u64 = 16;

#[derive(Default)]
pub(crate) struct Memo {
    by_hash: RwLock<FxHashMap<u64, Vec<Question>>>,
    /// Saves tracing every candidate again for each new key.
    pub(super) outlines: Table<Outline>,
    pub(super) searching: Mutex<()>,
}

struct Question {
    name: String,
    /// The key and the candidates.
    subject: Box<dyn Any + Send + Sync>,
    choices: Arc<[Choice]>,
}

#[derive(Clone)]
pub(super) struct Choice {
    pub winner: usize,
    /// The hash of the key of the first kernel that the winner launches.
    pub first_launch: Option<u64>,
    /// If not, it serves only for as long as tuning is not allowed.
    pub is_tuned: bool,
    /// Counts the calls since a search first was inconclusive, if this one was.
    pub retries: Option<Arc<AtomicU64>>,
}

impl Choice {
    /// Whether this call is to do without a search. Some work is never conclusive, and must not pay for one each time.
    pub fn puts_off_search(&self) -> bool {
        let call = self.retries.as_ref().map(|retries| retries.fetch_add(1, Relaxed) + 1);
        call.is_some_and(|call| call > EAGER_RETRIES && !call.is_power_of_two())
    }
}

impl Question {
    fn is<K: Constant, C: Constant>(&self, name: &str, key: &K, candidates: &[C]) -> bool {
        let subject = self.subject.downcast_ref::<(K, Vec<C>)>();
        self.name == name && subject.is_some_and(|subject| subject.0 == *key && subject.1 == candidates)
    }
}

impl Memo {
    /// Newest first.
    pub(super) fn find<K: Constant, C: Constant>(
        &self,
        name: &str,
        key: &K,
        candidates: &[C],
    ) -> Option<Arc<[Choice]>> {
        let by_hash = read(&self.by_hash);
        let questions = by_hash.get(&FxBuildHasher.hash_one((name, key)))?;
        questions.iter().find(|question| question.is(name, key, candidates)).map(|question| question.choices.clone())
    }

    pub(super) fn insert<K: Constant, C: Constant>(&self, name: &str, key: &K, candidates: &[C], mut choice: Choice) {
        let mut by_hash = write(&self.by_hash);
        let questions = by_hash.entry(FxBuildHasher.hash_one((name, key))).or_default();
        match questions.iter_mut().find(|question| question.is(name, key, candidates)) {
            Some(question) => {
                let (first_launch, is_tuned) = (choice.first_launch, choice.is_tuned);
                let earlier = question.choices.iter().find(|old| old.first_launch == first_launch);
                choice.retries = choice.retries.map(|new| earlier.and_then(|old| old.retries.clone()).unwrap_or(new));
                let is_replaced = |old: &Choice| old.first_launch == first_launch || (is_tuned && !old.is_tuned);
                let kept = question.choices.iter().filter(|old| !is_replaced(old)).cloned();
                question.choices = [choice].into_iter().chain(kept).collect();
            }
            None => {
                let subject = Box::new((key.clone(), candidates.to_vec()));
                questions.push(Question { name: name.into(), subject, choices: Arc::new([choice]) });
            }
        }
    }
}
