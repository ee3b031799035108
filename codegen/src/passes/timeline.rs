//! Makes the first thread of each warpgroup record its [timeline](crate::ir::TIMELINE).
//!
//! It runs when all else is placed, so the marks move nothing. A mark is a read of the clock, a store and a saturating step.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::activities::Classifier;
use crate::ir::{
    self, Access, Activity, ActivityKind, Address, Block, CacheHint, DType, Def, Facts, InlinePtx, Input, Kernel,
    Memory, MemoryOp, Op, Register, Registers, RegistersId, Scalar, SiteId, Statement, TIMELINE,
    TIMELINE_SUMMARY_WORDS, Value, ValueId,
};

const MARK_BYTES: u8 = 8;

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
}

pub(super) fn add_marks(kernel: &mut Kernel, value_sites: &[Option<SiteId>]) {
    let (body, unmarked) = (std::mem::take(&mut kernel.body), kernel.clone());
    let Some(site) = body.first().map(|first| first.site) else { return };
    // The marks start before the kernel would wait for the one before it.
    kernel.launch.starts_early = false;
    kernel.registers.push(Registers { name: Some("next_mark"), ty: DType::U32, len: 1 });
    let next = Register { array: RegistersId(kernel.registers.len() as u32 - 1), index: 0 };
    let (out, numbers, ticks) = Default::default();
    let mut marker = Marker { kernel, out, site, numbers, ticks, next, last: ValueId(0), is_recorder: ValueId(0) };
    marker.begin();
    marker.block(body, &Classifier { kernel: &unmarked, value_sites }, true);
    marker.end();
    kernel.body = marker.out;
}

impl Marker<'_> {
    fn block(&mut self, block: Block, classifier: &Classifier, is_cut: bool) {
        let mut stretches = if is_cut { classifier.stretches(&block) } else { Vec::new() }.into_iter().peekable();
        for (at, Statement { mut op, site }) in block.into_iter().enumerate() {
            self.site = site;
            let activity = stretches.next_if(|stretch| stretch.start == at).map(|stretch| stretch.activity);
            activity.flatten().into_iter().for_each(|activity| self.start(activity));
            for nested in op.blocks_mut() {
                let outer = std::mem::take(&mut self.out);
                self.block(std::mem::take(nested), classifier, activity == Some(None));
                *nested = std::mem::replace(&mut self.out, outer);
            }
            if matches!(op, Op::Return) {
                self.end();
            }
            self.out.push(Statement { op, site });
        }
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
        let first = self.pure(Scalar::Mul, DType::U64, &[row, marks]);
        let [first, marks] = [first, marks].map(|value| self.pure(Scalar::Cast, DType::U32, &[value]));
        let end = self.pure(Scalar::Add, DType::U32, &[first, marks]);
        self.last = self.by(Scalar::Sub, end, TIMELINE_SUMMARY_WORDS as u64 / 2 + 1);
        self.emit(Op::Declare(self.next.array));
        self.emit(Op::Write { register: self.next, value: first });
        let summary = [self.special("%smid", false), self.special("%globaltimer_lo", true)];
        self.store(self.last, 1, summary);
        self.start(Activity { kind: ActivityKind::Compute, site: self.site, role: None });
    }

    fn start(&mut self, activity: Activity) {
        let activities = &mut self.kernel.activities;
        let number = *self.numbers.entry(activity).or_insert_with(|| {
            activities.push(activity);
            activities.len() as u64 - 1
        });
        let at = self.mark(number);
        let following = self.by(Scalar::Add, at, 1);
        let value = self.pure(Scalar::Min, DType::U32, &[following, self.last]);
        self.emit(Op::Write { register: self.next, value });
    }

    fn end(&mut self) {
        let at = self.mark(0);
        let unused = self.pure(Scalar::Sub, DType::U32, &[self.last, at]);
        let summary = [unused, self.special("%globaltimer_lo", true)];
        self.store(self.last, 2, summary);
    }

    /// Gives its position.
    fn mark(&mut self, number: u64) -> ValueId {
        let at = self.value(DType::U32, Def::Statement);
        self.emit(Op::Read { result: at, register: self.next, to_merge: false });
        let words = [self.constant(DType::U32, number), self.special("%clock", true)];
        self.store(at, 0, words);
        at
    }

    fn store(&mut self, offset: ValueId, later: u64, words: [ValueId; 2]) {
        let (memory, displacement_bytes) = (Memory::Global(TIMELINE), later * u64::from(MARK_BYTES));
        let address = Address { memory, offset, unit_bytes: MARK_BYTES, displacement_bytes, block_rank: None };
        let access = Access { address, guard: Some(self.is_recorder), atomicity: None, cache: CacheHint::Normal };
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
        self.pure(op, if op == Scalar::Eq { DType::Bool } else { ty }, &[value, constant])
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
