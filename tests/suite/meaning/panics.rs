//! Where a method of Rust's numbers would panic on its argument, the launch fails with the caller's line.

use warploom::prelude::*;

#[kernel]
fn misuse(y: Out<i32>, zero: Val<i32>, which: u32) {
    y[0] = match which {
        0 => 1 / zero,
        1 => zero.rem_euclid(zero),
        2 => zero.div_ceil(zero),
        3 => zero.clamp(1, zero),
        4 => zero.ilog2() as i32,
        5 => (zero - 1).isqrt(),
        _ => (zero + 1).checked_add(i32::MAX).expect("too many"),
    };
}

const FIRST_ARM: u32 = line!() - 10;

#[test]
fn a_bad_argument_fails_the_launch() {
    let device = super::device();
    let causes = ["by zero", "by zero", "by zero", "min <= max", "not positive", "negative", "too many"];
    for (cause, which) in causes.into_iter().zip(0..) {
        let mut y = device.zeros(1).unwrap();
        let error =
            misuse(&mut y, 0, which).launch(&device).and_then(|()| device.synchronize()).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains(&format!("panics.rs:{}", FIRST_ARM + which)), "{error}");
    }
}
