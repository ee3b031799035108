//! The sums of a timeline, and their text.

use std::fmt;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::timeline::{KernelProfile, Track};
use super::{ActivityKind, Profile};

/// Smaller shares of a role's time are printed as one.
const LEAST_SHARE: f64 = 0.005;

/// The time that one role spends on one activity.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// `loader`, `consumers`, `role N`, or `all warps` in a kernel with no roles.
    pub role: String,
    /// What it does.
    pub kind: ActivityKind,
    /// The innermost `span` round it.
    pub span: Option<&'static str>,
    /// The innermost `file:line` outside Warploom's library. For arithmetic, the one with most of the instructions.
    pub line: String,
    /// Its part of the role's time, from 0 to 1.
    pub share: f64,
    /// For one warp, on average.
    pub duration: Duration,
    /// How often one warp starts it, on average.
    pub count: f64,
}

impl KernelProfile {
    /// By role, in the order of their threads, and then by falling time.
    pub fn rows(&self) -> Vec<Row> {
        let mut roles: Vec<&str> = Vec::new();
        for Track { role, .. } in &self.tracks {
            roles.extend((!roles.contains(&&**role)).then_some(&**role));
        }
        roles.into_iter().flat_map(|role| self.rows_of(role)).collect()
    }

    fn rows_of(&self, role: &str) -> Vec<Row> {
        let tracks = Vec::from_iter(self.tracks.iter().filter(|track| track.role == role));
        let mut sums: FxHashMap<_, (f64, f64)> = FxHashMap::default();
        for interval in tracks.iter().flat_map(|track| &track.intervals) {
            let activity = &self.activities[interval.activity];
            let (time, count) = sums.entry((activity.kind, activity.span, activity.lines.last())).or_default();
            (*time, *count) = (*time + interval.end - interval.start, *count + 1.0);
        }
        let (total, warps) = (sums.values().map(|(time, _)| time).sum::<f64>(), tracks.len() as f64);
        let mut rows = Vec::from_iter(sums.into_iter().map(|((kind, span, line), (time, count))| Row {
            role: role.to_owned(),
            kind,
            span,
            line: line.cloned().unwrap_or_default(),
            share: time / total.max(f64::MIN_POSITIVE),
            duration: Duration::from_nanos((time / warps).round() as u64),
            count: count / warps,
        }));
        rows.sort_by(|a, b| b.share.total_cmp(&a.share).then_with(|| a.line.cmp(&b.line)));
        rows
    }
}

fn percent<'a>(rows: impl IntoIterator<Item = &'a Row>) -> f64 {
    rows.into_iter().fold(0.0, |sum, row| sum + 100.0 * row.share)
}

fn write_role(f: &mut fmt::Formatter<'_>, rows: &[Row]) -> fmt::Result {
    let waits = || rows.iter().filter(|row| matches!(row.kind, ActivityKind::Wait(_)));
    let of_kind = |kind| percent(waits().filter(|row| row.kind == kind));
    write!(f, "\n{}: {:.0}% waiting", rows[0].role, percent(waits()))?;
    if let Some(kind @ ActivityKind::Wait(what)) =
        waits().map(|row| row.kind).max_by(|&a, &b| of_kind(a).total_cmp(&of_kind(b)))
    {
        write!(f, ", {:.0}% for {what}", of_kind(kind))?;
    }
    writeln!(f, "\n{:>8}{:>10}{:>9}  {:<28}line", "share", "µs", "times", "activity")?;
    let (shown, small) = rows.split_at(rows.partition_point(|row| row.share >= LEAST_SHARE));
    for Row { kind, span, line, share, duration, count, .. } in shown {
        let (micros, span) =
            (1e6 * duration.as_secs_f64(), span.map(|span| format!(", in {span:?}")).unwrap_or_default());
        writeln!(f, "{:>7.1}%{micros:>10.2}{count:>9.1}  {:<28}{line}{span}", 100.0 * share, kind.to_string())?;
    }
    if !small.is_empty() {
        writeln!(f, "{:>7.1}%{:>21}{} others", percent(small), "", small.len())?;
    }
    let mut spans = Vec::from_iter(rows.iter().filter_map(|row| row.span));
    spans.sort_unstable();
    spans.dedup();
    spans.into_iter().try_for_each(|span| {
        writeln!(f, "{:>7.1}%{:>21}all of {span:?}", percent(rows.iter().filter(|row| row.span == Some(span))), "")
    })
}

impl fmt::Display for KernelProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "`{}`: {:.1} µs, {} blocks", self.name, 1e6 * self.duration().as_secs_f64(), self.blocks)?;
        if self.is_emulated {
            writeln!(f, "The emulator has no clock: the counts are true, and the times only tell the order.")?;
        }
        if self.is_partial {
            writeln!(f, "The timeline was full, so the tables cover only the kernel's start.")?;
        }
        self.rows().chunk_by(|a, b| a.role == b.role).try_for_each(|rows| write_role(f, rows))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.kernels.iter().map(KernelProfile::to_string)).join("\n"))
    }
}
