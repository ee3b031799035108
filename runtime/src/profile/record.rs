//! Launches a kernel with a timeline, and reads that back.

use warploom_codegen::ir::{self, TIMELINE_SUMMARY_WORDS};
use warploom_codegen::{Arch, trace};

use super::KernelProfile;
use super::timeline::Recorded;
use crate::kernel::{Access, Arguments, Kernel, facts_of, sealed};
use crate::{Buffer, Device, DeviceTensor, Result};

/// The words of a timeline on a GPU, and on the emulator, which keeps much more than each word.
const BUDGET_WORDS: [usize; 2] = [1 << 26, 1 << 21];
/// Those of one warp. Past the least, the last warps record nothing.
const ROW_WORDS: (usize, usize) = (1 << 7, 1 << 17);

/// A kernel that records its timeline, which nothing else uses meanwhile.
pub(crate) struct WithTimeline<'a>(pub &'a dyn Kernel, pub &'a DeviceTensor<u32>);

/// Sets its key apart from the plain kernel's.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Marked;

impl sealed::Sealed for WithTimeline<'_> {}

impl Kernel for WithTimeline<'_> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn bind<'a>(&'a self, arguments: &mut Arguments<'a>) {
        arguments.tensor(self.1, Access::Write, true);
        self.0.bind(arguments);
        arguments.constant(&Marked);
    }

    fn trace(&self, arch: Arch) -> Result<ir::Kernel> {
        trace::with_timeline(facts_of(self.1, true), || self.0.trace(arch))
    }
}

fn with_arguments<R>(kernel: &WithTimeline, run: impl FnOnce(&Arguments) -> R) -> R {
    let mut arguments = Arguments::new();
    kernel.bind(&mut arguments);
    run(&arguments)
}

pub(super) fn launch(device: &Device, kernel: &dyn Kernel) -> Result<KernelProfile> {
    device.synchronize()?;
    // The size of the grid may depend on the kernel's occupancy.
    let stand_in = Buffer::stand_in((2, ROW_WORDS.0))?;
    let marked = WithTimeline(kernel, &stand_in);
    let blocks = with_arguments(&marked, |arguments| device.load(&marked, arguments)?.blocks(arguments))?;
    let ir = marked.trace(device.arch())?;
    let (warps, budget) = (
        blocks * ir.launch.threads.div_ceil(ir::threads_per_timeline_row(&ir)) as usize,
        BUDGET_WORDS[usize::from(device.is_emulator())],
    );
    let width = (budget / warps.max(1)).clamp(ROW_WORDS.0, ROW_WORDS.1) / ROW_WORDS.0 * ROW_WORDS.0;
    let rows = if ir.activities.is_empty() { 0 } else { warps.min(budget / width) };

    let timeline = device.uninit((rows.max(2), width))?;
    let marked = WithTimeline(kernel, &timeline);
    // SAFETY: it is found on this device, under the key of these arguments.
    with_arguments(&marked, |arguments| unsafe { device.run(&device.load(&marked, arguments)?, arguments) })?;
    device.synchronize()?;

    let (timeline, room) = (timeline.narrow(0, 0, rows)?, (width - TIMELINE_SUMMARY_WORDS) / 2);
    let summaries = device.download(&timeline.narrow(1, 2 * room, TIMELINE_SUMMARY_WORDS)?)?;
    let (summaries, _) = summaries.as_chunks::<TIMELINE_SUMMARY_WORDS>();
    let count = |&[_, _, unused, _]: &[u32; 4]| room - unused as usize;
    let longest = summaries.iter().map(count).max().unwrap_or(1);
    let marks = device.download(&timeline.narrow(1, 0, 2 * longest)?)?;
    let recorded = summaries.iter().zip(marks.as_chunks().0.chunks(longest)).map(
        |(summary @ &[sm, start, unused, end], marks)| Recorded {
            sm,
            nanoseconds: [start, end],
            marks: &marks[..count(summary)],
            is_full: unused == 0,
        },
    );
    Ok(KernelProfile::new(&ir, &recorded.collect::<Vec<_>>(), (blocks, device.is_emulator())))
}
