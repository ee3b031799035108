//! Any `bundle.json` is an error, or a bundle whose launch plans have a value at every step.

#![no_main]

mod json;

use std::sync::Once;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use warploom_codegen::ir::eval;
use warploom_runtime::Bundle;
use warploom_runtime::plan::{Plan, Step};

fuzz_mutator!(|data: &mut [u8], size: usize, limit: usize, seed: u32| { json::mutate(data, size, limit, seed) });

fuzz_target!(|json: &[u8]| {
    static CUBIN: Once = Once::new();
    let cubin = include_bytes!("../../tests/fixtures/bundle-v1/axpy.cubin");
    CUBIN.call_once(|| _ = json::store("axpy.cubin", cubin));
    match Bundle::open(json::store("bundle.json", json).parent().unwrap()) {
        Ok(_) => plans(json).for_each(|plan| [0, 1000, u64::MAX].into_iter().for_each(|input| run(&plan, input))),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});

fn plans(json: &[u8]) -> impl Iterator<Item = Plan> {
    let description: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
    let kernels = description["kernels"].as_array().cloned().unwrap_or_default();
    kernels.into_iter().filter_map(|mut kernel| serde_json::from_value(kernel.get_mut("plan")?.take()).ok())
}

/// The arithmetic of a launch, which cannot itself be made without a GPU.
fn run(plan: &Plan, input: u64) {
    let mut values = Vec::new();
    for step in &plan.steps {
        values.push(match *step {
            Step::Constant(bits) => bits,
            Step::Apply { op, dtype, operand_dtype, ref operands } => {
                eval(op, dtype, operand_dtype, &operands.iter().map(|&slot| values[slot]).collect::<Vec<_>>())
            }
            _ => input,
        });
    }
}
