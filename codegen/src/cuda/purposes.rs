//! Names for the values that no Rust variable held: by what they are, or else by what they are for.

use super::names::{TEMPORARY, qualified};
use crate::ir::{
    self, Access, Address, BulkGlobal, CopyOp, DType, Def, Input, Kernel, MatrixOp, Memory, MemoryOp, Mention, Op,
    RegistersId, Scalar, Statement, SyncOp, TmemOp, ValueId, WarpOp, WgmmaA,
};

/// A name, as a thing and what the value is of it.
type Stem = (Option<&'static str>, &'static str);

pub struct Purposes<'a> {
    kernel: &'a Kernel,
    stems: Vec<Option<Stem>>,
    /// For each array of registers, the first named value that is read from it.
    readers: Vec<Option<&'static str>>,
}

const AXES: [&str; 5] = ["coord0", "coord1", "coord2", "coord3", "coord4"];
/// These say too little with no thing before them.
const VAGUE: [&str; 4] = ["term", "test", "next", "value"];

pub fn name_of(kernel: &Kernel, memory: Memory) -> &'static str {
    match memory {
        Memory::Global(buffer) => kernel[buffer].name,
        Memory::Shared(piece) => kernel[piece].name.unwrap_or("shared"),
    }
}

pub fn name_of_bulk(kernel: &Kernel, global: &BulkGlobal) -> &'static str {
    match global {
        BulkGlobal::Tensor { map, .. } => kernel[kernel[*map].buffer].name,
        BulkGlobal::Bytes { address, .. } => name_of(kernel, address.memory),
    }
}

