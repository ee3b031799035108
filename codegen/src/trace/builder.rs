//! The state of one trace.

use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::{AtomicU32, Ordering};

use rustc_hash::{FxHashMap, FxHashSet};

use super::asserted::Assertions;
use super::calls::Calls;
use super::convergence::{Convergence, Variation};
use super::frozen::Frozen;
use super::region::Regions;
use super::registers::Contents;
use crate::ir::{
    Buffer, BufferSource, DType, Def, Failure, FailureId, Kernel, Launch, Op, SiteId, Statement, TensorFacts, ValueId,
};
use crate::values::Values;
use crate::{Arch, passes};

pub(crate) struct Builder {
    /// Tells this trace's values from any other's. Zero outside kernels.
    pub(super) trace: u32,
    /// Everything but its values, sites and body.
    pub(crate) kernel: Kernel,
    pub(crate) values: Values,
    pub(crate) declared: Declared,
    pub(super) origins: Vec<Origin>,
    pub(super) regions: Regions,
    pub(super) contents: Contents,
    pub(super) calls: Calls,
    pub(super) convergence: Convergence,
    pub(super) frozen: Frozen,
    pub(super) steps: u32,
    pub(super) is_profiled: bool,
    pub(super) failures: FxHashMap<Failure, FailureId>,
    pub(super) checked: FxHashSet<(ValueId, u32)>,
    pub(super) assertions: Assertions,
}

/// What the body has said so far of its launch and of the block's resources.
#[derive(Clone, Default)]
pub(crate) struct Declared {
    pub(crate) threads: bool,
    pub(crate) grid: bool,
    pub(crate) cluster: bool,
    /// Where the next shared allocation may start.
    pub(crate) shared_top_bytes: usize,
    /// The shared memory that each owner keeps for its temporaries.
    pub(crate) reused_shared: FxHashMap<[usize; 3], Range<usize>>,
    /// Whether shared memory is only measured, and may pass the target's limit.
    pub(crate) is_rehearsal: bool,
    /// Whether recorded values may be used outside their regions.
    pub(crate) is_planning: bool,
    /// Whether a tile program's body is being recorded.
    pub(crate) is_program: bool,
    /// Whether that body may exchange values among lanes here.
    pub(crate) has_lanes: bool,
    pub(crate) reads_other_blocks: bool,
    pub(crate) named_barriers: u32,
}

/// Where a value can be had.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// The region outside which it does not exist.
    pub(super) region: u32,
    pub(super) is_from_host: bool,
    pub(super) variation: Variation,
    /// In a kernel that is being profiled, where a pure value was first asked for.
    pub(super) site: Option<SiteId>,
}

impl Builder {
    pub(super) fn new(name: &'static str, arch: Arch) -> Self {
        static TRACES: AtomicU32 = AtomicU32::new(1);
        let mut values = Values::default();
        let launch = Launch {
            blocks: values.constant(DType::U64, 1),
            threads: 1,
            cluster: 1,
            shared_bytes: 0,
            min_blocks_per_sm: None,
            starts_early: false,
            requirements: Vec::new(),
        };
        Builder {
            trace: TRACES.fetch_add(1, Ordering::Relaxed).max(1),
            kernel: Kernel {
                name,
                arch,
                values: Vec::new(),
                registers: Vec::new(),
                buffers: Vec::new(),
                scalars: Vec::new(),
                shared: Vec::new(),
                tensor_maps: Vec::new(),
                sites: Vec::new(),
                failures: Vec::new(),
                notes: Vec::new(),
                activities: Vec::new(),
                parameters: Vec::new(),
                launch,
                body: Vec::new(),
            },
            values,
            declared: Declared::default(),
            origins: Vec::new(),
            regions: Regions::new(),
            contents: Contents::default(),
            calls: Calls::new(),
            convergence: Convergence::default(),
            frozen: Frozen::default(),
            steps: 0,
            is_profiled: false,
            failures: FxHashMap::default(),
            checked: FxHashSet::default(),
            assertions: Assertions::default(),
        }
    }

    pub(super) fn with_timeline(mut self, facts: Option<TensorFacts>) -> Self {
        let buffer =
            |facts| Buffer { name: "timeline", ty: DType::U32, writable: true, source: BufferSource::Argument(facts) };
        self.kernel.buffers.extend(facts.map(buffer));
        Builder { is_profiled: facts.is_some(), ..self }
    }

    pub(super) fn outside_kernels() -> Self {
        Builder { trace: 0, ..Builder::new("", Arch::Sm90) }
    }

    pub(super) fn is_tracing(&self) -> bool {
        self.trace != 0
    }

    /// Records the origins of the values made since the last call. Statements' results belong to the current region.
    pub(super) fn note_new_values(&mut self) {
        for value in &self.values.table[self.origins.len()..] {
            let everywhere = Origin { region: 0, is_from_host: true, variation: Variation::Constant, site: None };
            let origin = match &value.def {
                Def::Const(_) => everywhere,
                Def::Input(input) => {
                    Origin { is_from_host: input.is_from_host(), variation: Variation::of_input(*input), ..everywhere }
                }
                Def::Statement => Origin {
                    region: self.regions.current_id(),
                    is_from_host: false,
                    variation: Variation::Unknown,
                    site: None,
                },
                // Regions are numbered as they open, so of two that are both open the inner has the larger number.
                Def::Pure(_, operands) => {
                    operands.iter().map(|id| self.origins[id.index()]).fold(everywhere, |a, b| Origin {
                        region: a.region.max(b.region),
                        is_from_host: a.is_from_host && b.is_from_host,
                        variation: a.variation.and(b.variation),
                        site: None,
                    })
                }
            };
            self.origins.push(origin);
        }
    }

    pub(crate) fn site(&mut self, location: &'static Location<'static>) -> SiteId {
        self.calls.intern(location)
    }

    pub(super) fn emit(&mut self, op: Op, location: &'static Location<'static>) {
        self.contents.note(&op);
        let site = self.site(location);
        self.regions.current().statements.push(Statement { op, site });
    }

    pub(crate) fn failure(&mut self, message: String, location: &'static Location<'static>) -> FailureId {
        let failure = Failure { message, site: self.site(location) };
        *self.failures.entry(failure).or_insert_with_key(|failure| {
            self.kernel.failures.push(failure.clone());
            FailureId(self.kernel.failures.len() as u32 - 1)
        })
    }

    pub(super) fn check(&mut self, ok: ValueId, message: String, location: &'static Location<'static>) {
        // A check that has run already has reported all that this one could.
        if !self.regions.open_ids().any(|region| self.checked.contains(&(ok, region))) {
            self.checked.insert((ok, self.regions.current_id()));
            let failure = self.failure(message, location);
            self.emit(Op::Check { ok, failure }, location);
        }
    }

    pub(super) fn finish(mut self) -> Kernel {
        if self.declared.cluster && !self.declared.grid {
            self.kernel.launch.blocks = self.values.constant(DType::U64, self.kernel.launch.cluster.into());
        }
        let body = std::mem::take(&mut self.regions.current().statements);
        let mut kernel = Kernel { sites: self.calls.into_sites(), body, ..self.kernel };
        let value_sites = self.is_profiled.then(|| Vec::from_iter(self.origins.iter().map(|origin| origin.site)));
        passes::finish(&mut kernel, self.values, value_sites.as_deref());
        kernel
    }
}
