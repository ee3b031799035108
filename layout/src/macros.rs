//! `layout!`: CuTe's notation in Rust source.

/// A [`Layout`](crate::Layout) in CuTe's notation, with any integer expression at a leaf.
///
/// As in the notation, `(4)` is a tuple of one. Without a stride, the layout is column-major.
///
/// ```
/// # use warploom_layout::layout;
/// let rows = 16usize;
/// assert_eq!(layout!((rows, (2, 4)):(1, (rows + 1, -64))).to_string(), "(16,(2,4)):(1,(17,-64))");
/// assert_eq!(layout!((rows, 2)).to_string(), "(16,2):(1,16)");
/// ```
///
/// A shape and a stride that are nested differently do not compile:
///
/// ```compile_fail,E0080
/// warploom_layout::layout!((2, 3):(1, (2, 4)));
/// ```
#[macro_export]
macro_rules! layout {
    ($shape:tt : $($stride:tt)+) => {{
        const _: () = assert!(
            $crate::layout!(@tree form $shape).eq_ignore_ascii_case($crate::layout!(@tree form $($stride)+)),
            "the shape and the stride are nested differently",
        );
        $crate::Layout::literal($crate::layout!(@tree value $shape), $crate::layout!(@tree value $($stride)+))
    }};
    (@tree $as:ident ($($modes:tt)*)) => { $crate::layout!(@modes $as [] $($modes)*) };
    (@tree form $leaf:expr) => { "." };
    (@tree value $leaf:expr) => { $crate::IntTuple::from($leaf) };
    (@modes form [$($done:tt)*]) => { concat!("(", $($crate::layout!(@tree form $done),)* ")") };
    (@modes value [$($done:tt)*]) => { $crate::IntTuple::from([$($crate::layout!(@tree value $done)),*]) };
    (@modes $as:ident [$($done:tt)*] ($($inner:tt)*) $(, $($rest:tt)*)?) => {
        $crate::layout!(@modes $as [$($done)* ($($inner)*)] $($($rest)*)?)
    };
    (@modes $as:ident [$($done:tt)*] $leaf:expr $(, $($rest:tt)*)?) => {
        $crate::layout!(@modes $as [$($done)* $leaf] $($($rest)*)?)
    };
    ($shape:tt) => { $crate::Layout::col_major($crate::layout!(@tree value $shape)) };
}
