//! The table of values.

use super::{Verdict, ensure};
use crate::ir::DType::{self, BF16, Bool, E4M3, E5M2, F16, F32, F64, U32};
use crate::ir::{self, Def, Kernel, Scalar, ValueId, raw_of};

pub(super) fn verify_values(kernel: &Kernel) -> Verdict {
    for (value, id) in kernel.values.iter().zip((0..).map(ValueId)) {
        let ty = value.ty;
        match &value.def {
            &Def::Const(raw) => {
                let largest = if ty == Bool { 1 } else { raw_of(ty, -1) };
                ensure!(raw <= largest, "{id} is {raw:#x}, which is no {ty}");
            }
            Def::Pure(op, operands) => {
                ensure!(operands.iter().all(|operand| *operand < id), "{id} comes before an operand of its own");
                let types: smallvec::SmallVec<[_; 8]> = operands.iter().map(|&operand| kernel[operand].ty).collect();
                ensure!(gives(*op, &types, ty), "{id} is {op:?} of {types:?}, which gives no {ty}");
            }
            Def::Input(_) | Def::Statement => {}
        }
    }
    Ok(())
}

pub(super) fn is_unsigned(ty: DType) -> bool {
    ty.is_integer() && !ty.is_signed()
}

/// Whether `op` takes operands of these types to a `ty`.
fn gives(op: Scalar, operands: &[DType], ty: DType) -> bool {
    use Scalar::*;
    let is_integer = |ty: DType| ty.is_integer() && ty.bits() >= 8;
    let is_real = |ty| matches!(ty, F16 | BF16 | F32 | F64);
    let Some(&first) = operands.first() else { return false };
    let are = |count: usize, ty: DType| operands.len() == count && operands.iter().all(|&operand| operand == ty);
    match op {
        Add | Sub | Mul | Div | Rem | Min | Max => are(2, ty) && (is_integer(ty) || is_real(ty)),
        Neg | Abs => are(1, ty) && (is_integer(ty) || is_real(ty)),
        MulHigh => are(2, ty) && is_integer(ty),
        MulAdd => are(3, ty) && is_real(ty),
        And | Or | Xor => are(2, ty) && (is_integer(ty) || ty == Bool),
        Not => are(1, ty) && (is_integer(ty) || ty == Bool),
        Shl | Shr => operands == [ty, U32] && is_integer(ty),
        CountOnes | LeadingZeros => are(1, first) && is_integer(first) && ty == U32,
        ReverseBits => are(1, ty) && is_integer(ty),
        Eq | Ne | Lt | Le => are(2, first) && ty == Bool && (is_integer(first) || is_real(first) || first == Bool),
        Select => operands == [Bool, ty, ty],
        Cast => are(1, first) && ty != Bool,
        Bitcast => are(1, first) && first.bits() == ty.bits(),
        Pack => is_unsigned(ty) && are(operands.len(), first) && operands.len() as u32 * first.bits() == ty.bits(),
        Extract(index) => are(1, first) && is_unsigned(first) && (u32::from(index) + 1) * ty.bits() <= first.bits(),
        CastPair(to) => {
            are(2, F32) && matches!(to, F16 | BF16 | E4M3 | E5M2) && is_unsigned(ty) && ty.bits() == 2 * to.bits()
        }
        WidenPair => are(1, DType::U16) && ty == DType::U32,
        Paired(op, half) => {
            let count = match op {
                ir::Paired::Neg | ir::Paired::Abs => 1,
                ir::Paired::MulAdd => 3,
                _ => 2,
            };
            are(count, U32) && ty == U32 && matches!(half, F16 | BF16)
        }
        Math(function) => {
            let is_binary = matches!(function, ir::Math::Pow | ir::Math::Atan2 | ir::Math::Hypot);
            are(1 + usize::from(is_binary), ty) && matches!(ty, F32 | F64)
        }
        Approximate(_) => are(1, F32) && ty == F32,
    }
}
