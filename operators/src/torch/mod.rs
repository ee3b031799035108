//! Operators in a Python extension module. `register.py` ties them to PyTorch's dispatcher.

mod describe;
mod dlpack;
mod function;
mod library;

use std::ffi::CString;

pub use library::Torch;
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::error::Error;
use crate::signature::Operator;

/// Each `#[operator]` in the program.
pub struct Registered(pub &'static Operator);

inventory::collect!(Registered);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Type(cause) => PyTypeError::new_err(cause),
            Error::Value(cause) => PyValueError::new_err(cause),
            Error::Failed(cause) => PyRuntimeError::new_err(cause),
        }
    }
}

/// Makes the crate a Python extension module that has each of its [operators](crate::operator). Call it at the crate's
/// root, with the library's name.
#[macro_export]
macro_rules! torch_module {
    ($name:ident) => {
        mod __torch_module {
            pub use $crate::__private::pyo3;

            #[pyo3::pymodule(crate = "crate::__torch_module::pyo3")]
            fn $name(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
                $crate::__private::torch::add_operators(module)
            }
        }
    };
}

pub fn add_operators(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    // Another extension may have been built with another release, so each has a copy under its own name.
    let name = format!("_warploom_register_{}", module.name()?.to_cow()?.replace('.', "_"));
    let source = CString::new(include_str!("register.py"))?;
    let register = PyModule::from_code(py, &source, c"<warploom register.py>", &CString::new(name)?)?;
    let mut operators: Vec<_> = inventory::iter::<Registered>().map(|registered| registered.0).collect();
    operators.sort_by_key(|operator| operator.name);
    let described = operators.into_iter().map(|operator| describe::operator(&register, operator));
    let arguments = (module, described.collect::<PyResult<Vec<_>>>()?, wrap_pyfunction!(synchronize, module)?);
    register.call_method1("fill", arguments).map(drop)
}

/// Waits for each GPU that this module has used, and raises if a check failed in one of its kernels.
#[pyfunction]
fn synchronize(py: Python<'_>) -> PyResult<()> {
    for ordinal in crate::streams::used_gpus() {
        py.import("torch.cuda")?.call_method1("synchronize", (ordinal,))?;
    }
    Ok(crate::streams::check_streams()?)
}
