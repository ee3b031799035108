use warploom::prelude::*;
use warploom::{Float, View};
use warploom_kernels::raw::{FusionArgs, hopper_gemm};
use warploom_kernels::{Gemm, GemmConfig, gemm};

use super::{device_with, small_integers};

/// A matrix of this shape over `storage`, column-major if asked.
fn matrix<T: Element>(storage: &Buffer<T>, column_major: bool) -> View<'_, T> {
    if column_major { storage.transposed() } else { storage.view() }
}

pub fn product<T: Float>(a: &[T], b: &[T], [m, n, k]: [usize; 3]) -> Vec<f32> {
    let (a, b): (Vec<_>, Vec<_>) = (a.iter().map(|x| x.to_f32()).collect(), b.iter().map(|x| x.to_f32()).collect());
    (0..m * n).map(|at| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum()).collect()
}

/// The rows that the groups have.
pub fn grouped_product<T: Float>(a: &[T], b: &[T], counts: &[u32], [n, k]: [usize; 2]) -> Vec<f32> {
    let mut rows = Vec::new();
    for (group, &count) in counts.iter().enumerate() {
        rows.extend(product(&a[rows.len() / n * k..], &b[group * k * n..], [count as usize, n, k]));
    }
    rows
}

/// The config is Hopper's. Another device also multiplies, with the config that it chooses.
#[track_caller]
pub fn check<T: Float, D: Float>(sizes: [usize; 3], column_major: [bool; 3], config: GemmConfig) {
    check_on::<T, D>(device_with(Feature::Wgmma), sizes, column_major, Some(config));
    let device = Device::from_env().unwrap();
    if !device.arch().has(Feature::Wgmma) {
        check_on::<T, D>(device, sizes, column_major, None);
    }
}

#[track_caller]
fn check_on<T: Float, D: Float>(
    device: Device,
    [m, n, k]: [usize; 3],
    column_major: [bool; 3],
    config: Option<GemmConfig>,
) {
    let stored = |(rows, columns), flipped| if flipped { (columns, rows) } else { (rows, columns) };
    let a = device.upload(&small_integers::<T>(m * k, 1), stored((m, k), column_major[0])).unwrap();
    let b = device.upload(&small_integers::<T>(k * n, 2), stored((k, n), column_major[1])).unwrap();
    let (a, b) = (matrix(&a, column_major[0]), matrix(&b, column_major[1]));
    let mut d = device.upload(&vec![D::from_f32(f32::NAN); m * n], stored((m, n), column_major[2])).unwrap();
    let mut view = if column_major[2] { d.view_mut().transposed() } else { d.view_mut() };
    let call = Gemm::new(&a, &b, &mut view);
    config.into_iter().fold(call, Gemm::config).launch(&device).unwrap_or_else(|error| panic!("{config:?}: {error}"));
    let expected = product(&device.download(&a).unwrap(), &device.download(&b).unwrap(), [m, n, k]);
    let expected: Vec<_> = expected.into_iter().map(D::from_f32).collect();
    assert!(device.download(&view).unwrap() == expected, "{m}x{n}x{k}, {column_major:?}, {config:?}");
}

#[test]
fn multiplies_with_ragged_edges_and_more_tiles_than_blocks() {
    check::<bf16, bf16>([650, 520, 328], [false, true, false], GemmConfig::default());
    check::<f16, f16>([130, 264, 72], [false, true, false], GemmConfig::default());
}

#[test]
fn takes_either_major_of_every_matrix() {
    for majors in 0..8 {
        check::<bf16, bf16>([136, 264, 80], [0, 1, 2].map(|bit| majors >> bit & 1 == 1), GemmConfig::default());
    }
    check::<f16, f32>([136, 72, 80], [false, false, false], GemmConfig::default());
    check::<f16, f32>([136, 72, 80], [false, false, true], GemmConfig::default());
}

