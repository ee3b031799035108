//! The key and the bytes of one entry: the format's name, a checksum, the log's length, the log, the cubin.

use std::fmt;

use crate::nvrtc::{self, Compiled, Toolchain};

/// Part of the key too, so that releases with different formats can share a directory.
const FORMAT: &str = "warploom kernel 1\n";

/// A hash of everything that decides the machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key(blake3::Hash);

impl Key {
    pub fn new(source: &str, arch: &str, toolchain: &Toolchain) -> Self {
        Self::of(&[&toolchain.release(), &nvrtc::code_flags(arch, toolchain.version()).join(" "), source])
    }

    fn of(parts: &[&str]) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key(FORMAT);
        for part in parts {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
        }
        Self(hasher.finalize())
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }

    /// Covers the key, so that an entry under another's name is a miss.
    fn checksum(self, body: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), body)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(super) fn encode(key: Key, compiled: &Compiled) -> Vec<u8> {
    let log = compiled.log().as_bytes();
    let body = [&(log.len() as u64).to_le_bytes(), log, compiled.cubin()].concat();
    [FORMAT.as_bytes(), key.checksum(&body).as_bytes(), &body].concat()
}

pub(super) fn decode(key: Key, bytes: &[u8]) -> Option<Compiled> {
    let (checksum, body) = bytes.strip_prefix(FORMAT.as_bytes())?.split_first_chunk::<32>()?;
    if key.checksum(body) != *checksum {
        return None;
    }
    let (log_bytes, rest) = body.split_first_chunk()?;
    let (log, cubin) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*log_bytes)).ok()?)?;
    Some(Compiled::new(cubin, None, str::from_utf8(log).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_entry_under_its_own_key_decodes() {
        let (key, compiled) = (Key::of(&["13.0", "source"]), Compiled::new(b"\x7fELF", None, "a log"));
        let bytes = encode(key, &compiled);
        assert_eq!(decode(key, &bytes), Some(compiled));
        assert_eq!(decode(Key::of(&["13.0s", "ource"]), &bytes), None);
        for length in 0..bytes.len() {
            assert_eq!(decode(key, &bytes[..length]), None);
        }
        for bit in 0..8 * bytes.len() {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(decode(key, &flipped), None);
        }
    }
}
