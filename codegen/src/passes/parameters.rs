//! Lists what the host must pass to the device function.

use std::collections::BTreeSet;

use crate::ir::{DType, Def, Input, Kernel, Memory, Mention, Op, Parameter, walk};

pub(super) fn used_by(kernel: &Kernel) -> Vec<Parameter> {
    let (mut maps, mut buffers, mut values) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut can_fail = false;
    walk(&kernel.body, &mut |statement| {
        can_fail |= matches!(statement.op, Op::Check { .. });
        statement.op.mentions(&mut |mention| match mention {
            Mention::TensorMap(map) => _ = maps.insert(map),
            Mention::Memory(Memory::Global(buffer)) => _ = buffers.insert(buffer),
            Mention::Operand(value) => _ = values.insert(value),
            Mention::Result(value) => {
                if let Def::Pure(_, operands) = &kernel[value].def {
                    values.extend(operands);
                }
            }
            _ => {}
        });
    });
    buffers.extend(values.iter().filter_map(|&id| match kernel[id].def {
        Def::Input(Input::AddressBits(buffer)) => Some(buffer),
        _ => None,
    }));
    let from_host =
        values.into_iter().filter(|&id| matches!(kernel[id].def, Def::Input(input) if input.is_from_host()));
    let values = from_host.map(|id| {
        let is_narrow = kernel[id].ty == DType::U64 && kernel[id].facts.fits(DType::U32);
        Parameter::Value(id, if is_narrow { DType::U32 } else { kernel[id].ty })
    });
    let (maps, buffers) = (maps.into_iter().map(Parameter::TensorMap), buffers.into_iter().map(Parameter::Buffer));
    maps.chain(buffers).chain(values).chain(can_fail.then_some(Parameter::FailureWord)).collect()
}
