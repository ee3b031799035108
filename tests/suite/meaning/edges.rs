//! The values of each type at which operations are likeliest to go wrong, as bits.

use warploom::layout::DType;

pub fn edges(ty: DType) -> Vec<u64> {
    let (bits, mask) = (ty.bits(), u64::MAX >> (64 - ty.bits()));
    let top = 1 << (bits - 1);
    let mut values = if ty == DType::Bool {
        vec![0, 1]
    } else if ty.is_integer() {
        let root = 1 << (bits / 2);
        let patterns = [0x5555_5555_5555_5556, 0x0123_4567_89AB_CDEF, mask.wrapping_sub(6), mask - 1, mask];
        [0, 1, 2, 3, 7, bits.into(), root - 1, root, top - 1, top, top + 1].into_iter().chain(patterns).collect()
    } else {
        let (one, infinity) = (ty.encode(1.0), ty.encode(f64::INFINITY));
        let least_normal = infinity & infinity.wrapping_neg();
        let numbers = [0.0, -0.0, 0.1, 0.5, 1.0, -1.0, 1.5, -2.5, 3.0, -7.0, 100.0, -f64::INFINITY, f64::NAN];
        let below_half = ty.encode(0.5).wrapping_sub(1);
        let patterns = [1, top | (least_normal - 1), least_normal, below_half, one + 1, infinity - 1, infinity];
        numbers.map(|number| ty.encode(number)).into_iter().chain(patterns).collect::<Vec<_>>()
    };
    values.iter_mut().for_each(|value| *value &= mask);
    values.sort_unstable();
    values.dedup();
    values
}

/// The edges, and the values round every limit and tie of a conversion. Narrow types give all their values.
pub fn conversion_edges(ty: DType) -> Vec<u64> {
    let mask = u64::MAX >> (64 - ty.bits());
    if ty.bits() <= 8 && ty != DType::Bool {
        return (0..=mask).collect();
    }
    let mut values = edges(ty);
    let mut around = |raw: u64| values.extend([raw.wrapping_sub(1), raw, raw.wrapping_add(1)].map(|raw| raw & mask));
    // A tie between neighbours with this many bits of mantissa, from an even and from an odd one.
    let ties = [1, 2, 3, 7, 10, 23, 52].into_iter().flat_map(|bits| [(bits + 1, 1), (bits + 1, 3)]);
    if ty.is_integer() {
        for (power, (shift, halves)) in
            [ty.bits() - 2, ty.bits() - 1].into_iter().flat_map(|p| ties.clone().map(move |tie| (p, tie)))
        {
            let tie = (1_u64 << power) + (halves << power.saturating_sub(shift));
            around(tie);
            around(tie.wrapping_neg());
        }
        [7, 8, 15, 16, 24, 31, 32].into_iter().for_each(|power| around(1 << power));
        around(65520);
    } else if ty.is_float() {
        let ties = ties.map(|(shift, halves)| 1.0 + halves as f64 / (1_u64 << shift) as f64);
        let powers = [
            -150, -149, -134, -127, -126, -25, -24, -17, -14, -10, -6, -5, -4, -2, 3, 5, 7, 8, 15, 16, 31, 32, 63, 64,
            127, 128,
        ];
        let overflows = [7.0, 7.75, 30.0, 464.0, 61440.0, 65520.0, 3.396_177_529_230_46e38];
        let subnormal_ties = [-149, -133, -24, -16, -9, -4, -3, -1].map(|power| libm::ldexp(1.5, power));
        for number in ties.chain(powers.map(|power| libm::ldexp(1.0, power))).chain(overflows).chain(subnormal_ties) {
            around(ty.encode(number));
            around(ty.encode(-number));
        }
        // NaNs with only low bits set, which truncation would turn into an infinity.
        values.extend([ty.encode(f64::INFINITY) + 1, mask]);
    }
    values.sort_unstable();
    values.dedup();
    values
}
