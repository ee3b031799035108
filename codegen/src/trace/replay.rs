//! Emitting recorded scalar code again, with other values in place of its results.
//!
//! Each replay folds and simplifies afresh, so a function of one element costs the same as if it had been called for
//! each element.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::{Node, Region, Registers, count, declare, emit, emit_if, emit_scope, enter_site, label, pure, with};
use crate::ir::{
    Access, Address, Atomic, Block, DType, Def, Facts, Label, MemoryOp, Op, Printed, Register, RegistersId, Statement,
    Tentative, ValueId, WarpOp,
};

/// What stands for the recorded values, registers and labels in one replay.
#[derive(Default)]
pub struct Replay<'a> {
    outer: Option<&'a Replay<'a>>,
    /// Whether the values and variables that the recorded code does not define exist where it is replayed.
    is_in_place: bool,
    values: RefCell<FxHashMap<ValueId, Node>>,
    registers: RefCell<FxHashMap<RegistersId, Registers>>,
    labels: RefCell<FxHashMap<Label, Label>>,
}

/// Whether [`Replay::statement`] takes it: it is what one thread does alone.
pub fn is_replayable(op: &Op) -> bool {
    match op {
        Op::Warp(_) | Op::Sync(_) | Op::Copy(_) | Op::Matrix(_) | Op::Tmem(_) => false,
        Op::Memory(op) => !matches!(op, MemoryOp::ProxyFence(_)),
        Op::Tentative(tentative) => matches!(tentative, Tentative::Nothing | Tentative::Tile(_)),
        _ => true,
    }
}

impl Replay<'_> {
    /// A replay of code where it was recorded.
    pub fn in_place() -> Self {
        Replay { is_in_place: true, ..Replay::default() }
    }

    /// A replay of code that may use this one's values, and whose own hide those.
    pub fn inner(&self) -> Replay<'_> {
        Replay { outer: Some(self), ..Replay::default() }
    }

    /// Runs `replay`, and then forgets the values that it made, so that the same code can be replayed again.
    pub fn forgetting(&self, replay: impl FnOnce()) {
        let known = self.values.borrow().clone();
        replay();
        self.values.replace(known);
    }

    pub fn bind(&self, recorded: ValueId, node: Node) {
        Node::of(recorded).name().into_iter().for_each(|name| super::name(node, name));
        self.values.borrow_mut().insert(recorded, node);
    }

    /// A new label, which the recorded exits from `recorded` now take.
    pub fn relabel(&self, recorded: Label) -> Label {
        let new = label();
        self.labels.borrow_mut().insert(recorded, new);
        new
    }

    fn find<T>(&self, look: &dyn Fn(&Replay) -> Option<T>) -> T {
        look(self).unwrap_or_else(|| self.outer.expect("a replay defines what it uses").find(look))
    }

    pub fn node(&self, recorded: Node) -> Node {
        self.value(recorded.recorded_id())
    }

    /// An unrolled sum is too deep for recursion.
    pub fn value(&self, recorded: ValueId) -> Node {
        let known = |id: ValueId| match self.values.borrow().get(&id) {
            Some(&node) => Ok(node),
            None => match Node::of(id).def() {
                Def::Statement if self.is_in_place => Ok(Node::of(id)),
                Def::Statement => Ok(self.find(&|replay| replay.values.borrow().get(&id).copied())),
                Def::Pure(op, operands) if !Node::of(id).is_from_host() => Err((op, operands)),
                Def::Input(_) => Ok(self.outer.map_or(Node::of(id), |outer| outer.value(id))),
                _ => Ok(Node::of(id)),
            },
        };
        let mut pending = vec![recorded];
        loop {
            let id = pending[pending.len() - 1];
            match known(id) {
                Ok(node) if pending.len() == 1 => return node,
                Ok(_) => _ = pending.pop(),
                Err((op, operands)) => {
                    let found = operands.iter().map(|&operand| known(operand).map_err(|_| operand));
                    match found.collect::<Result<Vec<_>, _>>() {
                        Ok(operands) => self.bind(id, pure(op, Node::of(id).ty(), &operands)),
                        Err(missing) => pending.push(missing),
                    }
                }
            }
        }
    }

    fn registers(&self, register: Register) -> Registers {
        let of_kernel = self.is_in_place.then(|| Registers::declared(register.array));
        self.find(&|replay| replay.registers.borrow().get(&register.array).copied().or(of_kernel))
    }

    fn operand(&self, value: &mut ValueId) {
        *value = self.value(*value).id();
    }

    fn result(&self, value: &mut ValueId) {
        let recorded = Node::of(*value);
        let node = super::result_with(recorded.ty(), recorded.facts());
        self.bind(*value, node);
        *value = node.id();
    }

    pub fn block(&self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement, &mut |nested| self.block(nested)));
    }

    /// Emits a statement. `nested` emits the contents of each block of it.
    pub fn statement(&self, statement: &Statement, nested: &mut dyn FnMut(&Block)) {
        let _site = enter_site(statement.site);
        let target = |recorded: &Label| self.find(&|replay| replay.labels.borrow().get(recorded).copied());
        match &statement.op {
            Op::Declare(array) => {
                let model = with(|builder| builder.kernel[*array].clone());
                self.registers.borrow_mut().insert(*array, declare(model.name, model.ty, model.len));
            }
            Op::Read { result, register, to_merge } => {
                self.bind(*result, self.registers(*register).read_as(register.index, *to_merge));
            }
            Op::Write { register, value } => self.registers(*register).write(register.index, self.value(*value)),
            Op::If { condition, then, otherwise } => {
                let condition = self.value(*condition);
                if let Some(known) = condition.as_constant() {
                    return nested(if known == 0 { otherwise } else { then });
                }
                let [then, otherwise] = [(true, then), (false, otherwise)].map(|(taken, block)| {
                    let mut arm = Region::arm(condition, taken);
                    arm.append(|| nested(block));
                    arm
                });
                emit_if(condition, then, otherwise);
            }
            Op::Loop { label, body } => {
                let (label, mut region) = (self.relabel(*label), Region::repeated());
                region.append(|| nested(body));
                emit(Op::Loop { label, body: region.into_block() });
            }
            Op::For { label, index, start, end, step, body } => {
                count(self.relabel(*label), [start, end, step].map(|&bound| self.value(bound)), |own| {
                    self.bind(*index, own);
                    nested(body);
                });
            }
            Op::Scope { label, body } => {
                let (label, mut region) = (self.relabel(*label), Region::once());
                region.append(|| nested(body));
                emit_scope(label, region);
            }
            Op::Break(label) => emit(Op::Break(target(label))),
            Op::Continue(label) => emit(Op::Continue(target(label))),
            Op::Assume { result, value } => {
                self.bind(*result, super::assume(self.value(*value), Node::of(*result).facts()));
            }
            Op::Check { ok, failure } => {
                super::check(self.value(*ok), || with(|builder| builder.kernel[*failure].message.clone()));
            }
            Op::Tentative(_) => {}
            op => emit(self.substituted(op.clone())),
        }
    }

    fn substituted(&self, mut op: Op) -> Op {
        match &mut op {
            Op::Print(pieces) => pieces.iter_mut().for_each(|piece| {
                if let Printed::Value(value) = piece {
                    self.operand(value);
                }
            }),
            Op::InlinePtx(ptx) => {
                ptx.operands.iter_mut().for_each(|operand| self.operand(operand));
                ptx.results.iter_mut().for_each(|result| self.result(result));
            }
            Op::Memory(MemoryOp::Load { results, access, fill }) => {
                self.access(access);
                fill.iter_mut().for_each(|operand| self.operand(operand));
                results.iter_mut().for_each(|result| self.result(result));
            }
            Op::Memory(MemoryOp::Store { values, access } | MemoryOp::AddVector { values, access, .. }) => {
                self.access(access);
                values.iter_mut().for_each(|operand| self.operand(operand));
            }
            Op::Memory(MemoryOp::Atomic { op, result, operand, access }) => {
                self.access(access);
                if let Atomic::CompareAndSwap(expected) = op {
                    self.operand(expected);
                }
                self.operand(operand);
                self.result(result);
            }
            Op::Warp(WarpOp::Shuffle { result, value, lane, .. }) => {
                [value, lane].into_iter().for_each(|operand| self.operand(operand));
                self.result(result);
            }
            Op::Warp(WarpOp::Ballot { result, predicate }) => {
                self.operand(predicate);
                self.result(result);
            }
            _ => {}
        }
        op
    }

    fn access(&self, Access { address: Address { offset, .. }, guard, .. }: &mut Access) {
        [offset].into_iter().chain(guard).for_each(|operand| self.operand(operand));
    }
}

