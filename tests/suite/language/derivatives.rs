//! `derivative` agrees with finite differences of plain Rust in `f64`, and refuses what it cannot follow.

use std::f64::consts::LN_2;

use warploom::layout::{Float, e4m3, tf32};
use warploom::prelude::*;
use warploom::{Real, derivative, ptx_with_model, value_and_derivative};

/// A function of the argument `x` and of a captured `w`.
type Function<T> = fn(Val<T>, Val<T>) -> Val<T>;
type Plain = fn(f64, f64) -> f64;

/// These are exact in every type, and at no kink of the functions below.
const POINTS: [f64; 6] = [-2.6875, -0.8125, -0.3125, 0.4375, 0.6875, 2.3125];
const CAPTURED: [f64; 2] = [1.75, -0.625];

/// Each row of `results` gets the function's own value, and then both results of `value_and_derivative`.
#[kernel]
fn differentiate<T: Real>(points: In<T>, results: Out<T>, function: Function<T>) {
    let i = grid(points.dim(0));
    let (x, w) = (points[(i, 0)], points[(i, 1)]);
    let (value, slope) = value_and_derivative(|x| function(x, w), x);
    results[(i, 0)] = function(x, w);
    results[(i, 1)] = value;
    results[(i, 2)] = slope;
}

/// The derivative at each `[x, w]`.
#[track_caller]
fn slopes<T: Real + Float>(function: Function<T>, points: &[[f64; 2]]) -> Vec<f64> {
    let device = Device::from_env().unwrap();
    let inputs: Vec<_> = points.as_flattened().iter().map(|&x| T::from_f64(x)).collect();
    let (inputs, mut results) =
        (device.upload(&inputs, (points.len(), 2)).unwrap(), device.zeros((points.len(), 3)).unwrap());
    differentiate(&inputs, &mut results, function).launch(&device).unwrap();
    let results: Vec<_> = device.download(&results).unwrap().into_iter().map(T::to_f64).collect();
    for (row, point) in results.chunks(3).zip(points) {
        assert_eq!(row[1].to_string(), row[0].to_string(), "the value at {point:?}");
    }
    results.chunks(3).map(|row| row[2]).collect()
}

#[track_caller]
fn slope_at(x: f64, w: f64, function: Function<f32>) -> f64 {
    slopes(function, &[[x, w]])[0]
}

