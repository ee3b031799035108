//! An output file that appears whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use super::Format;
use crate::interrupt;

/// A destination known to be writable, so that a mistyped path is reported before the work and not after it.
pub struct Output {
    path: PathBuf,
    /// Standard output, a pipe or a device, which is written to and never replaced.
    stream: Option<File>,
}

impl Output {
    /// `-` is standard output.
    pub fn new(path: &Path, format: Format) -> Result<Self> {
        Self::open(path, format).with_context(|| format!("cannot write {path:?}"))
    }

    fn open(path: &Path, format: Format) -> Result<Self> {
        let streamed = |stream: File| Ok(Self { path: path.into(), stream: Some(stream) });
        if path == Path::new("-") || path == Path::new("/dev/stdout") {
            return streamed(standard_output()?);
        }
        ensure_named_as(path, format)?;
        let path = if path.exists() {
            // Opening it shows that it may be written, which a rename would not ask.
            let existing = File::options().append(true).open(path)?;
            let is_descriptor = ["/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
            if is_descriptor || !existing.metadata()?.is_file() {
                return streamed(existing);
            }
            // A link keeps pointing at the result.
            let target = path.canonicalize()?;
            ensure_named_as(&target, format).with_context(|| format!("it is a link to {target:?}"))?;
            ensure_holds_no_other(&target, format)?;
            target
        } else {
            ensure!(!path.is_symlink(), "it is a link to a file that does not exist");
            std::path::absolute(path)?
        };
        interrupt::postponed(|| draft_of(&path).map(drop))?;
        Ok(Self { path, stream: None })
    }

    pub fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut buffered = BufWriter::new(Interruptible(file));
            contents(&mut buffered).and_then(|()| buffered.flush())
        };
        let outcome = match &self.stream {
            Some(stream) => fill(stream),
            None => interrupt::postponed(|| {
                let draft = draft_of(&self.path)?;
                fill(draft.as_file())?;
                draft.as_file().sync_all()?;
                draft.persist(&self.path).map(drop).map_err(io::Error::from)
            }),
        };
        outcome.with_context(|| format!("cannot write {:?}", self.path))
    }
}

/// Without the line buffer and, on a Windows console, the demand for text.
fn standard_output() -> io::Result<File> {
    #[cfg(unix)]
    let copy = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned();
    #[cfg(windows)]
    let copy = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned();
    Ok(copy?.into())
}

struct Interruptible<'a>(&'a File);

impl Write for Interruptible<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        interrupt::ensure_none().and_then(|()| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn ensure_named_as(path: &Path, format: Format) -> Result<()> {
    if let Some(named) = Format::of_name(path).filter(|&named| !format.goes_by(named)) {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().replace(':', "-");
        let better = path.with_file_name(format!("{stem}.{}", format.extension()));
        bail!("the name says {named}, but this command writes {format}; name the file {better:?}");
    }
    Ok(())
}

fn ensure_holds_no_other(path: &Path, format: Format) -> Result<()> {
    let mut start = Vec::new();
    // A file that may only be written tells nothing.
    _ = File::open(path).and_then(|file| file.take(Format::TELLING_BYTES).read_to_end(&mut start));
    if let Some(held) = Format::of_contents(&start).filter(|&held| held != format) {
        bail!("it holds {held} data, and this command writes {format}; choose another name, or remove the file");
    }
    Ok(())
}

fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    let draft = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |draft| File::create_new(draft));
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
