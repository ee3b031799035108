//! The generated source, and what ptxas makes of it.

use warploom::Specialized;
use warploom::prelude::*;
use warploom_kernels::WeightFormat::{self, E2m1, Int4};
use warploom_kernels::raw::{FusionArgs, quantized_gemm};
use warploom_kernels::{GemmConfig, QuantizedGemm, QuantizedWeights};

/// With the config that is given, or else the one that is chosen for `m` rows.
fn specialized(arch: Arch, m: usize, format: WeightFormat, group: usize, config: Option<GemmConfig>) -> Specialized {
    let (a, mut d) = (Buffer::<bf16>::stand_in((m, 4096)).unwrap(), Buffer::<bf16>::stand_in((m, 1024)).unwrap());
    let weights = QuantizedWeights::stand_in((4096, 1024), format, group).unwrap();
    let chosen = QuantizedGemm::new(&a, &weights, &mut d).candidates(&Device::emulator(arch)).unwrap()[0];
    quantized_gemm(&a, weights.args(), &mut d, FusionArgs::default(), config.unwrap_or(chosen))
        .specialize(arch)
        .unwrap()
}

fn config(rows: usize, tokens: usize, depth: usize) -> Option<GemmConfig> {
    Some(GemmConfig::default().with_tile(rows, tokens, depth).with_stages(3).with_cluster(1))
}

#[test]
fn snapshot_of_the_source() {
    insta::assert_snapshot!("quantized_gemm", specialized(Arch::Sm90, 64, Int4, 128, config(64, 64, 64)).source());
}

#[test]
fn nothing_spills_and_no_wgmma_is_serialised() {
    let on_hopper =
        [(Int4, 128, config(128, 64, 256)), (Int4, 128, config(256, 128, 128)), (E2m1, 16, config(128, 256, 64))];
    let on_hopper = on_hopper.map(|(format, group, config)| specialized(Arch::Sm90, 256, format, group, config));
    let chosen = Arch::ALL.iter().map(|&arch| specialized(arch, 16, Int4, 128, None));
    for kernel in on_hopper.into_iter().chain(chosen) {
        let report = kernel.report().unwrap();
        assert!(!report.spills() && report.warnings.is_empty(), "{kernel:?}: {report}");
    }
}

#[test]
fn the_config_says_how_many_blocks_share_a_multiprocessor() {
    for blocks in [1, 2] {
        let config = config(64, 16, 256).map(|config| config.with_blocks_per_sm(blocks));
        let kernel = specialized(Arch::Sm90, 16, Int4, 128, config);
        assert!(kernel.source().contains(&format!("__launch_bounds__(256, {blocks})")), "{}", kernel.source());
    }
}
