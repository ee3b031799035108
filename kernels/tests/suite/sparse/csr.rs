use fastrand::Rng;
use warploom::prelude::*;
use warploom_kernels::elementwise;
use warploom_kernels::sparse::{Csr, IndexBase, Pruner, csr_to_dense, percentile_threshold, prune, prune_into};

use super::{Stored, assert_fails, ok, small_integers};

fn indices<I: Integer>(device: &Device, tensor: &DeviceTensor<I>) -> Vec<usize> {
    ok(device.download(tensor)).into_iter().map(|index| index.to_raw() as usize).collect()
}

#[track_caller]
fn check<T: Real, I: Integer>(shape @ (rows, columns): (usize, usize), column_major: bool, rng: &mut Rng) {
    // Enough SMs for a band of tiles.
    let device = Device::from_env().unwrap();
    let wider = || Device::emulator_with(device.arch(), warploom::emulator::Options::default().with_sm_count(8));
    let device = if device.is_emulator() { wider() } else { device };
    let mut values = small_integers::<T>(rows * columns, rng);
    for special in [f32::NAN, f32::NEG_INFINITY, -0.0].into_iter().filter(|_| rows * columns > 0) {
        values[rng.usize(..rows * columns)] = T::from_f32(special);
    }
    values.iter_mut().skip(rows / 2 * columns).take(columns * (rows > 2) as usize).for_each(|x| *x = T::default());
    // Long runs of zeros leave whole vectors unmarked.
    values.chunks_mut(37).filter(|_| rng.bool()).for_each(|run| run.fill(T::default()));
    let (threshold, base) = (T::from_f32(rng.u8(0..4).into()), [IndexBase::Zero, IndexBase::One][rng.usize(..2)]);
    let keeps = |at: &usize| values[*at].to_f64().abs() > threshold.to_f64();
    let kept: Vec<_> = (0..values.len()).filter(keeps).collect();

    let mut x = Stored::new(&device, &values, shape, column_major, [0, 3, 8][rng.usize(..3)]);
    let csr: Csr<T, I> = ok(prune(&device, &x.view(), threshold, base));
    let pointers = (0..=rows).map(|row| kept.partition_point(|&at| at < row * columns) + base.first());
    assert!(pointers.eq(indices(&device, csr.row_pointers())), "{shape:?}");
    assert!(kept.iter().map(|at| at % columns + base.first()).eq(indices(&device, csr.columns())), "{shape:?}");
    assert!(kept.iter().map(|&at| values[at]).eq(ok(device.download(csr.values()))), "{shape:?}");

    for room in [kept.len() + rng.usize(..2), kept.len() / 2] {
        let [mut pointers, mut places] = [rows + 1, room].map(|len| ok(device.uninit::<I>(len)));
        let mut entries = ok(device.uninit(room));
        let found = ok(prune_into(&device, &x.view(), threshold, base, (&mut pointers, &mut places, &mut entries)));
        let expected = if room < kept.len() { Err(kept.len()) } else { Ok(kept.len()) };
        assert_eq!(found.map_err(|lack| lack.needed), expected, "{shape:?}");
        assert_eq!(indices(&device, &pointers), indices(&device, csr.row_pointers()), "{shape:?}");
        if let Ok(total) = found {
            assert_eq!(indices(&device, &ok(places.narrow(0, 0, total))), indices(&device, csr.columns()), "{shape:?}");
            assert!(
                ok(device.download(&ok(entries.narrow(0, 0, total)))) == ok(device.download(csr.values())),
                "{shape:?}"
            );
        }
    }

    ok(csr_to_dense(&device, csr.row_pointers(), csr.columns(), csr.values(), base, &mut x.view_mut()));
    let dense = (0..values.len()).map(|at| if keeps(&at) { values[at] } else { T::default() });
    assert!(dense.eq(x.download(&device)), "{shape:?}");
}

