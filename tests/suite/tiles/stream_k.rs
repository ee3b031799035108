//! Shares of items whose lengths only the device knows.

use warploom::group::for_each_split;
use warploom::prelude::*;

const SIDE: usize = 16;

/// Each step of an item is a matrix of `x`. A split's sum of their products with ones goes to `sums[share + item]`.
#[kernel(tiles)]
fn sum_splits(x: In<f16>, #[unaligned] steps: In<u32>, sums: Out<f32>, splits: Out<u32>, shares: Val<usize>) {
    let share = grid(shares);
    let steps_of = |item: Val<usize>| steps[item] as usize;
    for_each_split([share, shares], steps.dim(0), steps_of, |split| {
        let mut acc = zeros::<f32>((SIDE, SIDE));
        for step in split.first_step..split.first_step + split.steps {
            acc +=
                dot(load(x.slice((split.item, step, .., ..)).tile((SIDE, SIDE), (0, 0))), full((SIDE, SIDE), f16::ONE));
        }
        sums[share + split.item] = acc.max_all();
        splits[share + split.item] = split.splits as u32;
    });
}

#[test]
fn every_step_is_in_one_split_and_the_shares_are_equal() -> warploom::Result<()> {
    let (most_steps, mut random) = (9, fastrand::Rng::with_seed(1));
    let value = |item: usize, step: usize| ((item + 3 * step) % 7 + 1) as f32;
    for device in super::devices() {
        for (items, shares) in [(1, 4), (3, 40), (32, 5), (33, 1), (70, 7), (0, 2)] {
            let steps: Vec<u32> = (0..items).map(|item| random.u32(u32::from(item == 0)..=most_steps as u32)).collect();
            let (mut expected, mut line) = (vec![(0.0, 0); shares + items], 0);
            let length = (steps.iter().sum::<u32>() as usize).div_ceil(shares);
            for (item, count) in steps.iter().map(|&count| count as usize).enumerate() {
                for step in 0..count {
                    let (sum, splits) = &mut expected[(line + step) / length + item];
                    *sum += value(item, step) * SIDE as f32;
                    *splits = ((line + count - 1) / length - line / length + 1) as u32;
                }
                line += count;
            }

            let element =
                |at: usize| f16::from_f32(value(at / SIDE / SIDE / most_steps, at / SIDE / SIDE % most_steps));
            let x = Vec::from_iter((0..items * most_steps * SIDE * SIDE).map(element));
            let (x, steps) = (device.upload(&x, (items, most_steps, SIDE, SIDE))?, device.upload(&steps, items)?);
            let (mut sums, mut splits) = (device.zeros(shares + items)?, device.zeros(shares + items)?);
            let call = sum_splits(&x, &steps, &mut sums, &mut splits, shares);
            let plan = call.explain(device.arch())?;
            assert!(!plan.contains("not pipelined"), "{plan}");
            call.launch(&device)?;
            let found = Vec::from_iter(device.download(&sums)?.into_iter().zip(device.download(&splits)?));
            assert_eq!(found, expected, "{items} items in {shares} shares on {device}");
        }
    }
    Ok(())
}
