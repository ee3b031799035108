//! The loop over `tiles_of`, and the rules that let its iterations run in different blocks.

use warploom_codegen::ir::{Op, ValueId};
use warploom_codegen::{Error, trace};

use super::{Outline, Position};
use crate::record::{Domain, Kind};

pub(crate) struct TileLoop {
    pub(crate) position: Position,
    pub(crate) domain: Domain,
    pub(crate) coordinate: Vec<ValueId>,
}

impl TileLoop {
    pub(super) fn find(outline: &Outline) -> Option<Self> {
        let tiles = outline.positions().find_map(|first| match outline.kind(first) {
            Kind::NextTile { domain, coordinate } => Some(TileLoop {
                position: outline.loop_round(first)?,
                domain: domain.clone(),
                coordinate: coordinate.clone(),
            }),
            _ => None,
        })?;
        let span = outline.span(tiles.position);
        let own: Vec<_> = span
            .clone()
            .filter_map(|at| if let Op::Declare(array) = outline.op(at) { Some(array) } else { None })
            .collect();
        for position in outline.positions() {
            let is_inside = span.contains(&position);
            let leaves = outline.exit_target(position).is_some_and(|target| target <= Some(tiles.position));
            let (cause, help) = match outline.op(position) {
                _ if matches!(outline.kind(position), Kind::NextTile { .. }) && !is_inside => {
                    ("a program has only one loop over `tiles_of`", "join the loops, or launch a kernel for each")
                }
                Op::Break(_) | Op::Return if is_inside && leaves => {
                    ("the iterations of a loop over `tiles_of` run at once, so none can end it", "use `continue`")
                }
                Op::Write { register, .. } if is_inside && !own.contains(&&register.array) => (
                    "the iterations of a loop over `tiles_of` run at once, so they cannot share a variable",
                    "declare it inside the loop, and combine their results with `atomic_add`",
                ),
                _ if !is_inside && outline.has_effect(position) => (
                    "outside the loop over `tiles_of`, this would happen in every block",
                    "move it into the loop, under a test of the tile's coordinate",
                ),
                _ => continue,
            };
            let _site = trace::enter_site(outline.places[position].statement.site);
            trace::fail(Error::new(cause).with_help(help));
        }
        Some(tiles)
    }
}
