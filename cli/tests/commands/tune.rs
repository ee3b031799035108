//! `warploom tune`.

use super::{error_of, output_of, warploom};

#[test]
fn the_emulator_finds_every_gemm_candidate_correct() {
    let output = output_of(&mut warploom(&["tune", "GEMM/bf16/72×40×64", "--device", "emulator"]));
    assert_eq!(output.lines().filter(|line| line.trim_start().starts_with("correct")).count(), 24, "{output}");
    assert!(output.contains("checked but not timed"), "{output}");
}

#[test]
fn a_case_that_cannot_be_tuned_is_named() {
    assert!(error_of(&mut warploom(&["tune", "launch/warm", "--device", "emulator"])).contains("no config to tune"));
    assert!(error_of(&mut warploom(&["tune", "gemm/bf16/64x64"])).contains("cannot tune \"gemm/bf16/64x64\""));
}
