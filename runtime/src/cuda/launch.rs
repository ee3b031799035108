//! Queues one kernel on a stream. This is the warm path: it takes no memory from the heap.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys;
use smallvec::SmallVec;

use super::driver::describe;
use super::module::with_config;
use super::{Lane, Module, tensor_map};
use crate::Result;
use crate::kernel::Arguments;
use crate::lock::lock;
use crate::plan::{Parameter, Values};

type Addresses = SmallVec<[u64; 32]>;

impl Lane {
    /// # Safety
    ///
    /// The arguments must be reachable from this lane and have the types and facts that the module's plan states.
    pub unsafe fn launch(&self, module: &Module, arguments: &Arguments<'_>) -> Result<()> {
        let plan = &*module.plan;
        let mut values = Values::new();
        plan.evaluate(&arguments.tensors, &arguments.scalars, module.machine, &mut values)?;
        let blocks = values[plan.blocks] as u32;
        if blocks == 0 {
            return Ok(());
        }
        self.bind()?;

        let mut addresses = Addresses::new();
        for tensor in &arguments.tensors {
            addresses.push(tensor.address);
        }
        // Held until the kernel is queued, so that no other thread's launch comes between it and the zeroing.
        let mut own_scratch = None;
        let supplied = if plan.scratch.is_empty() { None } else { arguments.scratch_for(plan, &values)? };
        let claim_all = || {
            for (tensor, argument) in arguments.tensors.iter().zip(&plan.tensors) {
                self.claim(tensor, argument.writable)?;
            }
            supplied.map_or(Ok(()), |scratch| self.claim(scratch, true))
        };
        claim_all()?;
        if !plan.scratch.is_empty() {
            let mut address = match supplied {
                Some(scratch) => scratch.address,
                None => {
                    let scratch = own_scratch.insert(lock(&self.scratch));
                    scratch.plain.reserve(self, plan.scratch_bytes(&values), false)?
                }
            };
            let counter_bytes = plan.scratch.iter().filter(|it| it.left_zeroed).map(|it| it.bytes(&values)).sum();
            let counters = own_scratch.as_mut().filter(|_| counter_bytes > 0);
            let mut counters = counters.map(|scratch| scratch.counters(self, counter_bytes)).transpose()?;
            for piece in &plan.scratch {
                if let Some(counters) = counters.as_mut().filter(|_| piece.left_zeroed) {
                    addresses.push(*counters);
                    *counters += piece.bytes(&values) as u64;
                    continue;
                }
                if piece.zeroed {
                    // SAFETY: the piece lies in the block, which this stream has claimed.
                    unsafe { self.fill(address, 0, piece.bytes(&values)) }?;
                }
                addresses.push(address);
                address += piece.bytes(&values) as u64;
            }
        }

        let mut maps = SmallVec::<[sys::CUtensorMap; 8]>::new();
        for map in &plan.tensor_maps {
            maps.push(tensor_map::encode(&self.gpu, map, addresses[map.buffer], &values)?);
        }
        let failure_word = self.words.address(module.failure_word)?;
        let mut parameters = SmallVec::<[*const c_void; 128]>::new();
        for parameter in &plan.parameters {
            parameters.push(match *parameter {
                Parameter::Buffer(buffer) => (&raw const addresses[buffer]).cast(),
                // CUDA hosts are little-endian, so a narrower value starts where its slot does.
                Parameter::Value { slot, .. } => (&raw const values[slot]).cast(),
                Parameter::TensorMap(map) => (&raw const maps[map]).cast(),
                Parameter::FailureWord => (&raw const failure_word).cast(),
            });
        }

        let (function, stream, parameters) = (module.function, self.stream.cu_stream(), parameters.as_mut_ptr().cast());
        // SAFETY: the parameters are those of the plan, and the driver copies them before it returns. The claims keep
        // the memory alive and the work on it in order.
        let status = unsafe {
            if plan.cluster == 1 && !plan.starts_early {
                let (threads, shared) = (plan.threads, plan.shared_bytes);
                sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, parameters, null_mut())
            } else {
                with_config(plan, blocks, stream, plan.starts_early, |config| {
                    sys::cuLaunchKernelEx(config, function, parameters, null_mut())
                })
            }
        };
        status.result().map_err(|error| describe(error, &format!("launching kernel `{}`", plan.name)))?;
        claim_all()
    }
}
