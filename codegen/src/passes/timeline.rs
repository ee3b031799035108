//! Makes the first thread of each warpgroup record its [timeline](crate::ir::TIMELINE).
//!
//! It runs when all else is placed, so the marks move nothing. A mark is a read of the clock, a store and a saturating step.
//! In a short loop of wgmmas each store would idle the tensor cores. There the lanes of a warp keep one iteration's marks each, and
//! store them together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::activities::Classifier;
use crate::ir::{
    self, Access, Activity, ActivityKind, Address, Block, CacheHint, DType, Def, Facts, InlinePtx, Input, Kernel,
    MatrixOp, Memory, MemoryOp, Op, Register, Registers, RegistersId, Scalar, Shuffle, SiteId, Statement, SyncOp,
    TIMELINE, TIMELINE_SUMMARY_WORDS, Value, ValueId, WarpOp,
};

const WARP: u64 = 32;
const MARK_BYTES: u8 = 8;
/// Each takes a register.
const MAX_HELD_MARKS: usize = 6;

/// Appends statements to `out`. Positions in the timeline count marks.
struct Marker<'a> {
    kernel: &'a mut Kernel,
    out: Block,
    site: SiteId,
    numbers: FxHashMap<Activity, u64>,
    /// The emulator's clock, which counts its own readings.
    ticks: Arc<AtomicU64>,
    next: Register,
    last: ValueId,
    is_recorder: ValueId,
    lane: ValueId,
    is_in_recorders_warp: ValueId,
}

/// The marks of a loop, which wait in registers. They take no position until they are stored.
struct Held {
    /// Each one's activity and clock.
    marks: Vec<(Activity, Register)>,
    /// The lane that keeps this iteration's, which is also how many iterations wait.
    keeper: Register,
}

pub(super) fn add_marks(kernel: &mut Kernel, value_sites: &[Option<SiteId>]) {
    let (body, unmarked) = (std::mem::take(&mut kernel.body), kernel.clone());
    let Some(site) = body.first().map(|first| first.site) else { return };
    let (next, unset) = (registers(kernel, "next_mark", 1)(0), ValueId(0));
    let (out, numbers, ticks) = Default::default();
    let mut marker = Marker {
        kernel,
        out,
        site,
        numbers,
        ticks,
        next,
        last: unset,
        is_recorder: unset,
        lane: unset,
        is_in_recorders_warp: unset,
    };
    // The marks start before the kernel would wait for the one before it.
    if marker.kernel.launch.starts_early {
        marker.emit(Op::Sync(SyncOp::WaitForPreviousKernel));
    }
    marker.begin();
    marker.block(body, &Classifier { kernel: &unmarked, value_sites }, true, None);
    marker.end();
    kernel.body = marker.out;
}

fn registers(kernel: &mut Kernel, name: &'static str, len: u32) -> impl Fn(u32) -> Register + use<> {
    kernel.registers.push(Registers { name: Some(name), owner: None, ty: DType::U32, len });
    let array = RegistersId(kernel.registers.len() as u32 - 1);
    move |index| Register { array, index }
}

