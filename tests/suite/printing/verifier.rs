//! Each rule of the IR, broken in a kernel that is otherwise sound.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{self, *};

use warploom::prelude::{Buffer, In, Out, Val, grid, kernel, threads};
use warploom_codegen::ir::DType::*;
use warploom_codegen::ir::{self, *};
use warploom_codegen::{Arch, trace};

use super::{GLOBAL, SHARED, tensor_map, traced};

thread_local!(static KERNEL: RefCell<Option<Kernel>> = const { RefCell::new(None) });

fn edit<R>(change: impl FnOnce(&mut Kernel) -> R) -> R {
    KERNEL.with_borrow_mut(|kernel| change(kernel.as_mut().unwrap()))
}

fn add(ty: DType, def: Def, facts: Facts) -> ValueId {
    edit(|kernel| {
        kernel.values.push(Value { ty, def, facts, name: None });
        ValueId(kernel.values.len() as u32 - 1)
    })
}

fn one(ty: DType) -> ValueId {
    add(ty, Def::Const(1), Facts::exactly(1))
}

fn ones(ty: DType, count: usize) -> Operands {
    (0..count).map(|_| one(ty)).collect()
}

fn result(ty: DType) -> ValueId {
    add(ty, Def::Statement, Facts::of_type(ty))
}

fn results(ty: DType, count: usize) -> Operands {
    (0..count).map(|_| result(ty)).collect()
}

fn block(ops: impl IntoIterator<Item = Op>) -> Block {
    ops.into_iter().map(|op| Statement { op, site: SiteId(0) }).collect()
}

fn emit(op: Op) {
    edit(|kernel| kernel.body.extend(block([op])));
}

fn undeclared(ty: DType, len: u32) -> Vec<Register> {
    edit(|kernel| {
        kernel.registers.push(ir::Registers { name: None, owner: None, ty, len });
        (0..len).map(|index| Register { array: RegistersId(kernel.registers.len() as u32 - 1), index }).collect()
    })
}

fn declared(ty: DType, len: u32) -> Vec<Register> {
    let registers = undeclared(ty, len);
    emit(Op::Declare(registers[0].array));
    registers
}

fn at(memory: Memory) -> Address {
    Address { memory, offset: one(U32), unit_bytes: 16, displacement_bytes: 0, block_rank: None }
}

fn access(memory: Memory, ordering: Option<Ordering>) -> Access {
    let atomicity = ordering.map(|ordering| Atomicity { ordering, scope: Scope::Device });
    Access { address: at(memory), guard: None, atomicity, cache: CacheHint::Normal }
}

fn using(value: ValueId) -> Op {
    Op::Print(vec![Printed::Value(value)])
}

/// Each case is what the error must say, and what to do to a sound kernel.
macro_rules! refused {
    ($arch:ident: $($words:literal => $damage:expr,)*) => {$(
        KERNEL.set(Some(traced(Arch::$arch, || {
            tensor_map(2);
            trace::emit(Op::Sync(SyncOp::Block));
        })));
        edit(|kernel| verify(kernel)).unwrap();
        _ = $damage;
        let error = edit(|kernel| verify(kernel)).expect_err($words).to_string();
        assert!(error.contains($words), "expected {:?} in {error}", $words);
    )*};
}