/// Compares at every point where `plain` is defined.
#[track_caller]
fn check<T: Real + Float>(function: Function<T>, plain: Plain, tolerance: f64) {
    const STEP: f64 = 1.0 / 65536.0;
    let all = CAPTURED.into_iter().flat_map(|w| POINTS.map(|x| [x, w]));
    let points: Vec<_> = all.filter(|&[x, w]| plain(x, w).is_finite()).collect();
    assert!(points.len() >= 3, "the function is defined at too few points");
    for (slope, &[x, w]) in slopes(function, &points).into_iter().zip(&points) {
        let difference = |step: f64| (plain(x + step, w) - plain(x - step, w)) / (2.0 * step);
        let expected = (4.0 * difference(STEP) - difference(2.0 * STEP)) / 3.0;
        let is_close = (slope - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(is_close, "in {} at x = {x} and w = {w}: {slope}, not {expected}", T::DTYPE);
    }
}

/// Checks each expression in `f32` and `f64`, against itself as plain Rust or else what follows its arrow.
macro_rules! rules {
    (|$x:ident, $w:ident| within $single:literal, $double:literal: $($staged:expr $(=> $plain:expr)?;)*) => {$(
        #[allow(unused_variables)]
        {
            println!("{}", stringify!($staged));
            let plain: Plain = |$x, $w| rules!(@first $($plain,)? $staged);
            check::<f32>(|$x, $w| $staged, plain, $single);
            check::<f64>(|$x, $w| $staged, plain, $double);
        }
    )*};
    (@first $first:expr $(, $other:expr)?) => { $first };
}

#[test]
fn arithmetic() {
    rules! { |x, w| within 1e-5, 1e-8:
        x;
        w;
        x + w;
        x * x + x;
        x - w;
        w - x;
        x * w;
        -(x * x);
        x / w;
        w / x;
        (x * x) / (x + w);
        x.recip();
        (x * x) % w;
        (w * w * w) % x;
        x.mul_add(w, w);
        w.mul_add(x, w);
        w.mul_add(w, x);
        (x * x).mul_add(x + w, x * w);
        (x * w).abs();
        x.min(w);
        x.max(w);
        (x * x).min(x * w);
        (x * x).max(x * w);
        (x * w).clamp(-w.abs(), w.abs());
        (x * x).rem_euclid(w);
        x * x.div_euclid(w);
        x.powi(5);
        x.powi(-2);
        x.to_degrees();
    }
}

/// The factor `w` tests the chain rule with each.
#[test]
fn functions() {
    rules! { |x, w| within 1e-4, 1e-8:
        x * x.floor();
        x * x.ceil();
        x * x.trunc();
        x * x.round();
        x * x.round_ties_even();
        (x * w).fract();
        (x * w).sqrt();
        (x * w).cbrt();
        (x * w).exp();
        (x * w).exp2();
        (x * w).exp_m1();
        (x * w).ln();
        (x * w).log2();
        (x * w).log10();
        (x * w).ln_1p();
        (x * w).sin();
        (x * w).cos();
        (x * w).tan();
        (x * w).asin();
        (x * w).acos();
        (x * w).atan();
        (x * w).sinh();
        (x * w).cosh();
        (x * w).tanh();
        (x * w).erf() => libm::erf(x * w);
        x.powf(w);
        w.powf(x);
        (x * x).powf(x * w);
        x.atan2(w);
        w.atan2(x);
        (x * x).atan2(x + w);
        x.hypot(w);
        (x * x).hypot(x * w);
        (w * w).log(x);
    }
}

#[test]
fn approximate_functions() {
    rules! { |x, w| within 1e-4, 1e-4:
        (x * w).exp2_approx() => (x * w).exp2();
        (x * w).exp_approx() => (x * w).exp();
        (x * w).log2_approx() => (x * w).log2();
        (x * w).ln_approx() => (x * w).ln();
        (x * w).recip_approx() => (x * w).recip();
        (x * w).sqrt_approx() => (x * w).sqrt();
        (x * w).rsqrt_approx() => (x * w).sqrt().recip();
        (x / w).sin_approx() => (x / w).sin();
        (x / w).cos_approx() => (x / w).cos();
    }
    rules! { |x, w| within 5e-3, 5e-3: (x * w).tanh_approx() => (x * w).tanh(); }
}

#[test]
fn signs() {
    rules! { |x, w| within 1e-5, 1e-8:
        x.copysign(w);
        w.copysign(x);
        (x * x).copysign(x);
        x.copysign(x * w);
        x.copysign(1.0);
        x.copysign(-1.0);
        x.copysign(w).copysign(x + w);
        w.copysign(x.copysign(w)) * x;
        x.copysign(w).signum() * x;
        x * x.signum();
    }
    check::<f32>(|x, _| (x.to_bits() ^ (1u32 << 31)).bitcast(), |x, _| -x, 1e-8);
    check::<f32>(|x, _| (x.to_bits() + (1u32 << 31)).bitcast(), |x, _| -x, 1e-8);
    check::<f32>(|x, _| (x.to_bits() & (u32::MAX >> 1)).bitcast(), |x, _| x.abs(), 1e-8);
}

#[test]
fn a_change_of_sign_counts_at_zero() {
    assert_eq!(slopes::<f32>(|x, _| (x.to_bits() ^ (1u32 << 31)).bitcast(), &[[0.0; 2], [-0.0; 2]]), [-1.0; 2]);
    let points = [[0.0, 1.0], [0.0, -1.0], [-0.0, 1.0], [-0.0, -1.0]];
    assert_eq!(slopes::<f64>(|x, w| x.copysign(w), &points), [1.0, -1.0, -1.0, 1.0]);
}

#[test]
fn halves() {
    fn of<T: Real + Float>(tolerance: f64) {
        check::<T>(|x, w| x * x * w - x / w, |x, w| x * x * w - x / w, tolerance);
        check::<T>(|x, w| (x * w).tanh().max(-x.abs()), |x, w| (x * w).tanh().max(-x.abs()), tolerance);
        check::<T>(|x, w| x.copysign(w) * x.signum(), |x, w| x.copysign(w) * x.signum(), tolerance);
        check::<T>(|x, w| x.powi(w.abs().cast::<i32>() + 2), |x, w| x.powi(w.abs() as i32 + 2), tolerance);
    }
    of::<f16>(4e-3);
    of::<bf16>(3e-2);
}

#[test]
fn casts_between_floats_pass_it_on_and_those_to_integers_do_not() {
    check::<f32>(|x, w| (x * w).cast::<f64>().exp().cast(), |x, w| (x * w).exp(), 1e-5);
    check::<f64>(|x, w| (x * w).cast::<f32>().exp().cast(), |x, w| (x * w).exp(), 1e-5);
    check::<f32>(|x, w| (x * w).cast::<bf16>().cast(), |x, w| x * w, 1e-8);
    check::<f32>(|x, w| (x * w).cast::<tf32>().cast(), |x, w| x * w, 1e-8);
    check::<f32>(|x, w| (x * w).cast::<e4m3>().cast(), |x, w| x * w, 1e-8);
    check::<f32>(|x, _| x * x.cast::<i32>().cast::<f32>(), |x, _| x * x.trunc(), 1e-8);
    check::<f32>(|x, _| x * x.is_normal().cast::<u32>().cast::<f32>(), |x, _| x, 1e-8);
}

#[test]
fn kinks() {
    assert_eq!(slope_at(0.0, 0.0, |x, _| x.abs()), 0.0);
    assert_eq!(slope_at(0.0, 0.0, |x, w| x.hypot(w)), 0.0);
    assert_eq!(slope_at(0.0, 0.0, |x, w| x.gt(w).select(x * 2.0, x * 3.0)), 3.0);
    // A tie takes one side, and not the sum of both.
    assert_eq!(slope_at(1.0, 1.0, |x, w| x.max(x * w)), 1.0);
    assert_eq!(slope_at(1.0, f64::NAN, |x, w| (x * 2.0).min(x * w)), 2.0);
    assert_eq!(slope_at(1.0, f64::NAN, |x, w| (x * w).max(x * 2.0)), 2.0);
}

#[test]
fn what_stands_still_has_no_slope() {
    assert_eq!(slope_at(-1.0, 0.0, |x, w| x.max(w).sqrt()), 0.0);
    assert_eq!(slope_at(-1.0, 0.0, |x, w| x.max(w).sqrt_approx()), 0.0);
    assert_eq!(slope_at(-1.0, 0.0, |x, w| x.max(w).recip().atan()), 0.0);
    assert_eq!(slope_at(-1.0, 0.0, |x, w| x.gt(w).select(x.sqrt(), x)), 1.0);
    assert_eq!(slope_at(-1.0, 0.0, |x, w| x.max(w).ln().exp()), 0.0);
    assert_eq!(slope_at(-3.0, 2.0, |x, w| x.powf(x.max(w))), -6.0);
    assert_eq!(slope_at(0.0, 0.0, |x, w| x.powf(w)), 0.0);
    assert_eq!(slope_at(2.0, 0.0, |x, w| w.powf(x)), 0.0);
    assert_eq!(slope_at(0.0, 0.0, |x, _| x.sqrt()), f64::INFINITY);
}

#[test]
fn an_overflow_that_saturates_has_no_slope() {
    assert_eq!(slope_at(-100.0, 1.0, |x, w| w / (w + (-x).exp())), 0.0);
    assert_eq!(slope_at(-100.0, 1.0, |x, w| (w + (-x).exp_approx()).recip_approx()), 0.0);
    assert_eq!(slope_at(100.0, 1.0, |x, _| x.exp().tanh()), 0.0);
    // Here the exponential is finite, and only its slope has overflowed.
    assert_eq!(slope_at(-44.25, 1.0, |x, w| w / (w + (x * -2.0).exp())), 0.0);
    assert!(!slope_at(44.25, 1.0, |x, _| (x * 2.0).exp().ln_approx()).is_finite());
    assert!(slope_at(0.0, 0.0, |x, _| x.sqrt().cos()).is_nan());
    // Its true slope is 1, so zero would be a wrong answer that looks right.
    assert!(slope_at(100.0, 1.0, |x, _| x.exp().ln_1p()).is_nan());
}

#[test]
fn second_derivatives() {
    check::<f64>(|x, w| derivative(|x| (x * w).sin() / x, x), |x, w| (w * (x * w).cos() - (x * w).sin() / x) / x, 1e-8);
    // The inner call holds `x` still, and the outer one does not.
    check::<f64>(|x, w| x * derivative(|y| x * y * y, w), |x, w| 2.0 * x * x * w, 1e-8);
    // At these points a first derivative passes through zero.
    assert_eq!(slope_at(0.0, 0.0, |x, _| derivative(|x| (x * x).exp(), x)), 2.0);
    assert_eq!(slope_at(0.0, 1.0, |x, w| derivative(|x| w / (w + x * x), x)), -2.0);
    let power = slope_at(0.0, 2.0, |x, w| derivative(|x| (x + w).powf(x), x));
    assert!((power - (1.0 + LN_2 * LN_2)).abs() < 1e-5, "{power}");
}

/// Each body runs as plain Rust and as a `#[device]` function.
macro_rules! same_slope {
    ($(fn $name:ident($x:ident, $w:ident) $body:tt $(where { $($item:item)* })?)*) => {$(
        #[test]
        fn $name() {
            mod plain {
                use crate::language::plain::*;

                pub fn body($x: Val<f64>, $w: Val<f64>) -> Val<f64> $body

                $($($item)*)?
            }

            #[device]
            fn body($x: Val<f64>, $w: Val<f64>) -> Val<f64> $body

            $($(#[device] $item)*)?

            check(body, plain::body, 1e-8);
        }
    )*};
}

same_slope! {
    fn branches(x, w) {
        if x > 0.5 {
            (x * w).exp()
        } else if x < w {
            w
        } else {
            match (x * 2.0) as i32 {
                0 => x * x,
                _ => x.sin(),
            }
        }
    }

    fn early_returns(x, w) {
        if x < -1.0 {
            return x * w;
        }
        let square = x * x;
        if square > 1.0 {
            return w;
        }
        square.sin()
    }

    fn variables(x, w) {
        let (mut moving, mut still) = (x * x, w);
        if x > 0.0 {
            (moving, still) = (still, moving * x);
        }
        #[allow(clippy::needless_late_init, reason = "a variable that each arm sets is the case under test")]
        let late;
        if w > 0.0 {
            late = moving.sin();
        } else {
            late = w;
        }
        late + moving * 3.0 + still
    }

    fn arrays_with_a_device_index(x, w) {
        let mut terms = [x, w, x * x];
        terms[x.abs() as usize] *= x.cos();
        terms[0] + terms[1] * terms[2]
    }

    fn a_slope_that_arrives_in_a_later_iteration(x, w) {
        let (mut first, mut second) = (w, w);
        for _ in rolled(0..3) {
            second = second * w + first;
            first = (first * x).sin();
        }
        second
    }

    fn loops_with_exits(x, w) {
        let (mut sum, mut term) = (w, x);
        for iteration in 0..(w.abs() * 8.0) as usize {
            term *= x;
            if iteration % 3 == 1 {
                continue;
            }
            if term.abs() > 20.0 {
                break;
            }
            sum += term;
        }
        while sum.abs() > 3.0 {
            sum /= 2.0 + x * x;
        }
        sum
    }

    fn nested_calls(x, w) {
        let twice = |x: Val<f64>| leaky(leaky(x, w) - 0.25, x);
        let mut sum = twice(x);
        add_square(&mut sum, twice(x * w));
        sum
    } where {
        fn leaky(x: Val<f64>, slope: Val<f64>) -> Val<f64> {
            if x < 0.0 {
                return x * slope;
            }
            x.tanh()
        }

        fn add_square(sum: &mut Val<f64>, x: Val<f64>) {
            *sum += x * x;
        }
    }
}

#[test]
fn captured_values_stand_still_and_effects_happen_once() {
    #[kernel]
    fn probe(table: In<f32>, y: InOut<f32>, x: Val<f32>) {
        let (square, calls) = (x * x, Var::new(0f32));
        y[0] = derivative(|own| own * x + square, x);
        y[1] = derivative(|x| table[x as usize] + x.fract() * (table[x as usize + 1] - table[x as usize]), x);
        y[2] = derivative(|x| if x > 1.0 { x * x * x } else { x }, Val::from(2f32));
        for _ in rolled(0..2) {
            let counted = |x: Val<f32>| {
                calls += 1.0;
                y[3] += 1.0;
                x * calls.get()
            };
            y[4] += derivative(counted, x);
        }
        y[5] = calls.get();
    }

    let device = Device::from_env().unwrap();
    let (table, mut y) = (device.upload(&[1.0, 3.0, 10.0], 3).unwrap(), device.zeros(6).unwrap());
    probe(&table, &mut y, 1.5).launch(&device).unwrap();
    assert_eq!(device.download(&y).unwrap(), [1.5, 7.0, 12.0, 2.0, 3.0, 2.0]);
    let failure = probe(&table, &mut y, 2.5).launch(&device).and_then(|()| device.download(&y)).unwrap_err();
    assert!(failure.to_string().contains("derivatives.rs"), "{failure}");
}

#[test]
fn through_a_fragment() {
    check::<f32>(|x, w| (Fragment::filled(3, x) * x * w).reduce_all(|a, b| a + b), |x, w| 3.0 * x * x * w, 1e-5);
}

#[test]
fn of_each_element_of_a_tile() {
    #[kernel(tiles)]
    fn slopes(x: In<f32>, y: Out<f32>) {
        let slope = |[i]: [Val<usize>; 1], x| derivative(|x: Val<f32>| if x > 0.0 { x * x } else { x * i as f32 }, x);
        store(y.tile(4, 0), load(x.tile(4, 0)).map_indexed(slope));
    }

    let device = Device::from_env().unwrap();
    let (x, mut y) = (device.upload(&[3.0, -1.0, 0.25, -2.0], 4).unwrap(), device.zeros(4).unwrap());
    slopes(&x, &mut y).launch(&device).unwrap();
    assert_eq!(device.download(&y).unwrap(), [6.0, 1.0, 0.5, 3.0]);
}

#[device]
fn write_slope(y: &InOut<i32>, n: Val<i32>, function: impl Fn(Val<f32>) -> Val<f32>) {
    y[0] = derivative(function, n as f32) as i32; // here
}

mistakes! {
    "derivatives.rs";

    through_memory: "no derivative: its argument goes through memory",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let kept = smem::<f32>(1);
        write_slope(&y, n, |x| {
            kept[0] = x * x; // here
            kept[0]
        });
    }

    through_inline_ptx: "no derivative: its argument goes through inline PTX",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        // SAFETY: the instruction only computes its result.
        write_slope(&y, n, |x| unsafe { ptx_with_model("neg.f32 %0, %1;", x, |x: f32| -x) }); // here
    }

    through_another_thread: "no derivative: it works with other threads",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let warp = threads(32);
        write_slope(&y, n, |x| warp.reduce(x, |a, b| a + b)); // here
    }

    through_a_tile: "no derivative: it works on tiles",
    #[kernel(tiles)] fn wrong(y: InOut<i32>, n: Val<i32>) {
        write_slope(&y, n, |x| full(4, x).sum_all()); // here
    }

    through_an_outer_variable: "no derivative: its argument goes into a variable outside it",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let kept = Var::new(0f32);
        write_slope(&y, n, |x| {
            kept += x; // here
            kept.get()
        });
    }

    through_bits: "no derivative: it makes a float of the bits of its argument",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        write_slope(&y, n, |x| (x.to_bits() + (1u32 << 23)).bitcast());
    }

    through_a_count_of_bits: "no derivative: it makes a float of the bits of its argument",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        write_slope(&y, n, |x| x.to_bits() as f32);
    }

    through_the_bits_of_another_float: "no derivative: it makes a float of the bits of its argument",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        write_slope(&y, n, |x| (x as f16).bitcast::<bf16>() as f32);
    }

    through_bits_in_a_variable: "no derivative: the bits of its argument go into a variable",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        write_slope(&y, n, |x| {
            let bits = Var::new(x.to_bits()); // here
            if n > 0 {
                bits.set(0u32);
            }
            bits.get().bitcast()
        });
    }

    through_a_packed_fragment: "no derivative: the bits of its argument go into a variable",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        write_slope(&y, n, |x| Fragment::filled(2, x as f16).get(n & 1) as f32); // here
    }

    through_bits_as_an_index: "no derivative: the bits of its argument go to memory",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        write_slope(&y, n, |x| y[x.to_bits() >> 29u32] as f32); // here
    }
}
