//! Every form of every instruction in the IR compiles, for each architecture that has it.

use std::sync::atomic::Ordering::*;

use warploom_codegen::ir::DType::*;
use warploom_codegen::ir::*;
use warploom_codegen::{Arch, Feature, trace};

use super::{GLOBAL, SHARED, at, compile, keep, loaded, tensor_map, traced};

const CACHES: [CacheHint; 3] = [CacheHint::Normal, CacheHint::Streaming, CacheHint::Keep];

fn several(count: usize, value: impl Fn() -> ValueId) -> Operands {
    (0..count).map(|_| value()).collect()
}

/// Emits the statement that defines `count` values, and stores them.
fn defining(ty: DType, count: usize, op: impl FnOnce(Operands) -> Op) {
    let results = several(count, || trace::result(ty).id());
    trace::emit(op(results.clone()));
    results.into_iter().for_each(keep);
}

fn remote(address: Address) -> Address {
    Address { block_rank: Some(loaded(U32)), ..address }
}

fn places(arch: Arch) -> Vec<Address> {
    [at(GLOBAL), at(SHARED)].into_iter().chain(arch.has(Feature::Clusters).then(|| remote(at(SHARED)))).collect()
}

fn loads_and_stores(arch: Arch) {
    let guards = [None, Some(loaded(Bool))];
    let shapes = [(Bool, 4), (I8, 2), (U8, 1), (BF16, 4), (I16, 1), (F32, 4), (U32, 2), (I64, 2), (F64, 1), (E4M3, 4)];
    for (address, turn) in places(arch).into_iter().zip(0..) {
        for ((ty, count), guard) in shapes.into_iter().zip(guards.into_iter().cycle().skip(turn)) {
            for cache in CACHES {
                let access = Access { address, guard, atomicity: None, cache };
                let fill = several(if guard.is_some() { count } else { 0 }, || loaded(ty));
                defining(ty, count, |results| Op::Memory(MemoryOp::Load { results, access: access.clone(), fill }));
                trace::emit(Op::Memory(MemoryOp::Store { values: several(count, || loaded(ty)), access }));
            }
        }
    }
}

fn atomics(arch: Arch) {
    let mut scopes = [Scope::Block, Scope::Cluster, Scope::Device, Scope::System].into_iter().cycle();
    let mut orderings = [Relaxed, Acquire, Release, AcqRel, Relaxed].into_iter().cycle();
    for address in places(arch) {
        let mut access = |ordering, guard| {
            let atomicity = scopes.next().map(|scope| Atomicity { ordering, scope });
            Access { address, guard, atomicity, cache: CacheHint::Normal }
        };
        for ty in [U32, I32, U64, I64, F16, BF16, F32, F64] {
            use Atomic::*;
            let (operand, all) = (loaded(ty), [Add, Min, Max, And, Or, Xor, Swap, CompareAndSwap(loaded(ty))]);
            for (&op, ordering) in all[..if ty.is_float() { 3 } else { 8 }].iter().zip(&mut orderings) {
                let (used, unused) = (access(ordering, Some(loaded(Bool))), access(ordering, None));
                defining(ty, 1, |old| Op::Memory(MemoryOp::Atomic { op, result: old[0], operand, access: used }));
                let result = trace::result(ty).id();
                trace::emit(Op::Memory(MemoryOp::Atomic { op, result, operand, access: unused }));
            }
            let is_vector = arch.has(Feature::VectorAtomics) && address.memory == GLOBAL;
            let is_pair = ty == F16 || ty == BF16 && arch.has(Feature::Bf16Arithmetic);
            for len in [1, 2, 4] {
                if if len == 1 { is_pair } else { is_vector && (is_pair || ty == F32) } {
                    let values = several(len, || loaded(if is_pair { U32 } else { ty }));
                    trace::emit(Op::Memory(MemoryOp::AddVector { ty, values, access: access(Relaxed, None) }));
                }
            }
            let fill = Operands::new();
            defining(ty, 1, |results| Op::Memory(MemoryOp::Load { results, access: access(Acquire, None), fill }));
            trace::emit(Op::Memory(MemoryOp::Store { values: several(1, || operand), access: access(Release, None) }));
        }
    }
    for (ordering, scope) in [Acquire, Release, AcqRel, SeqCst].into_iter().zip(scopes) {
        trace::emit(Op::Memory(MemoryOp::Fence(Atomicity { ordering, scope })));
    }
}

