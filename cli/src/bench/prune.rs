//! `prune/f32-MAJOR/ROWSxCOLUMNS/keepPERCENT`, against the faster of cuSPARSE's two conversions to CSR.
//! `prune-once/..` is given a capacity.
//!
//! Every contestant is called eagerly, with its descriptors and memory made beforehand. Each waits for the total, which no
//! graph can hold, so the host's clock times them.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use warploom::prelude::*;
use warploom_kernels::sparse::{IndexBase, Pruner, percentile_threshold, prune_into};

use super::case::Case;
use super::data::{fresh_seed, random};
use super::peers::cusparse::{CsrArrays, Cusparse};
use super::race::{rotation, take_turns};
use super::results::Measurement;
use crate::choices::{Config, sizes};
use crate::operand::oriented;

const THREADS: usize = 256;
const ROUNDS: usize = 7;
const PAUSE: Duration = Duration::from_millis(10);

struct Prune {
    has_capacity: bool,
    column_major: bool,
    shape: (usize, usize),
    percent: f64,
}

pub fn parse(text: &str, has_capacity: bool) -> Result<Box<dyn Case>> {
    const FORM: &str = "pruning is written prune/f32-row/ROWSxCOLUMNS/keep10, with row or col";
    let [kind @ ("f32-row" | "f32-col"), size, keep] = text.split('/').collect::<Vec<_>>()[..] else { bail!(FORM) };
    Ok(Box::new(Prune {
        has_capacity,
        column_major: kind == "f32-col",
        shape: sizes::<2>(size)?.into(),
        percent: kept(keep)?,
    }))
}

/// The percentage in `keep10`.
pub fn kept(text: &str) -> Result<f64> {
    let percent = text.strip_prefix("keep").and_then(|number| number.parse().ok());
    percent.filter(|&percent| percent > 0.0 && percent <= 100.0).context("keep takes a percentage, as in keep10")
}

impl Case for Prune {
    fn measure(&self, gpu: &Device, _: &[Config]) -> Result<Vec<Measurement>> {
        let (stored, room) = self.inputs(gpu)?;
        let inputs: Vec<_> = stored.iter().map(|x| oriented(x, self.column_major)).collect();
        let mut pruner = Pruner::<f32>::new(gpu, self.shape, IndexBase::Zero)?;
        let (mut ours, theirs) = (CsrArrays::new(gpu, self.shape.0, room)?, CsrArrays::new(gpu, self.shape.0, room)?);
        let cusparse = Cusparse::new(gpu)?;
        let mut peers = vec![inputs.iter().map(|x| cusparse.dense_to_sparse(x, &theirs)).collect::<Result<Vec<_>>>()?];
        if self.column_major {
            peers.push(inputs.iter().map(|x| cusparse.prune(x, &theirs)).collect::<Result<_>>()?);
        }
        let run_ours = |x: &DeviceTensor<f32>, pruner: &mut Pruner<f32>, ours: &mut CsrArrays| -> Result<usize> {
            let CsrArrays { row_pointers, columns, values } = ours;
            if self.has_capacity {
                return Ok(prune_into(gpu, x, 0.0, IndexBase::Zero, (row_pointers, columns, values))??);
            }
            let total = pruner.count(x, 0.0).and_then(|()| pruner.total())?;
            Ok(pruner.fill(x, columns, values).map(|()| total)?)
        };

        let total = run_ours(&inputs[0], &mut pruner, &mut ours)?;
        let row_pointers = if self.has_capacity { &ours.row_pointers } else { pruner.row_pointers() };
        ensure_entries(gpu, &inputs[0], (row_pointers, &ours.columns, &ours.values), true)?;
        for conversions in &peers {
            // Each descriptor is checked on its second use, as it will be timed.
            conversions[0]().and_then(|()| conversions[0]())?;
            // `cusparseDenseToSparse` leaves the columns of a row in any order.
            ensure_entries(gpu, &inputs[0], (&theirs.row_pointers, &theirs.columns, &theirs.values), false)
                .context("cuSPARSE")?;
        }

        let mut run = |contestant: usize, set: usize| match contestant {
            0 => run_ours(&inputs[set], &mut pruner, &mut ours).map(drop),
            _ => peers[contestant - 1][set](),
        };
        let times = take_turns(1 + peers.len(), ROUNDS, |contestant| {
            let mut lap = || {
                let start = Instant::now();
                (0..inputs.len()).try_for_each(|set| run(contestant, set))?;
                gpu.synchronize()?;
                Ok(start.elapsed().as_secs_f64() * 1e6 / inputs.len() as f64)
            };
            sleep(PAUSE);
            lap().and_then(|_| lap())
        })?;
        let peer_us = times[1..].iter().copied().fold(f64::INFINITY, f64::min);
        let remark = format!(
            "{:.2} TB/s",
            4e-6 * (inputs[0].len() * if self.has_capacity { 1 } else { 2 } + 2 * total) as f64 / times[0]
        );
        Ok(vec![Measurement { peer: "cuSPARSE", ours_us: times[0], peer_us, remark, ..Measurement::default() }])
    }
}

