//! Code that compiles only if inference works as it does in plain Rust.

same_meaning! {
    fn literals_take_their_type_from_later_use(x, y, n) {
        let mut stride = 1;
        let mut scale = 0.5f32;
        for i in 0..n {
            if i % (2 * stride) == 0 && 3 * stride + 1 < n { stride += 1; }
            scale = 1.0 - scale * 0.5;
            let weighted = (2.0 * scale).max(0.0) * x[i] as f32;
            y[i] = weighted.abs() as i32 + (1 << (i % 3)) + (stride.min(3) as i32);
        }
    }

    fn conversions_take_their_type_from_the_place(x, y, n) {
        let mut last: Val<i32> = 7.into();
        for i in 0..n {
            let v = if x[i] > 0 { x[i] } else { 0.into() };
            last = if v > 3 { 1.into() } else { last + v };
            if v == 9 { last = 2.into(); }
        }
        let parsed = "3".parse().unwrap();
        let mut sizes = Vec::new();
        sizes = [sizes.clone(), vec![parsed]].concat();
        let mut widest = None;
        for size in sizes {
            if widest < Some(size) { widest = Some(size); }
        }
        y[takes_usize(widest.unwrap())] = last;
    } where {
        fn takes_usize(value: usize) -> usize { value }
    }

    fn closures_need_no_types_for_arithmetic_or_indexing(x, y, n) {
        let at = |i| x[i];
        let twice = |v| v + v;
        for i in 0..n { y[i] = twice(at(i)); }
    }

    fn plain_comparisons_keep_their_types(x, y, n) {
        let (name, shape) = (String::from("ab"), [2, 3]);
        let kinds = [name == "ab", name.as_str() < "b", shape[..] == [2, 3], shape.first() != None, 'a' <= 'b'];
        for (j, kind) in kinds.iter().enumerate() {
            if *kind && j < n { y[j] = x[j]; }
        }
        for extent in shape.iter() {
            let doubled = extent * 2;
            if extent > &2 { y[doubled + 10] = 1; }
        }
    }

    fn branches_give_plain_things(x, y, n) {
        let wide = y_len() > 8;
        let sizes = if wide { vec![1, 2] } else { Vec::new() };
        let found = if wide { None } else { Some(1) };
        let pick: Box<dyn Fn(usize) -> usize> = if wide { Box::new(|v| v + 1) } else { Box::new(|v| v) };
        let (mut a, mut b) = (vec![0], vec![0, 0]);
        let longer = if a.len() > b.len() { &mut a } else { &mut b };
        longer.push(3);
        if n > 0 { y[pick(sizes[1]) + found.unwrap_or(4) + b.len()] = x[0]; }
    }

    fn fields_of_plain_structs_hold_device_values(x, y, n) {
        struct State { total: Val<i32>, seen: Vec<usize> }
        if n < 2 { return; }
        let mut state = State { total: x[0], seen: vec![] };
        for j in 0..2 {
            state.total += x[j];
            state.seen.push(j);
        }
        state.seen[0] = 5;
        let State { total, seen } = state;
        y[seen[0]] = total;
    }
}
