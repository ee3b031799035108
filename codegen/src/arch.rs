//! The GPU architectures that a kernel can be specialised for.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A GPU architecture. It prints and parses as NVRTC names it, such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Arch {
    /// Ampere A100.
    Sm80,
    /// Ampere RTX 30, A10 and A40.
    Sm86,
    /// Ada: RTX 40, L4 and L40.
    Sm89,
    /// Hopper: H100 and H200.
    Sm90,
    /// Blackwell B200.
    Sm100,
    /// Blackwell RTX 50.
    Sm120,
}

impl Arch {
    /// Every architecture, oldest first.
    pub const ALL: &[Arch] = &[Arch::Sm80, Arch::Sm86, Arch::Sm89, Arch::Sm90, Arch::Sm100, Arch::Sm120];

    /// The name of the compiler's target, with the architecture's own instructions enabled.
    pub fn name(self) -> &'static str {
        match self {
            Arch::Sm80 => "sm_80",
            Arch::Sm86 => "sm_86",
            Arch::Sm89 => "sm_89",
            Arch::Sm90 => "sm_90a",
            Arch::Sm100 => "sm_100a",
            Arch::Sm120 => "sm_120a",
        }
    }

    /// The most shared memory that one block may use.
    pub fn max_shared_bytes(self) -> usize {
        1024 * match self {
            Arch::Sm80 => 163,
            Arch::Sm86 | Arch::Sm89 | Arch::Sm120 => 99,
            Arch::Sm90 | Arch::Sm100 => 227,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        fn number(name: &str) -> &str {
            name.trim_start_matches("sm").trim_start_matches('_').trim_end_matches('a')
        }
        let wanted = text.trim().to_ascii_lowercase();
        Arch::ALL.iter().copied().find(|arch| number(arch.name()) == number(&wanted)).ok_or_else(|| {
            let known: Vec<_> = Arch::ALL.iter().map(|arch| arch.name()).collect();
            Error::new(format!("unknown architecture {text:?}; the known ones are {}", known.join(", ")))
        })
    }
}
