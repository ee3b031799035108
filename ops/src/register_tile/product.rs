//! Matrix products of tiles: with wgmma, with `mma.sync`, or exactly with fused multiply-adds.
//!
//! As in CuTe, A is `(M, K)`, B is `(N, K)`, and the product is `A * Bᵀ`. Warps stand in a grid, and take the
//! instructions' tiles along each mode in turn.

use warploom_codegen::ir::Scalar;
use warploom_codegen::lang::untyped::Untyped;
use warploom_codegen::lang::{Shared, Val, instr};
use warploom_codegen::trace::{self, or_fail};
use warploom_layout::{DType, Layout, Major, MmaAtom, Operand, TiledMma};

use super::convert::{conflict_free, window_bytes};
use super::{Grain, RegisterTile, Step, TvLayout};
use crate::group::{WARP, WARPGROUP};
use crate::operand::swizzled_layout;
use crate::{Group, RegisterBudget};

/// Every instruction multiplies this much of K.
pub(crate) const K_BITS: usize = 256;
const WARP_ROWS: usize = 16;
const WARP_COLUMNS: usize = 8;
const WARPGROUP_ROWS: usize = 64;
const MAX_WARPGROUP_COLUMNS: usize = 256;
/// The columns, and the steps along K, that a thread takes at once without tensor cores.
const FMA_VECTOR: usize = 4;
/// Its lanes stand in this many rows and columns.
const FMA_LANES: [usize; 2] = [4, 8];
/// So many of a thread's products are unrolled, so that the loads for the later ones go under the earlier.
const FMA_UNROLLED: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Multiplier {
    Wgmma,
    MmaSync,
    Fma,
    /// `tcgen05`, whose accumulator is then loaded from tensor memory.
    TensorMemory,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    /// It orders the accumulator's registers. Those in the order of wgmma suit `mma.sync` too.
    pub(crate) multiplier: Multiplier,
    /// Along M and along N.
    pub(crate) warps: [usize; 2],
    /// `[m, n, k]`.
    pub(crate) shape: [usize; 3],
    pub(crate) operands: DType,
    /// Whether A and B are contiguous along K, which decides how threads share an exact product.
    pub(crate) is_k_major: [bool; 2],
    /// The most columns of one wgmma.
    pub(crate) widest: usize,
}

/// Where an operand is.
pub(crate) enum Source {
    Shared(Shared<Untyped>),
    Registers(RegisterTile),
}

/// The most columns of one wgmma under that budget. Each thread has a sum for every two.
pub(crate) fn widest_wgmma(registers: RegisterBudget) -> usize {
    (2 * registers.max_wgmma_acc()).min(MAX_WARPGROUP_COLUMNS)
}

/// The widest wgmma that divides `columns`, up to `widest`.
pub(crate) fn wgmma_columns(columns: usize, widest: usize) -> usize {
    (1..=widest).rfind(|&n| n.is_multiple_of(WARP_COLUMNS) && columns.is_multiple_of(n)).unwrap_or(WARP_COLUMNS)
}

impl Source {
    pub(crate) fn transposed(&self) -> Source {
        match self {
            Source::Shared(tensor) => Source::Shared(tensor.transposed()),
            Source::Registers(tile) => Source::Registers(tile.transposed()),
        }
    }

    pub(crate) fn to_registers(&self, group: &Group, tv_layout: &TvLayout) -> RegisterTile {
        match self {
            Source::Shared(tensor) => {
                RegisterTile::read(group, &tv_layout.broadcast_from(&tensor.extents()), tensor).arranged(tv_layout)
            }
            Source::Registers(tile) => tile.arranged(tv_layout),
        }
    }

    /// Runs `body` with the operand in shared memory, where the tensor cores can read it if `is_for_tensor_cores`.
    pub(crate) fn in_shared(&self, is_for_tensor_cores: bool, body: impl FnOnce(&Shared<Untyped>)) {
        let tile = match self {
            Source::Shared(tensor) => return body(tensor),
            Source::Registers(tile) => tile,
        };
        let (ty, shape) = (tile.ty(), tile.shape());
        let major = if ty.bits() == 16 && tile.tv_layout.fastest_mode() == 0 { Major::Mn } else { Major::K };
        let layout = if is_for_tensor_cores { swizzled_layout(ty, major, shape) } else { None };
        let layout = layout.unwrap_or_else(|| conflict_free(ty, shape, tile.tv_layout.fastest_mode()).into());
        tile.group.with_temporary(ty, layout, |buffer| {
            tile.store(buffer);
            if is_for_tensor_cores {
                instr::proxy_fence();
            }
            tile.group.sync();
            body(buffer);
        });
    }
}

