//! Makes a program from a seed. It ends, stays in range, has no race, and never shows the bits of a NaN.

use fastrand::Rng;
use warploom::layout::DType::{self, *};
use warploom_codegen::ir::Scalar::{self, *};

use super::program::*;
use crate::meaning::edges::edges;
use crate::meaning::unsigned;

const INTEGERS: [DType; 8] = [U8, U16, U32, U64, I8, I16, I32, I64];
const FLOATS: [DType; 4] = [F16, BF16, F32, F64];
const NAMES: [&str; 8] = ["int", "threadIdx", "größe", "min", "t1", "i", "x", "x_1"];
const MAX_DEPTH: usize = 4;

struct Generator {
    rng: Rng,
    program: Program,
    block: Vec<Statement>,
    /// The values and the arrays of variables in scope, the exits that can be taken, and the values not yet used.
    values: Vec<Slot>,
    variables: Vec<(Slot, u32)>,
    exits: Vec<Exit>,
    unused: Vec<Slot>,
    depth: usize,
    /// How many more steps the program may have.
    budget: usize,
}

pub fn generate(seed: u64) -> Program {
    let mut g = Generator {
        rng: Rng::with_seed(seed),
        program: Program::default(),
        block: Vec::new(),
        values: Vec::new(),
        variables: Vec::new(),
        exits: Vec::new(),
        unused: Vec::new(),
        depth: 0,
        budget: 28,
    };
    for source in [Source::Thread, Source::Block, Source::Argument, Source::Extent] {
        g.define(U64, source);
    }
    g.unused.clear();
    while g.budget > 0 {
        // A thread that has returned would miss an exchange's barrier.
        if g.budget < 10 {
            g.exits = vec![Exit::Return];
        }
        g.step();
    }
    for (variable, len) in g.variables.clone() {
        (0..len).for_each(|index| _ = g.define(g.ty(variable), Source::Variable(variable, index)));
    }
    g.observe_unused(0);
    Program { body: g.block, ..g.program }
}

impl Generator {
    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn ty(&self, slot: Slot) -> DType {
        self.program.types[slot]
    }

    fn slot(&mut self, ty: DType) -> Slot {
        self.program.types.push(ty);
        self.program.types.len() - 1
    }

    /// A value that nothing else will pick.
    fn temporary(&mut self, ty: DType, source: Source) -> Slot {
        let (slot, name) = (self.slot(ty), (self.rng.u8(..12) == 0).then(|| self.pick(&NAMES)));
        self.block.push(Statement::Let { slot, name, source });
        slot
    }

    fn offer(&mut self, slot: Slot) -> Slot {
        self.values.push(slot);
        self.unused.push(slot);
        slot
    }

    fn define(&mut self, ty: DType, source: Source) -> Slot {
        let slot = self.temporary(ty, source);
        self.offer(slot)
    }

    fn apply(&mut self, op: Scalar, ty: DType, operands: &[Slot]) -> Slot {
        self.temporary(ty, Source::Operation(op, operands.into()))
    }

    fn constant(&mut self, ty: DType, raw: u64) -> Slot {
        self.temporary(ty, Source::Constant(raw & (u64::MAX >> (64 - ty.bits()))))
    }

    fn by(&mut self, op: Scalar, value: Slot, raw: u64) -> Slot {
        let constant = self.constant(if matches!(op, Shl | Shr) { U32 } else { self.ty(value) }, raw);
        self.apply(op, self.ty(value), &[value, constant])
    }

    fn any_type(&mut self) -> DType {
        match self.rng.u8(..8) {
            0..3 => U64,
            3..6 => self.pick(&INTEGERS),
            _ => self.pick(&FLOATS),
        }
    }

    /// Mostly a value in scope, and most often a recent one.
    fn operand(&mut self, ty: DType) -> Slot {
        let candidates: Vec<_> = self.values.iter().copied().filter(|&slot| self.ty(slot) == ty).collect();
        let slot = match self.rng.u8(..10) {
            0..7 if !candidates.is_empty() => {
                candidates[self.rng.usize(..candidates.len()).max(self.rng.usize(..candidates.len()))]
            }
            0..8 => {
                let column = self.rng.u64(..INPUTS as u64);
                let column = self.constant(U64, column);
                self.define(ty, Source::Input(column))
            }
            _ => {
                let raw = self.pick(&edges(ty));
                self.constant(ty, raw)
            }
        };
        self.unused.retain(|&unused| unused != slot);
        slot
    }