impl Marker<'_> {
    /// `held` has the block's own marks.
    fn block(&mut self, block: Block, classifier: &Classifier, is_cut: bool, held: Option<&Held>) {
        let mut stretches = if is_cut { classifier.stretches(&block) } else { Vec::new() }.into_iter().peekable();
        let mut places = held.into_iter().flat_map(|held| held.marks.iter().map(|mark| (mark.1, held.keeper)));
        for (at, Statement { mut op, site }) in block.into_iter().enumerate() {
            self.site = site;
            let activity = stretches.next_if(|stretch| stretch.start == at).map(|stretch| stretch.activity);
            activity.flatten().into_iter().for_each(|activity| self.start(activity, places.next()));
            let inner = (activity == Some(None)).then(|| self.hold_marks(&op, classifier)).flatten();
            for nested in op.blocks_mut() {
                let outer = std::mem::take(&mut self.out);
                self.block(std::mem::take(nested), classifier, activity == Some(None), inner.as_ref());
                inner.iter().for_each(|held| self.end_iteration(held));
                *nested = std::mem::replace(&mut self.out, outer);
            }
            if matches!(op, Op::Return) {
                self.end();
            }
            self.out.push(Statement { op, site });
            if let Some(held) = &inner {
                let iterations = self.read(held.keeper);
                self.store_held(held, iterations);
            }
        }
    }

    /// Registers for the marks of a loop, if whole warps run every one of them for the sake of a wgmma.
    fn hold_marks(&mut self, op: &Op, classifier: &Classifier) -> Option<Held> {
        let Op::For { body, .. } = op else { return None };
        let mut has_exit = false;
        ir::walk(body, &mut |it| has_exit |= matches!(it.op, Op::Break(_) | Op::Continue(_) | Op::Return));
        let activities: Vec<_> =
            classifier.stretches(body).into_iter().map(|stretch| stretch.activity).collect::<Option<_>>()?;
        let has_wgmma = body.iter().any(|statement| matches!(statement.op, Op::Matrix(MatrixOp::Wgmma(_))));
        (has_wgmma && !has_exit && activities.len() <= MAX_HELD_MARKS).then_some(())?;

        // Earlier branches may have left the other lanes at other positions.
        let (value, result, zero) =
            (self.read(self.next), self.value(DType::U32, Def::Statement), self.constant(DType::U32, 0));
        self.emit(Op::Warp(WarpOp::Shuffle { mode: Shuffle::Index, result, value, lane: zero }));
        self.emit(Op::Write { register: self.next, value: result });
        let (count, register) =
            (activities.len() as u32, registers(self.kernel, "held_marks", activities.len() as u32 + 1));
        self.emit(Op::Declare(register(0).array));
        (0..=count).for_each(|index| self.emit(Op::Write { register: register(index), value: zero }));
        // Or ptxas would set the accumulators between the loop's branches, and then serialise its wgmmas.
        self.emit(Op::Matrix(MatrixOp::WgmmaFence));
        Some(Held { marks: activities.into_iter().zip((0..count).map(&register)).collect(), keeper: register(count) })
    }

    /// Passes on to the next lane. After the last, all store their marks.
    fn end_iteration(&mut self, held: &Held) {
        let keeper = self.read(held.keeper);
        let following = self.by(Scalar::Add, keeper, 1);
        let value = self.by(Scalar::And, following, WARP - 1);
        self.emit(Op::Write { register: held.keeper, value });
        let (condition, outer) = (self.by(Scalar::Eq, value, 0), std::mem::take(&mut self.out));
        let iterations = self.constant(DType::U32, WARP);
        self.store_held(held, iterations);
        let then = std::mem::replace(&mut self.out, outer);
        self.emit(Op::If { condition, then, otherwise: Block::new() });
    }

    /// Stores those marks of so many `iterations` that there is room for.
    fn store_held(&mut self, held: &Held, iterations: ValueId) {
        let (first, count) = (self.read(self.next), held.marks.len() as u64);
        let [own, end] = [self.lane, iterations].map(|iterations| {
            let marks = self.by(Scalar::Mul, iterations, count);
            self.pure(Scalar::Add, DType::U32, &[first, marks])
        });
        let end = self.pure(Scalar::Min, DType::U32, &[end, self.last]);
        for (number, &(activity, clock)) in (0..).zip(&held.marks) {
            let (at, words) = (self.by(Scalar::Add, own, number), [self.number_of(activity), self.read(clock)]);
            let is_due = self.pure(Scalar::Lt, DType::Bool, &[at, end]);
            let guard = self.pure(Scalar::And, DType::Bool, &[is_due, self.is_in_recorders_warp]);
            self.store_if(guard, at, 0, words);
        }
        self.emit(Op::Write { register: self.next, value: end });
    }

    fn begin(&mut self) {
        let size = ir::threads_per_timeline_row(self.kernel);
        let warps = self.kernel.launch.threads.div_ceil(size);
        let [thread, block, rows, words] =
            [Input::Thread, Input::Block, Input::Dim(TIMELINE, 0), Input::Dim(TIMELINE, 1)]
                .map(|input| self.input(input));
        let (warp, lane) = (self.by(Scalar::Div, thread, size.into()), self.by(Scalar::Rem, thread, size.into()));
        let (first_row, marks) = (self.by(Scalar::Mul, block, warps.into()), self.by(Scalar::Div, words, 2));
        let row = self.pure(Scalar::Add, DType::U64, &[first_row, warp]);
        let (is_first_lane, has_row) = (self.by(Scalar::Eq, lane, 0), self.pure(Scalar::Lt, DType::Bool, &[row, rows]));
        self.is_recorder = self.pure(Scalar::And, DType::Bool, &[is_first_lane, has_row]);
        let (is_first_warp, in_warp) = (self.by(Scalar::Lt, lane, WARP), self.by(Scalar::Rem, thread, WARP));
        self.is_in_recorders_warp = self.pure(Scalar::And, DType::Bool, &[is_first_warp, has_row]);
        self.lane = self.pure(Scalar::Cast, DType::U32, &[in_warp]);
        let first = self.pure(Scalar::Mul, DType::U64, &[row, marks]);
        let [first, marks] = [first, marks].map(|value| self.pure(Scalar::Cast, DType::U32, &[value]));
        let end = self.pure(Scalar::Add, DType::U32, &[first, marks]);
        self.last = self.by(Scalar::Sub, end, TIMELINE_SUMMARY_WORDS as u64 / 2 + 1);
        self.emit(Op::Declare(self.next.array));
        self.emit(Op::Write { register: self.next, value: first });
        let summary = [self.special("%smid", false), self.special("%globaltimer_lo", true)];
        self.store(self.last, 1, summary);
        self.start(Activity { kind: ActivityKind::Compute, site: self.site, role: None }, None);
    }

    fn number_of(&mut self, activity: Activity) -> ValueId {
        let activities = &mut self.kernel.activities;
        let number = *self.numbers.entry(activity).or_insert_with(|| {
            activities.push(activity);
            activities.len() as u64 - 1
        });
        self.constant(DType::U32, number)
    }

    /// `held` is the register for its clock, and that of the lane that keeps it.
    fn start(&mut self, activity: Activity, held: Option<(Register, Register)>) {
        let (number, clock) = (self.number_of(activity), self.special("%clock", true));
        if let Some((register, keeper)) = held {
            let (keeper, old) = (self.read(keeper), self.read(register));
            let is_keeper = self.pure(Scalar::Eq, DType::Bool, &[keeper, self.lane]);
            let value = self.pure(Scalar::Select, DType::U32, &[is_keeper, clock, old]);
            return self.emit(Op::Write { register, value });
        }
        let at = self.read(self.next);
        self.store(at, 0, [number, clock]);
        let following = self.by(Scalar::Add, at, 1);
        let value = self.pure(Scalar::Min, DType::U32, &[following, self.last]);
        self.emit(Op::Write { register: self.next, value });
    }

    fn end(&mut self) {
        let (at, words) = (self.read(self.next), [self.constant(DType::U32, 0), self.special("%clock", true)]);
        self.store(at, 0, words);
        let unused = self.pure(Scalar::Sub, DType::U32, &[self.last, at]);
        let summary = [unused, self.special("%globaltimer_lo", true)];
        self.store(self.last, 2, summary);
    }

    fn read(&mut self, register: Register) -> ValueId {
        let result = self.value(DType::U32, Def::Statement);
        self.emit(Op::Read { result, register, to_merge: false });
        result
    }

    fn store(&mut self, offset: ValueId, later: u64, words: [ValueId; 2]) {
        self.store_if(self.is_recorder, offset, later, words);
    }

    fn store_if(&mut self, guard: ValueId, offset: ValueId, later: u64, words: [ValueId; 2]) {
        let (memory, displacement_bytes) = (Memory::Global(TIMELINE), later * u64::from(MARK_BYTES));
        let address = Address { memory, offset, unit_bytes: MARK_BYTES, displacement_bytes, block_rank: None };
        let access = Access { address, guard: Some(guard), atomicity: None, cache: CacheHint::Normal };
        self.emit(Op::Memory(MemoryOp::Store { values: words[..].into(), access }));
    }

    fn special(&mut self, register: &str, is_clock: bool) -> ValueId {
        let (result, ticks) = (self.value(DType::U32, Def::Statement), self.ticks.clone());
        let model = move |_: &[u64]| vec![if is_clock { ticks.fetch_add(1, Relaxed) / 32 % (1 << 32) } else { 0 }];
        let template = format!("mov.u32 %0, {register};");
        let ptx = InlinePtx { template, results: vec![result], operands: Vec::new(), model: Some(Arc::new(model)) };
        self.emit(Op::InlinePtx(Box::new(ptx)));
        result
    }

    fn input(&mut self, input: Input) -> ValueId {
        let known = self.kernel.values.iter().position(|value| value.def == Def::Input(input));
        let facts = Facts::between(0, i32::MAX.into());
        known.map_or_else(|| self.push(DType::U64, Def::Input(input), facts), |index| ValueId(index as u32))
    }

    /// An operation with a constant.
    fn by(&mut self, op: Scalar, value: ValueId, constant: u64) -> ValueId {
        let ty = self.kernel[value].ty;
        let constant = self.constant(ty, constant);
        self.pure(op, if matches!(op, Scalar::Eq | Scalar::Lt) { DType::Bool } else { ty }, &[value, constant])
    }

    fn pure(&mut self, op: Scalar, ty: DType, operands: &[ValueId]) -> ValueId {
        let value = self.value(ty, Def::Pure(op, operands.into()));
        self.emit(Op::Let(value));
        value
    }

    fn constant(&mut self, ty: DType, raw: u64) -> ValueId {
        self.push(ty, Def::Const(raw), Facts::exactly(ir::integer_of(ty, raw)))
    }

    fn value(&mut self, ty: DType, def: Def) -> ValueId {
        self.push(ty, def, Facts::of_type(ty))
    }

    fn push(&mut self, ty: DType, def: Def, facts: Facts) -> ValueId {
        self.kernel.values.push(Value { ty, def, facts, name: None });
        ValueId(self.kernel.values.len() as u32 - 1)
    }

    fn emit(&mut self, op: Op) {
        self.out.push(Statement { op, site: self.site });
    }
}
