//! Probes of `cp.async`, bulk copies and TMA. Each shows all the memory that its copy could have touched.

use warploom::__private::ir::{self, BufferId, BulkGlobal, CacheHint, CopyOp, Memory, Op, SharedId, SyncOp};
use warploom::__private::trace;
use warploom::DType;
use warploom::prelude::*;

use super::case::{self, Agreement, Case, elements, noise};
use super::raw::{self, INPUT, OUTPUT, RawGroup, SHARED, id, word};

const SHARED_BYTES: u32 = 4096;
/// The tensor has rows of 256 bytes, in planes of 16 rows. The input goes on with where the box goes and comes from.
const TENSOR_BYTES: u32 = 3 * 16 * 256;

/// Boxes of 8 rows in 2 planes, of a tensor of 2 or 3 modes whose rows end off a multiple of 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Boxes {
    ty: DType,
    rank: usize,
    swizzle_bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Async {
        bytes: u32,
    },
    /// With no boxes, a run of bytes.
    Load {
        boxes: Option<Boxes>,
        multicast: bool,
    },
    Store {
        boxes: Option<Boxes>,
        add: bool,
    },
}

fn emit(op: CopyOp) {
    trace::emit(Op::Copy(op));
}

fn sync(op: SyncOp) {
    trace::emit(Op::Sync(op));
}

fn argument<T: Element>(index: u32) -> Val<T> {
    raw::load(INPUT, word(TENSOR_BYTES + 4 * index))
}

/// The global side of a copy, and its bytes.
fn global(boxes: Option<Boxes>, buffer: BufferId) -> (BulkGlobal, u32) {
    let Some(Boxes { ty, rank, swizzle_bytes }) = boxes else {
        return (BulkGlobal::Bytes { address: raw::at(Memory::Global(buffer), word(48)), bytes: id(word(208)) }, 208);
    };
    let (size, row_bytes) = (ty.bits() / 8, if swizzle_bytes == 0 { 48 } else { swizzle_bytes });
    let constants = |values: &[u32]| values.iter().map(|&value| id(Val::from(u64::from(value)))).collect();
    let map = ir::TensorMap {
        buffer,
        ty,
        offset_bytes: id(Val::from(0u64)),
        extents: constants(&[200 / size, 13, 3][..rank]),
        stride_bytes: constants(&[256, 16 * 256][..rank - 1]),
        box_extents: [row_bytes / size, 8, 2][..rank].to_vec(),
        swizzle_bytes,
        is_stored_to: buffer.0 == 1,
    };
    let coordinates = (1..=rank as u32).map(|mode| id(argument::<i32>(mode))).collect();
    (BulkGlobal::Tensor { map: trace::tensor_map(map), coordinates }, row_bytes * 8 * (rank as u32 - 1))
}

