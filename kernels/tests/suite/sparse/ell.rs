use fastrand::Rng;
use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::raw::{FusionArgs, ell_gather, ell_rows, ell_stream};
use warploom_kernels::sparse::{
    BlockedEll, EllConfig, EllView, IndexBase, Keep, dense_ell_gemm, ell_gemm, ell_gemm_with,
};
use warploom_kernels::{Epilogue, GemmConfig};

use super::{Product, Stored, assert_fails, ok, small_integers};

/// A random matrix in both forms. Its padding is anywhere in a row, and its second row is all padding. That, and what
/// it stores past the last column, is NaN.
struct Random<T: Element, I: Element> {
    values: Buffer<T>,
    indices: Buffer<I>,
    dense: Vec<T>,
    format: (usize, usize, IndexBase),
}

impl<T: Float, I: Integer> Random<T, I> {
    fn new(device: &Device, (m, k): (usize, usize), block: usize, rng: &mut Rng) -> Self {
        let (block_rows, block_columns) = (m.div_ceil(block), k.div_ceil(block));
        let (slots, base) = ((block_columns * 2).div_ceil(3), [IndexBase::Zero, IndexBase::One][rng.usize(..2)]);
        let (mut values, mut dense) = (small_integers::<T>(m * slots * block, rng), vec![T::default(); m * k]);
        let mut indices = Vec::new();
        for block_row in 0..block_rows {
            let mut columns: Vec<_> = (0..block_columns).collect();
            rng.shuffle(&mut columns);
            if block_row % 3 != 2 {
                columns[..slots].sort_unstable();
            }
            for (slot, &column) in columns[..slots].iter().enumerate() {
                let is_padding = block_row == 1 || rng.u8(..5) == 0;
                indices.push(I::from_raw(if is_padding { u64::MAX } else { (column + base.first()) as u64 }));
                for (row, j) in (block_row * block..m).take(block).flat_map(|row| (0..block).map(move |j| (row, j))) {
                    let value = &mut values[(row * slots + slot) * block + j];
                    if is_padding || column * block + j >= k {
                        *value = T::from_f32(f32::NAN);
                    } else {
                        dense[row * k + column * block + j] = *value;
                    }
                }
            }
        }
        let (values, indices) =
            (device.upload(&values, (m, slots * block)), device.upload(&indices, (block_rows, slots)));
        Random { values: ok(values), indices: ok(indices), dense, format: (k, block, base) }
    }

    fn view(&self) -> EllView<'_, T, I> {
        ok(EllView::new(&self.values, &self.indices, self.format.0, self.format.1, self.format.2))
    }
}

#[track_caller]
fn check<T: Float, I: Integer, D: Float>(sizes: [usize; 3], block: usize, config: Option<EllConfig>, rng: &mut Rng) {
    let is_hoppers = matches!(config, Some(EllConfig::Gather(_) | EllConfig::Stream(_)));
    let device = &if is_hoppers { crate::device_with(Feature::Wgmma) } else { Device::from_env().unwrap() };
    let a = Random::<T, I>::new(device, (sizes[0], sizes[2]), block, rng);
    assert!(ok(device.download(&ok(a.view().to_dense(device)))) == a.dense);
    let config = config.unwrap_or(EllConfig::candidates(block, device.arch())[0]);
    let mut product = Product::<T, D>::new(device, sizes, rng);
    if matches!(config, EllConfig::Gather(tile) if tile == tile.with_deferred_stores(true)) {
        product.scales.1 = 0.0;
    }
    product.check(device, &a.dense, (block, config), |b, c, epilogue| {
        ell_gemm_with(device, a.view(), b, c, epilogue, &[config])
    });
}

