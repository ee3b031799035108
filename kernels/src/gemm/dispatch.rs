//! Which kernel multiplies a checked problem.

use warploom::prelude::*;
use warploom::{Result, View, ViewMut};

use super::choice::{self, Choice};
use super::engine::Operands;
use super::repack::Packed;
use super::shape::Shape;
use super::{Engine, Epilogue, FusionArgs, GemmConfig};
use super::{gemv, grouped_gemm, hopper_byte_gemm, hopper_gemm, multistage_gemm, tmem_gemm};

/// A product whose shapes agree, with no size zero. `a` is M by K and `b` is K by N; each has two modes, or three
/// like `d`. With `counts`, `b` has three and the others two.
pub(super) struct Problem<'a, A, B, D, const N: usize> {
    pub(super) a: View<'a, A>,
    pub(super) b: View<'a, B>,
    pub(super) d: ViewMut<'a, D>,
    pub(super) counts: Option<&'a DeviceTensor<u32>>,
    /// Fitted to `d`.
    pub(super) epilogue: Epilogue<'a, D, N>,
    pub(super) choice: Choice,
    /// Whether the caller has named neither a config nor an engine.
    pub(super) may_take_any_kernel: bool,
    /// One that can multiply these types on the device.
    pub(super) engine: Engine,
    pub(super) operands: Operands,
}

impl<A: Element, B: Element, D: Element, const N: usize> Problem<'_, A, B, D, N> {
    pub(super) fn launch(self, device: &Device) -> Result<()> {
        let shape = self.shape(device);
        let Problem { a, b, mut d, counts, epilogue, choice, may_take_any_kernel, engine, .. } = self;
        let (a, b) =
            (Packed::new(device, a, !shape.is_k_major[0])?, Packed::new(device, b.transposed(), !shape.is_k_major[1])?);
        let (a, b) = (a.view()?, b.view()?);
        let is_plain = (shape.operands, shape.operand_bytes) == (Operands::Wide, 2) && !shape.promotes;
        let has_columns = counts.is_none() && d.rank() == 2 && shape.is_k_major == [true; 2];
        if may_take_any_kernel && is_plain && has_columns && gemv::serves(shape.sizes) {
            return gemv::launch(device, (&a, &b.transposed()), &mut d, epilogue, None);
        }
        choice::run(device, choice, shape, &mut |device, config| match counts {
            Some(counts) => {
                let hints = if engine == Engine::Wgmma { Hints::new() } else { Hints::new().portable() };
                grouped_gemm(&a, &b.transposed(), counts, &mut d, epilogue.args(), config).hints(hints).launch(device)
            }
            None if config.is_swapped => {
                let (mut d, epilogue) = (d.view_mut().transposed(), epilogue.transposed());
                let may_load_early = engine == Engine::Wgmma && shape.operands.are_like_floats() && config.is_thin();
                let settled = may_load_early.then(|| device.settled(&b));
                let fusion = FusionArgs { has_settled_weights: settled.map(|it| it.is_some()), ..epilogue.args() };
                let (b, a) = (settled.flatten().unwrap_or(b), a.transposed());
                multiply(device, engine, (&b, &a, &mut d), fusion, config.with_swapped_operands(false))
            }
            None => multiply(device, engine, (&a, &b.transposed(), &mut d), epilogue.args(), config),
        })
    }

    pub(super) fn shape(&self, device: &Device) -> Shape {
        let b = self.b.transposed();
        let tensors = (&*self.a, &*b, &*self.d);
        Shape::new(tensors, self.counts.is_some(), &self.epilogue, (self.engine, self.operands), device)
    }
}

fn multiply<'a, A: Element, B: Element, D: Element, const N: usize>(
    device: &Device,
    engine: Engine,
    (a, b, d): (&'a DeviceTensor<A>, &'a DeviceTensor<B>, &'a mut DeviceTensor<D>),
    fusion: FusionArgs<'a, D, N>,
    config: GemmConfig,
) -> Result<()> {
    match engine {
        Engine::Wgmma if !Operands::of([A::DTYPE, B::DTYPE]).is_some_and(Operands::are_like_floats) => {
            hopper_byte_gemm(a, b, d, fusion, config).launch(device)
        }
        Engine::Wgmma => hopper_gemm(a, b, d, fusion, config).launch(device),
        Engine::MmaSync | Engine::Fma => multistage_gemm(a, b, d, fusion, config).launch(device),
        Engine::TensorMemory => tmem_gemm(a, b, d, fusion, config).launch(device),
    }
}
