//! Which instructions multiply, and what each can do.

use warploom::prelude::*;
use warploom::{DType, Error, Result};

/// The instructions that a [`Gemm`](super::Gemm) multiplies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Hopper's tensor cores, fed by TMA: [`hopper_gemm`](super::hopper_gemm).
    Wgmma,
    /// The tensor cores of every architecture, fed by `cp.async`: [`multistage_gemm`](super::multistage_gemm).
    MmaSync,
    /// The CUDA cores, which multiply f32 exactly: the same kernel.
    Fma,
    /// The tensor cores of sm_100a and its kin: [`tmem_gemm`](super::tmem_gemm). It has not yet run on hardware.
    TensorMemory,
}

/// The pairs of types that can be multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operands {
    /// Floats of one type, of 16 bits or more.
    Wide,
    Fp8,
    /// Of 8 bits.
    Integers,
    /// One has 8 bits, and is exact in the 16-bit floats of the other.
    Widened {
        operand: usize,
    },
}

impl Operands {
    pub(super) fn of(types: [DType; 2]) -> Option<Self> {
        use DType::{BF16, E4M3, E5M2, F16, F32, I8, TF32, U8};
        match types {
            [F16, F16] | [BF16, BF16] | [TF32, TF32] | [F32, F32] => Some(Operands::Wide),
            [E4M3 | E5M2, E4M3 | E5M2] => Some(Operands::Fp8),
            [I8 | U8, I8 | U8] => Some(Operands::Integers),
            [E4M3 | E5M2 | I8 | U8, F16 | BF16] => Some(Operands::Widened { operand: 0 }),
            [F16 | BF16, E4M3 | E5M2 | I8 | U8] => Some(Operands::Widened { operand: 1 }),
            _ => None,
        }
    }

    /// Whether the kernels that are scheduled by hand, and that of tensor memory, multiply them.
    pub(super) fn are_like_floats(self) -> bool {
        matches!(self, Operands::Wide | Operands::Fp8)
    }

    pub(super) fn are_widened(self) -> bool {
        matches!(self, Operands::Widened { .. })
    }
}

impl Engine {
    /// The one that is used unless another is asked for.
    pub fn default_for(arch: Arch, operands: DType) -> Self {
        match operands {
            DType::F32 => Engine::Fma,
            _ if arch.has(Feature::Wgmma) => Engine::Wgmma,
            _ => Engine::MmaSync,
        }
    }

    /// Refuses operands that it cannot multiply on `arch`.
    pub(super) fn check(self, arch: Arch, [a, b]: [DType; 2], is_grouped: bool) -> Result<Operands> {
        use DType::F32;
        let operands = Operands::of([a, b]).ok_or_else(|| {
            Error::argument(format!(
                "a GEMM multiplies two of f16, bf16, f32 or tf32, e4m3 and e5m2, or i8 and u8, or one of the 8-bit types \
                 by f16 or bf16; not {a} by {b}"
            ))
        })?;
        let cause = match self {
            Engine::Fma if a != F32 => format!("Engine::Fma multiplies f32, not {a}"),
            Engine::Fma => return Ok(operands),
            _ if a == F32 => format!("Engine::{self:?} would round f32 operands; ask for that with `tf32()`"),
            Engine::Wgmma if !arch.has(Feature::Wgmma) => format!("Engine::Wgmma needs {}, not {arch}", Arch::Sm90),
            Engine::TensorMemory if !arch.has(Feature::TensorMemory) => {
                format!("Engine::TensorMemory needs {}, not {arch}", Arch::Sm100)
            }
            Engine::TensorMemory if is_grouped => "Engine::TensorMemory has no grouped GEMM".to_owned(),
            Engine::TensorMemory if !operands.are_like_floats() => {
                format!("Engine::TensorMemory does not multiply {a} by {b}")
            }
            Engine::Wgmma if is_grouped && operands.are_widened() => {
                format!("Engine::Wgmma has no grouped GEMM of {a} by {b}")
            }
            _ => return Ok(operands),
        };
        Err(Error::argument(cause))
    }
}
