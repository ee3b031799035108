//! `WARPLOOM_DUMP_DIR`: the source, log and machine code of every kernel, for reading and for `nvdisasm`.

use std::path::Path;
use std::{fs, io};

use super::entry::Key;
use super::settings;
use crate::nvrtc::{self, Compiled};

pub(super) fn write(name: &str, key: impl FnOnce() -> Key, source: &str, outcome: &Result<Compiled, nvrtc::Error>) {
    let Some(directory) = settings::path_from("WARPLOOM_DUMP_DIR") else { return };
    // A name must not lead out of the directory.
    let name: String = name.chars().take(48).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
    let stem = directory.join(format!("{name}-{}", &key().to_string()[..12]));
    if let Err(error) = fs::create_dir_all(&directory).and_then(|()| write_files(&stem, source, outcome)) {
        tracing::warn!(%error, ?directory, "cannot write to WARPLOOM_DUMP_DIR");
    }
}

fn write_files(stem: &Path, source: &str, outcome: &Result<Compiled, nvrtc::Error>) -> io::Result<()> {
    fs::write(stem.with_extension("cu"), source)?;
    match outcome {
        Ok(compiled) => {
            fs::write(stem.with_extension("log"), compiled.log())?;
            fs::write(stem.with_extension("cubin"), compiled.cubin())
        }
        Err(error) => fs::write(stem.with_extension("log"), error.to_string()),
    }
}
