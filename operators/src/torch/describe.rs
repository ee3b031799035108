//! An operator's signature, as the records that `register.py` defines.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::function::Function;
use super::library::Torch;
use crate::gradients::{Gradients, Source};
use crate::scalar::{Number, ScalarType};
use crate::signature::{ElementType, Kind, Operator, Parameter};

pub fn operator<'py>(register: &Bound<'py, PyModule>, operator: &'static Operator) -> PyResult<Bound<'py, PyAny>> {
    let parameters =
        operator.arguments.iter().map(|it| parameter(register, operator, it)).collect::<PyResult<Vec<_>>>()?;
    let results: Vec<_> = operator.results.iter().map(|it| operator.is_optional(it)).collect();
    let gradients = operator.gradients().map_err(|error| error.within(operator.name))?;
    let gradients = gradients.map(|gradients| wiring(register, gradients)).transpose()?;
    let (function, autocast) = (Function::new(operator), format!("{:?}", operator.autocast));
    register.call_method1("Operator", (operator.name, operator.doc, function, parameters, results, autocast, gradients))
}

pub fn number(py: Python<'_>, number: Number) -> PyResult<Bound<'_, PyAny>> {
    match number {
        Number::Bool(value) => value.into_bound_py_any(py),
        Number::Integer(value) => value.into_bound_py_any(py),
        Number::Float(value) => value.into_bound_py_any(py),
    }
}

pub fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Tensor { .. } => "Tensor",
        Kind::Scalar { ty: ScalarType::Bool, .. } => "bool",
        Kind::Scalar { ty: ScalarType::Integer, .. } => "int",
        Kind::Scalar { ty: ScalarType::Float, .. } => "float",
    }
}

fn parameter<'py>(register: &Bound<'py, PyModule>, operator: &Operator, it: &Parameter) -> PyResult<Bound<'py, PyAny>> {
    let (py, mut dtypes, mut generic, mut value) = (register.py(), Vec::new(), None, None);
    match it.kind {
        Kind::Tensor { element, .. } => {
            for &dtype in operator.choices(&element) {
                dtypes.push(Torch::get(py)?.dtype(dtype).map_err(|error| error.within(operator.name))?);
            }
            generic = if let ElementType::Generic(position) = element { Some(position) } else { None };
        }
        Kind::Scalar { default, .. } => value = default.map(|default| number(py, default())).transpose()?,
    }
    register.call_method1(
        "Parameter",
        (it.name, type_name(it.kind), it.is_optional, it.is_mutated(), value, dtypes, generic),
    )
}

fn wiring<'py>(register: &Bound<'py, PyModule>, gradients: Gradients) -> PyResult<Bound<'py, PyAny>> {
    let sources = gradients.sources.iter().map(|source| match *source {
        Source::Argument(position) => ("argument", position),
        Source::Result(position) => ("result", position),
        Source::Gradient(position) => ("gradient", position),
    });
    register.call_method1("Gradients", (gradients.backward.name, Vec::from_iter(sources), gradients.of_arguments))
}
