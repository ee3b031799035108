//! The one NVRTC that a process uses: found at the first need, and loaded at the first compile.

use std::path::Path;
use std::sync::OnceLock;

use super::Error;
use super::library::Library;
use super::search::{self, Installation};

/// An NVRTC that was found.
#[derive(Debug)]
pub struct Toolchain {
    version: (u32, u32),
    origin: Origin,
}

#[derive(Debug)]
enum Origin {
    Linked(Library),
    Files(Installation, OnceLock<Library>),
}

/// The NVRTC of this process.
///
/// It is the one linked into the program if cudarc links. Otherwise it is the one in `WARPLOOM_NVRTC` if that is set,
/// or the first in the loader's path, a CUDA home, a pip or conda environment, or the [setup
/// directory](super::setup_directory), preferring one that is not too new for the driver.
pub fn toolchain() -> Result<&'static Toolchain, Error> {
    static FOUND: OnceLock<Toolchain> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(found);
    }
    let found = match Library::linked() {
        Some(library) => Toolchain { version: library.version(), origin: Origin::Linked(library) },
        None => {
            let files = search::find()?;
            Toolchain { version: files.version, origin: Origin::Files(files, OnceLock::new()) }
        }
    };
    Ok(FOUND.get_or_init(|| found))
}

impl Toolchain {
    /// The major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The library's file, unless it is linked into the program.
    pub fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Linked(_) => None,
            Origin::Files(files, _) => Some(&files.library),
        }
    }

    /// Equal for copies of one release. NVRTC does not tell its patch number, so the library's size stands for it.
    pub(crate) fn release(&self) -> String {
        let (major, minor) = self.version;
        match &self.origin {
            Origin::Linked(_) => format!("{major}.{minor}"),
            Origin::Files(files, _) => format!("{major}.{minor}+{}", files.library_bytes),
        }
    }

    pub(super) fn library(&self) -> Result<&Library, Error> {
        match &self.origin {
            Origin::Linked(library) => Ok(library),
            Origin::Files(files, loaded) => match loaded.get() {
                Some(library) => Ok(library),
                None => {
                    let failure = |reason| Error::Load { path: files.library.clone(), reason };
                    let library = Library::open(files).map_err(failure)?;
                    Ok(loaded.get_or_init(|| library))
                }
            },
        }
    }
}