#[test]
fn takes_tiles_stages_and_clusters_chosen_at_run_time() {
    let configs = [
        ([64, 8, 16], 2, 1),
        ([64, 64, 32], 3, 4),
        ([128, 96, 128], 2, 2),
        ([192, 120, 64], 3, 1),
        ([256, 128, 64], 4, 2),
    ];
    for ([m, n, k], stages, cluster) in configs {
        let config =
            GemmConfig::default().with_tile(m, n, k).with_stages(stages).with_cluster(cluster).with_band_rows(3);
        check::<bf16, bf16>([264, 200, 152], [false, true, false], config);
        check::<bf16, bf16>([264, 200, 152], [true, false, false], config);
    }
}

#[test]
fn every_schedule_gives_the_same_product() {
    let small = GemmConfig::default().with_tile(64, 32, 32).with_stages(3).with_cluster(1);
    let configs = [
        small.with_cluster_shape(1, 2),
        small.with_cluster_shape(2, 2).with_ping_pong(true),
        small.with_cluster_shape(4, 2).with_swapped_operands(true),
        small.with_tile(64, 48, 32).with_cluster_shape(2, 4).with_blocks_per_sm(2),
        small.with_ping_pong(true),
        small.with_tile(128, 64, 32).with_ping_pong(true).with_cluster(2),
        small.with_swapped_operands(true),
    ];
    for config in configs {
        check::<bf16, bf16>([200, 168, 136], [false, true, false], config);
    }
}

#[test]
fn stores_each_tile_during_the_next_however_few_its_steps() {
    let config = GemmConfig::default().with_tile(64, 208, 16).with_cluster(1).with_deferred_stores(true);
    let rows = 64 * Device::from_env().unwrap().sm_count() + 8;
    for (n, k, column_major) in [(208, 16, false), (208, 80, true), (201, 32, false)] {
        check::<bf16, bf16>([rows, n, k], [false, true, column_major], config);
    }
}

#[test]
fn splits_the_last_wave_along_k() {
    let blocks = Device::from_env().unwrap().sm_count();
    let small = GemmConfig::default().with_tile(64, 16, 16).with_cluster(1).with_splits(4);
    for config in [small, small.with_ping_pong(true), small.with_tile(128, 16, 16).with_cluster_shape(1, 2)] {
        // One tile alone, and one left over from a full wave; K gives fewer steps than shares, and uneven shares.
        for shape in [[40, 16, 168], [40, 16, 24], [8, 16 * (blocks + 1), 104]] {
            check::<bf16, f32>(shape, [false, true, false], config);
        }
    }
}

#[test]
fn repeated_runs_of_a_split_product_are_identical() {
    let device = Device::from_env().unwrap();
    let k = if device.is_emulator() { 256 } else { 1 << 14 };
    let values: Vec<_> = (0..64 * k).map(|n| bf16::from_f32((n as f32).sin())).collect();
    let (a, mut d) = (device.upload(&values, (64, k)).unwrap(), device.zeros::<f32>((64, 64)).unwrap());
    let config = GemmConfig::default().with_tile(64, 64, 16).with_cluster(1).with_splits(16);
    let mut run = || {
        Gemm::new(&a, &a.transposed(), &mut d).config(config).launch(&device).unwrap();
        device.download(&d).unwrap()
    };
    let first = run();
    assert!((0..8).all(|_| run() == first));
}

#[test]
fn chooses_a_config_for_any_shape_and_tunes_one() {
    let device = Device::from_env().unwrap();
    for (number, [m, n, k]) in [[1, 520, 264], [300, 8, 72], [16, 16, 2056], [136, 136, 8]].into_iter().enumerate() {
        let (a, b) = (small_integers::<f16>(m * k, 1), small_integers::<f16>(k * n, 2));
        let expected = product(&a, &b, [m, n, k]);
        let (a, b) = (device.upload(&a, (m, k)).unwrap(), device.upload(&b, (k, n)).unwrap());
        let mut d = device.zeros::<f32>((m, n)).unwrap();
        let call = Gemm::new(&a, &b, &mut d);
        if number == 3 { call.tuned() } else { call }.launch(&device).unwrap();
        assert!(device.download(&d).unwrap() == expected, "{m}x{n}x{k}");
    }
}

