//! What a kernel costs, read from ptxas's log: the only place where spills and serialised wgmma show.

use std::fmt;

/// The resources of a compiled kernel. Of several functions in one source, each figure is the largest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Registers per thread at launch.
    pub registers: u32,
    /// Bytes of registers that each thread stores to local memory.
    pub spill_store_bytes: u32,
    /// Bytes that each thread loads back.
    pub spill_load_bytes: u32,
    /// Local memory per thread: spills, and arrays indexed by run-time values.
    pub stack_bytes: u32,
    /// Shared memory declared with a fixed size. A Warploom kernel has none.
    pub static_shared_bytes: u32,
    /// Shared memory that the launch gives each block. It is zero in a report on bare source.
    pub dynamic_shared_bytes: u32,
    /// ptxas's warnings and its notes of lost performance.
    pub warnings: Vec<String>,
}

impl Report {
    pub(super) fn from_log(log: &str) -> Self {
        let lines = || log.lines().filter(|line| line.starts_with("ptxas"));
        let largest = |unit: &str| {
            let figure = |line: &str| line.split_once(unit)?.0.split_whitespace().next_back()?.parse().ok();
            lines().filter_map(figure).max().unwrap_or(0)
        };
        let warnings = lines()
            .filter_map(|line| line.split_once(':'))
            .filter(|(level, text)| level.contains("warning") || text.trim_start().starts_with("(C7"))
            .map(|(_, text)| text.trim().to_owned());
        Self {
            registers: largest(" registers"),
            spill_store_bytes: largest(" bytes spill stores"),
            spill_load_bytes: largest(" bytes spill loads"),
            stack_bytes: largest(" bytes stack frame"),
            static_shared_bytes: largest(" bytes smem"),
            dynamic_shared_bytes: 0,
            warnings: warnings.collect(),
        }
    }

    /// Whether any register is kept in local memory.
    pub fn spills(&self) -> bool {
        self.spill_store_bytes > 0 || self.spill_load_bytes > 0
    }

    /// Whether ptxas made each wgmma wait for the one before it, which costs much of the tensor cores' speed.
    pub fn serialises_wgmma(&self) -> bool {
        self.warnings.iter().any(|warning| warning.contains("wgmma") && warning.contains("serialized"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registers, spill_store_bytes, stack_bytes, .. } = self;
        write!(f, "{registers} registers, {spill_store_bytes} bytes spilled, {stack_bytes} bytes of stack")?;
        if let shared @ 1.. = self.static_shared_bytes.saturating_add(self.dynamic_shared_bytes) {
            write!(f, ", {shared} bytes of shared memory")?;
        }
        self.warnings.iter().try_for_each(|warning| write!(f, "\n{warning}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_figure_and_warning() {
        let report = Report::from_log(
            "kernel.cu(3): warning #177-D: variable \"registers\" was declared but never referenced\n\
             ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized\n\
             ptxas info    : Function properties for gemm\n\
             ptxas         .     48 bytes stack frame, 44 bytes spill stores, 52 bytes spill loads\n\
             ptxas info    : Used 168 registers, used 16 barriers, 1024 bytes smem\n",
        );
        assert_eq!((report.registers, report.stack_bytes, report.static_shared_bytes), (168, 48, 1024));
        assert_eq!((report.spill_store_bytes, report.spill_load_bytes), (44, 52));
        assert!(report.spills() && report.serialises_wgmma());
        assert_eq!(report.warnings.len(), 1);
    }
}
