//! How the IR's types are spelled in a stored plan.

use serde::{Deserialize, Serialize};
use warploom_codegen::ir::{Approximate, Math, Paired, Scalar, TensorFacts};
use warploom_layout::DType;

pub(super) mod dtype {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use warploom_layout::DType;

    pub fn serialize<S: Serializer>(dtype: &DType, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(dtype.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<DType, D::Error> {
        String::deserialize(from)?.parse().map_err(de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TensorFacts")]
pub(super) struct Facts {
    rank: u8,
    unit_mode: Option<u8>,
    align_bytes: u8,
    extent_align_bytes: u8,
    wide: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Scalar", rename_all = "snake_case")]
#[rustfmt::skip]
pub(super) enum Operation {
    Add, Sub, Mul, Div, Rem, MulHigh, MulAdd, Neg, Abs, Min, Max,
    And, Or, Xor, Not, Shl, Shr, CountOnes, LeadingZeros, ReverseBits,
    Eq, Ne, Lt, Le, Select, Cast, Bitcast, Pack,
    Extract(u8),
    CastPair(#[serde(with = "dtype")] DType),
    WidenPair,
    Paired(#[serde(with = "PairedOperation")] Paired, #[serde(with = "dtype")] DType),
    Math(#[serde(with = "MathFunction")] Math),
    Approximate(#[serde(with = "ApproximateFunction")] Approximate),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Paired", rename_all = "snake_case")]
#[rustfmt::skip]
enum PairedOperation { Add, Sub, Mul, MulAdd, Neg, Abs, Min, Max }

#[derive(Serialize, Deserialize)]
#[serde(remote = "Math", rename_all = "snake_case")]
#[rustfmt::skip]
enum MathFunction {
    Sqrt, Floor, Ceil, Trunc, Round, RoundTiesEven, Exp, Exp2, Ln, Log2, Sin, Cos, Tanh,
    Erf, ExpM1, Ln1p, Log10, Cbrt, Tan, Asin, Acos, Atan, Sinh, Cosh, Pow, Atan2, Hypot,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Approximate", rename_all = "snake_case")]
#[rustfmt::skip]
enum ApproximateFunction { Exp2, Log2, Rcp, Sqrt, Rsqrt, Sin, Cos, Tanh }
