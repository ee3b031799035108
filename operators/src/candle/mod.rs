//! Operators as functions of candle's tensors.

mod backward;
mod storage;

use candle_core::Tensor;
use warploom::DType;

use crate::call::Argument;
use crate::error::Error;
use crate::scalar::{Number, Scalar};
use crate::shape::{Arithmetic, Shape, Sizes};
use crate::signature::Operator;

/// One argument.
#[derive(Clone)]
pub enum Given {
    Absent,
    Number(Number),
    Tensor(Tensor),
}

impl Given {
    fn tensor(&self) -> Option<&Tensor> {
        if let Given::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

impl From<&Tensor> for Given {
    fn from(tensor: &Tensor) -> Self {
        Given::Tensor(tensor.clone())
    }
}

impl<S: Scalar> From<S> for Given {
    fn from(scalar: S) -> Self {
        Given::Number(scalar.number())
    }
}

impl<T: Into<Given>> From<Option<T>> for Given {
    fn from(option: Option<T>) -> Self {
        option.map_or(Given::Absent, T::into)
    }
}

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        candle_core::Error::wrap(error)
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Error::Failed(error.to_string())
    }
}

/// Waits for a device, and reports a check that has failed in an operator's kernel.
pub fn synchronize(device: &candle_core::Device) -> candle_core::Result<()> {
    device.synchronize()?;
    Ok(crate::streams::check_streams()?)
}

pub fn call(operator: &'static Operator, given: Vec<Given>) -> candle_core::Result<Vec<Option<Tensor>>> {
    Ok(Call { operator, given }.run().map_err(|error| error.within(operator.name))?)
}

struct Call {
    operator: &'static Operator,
    given: Vec<Given>,
}

impl Call {
    fn run(self) -> Result<Vec<Option<Tensor>>, Error> {
        let Call { operator, given } = &self;
        let dtypes: Vec<Option<DType>> =
            given.iter().map(|it| it.tensor().map(storage::dtype_of).transpose()).collect::<Result<_, _>>()?;
        let types = operator.infer(dtypes)?;
        let places = given.iter().map(|it| it.tensor().map(storage::place_of).transpose());
        operator.place(places.collect::<Result<Vec<_>, _>>()?)?;
        let tensors = || given.iter().filter_map(Given::tensor);
        let device = tensors().next().expect("`place` has found one").device();
        if tensors().any(|tensor| !tensor.device().same_device(device)) {
            return Err(Error::Value("the tensors are on one GPU, but on different `Device`s".into()));
        }
        let tracked = backward::tracked(operator, given)?;

        let mut results = Vec::new();
        for output in operator.results {
            let shape = match output.shape {
                Shape::Like(model) => given[model].tensor().map(|model| model.dims().to_vec()),
                Shape::Modes(modes) => Some(self.evaluate(modes)?),
            };
            let allocate = |shape| storage::Fresh::new(device, shape, output.element.given(&types));
            results.push(shape.map(allocate).transpose()?);
        }
        let written: Vec<_> = operator.arguments.iter().map(|it| it.is_mutated()).collect();
        storage::with_arguments(given, &written, |mut values| {
            for result in &mut results {
                values.push(result.as_mut().map_or(Argument::Absent, |result| Argument::Tensor(result.describe())));
            }
            // SAFETY: the arguments are locked, the results are ours alone, and all are ready on the device's stream.
            unsafe { storage::run(device, operator, &types, &values) }
        })?;
        backward::attach(operator, given, &tracked, results)
    }
}

impl Sizes for Call {
    type Size = usize;
    type Error = Error;

    fn name(&self, argument: usize) -> &str {
        self.operator.arguments[argument].name
    }

    fn shape(&self, tensor: usize) -> Result<Vec<usize>, Error> {
        Ok(self.given[tensor].tensor().map(|tensor| tensor.dims().to_vec()).unwrap_or_default())
    }

    fn scalar(&self, argument: usize) -> Result<usize, Error> {
        let size = if let Given::Number(number) = self.given[argument] { usize::of(number) } else { None };
        size.ok_or_else(|| Error::Value(format!("`{}` is an extent, so it must be zero or more", self.name(argument))))
    }

    fn constant(&self, value: usize) -> Result<usize, Error> {
        Ok(value)
    }

    fn apply(&self, operation: Arithmetic, [left, right]: [usize; 2]) -> Result<usize, Error> {
        let (sign, result) = match operation {
            Arithmetic::Add => ('+', left.checked_add(right)),
            Arithmetic::Subtract => ('-', left.checked_sub(right)),
            Arithmetic::Multiply => ('*', left.checked_mul(right)),
            Arithmetic::Divide => ('/', left.checked_div(right)),
        };
        result.ok_or_else(|| Error::Value(format!("{left} {sign} {right} cannot be an extent of a result")))
    }
}
