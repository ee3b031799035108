//! One thread's loads and stores of a whole view, in the widest pieces that are safe.

use rustc_hash::FxHashMap;
use warploom_layout::generic::{Leaf, Tree};

use super::address::Place;
use super::registers::{field_from_bits, field_to_bits};
use super::vector::MAX_VECTOR_BITS;
use super::{Index, Position, Root, View};
use crate::ir::{Access, Address, Atomic, Atomicity, CopyOp, DType, MemoryOp, Op, Scalar};
use crate::lang::{Val, require};
use crate::trace::{self, Node, ids};
use crate::{Error, Feature};

/// Contiguous elements that move together: the first one's distance from the origin, and for each element of the view
/// that is among them, its number in the view and in the run.
pub(crate) struct Run {
    pub(crate) step: Position,
    members: Vec<(usize, usize)>,
}

impl View {
    /// Splits the elements into runs of `len`, which [`View::vector_len`] must allow.
    #[track_caller]
    pub(crate) fn runs(&self, len: usize) -> Vec<Run> {
        let unit = self.unit_axis().filter(|_| len > 1);
        let (mut runs, mut numbers) = (Vec::new(), FxHashMap::default());
        for (element, mut step) in self.steps().into_iter().enumerate() {
            let mut lane = 0;
            if let Some(unit) = unit {
                let constant = step[unit].as_constant().unwrap_or(step[unit].split_constant().1 as i64);
                lane = constant.rem_euclid(len as i64);
                step[unit] = step[unit] + Index::Constant(-lane);
            }
            let number = *numbers.entry(step).or_insert_with_key(|step| {
                runs.push(Run { step: step.clone(), members: Vec::new() });
                runs.len() - 1
            });
            runs[number].members.push((element, lane as usize));
        }
        runs
    }

    /// Every element, leftmost mode fastest, with `fill` for those that are masked.
    #[track_caller]
    pub(crate) fn load(&self, fill: Node) -> Vec<Node> {
        if let Root::Registers { array, .. } = *self.root {
            return self.read_registers(array, fill);
        }
        let Some(hoped) = self.hoped_vector_len() else { return self.load_runs(self.vector_len(&self.layout), fill) };
        let loaded = View::in_registers(self.ty, &Tree::Leaf(self.len() as i64));
        self.with_tested_runs(hoped, |len| loaded.store(&self.load_runs(len, fill)));
        loaded.load(fill)
    }

    #[track_caller]
    fn load_runs(&self, len: usize, fill: Node) -> Vec<Node> {
        let (mut elements, mut locator) = (vec![fill; self.len()], self.locator());
        for run in self.runs(len) {
            let loaded = self.load_run(&locator.place(&run.step), len, fill);
            run.members.iter().for_each(|&(element, lane)| elements[element] = loaded[lane]);
        }
        elements
    }

    /// Stores every element that is not masked.
    #[track_caller]
    pub(crate) fn store(&self, elements: &[Node]) {
        if let Root::Registers { array, word } = *self.root {
            return self.write_registers(array, word, elements);
        }
        match self.hoped_vector_len() {
            Some(hoped) => self.with_tested_runs(hoped, |len| self.store_runs(len, elements)),
            None => self.store_runs(self.vector_len(&self.layout), elements),
        }
    }

    #[track_caller]
    fn store_runs(&self, len: usize, elements: &[Node]) {
        if !(len as u32 * self.ty.bits()).is_multiple_of(8) {
            let cause = format!("this store of {} would rewrite a byte that holds other elements too", self.ty);
            trace::fail(Error::new(cause).with_help("let each thread store a tile of whole, aligned bytes"));
        }
        self.for_each_run(len, elements, |place, lanes| {
            if self.ty.bits().is_power_of_two() {
                let values = ids(&pack_words(self.ty, lanes));
                trace::emit(Op::Memory(MemoryOp::Store { values, access: self.access(place, None) }));
            } else {
                self.store_bytes(place, lanes);
            }
        });
    }

