//! One launch's marks, turned into times.

use std::time::Duration;

use warploom_codegen::ir::{self, ActivityKind, Role};

const WARP: usize = 32;
const WARPS_PER_WARPGROUP: usize = 4;

/// One warp's row of the timeline.
pub(super) struct Recorded<'a> {
    pub sm: u32,
    pub nanoseconds: [u32; 2],
    /// An activity and a clock each.
    pub marks: &'a [[u32; 2]],
    pub is_full: bool,
}

#[derive(Debug)]
pub(super) struct Activity {
    pub kind: ActivityKind,
    pub span: Option<&'static str>,
    /// The kernel's own line first, and then those of the functions that it calls.
    pub lines: Vec<String>,
}

/// In nanoseconds from the start of the kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    pub activity: usize,
    pub start: f64,
    pub end: f64,
}

/// The first warp of a role, or of a later warpgroup in it.
#[derive(Debug)]
pub(super) struct Track {
    pub sm: u32,
    pub block: usize,
    pub warp: usize,
    pub role: String,
    pub intervals: Vec<Interval>,
}

/// The timeline of one launch. It displays as a table for each role.
#[derive(Debug)]
pub struct KernelProfile {
    pub(super) name: &'static str,
    pub(super) blocks: usize,
    pub(super) nanoseconds: u32,
    pub(super) activities: Vec<Activity>,
    pub(super) tracks: Vec<Track>,
    /// Whether some warps, or the ends of some, found no room.
    pub(super) is_partial: bool,
    pub(super) is_emulated: bool,
}

impl Recorded<'_> {
    /// From the first mark to each. The clock wraps every two seconds or so.
    fn clocks(&self) -> impl Iterator<Item = f64> {
        let steps = self.marks.windows(2).map(|pair| f64::from(pair[1][1].wrapping_sub(pair[0][1])));
        [0.0].into_iter().chain(steps).scan(0.0, |sum, step| {
            *sum += step;
            Some(*sum)
        })
    }
}

impl KernelProfile {
    pub(super) fn new(kernel: &ir::Kernel, warps: &[Recorded], (blocks, is_emulated): (usize, bool)) -> Self {
        // The clocks wrap, so each time is taken from another nearby.
        let after_first = |time: u32| time.wrapping_sub(warps[0].nanoseconds[0]).cast_signed();
        let earliest = warps.iter().map(|warp| after_first(warp.nanoseconds[0])).min().unwrap_or(0);
        let since_start = |time: u32| after_first(time).abs_diff(earliest);
        let clocks: f64 = warps.iter().filter_map(|warp| warp.clocks().last()).sum();
        let time: f64 = warps.iter().map(|warp| f64::from(warp.nanoseconds[1].wrapping_sub(warp.nanoseconds[0]))).sum();
        let period = time / clocks.max(1.0);

        let threads_per_row = ir::threads_per_timeline_row(kernel);
        let warp_of = |row: usize| row * threads_per_row as usize / WARP;
        let role_of =
            |warp: &Recorded| warp.marks.iter().find_map(|&[number, _]| kernel.activities[number as usize].role);
        let (roles, per_block): (Vec<Option<Role>>, _) =
            (warps.iter().map(role_of).collect(), kernel.launch.threads.div_ceil(threads_per_row) as usize);
        let has_roles = roles.iter().any(Option::is_some);
        let is_shown = |&number: &usize| match roles[number] {
            None if has_roles => false,
            role => warp_of(number % per_block).is_multiple_of(WARPS_PER_WARPGROUP) || role != roles[number - 1],
        };
        let track = |number: usize| {
            let warp = &warps[number];
            let clocks = Vec::from_iter(warp.clocks());
            let at = |mark: usize| f64::from(since_start(warp.nanoseconds[0])) + period * clocks[mark];
            let interval =
                |mark: usize| Interval { activity: warp.marks[mark][0] as usize, start: at(mark), end: at(mark + 1) };
            Track {
                sm: warp.sm,
                block: number / per_block,
                warp: warp_of(number % per_block),
                role: roles[number].map_or("all warps".to_owned(), |role| role.to_string()),
                intervals: (0..warp.marks.len() - 1 - usize::from(warp.is_full)).map(interval).collect(),
            }
        };
        let activity = |&ir::Activity { kind, site, .. }: &ir::Activity| {
            // A function that is passed by name is called from the standard library.
            let calls = kernel[site].calls.iter().rev().filter(|call| !call.file().starts_with("/rustc/"));
            let lines = calls.map(|call| format!("{}:{}", call.file(), call.line()));
            Activity { kind, span: kernel[site].span, lines: lines.collect() }
        };
        KernelProfile {
            name: kernel.name,
            blocks,
            nanoseconds: warps.iter().map(|warp| since_start(warp.nanoseconds[1])).max().unwrap_or(0),
            activities: kernel.activities.iter().map(activity).collect(),
            tracks: (0..warps.len()).filter(is_shown).map(track).collect(),
            is_partial: !warps.is_empty()
                && (warps.len() < blocks * per_block || warps.iter().any(|warp| warp.is_full)),
            is_emulated,
        }
    }

    /// The name of the Rust function.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// From the start of its first warp to the end of its last.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.into())
    }
}
