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
        let gaps = self.gaps()?;
        if gaps.shortfall == 0 {
            return gaps.repeated_over(&cotarget.leaves());
        }
        let cotarget = cotarget.product()?.plus(&I::constant(gaps.shortfall))?;
        gaps.repeated_over(&[&cotarget])
    }

    /// The complement for divides and products, which needs no repeat that starts past `cotarget`.
    pub(super) fn complement_in(&self, cotarget: &[&I]) -> Result<Self> {
        self.gaps()?.repeated_over(cotarget)
    }

    fn gaps(&self) -> Result<Gaps<I>> {
        self.find_gaps().map_err(|error| error.context(format_args!("{self} has no complement")))
    }

    fn find_gaps(&self) -> Result<Gaps<I>> {
        let mut modes = self.filtered()?;
        for mode in &mut modes {
            ensure!(!mode.extent.is(0), Invalid, "it is empty");
            mode.stride = mode.stride.magnitude_and_sign()?.0;
            ensure!(mode.stride.range().0 > 0, MissingFact, "the stride {} may be 0", Named(&mode.stride));
        }
        let mut gaps = Short::new();
        let mut span = I::constant(1);
        let mut shortfall = 0;
        while !modes.is_empty() {
            let Mode { extent, stride } = take_least(&mut modes)?;
            match (stride.known(), span.known()) {
                (Some(stride), Some(span)) => {
                    ensure!(
                        stride >= span,
                        NoLayout,
                        "its modes overlap or interleave: stride {stride} lies inside a span of {span}"
                    );
                    shortfall += stride.modulo(&span)?;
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
                // A constant extent of 1 would have been dropped, and its gap with it.
                ensure!(
                    extent.range().0 > 1,
                    MissingFact,
                    "the extent {} is not known to be at least 2",
                    Named(&extent)
                );
                gaps.push(Mode { extent: stride.over(&span)?, stride: span });
            }
            span = stride.times(&extent)?;
        }
        Ok(Gaps { steps: gaps, span, shortfall })
    }
}

/// The room between the offsets of a layout.
struct Gaps<I> {
    steps: Short<Mode<I>>,
    /// Where the first copy of the layout and its gaps can start.
    span: I,
    /// How far their greatest offset is below `span - 1`, where strides do not divide each other.
    shortfall: i64,
}

impl<I: Leaf> Gaps<I> {
    /// The gaps, then the steps of `span` that cover the shape `cotarget`.
    fn repeated_over(self, cotarget: &[&I]) -> Result<Layout<I>> {
        let Self { mut steps, span, .. } = self;
        match cotarget {
            // Run-time extents stay apart where they can: a product would hide what divides it.
            [first, later @ ..] if cotarget.iter().any(|extent| extent.known().is_none()) && span.divides(first) => {
                steps.push(Mode { extent: first.over(&span)?, stride: span });
                let mut stride = I::constant(1);
                for (before, &extent) in cotarget.iter().zip(later) {
                    stride = stride.times(before)?;
                    steps.push(Mode { extent: extent.clone(), stride: stride.clone() });
                }
            }
            _ => {
                let size = cotarget.iter().try_fold(I::constant(1), |size, extent| size.times(extent))?;
                steps.push(Mode { extent: size.over_ceil(&span)?, stride: span });
            }
        }
        steps.retain(|step| !step.extent.is(1));
        Ok(Layout::from_leaves(steps))
    }
}
