//! Draws the plan from a kernel's IR.

use warploom_codegen::ir::{self, BufferSource, Def, Input, ScratchContents, ValueId};

use super::{Parameter, Plan, Requirement, ScalarArgument, Scratch, Slot, Step, TensorArgument, TensorMap};
use crate::{Error, Failure, Result};

impl Plan {
    pub(crate) fn of(kernel: &ir::Kernel, entry: String) -> Result<Plan> {
        let (steps, slots) = host_program(kernel)?;
        let slot = |value: &ValueId| slots[value.index()];
        let (mut tensors, mut scratch) = (Vec::new(), Vec::new());
        for buffer in &kernel.buffers {
            let (dtype, writable) = (buffer.ty, buffer.writable);
            match &buffer.source {
                &BufferSource::Argument(facts) => {
                    tensors.push(TensorArgument { name: buffer.name.into(), dtype, writable, facts });
                }
                BufferSource::Scratch { elements, contents } => {
                    scratch.push(Scratch {
                        dtype,
                        elements: slot(elements),
                        zeroed: *contents != ScratchContents::Unwritten,
                        left_zeroed: *contents == ScratchContents::Counters,
                    });
                }
            }
        }
        let scalar = |&value: &ValueId| ScalarArgument {
            name: kernel[value].name.unwrap_or_default().into(),
            dtype: kernel[value].ty,
        };
        let tensor_map = |map: &ir::TensorMap| TensorMap {
            buffer: map.buffer.index(),
            dtype: map.ty,
            offset_bytes: slot(&map.offset_bytes),
            extents: map.extents.iter().map(slot).collect(),
            stride_bytes: map.stride_bytes.iter().map(slot).collect(),
            box_extents: map.box_extents.clone(),
            swizzle_bytes: map.swizzle_bytes,
            is_stored_to: map.is_stored_to,
        };
        let parameter = |parameter: &ir::Parameter| match parameter {
            ir::Parameter::Buffer(buffer) => Parameter::Buffer(buffer.index()),
            ir::Parameter::Value(value, ty) => Parameter::Value { slot: slot(value), bytes: ty.bits().div_ceil(8) },
            ir::Parameter::TensorMap(map) => Parameter::TensorMap(map.index()),
            ir::Parameter::FailureWord => Parameter::FailureWord,
        };
        let failure = |failure: &ir::Failure| Failure {
            kernel: kernel.name.into(),
            cause: failure.message.clone(),
            calls: kernel[failure.site].calls.iter().map(|call| format!("{}:{}", call.file(), call.line())).collect(),
        };
        let launch = &kernel.launch;
        let requirements = launch.requirements.iter();
        Ok(Plan {
            name: kernel.name.into(),
            entry,
            tensors,
            scalars: kernel.scalars.iter().map(scalar).collect(),
            steps,
            requirements: requirements
                .map(|(holds, id)| Requirement { holds: slot(holds), failure: id.index() })
                .collect(),
            scratch,
            tensor_maps: kernel.tensor_maps.iter().map(tensor_map).collect(),
            parameters: kernel.parameters.iter().map(parameter).collect(),
            blocks: slot(&launch.blocks),
            threads: launch.threads,
            cluster: launch.cluster,
            shared_bytes: launch.shared_bytes,
            starts_early: launch.starts_early,
            failures: kernel.failures.iter().map(failure).collect(),
        })
    }
}

/// The steps for the values that the host needs, and the slot of each such value.
fn host_program(kernel: &ir::Kernel) -> Result<(Vec<Step>, Vec<Slot>)> {
    let needed = needed_by_host(kernel);
    let (mut steps, mut slots) = (Vec::new(), vec![0; needed.len()]);
    for (index, value) in kernel.values.iter().enumerate().filter(|&(index, _)| needed[index]) {
        slots[index] = steps.len();
        steps.push(match value.def {
            Def::Const(bits) => Step::Constant(bits),
            Def::Input(Input::Scalar(nth)) => Step::Scalar(nth as usize),
            Def::Input(Input::Dim(buffer, mode)) => Step::Extent { tensor: buffer.index(), mode: mode.into() },
            Def::Input(Input::Stride(buffer, mode)) => Step::Stride { tensor: buffer.index(), mode: mode.into() },
            Def::Input(Input::SmCount) => Step::SmCount,
            Def::Input(Input::ResidentClusters) => Step::ResidentClusters,
            Def::Pure(op, ref operands) => Step::Apply {
                op,
                dtype: value.ty,
                operand_dtype: kernel[operands[0]].ty,
                operands: operands.iter().map(|operand| slots[operand.index()]).collect(),
            },
            Def::Input(_) | Def::Statement => {
                let cause = format!("the launch of `{}` depends on a value that only the device has", kernel.name);
                return Err(Error::Specialize(warploom_codegen::Error::new(cause)));
            }
        });
    }
    Ok((steps, slots))
}

fn needed_by_host(kernel: &ir::Kernel) -> Vec<bool> {
    let mut needed = vec![false; kernel.values.len()];
    let mut need = |value: &ValueId| needed[value.index()] = true;
    need(&kernel.launch.blocks);
    kernel.launch.requirements.iter().for_each(|(holds, _)| need(holds));
    for map in &kernel.tensor_maps {
        map.extents.iter().chain(&map.stride_bytes).chain([&map.offset_bytes]).for_each(&mut need);
    }
    for buffer in &kernel.buffers {
        if let BufferSource::Scratch { elements, .. } = &buffer.source {
            need(elements);
        }
    }
    for parameter in &kernel.parameters {
        if let ir::Parameter::Value(value, _) = parameter {
            need(value);
        }
    }
    for (index, value) in kernel.values.iter().enumerate().rev() {
        if let (true, Def::Pure(_, operands)) = (needed[index], &value.def) {
            operands.iter().for_each(|operand| needed[operand.index()] = true);
        }
    }
    needed
}
