//! The operations that the random programs leave out, and their edge cases.

use warploom::prelude::*;
use warploom::tile::{atomic_max, gather_or, random_bits, random_normal, random_uniform, scatter_add};
use warploom::{e4m3, u4};

use super::devices;

#[kernel(tiles)]
fn comparisons(limit: Val<usize>, out: Out<bool>) {
    let (x, column) = (arange(5), arange(5).unsqueeze(1));
    let rows = [
        x < 2,
        2 < x,
        limit <= x,
        x == limit,
        &x != &x,
        !(x >= 4) & (x > 0),
        (column > x).select(1, 0).sum_along(0).squeeze(0) == 3,
    ];
    for (row, tile) in rows.iter().enumerate() {
        store(out.slice((row, ..)).tile(5, 0), tile);
    }
}

#[test]
fn a_comparison_takes_a_scalar_on_either_side() -> warploom::Result<()> {
    let device = Device::from_env()?;
    let mut out = device.zeros((7, 5))?;
    comparisons(1, &mut out).launch(&device)?;
    let text: String = device.download(&out)?.iter().map(|&holds| if holds { '1' } else { '0' }).collect();
    assert_eq!(text, ["11000", "00011", "01111", "01000", "00000", "01110", "01000"].concat());
    Ok(())
}

#[kernel(tiles)]
fn ordered<T: warploom::Arithmetic>(x: In<T>, values: Out<T>, indices: Out<u32>, len: usize) {
    let x = load(x.tile(len, 0));
    let ((sorted, from), (top, at)) = (x.sort_along(0), x.top_k_along(0, 3));
    store(values.tile(len, 0), sorted);
    store(values.skip(0, len).tile(3, 0), top);
    for (start, count, tile) in
        [(0, len, from), (len, 3, at), (len + 3, 1, x.argmax_along(0)), (len + 4, 1, x.argmin_along(0))]
    {
        store(indices.skip(0, start).tile(count, 0), tile);
    }
}

fn order_of<T: warploom::Arithmetic>(x: &[T]) -> warploom::Result<(Vec<T>, Vec<u32>)> {
    let (device, len) = (Device::from_env()?, x.len());
    let (mut values, mut indices) = (device.zeros(len + 3)?, device.zeros(len + 5)?);
    ordered(&device.upload(x, len)?, &mut values, &mut indices, len).launch(&device)?;
    Ok((device.download(&values)?, device.download(&indices)?))
}

#[test]
fn sorts_are_stable_and_put_nan_last() -> warploom::Result<()> {
    let x = [f64::NAN, 0.0, f64::INFINITY, -0.0, -3.0, f64::INFINITY, -3.0];
    let (expected, text) =
        ([4, 6, 3, 1, 2, 5, 0, 2, 5, 1, 2, 4], "[-3.0, -3.0, -0.0, 0.0, inf, inf, NaN, inf, inf, 0.0]");
    let (doubles, halves) = (order_of(&x)?, order_of(&x.map(f16::from_f64))?);
    assert_eq!((format!("{:?}", doubles.0), format!("{:?}", halves.0)), (text.into(), text.into()));
    assert_eq!([doubles.1, halves.1], [expected; 2]);
    assert_eq!(order_of(&[i64::MAX, i64::MIN, -1])?.0, [i64::MIN, -1, i64::MAX, i64::MAX, -1, i64::MIN]);
    assert_eq!(order_of(&[5i8, -128, 127, 0])?.0, [-128, 0, 5, 127, 127, 5, 0]);

    let long: Vec<_> = (0..1500u32).map(|i| i.wrapping_mul(2_654_435_761) % 1000).collect();
    let mut order = Vec::from_iter(0..1500);
    order.sort_by_key(|&i| long[i as usize]);
    assert_eq!(order_of(&long)?.1[..1500], order);
    Ok(())
}

#[kernel(tiles)]
fn recurrence(gates: In<i32>, terms: In<i32>, out: Out<i32>, shape: [usize; 3]) {
    let (gates, terms) = (load(gates.tile(shape, (0, 0, 0))), load(terms.tile(shape[2], 0)));
    let (_, states) = (&gates, &terms).scan(1, |(a, x), (b, y)| (a * b, x * b + y));
    store(out.tile(shape, (0, 0, 0)), states);
}

