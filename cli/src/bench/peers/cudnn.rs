//! PyTorch's attention and sampling, and cuDNN's convolution, in a Python process that runs `cudnn.py`. Importing PyTorch takes seconds, so cases share one.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};
use warploom::DType;

use crate::choices::Precision;

const NEEDS: &str = "timing cuDNN needs Python with a CUDA build of PyTorch";

/// It ends when this program does, which closes its input.
static IDLE: Mutex<Option<Cudnn>> = Mutex::new(None);

/// The type, the mask and the cap of an attention case.
#[derive(Clone, Copy, Default)]
pub struct Scores {
    pub precision: Precision,
    pub is_causal: bool,
    pub window: Option<usize>,
    pub cap: Option<f32>,
}

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    Cudnn,
    Flash,
    Flex,
}

#[derive(Clone, Copy, Debug)]
pub enum Pass {
    Forward,
    Backward,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Backend::Cudnn => "cuDNN",
            Backend::Flash => "FlashAttention-2",
            Backend::Flex => "FlexAttention",
        }
    }
}

pub struct Cudnn {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Cudnn {
    /// Runs `body` with the process, which goes on starting up meanwhile.
    pub fn with<R>(body: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let mut idle = IDLE.lock().map_err(|_| anyhow!("an earlier case panicked"))?;
        let mut cudnn = idle.take().map_or_else(Self::start, Ok)?;
        let result = body(&mut cudnn);
        *idle = matches!(cudnn.process.try_wait(), Ok(None)).then_some(cudnn);
        result
    }

    fn start() -> Result<Self> {
        // `-P` would say this, but only from Python 3.11 on: a `torch` in the current folder is not the peer.
        let script = concat!("import sys; sys.path = [path for path in sys.path if path]\n", include_str!("cudnn.py"));
        let mut command = Command::new(crate::PYTHON);
        let mut process =
            command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context(NEEDS)?;
        let (requests, replies) = process.stdin.take().zip(process.stdout.take()).context(NEEDS)?;
        Ok(Self { process, requests, replies: BufReader::new(replies) })
    }

    /// Captures a call for each of `sets` sets of random inputs of `[batch, heads, length, head size]`.
    pub fn prepare_attention(
        &mut self,
        scores: Scores,
        backend: Backend,
        pass: Pass,
        shape: [usize; 4],
        sets: usize,
    ) -> Result<()> {
        let (Scores { precision, is_causal, window, cap }, [batch, heads, length, size]) = (scores, shape);
        let scores = format!("{is_causal} {} {}", window.unwrap_or(0), cap.unwrap_or(0.0));
        self.ask(&format!(
            "attention {precision:?} {backend:?} {pass:?} {scores} {batch} {heads} {length} {size} {sets}"
        ))
        .map(drop)
    }

    /// The same for FlashAttention-2 over the sequences that `offsets` bound.
    pub fn prepare_ragged(
        &mut self,
        scores: Scores,
        [heads, size]: [usize; 2],
        offsets: &[i32],
        sets: usize,
    ) -> Result<()> {
        let (Scores { precision, is_causal, .. }, offsets) =
            (scores, Vec::from_iter(offsets.iter().map(i32::to_string)).join(" "));
        self.ask(&format!("ragged {precision:?} {is_causal} {heads} {size} {sets} {offsets}")).map(drop)
    }

    /// The same for a 3×3 convolution that keeps the shape `[images, height, width, channels]`.
    pub fn prepare_conv(
        &mut self,
        dtype: DType,
        [images, height, width, channels]: [usize; 4],
        sets: usize,
    ) -> Result<()> {
        self.ask(&format!("conv {dtype} {images} {height} {width} {channels} {sets}")).map(drop)
    }

    /// The same for sampling from `(rows, vocabulary)` logits.
    pub fn prepare_sampling(
        &mut self,
        (rows, vocabulary): (usize, usize),
        top_k: usize,
        top_p: f32,
        sets: usize,
    ) -> Result<()> {
        self.ask(&format!("sample {top_p} {top_k} {rows} {vocabulary} {sets}")).map(drop)
    }

    /// Microseconds per call, in a replay that follows another at once.
    pub fn lap(&mut self) -> Result<f64> {
        self.ask("lap")
    }

    fn ask(&mut self, request: &str) -> Result<f64> {
        let mut reply = String::new();
        if writeln!(self.requests, "{request}").is_err() || self.replies.read_line(&mut reply)? == 0 {
            return Err(anyhow!("Python ended with {}", self.process.wait()?).context(NEEDS));
        }
        reply.trim().parse().with_context(|| format!("Python answered {reply:?}"))
    }
}
