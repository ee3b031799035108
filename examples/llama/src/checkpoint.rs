//! A model's files, in a folder or on the Hugging Face hub.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::api::sync::{ApiBuilder, ApiRepo};
use indicatif::{ProgressBar, ProgressStyle};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tokenizers::Tokenizer;
use warploom::prelude::*;
use warploom_kernels::elementwise;

use crate::config::{Config, end_tokens};
use crate::model::Model;

const GENERATION: &str = "generation_config.json";
const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

pub enum Checkpoint {
    Folder(PathBuf),
    Hub(Box<ApiRepo>),
}

impl Checkpoint {
    pub fn open(name: &str) -> Result<Self> {
        if Path::new(name).is_dir() {
            return Ok(Checkpoint::Folder(name.into()));
        }
        let is_hub_name =
            name.split('/').count() <= 2 && name.starts_with(char::is_alphanumeric) && !Path::new(name).exists();
        ensure!(
            is_hub_name,
            "{name:?} is neither a folder nor a name on the hub, such as HuggingFaceTB/SmolLM2-135M-Instruct"
        );
        let api = ApiBuilder::from_env();
        let api = std::env::var("HF_TOKEN").into_iter().fold(api, |api, token| api.with_token(Some(token)));
        Ok(Checkpoint::Hub(api.build()?.model(name.into()).into()))
    }

    fn path(&self, file: &str) -> Result<PathBuf> {
        match self {
            Checkpoint::Folder(folder) => Some(folder.join(file))
                .filter(|path| path.is_file())
                .with_context(|| format!("{folder:?} has no {file}")),
            Checkpoint::Hub(repository) => {
                repository.get(file).with_context(|| format!("cannot fetch {file} from the hub"))
            }
        }
    }

    fn json(&self, file: &str) -> Result<Value> {
        let text = fs::read_to_string(self.path(file)?).with_context(|| format!("cannot read {file}"))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| format!("{file} is not JSON"))
    }

    pub fn config(&self) -> Result<Config> {
        let mut config = Config::parse(&self.json("config.json")?).context("cannot use this config.json")?;
        if self.path(GENERATION).is_ok() {
            config.end_tokens.extend(end_tokens(&self.json(GENERATION)?).context(GENERATION)?);
        }
        Ok(config)
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let mut tokenizer = Tokenizer::from_file(self.path("tokenizer.json")?)
            .map_err(|cause| anyhow!("cannot read tokenizer.json: {cause}"))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|cause| anyhow!(cause))?;
        Ok(tokenizer)
    }

    fn weight_files(&self) -> Result<Vec<PathBuf>> {
        self.path("model.safetensors").map(|path| vec![path]).or_else(|missing| {
            let index = self.json("model.safetensors.index.json").context(missing)?;
            let files = index["weight_map"].as_object().context("the index of the weights has no weight_map")?;
            BTreeSet::from_iter(files.values().filter_map(Value::as_str))
                .into_iter()
                .map(|file| self.path(file))
                .collect()
        })
    }

    pub fn load(&self, device: &Device, mut config: Config, is_int4: bool) -> Result<Model> {
        // SAFETY: nothing changes a model's files while it loads.
        let map = |path: &PathBuf| Ok(unsafe { Mmap::map(&File::open(path)?) }?);
        let files: Vec<Mmap> = self.weight_files()?.iter().map(map).collect::<Result<_>>()?;
        let shards = files.iter().map(|file| SafeTensors::deserialize(file)).collect::<Result<Vec<_>, _>>();
        let shards = shards.context("a file of weights is damaged")?;
        let style = ProgressStyle::with_template("loading {wide_bar} {bytes}/{total_bytes}")?;
        let progress = ProgressBar::new(files.iter().map(|file| file.len() as u64).sum()).with_style(style);
        let stored = |name: &str| shards.iter().find_map(|shard| shard.tensor(name).ok());
        // As in transformers, either name may hold a tied matrix, and two that differ are not tied.
        config.ties_embeddings &= stored(HEAD).zip(stored(EMBEDDINGS)).is_none_or(|(head, table)| head == table);
        let tied_head = stored(HEAD).filter(|_| config.ties_embeddings);
        let is_needed = |name: &&str| !(name.ends_with("inv_freq") || tied_head.is_some() && *name == HEAD);
        let mut unread = BTreeSet::from_iter(shards.iter().flat_map(SafeTensors::names).filter(is_needed));
        let model = Model::new(device, config, is_int4, &mut |name, place| {
            unread.remove(name);
            let tensor = stored(name).or(tied_head.clone().filter(|_| name == EMBEDDINGS));
            let tensor = tensor.with_context(|| format!("the weights have no {name}"))?;
            ensure!(
                tensor.shape() == place.shape(),
                "{name} is {:?}, and the config says {:?}",
                tensor.shape(),
                place.shape()
            );
            progress.inc(tensor.data().len() as u64);
            match tensor.dtype() {
                Dtype::BF16 if place.is_contiguous() => {
                    Ok(device.write(&mut place.view_mut().recast()?, tensor.data())?)
                }
                Dtype::BF16 => convert::<bf16>(device, tensor.data(), place),
                Dtype::F16 => convert::<f16>(device, tensor.data(), place),
                Dtype::F32 => convert::<f32>(device, tensor.data(), place),
                other => bail!("{name} is {other}, and only BF16, F16 and F32 are supported"),
            }
        });
        progress.finish_and_clear();
        let model = model?;
        unread.first().map_or(Ok(model), |name| bail!("the weights have {name}, which the config has no place for"))
    }
}

fn convert<T: Element>(device: &Device, bytes: &[u8], place: &mut DeviceTensor<bf16>) -> Result<()> {
    let stored = device.upload_bytes::<T>(bytes, place.shape())?;
    Ok(elementwise(device, [&stored], place, |[weight]| weight.cast())?)
}
