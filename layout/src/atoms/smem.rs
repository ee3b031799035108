//! The shared-memory layouts that wgmma reads.

use crate::{
    element::DType,
    error::{Result, ensure},
    layout,
    swizzle::SwizzleMode,
    swizzled::SwizzledLayout,
};

/// Which mode of an operand, `(M or N, K)`, is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    /// K is contiguous.
    K,
    /// M or N is contiguous.
    Mn,
}

/// The smallest `(M or N, K)` tile that wgmma reads: 8 rows as wide as the swizzle.
/// [`tile_to_shape`](crate::tile_to_shape) repeats it over a whole operand.
///
/// ```
/// # use warploom_layout::{DType, Major, SwizzleMode, gmma_smem_atom};
/// let atom = gmma_smem_atom(Major::K, SwizzleMode::Bytes128, DType::BF16)?;
/// assert_eq!(atom.to_string(), "Sw<3,3,3> o 0 o (8,64):(64,1)");
/// # Ok::<(), warploom_layout::Error>(())
/// ```
pub fn gmma_smem_atom(major: Major, mode: SwizzleMode, dtype: DType) -> Result<SwizzledLayout> {
    ensure!(dtype.bits().is_power_of_two(), Invalid, "elements of {dtype} do not fill a row of 16 bytes");
    let row = mode.row_bytes() * 8 / dtype.bits() as usize;
    let atom = match major {
        Major::K => layout!((8, row):(row, 1)),
        Major::Mn => layout!((row, 8):(1, row)),
    };
    Ok(atom.swizzled(mode.for_elements(dtype)?))
}
