//! Views of views: slices, tiles, ranges and compositions, each keeping the edges of what it was cut from.

use std::rc::Rc;

use warploom_layout::generic::{self, Coord, Leaf, Mode, Scaled, Tree};

use super::{Gather, Global, Index, Root, View, ViewLayout, size_of};
use crate::Error;
use crate::lang::{Val, require};
use crate::trace::{self, or_fail};

/// The longest that a range counts as. Its mode is far shorter, and masks the rest.
const MAX_EXTENT: usize = 1 << 62;

/// Checks `index < extent`, now if both are constants, and returns whether it holds.
#[track_caller]
pub(crate) fn check_below(index: Index, extent: Index, what: impl FnOnce() -> String) -> Val<bool> {
    let ok = index.val().lt(extent.val());
    if ok.as_constant() == Some(false) && trace::is_top_level() {
        trace::fail(Error::new(format!("index {index:?} is out of range for {}, of extent {extent:?}", what())));
    }
    Val::from_node(trace::check(ok.node(), || format!("index out of range for {}", what())))
}

impl View {
    /// The tensor's name, for messages.
    pub(crate) fn describe(&self) -> String {
        let name = trace::with(|builder| match &*self.root {
            Root::Global(global) => builder.kernel.buffers.get(global.buffer.index()).map(|buffer| buffer.name),
            Root::Shared(shared) => builder.kernel.shared.get(shared.id.index()).and_then(|piece| piece.name),
            Root::Registers { .. } | Root::Tmem { .. } => None,
        });
        name.map_or("the tensor".to_owned(), |name| format!("`{name}`"))
    }

    /// The modes that `coord` keeps. An index out of range fails the launch and masks the view.
    #[track_caller]
    pub(crate) fn slice(&self, coord: &Coord<Index>) -> View {
        let mut view = self.clone();
        view.move_to(&self.layout, coord);
        view.layout = or_fail(self.layout.slice(&coord.map_leaves(|index| index.map(Scaled::Plain))));
        view
    }

    #[track_caller]
    fn move_to(&mut self, mode: &ViewLayout, coord: &Coord<Index>) {
        match coord {
            Tree::Leaf(None) => {}
            Tree::Leaf(Some(index)) => {
                let ok = check_below(*index, size_of(mode), || self.describe());
                self.advance(mode, *index, ok);
            }
            Tree::Tuple(coords) if coords.len() == mode.rank() => {
                for (mode, coord) in mode.modes().iter().zip(coords) {
                    self.move_to(mode, coord);
                }
            }
            Tree::Tuple(coords) => {
                let (given, shape) = (coords.len(), mode.shape());
                trace::fail(Error::new(format!("a coordinate of {given} modes does not fit the shape {shape}")))
            }
        }
    }

    /// Moves the origin to element `index` of `mode`, and masks the view unless `ok`.
    #[track_caller]
    fn advance(&mut self, mode: &ViewLayout, mut index: Index, ok: Val<bool>) {
        let ok = Val::from_node(trace::simplified_here(ok.node()));
        self.valid &= ok;
        if self.as_global().is_none() {
            // Instructions that take no mask must still get an address inside the allocation.
            index = ok.select(index.val(), 0usize).into();
        }
        or_fail(mode.advance(&mut self.origin, &Tree::Leaf(Some(Scaled::Plain(index)))));
    }

    /// The axis of global memory that this mode alone runs along, forwards, and its step.
    fn own_axis(&self, mode: &ViewLayout) -> Option<(usize, Index)> {
        let stride = mode.as_leaf()?.stride;
        let axis = stride.axis().filter(|&axis| axis < self.limit.len() && stride.range().0 > 0)?;
        let sharing = self.layout.leaves().iter().filter(|leaf| leaf.stride.axis() == Some(axis)).count();
        (sharing == 1).then(|| (axis, *stride.value()))
    }

    /// The axis of a mode that takes every position along it, and is not gathered.
    #[track_caller]
    pub(super) fn plain_axis(&self, mode_number: usize, purpose: &str) -> (usize, &Global) {
        match self.own_axis(self.mode(mode_number)).zip(self.as_global()) {
            Some(((axis, step), global)) if step.is(1) && global.gathers[axis].is_none() => (axis, global),
            _ => trace::fail(Error::new(format!(
                "mode {mode_number} is no plain mode of global memory, so it cannot {purpose}"
            ))),
        }
    }

