//! Tiles as device values: in variables, and as the results of branches, loops and returns.

use std::cell::RefCell;

use warploom_codegen::Error;
use warploom_codegen::ir::{Def, Scalar};
use warploom_codegen::lang::stage::operator::Operator;
use warploom_codegen::lang::stage::{Cells, CompoundAssign, Staged, Whole};
use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{DeviceValue, Fragment, Val};
use warploom_codegen::trace::{self, Node, Registers};
use warploom_layout::{DType, Element};

use super::any::AnyTile;
use super::operators::binary;
use super::{Tile, TileOperand};
use crate::register_tile::{RegisterTile, Visit};
use crate::{enter, record};

#[track_caller]
fn require_shape(tile: &AnyTile, model: &AnyTile) {
    if tile.shape() != model.shape() {
        let (one, other) = (model.shape(), tile.shape());
        let cause = format!("a tile would have the shape {one:?} or {other:?}, by the path that the device takes");
        trace::fail(Error::new(cause).with_help("give it one shape from the start, with `full` or `broadcast_to`"));
    }
}

/// The program's tile for a handle that the tracer has made, by reading a variable or by choosing between two.
#[track_caller]
fn adopted(handle: Node, ty: DType, shape: &[usize]) -> AnyTile {
    let made = |inputs: &[&AnyTile], f: &dyn Fn(&[Node]) -> Node| {
        AnyTile::map(inputs, shape, Visit::default(), &mut |elements| vec![f(elements)]).remove(0)
    };
    match handle.def() {
        Def::Const(_) => made(&[], &|_| trace::constant(ty, 0)),
        Def::Pure(Scalar::Select, operands) => {
            let [yes, no] = [1, 2].map(|n| adopted(Node::of(operands[n]), ty, shape));
            made(&[&yes, &no], &|pair| trace::pure(Scalar::Select, ty, &[Node::of(operands[0]), pair[0], pair[1]]))
        }
        _ => AnyTile::Symbol(record::symbol(handle, ty, shape)),
    }
}

impl<T: Element> Staged<Whole> for Tile<T> {
    type Device = Self;

    fn into_device(self) -> Self {
        self
    }
}

impl<T: Element> DeviceValue for Tile<T> {
    type Form = Whole;
    type Cells = TileVariable<T>;

    fn read_nodes(&self, model: &Self, nodes: &mut Vec<Node>) {
        require_shape(&self.any, &model.any);
        match &self.any {
            AnyTile::Registers(tile) => nodes.extend(tile.nodes_as(&model.held().tv_layout)),
            AnyTile::Symbol(symbol) => nodes.push(symbol.handle),
        }
    }

    fn replace_nodes(&mut self, nodes: &mut dyn Iterator<Item = Node>) {
        *self = match &self.any {
            AnyTile::Registers(RegisterTile { group, tv_layout, .. }) => RegisterTile::of_nodes(
                group,
                tv_layout.clone(),
                &nodes.take(tv_layout.value_count()).collect::<Vec<_>>(),
            )
            .into(),
            AnyTile::Symbol(symbol) => {
                Tile::of(adopted(nodes.next().unwrap_or(symbol.handle), symbol.ty, &symbol.shape))
            }
        };
    }

    fn has_constants_of(&self, _: &Self) -> bool {
        true
    }
}

/// A `let mut` tile. It takes its shape, and a group's tile its TV layout, from the first value that it is given, and from
/// each that it is given outside device branches and loops.
pub struct TileVariable<T> {
    name: Option<&'static str>,
    /// How many regions were open at its declaration.
    depth: usize,
    state: RefCell<(Registers, Option<Tile<T>>)>,
}

impl<T: Element> Cells for TileVariable<T> {
    type Value = Tile<T>;

    fn declare(name: Option<&'static str>) -> Self {
        TileVariable { name, depth: trace::depth(), state: RefCell::new((trace::declare(name, DType::U64, 1), None)) }
    }

    /// A group's tile is the variable's own registers, so that products can add to them in place.
    fn read(&self) -> Tile<T> {
        let (_call, state) = (enter(), self.state.borrow());
        let tile = Tile::of(match state.1.as_ref().map(|tile| &tile.any) {
            Some(AnyTile::Symbol(symbol)) => adopted(state.0.read(0), symbol.ty, &symbol.shape),
            Some(held) => held.aliased(),
            None => trace::fail(Error::new("a variable is read before it is assigned")),
        });
        Tile { is_variable: true, ..tile }
    }

    fn write(&self, value: &Tile<T>) {
        let (_call, (registers, model)) = (enter(), &mut *self.state.borrow_mut());
        let differs = |model: &mut Tile<T>| match (&model.any, &value.any) {
            (AnyTile::Registers(old), AnyTile::Registers(new)) => old.tv_layout != new.tv_layout,
            (old, new) => old.shape() != new.shape(),
        };
        if trace::depth() == self.depth && model.take_if(differs).is_some() {
            *registers = trace::declare(self.name, DType::U64, 1);
        }
        let model = model.get_or_insert_with(|| match &value.any {
            AnyTile::Registers(RegisterTile { group, tv_layout, .. }) => {
                let values = Fragment::<Untyped>::in_declared(*registers, T::DTYPE, tv_layout.value_count());
                RegisterTile::new(group, tv_layout.clone(), &values).into()
            }
            AnyTile::Symbol(_) => value.clone(),
        });
        require_shape(&value.any, &model.any);
        match &value.any {
            AnyTile::Registers(tile) => model.held().assign(tile),
            AnyTile::Symbol(symbol) => registers.write(0, symbol.handle),
        }
    }
}

impl<T: Element, O, R: TileOperand<Element = T>> CompoundAssign<O, R> for TileVariable<T>
where
    O: Operator<Val<T>, Val<T>, Output = Val<T>>,
{
    #[track_caller]
    fn compound_assign(&self, operator: O, right: R) {
        self.write(&binary(&self.read(), &right, |a, b| operator.apply(a, b)));
    }
}

warploom_codegen::debug_by_name!(TileVariable<T>);
