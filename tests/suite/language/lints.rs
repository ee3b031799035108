//! Tidy device code stays free of warnings once it is rewritten. `cargo clippy` is what checks this.

#![deny(warnings, trivial_casts, unused_qualifications, clippy::all, clippy::pedantic)]
#![allow(clippy::cast_possible_truncation, clippy::cast_possible_wrap, reason = "about the casts as they are written")]

use warploom::Arithmetic;
use warploom::prelude::*;

#[derive(Clone, Copy, DeviceValue)]
struct Best<T: Element> {
    value: Val<T>,
    at: Val<usize>,
}

#[device]
impl<T: Arithmetic> Best<T> {
    fn or(self, other: Self) -> Self {
        if other.value > self.value { other } else { self }
    }
}

#[device]
fn step(mut value: Val<i32>, limit: Option<i32>) -> Option<Val<i32>> {
    let limit = limit?;
    if value > limit {
        return Some(value);
    }
    while value < limit && value != 0 {
        value += 2;
    }
    Some(value)
}

#[device]
fn bump(value: &mut Val<i32>) {
    *value += 1;
}

#[kernel]
fn everything(input: In<i32>, output: InOut<i32>, bias: Option<i32>) {
    let mut best = Best { value: input[0], at: Val::from(0) };
    let mut sums = [0; 2];
    let (mut low, mut high) = (0, 1);
    let width = host! { [1, 2].len() };
    'rows: for row in (0..input.dim(0)).step_by(1) {
        let value = input[row];
        assert!(value < 100, "too large");
        best = best.or(Best { value, at: row });
        for column in 0..width {
            if value < 0 || value == 7 {
                continue 'rows;
            }
            sums[column] += 2 * low + value;
        }
        (low, high) = (high, low);
        bump(&mut low);
    }
    for sum in &mut sums {
        *sum *= 2;
    }
    let kind = match sums[0] {
        0 => 1,
        small @ 1..=9 if small != high => small,
        _ => 3,
    };
    let found = loop {
        if high > 3 {
            break high;
        }
        high += 1;
    };
    let offset = if let Some(bias) = bias { found + bias } else { 0 };
    let doubled = |value: Val<i32>| if value > 0 { value * 2 } else { value };
    let Some(stepped) = step(kind, bias) else { return };
    if matches!(stepped, 1 | 5) {
        println!("{stepped} {low}");
    }
    output[0] = doubled(stepped) + offset + best.at as i32;
}

#[test]
fn the_tidy_kernel_runs() {
    let gpu = Device::from_env().unwrap();
    let (input, mut output) = (gpu.upload(&[3, -1, 8], 3).unwrap(), gpu.zeros(1).unwrap());
    everything(&input, &mut output, Some(2)).launch(&gpu).unwrap();
    assert_eq!(gpu.download(&output).unwrap(), [2 * 3 + 6 + 2]);
}
