//! What a random program means, in plain Rust.

use super::syntax::*;

#[derive(Clone)]
pub struct Matrix {
    pub shape: Shape,
    pub elements: Vec<i32>,
}

impl Matrix {
    pub fn new(shape: Shape, mut element: impl FnMut(usize, usize) -> i32) -> Self {
        Matrix { shape, elements: (0..shape[0] * shape[1]).map(|at| element(at / shape[1], at % shape[1])).collect() }
    }

    /// An extent of 1 repeats.
    pub fn at(&self, i: usize, j: usize) -> i32 {
        self.elements[i % self.shape[0] * self.shape[1] + j % self.shape[1]]
    }

    fn get(&self, i: usize, j: usize) -> Option<i32> {
        (i < self.shape[0] && j < self.shape[1]).then(|| self.at(i, j))
    }

    fn transposed(&self) -> Matrix {
        Matrix::new([self.shape[1], self.shape[0]], |i, j| self.at(j, i))
    }
}

/// One block's run.
pub struct Machine<'a> {
    /// Every input holds these numbers.
    pub input: &'a Matrix,
    pub table: &'a [i32],
    pub work: Matrix,
    pub variables: Vec<Matrix>,
    pub bound: Vec<Matrix>,
    pub indices: Vec<usize>,
}