/// Scalar code that was traced once on placeholders.
pub struct Function {
    parameters: Vec<ValueId>,
    body: Block,
    results: Vec<Node>,
    asserts: bool,
}

impl Function {
    pub fn trace(parameters: &[(DType, Facts)], body: impl FnOnce(&[Node]) -> Vec<Node>) -> Self {
        let assertions = || with(|builder| builder.assertions.count);
        let (mut region, before) = (Region::once(), assertions());
        let (parameters, results) = region.append(|| {
            let parameters: Vec<_> = parameters.iter().map(|&(ty, facts)| super::result_with(ty, facts)).collect();
            let results = body(&parameters);
            super::ids(&results);
            (parameters.into_iter().map(Node::id).collect(), results)
        });
        Function { parameters, body: region.into_block(), results, asserts: assertions() > before }
    }

    /// Whether it has an `assert!` that may fail.
    pub fn asserts(&self) -> bool {
        self.asserts
    }

    pub fn parameters(&self) -> &[ValueId] {
        &self.parameters
    }

    pub fn body(&self) -> &Block {
        &self.body
    }

    pub fn results(&self) -> &[Node] {
        &self.results
    }

    /// Its results for `arguments`. `outer` has the values that it captured.
    pub fn call(&self, outer: &Replay, arguments: &[Node]) -> Vec<Node> {
        let replay = outer.inner();
        replay.values.borrow_mut().extend(self.parameters.iter().copied().zip(arguments.iter().copied()));
        replay.block(&self.body);
        self.results.iter().map(|&result| replay.node(result)).collect()
    }
}
