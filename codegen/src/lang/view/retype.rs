//! The same memory, seen as elements of another width.

use std::rc::Rc;

use warploom_layout::generic::{Leaf, Mode, Scaled, Tree};

use super::{Index, Root, View, ViewLayout, along_axis};
use crate::Error;
use crate::ir::DType;
use crate::trace::{self, or_fail};

impl View {
    #[track_caller]
    pub(crate) fn recast(&self, ty: DType) -> View {
        let (from, to) = (self.ty.bits(), ty.bits());
        let refuse =
            |why: &str| Error::new(format!("{} cannot be recast from {} to {ty}: {why}", self.describe(), self.ty));
        if (self.ty == DType::Bool) != (ty == DType::Bool) {
            trace::fail(refuse("a bool has no other reading"));
        }
        if from == to {
            return View { ty, ..self.clone() };
        }
        if self.is_padded() {
            trace::fail(refuse("it is padded"));
        }
        let Some((unit, layout)) = self.unit_axis().and_then(|unit| Some((unit, self.with_run_along(unit)?))) else {
            trace::fail(refuse("no mode is contiguous"));
        };
        let mut is_whole = true;
        let mut rescale = |index: &mut Index| {
            let bits = *index * Index::Constant(from.into());
            is_whole &= Index::Constant(to.into()).divides(&bits);
            *index = bits / Index::Constant(to.into());
        };
        let (mut view, mut root) = (self.clone(), (*self.root).clone());
        rescale(&mut view.origin[unit]);
        match &mut root {
            Root::Global(global) => {
                rescale(&mut view.limit[unit]);
                global
                    .strides
                    .iter_mut()
                    .enumerate()
                    .filter(|(axis, _)| *axis != unit)
                    .for_each(|(_, stride)| rescale(stride));
                global.wide |= to < from / 2;
            }
            Root::Shared(shared) => shared.swizzle = or_fail(shared.swizzle.recast(from, to)),
            Root::Registers { .. } if from.max(to) > 32 => trace::fail(refuse("registers hold 64-bit elements whole")),
            Root::Registers { .. } | Root::Tmem { .. } => {}
        }
        if !is_whole || self.as_global().is_some_and(|global| 8 * global.align_bytes < to) {
            trace::fail(refuse("its start, extent or strides are not known to hold whole, aligned elements"));
        }
        let layout = layout.graft(&mut |leaf| {
            let mode = Tree::Leaf(*leaf);
            if leaf.stride.axis() != Some(unit) {
                Ok(mode)
            } else if from.is_multiple_of(to) && !leaf.stride.value().is(1) {
                // The parts of an element go in the leaf of stride 1, and this one only steps further.
                let by = *leaf.stride.value() * Index::Constant((from / to).into());
                Ok(Tree::Leaf(Mode { extent: leaf.extent, stride: Scaled::Step { axis: unit, by } }))
            } else {
                mode.along_axis(unit).recast(from, to).map(|recast| along_axis(&recast, unit))
            }
        });
        View { root: Rc::new(root), ty, layout: or_fail(layout), ..view }
    }

    /// The layout, if a leaf of it runs along the axis. One of extent 1 can be made to.
    fn with_run_along(&self, axis: usize) -> Option<ViewLayout> {
        let step = Scaled::Step { axis, by: Index::Constant(1) };
        let mut has_run = self.layout.leaves().iter().any(|leaf| leaf.stride == step);
        let layout = self.layout.map_leaves(|leaf| match leaf.extent.is(1) && !std::mem::replace(&mut has_run, true) {
            true => Mode { extent: leaf.extent, stride: step },
            false => *leaf,
        });
        has_run.then_some(layout)
    }
}
