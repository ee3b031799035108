//! Rust's `as` where a float is involved: it rounds once, saturates, and sends NaN to zero.

use crate::cuda::helper::Effect;
use crate::cuda::{Expr, Printer, types};
use crate::ir::{DType, Facts, ValueId};

impl Printer<'_> {
    pub(super) fn cast(&self, value: ValueId, to: DType) -> Expr {
        let (mut from, mut expr) = (self.plan.held_as(value), self.value(value));
        if from == to {
            return expr;
        }
        if from.is_float() && from != DType::F64 {
            (expr, from) = (self.widened(from, expr), DType::F32);
        }
        let facts = self.kernel[value].facts;
        match (from, to) {
            (DType::F32, DType::F32) => expr,
            (_, DType::F32 | DType::F64) => expr.cast(to),
            _ if to.is_integer() => self.saturated(from, to, expr),
            (DType::F32, _) => self.narrowed(to, expr),
            _ if facts.min >= -(1 << 24) && facts.max <= 1 << 24 => self.narrowed(to, expr.cast(DType::F32)),
            _ => self.narrowed(to, self.rounded_to_odd(from, expr)),
        }
    }

    /// An `f32` that rounds to any narrower float just as `expr` itself would.
    fn rounded_to_odd(&self, from: DType, expr: Expr) -> Expr {
        let truncate = match from {
            DType::F64 => "__double2float_rz",
            DType::I64 => "__ll2float_rz",
            DType::U64 => "__ull2float_rz",
            DType::I32 => "__int2float_rz",
            _ => "__uint2float_rz",
        };
        self.helpers.function(&format!("odd_f32_from_{from}"), DType::F32, [("x", from, expr)], || {
            format!(
                "// An odd last digit marks an inexact result, so that the next rounding sees no false tie.\n\
                 const float truncated = {truncate}(x);\n\
                 return __uint_as_float(__float_as_uint(truncated) | (({})truncated != x));",
                types::name(from)
            )
        })
    }

    fn saturated(&self, from: DType, to: DType, expr: Expr) -> Expr {
        let name = format!("{to}_from_{from}");
        let convert = |name: String, expr| {
            let ptx = self.helpers.ptx(name).returns(to, 1).input("x", from, expr);
            ptx.call(Effect::Pure, &format!("cvt.rzi.{}.{from} $result, $x;", types::ptx(to)))
        };
        if from == DType::F32 && to.bits() == 32 {
            return convert(name, expr);
        }
        self.helpers.function(&name, to, [("x", from, expr)], || {
            if to.bits() >= 32 {
                // These forms of the instruction turn NaN into the sign bit.
                return format!(
                    "return x != x ? 0 : {};",
                    convert(format!("truncate_{from}_to_{to}"), Expr::atom("x"))
                );
            }
            let Facts { min, max, .. } = Facts::of_type(to);
            format!("return min(max({}, {min}), {max});", self.saturated(from, DType::I32, Expr::atom("x")))
        })
    }
}
