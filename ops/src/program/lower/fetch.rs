//! The copy of a staged load, by whichever threads run ahead.

use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{In, Shared};
use warploom_codegen::trace::Replay;

use crate::Group;
use crate::program::outline::{Outline, Position};
use crate::program::plan::view_of;
use crate::record::{Kind, TileId};
use crate::register_tile::{Grain, Indices, RegisterTile, TvLayout};

/// A load, with the values of one replay.
pub(super) struct Fetch {
    pub(super) view: In<Untyped>,
    /// For a gather, how the threads share it, and the mode and the tile of its indices.
    indices: Option<(TvLayout, usize, RegisterTile)>,
}

impl Fetch {
    pub(super) fn new(outline: &Outline, load: Position, replay: &Replay, group: &Group) -> Self {
        let view = view_of(outline, load).expect("only loads are staged").with_nodes(&mut |node| replay.node(node));
        let indices = if let (&Kind::Load { indexed_mode: Some(mode), .. }, &[tile]) =
            (outline.kind(load), outline.inputs(load))
        {
            let tv_layout = TvLayout::by_warps(
                outline.shape(outline.results(load)[0]),
                group.size(),
                Grain::indexed(&view, Some(mode)),
            );
            let indices = RegisterTile::made_by_lanes(&tv_layout.broadcast_from(outline.shape(tile)), |own| {
                remade(outline, tile, own, replay, group)
            });
            Some((tv_layout, mode, indices))
        } else {
            None
        };
        Fetch { view: view.retyped(), indices }
    }

    /// Starts number `share` of as many `shares` of its `cp.async`s.
    pub(super) fn copy(&self, group: &Group, stage: &Shared<Untyped>, share: usize, shares: usize) {
        match &self.indices {
            Some((tv_layout, mode, tile)) if share == 0 => {
                RegisterTile::gather_async(
                    group,
                    tv_layout,
                    &self.view.untyped(),
                    Indices { mode: *mode, tile },
                    stage,
                );
            }
            Some(_) => {}
            None => group.copy_share_async(&self.view, stage, share, shares),
        }
    }
}

/// A tile of loads and maps, made again in the TV layout that goes with `whole`, so that no thread needs another's.
pub(super) fn remade(
    outline: &Outline,
    tile: TileId,
    whole: &TvLayout,
    replay: &Replay,
    group: &Group,
) -> RegisterTile {
    let (position, tv_layout) = (outline.definitions[tile], whole.broadcast_from(outline.shape(tile)));
    let inputs = || {
        outline
            .inputs(position)
            .iter()
            .map(|&input| remade(outline, input, &tv_layout, replay, group))
            .collect::<Vec<_>>()
    };
    match outline.kind(position) {
        Kind::Load { view, fill, indexed_mode } => {
            let (view, inputs) = (view.with_nodes(&mut |node| replay.node(node)), inputs());
            let indices = indexed_mode.zip(inputs.first()).map(|(mode, tile)| Indices { mode, tile });
            RegisterTile::load(group, &tv_layout, &view, replay.node(*fill), indices)
        }
        Kind::Map { function, visit, .. } => {
            let mut made =
                RegisterTile::map(group, &tv_layout, &inputs().iter().collect::<Vec<_>>(), *visit, &mut |elements| {
                    function.call(replay, elements)
                });
            made.swap_remove(outline.results(position).iter().position(|&result| result == tile).unwrap_or(0))
        }
        Kind::Reindex(order) => {
            let input = outline.inputs(position)[0];
            remade(outline, input, &tv_layout.before_reindexing(order, outline.shape(input).len()), replay, group)
                .reindexed(order)
        }
        _ => unreachable!("the plan stages no other indices"),
    }
}
