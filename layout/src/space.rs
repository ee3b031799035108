//! The memory spaces of a GPU, as types.

use std::{fmt::Debug, hash::Hash};

use crate::sealed::Sealed;

/// A memory space: [`Gmem`], [`Smem`], [`Rmem`] or [`Tmem`].
pub trait Space: Sealed + Copy + Debug + Default + Eq + Hash + Send + Sync + 'static {
    /// The name CuTe prints, such as `gmem`.
    const NAME: &'static str;
}

macro_rules! spaces {
    ($($space:ident $name:literal $doc:literal;)*) => {$(
        #[doc = $doc]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $space;

        impl Sealed for $space {}

        impl Space for $space {
            const NAME: &'static str = $name;
        }
    )*};
}

spaces! {
    Gmem "gmem" "Global memory, which every thread can reach.";
    Smem "smem" "The shared memory of a block.";
    Rmem "rmem" "The registers of a thread.";
    Tmem "tmem" "Blackwell's tensor memory, which only instructions can read and write.";
}
