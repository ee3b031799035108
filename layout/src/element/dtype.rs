//! Element types as run-time values.

use std::{fmt, str::FromStr};

use super::format::{self, Format};

macro_rules! dtypes {
    ($($variant:ident $name:literal $bits:literal $doc:literal;)*) => {
        /// The type of a tensor's elements. It prints and parses as its Rust name, such as `bf16`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $doc] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &'static [DType] = &[$(Self::$variant),*];

            /// The width of one element in a tensor.
            #[inline]
            pub const fn bits(self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }

            /// The name of the Rust type.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

dtypes! {
    Bool "bool" 8 "A truth value: a byte in a tensor, a bit in a packed array.";
    U1 "u1" 1 "1-bit unsigned integer.";
    U2 "u2" 2 "2-bit unsigned integer.";
    U4 "u4" 4 "4-bit unsigned integer.";
    U6 "u6" 6 "6-bit unsigned integer.";
    U8 "u8" 8 "8-bit unsigned integer.";
    U16 "u16" 16 "16-bit unsigned integer.";
    U32 "u32" 32 "32-bit unsigned integer.";
    U64 "u64" 64 "64-bit unsigned integer.";
    I1 "i1" 1 "1-bit signed integer: 0 or -1.";
    I2 "i2" 2 "2-bit signed integer.";
    I4 "i4" 4 "4-bit signed integer.";
    I6 "i6" 6 "6-bit signed integer.";
    I8 "i8" 8 "8-bit signed integer.";
    I16 "i16" 16 "16-bit signed integer.";
    I32 "i32" 32 "32-bit signed integer.";
    I64 "i64" 64 "64-bit signed integer.";
    F16 "f16" 16 "IEEE half precision.";
    BF16 "bf16" 16 "The upper half of an `f32`.";
    TF32 "tf32" 32 "An `f32` whose 13 lowest bits are ignored.";
    F32 "f32" 32 "IEEE single precision.";
    F64 "f64" 64 "IEEE double precision.";
    E4M3 "e4m3" 8 "8-bit float up to 448, with NaN and no infinity.";
    E5M2 "e5m2" 8 "8-bit float up to 57344, with NaN and infinity.";
    E2M1 "e2m1" 4 "4-bit float up to 6.";
    E2M3 "e2m3" 6 "6-bit float up to 7.5.";
    E3M2 "e3m2" 6 "6-bit float up to 28.";
    E8M0 "e8m0" 8 "A power of two from 2^-127 to 2^127, or NaN.";
}

impl DType {
    /// Whether this is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, Self::Bool)
    }

    /// Whether this is a signed or unsigned integer type; `Bool` is neither.
    #[inline]
    pub const fn is_integer(self) -> bool {
        use DType::*;
        self.is_signed() || matches!(self, U1 | U2 | U4 | U6 | U8 | U16 | U32 | U64)
    }

    /// Whether this is a signed integer type.
    #[inline]
    pub const fn is_signed(self) -> bool {
        use DType::*;
        matches!(self, I1 | I2 | I4 | I6 | I8 | I16 | I32 | I64)
    }

    /// The value of the element held in the low bits of `raw`. Exact for every float.
    #[inline]
    pub fn decode(self, raw: u64) -> f64 {
        let single = |bits: u32| f64::from(f32::from_bits(bits));
        let unused = 64 - self.bits();
        match self {
            Self::F64 => f64::from_bits(raw),
            Self::F32 => single(raw as u32),
            Self::TF32 => single(raw as u32 & !0x1FFF),
            Self::BF16 => single((raw as u32) << 16),
            Self::F16 => Format::F16.decode(raw),
            Self::E4M3 => Format::E4M3.decode(raw),
            Self::E5M2 => Format::E5M2.decode(raw),
            Self::E2M1 => Format::E2M1.decode(raw),
            Self::E2M3 => Format::E2M3.decode(raw),
            Self::E3M2 => Format::E3M2.decode(raw),
            Self::E8M0 => format::decode_e8m0(raw as u8),
            Self::Bool => f64::from(raw as u8 != 0),
            _ if self.is_signed() => ((raw << unused) as i64 >> unused) as f64,
            _ => (raw << unused >> unused) as f64,
        }
    }

    /// The bits of `value` in this type, rounded once as CUDA converts.
    ///
    /// Floats round to nearest, ties to even, except that `tf32` rounds ties away from zero and
    /// `e8m0` rounds the magnitude up. Floats of 8 bits or fewer saturate, and those without a NaN
    /// turn it into their largest value. Integers truncate and saturate, and NaN becomes 0.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        let mask = u64::MAX >> (64 - self.bits());
        let signed_max = (mask >> 1) as i64;
        match self {
            Self::F64 => value.to_bits(),
            Self::F32 => u64::from((value as f32).to_bits()),
            Self::TF32 => Format::TF32.encode(value) << 13,
            Self::BF16 => Format::BF16.encode(value),
            Self::F16 => Format::F16.encode(value),
            Self::E4M3 => Format::E4M3.encode(value),
            Self::E5M2 => Format::E5M2.encode(value),
            Self::E2M1 => Format::E2M1.encode(value),
            Self::E2M3 => Format::E2M3.encode(value),
            Self::E3M2 => Format::E3M2.encode(value),
            Self::E8M0 => format::encode_e8m0(value, true),
            Self::Bool => u64::from(value != 0.0),
            _ if self.is_signed() => (value as i64).clamp(!signed_max, signed_max) as u64 & mask,
            _ => (value as u64).min(mask),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The text given is not the name of a [`DType`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "unknown element type {0:?}; the types are {names}",
    names = DType::ALL.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ")
)]
pub struct ParseDTypeError(String);

impl FromStr for DType {
    type Err = ParseDTypeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = |dtype: &DType| dtype.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.iter().copied().find(named).ok_or_else(|| ParseDTypeError(text.into()))
    }
}
