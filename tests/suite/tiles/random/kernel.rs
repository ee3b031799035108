//! A random program, as a tile program and as an explicit kernel.

use std::any::Any;
use std::rc::Rc;

use warploom::__private::stage::Cells;
use warploom::prelude::*;
use warploom::{Readable, Tensor, e4m3, layout::Gmem, tf32};

use super::syntax::*;

#[derive(Argument)]
pub struct Tensors {
    pub f16: In<f16>,
    pub bf16: In<bf16>,
    pub tf32: In<tf32>,
    pub f32: In<f32>,
    pub e4m3: In<e4m3>,
    pub i8: In<i8>,
    pub table: In<i32>,
    /// These have the blocks' two coordinates in front.
    pub work: InOut<f32>,
    pub first: Out<bf16>,
    pub all: Out<f32>,
}

#[kernel(tiles)]
pub fn as_tile_program(tensors: Tensors, seed: u64) {
    let program = Program::new(seed);
    if program.uses_tiles_of {
        for (i, j) in tiles_of(&tensors.first, (1, 1)) {
            run_block(&tensors, &program, None, [i, j]);
        }
    } else {
        run_block(&tensors, &program, None, grid((BLOCKS[0], BLOCKS[1])).into());
    }
}

#[kernel]
pub fn as_explicit_kernel(tensors: Tensors, seed: u64, count: usize) {
    run_block(&tensors, &Program::new(seed), Some(threads(count)), grid((BLOCKS[0], BLOCKS[1])).into());
}

fn run_block(tensors: &Tensors, program: &Program, group: Option<Group>, [i, j]: [Val<usize>; 2]) {
    let variables: Vec<_> = program.variables.iter().map(|_| Cells::declare(None)).collect();
    let work = tensors.work.slice((i, j, .., ..));
    let scope = Scope { tensors, work, group, variables: &variables, bound: Vec::new(), indices: vec![i, j] };
    variables
        .iter()
        .zip(&program.variables)
        .for_each(|(variable, &shape)| variable.write(&scope.full(shape, 0.0.into())));
    scope.run(&program.body);
    store(tensors.first.slice((i, j, .., ..)).tile(program.variables[0], (0, 0)), small(&variables[0].read()));
    for (number, &shape) in program.variables.iter().enumerate().skip(1) {
        store(tensors.all.slice((i, j, number - 1, .., ..)).tile(shape, (0, 0)), variables[number].read());
    }
}

/// A tile of any type, so that a load can reach a product as it is.
#[derive(Clone)]
struct Value(Type, Rc<dyn Any>);

macro_rules! with_type {
    ($ty:expr, $T:ident, $field:ident of $tensors:expr => $body:expr) => {
        with_type!(@ $ty, $T, $field, $tensors, $body; F16 f16, Bf16 bf16, Tf32 tf32, F32 f32, E4m3 e4m3, I8 i8)
    };
    (@ $ty:expr, $T:ident, $field:ident, $tensors:expr, $body:expr; $($name:ident $element:ident),*) => {
        match $ty {$(
            Type::$name => {
                type $T = $element;
                let $field = &$tensors.$element;
                $body
            }
        )*}
    };
}

fn small(tile: &Tile<f32>) -> Tile<f32> {
    (tile.cast::<i32>() % 4).cast()
}

#[derive(Clone)]
struct Scope<'a> {
    tensors: &'a Tensors,
    work: InOut<f32>,
    group: Option<Group>,
    variables: &'a [<Tile<f32> as DeviceValue>::Cells],
    bound: Vec<Value>,
    indices: Vec<Val<usize>>,
}

