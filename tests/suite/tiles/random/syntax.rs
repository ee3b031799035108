//! Random tile programs, as trees. Every value is a small integer, so each order of summing gives the same bits.

use fastrand::Rng;

pub type Shape = [usize; 2];

/// The element types of the inputs, which are those that `dot` takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Type {
    F16,
    Bf16,
    Tf32,
    F32,
    E4m3,
    I8,
}

pub const TYPES: [Type; 6] = [Type::F16, Type::Bf16, Type::Tf32, Type::F32, Type::E4m3, Type::I8];
/// Of each block's share of the tensors that are written.
pub const WORK: Shape = [144, 144];
pub const TABLE: usize = 300;
pub const BLOCKS: Shape = [3, 2];

/// A number below 4.
#[derive(Debug)]
pub enum Scalar {
    Constant(usize),
    /// The block's two coordinates, and then the loops' indices.
    Index(usize),
    Sum(Box<[Scalar; 2]>),
    Table(Box<Scalar>),
    Work(Box<[Scalar; 2]>),
    Total(Box<Expr>),
}

#[derive(Clone, Copy, Debug)]
pub enum Cut {
    Tile,
    /// From 8 times the coordinate on.
    Skip,
    /// From 5 times the coordinate on, with a length that the device knows.
    Narrow,
    /// With 8 masked elements round the tensor.
    Padded,
    /// With its rows through the table.
    Gathered,
}

#[derive(Clone, Copy, Debug)]
pub enum Along {
    Sum,
    Max,
    Argmax,
    Cumsum,
    Sort,
    SortedIndices,
}

#[derive(Debug)]
pub struct Expr {
    pub shape: Shape,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Load {
        ty: Type,
        cut: Cut,
        at: [Scalar; 2],
        is_transposed: bool,
        fill: i8,
    },
    Work([Scalar; 2]),
    /// Rows of an input, each by a number from −3 to 3.
    Gather(Type, Box<Expr>),
    Variable(usize),
    Bound(usize),
    Full(Scalar),
    Coordinates,
    /// An operator, whose operands broadcast.
    Binary(u8, Box<[Expr; 2]>),
    Select(Box<[Expr; 3]>),
    Dot(Type, Box<[Expr; 2]>),
    Along(Along, usize, Box<Expr>),
    Transposed(Box<Expr>),
    Part(Shape, Box<Expr>),
    If(Scalar, Box<[Expr; 2]>),
}

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    None,
    Break,
    Continue,
}

#[derive(Debug)]
pub enum Statement {
    Assign(usize, Expr),
    /// `variable += dot(..)`, and the variable is made small again only where it is read.
    Accumulate(usize, Type, [Expr; 2]),
    Let(Expr),
    If(Scalar, [Vec<Statement>; 2]),
    /// The exit stands between the two halves of the body, under the second scalar.
    Loop {
        iterations: Scalar,
        is_counted: bool,
        exit: (Exit, Scalar),
        body: [Vec<Statement>; 2],
    },
    Store {
        at: [Scalar; 2],
        value: Expr,
        adds: bool,
    },
    StoreScalar([Scalar; 3]),
}

#[derive(Debug)]
pub struct Program {
    pub variables: Vec<Shape>,
    pub body: Vec<Statement>,
    pub uses_tiles_of: bool,
}

struct Generator {
    random: Rng,
    extents: Vec<usize>,
    variables: Vec<Shape>,
    bound: Vec<Shape>,
    /// How many indices are in scope.
    indices: usize,
    /// The type that most loads and products have.
    usual: Type,
    /// Programs that never look at a tile or at what they wrote are fetched ahead.
    is_tame: bool,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let extent = |random: &mut Rng| match random.u8(..8) {
            0 => random.usize(1..50),
            1 => 8 * random.usize(1..10),
            2 => 128,
            3 | 4 => 64,
            _ => [8, 16, 32][random.usize(..3)],
        };
        let extents: Vec<_> = (0..3).map(|_| extent(&mut random)).collect();
        let (usual, is_tame) = (TYPES[random.usize(..8) % 6], random.bool());
        let mut this =
            Generator { random, extents, variables: Vec::new(), bound: Vec::new(), indices: 2, usual, is_tame };
        this.variables = (0..this.random.usize(1..4)).map(|_| this.shape()).collect();
        let body = this.block(2, 4);
        Program { variables: this.variables, body, uses_tiles_of: this.random.bool() }
    }
}

