//! Any file is an error, or a ranking that prints and has a winner that can be used.

#![no_main]

mod json;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use warploom_runtime::tune::Ranking;

fuzz_mutator!(|data: &mut [u8], size: usize, limit: usize, seed: u32| { json::mutate(data, size, limit, seed) });

fuzz_target!(|json: &[u8]| {
    match Ranking::open(json::store("record.json", json)) {
        Ok(ranking) => assert!(ranking.entries()[0].1.rejection().is_none() && !ranking.to_string().is_empty()),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
