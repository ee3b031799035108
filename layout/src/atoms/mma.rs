//! The fragments of matrix instructions.

use crate::{
    element::DType,
    error::{Result, ensure},
    generic::{Mode, Tree},
    layout,
    layout::Layout,
};

/// A matrix of `C += A * B`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// `(M, K)`.
    A,
    /// `(N, K)`.
    B,
    /// `(M, N)`.
    C,
}

impl Operand {
    /// Which of M, N and K its two modes are.
    pub const fn modes(self) -> [usize; 2] {
        match self {
            Self::A => [0, 2],
            Self::B => [1, 2],
            Self::C => [0, 1],
        }
    }
}

/// One matrix instruction: its shape and the thread-value layout of each operand.
///
/// ```
/// # use warploom_layout::{DType, MmaAtom, Operand};
/// let atom = MmaAtom::mma_sync(16, DType::F16)?;
/// assert_eq!(atom.layout(Operand::C).to_string(), "((4,8),(2,2)):((32,1),(16,8))");
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MmaAtom {
    shape: [usize; 3],
    layouts: [Layout; 3],
}

/// `(threads, values)` without the value modes of extent 1, as CuTe writes its atoms.
pub(super) fn thread_values(threads: Layout, values: &[(usize, usize)]) -> Layout {
    let kept = values.iter().filter(|&&(extent, _)| extent > 1);
    let mut modes: Vec<_> =
        kept.map(|&(extent, stride)| Mode { extent: extent as i64, stride: stride as i64 }).collect();
    let values = if modes.len() > 1 { Tree::flat(modes) } else { Tree::Leaf(modes.pop().unwrap_or_else(Mode::unit)) };
    Layout::measured(Tree::pair(threads.into_core(), values))
}

impl MmaAtom {
    /// An instruction of shape `[m, n, k]` with the thread-value layouts of A, B and C.
    pub fn new(shape: [usize; 3], a: Layout, b: Layout, c: Layout) -> Result<Self> {
        let atom = Self { shape, layouts: [a, b, c] };
        for operand in [Operand::A, Operand::B, Operand::C] {
            let layout = atom.layout(operand);
            let tile = Layout::col_major(operand.modes().map(|mode| shape[mode]));
            tile.check()?;
            ensure!(layout.rank() == 2 && layout.size() > 0, Invalid, "{layout} is not a (thread, value) layout");
            ensure!(
                layout.mode(0)?.size() == atom.threads(),
                Invalid,
                "{operand:?} and C differ in their number of threads"
            );
            let inside = layout.cosize() <= tile.size() && layout.stride().leaves().iter().all(|&stride| stride >= 0);
            ensure!(inside, Invalid, "{layout} reaches outside the tile {} of {operand:?}", tile.shape());
        }
        Ok(atom)
    }

    /// One thread's multiply-add.
    pub fn scalar() -> Self {
        Self { shape: [1; 3], layouts: [(); 3].map(|()| layout!((1, 1):(0, 0))) }
    }

    /// A warp's `mma.sync` of shape m16 n8 and `k`, with A and B of `dtype`.
    pub fn mma_sync(k: usize, dtype: DType) -> Result<Self> {
        ensure!(dtype.bits().is_power_of_two(), Invalid, "mma.sync takes {dtype} only padded to 8 bits");
        let packed = (32 / dtype.bits() as usize).max(1);
        let registers = k / (4 * packed);
        let exists =
            k.is_multiple_of(4 * packed) && (matches!(registers, 1 | 2) || (registers, dtype) == (4, DType::F64));
        ensure!(exists, Invalid, "mma.sync of {dtype} has a K of {} or {}, not {k}", 4 * packed, 8 * packed);
        let a = thread_values(layout!((4, 8):(16 * packed, 1)), &[(packed, 16), (2, 8), (registers, 64 * packed)]);
        let b = thread_values(layout!((4, 8):(8 * packed, 1)), &[(packed, 8), (registers, 32 * packed)]);
        Self::new([16, 8, k], a, b, layout!(((4, 8), (2, 2)):((32, 1), (16, 8))))
    }

    /// A warpgroup's `wgmma` of shape m64, `n` and 32 bytes of K, with A and B of `dtype` in
    /// shared memory, where every thread sees all of them.
    pub fn wgmma(n: usize, dtype: DType) -> Result<Self> {
        ensure!(matches!(dtype.bits(), 1 | 8 | 16 | 32), Invalid, "wgmma does not take {dtype}");
        ensure!(
            n.is_multiple_of(8) && (8..=256).contains(&n),
            Invalid,
            "the N of wgmma is a multiple of 8 up to 256, not {n}"
        );
        let k = 256 / dtype.bits() as usize;
        let c = layout!(((4, 8, 4), (2, 2, n / 8)):((128, 1, 16), (64, 8, 512)));
        Self::new([64, n, k], layout!((128, (64, k)):(0, (1, 64))), layout!((128, (n, k)):(0, (1, n))), c)
    }

    /// [`MmaAtom::wgmma`] with A in registers.
    pub fn wgmma_from_registers(n: usize, dtype: DType) -> Result<Self> {
        let mut atom = Self::wgmma(n, dtype)?;
        let packed = 32 / dtype.bits() as usize;
        atom.layouts[0] =
            thread_values(layout!((4, 8, 4):(64 * packed, 1, 16)), &[(packed, 64), (2, 8), (2, 256 * packed)]);
        Ok(atom)
    }

    /// `[m, n, k]`.
    pub fn shape(&self) -> [usize; 3] {
        self.shape
    }

    /// The number of threads that issue the instruction together.
    pub fn threads(&self) -> usize {
        self.layout(Operand::C).modes().next().map_or(0, |threads| threads.size())
    }

    /// `(thread, value)` to the column-major index in the operand's tile.
    pub fn layout(&self, operand: Operand) -> &Layout {
        &self.layouts[operand as usize]
    }
}
