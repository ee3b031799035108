//! Tuning records as earlier releases stored them, whole and damaged.

use std::fs;
use std::process::Command;

use warploom_runtime::Result;
use warploom_runtime::tune::Ranking;

/// Later releases must still read this.
const VERSION_1: &str = include_str!("../fixtures/tuning-v1.json");

fn open(text: &str) -> Result<Ranking<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Ranking::open(&file)
}

#[test]
fn the_first_version_still_opens() {
    let ranking = open(VERSION_1).unwrap();
    let entries: Vec<_> =
        ranking.entries().iter().map(|(config, it)| (&**config, it.micros(), it.rejection())).collect();
    let rejected = ("512", None, Some("too much shared memory"));
    let (checked, untried) = (("128", None, None), ("16", None, None));
    assert_eq!(entries, [("64", Some(41.5), None), ("32", Some(60.25), None), checked, untried, rejected]);
}

#[test]
fn damage_is_named() {
    for (text, expected) in [
        (r#"{"version": 2}"#.to_owned(), "its version is 2"),
        (VERSION_1.replace("\"winner\": 1", "\"winner\": 2"), "missing or rejected"),
        (VERSION_1.replace("\"winner\": 1", "\"winner\": 5"), "missing or rejected"),
        (VERSION_1.replace("41.5", &"[".repeat(100_000)), "it is damaged"),
        (VERSION_1.to_owned() + &" ".repeat(16 << 20), "over the limit of 16 MiB"),
    ] {
        let message = open(&text).unwrap_err().to_string();
        assert!(message.contains(expected), "expected {expected:?} in {message}");
    }
}

#[test]
fn a_pipe_is_refused_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("record.json");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    assert!(Ranking::open(pipe).unwrap_err().to_string().contains("not a regular file"));
}
