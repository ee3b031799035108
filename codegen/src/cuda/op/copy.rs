//! Asynchronous copies: `cp.async`, bulk copies and TMA.

use crate::cuda::helper::{Effect, Ptx};
use crate::cuda::{Expr, Printer};
use crate::ir::DType::{I32, U16, U32};
use crate::ir::{Address, BulkGlobal, CacheHint, CopyOp, TensorMapId, ValueId};

/// What a cache hint adds to a helper's name and to its PTX.
#[derive(Default)]
struct Policy {
    name: &'static str,
    setup: String,
    qualifier: &'static str,
    operand: &'static str,
}

impl Policy {
    fn of(cache: CacheHint) -> Policy {
        let (name, priority) = match cache {
            CacheHint::Normal => return Policy::default(),
            CacheHint::Streaming => ("_streaming", "evict_first"),
            CacheHint::Keep => ("_keep", "evict_last"),
        };
        let setup = format!(".reg .b64 policy;\ncreatepolicy.fractional.L2::{priority}.b64 policy, 1.0;\n");
        Policy { name, setup, qualifier: ".L2::cache_hint", operand: ", policy" }
    }
}

/// How the global side of a bulk copy shows in a helper's name, in its instruction and among the operands.
fn describe(global: &BulkGlobal, verb: &str) -> (String, String, &'static str, &'static str) {
    match global {
        BulkGlobal::Tensor { coordinates, .. } => {
            let rank = coordinates.len();
            (format!("tma_{verb}_{rank}d"), format!(".tensor.{rank}d"), "[$map, {$at}]", "")
        }
        BulkGlobal::Bytes { .. } => (format!("bulk_{verb}"), String::new(), "[$global]", ", $bytes"),
    }
}

