//! The listed cases, and what each should reach.

use std::fmt;

/// What a listed case should reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Speedup(f64),
    Milliseconds(f64),
}

impl Need {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_suffix("ms") {
            Some(number) => number.parse().ok().map(Self::Milliseconds),
            None => text.parse().ok().map(Self::Speedup),
        }
    }

    pub fn is_met(self, ours_us: f64, peer_us: f64) -> bool {
        match self {
            Self::Speedup(least) => peer_us / ours_us >= least,
            Self::Milliseconds(longest) => ours_us <= 1e3 * longest,
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Speedup(least) => write!(f, "{least:.2}"),
            Self::Milliseconds(longest) => write!(f, "{longest}ms"),
        }
    }
}

/// A case to run, with its need if it is a listed one.
#[derive(Clone, Debug, PartialEq)]
pub struct Selected {
    pub name: String,
    pub need: Option<Need>,
}

/// Each listed case with its suite.
pub fn listed() -> impl Iterator<Item = (&'static str, Selected)> {
    include_str!("cases.tsv").lines().filter(|line| !line.starts_with('#')).skip(1).filter_map(|line| {
        let [suite, name, need] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
        Some((suite, Selected { name: name.to_owned(), need: Need::parse(need) }))
    })
}
