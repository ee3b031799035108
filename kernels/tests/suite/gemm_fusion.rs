//! What the GEMM fuses with its product: epilogues, scales and ways of summing.

use warploom::prelude::*;
use warploom::{Float, e4m3, e5m2};
use warploom_kernels::raw::multistage_gemm;
use warploom_kernels::{Epilogue, Gemm, GemmConfig, Scales, epilogues};

use super::gemm::product;
use super::small_integers;

const SIZES: [usize; 3] = [72, 40, 24];

/// A, B and their product.
fn operands<T: Float>(device: &Device, [m, n, k]: [usize; 3]) -> (Buffer<T>, Buffer<T>, Vec<f32>) {
    let (a, b) = (small_integers::<T>(m * k, 1), small_integers::<T>(k * n, 2));
    (device.upload(&a, (m, k)).unwrap(), device.upload(&b, (k, n)).unwrap(), product(&a, &b, [m, n, k]))
}

#[device]
fn mixed(x: Val<f32>, [by_column, by_row, by_element]: [Val<f32>; 3]) -> Val<f32> {
    (x + by_column).max(0.0) * by_row + by_element
}

#[test]
fn applies_alpha_beta_and_a_users_function_of_broadcast_operands() {
    let device = Device::from_env().unwrap();
    let small = GemmConfig::default().with_tile(64, 32, 32).with_cluster(1);
    for ([m, n, k], config) in [(SIZES, small), (SIZES, small.with_swapped_operands(true)), ([33, 17, 0], small)] {
        let (a, b, product) = operands::<bf16>(&device, [m, n, k]);
        let values = small_integers::<f32>(m * n, 3);
        let (columns, rows) = (device.upload(&values[..n], n).unwrap(), device.upload(&values[..m], (m, 1)).unwrap());
        let (c, mut d) = (device.upload(&values, (m, n)).unwrap(), device.uninit::<f32>((m, n)).unwrap());
        let epilogue = Epilogue::default().alpha(0.5).plus(-2.0, &c).function(mixed, [&columns, &rows, &c]);
        Gemm::new(&a, &b, &mut d).epilogue(epilogue).config(config).launch(&device).unwrap();
        let expected =
            |at: usize| (0.5 * product[at] - 2.0 * values[at] + values[at % n]).max(0.0) * values[at / n] + values[at];
        assert!((0..m * n).map(expected).eq(device.download(&d).unwrap()), "{m}x{n}x{k}, {config:?}");
    }
}

#[test]
fn accumulates_in_place_and_reads_nothing_with_beta_zero() {
    let device = Device::from_env().unwrap();
    let ((a, b, product), [m, n, _]) = (operands::<bf16>(&device, SIZES), SIZES);
    let nans = || device.upload(&vec![f32::NAN; m * n], (m, n)).unwrap();
    let (c, mut d) = (nans(), nans());
    let plain = Epilogue::default();
    for (epilogue, times) in [(plain.accumulate(0.0), 1.0), (plain.plus(0.0, &c), 1.0), (plain.accumulate(2.0), 3.0)] {
        Gemm::new(&a, &b, &mut d).epilogue(epilogue).launch(&device).unwrap();
        assert!(product.iter().map(|value| times * value).eq(device.download(&d).unwrap()));
    }
    let wrong = Gemm::new(&a, &b, &mut d).epilogue(plain.plus(1.0, &c.transposed())).launch(&device).unwrap_err();
    assert!(wrong.to_string().contains("C has the shape [40, 72]"), "{wrong}");
}

