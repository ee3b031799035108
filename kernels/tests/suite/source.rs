use warploom::prelude::*;
use warploom_kernels::raw::{FusionArgs, hopper_gemm};
use warploom_kernels::{GemmConfig, transpose};

fn square<T: Element>() -> Buffer<T> {
    Buffer::stand_in((4096, 4096)).unwrap()
}

#[test]
fn transpose_snapshot() {
    insta::assert_snapshot!(transpose(&square::<f32>(), &mut square(), 32).source(Arch::Sm90).unwrap());
}

#[test]
fn gemm_snapshot() {
    let (a, mut d) = (square::<bf16>(), square::<bf16>());
    insta::assert_snapshot!(
        hopper_gemm(&a, &a.transposed(), &mut d, FusionArgs::default(), GemmConfig::default())
            .source(Arch::Sm90)
            .unwrap()
    );
}

#[test]
fn the_generated_gemm_names_its_values_and_says_what_it_does() {
    let (a, mut d) = (Buffer::<bf16>::stand_in((256, 256)).unwrap(), Buffer::<bf16>::stand_in((256, 256)).unwrap());
    let source = hopper_gemm(&a, &a.transposed(), &mut d, FusionArgs::default(), GemmConfig::default())
        .source(Arch::Sm90)
        .unwrap();
    let names = Vec::from_iter(source.lines().filter_map(|line| line.trim().strip_prefix("const ")?.split(' ').nth(1)));
    let numbered = names.iter().filter(|name| name.strip_prefix('t').is_some_and(|rest| rest.parse::<u32>().is_ok()));
    assert!(names.len() > 50 && 5 * numbered.count() < names.len(), "{names:?}");
    for text in [
        "// Loader: prefetch a, b; load a, b.",
        "// For each step: multiply.",
        "// Store d.",
        "128-byte swizzle",
        "// Boxes of 64 by 128 bf16, innermost first; 128-byte swizzle.",
        "u32 read_stage",
    ] {
        assert!(source.contains(text), "{text} is not in {source}");
    }
}
