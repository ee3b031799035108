//! Times composition and logical_divide of rank-4 layouts, at small and at large extents.
//!
//! Each line is: operation, layout, tiler, result, nanoseconds. `against_pycute.py` reads them.

use std::{hint::black_box, time::Instant};

use warploom_layout::{Layout, Result, composition, layout, logical_divide};

type Operation = fn(&Layout, &Layout) -> Result<Layout>;

/// The best of many short runs, since other work on the machine only ever adds time.
fn nanoseconds(operation: impl Fn() -> Result<Layout>) -> f64 {
    const CALLS: u32 = 1000;
    let run = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| drop(black_box(operation())));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    };
    (0..200).map(run).fold(f64::MAX, f64::min)
}

fn main() -> Result<()> {
    for n in [8i64, 128, 16384] {
        let whole = Layout::row_major((n, n, n, n));
        let tile = layout!((2, n, 2, n / 2):(1, n / 2, n * n * n, 2 * n * n));
        let operations: [(_, Operation); 2] =
            [("composition", |a, b| composition(a, b)), ("logical_divide", |a, b| logical_divide(a, b))];
        for (name, operation) in operations {
            let time = nanoseconds(|| operation(black_box(&whole), black_box(&tile)));
            println!("{name}\t{whole}\t{tile}\t{}\t{time:.0}", operation(&whole, &tile)?);
        }
    }
    Ok(())
}