    /// Whether the axis's limit already masks everything past this mode's end.
    pub(super) fn ends_at_limit(&self, mode: &ViewLayout) -> bool {
        self.own_axis(mode).is_some_and(|(axis, step)| {
            let (origin, limit, extent) = (self.origin[axis], self.limit[axis], size_of(mode));
            step.is(1) && extent == remaining(origin, limit)
        })
    }

    /// Masks what lies past the first `len` elements of `mode`.
    #[track_caller]
    pub(super) fn end_at(&mut self, (axis, step): (usize, Index), len: Index) {
        self.limit[axis] = self.limit[axis].val().min((self.origin[axis] + len * step).val()).into();
    }

    /// Cuts the leading modes into tiles of `extents` and takes the tile at `coord`. A mode with no extent stays whole;
    /// one with no coordinate adds a last mode, which runs over its tiles.
    #[track_caller]
    pub(crate) fn tile(&self, extents: &[Option<Index>], coord: &[Option<Index>]) -> View {
        if extents.len() != coord.len() || extents.len() > self.layout.rank() {
            let (cut, given, shape) = (extents.len(), coord.len(), self.layout.shape());
            let cause =
                format!("a tile of {cut} modes at a coordinate of {given} cannot be cut from the shape {shape}");
            trace::fail(Error::new(cause));
        }
        let mut view = self.clone();
        let (mut modes, mut rests) = (self.layout.modes().to_vec(), Vec::new());
        for ((mode, &extent), &index) in modes.iter_mut().zip(extents).zip(coord) {
            let Some(extent) = extent else { continue };
            if extent.range().1 <= 0 {
                trace::fail(Error::new(format!("a tile cannot have the extent {extent:?}")));
            }
            let (size, is_masked) = (size_of(mode), self.ends_at_limit(mode));
            let is_ragged = !is_masked && !extent.divides(&size);
            match self.own_axis(mode) {
                Some(axis) if is_ragged => view.end_at(axis, size),
                None if is_ragged => trace::fail(
                    Error::new(format!("tiles of {extent:?} do not divide the extent {size:?} of {}", self.describe()))
                        .with_help("only a plain mode of global memory can have a ragged last tile"),
                ),
                _ => {}
            }
            let (tile, rest) = divide(mode, extent);
            match index {
                // A tile's number is checked as well wherever its position could wrap around.
                Some(index) if (is_masked || is_ragged) && index.range().1 < 1 << 48 && extent.range().1 < 1 << 15 => {
                    view.advance(&rest, index, true.into());
                }
                Some(index) => view.advance(&rest, index, index.val().lt(size_of(&rest).val())),
                None => rests.push(rest),
            }
            *mode = tile;
        }
        modes.extend(rests);
        View { layout: Tree::Tuple(modes), ..view }
    }

    /// Elements `start..start + len` of a mode, or all from `start` on, as far as the mode has them.
    #[track_caller]
    pub(crate) fn narrow(&self, mode_number: usize, start: Index, len: Option<Index>) -> View {
        let mode = self.mode(mode_number);
        let (mut view, size) = (self.clone(), size_of(mode));
        let narrowed = if let Some(axis) = self.own_axis(mode) {
            let ends_at_limit = self.ends_at_limit(mode);
            if !ends_at_limit {
                view.end_at(axis, size);
            }
            if len.is_some() && start.range().1 == i64::MAX {
                // Masking would hide the elements that such a range does have.
                let is_natural = start.val().le(i64::MAX as usize).node();
                trace::check(is_natural, || format!("a range starts before {}; see `padded`", self.describe()));
            }
            let start = if start.range().1 < 1 << 48 { start } else { start.val().min(size.val()).into() };
            view.advance(mode, start, true.into());
            // Whatever is later cut past a plain length masks itself, and an edge here would keep TMA away.
            if let Some(len) = len.filter(|len| len.to_usize().is_none_or(|len| len > u32::MAX as usize)) {
                view.end_at(axis, len.val().min(size.val()).into());
            }
            let rest = || {
                if ends_at_limit { remaining(view.origin[axis.0], view.limit[axis.0]) } else { remaining(start, size) }
            };
            // Rounding a longer extent up to whole tiles would overflow.
            let is_short = |len: Index| len.range().0 >= 0 && len.range().1 <= MAX_EXTENT as i64;
            with_extent(
                mode,
                len.map_or_else(rest, |len| if is_short(len) { len } else { len.val().min(MAX_EXTENT).into() }),
            )
        } else {
            let len = len.unwrap_or_else(|| remaining(start, size));
            let fits = len.val().le(size.val()) & start.val().le(size.val() - len.val().min(size.val()));
            let ok = Val::from_node(trace::check(fits.node(), || format!("range outside {}", self.describe())));
            let mode = or_fail(mode.coalesce());
            if mode.as_leaf().is_none() {
                let cause = format!("a range of the nested mode {mode} is no layout");
                trace::fail(Error::new(cause).with_help("cut it with `tile`"));
            }
            view.advance(&mode, start, ok);
            with_extent(&mode, len)
        };
        let mut modes = self.layout.modes().to_vec();
        modes[mode_number] = narrowed;
        View { layout: Tree::Tuple(modes), ..view }
    }