#[test]
fn prunes_random_matrices_of_every_type_and_major() {
    let rng = &mut Rng::with_seed(1);
    for round in 0..2 {
        let mut shape = || (rng.usize(1..70), rng.usize(1..700));
        let shapes = [shape(), shape(), shape(), shape()];
        check::<f16, i32>(shapes[0], round % 2 == 0, rng);
        check::<bf16, i64>(shapes[1], round % 2 == 0, rng);
        check::<f32, i32>(shapes[2], round % 2 == 0, rng);
        check::<f64, i64>(shapes[3], round % 2 == 0, rng);
    }
}

#[test]
fn prunes_tall_wide_and_empty_matrices() {
    let rng = &mut Rng::with_seed(2);
    for shape in [(9000, 1), (2500, 3), (300, 24), (1, 20000), (3, 5000), (1, 1), (0, 0), (0, 300), (5, 0)] {
        check::<f32, i32>(shape, false, rng);
        check::<f32, i32>(shape, true, rng);
    }
}

#[test]
fn prunes_bands_of_a_large_column_major_matrix() {
    check::<f64, i64>((530, 500), true, &mut Rng::with_seed(3));
}

#[test]
fn fills_from_a_copy_that_is_stored_otherwise() {
    let (device, shape) = (Device::from_env().unwrap(), (64, 256));
    let values: Vec<_> = (0..64 * 256).map(|at| f32::from(at % 1000 == 7)).collect();
    let [by_rows, by_columns] = [false, true].map(|major| Stored::new(&device, &values, shape, major, 0));
    let mut pruner = ok(Pruner::<f32>::new(&device, shape, IndexBase::Zero));
    let (mut columns, mut kept) = (device.zeros(17).unwrap(), device.zeros(17).unwrap());
    ok(pruner.count(&by_rows.view(), 0.0));
    ok(pruner.fill(&by_columns.view(), &mut columns, &mut kept));
    assert!((0..17).map(|n| (1000 * n + 7) % 256).eq(ok(device.download(&columns))));
}

#[test]
fn filling_from_a_changed_matrix_is_an_error_or_right() {
    let device = Device::from_env().unwrap();
    // Short rows share a warp, and long ones have marks.
    for shape @ (rows, columns) in [(4, 2), (301, 32), (64, 256), (40, 1000)] {
        let old: Vec<_> = (0..rows * columns).map(|at| f32::from(at % (2 * columns) == 0)).collect();
        let mut pruner = ok(Pruner::<f32>::new(&device, shape, IndexBase::One));
        let mut fill_after = |changes: &[(usize, f32)], how: usize| {
            let (mut x, mut new) = (device.upload(&old, shape)?, old.clone());
            changes.iter().for_each(|&(at, value)| new[at] = value);
            pruner.count(&x, 0.5)?;
            let other = device.upload(&new, shape)?;
            match how {
                0 => device.write(&mut x, &new)?,
                1 => elementwise(&device, [&other], &mut x, |[x]| x)?,
                _ => x = other,
            }
            let (mut places, mut values) = (device.zeros(rows)?, device.zeros(rows)?);
            pruner.fill(&x, &mut places, &mut values)?;
            Ok((device.download(&places)?[0], device.download(&values)?[0]))
        };
        for how in 0..3 {
            // One more entry, one fewer, and one that moves to the next row.
            for changes in [&[(rows * columns - 1, 1.0)][..], &[(0, 0.0)], &[(0, 0.0), (columns, 1.0)]] {
                assert_fails(fill_after(changes, how), "has changed since it was counted");
            }
            let to = columns.min(200) - 1;
            assert_eq!(ok(fill_after(&[(0, 0.0), (to, 7.0)], how)), (to as i32 + 1, 7.0));
        }
    }
}

#[test]
fn counting_leaves_the_revision_that_lets_a_fill_use_its_marks() {
    let device = Device::emulator(Arch::Sm90);
    let (x, mut pruner) =
        (device.zeros((64, 256)).unwrap(), ok(Pruner::<f32>::new(&device, (64, 256), IndexBase::Zero)));
    let before = x.revision();
    ok(pruner.count(&x, 0.0));
    assert!(before.is_some() && x.revision() == before);
}

