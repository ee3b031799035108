//! What is looked up in PyTorch once. Nothing is linked to it.

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use pyo3::{intern, types::PyCapsule};
use warploom::{DType, Device};

use super::dlpack::Exchange;
use crate::error::{Error, Result};
use crate::foreign::Foreign;

const DTYPES: [(DType, &str); 16] = [
    (DType::BF16, "bfloat16"),
    (DType::F16, "float16"),
    (DType::F32, "float32"),
    (DType::F64, "float64"),
    (DType::I64, "int64"),
    (DType::I32, "int32"),
    (DType::I16, "int16"),
    (DType::I8, "int8"),
    (DType::U64, "uint64"),
    (DType::U32, "uint32"),
    (DType::U16, "uint16"),
    (DType::U8, "uint8"),
    (DType::Bool, "bool"),
    (DType::E4M3, "float8_e4m3fn"),
    (DType::E5M2, "float8_e5m2"),
    (DType::E8M0, "float8_e8m0fnu"),
];

pub struct Torch {
    tensor: Py<PyType>,
    dtypes: Vec<Py<PyAny>>,
    exchange: Exchange,
    pub(super) empty_like: Py<PyAny>,
    increment_version: Py<PyAny>,
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&'static Torch> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let torch = py.import("torch")?;
            let tensor = torch.getattr("Tensor")?.cast_into::<PyType>()?;
            let too_old = || PyImportError::new_err("Warploom's operators need PyTorch 2.11 or later");
            let capsule = tensor.getattr_opt("__dlpack_c_exchange_api__")?.ok_or_else(too_old)?;
            // Kernels are compiled by the NVRTC of the environment that runs, whether or not it is activated.
            warploom::nvrtc::search_running_python(py.import("sys")?.getattr("prefix")?.extract()?);
            Ok(Torch {
                exchange: Exchange::new(&capsule.cast_into::<PyCapsule>().map_err(|_| too_old())?)?,
                tensor: tensor.unbind(),
                dtypes: DTYPES
                    .iter()
                    .map(|(_, name)| torch.getattr(name).map(Bound::unbind))
                    .collect::<PyResult<_>>()?,
                empty_like: torch.getattr("empty_like")?.unbind(),
                increment_version: py.import("torch.autograd.graph")?.getattr("increment_version")?.unbind(),
            })
        })
    }

    pub fn is_tensor(&self, object: &Bound<'_, PyAny>) -> PyResult<bool> {
        object.is_instance(self.tensor.bind(object.py()))
    }

    pub fn dtype_of(&self, name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<Result<DType>> {
        let dtype = tensor.getattr(intern!(tensor.py(), "dtype"))?;
        let known = self.dtypes.iter().position(|known| known.is(&dtype)).map(|position| DTYPES[position].0);
        Ok(known.ok_or_else(|| Error::Type(format!("`{name}` holds {dtype}, which Warploom does not have"))))
    }

    pub(super) fn dtype(&self, dtype: DType) -> Result<&Py<PyAny>> {
        let position = DTYPES.iter().position(|&(known, _)| known == dtype);
        position.map(|position| &self.dtypes[position]).ok_or_else(|| Error::Type(format!("PyTorch has no {dtype}")))
    }

    /// Where the elements of a tensor of `dtype` lie. That holds until the tensor is dropped or resized.
    pub fn describe(&self, name: &str, tensor: &Bound<'_, PyAny>, dtype: DType) -> Result<Foreign> {
        let described = match self.is_tensor(tensor) {
            // SAFETY: it has the type that the table came from.
            Ok(true) => unsafe { self.exchange.describe(tensor, dtype) },
            _ => Err("it is no tensor".into()),
        };
        described.map_err(|cause| Error::Value(format!("`{name}` cannot be used: {cause}")))
    }

    /// Does some work on a GPU's current stream, with memory from PyTorch's allocator.
    pub fn on_current_stream<R>(&self, ordinal: usize, work: impl FnOnce(&Device) -> Result<R>) -> Result<R> {
        self.exchange.on_current_stream(ordinal, work)
    }

    /// Tells autograd that a tensor is written, so that it refuses to use a value that it saved before.
    pub fn note_write(&self, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        self.increment_version.call1(tensor.py(), (tensor,)).map(drop)
    }
}
