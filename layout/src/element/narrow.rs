//! The integer and floating-point types that Rust lacks.

#![allow(non_camel_case_types, reason = "named like the primitive types they stand beside")]

use std::{cmp::Ordering, fmt};

use bytemuck::{Pod, Zeroable};

use super::{
    DType, Element, Float, Sealed,
    format::{self, Format},
};

macro_rules! narrow_integers {
    ($($name:ident($host:ty) $dtype:ident $min:literal $max:literal;)*) => {$(
        #[doc = concat!("An integer from ", $min, " to ", $max, ".")]
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name($host);

        impl $name {
            /// The smallest value.
            pub const MIN: Self = Self($min);
            /// The largest value.
            pub const MAX: Self = Self($max);

            /// `value`, if it is in range.
            pub const fn new(value: $host) -> Option<Self> {
                if matches!(value, $min..=$max) { Some(Self(value)) } else { None }
            }

            /// The low bits of `value`, as `as` would keep them.
            #[inline]
            pub const fn wrapping(value: $host) -> Self {
                let unused = 8 - DType::$dtype.bits();
                Self(value << unused >> unused)
            }

            /// The value as a byte-wide integer.
            pub const fn get(self) -> $host {
                self.0
            }
        }

        impl From<$name> for $host {
            fn from(value: $name) -> Self {
                value.0
            }
        }

        impl Sealed for $name {}

        impl Element for $name {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_raw(self) -> u64 {
                self.0 as u64 & ((1 << Self::DTYPE.bits()) - 1)
            }

            #[inline]
            fn from_raw(raw: u64) -> Self {
                Self::wrapping(raw as $host)
            }
        }

        print_as!($name, get);
    )*};
}

macro_rules! narrow_floats {
    ($($(#[$attribute:meta])* $name:ident($storage:ty) $dtype:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        ///
        /// [`Float`] converts it, rounding as [`DType::encode`] describes.
        #[derive(Clone, Copy, Default)]
        $(#[$attribute])*
        #[repr(transparent)]
        pub struct $name($storage);

        impl Sealed for $name {}
        impl Float for $name {}

        impl Element for $name {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_raw(self) -> u64 {
                self.0.into()
            }

            #[inline]
            fn from_raw(raw: u64) -> Self {
                Self((raw & ((1 << Self::DTYPE.bits()) - 1)) as $storage)
            }
        }

        impl From<$name> for f32 {
            fn from(value: $name) -> Self {
                value.to_f32()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f64() == other.to_f64()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f64().partial_cmp(&other.to_f64())
            }
        }

        print_as!($name, to_f32);
    )*};
}

macro_rules! print_as {
    ($name:ident, $widen:ident) => {
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.$widen(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.$widen(), f)
            }
        }
    };
}

narrow_integers! {
    u1(u8) U1 0 1;
    u2(u8) U2 0 3;
    u4(u8) U4 0 15;
    u6(u8) U6 0 63;
    i1(i8) I1 -1 0;
    i2(i8) I2 -2 1;
    i4(i8) I4 -8 7;
    i6(i8) I6 -32 31;
}

narrow_floats! {
    #[derive(Pod, Zeroable)]
    tf32(u32) TF32 "The tensor cores' 19-bit float, stored as an `f32`.";
    #[derive(Pod, Zeroable)]
    e4m3(u8) E4M3 "An 8-bit float up to 448, with NaN and no infinity.";
    #[derive(Pod, Zeroable)]
    e5m2(u8) E5M2 "An 8-bit float up to 57344, with NaN and infinity.";
    e2m1(u8) E2M1 "A 4-bit float up to 6.";
    e2m3(u8) E2M3 "A 6-bit float up to 7.5.";
    e3m2(u8) E3M2 "A 6-bit float up to 28.";
    #[derive(Pod, Zeroable)]
    e8m0(u8) E8M0 "A block scale: a power of two from 2^-127 (the default) to 2^127, or NaN.";
}

impl e4m3 {
    /// Rounds to nearest even, and gives NaN past the largest value.
    pub fn from_f32_unsaturated(value: f32) -> Self {
        Self::from_raw(Format::E4M3.unsaturated().encode(value.into()))
    }
}

impl e5m2 {
    /// Rounds to nearest even, and gives infinity past the largest value.
    pub fn from_f32_unsaturated(value: f32) -> Self {
        Self::from_raw(Format::E5M2.unsaturated().encode(value.into()))
    }
}

impl e8m0 {
    /// Rounds the magnitude down, where [`Float::from_f32`] rounds it up.
    pub fn from_f32_toward_zero(value: f32) -> Self {
        Self::from_raw(format::encode_e8m0(value.into(), false))
    }
}
