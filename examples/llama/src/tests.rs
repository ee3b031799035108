//! A tiny model with random weights, against plain Rust in f32.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use clap::Parser;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};
use warploom::emulator::Options;
use warploom::prelude::*;
use warploom_kernels::Sampling;

use crate::batch::Batch;
use crate::config::Config;
use crate::model::Model;
use crate::{Args, run};

const WORDS: usize = 50;
type Weights = HashMap<String, (Vec<usize>, Vec<f32>)>;

fn tiny() -> Value {
    json!({
        "model_type": "llama", "vocab_size": WORDS, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 80, "rope_theta": 100.0,
    })
}

/// Writes a checkpoint in two shards of f32, whose tokens are the words `w0` to `w49`. Its matrices are exact in 4 bits.
fn save(folder: &Path, config: &Value) -> Weights {
    let (mut weights, mut rng, device) = (Weights::new(), fastrand::Rng::with_seed(3), Device::emulator(Arch::Sm90));
    let mut draw = |name: &str, place: &mut DeviceTensor<bf16>| {
        let (shape, columns) = (place.shape().to_vec(), place.shape()[place.rank() - 1]);
        let code = |at: usize| [0.0, 15.0].get(at % columns).copied().unwrap_or_else(|| f32::from(rng.u8(..16)));
        let values =
            (0..place.len()).map(code).map(|code| (code - 8.0) / 32.0 + if shape.len() == 1 { 1.0 } else { 0.0 });
        weights.insert(name.into(), (shape.clone(), values.collect()));
        Ok(())
    };
    Model::new(&device, Config::parse(&tiny()).unwrap(), false, &mut draw).unwrap();
    let shard_of = |name: &str| format!("{}.safetensors", name.len() % 2);
    let bytes = Vec::from_iter(
        weights.iter().map(|(name, it)| (name, &it.0, Vec::from_iter(it.1.iter().flat_map(|x| x.to_le_bytes())))),
    );
    for shard in ["0.safetensors", "1.safetensors"] {
        let own = bytes.iter().filter(|it| shard_of(it.0) == shard);
        let tensors =
            own.map(|(name, shape, data)| (*name, TensorView::new(Dtype::F32, shape.to_vec(), data).unwrap()));
        safetensors::serialize_to_file(tensors, None, &folder.join(shard)).unwrap();
    }
    let index = json!({ "weight_map": HashMap::<_, _>::from_iter(weights.keys().map(|name| (name, shard_of(name)))) });
    let vocabulary = HashMap::<_, _>::from_iter((0..WORDS).map(|token| (format!("w{token}"), token)));
    let model = json!({ "type": "WordLevel", "vocab": vocabulary, "unk_token": "w0" });
    let tokenizer = json!({ "model": model, "pre_tokenizer": { "type": "Whitespace" } });
    for (file, json) in
        [("config.json", config), ("model.safetensors.index.json", &index), ("tokenizer.json", &tokenizer)]
    {
        fs::write(folder.join(file), json.to_string()).unwrap();
    }
    weights
}

