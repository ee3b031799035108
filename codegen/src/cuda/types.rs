//! The C++ types that hold the IR's, and their literals.
//!
//! An integer of under 8 bits is held by value in a byte, so a signed one is sign-extended. A float that C++ lacks is
//! held as its bits, in an unsigned integer that bears its name.

use rustc_hash::FxHashSet;

use super::Expr;
use crate::ir::{DType, integer_of};

pub const FIELDS: [char; 4] = ['x', 'y', 'z', 'w'];
pub const TENSOR_MAP: &str = "TensorMap";

pub fn name(ty: DType) -> &'static str {
    match ty {
        DType::F32 => "float",
        DType::F64 => "double",
        _ => ty.name(),
    }
}

/// The type in memory, where any byte but zero is true.
pub fn stored(ty: DType) -> DType {
    if ty == DType::Bool { DType::U8 } else { ty }
}

/// The narrowest unsigned type of whole bytes that holds the bits of `ty`.
pub fn unsigned(ty: DType) -> DType {
    match ty.bits() {
        64 => DType::U64,
        32 => DType::U32,
        16 => DType::U16,
        _ => DType::U8,
    }
}

/// The type of 1, 2 or 4 values in memory.
pub fn vector(ty: DType, len: usize) -> String {
    let sign = if ty.is_signed() { "" } else { "u" };
    match (ty, ty.bits()) {
        _ if len == 1 => name(stored(ty)).into(),
        (DType::F32 | DType::F64, _) => format!("{}{len}", name(ty)),
        (_, 64) => format!("{sign}longlong{len}"),
        (_, 32) => format!("{sign}int{len}"),
        (_, 16) => format!("{sign}short{len}"),
        _ => format!("{sign}char{len}"),
    }
}

/// The letter that binds a value to an operand of `asm`. Types of under 16 bits have none, and go in a `u32`.
pub fn constraint(ty: DType) -> char {
    match (ty, ty.bits()) {
        (DType::F32, _) => 'f',
        (DType::F64, _) => 'd',
        (_, 64) => 'l',
        (_, 16) => 'h',
        _ => 'r',
    }
}

/// The name of the type in a PTX instruction.
pub fn ptx(ty: DType) -> String {
    if ty.is_signed() { format!("s{}", ty.bits()) } else { stored(ty).name().into() }
}

/// The definitions of the type names that occur in `texts`.
pub fn definitions(texts: &[&str]) -> String {
    // With the dot as a letter, the type suffixes of PTX instructions do not count.
    let words = texts.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c)));
    let words: FxHashSet<&str> = words.collect();
    let mut text = String::new();
    for &ty in DType::ALL {
        if !matches!(ty, DType::Bool | DType::F32 | DType::F64) && words.contains(name(ty)) {
            let base = match (ty.bits(), ty.is_signed()) {
                (64, true) => "long long",
                (64, false) => "unsigned long long",
                (32, true) => "int",
                (32, false) => "unsigned",
                (16, true) => "short",
                (16, false) => "unsigned short",
                (_, true) => "signed char",
                (_, false) => "unsigned char",
            };
            text += &format!("using {ty} = {base};{}\n", if ty.is_float() { "  // its bits" } else { "" });
        }
    }
    if words.contains(TENSOR_MAP) {
        text += &format!("struct alignas(64) {TENSOR_MAP} {{ char bytes[128]; }};\n");
    }
    if text.is_empty() { text } else { text + "\n" }
}

/// A literal that has the type `ty`, or the type that C++ promotes it to.
pub fn literal(ty: DType, raw: u64) -> Expr {
    let (single, double) = (f32::from_bits(raw as u32), f64::from_bits(raw));
    match ty {
        DType::Bool => Expr::atom(raw != 0),
        // The compiler takes a subnormal literal for an underflow.
        DType::F32 if single.is_normal() || single == 0.0 => Expr::atom(format!("{single:?}f")),
        DType::F64 if double.is_normal() || double == 0.0 => Expr::atom(format!("{double:?}")),
        DType::F32 => Expr::atom(format!("__uint_as_float({raw:#x}u /* {single:?} */)")),
        DType::F64 => Expr::atom(format!("__longlong_as_double({raw:#x}ull /* {double:?} */)")),
        _ if ty.is_float() => Expr::atom(format!("{ty}({raw:#x} /* {:?} */)", ty.decode(raw) as f32)),
        DType::U32 => integer(raw.into(), "u"),
        DType::U64 => integer(raw.into(), "ull"),
        // C++ has no negative literals, and the magnitude of the least value is out of range.
        DType::I32 if raw == 1 << 31 => Expr::atom("(-0x7fffffff - 1)"),
        DType::I64 if raw == 1 << 63 => Expr::atom("(-0x7fffffffffffffffll - 1)"),
        DType::I64 => integer(integer_of(ty, raw), "ll"),
        _ => integer(integer_of(ty, raw), ""),
    }
}

/// A literal for a place that converts it to `ty`: a small integer needs no suffix there.
pub fn bare_literal(ty: DType, raw: u64) -> Expr {
    match integer_of(ty, raw) {
        value if ty.is_integer() && value.abs() <= i32::MAX.into() => integer(value, ""),
        _ => literal(ty, raw),
    }
}

fn integer(value: i128, suffix: &str) -> Expr {
    let is_mask = value >= 0xFFFF && (value + 1).count_ones() == 1;
    Expr::atom(if is_mask || value >= 1 << 20 { format!("{value:#x}{suffix}") } else { format!("{value}{suffix}") })
}