    /// Shows `visit` the place of each run of `len`, and its own of `elements`.
    #[track_caller]
    fn for_each_run(&self, len: usize, elements: &[Node], visit: impl Fn(&Place, &[Node])) {
        let mut locator = self.locator();
        for run in self.runs(len) {
            let mut lanes = vec![elements[0]; len];
            run.members.iter().for_each(|&(element, lane)| lanes[lane] = elements[element]);
            visit(&locator.place(&run.step), &lanes);
        }
    }

    /// [`View::store`] to another block, whose `barrier` counts the bytes.
    #[track_caller]
    pub(crate) fn store_async(&self, elements: &[Node], barrier: Address) {
        let len = self.vector_len(&self.layout);
        let are_words = self.ty.bits().is_power_of_two() && len as u32 * self.ty.bits() >= 32;
        require(are_words, format_args!("st.async moves whole words, and this view has runs of {len} {}", self.ty));
        self.for_each_run(len, elements, |place, lanes| {
            let (shared, block_rank) = (place.address, place.address.block_rank);
            require(block_rank.is_some(), "st.async needs a view of a block that `of_block` names");
            let halves = |word: Node| match word.ty().bits() {
                64 => {
                    let bits = Val::<u64>::from_node(trace::pure(Scalar::Bitcast, DType::U64, &[word]));
                    [bits, bits >> 32u32].map(|half| half.cast::<u32>().node()).to_vec()
                }
                _ => vec![trace::pure(Scalar::Bitcast, DType::U32, &[word])],
            };
            let words = Vec::from_iter(pack_words(self.ty, lanes).into_iter().flat_map(halves));
            let op = CopyOp::StoreAsync { values: ids(&words), shared, barrier: Address { block_rank, ..barrier } };
            trace::when(place.guard.node(), || trace::emit(Op::Copy(op)));
        });
    }

    /// Adds to every element that is not masked.
    #[track_caller]
    pub(crate) fn add_atomically(&self, elements: &[Node], atomicity: Atomicity) {
        let has = |feature| trace::arch().has(feature);
        let widest = match self.ty {
            DType::F32 | DType::F16 | DType::BF16 if has(Feature::VectorAtomics) && self.as_global().is_some() => {
                (MAX_VECTOR_BITS / self.ty.bits()) as usize
            }
            DType::F16 => 2,
            DType::BF16 if has(Feature::Bf16Arithmetic) => 2,
            _ => 1,
        };
        let (proven, add) = (self.vector_len(&self.layout), |len| self.add_runs(len, elements, atomicity));
        match self.hoped_vector_len().filter(|_| proven < widest) {
            Some(hoped) => self.with_tested_runs(hoped.min(widest), add),
            None => add(proven.min(widest)),
        }
    }

    #[track_caller]
    fn add_runs(&self, len: usize, elements: &[Node], atomicity: Atomicity) {
        let (ty, mut locator) = (self.ty, self.locator());
        for run in self.runs(len) {
            // A broadcast view names one element several times, and every term counts.
            let sum = |lane| {
                let terms = run.members.iter().filter(|member| member.1 == lane).map(|member| elements[member.0]);
                terms.reduce(|sum, term| trace::pure(Scalar::Add, ty, &[sum, term]))
            };
            let values = ids(&pack_words(ty, &(0..len).filter_map(sum).collect::<Vec<_>>()));
            let access = self.access(&locator.place(&run.step), Some(atomicity));
            trace::emit(Op::Memory(match len {
                1 => MemoryOp::Atomic { op: Atomic::Add, result: trace::result(ty).id(), operand: values[0], access },
                _ => MemoryOp::AddVector { ty, values, access },
            }));
        }
    }

