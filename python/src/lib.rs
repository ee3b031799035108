//! The shipped kernels as operators. `warploom_torch/functional.py` gives them PyTorch's conventions.

mod attention;
mod bundle;
mod matmul;
mod rows;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<bundle::Bundle>()?;
    module.add("BundleError", module.py().get_type::<bundle::BundleError>())?;
    warploom_operators::__private::torch::add_operators(module)
}