#[test]
fn values_have_the_types_of_their_operations() {
    let pure =
        |op, operands: &[DType], ty| add(ty, Def::Pure(op, operands.iter().map(|&ty| one(ty)).collect()), Facts::NONE);
    refused! { Sm90:
        "0x100, which is no u8" => add(U8, Def::Const(256), Facts::NONE),
        "0x2, which is no bool" => add(Bool, Def::Const(2), Facts::NONE),
        "before an operand of its own" => add(U32, Def::Pure(Scalar::Not, [ValueId(999)][..].into()), Facts::NONE),
        "Add of [U32, U64], which gives no u32" => pure(Scalar::Add, &[U32, U64], U32),
        "Add of [E4M3, E4M3]" => pure(Scalar::Add, &[E4M3, E4M3], E4M3),
        "Neg of []" => pure(Scalar::Neg, &[], I32),
        "MulAdd of [U32" => pure(Scalar::MulAdd, &[U32; 3], U32),
        "Xor of [F32" => pure(Scalar::Xor, &[F32; 2], F32),
        "Shl of [U64, U64]" => pure(Scalar::Shl, &[U64; 2], U64),
        "gives no u64" => pure(Scalar::CountOnes, &[U64], U64),
        "Lt of [F32, F32], which gives no f32" => pure(Scalar::Lt, &[F32; 2], F32),
        "Select of [U32" => pure(Scalar::Select, &[U32; 3], U32),
        "gives no bool" => pure(Scalar::Cast, &[U32], Bool),
        "Bitcast of [F16]" => pure(Scalar::Bitcast, &[F16], U32),
        "Pack of [U8, U8]" => pure(Scalar::Pack, &[U8; 2], U32),
        "Extract(2)" => pure(Scalar::Extract(2), &[U32], U16),
        "CastPair(E4M3)" => pure(Scalar::CastPair(E4M3), &[F32; 2], U32),
        "WidenPair" => pure(Scalar::WidenPair, &[U32], U32),
        "Paired(MulAdd" => pure(Scalar::Paired(Paired::MulAdd, F16), &[U32; 2], U32),
        "Math(Pow)" => pure(Scalar::Math(Math::Pow), &[F32], F32),
        "Approximate(Rcp)" => pure(Scalar::Approximate(Approximate::Rcp), &[F64], F64),
    }
}

#[test]
fn values_registers_and_labels_are_used_in_their_scopes() {
    let negated = |operand| add(Bool, Def::Pure(Scalar::Not, [operand][..].into()), Facts::NONE);
    let scope = |ops: Vec<Op>| Op::Scope { label: Label(9), body: block(ops) };
    let counted =
        |index, step| Op::For { label: Label(9), index, start: one(U32), end: one(U32), step, body: block([]) };
    refused! { Sm90:
        "is not in the kernel's tables" => emit(using(ValueId(999))),
        "r7 is not in the kernel's tables" => emit(Op::Declare(RegistersId(7))),
        "its failure is not in" => emit(Op::Check { ok: one(Bool), failure: FailureId(99) }),
        "used before it is defined" => emit(using(result(U32))),
        "used before it is defined" => emit(using(negated(one(Bool)))),
        "used before it is defined" => emit(Op::Let(negated(result(Bool)))),
        "used outside its block" => {
            let result = result(Bool);
            [scope(vec![Op::HasFailed { result }]), using(result)].map(emit)
        },
        "used outside its block" => {
            let index = result(U32);
            [counted(index, one(U32)), using(index)].map(emit)
        },
        "is defined twice" => [result(Bool); 2].map(|result| emit(Op::HasFailed { result })),
        "not a value that this statement can define" => emit(Op::HasFailed { result: one(Bool) }),
        "not a value that this statement can define" => emit(Op::Let(result(Bool))),
        "r0[0] is not declared here" => {
            let register = undeclared(U32, 1)[0];
            [scope(vec![Op::Declare(register.array)]), Op::Write { register, value: one(U32) }].map(emit)
        },
        "r0 is declared twice" => emit(Op::Declare(declared(U32, 1)[0].array)),
        "r0[2] is past the end" => emit(Op::Write { register: Register { index: 2, ..declared(U32, 2)[0] }, value: one(U32) }),
        "is f32, and must be u32" => emit(Op::Write { register: declared(U32, 1)[0], value: one(F32) }),
        "is u32, and must be bool" => emit(Op::If { condition: one(U32), then: block([]), otherwise: block([]) }),
        "is u32, and must be u64" => emit(Op::Assume { result: result(U64), value: one(U32) }),
        "a loop counts in f32" => emit(counted(result(F32), one(U32))),
        "the step may be zero" => emit(counted(result(U32), add(U32, Def::Const(0), Facts::exactly(0)))),
        "L9 is not around it" => [scope(vec![]), Op::Break(Label(9))].map(emit),
        "L9 is no loop around it" => emit(scope(vec![Op::Continue(Label(9))])),
        "no tentative statement" => emit(Op::Tentative(Tentative::Nothing)),
    }
}

