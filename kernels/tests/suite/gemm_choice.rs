//! The configs that a GEMM chooses among, on a card of full size.

use warploom::emulator::Options;
use warploom::prelude::*;
use warploom::{Float, e4m3};
use warploom_kernels::{Gemm, GemmConfig, Scales};

use super::gemm::check;

fn candidates<T: Float, D: Float>([m, n, k]: [usize; 3], column_major: [bool; 3]) -> Vec<GemmConfig> {
    fn stored<T: Float>((rows, columns): (usize, usize), is_flipped: bool) -> Buffer<T> {
        Buffer::stand_in(if is_flipped { (columns, rows) } else { (rows, columns) }).unwrap()
    }
    let card = Device::emulator_with(Arch::Sm90, Options::default().with_sm_count(132));
    let (a, b) = (stored::<T>((m, k), column_major[0]), stored::<T>((k, n), column_major[1]));
    let [a, b] = [(&a, 0), (&b, 1)].map(|(x, it)| if column_major[it] { x.transposed() } else { x.view() });
    let mut d = stored::<D>((m, n), column_major[2]);
    let mut d = if column_major[2] { d.view_mut().transposed() } else { d.view_mut() };
    Gemm::new(&a, &b, &mut d).candidates(&card).unwrap()
}

/// Sizes are run-time values, so a small product with the same alignments runs the same kernel.
fn check_some_candidate<T: Float, D: Float>(rng: &mut fastrand::Rng) {
    let grain = rng.choice([1, 8, 8, 64]).unwrap();
    let sizes = [(); 3].map(|()| (2f64.powf(14.0 * rng.f64()) as usize).next_multiple_of(grain));
    let column_major = [(); 3].map(|()| rng.bool());
    let all = candidates::<T, D>(sizes, column_major);
    check::<T, D>(
        sizes.map(|size| size.min(64 + size % 64)),
        column_major,
        all[rng.usize(..all.len()) * rng.usize(..2)],
    );
}

#[test]
fn candidates_for_any_shape_type_and_majors_multiply() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for _ in 0..12 {
        check_some_candidate::<bf16, bf16>(rng);
        check_some_candidate::<f16, f32>(rng);
        check_some_candidate::<e4m3, bf16>(rng);
    }
}

#[test]
fn rows_that_straddle_lines_get_large_clusters_and_few_rows_are_swapped() {
    let first = |sizes| candidates::<bf16, bf16>(sizes, [false, true, false])[0];
    assert_eq!(first([1024, 1792, 3584 + 8]).cluster(), 8);
    assert!(first([6144; 3]).cluster() <= 2);
    assert_eq!(first([16, 12288, 4096]).tile()[1], 16);
}

/// Without one, these lose up to a sixth on an H100.
#[test]
fn blocks_that_take_several_tiles_share_an_operand_in_a_cluster() {
    for sizes in [[2352, 8320, 640], [5656, 2944, 512], [4097, 4095, 4099]] {
        assert_eq!(candidates::<bf16, bf16>(sizes, [false, true, false])[0].cluster(), 2, "{sizes:?}");
    }
}

#[test]
fn a_tile_takes_an_unusual_width_only_where_that_saves_time() {
    let width = |sizes| candidates::<bf16, bf16>(sizes, [false, true, false])[0].tile()[1];
    assert_eq!(width([168, 6304, 3984]), 168);
    assert!(width([168, 1024, 256]).is_power_of_two());
}

#[test]
fn a_stage_may_take_a_store_buffers_room_and_shares_may_cut_a_swizzle() {
    // The last two have blocks whose tiles lie wholly past an edge.
    for ([m, n], stages, [down, across]) in [([192, 192], 4, [1, 1]), ([256, 152], 4, [2, 1]), ([64, 168], 2, [4, 2])] {
        let config = GemmConfig::default().with_tile(m, n, 64).with_stages(stages).with_cluster_shape(down, across);
        check::<bf16, bf16>([200, 160, 328], [false, true, false], config.with_swapped_operands(across > 1));
    }
}

#[test]
fn a_thin_product_that_fills_the_card_leaves_room_for_the_next_kernel() {
    for sizes in [[1, 14336, 4096], [4, 14336, 4096], [8, 12288, 4096]] {
        let first = candidates::<bf16, bf16>(sizes, [false, true, false])[0];
        assert_eq!(first, first.with_blocks_per_sm(2), "{sizes:?}");
    }
}

#[test]
fn the_kernels_take_the_configs_that_are_chosen_for_scales_of_blocks() -> warploom::Result<()> {
    fn specialise<A: Element, B: Element>(m: usize, is_grouped: bool) -> warploom::Result<()> {
        let card = &Device::emulator_with(Arch::Sm90, Options::default().with_sm_count(132));
        let (a, b, counts) =
            (Buffer::<A>::stand_in((m, 4096))?, Buffer::<B>::stand_in((1, 4096, 4096))?, Buffer::stand_in(1)?);
        let (of_b, mut d) = (Buffer::stand_in((32, 32))?, Buffer::<bf16>::stand_in((m, 4096))?);
        let b = if is_grouped { b.transposed() } else { b.reshape((4096, 4096))?.transposed() };
        let launch = |()| {
            let gemm = Gemm::new(&a, &b, &mut d).scales(Scales::None, Scales::Blocks(&of_b));
            if is_grouped { gemm.grouped(&counts).launch(card) } else { gemm.launch(card) }
        };
        card.warm([()], launch).map(drop)
    }
    for m in [80, 192, 300] {
        specialise::<bf16, e4m3>(m, false)?;
        specialise::<i8, i8>(m, false)?;
        specialise::<e4m3, e4m3>(m, true)?;
    }
    Ok(())
}
