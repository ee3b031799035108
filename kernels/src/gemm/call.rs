//! The call that users reach for.

use std::fmt;

use warploom::prelude::*;
use warploom::{Error, Result, View, ViewMut, tf32};

use super::choice::{self, Choice};
use super::cost::Candidate;
use super::dispatch::Problem;
use super::engine::Operands;
use super::repack::empty_product;
use super::shape::Shape;
use super::{Engine, Epilogue, GemmConfig, Scales};

/// `d = epilogue(a * b)`, for `a` of M by K and `b` of K by N, summed in f32. Operands of f32 are multiplied
/// exactly, unless [`Gemm::tf32`] says otherwise. Two of 8-bit integers are summed exactly in i32. An 8-bit operand beside
/// one of f16 or bf16 is widened to that as it is read.
///
/// The matrices may have any sizes and strides. `d` may have a batch mode in front, and then so may `a` and `b`. An
/// operand that the tensor cores cannot be fed from is first copied to one that they can.
///
/// ```
/// use warploom::prelude::*;
/// use warploom_kernels::{Epilogue, Gemm, epilogues};
///
/// let device = Device::emulator(Arch::Sm90);
/// let ones = |count| vec![bf16::from_f32(1.0); count];
/// let (x, weights) = (device.upload(&ones(6), (2, 3))?, device.upload(&ones(12), (3, 4))?);
/// let (bias, mut y) = (device.upload(&ones(4), 4)?, device.zeros::<bf16>((2, 4))?);
/// let epilogue = Epilogue::default().alpha(2.0).function(epilogues::bias, [&bias]);
/// Gemm::new(&x, &weights, &mut y).epilogue(epilogue).launch(&device)?;
/// assert_eq!(device.download(&y)?, [bf16::from_f32(7.0); 8]);
/// # Ok::<(), warploom::Error>(())
/// ```
#[must_use = "a GEMM runs only when it is launched: add `.launch(&device)`"]
pub struct Gemm<'a, A, B, D, const N: usize = 0> {
    a: View<'a, A>,
    b: View<'a, B>,
    d: ViewMut<'a, D>,
    epilogue: Epilogue<'a, D, N>,
    options: Options<'a>,
}

#[derive(Clone, Copy, Default)]
struct Options<'a> {
    counts: Option<&'a DeviceTensor<u32>>,
    scales: Option<[Scales<'a>; 2]>,
    accumulates_fast: bool,
    choice: Choice,
    engine: Option<Engine>,
}

impl<A: Element, B: Element, D: Element, const N: usize> fmt::Debug for Gemm<'_, A, B, D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gemm").field("a", &self.a).field("b", &self.b).field("d", &self.d).finish_non_exhaustive()
    }
}

impl<'a, A: Element, B: Element, D: Element> Gemm<'a, A, B, D> {
    /// The plain product, with a config chosen at once from the shapes.
    pub fn new(a: &'a DeviceTensor<A>, b: &'a DeviceTensor<B>, d: &'a mut DeviceTensor<D>) -> Self {
        Gemm { a: a.view(), b: b.view(), d: d.view_mut(), epilogue: Epilogue::default(), options: Options::default() }
    }
}

impl<'a, D: Element, const N: usize> Gemm<'a, f32, f32, D, N> {
    /// Multiplies on the tensor cores, which read only 10 bits of each operand's fraction.
    pub fn tf32(self) -> Result<Gemm<'a, tf32, tf32, D, N>> {
        let Gemm { a, b, d, epilogue, options } = self;
        Ok(Gemm { a: a.recast()?, b: b.recast()?, d, epilogue, options })
    }
}

