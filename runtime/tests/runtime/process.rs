//! Other processes that compile through the global cache: this test binary again, running one test.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use warploom_runtime::{cache, nvrtc};

/// A kernel that stores `value` through a helper.
pub fn source(value: u32) -> String {
    format!(
        "static __device__ unsigned helper() {{ return {value}u; }}\n\
         extern \"C\" __global__ void store(unsigned *x) {{ *x = helper(); }}\n"
    )
}

#[test]
fn the_global_cache_returns_what_nvrtc_would() {
    let Ok(values) = env::var("TEST_VALUES") else {
        return assert_prints(&mut compiling("1 1", tempfile::tempdir().unwrap().path(), ""), "hits: 1, compiles: 1");
    };
    let sources: Vec<_> = values.split(' ').map(|value| source(value.parse().unwrap())).collect();
    let cached = sources.iter().map(|source| cache::Cache::global().compile("../store", source, "sm_90a"));
    let cached: Vec<_> = cached.collect::<Result<_, _>>().unwrap_or_else(|error| panic!("{error}"));
    let loaded = std::fs::read_to_string("/proc/self/maps").unwrap().contains("/libnvrtc.so");
    println!("{:?}, NVRTC loaded: {loaded}, from {:?}", cache::counts(), nvrtc::toolchain().unwrap().path());
    for (source, cached) in sources.iter().zip(cached) {
        assert_eq!(cached.cubin(), nvrtc::compile(source, "sm_90a").unwrap().cubin());
    }
}

/// A process that runs `test` after the shell commands in `prelude`.
pub fn running(test: &str, prelude: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{prelude}\nexec \"$@\""), "sh"]).arg(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    // The child would inherit what another test's NVRTC has made of this signal at that moment.
    // SAFETY: `signal` may be called between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
            Ok(())
        })
    };
    command
}

/// A process that compiles the kernels for `values`, in that order, through a cache in `directory`.
pub fn compiling(values: &str, directory: &Path, prelude: &str) -> Command {
    let mut command = running("process::the_global_cache_returns_what_nvrtc_would", prelude);
    command.env("TEST_VALUES", values).env("WARPLOOM_CACHE_DIR", directory);
    command
}

/// What a process printed, if it succeeded, or else its complaint.
pub fn outcome(child: Child) -> Result<String, String> {
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
pub fn assert_prints(command: &mut Command, expected: &str) {
    let printed = outcome(command.spawn().unwrap()).unwrap();
    assert!(printed.contains(expected), "expected {expected:?} in {printed}");
}
