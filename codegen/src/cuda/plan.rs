//! Decides, before anything is printed, which values get a variable and how wide each is.
//!
//! A position is a statement's number in the order of [`crate::ir::walk`], counted from 1.

use rustc_hash::FxHashMap;

use crate::ir::*;

/// The most operations that one expression may hold.
const EXPRESSION_LIMIT: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// A constant, an input or the result of an instruction.
    Elsewhere,
    Let,
    Read(Register),
    Assumed(ValueId),
}

#[derive(Clone)]
struct ValuePlan {
    origin: Origin,
    position: u32,
    uses: u32,
    /// The position of the last use.
    used_at: u32,
    is_inlined: bool,
    held_as: DType,
}

#[derive(Clone, Default)]
pub struct RegistersPlan {
    /// The positions of `Read`s, and of the wgmmas that name the registers.
    pub reads: Vec<u32>,
    pub wgmmas: Vec<u32>,
    pub is_assigned: bool,
    pub is_merged_into: bool,
    reads_wide: bool,
    writes_wide: bool,
}

#[derive(Clone, Copy, Default)]
pub struct SharedPlan {
    pub by_pointer: bool,
    pub by_address: bool,
}

#[derive(Clone, Copy)]
struct Loop {
    start: u32,
    end: u32,
    /// Loop 0 is the whole kernel.
    parent: usize,
}

struct Use {
    value: ValueId,
    position: u32,
    /// The value whose definition this is.
    user: Option<ValueId>,
}

#[derive(Default)]
pub struct Plan {
    values: Vec<ValuePlan>,
    pub registers: Vec<RegistersPlan>,
    pub shared: Vec<SharedPlan>,
    pub wgmma_fences: Vec<u32>,
    /// The positions of the waits that leave no wgmma running.
    pub wgmma_drains: Vec<u32>,
    pub sets_registers: bool,
    loops: Vec<Loop>,
    /// The innermost loop round each position.
    loop_at: Vec<usize>,
    uses: Vec<Use>,
    writes: FxHashMap<Register, Vec<u32>>,
}

/// Whether any of the sorted `positions` lies strictly between `after` and `before`.
pub fn any_between(positions: &[u32], after: u32, before: u32) -> bool {
    positions.get(positions.partition_point(|&position| position <= after)).is_some_and(|&next| next < before)
}

fn narrowest(value: &Value) -> DType {
    let fits = match value.def {
        Def::Const(raw) => raw <= u32::MAX.into(),
        Def::Input(input) if !input.is_from_host() => true,
        _ => value.facts.fits(DType::U32),
    };
    if value.ty == DType::U64 && fits { DType::U32 } else { value.ty }
}

/// Whether `value` goes on under the name that `operand` has.
fn renames(kernel: &Kernel, value: ValueId, operand: ValueId) -> bool {
    kernel[value].name == kernel[operand].name
}

impl Plan {
    pub fn new(kernel: &Kernel) -> Plan {
        let unseen = |value| {
            let held_as = narrowest(value);
            ValuePlan { origin: Origin::Elsewhere, position: 0, uses: 0, used_at: 0, is_inlined: false, held_as }
        };
        let mut plan = Plan {
            values: kernel.values.iter().map(unseen).collect(),
            registers: vec![RegistersPlan::default(); kernel.registers.len()],
            shared: vec![SharedPlan::default(); kernel.shared.len()],
            loops: vec![Loop { start: 0, end: u32::MAX, parent: 0 }],
            loop_at: vec![0],
            ..Plan::default()
        };
        plan.survey(kernel, &kernel.body, 0);
        plan.inline_single_uses(kernel);
        plan.inline_reads(kernel);
        for parameter in &kernel.parameters {
            if let Parameter::Value(value, passed_as) = *parameter {
                plan.values[value.index()].held_as = passed_as;
            }
        }
        plan.inline_copies(kernel);
        plan
    }

    /// The type of the value's variable or expression: its own, or `U32` for a `U64` that fits.
    pub fn held_as(&self, value: ValueId) -> DType {
        self.values[value.index()].held_as
    }