impl Product {
    /// With `mma.sync`, or with no tensor cores for f32, and the grid in which `warps` have the least to hold and load.
    pub(crate) fn synchronous(shape: [usize; 3], operands: DType, warps: usize) -> Self {
        let [m, n, _] = shape;
        let cost = |&[down, across]: &[usize; 2]| {
            let (rows, columns) = (m.div_ceil(WARP_ROWS * down), n.div_ceil(WARP_COLUMNS * across));
            (rows * columns, 2 * rows + columns, across)
        };
        let grids = (1..=warps).filter(|down| warps.is_multiple_of(*down)).map(|down| [down, warps / down]);
        let multiplier = if operands == DType::F32 { Multiplier::Fma } else { Multiplier::MmaSync };
        Product {
            multiplier,
            warps: grids.min_by_key(cost).unwrap_or([warps, 1]),
            shape,
            operands,
            is_k_major: [true, false],
            widest: MAX_WARPGROUP_COLUMNS,
        }
    }

    pub(crate) fn depth(&self) -> usize {
        K_BITS / self.operands.bits() as usize
    }

    /// The rows that one instruction in every warp covers.
    pub(crate) fn rows_at_once(&self) -> usize {
        self.warps[0] * WARP_ROWS
    }

    /// The columns of one wgmma.
    pub(crate) fn columns(&self) -> usize {
        wgmma_columns(self.shape[1].div_ceil(self.warps[1]), self.widest)
    }

    /// What one `mma.sync` in every warp covers of M, N and K.
    pub(crate) fn unit(&self) -> [usize; 3] {
        [self.rows_at_once(), self.warps[1] * WARP_COLUMNS, self.depth()]
    }

    #[track_caller]
    pub(crate) fn tv_layout(&self, operand: Operand) -> TvLayout {
        let shape = operand.modes().map(|mode| self.shape[mode]);
        let threads = self.warps[0] * self.warps[1] * WARP;
        let atom = match (self.multiplier, operand) {
            (Multiplier::Fma, Operand::C) => return fma_tv_layout(shape, threads, self.is_k_major),
            (Multiplier::TensorMemory, Operand::C) => return tmem_tv_layout(shape, threads),
            (Multiplier::Fma | Multiplier::TensorMemory, _) => {
                return TvLayout::by_warps(&shape, threads, Grain::last_mode(&shape));
            }
            // The threads are those of `mma.sync`; this puts each wgmma's registers side by side.
            (Multiplier::Wgmma, Operand::C) => MmaAtom::wgmma(self.columns(), DType::TF32),
            _ => MmaAtom::mma_sync(self.depth(), self.operands),
        };
        let (atom, padded) =
            (or_fail(atom), operand.modes().map(|mode| self.shape[mode].next_multiple_of(self.unit()[mode])));
        let grid = Layout::col_major((self.warps[0] * WARP / atom.threads(), self.warps[1], 1));
        let layout = TiledMma::new(atom, &grid).and_then(|mma| mma.thread_values(operand, &Layout::col_major(padded)));
        TvLayout::of_layout(&padded, &or_fail(layout)).with_shape(&shape)
    }

    /// The operand in registers, with zeros past the end of K, as a tile that takes in its padding.
    #[track_caller]
    fn in_registers(&self, group: &Group, operand: Operand, source: &Source) -> RegisterTile {
        let tile = source.to_registers(group, &self.tv_layout(operand));
        match source {
            Source::Registers(_) if !self.shape[2].is_multiple_of(self.depth()) => {
                tile.padded_with(1, trace::constant(tile.ty(), 0))
            }
            _ => tile,
        }
        .with_padding()
    }

    /// The registers of each instruction's share of `accumulator`, with its coordinate.
    #[track_caller]
    pub(crate) fn parts(&self, accumulator: &RegisterTile, columns: usize) -> Vec<([usize; 2], RegisterTile)> {
        let (whole, shape) = (accumulator.with_padding(), [self.rows_at_once(), columns * self.warps[1]]);
        let [down, across] = [0, 1].map(|mode| whole.shape()[mode] / shape[mode]);
        let coords = (0..across).flat_map(|j| (0..down).map(move |i| [i, j]));
        coords.map(|coord| (coord, whole.part(shape, coord))).collect()
    }

    fn one_step(&self) -> Product {
        Product { shape: [self.shape[0], self.shape[1], self.depth()], ..*self }
    }

    /// Operands for one step along K of `mma.sync`, which add nothing.
    pub(crate) fn idle_step(&self, group: &Group, types: [DType; 2]) -> [RegisterTile; 2] {
        let zeros = |operand, ty| {
            RegisterTile::filled(group, self.one_step().tv_layout(operand), trace::constant(ty, 0)).with_padding()
        };
        [zeros(Operand::A, types[0]), zeros(Operand::B, types[1])]
    }

