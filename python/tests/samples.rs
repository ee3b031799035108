//! The sample operators as an extension module.

#[path = "../../operators/tests/operators/samples.rs"]
mod operators;

warploom_operators::torch_module!(samples);
