//! A program as a kernel.

use warploom::layout::DType;
use warploom::prelude::*;
use warploom_codegen::ir::{Facts, Label, Op};
use warploom_codegen::trace::{self, Node, Region, Registers};

use super::generate::generate;
use super::program::*;
use crate::meaning::{from_word, to_word};

/// Each tensor has a row for each thread.
#[kernel]
pub fn random(
    input: In<u64>,
    output: InOut<u64>,
    shorts: InOut<i16>,
    longs: InOut<u64>,
    argument: Val<u64>,
    seed: u64,
) {
    let (block, thread) = (grid(BLOCKS), instr::thread_index(THREADS));
    let program = generate(seed);
    // This proves most indices to be in range. Those of `shorts` are left to be checked.
    let rows = BLOCKS * THREADS;
    require((input.dim(0) == rows) & (input.dim(1) >= INPUTS), "too little input");
    require((output.dim(0) == rows) & (output.dim(1) == program.columns), "the wrong shape of output");
    require((longs.dim(0) == rows) & (longs.dim(1) == PRIVATE), "the wrong shape of private rows");
    let floats = smem::<f32>(Layout::row_major((THREADS, PRIVATE)));
    for index in 0..PRIVATE {
        floats[(thread, index)] = 0.0;
    }
    let post = smem::<u64>(Layout::row_major(THREADS));
    let slots = vec![None; program.types.len()];
    Tracer { program: &program, slots, block, thread, argument, input, output, shorts, longs, floats, post }
        .block(&program.body);
}

#[derive(Clone, Copy)]
enum Traced {
    Value(Node),
    Variables(Registers),
    Label(Label),
}

struct Tracer<'a> {
    program: &'a Program,
    slots: Vec<Option<Traced>>,
    block: Val<usize>,
    thread: Val<usize>,
    argument: Val<u64>,
    input: In<u64>,
    output: InOut<u64>,
    shorts: InOut<i16>,
    longs: InOut<u64>,
    floats: Shared<f32>,
    post: Shared<u64>,
}

impl Tracer<'_> {
    fn node(&self, slot: Slot) -> Node {
        let Some(Traced::Value(node)) = self.slots[slot] else { panic!("{slot} is no value") };
        node
    }

    fn val<T: Element>(&self, slot: Slot) -> Val<T> {
        Val::from_node(self.node(slot))
    }

    fn variables(&self, slot: Slot) -> Registers {
        let Some(Traced::Variables(registers)) = self.slots[slot] else { panic!("{slot} is no variable") };
        registers
    }

    fn label(&mut self, slot: Slot) -> Label {
        let Traced::Label(label) = *self.slots[slot].get_or_insert_with(|| Traced::Label(trace::label())) else {
            panic!("{slot} is no label")
        };
        label
    }

    fn row(&self) -> Val<usize> {
        self.block * THREADS + self.thread
    }

    fn block(&mut self, statements: &[Statement]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn region(&mut self, mut region: Region, statements: &[Statement]) -> Region {
        region.append(|| self.block(statements));
        region
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Let { slot, name, ref source } => {
                let node = self.value(self.program.types[slot], source);
                name.into_iter().for_each(|name| trace::name(node, name));
                self.slots[slot] = Some(Traced::Value(node));
            }
            Statement::Declare(variable, ref first) => {
                let registers = trace::declare(None, self.program.types[variable], first.len() as u32);
                first.iter().zip(0..).for_each(|(&value, index)| registers.write(index, self.node(value)));
                self.slots[variable] = Some(Traced::Variables(registers));
            }
            Statement::Assign { variable, index, value } => self.variables(variable).write(index, self.node(value)),
            Statement::Store { row, index, value } => match (row, self.val::<usize>(index)) {
                (0, index) => self.shorts.set((self.row(), index), self.val(value)),
                (1, index) => self.longs.set((self.row(), index), self.val(value)),
                (_, index) => self.floats.set((self.thread, index), self.val(value)),
            },
            Statement::Observe { column, value } => {
                let (at, word) = ((self.row(), column), Val::<u64>::from_node(to_word(self.node(value))));
                self.output.set(at, self.output.get(at) * 3 + word + 1);
            }
            Statement::If(condition, ref then, ref otherwise) => {
                let condition = trace::simplified_here(self.node(condition));
                let then = self.region(Region::arm(condition, true), then);
                trace::emit_if(condition, then, self.region(Region::arm(condition, false), otherwise));
            }
            Statement::For { label, index, bounds, ref body } => {
                let bounds = bounds.map(|bound| self.node(bound));
                assert!(trace::can_count(bounds[1], bounds[2]));
                trace::count(self.label(label), bounds, |node| {
                    self.slots[index] = Some(Traced::Value(node));
                    self.block(body);
                });
            }
            Statement::Loop(label, ref body) => {
                let (label, body) = (self.label(label), self.region(Region::repeated(), body).into_block());
                trace::emit(Op::Loop { label, body });
            }
            Statement::Scope(label, ref body) => {
                let (label, body) = (self.label(label), self.region(Region::once(), body).into_block());
                trace::emit(Op::Scope { label, body });
            }
            Statement::Exit(Exit::Break(label)) => trace::emit(Op::Break(self.label(label))),
            Statement::Exit(Exit::Continue(label)) => trace::emit(Op::Continue(self.label(label))),
            Statement::Exit(Exit::Return) => trace::emit(Op::Return),
        }
    }

    fn value(&self, ty: DType, source: &Source) -> Node {
        match *source {
            Source::Constant(raw) => trace::constant(ty, raw),
            Source::Thread => self.thread.node(),
            Source::Block => self.block.node(),
            Source::Argument => self.argument.node(),
            Source::Extent => self.input.dim(1).node(),
            Source::Input(column) => {
                let word = self.input.get((self.row(), self.val::<usize>(column)));
                from_word(ty, (if ty == DType::Bool { word & 1 } else { word }).node())
            }
            Source::Operation(op, ref operands) => {
                trace::pure(op, ty, &operands.iter().map(|&slot| self.node(slot)).collect::<Vec<_>>())
            }
            Source::Promised { value, max, divisor } => {
                trace::assume(self.node(value), Facts { min: 0, max: max.into(), divisor })
            }
            Source::Variable(variable, index) => self.variables(variable).read(index),
            Source::Private { row, index } => match (row, self.val::<usize>(index)) {
                (0, index) => self.shorts.get((self.row(), index)).node(),
                (1, index) => self.longs.get((self.row(), index)).node(),
                (_, index) => self.floats.get((self.thread, index)).node(),
            },
            Source::Exchanged { value, thread } => {
                self.post.set(self.thread, self.val(value));
                instr::sync_block();
                let received = self.post.get(self.val::<usize>(thread));
                instr::sync_block();
                received.node()
            }
        }
    }
}
