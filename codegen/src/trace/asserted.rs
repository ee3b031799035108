//! The assertions that guard a value, so that a loop need not count to a bound which they have refused.

use rustc_hash::FxHashMap;

use super::{Builder, Node, with};
use crate::ir::{Def, Input, ValueId};

/// A longer expression is not looked into, which keeps tracing linear.
const MAX_VISITS: usize = 256;

struct Assertion {
    ok: ValueId,
    region: u32,
    sources: Vec<ValueId>,
}

/// Each under the first of its sources.
#[derive(Default)]
pub(super) struct Assertions(FxHashMap<ValueId, Vec<Assertion>>);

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
}

/// Remembers that the `Bool` was asserted. An explicit kernel's branch may be a role, which must keep step with the others.
pub fn note_assertion(ok: Node) {
    let ok = ok.id();
    with(|builder| {
        let region = builder.regions.current_id();
        let sources = builder.sources(ok).filter(|_| region == 0 || builder.declared.is_program).unwrap_or_default();
        if let Some(&first) = sources.first() {
            builder.assertions.0.entry(first).or_default().push(Assertion { ok, region, sources });
        }
    });
}

/// What was asserted on the way here of nothing but the value's own sources.
pub fn assertions_about(value: Node) -> Vec<Node> {
    let value = value.id();
    let found: Vec<_> = with(|builder| {
        let sources = builder.sources(value).unwrap_or_default();
        let applies = |it: &&Assertion| {
            builder.regions.open_ids().any(|open| open == it.region) && it.sources.iter().all(|it| sources.contains(it))
        };
        let of_sources = sources.iter().filter_map(|source| builder.assertions.0.get(source)).flatten();
        of_sources.filter(applies).map(|it| it.ok).collect()
    });
    found.into_iter().map(Node::of).collect()
}