impl Printer<'_> {
    pub(super) fn copy(&mut self, op: &CopyOp) {
        let wait =
            |name, pending, text| self.helpers.ptx(name).immediate("pending", pending).call(Effect::Memory, text);
        let call = match op {
            CopyOp::Async { shared, global, bytes, source_bytes, cache } => {
                self.copy_async(shared, global, *bytes, *source_bytes, *cache)
            }
            CopyOp::AsyncCommit => self.instruction("copy_async_commit", "cp.async.commit_group;"),
            CopyOp::AsyncWait { pending } => wait("copy_async_wait", pending, "cp.async.wait_group $pending;"),
            CopyOp::AsyncArrive { barrier, counts } => {
                let (name, text) = match counts {
                    true => ("copy_async_arrive", "cp.async.mbarrier.arrive.noinc.shared.b64 [$barrier];"),
                    false => ("copy_async_hold", "cp.async.mbarrier.arrive.shared.b64 [$barrier];"),
                };
                self.helpers.ptx(name).input("barrier", U32, self.shared_address(barrier)).call(Effect::Memory, text)
            }
            CopyOp::StoreAsync { values, shared, barrier } => {
                let (shape, words) = if values.len() > 1 {
                    (format!(".v{}", values.len()), "{$word}")
                } else {
                    (String::new(), "$word")
                };
                let template = format!(
                    "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{shape}.b32 [$place], {words}, [$barrier];"
                );
                let ptx = self.helpers.ptx(format!("store_async_{}", values.len()));
                ptx.input("place", U32, self.shared_address(shared))
                    .inputs("word", U32, values.iter().map(|&value| self.bare(value)))
                    .input("barrier", U32, self.shared_address(barrier))
                    .call(Effect::Memory, &template)
            }
            CopyOp::BulkLoad { shared, global, barrier, multicast, cache } => {
                self.bulk_load(shared, global, barrier, *multicast, *cache)
            }
            CopyOp::BulkStore { global, shared, add, cache } => self.bulk_store(global, shared, *add, *cache),
            CopyOp::BulkCommit => self.instruction("bulk_commit", "cp.async.bulk.commit_group;"),
            CopyOp::BulkWait { pending, reads_only: true } => {
                wait("bulk_wait_read", pending, "cp.async.bulk.wait_group.read $pending;")
            }
            CopyOp::BulkWait { pending, .. } => wait("bulk_wait", pending, "cp.async.bulk.wait_group $pending;"),
            CopyOp::BulkPrefetch(global) => {
                let (name, shape, source, size) = describe(global, "prefetch");
                let template = format!("cp.async.bulk.prefetch{shape}.L2.global {source}{size};");
                self.with_global(self.helpers.ptx(name), global).call(Effect::Ordered, &template)
            }
            CopyOp::PrefetchTensorMap(map) => {
                let ptx = self.helpers.ptx("prefetch_tensor_map").pointer("map", self.tensor_map(*map));
                ptx.call(Effect::Ordered, "prefetch.tensormap [$map];")
            }
        };
        self.perform(call);
    }

    fn tensor_map(&self, map: TensorMapId) -> Expr {
        Expr::atom(&self.signature.tensor_maps[map.index()]).prefix("&")
    }

    fn copy_async(
        &self,
        shared: &Address,
        global: &Address,
        bytes: u32,
        read: Option<ValueId>,
        cache: CacheHint,
    ) -> Expr {
        let Policy { name, setup, qualifier, operand } = Policy::of(cache);
        let (padded, size) = if read.is_some() { ("_padded", ", $source_bytes") } else { ("", "") };
        // Only copies of 16 bytes can go past the L1 cache.
        let level = if bytes == 16 { "cg" } else { "ca" };
        // Given a policy and an address with a uniform term, ptxas emits an illegal instruction. The last lane is below
        // no other, so this adds a zero that hides the term.
        let (hiding, to) = match cache {
            CacheHint::Normal => ("", "$shared"),
            _ => (".reg .b32 at;\nmov.b32 at, %%lanemask_lt;\nshr.b32 at, at, 31;\nor.b32 at, at, $shared;\n", "at"),
        };
        let copy = format!("cp.async.{level}.shared.global{qualifier} [{to}], [$global], {bytes}{size}{operand};");
        self.helpers
            .ptx(format!("copy_async_{bytes}{padded}{name}"))
            .input("shared", U32, self.shared_address(shared))
            .pointer("global", self.pointer(global))
            .input_if("source_bytes", U32, read.map(|bytes| self.bare(bytes)))
            .call(Effect::Memory, &format!("{setup}{hiding}{copy}"))
    }

    fn with_global<'h>(&self, ptx: Ptx<'h>, global: &BulkGlobal) -> Ptx<'h> {
        match global {
            BulkGlobal::Tensor { map, coordinates } => {
                ptx.pointer("map", self.tensor_map(*map)).inputs("at", I32, coordinates.iter().map(|&at| self.bare(at)))
            }
            BulkGlobal::Bytes { address, bytes } => {
                ptx.pointer("global", self.pointer(address)).input("bytes", U32, self.bare(*bytes))
            }
        }
    }

    fn bulk_load(
        &self,
        shared: &Address,
        global: &BulkGlobal,
        barrier: &Address,
        multicast: Option<ValueId>,
        cache: CacheHint,
    ) -> Expr {
        let Policy { name: hint, setup, qualifier, operand } = Policy::of(cache);
        let (verb, multicast_suffix, blocks) =
            if multicast.is_some() { ("multicast", ".multicast::cluster", ", $blocks") } else { ("load", "", "") };
        let (name, shape, source, size) = describe(global, verb);
        // On sm_120a the cluster's window costs a call into the driver. Hopper's oldest compilers know no other.
        let window = if multicast.is_none() && self.kernel.arch.oldest_nvrtc() >= (12, 8) { "cta" } else { "cluster" };
        let template = format!(
            "{setup}cp.async.bulk{shape}.shared::{window}.global.mbarrier::complete_tx::bytes{multicast_suffix}{qualifier} \
             [$shared], {source}{size}, [$barrier]{blocks}{operand};"
        );
        self.with_global(self.helpers.ptx(name + hint).input("shared", U32, self.shared_address(shared)), global)
            .input("barrier", U32, self.shared_address(barrier))
            .input_if("blocks", U16, multicast.map(|mask| self.bare(mask)))
            .call(Effect::Memory, &template)
    }

    fn bulk_store(&self, global: &BulkGlobal, shared: &Address, add: bool, cache: CacheHint) -> Expr {
        let Policy { name: hint, setup, qualifier, operand } = Policy::of(cache);
        let (verb, reduce, operation) = if add { ("add", ".reduce", ".add") } else { ("store", "", "") };
        let (name, shape, target, size) = describe(global, verb);
        let template = format!(
            "{setup}cp{reduce}.async.bulk{shape}.global.shared::cta{operation}.bulk_group{qualifier} \
             {target}, [$shared]{size}{operand};"
        );
        self.with_global(self.helpers.ptx(name + hint), global)
            .input("shared", U32, self.shared_address(shared))
            .call(Effect::Memory, &template)
    }
}
