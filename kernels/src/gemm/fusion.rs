//! Inside a kernel: all that a GEMM does besides the product, on the accumulator.
//!
//! [`Epilogue`](super::Epilogue) is the same on the host. What is absent there is absent from the generated code.

use warploom::DType;
use warploom::group::Work;
use warploom::prelude::*;

use super::block_scales::{BlockScales, SCALE_BLOCK, TileScales, fits_blocks};
use super::broadcast::Broadcast;
use super::{GemmConfig, TileOrigin};
use crate::chain::{self, Link, MAX_EARLIER_OPERANDS, MAX_FUNCTIONS};

pub(super) const NO_GATE: &str = "only `Gemm` and `QuantizedGemm` take a gated epilogue";

/// A step of an epilogue: from an element's value and those of the operands there, its next value.
pub type EpilogueFn<const N: usize> = fn(Val<f32>, [Val<f32>; N]) -> Val<f32>;

/// The last step of a gated epilogue: from the values of two neighbouring columns, one of the result.
pub type GateFn = fn(Val<f32>, Val<f32>) -> Val<f32>;

/// Applies the function at an address to a tile of values, with its operands' tiles.
type Caller = unsafe fn(fn(), &Tile<f32>, &[Tile<f32>]) -> Tile<f32>;
pub(super) type Functions = [Option<Link<Caller>>; MAX_FUNCTIONS];

/// `gate(functions(alpha * scales * acc + beta * c + old_factor * d))`, as a kernel's parameter.
#[derive(Argument)]
pub struct Fusion<D: Element, const N: usize> {
    pub(super) scales: [Option<Broadcast<f32>>; 2],
    pub(super) block_scales: [Option<BlockScales>; 2],
    pub(super) promotes: bool,
    pub(super) alpha: Option<Val<f32>>,
    pub(super) beta: Option<Val<f32>>,
    pub(super) c: Option<Broadcast<D>>,
    pub(super) old_factor: Option<Val<f32>>,
    pub(super) functions: Functions,
    pub(super) earlier_operands: [Option<Operand<D>>; MAX_EARLIER_OPERANDS],
    /// Of the last function.
    pub(super) operands: [Operand<D>; N],
    /// With the mode whose neighbours it joins.
    pub(super) gate: Option<(GateFn, usize)>,
    /// Whether it takes registers for another tile as large as the accumulator.
    pub(super) needs_second_tile: bool,
    /// Whether the weights of a thin product are [settled](warploom::Device::settled), and so may be loaded early.
    pub(super) has_settled_weights: Option<Val<bool>>,
    /// What was wrong with the calls that built it.
    pub(super) mistake: Option<&'static str>,
}

/// One of the two.
#[derive(Argument)]
pub(super) struct Operand<D: Element> {
    pub(super) like_result: Option<Broadcast<D>>,
    pub(super) of_f32: Option<Broadcast<f32>>,
}

impl<D: Element> Default for FusionArgs<'_, D, 0> {
    /// The product as it is.
    fn default() -> Self {
        FusionArgs {
            scales: [None, None],
            block_scales: [None, None],
            promotes: false,
            alpha: None,
            beta: None,
            c: None,
            old_factor: None,
            functions: [None; MAX_FUNCTIONS],
            earlier_operands: [const { None }; MAX_EARLIER_OPERANDS],
            operands: [],
            gate: None,
            needs_second_tile: false,
            has_settled_weights: None,
            mistake: None,
        }
    }
}

pub(super) fn link<const M: usize>(function: EpilogueFn<M>) -> Link<Caller> {
    // SAFETY: only `call::<M>` gets the address.
    (unsafe { std::mem::transmute::<EpilogueFn<M>, fn()>(function) }, call::<M>, M)
}

/// # Safety
///
/// `address` must be that of an `EpilogueFn<M>`.
unsafe fn call<const M: usize>(address: fn(), values: &Tile<f32>, operands: &[Tile<f32>]) -> Tile<f32> {
    // SAFETY: the caller's promise.
    let function = unsafe { std::mem::transmute::<fn(), EpilogueFn<M>>(address) };
    values.zip_all(std::array::from_fn(|n| &operands[n]), function)
}

#[device]
impl<D: Element, const N: usize> Fusion<D, N> {
    /// The result for `acc`, the whole tile of the product at `origin`. A gate halves it.
    pub fn apply(&self, acc: &Tile<f32>, origin: TileOrigin, d: &InOut<D>) -> Tile<f32> {
        require(self.mistake.is_none(), self.mistake.unwrap_or_default());
        require(
            !(self.old_factor.is_some() || self.like_result().next().is_some())
                || D::DTYPE.bits() <= 16
                || matches!(D::DTYPE, DType::F32 | DType::TF32),
            format_args!("an epilogue computes in f32, and would round the {} that it reads", D::DTYPE),
        );
        let scales = self.scales.iter().flatten().map(|scales| scales.load(acc, origin));
        let scaled = scales.fold(acc.clone(), |values, scale| values.zip(&scale, |value, scale| value * scale));
        let product = self.alpha.into_iter().fold(scaled, |values, alpha| values.map(|value| alpha * value));
        let c = self.beta.zip(self.c.as_ref()).map(|(beta, c)| (beta, c.load(acc, origin)));
        let old = self.old_factor.map(|beta| (beta, acc.load_alike(&origin.tile(d, acc.shape())).cast()));
        let add = |values: Tile<f32>, (beta, term): (Val<f32>, Tile<f32>)| {
            values.zip(&term, |value, term| beta.mul_add(term, value))
        };
        let values = c.into_iter().chain(old).fold(product, add);

        let load = |operand: &&Operand<D>| {
            let like_result = operand.like_result.as_ref().map(|values| values.load(acc, origin));
            like_result.or_else(|| operand.of_f32.as_ref().map(|values| values.load(acc, origin)))
        };
        let operands: Vec<_> = self.all_operands().collect();
        let values = chain::with_operands(&self.functions, &operands).fold(values, |values, (address, call, own)| {
            // SAFETY: `link` paired them.
            unsafe { call(address, &values, &own.iter().filter_map(load).collect::<Vec<_>>()) }
        });
        self.gate.into_iter().fold(values, |values, (gate, mode)| {
            let [first, second] = values.deinterleaved(mode);
            first.zip(&second, gate)
        })
    }