#[test]
fn a_scan_of_tuples_keeps_its_order_in_any_rank() -> warploom::Result<()> {
    let (device, shape) = (Device::from_env()?, [3, 45, 7]);
    let (gates, terms): (Vec<i32>, Vec<i32>) = ((0..945).map(|i| i % 5 - 2).collect(), (1..8).collect());
    let mut out = device.zeros(shape)?;
    recurrence(&device.upload(&gates, shape)?, &device.upload(&terms, 7)?, &mut out, shape).launch(&device)?;
    let mut expected = vec![0i32; 945];
    for at in 0..945 {
        expected[at] =
            if at / 7 % 45 == 0 { 0 } else { expected[at - 7].wrapping_mul(gates[at]) }.wrapping_add(terms[at % 7]);
    }
    assert_eq!(device.download(&out)?, expected);
    Ok(())
}

#[kernel(tiles)]
fn routed(table: In<f32>, ids: In<i32>, rows: Out<f32>, back: Out<f32>, counts: InOut<u32>, most: InOut<f32>) {
    let ids = load(ids.tile(4, 0));
    let found = gather_or(table.tile((.., 2), (0, 0)), 0, &ids, -1);
    store(rows.tile((4, 2), (0, 0)), &found);
    scatter(back.tile((.., 2), (0, 0)), 0, ids.cast::<u8>(), &found * 10.0);
    scatter_add(&counts, 0, ids.unsqueeze(1).broadcast_to((4, 5)), 1);
    atomic_max(most.tile(2, 0), found.max_along(0).squeeze(0));
}

#[test]
fn none_is_masked_and_any_other_bad_index_fails() -> warploom::Result<()> {
    let run = |ids: [i32; 4]| -> warploom::Result<_> {
        let device = Device::from_env()?;
        let (table, ids) = (device.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], (3, 2))?, device.upload(&ids, 4)?);
        let (mut rows, mut back) = (device.zeros((4, 2))?, device.zeros((3, 2))?);
        let (mut counts, mut most) = (device.zeros(3)?, device.upload(&[0.0, 9.0], 2)?);
        routed(&table, &ids, &mut rows, &mut back, &mut counts, &mut most).launch(&device)?;
        Ok(format!(
            "{:?}",
            (device.download(&rows)?, device.download(&back)?, device.download(&counts)?, device.download(&most)?)
        ))
    };
    let expected =
        "([5.0, 6.0, -1.0, -1.0, 1.0, 2.0, -1.0, -1.0], [10.0, 20.0, 0.0, 0.0, 50.0, 60.0], [5, 0, 5], [5.0, 9.0])";
    assert_eq!(run([2, -1, 0, -1])?, expected);
    // Different threads fail at each of three tensors, and a GPU reports any one of them.
    let message = run([2, 3, 0, -1]).unwrap_err().to_string();
    let is_named = |name: &str| message.contains(&format!("index out of range for `{name}`"));
    let is_later = !Device::from_env()?.is_emulator() && (is_named("back") || is_named("counts"));
    assert!(is_named("table") || is_later, "{message}");
    Ok(())
}

#[kernel(tiles)]
fn draws(seed: Val<u64>, bits: Out<u32>, reals: Out<f32>, shape: [usize; 2]) {
    let model = zeros::<u8>(shape);
    let counters = model.rows() * shape[1] + model.columns();
    store(bits.tile(shape, (0, 0)), random_bits(seed, &counters));
    store(reals.slice((0, .., ..)).tile(shape, (0, 0)), random_uniform(seed, &counters));
    store(reals.slice((1, .., ..)).tile(shape, (0, 0)), random_normal(seed, counters));
}

#[test]
fn random_numbers_depend_on_the_seed_and_the_counter_alone() -> warploom::Result<()> {
    let draw = |device: &Device, seed, shape: [usize; 2], warps| -> warploom::Result<_> {
        let (mut bits, mut reals) = (device.zeros(shape)?, device.zeros([2, shape[0], shape[1]])?);
        draws(seed, &mut bits, &mut reals, shape).hints(Hints::new().warps(warps)).launch(device)?;
        Ok((device.download(&bits)?, device.download(&reals)?))
    };
    let (bits, reals) = draw(&Device::emulator(Arch::Sm80), 0, [60, 60], 8)?;
    assert_eq!(bits[0], 0x6627_e8d5, "Philox4x32-10 of zeros");
    let device = Device::from_env()?;
    assert_eq!(draw(&device, 0, [8, 450], 5)?.0, bits);
    assert!(draw(&device, 1, [60, 60], 8)?.0.iter().zip(&bits).all(|(a, b)| a != b));
    let (uniform, normal) = reals.split_at(3600);
    let mean = |values: &[f32], power| values.iter().map(|x| x.powi(power)).sum::<f32>() / 3600.0;
    assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)) && (mean(uniform, 1) - 0.5).abs() < 0.02);
    assert!(mean(normal, 1).abs() < 0.06 && (mean(normal, 2) - 1.0).abs() < 0.08);
    Ok(())
}