#[test]
fn the_launch_fits_the_target() {
    refused! { Sm86:
        "a block has 2048 threads" => edit(|kernel| kernel.launch.threads = 2048),
        "too little shared memory" => edit(|kernel| kernel.launch.shared_bytes = 100 << 10),
        "ends past the launch's" => edit(|kernel| kernel.launch.shared_bytes -= 1),
        "lacks Feature::Clusters" => edit(|kernel| kernel.launch.cluster = 2),
        "lacks Feature::DependentLaunch" => edit(|kernel| kernel.launch.starts_early = true),
        "the host cannot compute" => {
            let thread = add(U64, Def::Input(Input::Thread), Facts::NONE);
            edit(|kernel| kernel.launch.blocks = thread)
        },
    }
}

fn store(values: Operands, access: Access) {
    emit(Op::Memory(MemoryOp::Store { values, access }));
}

fn add_vector(ty: DType, values: Operands, access: Access) {
    emit(Op::Memory(MemoryOp::AddVector { ty, values, access }));
}

fn copy_async(shared: Memory, global: Memory, bytes: u32) {
    let (shared, global) = (at(shared), at(global));
    emit(Op::Copy(CopyOp::Async { shared, global, bytes, source_bytes: None, cache: CacheHint::Normal }));
}

fn mma(ty: DType, [a, b, sums]: [usize; 3], change: impl FnOnce(&mut Mma)) {
    let (k, sum) = (b as u32 * 128 / ty.bits(), acc_type(ty, ty).unwrap());
    let (a, b, c, d) = (ones(U32, a), ones(U32, b), ones(sum, sums), results(sum, sums));
    let mut mma = Mma { k, a_type: ty, b_type: ty, a, b, c, d, sparsity: None };
    change(&mut mma);
    emit(Op::Matrix(MatrixOp::Mma(Box::new(mma))));
}

fn wgmma(change: impl FnOnce(&mut Wgmma)) {
    let mut wgmma = Wgmma {
        n: 8,
        a_type: TF32,
        b_type: TF32,
        a: WgmmaA::Descriptor(one(U64)),
        b: one(U64),
        transpose_a: false,
        transpose_b: false,
        accumulator: declared(F32, 4),
        accumulate: one(Bool),
        sparsity: None,
    };
    change(&mut wgmma);
    emit(Op::Matrix(MatrixOp::Wgmma(Box::new(wgmma))));
}

fn tmem_mma(kind: TmemKind, a: DType) {
    let mma = TmemMma { kind, accumulator: one(U32), a: one(a), b: one(U64), instruction: 0, accumulate: one(Bool) };
    emit(Op::Tmem(TmemOp::Mma(Box::new(mma))));
}

fn remote(memory: Memory) -> Address {
    Address { block_rank: Some(one(U32)), ..at(memory) }
}

fn sync(op: SyncOp) {
    emit(Op::Sync(op));
}