#[test]
fn a_matrix_with_no_columns_has_empty_rows() {
    let device = Device::from_env().unwrap();
    let csr: Csr<f32> = ok(prune(&device, &device.zeros((3, 0)).unwrap(), 0.0, IndexBase::Zero));
    assert_eq!(ok(device.download(csr.row_pointers())), [0, 0, 0, 0]);
    assert_eq!(ok(csr.to_dense(&device)).shape(), [3, 0]);
}

#[test]
fn counts_and_fills_apart_and_again() {
    let device = Device::from_env().unwrap();
    let x = device.upload(&[1.0f32, -2.0, 3.0, 0.0, 2.0, -1.0], (2, 3)).unwrap();
    let mut pruner = ok(Pruner::<f32>::new(&device, (2, 3), IndexBase::One));
    let (mut columns, mut values) = (device.zeros(4).unwrap(), device.zeros(4).unwrap());
    assert_fails(pruner.fill(&x, &mut columns, &mut values), "`count` must succeed");
    ok(pruner.count(&x, 0.0));
    assert_eq!(ok(pruner.total()), 5);
    assert_fails(pruner.fill(&x, &mut columns, &mut values).and_then(|()| device.synchronize()), "out of range");
    let (mut columns, mut values) = (device.zeros(4).unwrap(), device.zeros(4).unwrap());
    ok(pruner.count(&x, 1.0));
    assert_eq!(ok(pruner.total()), 3);
    assert_eq!(ok(device.download(&ok(pruner.entries_per_row()))), [2, 1]);
    assert_eq!(ok(device.download(pruner.row_pointers())), [1, 3, 4]);
    ok(pruner.fill(&x, &mut columns, &mut values));
    assert_eq!(ok(device.download(&columns)), [2, 3, 2, 0]);
    assert_eq!(ok(device.download(&values)), [-2.0, 3.0, 2.0, 0.0]);
    assert_fails(pruner.fill(&x, &mut columns, &mut device.zeros((2, 2)).unwrap()), "must be vectors");
    assert_fails(pruner.count(&x.transposed(), 1.0), "for the shape [2, 3], not [3, 2]");
}

#[test]
fn scratch_is_under_five_percent_of_any_matrix() {
    let device = Device::from_env().unwrap();
    for shape in [(2048, 1), (1 << 20, 1), (1, 257), (4000, 257), (1, 1 << 20), (8192, 8192), (3, 3)] {
        let scratch = ok(Pruner::<f16, i64>::new(&device, shape, IndexBase::Zero)).scratch_bytes();
        assert!(scratch * 20 < shape.0 * shape.1 * 2, "{scratch} bytes for {shape:?}");
    }
}

#[test]
fn refuses_bad_thresholds_and_counts_that_do_not_fit() {
    let device = Device::from_env().unwrap();
    let ones = device.upload(&[1.0f32; 128], (2, 64)).unwrap();
    assert_fails(prune::<_, i32>(&device, &ones, -1.0, IndexBase::Zero), "zero or more, not -1.0");
    assert_fails(prune::<_, i32>(&device, &ones, f32::NAN, IndexBase::Zero), "zero or more, not NaN");
    assert_fails(prune::<_, i32>(&device, &ones.reshape(128).unwrap(), 0.0, IndexBase::Zero), "must be a matrix");
    assert_fails(prune::<_, i8>(&device, &ones, 0.0, IndexBase::Zero), "more entries are kept than the indices");
    let row = ones.reshape((1, 128)).unwrap();
    assert_fails(prune::<_, i8>(&device, &row, 0.0, IndexBase::One), "i8 cannot number 128 columns");
    assert_eq!(ok(prune::<_, i8>(&device, &row.narrow(1, 0, 127).unwrap(), 0.0, IndexBase::Zero)).values().len(), 127);
}

#[test]
#[ignore = "needs a GPU"]
fn counts_more_entries_than_32_bits_hold() {
    let (device, shape) = (Device::from_env().unwrap(), (3 << 20, 1024));
    let row = device.upload(&[f16::ONE; 1024], (1, 1024)).unwrap();
    let x = row.broadcast(shape).unwrap();
    assert_fails(prune::<_, i32>(&device, &x, f16::ZERO, IndexBase::Zero), "more entries are kept");
    let mut pruner = ok(Pruner::<f16, i64>::new(&device, shape, IndexBase::One));
    ok(pruner.count(&x, f16::ZERO));
    assert_eq!(ok(pruner.total()), 3 << 30);
}

