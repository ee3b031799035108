//! Loops and the exits from them.

same_meaning! {
    fn the_designs_example(x, y, n) {
        let mut sum = 0.0;
        let mut count = 0;
        for i in 0..n {
            if i + 1 < n && x[i + 1] > 3 {
                count += i;
                continue;
            }
            for j in 0..2 {
                sum += 2.0 * x[(2 * i + j) % n] as f32;
            }
            if sum > 9.0 {
                break;
            }
        }
        y[count % 32] = if y_len() > 0 { sum.max(0.0) as i32 } else { 0 };
    }

    fn stepped_and_reversed_ranges(_x, y, n) {
        let mut trail = [0usize; 7];
        for i in (1..n).step_by(3) { trail[0] = trail[0] * 5 + i; }
        for i in (1..n).rev() { trail[1] = (trail[1] * 5 + i) % 1001; }
        for i in (1..n).step_by(3).rev() { trail[2] = trail[2] * 5 + i; }
        for i in (1..n).rev().step_by(4) { trail[3] = trail[3] * 5 + i; }
        for i in (2..=n).step_by(n / 3 + 1) { trail[4] = trail[4] * 5 + i; }
        for i in (n as u8..=5).rev().step_by(2).rev() { trail[5] = trail[5] * 7 + i as usize; }
        for i in rolled(0..20).step_by(2).step_by(3) { trail[6] = trail[6] * 5 + i; }
        for (j, value) in trail.into_iter().enumerate() {
            y[j] = value as i32;
        }
    }

    fn ranges_reach_the_ends_of_their_type(_x, y, n) {
        for i in (250 - n as u8..=u8::MAX).step_by(4) { y[0] += i as i32; }
        for i in (i8::MIN..100 + n as i8).step_by(200) { y[1] += i as i32; }
        for i in (i64::MIN..=i64::MIN + n as i64).rev() { y[2] += (i % 10) as i32; }
        for i in u64::MAX - n as u64..=u64::MAX { y[3] += (i % 7) as i32; }
        for i in (0..n as u8).step_by(256) { y[4] += i as i32 + 1; }
        for i in -(n as i32)..2 { y[5] += i; }
    }

    fn bounds_are_evaluated_once(_x, y, n) {
        let mut end = n;
        for i in 0..end {
            end += 1;
            y[i] = end as i32;
        }
    }

    fn while_and_loop(x, y, n) {
        let mut i = 0;
        while i < n && x[i] != 0 {
            i += 1;
            if i == 2 { continue; }
            y[i] = 1;
        }
        let mut s = 1;
        while 2 * s < n { s *= 2; }
        let (at, value) = loop {
            if s >= n { break (n, -1); }
            if x[s] < 0 { break (s, x[s]); }
            s += 1;
        };
        y[20] = at as i32 * 100 + value;
    }

    fn plain_while_loops_unroll(x, y, n) {
        let mut pending = vec![3, 1, 2];
        while let Some(j) = pending.pop() {
            if j < n { y[j] = x[j]; }
        }
        while pending.len() < 2 {
            pending.push(pending.len() + 8);
        }
        y[pending[1]] = 4;
    }

    fn an_unrolled_argmax(x, y, n) {
        if n < 6 { return; }
        let mut best = (i32::MIN, 0);
        for j in 0..6 {
            if x[j] < best.0 { continue; }
            best = (x[j], j);
        }
        (y[0], y[1]) = (best.0, best.1 as i32);
    }

    fn exits_from_unrolled_loops(x, y, n) {
        'outer: for a in 0..3 {
            for b in 0..4 {
                if a * 4 + b >= n { break 'outer; }
                if b == 2 && a == 1 { continue 'outer; }
                if x[a * 4 + b] < -2 { break; }
                if x[a * 4 + b] == 1 { continue 'outer; }
                if x[a * 4 + b] == 4 { continue; }
                y[a * 4 + b] = 1;
            }
            y[20 + a] = 2;
        }
        y[31] = 3;
    }

    fn a_plain_exit_after_a_device_exit_is_conditional(x, y, n) {
        'outer: for a in 0..4 {
            for _ in 0..2 {
                if a >= n || x[a] > 0 { break; }
                y[a] = 5;
                if a < 9 { continue 'outer; }
            }
            y[10 + a] = 7;
        }
    }

    fn labels_cross_both_kinds_of_loop(x, y, n) {
        'rows: for i in 0..n {
            'unrolled: for j in 0..3 {
                for k in j..n {
                    if x[k] == 7 && i > 4 { break 'rows; }
                    if x[k] < x[i] { continue 'unrolled; }
                    if k > i + 1 { continue 'rows; }
                    y[i] += 1;
                }
                y[i] += 100;
            }
        }
    }

    fn labelled_blocks(x, y, n) {
        y[0] = 'found: {
            for i in 0..n {
                if x[i] < 0 { break 'found i as i32; }
            }
            if n == 0 { break 'found -2; }
            -1
        };
    }

    fn every_path_leaves(x, y, n) {
        for j in 0..3 {
            if j < n && x[j] > 0 {
                y[j] = 1;
                continue;
            } else {
                y[j] = 2;
                break;
            }
        }
        loop {
            y[5] += 1;
            if y[5] > n as i32 { return; }
        }
    }
}
