//! Building keys and lists of candidates.

/// Rounds a size up to 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, ..., so that similar sizes share one key.
///
/// ```
/// # use warploom_runtime::tune::bucket;
/// assert_eq!([0, 5, 1000, 1024, 1025].map(bucket), [0, 6, 1024, 1024, 1536]);
/// ```
pub fn bucket(size: usize) -> usize {
    let step = 1 << size.max(2).ilog2().saturating_sub(1);
    size.checked_next_multiple_of(step).unwrap_or(usize::MAX)
}

/// Every combination of one value from each of two to five lists, the last list changing fastest.
///
/// ```
/// # use warploom_runtime::tune::combinations;
/// assert_eq!(combinations(([64, 128], [true, false])), [(64, true), (64, false), (128, true), (128, false)]);
/// ```
pub fn combinations<A: Axes>(axes: A) -> Vec<A::Point> {
    axes.points()
}

mod sealed {
    pub trait Sealed {}
}

/// A tuple of lists, for [`combinations`].
pub trait Axes: sealed::Sealed {
    /// One value from each list.
    type Point;

    #[doc(hidden)]
    fn points(self) -> Vec<Self::Point>;
}

macro_rules! axes {
    (@loops $points:ident $point:expr;) => { $points.push($point) };
    (@loops $points:ident $point:expr; $first:ident $($rest:ident)*) => {
        for $first in &$first { axes!(@loops $points $point; $($rest)*); }
    };
    ($($axis:ident $Axis:ident)*) => {
        impl<$($Axis),*> sealed::Sealed for ($($Axis,)*) {}

        impl<$($Axis: IntoIterator<Item: Clone>),*> Axes for ($($Axis,)*) {
            type Point = ($($Axis::Item,)*);

            fn points(self) -> Vec<Self::Point> {
                let (($($axis,)*), mut points) = (self, Vec::new());
                $(let $axis: Vec<_> = $axis.into_iter().collect();)*
                axes!(@loops points ($($axis.clone(),)*); $($axis)*);
                points
            }
        }
    };
}

axes!(a A b B);
axes!(a A b B c C);
axes!(a A b B c C d D);
axes!(a A b B c C d D e E);
