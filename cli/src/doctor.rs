//! `warploom doctor`: what this machine has, and how to mend what it lacks.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use cudarc::driver::result::{self as driver, device};
use cudarc::driver::sys::CUdevice_attribute as Attribute;
use warploom::cache::Cache;
use warploom::nvrtc;

/// Report on the driver, the GPUs, NVRTC and the cache, and how to mend what is missing
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<()> {
    let mut lacking = Vec::new();
    for (part, finding) in [("driver", driver()), ("GPUs", gpus()), ("NVRTC", working_nvrtc()), ("cache", cache())] {
        let (verdict, text) = match finding {
            Ok(text) => ("ok", text),
            Err(error) => {
                lacking.push(part);
                ("missing", format!("{error:#}"))
            }
        };
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        writeln!(io::stdout(), "{part:<8}{verdict:<9}{}", lines.join(&format!("\n{:17}", "")))?;
    }
    ensure!(lacking.is_empty(), "not ready to run on a GPU ({}); the emulator needs none of these", lacking.join(", "));
    Ok(())
}

fn driver() -> Result<String> {
    const REMEDY: &str = "help: install NVIDIA's driver, 525 or later; in a container, pass the GPUs in (`--gpus all`)";
    let (major, minor) = nvrtc::driver_version().with_context(|| format!("libcuda.so.1 was not found\n{REMEDY}"))?;
    ensure!(major >= 12, "the driver runs only CUDA {major}.{minor}\n{REMEDY}");
    Ok(format!("runs CUDA {major}.{minor}"))
}

fn gpus() -> Result<String> {
    // cudarc would panic with no driver.
    ensure!(nvrtc::driver_version().is_some(), "there is no driver to ask");
    const REMEDY: &str = "help: check `nvidia-smi` and CUDA_VISIBLE_DEVICES";
    let count =
        driver::init().and_then(|()| device::get_count()).map_err(|error| anyhow::anyhow!("{error}\n{REMEDY}"))?;
    ensure!(count > 0, "the driver sees none\n{REMEDY}");
    Ok((0..count).map(describe_gpu).collect::<Result<Vec<_>>>()?.join("\n"))
}

fn describe_gpu(ordinal: i32) -> Result<String> {
    let gpu = device::get(ordinal)?;
    // SAFETY: the driver has just returned this device.
    let attribute = |attribute| unsafe { device::get_attribute(gpu, attribute) };
    // SAFETY: as above.
    let bytes = unsafe { device::total_mem(gpu) }?;
    Ok(format!(
        "{ordinal}: {}, sm_{}{}, {} SMs, {} GiB",
        device::get_name(gpu)?,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        bytes >> 30,
    ))
}

/// Describes the NVRTC in use, once it has compiled a kernel and is not too new for the driver.
pub fn working_nvrtc() -> Result<String> {
    let toolchain = nvrtc::toolchain()?;
    let (major, minor) = toolchain.version();
    let place = toolchain.path().map_or("linked in".to_owned(), |path| format!("at {}", path.display()));
    nvrtc::compile(r#"extern "C" __global__ void probe(float *x) { *x = expf(*x); }"#, "sm_80")?;
    ensure!(
        nvrtc::driver_version().is_none_or(|(newest, _)| major <= newest),
        "{major}.{minor} {place} is too new for the driver\nhelp: run `warploom setup`, or update the driver"
    );
    Ok(format!("{major}.{minor} {place}"))
}

fn cache() -> Result<String> {
    Cache::global().check_writable()?;
    Ok(crate::cache::summary()?)
}
