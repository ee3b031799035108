//! The kernels' source, and what ptxas makes of it.

use warploom::Specialized;
use warploom::prelude::*;
use warploom_kernels::raw::hopper_attention;
use warploom_kernels::{Attention, AttentionConfig, AttentionGradients, PagedCacheArgs, ScoreArgs, scores};

use super::assert_compiles_cleanly;

fn specialized<const N: usize>(config: AttentionConfig, score: ScoreArgs<'_, N>) -> Specialized {
    let [x, mut out] = [(); 2].map(|()| Buffer::<bf16>::stand_in((2, 16, 8192, 64)).unwrap());
    hopper_attention(&x, &x, &x, &mut out, score, config).specialize(Arch::Sm90).unwrap()
}

#[test]
fn compiles_with_no_spills_and_no_serialised_products() {
    let slopes = Buffer::stand_in(16).unwrap();
    for kernel in [
        specialized(AttentionConfig::new(128), ScoreArgs::causal()),
        specialized(AttentionConfig::new(128), ScoreArgs::causal().window(9).function(scores::alibi, [&slopes])),
        specialized(AttentionConfig::new(128), ScoreArgs::full()),
        specialized(AttentionConfig::new(64).with_tile(192, 96), ScoreArgs::full()),
    ] {
        assert_compiles_cleanly(&kernel);
    }
}

#[test]
fn the_source_tells_pipelines_apart_and_heads_the_softmax() -> warploom::Result<()> {
    let [x, mut out] = [(); 2].map(|()| Buffer::<bf16>::stand_in((1, 1, 64, 64)).unwrap());
    let config = AttentionConfig::new(64).with_tile(64, 16);
    let source = hopper_attention(&x, &x, &x, &mut out, ScoreArgs::full(), config).source(Arch::Sm90)?;
    for text in ["u32 q_full", "u32 k_read_stage", "u32 v_fill_parity", "// Exponentiate"] {
        assert!(source.contains(text), "{text} is not in {source}");
    }
    assert!(!source.contains("read_stage_1"), "{source}");
    Ok(())
}

#[test]
fn wide_ragged_and_paged_passes_compile_cleanly() -> warploom::Result<()> {
    let of = |shape: &[usize]| Buffer::<bf16>::stand_in(shape);
    let (wide, tokens, pages) = (of(&[2, 8, 8192, 256])?, of(&[16384, 16, 128])?, of(&[1024, 16, 4, 128])?);
    let (offsets, page_table, lengths) = (Buffer::stand_in(3)?, Buffer::stand_in((2, 512))?, Buffer::stand_in(2)?);
    let cache = PagedCacheArgs { keys: &pages, values: &pages, page_table: &page_table, lengths: &lengths };
    for (call, like) in [
        (Attention::new(&wide, &wide, &wide, ScoreArgs::causal()), &wide),
        (Attention::ragged(&tokens, &tokens, &tokens, [&offsets; 2], ScoreArgs::causal()), &tokens),
        (Attention::paged(&tokens, &offsets, cache, ScoreArgs::causal()), &tokens),
    ] {
        assert_compiles_cleanly(&call.specialize_forward(Arch::Sm90, &mut *of(like.shape())?, None)?);
    }
    Ok(())
}

#[test]
fn the_deterministic_backward_pass_compiles_cleanly() -> warploom::Result<()> {
    let shape = [2, 16, 8192, 128];
    let ([x, d_q, d_k, d_v], lse) = ([(); 4].map(|()| Buffer::<bf16>::stand_in(shape)), Buffer::stand_in(&shape[..3])?);
    let (x, [d_q, d_k, d_v]) = (x?, &mut [d_q?, d_k?, d_v?]);
    let call = Attention::new(&x, &x, &x, ScoreArgs::causal()).deterministic();
    let kernels = call.specialize_backward(Arch::Sm90, (&x, &lse), &x, AttentionGradients::new(d_q, d_k, d_v))?;
    kernels[..3].iter().for_each(assert_compiles_cleanly);
    assert!(kernels[2].source().contains("pmevent"), "the weights may be computed after the wait for their gradients");
    Ok(())
}

#[test]
fn source_snapshot() {
    insta::assert_snapshot!(specialized(AttentionConfig::new(64).with_tile(128, 16), ScoreArgs::causal()).source());
}

#[test]
fn wide_heads_have_room_to_convert_a_cache_of_the_other_16_bit_type() -> warploom::Result<()> {
    for [width, value_width] in [[192, 128], [256, 64], [256, 256]] {
        let (keys, values) =
            (&*Buffer::<f16>::stand_in((9, 16, 1, width))?, &*Buffer::stand_in((9, 16, 1, value_width))?);
        let (offsets, page_table, lengths) =
            (Buffer::stand_in(2)?, &*Buffer::stand_in((1, 9))?, &*Buffer::stand_in(1)?);
        let (q, mut out) = (Buffer::<bf16>::stand_in((5, 1, width))?, Buffer::stand_in((5, 1, value_width))?);
        Attention::paged(&q, &offsets, PagedCacheArgs { keys, values, page_table, lengths }, ScoreArgs::causal())
            .specialize_forward(Arch::Sm90, &mut out, None)?;
    }
    Ok(())
}
