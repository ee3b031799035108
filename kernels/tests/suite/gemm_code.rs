//! What ptxas makes of the GEMM's variants that are closest to their register budgets.

use warploom::emulator::Options;
use warploom::prelude::*;
use warploom::{Call, Kernel, Result, e4m3};
use warploom_kernels::raw::{FusionArgs, grouped_gemm, hopper_gemm};
use warploom_kernels::{Epilogue, Gemm, GemmConfig, Scales, epilogues};

fn matrix<T: Element>(columns: usize) -> Buffer<T> {
    Buffer::stand_in((4096, columns)).unwrap()
}

#[track_caller]
fn assert_clean(name: &str, call: Call<impl Kernel>) {
    let report = call.report(Arch::Sm90).unwrap();
    assert!(!report.spills() && report.warnings.is_empty(), "{name}: {report}");
}

#[test]
fn no_variant_spills_or_serialises_its_products() {
    let (a, config) = (matrix::<bf16>(4096), GemmConfig::default().with_deferred_stores(true));
    let plain = |name, columns, config| {
        assert_clean(
            name,
            hopper_gemm(&a, &a.transposed(), &mut matrix::<bf16>(columns), FusionArgs::default(), config),
        );
    };
    plain("default", 4096, GemmConfig::default());
    plain("deferred", 4096, config);
    plain("cluster", 4096, config.with_cluster_shape(2, 4));
    plain("unaligned", 4095, config);
    plain("n208", 4096, config.with_tile(128, 208, 64));
    let direct = GemmConfig::default();
    plain("split", 4096, direct.with_splits(4));
    plain("split128", 4096, direct.with_tile(128, 128, 64).with_splits(4));
    plain("two", 4096, direct.with_tile(128, 96, 64).with_stages(3).with_blocks_per_sm(2));
    plain("two64", 4096, direct.with_tile(128, 64, 64).with_stages(4).with_blocks_per_sm(2).with_splits(8));
    plain("small", 4096, config.with_tile(64, 32, 64).with_cluster(1).with_blocks_per_sm(2));

    let (bias, mut d) = (Buffer::<bf16>::stand_in(4096).unwrap(), matrix::<bf16>(4096));
    let epilogue = Epilogue::default().function(epilogues::bias_gelu, [&bias]);
    assert_clean("gelu", hopper_gemm(&a, &a.transposed(), &mut d, epilogue.fitted(&[4096; 2]).unwrap().args(), config));

    let (b, counts) = (Buffer::<bf16>::stand_in((8, 4096, 4096)).unwrap(), Buffer::stand_in(8).unwrap());
    assert_clean("grouped", grouped_gemm(&a, &b.transposed(), &counts, &mut d, FusionArgs::default(), direct));
}

#[test]
fn the_config_that_is_chosen_for_scales_of_blocks_does_not_spill() -> Result<()> {
    let card = &Device::emulator_with(Arch::Sm90, Options::default().with_sm_count(132));
    let (a, of_rows, of_blocks) = (matrix::<e4m3>(8192), matrix::<f32>(64), Buffer::stand_in((32, 64))?);
    let b = a.transposed();
    for of_b in [Scales::Blocks(&of_blocks), Scales::RowBlocks(&of_rows)] {
        let product =
            |()| Gemm::new(&a, &b, &mut matrix::<bf16>(4096)).scales(Scales::RowBlocks(&of_rows), of_b).launch(card);
        let report = card.kernels_used_by(|| card.warm([()], product))?[0].report()?;
        assert!(!report.spills() && report.warnings.is_empty(), "{report}");
    }
    Ok(())
}
