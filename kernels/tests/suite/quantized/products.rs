//! The products, on inputs whose sums are exact in f32.

use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::WeightFormat::{self, E2m1, Int4};
use warploom_kernels::{Epilogue, GemmConfig, QuantizedGemm, QuantizedWeights, epilogues};

use super::{downloaded, draws, random_weights};

const GUARD: f32 = -77.0;

fn config([rows, tokens, depth]: [usize; 3], stages: usize) -> GemmConfig {
    GemmConfig::default().with_tile(rows, tokens, depth).with_stages(stages).with_cluster(1)
}

struct Problem<T> {
    a: Buffer<T>,
    weights: QuantizedWeights<T>,
    product: Vec<f32>,
}

impl<T: Real + Float> Problem<T> {
    fn new(device: &Device, [m, n, k]: [usize; 3], format: WeightFormat, group_size: usize) -> Self {
        let a: Vec<_> = draws(m * k, 7, 5).map(|draw| draw as f32 - 3.0).collect();
        let (weights, values) = random_weights(device, [k, n], format, group_size);
        let product = (0..m * n).map(|at| (0..k).map(|i| a[at / n * k + i] * values[i * n + at % n]).sum()).collect();
        let a = device.upload(&a.into_iter().map(T::from_f32).collect::<Vec<_>>(), (m, k)).unwrap();
        Problem { a, weights, product }
    }

    /// Multiplies into a view with `margin` guards after each row, and a row of guards after it.
    fn check(&self, device: &Device, margin: usize, config: Option<GemmConfig>) {
        let (m, n) = (self.a.shape()[0], self.weights.shape().1);
        let mut d = device.upload(&vec![GUARD; (m + 1) * (n + margin)], (m + 1, n + margin)).unwrap();
        let mut inside = d.view_mut().narrow(0, 0, m).unwrap().narrow(1, 0, n).unwrap();
        let gemm = QuantizedGemm::new(&self.a, &self.weights, &mut inside);
        config.into_iter().fold(gemm, QuantizedGemm::config).launch(device).unwrap();
        for (at, value) in device.download(&d).unwrap().into_iter().enumerate() {
            let (i, j) = (at / (n + margin), at % (n + margin));
            let expected = if i < m && j < n { self.product[i * n + j] } else { GUARD };
            assert_eq!(value, expected, "at ({i}, {j}) of {m} times {:?} with {config:?}", self.weights);
        }
    }
}

#[test]
fn every_format_group_and_kind_of_config_is_exact() {
    let device = Device::from_env().unwrap();
    Problem::<bf16>::new(&device, [9, 136, 840], Int4, 128).check(&device, 4, Some(config([128, 16, 256], 2)));
    Problem::<f16>::new(&device, [17, 70, 200], Int4, 16).check(&device, 1, Some(config([64, 8, 64], 3)));
    Problem::<bf16>::new(&device, [3, 260, 320], E2m1, 32).check(&device, 0, Some(config([256, 8, 128], 2)));
    Problem::<f16>::new(&device, [20, 200, 328], E2m1, 256).check(&device, 0, Some(config([192, 24, 64], 2)));
    let clustered = crate::device_with(Feature::Clusters);
    Problem::<bf16>::new(&clustered, [20, 132, 136], Int4, 64).check(
        &clustered,
        0,
        Some(config([64, 16, 64], 2).with_cluster(2)),
    );
    Problem::<bf16>::new(&device, [5, 64, 576], Int4, 128).check(
        &device,
        0,
        Some(config([64, 8, 64], 2).with_splits(4)),
    );
}

#[test]
fn any_sizes_work_with_the_config_that_is_chosen() {
    let device = Device::from_env().unwrap();
    for sizes in [[1, 1, 1], [33, 17, 5], [1, 70, 515], [0, 4, 4], [4, 0, 4], [3, 4, 0]] {
        Problem::<bf16>::new(&device, sizes, Int4, 128).check(&device, 7, None);
    }
}

