//! Spreading compiles over the cores.

use std::sync::Mutex;
use std::sync::mpsc::{self, Sender};
use std::thread;

use crate::lock::lock;
use crate::{Error, Result};

/// Has every core `handle` the jobs that `feed` sends, as they come. `feed` must drop its sender.
pub(crate) fn on_every_core<J: Send>(
    handle: impl Fn(J) -> Result<()> + Sync,
    feed: impl FnOnce(Sender<J>) -> Result<()>,
) -> Result<()> {
    let (sender, jobs) = mpsc::channel();
    let (jobs, failure) = (Mutex::new(jobs), Mutex::new(None::<Error>));
    let serve = || {
        let next = || lock(&jobs).recv().ok();
        for error in std::iter::from_fn(next).filter_map(|job| handle(job).err()) {
            lock(&failure).get_or_insert(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from) {
            // This thread does whatever is left, so one that cannot start is no loss.
            let _ = thread::Builder::new().spawn_scoped(scope, serve);
        }
        feed(sender).map(|()| serve())
    })?;
    lock(&failure).take().map_or(Ok(()), Err)
}
