//! How well each source line uses memory: bank conflicts, sectors and vector widths.

use std::fmt;
use std::panic::Location;

use warploom_codegen::ir::Site;

/// The memory traffic of the launches that ran, by source line. It prints as a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    lines: Vec<LineAdvice>,
}

/// The traffic of one kind of access to one tensor from one source line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineAdvice {
    pub(crate) site: Site,
    pub(crate) access: &'static str,
    pub(crate) tensor: &'static str,
    pub(crate) vector_bytes: u32,
    pub(crate) traffic: Traffic,
}

/// Counts for one instruction, summed over the warps that ran it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traffic {
    pub requests: u64,
    pub wavefronts: u64,
    pub bank_conflicts: u64,
    pub bytes_used: u64,
    pub sectors: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, more: Traffic) {
        self.requests += more.requests;
        self.wavefronts += more.wavefronts;
        self.bank_conflicts += more.bank_conflicts;
        self.bytes_used += more.bytes_used;
        self.sectors += more.sectors;
    }
}

impl LineAdvice {
    /// The line of the kernel.
    pub fn location(&self) -> &'static Location<'static> {
        self.site.location()
    }

    /// The line, then the calls that led to it.
    pub fn calls(&self) -> impl Iterator<Item = &'static Location<'static>> {
        self.site.calls.iter().copied()
    }

    /// The kind of access, such as `shared load` or `global store`.
    pub fn access(&self) -> &'static str {
        self.access
    }

    /// The name of the tensor.
    pub fn tensor(&self) -> &'static str {
        self.tensor
    }

    /// The bytes that one thread moves with one instruction.
    pub fn vector_bytes(&self) -> u32 {
        self.vector_bytes
    }

    /// How many times a warp ran one of the line's instructions.
    pub fn requests(&self) -> u64 {
        self.traffic.requests
    }

    /// The passes through the banks of shared memory that the requests took.
    pub fn wavefronts(&self) -> u64 {
        self.traffic.wavefronts
    }

    /// The wavefronts beyond those that the same requests take with no conflict.
    pub fn bank_conflicts(&self) -> u64 {
        self.traffic.bank_conflicts
    }

    /// The 32-byte sectors of global memory that the requests touched.
    pub fn sectors_fetched(&self) -> u64 {
        self.traffic.sectors
    }

    /// How many sectors the distinct bytes of those requests would fill.
    pub fn sectors_used(&self) -> u64 {
        self.traffic.bytes_used.div_ceil(32)
    }
}

impl Advice {
    /// The lines, in source order.
    pub fn lines(&self) -> &[LineAdvice] {
        &self.lines
    }

    /// The bank conflicts of all lines.
    pub fn bank_conflicts(&self) -> u64 {
        self.lines.iter().map(LineAdvice::bank_conflicts).sum()
    }

    /// Adds the traffic of other launches.
    pub fn merge(&mut self, other: Advice) {
        other.lines.into_iter().for_each(|line| self.add(line));
    }

    pub(crate) fn add(&mut self, line: LineAdvice) {
        fn key(line: &LineAdvice) -> impl Ord + use<> {
            let calls = line.site.calls.iter().rev().map(|call| (call.file(), call.line()));
            (calls.collect::<Vec<_>>(), line.access, line.tensor, line.vector_bytes)
        }
        match self.lines.binary_search_by_key(&key(&line), key) {
            Err(place) => self.lines.insert(place, line),
            Ok(place) => self.lines[place].traffic += line.traffic,
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heads = ["line", "access", "tensor", "bytes/thread", "requests", "bank conflicts", "sectors used/fetched"];
        let mut rows = vec![heads.map(String::from)];
        rows.extend(self.lines.iter().map(|line| {
            let (conflicts, sectors) = match line.sectors_fetched() {
                0 => (line.bank_conflicts().to_string(), String::new()),
                fetched => (String::new(), format!("{}/{fetched}", line.sectors_used())),
            };
            let (bytes, requests) = (line.vector_bytes.to_string(), line.requests().to_string());
            [line.site.to_string(), line.access.into(), line.tensor.into(), bytes, requests, conflicts, sectors]
        }));
        let widths: [usize; 7] = std::array::from_fn(|i| rows.iter().map(|row| row[i].len()).max().unwrap_or(0));
        rows.iter().try_for_each(|row| {
            let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
                0..3 => format!("{cell:<width$}"),
                _ => format!("{cell:>width$}"),
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())
        })
    }
}
