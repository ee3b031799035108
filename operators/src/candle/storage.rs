//! From candle's storage to addresses, under its locks.

use std::cell::Cell;

use candle_core::backend::BackendDevice;
use candle_core::{CpuStorage, CudaStorage, Device, DeviceLocation, InplaceOp1, Layout, Shape, Storage, Tensor};
use warploom::DType;

use super::Given;
use crate::call::Argument;
use crate::error::{Error, Result};
use crate::foreign::{Foreign, Place};
use crate::signature::Operator;

macro_rules! dtypes {
    ($($theirs:ident $ours:ident),*) => {
        const DTYPES: &[(candle_core::DType, DType)] = &[$((candle_core::DType::$theirs, DType::$ours)),*];

        fn host_address(storage: &CpuStorage) -> u64 {
            match storage { $(CpuStorage::$theirs(it) => it.as_ptr() as u64,)* _ => 0 }
        }

        fn host_address_mut(storage: &mut CpuStorage) -> u64 {
            match storage { $(CpuStorage::$theirs(it) => it.as_mut_ptr() as u64,)* _ => 0 }
        }

        /// candle keeps each device's work on one stream, so no event need be recorded.
        #[cfg(feature = "candle-cuda")]
        fn gpu_address(storage: &CudaStorage) -> u64 {
            use candle_core::cuda::CudaStorageSlice;
            use warploom::cudarc::driver::DevicePtr;
            match &storage.slice { $(CudaStorageSlice::$theirs(it) => it.device_ptr(it.stream()).0,)* _ => 0 }
        }
    };
}

dtypes!(U8 U8, U32 U32, I16 I16, I32 I32, I64 I64, BF16 BF16, F16 F16, F32 F32, F64 F64, F8E4M3 E4M3, F8E8M0 E8M0);

#[cfg(not(feature = "candle-cuda"))]
fn gpu_address(_: &CudaStorage) -> u64 {
    unreachable!("`place_of` refuses a GPU")
}

pub fn dtype_of(tensor: &Tensor) -> Result<DType> {
    let known = DTYPES.iter().find(|pair| pair.0 == tensor.dtype()).map(|pair| pair.1);
    known.ok_or_else(|| Error::Type(format!("an operator takes no tensor of {:?}", tensor.dtype())))
}

pub fn place_of(tensor: &Tensor) -> Result<Place> {
    place(tensor.device())
}

fn place(device: &Device) -> Result<Place> {
    match device.location() {
        DeviceLocation::Cpu => Ok(Place::Host),
        DeviceLocation::Cuda { gpu_id } if cfg!(feature = "candle-cuda") => Ok(Place::Gpu(gpu_id)),
        DeviceLocation::Cuda { .. } => Err(Error::Value("a tensor on a GPU needs the feature `candle-cuda`".into())),
        DeviceLocation::Metal { .. } => Err(Error::Value("a tensor is on neither the CPU nor an NVIDIA GPU".into())),
    }
}

fn describe(place: Place, address: u64, dtype: DType, layout: &Layout) -> Foreign {
    let address = address + (layout.start_offset() * dtype.bits() as usize / 8) as u64;
    Foreign::new(place, address, dtype, layout.dims().into(), layout.stride().into())
}

/// A result that is not a tensor yet.
pub struct Fresh {
    pub storage: Storage,
    pub shape: Shape,
    place: Place,
    dtype: DType,
}

impl Fresh {
    pub fn new(device: &Device, shape: Vec<usize>, dtype: DType) -> Result<Self> {
        let theirs = DTYPES.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0);
        let theirs = theirs.ok_or_else(|| Error::Type(format!("candle has no {dtype}")))?;
        // This refuses a size that would overflow in candle.
        warploom::Buffer::<u8>::stand_in(&shape)?;
        let shape = Shape::from(shape);
        let storage = match device {
            // SAFETY: the memory is never read as a Rust value.
            Device::Cuda(gpu) => Storage::Cuda(unsafe { gpu.alloc_uninit(&shape, theirs) }?),
            _ => Storage::Cpu(candle_core::cpu_backend::CpuDevice.zeros_impl(&shape, theirs)?),
        };
        Ok(Fresh { storage, shape, place: place(device)?, dtype })
    }

    pub fn describe(&mut self) -> Foreign {
        let address = match &mut self.storage {
            Storage::Cpu(storage) => host_address_mut(storage),
            other => address(other),
        };
        describe(self.place, address, self.dtype, &Layout::contiguous(&self.shape))
    }
}