fn check_blocks(blocks: &[usize]) {
    let rng = &mut Rng::with_seed(blocks[0] as u64);
    for &block in blocks {
        let sizes = [rng.usize(2 * block..3 * block) + 1, rng.usize(1..150), rng.usize(2 * block..4 * block + 40)];
        match rng.bool() {
            true => check::<f16, i32, f16>(sizes, block, None, rng),
            false => check::<bf16, i64, f32>(sizes, block, None, rng),
        }
    }
}

#[test]
fn multiplies_blocks_below_the_k_tile_with_ragged_edges() {
    check_blocks(&[1, 2, 4, 8, 16, 32]);
}

#[test]
fn multiplies_blocks_of_the_k_tile_and_above_with_ragged_edges() {
    check_blocks(&[64, 128, 256]);
}

#[test]
fn multiplies_blocks_that_are_no_power_of_two_with_ragged_edges() {
    check_blocks(&[3, 24, 48, 72, 96]);
}

#[test]
#[ignore = "takes long without a GPU"]
fn every_candidate_multiplies() {
    let mut rng = Rng::with_seed(2);
    std::thread::scope(|scope| {
        for block in [8, 16, 32, 64, 128] {
            for config in EllConfig::candidates(block, Device::from_env().unwrap().arch()) {
                let mut rng = rng.fork();
                scope.spawn(move || check::<f16, i32, f16>([600, 520, 1000], block, Some(config), &mut rng));
            }
        }
    });
}

#[test]
fn blocks_take_many_tiles_in_turn() {
    let rng = &mut Rng::with_seed(3);
    let small = |m, k| GemmConfig::default().with_tile(m, 32, k).with_stages(2).with_band_rows(3);
    check::<f16, i32, f16>([400, 264, 200], 64, Some(EllConfig::Gather(small(64, 64).with_ping_pong(true))), rng);
    let swapped = small(64, 16).with_ping_pong(true).with_swapped_operands(true);
    check::<f16, i32, f16>([200, 264, 200], 32, Some(EllConfig::Gather(swapped)), rng);
    check::<f16, i32, f16>([400, 264, 200], 16, Some(EllConfig::Stream(small(64, 32))), rng);
    check::<f16, i32, f16>([400, 264, 200], 64, Some(EllConfig::Gather(small(64, 32))), rng);
    // Some rows have fewer steps than the tile before them has rounds to store.
    let deferring = small(64, 64).with_tile(64, 256, 64).with_deferred_stores(true);
    check::<f16, i32, f16>([900, 776, 330], 64, Some(EllConfig::Gather(deferring)), rng);
}

#[test]
fn walks_rows_of_thousands_of_blocks() {
    let rng = &mut Rng::with_seed(4);
    let small = GemmConfig::default().with_tile(64, 32, 64).with_cluster(1);
    check::<f16, i32, f16>([3, 8, 9000], 3, None, rng);
    check::<f16, i32, f16>([16, 8, 3000 * 16], 16, Some(EllConfig::Stream(small)), rng);
    check::<f16, i32, f16>([8, 8, 250 * 64], 64, Some(EllConfig::Gather(small)), rng);
}

#[test]
fn empty_products_scale_c() {
    let rng = &mut Rng::with_seed(5);
    for sizes in [[40, 24, 0], [70, 9, 0], [0, 24, 64], [40, 0, 64]] {
        check::<f16, i32, f16>(sizes, 32, None, rng);
    }
}

#[test]
fn either_operand_can_be_sparse_when_tuned() {
    let (device, rng) = (&Device::from_env().unwrap(), &mut Rng::with_seed(6));
    for block in [24, 128] {
        let a = Random::<bf16, i64>::new(device, (136, 200), block, rng);
        Product::<_, f32>::new(device, [136, 40, 200], rng).check(device, &a.dense, block, |b, c, epilogue| {
            dense_ell_gemm(device, &b.transposed(), a.view(), &mut c.view_mut().transposed(), epilogue)
        });
    }
}

