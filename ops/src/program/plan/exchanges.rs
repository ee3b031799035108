//! Operands that a loop computes, and that wgmma must read from shared memory: any B, and an A that other threads hold.
//!
//! Each has two buffers for as long as the loop runs. One barrier an iteration is then enough, and the product runs on while the
//! warps do something else.

use warploom_layout::{Major, Operand, SwizzledLayout};

use super::Plan;
use crate::operand::swizzled_layout;
use crate::program::outline::{Outline, Position};
use crate::record::{Kind, TileId};
use crate::register_tile::Multiplier;

pub(crate) const EXCHANGE_BUFFERS: usize = 2;
/// The 16-bit elements in one row of the widest swizzle.
const SWIZZLE_ELEMENTS: usize = 64;

pub(crate) struct Exchange {
    /// The outermost loop round it.
    pub(crate) owner: Position,
    pub(crate) tile: TileId,
    /// Its last mode counts the buffers.
    pub(crate) layout: SwizzledLayout,
    /// Each product that reads it, in order, with the number of the operand and whether that is its transpose.
    pub(crate) readers: Vec<(Position, usize, bool)>,
}

impl Exchange {
    pub(super) fn bytes(&self) -> usize {
        self.layout.layout().size() * size_of::<u16>()
    }
}

/// The tile that this one is a transpose of, or else itself.
fn untransposed(outline: &Outline, tile: TileId) -> (TileId, bool) {
    let position = outline.definitions[tile];
    match outline.kind(position) {
        Kind::Reindex(order) if *order == [Some(1), Some(0)] => (outline.inputs(position)[0], true),
        _ => (tile, false),
    }
}

pub(super) fn exchanges(outline: &Outline, plan: &Plan) -> Vec<Exchange> {
    let mut all: Vec<Exchange> = Vec::new();
    for (dot, operand) in outline.dots().flat_map(|dot| [(dot, 0), (dot, 1)]) {
        let (product, input) = (&plan.products[&dot], outline.inputs(dot)[operand]);
        let (tile, is_transposed) = untransposed(outline, input);
        let (Some(owner), Some(tv_layout)) = (outline.outermost_loop_round(dot), plan.tv_layouts.of(input)) else {
            continue;
        };
        let is_elsewhere = operand == 1
            || (product.shape[0].is_multiple_of(product.rows_at_once())
                && !tv_layout.has_values_of(&product.tv_layout(Operand::A)));
        let is_possible = product.multiplier == Multiplier::Wgmma
            && product.operands.bits() == 16
            && outline.places[outline.definitions[tile]].block == outline.places[dot].block
            && !outline.can_leave_between(outline.definitions[tile], dot)
            && !outline.can_skip_end_of(owner)
            && plan.overlaps.iter().all(|overlap| !outline.span(overlap.position).contains(&dot));
        // The tensor cores read 16-bit operands either way round, and `stmatrix` writes them so.
        let shape = outline.shape(tile);
        let major = match [0, 1].map(|mode| shape[mode].is_multiple_of(SWIZZLE_ELEMENTS)) {
            [_, true] => Major::K,
            [true, _] => Major::Mn,
            _ => continue,
        };
        let layout = swizzled_layout(outline.tiles[tile].ty, major, &[shape[0], shape[1], EXCHANGE_BUFFERS]);
        let Some(layout) = layout.filter(|_| is_elsewhere && is_possible) else { continue };
        let reader = (dot, operand, is_transposed);
        match all.iter_mut().find(|exchange| exchange.tile == tile) {
            Some(exchange) => exchange.readers.push(reader),
            None => all.push(Exchange { owner, tile, layout, readers: vec![reader] }),
        }
    }
    all
}
