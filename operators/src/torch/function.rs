//! An operator as a function of Python's objects: it binds the arguments, allocates the results and runs.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use smallvec::SmallVec;
use warploom::DType;

use super::describe;
use super::library::Torch;
use crate::call::Argument;
use crate::error::{Error, Result};
use crate::foreign::Place;
use crate::scalar::{Number, ScalarType};
use crate::shape::{Arithmetic, Shape, Sizes};
use crate::signature::{Kind, Operator, Output, Parameter, Types};
use crate::streams::check_streams;

type Object<'py> = Bound<'py, PyAny>;
type List<T> = SmallVec<[T; 8]>;

#[pyclass(frozen, module = "warploom")]
pub struct Function {
    operator: &'static Operator,
}

impl Function {
    pub fn new(operator: &'static Operator) -> Self {
        Function { operator }
    }
}

#[pymethods]
impl Function {
    #[pyo3(signature = (*positional, **named))]
    fn run<'py>(&self, positional: &Bound<'py, PyTuple>, named: Option<&Bound<'py, PyDict>>) -> PyResult<Object<'py>> {
        let call = Call::bind(self.operator, positional, named)?;
        let (operator, torch) = (self.operator, call.torch);
        let mut values = List::new();
        for ((parameter, object), dtype) in operator.arguments.iter().zip(&call.objects).zip(&call.dtypes) {
            values.push(call.or_raise(call.value(parameter, object, *dtype))?);
        }
        let place = call.or_raise(operator.place(values.iter().map(|value| Some(value.tensor()?.place))))?;
        let results = call.results()?;
        for (output, result) in operator.results.iter().zip(&results) {
            let describe =
                || torch.describe(output.name, result, output.element.given(&call.types)).map(Argument::Tensor);
            values.push(if result.is_none() { Argument::Absent } else { call.or_raise(describe())? });
        }
        for (_, written) in
            operator.arguments.iter().zip(&call.objects).filter(|(it, object)| it.is_mutated() && !object.is_none())
        {
            torch.note_write(written)?;
        }

        let (types, values) = (&call.types[..], &values[..]);
        // SAFETY: `call` and `results` keep the tensors alive, and PyTorch has made them ready on the current stream. As with
        // its own operators, it is for the program to keep other threads off them.
        let outcome = positional.py().detach(|| unsafe {
            match place {
                Place::Host => operator.emulate(types, values),
                Place::Gpu(ordinal) => torch
                    .on_current_stream(ordinal, |device| operator.call(device, types, values))
                    .and_then(|()| check_streams()),
            }
        });
        call.or_raise(outcome)?;
        returned(positional.py(), results)
    }

    /// Only allocates the results. The tensors may be fake, and their sizes symbolic.
    #[pyo3(signature = (*positional, **named))]
    fn fake<'py>(&self, positional: &Bound<'py, PyTuple>, named: Option<&Bound<'py, PyDict>>) -> PyResult<Object<'py>> {
        let call = Call::bind(self.operator, positional, named)?;
        // One meta tensor brings a call here, and results on a real device would never be written.
        let devices = call.objects.iter().zip(&call.dtypes).map(|(object, dtype)| {
            dtype.map(|_| object.getattr("device")?.str().map(|name| name.to_string())).transpose()
        });
        call.or_raise(self.operator.place(devices.collect::<PyResult<Vec<_>>>()?))?;
        returned(positional.py(), call.results()?)
    }
}

fn returned<'py>(py: Python<'py>, mut results: List<Object<'py>>) -> PyResult<Object<'py>> {
    match results.len() {
        0 | 1 => results.pop().into_bound_py_any(py),
        _ => PyTuple::new(py, results).map(Bound::into_any),
    }
}

struct Call<'py> {
    py: Python<'py>,
    torch: &'static Torch,
    operator: &'static Operator,
    /// One for each parameter, as are the element types.
    objects: List<Object<'py>>,
    dtypes: List<Option<DType>>,
    types: Types,
}