#[track_caller]
fn check_percentiles<T: Real>(shape: (usize, usize), column_major: bool, padding: usize) {
    let (device, rng) = (Device::from_env().unwrap(), &mut Rng::with_seed(3));
    let values: Vec<_> = (0..1000).map(|_| T::from_f64((rng.f64() - 0.5) * 1000f64.powf(rng.f64()))).collect();
    let mut sorted: Vec<_> = values.iter().map(|value| value.to_f64().abs()).chain([0.0]).collect();
    sorted.sort_by(f64::total_cmp);
    let x = Stored::new(&device, &values, shape, column_major, padding);
    for (percent, rank) in [(0.0, 0), (1e-30, 1), (1.1, 11), (66.66, 667), (100.0, 1000)] {
        assert_eq!(ok(percentile_threshold(&device, &x.view(), percent)).to_f64(), sorted[rank], "{percent}%");
    }
}

#[test]
fn finds_the_threshold_that_drops_a_percentage() {
    check_percentiles::<f16>((500, 2), false, 1);
    check_percentiles::<bf16>((25, 40), true, 0);
    check_percentiles::<f32>((25, 40), true, 7);
    check_percentiles::<f64>((1, 1000), false, 0);
    let device = Device::from_env().unwrap();
    let x = device.upload(&[f32::NAN, -2.0, 2.0, 1.0], (2, 2)).unwrap();
    assert_eq!([50.0, 75.0, 76.0].map(|p| ok(percentile_threshold(&device, &x, p))), [2.0, 2.0, f32::INFINITY]);
    assert_fails(percentile_threshold(&device, &x, 100.5), "from 0 to 100");
    assert_fails(percentile_threshold(&device, &x, f64::NAN), "from 0 to 100");
}

#[test]
fn expanding_refuses_indices_out_of_range_or_repeated() {
    let device = Device::from_env().unwrap();
    let expand = |pointers: &[i32], columns: [i32; 2]| {
        let (pointers, columns) = (device.upload(pointers, pointers.len())?, device.upload(&columns, 2)?);
        let mut dense = device.uninit::<f32>((2, 2))?;
        csr_to_dense(&device, &pointers, &columns, &device.upload(&[5.0, 6.0], 2)?, IndexBase::Zero, &mut dense)?;
        device.download(&dense)
    };
    assert_eq!(ok(expand(&[0, 2, 2], [1, 0])), [6.0, 5.0, 0.0, 0.0]);
    assert_fails(expand(&[0, 2], [0, 1]), "2 rows need 3 row pointers");
    assert_fails(expand(&[0, 1, 2], [0, 2]), "out of range");
    assert_fails(expand(&[0, 1, 2], [0, -1]), "out of range");
    assert_fails(expand(&[0, 2, 2], [1, 1]), "the same column twice");
    assert_eq!(ok(expand(&[0, 1, 2], [1, 1])), [0.0, 5.0, 0.0, 6.0]);
    for pointers in [[0, 2, 1], [0, 1, 3], [1, 1, 2], [0, -1, 2]] {
        assert_fails(expand(&pointers, [0, 1]), "the row pointers must rise");
    }
}

#[test]
fn warmed_pruning_runs_frozen() {
    let (device, shape) = (Device::from_env().unwrap(), (64, 256));
    let work = |device: &Device| {
        let (x, mut pruner) =
            (device.upload(&vec![1.0f32; 64 * 256], shape)?, Pruner::<f32>::new(device, shape, IndexBase::Zero)?);
        let (mut columns, mut values) = (device.uninit(x.len())?, device.uninit(x.len())?);
        pruner.count(&x, 0.5)?;
        pruner.fill(&x, &mut columns, &mut values)?;
        device.download(&values)
    };
    ok(device.warm([()], |()| work(&device).map(drop)));
    assert_eq!(ok(work(&device.frozen())), [1.0; 64 * 256]);
}
