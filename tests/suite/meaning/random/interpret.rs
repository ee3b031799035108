//! Runs a program with Rust's own operators. It shares no code with the compiler or the emulator.

use warploom::layout::{DType, Element, bf16, f16};
use warploom_codegen::ir::Scalar::{self, *};

use super::program::*;

#[derive(Clone)]
struct Thread<'a> {
    program: &'a Program,
    /// The values of `Thread`, `Block` and `Argument`.
    given: [u64; 3],
    input: &'a [u64],
    /// One element for a value, and more for an array of variables.
    slots: Vec<Vec<u64>>,
    rows: [[u64; PRIVATE]; ROW_TYPES.len()],
    output: Vec<u64>,
    has_returned: bool,
}

/// The output of every thread, one after another.
pub fn interpret(program: &Program, input: &[u64], argument: u64) -> Vec<u64> {
    let mut output = Vec::new();
    for (input, block) in input.chunks(THREADS * INPUTS).zip(0..) {
        let start = |(input, thread)| Thread {
            program,
            given: [thread, block, argument],
            input,
            slots: vec![Vec::new(); program.types.len()],
            rows: Default::default(),
            output: vec![0; program.columns],
            has_returned: false,
        };
        let mut threads: Vec<_> = input.chunks(INPUTS).zip(0..).map(start).collect();
        for statement in &program.body {
            if let Statement::Let { slot, source: Source::Exchanged { value, thread }, .. } = *statement {
                let offered: Vec<_> = threads.iter().map(|each| each.get(value)).collect();
                threads.iter_mut().for_each(|each| each.slots[slot] = vec![offered[each.get(thread) as usize]]);
                continue;
            }
            for thread in threads.iter_mut().filter(|thread| !thread.has_returned) {
                thread.has_returned = thread.run(statement).is_err();
            }
        }
        output.extend(threads.into_iter().flat_map(|thread| thread.output));
    }
    output
}

impl Thread<'_> {
    fn get(&self, slot: Slot) -> u64 {
        self.slots[slot][0]
    }

    fn run_all(&mut self, block: &[Statement]) -> Result<(), Exit> {
        block.iter().try_for_each(|statement| self.run(statement))
    }

    /// Whether the loop goes on.
    fn trip(&mut self, label: Slot, body: &[Statement]) -> Result<bool, Exit> {
        match self.run_all(body) {
            Err(exit) if exit == Exit::Break(label) => Ok(false),
            Err(exit) if exit != Exit::Continue(label) => Err(exit),
            _ => Ok(true),
        }
    }

    fn run(&mut self, statement: &Statement) -> Result<(), Exit> {
        match *statement {
            Statement::Let { slot, ref source, .. } => {
                self.slots[slot] = vec![self.value(self.program.types[slot], source)]
            }
            Statement::Declare(variable, ref first) => {
                self.slots[variable] = first.iter().map(|&slot| self.get(slot)).collect()
            }
            Statement::Assign { variable, index, value } => self.slots[variable][index as usize] = self.get(value),
            Statement::Store { row, index, value } => self.rows[row][self.get(index) as usize] = self.get(value),
            Statement::Observe { column, value } => {
                self.output[column] = self.output[column].wrapping_mul(3).wrapping_add(self.get(value)).wrapping_add(1);
            }
            Statement::If(condition, ref then, ref otherwise) => {
                self.run_all(if self.get(condition) == 1 { then } else { otherwise })?;
            }
            Statement::For { label, index, bounds: [start, end, step], ref body } => {
                let ty = self.program.types[index];
                self.slots[index] = vec![self.get(start)];
                while apply(Lt, DType::Bool, ty, &[self.get(index), self.get(end)]) == 1 && self.trip(label, body)? {
                    self.slots[index][0] = apply(Add, ty, ty, &[self.get(index), self.get(step)]);
                }
            }
            Statement::Loop(label, ref body) => while self.trip(label, body)? {},
            Statement::Scope(label, ref body) => _ = self.trip(label, body)?,
            Statement::Exit(exit) => return Err(exit),
        }
        Ok(())
    }

    fn value(&self, ty: DType, source: &Source) -> u64 {
        match *source {
            Source::Constant(raw) => raw,
            Source::Thread => self.given[0],
            Source::Block => self.given[1],
            Source::Argument => self.given[2],
            Source::Extent => INPUTS as u64,
            Source::Input(column) if ty == DType::Bool => self.input[self.get(column) as usize] & 1,
            Source::Input(column) => low_bits(ty, self.input[self.get(column) as usize]),
            Source::Operation(op, ref operands) => {
                let raws: Vec<_> = operands.iter().map(|&slot| self.get(slot)).collect();
                apply(op, ty, self.program.types[operands[0]], &raws)
            }
            Source::Promised { value, max, divisor } => {
                assert!(self.get(value) <= max && self.get(value).is_multiple_of(divisor), "the promise is false");
                self.get(value)
            }
            Source::Variable(variable, index) => self.slots[variable][index as usize],
            Source::Private { row, index } => self.rows[row][self.get(index) as usize],
            Source::Exchanged { .. } => unreachable!("exchanges are at the top level"),
        }
    }
}

