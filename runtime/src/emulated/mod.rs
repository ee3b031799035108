//! The emulator as a device: its memory is the host's, and a launch has ended when it returns.

mod recording;

use std::sync::{Arc, Mutex};

pub(crate) use recording::Recording;
use rustc_hash::FxHashSet;
use warploom_codegen::{Arch, ir};
use warploom_emulator::{self as emulator, Advice, Options};

use crate::checks::{FailedCheck, Unreported};
use crate::error::ensure;
use crate::kernel::{Arguments, Kernel, Table};
use crate::lock::lock;
use crate::memory::Memory;
use crate::plan::{Machine, Parameter, Plan, Scratch};
use crate::revision::Revisions;
use crate::settled::Time;
use crate::tensor::RawTensor;
use crate::{Error, Result};

/// Changes a kernel's IR before it runs, to test the emulator's checks.
pub(crate) type Edit = Box<dyn Fn(&mut ir::Kernel) + Send + Sync>;

pub(crate) struct Emulator {
    pub arch: Arch,
    pub options: Options,
    pub kernels: Table<Module>,
    pub memo: crate::tune::Memo,
    /// The digests of the kernels that bundles have brought.
    pub bundled: Mutex<FxHashSet<blake3::Hash>>,
    pub latest_launch: Time,
    /// Of the capture in progress.
    recording: Mutex<Recording>,
    edit: Option<Edit>,
    /// Kept until the next synchronisation, as on a GPU.
    pub failures: Arc<Mutex<Unreported>>,
    pub advice: Mutex<Advice>,
    /// By the latest launch.
    pub printed: Mutex<String>,
}

pub(crate) struct Module {
    ir: ir::Kernel,
    pub plan: Arc<Plan>,
    pub machine: Machine,
}

pub(crate) struct Allocation {
    bytes: Mutex<Vec<u8>>,
    /// Those of the emulator whose kernel last wrote it. Any emulator can use any other's buffers.
    failures: Mutex<Option<Arc<Mutex<Unreported>>>>,
    pub revisions: Revisions,
}

impl Allocation {
    pub fn new(bytes: usize, fill: u8) -> Result<Self> {
        let bytes = Mutex::new(allocate(bytes, fill)?);
        Ok(Allocation { bytes, failures: Mutex::default(), revisions: Revisions::default() })
    }

    fn of(tensor: &RawTensor) -> Option<&Self> {
        match tensor.memory()? {
            Memory::Emulated(allocation) => Some(allocation),
            Memory::Cuda(_) => None,
        }
    }
}

/// The bytes of the allocation that a tensor lies in, if that is the emulator's.
pub(crate) fn bytes_of(tensor: &RawTensor) -> Option<&Mutex<Vec<u8>>> {
    Allocation::of(tensor).map(|allocation| &allocation.bytes)
}

pub(crate) fn allocate(bytes: usize, fill: u8) -> Result<Vec<u8>> {
    let mut memory = Vec::new();
    memory.try_reserve_exact(bytes).map_err(|_| Error::argument(format!("the host cannot allocate {bytes} bytes")))?;
    memory.resize(bytes, fill);
    Ok(memory)
}

impl Emulator {
    pub fn new(arch: Arch, options: Options, edit: Option<Edit>) -> Self {
        let (kernels, memo, bundled, latest_launch, recording, failures, advice, printed) = Default::default();
        Emulator { arch, options, kernels, memo, bundled, latest_launch, recording, edit, failures, advice, printed }
    }

    /// Takes on the failed checks that the emulator which computed a tensor has not reported.
    pub fn follow(&self, tensor: &RawTensor) {
        let Some(source) = Allocation::of(tensor).and_then(|it| lock(&it.failures).clone()) else { return };
        let failed_checks = lock(&source).waiting();
        failed_checks.iter().for_each(|failed_check| lock(&self.failures).add(failed_check));
    }

