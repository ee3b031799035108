//! The record of a tile program: its operations on whole tiles, in the order in which its body made them.
//!
//! A tile is an opaque value of the trace, and an operation is a statement that holds its number. So tiles pass through
//! variables, branches and loops by the same code as scalars do, and the same rules of scope hold for them.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use warploom_codegen::Error;
use warploom_codegen::ir::{Block, Facts, Op, Tentative, ValueId};
use warploom_codegen::lang::untyped::AnyTensor;
use warploom_codegen::lang::{In, Val};
use warploom_codegen::trace::{self, Function, Node};
use warploom_layout::DType;

use crate::register_tile::{Combine, Visit, Write};

pub(crate) type TileId = usize;

/// What an operation on tiles counts for in a kernel's limit. Its record takes far more memory than a scalar's.
const STEPS_OF_OPERATION: u32 = 32;

/// A tile of a program that is being recorded.
#[derive(Clone)]
pub(crate) struct Symbol {
    pub(crate) id: TileId,
    pub(crate) handle: Node,
    pub(crate) ty: DType,
    pub(crate) shape: Vec<usize>,
}

pub(crate) enum Kind {
    /// The function takes an element of each input, and then the coordinate if it is indexed.
    Map {
        function: Function,
        shape: Vec<usize>,
        visit: Visit,
    },
    /// With `indexed_mode`, the input has the indices.
    Load {
        view: AnyTensor,
        fill: Node,
        indexed_mode: Option<usize>,
    },
    /// The inputs are the value and, with `indexed_mode`, the indices.
    Store {
        view: AnyTensor,
        write: Write,
        indexed_mode: Option<usize>,
    },
    /// The inputs are A of `(M, K)`, B of `(K, N)`, and perhaps a tile that the product is added to.
    Dot,
    Reduce {
        mode: usize,
        combine: Function,
    },
    Scan {
        mode: usize,
        combine: Function,
    },
    Sort {
        mode: usize,
    },
    Deinterleave {
        mode: usize,
    },
    Reindex(Vec<Option<usize>>),
    Window {
        origin: Vec<usize>,
    },
    /// Makes scalars of a window's elements.
    Elements {
        origin: Vec<usize>,
        shape: Vec<usize>,
        scalars: Vec<ValueId>,
    },
    /// Opens the body of a loop over the grid's tiles, and gives their coordinate.
    NextTile {
        domain: Domain,
        coordinate: Vec<ValueId>,
    },
    /// What any other statement counts as.
    Nothing,
}

/// The tiles that the blocks share.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a program has at most one")]
pub(crate) enum Domain {
    /// So many along each mode.
    Dense(Vec<Val<usize>>),
    /// As for a [`GroupScheduler`](crate::GroupScheduler). The coordinate is the group, its end row, and the tile's first row and column.
    Groups { counts: In<u32>, shape: (Val<usize>, Val<usize>), tile: (usize, usize) },
}

pub(crate) struct Operation {
    pub(crate) kind: Kind,
    pub(crate) inputs: Vec<TileId>,
    pub(crate) results: Vec<TileId>,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) tiles: Vec<Symbol>,
    pub(crate) operations: Vec<Operation>,
    pub(crate) by_handle: FxHashMap<ValueId, TileId>,
    is_in_function: bool,
}

thread_local! {
    static CURRENT: RefCell<Option<Record>> = const { RefCell::new(None) };
}

/// Runs a program's body, and gives its operations and its statements.
pub(crate) fn program(body: &dyn Fn()) -> (Record, Block) {
    /// Ends the record even if the body unwinds.
    struct Outer(Option<Record>);

    impl Drop for Outer {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }

    let _outer = Outer(CURRENT.replace(Some(Record::default())));
    let statements = trace::record(body);
    (CURRENT.take().unwrap_or_default(), statements)
}

#[track_caller]
fn with<R>(action: impl FnOnce(&mut Record) -> R) -> R {
    let result = CURRENT.with_borrow_mut(|record| record.as_mut().map(action));
    result.unwrap_or_else(|| {
        let help =
            "write `#[kernel(tiles)]`, or make the tile with a group: `block.load(&view)`, `block.full(shape, 0.0)`";
        trace::fail(Error::new("only a tile program can make a tile without a group of threads").with_help(help))
    })
}

/// The tile that `handle` stands for, which is new unless an operation or an earlier read gave the same handle.
#[track_caller]
pub(crate) fn symbol(handle: Node, ty: DType, shape: &[usize]) -> Symbol {
    let key = handle.recorded_id();
    with(|record| {
        let id = *record.by_handle.entry(key).or_insert(record.tiles.len());
        if id == record.tiles.len() {
            record.tiles.push(Symbol { id, handle, ty, shape: shape.to_vec() });
        }
        record.tiles[id].clone()
    })
}

/// Appends an operation whose results have these types and `shape`.
#[track_caller]
pub(crate) fn operation(kind: Kind, inputs: &[&Symbol], types: &[DType], shape: &[usize]) -> Vec<Symbol> {
    if with(|record| record.is_in_function) {
        let help = "pass the tiles to `zip`, or to the `map` of a tuple, whose function then gets their elements";
        trace::fail(Error::new("a function of single elements cannot work on whole tiles").with_help(help));
    }
    trace::spend_many(STEPS_OF_OPERATION);
    inputs.iter().for_each(|input| _ = input.handle.id());
    let results: Vec<_> = types.iter().map(|&ty| symbol(trace::result(DType::U64), ty, shape)).collect();
    let (inputs, ids) =
        (inputs.iter().map(|input| input.id).collect(), results.iter().map(|result| result.id).collect());
    let number = with(|record| {
        record.operations.push(Operation { kind, inputs, results: ids });
        record.operations.len() - 1
    });
    trace::emit(Op::Tentative(Tentative::Tile(number as u32)));
    results
}

/// Traces scalar code once, on placeholders of these types and then for a coordinate within `extents`.
#[track_caller]
pub(crate) fn function(types: impl Iterator<Item = DType>, extents: &[usize], body: Combine) -> Function {
    let indices = extents.iter().map(|&extent| (DType::U64, Facts::between(0, extent as i128 - 1)));
    let parameters: Vec<_> = types.map(|ty| (ty, Facts::of_type(ty))).chain(indices).collect();
    let was_in_function = with(|record| std::mem::replace(&mut record.is_in_function, true));
    let function = Function::trace(&parameters, body);
    with(|record| record.is_in_function = was_in_function);
    let mut own = Vec::new();
    warploom_codegen::ir::walk(function.body(), &mut |statement| match statement.op {
        Op::Declare(array) => own.push(array),
        Op::Write { register, .. } if !own.contains(&register.array) => {
            let _site = trace::enter_site(statement.site);
            let help = "the elements are visited at once, in no order; to combine them, use `reduce` or `scan`";
            trace::fail(Error::new("a function of a tile's elements assigns to a variable outside it").with_help(help));
        }
        _ => {}
    });
    function
}