#[test]
fn functions_apply_in_order_with_operands_of_either_type() {
    let device = Device::from_env().unwrap();
    let small = GemmConfig::default().with_tile(64, 32, 32).with_cluster(1);
    for ([m, n, k], config) in [(SIZES, small), (SIZES, small.with_swapped_operands(true)), ([33, 17, 0], small)] {
        let (a, b, product) = operands::<bf16>(&device, [m, n, k]);
        let values = small_integers::<bf16>(m * n, 3);
        let (columns, rows) = (device.upload(&values[..n], n).unwrap(), device.upload(&values[..m], (m, 1)).unwrap());
        let [c, mut d] = [(); 2].map(|()| device.upload(&values, (m, n)).unwrap());
        // In bf16 these two would cancel.
        let up = device.upload(&(0..n).map(|j| 4096.0 + j as f32).collect::<Vec<_>>(), n).unwrap();
        let down = device.upload(&[-4096.0], 1).unwrap();
        let epilogue = Epilogue::default().plus(2.0, &c).accumulate(-3.0).function_f32(epilogues::bias, [&up]);
        let epilogue = epilogue.function_f32(epilogues::bias, [&down]).function(mixed, [&columns, &rows, &c]);
        Gemm::new(&a, &b, &mut d)
            .epilogue(epilogue.function(|x, []| x * 0.5, []))
            .config(config)
            .launch(&device)
            .unwrap();
        let value = |at: usize| values[at].to_f32();
        let expected = |at: usize| {
            let x = product[at] - value(at) + (at % n) as f32;
            bf16::from_f32(((x + value(at % n)).max(0.0) * value(at / n) + value(at)) * 0.5)
        };
        assert!((0..m * n).map(expected).eq(device.download(&d).unwrap()), "{m}x{n}x{k}, {config:?}");
    }
}

#[test]
fn no_call_silently_drops_an_earlier_one() {
    let device = Device::from_env().unwrap();
    let (one, counts) = (device.upload(&[1.0f32], (1, 1)).unwrap(), device.upload(&[1], 1).unwrap());
    let (plain, scales, groups) = (Epilogue::default(), Scales::Tensor(&one), one.reshape((1, 1, 1)).unwrap());
    let mut d = device.zeros((1, 1)).unwrap();
    let refuses = |outcome: warploom::Result<()>, cause| {
        assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{outcome:?}");
    };
    for (epilogue, cause) in [
        (plain.alpha(2.0).alpha(3.0), "`alpha` is given twice"),
        (plain.plus(1.0, &one).plus(2.0, &one), "`plus` is given twice"),
        (plain.accumulate(1.0).accumulate(2.0), "`accumulate` is given twice"),
        ((0..9).fold(plain, |so_far, _| so_far.function(|x, []| x, [])), "at most 8"),
    ] {
        refuses(Gemm::new(&one, &one, &mut d).epilogue(epilogue).launch(&device), cause);
    }
    let twice = Gemm::new(&one, &one, &mut d).epilogue(plain.alpha(2.0)).epilogue(plain);
    refuses(twice.launch(&device), "`epilogue` is given twice");
    let twice = Gemm::new(&one, &groups, &mut d).grouped(&counts).grouped(&counts).epilogue(plain);
    refuses(twice.launch(&device), "`grouped` is given twice");
    let twice = Gemm::new(&one, &one, &mut d).scales(scales, scales).scales(scales, scales);
    refuses(twice.launch(&device), "`scales` is given twice");
}

#[test]
fn an_epilogue_refuses_to_round_what_it_reads() {
    let device = Device::from_env().unwrap();
    let (one, mut d) = (device.upload(&[1.0f32], (1, 1)).unwrap(), device.upload(&[1e9f64], (1, 1)).unwrap());
    let error = Gemm::new(&one, &one, &mut d).epilogue(Epilogue::default().accumulate(1.0)).launch(&device);
    assert!(error.unwrap_err().to_string().contains("would round the f64"));
    let bias = Epilogue::default().function_f32(epilogues::bias, [&one]);
    Gemm::new(&one, &one, &mut d).epilogue(bias).launch(&device).unwrap();
    assert_eq!(device.download(&d).unwrap(), [2.0]);
}

#[test]
fn a_batch_has_its_own_operands_and_the_raw_kernel_checks_their_shapes() {
    let device = Device::from_env().unwrap();
    let (a, mut d) = (device.upload(&[bf16::ONE; 64], (8, 8)).unwrap(), device.zeros::<f32>((2, 8, 8)).unwrap());
    let config = GemmConfig::default().with_tile(64, 32, 32);
    let mut run = |shape: &[usize]| {
        let bias = device.upload(&(0..shape.iter().product()).map(|at: usize| at as f32).collect::<Vec<_>>(), shape)?;
        let epilogue = Epilogue::default().function(epilogues::bias, [&bias]);
        multistage_gemm(&a, &a, &mut d, epilogue.args(), config).launch(&device)?;
        device.download(&d)
    };
    assert!((0..128).map(|at| (8 + at / 64 * 8 + at % 8) as f32).eq(run(&[2, 1, 8]).unwrap()));
    assert!((0..128).map(|at| (8 + at / 8 % 8) as f32).eq(run(&[1, 8, 1]).unwrap()));
    for shape in [&[7][..], &[4, 8], &[3, 8, 8], &[1, 2, 8, 8]] {
        assert!(run(shape).unwrap_err().to_string().contains("does not broadcast"), "{shape:?}");
    }
}

