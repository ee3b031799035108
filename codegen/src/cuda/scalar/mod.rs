//! Values as expressions. An expression has the type that the plan holds its value in, or what C++ promotes that to.

mod bits;
mod cast;
mod float;
mod integer;
mod narrow;

use super::plan::Origin;
use super::{Expr, Printer, types};
use crate::ir::{DType, Def, Input, Register, Scalar, ValueId, integer_of, raw_of};

impl Printer<'_> {
    pub(super) fn constant(&self, value: ValueId) -> Option<u64> {
        if let Def::Const(raw) = self.kernel[value].def { Some(raw) } else { None }
    }

    pub(super) fn value(&self, value: ValueId) -> Expr {
        match (&self.spellings[value.index()], &self.kernel[value].def) {
            (Some(spelling), _) => spelling.clone(),
            (_, &Def::Const(raw)) => types::literal(self.plan.held_as(value), raw),
            (_, Def::Input(Input::Thread)) => Expr::atom("threadIdx.x"),
            (_, Def::Input(Input::Block)) => Expr::atom("blockIdx.x"),
            (_, Def::Input(Input::Blocks)) => Expr::atom("gridDim.x"),
            (_, Def::Input(Input::AddressBits(buffer))) => {
                let pointer = Expr::atom(&self.signature.buffers[buffer.index()]);
                pointer.cast_to("u64").cast_to("u32").binary("&", Expr::atom("15"))
            }
            _ => self.definition(value),
        }
    }

    /// The value for a place that converts it, such as an argument of a helper.
    pub(super) fn bare(&self, value: ValueId) -> Expr {
        match self.constant(value) {
            Some(raw) => types::bare_literal(self.plan.held_as(value), raw),
            None => self.value(value),
        }
    }

    /// The value as a `ty`, which is its own type or, for an integer, any integer type of whole bytes.
    pub(super) fn exactly(&self, value: ValueId, ty: DType) -> Expr {
        match (self.constant(value), self.plan.held_as(value)) {
            (_, held_as) if held_as == ty => self.value(value),
            (Some(raw), held_as) => types::literal(ty, raw_of(ty, integer_of(held_as, raw))),
            (None, _) => self.value(value).cast(ty),
        }
    }

    pub(super) fn register(&self, register: Register) -> Expr {
        let array = Expr::atom(&self.register_names[register.array.index()]);
        if self.kernel[register.array].len == 1 { array } else { array.subscript(register.index) }
    }

    /// Spells out how the value is computed.
    pub(super) fn definition(&self, value: ValueId) -> Expr {
        let held_as = self.plan.held_as(value);
        let (expr, ty) = match (self.plan.origin(value), &self.kernel[value].def) {
            (Origin::Read(register), _) => {
                (self.register(register), self.plan.registers_held_as(self.kernel, register.array))
            }
            (Origin::Assumed(operand), _) => (self.exactly(operand, held_as), held_as),
            (_, Def::Pure(op, operands)) => self.operation(value, *op, operands),
            (_, def) => unreachable!("{value:?}, a {def:?}, is used before it is defined"),
        };
        if ty == held_as { expr } else { expr.cast(held_as) }
    }

    /// The expression, and the type that it is computed in.
    fn operation(&self, value: ValueId, op: Scalar, operands: &[ValueId]) -> (Expr, DType) {
        let (ty, held_as, a) = (self.kernel[value].ty, self.plan.held_as(value), operands[0]);
        let expr = match op {
            Scalar::Select => {
                let (if_true, if_false) = self.pair(operands[1], operands[2], held_as);
                self.value(a).choose(if_true, if_false)
            }
            Scalar::Eq | Scalar::Ne | Scalar::Lt | Scalar::Le => self.comparison(op, a, operands[1], false),
            Scalar::Not if ty == DType::Bool => self.negation(a),
            Scalar::And if ty == DType::Bool => self.value(a).binary("&&", self.value(operands[1])),
            Scalar::Or if ty == DType::Bool => self.value(a).binary("||", self.value(operands[1])),
            Scalar::Xor if ty == DType::Bool => self.value(a).binary("!=", self.value(operands[1])),
            Scalar::Cast if ty.is_integer() && !self.kernel[a].ty.is_float() => self.integer_cast(a, held_as),
            Scalar::Cast => return (self.cast(a, ty), ty),
            Scalar::WidenPair => self.widened_pair(self.value(a)),
            Scalar::CastPair(to) => self.cast_pair(to, self.value(a), self.value(operands[1])),
            Scalar::Paired(op, half) => self.paired(op, half, operands.iter().map(|&word| self.bare(word)).collect()),
            Scalar::Bitcast => return (self.bitcast(a, ty), ty),
            Scalar::Pack => return (self.pack(operands, ty), ty),
            Scalar::Extract(index) => return (self.extract(a, index, ty), ty),
            _ if ty.is_float() => self.float(op, ty, operands.iter().map(|&operand| self.value(operand)).collect()),
            _ => return self.integer(value, op, operands),
        };
        (expr, held_as)
    }

    /// Two operands that the usual conversions of C++ bring to `ty`, with as few casts and suffixes as that takes.
    fn pair(&self, a: ValueId, b: ValueId, ty: DType) -> (Expr, Expr) {
        let leads = |value| self.constant(value).is_none() && self.plan.held_as(value) == ty;
        let following = |value| match self.plan.held_as(value) {
            held_as if held_as.bits() > ty.bits() => self.exactly(value, ty),
            _ => self.bare(value),
        };
        if leads(b) && !leads(a) { (following(a), self.value(b)) } else { (self.exactly(a, ty), following(b)) }
    }

    fn comparison(&self, op: Scalar, a: ValueId, b: ValueId, negated: bool) -> Expr {
        let ty = self.kernel[a].ty;
        let (left, right) = match ty {
            DType::F16 | DType::BF16 => (self.widened(ty, self.value(a)), self.widened(ty, self.value(b))),
            _ => (self.bare(a), self.bare(b)),
        };
        let (operator, mirrored) = match (op, negated) {
            (Scalar::Eq, false) | (Scalar::Ne, true) => ("==", "=="),
            (Scalar::Eq, true) | (Scalar::Ne, false) => ("!=", "!="),
            (Scalar::Lt, false) => ("<", ">"),
            (Scalar::Lt, true) => (">=", "<="),
            (_, false) => ("<=", ">="),
            (_, true) => (">", "<"),
        };
        if self.constant(a).is_some() { right.binary(mirrored, left) } else { left.binary(operator, right) }
    }

    pub(super) fn negation(&self, condition: ValueId) -> Expr {
        if let Def::Pure(op, operands) = &self.kernel[condition].def
            && self.plan.is_inlined(condition)
        {
            match op {
                Scalar::Not => return self.value(operands[0]),
                Scalar::Eq | Scalar::Ne => return self.comparison(*op, operands[0], operands[1], true),
                // A NaN fails an ordering both ways round.
                Scalar::Lt | Scalar::Le if !self.kernel[operands[0]].ty.is_float() => {
                    return self.comparison(*op, operands[0], operands[1], true);
                }
                _ => {}
            }
        }
        self.value(condition).prefix("!")
    }
}
