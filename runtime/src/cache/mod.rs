//! Compiled kernels on disk, so that only the first process to need one waits for NVRTC.
//!
//! The key is a hash of the source, the options, the architecture and NVRTC's release, so an entry cannot go stale.
//! The lines of the Rust source are no part of it, and are written into the machine code on its way out.
//! Any number of processes may share a directory. Trouble with it only costs speed: a damaged entry is a miss, and a
//! failed write is logged through `tracing`.
//!
//! ```
//! # use warploom_runtime::cache;
//! let counts = cache::counts();
//! println!("{} hits and {} compiles, in {:?}", counts.hits, counts.compiles, cache::directory());
//! ```

mod dump;
mod entry;
mod lines;
mod settings;
mod store;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use crate::nvrtc::{self, Compiled};
use entry::Key;
use lines::Lines;
pub use settings::directory;
pub(crate) use settings::path_from;
use store::Store;
pub use store::{Error, Usage};

/// The hits and compiles of this process so far.
pub fn counts() -> Counts {
    Cache::global().counts()
}

/// How a cache has answered in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Requests answered from disk.
    pub hits: u64,
    /// Requests that ran NVRTC.
    pub compiles: u64,
}

type Outcome = OnceLock<Result<Compiled, nvrtc::Error>>;

/// A directory of compiled kernels.
#[derive(Debug)]
pub struct Cache {
    /// `None` for a user with no directory of their own.
    store: Option<Store>,
    limit_bytes: u64,
    in_flight: Mutex<HashMap<Key, Arc<Outcome>>>,
    hits: AtomicU64,
    compiles: AtomicU64,
}

impl Cache {
    /// The cache that launches use: in [`directory`], limited to `WARPLOOM_CACHE_LIMIT_MB`.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<Cache> =
            LazyLock::new(|| Cache::new(directory().as_deref()).with_limit(settings::limit_bytes()));
        &GLOBAL
    }

    /// A cache under `directory`, which is made at the first write, with a limit of 1 GiB.
    #[doc(hidden)]
    pub fn at(directory: impl AsRef<Path>) -> Self {
        Self::new(Some(directory.as_ref()))
    }

    fn new(directory: Option<&Path>) -> Self {
        Self {
            store: directory.map(|directory| Store::new(directory.join("kernels"))),
            limit_bytes: settings::DEFAULT_LIMIT_BYTES,
            in_flight: Mutex::default(),
            hits: AtomicU64::new(0),
            compiles: AtomicU64::new(0),
        }
    }

    /// Sets the size above which the least recently used entries are removed.
    #[doc(hidden)]
    pub fn with_limit(self, bytes: u64) -> Self {
        Self { limit_bytes: bytes, ..self }
    }

    /// The stored result of [`nvrtc::compile`], compiling and storing it on a miss.
    ///
    /// Threads that ask for the same code at once share one compile. `name` labels the `tracing` span and the files in
    /// `WARPLOOM_DUMP_DIR`, and is no part of the key.
    #[doc(hidden)]
    pub fn compile(&self, name: &str, source: &str, arch: &str) -> Result<Compiled, nvrtc::Error> {
        let _span = tracing::info_span!("compile", kernel = name, arch).entered();
        let toolchain = nvrtc::toolchain_named(arch)?;
        let compile = |source: &str| self.compile_once(Key::new(source, arch, toolchain), source, arch);
        // An error must name the true lines, so what fails is compiled again as it is.
        let outcome =
            through_stand_in_lines(source, arch, |text| compile(text).ok()).map_or_else(|| compile(source), Ok);
        dump::write(name, || Key::new(source, arch, toolchain), source, &outcome);
        outcome
    }

    fn compile_once(&self, key: Key, source: &str, arch: &str) -> Result<Compiled, nvrtc::Error> {
        let in_flight = || self.in_flight.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = Arc::clone(in_flight().entry(key).or_default());
        let outcome = shared.get_or_init(|| {
            let outcome = self.read(key).map_or_else(|| self.compile_and_write(key, source, arch), Ok);
            in_flight().remove(&key);
            outcome
        });
        outcome.clone()
    }

    /// The stored code, if there is any. This never compiles, and does not load NVRTC.
    #[doc(hidden)]
    pub fn lookup(&self, source: &str, arch: &str) -> Result<Option<Compiled>, nvrtc::Error> {
        let toolchain = nvrtc::toolchain_named(arch)?;
        let read = |source: &str| self.read(Key::new(source, arch, toolchain));
        Ok(through_stand_in_lines(source, arch, read).or_else(|| read(source)))
    }

    fn read(&self, key: Key) -> Option<Compiled> {
        let compiled = self.store.as_ref()?.read(key)?;
        self.hits.fetch_add(1, Relaxed);
        tracing::debug!(%key, "cache hit");
        Some(compiled)
    }

    fn compile_and_write(&self, key: Key, source: &str, arch: &str) -> Result<Compiled, nvrtc::Error> {
        self.compiles.fetch_add(1, Relaxed);
        let compiled = nvrtc::compile(source, arch)?;
        let report = compiled.report();
        if report.spills() || !report.warnings.is_empty() {
            tracing::warn!(%report, "the kernel may be slower than it could be");
        }
        if let Some(Err(error)) = self.store.as_ref().map(|store| store.write(key, &compiled, self.limit_bytes)) {
            tracing::warn!(%error, "the kernel is not cached, and the next process will compile it again");
        }
        Ok(compiled)
    }

    /// The hits and compiles so far.
    #[doc(hidden)]
    pub fn counts(&self) -> Counts {
        Counts { hits: self.hits.load(Relaxed), compiles: self.compiles.load(Relaxed) }
    }

    /// The folder of the entries; `None` if the user has no cache directory.
    pub fn folder(&self) -> Option<PathBuf> {
        self.store.as_ref().map(|store| store.folder().to_owned())
    }

    /// The size above which entries are removed.
    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    /// What is stored now.
    pub fn usage(&self) -> Result<Usage, Error> {
        self.store.as_ref().map_or(Ok(Usage::default()), Store::usage)
    }

    /// Whether a new entry could be stored, and if not, why.
    #[doc(hidden)]
    pub fn check_writable(&self) -> Result<(), Error> {
        self.store.as_ref().ok_or(Error::NoDirectory)?.check_writable()
    }

    /// Removes every entry, and no other file. Returns what was removed.
    pub fn clear(&self) -> Result<Usage, Error> {
        self.store.as_ref().map_or(Ok(Usage::default()), Store::clear)
    }
}

/// What `get` gives for the source with stand-ins for its lines, with the true ones put back. PTX is left as it is.
fn through_stand_in_lines(source: &str, arch: &str, get: impl FnOnce(&str) -> Option<Compiled>) -> Option<Compiled> {
    let (text, lines) = arch.starts_with("sm_").then(|| Lines::take_from(source))??;
    let compiled = get(&text)?;
    Some(Compiled::new(&lines.restored_in(compiled.cubin())?, None, compiled.log()))
}