impl<'a, A: Element, B: Element, D: Element, const N: usize> Gemm<'a, A, B, D, N> {
    /// Passes the product through `epilogue`. A second epilogue is refused at the launch, as are second scales or groups.
    pub fn epilogue<const M: usize>(self, epilogue: Epilogue<'a, D, M>) -> Gemm<'a, A, B, D, M> {
        let Gemm { a, b, d, epilogue: earlier, options } = self;
        Gemm { a, b, d, epilogue: epilogue.replacing(&earlier), options }
    }

    /// Multiplies the operands by their scales.
    pub fn scales(self, a: Scales<'a>, b: Scales<'a>) -> Self {
        let epilogue = self.epilogue.refusing(self.options.scales.is_some(), "`scales` is given twice");
        Gemm { epilogue, options: Options { scales: Some([a, b]), ..self.options }, ..self }
    }

    /// Leaves the accumulators of fp8 operands in the tensor cores, which keep about 14 bits of them, instead of adding them up
    /// in f32 at every step. It has no effect with scales for blocks, nor on other types.
    pub fn fast_accumulation(self) -> Self {
        Gemm { options: Options { accumulates_fast: true, ..self.options }, ..self }
    }

    /// Multiplies the first `counts[0]` rows of `a` by `b[0]`, the next `counts[1]` by `b[1]`, and so on. The counts are
    /// read when the kernel runs. Rows of `d` past the last group are left alone. A batch mode of the epilogue's
    /// tensors and of the scales counts the groups.
    pub fn grouped(self, counts: &'a DeviceTensor<u32>) -> Self {
        let epilogue = self.epilogue.refusing(self.options.counts.is_some(), "`grouped` is given twice");
        Gemm { epilogue, options: Options { counts: Some(counts), ..self.options }, ..self }
    }

    /// Multiplies with these instructions, in place of [`Engine::default_for`] the device and the operands.
    pub fn engine(self, engine: Engine) -> Self {
        Gemm { options: Options { engine: Some(engine), ..self.options }, ..self }
    }

    /// Uses a config of the caller's choice, in place of any chosen before.
    pub fn config(self, config: GemmConfig) -> Self {
        Gemm { options: Options { choice: Choice::Fixed(config), ..self.options }, ..self }
    }

    /// Uses the fastest config for these shapes, which the first call finds with [`Device::autotune`], in place of any
    /// chosen before.
    pub fn tuned(self) -> Self {
        Gemm { options: Options { choice: Choice::Tuned, ..self.options }, ..self }
    }

    /// The configs that [`Gemm::tuned`] would time, the one that [`Gemm::launch`] uses first. A product that is empty,
    /// or has no terms, has none.
    pub fn candidates(self, device: &Device) -> Result<Vec<GemmConfig>> {
        Ok(self.shape(device)?.map_or(Vec::new(), |shape| choice::favourites(&shape).to_vec()))
    }

    /// Every config that the [cost model](crate::cost) ranks, its favourite first.
    pub fn all_candidates(self, device: &Device) -> Result<Vec<Candidate>> {
        Ok(self.shape(device)?.map_or(Vec::new(), |shape| choice::candidates(&shape)))
    }

    fn shape(mut self, device: &Device) -> Result<Option<Shape>> {
        let problem = self.checked(device.arch())?;
        Ok((!problem.d.is_empty() && !problem.b.is_empty()).then(|| problem.shape(device)))
    }

    /// Queues the product on the device's stream.
    pub fn launch(mut self, device: &Device) -> Result<()> {
        match self.checked(device.arch())? {
            problem if problem.d.is_empty() || (problem.counts.is_some() && problem.b.is_empty()) => Ok(()),
            mut problem if problem.b.is_empty() => {
                empty_product(&mut problem.d, problem.epilogue.args()).launch(device)
            }
            problem => problem.launch(device),
        }
    }

    fn checked(&mut self, arch: Arch) -> Result<Problem<'_, A, B, D, N>> {
        let Options { counts, scales, accumulates_fast, choice, engine } = self.options;
        let may_take_any_kernel = engine.is_none() && !matches!(choice, Choice::Fixed(_));
        let types = [A::DTYPE, B::DTYPE];
        // wgmma widens only its A, and groups cannot swap their operands.
        let is_portable = counts.is_some() && Operands::of(types).is_some_and(Operands::are_widened);
        let engine = engine.unwrap_or(if is_portable { Engine::MmaSync } else { Engine::default_for(arch, A::DTYPE) });
        let operands = engine.check(arch, types, counts.is_some())?;
        let (shapes, joined) = ([self.a.shape(), self.b.shape(), self.d.shape()], self.epilogue.joined_columns());
        let [batches, m, n, k] = sizes(shapes, counts.map(|it| it.shape()), joined)?;
        let result = [batches, m, n];
        let is_batch = counts.is_some() || self.d.rank() == 3;
        let mut epilogue = self.epilogue.fitted_to_product(&result[usize::from(!is_batch)..])?;
        if let Some([a, b]) = scales {
            epilogue.scales = [a.fitted(1, result, k)?, b.fitted(2, result, k)?];
        }
        let block_rows = epilogue.scales.map(|scales| scales.block_rows());
        epilogue.promotes = (operands == Operands::Fp8 && !accumulates_fast) || block_rows != [None; 2];
        if counts.is_some() && (k == 0 || block_rows[0].is_some_and(|rows| rows > 1)) {
            return Err(Error::argument("a grouped GEMM needs a positive K, and scales of A that span no two rows"));
        }
        let (a, b) = (unbatched(self.a)?, if counts.is_some() { self.b } else { unbatched(self.b)? });
        Ok(Problem { a, b, d: self.d.view_mut(), counts, epilogue, choice, may_take_any_kernel, engine, operands })
    }
}

/// `[batches or groups, m, n, k]`, where `joined` columns of the product make one of `d`.
fn sizes([a, b, d]: [&[usize]; 3], counts: Option<&[usize]>, joined: usize) -> Result<[usize; 4]> {
    let gating = if joined > 1 { ", where a gate halves N" } else { "" };
    if let Some(counts) = counts {
        return match (a, b, d) {
            (&[m, k], &[groups, inner, n], &[rows, columns])
                if [inner, rows, columns * joined] == [k, m, n] && counts == [groups] =>
            {
                Ok([groups, m, n, k])
            }
            _ => Err(Error::argument(format!(
                "a grouped GEMM takes M×K, G×K×N, G counts and M×N{gating}, not {a:?}, {b:?}, {counts:?} and {d:?}"
            ))),
        };
    }
    if let ([a_batch @ .., m, k], [b_batch @ .., inner, n], [batch @ .., rows, columns]) = (a, b, d) {
        let is_shared = |own: &[usize]| own.len() <= batch.len() && (own == batch || matches!(own, [] | [1]));
        let agree = (m, *n, k) == (rows, columns * joined, inner);
        if agree && batch.len() <= 1 && is_shared(a_batch) && is_shared(b_batch) {
            return Ok([batch.iter().product(), *m, *n, *k]);
        }
    }
    Err(Error::argument(format!("{a:?} times {b:?} is no matrix, or batch of matrices, of shape {d:?}{gating}")))
}

/// The operand without a batch mode along which it only repeats.
fn unbatched<T: Element>(operand: View<'_, T>) -> Result<View<'_, T>> {
    let repeats = operand.rank() == 3 && !operand.is_empty() && (operand.shape()[0] == 1 || operand.strides()[0] == 0);
    if repeats { operand.select(0, 0) } else { Ok(operand) }
}

/// `d = a * b`: [`Gemm`] with no options.
pub fn gemm<T: Element, D: Element>(
    device: &Device,
    a: &DeviceTensor<T>,
    b: &DeviceTensor<T>,
    d: &mut DeviceTensor<D>,
) -> Result<()> {
    Gemm::new(a, b, d).launch(device)
}
