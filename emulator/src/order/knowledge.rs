//! What a warp keeps for each of its lanes: a clock, and the groups of asynchronous work not yet waited for.

use smallvec::{SmallVec, smallvec};

use super::Clock;
use crate::lanes::{self, ALL, Mask};

/// A clock for each lane. Lanes that have synchronised alike share one.
#[derive(Clone)]
pub struct LaneClocks(SmallVec<[(Mask, Clock); 2]>);

impl Default for LaneClocks {
    fn default() -> Self {
        LaneClocks(smallvec![(ALL, Clock::default())])
    }
}

impl LaneClocks {
    /// The distinct clocks among `mask`, each with its lanes.
    pub fn among(&self, mask: Mask) -> impl Iterator<Item = (Mask, &Clock)> {
        self.0.iter().filter(move |(lanes, _)| lanes & mask != 0).map(move |(lanes, clock)| (lanes & mask, clock))
    }

    /// All that any lane of `mask` knows.
    pub fn joined(&self, mask: Mask) -> Clock {
        let mut joined = Clock::default();
        self.among(mask).for_each(|(_, clock)| joined.join(clock));
        joined
    }

    pub fn update(&mut self, mask: Mask, mut update: impl FnMut(&mut Clock)) {
        for index in 0..self.0.len() {
            let (inside, outside) = (self.0[index].0 & mask, self.0[index].0 & !mask);
            if inside != 0 {
                if outside != 0 {
                    self.0.push((outside, self.0[index].1.clone()));
                    self.0[index].0 = inside;
                }
                update(&mut self.0[index].1);
            }
        }
    }

    pub fn set(&mut self, mask: Mask, clock: Clock) {
        self.0.retain(|(lanes, _)| {
            *lanes &= !mask;
            *lanes != 0
        });
        self.0.push((mask, clock));
    }
}

/// The committed groups of one kind of work, oldest first: the lanes that committed each, and when.
#[derive(Clone, Default)]
pub struct Groups(Vec<(Mask, u32)>);

impl Groups {
    pub fn commit(&mut self, mask: Mask, time: u32) {
        self.0.push((mask, time));
    }

    /// Ends all but the last `pending` groups of each lane. Gives the lanes' latest commits among those that ended.
    pub fn wait(&mut self, mask: Mask, pending: u32) -> SmallVec<[(Mask, u32); 2]> {
        let (mut ended, mut newer, mut open) = (SmallVec::new(), [0; 32], mask);
        for (lanes, time) in self.0.iter_mut().rev() {
            let latest = *lanes & open & lanes::those(|lane| newer[lane] == pending);
            lanes::each(*lanes & open).for_each(|lane| newer[lane] += 1);
            open &= !latest;
            *lanes &= open | !mask;
            if latest != 0 {
                ended.push((latest, *time));
            }
        }
        self.0.retain(|(lanes, _)| *lanes != 0);
        ended
    }
}