    fn below(&mut self, ty: DType, limit: usize) -> Slot {
        let value = self.operand(ty);
        self.by(Rem, value, limit as u64)
    }

    /// An extent or a stride: small, or such that a product of a few is near 2³² or 2⁶⁴.
    fn factor(&mut self) -> u64 {
        match self.rng.u8(..8) {
            0..3 => 1 << self.rng.u32(..8),
            3..6 => self.pick(&[2, 3, 5, 6, 7, 12, 24, 48, 96, 100]),
            6 => 1 << self.pick(&[13, 16, 26, 27, 28, 30, 31, 32, 33, 59, 62, 63]),
            _ => (1_u64 << self.pick(&[8, 16, 27, 31, 32])).wrapping_sub(self.rng.u64(..3)),
        }
    }

    /// Arithmetic of the kind that layouts make, whose range the compiler mostly knows.
    fn index(&mut self, ty: DType, depth: u32) -> Slot {
        let (factor, other) = (self.factor(), self.factor());
        if depth == 0 {
            let (from, op) = (self.pick(&[ty, ty, ty, U8, U16, U32, I32]), self.pick(&[Rem, Rem, And, Min, Div]));
            let value = self.operand(from);
            let value = self.apply(Cast, ty, &[value]);
            return if self.rng.bool() { value } else { self.by(op, value, factor - u64::from(op == And)) };
        }
        let a = self.index(ty, depth - 1);
        match self.rng.u8(..14) {
            0..3 => {
                let (high, low) = (self.by(Mul, a, factor), self.index(ty, depth - 1));
                let low = if self.rng.bool() { self.by(Rem, low, factor) } else { low };
                self.apply(Add, ty, &[high, low])
            }
            3..7 => {
                let op = self.pick(&[Div, Div, Rem, Rem, Add, Add, Sub, Mul, Xor, Or, Max]);
                self.by(op, a, factor)
            }
            7 => {
                let (high, low) = (self.by(Div, a, factor), self.by(Rem, a, factor));
                let stride = self.pick(&[factor, other]);
                let high = self.by(Mul, high, stride);
                self.apply(Add, ty, &[low, high])
            }
            8 => {
                let (op, count) = (self.pick(&[Shl, Shr]), self.pick(&[1, 3, 4, 7, 26, 31, 32, 33, 64, 67]));
                self.by(op, a, count)
            }
            9 => self.by(And, a, factor.wrapping_sub(1).wrapping_mul(other)),
            10 if ty == U64 && factor.checked_mul(other).is_some() => {
                let digit = self.by(Rem, a, factor);
                let value = self.by(Mul, digit, other);
                // `(!value ^ noise) ^ !noise` is `value`, with its facts forgotten.
                let (noise, inverse) = (self.operand(ty), self.apply(Not, ty, &[value]));
                let hidden = [self.apply(Xor, ty, &[inverse, noise]), self.apply(Not, ty, &[noise])];
                let value = self.apply(Xor, ty, &hidden);
                self.temporary(ty, Source::Promised { value, max: (factor - 1) * other, divisor: other })
            }
            _ => {
                let (b, op) = (self.index(ty, depth - 1), self.pick(&[Add, Sub, Mul, Div, Rem, Min, Max, Xor, Lt, Le]));
                if matches!(op, Lt | Le) {
                    let test = self.apply(op, Bool, &[a, b]);
                    return self.apply(Select, ty, &[test, a, b]);
                }
                self.apply(op, ty, &[a, b])
            }
        }
    }

    fn condition(&mut self) -> Slot {
        if self.rng.u8(..4) == 0 {
            let (a, b, op) = (self.condition(), self.operand(Bool), self.pick(&[And, Or, Xor]));
            let b = if self.rng.bool() { self.apply(Not, Bool, &[b]) } else { b };
            return self.apply(op, Bool, &[a, b]);
        }
        let (ty, op) = (self.any_type(), self.pick(&[Lt, Lt, Le, Le, Eq, Ne]));
        let operands =
            if ty == U64 { [self.below(ty, 5), self.below(ty, 4)] } else { [self.operand(ty), self.operand(ty)] };
        self.apply(op, Bool, &operands)
    }