impl Generator {
    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    fn extent(&mut self) -> usize {
        if self.one_in(12) { 1 } else { self.extents[self.random.usize(..3)] }
    }

    fn shape(&mut self) -> Shape {
        [self.extent(), self.extent()]
    }

    fn ty(&mut self) -> Type {
        if self.one_in(5) { TYPES[self.random.usize(..6)] } else { self.usual }
    }

    fn scalar(&mut self) -> Scalar {
        match self.random.u8(..if self.is_tame { 10 } else { 12 }) {
            0..3 => Scalar::Constant(self.random.usize(..3)),
            3..5 => Scalar::Index(self.random.usize(..self.indices)),
            5..8 => Scalar::Index(self.indices - 1),
            8 => Scalar::Sum(Box::new(self.scalars())),
            9 => Scalar::Table(Box::new(self.scalar())),
            10 => Scalar::Work(Box::new(self.scalars())),
            _ => {
                let (shape, was_tame) = (self.shape(), std::mem::replace(&mut self.is_tame, true));
                let total = Scalar::Total(Box::new(self.expr(shape, 0)));
                self.is_tame = was_tame;
                total
            }
        }
    }

    fn scalars<const N: usize>(&mut self) -> [Scalar; N] {
        std::array::from_fn(|_| self.scalar())
    }

    fn load(&mut self, shape: Shape, ty: Type) -> Expr {
        let cut = [Cut::Skip, Cut::Narrow, Cut::Padded, Cut::Gathered]
            .get(self.random.usize(..12))
            .copied()
            .unwrap_or(Cut::Tile);
        let at = [0; 2].map(|_| if self.random.bool() { Scalar::Constant(0) } else { self.scalar() });
        Expr {
            shape,
            kind: Kind::Load { ty, cut, at, is_transposed: self.random.bool(), fill: i8::from(self.one_in(10)) },
        }
    }

    fn named(&mut self, shape: Shape) -> Option<Kind> {
        let of_shape = |shapes: &[Shape]| (0..shapes.len()).filter(|&n| shapes[n] == shape).collect::<Vec<_>>();
        let variables = of_shape(&self.variables).into_iter().map(Kind::Variable);
        self.random.choice(variables.chain(of_shape(&self.bound).into_iter().map(Kind::Bound)).collect::<Vec<_>>())
    }

    fn operands(&mut self, [m, n]: Shape, depth: usize) -> (Type, [Expr; 2]) {
        let (ty, k) = (self.ty(), self.extent());
        let operands = [[m, k], [k, n]].map(|shape| match self.random.u8(..6) {
            0 | 1 => self.expr(shape, depth),
            2 => Expr { shape, kind: Kind::Transposed(Box::new(self.load([shape[1], shape[0]], ty))) },
            4 if self.one_in(3) => {
                Expr { shape, kind: Kind::Gather(ty, Box::new(self.expr([shape[0], 1], depth.min(1)))) }
            }
            3 if !self.bound.is_empty() => self.expr(shape, 0),
            _ => self.load(shape, ty),
        });
        (ty, operands)
    }

    /// An operand that broadcasts to `shape`.
    fn smaller(&mut self, shape: Shape, depth: usize) -> Expr {
        let shape = shape.map(|extent| if self.one_in(3) { 1 } else { extent });
        self.expr(shape, depth)
    }