impl<'py> Call<'py> {
    fn bind(
        operator: &'static Operator,
        positional: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let (py, parameters) = (positional.py(), operator.arguments);
        let (objects, dtypes, types) = Default::default();
        let mut call = Call { py, torch: Torch::get(py)?, operator, objects, dtypes, types };
        let refuse = |cause: String| Err(Error::Type(cause).within(operator.name).into());
        let Some(rest) = parameters.get(positional.len()..) else {
            return refuse(format!("it takes {} arguments, not {}", parameters.len(), positional.len()));
        };
        for (name, _) in named.into_iter().flatten() {
            if !rest.iter().any(|it| name.eq(it.name).unwrap_or(false)) {
                return refuse(format!("`{name}` is given twice, or is no parameter"));
            }
        }
        call.objects.extend(positional);
        for parameter in rest {
            call.objects.push(
                match (named.map(|named| named.get_item(parameter.name)).transpose()?.flatten(), parameter.kind) {
                    (Some(given), _) => given,
                    (None, Kind::Scalar { default: Some(default), .. }) => describe::number(py, default())?,
                    (None, _) if parameter.is_optional => py.None().into_bound(py),
                    (None, _) => return refuse(format!("`{}` is missing", parameter.name)),
                },
            );
        }
        for (parameter, object) in parameters.iter().zip(&call.objects) {
            let dtype = match parameter.kind {
                Kind::Scalar { .. } => None,
                Kind::Tensor { .. } if parameter.is_optional && object.is_none() => None,
                Kind::Tensor { .. } if call.torch.is_tensor(object)? => {
                    Some(call.or_raise(call.torch.dtype_of(parameter.name, object)?)?)
                }
                Kind::Tensor { .. } => return call.or_raise(Err(misfit(parameter, object))),
            };
            call.dtypes.push(dtype);
        }
        call.types = call.or_raise(operator.infer(call.dtypes.iter().copied()))?;
        Ok(call)
    }

    fn or_raise<T>(&self, outcome: Result<T>) -> PyResult<T> {
        outcome.map_err(|error| error.within(self.operator.name).into())
    }

    fn value(&self, parameter: &Parameter, object: &Object<'py>, dtype: Option<DType>) -> Result<Argument> {
        let number = match (parameter.kind, dtype) {
            (_, Some(dtype)) => return self.torch.describe(parameter.name, object, dtype).map(Argument::Tensor),
            _ if parameter.is_optional && object.is_none() => return Ok(Argument::Absent),
            (Kind::Scalar { ty: ScalarType::Bool, .. }, _) => object.extract().map(Number::Bool),
            (Kind::Scalar { ty: ScalarType::Integer, .. }, _) => object.extract().map(Number::Integer),
            _ => object.extract().map(Number::Float),
        };
        number.map(Argument::Number).map_err(|_| misfit(parameter, object))
    }

    fn results(&self) -> PyResult<List<Object<'py>>> {
        self.operator.results.iter().map(|output| self.allocate(output)).collect()
    }

    fn allocate(&self, output: &Output) -> PyResult<Object<'py>> {
        let (py, dtype) = (self.py, output.element.given(&self.types));
        // It gives the device and, unless it is told another, the element type.
        let model = match output.shape {
            Shape::Like(model) => model,
            Shape::Modes(_) => self.dtypes.iter().position(Option::is_some).unwrap_or(0),
        };
        let options = (self.dtypes[model] != Some(dtype)).then(|| PyDict::new(py));
        if let Some(options) = &options {
            options.set_item(intern!(py, "dtype"), self.or_raise(self.torch.dtype(dtype))?)?;
        }
        let (model, options) = (&self.objects[model], options.as_ref());
        match output.shape {
            Shape::Like(_) if model.is_none() => Ok(model.clone()),
            Shape::Like(_) => self.torch.empty_like.bind(py).call((model,), options),
            Shape::Modes(modes) => model.call_method(intern!(py, "new_empty"), (self.evaluate(modes)?,), options),
        }
    }
}

fn misfit(parameter: &Parameter, object: &Object<'_>) -> Error {
    let given = object.get_type().name().map_or_else(|_| "that".into(), |name| name.to_string());
    Error::Type(format!("`{}` must be {}, not {given}", parameter.name, describe::type_name(parameter.kind)))
}

impl<'py> Sizes for Call<'py> {
    type Size = Object<'py>;
    type Error = PyErr;

    fn name(&self, argument: usize) -> &str {
        self.operator.arguments[argument].name
    }

    fn shape(&self, tensor: usize) -> PyResult<Vec<Object<'py>>> {
        self.objects[tensor].getattr(intern!(self.py, "shape"))?.extract()
    }

    fn scalar(&self, argument: usize) -> PyResult<Object<'py>> {
        Ok(self.objects[argument].clone())
    }

    fn constant(&self, value: usize) -> PyResult<Object<'py>> {
        value.into_bound_py_any(self.py)
    }

    fn apply(&self, operation: Arithmetic, [left, right]: [Object<'py>; 2]) -> PyResult<Object<'py>> {
        match operation {
            Arithmetic::Add => left.add(right),
            Arithmetic::Subtract => left.sub(right),
            Arithmetic::Multiply => left.mul(right),
            Arithmetic::Divide => left.floor_div(right),
        }
    }
}