/// Ones in a row of two blocks, the second full of NaN, times ones.
fn ones_times_ones(block: usize, indices: [i32; 2], base: IndexBase) -> warploom::Result<Vec<f32>> {
    let device = Device::from_env()?;
    let values: Vec<_> = (0..2 * block * block).map(|at| [f16::ONE, f16::NAN][at / block % 2]).collect();
    let (values, indices) = (device.upload(&values, (block, 2 * block))?, device.upload(&indices, (1, 2))?);
    let (b, mut c) = (device.upload(&vec![f16::ONE; 16 * block], (2 * block, 8))?, device.uninit((block, 8))?);
    let config = EllConfig::candidates(block, device.arch())[0];
    ell_gemm_with(
        &device,
        EllView::new(&values, &indices, 2 * block, block, base)?,
        &b,
        &mut c,
        Epilogue::default(),
        &[config],
    )?;
    device.download(&c)
}

#[test]
fn padding_is_ignored_in_either_base_and_other_bad_indices_are_errors() {
    for block in [3, 16, 64] {
        for base in [IndexBase::Zero, IndexBase::One] {
            assert_eq!(ok(ones_times_ones(block, [1, -1], base)), vec![block as f32; block * 8]);
            for bad in [base.first() as i32 + 2, base.first() as i32 * 2 - 2, i32::MAX, i32::MIN] {
                assert_fails(ones_times_ones(block, [1, bad], base), "a block column is out of range");
            }
        }
    }
}

#[test]
fn every_method_ignores_what_is_past_the_last_column_and_adds_a_repeated_block() {
    let device = Device::from_env().unwrap();
    for (block, kept) in [(2, 1), (16, 1), (32, 17), (64, 63), (128, 3), (128, 64)] {
        // The cut block comes thrice, and out of order. Summed in f16, 2048 + 1 + 1 would be 2048.
        let stored = |at: usize| match (at / block % 4, at % block < kept) {
            (1, _) => 0.5,
            (_, false) => f32::NAN,
            (slot, true) => [2048.0, 1.0][slot.min(1)],
        };
        let values: Vec<_> = (0..2 * 4 * block).map(stored).map(f16::from_f32).collect();
        let indices = device.upload(&[1, 0, 1, 1], (1, 4)).unwrap();
        let row: Vec<_> = (0..block + kept).map(|j| f16::from_f32(if j < block { 0.5 } else { 2050.0 })).collect();
        let b = device.upload(&vec![f16::ONE; row.len()], (row.len(), 1)).unwrap();
        let mut methods = EllConfig::candidates(block, device.arch());
        methods.dedup_by_key(|config| std::mem::discriminant(config));
        for (column_major, config) in
            [false, true].into_iter().flat_map(|major| methods.iter().map(move |&it| (major, it)))
        {
            let values = Stored::new(&device, &values, (2, 4 * block), column_major, 0);
            let (values, mut d) = (values.view(), device.uninit::<f32>((2, 1)).unwrap());
            let a = ok(EllView::new(&values, &indices, row.len(), block, IndexBase::Zero));
            assert!(ok(device.download(&ok(a.to_dense(&device)))) == row.repeat(2));
            ok(ell_gemm_with(&device, a, &b, &mut d, Epilogue::default(), &[config]));
            assert_eq!(
                ok(device.download(&d)),
                [row.iter().map(|x| x.to_f32()).sum::<f32>(); 2],
                "{block}, {config:?}"
            );
        }
    }
}

