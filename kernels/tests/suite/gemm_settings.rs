//! Each setting of a `GemmConfig` changes the kernel or is refused.

use warploom::prelude::*;
use warploom::{Result, e4m3};
use warploom_kernels::sparse::{
    EllConfig, EllView, IndexBase, TwoFour, ell_gemm_with, two_four_candidates, two_four_gemm_with,
};
use warploom_kernels::{Engine, Epilogue, Gemm, GemmConfig, QuantizedGemm, QuantizedWeights, WeightFormat};

const SIDE: usize = 256;

type Product<'a> = &'a dyn Fn(&Device, GemmConfig) -> Result<()>;

fn matrix<T: Element>() -> Buffer<T> {
    Buffer::stand_in((SIDE, SIDE)).unwrap()
}

fn sources(device: &Device, product: Product, config: GemmConfig) -> Result<Vec<String>> {
    let kernels = device.kernels_used_by(|| device.warm([()], |()| product(device, config)))?;
    Ok(kernels.iter().map(|kernel| kernel.source().to_owned()).collect())
}

/// The names of the settings that `product` follows.
fn followed(device: &Device, product: Product) -> Vec<&'static str> {
    let plain = GemmConfig::default().with_tile(128, 64, 64).with_stages(2);
    sources(device, product, plain).expect("the default cluster suits every kernel");
    let plain = plain.with_cluster(1);
    let changed = [
        ("stages", plain.with_stages(3)),
        ("bands", plain.with_band_rows(2)),
        ("cluster", plain.with_cluster(2)),
        ("across", plain.with_cluster_shape(1, 2)),
        ("splits", plain.with_splits(2)),
        ("ping-pong", plain.with_ping_pong(true)),
        ("blocks", plain.with_blocks_per_sm(2)),
        ("deferred", plain.with_deferred_stores(true)),
        ("swapped", plain.with_swapped_operands(true)),
    ];
    let before = sources(device, product, plain).unwrap();
    let is_followed = |&(name, config): &(&str, GemmConfig)| match sources(device, product, config) {
        Ok(after) => {
            assert!(after != before, "{name} is ignored");
            true
        }
        Err(refusal) => {
            assert!(refusal.to_string().contains("help: use `with_"), "{name}: {refusal}");
            false
        }
    };
    let names = Vec::from_iter(changed.into_iter().filter(is_followed).map(|(name, _)| name));
    assert_eq!(names[..2], ["stages", "bands"]);
    names[2..].to_vec()
}

fn dense<T: Element>(engine: Engine) -> impl Fn(&Device, GemmConfig) -> Result<()> {
    move |device, config| {
        let (a, mut d) = (matrix::<T>(), matrix::<bf16>());
        Gemm::new(&a, &a.transposed(), &mut d).engine(engine).config(config).launch(device)
    }
}

#[test]
fn dense_products() {
    let [hopper, ampere, blackwell] = [Arch::Sm90, Arch::Sm80, Arch::Sm100].map(Device::emulator);
    let all = ["cluster", "across", "splits", "ping-pong", "blocks", "deferred", "swapped"];
    assert_eq!(followed(&hopper, &dense::<bf16>(Engine::Wgmma)), all);
    assert_eq!(followed(&ampere, &dense::<bf16>(Engine::MmaSync)), ["splits", "swapped"]);
    assert_eq!(followed(&hopper, &dense::<f32>(Engine::Fma)), ["splits", "swapped"]);
    assert!(!followed(&hopper, &dense::<e4m3>(Engine::Wgmma)).contains(&"deferred"));
    assert!(followed(&blackwell, &dense::<bf16>(Engine::TensorMemory)).contains(&"cluster"));
}

#[test]
fn grouped_and_four_bit_products() -> Result<()> {
    let (a, counts) = (matrix::<bf16>(), Buffer::<u32>::stand_in(2)?);
    let (experts, weights) = (
        Buffer::<bf16>::stand_in((2, SIDE, SIDE))?,
        QuantizedWeights::stand_in((SIDE, SIDE), WeightFormat::Int4, 128)?,
    );
    let grouped: Product =
        &|device, config| Gemm::new(&a, &experts, &mut matrix::<bf16>()).grouped(&counts).config(config).launch(device);
    let four_bit: Product =
        &|device, config| QuantizedGemm::new(&a, &weights, &mut matrix::<bf16>()).config(config).launch(device);
    let [hopper, ampere] = [Arch::Sm90, Arch::Sm80].map(Device::emulator);
    assert_eq!(followed(&hopper, grouped), [""; 0]);
    assert_eq!(followed(&hopper, four_bit), ["cluster", "splits", "blocks"]);
    assert_eq!(followed(&ampere, four_bit), ["splits", "blocks"]);
    Ok(())
}

#[test]
fn sparse_products() -> Result<()> {
    let (b, none) = (matrix::<f16>(), Epilogue::<f32>::default);
    for (arch, expected) in [(Arch::Sm90, &["cluster"][..]), (Arch::Sm86, &[])] {
        let device = &Device::emulator(arch);
        let a = TwoFour::prune(device, &device.zeros::<f16>((64, SIDE))?)?;
        let product: Product =
            &|device, config| two_four_gemm_with(device, &a, &b, &mut Buffer::stand_in((64, SIDE))?, none(), &[config]);
        assert_eq!(followed(device, product), expected);
        two_four_candidates(arch).into_iter().try_for_each(|config| sources(device, product, config).map(drop))?;
    }
    let device = &Device::emulator(Arch::Sm90);
    let ell = |block: usize, kind: fn(GemmConfig) -> EllConfig| {
        let (values, indices) = (matrix::<f16>(), Buffer::<i32>::stand_in((SIDE / block, SIDE / block)).unwrap());
        let a = EllView::new(&values, &indices, SIDE, block, IndexBase::Zero).unwrap();
        followed(device, &|device, config| ell_gemm_with(device, a, &b, &mut matrix(), none(), &[kind(config)]))
    };
    assert_eq!(ell(128, EllConfig::Gather), ["cluster", "ping-pong", "blocks", "deferred", "swapped"]);
    assert_eq!(ell(32, EllConfig::Stream), ["cluster"]);
    Ok(())
}
