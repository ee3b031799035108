//! A product's operand gathered from pages, which TMA fetches where the indices come in runs.

use warploom::prelude::*;

const WIDTH: usize = 64;
const PAGES: usize = 12;

/// The sum over the steps of the gathered lines times `b`.
#[kernel(tiles)]
fn gathered(pages: In<f16>, slots: In<i32>, b: In<f16>, out: Out<f32>, page: usize, lines: usize) {
    grid(1);
    let all = pages.tile((.., page, WIDTH), (0, 0, 0)).transposed().grouped(2);
    let (b, mut sums) = (load(b.tile((WIDTH, WIDTH), (0, 0))), zeros::<f32>((lines, WIDTH)));
    for step in 0..slots.dim(0) {
        sums += dot(gather(&all, 0, load(slots.slice((step, ..)).tile(lines, 0))), &b);
    }
    store(out.tile((lines, WIDTH), (0, 0)), sums);
}

/// Whole pages, pages cut short, none at all, a page entered late, and lines from anywhere.
fn slots(random: &mut fastrand::Rng, page: usize, count: usize) -> Vec<i32> {
    let (page, end) = (page as i32, (PAGES * page) as i32);
    let mut slots = Vec::new();
    while slots.len() < count {
        let (first, kind, cut) = (random.i32(0..PAGES as i32 - 1) * page, random.u8(0..8), random.i32(1..page));
        slots.extend((0..page).map(|line| match kind {
            0 if line >= cut => -1,
            1 => -1,
            2 => first + cut + line,
            3 => random.i32(-1..end),
            _ => first + line,
        }));
    }
    slots.truncate(count);
    slots
}

#[test]
fn any_indices_give_what_plain_rust_does() -> warploom::Result<()> {
    let (steps, mut random) = (5, fastrand::Rng::with_seed(1));
    for (page, lines) in [(16, 128), (8, 64), (24, 192), (64, 128), (4, 64)] {
        let slots = slots(&mut random, page, steps * lines);
        let [x, b] =
            [PAGES * page, WIDTH].map(|rows| Vec::from_iter((0..rows * WIDTH).map(|_| random.i8(-2..=2) as f32)));
        let element = |at: usize| {
            let named = (0..steps).filter_map(|step| usize::try_from(slots[step * lines + at / WIDTH]).ok());
            named.map(|line| (0..WIDTH).map(|l| x[line * WIDTH + l] * b[l * WIDTH + at % WIDTH]).sum::<f32>()).sum()
        };
        let expected: Vec<f32> = (0..lines * WIDTH).map(element).collect();
        let [x, b] = [&x, &b].map(|values| Vec::from_iter(values.iter().map(|&value| f16::from_f32(value))));
        for device in super::devices() {
            let (x, b) = (device.upload(&x, (PAGES, page, WIDTH))?, device.upload(&b, (WIDTH, WIDTH))?);
            let (slots, mut out) = (device.upload(&slots, (steps, lines))?, device.uninit((lines, WIDTH))?);
            let call = gathered(&x, &slots, &b, &mut out, page, lines);
            let plan = call.explain(device.arch())?;
            assert_eq!(plan.contains("come in runs"), device.arch().has(Feature::Tma) && page >= 8, "{plan}");
            call.launch(&device)?;
            assert!(device.download(&out)? == expected, "pages of {page} on {device}");
        }
    }
    Ok(())
}

#[test]
fn a_run_past_the_last_page_fails_the_launch() -> warploom::Result<()> {
    for device in super::devices() {
        let (x, b, mut out) =
            (device.zeros((PAGES, 16, WIDTH))?, device.zeros((WIDTH, WIDTH))?, device.zeros((64, WIDTH))?);
        let slots = device.upload(&Vec::from_iter((0..64).map(|line| (PAGES as i32 - 3) * 16 + line)), (1, 64))?;
        let outcome = gathered(&x, &slots, &b, &mut out, 16, 64).launch(&device).and_then(|()| device.synchronize());
        assert!(outcome.unwrap_err().to_string().contains("index out of range"), "on {device}");
    }
    Ok(())
}