impl Prune {
    /// Matrices to rotate through, with zeros for what is dropped, and the most entries that any has.
    fn inputs(&self, gpu: &Device) -> Result<(Vec<Buffer<f32>>, usize)> {
        let ((rows, columns), seed) = (self.shape, fresh_seed());
        let (shape, len) = (if self.column_major { (columns, rows) } else { self.shape }, rows * columns);
        let input = |set: usize| {
            let mut x = random::<f32>(gpu, shape, seed ^ set as u64)?;
            let threshold = percentile_threshold(gpu, &x, 100.0 - self.percent)?;
            drop_small(&mut x.view_mut().reshape(len)?, threshold).launch(gpu)?;
            Ok(x)
        };
        let inputs = (0..rotation(gpu, 4 * len)?).map(input).collect::<Result<_>>()?;
        Ok((inputs, (len as f64 * self.percent / 100.0) as usize + 1))
    }
}

#[kernel]
fn drop_small(x: InOut<f32>, threshold: Val<f32>) {
    let own = x.tile(4, grid(x.dim(0).div_ceil(4 * THREADS)) * THREADS + threads(THREADS).thread());
    own.store(&own.load().map(|value| (value.abs() > threshold).select(value, 0.0)));
}

type Arrays<'a> = (&'a DeviceTensor<i32>, &'a DeviceTensor<i32>, &'a DeviceTensor<f32>);

fn ensure_entries(gpu: &Device, x: &DeviceTensor<f32>, csr: Arrays, is_sorted: bool) -> Result<()> {
    let mut wrong = gpu.zeros(1)?;
    count_wrong_rows(x, csr, &mut wrong, is_sorted).launch(gpu)?;
    let wrong = gpu.download(&wrong)?[0];
    ensure!(wrong == 0, "{wrong} of {} rows are wrong", x.shape()[0]);
    Ok(())
}

/// A row is right if it has as many entries as `x` has, each is one of those, and their columns rise.
#[kernel]
fn count_wrong_rows(
    x: In<f32>,
    (row_pointers, columns, values): (In<i32>, In<i32>, In<f32>),
    wrong: InOut<u32>,
    is_sorted: bool,
) {
    let (row, warp) = (grid(x.dim(0)), threads(32));
    let (start, end) = (row_pointers[row] as usize, row_pointers[row + 1] as usize);
    let mut surplus = 0i32;
    for column in (warp.thread()..x.dim(1)).step_by(32) {
        surplus -= (x[(row, column)] != 0.0) as i32;
    }
    let mut is_wrong = false;
    for n in (start + warp.thread()..end).step_by(32) {
        let falls = is_sorted && n > start && columns[n - 1] >= columns[n];
        is_wrong |= falls | (values[n] == 0.0) | (values[n] != x[(row, columns[n] as usize)]);
        surplus += 1;
    }
    let is_wrong = (instr::ballot(is_wrong) != 0) | (warp.reduce(surplus, |a, b| a + b) != 0);
    if is_wrong && warp.thread() == 0 {
        wrong.atomic(0).fetch_add(1u32);
    }
}
