//! The dense GEMMs.

use anyhow::{Context, Result, ensure};
use warploom::Specialized;
use warploom::prelude::*;
use warploom_kernels::raw::{FusionArgs, hopper_gemm, multistage_gemm, tmem_gemm};
use warploom_kernels::{Engine, Gemm, GemmConfig};

use super::{Request, Shipped};
use crate::choices::{sizes, with_precision};
use crate::operand::oriented;

pub const GEMM: Shipped = Shipped {
    name: "gemm",
    about: "d = a·b on the tensor cores: with wgmma on Hopper, and mma.sync elsewhere",
    specialize: |request, arch| with_precision!(request.dtype(), T => specialize::<T>(request, arch, None)),
    exercise: |request, device, size| with_precision!(request.dtype(), T => exercise::<T>(request, device, size, None)),
};

/// The GEMM of the 16-bit types with one engine.
macro_rules! with_engine {
    ($name:literal, $about:literal, $engine:ident) => {
        Shipped {
            name: $name,
            about: $about,
            specialize: |request, arch| {
                with_precision!(request.dtype(), T => specialize::<T>(request, arch, Some(Engine::$engine)))
            },
            exercise: |request, device, size| {
                with_precision!(request.dtype(), T => exercise::<T>(request, device, size, Some(Engine::$engine)))
            },
        }
    };
}

pub const MMA_SYNC: Shipped = with_engine!("gemm-mma-sync", "gemm with mma.sync, on Hopper too", MmaSync);
pub const TMEM: Shipped =
    with_engine!("gemm-tmem", "gemm in the tensor memory of sm_100a; not yet run on hardware", TensorMemory);

pub const F32: Shipped = Shipped {
    name: "gemm-f32",
    about: "gemm in exact f32, on the CUDA cores",
    specialize: |request, arch| specialize::<f32>(request, arch, None),
    exercise: |request, device, size| exercise::<f32>(request, device, size, None),
};

/// Sizes stay run-time values; these only stand for large matrices with aligned rows.
fn stand_in<T: Element>() -> Result<Buffer<T>> {
    Ok(Buffer::stand_in((4096, 4096))?)
}

/// The engine, and its config for large matrices with the request's changes.
fn choose<T: Element>(request: &Request, arch: Arch, engine: Option<Engine>) -> Result<(Engine, GemmConfig)> {
    let tile = request.tile.as_deref().map(sizes).transpose().context("gemm's --tile is MxNxK")?;
    let (engine, operand) = (engine.unwrap_or(Engine::default_for(arch, T::DTYPE)), stand_in::<T>()?);
    ensure!(T::DTYPE.bits() == 16 || request.dtype.is_none(), "{} has no --dtype", request.name());
    let best =
        Gemm::new(&operand, &operand, &mut stand_in::<T>()?).engine(engine).candidates(&Device::emulator(arch))?;
    let usual = best.first().copied().filter(|_| engine != Engine::Wgmma).unwrap_or_default();
    Ok((engine, request.config(tile).changing(usual)))
}

fn specialize<T: Element>(request: &Request, arch: Arch, engine: Option<Engine>) -> Result<Vec<Specialized>> {
    let ((engine, config), operand, mut d) = (choose::<T>(request, arch, engine)?, stand_in::<T>()?, stand_in::<T>()?);
    let specialize = |(a_column_major, b_column_major)| {
        let (a, b, fusion) =
            (oriented(&operand, a_column_major), oriented(&operand, b_column_major), FusionArgs::default());
        Ok(match engine {
            Engine::Wgmma => hopper_gemm(&a, &b, &mut d, fusion, config).specialize(arch),
            Engine::TensorMemory => tmem_gemm(&a, &b, &mut d, fusion, config).specialize(arch),
            _ => multistage_gemm(&a, &b, &mut d, fusion, config).specialize(arch),
        }?)
    };
    [(false, true), (false, false), (true, true), (true, false)].into_iter().map(specialize).collect()
}

fn exercise<T: Element>(request: &Request, device: &Device, size: Option<&str>, engine: Option<Engine>) -> Result<()> {
    let [m, n, k] = size.map_or(Ok([520, 520, 520]), sizes).context("gemm's --size is MxNxK")?;
    let (engine, config) = choose::<T>(request, device.arch(), engine)?;
    let (a, b, mut d) = (device.zeros::<T>((m, k))?, device.zeros::<T>((n, k))?, device.zeros::<T>((m, n))?);
    Ok(Gemm::new(&a, &b.transposed(), &mut d).engine(engine).config(config).launch(device)?)
}
