//! The main loop of the Hopper GEMMs: TMA fills a ring of stages, and wgmma empties it.

use warploom::group::{Cluster, MulticastGroup};
use warploom::prelude::*;
use warploom::{Turns, blocks_per_sm};

use super::block_scales::TileScales;
use super::config::WARP;
use super::{Fusion, GemmConfig, TileOrigin};

/// More take bandwidth from the kernel before, and hold up the first real loads.
pub(super) const PREFETCHED_STEPS: usize = 2;

/// The lanes that hold the same rows of an accumulator.
const QUAD: usize = 4;

/// The stages of both operands, and the pipeline over them. A is `(M, K)` and B is `(N, K)`.
pub struct MainLoop<A, B> {
    config: GemmConfig,
    a_stages: Shared<A>,
    b_stages: Shared<B>,
    pipeline: Pipeline,
    /// The blocks that share A, and B.
    multicasts: [MulticastGroup; 2],
}

/// A warpgroup that multiplies: its part of the rows of each tile or, with ping-pong, every other tile.
pub struct Consumer<'a, A, B> {
    main_loop: &'a MainLoop<A, B>,
    warpgroup: Group,
    part: Val<usize>,
    acc: Tile<f32>,
    /// With ping-pong, their order and the warpgroup that has the next tile.
    turns: Option<(Turns, Var<u32>)>,
}

#[device]
impl<A: Element, B: Element> MainLoop<A, B> {
    /// Stages for tiles of matrices laid out like `a` and `b`. Every thread of the block must call this.
    pub fn new(cluster: &Cluster, a: &In<A>, b: &In<B>, config: GemmConfig) -> Self {
        let GemmConfig { tile: [tile_m, tile_n, tile_k], stages, .. } = config;
        blocks_per_sm(config.blocks_per_sm);
        let a_stages = operand_stages(a, (tile_m, tile_k), stages);
        let b_stages = operand_stages(b, (tile_n, tile_k), stages);
        let pipeline = Pipeline::across(cluster, stages, 1, WARP * config.parts());
        MainLoop { config, a_stages, b_stages, pipeline, multicasts: [cluster.row(), cluster.column()] }
    }

    /// Fills a stage for each of `steps` steps along a tile's rows of `a` and of `b`. One thread calls it.
    pub fn load(&self, a: &In<A>, b: &In<B>, first_step: Val<usize>, steps: Val<usize>) {
        self.load_rest(a, b, (first_step, steps), 0.into());
    }

    /// Starts the loads of `a` for the kernel's first `steps` stages. No other block may share it.
    pub(super) fn load_a_early(&self, a: &In<A>, first_step: Val<usize>, steps: Val<usize>) {
        let [tile_m, _, tile_k] = self.config.tile;
        if steps.as_constant().is_none() {
            for step in 0..steps {
                self.pipeline.load_early(step, &a.tile((tile_m, tile_k), (0, first_step + step)), &self.a_stages);
            }
        }
    }

    /// [`MainLoop::load`] where the first `early` steps have their `a` already.
    pub(super) fn load_rest(
        &self,
        a: &In<A>,
        b: &In<B>,
        (first_step, steps): (Val<usize>, Val<usize>),
        early: Val<usize>,
    ) {
        let [tile_m, tile_n, tile_k] = self.config.tile;
        for step in first_step..first_step + steps {
            let (a, b) = (a.tile((tile_m, tile_k), (0, step)), b.tile((tile_n, tile_k), (0, step)));
            self.pipeline.produce(|stage| {
                if early.as_constant().is_none() {
                    stage.load_unless(step < first_step + early, &a, &self.a_stages);
                } else {
                    stage.load_for(self.multicasts[0], &a, &self.a_stages);
                }
                stage.load_for(self.multicasts[1], &b, &self.b_stages);
            });
        }
    }

    /// Starts bringing into L2 what the first stages of a [`MainLoop::load`] will read. Called before
    /// `wait_for_previous_kernel`, it hides the memory's latency behind that kernel's end.
    pub fn prefetch(&self, a: &In<A>, b: &In<B>, first_step: Val<usize>, steps: Val<usize>) {
        let [tile_m, tile_n, tile_k] = self.config.tile;
        for step in first_step..first_step + steps.min(PREFETCHED_STEPS) {
            let (a, b) = (a.tile((tile_m, tile_k), (0, step)), b.tile((tile_n, tile_k), (0, step)));
            self.pipeline.prefetch_for(self.multicasts[0], &a, &self.a_stages);
            self.pipeline.prefetch_for(self.multicasts[1], &b, &self.b_stages);
        }
    }

    /// This thread's warpgroup, among all the threads that do not load.
    pub fn consumer(&self, consumers: &Group) -> Consumer<'_, A, B> {
        let GemmConfig { tile: [tile_m, tile_n, _], is_ping_pong, .. } = self.config;
        let (warpgroup, parts) = (consumers.warpgroup(), self.config.parts());
        let acc = warpgroup.accumulator((tile_m / parts, tile_n));
        let turns = is_ping_pong.then(|| (Turns::begun(consumers), Var::new(0u32)));
        Consumer { main_loop: self, part: warpgroup.index() % parts, warpgroup, acc, turns }
    }
}