#[test]
fn the_first_tuned_call_accumulates_once() {
    let device = Device::from_env().unwrap();
    let (a, mut d) = (device.upload(&[bf16::ONE; 2], (1, 2)).unwrap(), device.upload(&[1.0f32], (1, 1)).unwrap());
    Gemm::new(&a, &a.transposed(), &mut d)
        .epilogue(Epilogue::default().accumulate(1.0))
        .tuned()
        .launch(&device)
        .unwrap();
    assert_eq!(device.download(&d).unwrap(), [3.0]);
}

#[test]
fn the_shipped_epilogues_follow_their_formulas() {
    let device = Device::from_env().unwrap();
    let ((a, b, product), [m, n, _]) = (operands::<bf16>(&device, SIZES), SIZES);
    let (one, mut d) = (device.upload(&[1.0f32], 1).unwrap(), device.zeros::<f32>((m, n)).unwrap());
    let gelu = |x: f32| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x.powi(3))).tanh());
    let check = |d: &Buffer<f32>, formula: &dyn Fn(f32) -> f32| {
        for (sum, result) in product.iter().zip(device.download(d).unwrap()) {
            assert!((result - formula(sum / 16.0)).abs() <= 1e-3 * (1.0 + sum.abs() / 16.0), "{sum} gives {result}");
        }
    };
    let scaled = Epilogue::default().alpha(1.0 / 16.0);
    Gemm::new(&a, &b, &mut d).epilogue(scaled.function(epilogues::bias_gelu, [&one])).launch(&device).unwrap();
    check(&d, &|x| gelu(x + 1.0));
    Gemm::new(&a, &b, &mut d).epilogue(scaled.function(epilogues::silu, [])).launch(&device).unwrap();
    check(&d, &|x| x / (1.0 + (-x).exp()));
    Gemm::new(&a, &b, &mut d)
        .epilogue(scaled.function(epilogues::bias_residual, [&one, &one]))
        .launch(&device)
        .unwrap();
    check(&d, &|x| x + 2.0);
}

#[test]
fn scales_fp8_by_tensor_by_row_and_by_block() {
    let device = Device::from_env().unwrap();
    let [m, n, k] = [136, 144, 272];
    let (a_values, b_values) = (small_integers::<e4m3>(m * k, 1), small_integers::<e5m2>(k * n, 2));
    // B is not K-major, and is repacked.
    let (a, b) = (device.upload(&a_values, (m, k)).unwrap(), device.upload(&b_values, (k, n)).unwrap());
    let table: Vec<f32> = (0..3 * n).map(|at| [0.5, 1.0, 2.0, -1.0, 4.0, 0.25, 1.0][at % 7]).collect();
    let scale = |mode: usize, row: usize, i: usize| table[[0, row, row / 128 * 3 + i / 128, row * 3 + i / 128][mode]];
    let upload = |mode: usize, rows: usize| {
        let shape = &[vec![1], vec![rows], vec![2, 3], vec![rows, 3]][mode][..];
        device.upload(&table[..shape.iter().product()], shape).unwrap()
    };
    let kinds = [Scales::Tensor, Scales::Rows, Scales::Blocks, Scales::RowBlocks];
    let tensors = [0, 1, 2, 3].map(|mode| [upload(mode, m), upload(mode, n)]);
    let swapped = GemmConfig::default().with_tile(128, 32, 64).with_splits(2).with_swapped_operands(true);
    for (a_mode, b_mode, config) in
        [(0, 0, None), (1, 1, None), (2, 2, None), (3, 2, None), (1, 3, Some(swapped)), (3, 3, None)]
    {
        let mut d = device.zeros::<f32>((m, n)).unwrap();
        let scales = (kinds[a_mode](&tensors[a_mode][0]), kinds[b_mode](&tensors[b_mode][1]));
        let call = Gemm::new(&a, &b, &mut d).scales(scales.0, scales.1).fast_accumulation();
        if let Some(config) = config { call.config(config) } else { call }.launch(&device).unwrap();
        let a_true: Vec<_> = (0..m * k).map(|at| a_values[at].to_f32() * scale(a_mode, at / k, at % k)).collect();
        let b_true: Vec<_> = (0..k * n).map(|at| b_values[at].to_f32() * scale(b_mode, at % n, at / n)).collect();
        assert!(device.download(&d).unwrap() == product(&a_true, &b_true, [m, n, k]), "modes {a_mode} and {b_mode}");
    }
    let mut d = device.zeros::<f32>((m, n)).unwrap();
    let wrong = Gemm::new(&a, &b, &mut d).scales(Scales::Rows(&tensors[1][1]), Scales::Tensor(&tensors[0][0]));
    assert!(wrong.launch(&device).unwrap_err().to_string().contains("the scales of A have the shape [144]"));
}

