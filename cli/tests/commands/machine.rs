//! `doctor`, `setup` and `cache`.

use std::fs;

use tempfile::tempdir;
use warploom::cache::Cache;

use crate::{error_of, output_of, warploom};

#[test]
fn doctor_reports_every_part_and_a_remedy() {
    let empty = tempdir().unwrap();
    let output = warploom(&["doctor"]).env("WARPLOOM_NVRTC", empty.path()).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    for expected in ["driver  ", "GPUs    ", "NVRTC   missing", "warploom setup", "cache   ok"] {
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn doctor_is_content_with_a_gpu_host() {
    assert!(output_of(&mut warploom(&["doctor"])).contains("SMs"));
}

#[test]
fn setup_fetches_nothing_that_it_has_or_could_not_use() {
    assert!(output_of(&mut warploom(&["setup"])).starts_with("NVRTC 1"));
    let empty = tempdir().unwrap();
    assert!(error_of(warploom(&["setup"]).env("WARPLOOM_NVRTC", empty.path())).contains("mend or unset it"));
}

#[test]
fn cache_clear_removes_entries_and_nothing_else() {
    let directory = tempdir().unwrap();
    Cache::at(directory.path()).compile("empty", r#"extern "C" __global__ void empty() {}"#, "sm_80").unwrap();
    let notes = directory.path().join("kernels/notes.txt");
    fs::write(&notes, "mine").unwrap();
    let cache = |action| output_of(warploom(&["cache", action]).env("WARPLOOM_CACHE_DIR", directory.path()));
    assert!(cache("info").contains("1 kernel, "));
    assert!(cache("clear").starts_with("removed 1 kernel, "));
    assert!(cache("info").contains("0 kernels, "));
    assert!(notes.exists());
}
