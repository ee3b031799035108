//! Hiding a loop's arithmetic behind its products.
//!
//! In attention each iteration starts with a product, works on the result, and ends with a second product that adds to a
//! variable. If the second is put off until just after the next iteration's first, it runs under that iteration's arithmetic.

use rustc_hash::FxHashMap;
use warploom_codegen::ir::Scalar;
use warploom_layout::Operand;

use super::{Staging, TvLayouts};
use crate::RegisterBudget;
use crate::program::outline::{Event, Outline, Position, Variable};
use crate::record::TileId;
use crate::register_tile::{Multiplier, Product};

#[derive(Clone, Copy)]
pub(crate) struct Overlap {
    /// A loop that counts by one.
    pub(crate) position: Position,
    pub(crate) first: Position,
    /// The product that is put off.
    pub(crate) last: Position,
    /// The load of its B.
    pub(crate) load: Position,
    /// Where an iteration first needs the accumulators of `last`.
    pub(crate) first_read: Position,
    /// Whether the A of `first` is the same for all iterations, and has room in registers. That spares shared memory its reads.
    pub(crate) holds_a: bool,
}

pub(super) fn overlaps(
    outline: &Outline,
    staging: &Staging,
    products: &FxHashMap<Position, Product>,
    acc_variables: &FxHashMap<Position, Variable>,
    registers: usize,
) -> Vec<Overlap> {
    let of_loop = |position: Position| {
        let span = outline.span(position);
        let [first, last] = outline.dots().filter(|dot| span.contains(dot)).collect::<Vec<_>>()[..] else {
            return None;
        };
        let stage_of = |dot: Position, operand: usize| staging.load_of(outline.inputs(dot)[operand]);
        let is_async = |dot: Position| {
            products[&dot].multiplier == Multiplier::Wgmma
                && outline.places[dot].parent == Some(position)
                && stage_of(dot, 1).is_some()
        };
        let (sum, load) = (*acc_variables.get(&last)?, stage_of(last, 1)?);
        let touches: Vec<_> = outline.touches(sum, span.clone()).collect();
        let is_free = touches[0] > first
            && touches.iter().filter(|&&at| at > last).count() == 1
            && outline.uses[outline.results(last)[0]].len() == 1
            && !outline.declares(sum, span.clone());
        let ends_there = |&other: &Position| staging.uses(outline, other).last() == Some(&last);
        let is_own = outline.places[load].parent == Some(position)
            && staging.uses(outline, load) == [last]
            && staging.loads.keys().copied().filter(ends_there).eq([load]);
        let words = |dot: Position, operand: Operand| {
            let bits = if operand == Operand::C { 32 } else { products[&dot].operands.bits() as usize };
            products[&dot].tv_layout(operand).value_count() * bits / 32
        };
        let is_possible = is_async(first) && is_async(last) && is_free && is_own && stage_of(last, 0).is_none();
        is_possible.then_some(())?;
        let spare = registers.checked_sub(
            RegisterBudget::BESIDES_TILES
                + words(first, Operand::C)
                + words(last, Operand::C)
                + words(last, Operand::A),
        )?;
        let is_fixed = stage_of(first, 0).is_some() && outline.definitions[outline.inputs(first)[0]] < position;
        let holds_a = is_fixed && words(first, Operand::A) <= spare;
        let readers = touches.iter().flat_map(|&at| outline.results(at)).flat_map(|&tile| &outline.uses[tile]);
        let first_read = readers.map(|&at| outline.beside(last, at)).fold(last, Position::min);
        // The loader comes to `load` only once the loads before it have room.
        let first_read =
            if staging.loads.range(first_read.min(load)..load).next().is_some() { last } else { first_read };
        Some(Overlap { position, first, last, load, first_read, holds_a })
    };
    outline.positions().filter(|&at| outline.counts_by_one(at)).filter_map(of_loop).collect()
}

/// The statements that multiply a variable by a few factors just before a product adds to it, each with the variable
/// and the factors. In an online softmax those are mostly all 1, and a warp then skips the work.
pub(super) fn rescales(
    outline: &Outline,
    acc_variables: &FxHashMap<Position, Variable>,
    tv_layouts: &TvLayouts,
) -> FxHashMap<Position, (Variable, TileId)> {
    const MIN_ELEMENTS_PER_FACTOR: usize = 8;
    let of_product = |(&dot, &sum): (&Position, &Variable)| {
        let addend = *outline.inputs(dot).get(2)?;
        let position = outline.definitions[addend];
        let (Scalar::Mul, operands) = outline.elementary(position)? else { return None };
        let is_sum = |&tile: &TileId| outline.places[outline.definitions[tile]].event == Event::Read(sum, tile);
        let own = operands.iter().position(is_sum)?;
        let (old, factors, tv_layout) = (operands[own], operands[1 - own], tv_layouts.of_variable(sum));
        let are_few = MIN_ELEMENTS_PER_FACTOR * tv_layout.broadcast_from(outline.shape(factors)).value_count()
            <= tv_layout.value_count();
        let is_straight = [outline.definitions[old], position]
            .iter()
            .all(|&at| outline.places[at].block == outline.places[dot].block)
            && !outline.can_leave_between(position, dot)
            && outline.touches(sum, outline.definitions[old] + 1..dot).next().is_none()
            && !(outline.definitions[old]..dot).any(|at| acc_variables.get(&at) == Some(&sum));
        let is_spent = outline.uses[old] == [position] && outline.uses[addend] == [dot];
        (are_few && is_straight && is_spent).then_some((position, (sum, factors)))
    };
    acc_variables.iter().filter_map(of_product).collect()
}
