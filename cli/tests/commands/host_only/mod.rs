//! Machines that this one is not, through a stand-in for the driver that `cc` builds.

mod drivers;
mod fit;
mod runtime;
mod targets;

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{env, fs, thread};

use libloading::Library;
use tempfile::{TempDir, tempdir};
use warploom::{Device, Result};

use crate::output_of;

/// A folder with the stand-in, under both of the driver's names.
struct Driver(TempDir);

impl Driver {
    fn without(functions: &[&str]) -> Self {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("driver.c"), include_str!("driver.c")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"]).current_dir(&folder);
        output_of(cc.args(functions.iter().map(|name| format!("-D{name}=not_{name}"))));
        symlink("libcuda.so.1", folder.path().join("libcuda.so")).unwrap();
        Driver(folder)
    }

    fn whole() -> Self {
        Driver::without(&[])
    }

    /// Gives a process this driver, with `STAND_IN_` settings.
    fn under(&self, mut command: Command, settings: &[(&str, &str)]) -> Command {
        let nvrtc = warploom::nvrtc::toolchain().unwrap().path().unwrap();
        command.env("LD_LIBRARY_PATH", self.0.path()).env("WARPLOOM_NVRTC", nvrtc).env_remove("WARPLOOM_DEVICE");
        command.envs(settings.iter().map(|(name, value)| (format!("STAND_IN_{name}"), value)));
        command
    }
}

/// Runs the calling test again in a process that has the stand-in, once for each of the values of a setting.
fn with_each(setting: &str, values: &[&str], test: impl FnOnce(Device, &str) -> Result<()>) {
    if let Ok(value) = env::var(format!("STAND_IN_{setting}")) {
        return test(Device::cuda(0).unwrap(), &value).unwrap();
    }
    let driver = Driver::whole();
    for value in values {
        let mut process = Command::new(env::current_exe().unwrap());
        process.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        assert!(output_of(&mut driver.under(process, &[(setting, value)])).contains("1 passed"));
    }
}

fn call(function: &str, argument: usize) -> usize {
    // SAFETY: the stand-in is loaded, and each of its functions for tests takes and gives at most one integer.
    unsafe { Library::new("libcuda.so.1").unwrap().get::<extern "C" fn(usize) -> usize>(function).unwrap()(argument) }
}
