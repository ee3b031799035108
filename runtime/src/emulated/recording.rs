//! The emulator's graphs: launches with their arguments, kept to be run later.

use std::sync::Arc;

use super::{Emulator, Module, bytes_of};
use crate::capturing::{self, CANNOT_REPLAY, Claim};
use crate::error::ensure;
use crate::kernel::{Arguments, Entry};
use crate::lock::lock;
use crate::memory::Memory;
use crate::plan::Values;
use crate::tensor::RawTensor;
use crate::{Result, settled};

#[derive(Default)]
pub(crate) struct Recording {
    steps: Vec<Step>,
    /// What the steps' tensors lie in.
    memory: Vec<Arc<Memory>>,
}

enum Step {
    Launch {
        kernel: Arc<Entry<Module>>,
        tensors: Vec<RawTensor>,
        /// What the plan makes of the arguments.
        values: Vec<u64>,
    },
    /// Of the tensor's whole allocation.
    Zero(Box<RawTensor>),
}

impl Recording {
    fn hold(&mut self, tensor: &RawTensor, is_written: bool) {
        tensor.memory().filter(|_| is_written).inspect(|memory| memory.revisions().give_up());
        self.memory.extend(tensor.downgrade().and_then(|memory| memory.upgrade()));
    }
}

impl Emulator {
    /// What a stream's identity is on a GPU.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Whether this thread's work is being captured. Work that a capture rules out is an error.
    pub fn is_capturing(&self) -> Result<bool> {
        capturing::ensure_admits(self.identity()).map(|()| capturing::is_on_this_thread())
    }

    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Recording> {
        struct Discard<'a>(&'a Emulator);

        impl Drop for Discard<'_> {
            fn drop(&mut self) {
                *lock(&self.0.recording) = Recording::default();
            }
        }

        let _claim = Claim::new(self.identity(), || Ok(()))?;
        let _discard = Discard(self);
        work()?;
        Ok(std::mem::take(&mut lock(&self.recording)))
    }

    /// Runs a launch, or captures it. Every tensor must be in the emulator's memory.
    pub fn queue(&self, kernel: &Arc<Entry<Module>>, arguments: &Arguments<'_>) -> Result<()> {
        let Module { plan, machine, .. } = &kernel.module;
        let mut values = Values::new();
        plan.evaluate(&arguments.tensors, &arguments.scalars, *machine, &mut values)?;
        match self.is_capturing()? {
            // As on a GPU, it is no launch, and so settles nothing.
            _ if values[plan.blocks] == 0 => Ok(()),
            true => settled::timed(None, arguments.last_writes(), || self.take_down(kernel, arguments, &values)),
            false => settled::timed(Some(&self.latest_launch), arguments.last_writes(), || {
                self.launch(&kernel.module, arguments, &values)
            }),
        }
    }

    fn take_down(&self, kernel: &Arc<Entry<Module>>, arguments: &Arguments<'_>, values: &[u64]) -> Result<()> {
        let plan = &kernel.module.plan;
        arguments.scratch_for(plan, values)?;
        let mut recording = lock(&self.recording);
        arguments.tensors.iter().zip(&plan.tensors).for_each(|(tensor, it)| recording.hold(tensor, it.writable));
        let tensors = arguments.tensors.iter().map(|&&it| it).collect();
        recording.steps.push(Step::Launch { kernel: kernel.clone(), tensors, values: values.to_vec() });
        Ok(())
    }

    /// Has each replay of this thread's capture zero a new buffer.
    pub fn capture_zeroing(&self, buffer: &RawTensor) {
        let mut recording = lock(&self.recording);
        recording.hold(buffer, true);
        recording.steps.push(Step::Zero(Box::new(*buffer)));
    }

    pub fn replay(&self, recording: &Recording) -> Result<()> {
        ensure!(!self.is_capturing()?, "{CANNOT_REPLAY}");
        for step in &recording.steps {
            match step {
                Step::Launch { kernel, tensors, values } => {
                    let mut arguments = Arguments::new();
                    arguments.tensors.extend(tensors);
                    self.launch(&kernel.module, &arguments, values)?;
                }
                Step::Zero(buffer) => bytes_of(buffer).into_iter().for_each(|bytes| lock(bytes).fill(0)),
            }
        }
        Ok(())
    }
}