impl Scope<'_> {
    fn full(&self, shape: Shape, value: Val<f32>) -> Tile<f32> {
        self.group.as_ref().map_or_else(|| full(shape, value), |group| group.full(shape, value))
    }

    fn load<T: Element, A: Readable>(&self, view: &Tensor<T, Gmem, A>, fill: i8) -> Tile<T> {
        let fill = Val::from(fill).cast::<T>();
        self.group.as_ref().map_or_else(|| load_or(view, fill), |group| group.load_or(view, fill))
    }

    /// An explicit kernel orders its own accesses.
    fn writing(&self, write: impl FnOnce()) {
        self.group.iter().for_each(Group::sync);
        write();
        self.group.iter().for_each(Group::sync);
    }

    fn scalar(&self, scalar: &Scalar) -> Val<usize> {
        (match scalar {
            Scalar::Constant(value) => (*value).into(),
            Scalar::Index(number) => self.indices[*number],
            Scalar::Sum(terms) => self.scalar(&terms[0]) + self.scalar(&terms[1]),
            Scalar::Table(at) => self.tensors.table.get(self.scalar(at)).cast(),
            Scalar::Work(at) => self.work.get(self.place(at)).abs().cast(),
            Scalar::Total(tile) => self.tile::<f32>(tile).sum_all().abs().cast(),
        }) % 4
    }

    fn place(&self, at: &[Scalar; 2]) -> [Val<usize>; 2] {
        at.each_ref().map(|index| self.scalar(index))
    }

    fn cut<T, A>(&self, source: &Tensor<T, Gmem, A>, shape: Shape, cut: Cut, at: &[Scalar; 2]) -> Tensor<T, Gmem, A> {
        let at = self.place(at);
        match cut {
            Cut::Tile => source.tile(shape, at),
            Cut::Skip => source.skip(0, 8 * at[0]).narrow(1, 8 * at[1], shape[1]).tile(shape, (0, 0)),
            Cut::Narrow => source.narrow(0, 5 * at[0], 20 + 15 * at[1]).tile(shape, (0, 0)),
            Cut::Padded => source.padded((8, 8)).tile(shape, at),
            Cut::Gathered => source.gather(0, &self.tensors.table).tile(shape, at),
        }
    }

    fn tile<T: Element>(&self, expr: &Expr) -> Tile<T> {
        let Value(ty, tile) = self.value(expr);
        match tile.downcast_ref::<Tile<T>>() {
            Some(tile) => tile.clone(),
            None => {
                with_type!(ty, U, _input of self.tensors => tile.downcast_ref::<Tile<U>>().unwrap().cast::<f32>().cast())
            }
        }
    }

    fn product(&self, ty: Type, [a, b]: &[Expr; 2]) -> Tile<f32> {
        match ty {
            Type::I8 => dot_i32(self.tile::<i8>(a), self.tile::<i8>(b)).cast(),
            _ => with_type!(ty, T, _input of self.tensors => dot(self.tile::<T>(a), self.tile::<T>(b))),
        }
    }

    fn value(&self, expr: &Expr) -> Value {
        let (shape, tile) = (expr.shape, |expr: &Expr| self.tile::<f32>(expr));
        let typed = |inner: &Expr, transposes: bool, coord: Shape| {
            let Value(ty, tile) = self.value(inner);
            with_type!(ty, T, _input of self.tensors => {
                let tile = tile.downcast_ref::<Tile<T>>().unwrap();
                Value(ty, Rc::new(if transposes { tile.transposed() } else { tile.part(shape, coord) }))
            })
        };
        let result = match &expr.kind {
            Kind::Load { ty, cut, at, is_transposed, fill } => {
                return with_type!(*ty, T, input of self.tensors => {
                    let source = if *is_transposed { input.transposed() } else { input.clone() };
                    Value(*ty, Rc::new(self.load::<T, _>(&self.cut(&source, shape, *cut, at), *fill)))
                });
            }
            Kind::Bound(number) => return self.bound[*number].clone(),
            Kind::Transposed(inner) => return typed(inner, true, [0; 2]),
            Kind::Part(coord, whole) => return typed(whole, false, *coord),
            Kind::Work(at) => self.load(&self.cut(&self.work, shape, Cut::Skip, at), 0),
            Kind::Gather(ty, rows) => {
                return with_type!(*ty, T, input of self.tensors => {
                    Value(*ty, Rc::new(gather::<T, _, _, _>(input.tile((.., shape[1]), (0, 0)), 0, tile(rows).cast::<i32>())))
                });
            }
            Kind::Variable(number) => self.variables[*number].read(),
            Kind::Full(value) => self.full(shape, self.scalar(value).cast()),
            Kind::Coordinates => {
                let model = self.full(shape, 0.0.into());
                model.rows().cast::<f32>() - 3.0 * model.columns().cast::<f32>()
            }
            Kind::Binary(operator, operands) => match (operator, operands.each_ref().map(tile)) {
                (0, [a, b]) => a + b,
                (1, [a, b]) => a * b,
                (2, [a, b]) => a.max(b),
                // The divisor is zero only where a thread holds padding.
                (_, [a, b]) => (12 / (2.0 * b + 1.0).cast::<i32>()).cast::<f32>() - a,
            },
            Kind::Select(operands) => {
                let [test, yes, no] = operands.each_ref().map(tile);
                test.gt(0.0).select(yes, no)
            }
            Kind::Dot(ty, operands) => self.product(*ty, operands),
            Kind::Along(along, mode, inner) => match (along, tile(inner)) {
                (Along::Sum, inner) => inner.sum_along(*mode),
                (Along::Max, inner) => inner.max_along(*mode),
                (Along::Argmax, inner) => inner.argmax_along(*mode).cast(),
                (Along::Cumsum, inner) => inner.cumsum_along(*mode),
                (Along::Sort, inner) => inner.sort_along(*mode).0,
                (Along::SortedIndices, inner) => inner.sort_along(*mode).1.cast(),
            },
            Kind::If(test, arms) => choose(self.scalar(test), &|arm| tile(&arms[arm])),
        };
        Value(Type::F32, Rc::new(small(&result)))
    }

    fn run(&self, block: &[Statement]) {
        let mut scope = self.clone();
        for statement in block {
            match statement {
                Statement::Let(value) => scope.bound.push(scope.value(value)),
                statement => scope.statement(statement),
            }
        }
    }

    fn statement(&self, statement: &Statement) {
        match statement {
            Statement::Assign(number, value) => self.variables[*number].write(&self.tile(value)),
            Statement::Accumulate(number, ty, operands) => {
                let product = self.product(*ty, operands);
                self.variables[*number].write(&(self.variables[*number].read() + product));
            }
            Statement::Let(_) => unreachable!("its block binds it"),
            Statement::If(test, arms) => choose(self.scalar(test), &|arm| self.run(&arms[arm])),
            Statement::Loop { iterations, is_counted, exit: (exit, test), body } => {
                let count = self.scalar(iterations) * 3 / 2 + usize::from(!matches!(iterations, Scalar::Index(_)));
                let inner = |iteration| Scope { indices: [&self.indices[..], &[iteration]].concat(), ..self.clone() };
                let leaves = |iteration| {
                    if matches!(exit, Exit::None) { false.into() } else { inner(iteration).scalar(test).eq(1) }
                };
                repeat(
                    count,
                    *is_counted,
                    matches!(exit, Exit::Break),
                    &|iteration, half| inner(iteration).run(&body[half]),
                    &leaves,
                );
            }
            Statement::Store { at, value, adds } => {
                let (view, value) = (self.cut(&self.work, value.shape, Cut::Skip, at), self.tile::<f32>(value));
                self.writing(|| if *adds { atomic_add(view, value) } else { store(view, value) });
            }
            Statement::StoreScalar(scalars) => {
                let [i, j, value] = scalars.each_ref().map(|scalar| self.scalar(scalar));
                let is_writer = self.group.as_ref().map_or(true.into(), |group| group.thread().eq(0));
                self.writing(|| {
                    choose(is_writer.cast(), &|arm| (0..arm).for_each(|_| self.work.set((i, j), value.cast::<f32>())))
                });
            }
        }
    }
}

#[device]
fn choose<V: DeviceValue>(test: Val<usize>, arm: &dyn Fn(usize) -> V) -> V {
    if test % 2 == 0 { arm(0) } else { arm(1) }
}

#[device]
fn repeat(
    count: Val<usize>,
    is_counted: bool,
    breaks: bool,
    half: &dyn Fn(Val<usize>, usize),
    leaves: &dyn Fn(Val<usize>) -> Val<bool>,
) {
    if is_counted {
        for iteration in 0..count {
            half(iteration, 0);
            if leaves(iteration) {
                if breaks { break } else { continue }
            }
            half(iteration, 1);
        }
        return;
    }
    let mut next = 0usize;
    while next < count {
        let iteration = next;
        next += 1;
        half(iteration, 0);
        if leaves(iteration) {
            if breaks { break } else { continue }
        }
        half(iteration, 1);
    }
}