fn exchanges_and_barriers(arch: Arch) {
    for (mode, ty) in [(Shuffle::Index, U32), (Shuffle::Xor, F32), (Shuffle::Up, I32), (Shuffle::Down, TF32)] {
        let (value, lane) = (loaded(ty), loaded(U32));
        defining(ty, 1, |result| Op::Warp(WarpOp::Shuffle { mode, result: result[0], value, lane }));
    }
    let (predicate, barrier, word) = (loaded(Bool), at(SHARED), loaded(U32));
    defining(U32, 1, |result| Op::Warp(WarpOp::Ballot { result: result[0], predicate }));
    defining(Bool, 1, |result| Op::Warp(WarpOp::Elect { result: result[0] }));
    trace::emit(Op::Warp(WarpOp::Sync));

    let mut ops = vec![
        SyncOp::Block,
        SyncOp::Named { id: word, threads: 64, wait: true },
        SyncOp::Named { id: word, threads: 128, wait: false },
        SyncOp::MbarrierInit { barrier, arrivals: 3 },
        SyncOp::MbarrierInitFence,
        SyncOp::MbarrierArrive { barrier, expect_bytes: None, scope: Scope::Block },
        SyncOp::MbarrierWait { barrier, parity: word, scope: Scope::Block },
        SyncOp::MbarrierWait { barrier, parity: word, scope: Scope::Block },
        SyncOp::WaitForPreviousKernel,
        SyncOp::ReleaseNextKernel,
        SyncOp::Sleep { nanoseconds: 20 },
    ];
    if arch.has(Feature::Clusters) {
        ops.extend(
            [true, false].into_iter().flat_map(|release| [SyncOp::ClusterArrive { release }, SyncOp::ClusterWait]),
        );
        ops.push(SyncOp::MbarrierWait { barrier, parity: word, scope: Scope::Cluster });
        ops.extend([(40, false), (232, true)].map(|(count, increase)| SyncOp::SetRegisters { count, increase }));
        for barrier in [barrier, remote(barrier)] {
            ops.push(SyncOp::MbarrierExpect { barrier, bytes: word });
            for scope in [Scope::Block, Scope::Cluster] {
                ops.extend([None, Some(word)].map(|expect_bytes| SyncOp::MbarrierArrive {
                    barrier,
                    expect_bytes,
                    scope,
                }));
            }
        }
    }
    ops.into_iter().for_each(|op| trace::emit(Op::Sync(op)));
    for spaces in [Spaces::Shared, Spaces::Global, Spaces::Both] {
        trace::emit(Op::Memory(MemoryOp::ProxyFence(spaces)));
    }
}

fn copies(arch: Arch) {
    let (shared, global, barrier) = (at(SHARED), at(GLOBAL), at(SHARED));
    let mut ops = vec![CopyOp::AsyncCommit, CopyOp::AsyncWait { pending: 1 }];
    ops.extend([true, false].map(|counts| CopyOp::AsyncArrive { barrier, counts }));
    for (bytes, cache) in [4, 8, 16].into_iter().flat_map(|bytes| CACHES.map(|cache| (bytes, cache))) {
        ops.extend([None, Some(loaded(U32))].map(|source_bytes| CopyOp::Async {
            shared,
            global,
            bytes,
            source_bytes,
            cache,
        }));
    }
    if arch.has(Feature::Clusters) {
        let shared = Address { block_rank: Some(loaded(U32)), ..shared };
        ops.extend([1, 2, 4].map(|len| CopyOp::StoreAsync {
            values: several(len, || loaded(U32)),
            shared,
            barrier: shared,
        }));
    }
    if arch.has(Feature::Tma) {
        let boxes = (1..=5)
            .map(|rank| BulkGlobal::Tensor { map: tensor_map(rank), coordinates: several(rank, || loaded(I32)) });
        for global in boxes.chain([BulkGlobal::Bytes { address: global, bytes: loaded(U32) }]) {
            for (cache, special) in [
                (CacheHint::Normal, false),
                (CacheHint::Normal, true),
                (CacheHint::Streaming, false),
                (CacheHint::Keep, true),
            ] {
                let multicast = (special && arch.has(Feature::Multicast)).then(|| loaded(U16));
                let add = special && matches!(global, BulkGlobal::Tensor { .. });
                ops.push(CopyOp::BulkLoad { shared, global: global.clone(), barrier, multicast, cache });
                ops.push(CopyOp::BulkStore { global: global.clone(), shared, add, cache });
            }
        }
        ops.extend([CopyOp::BulkCommit, CopyOp::PrefetchTensorMap(tensor_map(1))]);
        ops.extend([true, false].map(|reads_only| CopyOp::BulkWait { pending: 0, reads_only }));
    }
    ops.into_iter().for_each(|op| trace::emit(Op::Copy(op)));
}

