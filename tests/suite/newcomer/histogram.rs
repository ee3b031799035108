//! Atomics on shared memory.

use warploom::prelude::*;

use super::{compiles_cleanly, device, values};

const TILE: usize = 1024;

/// Adds to `counts` how many of `x` fall in each of `bins` equal parts of `low..high`.
#[kernel]
fn histogram(x: In<f32>, counts: InOut<u64>, low: Val<f32>, high: Val<f32>, bins: usize) {
    require(counts.dim(0) == bins, "there must be one count for each bin");
    let block = threads(256);
    let local = smem::<u32>(bins);
    block.fill(&local, 0);
    block.sync();

    let (tiles, scale) = (x.dim(0).div_ceil(TILE), bins as f32 / (high - low));
    let blocks = tiles.min(sm_count());
    for tile in (grid(blocks)..tiles).step_by(blocks) {
        block.load_or(&x.tile(TILE, tile), f32::NAN).for_each(|[_], value| {
            if (low..high).contains(&value) {
                local.atomic((((value - low) * scale) as usize).min(bins - 1)).fetch_add(1);
            }
        });
    }
    block.sync();
    for bin in (block.thread()..bins).step_by(block.size()) {
        counts.atomic(bin).fetch_add(local[bin] as u64);
    }
}

#[test]
fn counts_what_is_in_range() {
    let device = device();
    for (len, bins) in [(0, 4), (7, 1), (5000, 12), (1024, 384)] {
        let (x, mut expected) = (values(len, 1), vec![0; bins]);
        for value in x.iter().filter(|value| (-0.5..1.0).contains(*value)) {
            expected[((value + 0.5) * (bins as f32 / 1.5)) as usize] += 1;
        }
        let mut counts = device.zeros(bins).unwrap();
        histogram(&device.upload(&x, len).unwrap(), &mut counts, -0.5, 1.0, bins).launch(&device).unwrap();
        assert_eq!(device.download(&counts).unwrap(), expected, "{len} values in {bins} bins");
    }
}

#[test]
fn compiles() {
    let (x, mut counts) = (Buffer::stand_in(4096).unwrap(), Buffer::stand_in(64).unwrap());
    compiles_cleanly(histogram(&x, &mut counts, 0.0, 1.0, 64), Arch::Sm80);
}
