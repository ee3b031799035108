//! Cuts a block into stretches of one activity each, which are long enough to be worth a mark.

use std::collections::BTreeMap;
use std::panic::Location;

use crate::ir::{
    Access, Activity, ActivityKind, CopyOp, Kernel, MatrixOp, Memory, MemoryOp, Op, Role, SiteId, Statement, SyncOp,
    TmemOp, role_of,
};

/// Fewer instructions of arithmetic than this count as part of their neighbour.
const SHORT: usize = 24;
/// The same between two stretches of one activity, as where loads from shared memory feed products.
const SHORT_GAP: usize = 64;

pub(super) struct Classifier<'a> {
    pub kernel: &'a Kernel,
    pub value_sites: &'a [Option<SiteId>],
}

/// Statements that follow each other, from `start` on.
pub(super) struct Stretch {
    pub start: usize,
    /// Absent for one statement that has several, and whose blocks are cut in turn.
    pub activity: Option<Activity>,
    instructions: usize,
    /// How many of those each site has.
    sites: BTreeMap<SiteId, usize>,
}

fn is_global(access: &Access) -> bool {
    matches!(access.address.memory, Memory::Global(_))
}

impl Classifier<'_> {
    pub fn stretches(&self, block: &[Statement]) -> Vec<Stretch> {
        let role = role_of(self.kernel, block);
        let all = block
            .iter()
            .enumerate()
            .filter_map(|(start, statement)| Some(Stretch { start, ..self.of(statement, role)? }));
        let mut stretches = self.mixed(self.joined(all));
        let is_alone = stretches.len() == 1;
        let mut kept: Vec<Stretch> = Vec::new();
        for at in 0..stretches.len() {
            let (before, after) = (kept.last(), stretches.get(at + 1));
            let is_gap = before.zip(after).is_some_and(|(before, after)| {
                self.are_alike(before, after) && before.is(|kind| !matches!(kind, ActivityKind::Wait(_)))
            });
            let start = stretches[at].start;
            let span = |it: &Stretch| it.activity.and_then(|it| self.kernel[it.site].span);
            let is_named_apart =
                span(&stretches[at]).is_some_and(|own| before.into_iter().chain(after).all(|it| span(it) != Some(own)));
            if is_alone || is_named_apart || !stretches[at].is_short(if is_gap { SHORT_GAP } else { SHORT }) {
                kept.push(Stretch { sites: std::mem::take(&mut stretches[at].sites), ..stretches[at] });
            } else if after.is_some_and(|after| after.is(|kind| !matches!(kind, ActivityKind::Wait(_)))) {
                // It most likely makes the operands of what follows.
                stretches[at + 1].start = start;
            }
        }
        let mut stretches = self.joined(kept);
        stretches.iter_mut().for_each(|stretch| self.label(stretch));
        stretches
    }

    /// Values are computed where they are first used, so the arithmetic of several spans may be finely mixed.
    fn mixed(&self, stretches: Vec<Stretch>) -> Vec<Stretch> {
        let (mut mixed, mut is_open) = (Vec::<Stretch>::new(), false);
        for stretch in stretches {
            let is_short = stretch.is_short(SHORT);
            match mixed.last_mut() {
                Some(last) if is_open && is_short => last.take_in(stretch),
                _ => mixed.push(stretch),
            }
            is_open = is_short;
        }
        mixed.iter_mut().for_each(|stretch| self.label(stretch));
        mixed
    }

    /// Gives it the span with most of its instructions, and the site of that span with most.
    fn label(&self, Stretch { activity, sites, .. }: &mut Stretch) {
        let mut spans = BTreeMap::<_, usize>::new();
        sites.iter().for_each(|(&site, count)| *spans.entry(self.kernel[site].span).or_default() += count);
        let commonest = sites.iter().max_by_key(|&(&site, count)| (spans[&self.kernel[site].span], count));
        activity.iter_mut().zip(commonest).for_each(|(activity, (&site, _))| activity.site = site);
    }

    fn joined(&self, stretches: impl IntoIterator<Item = Stretch>) -> Vec<Stretch> {
        let mut joined: Vec<Stretch> = Vec::new();
        for stretch in stretches {
            match joined.last_mut() {
                Some(last) if self.are_alike(last, &stretch) => last.take_in(stretch),
                _ => joined.push(stretch),
            }
        }
        joined
    }

    /// The lines of arithmetic are too finely mixed to be told apart, and loads in a row are in flight together.
    fn are_alike(&self, a: &Stretch, b: &Stretch) -> bool {
        let key = |it: &Activity| {
            let site = &self.kernel[it.site];
            let has_line = !matches!(it.kind, ActivityKind::Compute | ActivityKind::Load);
            let line = has_line.then(|| site.location()).map(|at: &Location| (at.file(), at.line()));
            (it.kind, it.role, site.span, line)
        };
        a.activity.is_some() && a.activity.as_ref().map(key) == b.activity.as_ref().map(key)
    }

    /// `None` for what takes no instruction.
    fn of(&self, statement: &Statement, role: Option<Role>) -> Option<Stretch> {
        let one = |kind, site| Stretch {
            start: 0,
            activity: Some(Activity { kind, site, role }),
            instructions: 1,
            sites: [(site, 1)].into(),
        };
        match &statement.op {
            Op::Declare(_) | Op::Read { .. } | Op::Write { .. } | Op::Assume { .. } => None,
            Op::Matrix(MatrixOp::WgmmaCover(_)) => None,
            Op::Let(value) => Some(one(
                ActivityKind::Compute,
                self.value_sites.get(value.index()).copied().flatten().unwrap_or(statement.site),
            )),
            op if op.blocks().next().is_none() => Some(one(self.kind_of(op), statement.site)),
            op => {
                let mut inside = self.joined(op.blocks().flat_map(|block| self.outline(block)));
                let mut whole = match inside.len() {
                    0 => one(ActivityKind::Compute, statement.site),
                    1 if inside[0].activity.is_some_and(|it| it.role == role) => inside.remove(0),
                    _ => Stretch { activity: None, ..one(ActivityKind::Compute, statement.site) },
                };
                whole.instructions += if op.is_loop() { SHORT_GAP } else { 0 };
                Some(whole)
            }
        }
    }

    /// A nested block's stretches, but for one that is only a little arithmetic, such as a test or an exit.
    fn outline(&self, block: &[Statement]) -> Vec<Stretch> {
        let mut stretches = self.stretches(block);
        stretches.retain(|it| !it.is_short(SHORT) || it.activity.is_some_and(|it| self.kernel[it.site].span.is_some()));
        stretches
    }

    fn kind_of(&self, op: &Op) -> ActivityKind {
        use ActivityKind::{Compute, Load, Product, Store, Wait};
        match op {
            Op::Sync(SyncOp::Block | SyncOp::Vote { named: None, .. }) => Wait("the block"),
            Op::Sync(SyncOp::Named { wait: true, .. } | SyncOp::Vote { .. }) => Wait("other warps"),
            Op::Sync(SyncOp::ClusterWait) => Wait("the cluster"),
            Op::Sync(SyncOp::MbarrierWait { barrier, .. }) => Wait(match barrier.memory {
                Memory::Shared(piece) if self.kernel[piece].name == Some("full") => "a full stage",
                Memory::Shared(piece) if self.kernel[piece].name == Some("empty") => "an empty stage",
                _ => "an mbarrier",
            }),
            Op::Sync(SyncOp::SetRegisters { increase: true, .. }) => Wait("registers"),
            Op::Sync(SyncOp::Sleep { .. }) => Wait("another block"),
            Op::Copy(CopyOp::AsyncWait { .. }) => Wait("cp.async"),
            Op::Copy(CopyOp::BulkWait { .. }) => Wait("TMA stores"),
            Op::Matrix(MatrixOp::WgmmaWait { .. }) => Wait("the tensor cores"),
            Op::Tmem(TmemOp::Allocate { .. } | TmemOp::WaitForLoads | TmemOp::WaitForStores) => Wait("tensor memory"),
            Op::Memory(MemoryOp::Fence(_)) => Wait("a fence"),
            Op::Memory(MemoryOp::Load { access, .. }) if is_global(access) => {
                if access.atomicity.is_some() {
                    Wait("another block")
                } else {
                    Load
                }
            }
            Op::Copy(CopyOp::Async { .. } | CopyOp::BulkLoad { .. }) => Load,
            Op::Memory(
                MemoryOp::Store { access, .. } | MemoryOp::Atomic { access, .. } | MemoryOp::AddVector { access, .. },
            ) if is_global(access) => Store,
            Op::Copy(CopyOp::BulkStore { .. }) => Store,
            Op::Matrix(MatrixOp::Mma(_) | MatrixOp::Wgmma(_)) | Op::Tmem(TmemOp::Mma(_)) => Product,
            _ => Compute,
        }
    }
}

impl Stretch {
    fn take_in(&mut self, next: Stretch) {
        self.instructions += next.instructions;
        next.sites.into_iter().for_each(|(site, count)| *self.sites.entry(site).or_default() += count);
    }

    fn is_short(&self, limit: usize) -> bool {
        self.is(|kind| kind == ActivityKind::Compute) && self.instructions < limit
    }

    fn is(&self, kind: impl Fn(ActivityKind) -> bool) -> bool {
        self.activity.is_some_and(|it| kind(it.kind))
    }
}
