//! `attention/VARIANT/BATCHxHEADSxLENGTHxSIZE`. `tile-attention` is the same for the tile program, and `attention-paged` for keys
//! and values in shuffled pages, which the peer has contiguous.

use anyhow::{Context, Result, ensure};
use warploom::Float;
use warploom::prelude::*;
use warploom_kernels::{Attention, PagedCacheArgs};

use super::reference::{KeysArgs, error_of, in_f32};
use super::{Variant, measured, random_sets, shuffled_pages};
use crate::bench::case::Case;
use crate::bench::data::poison;
use crate::bench::peers::cudnn::{Cudnn, Pass};
use crate::bench::race::{buildable, timer};
use crate::bench::results::Measurement;
use crate::choices::{Config, with_precision};
use crate::tile_programs::{self, attention_tile};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Dense,
    Paged,
    TileProgram,
}

struct Forward {
    variant: Variant,
    shape: [usize; 4],
    kind: Kind,
}

/// The page table, the lengths and the queries' offsets.
type Paging = [Buffer<i32>; 3];

pub fn parse(text: &str, kind: Kind) -> Result<Box<dyn Case>> {
    let options: &[_] = match kind {
        Kind::Dense => &["window", "softcap"],
        Kind::Paged => &["window", "softcap", "page"],
        Kind::TileProgram => &[],
    };
    let (variant, shape) =
        Variant::parse(text, options).context("attention is written attention/bf16-causal/BATCHxHEADSxLENGTHxSIZE")?;
    let fills_pages = variant.page_size.is_some_and(|size| usize::is_multiple_of(shape[2], size));
    ensure!(kind != Kind::Paged || fills_pages, "a paged case needs -pageN, with an N that divides the length");
    Ok(Box::new(Forward { variant, shape, kind }))
}

impl Case for Forward {
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>> {
        Cudnn::with(|cudnn| with_precision!(self.variant.precision, T => self.measure_as::<T>(gpu, configs, cudnn)))
    }
}

impl Forward {
    /// The keys or the values, as `(pages, page size, heads, head size)`.
    fn cache<'a, T: Float>(&self, x: &'a Buffer<T>) -> warploom::Result<warploom::View<'a, T>> {
        let [batch, heads, length, size] = self.shape;
        match self.variant.page_size {
            Some(page_size) => x.reshape((batch * length / page_size, page_size, heads, size)),
            None => x.reshape(self.shape)?.permuted((0, 2, 1, 3)),
        }
    }

    fn run<T: Float>(
        &self,
        gpu: &Device,
        config: Config,
        [q, k, v, out]: &mut [Buffer<T>; 4],
        paging: Option<&Paging>,
    ) -> Result<()> {
        let ([batch, heads, length, size], score) = (self.shape, self.variant.score());
        if let Some([page_table, lengths, offsets]) = paging {
            let (shape, keys, values) = ((batch * length, heads, size), &*self.cache(k)?, &*self.cache(v)?);
            let (q, cache) = (q.reshape(shape)?, PagedCacheArgs { keys, values, page_table, lengths });
            let call = config.attention(Attention::paged(&q, offsets, cache, score))?;
            return Ok(call.forward(gpu, &mut out.view_mut().reshape(shape)?, None)?);
        }
        let shape =
            if self.kind == Kind::TileProgram { vec![batch * heads, length, size] } else { self.shape.to_vec() };
        let (q, k, v) = (q.reshape(&shape[..])?, k.reshape(&shape[..])?, v.reshape(&shape[..])?);
        let mut out = out.view_mut().reshape(&shape[..])?;
        if self.kind == Kind::TileProgram {
            let tile = config.tile.unwrap_or(attention_tile(gpu.arch(), size));
            return Ok(tile_programs::attention(&q, &k, &v, &mut out, self.variant.is_causal, tile)
                .hints(config.hints())
                .launch(gpu)?);
        }
        Ok(config.attention(Attention::new(&q, &k, &v, score))?.forward(gpu, &mut out, None)?)
    }

    fn measure_as<T: Float>(&self, gpu: &Device, configs: &[Config], cudnn: &mut Cudnn) -> Result<Vec<Measurement>> {
        let (shape @ [batch, heads, length, size], variant) = (self.shape, self.variant);
        let mut sets = random_sets::<T, 4>(gpu, &shape)?;
        let paging = variant.page_size.map(|page_size| -> Result<Paging> {
            let offsets = Vec::from_iter((0..=i32::try_from(batch * length)?).step_by(length));
            let lengths = gpu.upload(&vec![length as i32; batch], batch)?;
            Ok([shuffled_pages(gpu, batch, length / page_size)?, lengths, gpu.upload(&offsets, batch + 1)?])
        });
        let (paging, count) = (paging.transpose()?, sets.len());

        // A ragged batch has each token's heads together.
        let (stored, order) =
            if paging.is_some() { ([batch, length, heads, size], [0, 2, 1, 3]) } else { (shape, [0, 1, 2, 3]) };
        let ([q, k, v, _], mut reference) = (&sets[0], gpu.uninit(stored)?);
        let (q, table) = (q.reshape(stored)?.permuted(order)?, paging.as_ref().map(|[table, ..]| &**table));
        let keys = KeysArgs::new(variant, length, size);
        in_f32(&q, [&self.cache(k)?, &self.cache(v)?], table, &mut reference.view_mut().permuted(order)?, None, keys)
            .launch(gpu)?;

        let ours = buildable(configs, |config| {
            let runner = timer(gpu, count, |set| self.run(gpu, config, &mut sets[set], paging.as_ref()))?;
            poison(gpu, &mut sets[0][3])?;
            runner.replay()?;
            Ok((runner, error_of(gpu, &sets[0][3], &reference)?))
        })?;
        cudnn.prepare_attention(variant.for_peer(), variant.backend(gpu), Pass::Forward, shape, count)?;
        measured(&ours, variant.backend(gpu), cudnn, 2.0 * variant.operations(length, batch * heads * size))
    }
}
