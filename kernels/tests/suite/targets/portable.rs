//! RoPE and the training kernels claim every architecture.

use warploom::prelude::*;
use warploom::{Call, Kernel, Result};
use warploom_kernels::raw::{
    LogitsTile, Norm, PointwiseTile, RowTile, cross_entropy_rows, norm_backward_rows, rope_tiles,
    softmax_backward_rows, swiglu_backward_tiles, swiglu_tiles,
};
use warploom_kernels::rope_append;

#[track_caller]
fn check(call: Call<impl Kernel>, arch: Arch) {
    let report = call.report(arch).unwrap_or_else(|error| panic!("{arch}: {error}"));
    assert!(!report.spills() && report.warnings.is_empty(), "{arch}: {report}");
}

#[test]
fn rope_compiles_for_every_architecture() -> Result<()> {
    let tensor = |shape: &[usize]| Buffer::<bf16>::stand_in(shape);
    let (heads, cache) = ([4, 2, 64], [8, 16, 2, 64]);
    let (mut q, mut k, v) = (tensor(&heads)?, tensor(&heads)?, tensor(&heads)?);
    let (mut keys, mut values) = (tensor(&cache)?, tensor(&cache)?);
    let (angles, positions, pages) = (Buffer::stand_in((32, 2, 32))?, Buffer::stand_in(4)?, Buffer::stand_in((4, 2))?);
    for &arch in Arch::ALL {
        check(rope_append(&mut q, &mut k, &v, &angles, &positions, &pages, &mut keys, &mut values, 64), arch);
    }
    Ok(())
}

#[test]
fn the_training_kernels_compile_for_every_architecture() -> Result<()> {
    let matrix = |len: usize| Buffer::<bf16>::stand_in((64, len));
    let (x, mut y, mut z, weight) = (matrix(4096)?, matrix(4096)?, matrix(4096)?, Buffer::stand_in(4096)?);
    let (logits, mut gradient) = (matrix(128_256)?, matrix(128_256)?);
    let (targets, mut losses) = (Buffer::stand_in(64)?, Buffer::<f32>::stand_in(64)?);
    let (mut sums, tile) = (Buffer::<f32>::stand_in((2, 8, 4096))?, PointwiseTile::for_shape(x.shape()));
    for &arch in Arch::ALL {
        let row = LogitsTile::new::<bf16>(128_256, arch);
        check(cross_entropy_rows(&logits, &targets, -100, None, &mut losses, Some(&mut gradient), None, row), arch);
        check(norm_backward_rows([&x, &weight, &x], 1e-5, None, &mut y, &mut sums, Norm::Layer), arch);
        check(softmax_backward_rows(&x, &x, &mut y, RowTile::for_length::<bf16>(4096)), arch);
        check(rope_tiles([&x, &x], &x, &x, [&mut y, &mut z], tile), arch);
        check(swiglu_tiles(&x, &x, &mut y, tile), arch);
        check(swiglu_backward_tiles(&x, &x, &x, &mut y, &mut z, tile), arch);
    }
    Ok(())
}