fn output(folder: &Path, options: &[&str]) -> anyhow::Result<String> {
    let (args, mut text) =
        (Args::try_parse_from([&["llama", folder.to_str().unwrap()], options].concat())?, Vec::new());
    run(&args, &Device::from_env()?, &mut text).map(|()| String::from_utf8(text).unwrap())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn plain_logits(weights: &Weights, tokens: &[usize]) -> Vec<f32> {
    const HEAD: usize = 16;
    let of = |name: &str| &weights[&format!("{name}.weight")].1;
    let project = |name: &str, x: &[f32]| Vec::from_iter(of(name).chunks(x.len()).map(|row| dot(row, x)));
    let norm = |name: &str, x: &[f32]| {
        let root = (dot(x, x) / x.len() as f32 + 1e-6).sqrt();
        Vec::from_iter(x.iter().zip(of(name)).map(|(x, weight)| x / root * weight))
    };
    let turned = |x: Vec<f32>, position: usize| {
        Vec::from_iter((0..x.len()).map(|at| {
            let (sin, cos) = (position as f32 * 100f32.powf(-2.0 * (at % (HEAD / 2)) as f32 / HEAD as f32)).sin_cos();
            x[at] * cos + x[at ^ (HEAD / 2)] * if at % HEAD < HEAD / 2 { -sin } else { sin }
        }))
    };
    let add = |x: &mut Vec<f32>, y: Vec<f32>| x.iter_mut().zip(y).for_each(|(x, y)| *x += y);
    let mut stream = Vec::from_iter(tokens.iter().map(|token| of("model.embed_tokens")[token * 64..][..64].to_vec()));
    for layer in 0..2 {
        let (name, mut seen) = (|part: &str| format!("model.layers.{layer}.{part}"), Vec::new());
        for (position, row) in stream.iter_mut().enumerate() {
            let x = norm(&name("input_layernorm"), row);
            let [q, k, v] = ["q", "k", "v"].map(|part| project(&name(&format!("self_attn.{part}_proj")), &x));
            seen.push((turned(k, position), v));
            let q = turned(q, position);
            let mixed = (0..64).map(|at| {
                let (own, shared) = (at / HEAD * HEAD, at / HEAD / 2 * HEAD);
                let weight = |k: &[f32]| (dot(&q[own..][..HEAD], &k[shared..]) / (HEAD as f32).sqrt()).exp();
                let total: f32 = seen.iter().map(|(k, _)| weight(k)).sum();
                seen.iter().map(|(k, v)| weight(k) / total * v[shared + at % HEAD]).sum::<f32>()
            });
            add(row, project(&name("self_attn.o_proj"), &Vec::from_iter(mixed)));
            let x = norm(&name("post_attention_layernorm"), row);
            let (gate, up) = (project(&name("mlp.gate_proj"), &x), project(&name("mlp.up_proj"), &x));
            let gated = Vec::from_iter(gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up));
            add(row, project(&name("mlp.down_proj"), &gated));
        }
    }
    project("lm_head", &norm("model.norm", &stream[tokens.len() - 1]))
}

#[test]
fn a_ragged_batch_agrees_with_plain_rust_through_prefill_and_decoding() {
    let folder = tempfile::tempdir().unwrap();
    let weights = save(folder.path(), &tiny());
    for format in [&[][..], &["--int4"]] {
        // The longest prompt's decoding passes on to a second page.
        let mut sequences = [vec![7], (0..63).map(|n| n * n % WORDS).collect(), vec![49, 0, 49]];
        let texts =
            sequences.each_ref().map(|tokens| tokens.iter().map(|token| format!("w{token} ")).collect::<String>());
        let prompts = texts.each_ref().map(|text| ["--prompt", text]);
        let lines =
            output(folder.path(), &[prompts.as_flattened(), &["--tokens", "3", "--logits"], format].concat()).unwrap();
        assert_eq!(lines.lines().count(), 3);
        for step in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let all: Vec<f32> = serde_json::from_value(step["logits"].clone()).unwrap();
            for (row, (tokens, logits)) in sequences.iter_mut().zip(all.chunks(WORDS)).enumerate() {
                let expected = plain_logits(&weights, tokens);
                let errors = Vec::from_iter(logits.iter().zip(&expected).map(|(found, expected)| found - expected));
                let error = (dot(&errors, &errors) / dot(&expected, &expected)).sqrt();
                assert!(error < 0.03, "an error of {error} after {tokens:?} with {format:?}");
                tokens.push(step["tokens"][row].as_u64().unwrap() as usize);
                assert!(logits.iter().all(|&logit| logit <= logits[tokens[tokens.len() - 1]]));
            }
        }
    }
}

#[test]
fn text_follows_the_seed_and_stops_at_an_end_token() {
    let (folder, mut config) = (tempfile::tempdir().unwrap(), tiny());
    save(folder.path(), &config);
    let sampled = |seed| {
        output(folder.path(), &["--prompt", "w1 w2", "--tokens", "3", "--temperature", "9", "--seed", seed]).unwrap()
    };
    let text = sampled("1");
    let words = Vec::from_iter(text.split_whitespace());
    assert!(words.len() == 5 && words[..2] == ["w1", "w2"] && text != sampled("2"), "{text}");
    config["eos_token_id"] = json!([99, words[3][1..].parse::<u32>().unwrap()]);
    fs::write(folder.path().join("config.json"), format!("\u{feff}{config}")).unwrap();
    assert_eq!(sampled("1"), format!("w1 w2 {}\n", words[2]));
}

