//! A prefix sum of one count from each block, by a decoupled look-back.

use std::sync::atomic::Ordering;

use warploom::Scope;
use warploom::prelude::*;

/// The low bits of a block's post. The rest is its own count, or that of all blocks up to it. Zero is no post yet.
const OWN: usize = 1;
const ALL: usize = 2;
const FLAG_BITS: u32 = 2;

/// A block whose count the blocks after it can see.
pub(super) struct Posted {
    block: Group,
    posts: InOut<usize>,
    number: Val<usize>,
    count: Val<usize>,
}

#[device]
pub(super) fn await_post<T: Integer>(posts: &InOut<T>, at: Val<usize>) -> Val<T> {
    let mut post = Val::from(T::default());
    while post == T::default() {
        post = posts.atomic(at).ordered(Ordering::Relaxed, Scope::Device).load();
    }
    post
}

#[device]
impl Posted {
    /// `posts` starts as zeros. The last block needs no place in it.
    pub(super) fn new(block: &Group, posts: &InOut<usize>, number: Val<usize>, count: Val<usize>) -> Self {
        let posted = Posted { block: block.clone(), posts: posts.clone(), number, count };
        posted.post(count, OWN);
        posted
    }

    fn post(&self, count: Val<usize>, flag: usize) {
        if (self.block.thread() == 0) & (self.number < self.posts.dim(0)) {
            self.posts.atomic(self.number).ordered(Ordering::Relaxed, Scope::Device).store((count << FLAG_BITS) + flag);
        }
    }

    /// The sum of the counts of the blocks before this one.
    pub(super) fn look_back(&self) -> Val<usize> {
        let (block, number, threads) = (&self.block, self.number, self.block.size());
        let mut before = 0usize;
        for passed in (0..number).step_by(threads) {
            let mut seen = Val::from(ALL);
            if passed + block.thread() < number {
                seen = await_post(&self.posts, number - 1 - passed - block.thread());
            }
            let nearest =
                block.reduce((seen & ALL != 0).select(block.thread(), threads) as u32, |a, b| a.min(b)) as usize;
            before += block.reduce((block.thread() <= nearest).select(seen >> FLAG_BITS, 0usize), |a, b| a + b);
            if nearest < threads {
                break;
            }
        }
        self.post(before + self.count, ALL);
        before
    }
}
