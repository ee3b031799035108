//! `if`, `&&`, `||` and `match`.

same_meaning! {
    fn short_circuit_skips_the_load(x, y, n) {
        for i in 0..n + 1 {
            if i < n && x[i] > 0 {
                y[i] = 1;
            }
            if i >= n || x[i] < 0 {
                y[i] += 10;
            }
        }
    }

    fn arms_mix_plain_and_device_values(x, y, n) {
        let relu = y_len() > 3;
        for i in 0..n {
            let v = x[i];
            let a = if v > 0 { 1 } else { v };
            let b = if relu { v.max(0) } else { 0 };
            let (c, d) = if v % 2 == 0 { (v, 2) } else if v < -3 { (7, x[0]) } else { (-v, v) };
            let e = if v == 4 { 5 } else { 6 };
            y[i] = a + 10 * b + 100 * c + 1000 * d + e;
        }
    }

    fn conditions_have_effects_once_and_in_order(x, y, n) {
        let mut log = 0;
        for i in 0..n.min(4) {
            let both = { log = log * 3 + 1; x[i] > 0 } && { log = log * 3 + 2; x[i] < 5 };
            let either = { log += 1; both } || { log *= 2; x[i] == -1 };
            y[i] = either as i32 + 2 * both as i32;
        }
        y[20] = log;
    }

    fn ranges_contain_values_of_either_stage(x, y, n) {
        let mut count = 0;
        for i in 0..n {
            let v = x[i];
            let tests = [(0..4).contains(&v), (-3..=x[0]).contains(&v), (v..7).contains(&4), (2..y_len()).contains(&i)];
            y[i] = tests[0] as i32 + 2 * tests[1] as i32 + 4 * tests[2] as i32 + 8 * tests[3] as i32;
            if (1..9).contains(&count) || ('a'..='z').contains(&'A') {
                y[i] += 16;
            }
            count += v;
        }
    }

    fn matches_on_numbers(x, y, n) {
        const SPECIAL: i32 = 7;
        for i in 0..n {
            y[i] = match x[i] {
                0 => 100,
                1 | 2 => x[0],
                SPECIAL => 9,
                small @ -3..=-1 => small * 2,
                big if big > 5 && x[0] != big => big + 1000,
                i32::MIN..0 => -77,
                mut other => {
                    other += 1;
                    other
                }
            };
        }
    }

    fn matches_on_tuples_and_booleans(x, y, n) {
        for i in 0..n {
            y[i] = match (x[i] > 0, i % 3) {
                (true, 0) => 1,
                (true, k) => k as i32 + 10,
                (false, 1..) => 3,
                (false, 0) => continue,
            };
            if matches!(x[i], 1 | 4..=6) {
                y[i] += 100;
            }
            if let 0..=1 = i {
                y[i] += 1000;
            }
        }
    }

    fn matches_on_plain_enums(x, y, n) {
        #[derive(Clone, Copy)]
        enum Mode {
            Zero,
            Scale(i32),
            Copy,
        }
        for (j, mode) in [Mode::Zero, Mode::Scale(3), Mode::Copy].into_iter().enumerate() {
            let bias = if j == 1 { Some(n as i32) } else { None };
            let v = match mode {
                Mode::Zero => 0,
                Mode::Scale(k) => k * (n as i32),
                Mode::Copy => 5,
            };
            y[j] = v + if let Some(b) = bias { b } else { 0 };
            let Some(b) = bias else { continue };
            y[10] = b;
            if let Some(b) = bias && n > 0 && x[0] > b { y[11] = 1 } else { y[11] = 2 }
        }
    }

    fn plain_arms_keep_their_coercions(x, y, n) {
        let wide = y_len() > 100;
        let weights: &[i32] = if wide { &[1, 2, 3] } else { &[4, 5] };
        let name = match weights.len() { 2 => "two", _ => "other" };
        let mut kept = Vec::new();
        for &weight in weights {
            if weight > 4 {
                kept.push(weight);
            }
        }
        if n > 0 {
            y[0] = x[0] * kept[0] + name.len() as i32;
        }
    }
}