#[test]
fn what_is_not_supported_is_named() {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), &tiny());
    let cases = [
        ("model_type", json!("gpt2"), "only \"llama\""),
        ("attention_bias", json!(true), "attention_bias of true"),
        ("quantization_config", json!({}), "quantization_config"),
        ("rope_scaling", json!({ "rope_type": "yarn" }), "\"yarn\""),
        ("head_dim", json!(512), "heads of 512"),
        ("hidden_size", json!(0), "hidden_size is 0"),
        ("intermediate_size", json!(97), "the config says [97, 64]"),
        ("num_hidden_layers", json!(3), "no model.layers.2."),
        ("max_position_embeddings", json!(8), "8 positions"),
    ];
    for (name, value, words) in cases {
        let mut config = tiny();
        config[name] = value;
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let message = format!("{:#}", output(folder.path(), &["--prompt", "w1"]).unwrap_err());
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn llama_3_slows_the_slow_pairs_alone() {
    let mut config = tiny();
    let plain = Config::parse(&config).unwrap().frequencies;
    config["rope_scaling"] = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64,
    });
    let ratios = Vec::from_iter(
        Config::parse(&config).unwrap().frequencies.iter().zip(plain).map(|(scaled, plain)| scaled / plain),
    );
    assert!(ratios[1] == 1.0 && (ratios[3] - 0.3616).abs() < 1e-3 && ratios[5] == 0.125, "{ratios:?}");
}

#[test]
fn the_8b_model_has_few_kernels_and_after_warming_every_length_runs_frozen() {
    let device = &Device::emulator_with(Arch::Sm90, Options::default().with_sm_count(132));
    let (mut model, config) = (None, Config { layers: 2, ..Config::llama_3_8b().unwrap() });
    // Inside `warm` buffers have no memory.
    let stand_in = |config| {
        model = Model::new(device, config, false, &mut |_, _| Ok(())).ok();
        Ok(())
    };
    device.warm([config], stand_in).unwrap();
    let model = &model.unwrap();
    let serve = |device: &Device, lengths: BTreeSet<usize>| {
        device.warm([lengths], |lengths| {
            let mut batch = Batch::new(device, model, &model.layers[..1], &[Sampling::greedy()], 8192)?;
            lengths.iter().try_for_each(|&length| batch.prefill(device, &[vec![0; length]]))?;
            batch.step(device)
        })
    };
    serve(device, (1..=8192).filter(|length| *length < 600 || length % 31 == 0).collect()).unwrap();
    serve(&device.frozen(), (1..=8192).step_by(97).collect()).unwrap();
}

#[test]
fn nothing_in_a_checkpoint_is_silently_ignored() {
    let (folder, options) = (tempfile::tempdir().unwrap(), ["--prompt", "w1", "--tokens", "3"]);
    let odd = [
        ("rope_theta", json!("100"), "rope_theta"),
        ("rms_norm_eps", json!(-1), "rms_norm_eps"),
        ("num_hidden_layers", json!(1), "layers.1"),
    ];
    for (name, value, words) in odd {
        let mut config = tiny();
        config[name] = value;
        save(folder.path(), &config);
        let refusal = format!("{:#}", output(folder.path(), &options).unwrap_err());
        assert!(refusal.contains(words), "{refusal}");
    }
    save(folder.path(), &tiny());
    let ends = json!({ "eos_token_id": Vec::from_iter(0..WORDS) });
    fs::write(folder.path().join("generation_config.json"), ends.to_string()).unwrap();
    assert_eq!(output(folder.path(), &options).unwrap(), "w1\n");
}

#[test]
fn a_head_of_its_own_is_used_even_if_the_config_ties_it() {
    let logits = [false, true].map(|ties| {
        let (folder, mut config) = (tempfile::tempdir().unwrap(), tiny());
        config["tie_word_embeddings"] = ties.into();
        save(folder.path(), &config);
        output(folder.path(), &["--prompt", "w7", "--tokens", "1", "--logits"]).unwrap()
    });
    assert_eq!(logits[0], logits[1]);
}
