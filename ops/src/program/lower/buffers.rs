//! The buffers of stores, adds and exchanged operands, each for as long as the loop or the kernel that owns it.

use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::untyped::{Untyped, untyped_smem};
use warploom_codegen::lang::{Shared, instr};
use warploom_codegen::trace;

use super::consumer::Consumer;
use crate::TileStore;
use crate::pipeline::Cursor;
use crate::program::outline::Position;
use crate::program::plan::EXCHANGE_BUFFERS;
use crate::register_tile::Source;

pub(super) struct ExchangeBuffers {
    all: Shared<Untyped>,
    cursor: Cursor,
    /// The one that this iteration has filled.
    current: Option<Shared<Untyped>>,
}

impl Consumer<'_> {
    /// Allocates those of a loop, or of the kernel, and gives whether it has any.
    pub(super) fn open_buffers(&mut self, owner: Option<Position>) -> bool {
        let (plan, top) = (self.plan, trace::shared_top());
        for (number, store) in plan.store_buffers.iter().enumerate().filter(|(_, store)| store.owner == owner) {
            let sharers = self.group.split(store.threads);
            let uses_tma = plan.buffered_stores.values().any(|it| it.buffers == number && it.obstacle.is_none());
            self.stores.insert(number, (sharers.clone(), TileStore::through(&sharers, &store.buffers, uses_tma)));
        }
        for (number, exchange) in plan.exchanges.iter().enumerate().filter(|(_, it)| Some(it.owner) == owner) {
            let all = untyped_smem(self.outline.tiles[exchange.tile].ty, exchange.layout.clone());
            all.name("operands");
            self.exchanges.insert(
                number,
                ExchangeBuffers {
                    all,
                    cursor: Cursor::new(EXCHANGE_BUFFERS, 0, ["exchange_buffer", "exchange_parity"]),
                    current: None,
                },
            );
        }
        trace::shared_top() > top
    }

    /// Waits until TMA has read them.
    pub(super) fn close_buffers(&mut self, owner: Option<Position>) {
        let own = self.plan.store_buffers.iter().enumerate().filter(|(_, store)| store.owner == owner);
        own.filter_map(|(number, _)| self.stores.remove(&number)).for_each(|(_, store)| store.finish());
    }

    /// Has `emit` emit the statement, with any buffers that it owns.
    pub(super) fn with_buffers(&mut self, position: Position, emit: impl FnOnce(&mut Self)) {
        if !self.open_buffers(Some(position)) {
            return emit(self);
        }
        self.allocations.push((position, trace::shared_top()));
        emit(self);
        self.close_buffers(Some(position));
        self.group.sync();
        self.free(position);
    }

    /// Puts in their buffers the operands that the statement has made.
    pub(super) fn fill_exchanges(&mut self, position: Position) {
        let (outline, exchanges) = (self.outline, self.plan.exchanges.iter().enumerate());
        for (number, exchange) in exchanges.filter(|(_, exchange)| outline.definitions[exchange.tile] == position) {
            let tile = self.held(exchange.tile);
            let buffers = self.exchanges.get_mut(&number).expect("its loop has opened them");
            tile.store(buffers.current.insert(buffers.cursor.advance().0.of(&buffers.all)));
        }
    }

    /// An operand of a product in its buffer, if it has one. The first product that reads it waits for the other warps' parts.
    pub(super) fn exchanged(&mut self, dot: Position, operand: usize) -> Option<Source> {
        let mut exchanges = self.plan.exchanges.iter().enumerate();
        let (number, exchange, reader) = exchanges.find_map(|(number, exchange)| {
            Some((number, exchange, exchange.readers.iter().position(|it| (it.0, it.1) == (dot, operand))?))
        })?;
        if reader == 0 {
            // Past the barrier, other warps may refill the buffer that the iteration before has read.
            self.retire_earlier_iteration();
            instr::proxy_fence();
            self.group.sync();
        }
        let source = Source::Shared(self.exchanges[&number].current.clone()?);
        Some(if exchange.readers[reader].2 { source.transposed() } else { source })
    }
}