    pub fn registers_held_as(&self, kernel: &Kernel, id: RegistersId) -> DType {
        let plan = &self.registers[id.index()];
        if kernel[id].ty == DType::U64 && !(plan.reads_wide && plan.writes_wide) { DType::U32 } else { kernel[id].ty }
    }

    pub fn origin(&self, value: ValueId) -> Origin {
        self.values[value.index()].origin
    }

    /// Whether the value is spelt out wherever it is used.
    pub fn is_inlined(&self, value: ValueId) -> bool {
        self.values[value.index()].is_inlined
    }

    pub fn uses(&self, value: ValueId) -> u32 {
        self.values[value.index()].uses
    }

    /// The positions of the loops round `position`, innermost first.
    pub fn loop_starts(&self, position: u32) -> impl Iterator<Item = u32> {
        let loops =
            std::iter::successors(Some(self.loop_at[position as usize]), |&inner| Some(self.loops[inner].parent));
        loops.take_while(|&index| index != 0).map(|index| self.loops[index].start)
    }

    fn survey(&mut self, kernel: &Kernel, block: &Block, enclosing: usize) {
        for Statement { op, .. } in block {
            let position = self.loop_at.len() as u32;
            self.loop_at.push(enclosing);
            self.note_mentions(kernel, op, position);
            self.note_kind(kernel, op, position);
            if op.is_loop() {
                let inner = self.loops.len();
                self.loops.push(Loop { start: position, end: 0, parent: enclosing });
                // The head of a loop runs on every trip.
                self.loop_at[position as usize] = inner;
                op.blocks().for_each(|body| self.survey(kernel, body, inner));
                self.loops[inner].end = self.loop_at.len() as u32;
            } else {
                op.blocks().for_each(|nested| self.survey(kernel, nested, enclosing));
            }
        }
    }

    fn note_use(&mut self, value: ValueId, position: u32, user: Option<ValueId>) {
        self.values[value.index()].uses += 1;
        self.values[value.index()].used_at = position;
        self.uses.push(Use { value, position, user });
    }

    fn note_mentions(&mut self, kernel: &Kernel, op: &Op, position: u32) {
        let user = if let Op::Assume { result, .. } = *op { Some(result) } else { None };
        let by_pointer = matches!(
            op,
            Op::Memory(MemoryOp::Load { access, .. } | MemoryOp::Store { access, .. }) if access.atomicity.is_none()
        );
        op.mentions(&mut |mention| match mention {
            Mention::Operand(value) => self.note_use(value, position, user),
            Mention::Result(value) => self.values[value.index()].position = position,
            Mention::Reads(register) if matches!(op, Op::Matrix(_)) => {
                self.registers[register.array.index()].wgmmas.push(position);
            }
            Mention::Reads(register) => self.registers[register.array.index()].reads.push(position),
            Mention::Writes(register) => self.writes.entry(register).or_default().push(position),
            Mention::Memory(Memory::Shared(piece)) if by_pointer => self.shared[piece.index()].by_pointer = true,
            Mention::Memory(Memory::Shared(piece)) => self.shared[piece.index()].by_address = true,
            Mention::Memory(Memory::Global(_)) | Mention::TensorMap(_) => {}
        });
        if let Op::Let(value) = *op
            && let Def::Pure(_, operands) = &kernel[value].def
        {
            operands.iter().for_each(|&operand| self.note_use(operand, position, Some(value)));
        }
    }

