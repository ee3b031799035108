//! `emit`, `check`, `demo` and `bench`.

use serde_json::Value;
use warploom::nvrtc;

use crate::{error_of, output_of, warploom};

#[test]
fn emit_prints_source_that_compiles_and_follows_the_config() {
    let default = output_of(&mut warploom(&["emit", "gemm", "--arch", "sm_90a"]));
    let small = output_of(&mut warploom(&["emit", "gemm", "--tile", "128x128x64", "--stages", "3", "--cluster", "1"]));
    assert!(default.contains("m64n256k16") && default.contains("multicast"));
    assert!(small.contains("m64n128k16") && !small.contains("multicast"));
    assert!(!nvrtc::compile(&small, "sm_90a").unwrap().report().spills());
    nvrtc::compile(&output_of(&mut warploom(&["emit", "transpose", "--arch", "sm_80"])), "sm_80").unwrap();
}

#[test]
fn emit_prints_the_ir() {
    for (kernel, words) in
        [("gemm", "wgmma n256 bf16("), ("gemm-mma-sync", "= mma k16 bf16("), ("gemm-tmem", "tmem_mma f16")]
    {
        let text = output_of(&mut warploom(&["emit", kernel, "--ir"]));
        assert!(text.starts_with("kernel ") && text.contains(words) && !text.contains("value_id"), "{text}");
    }
}

#[test]
fn emit_explains_what_it_cannot_build() {
    let error = |args: &[&str]| error_of(warploom(&["emit"]).args(args));
    assert!(error(&["gem"]).contains("gemm, gemm-mma-sync"));
    assert!(error(&["gemm", "--tile", "128x256"]).contains("MxNxK"));
    assert!(error(&["gemm", "--stages", "40"]).contains("shared memory"));
    for args in [["--arch", "sm_9"], ["--stages", "0"], ["--cluster", "0"], ["--tile", "1x1x1"]] {
        error_of(warploom(&["emit", "gemm"]).args(args));
    }
    for option in ["--stages", "--cluster"] {
        error(&["gemm", option, &usize::MAX.to_string()]);
    }
    error(&["gemm", "--tile", "1073741824x1073741824x1073741824"]);
}

#[test]
fn check_prints_the_traffic_of_each_line() {
    let printed = output_of(&mut warploom(&["check", "gemm", "--size", "200x264x136"]));
    assert!(printed.starts_with("gemm on sm_90a: no findings, 0 bank conflicts"), "{printed}");
    assert!(printed.lines().any(|line| line.contains(".rs:") && line.contains("stmatrix")), "{printed}");
    let printed = output_of(&mut warploom(&["check", "transpose", "--arch", "sm_80", "--size", "64x64"]));
    assert!(printed.lines().any(|line| line.contains("global load") && line.ends_with(" 256/256")), "{printed}");
    assert!(error_of(&mut warploom(&["check", "gemm", "--size", "64x64"])).contains("MxNxK"));
}

#[test]
fn each_architecture_has_its_gemm() {
    for (args, arch, instruction) in [
        (&["gemm", "--arch", "sm_86"][..], "sm_86", "mma.sync"),
        (&["gemm-mma-sync"], "sm_90a", "mma.sync"),
        (&["gemm-f32"], "sm_90a", "fma"),
        (&["gemm-tmem"], "sm_100a", "tcgen05.mma"),
    ] {
        assert!(output_of(warploom(&["emit"]).args(args)).contains(instruction), "{args:?}");
        let printed = output_of(warploom(&["check", "--size", "136x72x40"]).args(args));
        assert!(printed.starts_with(&format!("{} on {arch}: no findings", args[0])), "{printed}");
    }
    assert!(error_of(&mut warploom(&["emit", "gemm-tmem", "--arch", "sm_120a"])).contains("needs sm_100a"));
}

#[test]
fn attention_is_checked_and_its_cases_explain_themselves() {
    let printed = output_of(&mut warploom(&["check", "causal-attention", "--size", "1x1x136x64"]));
    assert!(printed.starts_with("causal-attention on sm_90a: no findings, 0 bank conflicts"), "{printed}");
    assert!(error_of(&mut warploom(&["emit", "attention", "--cluster", "2"])).contains("no --cluster"));
    assert!(error_of(&mut warploom(&["bench", "attention/bf16/1x1x8x264"])).contains("up to 256"));
    assert!(error_of(&mut warploom(&["bench", "decode/bf16/1x1x1x8x64"])).contains("decode/bf16-page16/"));
}

#[test]
fn demo_checks_its_product_and_says_where_it_ran() {
    let printed = output_of(&mut warploom(&["demo"]));
    assert!(printed.contains("Correct: ") && printed.contains("emulator") != printed.contains("TFLOP/s"), "{printed}");
}

#[test]
fn bench_explains_a_bad_case_and_a_missing_gpu() {
    assert!(error_of(&mut warploom(&["bench", "gemm/bf16/1x2"])).contains("SIZExSIZExSIZE"));
    assert!(error_of(&mut warploom(&["bench", "gemm/f8/1x2x3"])).contains("bf16 or f16"));
    assert!(error_of(warploom(&["bench", "core"]).env("CUDA_VISIBLE_DEVICES", "-1")).contains("need a GPU"));
}

#[test]
#[ignore = "needs a GPU"]
fn bench_prints_a_json_object_for_each_case() {
    let cases =
        ["gemm/f16-nt/520x264x136", "launch/warm", "cross-entropy/f16/300x1001", "layernorm-backward/f16/999x520"];
    let printed = output_of(warploom(&["bench", "--json"]).args(cases));
    let lines: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.iter().map(|line| &line["case"]).collect::<Vec<_>>(), cases);
    for line in lines {
        assert!(line["ours_us"].as_f64() > Some(0.0) && line["peer_us"].as_f64() > Some(0.0));
        assert!(line["error"].as_f64().unwrap() < 1e-3 && line["peer"].is_string() && line["device"].is_string());
    }
}

#[test]
fn emit_refuses_options_that_cannot_take_effect() {
    for (options, cause) in [
        ("gemm-f32 --dtype f16", "has no --dtype"),
        ("gemm --arch sm_80 --cluster 2", "has no cluster"),
        ("gemm-mma-sync --tile 128x512x64", "sizes of 1 to 256"),
        ("attention --arch sm_80 --tile 128x40x128", "multiples of 16"),
        ("attention --tile 192x256x64 --stages 1", "192 with 192 queries"),
    ] {
        let message = error_of(warploom(&["emit"]).args(options.split(' ')));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn export_refuses_a_kernel_that_gives_no_result_alone() {
    let folder = tempfile::tempdir().unwrap();
    let message = error_of(warploom(&["export", "attention-backward", "-o"]).arg(folder.path().join("bundle")));
    assert!(message.contains("one of several kernels") && !folder.path().join("bundle").exists(), "{message}");
}
