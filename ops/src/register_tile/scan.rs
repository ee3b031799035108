//! Scans and sorts along a mode. Both are rounds in which each element meets the one whose coordinate differs in one bit.

use rustc_hash::FxHashMap;
use warploom_codegen::ir::{Scalar, Shuffle};
use warploom_codegen::lang::untyped::{from_byte, to_byte};
use warploom_codegen::lang::{Val, instr};
use warploom_codegen::trace::{self, Node};
use warploom_layout::{DType, Layout};

use super::convert::window_bytes;
use super::reduce::tiles_of;
use super::{Combine, RegisterTile, TvLayout, guarded, select};
use crate::Group;
use crate::group::WARP;

/// The lines of a tile along a mode, for which the TV layout is binary.
struct Lines<'a> {
    group: &'a Group,
    tv_layout: TvLayout,
    mode: usize,
    coordinates: Vec<Vec<Val<usize>>>,
}

impl<'a> Lines<'a> {
    fn of(tile: &'a RegisterTile, mode: usize) -> Self {
        let tv_layout = tile.tv_layout.binary_along(mode);
        Lines { group: &tile.group, coordinates: tv_layout.coordinates(&tile.group), tv_layout, mode }
    }

    /// The powers of two below the extent.
    fn bits(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.tv_layout.shape[self.mode].next_power_of_two().ilog2()).map(|bit| 1 << bit)
    }

    /// The bit of the thread's number that stands for `bit` of the coordinate, if it is not one of the value's number.
    fn thread_bit(&self, bit: usize) -> Option<usize> {
        let mut weight = 1;
        self.tv_layout.threads.iter().find_map(|step| {
            weight *= step.extent;
            let holds_it = step.is_along(self.mode) && (step.by..step.by * step.extent).contains(&bit);
            holds_it.then(|| weight / step.extent * (bit / step.by))
        })
    }

    /// For each value, whether its coordinate has `bit`.
    fn have_bit(&self, bit: usize) -> Vec<Val<bool>> {
        let in_thread = self.thread_bit(bit).map(|mask| (self.group.thread() & mask).ne(0));
        let has_it = |position: Vec<usize>| in_thread.unwrap_or((position[self.mode] & bit != 0).into());
        self.tv_layout.value_positions().into_iter().map(has_it).collect()
    }

    /// For each of the tuples, that at the coordinate which differs in `bit`.
    fn partners(&self, tuples: &[Vec<Node>], bit: usize) -> Vec<Vec<Node>> {
        let Some(mask) = self.thread_bit(bit) else {
            let positions = self.tv_layout.value_positions();
            let numbers: FxHashMap<_, _> = positions.iter().cloned().zip(0..).collect();
            let partner = |mut position: Vec<usize>| {
                position[self.mode] ^= bit;
                tuples[numbers[&position]].clone()
            };
            return positions.into_iter().map(partner).collect();
        };
        let fetched = |place: usize| self.of_thread(&tuples.iter().map(|tuple| tuple[place]).collect::<Vec<_>>(), mask);
        let columns: Vec<_> = (0..tuples[0].len()).map(fetched).collect();
        (0..tuples.len()).map(|number| columns.iter().map(|column| column[number]).collect()).collect()
    }

    /// The `values` of the thread whose number differs in `mask`.
    fn of_thread(&self, values: &[Node], mask: usize) -> Vec<Node> {
        // A scan has the same total in many of a thread's values.
        let mut numbers = FxHashMap::default();
        let mut distinct = Vec::new();
        for &value in values {
            numbers.entry(value).or_insert_with(|| (distinct.len(), distinct.push(value)).0);
        }
        let (group, ty) = (self.group, values[0].ty());
        let through_shared = |values: &[Node]| {
            let bytes: Vec<_> = values.iter().copied().map(to_byte).collect();
            group.with_temporary(bytes[0].ty(), Layout::col_major((group.size(), bytes.len())).into(), |buffer| {
                buffer.slice((group.thread(), ..)).store_nodes(&bytes);
                group.sync();
                let theirs = buffer.tile(1, group.thread() ^ mask).nodes();
                theirs.into_iter().map(|byte| from_byte(ty, byte)).collect::<Vec<_>>()
            })
        };
        let fetched: Vec<_> = if mask < WARP && group.size().is_multiple_of(WARP) {
            distinct.iter().map(|&value| instr::shuffle_node(Shuffle::Xor, value, Val::from(mask as u32))).collect()
        } else {
            let at_once = window_bytes() / group.size() / ty.bits().div_ceil(8) as usize;
            distinct.chunks(at_once).flat_map(through_shared).collect()
        };
        values.iter().map(|value| fetched[numbers[value]]).collect()
    }

    fn tuples(&self, tiles: &[RegisterTile]) -> Vec<Vec<Node>> {
        let columns: Vec<_> = tiles.iter().map(|tile| tile.nodes_as(&self.tv_layout)).collect();
        (0..self.coordinates.len()).map(|number| columns.iter().map(|column| column[number]).collect()).collect()
    }
}

