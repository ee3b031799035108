//! The emulator's report of bank conflicts, sectors and vector widths.

use warploom::prelude::*;

#[kernel]
fn down_columns(x: In<f32>, y: Out<f32>, pitch: usize) {
    let lane = threads(32).thread();
    let staged = smem::<f32>(Layout::row_major((32, pitch)));
    staged[(lane, 0)] = x[(lane, 0)];
    y[lane] = staged[(lane, 0)];
}

#[test]
fn columns_cost_banks_and_sectors() {
    let gpu = Device::emulator(Arch::Sm90);
    let (x, mut y) = (gpu.zeros::<f32>((32, 32)).unwrap(), gpu.zeros::<f32>(32).unwrap());
    for (pitch, conflicts) in [(32, 31), (33, 0)] {
        down_columns(&x, &mut y, pitch).launch(&gpu).unwrap();
        let advice = gpu.take_advice();
        let lines = advice.lines().iter().map(|line| {
            let sectors = (line.sectors_used(), line.sectors_fetched());
            (line.location().line(), line.access(), line.tensor(), line.vector_bytes(), line.bank_conflicts(), sectors)
        });
        let mut lines: Vec<_> = lines.collect();
        lines.sort_unstable();
        let expected = [
            (9, "global load", "x", 4, 0, (4, 32)),
            (9, "shared store", "staged", 4, conflicts, (0, 0)),
            (10, "global store", "y", 4, 0, (4, 4)),
            (10, "shared load", "staged", 4, conflicts, (0, 0)),
        ];
        assert_eq!(lines, expected, "{advice}");
    }
}
