//! Which code reaches the driver, for each kind of GPU and for one that is held to another.

use warploom::prelude::*;
use warploom::{Bundle, Result, cache, tune};
use warploom_kernels::Epilogue;
use warploom_kernels::sparse::{TwoFour, two_four_gemm};

use super::{call, with_each};

#[kernel]
fn relay(x: In<u32>, y: Out<u32>, kib: usize) {
    let staged = smem::<u32>(256 * kib);
    staged[0] = x[0];
    y[0] = staged[0];
}

fn launch(device: &Device, kib: usize) -> Result<()> {
    relay(&device.zeros(4)?, &mut device.zeros(4)?, kib).launch(device)
}

fn specialized(arch: Arch, kib: usize) -> Result<warploom::Specialized> {
    relay(&Buffer::stand_in(4)?, &mut Buffer::stand_in(4)?, kib).specialize(arch)
}

fn loaded_bytes(range: std::ops::Range<usize>) -> Vec<u8> {
    range.map(|at| call("stand_in_loaded_byte", at) as u8).collect()
}

/// Whether the last module that was loaded is that architecture's code, by the second byte of its ELF flags.
fn loaded_code_for(arch: Arch) -> Result<bool> {
    Ok(loaded_bytes(49..50) == specialized(arch, 1)?.cubin()?[49..50])
}

fn requests() -> u64 {
    cache::counts().hits + cache::counts().compiles
}

#[test]
fn a_held_gpu_runs_its_own_machine_code_within_the_lesser_ones_limits() {
    with_each("GPUS", &["090"], |gpu, _| {
        let held: Device = "cuda:0:sm_86".parse()?;
        assert_eq!(held.new_stream()?.to_string(), "Stand-in (held to sm_86)");
        assert_eq!(held.held_to(Arch::Sm90)?.to_string(), gpu.to_string());
        assert!(gpu.held_to(Arch::Sm100).unwrap_err().to_string().contains("sm_90a lacks Feature::TensorMemory"));

        launch(&gpu, 120)?;
        assert!(launch(&held, 120).unwrap_err().to_string().contains("a block on sm_86 can have 101376"));
        // Each block also takes 1 KiB, of Hopper's 228 or of the lesser GPU's 100.
        for (kib, blocks) in [(99, 1), (50, 1), (49, 2), (10, 9)] {
            launch(&gpu, kib)?;
            assert_eq!(call("stand_in_launched_shared_bytes", 0), kib << 10);
            let before = requests();
            launch(&held, kib)?;
            assert_eq!(requests(), before + 1);
            assert_eq!((228 << 10) / (call("stand_in_launched_shared_bytes", 0) + 1024), blocks);
            assert!(loaded_code_for(Arch::Sm90)? && !loaded_code_for(Arch::Sm86)?);
        }
        Ok(())
    });
}

/// The stand-in's kernels write nothing, so the tuner's own comparison would settle nothing.
struct Trusted<F>(F);

impl<F: FnMut(&Device, usize) -> Result<()>> tune::Workload<usize> for Trusted<F> {
    fn run(&mut self, device: &Device, kib: usize) -> Result<()> {
        self.0(device, kib)
    }

    fn reset(&mut self, _: &Device) -> Result<()> {
        Ok(())
    }

    fn compare(&mut self, _: &Device, _: bool) -> Result<()> {
        Ok(())
    }
}

#[test]
fn hopper_compiles_the_products_of_lesser_gpus() {
    with_each("GPUS", &["090"], |gpu, _| {
        let (x, mut y) = (gpu.zeros::<f16>((64, 64))?, gpu.zeros::<f32>((64, 64))?);
        for arch in [Arch::Sm75, Arch::Sm89, Arch::Sm120] {
            let (held, before) = (gpu.held_to(arch)?.with_tuning(tune::Options::default().off()), requests());
            two_four_gemm(&held, &TwoFour::prune(&held, &x)?, &x, &mut y, Epilogue::default())?;
            assert!(requests() > before && loaded_code_for(Arch::Sm90)?, "{arch}");
        }
        Ok(())
    });
}

#[test]
fn a_held_gpu_has_tuning_records_of_its_own() {
    with_each("GPUS", &["090"], |gpu, _| {
        let folder = tempfile::tempdir().unwrap();
        let gpu = gpu.with_tuning(tune::Options::default().with_records_in(folder.path()));
        for (device, winner) in [(gpu.clone(), 120), (gpu.held_to(Arch::Sm86)?, 1)] {
            let (x, mut y) = (device.upload(&[1, 2, 3, 4], 4)?, device.zeros(4)?);
            let work = |device: &Device, kib| relay(&x, &mut y, kib).launch(device);
            assert_eq!(device.tuner("relay").run_workload((), [120, 1], &mut Trusted(work))?, winner);
        }
        assert!(["stand-in", "stand-in-as-sm-86"].iter().all(|name| folder.path().join(name).is_dir()));
        Ok(())
    });
}

#[test]
fn each_gpu_gets_its_own_code_and_a_newer_one_gets_portable_code() {
    with_each("GPUS", &["075", "087", "088", "103", "110", "121", "990"], |gpu, number| {
        launch(&gpu, 1)?;
        match number.trim_start_matches('0').parse::<Arch>() {
            Ok(arch) => assert!(gpu.arch() == arch && loaded_code_for(arch)?),
            Err(_) => assert!(gpu.arch() == Arch::Sm89 && loaded_bytes(0..2) == b"//", "PTX starts with a comment"),
        }
        Ok(())
    });
}

#[test]
fn a_bundle_serves_the_gpus_that_load_its_code() {
    with_each("GPUS", &["075", "080", "086", "087", "089", "090", "990"], |gpu, number| {
        let mut bundle = Bundle::new();
        for (name, arch, kib) in [("small", Arch::Sm80, 2), ("large", Arch::Sm80, 120), ("small", Arch::Sm86, 3)] {
            bundle.add(name, &specialized(arch, kib)?)?;
        }
        // SAFETY: it has just been compiled.
        let (loaded, before) = (unsafe { bundle.load(&gpu) }, requests());
        let (names, nearest_kib) = match number {
            "080" => (r#"["small", "large"]"#, 2),
            "086" | "089" => (r#"["small", "small"]"#, 3),
            _ => {
                assert!(loaded.unwrap_err().to_string().contains("no kernel that the GPU loads"));
                return Ok(());
            }
        };
        let loaded = loaded?;
        assert_eq!(format!("{loaded:?}"), names);
        loaded.call("small").input(&gpu.zeros::<u32>(4)?).output(&mut gpu.zeros::<u32>(4)?).launch(&gpu)?;
        assert_eq!(call("stand_in_launched_shared_bytes", 0), nearest_kib << 10);
        launch(&gpu, 2)?;
        assert!(requests() == before && loaded_code_for(Arch::Sm80)?);
        Ok(())
    });
}

#[test]
fn warming_compiles_each_kernel_once_and_loads_it() {
    with_each("GPUS", &["090"], |gpu, _| {
        gpu.warm([1, 2, 1, 3, 2], |kib| launch(&gpu, kib))?;
        assert_eq!((requests(), call("stand_in_launched_shared_bytes", 0)), (3, 0));
        (1..=3).try_for_each(|kib| launch(&gpu.frozen(), kib))?;
        assert_eq!((requests(), call("stand_in_launched_shared_bytes", 0)), (3, 3 << 10));
        Ok(())
    });
}
