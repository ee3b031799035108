//! The kernel's parameters and attributes, and the names of its shared memory.

use super::names::qualified;
use super::{Expr, Plan, Printer, comments, types};
use crate::ir::{DType, Def, Input, Kernel, Parameter, ValueId};

/// The names of what the body refers to but does not declare. Those that it never uses are empty.
#[derive(Default)]
pub struct Signature {
    parameters: Vec<String>,
    pub buffers: Vec<String>,
    pub tensor_maps: Vec<String>,
    pub failure_word: String,
    /// For each piece of shared memory: a pointer for C++, and a 32-bit address for PTX.
    pub shared_pointers: Vec<String>,
    pub shared_addresses: Vec<String>,
}

impl Signature {
    /// The function's head, up to its opening brace.
    pub fn opening(&self, kernel: &Kernel, plan: &Plan, symbol: &str) -> String {
        let launch = &kernel.launch;
        // Without the second bound, ptxas does not know the register count and ignores `setmaxnreg`.
        let min_blocks = launch.min_blocks_per_sm.or(plan.sets_registers.then_some(1));
        // It also ignores a bound that the target cannot reach.
        let most =
            (kernel.arch.max_threads_per_sm() as u32 / launch.threads).min(kernel.arch.max_blocks_per_sm() as u32);
        let min_blocks = min_blocks.map_or(String::new(), |blocks| format!(", {}", blocks.min(most)));
        let mut text = format!("extern \"C\" __global__ void __launch_bounds__({}{min_blocks})", launch.threads);
        if launch.cluster > 1 {
            text += &format!(" __cluster_dims__({}, 1, 1)", launch.cluster);
        }
        let mut parameters = self.parameters.join(", ");
        if symbol.len() + parameters.len() > 110 || parameters.contains('\n') {
            parameters = format!("\n    {}", self.parameters.join(",\n    "));
        }
        format!("{text}\n{symbol}({parameters}) {{\n")
    }
}

impl Printer<'_> {
    pub(super) fn declare_parameters(&mut self) {
        let kernel = self.kernel;
        self.signature.buffers = vec![String::new(); kernel.buffers.len()];
        self.signature.tensor_maps = vec![String::new(); kernel.tensor_maps.len()];
        for parameter in &kernel.parameters {
            let declaration = match *parameter {
                Parameter::Buffer(id) => {
                    let name = self.names.local(kernel[id].name);
                    self.signature.buffers[id.index()] = name.clone();
                    let access = if kernel[id].writable { "" } else { "const " };
                    format!("{access}{}* {name}", types::name(super::address::pointee(kernel[id].ty)))
                }
                Parameter::Value(value, passed_as) => self.declare_value_parameter(value, passed_as),
                Parameter::TensorMap(id) => {
                    let name = self.names.local(&format!("{}_map", kernel[kernel[id].buffer].name));
                    self.signature.tensor_maps[id.index()] = name.clone();
                    let comment = comments::tensor_map(&kernel[id]);
                    format!("{comment}\n    const __grid_constant__ {} {name}", types::TENSOR_MAP)
                }
                Parameter::FailureWord => {
                    self.signature.failure_word = self.names.local("failed_check");
                    format!("u32* {}", self.signature.failure_word)
                }
            };
            self.signature.parameters.push(declaration);
        }
    }

    fn declare_value_parameter(&mut self, value: ValueId, passed_as: DType) -> String {
        let stem = match self.kernel[value].def {
            Def::Input(Input::Dim(buffer, mode)) => format!("{}_dim{mode}", self.kernel[buffer].name),
            Def::Input(Input::Stride(buffer, mode)) => format!("{}_stride{mode}", self.kernel[buffer].name),
            Def::Input(Input::SmCount) => "sm_count".into(),
            Def::Input(Input::ResidentClusters) => "resident_clusters".into(),
            _ => "argument".into(),
        };
        let name = self.name_value(value, &stem);
        if passed_as.bits() < 8 {
            self.spellings[value.index()] = Some(self.with_bits(passed_as, Expr::atom(&name)));
            return format!("u8 {name}");
        }
        format!("{} {name}", types::name(passed_as))
    }

    pub(super) fn declare_shared_memory(&mut self) {
        let (kernel, plan) = (self.kernel, self.plan);
        let is_base = |&id: &ValueId| kernel[id].def == Def::Input(Input::SharedBase) && plan.uses(id) > 0;
        let bases: Vec<_> = (0..kernel.values.len() as u32).map(ValueId).filter(is_base).collect();
        let needs_base = !bases.is_empty() || plan.shared.iter().any(|piece| piece.by_address);
        if !needs_base && !plan.shared.iter().any(|piece| piece.by_pointer) {
            return;
        }
        let (memory, base) = (self.names.local("shared_memory"), self.names.local("shared_base"));
        self.lines.push(format!("extern __shared__ __align__(1024) u8 {memory}[];"), None);
        if needs_base {
            self.lines.push(format!("const u32 {base} = (u32)__cvta_generic_to_shared({memory});"), None);
        }
        for id in bases {
            // In a cluster, the top byte of a shared address is the block's rank.
            let (whole, excludes_rank) = (Expr::atom(&base), kernel[id].facts.max < 1 << 24);
            let in_window = if excludes_rank { whole.binary("&", Expr::atom("0xffffff")) } else { whole };
            self.spellings[id.index()] = Some(in_window);
        }
        for (piece, usage) in kernel.shared.iter().zip(&plan.shared) {
            let unnamed = if piece.holds_barriers { "barriers" } else { "shared" };
            let stem = &qualified(piece.owner, piece.name.unwrap_or(unnamed));
            let start = |base: &str| Expr::atom(base).unless_neutral("+", piece.offset_bytes.into(), 0);
            let (mut pointer, mut address) = (String::new(), String::new());
            if usage.by_pointer {
                pointer = self.names.local(stem);
                let ty = format!("{}*", types::name(super::address::pointee(piece.ty)));
                self.lines.push(format!("{ty} const {pointer} = {};", start(&memory).cast_to(&ty)), None);
            }
            if usage.by_address {
                address = self.names.local(&format!("{stem}{}", if usage.by_pointer { "_address" } else { "" }));
                self.lines.push(format!("const u32 {address} = {};", start(&base)), None);
            }
            self.signature.shared_pointers.push(pointer);
            self.signature.shared_addresses.push(address);
        }
        self.lines.push(String::new(), None);
    }
}