impl Machine<'_> {
    fn scalar(&self, scalar: &Scalar) -> usize {
        match scalar {
            Scalar::Constant(value) => *value,
            Scalar::Index(number) => self.indices[*number],
            Scalar::Sum(terms) => self.scalar(&terms[0]) + self.scalar(&terms[1]),
            Scalar::Table(at) => self.table[self.scalar(at)] as usize,
            Scalar::Work(at) => self.work.at(self.scalar(&at[0]), self.scalar(&at[1])).unsigned_abs() as usize,
            Scalar::Total(tile) => self.expr(tile).elements.iter().sum::<i32>().unsigned_abs() as usize,
        }
        .rem_euclid(4)
    }

    fn load(&self, shape: Shape, cut: Cut, at: [usize; 2], source: &Matrix, fill: i32) -> Matrix {
        let element = |i: usize, j: usize| match cut {
            Cut::Tile => source.get(at[0] * shape[0] + i, at[1] * shape[1] + j),
            Cut::Skip => source.get(8 * at[0] + i, 8 * at[1] + j),
            Cut::Narrow => source.get(5 * at[0] + i, j).filter(|_| i < 20 + 15 * at[1]),
            Cut::Padded => source.get((at[0] * shape[0] + i).checked_sub(8)?, (at[1] * shape[1] + j).checked_sub(8)?),
            Cut::Gathered => source.get(*self.table.get(at[0] * shape[0] + i)? as usize, at[1] * shape[1] + j),
        };
        Matrix::new(shape, |i, j| element(i, j).unwrap_or(fill))
    }

    fn product(&self, [a, b]: &[Expr; 2]) -> Matrix {
        let (a, b) = (self.expr(a), self.expr(b).transposed());
        let row = |matrix: &'_ Matrix, i: usize| matrix.elements[i * a.shape[1]..][..a.shape[1]].to_vec();
        let columns: Vec<_> = (0..b.shape[0]).map(|j| row(&b, j)).collect();
        Matrix::new([a.shape[0], b.shape[0]], |i, j| {
            a.elements[i * a.shape[1]..].iter().zip(&columns[j]).map(|(a, b)| a * b).sum()
        })
    }

    fn along(&self, along: Along, tile: &Matrix) -> Matrix {
        let result = |line: &[i32]| -> Vec<i32> {
            let mut order: Vec<_> = (0..line.len()).collect();
            order.sort_by_key(|&n| line[n]);
            let max = line[order[line.len() - 1]];
            match along {
                Along::Sum => vec![line.iter().sum()],
                Along::Max => vec![max],
                Along::Argmax => vec![line.iter().position(|&value| value == max).unwrap() as i32],
                Along::Cumsum => (1..=line.len()).map(|end| line[..end].iter().sum()).collect(),
                Along::Sort => order.iter().map(|&n| line[n]).collect(),
                Along::SortedIndices => order.iter().map(|&n| n as i32).collect(),
            }
        };
        let elements: Vec<_> = tile.elements.chunks(tile.shape[1]).flat_map(result).collect();
        Matrix { shape: [tile.shape[0], elements.len() / tile.shape[0]], elements }
    }

    fn expr(&self, expr: &Expr) -> Matrix {
        let (shape, place) = (expr.shape, |at: &[Scalar; 2]| at.each_ref().map(|index| self.scalar(index)));
        let result = match &expr.kind {
            Kind::Load { cut, at, is_transposed, fill, .. } => {
                let source = if *is_transposed { &self.input.transposed() } else { self.input };
                self.load(shape, *cut, place(at), source, (*fill).into())
            }
            Kind::Work(at) => self.load(shape, Cut::Skip, place(at), &self.work, 0),
            Kind::Gather(_, rows) => {
                let rows = self.expr(rows);
                Matrix::new(shape, |i, j| self.input.get(rows.at(i, 0) as usize, j).unwrap_or(0))
            }
            Kind::Variable(number) => self.variables[*number].clone(),
            Kind::Bound(number) => self.bound[*number].clone(),
            Kind::Full(value) => {
                let value = self.scalar(value) as i32;
                Matrix::new(shape, |_, _| value)
            }
            Kind::Coordinates => Matrix::new(shape, |i, j| i as i32 - 3 * j as i32),
            Kind::Binary(operator, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.expr(operand));
                Matrix::new(shape, |i, j| {
                    let (a, b) = (a.at(i, j), b.at(i, j));
                    [a + b, a * b, a.max(b), 12 / (2 * b + 1) - a][usize::from(*operator)]
                })
            }
            Kind::Select(operands) => {
                let [test, yes, no] = operands.each_ref().map(|operand| self.expr(operand));
                Matrix::new(shape, |i, j| if test.at(i, j) > 0 { yes.at(i, j) } else { no.at(i, j) })
            }
            Kind::Dot(_, operands) => self.product(operands),
            Kind::Along(along, 1, tile) => self.along(*along, &self.expr(tile)),
            Kind::Along(along, _, tile) => self.along(*along, &self.expr(tile).transposed()).transposed(),
            Kind::Transposed(tile) => self.expr(tile).transposed(),
            Kind::Part(coord, whole) => self.load(shape, Cut::Tile, *coord, &self.expr(whole), 0),
            Kind::If(test, arms) => self.expr(&arms[self.scalar(test) % 2]),
        };
        Matrix::new(shape, |i, j| result.at(i, j) % 4)
    }

    pub fn run(&mut self, block: &[Statement]) {
        let outer = self.bound.len();
        block.iter().for_each(|statement| self.statement(statement));
        self.bound.truncate(outer);
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Assign(number, value) => self.variables[*number] = self.expr(value),
            Statement::Accumulate(number, _, operands) => {
                let product = self.product(operands);
                self.variables[*number].elements.iter_mut().zip(product.elements).for_each(|(sum, term)| *sum += term);
            }
            Statement::Let(value) => self.bound.push(self.expr(value)),
            Statement::If(test, arms) => self.run(&arms[self.scalar(test) % 2]),
            Statement::Loop { iterations, exit: (exit, test), body, .. } => {
                for iteration in
                    0..self.scalar(iterations) * 3 / 2 + usize::from(!matches!(iterations, Scalar::Index(_)))
                {
                    self.indices.push(iteration);
                    self.run(&body[0]);
                    let leaves = !matches!(exit, Exit::None) && self.scalar(test) == 1;
                    if !leaves {
                        self.run(&body[1]);
                    }
                    self.indices.pop();
                    if leaves && matches!(exit, Exit::Break) {
                        break;
                    }
                }
            }
            Statement::Store { at, value, adds } => {
                let ([top, left], value) = (at.each_ref().map(|index| 8 * self.scalar(index)), self.expr(value));
                self.work = Matrix::new(WORK, |i, j| match value.get(i.wrapping_sub(top), j.wrapping_sub(left)) {
                    Some(new) => new + if *adds { self.work.at(i, j) } else { 0 },
                    None => self.work.at(i, j),
                });
            }
            Statement::StoreScalar(scalars) => {
                let [i, j, value] = scalars.each_ref().map(|scalar| self.scalar(scalar));
                self.work.elements[i * WORK[1] + j] = value as i32;
            }
        }
    }
}