impl Instruction {
    pub fn emit(self) {
        let (group, cache) = (RawGroup::new(32, SHARED_BYTES), CacheHint::Normal);
        group.fill(SHARED_BYTES);
        let (shared, mut result) = (raw::at(SHARED, argument(0)), word(0));
        match self {
            Instruction::Async { bytes } => {
                let (shared, global) = (raw::at(SHARED, group.thread * 32), raw::at(INPUT, group.thread * 48 + 4096));
                emit(CopyOp::Async {
                    shared,
                    global,
                    bytes,
                    source_bytes: Some(id(group.thread % (bytes + 1))),
                    cache,
                });
                emit(CopyOp::AsyncCommit);
                emit(CopyOp::AsyncWait { pending: 0 });
                group.sync();
            }
            Instruction::Load { boxes, multicast } => {
                let rank = instr::cluster_rank(if multicast { 2 } else { 1 }).cast::<u32>();
                instr::Mbarriers::new(1);
                let (barrier, (global, bytes)) =
                    (raw::at(Memory::Shared(SharedId(1)), word(0)), global(boxes, BufferId(0)));
                group.once(|| {
                    sync(SyncOp::MbarrierInit { barrier, arrivals: 1 });
                    sync(SyncOp::MbarrierInitFence);
                    sync(SyncOp::MbarrierArrive {
                        barrier,
                        expect_bytes: Some(id(word(bytes))),
                        scope: ir::Scope::Block,
                    });
                });
                let meet = || [SyncOp::ClusterArrive { release: true }, SyncOp::ClusterWait].map(sync);
                meet();
                let multicast = multicast.then(|| id(Val::from(3u16)));
                RawGroup::first(group.thread + rank, || {
                    emit(CopyOp::BulkLoad { shared, global, barrier, multicast, cache })
                });
                sync(SyncOp::MbarrierWait { barrier, parity: id(word(0)), scope: ir::Scope::Block });
                meet();
                result = rank * SHARED_BYTES;
            }
            Instruction::Store { boxes, add } => {
                return group.once(|| {
                    emit(CopyOp::BulkStore { global: global(boxes, BufferId(1)).0, shared, add, cache });
                    emit(CopyOp::BulkCommit);
                    emit(CopyOp::BulkWait { pending: 0, reads_only: false });
                });
            }
        }
        group.copy((SHARED, word(0)), (OUTPUT, result), SHARED_BYTES);
    }

    fn case(self, name: String, ty: DType, shared_start: i32, corner: [i32; 3]) -> Case {
        let words = TENSOR_BYTES as usize / 4;
        let data = |seed: &str| match ty.is_float() {
            true => elements(seed, words, ty, |byte| f64::from(byte) * 0.37 - 40.0),
            false => noise(seed, words),
        };
        let mut input = data(&name);
        input.extend([shared_start, corner[0] * 8 / ty.bits() as i32, corner[1], corner[2]].map(|value| value as u32));
        Case {
            name,
            instruction: case::Instruction::Copy(self),
            input,
            output: data("output"),
            agreement: Agreement::Bits,
        }
    }
}

pub fn cases() -> Vec<Case> {
    use DType::{BF16, F16, F32, U8, U32};
    let plain = |name: &str, instruction: Instruction| instruction.case(name.into(), U32, 80, [0; 3]);
    let mut cases =
        Vec::from([4, 8, 16].map(|bytes| plain(&format!("cp.async {bytes}"), Instruction::Async { bytes })));
    cases.push(plain("bulk load", Instruction::Load { boxes: None, multicast: false }));
    cases.push(plain("bulk multicast", Instruction::Load { boxes: None, multicast: true }));
    cases.push(plain("bulk store", Instruction::Store { boxes: None, add: false }));
    // Where the box starts in shared memory, and its corner with the innermost coordinate in bytes.
    let places =
        [("inside", 0, [16, 2, 1]), ("past the end", 384, [176, 9, 2]), ("before the start", 1024, [-16, -3, -1])];
    for (swizzle_bytes, ty, sum) in [(0, F32, F32), (32, U8, U32), (64, F16, F16), (128, BF16, BF16)] {
        let boxes = |ty, rank| Some(Boxes { ty, rank, swizzle_bytes });
        let kinds = [
            ("load 2d", ty, Instruction::Load { boxes: boxes(ty, 2), multicast: false }, 3),
            ("multicast 3d", ty, Instruction::Load { boxes: boxes(ty, 3), multicast: true }, 3),
            ("store 3d", ty, Instruction::Store { boxes: boxes(ty, 3), add: false }, 2),
            ("add 2d", sum, Instruction::Store { boxes: boxes(sum, 2), add: true }, 2),
        ];
        for (kind, ty, instruction, count) in kinds {
            cases.extend(places[..count].iter().map(|&(place, start, corner)| {
                instruction.case(format!("tma {kind} {ty} swizzle {swizzle_bytes} {place}"), ty, start, corner)
            }));
        }
    }
    cases
}
