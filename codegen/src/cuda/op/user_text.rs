//! The statements that carry the user's own text: printing and inline PTX.

use crate::cuda::expr::{list, quoted};
use crate::cuda::names::TEMPORARY;
use crate::cuda::{Expr, Printer, types};
use crate::ir::{DType, InlinePtx, Printed, ValueId};

/// The device's `printf` takes no more values than this.
const PRINTF_VALUES: usize = 32;

impl Printer<'_> {
    pub(super) fn print_line(&mut self, pieces: &[Printed]) {
        let (mut format, mut values) = (String::new(), Vec::new());
        for piece in pieces {
            match piece {
                // A zero byte would end the format.
                Printed::Text(text) => format += &text.replace('%', "%%").replace('\0', "\\0"),
                Printed::Value(value) => {
                    if values.len() == PRINTF_VALUES {
                        self.printf(&std::mem::take(&mut format), std::mem::take(&mut values));
                    }
                    let (conversion, argument) = self.printable(*value);
                    format += conversion;
                    values.push(argument);
                }
            }
        }
        self.printf(&format, values);
    }

    fn printf(&mut self, format: &str, values: Vec<Expr>) {
        self.perform(self.helpers.builtin("printf", [Expr::atom(quoted(format))].into_iter().chain(values)));
    }

    fn printable(&self, value: ValueId) -> (&'static str, Expr) {
        let expr = self.value(value);
        match self.plan.held_as(value) {
            DType::Bool => ("%s", expr.choose(Expr::atom("\"true\""), Expr::atom("\"false\""))),
            DType::F64 => ("%.17g", expr),
            ty if ty.is_float() => ("%.9g", self.widened(ty, expr)),
            DType::U64 => ("%llu", expr),
            DType::I64 => ("%lld", expr),
            DType::U32 => ("%u", expr),
            _ => ("%d", expr),
        }
    }

    pub(super) fn inline_ptx(&mut self, ptx: &InlinePtx) {
        let bound_as = |ty: DType| if ty.bits() < 16 { DType::U32 } else { ty };
        let inputs = list(ptx.operands.iter().map(|&operand| {
            let ty = bound_as(self.kernel[operand].ty);
            // An expression of a 16-bit type may have been promoted.
            let expr = if ty.bits() == 16 { self.value(operand).cast(ty) } else { self.exactly(operand, ty) };
            format!("\"{}\"({expr})", types::constraint(ty))
        }));
        let mut outputs = Vec::new();
        for &result in &ptx.results {
            let (name, ty) = (self.name_value(result, TEMPORARY), bound_as(self.kernel[result].ty));
            self.line(format!("{} {name};", types::name(ty)));
            if ty != self.plan.held_as(result) {
                self.spellings[result.index()] = Some(Expr::atom(&name).cast(self.plan.held_as(result)));
            }
            outputs.push(format!("\"={}\"({name})", types::constraint(ty)));
        }
        let template = quoted(&escape_registers(&ptx.template));
        self.line(format!("asm volatile({template} : {} : {inputs} : \"memory\");", list(outputs)));
    }
}

/// Doubles the `%` of a name such as `%laneid`, which `asm` would take for an operand. One already doubled stays so.
fn escape_registers(template: &str) -> String {
    let template = template.replace("%%", "%");
    let mut pieces = template.split('%');
    let head = pieces.next().unwrap_or_default().to_string();
    pieces.fold(head, |text, piece| {
        text + if piece.starts_with(|c: char| c.is_ascii_digit()) { "%" } else { "%%" } + piece
    })
}
