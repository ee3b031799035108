//! Empties the L2 cache before a candidate is timed.
//!
//! It reads rather than writes. A cache full of written lines makes the candidate pay for their write-back, which hides
//! the differences among those that are nearly bound by memory.

use std::time::Duration;

use warploom_codegen::lang::instr::thread_index;
use warploom_codegen::lang::{In, InOut, grid};

use crate::kernel::{Access, facts_of};
use crate::tensor::Pitched;
use crate::{Buffer, Device, Result};

/// How many times the cache's size it reads.
const CACHES: usize = 3;
/// About the least that any GPU takes for that, since a larger cache comes with faster memory.
const LEAST_MICROS: u128 = 40;
const MAX_REPEATS: u128 = 16;
const THREADS: usize = 256;
const WORDS_PER_LOAD: usize = 4;
const LOADS: usize = 4;

pub(super) struct L2Flush {
    words: Buffer<u32>,
    sink: Buffer<u32>,
    /// Not without NVRTC, where the candidates come from a bundle.
    can_read: bool,
}

impl L2Flush {
    pub fn new(device: &Device, l2_bytes: usize) -> Result<Self> {
        Ok(L2Flush { words: device.zeros(CACHES * l2_bytes / 4)?, sink: device.zeros(1)?, can_read: true })
    }

    /// Runs often enough to keep the GPU busy for `time`, in which the host can queue the work behind it.
    pub fn run_for(&mut self, device: &Device, time: Duration) -> Result<()> {
        (0..time.as_micros().div_ceil(LEAST_MICROS).clamp(1, MAX_REPEATS)).try_for_each(|_| self.run(device))
    }

    fn run(&mut self, device: &Device) -> Result<()> {
        self.can_read = self.can_read && self.read(device).is_ok();
        if self.can_read {
            return Ok(());
        }
        device.fill_rows(&self.words.raw, 0, Pitched::dense(self.words.raw.span_bytes()))
    }

    fn read(&mut self, device: &Device) -> Result<()> {
        // SAFETY: both closures list the two tensors in one order, and the written one is borrowed mutably.
        let call = unsafe {
            crate::call::call(
                "flush_l2",
                (&*self.words, &mut *self.sink),
                |(words, sink), arguments| {
                    arguments.tensor(words, Access::Read, true);
                    arguments.tensor(sink, Access::ReadWrite, true);
                },
                |(words, sink)| {
                    read_all(
                        In::parameter("words", facts_of(words, true)),
                        InOut::parameter("sink", facts_of(sink, true)),
                    );
                },
            )
        };
        call.launch(device)
    }
}

/// The words are zero, so nothing is stored; that something might be keeps the loads.
fn read_all(words: In<u32>, sink: InOut<u32>) {
    let block = grid(words.dim(0).div_ceil(LOADS * THREADS * WORDS_PER_LOAD));
    let thread = thread_index(THREADS);
    let load = |n: usize| words.tile(WORDS_PER_LOAD, (block * LOADS + n) * THREADS + thread).load();
    let any = (1..LOADS).fold(load(0), |any, n| any.zip(&load(n), |a, b| a | b)).reduce_all(|a, b| a | b);
    sink.tile(1, 0).masked(any.ne(0u32)).fill(any);
}

#[cfg(test)]
mod tests {
    use warploom_codegen::Arch;

    use super::*;

    #[test]
    fn no_word_goes_unread() -> Result<()> {
        let (device, len) = (Device::emulator(Arch::Sm90), CACHES * 2000);
        let mut l2_flush = L2Flush::new(&device, 8000)?;
        for at in [0, 1023, 1024, 4095, 4098, len - 1] {
            device.write(
                &mut l2_flush.words,
                &(0..len).map(|n| if n == at { n as u32 + 1 } else { 0 }).collect::<Vec<_>>(),
            )?;
            l2_flush.run(&device)?;
            assert_eq!(device.download(&l2_flush.sink)?, [at as u32 + 1]);
        }
        Ok(())
    }

    #[test]
    fn a_device_that_cannot_compile_writes_instead() -> Result<()> {
        let device = Device::emulator(Arch::Sm90).frozen();
        let mut l2_flush = L2Flush::new(&device, 40)?;
        device.write(&mut l2_flush.words, &[1; CACHES * 10])?;
        l2_flush.run(&device)?;
        assert_eq!(device.download(&l2_flush.words)?, [0; CACHES * 10]);
        Ok(())
    }
}
