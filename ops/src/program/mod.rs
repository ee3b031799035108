//! The compiler of tile programs. A program's body is recorded once, planned, and then lowered to the explicit level:
//!
//! ```text
//! record    the body's statements, with a place for each operation on tiles
//! outline   where each tile is made and used, and what touches each buffer
//! plan      warps, multipliers, loaders, rings and TV layouts: data, for this target
//! lower     the statements again, for the warps that compute and for those that load
//! ```
//!
//! The lowering converts whatever does not match, so a plan decides a program's speed and never its result.

mod dependence;
mod failures;
mod grid;
mod lower;
mod outline;
mod plan;

pub use grid::{GroupTiles, Tiles, tiles_of, tiles_of_groups};
use outline::Outline;
use plan::{Plan, SharedSavings};
use warploom_codegen::lang::target;
use warploom_codegen::{Error, trace};
use warploom_layout::DType;

use crate::{enter, record};

/// What `#[kernel(tiles)]` does with the kernel's body.
#[track_caller]
pub fn tile_program(body: &dyn Fn()) {
    let (record, statements) = record::program(body);
    let (_call, hints) = (enter(), trace::take_hints());
    let (mut outline, limit) = (Outline::new(record, &statements), target().max_shared_bytes());
    // The tensor cores keep too few bits of a running sum of fp8 products.
    let is_fp8 = |ty: DType| ty.is_float() && ty.bits() == 8;
    outline.fuse_sums(|outline, dot| hints.fast_accumulation || !is_fp8(outline.tiles[outline.inputs(dot)[0]].ty));
    let mut savings = SharedSavings::default();
    // Only a lowering knows all of its shared memory.
    loop {
        let plan = trace::planning(|| Plan::new(&outline, hints, savings));
        let Err(bytes) = trace::build_within(limit, || lower::kernel(&outline, &plan)) else { return };
        savings = plan.next_savings(bytes - limit).unwrap_or_else(|| {
            let cause = format!(
                "the program needs {bytes} bytes of shared memory, and a block on {} can have {limit}",
                target()
            );
            let help =
                if hints.stages.is_some() { "use smaller tiles, or hint fewer stages" } else { "use smaller tiles" };
            trace::fail(Error::new(cause).with_help(help))
        });
    }
}
