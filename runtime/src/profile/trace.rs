//! A profile in the JSON of the Trace Event Format: a process for each SM, and a thread for each track.

use std::io::{self, BufWriter, Write};

use serde_json::{Value, json};

use super::Profile;
use super::timeline::{Interval, KernelProfile, Track};

/// Of all the kernels together. Viewers slow down past this.
const MAX_INTERVALS: usize = 1 << 19;

impl Profile {
    /// Writes a trace that [Perfetto](https://ui.perfetto.dev) opens, with the kernels end to end. Of a large kernel it
    /// has as many SMs as half a million events allow.
    pub fn write_trace(&self, out: impl Write) -> io::Result<()> {
        let (mut out, mut separator) = (BufWriter::new(out), "");
        write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        let (mut offset, mut threads) = (0.0, 1..);
        for kernel in &self.kernels {
            for (track, thread) in kernel.tracks_within(MAX_INTERVALS / self.kernels.len()).zip(&mut threads) {
                for event in kernel.events(track, thread, offset) {
                    write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","))?;
                }
            }
            offset += f64::from(kernel.nanoseconds);
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}

impl KernelProfile {
    /// Those of the first SMs.
    fn tracks_within(&self, mut intervals: usize) -> impl Iterator<Item = &Track> {
        let mut tracks = Vec::from_iter(&self.tracks);
        tracks.sort_by_key(|track| track.sm);
        tracks.into_iter().take_while(move |track| {
            let has_room = intervals > 0;
            intervals = intervals.saturating_sub(track.intervals.len());
            has_room
        })
    }

    fn events(&self, track: &Track, thread: usize, offset: f64) -> Vec<Value> {
        // A viewer takes the process 0 for the idle one.
        let process = track.sm + 1;
        let name = |kind: &str, name: String| json!({"ph": "M", "name": kind, "pid": process, "tid": thread, "args": {"name": name}});
        let slice = |name: &str, category: &str, [first, last]: [&Interval; 2], args: Value| {
            let [start, end] = [first.start, last.end].map(|nanoseconds| (offset + nanoseconds).round());
            json!({
                "ph": "X", "name": name, "cat": category, "pid": process, "tid": thread,
                "ts": start / 1e3, "dur": (end - start) / 1e3, "args": args,
            })
        };
        let Track { sm, block, warp, role, intervals } = track;
        let mut events = vec![
            name("process_name", format!("SM {sm}")),
            name("thread_name", format!("{}, block {block}, {role}, warp {warp}", self.name)),
        ];
        let span_of = |interval: &Interval| self.activities[interval.activity].span;
        for run in intervals.chunk_by(|a, b| span_of(a) == span_of(b)) {
            events.extend(span_of(&run[0]).map(|span| slice(span, "span", [&run[0], &run[run.len() - 1]], json!({}))));
            for interval in run {
                let activity = &self.activities[interval.activity];
                events.push(slice(
                    &activity.kind.to_string(),
                    "activity",
                    [interval; 2],
                    json!({"lines": activity.lines.join(" > ")}),
                ));
            }
        }
        events
    }
}
