//! Which kernel multiplies a checked problem.

use warploom::Result;
use warploom::prelude::*;

use super::choice::{self, Choice, Shape};
use super::repack::Packed;
use super::{Epilogue, GemmConfig, grouped_gemm, hopper_gemm};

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
}

impl<A: Element, B: Element, D: Element, const N: usize> Problem<'_, A, B, D, N> {
    pub(super) fn launch(self, device: &Device) -> Result<()> {
        self.launch_on_hopper(device)
    }

    pub(super) fn candidates(&self, device: &Device) -> Vec<GemmConfig> {
        self.hopper_shape().favourites(device.sm_count())
    }

    fn hopper_shape(&self) -> Shape {
        Shape::new(&self.a, &self.b.transposed(), &self.d, self.counts.is_some(), &self.epilogue)
    }

    fn launch_on_hopper(self, device: &Device) -> Result<()> {
        let shape = self.hopper_shape();
        let Problem { a, b, mut d, counts, epilogue, choice } = self;
        let (a, b) = (Packed::new(device, a)?, Packed::new(device, b.transposed())?);
        let (a, b) = (a.view()?, b.view()?);
        choice::run(device, choice, shape, &mut |device, config| match counts {
            Some(counts) => grouped_gemm(&a, &b.transposed(), counts, &mut d, epilogue.args(), config).launch(device),
            None if config.is_swapped => {
                let (mut d, epilogue) = (d.view_mut().transposed(), epilogue.transposed());
                hopper_gemm(&b, &a.transposed(), &mut d, epilogue.args(), config).launch(device)
            }
            None => hopper_gemm(&a, &b.transposed(), &mut d, epilogue.args(), config).launch(device),
        })
    }
}
