//! Conversions of the types that the conformance tables leave out.

use proptest::prelude::*;
use warploom_layout::*;

use crate::properties::check;

#[test]
fn half_precision_rounds_as_the_half_crate_does() {
    for bits in 0..=u16::MAX {
        let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
        for (dtype, value) in [(DType::F16, half.to_f64()), (DType::BF16, brain.to_f64())] {
            let decoded = dtype.decode(bits.into());
            assert!(if value.is_nan() {
                decoded.is_nan()
            } else {
                decoded.to_bits() == value.to_bits() && dtype.encode(value) == bits.into()
            });
        }
    }
    // Few low bits are set, so that ties are common.
    check((any::<u32>(), 0..16), |(bits, zeros)| {
        let value = f32::from_bits(bits >> zeros << zeros);
        if !value.is_nan() {
            assert_eq!(DType::F16.encode(value.into()), f16::from_f32(value).to_raw());
            assert_eq!(DType::BF16.encode(value.into()), bf16::from_f32(value).to_raw());
            assert_eq!(tf32::from_f32(value).to_raw(), u64::from((value.to_bits() + 0x1000) & !0x1FFF));
        }
        !value.is_nan()
    });
}

#[test]
fn a_double_is_rounded_once() {
    let just_past_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
    assert_eq!(DType::F16.encode(just_past_a_tie), 0x3C01);
    assert_eq!((DType::F16.encode(65520.0), DType::BF16.encode(-1e300)), (0x7C00, 0xFF80));
}

#[test]
fn integers_keep_their_sign_and_range() {
    assert_eq!((i4::from_raw(0xF8), i4::MIN.to_raw(), (-1i16).to_raw()), (i4::MIN, 8, 0xFFFF));
    assert_eq!((i6::new(32), u2::new(3), i1::wrapping(1).get()), (None, Some(u2::MAX), -1));
    assert_eq!([-100.0, f64::NAN, 7.9].map(|value| DType::I4.decode(DType::I4.encode(value))), [-8.0, 0.0, 7.0]);
}

#[test]
fn names_round_trip() {
    assert!(DType::ALL.iter().all(|dtype| dtype.to_string().parse() == Ok(*dtype)));
    assert!("half".parse::<DType>().unwrap_err().to_string().contains("f16"));
}