    /// The view whose element `c` is this one's element number `inner(c)`.
    #[track_caller]
    pub(crate) fn compose(&self, inner: &generic::Layout<Index>) -> View {
        let (reach, size) = (or_fail(inner.cosize()), size_of(&self.layout));
        let fits = reach.val().le(size.val());
        if fits.as_constant() == Some(false) || inner.leaves().iter().any(|leaf| leaf.stride.range().0 < 0) {
            trace::fail(Error::new(format!("the layout {inner} reaches outside the shape {}", self.layout.shape())));
        }
        let ok = Val::from_node(trace::check(fits.node(), || format!("a layout reaches outside {}", self.describe())));
        let layout = match self.layout.compose(&inner.map(|&index| Scaled::Plain(index))) {
            Ok(layout) => layout,
            Err(cause) if size.to_usize().is_none() => {
                trace::fail(Error::new(cause).with_help("cut a `tile` of constant shape first, or reshape on the host"))
            }
            Err(cause) => trace::fail(Error::new(cause)),
        };
        // One leaf may become several, which are still one mode.
        let layout = if inner.as_leaf().is_some() { Tree::Tuple(vec![layout]) } else { layout };
        View { layout, valid: self.valid & ok, ..self.clone() }
    }

    pub(crate) fn composes_with(&self, inner: &generic::Layout<Index>) -> bool {
        self.layout.compose(&inner.map(|&index| Scaled::Plain(index))).is_ok()
    }

    pub(crate) fn divides_into(&self, mode: usize, extent: Index) -> bool {
        let mode = self.mode(mode);
        mode.as_leaf().is_some() || mode.divide(&ViewLayout::strided(Scaled::Plain(extent), Leaf::constant(1))).is_ok()
    }

    /// The view whose elements along a mode are those that `indices` names.
    #[track_caller]
    pub(crate) fn gather(&self, mode_number: usize, indices: &View) -> View {
        let mode = self.mode(mode_number);
        let (axis, global) = self.plain_axis(mode_number, "gather");
        require(self.paddings().iter().all(|padding| padding.axis != axis), "a padded mode cannot gather");
        let (mut view, mut global, len) = (self.clone(), global.clone(), size_of(&indices.layout));
        view.end_at((axis, Index::Constant(1)), size_of(mode));
        global.gathers[axis] =
            Some(Gather { indices: indices.clone(), origin: view.origin[axis], limit: view.limit[axis] });
        (view.origin[axis], view.limit[axis]) = (Index::ZERO, len);
        let mut modes = self.layout.modes().to_vec();
        modes[mode_number] = with_extent(mode, len);
        View { root: Rc::new(Root::Global(global)), layout: Tree::Tuple(modes), ..view }
    }
}

/// How far `end` lies past `start`, or zero.
fn remaining(start: Index, end: Index) -> Index {
    (end.val() - start.val().min(end.val())).into()
}

pub(super) fn with_extent(leaf: &ViewLayout, extent: Index) -> ViewLayout {
    leaf.map_leaves(|leaf| Mode { extent: Scaled::Plain(extent), stride: leaf.stride })
}

/// One tile of a mode, and the mode that runs over the tiles.
#[track_caller]
fn divide(mode: &ViewLayout, extent: Index) -> (ViewLayout, ViewLayout) {
    let extent = Scaled::Plain(extent);
    match mode.as_leaf() {
        // The general division would lose the axis of a tile of one, and with it the mask.
        Some(leaf) => {
            let rest =
                ViewLayout::strided(or_fail(leaf.extent.over_ceil(&extent)), or_fail(leaf.stride.times(&extent)));
            (ViewLayout::strided(extent, leaf.stride), rest)
        }
        None => or_fail(mode.divide(&ViewLayout::strided(extent, Leaf::constant(1))).and_then(Tree::into_pair)),
    }
}