fn low_bits(ty: DType, word: u64) -> u64 {
    word & (u64::MAX >> (64 - ty.bits()))
}

macro_rules! cast {
    ($value:expr, $to:expr) => {
        match $to {
            DType::F16 => f16::from_f32($value as f32).to_raw(),
            DType::BF16 => bf16::from_f32($value as f32).to_raw(),
            DType::F32 => ($value as f32).to_raw(),
            DType::F64 => ($value as f64).to_raw(),
            DType::U8 => ($value as u8).to_raw(),
            DType::U16 => ($value as u16).to_raw(),
            DType::U32 => ($value as u32).to_raw(),
            DType::U64 => ($value as u64).to_raw(),
            DType::I8 => ($value as i8).to_raw(),
            DType::I16 => ($value as i16).to_raw(),
            DType::I32 => ($value as i32).to_raw(),
            _ => ($value as i64).to_raw(),
        }
    };
}

macro_rules! integer {
    ($ty:ty, $op:expr, $to:expr, $raws:expr) => {{
        let [a, b] = [$raws[0], $raws[$raws.len() - 1]].map(<$ty>::from_raw);
        match $op {
            Add => a.wrapping_add(b).to_raw(),
            Sub => a.wrapping_sub(b).to_raw(),
            Mul => a.wrapping_mul(b).to_raw(),
            Div | Rem if b == 0 => 0,
            Div => a.wrapping_div(b).to_raw(),
            Rem => a.wrapping_rem(b).to_raw(),
            MulHigh => ((i128::from(a).wrapping_mul(b.into()) >> <$ty>::BITS) as $ty).to_raw(),
            Neg => a.wrapping_neg().to_raw(),
            Abs => a.abs_diff(0).to_raw(),
            Min => a.min(b).to_raw(),
            Max => a.max(b).to_raw(),
            Not => (!a).to_raw(),
            Shl => a.wrapping_shl($raws[1] as u32).to_raw(),
            Shr => a.wrapping_shr($raws[1] as u32).to_raw(),
            CountOnes => a.count_ones().into(),
            LeadingZeros => a.leading_zeros().into(),
            ReverseBits => a.reverse_bits().to_raw(),
            Cast => cast!(a, $to),
            op => compare(op, a, b),
        }
    }};
}

macro_rules! float {
    ($ty:ty, $wide:ty, $op:expr, $to:expr, $raws:expr) => {{
        let [a, b, c] = [0, 1, 2].map(|at: usize| <$ty>::from_raw($raws[at.min($raws.len() - 1)]));
        let [x, y, z] = [a, b, c].map(<$wide>::from);
        let is_below = x.total_cmp(&y).is_lt();
        match $op {
            Add => (a + b).to_raw(),
            Sub => (a - b).to_raw(),
            Mul => (a * b).to_raw(),
            Div => (a / b).to_raw(),
            MulAdd => x.mul_add(y, z).to_raw(),
            Neg => (-a).to_raw(),
            Abs => (if a.is_sign_negative() { -a } else { a }).to_raw(),
            Min | Max if a.is_nan() => b.to_raw(),
            Min | Max => (if b.is_nan() || is_below == ($op == Min) { a } else { b }).to_raw(),
            Cast => cast!(x, $to),
            op => compare(op, a, b),
        }
    }};
}

fn compare<T: PartialOrd>(op: Scalar, a: T, b: T) -> u64 {
    u64::from(match op {
        Eq => a == b,
        Ne => a != b,
        Lt => a < b,
        Le => a <= b,
        _ => unreachable!("{op:?} is never generated"),
    })
}

#[allow(clippy::unnecessary_cast, reason = "one text serves all types")]
fn apply(op: Scalar, to: DType, from: DType, raws: &[u64]) -> u64 {
    match (op, from) {
        (Select, _) => raws[2 - raws[0] as usize],
        (Bitcast, _) => raws[0],
        (Pack, _) => raws.iter().rev().fold(0, |word, part| word << from.bits() | part),
        (Extract(index), _) => low_bits(to, raws[0] >> (u32::from(index) * to.bits())),
        (And, _) => raws[0] & raws[1],
        (Or, _) => raws[0] | raws[1],
        (Xor, _) => raws[0] ^ raws[1],
        (Not, DType::Bool) => 1 - raws[0],
        (_, DType::U8) => integer!(u8, op, to, raws),
        (_, DType::U16) => integer!(u16, op, to, raws),
        (_, DType::U32) => integer!(u32, op, to, raws),
        (_, DType::U64) => integer!(u64, op, to, raws),
        (_, DType::I8) => integer!(i8, op, to, raws),
        (_, DType::I16) => integer!(i16, op, to, raws),
        (_, DType::I32) => integer!(i32, op, to, raws),
        (_, DType::I64) => integer!(i64, op, to, raws),
        (_, DType::F16) => float!(f16, f32, op, to, raws),
        (_, DType::BF16) => float!(bf16, f32, op, to, raws),
        (_, DType::F32) => float!(f32, f32, op, to, raws),
        _ => float!(f64, f64, op, to, raws),
    }
}
