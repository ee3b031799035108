//! Bundles: saved, opened, damaged, and launched with no NVRTC.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::{TempDir, tempdir};
use warploom::prelude::*;
use warploom::{Bundle, Error};

#[kernel]
fn axpy(a: Val<f32>, x: In<f32>, y: InOut<f32>) {
    let i = grid(y.dim(0).div_ceil(128)) * 128 + threads(128).thread();
    if i < y.dim(0) {
        y[i] += a * x[i];
    }
}

/// `axpy` for lengths that are multiples of four, and then for any.
fn saved(name: &str, archs: &[Arch]) -> TempDir {
    let (mut bundle, folder) = (Bundle::new(), tempdir().unwrap());
    for &arch in archs {
        for len in [4, 8, 3] {
            let (x, mut y) = (Buffer::stand_in(len).unwrap(), Buffer::stand_in(len).unwrap());
            bundle.add(name, &axpy(0.0, &x, &mut y).specialize(arch).unwrap()).unwrap();
        }
    }
    bundle.save(folder.path()).unwrap();
    folder
}

/// A bundle of `axpy` as the first release wrote it.
fn first_version() -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("bundle.json"), include_str!("../fixtures/bundle-v1/bundle.json")).unwrap();
    fs::write(folder.path().join("axpy.cubin"), include_bytes!("../fixtures/bundle-v1/axpy.cubin")).unwrap();
    folder
}

fn files(folder: &Path) -> Vec<(std::ffi::OsString, Vec<u8>)> {
    let files = folder.read_dir().unwrap().map(Result::unwrap);
    let mut files: Vec<_> = files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect();
    files.sort();
    files
}

#[test]
fn a_bundle_keeps_each_specialisation_once_and_survives_a_round_trip() {
    let (first, second) = (saved("../a \"name\"", &[Arch::Sm80, Arch::Sm90]), tempdir().unwrap());
    let bundle = Bundle::open(first.path()).unwrap();
    let archs = [Arch::Sm80, Arch::Sm80, Arch::Sm90, Arch::Sm90];
    assert_eq!(bundle.kernels().collect::<Vec<_>>(), archs.map(|arch| ("../a \"name\"", arch)));
    bundle.save(second.path()).unwrap();
    assert_eq!(files(first.path()), files(second.path()));
}

#[test]
fn saving_removes_its_own_stale_cubins_and_nothing_else() {
    let (folder, new) = (saved("old", &[Arch::Sm80]), saved("new", &[Arch::Sm90]));
    let old_cubin = files(folder.path()).into_iter().find(|(name, _)| name != "bundle.json").unwrap().1;
    for place in [&folder, &new] {
        fs::write(place.path().join("copy.cubin"), &old_cubin).unwrap();
        fs::write(place.path().join("mine-sm_80-0123456789abcdef.cubin"), "mine").unwrap();
    }
    Bundle::open(new.path()).unwrap().save(folder.path()).unwrap();
    assert_eq!(files(folder.path()), files(new.path()));
}

#[test]
fn a_description_that_is_not_ours_is_never_replaced() {
    let bundle = Bundle::open(first_version().path()).unwrap();
    for json in [
        r#"{"name": "my-app", "version": "1.0"}"#,
        r#"{"version": 1}"#,
        r#"{"version": 1, "kernels": [{"name": "python3"}]}"#,
        r#"{"version": 2, "kernels": []}"#,
    ] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("bundle.json"), json).unwrap();
        let before = files(folder.path());
        assert!(bundle.save(folder.path()).unwrap_err().to_string().contains("not one that Warploom can replace"));
        assert_eq!(files(folder.path()), before);
    }
}

#[test]
fn the_first_version_still_opens() {
    let bundle = Bundle::open(first_version().path()).unwrap();
    assert_eq!(bundle.kernels().collect::<Vec<_>>(), [("axpy", Arch::Sm90)]);
    let emulator = Device::emulator(Arch::Sm90);
    // SAFETY: the bundle is the project's own.
    let refusal = unsafe { bundle.load(&emulator) }.unwrap().call("axpy").launch(&emulator).unwrap_err();
    assert!(refusal.to_string().contains("emulator"));
}