fn address(storage: &Storage) -> u64 {
    match storage {
        Storage::Cpu(storage) => host_address(storage),
        Storage::Cuda(storage) => gpu_address(storage),
        Storage::Metal(_) => unreachable!("`place_of` refuses it"),
    }
}

/// Describes the arguments to `work`, while each storage is locked: for writing if any view of it is `written`.
pub fn with_arguments(given: &[Given], written: &[bool], work: impl FnOnce(Vec<Argument>) -> Result<()>) -> Result<()> {
    let identity = |tensor: &Tensor| std::ptr::from_ref::<Storage>(&tensor.storage_and_layout().0) as usize;
    let identities: Vec<_> = given.iter().map(|it| it.tensor().map(identity)).collect();
    let mut locks: Vec<_> =
        (0..given.len()).filter_map(|at| Some((identities[at]?, given[at].tensor()?, written[at]))).collect();
    // Every thread locks in this order, so none can deadlock.
    locks.sort_by_key(|&(identity, _, is_written)| (identity, !is_written));
    locks.dedup_by_key(|&mut (identity, ..)| identity);

    let described = |addresses: Vec<(usize, u64)>| {
        let values = given.iter().zip(&identities).map(|(given, identity)| {
            Ok(match (given, addresses.iter().find(|pair| Some(pair.0) == *identity)) {
                (Given::Tensor(tensor), Some(&(_, address))) => {
                    Argument::Tensor(describe(place_of(tensor)?, address, dtype_of(tensor)?, tensor.layout()))
                }
                (&Given::Number(number), _) => Argument::Number(number),
                _ => Argument::Absent,
            })
        });
        work(values.collect::<Result<_>>()?)
    };
    lock(&locks, Vec::new(), Box::new(described))
}

type Then<'a, T> = Box<dyn FnOnce(T) -> Result<()> + 'a>;

fn lock(
    locks: &[(usize, &Tensor, bool)],
    mut addresses: Vec<(usize, u64)>,
    then: Then<'_, Vec<(usize, u64)>>,
) -> Result<()> {
    let Some((&(identity, tensor, is_written), rest)) = locks.split_first() else { return then(addresses) };
    let next = move |address| {
        addresses.push((identity, address));
        lock(rest, addresses, then)
    };
    if !is_written {
        return next(address(&tensor.storage_and_layout().0));
    }
    let locked = WhileWriting { then: Cell::new(Some(Box::new(next))), outcome: Cell::new(Ok(())) };
    tensor.inplace_op1(&locked)?;
    locked.outcome.into_inner()
}

/// candle lends storage for writing only to an operation.
struct WhileWriting<'a> {
    then: Cell<Option<Then<'a, u64>>>,
    outcome: Cell<Result<()>>,
}

impl WhileWriting<'_> {
    fn at(&self, address: u64) -> candle_core::Result<()> {
        self.outcome.set(self.then.take().map_or(Ok(()), |then| then(address)));
        Ok(())
    }
}

impl InplaceOp1 for WhileWriting<'_> {
    fn name(&self) -> &'static str {
        "warploom"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> candle_core::Result<()> {
        self.at(host_address_mut(storage))
    }

    fn cuda_fwd(&self, storage: &mut CudaStorage, _: &Layout) -> candle_core::Result<()> {
        self.at(gpu_address(storage))
    }
}

/// # Safety
///
/// As for [`Operator::call`], on candle's stream.
pub unsafe fn run(device: &Device, operator: &Operator, types: &[DType], values: &[Argument]) -> Result<()> {
    match device {
        #[cfg(feature = "candle-cuda")]
        Device::Cuda(gpu) => {
            let stream = gpu.cuda_stream();
            let key = (stream.context().ordinal(), stream.cu_stream() as usize);
            let open = || Ok(warploom::Device::from_stream(stream)?);
            // SAFETY: the caller's promise.
            crate::streams::on_stream(key, open, |device| unsafe { operator.call(device, types, values) })
        }
        // SAFETY: the caller's promise.
        _ => unsafe { operator.emulate(types, values) },
    }
}