    /// The bits of a float, or zero for a NaN.
    fn bits_of(&mut self, value: Slot) -> Slot {
        let bits = unsigned(self.ty(value));
        let operands =
            [self.apply(Eq, Bool, &[value, value]), self.apply(Bitcast, bits, &[value]), self.constant(bits, 0)];
        self.apply(Select, bits, &operands)
    }

    fn arithmetic(&mut self, ty: DType) -> Slot {
        let op = match ty {
            F16 | BF16 => self.pick(&[Add, Sub, Mul, Div, Neg, Abs, Min, Max, Select, Cast, Bitcast]),
            F32 | F64 => self.pick(&[Add, Sub, Mul, Div, MulAdd, Neg, Abs, Min, Max, Select, Cast, Cast, Bitcast]),
            _ => self.pick(&[
                Add,
                Sub,
                Mul,
                Div,
                Rem,
                MulHigh,
                Neg,
                Abs,
                Min,
                Max,
                And,
                Or,
                Xor,
                Not,
                Shl,
                Shr,
                CountOnes,
                LeadingZeros,
                ReverseBits,
                Select,
                Cast,
                Cast,
                Cast,
                Pack,
                Extract(0),
            ]),
        };
        let operands = match op {
            Neg | Abs | Not | ReverseBits => vec![self.operand(ty)],
            CountOnes | LeadingZeros => {
                let value = self.operand(ty);
                return self.apply(op, U32, &[value]);
            }
            MulAdd => vec![self.operand(ty), self.operand(ty), self.operand(ty)],
            Shl | Shr => vec![self.operand(ty), self.operand(U32)],
            Select => vec![self.condition(), self.operand(ty), self.operand(ty)],
            Bitcast => vec![self.operand(unsigned(ty))],
            Cast => {
                let from = self.any_type();
                let value = self.operand(from);
                // The `half` crate converts only through `f32`.
                let has_half = [from, ty].iter().any(|ty| matches!(ty, F16 | BF16));
                vec![if has_half { self.apply(Cast, F32, &[value]) } else { value }]
            }
            Pack | Extract(_) => return self.packing(op == Pack),
            _ => vec![self.operand(ty), self.operand(ty)],
        };
        self.apply(op, ty, &operands)
    }

    fn packing(&mut self, packs: bool) -> Slot {
        let (word, part) =
            self.pick(&[(U16, I8), (U32, U8), (U32, U16), (U32, I16), (U64, U16), (U64, U32), (U64, I32)]);
        let count = word.bits() / part.bits();
        let whole = if packs {
            let parts: Vec<_> = (0..count).map(|_| self.operand(part)).collect();
            self.apply(Pack, word, &parts)
        } else {
            self.operand(word)
        };
        let field = self.pick(&[part, part, U8, I8]);
        let index = self.rng.u32(..word.bits() / field.bits()) as u8;
        if packs && self.rng.bool() { whole } else { self.apply(Extract(index), field, &[whole]) }
    }

    fn step(&mut self) {
        self.budget = self.budget.saturating_sub(1);
        let (ty, row) = (self.any_type(), self.rng.usize(..ROW_TYPES.len()));
        let value = match self.rng.u8(..24) {
            0..5 => {
                let (ty, depth) = (self.pick(&[U64, U64, U64, U64, U32, U32, U16, I32, I64]), self.rng.u32(1..4));
                self.index(ty, depth)
            }
            5..10 => self.arithmetic(ty),
            10 => {
                let (index, kind) = (self.below(U64, INPUTS), self.pick(&[ty, Bool]));
                self.temporary(kind, Source::Input(index))
            }
            11 => {
                let index = self.below(U64, PRIVATE);
                self.temporary(ROW_TYPES[row], Source::Private { row, index })
            }
            12 => {
                let (index, value) = (self.below(U64, PRIVATE), self.operand(ROW_TYPES[row]));
                return self.block.push(Statement::Store { row, index, value });
            }
            13 if self.depth == 0 && self.exits.is_empty() => {
                let (value, thread) = (self.operand(U64), self.below(U64, THREADS));
                self.temporary(U64, Source::Exchanged { value, thread })
            }
            13..19 => return self.variable(ty),
            _ if self.depth < MAX_DEPTH => return self.control(),
            _ => self.condition(),
        };
        self.offer(value);
    }

