//! A model's `config.json`.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

const MAX_HEAD_SIZE: usize = 256;

#[derive(Clone, Debug)]
pub struct Config {
    pub vocabulary: usize,
    pub width: usize,
    pub hidden: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub positions: usize,
    pub epsilon: f32,
    /// How far each pair of a head turns from one position to the next.
    pub frequencies: Vec<f64>,
    pub ties_embeddings: bool,
    pub end_tokens: Vec<u32>,
}

impl Config {
    pub fn parse(json: &Value) -> Result<Self> {
        ensure!(
            json["model_type"] == "llama",
            "its model_type is {}, and only \"llama\" is supported",
            json["model_type"]
        );
        let supported = [
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("sliding_window", Value::Null),
            ("quantization_config", Value::Null),
        ];
        for (name, value) in supported {
            ensure!(json[name].is_null() || json[name] == value, "a {name} of {} is not supported", json[name]);
        }
        let size = |name: &str, usual: Option<usize>| match &json[name] {
            Value::Null => usual.with_context(|| format!("it has no {name}")),
            value => value
                .as_u64()
                .filter(|size| (1..=1 << 24).contains(size))
                .map(|size| size as usize)
                .with_context(|| format!("its {name} is {value}, not a number from 1 to 2²⁴")),
        };
        let (width, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
        let (kv_heads, head_size) = (size("num_key_value_heads", Some(heads))?, size("head_dim", Some(width / heads))?);
        ensure!(heads.is_multiple_of(kv_heads), "its {heads} heads are no multiple of its {kv_heads} KV heads");
        ensure!(
            (2..=MAX_HEAD_SIZE).contains(&head_size) && head_size.is_multiple_of(2),
            "heads of {head_size} are not supported: their size must be even, and at most {MAX_HEAD_SIZE}"
        );
        Ok(Config {
            vocabulary: size("vocab_size", None)?,
            width,
            hidden: size("intermediate_size", None)?,
            layers: size("num_hidden_layers", None)?,
            heads,
            kv_heads,
            head_size,
            positions: size("max_position_embeddings", Some(2048))?,
            epsilon: positive(json, "rms_norm_eps")?.unwrap_or(1e-6) as f32,
            frequencies: frequencies(json, head_size)?,
            ties_embeddings: json["tie_word_embeddings"] == true,
            end_tokens: end_tokens(json)?,
        })
    }

    pub fn llama_3_8b() -> Result<Self> {
        Config::parse(&json!({
            "model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336,
            "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
            "max_position_embeddings": 8192, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
        }))
    }
}

pub fn end_tokens(json: &Value) -> Result<Vec<u32>> {
    let ends = &json["eos_token_id"];
    let all = ends.as_array().map_or(std::slice::from_ref(ends), Vec::as_slice).iter().filter(|it| !it.is_null());
    let tokens: Option<_> = all.map(|token| token.as_u64()?.try_into().ok()).collect();
    tokens.with_context(|| format!("its eos_token_id is {ends}, not a token or a list of them"))
}

fn positive(json: &Value, name: &str) -> Result<Option<f64>> {
    let number = json[name].as_f64().filter(|&number| number > 0.0);
    ensure!(number.is_some() || json[name].is_null(), "its {name} is {}, not a positive number", json[name]);
    Ok(number)
}

fn frequencies(json: &Value, head_size: usize) -> Result<Vec<f64>> {
    // transformers 5 has these in one place.
    let (new, old) = (&json["rope_parameters"], &json["rope_scaling"]);
    let agree = new.is_null() || old.as_object().into_iter().flatten().all(|(name, value)| new[name] == *value);
    ensure!(agree, "its rope_scaling and rope_parameters disagree");
    let rope = if new.is_null() { old } else { new };
    let setting = |name: &str| positive(if rope[name].is_null() { json } else { rope }, name);
    let number = |name: &str| setting(name)?.with_context(|| format!("its RoPE needs a positive {name}"));
    ensure!(
        setting("partial_rotary_factor")?.is_none_or(|part| part == 1.0),
        "a partial_rotary_factor is not supported"
    );
    let theta = setting("rope_theta")?.unwrap_or(1e4);
    let plain = (0..head_size).step_by(2).map(|at| theta.powf(-(at as f64) / head_size as f64));
    match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
        "default" => Ok(plain.collect()),
        "linear" => number("factor").map(|factor| plain.map(|frequency| frequency / factor).collect()),
        "llama3" => {
            let (factor, length) = (number("factor")?, number("original_max_position_embeddings")?);
            let (low, high) = (number("low_freq_factor")?, number("high_freq_factor")?);
            // The pairs that turn many times within the original length keep their speed.
            let kept = |frequency: f64| ((length * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
            Ok(plain.map(|it| it * (kept(it) + (1.0 - kept(it)) / factor)).collect())
        }
        other => bail!("RoPE of the type {other:?} is not supported; \"default\", \"linear\" and \"llama3\" are"),
    }
}
