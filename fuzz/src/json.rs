//! Inputs that are JSON files. Changing bytes alone seldom gets past the parser, so most changes are to values.

use std::path::PathBuf;

use fastrand::Rng;
use serde_json::{Value, json};
use warploom_layout::DType;

const WORDS: &str = "add sub mul div rem mul_high mul_add neg abs min max and or xor not shl shr count_ones \
    leading_zeros reverse_bits eq ne lt le select cast bitcast pack sm_count failure_word timed checked untried rejected";

/// Writes a file into `TMPDIR`, which `./dev fuzz` keeps for the purpose.
pub fn store(name: &str, contents: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(name);
    // Some file systems flush a file that is truncated and written again.
    _ = std::fs::remove_file(&path);
    std::fs::write(&path, contents).unwrap();
    path
}

pub fn mutate(data: &mut [u8], size: usize, limit: usize, seed: u32) -> usize {
    let random = &mut Rng::with_seed(seed.into());
    if random.u8(..4) > 0
        && let Ok(mut root) = serde_json::from_slice(&data[..size])
    {
        let mut before = random.usize(..count(&root));
        change(&mut root, &mut before, random);
        let text = root.to_string();
        if text.len() <= limit {
            data[..text.len()].copy_from_slice(text.as_bytes());
            return text.len();
        }
    }
    libfuzzer_sys::fuzzer_mutate(data, size, limit)
}

fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(fields) => fields.values().map(count).sum(),
        _ => 0,
    }
}

/// Changes the value that has `before` others before it, and says whether that was in this one.
fn change(value: &mut Value, before: &mut usize, random: &mut Rng) -> bool {
    if *before == 0 {
        replace(value, random);
        return true;
    }
    *before -= 1;
    match value {
        Value::Array(items) => items.iter_mut().any(|item| change(item, before, random)),
        Value::Object(fields) => fields.values_mut().any(|field| change(field, before, random)),
        _ => false,
    }
}

fn replace(value: &mut Value, random: &mut Rng) {
    let dtype = DType::ALL[random.usize(..DType::ALL.len())].name();
    match value {
        Value::Array(items) if !items.is_empty() => {
            let at = random.usize(..items.len());
            if random.bool() { items.push(items[at].clone()) } else { _ = items.remove(at) }
        }
        Value::Number(_) if random.bool() => *value = random.u8(..10).into(),
        Value::Number(_) => *value = (1u64 << random.u8(..64)).wrapping_sub(random.u64(..3)).into(),
        Value::String(text) if text.parse::<DType>().is_ok() => *value = dtype.into(),
        _ => {
            *value = match random.u8(..12) {
                0 => json!({ "extract": random.u8(..70) }),
                1 => json!({ "cast_pair": dtype }),
                2 => json!({ "math": "pow" }),
                3 => json!({ "approximate": "rcp" }),
                4 => Value::Null,
                _ => WORDS.split(' ').nth(random.usize(..WORDS.split(' ').count())).into(),
            }
        }
    }
}
