//! Instructions by their names in CuTe, such as `SM80_16x8x16_F32F16F16F32_TN`.

use std::str::FromStr;

use super::{CopyAtom, MmaAtom};
use crate::{
    element::DType,
    error::{Error, Result, ensure, error},
};

/// The type of A, which is the second in a run of names such as `F32E4M3E4M3F32`.
fn type_of_a(types: &str) -> Option<DType> {
    let types = types.to_ascii_lowercase().replace('s', "i");
    let leading = |text: &str| {
        DType::ALL.iter().copied().filter(|dtype| text.starts_with(dtype.name())).max_by_key(|dtype| dtype.name().len())
    };
    leading(&types[leading(&types)?.name().len()..])
}

impl FromStr for MmaAtom {
    type Err = Error;

    /// Reads CuTe's name of an `mma.sync` of shape m16 n8, or of a `wgmma`.
    fn from_str(name: &str) -> Result<Self> {
        let unknown = || {
            error!(
                Invalid,
                "unknown matrix instruction `{name}`; names look like SM80_16x8x16_F32F16F16F32_TN or SM90_64x128x16_F32F16F16_SS"
            )
        };
        let parts: Vec<_> = name.trim().split('_').collect();
        let [architecture, shape, types, options @ ..] = parts.as_slice() else { return Err(unknown()) };
        let shape: Vec<usize> = shape.split('x').map(str::parse).collect::<Result<_, _>>().map_err(|_| unknown())?;
        let dtype = type_of_a(types).ok_or_else(unknown)?;
        let atom = match (*architecture, shape.as_slice(), options) {
            ("SM75" | "SM80" | "SM89" | "SM90", &[16, 8, k], ["TN", ..]) => Self::mma_sync(k, dtype),
            ("SM90", &[64, n, _], ["SS", ..]) => Self::wgmma(n, dtype),
            ("SM90", &[64, n, _], ["RS", ..]) => Self::wgmma_from_registers(n, dtype),
            _ => Err(unknown()),
        }?;
        ensure!(atom.shape() == *shape, Invalid, "wgmma of {dtype} has a K of {}, unlike `{name}`", atom.shape()[2]);
        Ok(atom)
    }
}

impl FromStr for CopyAtom {
    type Err = Error;

    /// Reads CuTe's name of an `ldmatrix`, an `stmatrix` or a copy of tensor memory.
    fn from_str(name: &str) -> Result<Self> {
        let number = |text: &str| text.parse::<usize>().ok();
        let atom = || match *name.trim().split('_').collect::<Vec<_>>() {
            [_, registers, instruction @ ("LDSM" | "STSM"), order] => {
                let (matrices, transposed) = match (registers.split_once('x')?, order) {
                    (("U32", count), "N") => (number(count)?, false),
                    (("U16", count), "T") => (number(count).filter(|count| count % 2 == 0)? / 2, true),
                    _ => return None,
                };
                Some(if instruction == "LDSM" { Self::ldmatrix } else { Self::stmatrix }(matrices, transposed))
            }
            ["SM100", "TMEM", instruction @ ("LOAD" | "STORE"), shape] => {
                let (lanes, rest) = shape.strip_suffix('x')?.split_once("dp")?;
                let (bits, repeats) = rest.split_once('b')?;
                let build = if instruction == "LOAD" { Self::tmem_load } else { Self::tmem_store };
                Some(build(number(lanes)?, number(bits)?, number(repeats)?))
            }
            _ => None,
        };
        atom().ok_or_else(|| {
            error!(
                Invalid,
                "unknown copy instruction `{name}`; names look like SM75_U32x4_LDSM_N or SM100_TMEM_LOAD_32dp32b8x"
            )
        })?
    }
}
