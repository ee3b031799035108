//! Rounding between `f64` and the narrow floating-point formats.

/// What a format does with its largest exponent.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    InfinityAndNan,
    /// Only the pattern of all ones is NaN.
    Nan,
    None,
}

/// A sign bit, a biased exponent and a mantissa, with subnormals.
#[derive(Clone, Copy)]
pub(super) struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    specials: Specials,
    saturates: bool,
    ties_away: bool,
}

#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    pub const F16: Self = Self::ieee(5, 10);
    pub const BF16: Self = Self::ieee(8, 7);
    pub const TF32: Self = Self { ties_away: true, ..Self::ieee(8, 10) };
    pub const E5M2: Self = Self::saturating(5, 2, Specials::InfinityAndNan);
    pub const E4M3: Self = Self::saturating(4, 3, Specials::Nan);
    pub const E3M2: Self = Self::saturating(3, 2, Specials::None);
    pub const E2M3: Self = Self::saturating(2, 3, Specials::None);
    pub const E2M1: Self = Self::saturating(2, 1, Specials::None);

    const fn ieee(exponent_bits: u32, mantissa_bits: u32) -> Self {
        let specials = Specials::InfinityAndNan;
        Self { exponent_bits, mantissa_bits, specials, saturates: false, ties_away: false }
    }

    const fn saturating(exponent_bits: u32, mantissa_bits: u32, specials: Specials) -> Self {
        Self { specials, saturates: true, ..Self::ieee(exponent_bits, mantissa_bits) }
    }

    /// The same format, overflowing to infinity or, if it has none, to NaN.
    pub const fn unsaturated(self) -> Self {
        Self { saturates: false, ..self }
    }

    #[inline]
    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    #[inline]
    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    #[inline]
    fn largest_finite(self) -> u64 {
        let ones = self.sign_bit() - 1;
        match self.specials {
            Specials::InfinityAndNan => ones - (1 << self.mantissa_bits),
            Specials::Nan => ones - 1,
            Specials::None => ones,
        }
    }

    #[inline(always)]
    pub fn decode(self, raw: u64) -> f64 {
        let code = raw & (self.sign_bit() - 1);
        let magnitude = if code > self.largest_finite() {
            let infinite = code.trailing_zeros() >= self.mantissa_bits;
            if infinite { f64::INFINITY } else { f64::NAN }
        } else if code >> self.mantissa_bits == 0 {
            code as f64 * power_of_two(1 - self.bias() - self.mantissa_bits as i32)
        } else {
            let rebias = ((1023 - self.bias()) as u64) << 52;
            f64::from_bits((code << (52 - self.mantissa_bits)) + rebias)
        };
        f64::from_bits(magnitude.to_bits() | u64::from(raw & self.sign_bit() != 0) << 63)
    }

    #[inline(always)]
    pub fn encode(self, value: f64) -> u64 {
        if value.is_nan() {
            return self.sign_bit() - 1;
        }
        let bits = value.abs().to_bits();
        let exponent = (bits >> 52) as i32 - 1023 + self.bias();
        let significand = bits & ((1 << 52) - 1) | 1 << 52;
        let dropped = (52 - self.mantissa_bits + (1 - exponent).max(0) as u32).min(63);
        let tie_up = if self.ties_away { 1 } else { significand >> dropped & 1 };
        let rounded = (significand + (1 << (dropped - 1)) - 1 + tie_up) >> dropped;
        // The leading one of a normal number, and any carry, add to the exponent field.
        let code = (((exponent - 1).max(0) as u64) << self.mantissa_bits) + rounded;
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        sign | code.min(self.largest_finite() + u64::from(!self.saturates))
    }
}

#[inline]
pub(super) fn decode_e8m0(raw: u8) -> f64 {
    if raw == 0xFF { f64::NAN } else { power_of_two(i32::from(raw) - 127) }
}

#[inline]
pub(super) fn encode_e8m0(value: f64, round_up: bool) -> u64 {
    if value.is_nan() {
        return 0xFF;
    }
    let carry = if round_up { (1 << 52) - 1 } else { 0 };
    ((value.abs().to_bits() + carry) >> 52).saturating_sub(1023 - 127).min(0xFE)
}
