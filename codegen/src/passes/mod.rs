//! What turns a traced kernel into a finished one.

mod dead_code;
mod parameters;
mod placement;

use crate::ir::Kernel;

pub(crate) fn finish(kernel: &mut Kernel) {
    dead_code::remove(kernel);
    placement::place_pure_values(kernel);
    kernel.parameters = parameters::used_by(kernel);
}
