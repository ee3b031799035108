//! Storing a tile's result while the tensor cores work on the next.
//!
//! A result in 16 bits takes half the registers of its accumulator. Where both fit, it waits in registers, and each step of
//! the next tile's main loop sends a part of it on its way.

use warploom::TileStore;
use warploom::prelude::*;

use super::{Consumer, Fusion, GemmConfig, TileOrigin, matrix_of};

/// Where a [`Consumer`]'s results go.
pub struct Output<D> {
    d: InOut<D>,
    store: TileStore<D>,
    deferred: Option<DeferredStore<D>>,
}

/// A result of which the rounds from `round` on are still to be stored.
struct DeferredStore<D> {
    result: Tile<D>,
    round: Var<u32>,
    /// The batch, row and column, in units of `grain`, which keeps what is known of their alignment.
    place: [Var<u32>; 3],
    grain: [usize; 3],
}

#[device]
impl<D: Element> Output<D> {
    /// For tiles of `d` that start at multiples of `row_grain` rows.
    pub fn new<A: Element, B: Element, const N: usize>(
        consumer: &Consumer<A, B>,
        d: &InOut<D>,
        fusion: &Fusion<D, N>,
        config: GemmConfig,
        row_grain: usize,
    ) -> Self {
        let acc = consumer.acc();
        let [rows, columns] = fusion.result_shape(acc.shape());
        let bytes = [size_of::<A>(), size_of::<B>(), size_of::<D>()];
        let buffers = 1 + usize::from(config.stages <= config.most_stages(warploom::target(), bytes, 2));
        let store = TileStore::with_buffers(buffers, consumer.group(), &matrix_of(d, 0.into()), (rows, columns));
        require(
            !config.defers_stores || (config.can_defer(size_of::<D>()) && !fusion.needs_second_tile),
            "deferred stores need registers for a result beside the accumulator, and go with neither splits, ping-pong, \
             a gate, exact fp8 accumulation nor an epilogue that reads a matrix\n  help: use `with_deferred_stores(false)`, or a smaller tile",
        );
        let deferred = config.defers_stores.then(|| {
            let (result, round) = (acc.cast(), Var::new(store.rounds() as u32));
            DeferredStore { result, round, place: [0u32; 3].map(Var::new), grain: [1, row_grain, columns] }
        });
        Output { d: d.clone(), store, deferred }
    }

    /// Stores `result` at `origin`, but may leave some of it to the next `advances` calls of [`Output::advance`].
    /// Those must come before anything else is stored.
    pub fn put(&self, result: &Tile<f32>, origin: TileOrigin, advances: Val<usize>) {
        let Some(deferred) = &self.deferred else {
            return self.store.store(result, &origin.tile(&self.d, result.shape()));
        };
        deferred.result.assign(&result.cast());
        for (mode, start) in [origin.batch, origin.row, origin.column].into_iter().enumerate() {
            deferred.place[mode].set((start / deferred.grain[mode]) as u32);
        }
        deferred.round.set(0u32);
        self.flush(advances);
    }

    /// Stores the next part of what was left, if any was.
    pub fn advance(&self) {
        let Some(deferred) = &self.deferred else { return };
        if deferred.round.get() < self.store.rounds() as u32 {
            self.store_round(deferred);
        }
    }

    /// Stores what was left, but for what `advances` calls of [`Output::advance`] will.
    pub fn flush(&self, advances: Val<usize>) {
        let Some(deferred) = &self.deferred else { return };
        // A counted loop, unlike a `while`, needs no registers to end it after a failed check.
        let rounds = self.store.rounds();
        for _ in deferred.round.get()..(rounds - advances.min(rounds)) as u32 {
            self.store_round(deferred);
        }
    }

    fn store_round(&self, deferred: &DeferredStore<D>) {
        let [batch, row, column] = [0, 1, 2].map(|mode| deferred.place[mode].get() as usize * deferred.grain[mode]);
        let round = (deferred.round.get() as usize).min(self.store.rounds() - 1);
        self.store.store_round(
            &deferred.result,
            &TileOrigin { batch, row, column }.tile(&self.d, deferred.result.shape()),
            round,
        );
        deferred.round += 1u32;
    }

    /// Waits until TMA has read the last tile. Call it before the threads end, with nothing left to store.
    pub fn finish(self) {
        self.store.finish();
    }
}
