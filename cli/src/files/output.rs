//! An output file that appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// A destination known to be writable, so that a mistyped path is reported before the work and not after it.
pub struct Output {
    path: PathBuf,
    /// A pipe or a device, which is written to and never replaced.
    stream: Option<File>,
}

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        let open = || match path.metadata() {
            Ok(existing) if !existing.is_file() => Ok(Self { path: path.into(), stream: Some(File::create(path)?) }),
            existing => {
                // A link keeps pointing at the result.
                let path = if existing.is_ok() { path.canonicalize() } else { std::path::absolute(path) }?;
                draft_of(&path).map(|_| Self { path, stream: None })
            }
        };
        open().with_context(|| format!("cannot write {path:?}"))
    }

    pub fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut buffered = BufWriter::new(file);
            contents(&mut buffered).and_then(|()| buffered.flush())
        };
        let outcome = match &self.stream {
            Some(stream) => fill(stream),
            None => draft_of(&self.path).and_then(|draft| {
                fill(draft.as_file())?;
                draft.as_file().sync_all()?;
                draft.persist(&self.path).map(drop).map_err(io::Error::from)
            }),
        };
        outcome.with_context(|| format!("cannot write {:?}", self.path))
    }
}

fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let draft = tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(path));
    // The full error names the draft, which the user has never heard of.
    draft.map_err(|error| error.kind().into())
}
