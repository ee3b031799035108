//! `Debug` for the handles that kernels hold.

use super::instr::{Atomic, Mbarrier, Mbarriers, TmemAllocation};
use super::{DeviceRange, Mask, SparseTensor};

/// Implements `Debug` with a type's name alone. Formatting its `Val`s in a `println!` would print them on the device.
#[doc(hidden)]
#[macro_export]
macro_rules! debug_by_name {
    ($($name:ident $(<$($parameter:ident $(: $bound:path)?),*>)?),* $(,)?) => {$(
        impl$(<$($parameter $(: $bound)?),*>)? ::core::fmt::Debug for $name$(<$($parameter),*>)? {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

debug_by_name! {
    Atomic<T>, DeviceRange<T>, Mask, Mbarrier, Mbarriers, SparseTensor<P: warploom_layout::Pointee, S, A>, TmemAllocation,
}