    fn variable(&mut self, ty: DType) {
        if self.variables.is_empty() || self.rng.u8(..5) == 0 {
            let (variable, len) = (self.slot(ty), self.pick(&[1, 1, 1, 5]));
            let first = if ty == U64 { self.index(ty, 0) } else { self.operand(ty) };
            self.block.push(Statement::Declare(variable, vec![first; len as usize]));
            return self.variables.push((variable, len));
        }
        let (variable, len) = self.pick(&self.variables.clone());
        let (ty, start, op) = (self.ty(variable), self.rng.u32(..len), self.pick(&[Add, Sub, Mul, Max]));
        let (amount, turn) = (self.operand(ty), self.rng.u32(..2));
        let (mode, limit) = (self.rng.u8(..4), self.factor());
        for index in start..len {
            let old = self.temporary(ty, Source::Variable(variable, (index + turn) % len));
            if index == start && mode < 2 {
                self.offer(old);
            }
            let value = self.apply(op, ty, &[old, amount]);
            let value = if ty == U64 && mode != 1 { self.by(Rem, value, limit) } else { value };
            if mode > 0 {
                self.block.push(Statement::Assign { variable, index, value });
            }
        }
    }

    fn control(&mut self) {
        let label = self.slot(Bool);
        let exits = [Exit::Break(label), Exit::Continue(label)];
        let statement = match self.rng.u8(..8) {
            0..4 => {
                let (condition, then) = (self.condition(), self.nested(&[], |_| {}));
                Statement::If(condition, then, if self.rng.bool() { self.nested(&[], |_| {}) } else { Vec::new() })
            }
            4 | 5 => {
                let (ty, bounds) = self.bounds();
                let index = self.slot(ty);
                Statement::For { label, index, bounds, body: self.nested(&exits, |g| _ = g.offer(index)) }
            }
            6 => {
                let (fuel, trips) = (self.slot(U32), self.below(U32, 4));
                self.block.push(Statement::Declare(fuel, vec![trips]));
                let burn = |g: &mut Generator| {
                    let (left, none) = (g.define(U32, Source::Variable(fuel, 0)), g.constant(U32, 0));
                    let (is_spent, value) = (g.apply(Eq, Bool, &[left, none]), g.by(Sub, left, 1));
                    g.block.push(Statement::If(is_spent, vec![Statement::Exit(exits[0])], Vec::new()));
                    g.block.push(Statement::Assign { variable: fuel, index: 0, value });
                };
                Statement::Loop(label, self.nested(&exits, burn))
            }
            _ => Statement::Scope(label, self.nested(&exits[..1], |_| {})),
        };
        self.block.push(statement);
    }

    /// A few trips, some of which end just where 32 bits do.
    fn bounds(&mut self) -> (DType, [Slot; 3]) {
        let ty = self.pick(&[U64, U64, U64, U32, I32, U8]);
        let base = self.pick(match ty {
            U64 => &[0, 0, (1 << 32) - 7, (1 << 32) - 9, 1 << 40],
            I32 => &[0, u64::MAX - 3],
            _ => &[0],
        });
        let [start, end, step] = [3, 7, 3].map(|limit| {
            let small = self.below(unsigned(ty), limit);
            self.apply(Cast, ty, &[small])
        });
        let step = if self.rng.bool() { self.by(Add, step, 1) } else { self.constant(ty, 2) };
        (ty, [self.by(Add, start, base), self.by(Add, end, base), step])
    }

    fn nested(&mut self, exits: &[Exit], opening: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let outer = std::mem::take(&mut self.block);
        let marks = [self.values.len(), self.variables.len(), self.exits.len()];
        self.exits.extend(exits);
        self.depth += 1;
        opening(self);
        for _ in 0..self.rng.usize(1..5).min(self.budget + 1) {
            self.step();
        }
        self.observe_unused(marks[0]);
        if !self.exits.is_empty() && self.rng.u8(..3) == 0 {
            let exit = self.pick(&self.exits.clone());
            self.block.push(Statement::Exit(exit));
        }
        self.depth -= 1;
        self.values.truncate(marks[0]);
        self.variables.truncate(marks[1]);
        self.exits.truncate(marks[2]);
        std::mem::replace(&mut self.block, outer)
    }

    /// Makes the values in scope, from the `first` on, count for the result.
    fn observe_unused(&mut self, first: usize) {
        for value in self.unused.extract_if(.., |slot| self.values[first..].contains(slot)).collect::<Vec<_>>() {
            let value = if self.ty(value).is_float() { self.bits_of(value) } else { value };
            self.block.push(Statement::Observe { column: self.program.columns, value });
            self.program.columns += 1;
        }
    }
}
