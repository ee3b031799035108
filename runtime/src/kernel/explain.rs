//! A tile program's plan, as text.

use std::fmt::Write;

use warploom_codegen::ir::Note;

use super::Specialized;

impl Specialized {
    /// A tile program's plan, line by line, with the reason for each slow path. Any other kernel has only the heading.
    pub fn explain(&self) -> String {
        let kernel = self.ir();
        let (threads, bytes) = (kernel.launch.threads, kernel.launch.shared_bytes);
        let mut text =
            format!("{} on {}: {threads} threads, {bytes} bytes of shared memory\n", kernel.name, kernel.arch);
        let line = |note: &Note| {
            let place = note.site.map_or(String::new(), |site| format!("{}: ", kernel[site]));
            format!("{place}{}{}", if note.is_slow { "slow: " } else { "" }, note.text)
        };
        // An unrolled loop says the same at each iteration.
        let mut seen = std::collections::HashSet::new();
        for line in kernel.notes.iter().map(line).filter(|line| seen.insert(line.clone())) {
            _ = writeln!(text, "  {line}");
        }
        text
    }
}
