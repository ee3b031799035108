//! Finds NVRTC's files without loading them: loading takes longer than everything else in a cached launch.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, iter};

use super::Error;
use super::versions::Needs;

/// Whose conventions name the files and the folders.
#[derive(Clone, Copy)]
enum System {
    Unix,
    Windows,
}

const SYSTEM: System = if cfg!(windows) { System::Windows } else { System::Unix };

/// A folder's pair of libraries.
#[derive(Debug)]
pub(super) struct Installation {
    pub library: PathBuf,
    pub builtins: PathBuf,
    pub version: (u32, u32),
    pub library_bytes: u64,
}

/// Where `warploom setup` unpacks NVIDIA's wheel. `WARPLOOM_CACHE_DIR` does not move it.
pub fn setup_directory() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("warploom/toolchain"))
}

static RUNNING_PYTHON: OnceLock<PathBuf> = OnceLock::new();

/// For an extension module, whose interpreter need not be the one in `PATH`.
pub fn search_running_python(prefix: PathBuf) {
    RUNNING_PYTHON.get_or_init(|| prefix);
}

/// The first installation that meets the needs, or else the best of the rest.
pub(super) fn find(needs: Needs) -> Result<Installation, Error> {
    let (mut tried, mut unsuitable) = (Vec::new(), Vec::new());
    for (place, folders) in places() {
        let before = tried.len();
        for folder in folders {
            for major in [13, 12] {
                match SYSTEM.inspect(&folder, major) {
                    Ok(Some(found)) if needs.are_met_by(found.version) => return Ok(found),
                    Ok(Some(found)) => unsuitable.push(found),
                    Ok(None) => {}
                    Err(lack) => tried.push(format!("{place} ({lack})")),
                }
            }
        }
        if tried.len() == before {
            tried.push(place);
        }
    }
    unsuitable.into_iter().rev().max_by_key(|found| needs.merit(found.version)).ok_or(Error::NotFound { tried })
}

/// Folders that are worked out only as the search reaches them.
type Folders = Box<dyn Iterator<Item = PathBuf>>;

/// Descriptions of places, with the folders that each stands for, in order of preference.
fn places() -> Box<dyn Iterator<Item = (String, Folders)>> {
    let variable = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let under = |label: &str, root: PathBuf| -> (String, Folders) {
        (format!("{label} {}", root.display()), Box::new(SYSTEM.library_folders(&root).into_iter()))
    };
    if let Some(path) = variable("WARPLOOM_NVRTC") {
        let path = std::path::absolute(&path).unwrap_or(path);
        let root = if path.is_file() { path.with_file_name("") } else { path };
        return Box::new(iter::once(under("WARPLOOM_NVRTC", root)));
    }
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].map(|name| (name, variable(name)));
    let running = ("the running Python in", RUNNING_PYTHON.get().cloned());
    let usual =
        [running, ("the folder", setup_directory()), ("the CUDA home", cfg!(unix).then(|| "/usr/local/cuda".into()))];
    let python = iter::once_with(|| ("the packages of Python in", python_prefix()));
    let (base, packages) = if cfg!(windows) { (dirs::data_dir(), "Python") } else { (dirs::home_dir(), ".local") };
    let user = ("the user's packages in", base.map(|base| base.join(packages)));
    let roots = named.into_iter().chain(usual).chain(python).chain([user]);
    let loader = ("the loader's path".to_owned(), loader_folders());
    Box::new(iter::once(loader).chain(roots.filter_map(move |(label, root)| Some(under(label, root?)))))
}

fn python_prefix() -> Option<PathBuf> {
    let python = if cfg!(windows) { "python.exe" } else { "python3" };
    let folder = env::split_paths(&env::var_os("PATH")?).find(|folder| folder.join(python).is_file())?;
    // Windows has it in the prefix itself, except in a virtual environment.
    if cfg!(windows) && !folder.ends_with("Scripts") { Some(folder) } else { Some(folder.parent()?.to_owned()) }
}

/// Where the dynamic loader finds NVRTC.
fn loader_folders() -> Folders {
    let variable = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };
    let mut folders: Vec<_> = env::var_os(variable).iter().flat_map(env::split_paths).collect();
    folders.retain(|folder| !folder.as_os_str().is_empty());
    Box::new(folders.into_iter().chain(system_folders()))
}

#[cfg(not(target_os = "linux"))]
fn system_folders() -> impl Iterator<Item = PathBuf> {
    iter::empty()
}

