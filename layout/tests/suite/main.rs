//! The layout crate, used from outside.

mod algebra;
mod atoms;
mod conformance;
mod elements;
mod laws;
mod memory;
mod notation;
mod properties;
mod run_time;
mod swizzles;

use warploom_layout::{Layout, evaluate};

#[track_caller]
fn parse(text: &str) -> Layout {
    text.parse().unwrap()
}

/// What the `eval` command would print.
fn answer(expression: &str) -> String {
    evaluate(expression).map_or_else(|error| format!("error: {error}"), |value| value.to_string())
}

fn offsets(layout: &Layout) -> Vec<i64> {
    layout.offsets().unwrap().collect()
}
