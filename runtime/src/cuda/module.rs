//! A cubin loaded into a context, and the configuration that launches it.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute as FunctionAttribute, CUlaunchAttributeID as AttributeId};

use warploom_codegen::Arch;

use super::Gpu;
use super::capture::BesideCapture;
use crate::driver::{self, During};
use crate::error::ensure;
use crate::plan::{Machine, Plan};
use crate::{Error, Result};

/// The largest cluster that needs no permission.
const PORTABLE_CLUSTER: u32 = 8;

/// It stays loaded as long as the context.
pub(crate) struct Module {
    pub plan: Arc<Plan>,
    pub function: sys::CUfunction,
    pub machine: Machine,
    pub(super) failure_word: usize,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    /// # Safety
    ///
    /// The cubin must be the code that the plan describes.
    pub unsafe fn load(gpu: &Gpu, plan: Arc<Plan>, cubin: &[u8]) -> Result<Module> {
        let action = &format!("loading kernel `{}`", plan.name);
        let entry = CString::new(plan.entry.as_str()).map_err(Error::argument)?;
        gpu.context.bind_to_thread().during(action)?;
        let _beside = BesideCapture::begin()?;
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the cubin is whole, by the caller's promise, and the handles come from the calls before.
        unsafe {
            loaded(sys::cuModuleLoadData(&mut module, cubin.as_ptr().cast()), action)?;
            sys::cuModuleGetFunction(&mut function, module, entry.as_ptr()).during(action)?;
            let shared = FunctionAttribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            sys::cuFuncSetAttribute(function, shared, plan.shared_bytes as i32).during(action)?;
            if plan.cluster > PORTABLE_CLUSTER {
                let large = FunctionAttribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
                sys::cuFuncSetAttribute(function, large, 1).during(action)?;
            }
        }
        let resident_clusters = resident_clusters(gpu, &plan, function)?;
        ensure!(
            resident_clusters > 0,
            "kernel `{}` does not fit the {}: clusters of {} blocks, each of {} threads and {} bytes of shared memory",
            plan.name,
            gpu.card.name,
            plan.cluster,
            plan.threads,
            plan.shared_bytes
        );
        let machine = Machine { sm_count: gpu.card.sm_count, resident_clusters };
        Ok(Module { failure_word: gpu.failure_tracker.register(plan.clone()), plan, function, machine })
    }
}

/// The plan with its shared memory padded, so that an SM of `real` holds no more blocks than one of `lesser` would.
pub(crate) fn crowded_as(plan: &Arc<Plan>, lesser: Arch, real: Arch) -> Arc<Plan> {
    const GRANULE_BYTES: usize = 128;
    let reserve = |arch: Arch| arch.shared_bytes_per_sm() - arch.max_shared_bytes();
    let bytes = plan.shared_bytes as usize;
    let blocks = lesser.shared_bytes_per_sm() / (bytes + reserve(lesser)).max(1);
    if lesser == real || blocks >= lesser.max_blocks_per_sm() {
        return plan.clone();
    }
    let share = (real.shared_bytes_per_sm() / (blocks + 1) + 1).next_multiple_of(GRANULE_BYTES);
    Arc::new(Plan { shared_bytes: bytes.max(share - reserve(real)) as u32, ..Plan::clone(plan) })
}

/// A bundle does not say which NVRTC made it, so only the driver's refusal shows one that is too new.
fn loaded(status: sys::CUresult, action: &str) -> Result<()> {
    use sys::CUresult::{CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_NO_BINARY_FOR_GPU};
    status.during(action).map_err(|error| match (status, driver::version()) {
        (CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_NO_BINARY_FOR_GPU, Ok((major, minor))) => Error::Driver(format!(
            "{error}\n  help: the driver runs CUDA {major}.{minor}, and loads no code from an NVRTC after {major}; \
             update the driver, or compile with an older NVRTC"
        )),
        _ => error,
    })
}

fn resident_clusters(gpu: &Gpu, plan: &Plan, function: sys::CUfunction) -> Result<u32> {
    const ACTION: &str = "asking for a kernel's occupancy";
    let mut count = 0;
    if plan.cluster == 1 {
        let (threads, shared) = (plan.threads as i32, plan.shared_bytes as usize);
        // SAFETY: the function is loaded.
        unsafe { sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, function, threads, shared) }
            .during(ACTION)?;
        return Ok(count as u32 * gpu.card.sm_count);
    }
    with_config(plan, plan.cluster * gpu.card.sm_count, null_mut(), false, |config| {
        // SAFETY: the function is loaded, and the configuration's attributes are alive.
        unsafe { sys::cuOccupancyMaxActiveClusters(&mut count, function, config) }.during(ACTION)
    })?;
    Ok(count as u32)
}

/// Lends out a launch configuration, which points at attributes on the stack.
pub(super) fn with_config<R>(
    plan: &Plan,
    blocks: u32,
    stream: sys::CUstream,
    starts_early: bool,
    borrow: impl FnOnce(&sys::CUlaunchConfig) -> R,
) -> R {
    // SAFETY: zero is the attribute to ignore, and its value is a union of plain data.
    let mut attributes: [sys::CUlaunchAttribute; 2] = unsafe { std::mem::zeroed() };
    let mut count = 0;
    if plan.cluster > 1 {
        let attribute = &mut attributes[count];
        attribute.id = AttributeId::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        attribute.value.clusterDim.x = plan.cluster;
        attribute.value.clusterDim.y = 1;
        attribute.value.clusterDim.z = 1;
        count += 1;
    }
    if starts_early {
        attributes[count].id = AttributeId::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attributes[count].value.programmaticStreamSerializationAllowed = 1;
        count += 1;
    }
    borrow(&sys::CUlaunchConfig {
        gridDimX: blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: plan.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: plan.shared_bytes,
        hStream: stream,
        attrs: attributes.as_mut_ptr(),
        numAttrs: count as u32,
    })
}
