//! The ways to write a shape, a list of strides or an order of modes.

mod sealed {
    pub trait Sealed {}
}

/// One number for each mode: `5`, `(2, 3)`, `[2, 3, 4]` or a slice.
pub trait Extents: sealed::Sealed {
    #[doc(hidden)]
    fn numbers(&self) -> impl AsRef<[usize]>;
}

macro_rules! extents {
    ($($([$($generics:tt)*])? for $ty:ty, |$value:pat_param| $numbers:expr;)*) => {$(
        impl<$($($generics)*)?> sealed::Sealed for $ty {}

        impl<$($($generics)*)?> Extents for $ty {
            fn numbers(&self) -> impl AsRef<[usize]> {
                let $value = self;
                $numbers
            }
        }
    )*};
}

extents! {
    for (), |()| [0; 0];
    for usize, |&a| [a];
    for (usize,), |&(a,)| [a];
    for (usize, usize), |&(a, b)| [a, b];
    for (usize, usize, usize), |&(a, b, c)| [a, b, c];
    for (usize, usize, usize, usize), |&(a, b, c, d)| [a, b, c, d];
    for (usize, usize, usize, usize, usize), |&(a, b, c, d, e)| [a, b, c, d, e];
    for (usize, usize, usize, usize, usize, usize), |&(a, b, c, d, e, f)| [a, b, c, d, e, f];
    [const N: usize] for [usize; N], |array| array;
    for [usize], |slice| slice;
    for Vec<usize>, |list| list;
    [E: Extents + ?Sized] for &E, |&inner| inner.numbers();
}