#[test]
fn instructions_take_operands_of_their_own_shapes() {
    let plain = |memory| access(memory, None);
    let atomic = |op, ty, ordering| {
        emit(Op::Memory(MemoryOp::Atomic {
            op,
            result: result(ty),
            operand: one(ty),
            access: access(GLOBAL, ordering),
        }))
    };
    let bulk_store =
        |global, add| emit(Op::Copy(CopyOp::BulkStore { global, shared: at(SHARED), add, cache: CacheHint::Normal }));
    let wait = |barrier, scope| sync(SyncOp::MbarrierWait { barrier, parity: one(U32), scope });
    refused! { Sm90:
        "1, 2 or 4 values, not 3" => store(ones(U32, 3), plain(GLOBAL)),
        "does not move 4 of u64" => store(ones(U64, 4), plain(GLOBAL)),
        "is f32, and must be u32" => store([one(U32), one(F32)][..].into(), plain(GLOBAL)),
        "is u32, and must be bool" => store(ones(U32, 1), Access { guard: Some(one(U32)), ..plain(GLOBAL) }),
        "must be unsigned" => store(ones(U32, 1), Access { address: Address { offset: one(I32), ..at(GLOBAL) }, ..plain(GLOBAL) }),
        "belongs to no block" => store(ones(U32, 1), Access { address: remote(GLOBAL), ..plain(GLOBAL) }),
        "only to be read" => (edit(|kernel| kernel.buffers[0].writable = false), store(ones(U32, 1), plain(GLOBAL))),
        "cannot be Acquire" => store(ones(U32, 1), access(GLOBAL, Some(Acquire))),
        "of 2 values cannot be Relaxed" => store(ones(U32, 2), access(GLOBAL, Some(Relaxed))),
        "1 values to fill with, and needs 0" =>
            emit(Op::Memory(MemoryOp::Load { results: results(U32, 1), access: plain(GLOBAL), fill: ones(U32, 1) })),
        "no such atomic of f32" => atomic(Atomic::Xor, F32, Some(Relaxed)),
        "needs its ordering" => atomic(Atomic::Add, F32, None),
        "no vector sum of u32" => add_vector(U32, ones(U32, 2), access(GLOBAL, Some(Relaxed))),
        "a vector sum is relaxed" => add_vector(F32, ones(F32, 2), access(GLOBAL, Some(Release))),
        "shared0 must be global" => add_vector(F32, ones(F32, 2), access(SHARED, Some(Relaxed))),
        "32 bits, not u64" =>
            emit(Op::Warp(WarpOp::Shuffle { mode: Shuffle::Up, result: result(U64), value: one(U64), lane: one(U32) })),
        "whole warps, not 48" => sync(SyncOp::Named { id: one(U32), threads: 48, wait: true }),
        "cannot count 0 arrivals" => sync(SyncOp::MbarrierInit { barrier: at(SHARED), arrivals: 0 }),
        "has no scope Device" => wait(at(SHARED), Scope::Device),
        "only on its own block's" => wait(remote(SHARED), Scope::Block),
        "no budget of 100" => sync(SyncOp::SetRegisters { count: 100, increase: true }),
        "4, 8 or 16 bytes, not 2" => copy_async(SHARED, GLOBAL, 2),
        "global0 must be shared" => copy_async(GLOBAL, GLOBAL, 4),
        "map0 has 2 modes, not 1" => bulk_store(BulkGlobal::Tensor { map: TensorMapId(0), coordinates: ones(I32, 1) }, false),
        "only a tensor map" => bulk_store(BulkGlobal::Bytes { address: at(GLOBAL), bytes: one(U32) }, true),
        "1, 2 or 4 matrices, not 3" =>
            emit(Op::Matrix(MatrixOp::Load { results: results(U32, 3), row: at(SHARED), transpose: false })),
        "do not multiply f16 by bf16" => mma(F16, [4, 2, 4], |mma| mma.b_type = BF16),
        "takes [4, 1, 4] registers" => mma(F16, [4, 1, 4], |_| {}),
        "do not span a K of 8" => mma(F16, [4, 2, 4], |mma| mma.k = 8),
        "4 addends and 3 results" => mma(F16, [4, 2, 4], |mma| mma.d.truncate(3)),
        "is f32, and must be i32" => mma(I8, [4, 2, 4], |mma| mma.c = ones(F32, 4)),
        "no wgmma has 12 columns" => wgmma(|wgmma| wgmma.n = 12),
        "16 columns are not 4 registers" => wgmma(|wgmma| wgmma.n = 16),
        "cannot transpose tf32" => wgmma(|wgmma| wgmma.transpose_b = true),
        "r1[0] is i32, and must be f32" => wgmma(|wgmma| wgmma.accumulator = declared(I32, 4)),
    }
    refused! { Sm100:
        "no allocation has 48 columns" => emit(Op::Tmem(TmemOp::Allocate { slot: at(SHARED), columns: 48 })),
        "no address and no descriptor" => tmem_mma(TmemKind::F16, F32),
        "2 registers are no repeat of 16x256b" =>
            emit(Op::Tmem(TmemOp::Load { registers: declared(F32, 2), shape: TmemShape { lanes: 16, bits: 256 }, address: one(U32) })),
    }
}

