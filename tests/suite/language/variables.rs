//! Variables, places and the order of evaluation.

same_meaning! {
    fn reads_are_snapshots(x, y, n) {
        let mut a = 256 / 2;
        for i in 0..n {
            let old = a;
            a += x[i];
            y[i] = old + { a -= 1; a } + a;
        }
    }

    fn shadowing_follows_scopes(x, y, n) {
        let mut v = 1;
        for i in 0..n {
            v += 1;
            let v = v * x[i];
            {
                let mut v = v;
                v -= 3;
                y[i] = v;
            }
            let add = |v: Val<i32>| v + 1;
            y[i] += add(v);
        }
        let mut v = v + 1;
        v *= 2;
        y[20] = v;
    }

    fn patterns_bind_variables(x, y, n) {
        let (mut low, mut high, step) = (0, 0, 2);
        for mut i in 0..n {
            i /= step;
            (low, high) = (high, low + x[i]);
        }
        [y[0], _, y[1]] = [low, high, high];
    }

    fn arrays_and_tuples_are_variables(x, y, n) {
        let mut counts = [0; 4];
        let mut grid = [[0; 2]; 2];
        let mut pair = (0, [1, 2]);
        for i in 0..n {
            counts[i % 4] += x[i];
            counts[3] = counts[(i + 1) % 3] + 1;
            grid[1][i % 2] -= 1;
            pair.0 += pair.1[i % 2];
            pair.1[0] = x[i];
        }
        let table = [5, 6, 7];
        for i in rolled(0..4) {
            y[i] = counts[i] + table[i % 3] * 1000;
        }
        y[4] = grid[1][0] * 10 + grid[n % 2][1];
        y[5] = pair.0 + pair.1.len() as i32;
    }

    fn loops_run_through_variables_mutably(x, y, n) {
        let (mut sums, mut counts) = ([0; 3], [0; 3]);
        for i in 0..n {
            for (j, (sum, count)) in sums.iter_mut().zip(&mut counts).enumerate() {
                *sum += x[i] * j as i32;
                *count = if *sum > 0 { *count + 1 } else { 0 };
            }
        }
        for j in 0..3 {
            y[j] = sums[j] * 100 + counts[j];
        }
    }

    fn an_index_is_evaluated_once_after_the_value(x, y, n) {
        let mut next = 0;
        for i in 0..n {
            y[{ next += 1; next }] += x[i] + next as i32;
        }
        y[{ next += 1; next }] = next as i32;
    }

    fn plain_collections_hold_device_values(x, y, n) {
        if n < 3 { return; }
        let mut values = vec![x[0]; 3];
        values[1] = 4;
        values[2] += x[1];
        values[n % 3] *= 2;
        values[(n + 1) % 3] = x[2];
        let mut nested = vec![Vec::new(), Vec::new()];
        nested[1].push(values[n % 2]);
        let mut sizes = std::collections::HashMap::new();
        sizes.insert("rows", 7);
        for (j, value) in values[1..].iter().chain(&nested[1]).enumerate() {
            y[j + sizes["rows"]] = *value;
        }
        for value in &mut values {
            *value += 1;
        }
        values = values.iter().map(|&v| if v > 2 { v } else { 0 }).collect();
        y[0] = values[0] + values[1] + values[2];
    }

    fn a_let_may_be_assigned_later(x, y, n) {
        let first;
        if n > 0 { first = x[0]; } else { first = -1; }
        y[0] = first;
    }

    fn annotations_name_either_stage(x, y, n) {
        let mut total: f32 = 0.5;
        let mut steps: Val<u8> = 0;
        let limit: Val<i32> = 3;
        for i in 0..n {
            total += x[i].min(limit) as f32;
            steps += 1;
        }
        y[0] = (1.0 / total * 1000.0) as i32 + steps as i32;
    }

    fn casts_keep_rusts_meaning(x, y, n) {
        enum Kind { Second = 2 }
        y[0] = Kind::Second as i32 + 'a' as i32 + (5_000_000_000 as u64 % 7) as i32 + true as i32;
        for i in 0..n {
            y[i + 1] = (x[i] as u8 as f32 * 3.0) as i8 as i32 + x[i] % 3 + x[i] / 2;
        }
    }

    fn locals_may_have_any_name(x, y, n) {
        let (mut int, template) = (0, n as i32);
        #[allow(non_snake_case)]
        for threadIdx in 0..n {
            let größe = x[threadIdx] + template;
            let r#for = größe * größe;
            int += r#for;
        }
        y[0] = int;
    }

    fn macros_see_variables(x, y, n) {
        let mut last = 0;
        for i in 0..n { last = x[i]; }
        let values = vec![last, if last > 0 { 1 } else { 2 }];
        assert!(last < 100, "{last} is too large");
        assert_eq!(values.len(), 2);
        assert_ne!(values[1], 0);
        let mut label = String::new();
        label += "ab";
        y[format!("{label}{}", 1 < 2).len()] = values[0] + values[1];
    }

    fn host_blocks_are_plain(x, y, n) {
        let mut width = host!(1);
        while width < 5 { width *= 2; }
        let bits = host! {
            let (mut bits, mut rest) = (0, width);
            loop {
                if rest == 1 { break bits; }
                rest /= 2;
                bits += 1;
            }
        };
        let offsets = vec![1; bits];
        if n > 0 { y[offsets.len()] = x[0]; }
    }
}
