//! What the kernels compile to.

use warploom::prelude::*;
use warploom::{Result, Specialized};
use warploom_kernels::GemmConfig;
use warploom_kernels::raw::FusionArgs;
use warploom_kernels::raw::{
    ell_gather, ell_rows, ell_stream, prune_count, prune_fill, two_four_hopper, two_four_multistage,
};
use warploom_kernels::sparse::*;

fn square<T: Element>() -> Buffer<T> {
    Buffer::stand_in((4096, 4096)).unwrap()
}

fn ell(block: usize, config: EllConfig, arch: Arch) -> Result<Specialized> {
    let (values, indices, mut d) = (square::<f16>(), Buffer::stand_in((4096 / block, 4096 / block))?, square::<f16>());
    let view = EllView::<_, i32>::new(&values, &indices, 4096, block, IndexBase::Zero)?;
    let a = view.args();
    match config {
        EllConfig::Gather(tile) => {
            ell_gather(a, &values.transposed(), &mut d, FusionArgs::default(), tile).specialize(arch)
        }
        EllConfig::Stream(tile) => {
            ell_stream(a, &values.transposed(), &mut d, FusionArgs::default(), tile).specialize(arch)
        }
        EllConfig::Rows(columns) => ell_rows(a, &values, &mut d, FusionArgs::default(), columns).specialize(arch),
        _ => unreachable!(),
    }
}

fn two_four(config: GemmConfig, arch: Arch) -> Result<Specialized> {
    let (values, metadata) = (Buffer::<bf16>::stand_in((4096, 2048))?, Buffer::stand_in((64, 4096))?);
    let (b, mut d) = (square(), square::<bf16>());
    let (metadata, b, fusion) = (metadata.transposed(), b.transposed(), FusionArgs::default());
    match arch.has(Feature::Wgmma) {
        true => two_four_hopper(&values, &metadata, &b, &mut d, fusion, config).specialize(arch),
        false => two_four_multistage(&values, &metadata, &b, &mut d, fusion, config).specialize(arch),
    }
}

fn pruning(arch: Arch) -> Result<[Specialized; 2]> {
    let (x, mut starts, mut marks) =
        (square::<f32>(), Buffer::<i32>::stand_in((4096, 16))?, Buffer::stand_in((2048, 1, 256))?);
    let (mut columns, mut values) = (Buffer::stand_in(1000)?, Buffer::stand_in(1000)?);
    let count = prune_count(&x, 0.5, (&mut starts, Some(&mut marks)), &mut Buffer::stand_in(31)?).specialize(arch)?;
    Ok([
        count,
        prune_fill(&x, 0.5, (&starts, &starts, Some(&marks)), (&mut columns, &mut values), IndexBase::Zero)
            .specialize(arch)?,
    ])
}

#[test]
fn snapshots_of_the_sources() -> Result<()> {
    let small = GemmConfig::default().with_tile(64, 32, 64).with_cluster(1).with_stages(2);
    let products = [
        ell(64, EllConfig::Gather(small), Arch::Sm90)?,
        ell(16, EllConfig::Stream(small), Arch::Sm90)?,
        ell(8, EllConfig::Rows(32), Arch::Sm90)?,
        two_four(small, Arch::Sm90)?,
    ];
    for kernel in products.iter().chain(&pruning(Arch::Sm90)?) {
        insta::assert_snapshot!(kernel.name(), kernel.source());
    }
    Ok(())
}

#[test]
fn defaults_compile_with_no_spills_and_no_warnings() -> Result<()> {
    let default = |block, arch| ell(block, EllConfig::candidates(block, arch)[0], arch);
    let mut kernels = Feature::SparseMma
        .archs()
        .map(|arch| two_four(two_four_candidates(arch)[0], arch).unwrap())
        .collect::<Vec<_>>();
    kernels.extend([16, 32, 64, 128].map(|block| default(block, Arch::Sm90).unwrap()));
    kernels.push(ell(128, EllConfig::candidates(128, Arch::Sm90)[1], Arch::Sm90)?);
    for &arch in Arch::ALL {
        kernels.push(default(8, arch)?);
        kernels.extend(pruning(arch)?);
    }
    for kernel in kernels {
        let report = kernel.report()?;
        assert!(!report.spills() && report.warnings.is_empty(), "{kernel:?}: {report:?}");
    }
    Ok(())
}