fn choose(condition: Val<bool>, yes: &[Node], no: &[Node]) -> Vec<Node> {
    yes.iter().zip(no).map(|(&yes, &no)| select(condition, yes, no)).collect()
}

impl RegisterTile {
    /// Each tuple combined, in order, with those before it in its line.
    pub(crate) fn scan(tiles: &[RegisterTile], mode: usize, combine: Combine) -> Vec<RegisterTile> {
        let lines = Lines::of(&tiles[0], mode);
        let mut prefixes = lines.tuples(tiles);
        // Of the aligned block that each element has been combined with so far.
        let mut totals = prefixes.clone();
        for bit in lines.bits() {
            let (others, are_later) = (lines.partners(&totals, bit), lines.have_bit(bit));
            for (number, coordinate) in lines.coordinates.iter().enumerate() {
                let (other, is_later) = (&others[number], are_later[number]);
                if is_later.as_constant() != Some(false) {
                    let both = [&other[..], &prefixes[number]].concat();
                    let longer = guarded(is_later & lines.tv_layout.exists(coordinate), || combine(&both));
                    prefixes[number] = choose(is_later, &longer, &prefixes[number]);
                }
                if 2 * bit < lines.tv_layout.shape[mode] {
                    let mut last = coordinate.clone();
                    last[mode] |= 2 * bit - 1;
                    let both = [choose(is_later, other, &totals[number]), choose(is_later, &totals[number], other)];
                    totals[number] = guarded(lines.tv_layout.exists(&last), || combine(&both.concat()));
                }
            }
        }
        tiles_of(&tiles[0], &lines.tv_layout, &prefixes)
    }

    /// The keys, which are unsigned, in rising order along `mode`, and where each came from as a `U32`. Equal ones keep
    /// their order. It is a bitonic network.
    pub(crate) fn sort(&self, mode: usize) -> Vec<RegisterTile> {
        let (lines, ty) = (Lines::of(self, mode), self.ty());
        let keys = self.arranged(&lines.tv_layout).padded_with(mode, trace::constant(ty, u64::MAX >> (64 - ty.bits())));
        let with_index = |(key, at): (Node, &Vec<Val<usize>>)| vec![key, at[mode].cast::<u32>().node()];
        let mut tuples: Vec<_> = keys.values.nodes().into_iter().zip(&lines.coordinates).map(with_index).collect();
        let compare = |op, a, b| Val::<bool>::from_node(trace::pure(op, DType::Bool, &[a, b]));
        let is_before = |a: &[Node], b: &[Node]| {
            compare(Scalar::Lt, a[0], b[0]) | (compare(Scalar::Eq, a[0], b[0]) & compare(Scalar::Lt, a[1], b[1]))
        };
        for half in lines.bits() {
            // Blocks of twice `half` are sorted in alternate directions, and the last in rising order.
            let is_last = 2 * half >= lines.tv_layout.shape[mode];
            let fall = if is_last { vec![false.into(); tuples.len()] } else { lines.have_bit(2 * half) };
            for bit in lines.bits().rev().filter(|&bit| bit <= half) {
                let (others, are_later) = (lines.partners(&tuples, bit), lines.have_bit(bit));
                for (number, own) in tuples.iter_mut().enumerate() {
                    let (other, is_later) = (&others[number], are_later[number]);
                    // Both of a pair in one thread then share one comparison.
                    let swaps = match is_later.as_constant() {
                        Some(true) => is_before(own, other),
                        _ => is_before(other, own) ^ is_later,
                    };
                    *own = choose(swaps ^ fall[number], other, own);
                }
            }
        }
        tiles_of(self, &lines.tv_layout, &tuples)
    }
}
