//! Conversions between `f32` and the floats that C++ lacks: by instruction where the target has one, else by hand.

use crate::Feature;
use crate::cuda::helper::Effect;
use crate::cuda::{Expr, Printer, types};
use crate::ir::DType;

/// The bits of the mantissa and the bias of the exponent, of a float of at most 8 bits that has a sign.
fn format_of(ty: DType) -> (u32, i32) {
    let mantissa_bits = match ty {
        DType::E4M3 | DType::E2M3 => 3,
        DType::E5M2 | DType::E3M2 => 2,
        _ => 1,
    };
    (mantissa_bits, (1 << (ty.bits() - mantissa_bits - 2)) - 1)
}

impl Printer<'_> {
    fn converts_pairs_to(&self, ty: DType) -> bool {
        match ty {
            DType::F16 | DType::BF16 => self.kernel.arch.has(Feature::HalfInstructions),
            _ => matches!(ty, DType::E4M3 | DType::E5M2) && self.kernel.arch.has(Feature::Fp8Mma),
        }
    }

    /// The exact `f32` of a float that is no wider.
    pub(in crate::cuda) fn widened(&self, from: DType, expr: Expr) -> Expr {
        let name = format!("f32_from_{from}");
        let body = match from {
            DType::F32 => return expr,
            DType::F16 => {
                let ptx = self.helpers.ptx(name).returns(DType::F32, 1).input("x", from, expr);
                return ptx.call(Effect::Pure, "cvt.f32.f16 $result, $x;");
            }
            DType::BF16 => "return __uint_as_float((u32)x << 16);".into(),
            DType::TF32 => "return __uint_as_float(x & 0xffffe000);".into(),
            DType::E5M2 => format!("return {};", self.widened(DType::F16, Expr::atom("x << 8"))),
            DType::E8M0 => "return __uint_as_float(x == 0xff ? 0x7fffffff : x == 0 ? 1 << 22 : x << 23);".into(),
            DType::E4M3 if self.converts_pairs_to(from) => {
                format!("return {};", self.widened(DType::F16, self.widened_pair(Expr::atom("x"))))
            }
            _ => widen_by_hand(from),
        };
        self.helpers.function(&name, DType::F32, [("x", from, expr)], || body)
    }

    /// Two `f16` of two `e4m3`.
    pub(super) fn widened_pair(&self, pair: Expr) -> Expr {
        const NAME: &str = "f16x2_from_e4m3x2";
        if self.converts_pairs_to(DType::E4M3) {
            let ptx = self.helpers.ptx(NAME).returns(DType::U32, 1).input("x", DType::U16, pair);
            return ptx.call(Effect::Pure, "cvt.rn.f16x2.e4m3x2 $result, $x;");
        }
        self.helpers.function(NAME, DType::U32, [("x", DType::U16, pair)], || {
            let [low, high] = ["x & 0xff", "x >> 8"].map(|half| self.widened(DType::E4M3, Expr::atom(half)));
            format!("return {};", self.cast_pair(DType::F16, low, high))
        })
    }

    /// Rounds an `f32` to a narrower float.
    pub(super) fn narrowed(&self, to: DType, expr: Expr) -> Expr {
        let name = format!("{to}_from_f32");
        if to == DType::F16 || to == DType::BF16 && self.converts_pairs_to(to) {
            let ptx = self.helpers.ptx(name).returns(to, 1).input("x", DType::F32, expr);
            return ptx.call(Effect::Pure, &format!("cvt.rn.{to}.f32 $result, $x;"));
        }
        self.helpers.function(&name, to, [("x", DType::F32, expr)], || match to {
            DType::BF16 => "const u32 bits = __float_as_uint(x);\n\
                 return x != x ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;"
                .into(),
            DType::TF32 => "return x != x ? 0x7fffe000 : (__float_as_uint(x) + 0x1000) & 0xffffe000;".into(),
            DType::E8M0 => "const u32 magnitude = __float_as_uint(x) & 0x7fffffff;\n\
                 return x != x ? 0xff : magnitude <= 1 << 22 ? 0 : min((magnitude + 0x7fffff) >> 23, 0xfeu);"
                .into(),
            _ if self.converts_pairs_to(to) => {
                format!("return {};", self.cast_pair(to, Expr::atom("x"), Expr::atom("0.0f")))
            }
            _ => narrow_by_hand(to),
        })
    }

    pub(super) fn cast_pair(&self, to: DType, low: Expr, high: Expr) -> Expr {
        let name = format!("pack_{to}");
        let (packed, saturation) = if to.bits() == 16 { (DType::U32, "") } else { (DType::U16, ".satfinite") };
        if self.converts_pairs_to(to) {
            let ptx = self.helpers.ptx(name).returns(packed, 1);
            let ptx = ptx.input("low", DType::F32, low).input("high", DType::F32, high);
            return ptx.call(Effect::Pure, &format!("cvt.rn{saturation}.{to}x2.f32 $result, $high, $low;"));
        }
        self.helpers.function(&name, packed, [("low", DType::F32, low), ("high", DType::F32, high)], || {
            let [low, high] = ["low", "high"].map(|half| self.narrowed(to, Expr::atom(half)));
            let high = if to.bits() == 16 { high.cast(packed) } else { high };
            format!("return {low} | ({high} << {});", to.bits())
        })
    }
}

fn widen_by_hand(from: DType) -> String {
    let ((mantissa_bits, bias), sign) = (format_of(from), 1 << (from.bits() - 1));
    let nan = if from == DType::E4M3 { "if ((x & 0x7f) == 0x7f) return __uint_as_float(0x7fffffff);\n" } else { "" };
    format!(
        "{nan}// Placed in a float's fields, the number differs from its value by a power of two, subnormals included.\n\
         return __uint_as_float(((x & {sign:#x}u) << {}) | ((x & {:#x}u) << {})) * 0x1p{}f;",
        32 - from.bits(),
        sign - 1,
        23 - mantissa_bits,
        127 - bias
    )
}

fn narrow_by_hand(to: DType) -> String {
    let ((mantissa_bits, bias), sign) = (format_of(to), 1 << (to.bits() - 1));
    let largest = types::literal(DType::F32, DType::F32.encode(to.decode(to.encode(f64::INFINITY))));
    let dropped = 23 - mantissa_bits;
    format!(
        "if (x != x) return {:#x};\n\
         const float magnitude = fminf(fabsf(x), {largest});\n\
         const u32 bits = __float_as_uint(magnitude);\n\
         const u32 subnormal = __float2uint_rn(magnitude * 0x1p{}f);\n\
         const u32 normal = ((bits + {:#x} + ((bits >> {dropped}) & 1)) >> {dropped}) - {};\n\
         return (magnitude < 0x1p{}f ? subnormal : normal) | ((__float_as_uint(x) >> {}) & {sign:#x});",
        sign - 1,
        bias - 1 + mantissa_bits as i32,
        (1 << (dropped - 1)) - 1,
        (127 - bias) << mantissa_bits,
        1 - bias,
        32 - to.bits()
    )
}