    #[track_caller]
    pub(crate) fn access(&self, place: &Place, atomicity: Option<Atomicity>) -> Access {
        let guard = (place.guard.as_constant() != Some(true)).then(|| place.guard.node().id());
        Access { address: place.address, guard, atomicity, cache: self.cache }
    }

    /// Loads as many values as `fill` has, of their type.
    #[track_caller]
    pub(crate) fn load_words(&self, access: Access, fill: &[Node]) -> Vec<Node> {
        let words: Vec<_> = fill.iter().map(|word| trace::result(word.ty())).collect();
        let fill = if access.guard.is_some() { ids(fill) } else { Default::default() };
        trace::emit(Op::Memory(MemoryOp::Load { results: ids(&words), access, fill }));
        words
    }

    #[track_caller]
    fn load_run(&self, place: &Place, len: usize, fill: Node) -> Vec<Node> {
        let bits = self.ty.bits();
        if !bits.is_power_of_two() || len as u32 * bits < 8 {
            return self.load_bit_fields(place, len, fill);
        }
        let words = self.load_words(self.access(place, None), &pack_words(self.ty, &vec![fill; len]));
        unpack_words(self.ty, &words)
    }

    /// Loads a run that need not start or end with a byte.
    #[track_caller]
    fn load_bit_fields(&self, place: &Place, len: usize, fill: Node) -> Vec<Node> {
        let (bits, zero) = (self.ty.bits(), [trace::constant(DType::U8, 0)]);
        let end = place.first_bit + len as u32 * bits;
        let mut window = Val::from(0u32);
        for byte in 0..(end.node().facts().max as u32).div_ceil(8) {
            let place = byte_of(place, byte, place.guard & end.gt(8 * byte));
            let loaded = Val::<u8>::from_node(self.load_words(self.access(&place, None), &zero)[0]);
            window |= loaded.cast::<u32>() << (8 * byte);
        }
        let field = |lane| field_from_bits(self.ty, window >> (place.first_bit + lane * bits));
        (0..len as u32)
            .map(|lane| trace::pure(Scalar::Select, self.ty, &[place.guard.node(), field(lane), fill]))
            .collect()
    }

    #[track_caller]
    fn store_bytes(&self, place: &Place, lanes: &[Node]) {
        let bits = self.ty.bits();
        let window = (0..).zip(lanes).fold(Val::from(0u32), |all, (lane, &x)| all | field_to_bits(x) << (lane * bits));
        for byte in 0..lanes.len() as u32 * bits / 8 {
            let values = ids(&[(window >> (8 * byte)).cast::<u8>().node()]);
            let access = self.access(&byte_of(place, byte, place.guard), None);
            trace::emit(Op::Memory(MemoryOp::Store { values, access }));
        }
    }
}

fn byte_of(place: &Place, byte: u32, guard: Val<bool>) -> Place {
    let displacement_bytes = place.address.displacement_bytes + u64::from(byte);
    Place { address: Address { displacement_bytes, ..place.address }, guard, first_bit: place.first_bit }
}

/// Narrow elements as the 32-bit words, or the one smaller word, that they fill.
#[track_caller]
pub(crate) fn pack_words(ty: DType, elements: &[Node]) -> Vec<Node> {
    if ty.bits() >= 32 || elements.len() == 1 {
        return elements.to_vec();
    }
    let per_word = elements.len().min(32 / ty.bits() as usize);
    let word = super::registers::unsigned(per_word as u32 * ty.bits());
    elements.chunks(per_word).map(|fields| trace::pure(Scalar::Pack, word, fields)).collect()
}

#[track_caller]
pub(crate) fn unpack_words(ty: DType, words: &[Node]) -> Vec<Node> {
    let fields = |&word: &Node| {
        let field = move |n| if word.ty() == ty { word } else { trace::pure(Scalar::Extract(n as u8), ty, &[word]) };
        (0..word.ty().bits() / ty.bits()).map(field)
    };
    words.iter().flat_map(fields).collect()
}
