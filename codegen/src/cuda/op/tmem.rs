//! Blackwell's tensor memory.

use crate::cuda::helper::Effect;
use crate::cuda::{Expr, Printer};
use crate::ir::DType::{Bool, U16, U32};
use crate::ir::{TmemKind, TmemMma, TmemOp, TmemShape};

/// The shape and its repeats for this many registers of each thread, as in `16x256b.x8`.
fn repeated(TmemShape { lanes, bits }: TmemShape, registers: usize) -> String {
    format!("{lanes}x{bits}b.x{}", registers as u32 * 32 * 32 / (lanes * bits))
}

impl Printer<'_> {
    pub(super) fn tmem(&mut self, op: &TmemOp) {
        let call = match op {
            TmemOp::Allocate { slot, columns } => {
                let ptx = self.helpers.ptx("tmem_allocate").immediate("columns", columns);
                let template = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$slot], $columns;";
                ptx.input("slot", U32, self.shared_address(slot)).call(Effect::Memory, template)
            }
            TmemOp::Release { address, columns } => {
                let ptx = self.helpers.ptx("tmem_release").immediate("columns", columns);
                let template = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 $address, $columns;";
                ptx.input("address", U32, self.bare(*address)).call(Effect::Memory, template)
            }
            TmemOp::StopAllocating => {
                self.instruction("tmem_stop_allocating", "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;")
            }
            TmemOp::Mma(mma) => self.tmem_mma(mma),
            TmemOp::Commit { barrier, multicast } => {
                let (name, qualifier, blocks) = match multicast {
                    Some(_) => ("tmem_commit_multicast", ".multicast::cluster", ", $blocks"),
                    None => ("tmem_commit", "", ""),
                };
                let template = format!(
                    "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster{qualifier}.b64 [$barrier]{blocks};"
                );
                let ptx = self.helpers.ptx(name).input("barrier", U32, self.shared_address(barrier));
                ptx.input_if("blocks", U16, multicast.map(|mask| self.bare(mask))).call(Effect::Memory, &template)
            }
            TmemOp::Load { registers, shape, address } => {
                let (shape, ty) = (repeated(*shape, registers.len()), self.kernel[registers[0].array].ty);
                let first = match registers.len() {
                    1 => self.register(registers[0]).prefix("&"),
                    _ => Expr::atom(&self.register_names[registers[0].array.index()]),
                };
                let ptx = self.helpers.ptx(format!("tmem_load_{}_{ty}", shape.replace('.', "_")));
                let ptx = ptx.fills_run(ty, first, registers.len()).input("address", U32, self.bare(*address));
                ptx.call(Effect::Memory, &format!("tcgen05.ld.sync.aligned.{shape}.b32 {{$updated}}, [$address];"))
            }
            TmemOp::Store { values, shape, address } => {
                let shape = repeated(*shape, values.len());
                let ptx = self.helpers.ptx(format!("tmem_store_{}", shape.replace('.', "_")));
                let ptx = ptx.input("address", U32, self.bare(*address));
                let ptx = ptx.inputs("value", U32, values.iter().map(|&value| self.bare(value)));
                ptx.call(Effect::Memory, &format!("tcgen05.st.sync.aligned.{shape}.b32 [$address], {{$value}};"))
            }
            TmemOp::WaitForLoads => self.instruction("tmem_wait_for_loads", "tcgen05.wait::ld.sync.aligned;"),
            TmemOp::WaitForStores => self.instruction("tmem_wait_for_stores", "tcgen05.wait::st.sync.aligned;"),
            TmemOp::FenceBeforeSync => self.instruction("tmem_fence_before_sync", "tcgen05.fence::before_thread_sync;"),
            TmemOp::FenceAfterSync => self.instruction("tmem_fence_after_sync", "tcgen05.fence::after_thread_sync;"),
        };
        self.perform(call);
    }

    fn tmem_mma(&self, mma: &TmemMma) -> Expr {
        let kind = match mma.kind {
            TmemKind::Tf32 => "tf32",
            TmemKind::F16 => "f16",
            TmemKind::F8 => "f8f6f4",
            TmemKind::I8 => "i8",
        };
        let (variant, a) = if self.kernel[mma.a].ty == U32 { ("_a_in_tmem", "[$a]") } else { ("", "$a") };
        let template = format!(
            ".reg .pred keep;\nsetp.ne.u32 keep, $accumulate, 0;\n\
             tcgen05.mma.cta_group::1.kind::{kind} [$acc], {a}, $b, $instruction, keep;"
        );
        let operands = [("acc", mma.accumulator), ("a", mma.a), ("b", mma.b)];
        let ptx = self.helpers.ptx(format!("tmem_mma_{kind}{variant}"));
        operands
            .into_iter()
            .fold(ptx, |ptx, (name, value)| ptx.input(name, self.kernel[value].ty, self.bare(value)))
            .input("instruction", U32, Expr::atom(format!("{:#010x}", mma.instruction)))
            .input("accumulate", Bool, self.value(mma.accumulate))
            .call(Effect::Memory, &template)
    }
}
