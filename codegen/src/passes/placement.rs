//! Gives each pure value its `Let`: outside every loop that it does not depend on, and otherwise as late as possible,
//! so that one warp role's addresses take no registers from another's.

use crate::ir::{Block, Def, Kernel, Mention, Op, Scalar, SiteId, Statement, Value, ValueId};

/// A block of the kernel. Blocks are numbered in program order, so an enclosing block has the smaller number.
#[derive(Clone, Copy)]
struct Nest {
    parent: usize,
    depth: usize,
    is_loop_body: bool,
}

struct Placement<'a> {
    values: &'a [Value],
    nests: Vec<Nest>,
    /// For each value, the outermost block in which it could be computed.
    earliest: Vec<usize>,
    /// For each value, the innermost block around all its uses; then, the block chosen for it, until it is emitted.
    home: Vec<Option<usize>>,
}

pub(super) fn place_pure_values(kernel: &mut Kernel) {
    let count = kernel.values.len();
    let mut placement =
        Placement { values: &kernel.values, nests: Vec::new(), earliest: vec![0; count], home: vec![None; count] };
    placement.survey(&kernel.body, Nest { parent: 0, depth: 0, is_loop_body: false });
    placement.choose_homes();
    kernel.body = placement.rebuild(std::mem::take(&mut kernel.body), &mut Vec::new());
}

impl Placement<'_> {
    fn survey(&mut self, block: &Block, nest: Nest) {
        let here = self.nests.len();
        self.nests.push(nest);
        for statement in block {
            // A loop's index belongs to its body, which is the next block.
            let defined_in = if statement.op.is_loop() { self.nests.len() } else { here };
            statement.op.mentions(&mut |mention| match mention {
                Mention::Operand(value) => self.use_in(value, here),
                Mention::Result(value) => self.earliest[value.index()] = defined_in,
                _ => {}
            });
            for nested in statement.op.blocks() {
                self.survey(nested, Nest { parent: here, depth: nest.depth + 1, is_loop_body: statement.op.is_loop() });
            }
        }
    }

    fn use_in(&mut self, value: ValueId, mut block: usize) {
        let mut other = self.home[value.index()].unwrap_or(block);
        while block != other {
            (block, other) = (self.nests[block.max(other)].parent, block.min(other));
        }
        self.home[value.index()] = Some(block);
    }

    fn choose_homes(&mut self) {
        let values = self.values;
        for (index, value) in values.iter().enumerate() {
            if let Def::Pure(_, operands) = &value.def {
                self.earliest[index] =
                    operands.iter().map(|operand| self.earliest[operand.index()]).fold(0, usize::max);
            }
        }
        for (index, value) in values.iter().enumerate().rev() {
            let (Def::Pure(op, operands), Some(mut home)) = (&value.def, self.home[index]) else {
                self.home[index] = None;
                continue;
            };
            // Adding a constant is free in most instructions, and hoisting it would cost a register.
            let is_free = *op == Scalar::Add && matches!(values[operands[1].index()].def, Def::Const(_));
            let mut block = home;
            while block > self.earliest[index] && !(is_free && value.ty.is_integer()) {
                let nest = self.nests[block];
                block = nest.parent;
                home = if nest.is_loop_body { block } else { home };
            }
            self.home[index] = Some(home);
            operands.iter().for_each(|&operand| self.use_in(operand, home));
        }
    }

    /// `open` holds the rebuilt part of each enclosing block, outermost first.
    fn rebuild(&mut self, block: Block, open: &mut Vec<Block>) -> Block {
        let depth = open.len();
        open.push(Vec::with_capacity(2 * block.len()));
        for mut statement in block {
            statement.op.mentions(&mut |mention| {
                if let Mention::Operand(value) = mention {
                    self.emit(value, statement.site, open);
                }
            });
            for nested in statement.op.blocks_mut() {
                *nested = self.rebuild(std::mem::take(nested), open);
            }
            open[depth].push(statement);
        }
        open.pop().unwrap_or_default()
    }

    /// Appends the `Let`s that `value` still needs to their blocks. An unrolled sum is too deep for recursion.
    fn emit(&mut self, value: ValueId, site: SiteId, open: &mut [Block]) {
        let mut pending: smallvec::SmallVec<[ValueId; 16]> = smallvec::smallvec![value];
        while let Some(&value) = pending.last() {
            if let (Def::Pure(_, operands), Some(home)) = (&self.values[value.index()].def, self.home[value.index()]) {
                if let Some(&missing) = operands.iter().find(|operand| self.home[operand.index()].is_some()) {
                    pending.push(missing);
                    continue;
                }
                open[self.nests[home].depth].push(Statement { op: Op::Let(value), site });
                self.home[value.index()] = None;
            }
            pending.pop();
        }
    }
}
