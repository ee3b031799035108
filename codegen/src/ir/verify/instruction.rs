//! The operands of each family of instructions, and the features that they need. An instruction that the printer can
//! do without, such as `elect.sync`, needs none.

use std::sync::atomic::Ordering;

use super::scalar::is_unsigned;
use super::{Verdict, Verifier, ensure};
use crate::Feature;
use crate::ir::DType::{self, BF16, Bool, E4M3, E5M2, F16, F32, F64, I8, I32, TF32, U8, U16, U32, U64};
use crate::ir::{
    Access, Address, Atomic, BulkGlobal, CopyOp, MatrixOp, Memory, MemoryOp, Mma, Scope, SyncOp, TmemKind, TmemOp,
    TmemShape, ValueId, WarpOp, Wgmma, WgmmaA, acc_type,
};

impl Verifier<'_> {
    fn address(&self, address: &Address) -> Verdict {
        for &number in [address.offset].iter().chain(&address.block_rank) {
            ensure!(is_unsigned(self.kernel[number].ty), "{number} is part of an address, and must be unsigned");
        }
        let is_remote = address.block_rank.is_some();
        ensure!(!is_remote || matches!(address.memory, Memory::Shared(_)), "global memory belongs to no block");
        self.needs_if(is_remote, Feature::Clusters)
    }

    fn shared(&self, address: &Address) -> Verdict {
        ensure!(matches!(address.memory, Memory::Shared(_)), "{} must be shared memory", address.memory);
        self.address(address)
    }

    fn global(&self, address: &Address) -> Verdict {
        ensure!(matches!(address.memory, Memory::Global(_)), "{} must be global memory", address.memory);
        self.address(address)
    }

    fn writable(&self, memory: Memory) -> Verdict {
        ensure!(!matches!(memory, Memory::Global(id) if !self.kernel[id].writable), "{memory} is only to be read");
        Ok(())
    }

    /// Returns the values' type.
    fn vector(&self, values: &[ValueId], access: &Access) -> Result<DType, String> {
        ensure!(matches!(values.len(), 1 | 2 | 4), "a vector has 1, 2 or 4 values, not {}", values.len());
        let ty = self.kernel[values[0]].ty;
        let bits = ty.bits() * values.len() as u32;
        ensure!(ty.bits().is_multiple_of(8) && bits <= 128, "memory does not move {} of {ty}", values.len());
        self.typed(values, ty)?;
        self.typed(&access.guard, Bool)?;
        self.address(&access.address).map(|()| ty)
    }

    pub(super) fn memory(&self, op: &MemoryOp) -> Verdict {
        let ordering = |access: &Access| access.atomicity.map(|atomicity| atomicity.ordering);
        let may_be_atomic = |values: &[ValueId], access, strongest| match ordering(access) {
            Some(ordering) if values.len() > 1 || ![Ordering::Relaxed, strongest].contains(&ordering) => {
                Err(format!("this access of {} values cannot be {ordering:?}", values.len()))
            }
            _ => Ok(()),
        };
        match op {
            MemoryOp::Load { results, access, fill } => {
                let (ty, wanted) = (self.vector(results, access)?, access.guard.map_or(0, |_| results.len()));
                ensure!(fill.len() == wanted, "it has {} values to fill with, and needs {wanted}", fill.len());
                self.typed(fill, ty)?;
                may_be_atomic(results, access, Ordering::Acquire)
            }
            MemoryOp::Store { values, access } => {
                self.vector(values, access)?;
                self.writable(access.address.memory)?;
                may_be_atomic(values, access, Ordering::Release)
            }
            MemoryOp::Atomic { op, result, operand, access } => {
                let ty = self.vector(&[*operand], access)?;
                let expected = if let Atomic::CompareAndSwap(expected) = op { Some(expected) } else { None };
                self.typed([result].into_iter().chain(expected), ty)?;
                let takes_floats = matches!(op, Atomic::Add | Atomic::Min | Atomic::Max);
                let exists = ty.is_integer() && ty.bits() >= 32 || takes_floats && matches!(ty, F16 | BF16 | F32 | F64);
                ensure!(exists, "there is no such atomic of {ty}");
                ensure!(ordering(access).is_some_and(|it| it != Ordering::SeqCst), "an atomic needs its ordering");
                self.writable(access.address.memory)
            }
            MemoryOp::AddVector { ty, values, access } => {
                self.vector(values, access)?;
                ensure!(matches!(ty, F16 | BF16 | F32), "there is no vector sum of {ty}");
                ensure!(ordering(access) == Some(Ordering::Relaxed), "a vector sum is relaxed");
                self.typed(values, if *ty == F32 { F32 } else { U32 })?;
                if values.len() > 1 {
                    self.global(&access.address)?;
                    self.needs(Feature::VectorAtomics)?;
                }
                self.needs_if(*ty == BF16, Feature::Bf16Arithmetic)?;
                self.writable(access.address.memory)
            }
            MemoryOp::Fence(_) | MemoryOp::ProxyFence(_) => Ok(()),
        }
    }

    pub(super) fn warp(&self, op: &WarpOp) -> Verdict {
        match op {
            WarpOp::Shuffle { result, value, lane, .. } => {
                let ty = self.kernel[*value].ty;
                ensure!(ty.bits() == 32, "a shuffle moves 32 bits, not {ty}");
                self.typed([result], ty).and(self.typed([lane], U32))
            }
            WarpOp::Ballot { result, predicate } => self.typed([result], U32).and(self.typed([predicate], Bool)),
            WarpOp::Elect { result } => self.typed([result], Bool),
            WarpOp::Sync => Ok(()),
        }
    }

    pub(super) fn sync(&self, op: &SyncOp) -> Verdict {
        let named = |id: &ValueId, threads: u32| {
            ensure!(threads > 0 && threads.is_multiple_of(32), "a barrier counts whole warps, not {threads} threads");
            self.typed([id], U32)
        };
        let scoped = |scope: Scope| {
            ensure!(scope <= Scope::Cluster, "an mbarrier has no scope {scope:?}");
            self.needs_if(scope == Scope::Cluster, Feature::Clusters)
        };
        match op {
            SyncOp::Named { id, threads, .. } => named(id, *threads),
            SyncOp::Vote { named: barrier, predicate, result } => {
                barrier.iter().try_for_each(|(id, threads)| named(id, *threads))?;
                self.typed([predicate, result], Bool)
            }
            SyncOp::ClusterArrive { .. } | SyncOp::ClusterWait => self.needs(Feature::Clusters),
            SyncOp::MbarrierInit { barrier, arrivals } => {
                ensure!((1..1 << 20).contains(arrivals), "an mbarrier cannot count {arrivals} arrivals");
                self.shared(barrier)
            }
            SyncOp::MbarrierArrive { barrier, expect_bytes, scope } => {
                self.needs_if(expect_bytes.is_some(), Feature::Tma)?;
                self.shared(barrier).and(self.typed(expect_bytes, U32)).and(scoped(*scope))
            }
            SyncOp::MbarrierExpect { barrier, bytes } => {
                self.needs(Feature::Tma).and(self.shared(barrier)).and(self.typed([bytes], U32))
            }
            SyncOp::MbarrierWait { barrier, parity, scope } => {
                ensure!(barrier.block_rank.is_none(), "a thread waits only on its own block's mbarriers");
                self.shared(barrier).and(self.typed([parity], U32)).and(scoped(*scope))
            }
            SyncOp::SetRegisters { count, .. } => {
                ensure!((24..=256).contains(count) && count.is_multiple_of(8), "there is no budget of {count}");
                self.needs(Feature::RegisterBudgets)
            }
            SyncOp::Block
            | SyncOp::MbarrierInitFence
            | SyncOp::WaitForPreviousKernel
            | SyncOp::ReleaseNextKernel
            | SyncOp::Sleep { .. } => Ok(()),
        }
    }

    fn bulk(&self, global: &BulkGlobal) -> Verdict {
        match global {
            BulkGlobal::Tensor { map, coordinates } => {
                let rank = self.kernel[*map].extents.len();
                ensure!(coordinates.len() == rank, "{map} has {rank} modes, not {}", coordinates.len());
                self.typed(coordinates, I32)
            }
            BulkGlobal::Bytes { address, bytes } => self.global(address).and(self.typed([bytes], U32)),
        }
    }

    pub(super) fn copy(&self, op: &CopyOp) -> Verdict {
        use CopyOp::*;
        let is_bulk = !matches!(op, Async { .. } | AsyncCommit | AsyncWait { .. } | AsyncArrive { .. });
        self.needs(if is_bulk { Feature::Tma } else { Feature::AsyncCopy })?;
        match op {
            Async { shared, global, bytes, source_bytes, .. } => {
                ensure!(matches!(bytes, 4 | 8 | 16), "cp.async moves 4, 8 or 16 bytes, not {bytes}");
                self.shared(shared).and(self.global(global)).and(self.typed(source_bytes, U32))
            }
            AsyncArrive { barrier, .. } => self.shared(barrier),
            StoreAsync { values, shared, barrier } => {
                ensure!(matches!(values.len(), 1 | 2 | 4), "st.async moves 1, 2 or 4 words, not {}", values.len());
                let is_together = shared.block_rank.is_some() && shared.block_rank == barrier.block_rank;
                ensure!(is_together, "st.async needs a place and an mbarrier in one named block");
                self.typed(values, U32).and(self.shared(shared)).and(self.shared(barrier))
            }
            BulkLoad { shared, global, barrier, multicast, .. } => {
                self.shared(shared).and(self.shared(barrier)).and(self.bulk(global)).and(self.typed(multicast, U16))
            }
            BulkStore { global, shared, add, .. } => {
                ensure!(!add || matches!(global, BulkGlobal::Tensor { .. }), "only a tensor map takes a bulk sum");
                self.shared(shared).and(self.bulk(global))?;
                self.writable(match global {
                    BulkGlobal::Tensor { map, .. } => Memory::Global(self.kernel[*map].buffer),
                    BulkGlobal::Bytes { address, .. } => address.memory,
                })
            }
            BulkPrefetch(global) => self.bulk(global),
            AsyncCommit | AsyncWait { .. } | BulkCommit | BulkWait { .. } | PrefetchTensorMap(_) => Ok(()),
        }
    }

    pub(super) fn matrix(&self, op: &MatrixOp) -> Verdict {
        match op {
            MatrixOp::Load { results: words, row, .. } | MatrixOp::Store { values: words, row, .. } => {
                ensure!(matches!(words.len(), 1 | 2 | 4), "a warp moves 1, 2 or 4 matrices, not {}", words.len());
                self.needs_if(matches!(op, MatrixOp::Store { .. }), Feature::Stmatrix)?;
                self.shared(row).and(self.typed(words, U32))
            }
            MatrixOp::Mma(mma) => self.mma(mma),
            MatrixOp::Wgmma(wgmma) => self.needs(Feature::Wgmma).and(self.wgmma(wgmma)),
            MatrixOp::WgmmaFence | MatrixOp::WgmmaCommit | MatrixOp::WgmmaCover(_) | MatrixOp::WgmmaWait { .. } => {
                self.needs(Feature::Wgmma)
            }
        }
    }

    fn mma(&self, mma: &Mma) -> Verdict {
        let Mma { k, a_type, b_type, a, b, c, d, sparsity } = mma;
        let sum = product(*a_type, *b_type)?;
        let feature = match (a_type, [a.len(), b.len(), c.len()], sparsity) {
            (F16, [2, 1, 4], None) | (I8 | U8, [1, 1, 2], None) => None,
            (F16 | I8 | U8, [4, 2, 4] | [2, 1, 4], None) => Some(Feature::WideMma),
            (BF16, [4, 2, 4] | [2, 1, 4], None) => Some(Feature::Bf16Mma),
            (TF32, [4, 2, 4] | [2, 1, 4], None) => Some(Feature::Tf32Mma),
            (E4M3 | E5M2, [4, 2, 4], None) => Some(Feature::Fp8Mma),
            (F16 | BF16, [4, 4, 4], Some((_, 0 | 1))) => Some(Feature::SparseMma),
            (_, counts, _) => return Err(format!("no such mma of {a_type} takes {counts:?} registers of A, B and C")),
        };
        ensure!(k * a_type.bits() == 128 * b.len() as u32, "B's registers do not span a K of {k}");
        ensure!(d.len() == c.len(), "it has {} addends and {} results", c.len(), d.len());
        self.typed(a.iter().chain(b).chain(sparsity.iter().map(|(metadata, _)| metadata)), U32)?;
        self.typed(c.iter().chain(d), sum)?;
        feature.map_or(Ok(()), |feature| self.needs(feature))
    }

    fn wgmma(&self, wgmma: &Wgmma) -> Verdict {
        let Wgmma { n, a_type, b_type, a, b, transpose_a, transpose_b, accumulator, accumulate, sparsity } = wgmma;
        ensure!((8..=256).contains(n) && n.is_multiple_of(8), "no wgmma has {n} columns");
        ensure!(accumulator.len() as u32 == n / 2, "{n} columns are not {} registers", accumulator.len());
        ensure!(a_type.bits() == 16 || !(*transpose_a || *transpose_b), "wgmma cannot transpose {a_type}");
        match a {
            WgmmaA::Descriptor(a) => self.typed([a], U64)?,
            WgmmaA::Registers(a) if self.kernel[a[0].array].ty == TF32 => self.typed_registers(a, TF32)?,
            WgmmaA::Registers(a) => self.typed_registers(a, U32)?,
        }
        self.typed_registers(accumulator, product(*a_type, *b_type)?)?;
        self.typed_registers(sparsity.iter().map(|(metadata, _)| metadata), U32)?;
        self.typed([b], U64).and(self.typed([accumulate], Bool))
    }

    pub(super) fn tmem(&self, op: &TmemOp) -> Verdict {
        let allocation = |columns: u32| {
            ensure!((32..=512).contains(&columns) && columns.is_power_of_two(), "no allocation has {columns} columns");
            Ok(())
        };
        let transfer = |TmemShape { lanes, bits }, words: usize, address: &ValueId| {
            let per_repeat = (lanes * bits / 1024) as usize;
            let exists = matches!((lanes, bits), (32, 32) | (16, 128 | 256)) && words.is_power_of_two();
            ensure!(
                exists && (per_repeat..=128).contains(&words),
                "{words} registers are no repeat of {lanes}x{bits}b"
            );
            self.typed([address], U32)
        };
        self.needs(Feature::TensorMemory)?;
        match op {
            TmemOp::Allocate { slot, columns } => allocation(*columns).and(self.shared(slot)),
            TmemOp::Release { address, columns } => allocation(*columns).and(self.typed([address], U32)),
            TmemOp::Mma(mma) => {
                ensure!(matches!(self.kernel[mma.a].ty, U32 | U64), "{} is no address and no descriptor", mma.a);
                self.needs_if(mma.kind == TmemKind::I8, Feature::TensorMemoryInt8)?;
                self.typed([&mma.accumulator], U32).and(self.typed([&mma.b], U64))?;
                self.typed([&mma.accumulate], Bool)
            }
            TmemOp::Commit { barrier, multicast } => self.shared(barrier).and(self.typed(multicast, U16)),
            TmemOp::Load { registers, shape, address } => transfer(*shape, registers.len(), address),
            TmemOp::Store { values, shape, address } => {
                transfer(*shape, values.len(), address).and(self.typed(values, U32))
            }
            TmemOp::StopAllocating
            | TmemOp::WaitForLoads
            | TmemOp::WaitForStores
            | TmemOp::FenceBeforeSync
            | TmemOp::FenceAfterSync => Ok(()),
        }
    }
}

fn product(a: DType, b: DType) -> Result<DType, String> {
    acc_type(a, b).ok_or_else(|| format!("the tensor cores do not multiply {a} by {b}"))
}