#[test]
fn the_target_has_each_instruction() {
    refused! { Sm75:
        "sm_75 lacks Feature::AsyncCopy" => copy_async(SHARED, GLOBAL, 4),
        "Feature::WideMma" => mma(F16, [4, 2, 4], |_| {}),
        "Feature::Bf16Mma" => mma(BF16, [2, 1, 4], |_| {}),
        "Feature::Tf32Mma" => mma(TF32, [2, 1, 4], |_| {}),
        "Feature::Fp8Mma" => mma(E4M3, [4, 2, 4], |_| {}),
        "Feature::SparseMma" => mma(F16, [4, 4, 4], |mma| mma.sparsity = Some((one(U32), 0))),
        "Feature::Bf16Arithmetic" => add_vector(BF16, ones(U32, 1), access(GLOBAL, Some(Relaxed))),
        "Feature::VectorAtomics" => add_vector(F32, ones(F32, 2), access(GLOBAL, Some(Relaxed))),
        "Feature::Clusters" => sync(SyncOp::ClusterWait),
        "Feature::Clusters" => store(ones(U32, 1), Access { address: remote(SHARED), ..access(SHARED, None) }),
        "Feature::Tma" => sync(SyncOp::MbarrierExpect { barrier: at(SHARED), bytes: one(U32) }),
        "Feature::Tma" => emit(Op::Copy(CopyOp::BulkCommit)),
        "Feature::RegisterBudgets" => sync(SyncOp::SetRegisters { count: 24, increase: false }),
        "Feature::Stmatrix" => emit(Op::Matrix(MatrixOp::Store { values: ones(U32, 1), row: at(SHARED), transpose: false })),
    }
    refused! { Sm120:
        "Feature::Wgmma" => wgmma(|_| {}),
        "Feature::TensorMemory" => emit(Op::Tmem(TmemOp::WaitForLoads)),
    }
    refused! { Sm103:
        "Feature::TensorMemoryInt8" => tmem_mma(TmemKind::I8, U64),
    }
}

#[test]
#[cfg(debug_assertions)]
fn a_debug_build_verifies_every_kernel_and_names_the_line() {
    let error = trace::kernel("broken", Arch::Sm80, || trace::emit(Op::Matrix(MatrixOp::WgmmaFence))).unwrap_err();
    assert_eq!(error.cause(), "invalid IR in `broken`, at `wgmma_fence`: sm_80 lacks Feature::Wgmma");
    assert_eq!(error.location().unwrap().line(), line!() - 2);
}

#[kernel]
fn row_sums(x: In<f32>, scale: Val<f32>, y: Out<f32>) {
    let row = grid(y.dim(0).div_ceil(64)) * 64 + threads(64).thread();
    if row < y.dim(0) {
        let mut sum = Val::from(0.0f32);
        for column in 0..x.dim(1) {
            sum += x[(row, column)];
        }
        y[row] = sum * scale;
    }
}

#[test]
fn snapshot_of_the_text_form() {
    let (x, mut y) = (Buffer::stand_in((8, 8)).unwrap(), Buffer::stand_in(8).unwrap());
    insta::assert_snapshot!(row_sums(&x, 1.0, &mut y).specialize(Arch::Sm90).unwrap().ir().to_string());
}
