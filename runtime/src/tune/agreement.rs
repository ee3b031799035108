//! Whether a candidate's output agrees with the reference candidate's.

use std::cell::OnceCell;

use warploom_layout::DType;

use super::outputs::Output;
use crate::tensor::packing::element_at;
use crate::{Device, Error, Result};

/// What the reference candidate left in one output.
pub(super) struct Expected<'a> {
    output: &'a Output,
    bytes: Vec<u8>,
    root_mean_square: OnceCell<f64>,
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
    pub fn read(device: &Device, output: &'a Output) -> Result<Self> {
        Ok(Expected { output, bytes: output.read(device)?, root_mean_square: OnceCell::new() })
    }

    /// Of the finite elements.
    fn root_mean_square(&self) -> f64 {
        let (tensor, mut sum, mut count) = (self.output.raw(), 0.0, 0.0f64);
        let bits = tensor.dtype.bits() as usize;
        tensor.geometry.for_each_offset(|offset| {
            let value = tensor.dtype.decode(element_at(&self.bytes, offset * bits, bits));
            if value.is_finite() {
                (sum, count) = (sum + value * value, count + 1.0);
            }
        });
        (sum / count.max(1.0)).sqrt()
    }

    /// Compares what the output holds now, and names the first element that disagrees.
    pub fn compare(&self, device: &Device, tolerance: Option<f64>, is_marked: bool) -> Result<()> {
        let (tensor, actual) = (self.output.raw(), self.output.read(device)?);
        if actual == self.bytes {
            return Ok(());
        }
        let (dtype, bits) = (tensor.dtype, tensor.dtype.bits() as usize);
        let tolerance = tolerance.unwrap_or(default_tolerance(dtype));
        let is_close = |wanted: f64, got: f64| {
            let scale = wanted.abs().max(*self.root_mean_square.get_or_init(|| self.root_mean_square()));
            wanted == got || (wanted.is_nan() && got.is_nan()) || (wanted - got).abs() / scale <= tolerance
        };
        let (mut position, mut first) = (0, None);
        tensor.geometry.for_each_offset(|offset| {
            let [wanted, got] = [&self.bytes, &actual].map(|bytes| element_at(bytes, offset * bits, bits));
            if wanted != got
                && first.is_none()
                && !(dtype.is_float() && is_close(dtype.decode(wanted), dtype.decode(got)))
            {
                first = Some((position, offset, wanted, got));
            }
            position += 1;
        });
        let Some((position, offset, wanted, got)) = first else { return Ok(()) };
        let element =
            format!("element {} of `{}`", coordinate(position, tensor.geometry.shape()), self.output.tensor.name);
        let marker = self.output.marker().filter(|_| is_marked);
        let is_mark = |raw| marker.is_some_and(|byte| element_at(&[byte; 9], offset * bits % 8, bits) == raw);
        Err(Error::Tuning(if is_mark(got) {
            format!("it leaves {element} unwritten, which the reference candidate writes")
        } else if is_mark(wanted) {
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
