//! What has no counterpart in plain Rust: iterators, `Var`, fragments, checks and printing.

use warploom::prelude::*;

fn run(
    len: usize,
    launch: impl FnOnce(&Device, &mut Buffer<i32>) -> warploom::Result<()>,
) -> warploom::Result<Vec<i32>> {
    let gpu = Device::from_env()?;
    let mut y = gpu.zeros(len)?;
    launch(&gpu, &mut y)?;
    gpu.download(&y)
}

/// The Collatz sequence, pulled one item at a time.
struct Collatz(Var<i32>);

#[device]
impl DeviceIterator for Collatz {
    type Item = Val<i32>;

    fn next(&self) -> (Val<bool>, Val<i32>) {
        let now = self.0.get();
        if now % 2 == 0 {
            self.0 /= 2;
        } else {
            self.0 = 3 * now + 1;
        }
        (now != 1, now)
    }
}

/// Multiples of three, by a counted loop of its own.
struct Triples(Val<i32>);

#[device]
impl DeviceIterator for Triples {
    type Item = Val<i32>;

    fn next(&self) -> (Val<bool>, Val<i32>) {
        (false, 0)
    }

    fn for_each(&self, body: impl Fn(Val<i32>)) {
        for i in 0..self.0 {
            body(3 * i);
        }
    }
}

#[kernel]
fn iterate(y: InOut<i32>, start: Val<i32>) {
    let sequence = Collatz(Var::new(start));
    for value in &sequence {
        if value == 16 {
            break;
        }
        if value % 2 == 1 {
            continue;
        }
        y[0] += value;
    }
    y[1] = sequence.next().1;
    'outer: for round in 0..2 {
        for value in Triples(start) {
            if value == 3 {
                continue;
            }
            if value > 6 + 3 * round {
                continue 'outer;
            }
            y[2] += value;
        }
        y[3] = 1;
    }
}

#[test]
fn device_iterators_take_exits() {
    assert_eq!(run(4, |gpu, y| iterate(y, 6).launch(gpu)).unwrap(), [6 + 10, 8, 6 + 6 + 9, 0]);
}

#[test]
fn an_index_with_an_effect_is_evaluated_once() {
    #[kernel]
    fn take_tickets(y: InOut<i32>) {
        threads(32);
        let ticket = || y.atomic(0).fetch_add(1) + 1;
        y[ticket()] += 1;
    }

    let mut expected = vec![1; 33];
    expected[0] = 32;
    assert_eq!(run(33, |gpu, y| take_tickets(y).launch(gpu)).unwrap(), expected);
}

#[test]
fn fragments_are_updated_inside_device_loops() {
    #[kernel]
    fn accumulate(y: Out<i32>, n: Val<i32>) {
        let mut sum = Fragment::filled(2, 1);
        let parts = [Fragment::from_values([1, 2]), Fragment::from_values([3, 4])];
        for i in 0..n {
            sum *= 2;
            sum += &parts[0];
            parts[0] += i;
            sum[1] -= parts[1][0];
        }
        y[1] = sum[1];
        sum = sum.map(|value| -value);
        y[0] = sum[0];
    }

    assert_eq!(run(2, |gpu, y| accumulate(y, 3).launch(gpu)).unwrap(), [-16, 2]);
}

#[test]
fn arithmetic_wraps_and_truncates_as_rusts_does() {
    #[kernel]
    fn edges(y: Out<i32>, seven: Val<i32>, large: Val<u32>) {
        let folded = Val::from(-7);
        for (at, minus_seven) in [folded, -seven].into_iter().enumerate() {
            y[3 * at] = minus_seven % 3;
            y[3 * at + 1] = minus_seven / 2;
            y[3 * at + 2] = i32::MAX + (minus_seven + 8);
        }
        y[6] = ((3 * large) % 3) as i32;
    }

    let results = run(7, |gpu, y| edges(y, 7, 0x5555_5556).launch(gpu)).unwrap();
    assert_eq!(results, [-1, -3, i32::MIN, -1, -3, i32::MIN, 2]);
}