#[test]
fn a_tile_may_straddle_the_blocks_that_have_scales() -> warploom::Result<()> {
    let (device, sizes @ [m, n, k]) = (super::device_with(Feature::Wgmma), [72, 400, 6 * 128 + 16]);
    let (a_values, b_values) = (small_integers::<e4m3>(m * k, 1), small_integers::<e4m3>(k * n, 2));
    let (a, b) = (device.upload(&a_values, (m, k))?, device.upload(&b_values, (k, n))?);
    let table = Vec::from_iter((0..7 * m).map(|at| [0.5f32, 1.0, 2.0, -1.0, 4.0][at % 5]));
    let (of_a, of_b) = (device.upload(&table, (m, 7))?, device.upload(&table[..4 * 7], (4, 7))?);
    let a_true = Vec::from_iter((0..m * k).map(|at| a_values[at].to_f32() * table[at / k * 7 + at % k / 128]));
    let b_true = Vec::from_iter((0..k * n).map(|at| b_values[at].to_f32() * table[at % n / 128 * 7 + at / n / 128]));
    let (expected, mut d) = (product(&a_true, &b_true, sizes), device.zeros::<f32>((m, n))?);
    let mut multiply = |columns: usize, splits: usize| {
        let config = GemmConfig::default().with_tile(64, columns, 128).with_cluster(1).with_splits(splits);
        let call = Gemm::new(&a, &b, &mut d).scales(Scales::RowBlocks(&of_a), Scales::Blocks(&of_b));
        call.config(config).launch(&device).and_then(|()| device.download(&d))
    };
    for (columns, splits) in [(192, 1), (160, 2), (40, 1)] {
        assert!(multiply(columns, splits)? == expected, "{columns} columns");
    }
    // Some tiles of this width would reach a third block.
    assert!(multiply(176, 1).unwrap_err().to_string().contains("two of B's"));
    Ok(())
}

#[test]
fn scales_by_row_may_have_any_stride() {
    let device = Device::from_env().unwrap();
    let (a, mut d) =
        (device.upload(&[e4m3::from_f32(1.0); 32], (2, 16)).unwrap(), device.zeros::<f32>((2, 2)).unwrap());
    let table = device.upload(&[1.0f32, 3.0, 2.0, 9.0], (2, 2)).unwrap();
    let (column, repeated) = (table.select(1, 0).unwrap(), table.strided(1, 2, 0).unwrap());
    Gemm::new(&a, &a.transposed(), &mut d)
        .scales(Scales::Rows(&column), Scales::Rows(&repeated))
        .launch(&device)
        .unwrap();
    assert_eq!(device.download(&d).unwrap(), [48.0, 48.0, 96.0, 96.0]);
}

#[test]
fn promoted_sums_of_fp8_keep_small_terms_beside_a_large_one() {
    let device = Device::from_env().unwrap();
    let k = 1024;
    let term = |i: usize| e4m3::from_f32(if i == 0 { 448.0 } else { f32::from(i >= 128) });
    let a = device.upload(&(0..k).map(term).collect::<Vec<_>>(), (1, k)).unwrap();
    let mut d = device.zeros::<f32>((1, 1)).unwrap();
    Gemm::new(&a, &a.transposed(), &mut d).launch(&device).unwrap();
    assert_eq!(device.download(&d).unwrap(), [448.0 * 448.0 + 896.0]);
}

#[test]
fn multiplies_f32_as_tf32_on_request() {
    let device = Device::from_env().unwrap();
    let ((a, b, product), [m, n, _]) = (operands::<f32>(&device, SIZES), SIZES);
    let mut d = device.zeros::<f32>((m, n)).unwrap();
    Gemm::new(&a, &b, &mut d).tf32().unwrap().launch(&device).unwrap();
    assert_eq!(device.download(&d).unwrap(), product);
}