#[test]
fn multiplies_batches_of_which_an_operand_may_be_shared() {
    let device = Device::from_env().unwrap();
    for [m, n, k] in [[72, 40, 24], [9, 7, 5]] {
        let (a_values, b_values) = (small_integers::<bf16>(3 * m * k, 1), small_integers::<bf16>(3 * k * n, 2));
        let (a, b) = (device.upload(&a_values, (3, m, k)).unwrap(), device.upload(&b_values, (3, k, n)).unwrap());
        let first = b.select(0, 0).unwrap();
        for (b, pitch) in [(b.view(), k * n), (first, 0), (first.broadcast((3, k, n)).unwrap(), 0)] {
            let mut d = device.zeros::<f32>((3, m, n)).unwrap();
            gemm(&device, &a, &b, &mut d).unwrap();
            let expected = (0..3).flat_map(|i| product(&a_values[i * m * k..], &b_values[i * pitch..], [m, n, k]));
            assert!(expected.eq(device.download(&d).unwrap()), "{m}x{n}x{k}");
        }
    }
}

#[test]
fn multiplies_each_group_of_rows_by_its_own_matrix() {
    let device = Device::from_env().unwrap();
    let ([m, n, k], groups) = ([300, 72, 40], 5);
    let (a_values, b_values) = (small_integers::<bf16>(m * k, 1), small_integers::<bf16>(groups * k * n, 2));
    let (a, b) = (device.upload(&a_values, (m, k)).unwrap(), device.upload(&b_values, (groups, k, n)).unwrap());
    let small = GemmConfig::default().with_tile(64, 64, 32);
    let configs = [None, Some(small), Some(small.with_band_rows(2)), Some(small.with_tile(128, 32, 32).with_stages(2))];
    let all_counts = [[0, 131, 1, 0, 150], [64, 0, 3, 233, 0], [0, 0, 200, 7, 70], [64, 129, 0, 65, 40]];
    for (config, counts) in configs.into_iter().zip(all_counts) {
        let mut d = device.upload(&vec![-7.5f32; m * n], (m, n)).unwrap();
        let on_device = device.upload::<u32>(&counts, groups).unwrap();
        let call = Gemm::new(&a, &b, &mut d).grouped(&on_device);
        if let Some(config) = config { call.config(config) } else { call }.launch(&device).unwrap();
        let mut expected = grouped_product(&a_values, &b_values, &counts, [n, k]);
        expected.resize(m * n, -7.5);
        assert!(device.download(&d).unwrap() == expected, "{counts:?}");
    }
    let (too_many, mut d) =
        (device.upload(&[299u32, 0, u32::MAX, 1, 0], groups).unwrap(), device.zeros::<f32>((m, n)).unwrap());
    let outcome = Gemm::new(&a, &b, &mut d).grouped(&too_many).launch(&device).and_then(|()| device.synchronize());
    assert!(outcome.unwrap_err().to_string().contains("more rows than there are"));
}

#[test]
fn a_grouped_product_takes_more_tiles_than_blocks() {
    let device = Device::from_env().unwrap();
    let counts = [64 * device.sm_count() as u32 + 70, 0, 130];
    let [m, n, k] = [counts.iter().sum::<u32>() as usize, 208, 16];
    let (a_values, b_values) = (small_integers::<bf16>(m * k, 1), small_integers::<bf16>(3 * k * n, 2));
    let (a, b) = (device.upload(&a_values, (m, k)).unwrap(), device.upload(&b_values, (3, k, n)).unwrap());
    let (on_device, mut d) = (device.upload(&counts, 3).unwrap(), device.zeros::<bf16>((m, n)).unwrap());
    let config = GemmConfig::default().with_tile(64, 208, 16);
    Gemm::new(&a, &b, &mut d).grouped(&on_device).config(config).launch(&device).unwrap();
    let expected = grouped_product(&a_values, &b_values, &counts, [n, k]);
    assert!(expected.into_iter().map(bf16::from_f32).eq(device.download(&d).unwrap()));
}