#[device]
impl<A: Element, B: Element> Consumer<'_, A, B> {
    /// The warpgroup.
    pub fn group(&self) -> &Group {
        &self.warpgroup
    }

    /// Which part of each tile's rows it has, of [`GemmConfig::parts`].
    pub fn part(&self) -> Val<usize> {
        self.part
    }

    /// The accumulator of that part.
    pub fn acc(&self) -> &Tile<f32> {
        &self.acc
    }

    /// Takes the next `steps` stages, which belong to the tile at `origin`. If the tile is this warpgroup's, it
    /// multiplies them into [`Consumer::acc`] and calls `finish` with the origin of its part. It calls `meanwhile` in
    /// each step, while the tensor cores work.
    pub fn multiply<D: Element, const N: usize>(
        &self,
        fusion: &Fusion<D, N>,
        origin: TileOrigin,
        (first_step, steps): (Val<usize>, Val<usize>),
        meanwhile: impl Fn(),
        finish: impl Fn(TileOrigin),
    ) {
        let [rows, _] = self.acc.shape();
        let origin = TileOrigin { row: origin.row + self.part * rows, ..origin };
        let multiply = || {
            if fusion.promotes() {
                self.promote(&fusion.tile_scales(&self.acc, origin), (first_step, steps), &meanwhile);
            } else {
                self.accumulate(steps, &meanwhile);
            }
            finish(origin);
        };
        let Some((turns, next)) = &self.turns else { return multiply() };
        let turn = next.get();
        next.set(turn ^ 1);
        if turn == self.warpgroup.index() as u32 {
            multiply();
        } else {
            self.main_loop.pipeline.skip(steps);
            turns.wait();
        }
    }

    /// Waits for the next stage, and starts its product.
    fn start(&self, acc: &Tile<f32>, accumulate: Val<bool>) {
        let MainLoop { a_stages, b_stages, pipeline, .. } = self.main_loop;
        let (stage, [rows, _]) = (pipeline.wait(), acc.shape());
        self.warpgroup.start_gemm(acc, &stage.of(&a_stages.tile(rows, self.part)), &stage.of(b_stages), accumulate);
    }

    /// One warp speaks for the warpgroup, which spares the cluster three quarters of the arrivals.
    fn releases(&self) -> Val<bool> {
        self.warpgroup.thread() < WARP
    }

    fn end_turn(&self) {
        self.turns.iter().for_each(|(turns, _)| turns.pass());
    }

    /// Leaves all the adding to the tensor cores.
    fn accumulate(&self, steps: Val<usize>, meanwhile: impl Fn()) {
        for step in 0..steps {
            self.start(&self.acc, step > 0);
            // With this product queued behind it, wait for the one before and free its stage.
            self.warpgroup.wait_gemm(1);
            self.main_loop.pipeline.release_if(self.releases() & (step > 0));
            meanwhile();
        }
        self.end_turn();
        self.warpgroup.wait_gemm(0);
        self.main_loop.pipeline.release_if(self.releases());
    }

    /// Adds up the steps' products in f32, each times its scale: the tensor cores keep only about 14 bits of fp8 sums.
    fn promote(&self, scales: &TileScales, (first_step, steps): (Val<usize>, Val<usize>), meanwhile: impl Fn()) {
        let product = self.warpgroup.accumulator(self.acc.shape().into());
        self.acc.fill(0.0);
        // Scales come some steps ahead, or each product would wait for a load from global memory. Lanes that need the same
        // ones each load a step's. That also keeps ptxas from moving them to uniform registers, which waits for the load.
        let (lane, depth) = (self.warpgroup.lane(), if scales.are_by_rows() { QUAD } else { 1 });
        let tile_k = self.main_loop.config.tile[2];
        let load_run = |run: Val<usize>| scales.load((first_step + run * depth + lane % depth) * tile_k);
        let ahead = load_run(0.into());
        for run in 0..steps.div_ceil(depth) {
            let own = ahead.clone();
            for within in 0..depth {
                if within == 0 || run * depth + within < steps {
                    self.start(&product, false.into());
                    if within == 0 {
                        ahead.iter().zip(load_run(run + 1)).for_each(|(ahead, next)| ahead.assign(&next));
                    }
                    meanwhile();
                    let of_step =
                        |scale| if depth == 1 { scale } else { instr::shuffle(scale, lane / depth * depth + within) };
                    let scale = scales.product(own.iter().map(|factors| factors.map(of_step)).collect());
                    self.warpgroup.wait_gemm(0);
                    self.main_loop.pipeline.release_if(self.releases());
                    self.acc.assign(&match &scale {
                        Some(scale) => {
                            self.acc.zip_all([&product, scale], |sum, [term, scale]| term.mul_add(scale, sum))
                        }
                        None => &self.acc + &product,
                    });
                }
            }
        }
        self.end_turn();
    }
}