    fn expr(&mut self, shape: Shape, depth: usize) -> Expr {
        let (mode, inner) = (self.random.usize(..2), depth.saturating_sub(1));
        let kind = match if depth == 0 { self.random.u8(..8) } else { self.random.u8(3..22) } {
            0..5 => match self.named(shape) {
                Some(kind) => kind,
                None => return self.load(shape, self.usual),
            },
            5 if self.is_tame => return self.load(shape, self.usual),
            5 => Kind::Work(self.scalars()),
            6 if self.random.bool() => Kind::Coordinates,
            6 => Kind::Full(self.scalar()),
            7 => {
                let ty = self.ty();
                return self.load(shape, ty);
            }
            choice if choice > 11 && shape[mode] == 1 && self.random.bool() => {
                let whole = if mode == 0 { [self.extent(), shape[1]] } else { [shape[0], self.extent()] };
                Kind::Along(
                    [Along::Sum, Along::Max, Along::Argmax][self.random.usize(..3)],
                    mode,
                    Box::new(self.expr(whole, depth)),
                )
            }
            8..12 => {
                let mut operands = [self.expr(shape, inner), self.smaller(shape, inner)];
                operands.rotate_left(mode);
                Kind::Binary(self.random.u8(..4), Box::new(operands))
            }
            12 => Kind::Binary(0, Box::new([self.expr([shape[0], 1], inner), self.expr([1, shape[1]], inner)])),
            13 => Kind::Select(Box::new([
                self.smaller(shape, inner),
                self.expr(shape, inner),
                self.smaller(shape, inner),
            ])),
            14..17 => {
                let (ty, operands) = self.operands(shape, inner);
                Kind::Dot(ty, Box::new(operands))
            }
            17 if shape[0] * shape[1] <= 2048 => Kind::Along(
                [Along::Cumsum, Along::Sort, Along::SortedIndices][self.random.usize(..3)],
                mode,
                Box::new(self.expr(shape, inner)),
            ),
            17 | 18 => Kind::Transposed(Box::new(self.expr([shape[1], shape[0]], inner))),
            19 if shape[mode] <= 64 => {
                let (mut whole, mut coord) = (shape, [0; 2]);
                (whole[mode], coord[mode]) = (2 * shape[mode] + usize::from(self.one_in(4)), self.random.usize(..2));
                Kind::Part(coord, Box::new(self.expr(whole, inner)))
            }
            19 | 20 => Kind::If(self.scalar(), Box::new([self.expr(shape, inner), self.expr(shape, inner)])),
            _ => Kind::Gather(self.ty(), Box::new(self.expr([shape[0], 1], inner))),
        };
        Expr { shape, kind }
    }

    fn block(&mut self, depth: usize, most: usize) -> Vec<Statement> {
        let outer = self.bound.len();
        let block = (0..self.random.usize(1..=most)).map(|_| self.statement(depth)).collect();
        self.bound.truncate(outer);
        block
    }

    fn statement(&mut self, depth: usize) -> Statement {
        let variable = self.random.usize(..self.variables.len());
        match self.random.u8(..if depth == 0 { 10 } else { 16 }) {
            0..3 => Statement::Assign(variable, self.expr(self.variables[variable], 2)),
            3..7 => {
                let (ty, operands) = self.operands(self.variables[variable], 1);
                Statement::Accumulate(variable, ty, operands)
            }
            7 | 8 => {
                let shape = self.shape();
                let value = if self.random.bool() { self.load(shape, self.usual) } else { self.expr(shape, 1) };
                self.bound.push(shape);
                Statement::Let(value)
            }
            9 if self.one_in(4) => Statement::StoreScalar(self.scalars()),
            9 => {
                let shape = self.shape();
                Statement::Store { at: self.scalars(), value: self.expr(shape, 1), adds: self.one_in(3) }
            }
            10 => Statement::If(self.scalar(), [self.block(depth - 1, 2), self.block(depth - 1, 1)]),
            _ => {
                let (iterations, is_counted) = (self.scalar(), !self.one_in(6));
                self.indices += 1;
                let exit = (
                    [Exit::Break, Exit::Continue].get(self.random.usize(..8)).copied().unwrap_or(Exit::None),
                    self.scalar(),
                );
                let body = [self.block(depth - 1, 2), if self.one_in(3) { self.block(0, 1) } else { Vec::new() }];
                self.indices -= 1;
                Statement::Loop { iterations, is_counted, exit, body }
            }
        }
    }
}
