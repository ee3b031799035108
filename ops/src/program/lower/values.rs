//! Where each tile's elements are, and getting them in the TV layout that a use wants.

use rustc_hash::FxHashMap;
use warploom_codegen::lang::Shared;
use warploom_codegen::lang::stage::Named;
use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::trace;

use super::consumer::Consumer;
use crate::program::outline::{Event, Position, Variable};
use crate::program::plan::derived_view;
use crate::record::{Kind, TileId};
use crate::register_tile::{Grain, RegisterTile, TvLayout};

/// A smaller one costs little more to move than the two barriers.
const LARGE_TILE: usize = 4096;

#[expect(clippy::large_enum_variant, reason = "nearly all are held")]
pub(super) enum Value {
    Registers(RegisterTile),
    /// It is what the variable holds now, and is copied only if that changes before its last use.
    Variable(Variable),
}

/// Registers that a product may be working on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Tile(TileId),
    Variable(Variable),
}

/// The tiles that one use has recomputed so far.
type Recomputed = FxHashMap<(TileId, TvLayout), RegisterTile>;

impl Consumer<'_> {
    pub(super) fn define(&mut self, tile: TileId, held: RegisterTile) {
        self.outline.tiles[tile].handle.name().into_iter().for_each(|name| held.values.name(name));
        self.values[tile] = Some(Value::Registers(held));
    }

    pub(super) fn owner(&self, tile: TileId) -> Owner {
        if let Some(Value::Variable(variable)) = self.values[tile] {
            Owner::Variable(variable)
        } else {
            Owner::Tile(tile)
        }
    }

    /// The tile as a view of its stage, if it is one.
    pub(super) fn in_stage(&self, tile: TileId) -> Option<Shared<Untyped>> {
        let load = self.plan.staging.load_of(tile)?;
        self.view_of_stage(tile, load, &self.stages[&load])
    }

    /// What the tile is of `stage`, which holds what `load` has loaded.
    pub(super) fn view_of_stage(
        &self,
        tile: TileId,
        load: Position,
        stage: &Shared<Untyped>,
    ) -> Option<Shared<Untyped>> {
        match self.outline.definitions[tile] {
            position if position == load => Some(stage.clone()),
            position => derived_view(
                self.outline,
                position,
                &self.view_of_stage(self.outline.inputs(position)[0], load, stage)?,
            ),
        }
    }

    pub(super) fn any_tv_layout(&self, shape: &[usize], grain: Option<Grain>) -> TvLayout {
        TvLayout::by_warps(shape, self.group.size(), grain.unwrap_or(Grain::last_mode(shape)))
    }

    /// The tile in the TV layout that it has, or else in one that suits it.
    pub(super) fn held(&mut self, tile: TileId) -> RegisterTile {
        self.settle(self.owner(tile));
        match &self.values[tile] {
            Some(Value::Registers(held)) => held.aliased(),
            Some(Value::Variable(variable)) => self.variables[variable].clone(),
            None => {
                self.in_layout(tile, &self.any_tv_layout(self.outline.shape(tile), self.plan.staging.grain_of(tile)))
            }
        }
    }

    /// The tile in the TV layout `wanted`, to whose shape it broadcasts.
    pub(super) fn in_layout(&mut self, tile: TileId, wanted: &TvLayout) -> RegisterTile {
        self.obtain(tile, wanted, &mut Recomputed::default())
    }

    fn obtain(&mut self, tile: TileId, wanted: &TvLayout, recomputed: &mut Recomputed) -> RegisterTile {
        let (outline, own) = (self.outline, wanted.broadcast_from(self.outline.shape(tile)));
        if let Some(view) = self.in_stage(tile) {
            return RegisterTile::read(self.group, &own, &view).arranged(wanted);
        }
        if !self.plan.tv_layouts.is_recomputed(tile) {
            let held = self.held(tile);
            self.note_conversion(&held, wanted);
            return held.arranged(wanted);
        }
        let (key, position) = ((tile, own.clone()), outline.definitions[tile]);
        if !recomputed.contains_key(&key) {
            let _site = trace::enter_site(outline.places[position].statement.site);
            let made = match (outline.kind(position), outline.inputs(position)) {
                (Kind::Reindex(order), &[input]) => {
                    let before = own.before_reindexing(order, outline.shape(input).len());
                    vec![self.obtain(input, &before, recomputed).reindexed(order)]
                }
                _ => self.map_with(position, &own, recomputed),
            };
            recomputed.extend(outline.results(position).iter().map(|&result| (result, own.clone())).zip(made));
        }
        recomputed[&key].arranged(wanted)
    }

    pub(super) fn note_conversion(&self, held: &RegisterTile, wanted: &TvLayout) {
        if !held.tv_layout.has_values_of(wanted) {
            let (ty, shape) = (held.ty(), held.shape());
            let text = format!(
                "a tile of {ty} {shape:?} passes through shared memory, since other threads hold it than need it here"
            );
            trace::note(text, true, shape.iter().product::<usize>() >= LARGE_TILE);
        }
    }

    /// The results of the map at `position`, in `tv_layout`.
    pub(super) fn map(&mut self, position: Position, tv_layout: &TvLayout) -> Vec<RegisterTile> {
        self.map_with(position, tv_layout, &mut Recomputed::default())
    }

    fn map_with(&mut self, position: Position, tv_layout: &TvLayout, recomputed: &mut Recomputed) -> Vec<RegisterTile> {
        let (outline, replay) = (self.outline, self.walk.replay);
        let Kind::Map { function, visit, .. } = outline.kind(position) else { return Vec::new() };
        let obtain = |&input: &TileId| self.obtain(input, &tv_layout.broadcast_from(outline.shape(input)), recomputed);
        let inputs: Vec<_> = outline.inputs(position).iter().map(obtain).collect();
        RegisterTile::map(self.group, tv_layout, &inputs.iter().collect::<Vec<_>>(), *visit, &mut |elements| {
            function.call(replay, elements)
        })
    }

    pub(super) fn declare(&mut self, variable: Variable) {
        let Some(model) = self.plan.tv_layouts.model_of(variable) else { return };
        let held = RegisterTile::unwritten(
            self.group,
            self.plan.tv_layouts.of_variable(variable).clone(),
            self.outline.tiles[model].ty,
        );
        trace::registers_name(variable).into_iter().for_each(|name| held.values.name(name));
        self.variables.insert(variable, held);
    }

    pub(super) fn assign(&mut self, variable: Variable, tile: TileId, position: Position) {
        if self.owner(tile) != Owner::Variable(variable) {
            let value = self.in_layout(tile, self.plan.tv_layouts.of_variable(variable));
            self.before_change(variable, position + 1);
            self.settle(Owner::Variable(variable));
            self.variables[&variable].assign(&value);
        }
    }

    /// Copies the tiles that the variable holds and that are used from `position` on.
    pub(super) fn before_change(&mut self, variable: Variable, position: Position) {
        for tile in 0..self.values.len() {
            if self.owner(tile) == Owner::Variable(variable) && self.outline.uses[tile].last() >= Some(&position) {
                let copy = self.held(tile);
                self.define(tile, copy);
            }
        }
    }

    /// [`Consumer::before_change`] for a statement that is nested in the one at `outer`, which is yet to be entered.
    pub(super) fn before_change_at(&mut self, nested: Position, outer: Position) {
        if let Event::Write(variable, _) = self.outline.places[nested].event {
            self.before_change(variable, outer);
        }
    }
}
