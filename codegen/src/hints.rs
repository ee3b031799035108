//! What a caller may tell the planner of a tile program.

/// Choices that override a tile program's plan. They change its speed and the order of its sums, and nothing else, but
/// for [`Hints::fast_accumulation`]. One that the program or the target cannot honour is an error.
///
/// ```
/// # use warploom_codegen::Hints;
/// assert_eq!(Hints::new().warps(8).stages(3).to_string(), "8 warps, 3 stages");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Hints {
    #[doc(hidden)]
    pub warps: Option<usize>,
    #[doc(hidden)]
    pub stages: Option<usize>,
    #[doc(hidden)]
    pub cluster: Option<usize>,
    #[doc(hidden)]
    pub splits: Option<usize>,
    #[doc(hidden)]
    pub band_rows: Option<usize>,
    #[doc(hidden)]
    pub portable: bool,
    #[doc(hidden)]
    pub fast_accumulation: bool,
    #[doc(hidden)]
    pub tensor_memory: bool,
}

impl Hints {
    /// Leaves every choice to the planner.
    pub const fn new() -> Self {
        Hints {
            warps: None,
            stages: None,
            cluster: None,
            splits: None,
            band_rows: None,
            portable: false,
            fast_accumulation: false,
            tensor_memory: false,
        }
    }

    /// The hints that are worth a search, for `autotune`: none, and then a few of each kind. Those that a program cannot
    /// take are dropped there like any candidate that does not build.
    pub fn candidates() -> impl Iterator<Item = Self> + Clone {
        let none = Hints::new();
        [
            none,
            none.cluster(2),
            none.warps(4),
            none.warps(8),
            none.stages(2),
            none.stages(3),
            none.splits(8),
            none.portable(),
        ]
        .into_iter()
    }

    /// How many warps hold the tiles: 1 to 28. Those that only load come on top.
    pub const fn warps(self, count: usize) -> Self {
        Hints { warps: Some(count), ..self }
    }

    /// How many iterations of a loop have their loads in shared memory at once: 1 to 16.
    pub const fn stages(self, count: usize) -> Self {
        Hints { stages: Some(count), ..self }
    }

    /// How many blocks share their loads by multicast: 1 to 8.
    pub const fn cluster(self, blocks: usize) -> Self {
        Hints { cluster: Some(blocks), ..self }
    }

    /// Cuts the sum of each tile in the last wave of `tiles_of` among up to this many blocks that would otherwise idle.
    /// The shares are added in order, so every run gives the same bits.
    pub const fn splits(self, count: usize) -> Self {
        Hints { splits: Some(count), ..self }
    }

    /// How many rows of `tiles_of` the blocks walk down before they move across.
    pub const fn band_rows(self, count: usize) -> Self {
        Hints { band_rows: Some(count), ..self }
    }

    /// Keeps to `cp.async` and `mma.sync`, as on targets that have nothing else.
    pub const fn portable(self) -> Self {
        Hints { portable: true, ..self }
    }

    /// Lets the tensor cores keep adding fp8 products to one sum. Hopper's keep only about 14 bits of it, so otherwise
    /// each `dot` starts from zero and is added in f32.
    pub const fn fast_accumulation(self) -> Self {
        Hints { fast_accumulation: true, ..self }
    }

    /// Multiplies with `tcgen05`, in tensor memory. That code has run on the emulator alone.
    pub const fn tensor_memory(self) -> Self {
        Hints { tensor_memory: true, ..self }
    }

    /// With those of `other` where these give none.
    pub(crate) fn or(self, other: Hints) -> Self {
        Hints {
            warps: self.warps.or(other.warps),
            stages: self.stages.or(other.stages),
            cluster: self.cluster.or(other.cluster),
            splits: self.splits.or(other.splits),
            band_rows: self.band_rows.or(other.band_rows),
            portable: self.portable || other.portable,
            fast_accumulation: self.fast_accumulation || other.fast_accumulation,
            tensor_memory: self.tensor_memory || other.tensor_memory,
        }
    }
}

impl std::fmt::Display for Hints {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let given = [
            self.warps.map(|count| format!("{count} warps")),
            self.stages.map(|count| format!("{count} stages")),
            self.cluster.map(|blocks| format!("clusters of {blocks}")),
            self.splits.map(|count| format!("{count} splits")),
            self.band_rows.map(|count| format!("bands of {count}")),
            self.portable.then(|| "portable".to_owned()),
            self.fast_accumulation.then(|| "fast accumulation".to_owned()),
            self.tensor_memory.then(|| "tensor memory".to_owned()),
        ];
        let given: Vec<_> = given.into_iter().flatten().collect();
        f.pad(&if given.is_empty() { "no hints".to_owned() } else { given.join(", ") })
    }
}

/// The tuner names a candidate by this, so it leaves out what is not given.
impl std::fmt::Debug for Hints {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Hints({self})")
    }
}