#[test]
fn special_literals_keep_their_bits() {
    #[kernel]
    fn literals(y: Out<i32>, pick: Val<usize>) {
        for (at, literal) in [f32::NEG_INFINITY, f32::NAN, -0.0].into_iter().enumerate() {
            y[at] = (if pick == 0 { literal } else { 1.0 }).bitcast::<i32>();
        }
        y[3] = ((if pick == 0 { i64::MIN } else { 0 }) >> 32) as i32;
    }

    let expected = [f32::NEG_INFINITY, f32::NAN, -0.0].map(|literal| literal.to_bits() as i32);
    assert_eq!(run(4, |gpu, y| literals(y, 0).launch(gpu)).unwrap(), [&expected[..], &[i32::MIN]].concat());
}

#[test]
fn generic_code_casts_and_accumulates() {
    #[device]
    fn last<V: DeviceValue + Copy>(n: Val<usize>, first: V, step: impl Fn(V) -> V) -> V {
        let mut value = first;
        for _ in 0..n {
            value = step(value);
        }
        value
    }

    #[kernel]
    fn power<T: Real>(y: Out<i32>, n: Val<usize>) {
        let (value, count) = last(n, (Val::from(1.0 as T), Val::from(0)), |(v, c)| (v * 1.5 as T, c + 1));
        y[0] = (value * 8 as T) as i32 + count;
    }

    assert_eq!(run(1, |gpu, y| power::<f16>(y, 3).launch(gpu)).unwrap(), [30]);
    assert_eq!(run(1, |gpu, y| power::<f64>(y, 3).launch(gpu)).unwrap(), [30]);
}

const CHECKS_LINE: u32 = line!();
#[kernel]
fn checks(y: InOut<i32>, case: Val<i32>) {
    assert!(case != 1, "one is {}", y[100]);
    assert_eq!(case == 2, false);
    y[0] = match case {
        ..=2 | 4.. => [5, 6][(case == 4) as usize * 2],
        _ => unreachable!("three"),
    };
    for _ in (0..case).step_by((case != 5) as usize) {}
}

#[test]
fn a_failed_check_names_its_line_and_spares_the_device() {
    let failures =
        [(1, 3, "one is"), (2, 4, "case == 2"), (3, 7, "three"), (4, 6, "out of range"), (5, 9, "step of zero")];
    for (case, line, message) in failures {
        let error = run(1, |gpu, y| checks(y, case).launch(gpu)).unwrap_err().to_string();
        assert!(error.contains(message) && error.contains(&format!("{}:{}", file!(), CHECKS_LINE + line)), "{error}");
    }
    assert_eq!(run(1, |gpu, y| checks(y, 0).launch(gpu)).unwrap(), [5]);
}

#[kernel]
fn readable(x: In<f32>, y: Out<f32>, relu: bool) {
    let mut total = 0.0;
    for i in 0..x.dim(0) {
        let value = x[i];
        if value < 0.0 {
            continue;
        }
        total += if value > 1.0 { 1.0 } else { value };
        // A condition that folds traces one arm, and arms that agree need no register.
        let same = if Val::from(relu) { total } else { x[i + 1] };
        y[i] = if total > 3.0 {
            println!("{i}: {:?} {relu}", (total, 2));
            same
        } else {
            same
        };
    }
    for value in Triples(4.into()) {
        if total < value as f32 {
            break;
        }
        total -= 1.0;
    }
    y[0] = halved(total);
}

#[device]
fn halved(value: Val<f32>) -> Val<f32> {
    if value < 2.0 {
        return value;
    }
    value / 2.0
}

#[test]
fn snapshot_of_control_flow() {
    let (x, mut y) = (Buffer::stand_in(8).unwrap(), Buffer::stand_in(8).unwrap());
    insta::assert_snapshot!(readable(&x, &mut y, true).source(Arch::Sm90).unwrap());
}
