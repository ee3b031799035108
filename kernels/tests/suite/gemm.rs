use warploom::prelude::*;
use warploom_kernels::{GemmConfig, gemm, gemm_with, hopper_gemm};

use super::small_integers;

/// A matrix of this shape over `storage`, column-major if asked.
fn matrix<T: Element>(storage: &Buffer<T>, column_major: bool) -> View<'_, T> {
    if column_major { storage.transposed() } else { storage.view() }
}

fn product<T: Float>(a: &[T], b: &[T], [m, n, k]: [usize; 3]) -> Vec<f32> {
    let (a, b): (Vec<_>, Vec<_>) = (a.iter().map(|x| x.to_f32()).collect(), b.iter().map(|x| x.to_f32()).collect());
    (0..m * n).map(|at| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum()).collect()
}

#[track_caller]
fn check<T: Float, D: Float>([m, n, k]: [usize; 3], column_major: [bool; 3], config: GemmConfig) {
    let device = Device::from_env().unwrap();
    let stored = |(rows, columns), flipped| if flipped { (columns, rows) } else { (rows, columns) };
    let a = device.upload(&small_integers::<T>(m * k, 1), stored((m, k), column_major[0])).unwrap();
    let b = device.upload(&small_integers::<T>(k * n, 2), stored((k, n), column_major[1])).unwrap();
    let (a, b) = (matrix(&a, column_major[0]), matrix(&b, column_major[1]));
    let mut d = device.upload(&vec![D::from_f32(f32::NAN); m * n], stored((m, n), column_major[2])).unwrap();
    let mut view = if column_major[2] { d.view_mut().transposed() } else { d.view_mut() };
    gemm_with(&device, &a, &b, &mut view, config).unwrap_or_else(|error| panic!("{config:?}: {error}"));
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
fn leaves_the_rest_of_each_row_alone() {
    let device = Device::from_env().unwrap();
    let (one, guard) = (bf16::from_f32(1.0), bf16::from_f32(-7.0));
    let (a, b) = (device.upload(&[one; 33 * 5], (33, 5)).unwrap(), device.upload(&[one; 5 * 17], (5, 17)).unwrap());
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
    let device = Device::from_env().unwrap();
    let (a, mut d) = (device.zeros::<bf16>((64, 32)).unwrap(), device.zeros::<bf16>((64, 64)).unwrap());
    let mismatch = gemm(&device, &a, &a, &mut d).unwrap_err().to_string();
    assert!(mismatch.contains("[64, 32] times [64, 32]"), "{mismatch}");
    let mismatch = hopper_gemm(&a, &a, &mut d, GemmConfig::default()).launch(&device).unwrap_err().to_string();
    assert!(mismatch.contains("must be M×K, K×N and M×N"), "{mismatch}");
    let mut error = |config| gemm_with(&device, &a, &a.transposed(), &mut d, config).unwrap_err().to_string();
    assert!(error(GemmConfig::default().with_tile(100, 256, 64)).contains("cannot have the tile 100x256x64"));
    let too_large = error(GemmConfig::default().with_stages(7));
    assert!(too_large.contains("bytes of shared memory") && too_large.contains("hopper.rs"), "{too_large}");
}