    /// Adds one step along K with `mma.sync`.
    #[track_caller]
    pub(crate) fn add_step(&self, accumulator: &RegisterTile, [a, b]: &[RegisterTile; 2]) {
        let unit = self.unit();
        let parts = |tile: &RegisterTile, rows: usize| {
            (0..tile.shape()[0] / rows).map(|i| tile.part([rows, unit[2]], [i, 0])).collect()
        };
        let (a, b): (Vec<_>, Vec<_>) = (parts(a, unit[0]), parts(b, unit[1]));
        for ([i, j], sum) in self.parts(accumulator, WARP_COLUMNS) {
            instr::mma_sync(&sum.values, &a[i].values, &b[j].values);
        }
    }

    /// Adds the product to `accumulator`, with `mma.sync` or exactly. `between(step, steps)` runs after each step along K.
    ///
    /// With `delayed`, each step is multiplied while the next is loaded: this starts with the one that `delayed` holds,
    /// and leaves its own last one there.
    #[track_caller]
    pub(crate) fn multiply(
        &self,
        accumulator: &RegisterTile,
        [a, b]: [&Source; 2],
        delayed: Option<&[RegisterTile; 2]>,
        between: &dyn Fn(usize, usize),
    ) {
        if self.multiplier == Multiplier::Fma {
            return self.multiply_in_slabs(accumulator, [a, b], between);
        }
        let (group, k, depth) = (&accumulator.group, self.shape[2], self.depth());
        // What is in shared memory is loaded a step at a time, to spare registers.
        let operands = [(Operand::A, a), (Operand::B, b)].map(|(operand, source)| match source {
            Source::Shared(tensor) if k.is_multiple_of(depth) => (operand, Source::Shared(tensor.clone())),
            _ => (operand, Source::Registers(self.in_registers(group, operand, source))),
        });
        for step in 0..k.div_ceil(depth) {
            let loaded = operands.each_ref().map(|(operand, source)| match source {
                Source::Registers(tile) => tile.part([tile.shape()[0], depth], [0, step]),
                Source::Shared(tensor) => {
                    self.one_step().in_registers(group, *operand, &Source::Shared(tensor.tile((.., depth), (0, step))))
                }
            });
            self.add_step(accumulator, delayed.unwrap_or(&loaded));
            delayed.into_iter().flatten().zip(&loaded).for_each(|(delayed, loaded)| delayed.assign(loaded));
            between(step, k.div_ceil(depth));
        }
    }

    /// Starts `accumulator = a * bᵀ` with wgmma, added to the old value where `accumulate` holds.
    #[track_caller]
    pub(crate) fn start(&self, accumulator: &RegisterTile, a: &Source, b: &Shared<Untyped>, accumulate: Val<bool>) {
        let (group, columns, depth) = (&accumulator.group, self.columns(), self.depth());
        let acc = self.parts(accumulator, columns);
        let in_registers = matches!(a, Source::Registers(_)).then(|| self.in_registers(group, Operand::A, a));
        let (down, warpgroup) = (self.warps[0] * WARP / WARPGROUP, group.warpgroup().index());
        let (row, column) = (warpgroup % down, warpgroup / down);
        instr::wgmma_fence();
        for step in 0..self.shape[2] / depth {
            for ([i, j], sum) in &acc {
                let (b, accumulate) =
                    (b.tile((columns, depth), (column + j * self.warps[1], step)), accumulate | (step > 0));
                if let Some(a) = &in_registers {
                    instr::wgmma(&sum.values, &a.part([self.rows_at_once(), depth], [*i, step]).values, &b, accumulate);
                } else if let Source::Shared(a) = a {
                    instr::wgmma(&sum.values, &a.tile((WARPGROUP_ROWS, depth), (row + i * down, step)), &b, accumulate);
                }
            }
        }
        instr::wgmma_commit();
    }

    /// Operands in registers pass through shared memory, in slabs along K that need little of it.
    fn multiply_in_slabs(&self, accumulator: &RegisterTile, operands: [&Source; 2], between: &dyn Fn(usize, usize)) {
        let [m, n, k] = self.shape;
        let held = [m, n].into_iter().zip(operands).filter(|(_, source)| matches!(source, Source::Registers(_)));
        let rows = held.map(|(rows, _)| rows).sum::<usize>();
        let fits = |depth: &usize| k.is_multiple_of(*depth) && rows * depth * size_of::<f32>() <= window_bytes();
        let depth = [k].into_iter().chain((0..=k.ilog2()).rev().map(|bits| 1 << bits)).find(fits).unwrap_or(1);
        let slab = Product { shape: [m, n, depth], ..*self };
        for number in 0..k / depth {
            let [a, b] = [(m, operands[0]), (n, operands[1])].map(|(rows, source)| match source {
                Source::Shared(tensor) if depth == k => Source::Shared(tensor.clone()),
                Source::Shared(tensor) => Source::Shared(tensor.tile((.., depth), (0, number))),
                Source::Registers(tile) => Source::Registers(tile.window(&[0, number * depth], &[rows, depth])),
            });
            let between = if number == 0 { between } else { &|_, _| {} };
            a.in_shared(false, |a| b.in_shared(false, |b| slab.multiply_exactly(accumulator, a, b, between)));
        }
    }