fn warp_matrices(arch: Arch) {
    for (count, transpose) in [(1, false), (2, true), (4, false), (4, true)] {
        let row = at(SHARED);
        defining(U32, count, |results| Op::Matrix(MatrixOp::Load { results, row, transpose }));
        if arch.has(Feature::Stmatrix) {
            trace::emit(Op::Matrix(MatrixOp::Store { values: several(count, || loaded(U32)), row, transpose }));
        }
    }
    for (feature, a_type, b_type, [a, b, sums]) in [
        (None, F16, F16, [2, 1, 4]),
        (None, U8, I8, [1, 1, 2]),
        (Some(Feature::WideMma), F16, F16, [4, 2, 4]),
        (Some(Feature::WideMma), I8, U8, [4, 2, 4]),
        (Some(Feature::Bf16Mma), BF16, BF16, [2, 1, 4]),
        (Some(Feature::Tf32Mma), TF32, TF32, [4, 2, 4]),
        (Some(Feature::Fp8Mma), E4M3, E5M2, [4, 2, 4]),
        (Some(Feature::SparseMma), F16, F16, [4, 4, 4]),
    ] {
        if feature.is_some_and(|feature| !arch.has(feature)) {
            continue;
        }
        let (k, sum) = (b as u32 * 128 / a_type.bits(), acc_type(a_type, b_type).unwrap());
        let sparsity = (feature == Some(Feature::SparseMma)).then(|| (loaded(U32), 1));
        let (a, b, c) = (several(a, || loaded(U32)), several(b, || loaded(U32)), several(sums, || loaded(sum)));
        defining(sum, sums, |d| Op::Matrix(MatrixOp::Mma(Box::new(Mma { k, a_type, b_type, a, b, c, d, sparsity }))));
    }
}

#[test]
fn every_instruction_compiles_for_the_architectures_that_have_it() {
    for arch in Arch::ALL.iter().copied() {
        for family in [exchanges_and_barriers, copies, warp_matrices] {
            compile(&traced(arch, || family(arch)));
        }
    }
    // Newer architectures add nothing to these, and they are slow to compile.
    for arch in [Arch::Sm75, Arch::Sm80, Arch::Sm90] {
        for family in [loads_and_stores, atomics] {
            assert_eq!(compile(&traced(arch, || family(arch))).stack_bytes, 0);
        }
    }
}

fn one_wgmma(n: u32, [a_type, b_type]: [DType; 2], variant: u32) {
    let [in_registers, is_sparse, is_scattered] = [1, 2, 4].map(|bit| variant & bit != 0);
    let ty = if a_type.is_float() { F32 } else { I32 };
    let (sums, words) = (trace::declare(Some("sums"), ty, n / 2), trace::declare(Some("words"), U32, 4));
    (0..n / 2).for_each(|index| sums.write(index, trace::constant(ty, 0)));
    (0..4).for_each(|index| words.write(index, super::loaded_node(U32)));
    let a = match in_registers {
        true => WgmmaA::Registers([0, 1, 2, 3].map(|index| words.register(index))),
        false => WgmmaA::Descriptor(loaded(U64)),
    };
    let wgmma = Wgmma {
        n,
        a_type,
        b_type,
        a,
        b: loaded(U64),
        transpose_a: a_type == F16 && !in_registers,
        transpose_b: a_type == BF16,
        accumulator: (0..n / 2).map(|index| sums.register(index ^ u32::from(is_scattered))).collect(),
        accumulate: loaded(Bool),
        sparsity: is_sparse.then(|| (words.register(0), 0)),
    };
    let wait = MatrixOp::WgmmaWait { pending: 0 };
    for op in [MatrixOp::WgmmaFence, MatrixOp::Wgmma(Box::new(wgmma)), MatrixOp::WgmmaCommit, wait] {
        trace::emit(Op::Matrix(op));
    }
    (0..n / 2).for_each(|index| keep(sums.read(index).id()));
}

#[test]
fn every_form_of_wgmma_compiles_and_is_not_serialised() {
    let types = [[F16, F16], [BF16, BF16], [TF32, TF32], [E4M3, E5M2], [I8, U8]];
    let small = types.into_iter().flat_map(|types| (0..5).map(move |variant| (16, types, variant)));
    for (n, types, variant) in small.chain([(256, [BF16, BF16], 0)]) {
        let report = compile(&traced(Arch::Sm90, || one_wgmma(n, types, variant)));
        assert!(!report.serialises_wgmma() && !report.spills(), "{types:?}, variant {variant}: {report}");
    }
}
