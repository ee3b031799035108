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
