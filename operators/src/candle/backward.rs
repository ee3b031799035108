//! Puts results that are already computed into candle's graph, as the outputs of custom ops.

use std::sync::{Arc, Mutex, OnceLock};

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp1, CustomOp2, CustomOp3, Layout, Shape, Storage, Tensor};

use super::Given;
use super::storage::Fresh;
use crate::error::{Error, Result};
use crate::gradients::{Gradients, Source};
use crate::signature::Operator;

/// candle's custom ops have no more inputs.
const MOST_TRACKED: usize = 3;

/// The positions of the arguments whose gradients candle may ask for.
pub fn tracked(operator: &Operator, given: &[Given]) -> Result<Vec<usize>> {
    let tracked: Vec<_> = (0..given.len()).filter(|&at| given[at].tensor().is_some_and(Tensor::track_op)).collect();
    if !tracked.is_empty() && operator.arguments.iter().any(|it| it.is_mutated()) {
        let name = operator.arguments[tracked[0]].name;
        return Err(Error::Value(format!("it writes in place, which gradients cannot follow; detach `{name}`")));
    }
    if tracked.len() > MOST_TRACKED {
        let cause = format!("candle follows at most {MOST_TRACKED} inputs of one operation; detach the others");
        return Err(Error::Value(cause));
    }
    Ok(tracked)
}

pub fn attach(
    operator: &'static Operator,
    given: &[Given],
    tracked: &[usize],
    results: Vec<Option<Fresh>>,
) -> Result<Vec<Option<Tensor>>> {
    let inputs: Vec<_> = tracked.iter().filter_map(|&at| given[at].tensor()).collect();
    let saved = match inputs.is_empty() {
        true => None,
        false => {
            let arguments =
                given.iter().map(|it| it.tensor().map_or_else(|| it.clone(), |it| Given::Tensor(it.detach())));
            let (gradients, tracked) = (operator.gradients()?, tracked.to_vec());
            Some(Arc::new(Saved {
                operator,
                gradients,
                tracked,
                arguments: arguments.collect(),
                results: OnceLock::new(),
            }))
        }
    };
    let tensor = |result: usize, fresh: Fresh| {
        let Some(saved) = saved.clone().filter(|saved| saved.is_differentiable(result)) else {
            return Ok(Tensor::from_storage(fresh.storage, fresh.shape, BackpropOp::none(), false));
        };
        let node = Node { saved, result, fresh: Mutex::new(Some(fresh)) };
        match inputs[..] {
            [a] => a.apply_op1(node),
            [a, b] => a.apply_op2(b, node),
            _ => inputs[0].apply_op3(inputs[1], inputs[2], node),
        }
    };
    let tensors = results.into_iter().enumerate().map(|(at, fresh)| fresh.map(|fresh| tensor(at, fresh)).transpose());
    let tensors = tensors.collect::<candle_core::Result<Vec<_>>>()?;
    if let Some(saved) = saved {
        saved.results.get_or_init(|| tensors.iter().map(|it| it.as_ref().map(Tensor::detach)).collect());
    }
    Ok(tensors)
}

/// The tensors here are detached, so a result does not own itself.
struct Saved {
    operator: &'static Operator,
    gradients: Option<Gradients>,
    tracked: Vec<usize>,
    arguments: Vec<Given>,
    results: OnceLock<Vec<Option<Tensor>>>,
}

impl Saved {
    /// With no backward pass, each result counts, so that asking for a gradient is an error.
    fn is_differentiable(&self, result: usize) -> bool {
        self.gradients.as_ref().is_none_or(|it| it.sources.contains(&Source::Gradient(result)))
    }
}

struct Node {
    saved: Arc<Saved>,
    result: usize,
    fresh: Mutex<Option<Fresh>>,
}

impl Node {
    fn take(&self) -> Option<(Storage, Shape)> {
        self.fresh.lock().ok()?.take().map(|fresh| (fresh.storage, fresh.shape))
    }

    /// A backward pass is linear, so candle can ask once for each result, and add.
    fn gradients<const N: usize>(&self, d_result: &Tensor) -> candle_core::Result<[Option<Tensor>; N]> {
        let Saved { operator, gradients, tracked, arguments, results } = &*self.saved;
        let Some(gradients) = gradients else {
            return Err(candle_core::Error::BackwardNotSupported { op: operator.name });
        };
        if let Some(&lacking) = tracked.iter().find(|&&at| gradients.of_arguments[at].is_none()) {
            let (backward, name) = (gradients.backward.name, operator.arguments[lacking].name);
            candle_core::bail!("{backward} gives no gradient for `{name}`; detach it");
        }
        let results = results.wait();
        let given = gradients.sources.iter().map(|&source| {
            Ok(match source {
                Source::Argument(at) => arguments[at].clone(),
                Source::Result(at) => results[at].as_ref().into(),
                Source::Gradient(at) if at == self.result => Given::Tensor(d_result.detach()),
                Source::Gradient(at) => results[at].as_ref().map(Tensor::zeros_like).transpose()?.as_ref().into(),
            })
        });
        let made = super::call(gradients.backward, given.collect::<candle_core::Result<_>>()?)?;
        Ok(std::array::from_fn(|nth| made[gradients.of_arguments[tracked[nth]]?].clone()))
    }
}

macro_rules! custom_ops {
    ($($op:ident($($input:ident),*) -> $gradients:ty, $of_array:expr;)*) => {$(
        #[allow(unused_variables, reason = "the inputs have been read already")]
        impl $op for Node {
            fn name(&self) -> &'static str {
                self.saved.operator.name
            }

            fn cpu_fwd(&self, $($input: &CpuStorage, _: &Layout),*) -> candle_core::Result<(CpuStorage, Shape)> {
                let Some((Storage::Cpu(storage), shape)) = self.take() else { unreachable!("it runs once, with its inputs") };
                Ok((storage, shape))
            }

            fn cuda_fwd(&self, $($input: &CudaStorage, _: &Layout),*) -> candle_core::Result<(CudaStorage, Shape)> {
                let Some((Storage::Cuda(storage), shape)) = self.take() else { unreachable!("it runs once, with its inputs") };
                Ok((storage, shape))
            }

            fn bwd(&self, $($input: &Tensor,)* _: &Tensor, d_result: &Tensor) -> candle_core::Result<$gradients> {
                self.gradients(d_result).map($of_array)
            }
        }
    )*};
}

custom_ops! {
    CustomOp1(a) -> Option<Tensor>, |[a]| a;
    CustomOp2(a, b) -> (Option<Tensor>, Option<Tensor>), <[_; 2]>::into;
    CustomOp3(a, b, c) -> (Option<Tensor>, Option<Tensor>, Option<Tensor>), <[_; 3]>::into;
}