#[kernel(tiles)]
fn shown(shape: [usize; 2]) {
    let model = zeros::<u8>(shape);
    let tile = model.rows() * 100 + model.columns();
    println!("tile {tile}, total {}", tile.sum_all());
}

#[kernel]
fn shown_by_a_group() {
    println!("{}", threads(64).arange(3));
}

#[test]
fn a_tile_is_printed_once() -> warploom::Result<()> {
    let device = Device::emulator(Arch::Sm90);
    shown([2, 3]).launch(&device)?;
    assert_eq!(device.last_printed(), "tile [[0, 1, 2],\n [100, 101, 102]], total 306\n");
    shown([4, 70]).launch(&device)?;
    assert!(device.last_printed().starts_with("tile [[0, 1, 2, ..., 67, 68, 69],\n [100, 101, 102, ..., 167,"));
    shown_by_a_group().launch(&device)?;
    assert_eq!(device.last_printed(), "[0, 1, 2]\n");
    Ok(())
}

#[kernel(tiles)]
fn once_each(tickets: InOut<u32>, seen: InOut<u32>, out: Out<u32>) {
    for i in tiles_of(&out, 200) {
        if i == 1 {
            continue;
        }
        let ticket = tickets.atomic(i).fetch_add(7);
        let earlier = full((1, 1), 1u32).map(|one| seen.atomic(i).fetch_add(one)).item();
        store(out.tile(200, i), ticket + earlier + tickets[i]);
    }
}

#[test]
fn an_effect_happens_once_and_every_thread_sees_its_result() -> warploom::Result<()> {
    let device = Device::from_env()?;
    let (mut tickets, mut seen) = (device.upload(&[10, 20, 30], 3)?, device.upload(&[100, 200, 300], 3)?);
    let mut out = device.zeros(600)?;
    once_each(&mut tickets, &mut seen, &mut out).hints(Hints::new().warps(4)).launch(&device)?;
    assert_eq!((device.download(&tickets)?, device.download(&seen)?), (vec![17, 20, 37], vec![101, 200, 301]));
    assert_eq!(device.download(&out)?, [[127; 200], [0; 200], [367; 200]].concat());
    Ok(())
}

#[kernel(tiles)]
fn transposed_nibbles(x: In<u4>, y: Out<u4>) {
    store(y.tile((24, 32), (0, 0)), load(x.tile((32, 24), (0, 0))).transposed());
}

#[test]
fn elements_of_under_a_byte_move_too() -> warploom::Result<()> {
    let (device, value) = (Device::from_env()?, |i: usize, j: usize| u4::from_raw((3 * i + 5 * j) as u64 % 16));
    let (x, mut y) = (
        device.upload(&Vec::from_iter((0..768).map(|at| value(at / 24, at % 24))), (32, 24))?,
        device.zeros((24, 32))?,
    );
    transposed_nibbles(&x, &mut y).launch(&device)?;
    assert!(device.download(&y)?.into_iter().eq((0..768).map(|at| value(at % 32, at / 32))));
    Ok(())
}

#[kernel(tiles)]
fn long_sum(a: In<e4m3>, d: Out<f32>) {
    let mut acc = full((64, 64), 1.0e6f32);
    for step in 0..a.dim(1) / 128 {
        let a = load(a.tile((64, 128), (0, step)));
        acc += dot(&a, a.transposed());
    }
    store(d.tile((64, 64), (0, 0)), acc);
}

#[test]
fn fp8_products_are_added_in_f32_by_default() -> warploom::Result<()> {
    use warploom::Float;
    for device in devices() {
        let (a, mut d) = (device.upload(&[e4m3::from_f64(1.0); 64 * 512], (64, 512))?, device.zeros((64, 64))?);
        long_sum(&a, &mut d).launch(&device)?;
        assert_eq!(device.download(&d)?, [1_000_512.0; 64 * 64]);
    }
    Ok(())
}

#[kernel(tiles)]
fn large_product(a: In<f16>, d: Out<f32>, k: usize) {
    let b = load(a.tile((128, k), (1, 0))).transposed();
    store(d.tile((128, 128), (0, 0)), dot(load(a.tile((128, k), (0, 0))), b));
}