#[test]
fn other_architectures_read_the_same_packing() {
    for arch in [Arch::Sm80, Arch::Sm120] {
        let device = Device::emulator(arch);
        Problem::<bf16>::new(&device, [9, 70, 200], Int4, 32).check(&device, 2, Some(config([128, 16, 64], 2)));
        Problem::<f16>::new(&device, [2, 30, 301], E2m1, 128).check(&device, 0, None);
    }
}

#[test]
fn the_epilogue_is_the_dense_one_and_the_activations_may_be_column_major() {
    let (device, [m, n, k]) = (Device::from_env().unwrap(), [16, 72, 136]);
    let Problem { a, weights, product } = Problem::<bf16>::new(&device, [m, n, k], Int4, 64);
    let a = device.upload(&device.download(&a.transposed()).unwrap(), (k, m)).unwrap();
    let (old, bias): (Vec<_>, Vec<_>) =
        [m * n, n].map(|len| draws(len, 50, 6).map(|x| bf16::from_f32(x as f32)).collect()).into();
    let (mut d, bias_vector) = (device.upload(&old, (m, n)).unwrap(), device.upload(&bias, n).unwrap());
    let epilogue = Epilogue::default().alpha(0.5).accumulate(2.0).function(epilogues::bias, [&bias_vector]);
    QuantizedGemm::new(&a.transposed(), &weights, &mut d).epilogue(epilogue).launch(&device).unwrap();
    let expected =
        |at: usize| bf16::from_f32(0.5 * product[at] + 2.0 * old[at].to_f32() + bias[at % n].to_f32()).to_f32();
    assert_eq!(downloaded(&device, &d), (0..m * n).map(expected).collect::<Vec<_>>());
}

#[test]
fn tuning_adds_the_product_once() {
    let device = Device::from_env().unwrap();
    let Problem { a, weights, product } = Problem::<bf16>::new(&device, [2, 8, 16], Int4, 128);
    let mut d = device.upload(&[1.0f32; 16], (2, 8)).unwrap();
    QuantizedGemm::new(&a, &weights, &mut d)
        .epilogue(Epilogue::default().accumulate(1.0))
        .tuned()
        .launch(&device)
        .unwrap();
    assert_eq!(device.download(&d).unwrap(), product.iter().map(|sum| sum + 1.0).collect::<Vec<_>>());
}

#[test]
fn wrong_shapes_and_configs_are_refused_with_the_cause() {
    let device = Device::from_env().unwrap();
    let Problem { a, weights, .. } = Problem::<bf16>::new(&device, [2, 8, 16], Int4, 128);
    let refusal = |columns: usize, config| {
        let mut d = device.zeros::<f32>((2, columns)).unwrap();
        QuantizedGemm::new(&a, &weights, &mut d).config(config).launch(&device).unwrap_err().to_string()
    };
    for (columns, config, cause) in [
        (9, config([64, 8, 64], 2), "[2, 16] times [16, 8] is no matrix of shape [2, 9]"),
        (8, config([0, 8, 64], 2), "cannot have the tile 0x8x64"),
        (8, config([64, 8, 96], 2), "K is 64, 128 or 256"),
        (8, config([64, 8, 64], 2).with_ping_pong(true), "has no ping-pong"),
        (8, config([64, 8, 64], 2).with_swapped_operands(true), "has no choice of swapped operands"),
        (8, config([64, 8, 64], 2).with_band_rows(0), "bands of 1 row or more"),
        (8, config([128, 256, 256], 4), "bytes of shared memory"),
    ] {
        let error = refusal(columns, config);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_candidate_is_exact_over_many_waves_and_steps() {
    let device = Device::from_env().unwrap();
    for (sizes, format, group_size) in
        [([2, 20_000, 200], Int4, 128), ([20, 136, 4000], E2m1, 32), ([260, 136, 520], Int4, 64)]
    {
        let problem = Problem::<bf16>::new(&device, sizes, format, group_size);
        let mut d = device.zeros::<f32>((sizes[0], sizes[1])).unwrap();
        let candidates = QuantizedGemm::new(&problem.a, &problem.weights, &mut d).candidates(&device).unwrap();
        std::thread::scope(|scope| {
            for config in candidates {
                let (problem, device) = (&problem, &device);
                scope.spawn(move || problem.check(device, 0, Some(config)));
            }
        });
    }
}
