//! Mistakes that only specialising can find. Each is an `Err` that names the line marked `// here`.

use std::cell::Cell;

use warploom::prelude::*;

/// Writes device code when it is dropped.
#[derive(Clone)]
struct Guard<'a>(&'a InOut<i32>);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.set(0, 1);
    }
}

fn smuggle(value: Option<Val<i32>>) -> Option<Val<i32>> {
    thread_local!(static HIDDEN: Cell<Option<Val<i32>>> = const { Cell::new(None) });
    HIDDEN.replace(value)
}

#[device]
fn fibonacci(n: usize) -> usize {
    if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) } // here
}

#[device]
fn factorial(n: Val<i32>) -> Val<i32> {
    if n < 2 { 1 } else { n * factorial(n - 1) } // here
}

#[device]
fn count_unless_zero(count: &mut usize, n: Val<i32>) {
    if n == 0 {
        return; // here
    }
    *count += 1;
}

#[device]
fn plain_sign(n: Val<i32>) -> i32 {
    if n < 0 {
        return -1; // here
    }
    1
}

#[device]
fn parsed_where_positive(n: Val<i32>) -> Result<(), std::num::ParseIntError> {
    if n > 0 {
        "x".parse::<i32>()?; // here
    }
    Ok(())
}

#[derive(Clone, Copy, DeviceValue)]
struct Scaled(Val<i32>, #[constant] usize);

mistakes! {
    "mistakes.rs";

    shapes_differ: "shape",
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let sum = Fragment::filled(4, n);
        sum += &Fragment::filled(3, n); // here
    }

    too_much_shared_memory: "shared memory",
    #[kernel] fn wrong(y: InOut<i32>, _n: Val<i32>) {
        y[0] = smem::<i32>(Layout::row_major((1024, 1024)))[0]; // here
    }

    a_value_outlives_its_region: "`loaded` is used outside",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        if n > 0 {
            let loaded = y[1];
            smuggle(Some(loaded));
        }
        y[0] = smuggle(None).unwrap(); // here
    }

    a_loop_unrolls_without_bound: "unrolls more than",
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        for _ in 0u64.. { let _ = n; } // here
    }

    a_plain_condition_never_changes: "unrolls more than",
    #[kernel] fn wrong(_y: InOut<i32>, _n: Val<i32>) {
        let pending = Vec::from([1]);
        while !pending.is_empty() {} // here
    }

    nested_loops_unroll_too_far: "nested loops",
    #[kernel] fn wrong(_y: InOut<i32>, _n: Val<i32>) {
        for _ in 0..2000 { for _ in 0..2000 {} } // here
    }

    an_iterator_unrolls_too_far: "operations to trace",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        y[0] = (0..1_000_000_000).fold(n, |sum, i| sum * i); // here
    }

    a_recursion_branches_too_far: "operations to trace",
    #[kernel] fn wrong(y: InOut<i32>, _n: Val<i32>) {
        y[0] = fibonacci(100) as i32;
    }

    only_a_plain_value_would_end_a_loop: "nothing leaves",
    #[kernel] fn wrong(_y: InOut<i32>, _n: Val<i32>) {
        let iterations = 0;
        loop { // here
            if iterations > 3 { break; }
        }
    }

    the_device_ends_a_recursion: "nested more than",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        y[0] = factorial(n);
    }

    a_device_return_skips_a_plain_effect: "cannot return on a device condition",
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        count_unless_zero(&mut 0, n);
    }

    a_device_return_gives_a_plain_value: "plain value",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        y[0] = plain_sign(n);
    }

    a_question_mark_leaves_a_device_branch: "InvalidDigit",
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let _ = parsed_where_positive(n);
    }

    a_kernel_returns_an_error: "invalid digit",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) -> Result<(), std::num::ParseIntError> {
        if n == 0 { return Ok(()); }
        y[0] = "x".parse::<i32>()?; // here
        Ok(())
    }

    a_device_break_leaves_a_plain_iterator: "plain iterator",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let mut items = 0..4;
        for item in items.by_ref() { // here
            if n == item { break; }
        }
        y[0] = items.count() as i32;
    }

    an_exit_skips_the_drop_of_a_local: "dropped",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        for i in 0..n {
            let _guard = Guard(&y);
            if i == 2 { continue; } // here
        }
    }

    an_exit_skips_the_drop_of_an_item: "dropped",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        for _guard in [Guard(&y)] {
            if n == 2 { return; } // here
        }
    }

    an_exit_skips_the_drop_of_a_matched_value: "dropped",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        if let Some(_guard) = Some(Guard(&y)).filter(|_| true) {
            y[1] = n;
            if n == 2 { return; } // here
        }
    }

    an_exit_skips_the_end_of_a_mutable_borrow: "dropped",
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let mut values = [0; 2];
        'outer: for i in 0..n {
            for value in &mut values {
                *value += 1;
                if *value > i { break 'outer; } // here
            }
        }
    }

    a_constant_field_varies: "#[constant]",
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let scaled = if n > 0 { Scaled(n, 1) } else { Scaled(n, 2) }; // here
        y[scaled.1] = scaled.0;
    }

    a_plain_index_is_past_a_variables_end: "index 2 is out of range",
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let mut pair = [0; 2];
        pair[2] = n; // here
    }

    a_device_value_has_a_precision: "precision",
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        println!("{:.2}", n as f32); // here
    }
}

#[test]
fn the_tracer_survives_a_panic_inside_open_regions() {
    #[kernel]
    fn picky(y: Out<i32>, n: Val<i32>, limit: i32) {
        for j in 0..4 {
            if n == j {
                break;
            }
            for i in 0..n {
                assert!(j < limit, "too far");
                y[j] = i;
            }
        }
    }

    let source = |limit| picky(&mut Buffer::stand_in(8).unwrap(), 0, limit).source(Arch::Sm90).unwrap();
    let before = source(4);
    let panic = std::panic::catch_unwind(|| source(2)).unwrap_err();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "too far");
    assert_eq!(source(5), before);
}
