//! Untyped handles to the values of the current trace.

use super::{Builder, emit, fail, with};
use crate::Error;
use crate::ir::{DType, Def, Facts, Input, Op, Operands, Scalar, ValueId};

/// A value. Two nodes are equal if they are the same expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    id: ValueId,
    trace: u32,
}

impl Builder {
    pub(crate) fn node(&mut self, id: ValueId) -> Node {
        self.note_new_values();
        Node { id, trace: self.trace }
    }

    fn own(&self, node: Node) -> Result<ValueId, Error> {
        if node.trace == self.trace {
            return Ok(node.id);
        }
        Err(Error::new("this device value was made outside this kernel").with_help("pass it as an argument"))
    }

    fn usable(&self, node: Node) -> Result<ValueId, Error> {
        let id = self.own(node)?;
        if self.declared.is_planning || self.regions.is_open(self.origins[id.index()].region) {
            return Ok(id);
        }
        let value = self.values[id].name.map_or("this device value".to_owned(), |name| format!("`{name}`"));
        Err(Error::new(format!("{value} is used outside the device branch or loop that computed it"))
            .with_help("return it from the branch, or assign it to a variable declared before the branch or loop"))
    }
}

#[track_caller]
fn attempt<R>(action: impl FnOnce(&mut Builder) -> Result<R, Error>) -> R {
    match with(action) {
        Ok(result) => result,
        Err(error) => fail(error),
    }
}

impl Node {
    /// The value, for use in a statement emitted here. Fails if it does not exist here.
    #[track_caller]
    pub fn id(self) -> ValueId {
        attempt(|builder| builder.usable(self))
    }

    /// The value, whether or not it exists here.
    #[track_caller]
    pub fn recorded_id(self) -> ValueId {
        attempt(|builder| builder.own(self))
    }

    pub fn of(id: ValueId) -> Node {
        with(|builder| builder.node(id))
    }

    #[track_caller]
    pub fn def(self) -> Def {
        attempt(|builder| Ok(builder.values[builder.own(self)?].def.clone()))
    }

    #[track_caller]
    pub fn ty(self) -> DType {
        attempt(|builder| Ok(builder.values[builder.own(self)?].ty))
    }

    #[track_caller]
    pub fn facts(self) -> Facts {
        attempt(|builder| Ok(builder.values[builder.own(self)?].facts))
    }

    /// Its bits, if it is a constant.
    #[track_caller]
    pub fn as_constant(self) -> Option<u64> {
        attempt(|builder| Ok(builder.values.raw(builder.own(self)?)))
    }

    /// The first Rust variable that held it.
    pub fn name(self) -> Option<&'static str> {
        with(|builder| builder.values[builder.own(self).ok()?].name)
    }

    /// Whether it exists in the current region.
    pub fn is_usable(self) -> bool {
        with(|builder| builder.usable(self).is_ok())
    }

    /// Whether the host can evaluate it at launch.
    #[track_caller]
    pub fn is_from_host(self) -> bool {
        attempt(|builder| Ok(builder.origins[builder.own(self)?.index()].is_from_host))
    }

    /// The other operand and the constant, if it is an `op` by a constant.
    #[track_caller]
    pub fn by_constant(self, op: Scalar) -> Option<(Node, u64)> {
        attempt(|builder| Ok(builder.values.by_constant(builder.own(self)?, op).map(|(id, k)| (builder.node(id), k))))
    }
}

/// The [`Node::id`] of each.
#[track_caller]
pub fn ids(nodes: &[Node]) -> Operands {
    attempt(|builder| nodes.iter().map(|&node| builder.usable(node)).collect())
}

pub fn constant(ty: DType, raw: u64) -> Node {
    with(|builder| {
        let id = builder.values.constant(ty, raw);
        builder.node(id)
    })
}

/// An input keeps the facts that it was first asked for with.
pub fn input(input: Input, ty: DType, facts: Facts) -> Node {
    with(|builder| {
        let id = builder.values.input(input, ty, facts);
        builder.node(id)
    })
}

/// A pure operation with a result of type `ty`, folded and simplified.
#[track_caller]
pub fn pure(op: Scalar, ty: DType, operands: &[Node]) -> Node {
    super::spend();
    let location = std::panic::Location::caller();
    attempt(|builder| {
        let operands = operands.iter().map(|&node| builder.usable(node)).collect::<Result<Operands, _>>()?;
        let id = builder.values.pure(op, ty, &operands);
        let node = builder.node(id);
        if builder.is_profiled && builder.origins[id.index()].site.is_none() {
            builder.origins[id.index()].site = Some(builder.site(location));
        }
        Ok(node)
    })
}

/// A value for the statement about to be emitted to define.
pub fn result(ty: DType) -> Node {
    result_with(ty, Facts::of_type(ty))
}

pub fn result_with(ty: DType, facts: Facts) -> Node {
    with(|builder| {
        let id = builder.values.result(ty, facts);
        builder.node(id)
    })
}

/// `value`, with the promise that `facts` hold for it here as well as those known already.
#[track_caller]
pub fn assume(value: Node, facts: Facts) -> Node {
    let known = value.facts();
    let divisor = if known.divisor.is_multiple_of(facts.divisor) { known.divisor } else { facts.divisor };
    let both = Facts { min: known.min.max(facts.min), max: known.max.min(facts.max), divisor };
    if both == known {
        return value;
    }
    let result = result_with(value.ty(), if both.min <= both.max { both } else { facts });
    super::varies_as(result, value);
    emit(Op::Assume { result: result.id(), value: value.id() });
    result
}

/// Gives a value its name in the generated source, unless it has one.
pub fn name(node: Node, name: &'static str) {
    with(|builder| {
        if let Ok(id) = builder.own(node) {
            builder.values.table[id.index()].name.get_or_insert(name);
        }
    });
}
