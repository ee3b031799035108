//! Noise in place of inputs that would hide a mistake, such as the zeros of a warm-up.
//!
//! A tensor that the work only reads is never touched, since others may be reading it too: launches are given a
//! substitute. One that it also writes has been saved, and is overwritten.

use std::ops::Range;

use warploom_layout::DType;

use super::substitute::Substitute;
use super::uses::Use;
use crate::tensor::{Pitched, RawTensor, packing};
use crate::{Buffer, Device, Result};

/// The noise repeats after this many elements. They fill whole bytes, and the prime keeps rows from repeating.
const PERIOD: usize = 8 * 8191;

#[derive(Clone, Copy)]
pub(super) enum Sign {
    /// From -1 to 1.
    Either,
    /// From 0 to 1, for work that takes roots or logarithms.
    Positive,
}

pub(super) struct Probe {
    sign: Sign,
    random: fastrand::Rng,
    pub substitutes: Vec<Substitute>,
    overwritten: Vec<(Use, RawTensor)>,
    /// The memory of both.
    buffers: Vec<Buffer<u8>>,
}

impl Probe {
    pub fn new(sign: Sign) -> Self {
        let (substitutes, overwritten, buffers) = Default::default();
        Probe { sign, random: fastrand::Rng::with_seed(0), substitutes, overwritten, buffers }
    }

    /// Stands in for the addresses, which hold `tensor` among others.
    pub fn substitute(&mut self, device: &Device, tensor: &RawTensor, addresses: Range<u64>) -> Result<()> {
        let substitute = Substitute::new(tensor.origin(), addresses, |bytes| self.noise(device, tensor.dtype, bytes))?;
        self.substitutes.push(substitute);
        Ok(())
    }

    pub fn overwrite(&mut self, device: &Device, tensor: &Use) -> Result<()> {
        let noise = self.noise(device, tensor.raw().dtype, tensor.raw().span_bytes())?;
        self.overwritten.push((tensor.clone(), noise));
        Ok(())
    }

    /// Call before each run.
    pub fn apply(&self, device: &Device) -> Result<()> {
        self.overwritten.iter().try_for_each(|(tensor, noise)| tensor.fill_from(device, noise))
    }

    fn noise(&mut self, device: &Device, dtype: DType, bytes: usize) -> Result<RawTensor> {
        let bits = dtype.bits() as usize;
        let count = (8 * bytes).div_ceil(bits).next_multiple_of(8).min(PERIOD);
        let least = if let Sign::Either = self.sign { -1.0 } else { 0.0 };
        let values = (0..count).map(|_| dtype.encode(least + (1.0 - least) * self.random.f64()));
        let mut period = vec![0u8; count * bits / 8];
        packing::pack(values, bits, &mut period);
        let (period, noise) = (device.upload(&period, period.len())?, device.uninit(bytes)?);
        for start in (0..bytes).step_by(period.len()) {
            let piece = noise.raw.bytes(start..bytes.min(start + period.len()))?;
            device.copy_rows(&period.raw, &piece, Pitched::dense(piece.span_bytes()))?;
        }
        let raw = noise.raw;
        self.buffers.push(noise);
        Ok(raw)
    }
}
