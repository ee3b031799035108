//! Queues one kernel on a stream. This is the warm path: it takes no memory from the heap.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys;
use smallvec::SmallVec;

use super::graph::Graph;
use super::module::with_config;
use super::order::Purpose;
use super::scratch::{LEAST_COUNTER_BYTES, Piece};
use super::stream::{Use, use_of};
use super::{Module, Stream, tensor_map};
use crate::driver::describe;
use crate::kernel::Arguments;
use crate::lock::lock;
use crate::plan::{Parameter, Values};
use crate::{Result, settled};

type Addresses = SmallVec<[u64; 32]>;

impl Stream {
    /// # Safety
    ///
    /// The arguments must be reachable from this stream and have the types and facts that the module's plan states.
    pub unsafe fn launch(&self, module: &Module, arguments: &Arguments<'_>) -> Result<()> {
        let plan = &*module.plan;
        let mut values = Values::new();
        plan.evaluate(&arguments.tensors, &arguments.scalars, module.machine, &mut values)?;
        if values[plan.blocks] as u32 == 0 {
            return Ok(());
        }
        let supplied = if plan.scratch.is_empty() { None } else { arguments.scratch_for(plan, &values)? };
        let (mut uses, mut addresses) = (SmallVec::<[Use; 16]>::new(), Addresses::new());
        for (tensor, declared) in arguments.tensors.iter().zip(&plan.tensors) {
            uses.push(use_of(tensor, if declared.writable { Purpose::Compute } else { Purpose::Read }));
            addresses.push(tensor.address);
        }
        supplied.inspect(|scratch| uses.push(use_of(scratch, Purpose::Overwrite)));
        let supplied = supplied.map(|scratch| scratch.address);
        self.queue(&uses, |graph| {
            // SAFETY: the memory is claimed, and the rest is the caller's promise.
            let launch = || unsafe { self.launch_claimed(module, &mut addresses, &values, supplied, graph) };
            // A captured launch may never run.
            settled::timed(graph.is_none().then_some(&self.latest_launch), arguments.last_writes(), launch)
        })
    }

    /// # Safety
    ///
    /// As for [`Stream::launch`], and the stream must have claimed the tensors and any scratch that is `supplied`.
    #[inline]
    unsafe fn launch_claimed(
        &self,
        module: &Module,
        addresses: &mut Addresses,
        values: &[u64],
        supplied: Option<u64>,
        graph: Option<&Graph>,
    ) -> Result<()> {
        let plan = &*module.plan;
        // Held until the kernel is queued, so that no other thread's launch comes between it and the zeroing.
        let (mut own_scratch, mut temporary) = (None, None);
        if !plan.scratch.is_empty() {
            let counter_bytes: usize = plan.scratch.iter().filter(|it| it.left_zeroed).map(|it| it.bytes(values)).sum();
            let (bytes, has_counters) = (plan.scratch_bytes(values), counter_bytes > 0);
            let (mut address, mut counters) = match (supplied, graph) {
                (Some(supplied), _) => (supplied, None),
                (None, Some(graph)) => {
                    let counters = || graph.counters(&self.cuda, counter_bytes.max(LEAST_COUNTER_BYTES));
                    (temporary.insert(self.allocate(bytes, false)?).address(), has_counters.then(counters).transpose()?)
                }
                (None, None) => {
                    let scratch = own_scratch.insert(lock(&self.scratch));
                    let plain = match self.allocator {
                        Some(_) => temporary.insert(self.allocate(bytes, false)?).address(),
                        None => self.claim_scratch(scratch, Piece::Plain, bytes)?,
                    };
                    let counters = || self.claim_scratch(scratch, Piece::Counters, counter_bytes);
                    (plain, has_counters.then(counters).transpose()?)
                }
            };
            for piece in &plan.scratch {
                if let Some(counters) = counters.as_mut().filter(|_| piece.left_zeroed) {
                    addresses.push(*counters);
                    *counters += piece.bytes(values) as u64;
                    continue;
                }
                if piece.zeroed {
                    // SAFETY: the piece lies in the block, which this stream has claimed.
                    unsafe { self.fill(address, 0, piece.bytes(values)) }?;
                }
                addresses.push(address);
                address += piece.bytes(values) as u64;
            }
        }

        let mut maps = SmallVec::<[sys::CUtensorMap; 8]>::new();
        for map in &plan.tensor_maps {
            maps.push(tensor_map::encode(&self.gpu, map, addresses[map.buffer], values)?);
        }
        let failure_word = self.failure_word(module, graph)?;
        let mut parameters = SmallVec::<[*const c_void; 128]>::new();
        let addresses = &addresses[..];
        parameters.extend(plan.parameters.iter().map(|parameter| -> *const c_void {
            match *parameter {
                Parameter::Buffer(buffer) => (&raw const addresses[buffer]).cast(),
                // CUDA hosts are little-endian, so a narrower value starts where its slot does.
                Parameter::Value { slot, .. } => (&raw const values[slot]).cast(),
                Parameter::TensorMap(map) => (&raw const maps[map]).cast(),
                Parameter::FailureWord => (&raw const failure_word).cast(),
            }
        }));

        let blocks = values[plan.blocks] as u32;
        let (function, stream, parameters) = (module.function, self.cuda.cu_stream(), parameters.as_mut_ptr().cast());
        // SAFETY: the parameters are those of the plan, and the driver copies them before it returns. The claims keep
        // the memory alive and the work on it in order.
        let launch = |config: &_| unsafe { sys::cuLaunchKernelEx(config, function, parameters, null_mut()) };
        let status = with_config(plan, blocks, stream, plan.starts_early, launch);
        status.result().map_err(|error| describe(error, &format!("launching kernel `{}`", plan.name)))
    }
}