    fn note_kind(&mut self, kernel: &Kernel, op: &Op, position: u32) {
        let is_wide = |value: ValueId| narrowest(&kernel[value]) == DType::U64;
        match *op {
            Op::Let(value) => self.values[value.index()].origin = Origin::Let,
            Op::Assume { result, value } => self.values[result.index()].origin = Origin::Assumed(value),
            Op::Read { result, register, to_merge } => {
                self.values[result.index()].origin = Origin::Read(register);
                let registers = &mut self.registers[register.array.index()];
                registers.reads_wide |= is_wide(result);
                registers.is_merged_into |= to_merge;
            }
            Op::Write { register, value } => {
                let registers = &mut self.registers[register.array.index()];
                registers.writes_wide |= is_wide(value);
                registers.is_assigned = true;
            }
            // The variable of a loop also holds the first index that is out of range.
            Op::For { index, start, end, step, .. } if kernel[index].ty == DType::U64 => {
                let last = kernel[index].facts.max.min(kernel[end].facts.max - 1);
                let fits = !is_wide(start) && last + kernel[step].facts.max <= u32::MAX.into();
                self.values[index.index()].held_as = if fits { DType::U32 } else { DType::U64 };
            }
            Op::Matrix(MatrixOp::WgmmaFence) => self.wgmma_fences.push(position),
            Op::Matrix(MatrixOp::WgmmaWait { pending: 0 }) => self.wgmma_drains.push(position),
            Op::Sync(SyncOp::SetRegisters { .. }) => self.sets_registers = true,
            _ => {}
        }
    }

    /// Folds an unnamed value into its only use, unless that is in a deeper loop or the expression grows too long.
    fn inline_single_uses(&mut self, kernel: &Kernel) {
        let mut sizes = vec![1; self.values.len()];
        for index in 0..self.uses.len() {
            let Use { value, position, user } = self.uses[index];
            let plan = &self.values[value.index()];
            let size = sizes[value.index()] + user.map_or(0, |user| sizes[user.index()]);
            if matches!(plan.origin, Origin::Let | Origin::Assumed(_))
                && plan.uses == 1
                && (kernel[value].name.is_none() || user.is_some_and(|user| renames(kernel, user, value)))
                && self.loop_at[plan.position as usize] == self.loop_at[position as usize]
                && size <= EXPRESSION_LIMIT
            {
                self.values[value.index()].is_inlined = true;
                user.into_iter().for_each(|user| sizes[user.index()] = size);
            }
        }
    }

    /// Lets the uses of a `Read` name the register itself, where no write to it can come between.
    fn inline_reads(&mut self, kernel: &Kernel) {
        self.values.iter_mut().for_each(|plan| plan.used_at = 0);
        for &Use { value, position, user } in self.uses.iter().rev() {
            let user = user.map(|user| &self.values[user.index()]).filter(|user| user.is_inlined);
            let mut position = user.map_or(position, |user| user.used_at);
            // A use in a loop that the definition is outside of may follow any statement of that loop.
            let mut inner = self.loop_at[position as usize];
            let plan = &mut self.values[value.index()];
            while self.loops[inner].start > plan.position {
                Loop { end: position, parent: inner, .. } = self.loops[inner];
            }
            plan.used_at = plan.used_at.max(position);
        }
        for (index, value) in kernel.values.iter().enumerate() {
            let ValuePlan { origin: Origin::Read(register), position, used_at, .. } = self.values[index] else {
                continue;
            };
            let writes = self.writes.get(&register).map_or(&[][..], Vec::as_slice);
            let has_own_name = value.name.is_some() && value.name != kernel[register.array].name;
            self.values[index].is_inlined = !has_own_name && !any_between(writes, position, used_at);
            if self.registers_held_as(kernel, register.array) == DType::U32 {
                self.values[index].held_as = DType::U32;
            }
        }
    }

    /// Lets a value that only gives another new facts, or a type that is held alike, share that one's variable.
    fn inline_copies(&mut self, kernel: &Kernel) {
        let mut is_variable: Vec<_> = self.values.iter().map(|plan| !plan.is_inlined).collect();
        for (index, value) in kernel.values.iter().enumerate() {
            let operand = match (self.values[index].origin, &value.def) {
                (Origin::Assumed(operand), _) => operand,
                (Origin::Let, Def::Pure(Scalar::Cast, operands)) => operands[0],
                _ => continue,
            };
            let adds_a_name = value.name.is_some() && kernel[operand].name.is_none() && !self.is_inlined(operand);
            let is_read = matches!(self.origin(operand), Origin::Read(_));
            if is_variable[operand.index()]
                && self.held_as(operand) == self.values[index].held_as
                && (is_read || !adds_a_name)
            {
                self.values[index].is_inlined = true;
                is_variable[index] = true;
            }
        }
    }
}
