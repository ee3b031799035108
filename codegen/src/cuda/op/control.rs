//! Branches, loops and the exits from them.

use super::Exit;
use crate::cuda::{Printer, comments, types};
use crate::ir::{Label, Op, Statement, ValueId};

/// A loop or a scope that is being printed.
pub(in crate::cuda) struct Region {
    label: Label,
    is_loop: bool,
    /// Tells its C++ labels from all others in the function.
    position: u32,
    is_left_by_goto: bool,
    is_continued_by_goto: bool,
}

impl Printer<'_> {
    fn nested(&mut self, block: &[Statement], falls_to: Option<Exit>) {
        let site = self.site;
        self.lines.depth += 1;
        self.comment(comments::role(self.kernel, self.kernel[site].role, block));
        self.block(block, falls_to);
        self.lines.depth -= 1;
        self.site = site;
    }

    pub(super) fn branch(
        &mut self,
        condition: ValueId,
        then: &[Statement],
        mut otherwise: &[Statement],
        falls_to: Option<Exit>,
    ) {
        let start = self.lines.len();
        if then.is_empty() || otherwise.is_empty() {
            let condition = if then.is_empty() { self.negation(condition) } else { self.value(condition) };
            self.line(format!("if ({condition}) {{"));
            self.nested(if then.is_empty() { otherwise } else { then }, falls_to);
            return self.lines.close(start, self.site);
        }
        self.line(format!("if ({}) {{", self.value(condition)));
        self.nested(then, falls_to);
        while let [before @ .., Statement { op: Op::If { condition, then, otherwise: rest }, site }] = otherwise
            && before.iter().all(|statement| self.is_silent(&statement.op))
        {
            self.position += otherwise.len() as u32;
            self.site = *site;
            self.line(format!("}} else if ({}) {{", self.value(*condition)));
            self.nested(then, falls_to);
            otherwise = rest;
        }
        if !otherwise.is_empty() {
            self.line("} else {");
            self.nested(otherwise, falls_to);
        }
        self.line("}");
    }

    pub(super) fn count(&mut self, label: Label, index: ValueId, [start, end, step]: [ValueId; 3], body: &[Statement]) {
        let names = self.names.enter();
        let name = self.name_value(index, "i");
        let advance = match self.constant(step) {
            Some(1) => format!("++{name}"),
            _ => format!("{name} += {}", self.bare(step)),
        };
        let (ty, test) = (types::name(self.plan.held_as(index)), self.value(index).binary("<", self.bare(end)));
        self.repeat(&format!("for ({ty} {name} = {}; {test}; {advance})", self.bare(start)), Some(index), label, body);
        self.names.leave(names);
    }

    pub(super) fn repeat(&mut self, head: &str, index: Option<ValueId>, label: Label, body: &[Statement]) {
        self.comment(Some(comments::repetition(self.kernel, index, body)));
        // The author chose which loops to unroll, and unrolling others multiplies the time to compile.
        self.line("#pragma unroll 1");
        self.line(format!("{head} {{"));
        self.lines.depth += 1;
        let start = self.lines.len();
        let region = self.region(label, true, body);
        if region.is_continued_by_goto {
            // A jump may not pass a declaration that is still in scope where it lands.
            self.lines.enclose(start, self.site);
            self.line(format!("next_{}:;", region.position));
        }
        self.lines.depth -= 1;
        self.line("}");
        self.land(&region);
    }

    pub(super) fn scope(&mut self, label: Label, body: &[Statement]) {
        let start = self.lines.len();
        let region = self.region(label, false, body);
        if self.lines.len() > start {
            self.lines.enclose(start, self.site);
        }
        self.land(&region);
    }

    fn region(&mut self, label: Label, is_loop: bool, body: &[Statement]) -> Region {
        let (site, position) = (self.site, self.position);
        self.regions.push(Region { label, is_loop, position, is_left_by_goto: false, is_continued_by_goto: false });
        self.block(body, Some(if is_loop { Exit::Continue(label) } else { Exit::Break(label) }));
        self.site = site;
        self.regions.pop().expect("regions nest")
    }

    fn land(&mut self, region: &Region) {
        if region.is_left_by_goto {
            self.line(format!("done_{}:;", region.position));
        }
    }

    pub(super) fn exit(&mut self, exit: Exit, falls_to: Option<Exit>) {
        if falls_to == Some(exit) {
            return;
        }
        let (Exit::Break(label) | Exit::Continue(label)) = exit;
        let innermost_loop = self.regions.iter().rfind(|region| region.is_loop).map(|region| region.label);
        let region = self.regions.iter_mut().rfind(|region| region.label == label).expect("an exit is in its region");
        let text = match exit {
            Exit::Break(_) if innermost_loop == Some(label) => "break;".into(),
            Exit::Continue(_) if innermost_loop == Some(label) => "continue;".into(),
            Exit::Break(_) => {
                region.is_left_by_goto = true;
                format!("goto done_{};", region.position)
            }
            Exit::Continue(_) => {
                region.is_continued_by_goto = true;
                format!("goto next_{};", region.position)
            }
        };
        self.line(text);
    }
}