#[test]
fn operands_that_do_not_fit_in_shared_memory_still_multiply() -> warploom::Result<()> {
    let device = Device::from_env()?;
    let device = if device.is_emulator() { Device::emulator(Arch::Sm120) } else { device.held_to(Arch::Sm86)? };
    let (a, mut d) = (device.upload(&vec![f16::ONE; 256 * 256], (256, 256))?, device.zeros((128, 128))?);
    let plan = large_product(&a, &mut d, 256).explain(device.arch())?;
    assert!(plan.contains("its stage does not fit in shared memory"), "{plan}");
    large_product(&a, &mut d, 256).launch(&device)?;
    assert_eq!(device.download(&d)?, [256.0; 128 * 128]);
    Ok(())
}

#[kernel(tiles)]
fn through_table(a: In<f16>, table: In<u32>, d: Out<f32>) {
    let mut acc = zeros::<f32>((64, 64));
    for step in 0..table.dim(0) {
        let a = load(a.slice((table[step], .., ..)).tile((64, 64), (0, 0)));
        acc += dot(&a, &a);
    }
    store(d.tile((64, 64), (0, 0)), acc);
}

#[test]
fn a_failed_check_ends_a_pipeline_with_its_line_and_no_result() -> warploom::Result<()> {
    for device in devices() {
        let (a, mut d) = (device.upload(&[f16::ONE; 2 * 64 * 64], (2, 64, 64))?, device.zeros((64, 64))?);
        let outcome = through_table(&a, &device.upload(&[0, 1, 0, 2, 1], 5)?, &mut d)
            .launch(&device)
            .and_then(|()| device.synchronize());
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains("index out of range for `a`") && message.contains(file!()), "{message}");
        assert_eq!(device.download(&d)?, [0.0; 64 * 64]);
    }
    Ok(())
}

#[kernel(tiles)]
fn number_groups(counts: In<u32>, y: Out<u32>) {
    for tile in warploom::tile::tiles_of_groups(&y, &counts, (4, 8)) {
        let rows = y.narrow(0, 0, tile.end_row).skip(0, tile.first_row);
        store(rows.tile((4, 8), (0, tile.column)), tile.group as u32 + 1);
    }
}

#[test]
fn each_row_of_each_group_is_in_one_of_its_tiles() -> warploom::Result<()> {
    for device in devices() {
        let mut y = device.zeros((16, 9))?;
        number_groups(&device.upload(&[5, 0, 8, 1], 4)?, &mut y).launch(&device)?;
        let expected = [(1, 5), (3, 8), (4, 1), (0, 2)].into_iter().flat_map(|(number, rows)| vec![number; rows * 9]);
        assert_eq!(device.download(&y)?, Vec::from_iter(expected));
        let outcome = number_groups(&device.upload(&[9, 8], 2)?, &mut y).launch(&device);
        assert!(outcome.and_then(|()| device.synchronize()).unwrap_err().to_string().contains("rows"));
    }
    Ok(())
}

#[kernel(tiles)]
fn count_visits(matrix: In<u8>, counts: In<u32>, visits: InOut<u32>, height: usize) {
    for tile in warploom::tile::tiles_of_groups(&matrix, &counts, (height, 1)) {
        let rows = (tile.end_row - tile.first_row).min(height) as u32;
        atomic_add(visits.tile((1, 1), (tile.group, tile.column)), full((1, 1), rows));
    }
}

#[test]
fn many_groups_of_any_size_are_each_covered_once() -> warploom::Result<()> {
    let (device, rng) = (Device::from_env()?, &mut fastrand::Rng::with_seed(1));
    // In the last, some counts are too large to be added up in a batch.
    for (groups, height, most) in [(7, 4, 30), (8, 4, 3), (90, 4, 14), (300, 16, 2), (19, 1 << 26, 300 << 20)] {
        let mut counts = Vec::from_iter((0..groups).map(|_| rng.u32(..most) * rng.u32(..2)));
        counts[groups / 2] = most;
        let (rows, one) = (counts.iter().sum::<u32>() as usize + 5, device.zeros::<u8>((1, 1))?);
        let (matrix, mut visits) = (one.broadcast((rows, 3))?, device.zeros((groups, 3))?);
        count_visits(&matrix, &device.upload(&counts, groups)?, &mut visits, height).launch(&device)?;
        assert_eq!(device.download(&visits)?, Vec::from_iter(counts.iter().flat_map(|&count| [count; 3])));
    }
    Ok(())
}

#[kernel(tiles)]
fn outer_product(x: In<f16>, d: Out<f32>) {
    let row = load(x.tile((1, 48), (0, 0)));
    store(d.tile((48, 48), (0, 0)), dot(row.transposed(), &row));
}