    /// Refuses tensors that do not broadcast to a result of `[batches, rows, columns]`, and a gate.
    pub fn require_shape(&self, extents: [Val<usize>; 3]) {
        require(self.gate.is_none(), NO_GATE);
        self.product_extents(extents);
    }

    /// For a kernel that takes a gate: the product's `[batches, rows, columns]`, to which the tensors must broadcast, from the result's.
    pub(super) fn product_extents(&self, [batches, rows, columns]: [Val<usize>; 3]) -> [Val<usize>; 3] {
        let extents = [batches, rows * self.joined()[0], columns * self.joined()[1]];
        self.like_result().for_each(|values| values.require_shape(extents));
        self.of_f32().for_each(|values| values.require_shape(extents));
        extents
    }

    /// How many rows and columns of the product make one of the result.
    pub(super) fn joined(&self) -> [usize; 2] {
        [0, 1].map(|mode: usize| 1 + usize::from(self.gate.is_some_and(|gate| gate.1.eq(&mode))))
    }

    /// The shape of the result of a tile of the product.
    pub(super) fn result_shape(&self, [rows, columns]: [usize; 2]) -> [usize; 2] {
        let [down, across] = self.joined();
        require(rows.is_multiple_of(down) && columns.is_multiple_of(across), "a gate needs a tile of an even size");
        [rows / down, columns / across]
    }

    /// Where the result of the product's tile at `origin` goes.
    pub(super) fn result_origin(&self, origin: TileOrigin) -> TileOrigin {
        TileOrigin { row: origin.row / self.joined()[0], column: origin.column / self.joined()[1], ..origin }
    }

    /// How many of the work's steps get their weights before the previous kernel has ended.
    pub(super) fn early_steps(&self, work: &Work, config: GemmConfig) -> Val<usize> {
        let steps =
            |are_settled: Val<bool>| (are_settled & work.is_first).select(work.steps.min(config.stages), 0usize);
        self.has_settled_weights.map_or(0.into(), steps)
    }

    /// Whether the result is the accumulator as it is.
    pub(super) fn is_plain(&self) -> bool {
        let is_scaled = self.alpha.is_some() || self.scales.iter().any(Option::is_some) || self.has_block_scales();
        let has_terms = self.c.is_some() || self.old_factor.is_some();
        !(is_scaled || has_terms || self.functions[0].is_some() || self.gate.is_some() || self.mistake.is_some())
    }

    fn all_operands(&self) -> impl Iterator<Item = &Operand<D>> {
        self.earlier_operands.iter().flatten().chain(&self.operands)
    }

    /// C, and the operands of the result's type.
    fn like_result(&self) -> impl Iterator<Item = &Broadcast<D>> {
        self.c.iter().chain(self.all_operands().flat_map(|operand| &operand.like_result))
    }

    fn of_f32(&self) -> impl Iterator<Item = &Broadcast<f32>> {
        self.all_operands().flat_map(|operand| &operand.of_f32)
    }

    /// Whether the main loop must add up its steps in f32, and multiply each by [`Fusion::block_scale`].
    pub fn promotes(&self) -> bool {
        self.promotes
    }

    /// The factor of the terms of `acc` that lie in the block of K round `k`, if there are scales for blocks.
    pub fn block_scale(&self, acc: &Tile<f32>, origin: TileOrigin, k: Val<usize>) -> Option<Tile<f32>> {
        let scales = self.tile_scales(acc, origin);
        scales.product(scales.load(k))
    }

    pub(super) fn tile_scales<'a>(&'a self, acc: &'a Tile<f32>, origin: TileOrigin) -> TileScales<'a> {
        TileScales { operands: &self.block_scales, acc, origin }
    }

    pub(super) fn has_block_scales(&self) -> bool {
        self.block_scales.iter().any(Option::is_some)
    }

    /// Refuses a config whose tile has no room in the registers, or straddles too many blocks that have scales.
    pub(crate) fn require_config(&self, config: GemmConfig) {
        let copies = 1 + usize::from(self.promotes);
        require(config.is_valid(copies), config.rules(copies));
        let rows = self.block_scales.each_ref().map(|scales| scales.as_ref().map(|scales| scales.rows));
        let message = format!(
            "of the blocks of {SCALE_BLOCK} by {SCALE_BLOCK} that have scales, a warpgroup's step must lie in one of A's and two of B's"
        );
        require(fits_blocks(config, rows), message);
    }
}
