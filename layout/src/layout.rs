//! The layout: a function from coordinates to offsets, written `shape:stride`.

use std::fmt;

use crate::{
    error::{Error, Result, ensure, error},
    generic::{self, Mode, Tree},
    tuple::IntTuple,
};

/// How deeply the tuples of a layout, and the brackets of its notation, may be nested.
pub const MAX_DEPTH: usize = 64;

/// The most leaves and tuples that a layout may have.
pub const MAX_MODES: usize = 4096;

/// A function from the coordinates of a shape to offsets: each digit times its stride, added up.
///
/// ```
/// # use warploom_layout::{Layout, layout};
/// let blocks = layout!(((2, 2), 4):((1, 8), 2));
/// assert_eq!(blocks.eval((3, 1))?, 11);
/// assert_eq!(blocks.eval(7)?, 11); // a 1-D index runs through the leftmost mode first
/// assert_eq!(Layout::row_major((4, 8)).to_string(), "(4,8):(8,1)");
/// # Ok::<(), warploom_layout::Error>(())
/// ```
///
/// The constructors that return no `Result` never panic. If they are given a negative extent or
/// sizes that overflow, [`Layout::check`] and every operation on the layout report it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Layout {
    core: generic::Layout<i64>,
    measures: Result<Measures>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Measures {
    size: usize,
    cosize: usize,
}

/// Checks the limits and the extents, and that no size or offset overflows.
pub(crate) fn measure(layout: &generic::Layout<i64>) -> Result<Measures> {
    struct Totals {
        modes: usize,
        size: i64,
        reach: i64,
        empty: bool,
    }
    fn add(layout: &generic::Layout<i64>, depth: usize, totals: &mut Totals) -> Result<()> {
        ensure!(depth <= MAX_DEPTH, Limit, "a layout may be nested at most {MAX_DEPTH} deep");
        totals.modes += layout.rank();
        ensure!(totals.modes <= MAX_MODES, Limit, "a layout may have at most {MAX_MODES} modes");
        for mode in layout.modes() {
            let &Tree::Leaf(Mode { extent, stride }) = mode else {
                add(mode, depth + 1, totals)?;
                continue;
            };
            ensure!(extent >= 0, Invalid, "the extent {extent} is negative");
            totals.empty |= extent == 0;
            totals.size = totals.size.saturating_mul(extent.max(1));
            totals.reach = totals.reach.saturating_add((extent.max(1) - 1).saturating_mul(stride.saturating_abs()));
        }
        Ok(())
    }
    let mut totals = Totals { modes: 0, size: 1, reach: 0, empty: false };
    add(layout, 1, &mut totals)?;
    let fit = |value: i64| usize::try_from(value).ok().filter(|_| value < i64::MAX);
    let size = fit(totals.size).ok_or_else(|| error!(Overflow, "the size of {} overflows 63 bits", layout.shape()))?;
    let reach = fit(totals.reach).ok_or_else(|| error!(Overflow, "the offsets of {layout} overflow 63 bits"))?;
    Ok(if totals.empty { Measures { size: 0, cosize: 0 } } else { Measures { size, cosize: reach + 1 } })
}

impl Layout {
    /// `shape:stride`. The two must be nested alike.
    pub fn new(shape: impl Into<IntTuple>, stride: impl Into<IntTuple>) -> Result<Self> {
        generic::Layout::new(&shape.into().0, &stride.into().0)?.try_into()
    }

    /// The compact layout whose rightmost leaf runs fastest. As in CuTe, an extent of 1 has stride 0.
    pub fn row_major(shape: impl Into<IntTuple>) -> Self {
        let shape = shape.into().0;
        Self::deferring(&shape, generic::Layout::row_major(&shape))
    }

    /// The compact layout whose leftmost leaf runs fastest, which is CuTe's default.
    pub fn col_major(shape: impl Into<IntTuple>) -> Self {
        let shape = shape.into().0;
        Self::deferring(&shape, generic::Layout::col_major(&shape))
    }

    /// The compact layout whose modes run faster the lower their number in `order` is.
    pub fn ordered(shape: impl Into<IntTuple>, order: &[usize]) -> Result<Self> {
        generic::Layout::ordered(&shape.into().0, order)?.try_into()
    }