/// The second description spells each field, step and type of the format. It does not describe the cubin.
#[test]
fn all_that_the_first_version_holds_is_read_and_written_back() {
    let squeezed = |json: &str| json.split_whitespace().collect::<String>();
    for json in
        [include_str!("../fixtures/bundle-v1/bundle.json"), include_str!("../fixtures/bundle-v1/every-field.json")]
    {
        let (first, second) = (first_version(), tempdir().unwrap());
        fs::write(first.path().join("bundle.json"), json).unwrap();
        Bundle::open(first.path()).unwrap().save(second.path()).unwrap();
        let (name, cubin) = files(second.path()).into_iter().find(|(name, _)| name != "bundle.json").unwrap();
        assert_eq!(cubin, fs::read(first.path().join("axpy.cubin")).unwrap());
        let written = fs::read_to_string(second.path().join("bundle.json")).unwrap();
        assert_eq!(squeezed(&written), squeezed(&json.replace("axpy.cubin", name.to_str().unwrap())));
    }
}

#[test]
fn damage_is_named() {
    let json = fs::read_to_string(first_version().path().join("bundle.json")).unwrap();
    for (file, contents, expected) in [
        ("axpy.cubin", "cut".to_owned(), "\"axpy.cubin\" is damaged"),
        ("bundle.json", json[..json.len() / 2].to_owned(), "\"bundle.json\": it is damaged"),
        ("bundle.json", "[".repeat(100_000), "\"bundle.json\": it is damaged"),
        ("bundle.json", r#"{"version": 2, "kernels": "other"}"#.to_owned(), "its version is 2"),
        ("bundle.json", json.replace("axpy.cubin", "../axpy.cubin"), "not a file name"),
        ("bundle.json", json.replace("axpy.cubin", "gone.cubin"), "\"gone.cubin\": No such file"),
        ("bundle.json", json.replace("sm_90a", "sm_1"), "no known architecture"),
        ("bundle.json", json.replace("\"blocks\": ", "\"blocks\": 99"), "damaged in `blocks`"),
        ("bundle.json", json.replace("\"div\"", "\"select\""), "damaged in `steps`"),
        ("bundle.json", json.replace("\"div\"", "\"mul_add\""), "damaged in `steps`"),
        ("bundle.json", json.replace("\"div\"", "{\"extract\": 1}"), "damaged in `steps`"),
        ("bundle.json", json.replace("\"unit_mode\": 0", "\"unit_mode\": 1"), "damaged in `tensors`"),
    ] {
        let folder = first_version();
        fs::write(folder.path().join(file), contents).unwrap();
        let message = Bundle::open(folder.path()).unwrap_err().to_string();
        assert!(message.contains(expected), "expected {expected:?} in {message}");
    }
}

#[test]
fn a_pipe_or_an_endless_file_is_refused_at_once() {
    let folder = first_version();
    let cubin = folder.path().join("axpy.cubin");
    fs::File::create(&cubin).unwrap().set_len(1 << 40).unwrap();
    assert!(Bundle::open(folder.path()).unwrap_err().to_string().contains("over the limit of 64 MiB"));
    fs::remove_file(&cubin).unwrap();
    assert!(Command::new("mkfifo").arg(&cubin).status().unwrap().success());
    assert!(Bundle::open(folder.path()).unwrap_err().to_string().contains("not a regular file"));
}

#[test]
#[ignore = "needs a GPU"]
fn a_launch_by_name_checks_its_arguments_and_reports_failed_checks() {
    let gpu = Device::cuda(0).unwrap();
    // SAFETY: the bundle is the project's own.
    let loaded = unsafe { Bundle::open(first_version().path()).unwrap().load(&gpu) }.unwrap();
    let (x, mut y) = (gpu.upload(&[1.0f32; 300], 300).unwrap(), gpu.zeros::<f32>(300).unwrap());
    loaded.call("axpy").scalar(2.0f32).input(&x).output(&mut y).launch(&gpu).unwrap();
    assert_eq!(gpu.download(&y).unwrap(), [2.0; 300]);

    let (integers, matrix) = (gpu.zeros::<i32>(300).unwrap(), x.reshape((3, 100)).unwrap());
    let refuses = |call: warploom::BundleCall<'_>, expected: &str| {
        let message = call.launch(&gpu).unwrap_err().to_string();
        assert!(message.contains(expected), "expected {expected:?} in {message}");
    };
    refuses(loaded.call("saxpy"), "holds [\"axpy\"]");
    refuses(loaded.call("axpy").input(&x), "takes 2 tensors and 1 scalars");
    refuses(loaded.call("axpy").scalar(2.0f64).input(&x).output(&mut y), "f32, not f64");
    refuses(loaded.call("axpy").scalar(2.0f32).input(&integers).output(&mut y), "`x` needs f32, not i32");
    refuses(loaded.call("axpy").scalar(2.0f32).input(&matrix).output(&mut y), "`x` needs rank 1");
    refuses(loaded.call("axpy").scalar(2.0f32).input(&x).input(&y), "`y` needs `output`");

    loaded.call("axpy").scalar(2.0f32).input(&x.narrow(0, 0, 100).unwrap()).output(&mut y).launch(&gpu).unwrap();
    assert!(
        matches!(gpu.synchronize(), Err(Error::Check(failure)) if failure.location().unwrap().contains("bundles.rs"))
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_launch_by_name_passes_over_a_kernel_whose_requirement_fails() -> warploom::Result<()> {
    #[kernel]
    fn note_limit(y: Out<u32>, longest: usize) {
        require(y.dim(0) <= longest, "too long");
        y[0] = longest as u32;
    }
    let (gpu, mut bundle) = (Device::cuda(0)?, Bundle::new());
    for longest in [4, 8] {
        bundle.add("limit", &note_limit(&mut Buffer::stand_in(3)?, longest).specialize(gpu.arch())?)?;
    }
    // SAFETY: it has just been compiled.
    let loaded = unsafe { bundle.load(&gpu) }?;
    let limit_for = |len: usize| {
        let mut y = gpu.zeros::<u32>(len)?;
        loaded.call("limit").output(&mut y).launch(&gpu).and_then(|()| Ok(gpu.download(&y)?[0]))
    };
    assert_eq!([limit_for(4)?, limit_for(5)?], [4, 8]);
    assert!(matches!(limit_for(9), Err(Error::Requirement(_))));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn an_ordinary_call_runs_from_a_bundle_with_no_nvrtc() {
    let gpu = Device::cuda(0).unwrap();
    let Some(folder) = env::var_os("TEST_BUNDLE") else {
        let (folder, empty) = (saved("axpy", &[gpu.arch()]), tempdir().unwrap());
        let mut process = Command::new(env::current_exe().unwrap());
        process.args(["--ignored", "--exact", "bundles::an_ordinary_call_runs_from_a_bundle_with_no_nvrtc"]);
        let output = process.env("TEST_BUNDLE", folder.path()).env("WARPLOOM_NVRTC", empty.path()).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        return assert!(printed.contains("1 passed"), "{printed}");
    };
    let (x, mut y) = (gpu.upload(&[1.0; 301], 301).unwrap(), gpu.zeros(301).unwrap());
    assert!(matches!(axpy(2.0, &x, &mut y).launch(&gpu), Err(Error::Compile(_))));
    // SAFETY: the parent process has just saved it.
    let loaded = unsafe { Bundle::open(folder).unwrap().load(&gpu) }.unwrap();
    axpy(2.0, &x, &mut y).launch(&gpu).unwrap();
    loaded.call("axpy").scalar(3.0f32).input(&x).output(&mut y).launch(&gpu).unwrap();
    assert_eq!(gpu.download(&y).unwrap(), [5.0; 301]);
}
