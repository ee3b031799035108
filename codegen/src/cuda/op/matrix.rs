//! Tensor-core instructions and the loads and stores of their fragments.

use crate::cuda::helper::{Effect, QUALIFIERS};
use crate::cuda::plan::{RegistersPlan, any_between};
use crate::cuda::{Expr, Printer, types};
use crate::ir::DType::{self, U32, U64};
use crate::ir::{MatrixOp, Mma, Register, ValueId, Wgmma, WgmmaA};

/// The operands' types in a helper's name.
fn operand_types(a: DType, b: DType) -> String {
    if a == b { a.to_string() } else { format!("{a}_{b}") }
}

/// The first of the sorted `positions` after `position`.
fn next_after(positions: &[u32], position: u32) -> u32 {
    positions.get(positions.partition_point(|&earlier| earlier <= position)).copied().unwrap_or(u32::MAX)
}

impl Printer<'_> {
    fn all(&self, values: &[ValueId]) -> Vec<Expr> {
        values.iter().map(|&value| self.bare(value)).collect()
    }

    pub(super) fn matrix(&mut self, op: &MatrixOp) {
        let matrices = |verb: &str, count: usize, transpose: bool| {
            let (named, qualifier) = if transpose { ("_transposed", ".trans") } else { ("", "") };
            (format!("{verb}_x{count}{named}"), format!("{verb}.sync.aligned.m8n8.x{count}{qualifier}.shared.b16"))
        };
        let (plan, position) = (self.plan, self.position);
        match op {
            MatrixOp::Load { results, row, transpose } => {
                let (name, instruction) = matrices("ldmatrix", results.len(), *transpose);
                let ptx = self.helpers.ptx(name).returns(U32, results.len());
                let ptx = ptx.input("row", U32, self.shared_address(row));
                let call = ptx.call(Effect::Memory, &format!("{instruction} {{$result}}, [$row];"));
                self.define_all(results, "matrices", call);
            }
            MatrixOp::Store { values, row, transpose } => {
                let (name, instruction) = matrices("stmatrix", values.len(), *transpose);
                let ptx = self.helpers.ptx(name).input("row", U32, self.shared_address(row));
                let ptx = ptx.inputs("value", U32, self.all(values));
                self.perform(ptx.call(Effect::Memory, &format!("{instruction} [$row], {{$value}};")));
            }
            MatrixOp::Mma(mma) => self.define_all(&mma.d, "product", self.mma(mma)),
            MatrixOp::Wgmma(wgmma) => self.perform(self.wgmma(wgmma)),
            MatrixOp::WgmmaFence => {
                let next_wgmma = plan.registers.iter().map(|registers| next_after(&registers.wgmmas, position)).min();
                let next_fence = next_after(&plan.wgmma_fences, next_wgmma.unwrap_or(position));
                self.pin(|registers| registers.is_assigned && any_between(&registers.wgmmas, position, next_fence));
                self.perform(self.instruction("wgmma_fence", "wgmma.fence.sync.aligned;"));
            }
            MatrixOp::WgmmaCommit => self.perform(self.instruction("wgmma_commit", "wgmma.commit_group.sync.aligned;")),
            // ptxas moves a wait up over any arithmetic, but nothing across a profiler's event.
            MatrixOp::WgmmaCover(values) => {
                let ptx = self.helpers.ptx(format!("finish_x{}", values.len()));
                self.perform(ptx.inputs("value", DType::F32, self.all(values)).call(Effect::Memory, "pmevent 0;"));
            }
            MatrixOp::WgmmaWait { pending } => {
                let ptx = self.helpers.ptx("wgmma_wait").immediate("pending", pending);
                self.perform(ptx.call(Effect::Memory, "wgmma.wait_group.sync.aligned $pending;"));
                // Reads after the next full wait are held back by that one's pins.
                let (loop_start, end) = match pending {
                    0 => (plan.loop_starts(position).last(), u32::MAX),
                    _ => (plan.loop_starts(position).next(), next_after(&plan.wgmma_drains, position)),
                };
                let start = loop_start.unwrap_or(position);
                self.pin(|registers| !registers.wgmmas.is_empty() && any_between(&registers.reads, start, end));
            }
        }
    }

    /// Keeps the compiler from moving an access to the chosen registers across this point. It costs no instruction.
    fn pin(&mut self, is_chosen: impl Fn(&RegistersPlan) -> bool) {
        let chosen = self.registers_in_scope.iter().filter(|id| is_chosen(&self.plan.registers[id.index()]));
        for id in chosen.copied().collect::<Vec<_>>() {
            let (ty, len) = (self.kernel[id].ty, self.kernel[id].len);
            let name = format!("pin_{ty}");
            self.helpers.require(&name, || {
                format!(
                    "// Keeps accesses to the registers of a wgmma on their side of a fence or a wait.\n\
                     template <int count>\n{QUALIFIERS} void {name}({}* registers) {{\n  #pragma unroll\n  \
                     for (int i = 0; i < count; ++i) asm volatile(\"\" : \"+{}\"(registers[i]) :: \"memory\");\n}}\n",
                    types::name(ty),
                    types::constraint(ty)
                )
            });
            self.line(format!(
                "{name}<{len}>({}{});",
                if len == 1 { "&" } else { "" },
                self.register_names[id.index()]
            ));
        }
    }

    fn mma(&self, mma: &Mma) -> Expr {
        let (shape, ty) = (format!("m{}n8k{}", 4 * mma.d.len(), mma.k), self.kernel[mma.d[0]].ty);
        let [a, b, sum] = [mma.a_type, mma.b_type, ty].map(types::ptx);
        let (name, sparse, sparse_operands) = match mma.sparsity {
            None => ("mma", "", ""),
            // The plain form is slow from Blackwell on, and the only one that NVRTC 12.4 knows.
            Some(_) if self.kernel.arch.oldest_nvrtc() < (12, 5) => ("mma_sparse", ".sp", ", $metadata, $selector"),
            Some(_) => ("mma_sparse", ".sp::ordered_metadata", ", $metadata, $selector"),
        };
        let template = format!(
            "mma{sparse}.sync.aligned.{shape}.row.col.{sum}.{a}.{b}.{sum} {{$result}}, {{$a}}, {{$b}}, {{$c}}{sparse_operands};"
        );
        let mut ptx = self
            .helpers
            .ptx(format!("{name}_{shape}_{}", operand_types(mma.a_type, mma.b_type)))
            .returns(ty, mma.d.len())
            .inputs("a", U32, self.all(&mma.a))
            .inputs("b", U32, self.all(&mma.b))
            .inputs("c", ty, self.all(&mma.c));
        if let Some((metadata, selector)) = mma.sparsity {
            ptx = ptx.input("metadata", U32, self.bare(metadata)).immediate("selector", selector);
        } else if matches!(mma.a_type, DType::E4M3 | DType::E5M2) {
            // These GPUs multiply fp8 as f16. The test is of the card, which may be held to another target.
            ptx = ptx.instead_if("__CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200", fp8_mma_as_f16(&a, &b));
        }
        ptx.call(Effect::Ordered, &template)
    }

    fn wgmma(&self, wgmma: &Wgmma) -> Expr {
        let Wgmma { n, a_type, b_type, ref accumulator, sparsity, .. } = *wgmma;
        let (first, is_sparse) = (accumulator[0], sparsity.is_some());
        let (ty, k) = (self.kernel[first.array].ty, if is_sparse { 512 } else { 256 } / a_type.bits());
        let is_run = accumulator.iter().zip(first.index..).all(|(&at, index)| at == Register { index, ..first });
        let in_registers = matches!(wgmma.a, WgmmaA::Registers(_));
        let variants = [
            (is_sparse, "_sparse"),
            (in_registers, "_a_in_registers"),
            (wgmma.transpose_a, "_a_transposed"),
            (wgmma.transpose_b, "_b_transposed"),
            (!is_run, "_scattered"),
        ];
        let variant: String = variants.iter().filter(|(applies, _)| *applies).map(|(_, name)| *name).collect();

        let mut ptx = self.helpers.ptx(format!("wgmma_m64n{n}k{k}_{}{variant}", operand_types(a_type, b_type)));
        ptx = if is_run {
            let array = Expr::atom(&self.register_names[first.array.index()]);
            ptx.updates_run(ty, array.unless_neutral("+", first.index.into(), 0), accumulator.len())
        } else {
            ptx.updates_each(ty, accumulator.iter().map(|&register| self.register(register)))
        };
        ptx = match wgmma.a {
            WgmmaA::Descriptor(a) => ptx.input("a", U64, self.bare(a)),
            WgmmaA::Registers(a) => ptx.inputs("a", U32, a.map(|register| self.register(register))),
        };
        ptx = ptx.input("b", U64, self.bare(wgmma.b));
        if let Some((metadata, selector)) = sparsity {
            ptx = ptx.input("metadata", U32, self.register(metadata)).immediate("selector", selector);
        }

        let (sparse, sparse_operands) = if is_sparse { (".sp", " $metadata, $selector,") } else { ("", "") };
        let a = if in_registers { "{$a}" } else { "$a" };
        // Floats take a sign for each operand, and 16-bit ones a transposition for each in shared memory.
        let mut modes = String::from(if ty.is_float() { ", 1, 1" } else { "" });
        if a_type.bits() == 16 {
            let transposes = [wgmma.transpose_a, wgmma.transpose_b];
            modes.extend(transposes[usize::from(in_registers)..].iter().map(|&on| if on { ", 1" } else { ", 0" }));
        }
        let [a_type, b_type, sum] = [a_type, b_type, ty].map(types::ptx);
        let template = format!(
            ".reg .pred keep;\nsetp.ne.u32 keep, $accumulate, 0;\n\
             wgmma.mma_async{sparse}.sync.aligned.m64n{n}k{k}.{sum}.{a_type}.{b_type}\n\
             {{$updated}},\n{a}, $b,{sparse_operands} keep{modes};"
        );
        ptx.input("accumulate", DType::Bool, self.value(wgmma.accumulate)).call(Effect::Ordered, &template)
    }
}

/// One product of the operands' low halves, and one of their high halves.
///
/// ptxas would convert them itself, but makes garbage of the high half of a constant. With its bytes swapped, it is no half.
fn fp8_mma_as_f16(a_type: &str, b_type: &str) -> String {
    let convert = |word: usize| {
        let (ty, operand) = (if word < 4 { a_type } else { b_type }, 4 + word);
        let of =
            |source: String, to: char| format!("cvt.u16.u32 pair, {source};\ncvt.rn.f16x2.{ty}x2 {to}{word}, pair;\n");
        format!(
            "prmt.b32 swapped, %{operand}, 0, 0x4423;\n{}{}",
            of(format!("%{operand}"), 'l'),
            of("swapped".into(), 'h')
        )
    };
    let multiply = |x: char, acc: &str| {
        format!(
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{$result}}, {{{x}0, {x}1, {x}2, {x}3}}, {{{x}4, {x}5}}, {{{acc}}};"
        )
    };
    let conversions: String = (0..6).map(convert).collect();
    format!(
        ".reg .b16 pair;\n.reg .b32 swapped, l<6>, h<6>;\n{conversions}{}\n{}",
        multiply('l', "$c"),
        multiply('h', "$result")
    )
}