#[kernel(tiles)]
fn exact_square(x: In<f32>, d: Out<f32>) {
    let x = load(x.tile((128, 128), (0, 0))) + 1.0;
    store(d.tile((128, 128), (0, 0)), dot(&x, &x));
}

#[test]
fn the_smallest_stages_and_the_largest_exact_operands_multiply() -> warploom::Result<()> {
    for device in devices() {
        let mut d = device.zeros((48, 48))?;
        outer_product(&device.upload(&[f16::from_f32(3.0); 48], (1, 48))?, &mut d).launch(&device)?;
        assert_eq!(device.download(&d)?, [9.0; 48 * 48]);
        let mut d = device.zeros((128, 128))?;
        exact_square(&device.upload(&[1.0; 128 * 128], (128, 128))?, &mut d).launch(&device)?;
        assert_eq!(device.download(&d)?, [512.0; 128 * 128]);
    }
    Ok(())
}

#[kernel(tiles)]
fn shifted_back(y: InOut<u32>, z: Out<u32>) {
    store(y.tile(1024, 0), arange(1024).cast::<u32>());
    store(z.tile(1024, 0), load(y.skip(0, 500).tile(1024, 0)));
}

#[test]
fn a_load_sees_what_other_threads_have_stored() -> warploom::Result<()> {
    for device in devices() {
        let mut z = device.zeros(1024)?;
        shifted_back(&mut device.zeros(1024)?, &mut z).launch(&device)?;
        assert_eq!(device.download(&z)?, Vec::from_iter((500..1024).chain([0; 500])));
    }
    Ok(())
}

#[kernel(tiles)]
fn pairs(x: In<f16>, ones: In<f16>, out: Out<f32>, [rows, columns, mode]: [usize; 3], multiplies: bool) {
    let loaded = load(x.tile((rows, columns), (0, 0)));
    let x = if multiplies { dot(loaded, load(ones.tile((columns, columns), (0, 0)))) } else { loaded.cast() };
    let [even, odd] = x.deinterleaved(mode);
    store(out.tile(even.shape::<2>(), (0, 0)), even * 1000.0 + odd);
}

#[test]
fn a_tile_comes_apart_into_its_even_and_odd_elements() -> warploom::Result<()> {
    let shapes = [[64, 16, 0], [64, 16, 1], [128, 32, 0], [6, 10, 0], [6, 10, 1], [2, 1, 0], [3, 70, 1]];
    for (device, shape @ [rows, columns, mode]) in
        devices().iter().flat_map(|device| shapes.map(|shape| (device, shape)))
    {
        let values = Vec::from_iter((0..rows * columns).map(|at| (at * 7 % 999) as f32));
        let identity =
            Vec::from_iter((0..columns * columns).map(|at| f16::from_f32(f32::from(at % (columns + 1) == 0))));
        let x = device.upload(&Vec::from_iter(values.iter().map(|&value| f16::from_f32(value))), (rows, columns))?;
        let (half, next) = if mode == 0 { ((rows / 2, columns), columns) } else { ((rows, columns / 2), 1) };
        let expected =
            (0..values.len()).filter(|at| at / next % 2 == 0).map(|at| 1000.0 * values[at] + values[at + next]);
        for multiplies in [false, true] {
            let mut out = device.zeros(half)?;
            pairs(&x, &device.upload(&identity, (columns, columns))?, &mut out, shape, multiplies).launch(device)?;
            assert!(expected.clone().eq(device.download(&out)?), "{shape:?} on {device}");
        }
    }
    Ok(())
}

#[test]
fn a_range_of_the_greatest_length_is_the_rest_of_its_mode() -> warploom::Result<()> {
    #[kernel(tiles)]
    fn rest(x: In<i32>, len: Val<usize>, y: Out<i32>) {
        store(y.tile(8, 0), load(x.narrow(0, 2, len).tile(8, 0)));
        store(y.tile(8, 1), load(x.narrow(0, 2, usize::MAX / 2).tile(8, 0)));
    }

    let device = Device::from_env()?;
    let (x, mut y) = (device.upload(&[1, 2, 3, 4], 4)?, device.zeros(16)?);
    for len in [usize::MAX, 1 << 63, 1 << 32] {
        rest(&x, len, &mut y).launch(&device)?;
        assert_eq!(device.download(&y)?, [3, 4, 0, 0, 0, 0, 0, 0].repeat(2), "{len}");
    }
    Ok(())
}
