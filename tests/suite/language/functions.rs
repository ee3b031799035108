//! Functions, methods, traits and closures.

same_meaning! {
    fn early_returns(x, y, n) {
        for i in 0..n {
            y[i] = classify(x[i]) + first_multiple(x[i], 3).1 * 100;
        }
    } where {
        fn classify(mut v: Val<i32>) -> Val<i32> {
            if v == 0 { return 0; }
            v *= v;
            for limit in [4, 16] {
                if v < limit { return limit; }
            }
            v
        }

        fn first_multiple(start: Val<i32>, of: i32) -> (Val<bool>, Val<i32>) {
            let mut v = start;
            loop {
                if v % of == 0 { return (true, v); }
                v += 1;
            }
        }
    }

    fn question_marks(x, y, n) {
        if n > 0 {
            y[0] = scaled(x[0], "3").unwrap_or(x[0]);
            y[1] = scaled(x[0], "three").unwrap_or(x[0]);
            y[2] = second(&[x[0]]).unwrap_or(x[0] - 1);
        }
    } where {
        fn scaled(v: Val<i32>, factor: &str) -> Result<Val<i32>, std::num::ParseIntError> {
            let factor: i32 = factor.parse()?;
            if v < 0 { return Ok(-v); }
            Ok(v * factor)
        }

        fn second(values: &[Val<i32>]) -> Option<Val<i32>> {
            Some(*values.get(1)? + 1)
        }
    }

    fn closures_capture_variables_and_return(x, y, n) {
        let mut total = 0;
        let clamp = |v: Val<i32>| -> Val<i32> {
            if v > 4 { return 4; }
            v
        };
        let mut add = |v: Val<i32>| total += clamp(v);
        for j in 0..3 {
            add(n as i32 + j);
        }
        for i in 0..n {
            total = apply(total, |mut v| { v += x[i]; v });
        }
        y[0] = total;
    } where {
        fn apply(v: Val<i32>, change: impl Fn(Val<i32>) -> Val<i32>) -> Val<i32> {
            if v % 2 == 0 { change(v) } else { change(change(v)) }
        }
    }

    fn variables_are_lent_to_calls(x, y, n) {
        let (mut a, mut b) = (n as i32, n as i32 * 2);
        for i in 0..n {
            if raise(&mut a, x[i] * 3) { y[i] = a; }
            std::mem::swap(&mut a, &mut b);
        }
        let mut plain = 1;
        double(&mut plain);
        y[vec![0; plain].len() + 20] = a - b;
    } where {
        fn raise(value: &mut Val<i32>, to: Val<i32>) -> Val<bool> {
            let is_raised = *value < to;
            *value = if is_raised { to } else { *value };
            is_raised
        }

        fn double(value: &mut usize) {
            *value *= 2;
        }
    }

    fn structs_are_variables_and_results(x, y, n) {
        let mut range = Span { low: (n as i32), high: (n as i32), scale: 2 };
        for i in 0..n {
            range = if x[i] < range.low { Span { low: x[i], ..range } } else { range.raised(x[i]) };
            range.high += 1;
        }
        y[0] = range.width();
    } where {
        impl Span {
            fn raised(self, to: Val<i32>) -> Self {
                if to <= self.high { return self; }
                let mut high = to;
                high *= self.scale;
                Span { high, ..self }
            }
        }

        trait Measured {
            fn ends(&self) -> [Val<i32>; 2];

            fn width(&self) -> Val<i32> {
                let [low, high] = self.ends();
                if high > low { high - low } else { 0 }
            }
        }

        impl Measured for Span {
            fn ends(&self) -> [Val<i32>; 2] {
                [self.low, self.high]
            }
        }
    }
}