#[test]
fn the_raw_kernels_check_their_shapes() {
    let (values, indices) = (Buffer::<f16>::stand_in((64, 64)).unwrap(), Buffer::<i32>::stand_in((1, 1)).unwrap());
    let (device, a) = (Device::emulator(Arch::Sm90), ok(EllView::new(&values, &indices, 128, 64, IndexBase::Zero)));
    let tile = GemmConfig::default().with_tile(64, 32, 64).with_cluster(1);
    for (b, d) in [([64, 8], [64, 8]), ([128, 8], [56, 8]), ([128, 8], [64, 16])] {
        let (b, mut d) = (Buffer::stand_in(b).unwrap(), Buffer::<f16>::stand_in(d).unwrap());
        assert_fails(ell_gather(a.args(), &b, &mut d, FusionArgs::default(), tile).scratch_bytes(&device), "M×K, K×N");
        let tile = tile.with_tile(128, 32, 64);
        assert_fails(ell_stream(a.args(), &b, &mut d, FusionArgs::default(), tile).scratch_bytes(&device), "M×K, K×N");
        assert_fails(ell_rows(a.args(), &b, &mut d, FusionArgs::default(), 32).scratch_bytes(&device), "M×K, K×N");
    }
}

#[test]
fn conversion_ranks_f64_blocks_of_any_size() {
    let device = Device::from_env().unwrap();
    let rising = [0.0, 5e-324, 1e-300, 2e-300, 1e-100, 1e-80, 1.0, 1e150, 1e160, 1e200, 1e308, f64::INFINITY, f64::NAN];
    let pairs: Vec<_> = rising.windows(2).flatten().copied().collect();
    let dense = device.upload(&pairs, (rising.len() - 1, 2)).unwrap();
    let kept = ok(BlockedEll::<f64>::from_dense(&device, &dense, 1, Keep::Percent(50.0), IndexBase::Zero));
    assert_eq!(ok(device.download(kept.view().indices())), [1; 12]);
}

#[test]
fn refuses_shapes_that_do_not_match() {
    let device = Device::from_env().unwrap();
    let (values, indices) = (device.zeros::<f16>((32, 16)).unwrap(), device.zeros::<i32>((2, 1)).unwrap());
    assert_fails(EllView::new(&values, &indices, 64, 0, IndexBase::Zero), "block size is from 1");
    assert_fails(EllView::new(&values, &indices, 64, 8, IndexBase::Zero), "32×16 values are not the 2×1 blocks of 8");
    let (a, mut c) =
        (ok(EllView::new(&values, &indices, 64, 16, IndexBase::Zero)), device.zeros::<f32>((32, 16)).unwrap());
    assert_fails(ell_gemm(&device, a, &values, &mut c, Epilogue::default()), "[32, 64] times [32, 16]");
    assert_fails(dense_ell_gemm(&device, &values, a, &mut c, Epilogue::default()), "[32, 16] times [64, 32]");
}

#[test]
fn conversion_keeps_the_blocks_of_largest_norm() {
    let device = Device::from_env().unwrap();
    let rows = [
        [1.0f32, 1.0, 0.0, 0.0, 0.0, -3.0, 2.0],
        [1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0],
        [0.0, 0.0, 1e-40, 0.0, 0.0, 0.0, 0.0],
    ];
    let dense = device.upload(rows.as_flattened(), (3, 7)).unwrap();
    let convert = |keep, base| BlockedEll::<f32>::from_dense(&device, &dense, 2, keep, base);
    let all = ok(convert(Keep::NonZero, IndexBase::One));
    assert_eq!(ok(device.download(all.view().indices())), [1, 3, 4, 2, -1, -1]);
    assert_eq!(ok(device.download(&ok(all.view().to_dense(&device)))), rows.as_flattened());
    let half = ok(convert(Keep::Percent(50.0), IndexBase::Zero));
    assert_eq!(ok(device.download(half.view().indices())), [0, 2, 1, -1]);
    let values = [1.0, 1.0, 0.0, -3.0, 1.0, 1.0, 0.0, 0.0, 1e-40, 0.0, 0.0, 0.0];
    assert_eq!(ok(device.download(half.view().values())), values);
    assert_eq!(ok(convert(Keep::Percent(0.0), IndexBase::Zero)).view().values().shape(), [3, 0]);
    assert_fails(convert(Keep::Percent(-1.0), IndexBase::Zero), "from 0 to 100");
}
