//! Integer arithmetic that wraps and is total, as the IR's is, in a language where overflow is undefined.

use crate::cuda::helper::Effect;
use crate::cuda::{Expr, Printer, types};
use crate::ir::{DType, Def, Facts, Scalar, ValueId};

impl Printer<'_> {
    /// The expression, and the type that it is computed in.
    pub(super) fn integer(&self, value: ValueId, op: Scalar, operands: &[ValueId]) -> (Expr, DType) {
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        let ty = self.working_type(value, op, a, b);
        let infix = |operator| {
            let (left, right) = self.pair(a, b, ty);
            left.binary(operator, right)
        };
        let call = |name| self.helpers.builtin(name, operands.iter().map(|&operand| self.exactly(operand, ty)));
        let expr = match op {
            Scalar::Add => return self.wrapping("+", a, b, ty, i128::checked_add),
            Scalar::Sub => return self.wrapping("-", a, b, ty, i128::checked_sub),
            Scalar::Mul => return self.wrapping("*", a, b, ty, i128::checked_mul),
            Scalar::Neg => return (Expr::atom(0).binary("-", self.exactly(a, modular(ty))), modular(ty)),
            Scalar::Not if ty.bits() < 32 => return (self.value(a).prefix("~"), DType::I32),
            Scalar::Not => self.exactly(a, ty).prefix("~"),
            Scalar::And => infix("&"),
            Scalar::Or => self.masked_or(a, b).unwrap_or_else(|| infix("|")),
            Scalar::Xor => infix("^"),
            Scalar::Div | Scalar::Rem if self.may_fault(a, b) => self.total_division(op, a, b, ty),
            Scalar::Div => infix("/"),
            Scalar::Rem => infix("%"),
            Scalar::Min => call("min"),
            Scalar::Max => call("max"),
            Scalar::Abs if ty.is_signed() => {
                let body = || format!("return x < 0 ? 0 - ({})x : x;", modular(ty));
                self.helpers.function(&format!("wrapping_abs_{ty}"), ty, [("x", ty, self.value(a))], body)
            }
            Scalar::Abs => self.exactly(a, ty),
            Scalar::Shl => return (self.exactly(a, modular(ty)).binary("<<", self.shift_count(a, b)), modular(ty)),
            Scalar::Shr => self.exactly(a, ty).binary(">>", self.shift_count(a, b)),
            Scalar::MulHigh => match ty {
                DType::U32 => call("__umulhi"),
                DType::I32 => call("__mulhi"),
                DType::U64 => call("__umul64hi"),
                DType::I64 => call("__mul64hi"),
                _ => {
                    let product = self.exactly(a, DType::U32).binary("*", self.bare(b));
                    return (product.binary(">>", Expr::atom(ty.bits())), DType::U32);
                }
            },
            _ => return self.bit_function(op, a, ty),
        };
        (expr, ty)
    }

    /// `x & mask | bits` with two constants. An instruction has room for one, so ptxas would make two instructions of
    /// it, rather than keep the other in a register.
    fn masked_or(&self, masked: ValueId, bits: ValueId) -> Option<Expr> {
        let Def::Pure(Scalar::And, operands) = &self.kernel[masked].def else { return None };
        let constants = [self.constant(operands[1])?, self.constant(bits)?].map(|raw| Expr::atom(format!("{raw:#x}")));
        (self.kernel[masked].ty == DType::U32 && self.plan.is_inlined(masked)).then(|| {
            let [mask, bits] = constants;
            let ptx = self.helpers.ptx("and_or").returns(DType::U32, 1).input("x", DType::U32, self.bare(operands[0]));
            let ptx = ptx.input("mask", DType::U32, mask).input("bits", DType::U32, bits);
            ptx.call(Effect::Pure, "lop3.b32 $result, $x, $mask, $bits, 0xea;")
        })
    }

    fn fits_32_bits(&self, value: ValueId) -> bool {
        self.plan.held_as(value) == DType::U32 || self.kernel[value].facts.fits(DType::U32)
    }

    /// `U32` where that gives the same result as `U64`; otherwise the operands' type.
    fn working_type(&self, value: ValueId, op: Scalar, a: ValueId, b: ValueId) -> DType {
        use Scalar::*;
        let is_short_shift = || self.kernel[b].facts.max < 32;
        let narrows = self.kernel[a].ty == DType::U64
            && match op {
                // The low half of the result depends on the low halves of the operands alone.
                Add | Sub | Mul | Neg | Not | And | Or | Xor => self.fits_32_bits(value),
                Shl => self.fits_32_bits(value) && is_short_shift(),
                Shr => self.fits_32_bits(a) && is_short_shift(),
                Div | Rem | Min | Max | Abs | CountOnes => self.fits_32_bits(a) && self.fits_32_bits(b),
                _ => false,
            };
        if narrows { DType::U32 } else { self.kernel[a].ty }
    }

    fn wrapping(
        &self,
        operator: &'static str,
        a: ValueId,
        b: ValueId,
        ty: DType,
        exact: fn(i128, i128) -> Option<i128>,
    ) -> (Expr, DType) {
        let (x, y) = (self.kernel[a].facts, self.kernel[b].facts);
        let in_range = |(x, y)| exact(x, y).is_some_and(|result| Facts::between(result, result).fits(ty));
        if ty == modular(ty)
            || [(x.min, y.min), (x.min, y.max), (x.max, y.min), (x.max, y.max)].into_iter().all(in_range)
        {
            let (left, right) = self.pair(a, b, ty);
            return (left.binary(operator, right), ty);
        }
        (self.exactly(a, modular(ty)).binary(operator, self.bare(b)), modular(ty))
    }

    fn may_fault(&self, dividend: ValueId, divisor: ValueId) -> bool {
        let least = Facts::of_type(self.kernel[dividend].ty).min;
        let (dividend, divisor) = (self.kernel[dividend].facts, self.kernel[divisor].facts);
        divisor.admits(0) || divisor.admits(-1) && dividend.admits(least)
    }

    fn total_division(&self, op: Scalar, a: ValueId, b: ValueId, ty: DType) -> Expr {
        let name = format!("{}_{ty}", if op == Scalar::Div { "divide" } else { "remainder" });
        let parameters = [("a", ty, self.bare(a)), ("b", ty, self.bare(b))];
        self.helpers.function(&name, ty, parameters, || match (op, ty.is_signed()) {
            (Scalar::Div, true) => format!("return b == 0 ? 0 : b == -1 ? ({ty})(0 - ({})a) : a / b;", modular(ty)),
            (Scalar::Div, false) => "return b == 0 ? 0 : a / b;".into(),
            (_, true) => "return b == 0 || b == -1 ? 0 : a % b;".into(),
            (_, false) => "return b == 0 ? 0 : a % b;".into(),
        })
    }

    fn shift_count(&self, shifted: ValueId, count: ValueId) -> Expr {
        let mask = self.kernel[shifted].ty.bits() - 1;
        match self.constant(count) {
            Some(count) => Expr::atom(count & u64::from(mask)),
            None if self.kernel[count].facts.max <= mask.into() => self.value(count),
            None => self.value(count).binary("&", Expr::atom(mask)),
        }
    }

    fn bit_function(&self, op: Scalar, a: ValueId, ty: DType) -> (Expr, DType) {
        let (suffix, spare) = if ty.bits() == 64 { ("ll", 0) } else { ("", 32 - u64::from(ty.bits())) };
        let call = |name| self.helpers.builtin(&format!("{name}{suffix}"), [self.exactly(a, types::unsigned(ty))]);
        match op {
            Scalar::CountOnes => (call("__popc"), DType::I32),
            Scalar::LeadingZeros => (call("__clz").unless_neutral("-", spare, 0), DType::I32),
            Scalar::ReverseBits => (call("__brev").unless_neutral(">>", spare, 0), modular(ty)),
            _ => unreachable!("{op:?} is not defined on {ty}"),
        }
    }

    /// `as` from an integer or a `Bool` to an integer.
    pub(super) fn integer_cast(&self, value: ValueId, to: DType) -> Expr {
        if to.bits() >= 8 || self.kernel[value].facts.fits(to) {
            return self.exactly(value, to);
        }
        self.with_low_bits(to, self.value(value))
    }
}

/// The type in which C++ arithmetic on `ty` wraps.
fn modular(ty: DType) -> DType {
    if ty.bits() == 64 { DType::U64 } else { DType::U32 }
}