    pub fn load(&self, kernel: &dyn Kernel) -> Result<Module> {
        let mut ir = kernel.trace(self.arch)?;
        if let Some(edit) = &self.edit {
            edit(&mut ir);
        }
        let machine =
            Machine { sm_count: self.options.sm_count(), resident_clusters: self.options.resident_clusters(&ir) };
        Ok(Module { plan: Arc::new(Plan::of(&ir, ir.name.into())?), ir, machine })
    }

    fn launch(&self, module: &Module, arguments: &Arguments<'_>, values: &[u64]) -> Result<()> {
        let plan = &*module.plan;
        // The caller's scratch is held to the GPU's rules, but each piece is emulated apart, to catch overruns.
        arguments.scratch_for(plan, values)?;
        let mut scratch: Vec<_> = plan.scratch.iter().map(|it| allocate(it.bytes(values), 0)).collect::<Result<_>>()?;

        // Every thread locks in the order of addresses, so none can deadlock.
        let mut memories: Vec<_> = arguments.tensors.iter().filter_map(|tensor| bytes_of(tensor)).collect();
        let of_tensors: Vec<_> = memories.iter().map(|&memory| std::ptr::from_ref(memory)).collect();
        memories.sort_by_key(|&memory| std::ptr::from_ref(memory));
        memories.dedup_by_key(|memory| std::ptr::from_ref(*memory));
        let mut locked: Vec<_> = memories.iter().map(|memory| lock(memory)).collect();
        for (tensor, declared) in arguments.tensors.iter().zip(&plan.tensors) {
            self.follow(tensor);
            if let Some(written) = Allocation::of(tensor).filter(|_| declared.writable) {
                *lock(&written.failures) = Some(self.failures.clone());
            }
        }

        let widen = |numbers: &[usize]| numbers.iter().map(|&number| number as u64).collect();
        let tensors = arguments.tensors.iter().zip(of_tensors).map(|(tensor, own)| emulator::View {
            allocation: memories.partition_point(|&memory| std::ptr::from_ref(memory) < own),
            offset_bytes: tensor.address,
            extents: widen(tensor.geometry.shape()),
            strides: widen(tensor.geometry.strides()),
            is_settled: tensor.is_settled,
        });
        let pieces = plan.scratch.iter().zip(memories.len()..).map(|(piece, allocation)| emulator::View {
            allocation,
            offset_bytes: 0,
            extents: vec![values[piece.elements]],
            strides: vec![1],
            is_settled: false,
        });
        let inputs = module.ir.parameters.iter().zip(&plan.parameters).filter_map(|pair| match pair {
            (&ir::Parameter::Value(id, _), &Parameter::Value { slot, .. }) => Some((id, values[slot])),
            _ => None,
        });
        let look_up = |slots: &[usize]| slots.iter().map(|&slot| values[slot]).collect();
        let tensor_maps = plan.tensor_maps.iter().map(|map| emulator::TensorMapValues {
            offset_bytes: values[map.offset_bytes],
            extents: look_up(&map.extents),
            stride_bytes: look_up(&map.stride_bytes),
        });
        let launch = emulator::Launch {
            blocks: values[plan.blocks],
            inputs: inputs.collect(),
            buffers: tensors.chain(pieces).collect(),
            tensor_maps: tensor_maps.collect(),
            allocations: locked
                .iter_mut()
                .map(|bytes| &mut **bytes)
                .chain(&mut scratch)
                .map(Vec::as_mut_slice)
                .collect(),
        };
        let report = emulator::run(&module.ir, launch, &self.options)?;

        let is_dirty = |(piece, bytes): (&Scratch, &Vec<u8>)| piece.left_zeroed && bytes.iter().any(|&byte| byte != 0);
        ensure!(
            report.failure.is_some() || !plan.scratch.iter().zip(&scratch).any(is_dirty),
            "kernel `{}` does not leave its counters zero",
            plan.name
        );
        if let Some(failure) = report.failure {
            lock(&self.failures).add(&FailedCheck::new(&plan.failures[failure.index()]));
        }
        lock(&self.advice).merge(report.advice);
        // This is the kernel's own `println!`, which a GPU also sends to standard output.
        print!("{}", report.printed);
        *lock(&self.printed) = report.printed;
        Ok(())
    }
}