    /// The layout with these modes: CuTe's `make_layout(a, b, ..)`.
    pub fn from_modes(modes: impl IntoIterator<Item = Layout>) -> Result<Self> {
        let modes = modes.into_iter().map(|mode| mode.measures.map(|_| mode.core));
        Tree::Tuple(modes.collect::<Result<_>>()?).try_into()
    }

    /// What `layout!` expands to.
    #[doc(hidden)]
    pub fn literal(shape: IntTuple, stride: IntTuple) -> Self {
        Self::deferring(&shape.0, generic::Layout::new(&shape.0, &stride.0))
    }

    fn deferring(shape: &Tree<i64>, core: Result<generic::Layout<i64>>) -> Self {
        match core {
            Ok(core) => Self::measured(core),
            Err(error) => {
                let core = shape.map_leaves(|&extent| Mode { extent, stride: 0 });
                Self { measures: measure(&core).and(Err(error)), core }
            }
        }
    }

    pub(crate) fn measured(core: generic::Layout<i64>) -> Self {
        Self { measures: measure(&core), core }
    }

    /// Reports what was wrong with the arguments of a constructor that returns no `Result`.
    pub fn check(&self) -> Result<()> {
        self.as_generic().map(drop)
    }

    /// The extents.
    pub fn shape(&self) -> IntTuple {
        IntTuple(self.core.shape())
    }

    /// The strides.
    pub fn stride(&self) -> IntTuple {
        IntTuple(self.core.stride())
    }

    /// The number of coordinates; `usize::MAX` if [`Layout::check`] fails.
    pub fn size(&self) -> usize {
        self.measures.as_ref().map_or(usize::MAX, |measures| measures.size)
    }

    /// The number of offsets from the least to the greatest; `usize::MAX` if [`Layout::check`] fails.
    pub fn cosize(&self) -> usize {
        self.measures.as_ref().map_or(usize::MAX, |measures| measures.cosize)
    }

    /// The number of top-level modes.
    pub fn rank(&self) -> usize {
        self.core.rank()
    }

    /// How deeply the shape is nested; 0 for `4:1`.
    pub fn depth(&self) -> usize {
        self.core.depth()
    }

    /// One top-level mode.
    pub fn mode(&self, index: usize) -> Result<Self> {
        self.as_generic()?.mode(index)?.clone().try_into()
    }

    /// The top-level modes.
    pub fn modes(&self) -> impl ExactSizeIterator<Item = Layout> + DoubleEndedIterator {
        self.core
            .modes()
            .iter()
            .map(|mode| Self { core: mode.clone(), measures: self.check().and_then(|()| measure(mode)) })
    }

    /// The offset of a 1-D index, or of a coordinate with an index for each mode at any depth.
    ///
    /// As in CuTe, the last leaf of a mode keeps counting past its extent, and `-i` gives the
    /// negative of what `i` gives.
    pub fn eval(&self, coord: impl Into<IntTuple>) -> Result<i64> {
        let core = self.as_generic()?;
        ensure!(self.size() > 0, OutOfRange, "{self} is empty, so it has no coordinates");
        match coord.into().0 {
            Tree::Leaf(index) => core.at(&index),
            coord => core.eval(&coord),
        }
    }

    /// The offsets of the indices `0..size`.
    pub fn offsets(&self) -> Result<impl ExactSizeIterator<Item = i64> + DoubleEndedIterator + Clone + use<>> {
        let leaves: Vec<_> = self.as_generic()?.coalesce()?.leaves().into_iter().copied().collect();
        Ok((0..self.size()).map(move |index| {
            let digits =
                |(rest, offset), leaf: &Mode<i64>| (rest / leaf.extent, offset + rest % leaf.extent * leaf.stride);
            leaves.iter().fold((index as i64, 0), digits).1
        }))
    }

    /// The layout, if [`Layout::check`] passes.
    #[doc(hidden)]
    pub fn as_generic(&self) -> Result<&generic::Layout<i64>> {
        self.measures.as_ref().map(|_| &self.core).map_err(Error::clone)
    }

    pub(crate) fn into_core(self) -> generic::Layout<i64> {
        self.core
    }
}

#[doc(hidden)]
impl TryFrom<generic::Layout<i64>> for Layout {
    type Error = Error;

    fn try_from(core: generic::Layout<i64>) -> Result<Self> {
        Ok(Self { measures: Ok(measure(&core)?), core })
    }
}

impl From<&Layout> for Layout {
    fn from(layout: &Layout) -> Self {
        layout.clone()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.core.to_string())
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
