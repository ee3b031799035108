//! Launches by name, from a bundle that `warploom export` or `Bundle::save` wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use warploom::__private::plan::{Plan, ScalarArgument};
use warploom::{DType, Device, LoadedBundle, ViewMut};
use warploom_operators::__private::torch::Torch;
use warploom_operators::__private::{Error, Foreign, Number, Place, check_streams, ensure_disjoint};

pyo3::create_exception!(
    warploom_torch,
    BundleError,
    PyRuntimeError,
    "A bundle cannot be opened, or a launch does not fit or has failed."
);

fn raised(cause: impl ToString) -> PyErr {
    BundleError::new_err(cause.to_string())
}

/// The kernels that `warploom export`, or Rust's `Bundle::save`, wrote to a folder.
///
/// A bundle is machine code: open only those that you would trust as a program.
#[pyclass(frozen, module = "warploom_torch")]
pub struct Bundle {
    stored: warploom::Bundle,
    /// By the GPU's index.
    loaded: Mutex<BTreeMap<usize, Arc<LoadedBundle>>>,
}

#[pymethods]
impl Bundle {
    #[new]
    fn open(folder: PathBuf) -> PyResult<Self> {
        Ok(Bundle { stored: warploom::Bundle::open(folder).map_err(raised)?, loaded: Mutex::default() })
    }

    /// The names that `launch` takes.
    #[getter]
    fn names(&self) -> Vec<&str> {
        Vec::from_iter(BTreeSet::from_iter(self.stored.kernels().map(|(name, _)| name)))
    }

    /// Queues the first kernel of this name that fits the arguments, on their GPU's current stream.
    ///
    /// The arguments are the kernel's tensors and run-time scalars, in its order and without its constants.
    #[pyo3(signature = (name, *arguments))]
    fn launch(&self, name: &str, arguments: &Bound<'_, PyTuple>) -> PyResult<()> {
        let torch = Torch::get(arguments.py())?;
        let (mut objects, mut tensors, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for (position, object) in arguments.iter().enumerate().filter(|(_, object)| !object.is_none()) {
            if torch.is_tensor(&object)? {
                let name = format!("argument {}", position + 1);
                let dtype = torch.dtype_of(&name, &object)?.map_err(raised)?;
                tensors.push(torch.describe(&name, &object, dtype).map_err(raised)?);
                objects.push(object);
            } else if object.is_instance_of::<PyInt>() {
                numbers.push(Number::Integer(object.extract().map_err(raised)?));
            } else if object.is_instance_of::<PyFloat>() {
                numbers.push(Number::Float(object.extract()?));
            } else {
                return Err(raised("each argument must be a tensor, an int, a float or None"));
            }
        }
        let ordinal = match tensors.first().map(|first| first.place) {
            Some(place @ Place::Gpu(ordinal)) if tensors.iter().all(|tensor| tensor.place == place) => ordinal,
            _ => {
                let places: Vec<_> = tensors.iter().map(|tensor| tensor.place.to_string()).collect();
                return Err(raised(format!("the tensors must be on one GPU, but are on [{}]", places.join(", "))));
            }
        };
        let written = torch
            .on_current_stream(ordinal, |device| launch(&*self.on(ordinal, device)?, device, name, &tensors, &numbers));
        objects
            .iter()
            .zip(written.map_err(raised)?)
            .filter(|pair| pair.1)
            .try_for_each(|(object, _)| torch.note_write(object))
    }

    /// Raises if a check, such as an index's, failed in a launch that has ended. Synchronise first.
    fn check(&self) -> PyResult<()> {
        check_streams().map_err(raised)
    }
}

impl Bundle {
    fn on(&self, ordinal: usize, device: &Device) -> Result<Arc<LoadedBundle>, Error> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = loaded.get(&ordinal) {
            return Ok(known.clone());
        }
        // SAFETY: the class tells its user to open only bundles that they trust.
        let fresh = Arc::new(unsafe { self.stored.load(device) }?);
        Ok(loaded.entry(ordinal).or_insert(fresh).clone())
    }
}

/// Tells for each tensor whether it was written.
fn launch(
    bundle: &LoadedBundle,
    device: &Device,
    name: &str,
    tensors: &[Foreign],
    numbers: &[Number],
) -> Result<Vec<bool>, Error> {
    // Python does not say which tensors are written or what type a number is, so the first kernel of these types does.
    let takes_these = |plan: &&Plan| {
        plan.scalars.len() == numbers.len()
            && plan.tensors.iter().map(|it| it.dtype).eq(tensors.iter().map(|it| it.dtype))
    };
    // With none, the launch says what does not fit.
    let plan = bundle.plans(name).find(takes_these);
    let declared = plan.map_or(&[][..], |plan| &plan.tensors);
    ensure_disjoint(declared.iter().zip(tensors).map(|(it, tensor)| (&*it.name, tensor, it.writable)))?;

    // SAFETY: PyTorch has made the tensors ready on this stream, and reuses their memory only in its order.
    let view = |it: &Foreign| unsafe { ViewMut::untyped(it.dtype, it.address, &it.shape, &it.strides) };
    let mut views = tensors.iter().map(view).collect::<warploom::Result<Vec<_>>>()?;
    let mut call = bundle.call(name);
    for (position, view) in views.iter_mut().enumerate() {
        call = if declared.get(position).is_none_or(|it| it.writable) { call.output(view) } else { call.input(view) };
    }
    for (position, &number) in numbers.iter().enumerate() {
        call = match plan.map(|plan| &plan.scalars[position]) {
            Some(scalar) => call.scalar_bits(scalar.dtype, bits(scalar, number)?),
            None => call.scalar(0.0f64),
        };
    }
    call.launch(device)?;
    Ok(declared.iter().map(|it| it.writable).collect())
}

fn bits(&ScalarArgument { ref name, dtype }: &ScalarArgument, number: Number) -> Result<u64, Error> {
    let count = if dtype == DType::Bool { 2 } else { 1i128 << dtype.bits() };
    let least = if dtype.is_signed() { -count / 2 } else { 0 };
    match number {
        Number::Float(value) if dtype.is_float() => Ok(dtype.encode(value)),
        Number::Integer(value) if dtype.is_float() => Ok(dtype.encode(value as f64)),
        Number::Integer(value) if (least..least + count).contains(&value) => Ok(value.rem_euclid(count) as u64),
        _ => Err(Error::Value(format!("`{name}` is {dtype}, which cannot hold {number}"))),
    }
}
