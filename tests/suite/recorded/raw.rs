//! Single IR statements on raw bytes. The probes use these so that no layout stands between them and the instruction.

use warploom::__private::ir::{self, Access, Address, BufferId, Memory, MemoryOp, Op, SharedId, Spaces, SyncOp};
use warploom::__private::trace::{self, Node};
use warploom::DType;
use warploom::prelude::*;

pub const INPUT: Memory = Memory::Global(BufferId(0));
pub const OUTPUT: Memory = Memory::Global(BufferId(1));
/// The kernel's first piece of shared memory.
pub const SHARED: Memory = Memory::Shared(SharedId(0));

pub fn word(value: u32) -> Val<u32> {
    value.into()
}

pub fn id<T: Element>(value: Val<T>) -> ir::ValueId {
    value.node().id()
}

pub fn ids(values: &[Node]) -> ir::Operands {
    values.iter().map(|value| value.id()).collect()
}

pub fn results(count: usize, ty: DType) -> Vec<Node> {
    (0..count).map(|_| trace::result(ty)).collect()
}

pub fn at(memory: Memory, byte: Val<u32>) -> Address {
    Address { memory, offset: id(byte), unit_bytes: 1, displacement_bytes: 0, block_rank: None }
}

fn access(memory: Memory, byte: Val<u32>) -> Access {
    Access { address: at(memory, byte), guard: None, atomicity: None, cache: ir::CacheHint::Normal }
}

pub fn load_vector(memory: Memory, byte: Val<u32>, count: usize, ty: DType) -> Vec<Node> {
    let loaded = results(count, ty);
    trace::emit(Op::Memory(MemoryOp::Load { results: ids(&loaded), access: access(memory, byte), fill: ids(&[]) }));
    loaded
}

pub fn load<T: Element>(memory: Memory, byte: Val<u32>) -> Val<T> {
    Val::from_node(load_vector(memory, byte, 1, T::DTYPE)[0])
}

pub fn store(memory: Memory, byte: Val<u32>, values: &[Node]) {
    trace::emit(Op::Memory(MemoryOp::Store { values: ids(values), access: access(memory, byte) }));
}

/// The threads of a probe's block, with the first piece of shared memory declared.
#[derive(Clone, Copy)]
pub struct RawGroup {
    pub thread: Val<u32>,
    size: u32,
}

impl RawGroup {
    pub fn new(size: u32, shared_bytes: u32) -> Self {
        let thread = instr::thread_index(size as usize).cast();
        smem::<u32>(Layout::row_major(shared_bytes as usize / 4));
        RawGroup { thread, size }
    }

    /// Copies `bytes` between two places, each a memory and a byte in it.
    pub fn copy(self, from: (Memory, Val<u32>), to: (Memory, Val<u32>), bytes: u32) {
        trace::count(trace::label(), [self.thread * 4, word(bytes), word(self.size * 4)].map(Val::node), |byte| {
            let byte = Val::<u32>::from_node(byte);
            store(to.0, to.1 + byte, &[load::<u32>(from.0, from.1 + byte).node()]);
        });
    }

    /// Makes shared memory what the input holds from its start, for every kind of instruction.
    pub fn fill(self, bytes: u32) {
        self.copy((INPUT, word(0)), (SHARED, word(0)), bytes);
        trace::emit(Op::Memory(MemoryOp::ProxyFence(Spaces::Shared)));
        self.sync();
    }

    pub fn sync(self) {
        trace::emit(Op::Sync(SyncOp::Block));
    }

    /// This thread's word in a row of the input that has one for each thread.
    pub fn own_word(self, start_bytes: u32, row: u32) -> Val<u32> {
        load(INPUT, self.thread * 4 + (start_bytes + row * self.size * 4))
    }

    /// Writes each value as a row of the output.
    pub fn output(self, values: &[Node]) {
        for (&value, row) in values.iter().zip(0..) {
            store(OUTPUT, self.thread * 4 + row * self.size * 4, &[value]);
        }
    }

    pub fn once(self, body: impl FnOnce()) {
        RawGroup::first(self.thread, body);
    }

    /// Runs `body` where `index` is zero.
    pub fn first(index: Val<u32>, body: impl FnOnce()) {
        trace::when(trace::pure(ir::Scalar::Eq, DType::Bool, &[index.node(), word(0).node()]), body);
    }
}
