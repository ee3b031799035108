//! Whether a candidate's output agrees with the reference candidate's, and how much that would prove.

use std::cell::OnceCell;

use warploom_layout::DType;

use super::outputs::Output;
use super::scale::Scale;
use crate::tensor::packing::element_at;
use crate::{Device, Error, Result};

/// What the reference candidate left in one output.
pub(super) struct Expected<'a> {
    pub output: &'a Output,
    pub evidence: Evidence,
    bytes: Vec<u8>,
    /// The byte that the output was filled with before the run.
    marker: Option<u8>,
    tolerance: f64,
    scale: OnceCell<f64>,
}

/// The finite values that a run has put in an output, beyond the tolerance of what was there.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Evidence {
    Nothing,
    Uniform { value: f64, is_single: bool },
    Varied,
}

impl Evidence {
    /// Whether a candidate that agrees must have computed something. Any mistake in an index leaves equal values equal,
    /// unless there is nothing to index.
    pub fn tells(self, has_no_inputs: bool) -> bool {
        match self {
            Evidence::Nothing => false,
            Evidence::Uniform { value, is_single } => value != 0.0 && (is_single || has_no_inputs),
            Evidence::Varied => true,
        }
    }

    /// Equal values tell too if other inputs gave another.
    pub fn tells_beside(self, other: Evidence) -> bool {
        match (self, other) {
            (Evidence::Uniform { value, .. }, Evidence::Uniform { value: other, .. }) if value != other => value != 0.0,
            _ => self.tells(false),
        }
    }
}

fn default_tolerance(dtype: DType) -> f64 {
    match dtype.bits() {
        64 => 1e-9,
        32 => 1e-3,
        16 => 0.02,
        _ => 0.25,
    }
}

impl<'a> Expected<'a> {
    /// `before` is what the output held before the run, unless that was its marker.
    pub fn read(device: &Device, output: &'a Output, before: Option<&[u8]>, tolerance: Option<f64>) -> Result<Self> {
        let mut expected = Expected {
            output,
            evidence: Evidence::Nothing,
            bytes: output.read(device)?,
            marker: output.marker().filter(|_| before.is_none()),
            tolerance: tolerance.unwrap_or(default_tolerance(output.raw().dtype)),
            scale: OnceCell::new(),
        };
        expected.evidence = expected.weigh(before);
        Ok(expected)
    }

    fn weigh(&self, before: Option<&[u8]>) -> Evidence {
        let (tensor, mut evidence) = (self.output.raw(), Evidence::Nothing);
        let (dtype, bits) = (tensor.dtype, tensor.dtype.bits() as usize);
        // A looser tolerance is the caller's own choice.
        let tolerance = self.tolerance.min(default_tolerance(dtype));
        tensor.geometry.any_offset(|offset| {
            let raw = element_at(&self.bytes, offset * bits, bits);
            let value = dtype.decode(raw);
            let is_old = match before {
                Some(before) => self.agree(raw, element_at(before, offset * bits, bits), tolerance),
                None => self.is_mark(raw, offset),
            };
            evidence = match evidence {
                _ if is_old || !value.is_finite() => evidence,
                Evidence::Nothing => Evidence::Uniform { value, is_single: true },
                Evidence::Uniform { value: first, .. }
                    if value == first || (dtype.is_float() && (value - first).abs() <= tolerance * first.abs()) =>
                {
                    Evidence::Uniform { value: first, is_single: false }
                }
                _ => Evidence::Varied,
            };
            evidence == Evidence::Varied
        });
        evidence
    }

    fn scale(&self) -> f64 {
        let (tensor, mut scale) = (self.output.raw(), Scale::new());
        let bits = tensor.dtype.bits() as usize;
        tensor.geometry.for_each_offset(|at| scale.add(tensor.dtype.decode(element_at(&self.bytes, at * bits, bits))));
        scale.root_mean_square()
    }

    fn agree(&self, wanted: u64, got: u64, tolerance: f64) -> bool {
        let dtype = self.output.raw().dtype;
        let is_close = |wanted: f64, got: f64| {
            let scale = || wanted.abs().max(*self.scale.get_or_init(|| self.scale()));
            wanted == got || (wanted.is_nan() && got.is_nan()) || (wanted - got).abs() / scale() <= tolerance
        };
        wanted == got || (dtype.is_float() && is_close(dtype.decode(wanted), dtype.decode(got)))
    }

    fn is_mark(&self, raw: u64, offset: usize) -> bool {
        let bits = self.output.raw().dtype.bits() as usize;
        self.marker.is_some_and(|byte| element_at(&[byte; 9], offset * bits % 8, bits) == raw)
    }

    /// Compares what the output holds now, and names the first element that disagrees. It reads the output into `actual`.
    pub fn compare(&self, device: &Device, actual: &mut Vec<u8>) -> Result<()> {
        self.output.tensor.hold(|tensor| device.read_bytes_into(tensor, actual))?;
        let (tensor, actual) = (self.output.raw(), &*actual);
        if *actual == self.bytes {
            return Ok(());
        }
        let (dtype, bits) = (tensor.dtype, tensor.dtype.bits() as usize);
        let (mut position, mut first) = (0, None);
        tensor.geometry.any_offset(|offset| {
            let [wanted, got] = [&self.bytes, actual].map(|bytes| element_at(bytes, offset * bits, bits));
            first = (!self.agree(wanted, got, self.tolerance)).then_some((position, offset, wanted, got));
            position += 1;
            first.is_some()
        });
        let Some((position, offset, wanted, got)) = first else { return Ok(()) };
        let element =
            format!("element {} of `{}`", coordinate(position, tensor.geometry.shape()), self.output.tensor.name);
        Err(Error::Tuning(if self.is_mark(got, offset) {
            format!("it leaves {element} unwritten, which the reference candidate writes")
        } else if self.is_mark(wanted, offset) {
            format!("it writes {element}, which the reference candidate leaves alone")
        } else {
            format!("{element} is {}, where the reference candidate has {}", dtype.decode(got), dtype.decode(wanted))
        }))
    }
}

fn coordinate(mut position: usize, shape: &[usize]) -> String {
    let mut indices = Vec::new();
    for extent in shape.iter().rev() {
        indices.insert(0, (position % extent).to_string());
        position /= extent;
    }
    format!("({})", indices.join(","))
}
