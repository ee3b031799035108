//! Views of registers. Narrow elements are packed densely into 32-bit words, as in memory and as instructions want.

use std::collections::{BTreeMap, BTreeSet};

use warploom_layout::generic::Leaf;

use super::{Index, Root, View};
use crate::Error;
use crate::ir::{DType, Scalar};
use crate::lang::Val;
use crate::trace::{self, Node, Registers};

/// The type of the registers that hold elements of `ty`, and how many registers `len` elements take.
pub(crate) fn word_type(ty: DType, len: usize) -> (DType, usize) {
    if is_packed(ty) { (DType::U32, (len * ty.bits() as usize).div_ceil(32)) } else { (ty, len) }
}

fn is_packed(ty: DType) -> bool {
    ty.bits() < 32 && ty != DType::Bool
}

pub(crate) fn unsigned(bits: u32) -> DType {
    let types = [DType::U1, DType::U2, DType::U4, DType::U6, DType::U8, DType::U16, DType::U32];
    types.into_iter().find(|ty| ty.bits() == bits).unwrap_or(DType::U64)
}

/// The element in the low bits of `window`.
pub(crate) fn field_from_bits(ty: DType, window: Val<u32>) -> Node {
    bitcast(trace::pure(Scalar::Cast, unsigned(ty.bits()), &[window.node()]), ty)
}

pub(crate) fn field_to_bits(element: Node) -> Val<u32> {
    Val::from_node(trace::pure(Scalar::Cast, DType::U32, &[bitcast(element, unsigned(element.ty().bits()))]))
}

fn bitcast(value: Node, ty: DType) -> Node {
    if value.ty() == ty { value } else { trace::pure(Scalar::Bitcast, ty, &[value]) }
}

fn select(condition: Val<bool>, yes: Node, no: Node) -> Node {
    trace::pure(Scalar::Select, yes.ty(), &[condition.node(), yes, no])
}

impl View {
    /// The offsets that `offset` can have, each with the condition that it does. Registers have no address, so a
    /// device index chooses among them.
    #[track_caller]
    fn candidates(&self, array: Registers, offset: Index) -> impl Iterator<Item = (usize, Val<bool>)> {
        let capacity = array.count() as usize * if is_packed(self.ty) { 32 } else { 1 };
        let len = capacity / if is_packed(self.ty) { self.ty.bits() as usize } else { 1 };
        let (least, greatest) = offset.range();
        let (possible, valid) = (least.max(0) as usize..len.min(greatest.max(0) as usize + 1), self.valid);
        possible.step_by(offset.divisor().max(1) as usize).map(move |at| (at, valid & offset.val().eq(at)))
    }

    /// The same view of a copy of its registers, written or not. A view of memory stays as it is.
    #[track_caller]
    pub(crate) fn duplicate(&self) -> View {
        let Root::Registers { array, word } = *self.root else { return self.clone() };
        let _call = trace::enter();
        let copy = trace::declare(None, word, array.count());
        // Only the view's own words are read: a wgmma may be writing the others.
        let bits = if is_packed(self.ty) { self.ty.bits() as usize } else { 32 };
        let offsets = self.steps().into_iter().flat_map(|step| self.candidates(array, self.origin[0] + step[0]));
        let words: BTreeSet<_> = offsets.flat_map(|(at, _)| at * bits / 32..((at + 1) * bits).div_ceil(32)).collect();
        words.into_iter().for_each(|n| copy.write(n as u32, array.read_maybe_unwritten(n as u32)));
        View { root: Root::Registers { array: copy, word }.into(), ..self.clone() }
    }

