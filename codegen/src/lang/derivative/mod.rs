//! The derivative of scalar device code, in forward mode.
//!
//! The function is traced once and then replayed. Each float that depends on the argument gets a tangent beside it, and each
//! float variable a second variable, so branches and loops need nothing of their own.

mod refusal;
mod rules;

use refusal::Refusal;
use rustc_hash::FxHashMap;

use super::{Real, Val};
use crate::ir::{DType, Def, Facts, Mention, Op, RegistersId, Scalar, Statement, Tentative, ValueId};
use crate::trace::{self, Function, Node, Registers, Replay};

/// The derivative of `function` at `x`.
///
/// The function may branch, loop, load, and use any float method. Comparisons, rounding and casts to integers count as
/// constant, and a cast between floats as the identity. At a kink the derivative is that of the side that gave the value,
/// and that of `abs` at zero is zero. It is an error if `x` goes into memory, inline PTX or a variable outside the function,
/// if a float is made of its bits with more than the sign changed, or if the function works with other threads.
#[track_caller]
pub fn derivative<T: Real>(function: impl FnOnce(Val<T>) -> Val<T>, x: Val<T>) -> Val<T> {
    value_and_derivative(function, x).1
}

/// `function(x)` and its [`derivative`], from one evaluation.
#[track_caller]
pub fn value_and_derivative<T: Real>(function: impl FnOnce(Val<T>) -> Val<T>, x: Val<T>) -> (Val<T>, Val<T>) {
    let _call = trace::enter();
    let traced =
        Function::trace(&[(T::DTYPE, Facts::of_type(T::DTYPE))], |x| vec![function(Val::from_node(x[0])).node()]);
    let (replay, parameter, result) = (Replay::in_place(), traced.parameters()[0], traced.results()[0].recorded_id());
    replay.bind(parameter, x.node());
    let one = Tangent::Value(widened(Val::from(1f32).node(), T::DTYPE));
    let mut tangents =
        Tangents { replay: &replay, known: [(parameter, one)].into_iter().collect(), variables: FxHashMap::default() };
    tangents.block(traced.body());
    let slope = tangents.of(result).or_zero(T::DTYPE);
    (Val::from_node(replay.value(result)), Val::from_node(trace::pure(Scalar::Cast, T::DTYPE, &[slope])))
}

/// How a value changes with the argument.
#[derive(Clone, Copy)]
enum Tangent {
    Zero,
    /// In the [`tangent_type`].
    Value(Node),
    /// An integer made of the bits of a float that changes. If it differs from those in the sign alone, as in `copysign`,
    /// here are that float and its tangent.
    Bits(Option<[Node; 2]>),
}

fn tangent_type(ty: DType) -> DType {
    if ty == DType::F64 { ty } else { DType::F32 }
}

/// `value` in the type of the tangents of `ty`.
fn widened(value: Node, ty: DType) -> Node {
    trace::pure(Scalar::Cast, tangent_type(ty), &[value])
}

impl Tangent {
    fn new(value: Node) -> Self {
        if value.as_constant() == Some(0) { Tangent::Zero } else { Tangent::Value(value) }
    }

    fn is_zero(self) -> bool {
        matches!(self, Tangent::Zero)
    }

    fn or_zero(self, ty: DType) -> Node {
        if let Tangent::Value(value) = self { value } else { trace::constant(tangent_type(ty), 0) }
    }
}

struct Tangents<'a> {
    replay: &'a Replay<'a>,
    known: FxHashMap<ValueId, Tangent>,
    variables: FxHashMap<RegistersId, Registers>,
}

impl Tangents<'_> {
    fn block(&mut self, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        let (op, replay, _site) = (&statement.op, self.replay, trace::enter_site(statement.site));
        match op {
            Op::Tentative(Tentative::Tile(_)) => Refusal::Tiles.fail(),
            _ if !trace::is_replayable(op) => Refusal::OtherThreads.fail(),
            _ => {}
        }
        replay.statement(statement, &mut |nested| self.block(nested));
        match *op {
            Op::Declare(array) => {
                let (ty, len) = trace::with(|builder| (builder.kernel[array].ty, builder.kernel[array].len));
                self.variables
                    .extend(ty.is_float().then(|| (array, trace::declare(Some("tangent"), tangent_type(ty), len))));
            }
            Op::Read { result, register, to_merge } => {
                let read = |variable: &Registers| (result, Tangent::new(variable.read_as(register.index, to_merge)));
                self.known.extend(self.variables.get(&register.array).map(read));
            }
            Op::Write { register, value } => match (self.of(value), self.variables.get(&register.array)) {
                (tangent, Some(variable)) => variable.write(register.index, tangent.or_zero(Node::of(value).ty())),
                (Tangent::Zero, None) => {}
                (Tangent::Value(_), None) => Refusal::OuterVariable.fail(),
                (Tangent::Bits(_), None) => Refusal::BitsInVariable.fail(),
            },
            Op::Assume { result, value } => {
                let tangent = self.of(value);
                self.known.insert(result, tangent);
            }
            Op::Memory(_) | Op::InlinePtx(_) => op.mentions(&mut |mention| {
                let Mention::Operand(value) = mention else { return };
                match (self.of(value), op) {
                    (Tangent::Zero, _) => {}
                    (_, Op::InlinePtx(_)) => Refusal::InlinePtx.fail(),
                    (Tangent::Value(_), _) => Refusal::Memory.fail(),
                    (Tangent::Bits(_), _) => Refusal::BitsToMemory.fail(),
                }
            }),
            _ => {}
        }
    }

    /// An unrolled sum is too deep for recursion.
    fn of(&mut self, value: ValueId) -> Tangent {
        let mut pending = vec![value];
        while let Some(&next) = pending.last() {
            let recorded = Node::of(next);
            let tangent = match recorded.def() {
                _ if self.known.contains_key(&next) => self.known[&next],
                Def::Pure(op, operands) if !recorded.is_from_host() => {
                    if let Some(&missing) = operands.iter().find(|operand| !self.known.contains_key(operand)) {
                        pending.push(missing);
                        continue;
                    }
                    if operands.iter().all(|operand| self.known[operand].is_zero()) {
                        Tangent::Zero
                    } else {
                        let both = |operand: &ValueId| (self.replay.value(*operand), self.known[operand]);
                        rules::tangent(op, self.replay.value(next), &operands.iter().map(both).collect::<Vec<_>>())
                    }
                }
                _ => Tangent::Zero,
            };
            self.known.insert(next, tangent);
            pending.pop();
        }
        self.known[&value]
    }
}
