//! The assertions that guard a value, so that a loop need not count to a bound which they have refused.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{Builder, Node, with};
use crate::ir::{Def, Input, Scalar, ValueId};

/// A longer expression is not looked into, which keeps tracing linear.
const MAX_VISITS: usize = 256;

struct Assertion {
    ok: ValueId,
    region: u32,
    sources: Vec<ValueId>,
}

#[derive(Default)]
pub(super) struct Assertions {
    /// Each under the first of its sources.
    by_source: FxHashMap<ValueId, Vec<Assertion>>,
    pub(super) count: usize,
}

impl Builder {
    /// The results of statements, the scalar arguments and the thread's index that a value is computed from.
    fn sources(&self, value: ValueId) -> Option<Vec<ValueId>> {
        let (mut pending, mut sources) = (vec![value], Vec::new());
        for _ in 0..MAX_VISITS {
            let Some(value) = pending.pop() else { return Some(sources) };
            match &self.values[value].def {
                Def::Pure(_, operands) => pending.extend(operands.iter()),
                Def::Statement | Def::Input(Input::Scalar(_) | Input::Thread) if !sources.contains(&value) => {
                    sources.push(value);
                }
                _ => {}
            }
        }
        None
    }

    /// Each term of a conjunction counts by itself.
    fn note_assertion(&mut self, ok: ValueId) {
        let (mut terms, region) = (vec![ok], self.regions.current_id());
        for _ in 0..MAX_VISITS {
            let Some(ok) = terms.pop() else { return };
            if let Def::Pure(Scalar::And, operands) = &self.values[ok].def {
                terms.extend(operands.iter());
            } else if let Some(sources) = self.sources(ok).filter(|sources| !sources.is_empty()) {
                self.assertions.by_source.entry(sources[0]).or_default().push(Assertion { ok, region, sources });
            }
        }
    }
}

/// Remembers that the `Bool` was asserted. An explicit kernel's branch may be a role, which must keep step with the others.
pub fn note_assertion(ok: Node) {
    let ok = ok.id();
    with(|builder| {
        builder.assertions.count += usize::from(!matches!(builder.values[ok].def, Def::Const(1)));
        if builder.regions.current_id() == 0 || builder.declared.is_program {
            builder.note_assertion(ok);
        }
    });
}

/// What was asserted on the way here of nothing but the sources of a loop's bounds.
pub fn assertions_about(bounds: [Node; 2]) -> Vec<Node> {
    let bounds = bounds.map(Node::id);
    let found: Vec<_> = with(|builder| {
        let sources = BTreeSet::from_iter(bounds.into_iter().filter_map(|bound| builder.sources(bound)).flatten());
        let applies = |it: &&Assertion| {
            builder.regions.open_ids().any(|open| open == it.region) && it.sources.iter().all(|it| sources.contains(it))
        };
        let of_sources = sources.iter().filter_map(|source| builder.assertions.by_source.get(source)).flatten();
        of_sources.filter(applies).map(|it| it.ok).collect()
    });
    found.into_iter().map(Node::of).collect()
}