    #[track_caller]
    pub(super) fn read_registers(&self, array: Registers, fill: Node) -> Vec<Node> {
        let _call = trace::enter();
        let bits = self.ty.bits() as usize;
        let read = |at: usize| {
            if !is_packed(self.ty) {
                return bitcast(array.read(at as u32), self.ty);
            }
            let word_at = |n: usize| Val::<u32>::from_node(bitcast(array.read(n as u32), DType::U32));
            let (first, shift) = (at * bits / 32, at * bits % 32);
            if bits.is_power_of_two() {
                return trace::pure(Scalar::Extract((shift / bits) as u8), self.ty, &[word_at(first).node()]);
            }
            let spill = if shift + bits > 32 { word_at(first + 1) << (32 - shift) } else { 0.into() };
            field_from_bits(self.ty, word_at(first) >> shift | spill)
        };
        let element = |offset| self.candidates(array, offset).fold(fill, |other, (at, is)| select(is, read(at), other));
        self.steps().iter().map(|step| element(self.origin[0] + step[0])).collect()
    }

    #[track_caller]
    pub(super) fn write_registers(&self, array: Registers, word: DType, elements: &[Node]) {
        let _call = trace::enter();
        let bits = self.ty.bits() as usize;
        // For each word, the fields to replace: first bit (negative if it began in the word before), value, condition.
        let mut words: BTreeMap<usize, Vec<(isize, Node, Val<bool>)>> = BTreeMap::new();
        for (step, &element) in self.steps().iter().zip(elements) {
            for (at, is) in self.candidates(array, self.origin[0] + step[0]) {
                let bit = at * if is_packed(self.ty) { bits } else { 32 };
                for n in bit / 32..(bit + bits.min(32)).div_ceil(32) {
                    words.entry(n).or_default().push((bit as isize - 32 * n as isize, element, is));
                }
            }
        }
        for (n, fields) in words {
            let old = |ty| bitcast(array.read_maybe_unwritten(n as u32), ty);
            let new = if !bits.is_power_of_two() {
                merge_bits(Val::from_node(old(DType::U32)), &fields).node()
            } else if is_packed(self.ty) {
                let old_field = |lane: usize| trace::pure(Scalar::Extract(lane as u8), self.ty, &[old(DType::U32)]);
                let lanes = (0..32 / bits).map(|lane| merge(&fields, (lane * bits) as isize, || old_field(lane)));
                trace::pure(Scalar::Pack, DType::U32, &lanes.collect::<Vec<_>>())
            } else {
                merge(&fields, 0, || old(self.ty))
            };
            array.write(n as u32, bitcast(new, word));
        }
    }

    /// The registers that hold the elements, in order, for an instruction that works on them in place.
    #[track_caller]
    pub(crate) fn whole_registers(&self) -> Option<(Registers, Vec<u32>)> {
        let Root::Registers { array, word } = *self.root else {
            trace::fail(Error::new(format!("{} is not in registers", self.describe())));
        };
        let per_word = (32 / self.ty.bits() as usize).max(1);
        let offsets: Option<Vec<_>> = self.steps().iter().map(|step| (self.origin[0] + step[0]).to_usize()).collect();
        let register = |fields: &[usize]| {
            let first = fields[0] / per_word;
            fields.iter().copied().eq(first * per_word..(first + 1) * per_word).then_some(first as u32)
        };
        let numbers = offsets?.chunks(per_word).map(register).collect::<Option<_>>()?;
        (word == word_type(self.ty, 1).0).then_some((array, numbers))
    }
}

/// The field at `bit` after the writes to it, which reads the old one only if they may leave it.
fn merge(fields: &[(isize, Node, Val<bool>)], bit: isize, old: impl Fn() -> Node) -> Node {
    let writes = fields.iter().filter(|field| field.0 == bit);
    let merged = writes.fold(None, |so_far: Option<Node>, &(_, new, is)| match is.as_constant() {
        Some(true) => Some(new),
        _ => Some(select(is, new, so_far.unwrap_or_else(&old))),
    });
    merged.unwrap_or_else(old)
}

fn merge_bits(old: Val<u32>, fields: &[(isize, Node, Val<bool>)]) -> Val<u32> {
    fields.iter().fold(old, |word, &(bit, new, is)| {
        let place = |x: Val<u32>| if bit < 0 { x >> -bit } else { x << bit };
        let mask = place(((1 << new.ty().bits()) - 1).into());
        is.select(word & !mask | place(field_to_bits(new)), word)
    })
}