    /// In the order of K, each term rounded once.
    fn multiply_exactly(
        &self,
        accumulator: &RegisterTile,
        a: &Shared<Untyped>,
        b: &Shared<Untyped>,
        between: &dyn Fn(usize, usize),
    ) {
        let (RegisterTile { group, tv_layout, .. }, k) = (accumulator, self.shape[2]);
        let depth = FMA_VECTOR.min(1 << k.trailing_zeros());
        let add_step = |step: Val<usize>| {
            // A's slab has the layout of the accumulator's rows and B's of its columns, with K for the other mode.
            let [a, b] = [(a.clone(), 1), (b.transposed(), 0)].map(|(tensor, along)| {
                let TvLayout { mut shape, threads, values } = tv_layout.collapsed(along);
                shape[along] = depth;
                let coord: Vec<_> = (0..2).map(|mode| if mode == along { step } else { Val::from(0usize) }).collect();
                let slab = tensor.tile(shape.clone(), coord);
                let slab = RegisterTile::read(
                    group,
                    &TvLayout::new(shape, threads, values.into_iter().chain([Step::new(depth, along, 1)])),
                    &slab,
                );
                let lines = slab.values.nodes();
                let line =
                    |line: &[_]| RegisterTile::of_nodes(group, tv_layout.collapsed(along), line).nodes_as(tv_layout);
                lines.chunks(lines.len() / depth).map(line).collect::<Vec<_>>()
            });
            let mut acc = accumulator.values.nodes();
            for (a, b) in a.iter().zip(&b) {
                for (number, sum) in acc.iter_mut().enumerate() {
                    *sum = trace::pure(Scalar::MulAdd, DType::F32, &[a[number], b[number], *sum]);
                }
            }
            accumulator.values.store_nodes(&acc);
        };
        let steps = k / depth;
        if k * tv_layout.value_count() > FMA_UNROLLED {
            between(0, 1);
            return trace::count(trace::label(), [0, steps, 1].map(|bound| Val::from(bound).node()), |step| {
                add_step(Val::from_node(step))
            });
        }
        for step in 0..steps {
            add_step(step.into());
            between(step, steps);
        }
    }
}

/// Each thread has a block of accumulators about as tall as it is wide, so that it uses each value that it loads many times. It
/// loads vectors along K where it can, and otherwise across. Either way, the lanes that load together hit different banks.
fn fma_tv_layout(shape @ [m, n]: [usize; 2], threads: usize, is_k_major: [bool; 2]) -> TvLayout {
    let cost = |&down: &usize| {
        let (rows, columns) = (m.div_ceil(down), n.div_ceil(threads / down));
        (rows * columns, rows + columns)
    };
    let down = (0..=threads.trailing_zeros()).map(|bits| 1 << bits).min_by_key(cost).unwrap_or(1);
    let [rows, columns] = [(0, down), (1, threads / down)].map(|(mode, sharers)| {
        let (own, lanes) = (shape[mode].div_ceil(sharers), FMA_LANES[mode].min(1 << sharers.trailing_zeros()));
        let run = if is_k_major[mode] { 1 } else { FMA_VECTOR.min(1 << own.trailing_zeros()) };
        [(lanes, run), (sharers / lanes, run * lanes), (run, 1), (own / run, run * sharers)]
            .map(|(extent, by)| Step::new(extent, mode, by))
    });
    TvLayout::new(vec![m, n], [columns[0], rows[0], columns[1], rows[1]], [columns[2], columns[3], rows[2], rows[3]])
}

/// As warpgroups load accumulators from tensor memory, side by side: each warp has 32 lanes of it, and takes 16 at once.
pub(crate) fn tmem_tv_layout([lanes, columns]: [usize; 2], threads: usize) -> TvLayout {
    let (down, own) = (lanes / WARP, columns / (threads / lanes));
    let warp = Product::synchronous([WARP_ROWS, own, 1], DType::TF32, 1);
    let TvLayout { threads: lanes_of_warp, values, .. } = warp.tv_layout(Operand::C);
    let threads = lanes_of_warp.into_iter().chain([Step::new(down, 0, WARP), Step::new(threads / lanes, 1, own)]);
    TvLayout::new(vec![lanes, columns], threads, values.into_iter().chain([Step::new(WARP / WARP_ROWS, 0, WARP_ROWS)]))
}
