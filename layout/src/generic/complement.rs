//! The complement: the layout that steps through the offsets another one leaves out.

use super::{Layout, Leaf, Mode, Tree, leaf::Named, tree::Short};
use crate::error::{Result, ensure, error};

/// Removes the leaf whose stride is proven to be least. The strides are positive.
fn take_least<I: Leaf>(modes: &mut Short<Mode<I>>) -> Result<Mode<I>> {
    let at_most = |a: &I, b: &I| a.range().1 <= b.range().0 || a.divides(b);
    let least = (0..modes.len()).find(|&index| {
        modes.iter().enumerate().all(|(other, mode)| other == index || at_most(&modes[index].stride, &mode.stride))
    });
    least.map(|index| modes.remove(index)).ok_or_else(|| error!(MissingFact, "the order of its strides is not known"))
}

impl<I: Leaf> Layout<I> {
    /// The ordered layout `r` for which `(self, r)` repeats no offset, strides of 0 aside, and
    /// reaches the size of the shape `cotarget`.
    pub fn complement(&self, cotarget: &Tree<I>) -> Result<Self> {
        self.complement_in(&cotarget.leaves())
    }

    pub(super) fn complement_in(&self, cotarget: &[&I]) -> Result<Self> {
        self.gaps_and_repeats(cotarget).map_err(|error| error.context(format_args!("{self} has no complement")))
    }

    fn gaps_and_repeats(&self, cotarget: &[&I]) -> Result<Self> {
        let mut modes = self.filtered()?;
        for mode in &mut modes {
            ensure!(!mode.extent.is(0), Invalid, "it is empty");
            mode.stride = mode.stride.magnitude_and_sign()?.0;
            ensure!(mode.stride.range().0 > 0, MissingFact, "the stride {} may be 0", Named(&mode.stride));
        }
        let mut gaps = Short::new();
        let mut span = I::constant(1);
        while !modes.is_empty() {
            let Mode { extent, stride } = take_least(&mut modes)?;
            match (stride.known(), span.known()) {
                (Some(stride), Some(span)) => {
                    ensure!(
                        stride >= span,
                        NoLayout,
                        "its modes overlap or interleave: stride {stride} lies inside a span of {span}"
                    );
                }
                _ => ensure!(
                    span.divides(&stride),
                    MissingFact,
                    "{} is not known to be a multiple of {}",
                    Named(&stride),
                    Named(&span)
                ),
            }
            if !stride.same_as(&span) {
                gaps.push(Mode { extent: stride.over(&span)?, stride: span });
            }
            span = stride.times(&extent)?;
        }
        gaps.extend(repeats(span, cotarget)?);
        gaps.retain(|gap| !gap.extent.is(1));
        Ok(Self::from_leaves(gaps))
    }
}

/// The steps of `span` that cover the shape `cotarget`.
fn repeats<I: Leaf>(span: I, cotarget: &[&I]) -> Result<Short<Mode<I>>> {
    let product = |extents: &[&I]| extents.iter().try_fold(I::constant(1), |size, extent| size.times(extent));
    // Run-time extents stay apart where they can: a product would hide what divides it.
    if let [first, later @ ..] = cotarget
        && !later.is_empty()
        && cotarget.iter().any(|extent| extent.known().is_none())
    {
        let mut modes = Short::new();
        if span.divides(first) {
            modes.push(Mode { extent: first.over(&span)?, stride: span });
            let mut stride = (*first).clone();
            for &extent in later {
                modes.push(Mode { extent: extent.clone(), stride: stride.clone() });
                stride = stride.times(extent)?;
            }
            return Ok(modes);
        }
    }
    Ok([Mode { extent: product(cotarget)?.over_ceil(&span)?, stride: span }].into_iter().collect())
}