/// The loader is asked for the builtins, which are only data and load at once.
#[cfg(target_os = "linux")]
fn system_folders() -> impl Iterator<Item = PathBuf> {
    use std::ffi::{CStr, OsStr, c_void};
    use std::os::unix::ffi::OsStrExt;

    let versions = [13, 12].into_iter().flat_map(|major| (0..10).rev().map(move |minor| (major, minor)));
    // SAFETY: the library has no initialisers with preconditions. The symbol is only an address for `dladdr`, which
    // fills `info` with a path that lives while `library` does.
    versions.filter_map(|version| unsafe {
        let library = libloading::Library::new(SYSTEM.builtins(version)).ok()?;
        let address = *library.get::<*const c_void>(b"getArchBuiltins").ok()?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 {
            return None;
        }
        Path::new(OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes())).parent().map(Path::to_owned)
    })
}

impl System {
    fn library(self, major: u32) -> String {
        match self {
            System::Unix => format!("libnvrtc.so.{major}"),
            System::Windows => format!("nvrtc64_{major}0_0.dll"),
        }
    }

    fn builtins(self, (major, minor): (u32, impl Display)) -> String {
        match self {
            System::Unix => format!("libnvrtc-builtins.so.{major}.{minor}"),
            System::Windows => format!("nvrtc-builtins64_{major}{minor}.dll"),
        }
    }

    /// Where a toolkit, a conda or virtual environment, or an unpacked wheel at `root` keeps NVRTC.
    fn library_folders(self, root: &Path) -> Vec<PathBuf> {
        let (own, pythons, in_wheels): (&[_], _, _) = match self {
            System::Unix => (&["lib64", "lib"], root.join("lib"), ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"]),
            System::Windows => (
                &["bin", "bin/x64", "Library/bin", "Library/bin/x64"],
                root.to_owned(),
                ["nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin"],
            ),
        };
        let is_python = |name: &String| name == "Lib" || name.to_lowercase().starts_with("python3");
        let mut wheel_roots = vec![root.to_owned()];
        for python in file_names(&pythons).into_iter().filter(is_python) {
            wheel_roots.extend(["site-packages", "dist-packages"].map(|name| pythons.join(&python).join(name)));
        }
        let wheels = wheel_roots.into_iter().flat_map(|wheels| in_wheels.map(|folder| wheels.join(folder)));
        iter::once(root.to_owned()).chain(own.iter().map(|folder| root.join(folder))).chain(wheels).collect()
    }

    /// NVRTC of one major version in `folder`; an error if only the compiler is there.
    fn inspect(self, folder: &Path, major: u32) -> Result<Option<Installation>, String> {
        let library = folder.join(self.library(major));
        let Ok(metadata) = library.metadata() else { return Ok(None) };
        // Only the builtins' name tells the minor version.
        let pattern = self.builtins((major, '*'));
        let (start, end) = pattern.split_once('*').unwrap_or_default();
        let minor_in = |name: &String| name.strip_prefix(start)?.strip_suffix(end)?.parse::<u32>().ok();
        let minor = file_names(folder).iter().filter_map(minor_in).max();
        let version = (major, minor.ok_or_else(|| format!("{} has no {pattern} beside it", library.display()))?);
        let builtins = folder.join(self.builtins(version));
        Ok(Some(Installation { library, builtins, version, library_bytes: metadata.len() }))
    }
}

fn file_names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn windows_installations_are_found_by_their_names() {
        let (new, old) =
            (["nvrtc64_130_0.dll", "nvrtc-builtins64_130.dll"], ["nvrtc64_120_0.dll", "nvrtc-builtins64_129.dll"]);
        for (folder, files, version) in [
            ("bin/x64", new, (13, 0)),
            ("Library/bin", old, (12, 9)),
            ("nvidia/cu13/bin/x86_64", new, (13, 0)),
            ("Lib/site-packages/nvidia/cuda_nvrtc/bin", old, (12, 9)),
            ("Python312/site-packages/nvidia/cu13/bin/x86_64", new, (13, 0)),
        ] {
            let root = tempfile::tempdir().unwrap();
            let files = files.map(|name| root.path().join(folder).join(name));
            fs::create_dir_all(root.path().join(folder)).unwrap();
            files.iter().for_each(|file| fs::write(file, "").unwrap());
            let folders = System::Windows.library_folders(root.path());
            let found = folders.iter().find_map(|folder| System::Windows.inspect(folder, version.0).unwrap()).unwrap();
            assert_eq!(([found.library, found.builtins], found.version), (files, version));
        }
    }
}
