//! Variables and register arrays. A run of writes that differ only in evenly spaced subscripts becomes a loop.

use crate::cuda::{Expr, Printer, types};
use crate::ir::{Register, RegistersId, SiteId, ValueId};

const SHORTEST_LOOP: usize = 4;

/// An assignment. Loads are never folded into one, so its brackets hold the constant indices of registers.
pub(super) struct Write {
    text: String,
    site: SiteId,
}

impl Write {
    /// The text before, between and after the subscripts.
    fn frame(&self) -> impl Iterator<Item = &str> {
        self.text.split(['[', ']']).step_by(2)
    }

    fn subscripts(&self) -> impl Iterator<Item = i64> {
        self.text.split(['[', ']']).skip(1).step_by(2).filter_map(|digits| digits.parse().ok())
    }

    /// How far each subscript advances from this write to the next, if that is all that changes.
    fn steps_to(&self, next: &Write) -> Option<Vec<i64>> {
        let steps: Vec<_> = self.subscripts().zip(next.subscripts()).map(|(from, to)| to - from).collect();
        let advances = steps.iter().all(|&step| step >= 0) && steps.iter().any(|&step| step > 0);
        (advances && self.frame().eq(next.frame())).then_some(steps)
    }

    fn indexed_by(&self, counter: &str, steps: &[i64]) -> String {
        let mut subscripts = self.subscripts().zip(steps).map(|(first, &step)| match step {
            0 => Expr::atom(first),
            _ => Expr::atom(counter).unless_neutral("*", step as u64, 1).unless_neutral("+", first as u64, 0),
        });
        self.frame().map(|piece| subscripts.next().map_or(piece.into(), |index| format!("{piece}[{index}]"))).collect()
    }
}

impl Printer<'_> {
    pub(super) fn declare(&mut self, id: RegistersId) {
        let registers = &self.kernel[id];
        let name = self.names.local(&self.purposes.registers_stem(id));
        let ty = types::name(self.plan.registers_held_as(self.kernel, id));
        let extent = if registers.len == 1 { String::new() } else { format!("[{}]", registers.len.max(1)) };
        // C++ lets the whole of a word be anything if a part of it is.
        let initial = if self.plan.registers[id.index()].is_merged_into { " = {}" } else { "" };
        self.lines.declare(format!("{ty} {name}{extent}{initial};"), self.site);
        self.register_names[id.index()] = name;
        self.registers_in_scope.push(id);
    }

    pub(super) fn write(&self, register: Register, value: ValueId, site: SiteId) -> Write {
        Write { text: self.bare(value).assigned_to(&self.register(register).to_string()), site }
    }

    pub(super) fn print_writes(&mut self, writes: Vec<Write>) {
        let mut rest = &writes[..];
        while let [first, others @ ..] = rest {
            let steps = others.first().and_then(|second| first.steps_to(second));
            let is_alike = |pair: &&[Write]| steps.is_some() && pair[0].steps_to(&pair[1]) == steps;
            let len = 1 + rest.windows(2).take_while(is_alike).count();
            match steps {
                Some(steps) if len >= SHORTEST_LOOP => {
                    let names = self.names.enter();
                    let i = self.names.local("i");
                    self.names.leave(names);
                    let body = first.indexed_by(&i, &steps);
                    self.lines.push("#pragma unroll".into(), first.site);
                    self.lines.push(format!("for (int {i} = 0; {i} < {len}; ++{i}) {body}"), first.site);
                    rest = &rest[len..];
                }
                _ => {
                    self.lines.assign(first.text.clone(), first.site);
                    rest = others;
                }
            }
        }
    }
}