impl<'a> Purposes<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        let (stems, readers) = (vec![None; kernel.values.len()], vec![None; kernel.registers.len()]);
        let mut this = Purposes { kernel, stems, readers };
        (0..kernel.values.len()).for_each(|index| this.stems[index] = this.by_definition(ValueId(index as u32)));
        ir::walk(&kernel.body, &mut |statement| this.by_use(statement));
        // What is left is a step towards a later value.
        for (index, value) in kernel.values.iter().enumerate().rev() {
            let Some((thing, what)) = value.name.map(|name| (Some(name), "term")).or(this.stems[index]) else {
                continue;
            };
            for &operand in value.def.operands() {
                let what = match what {
                    _ if kernel[operand].ty == DType::Bool && value.ty != DType::Bool => "test",
                    "next" if is_count_of_test(kernel, operand) => "step",
                    _ => what,
                };
                this.give(operand, (thing, what));
            }
        }
        this
    }

    pub fn stem(&self, value: ValueId) -> String {
        self.stems[value.index()].map_or(TEMPORARY.into(), |(thing, what)| qualified(thing, what))
    }

    pub fn registers_stem(&self, id: RegistersId) -> String {
        match (self.kernel[id].name, self.kernel[id].len, self.readers[id.index()]) {
            (Some(name), ..) => qualified(self.kernel[id].owner, name),
            (None, 1, Some(reader)) => format!("{reader}_var"),
            (None, 1, None) => "var".into(),
            _ => "fragment".into(),
        }
    }

    /// The first purpose holds. A value that is the same to two things is named for neither.
    fn give(&mut self, value: ValueId, (thing, what): Stem) {
        let first = self.stems[value.index()].get_or_insert((thing, what));
        if first.1 == what && first.0 != thing && !VAGUE.contains(&what) {
            first.0 = None;
        }
    }

    fn by_definition(&self, value: ValueId) -> Option<Stem> {
        let Def::Pure(op, operands) = &self.kernel[value].def else { return None };
        let &[of, by] = &operands[..] else { return None };
        let (Def::Const(by), cluster) = (&self.kernel[by].def, u64::from(self.kernel.launch.cluster)) else {
            return None;
        };
        let name = match (&self.kernel[of].def, self.stems[of.index()], op, *by) {
            (Def::Input(Input::Thread), _, Scalar::Rem, 32) => "lane",
            (Def::Input(Input::Thread), _, Scalar::Div, 32) => "warp",
            (Def::Input(Input::Thread), _, Scalar::Rem, 128) => "thread_in_warpgroup",
            (Def::Input(Input::Thread), _, Scalar::Div, 128) => "warpgroup",
            (Def::Input(Input::Block), _, Scalar::Rem, size) if size == cluster => "rank",
            (Def::Input(Input::Block), _, Scalar::Div, size) if size == cluster => "cluster",
            (_, Some((None, "thread_in_warpgroup")), Scalar::Lt, 32) => "is_first_warp",
            (_, Some((None, "thread_in_warpgroup")), Scalar::Div, 32) => "warp_in_warpgroup",
            _ => return None,
        };
        Some((None, name))
    }

    fn address(&mut self, address: &Address) -> Option<&'static str> {
        let name = Some(name_of(self.kernel, address.memory));
        self.give(address.offset, (name, "offset"));
        address.block_rank.into_iter().for_each(|rank| self.give(rank, (name, "rank")));
        name
    }

    fn access<'v>(&mut self, access: &Access, values: impl IntoIterator<Item = &'v ValueId>) {
        let name = self.address(&access.address);
        access.guard.into_iter().for_each(|guard| self.give(guard, (name, "mask")));
        self.give_all(values, (name, "value"));
    }

    fn bulk(&mut self, global: &BulkGlobal) {
        let name = Some(name_of_bulk(self.kernel, global));
        match global {
            BulkGlobal::Tensor { coordinates, .. } => {
                coordinates.iter().zip(AXES).for_each(|(&value, axis)| self.give(value, (name, axis)));
            }
            BulkGlobal::Bytes { address, bytes } => {
                self.address(address);
                self.give(*bytes, (name, "bytes"));
            }
        }
    }

    fn give_all<'v>(&mut self, values: impl IntoIterator<Item = &'v ValueId>, stem: Stem) {
        values.into_iter().for_each(|&value| self.give(value, stem));
    }

    fn by_use(&mut self, statement: &Statement) {
        let kernel = self.kernel;
        match &statement.op {
            Op::Read { result: value, register, .. } => {
                let reader = &mut self.readers[register.array.index()];
                *reader = reader.or(kernel[*value].name);
                self.give(*value, (kernel[register.array].name, "value"));
            }
            Op::Write { register, value } => self.give(*value, (kernel[register.array].name, "next")),
            Op::If { condition, then, .. } => self.give(*condition, (None, deed_of(then))),
            Op::For { index, start, end, step, .. } => {
                let name = kernel[*index].name.or(Some("i"));
                [(start, "start"), (end, "end"), (step, "stride")]
                    .into_iter()
                    .for_each(|(&value, what)| self.give(value, (name, what)));
            }
            Op::Assume { result, value } => {
                let sources = std::iter::successors(Some(*value), |&it| kernel[it].def.operands().first().copied());
                let part = sources
                    .take(4)
                    .find_map(|it| self.stems[it.index()].filter(|it| matches!(it, (None, "warp" | "warpgroup"))));
                let named = kernel[*value].name.map(|name| (Some(name), "index"));
                let stem = named.or(part.map(|(_, unit)| (Some(unit), "in_role"))).or(self.stems[value.index()]);
                stem.into_iter().for_each(|stem| self.give(*result, stem));
            }
            Op::Memory(MemoryOp::Load { results: values, access, .. } | MemoryOp::Store { values, access })
            | Op::Memory(MemoryOp::AddVector { values, access, .. }) => self.access(access, values),
            Op::Memory(MemoryOp::Atomic { operand, access, .. }) => self.access(access, [operand]),
            Op::Warp(WarpOp::Shuffle { result, value, lane, .. }) => {
                let own = self
                    .by_definition(*value)
                    .or_else(|| kernel[*value].def.operands().first().and_then(|&it| self.by_definition(it)));
                let is_index = own.is_some() && matches!(kernel[*value].def, Def::Pure(Scalar::Cast | Scalar::Div, _));
                self.give(*result, own.filter(|_| is_index).unwrap_or((kernel[*value].name, "shuffled")));
                self.give(*value, (None, "sent"));
                self.give(*lane, (None, "source_lane"));
            }
            Op::Warp(WarpOp::Ballot { predicate, .. }) => self.give(*predicate, (None, "vote")),
            Op::Sync(SyncOp::Named { id, .. }) => self.give(*id, (None, "barrier")),
            Op::Sync(SyncOp::MbarrierWait { barrier, parity, .. }) => {
                let name = self.address(barrier);
                self.give(*parity, (name, "parity"));
            }
            Op::Sync(SyncOp::MbarrierArrive { barrier, expect_bytes, .. }) => {
                self.address(barrier);
                self.give_all(expect_bytes, (None, "expected_bytes"));
            }
            Op::Copy(CopyOp::Async { shared, global, source_bytes, .. }) => {
                self.address(shared);
                let name = self.address(global);
                self.give_all(source_bytes, (name, "bytes"));
            }
            Op::Copy(CopyOp::BulkLoad { shared, global, multicast, .. }) => {
                self.address(shared);
                self.bulk(global);
                self.give_all(multicast, (None, "multicast_mask"));
            }
            Op::Copy(CopyOp::BulkStore { shared, global, .. }) => {
                self.address(shared);
                self.bulk(global);
            }
            Op::Copy(CopyOp::BulkPrefetch(global)) => self.bulk(global),
            Op::Matrix(MatrixOp::Load { row, .. }) => _ = self.address(row),
            Op::Matrix(MatrixOp::Store { row, values, .. }) => {
                let name = self.address(row);
                self.give_all(values, (name, "value"));
            }
            Op::Matrix(MatrixOp::Mma(mma)) => {
                self.give_all(&mma.a, (None, "a_fragment"));
                self.give_all(&mma.b, (None, "b_fragment"));
                self.give_all(&mma.c, (None, "addend"));
            }
            Op::Matrix(MatrixOp::Wgmma(wgmma)) => {
                if let WgmmaA::Descriptor(a) = wgmma.a {
                    self.give(a, (Some("a"), "descriptor"));
                }
                self.give(wgmma.b, (Some("b"), "descriptor"));
                self.give(wgmma.accumulate, (None, "accumulates"));
            }
            Op::Tmem(TmemOp::Mma(mma)) => {
                self.give(mma.a, (Some("a"), "descriptor"));
                self.give(mma.b, (Some("b"), "descriptor"));
                self.give(mma.accumulator, (None, "tmem_address"));
                self.give(mma.accumulate, (None, "accumulates"));
            }
            Op::Tmem(TmemOp::Load { address, .. } | TmemOp::Store { address, .. }) => {
                self.give(*address, (None, "tmem_address"))
            }
            _ => {}
        }
    }
}

fn is_count_of_test(kernel: &Kernel, value: ValueId) -> bool {
    matches!(&kernel[value].def, Def::Pure(Scalar::Cast, operands) if kernel[operands[0]].ty == DType::Bool)
}

/// What a branch's condition lets happen first.
fn deed_of(block: &[Statement]) -> &'static str {
    let deed = |statement: &Statement| match &statement.op {
        Op::Break(_) | Op::Return => Some("is_done"),
        Op::Continue(_) => Some("skips"),
        Op::Check { .. } => Some("fails"),
        Op::Sync(SyncOp::MbarrierArrive { .. }) => Some("arrives"),
        Op::Copy(_) | Op::Tmem(TmemOp::Mma(_)) => Some("issues"),
        Op::Memory(MemoryOp::Load { .. }) => Some("loads"),
        Op::Memory(_) => Some("stores"),
        op => {
            let mut assigns = false;
            op.mentions(&mut |mention| assigns |= matches!(mention, Mention::Writes(_)));
            assigns.then_some("updates")
        }
    };
    block.iter().find_map(deed).unwrap_or("enters")
}