#[test]
fn takes_rows_that_are_not_aligned() {
    for shape in [[1, 1, 1], [33, 17, 5], [131, 259, 67]] {
        check::<bf16, f32>(shape, [false, false, false], GemmConfig::default());
        check::<f16, f16>(shape, [true, true, false], GemmConfig::default());
    }
}

#[test]
fn a_product_with_no_terms_is_zero_and_an_empty_one_does_nothing() {
    check::<bf16, bf16>([33, 17, 0], [false; 3], GemmConfig::default());
    check::<bf16, bf16>([0, 17, 8], [false; 3], GemmConfig::default());
}

#[test]
fn neither_reads_nor_writes_round_its_matrices() {
    let device = Device::from_env().unwrap();
    let (one, guard) = (bf16::from_f32(1.0), bf16::from_f32(-7.0));
    // Ones, in a frame of NaN.
    let framed = |rows: usize, columns: usize, pitch: usize| {
        let inside = |at: usize| (1..=rows).contains(&(at / pitch)) && at % pitch < columns;
        let values: Vec<_> = (0..(rows + 2) * pitch).map(|at| if inside(at) { one } else { bf16::NAN }).collect();
        device.upload(&values, values.len()).unwrap()
    };
    let (a, b) = (framed(33, 5, 8), framed(5, 17, 19));
    let (a, b) = (a.strided(8, (33, 5), (8, 1)).unwrap(), b.strided(19, (5, 17), (19, 1)).unwrap());
    let mut d = device.upload(&[guard; 35 * 24], (35, 24)).unwrap();
    gemm(&device, &a, &b, &mut d.view_mut().narrow(0, 1, 33).unwrap().narrow(1, 0, 17).unwrap()).unwrap();
    let expected = |at: usize| if (1..34).contains(&(at / 24)) && at % 24 < 17 { bf16::from_f32(5.0) } else { guard };
    assert_eq!(device.download(&d).unwrap(), (0..35 * 24).map(expected).collect::<Vec<_>>());
}

#[test]
fn takes_a_view_that_starts_one_element_in() {
    let device = Device::from_env().unwrap();
    let storage = device.upload(&small_integers::<f16>(1 + 32 * 33, 3), 1 + 32 * 33).unwrap();
    let a = storage.strided(1, (32, 32), (33, 1)).unwrap();
    let mut d = device.zeros::<f32>((32, 32)).unwrap();
    gemm(&device, &a, &a, &mut d).unwrap();
    let values = device.download(&a).unwrap();
    assert_eq!(device.download(&d).unwrap(), product(&values, &values, [32; 3]));
}

#[test]
fn refuses_shapes_and_configs_that_cannot_work() {
    let device = device_with(Feature::Wgmma);
    let (a, mut d) = (device.zeros::<bf16>((64, 32)).unwrap(), device.zeros::<bf16>((64, 64)).unwrap());
    let mismatch = gemm(&device, &a, &a, &mut d).unwrap_err().to_string();
    assert!(mismatch.contains("[64, 32] times [64, 32]"), "{mismatch}");
    let mismatch = hopper_gemm(&a, &a, &mut d, FusionArgs::default(), GemmConfig::default())
        .launch(&device)
        .unwrap_err()
        .to_string();
    assert!(mismatch.contains("must be M×K, K×N and M×N"), "{mismatch}");
    let mut error =
        |config| Gemm::new(&a, &a.transposed(), &mut d).config(config).launch(&device).unwrap_err().to_string();
    assert!(error(GemmConfig::default().with_tile(100, 256, 64)).contains("cannot have the tile 100x256x64"));
    let too_large = error(GemmConfig::default().with_stages(7));
    assert!(too_large.contains("bytes of shared memory") && too_large.contains("main_loop.rs"), "{too_large}");
}
