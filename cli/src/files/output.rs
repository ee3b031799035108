//! An output file that appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// A destination known to be writable, so that a mistyped path is reported before the work and not after it.
pub struct Output {
    path: PathBuf,
    /// Standard output, a pipe or a device, which is written to and never replaced.
    stream: Option<File>,
}

impl Output {
    /// `-` is standard output.
    pub fn new(path: &Path) -> Result<Self> {
        Self::open(path).with_context(|| format!("cannot write {path:?}"))
    }

    fn open(path: &Path) -> Result<Self> {
        let streamed = |stream: File| Ok(Self { path: path.into(), stream: Some(stream) });
        if path == Path::new("-") || path == Path::new("/dev/stdout") {
            return streamed(io::stdout().as_fd().try_clone_to_owned()?.into());
        }
        let is_model = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"));
        ensure!(!is_model, ".safetensors files are only read");
        let path = if path.exists() {
            // Opening it shows that it may be written, which a rename would not ask.
            let existing = File::options().append(true).open(path)?;
            let is_descriptor = ["/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
            if is_descriptor || !existing.metadata()?.is_file() {
                return streamed(existing);
            }
            // A link keeps pointing at the result.
            path.canonicalize()?
        } else {
            ensure!(!path.is_symlink(), "it is a link to a file that does not exist");
            std::path::absolute(path)?
        };
        draft_of(&path)?;
        Ok(Self { path, stream: None })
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
    let draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(path.parent().unwrap_or(path));
    // The full error names the draft, which the user has never heard of.
    let draft = draft.map_err(|error| match error.kind() {
        ErrorKind::NotFound => io::Error::other("its folder does not exist"),
        kind => kind.into(),
    })?;
    if let Ok(existing) = path.metadata() {
        draft.as_file().set_permissions(existing.permissions())?;
    }
    Ok(draft)
}
