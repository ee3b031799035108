//! Products with `tcgen05`. One thread starts each. A loop's lone sum stays in tensor memory until the loop has ended, and
//! where its operands allow nothing waits for it before then. Any other is waited for and loaded at once.

use rustc_hash::FxHashMap;
use warploom_codegen::__private::stage::Naming;
use warploom_codegen::ir::Scalar;
use warploom_codegen::lang::instr::{self, Mbarriers};
use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{TmemTensor, Var, require};
use warploom_codegen::trace;

use crate::group::WARPGROUP;
use crate::program::outline::{Outline, Position};
use crate::program::plan::Plan;
use crate::register_tile::{Multiplier, RegisterTile, Source};
use crate::{Group, start_tmem_gemm};

const COLUMNS: usize = 512;

pub(super) struct TensorMemory {
    group: Group,
    acc: FxHashMap<Position, TmemTensor<f32>>,
    done: Mbarriers,
    parity: Var<u32>,
    /// For each sum that a loop is keeping here, whether it has a term yet.
    open: FxHashMap<Position, Var<bool>>,
}

/// The first column and the width of each product's accumulators. Those that are loaded at once share theirs.
fn places(outline: &Outline, plan: &Plan) -> Vec<(Position, usize, usize)> {
    let dots = outline.dots().filter(|dot| plan.products[dot].multiplier == Multiplier::TensorMemory);
    let (lone, others): (Vec<_>, Vec<_>) = dots.partition(|dot| plan.lone_accumulators.contains_key(dot));
    let (width, mut end) = (|dot: Position| plan.products[&dot].shape[1], 0);
    let mut places: Vec<_> = lone.into_iter().map(|dot| (dot, 0, width(dot))).collect();
    for (_, first, width) in &mut places {
        (*first, end) = (end, end + *width);
    }
    places.extend(others.into_iter().map(|dot| (dot, end, width(dot))));
    places
}

/// How many the program needs, if any.
pub(super) fn columns(outline: &Outline, plan: &Plan) -> Option<usize> {
    let columns = places(outline, plan).into_iter().map(|(_, first, width)| first + width).max()?;
    require(
        columns <= COLUMNS,
        format_args!("tensor memory is hinted, and the accumulators need {columns} of its {COLUMNS} columns"),
    );
    Some(columns)
}

impl TensorMemory {
    pub(super) fn new(outline: &Outline, plan: &Plan, group: &Group, all: &TmemTensor<f32>) -> Self {
        let done = Mbarriers::new(1);
        trace::when(group.thread().eq(0).node(), || done.init_for_block(1));
        group.sync();
        let acc =
            places(outline, plan).into_iter().map(|(dot, first, width)| (dot, all.narrow(1, first, width))).collect();
        let parity = Naming(Var::new(0u32)).named("done_parity");
        TensorMemory { group: group.clone(), acc, done, parity, open: FxHashMap::default() }
    }

    pub(super) fn open_sum(&mut self, dot: Position) {
        self.open.insert(dot, Naming(Var::new(false)).named("has_terms"));
    }

    pub(super) fn close_sum(&mut self, dot: Position, acc: &RegisterTile) {
        if let Some(has_terms) = self.open.remove(&dot) {
            trace::when(has_terms.get().node(), || {
                self.wait();
                self.add_to(dot, acc);
            });
        }
    }

    /// Waits for all products so far.
    fn wait(&self) {
        let done = self.done.at(0);
        trace::when(self.group.elect().node(), || instr::tmem_commit(&done));
        done.wait(self.parity.get());
        self.parity.set(self.parity.get() ^ 1);
    }

    /// Adds `a * bᵀ` to `acc`, or to what its loop will add to them.
    pub(super) fn multiply(&self, dot: Position, acc: &RegisterTile, [a, b]: [&Source; 2], runs_on: bool) {
        let (has_terms, typed) = (self.open.get(&dot), self.acc[&dot].recast_as(acc.ty()));
        a.in_shared(true, |a| {
            b.in_shared(true, |b| {
                let accumulates = has_terms.map_or(false.into(), Var::get);
                trace::when(self.group.elect().node(), || {
                    start_tmem_gemm::<Untyped, _, _, _, _>(&typed, a, b, accumulates)
                });
                if !runs_on {
                    self.wait();
                }
            });
        });
        let Some(has_terms) = has_terms else { return self.add_to(dot, acc) };
        has_terms.set(true);
        // A parity tells only two phases apart.
        if !runs_on {
            self.group.sync();
        }
    }

    /// It ends with a barrier, after which the next product may overwrite the memory.
    fn add_to(&self, dot: Position, acc: &RegisterTile) {
        let (warpgroup, ty) = (self.group.warpgroup(), acc.ty());
        let own =
            self.acc[&dot].tile((WARPGROUP, acc.shape()[1] * WARPGROUP / self.group.size()), (0, warpgroup.index()));
        let terms = warpgroup.load_tmem(&own).held().values.nodes().into_iter().zip(acc.values.nodes());
        let add = |(term, sum)| trace::pure(Scalar::Add, ty, &[sum, trace::pure(Scalar::Bitcast, ty, &[term])]);
        acc.values.store_nodes(&terms.map(add).collect::<Vec<_>>());
        self.group.sync();
    }
}
