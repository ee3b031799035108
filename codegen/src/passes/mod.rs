//! What turns a traced kernel into a finished one.

mod activities;
mod dead_code;
mod failures;
mod parameters;
mod placement;
mod synchronous_copies;
mod tentative;
mod timeline;

pub(crate) use failures::GRACE_ITERATIONS;
pub use failures::MAX_COUNTED_ITERATIONS;

use crate::Feature;
use crate::ir::{Kernel, SiteId};
use crate::values::Values;

/// `values` become the kernel's. One that is being profiled comes with the sites of its values.
pub(crate) fn finish(kernel: &mut Kernel, mut values: Values, value_sites: Option<&[Option<SiteId>]>) {
    if !kernel.arch.has(Feature::AsyncCopy) {
        synchronous_copies::lower(&mut kernel.body, &mut values);
    }
    failures::contain(kernel, &mut values);
    kernel.values = values.table;
    dead_code::remove(kernel);
    tentative::resolve(kernel);
    placement::place_pure_values(kernel);
    if let Some(value_sites) = value_sites {
        timeline::add_marks(kernel, value_sites);
    }
    kernel.parameters = parameters::used_by(kernel);
}
