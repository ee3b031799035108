//! Rust that a rewriting could easily get wrong.

same_meaning! {
    fn disabled_statements_stay_disabled(x, y, n) {
        let mut total = (1, 2);
        for i in 0..n {
            #[cfg(false)]
            std::mem::swap(&mut total.0, &mut total.1);
            #[cfg(false)]
            if x[i] > 0 { break; }
            #[cfg(true)]
            { total.1 += x[i]; }
        }
        y[20] = total.0 + total.1;
    }

    fn a_conditions_temporaries_die_before_its_arms(x, y, n) {
        let seen = std::cell::RefCell::new(vec![1]);
        if seen.borrow().len() == 1 && seen.borrow_mut().pop().is_some() {
            seen.borrow_mut().extend([2, 3]);
        }
        if n > 1 { y[seen.borrow().len()] = x[1]; }
    }

    fn exits_hide_in_operands(x, y, n) {
        for i in 0..n {
            y[if x[i] == 1 { continue } else { i }] = 1 + match x[i] { 9 => break, v => v };
            let _ = x[i] != 4 || continue;
            let positive = x[i] > 0 && { if x[i] == 7 { return; } true };
            y[i] += positive as i32;
        }
    }

    fn an_exit_in_a_loops_header_leaves_the_outer_loop(x, y, n) {
        'outer: for i in 0..n {
            for j in 0..(if x[i] < 0 { continue } else { i % 3 }) {
                y[j] += 1;
            }
            let mut k = 0;
            while { if x[i] == 9 { break 'outer; } k < 2 } {
                k += 1;
            }
            y[10] += k;
        }
    }

    fn operators_keep_their_precedence(x, y, n) {
        for i in 0..n {
            let mut v = x[i];
            v *= v - 1;
            y[i] = -v.abs() + (v - (1 - v)) * 2 - !v % 5 + (-v as i64 >> 1) as i32 + ((v < 3) == (v > 0)) as i32;
            y[i] -= if v > 4 { 1 } else { 2 } * 3;
        }
    }

    fn the_index_may_change_the_array(x, y, n) {
        if n == 0 { return; }
        let mut values = [1, 2];
        y[0] = values[{ values[1] = x[0]; 1 }];
        values = [values[1], values[0]];
        let copy = values;
        values[0] = 50;
        y[1] = copy[0] + copy[1] * 100 + values[0];
    }

    fn inner_items_have_their_own_names(x, y, n) {
        let mut total = 0;
        fn width(total: usize) -> usize {
            if total > 2 { return 2; }
            total
        }
        const LEN: usize = if 2 < 3 { 4 } else { 5 };
        struct Sum { total: Val<i32> }
        for i in 0..n { total += x[i]; }
        let Sum { total: copy } = Sum { total };
        y[width([0; LEN * 2].len())] = copy;
        if let Some(total) = Some(3) { y[5] = total; }
        for total in 0..2 { y[6] += total; }
    }

    fn a_loop_carries_what_it_assigned_last(x, y, n) {
        let (mut previous, mut is_first) = (0, true);
        for i in 0..n {
            if !is_first { y[i] = previous; }
            is_first = false;
            previous = 5;
            if x[i] < 0 { continue; }
            previous = x[i];
            if x[i] == 6 { break; }
            previous += 1;
        }
        y[20] = previous;
    }

    fn a_device_exit_hides_later_assignments(x, y, n) {
        let mut last = -1;
        for j in 0..5 {
            last = j as i32;
            if j >= n || x[j] < 0 { break; }
            last = 100;
        }
        y[0] = last;
        'skip: {
            last = 1;
            if n > 3 { break 'skip; }
            last = 2;
        }
        y[1] = last;
    }

    fn a_guard_does_not_outlast_its_branch(x, y, n) {
        for i in 0..n {
            if x[i] == 2 { break; }
            if i >= 2 { y[i] = x[i - 2]; }
        }
        for j in 0..3 {
            if n <= j { continue; }
            y[20 + j] = x[j];
        }
        if n > 2 { y[25] = 1; } else { y[25] = 2; }
    }

    fn an_arm_that_panics_is_not_taken(x, y, n) {
        for i in 0..n {
            if x[i] > 50 { panic!("{} is too large", x[i]); }
            y[i] = match i % 3 { 0 => 5, 1 => x[i], 2 => 7, _ => unreachable!() };
        }
    }

    fn long_chains(x, y, n) {
        for i in 0..n {
            y[i] = match x[i] {
                -9 => 1, -8 => 2, -7 => 3, -6 => 4, -5 => 5, -4 => 6, -3 => 7, -2 => 8, -1 => 9, 0 => 10,
                1 => 11, 2 => 12, 3 => 13, 4 => 14, 5 => 15, 6 => 16, 7 => 17, 8 => 18, 9 => 19, _ => 20,
            };
        }
    }

    fn iterators_carry_device_values(x, y, n) {
        if n < 4 { return; }
        let values: Vec<_> = (0..4).map(|j| x[j]).collect();
        let weights = [1, 2, 3, 4];
        let dot = values.iter().zip(weights).fold(x[0], |sum, (&v, w)| if v > 0 { sum + v * w } else { sum });
        let squares: [Val<i32>; 4] = std::array::from_fn(|j| values[j] * values[j]);
        for (j, square) in squares.iter().enumerate().rev().skip(1) {
            match square { 1 | 16 => y[j] = dot, _ => y[j] = *square }
        }
    }

    fn recursion_on_plain_values(x, y, n) {
        if n >= 5 { y[0] = largest(&[x[0], x[1], x[2], x[3], x[4]]); }
    } where {
        fn largest(values: &[Val<i32>]) -> Val<i32> {
            if let [only] = values { return *only; }
            let (left, right) = values.split_at(values.len() / 2);
            let (a, b) = (largest(left), largest(right));
            if a > b { return a; }
            b
        }
    }

    fn functions_return_borrows(x, y, n) {
        let mut lists = vec![vec![1], vec![2, 3]];
        longest(&mut lists).push(4);
        if n > 0 { y[lists[1].len()] = x[0] + evens(&lists[1]).sum::<i32>(); }
    } where {
        fn longest(lists: &mut [Vec<i32>]) -> &mut Vec<i32> {
            let at = if lists[0].len() > lists[1].len() { 0 } else { 1 };
            &mut lists[at]
        }

        fn evens(list: &[i32]) -> impl Iterator<Item = i32> {
            list.iter().copied().filter(|v| v % 2 == 0)
        }
    }
}
