//! Encodes TMA descriptors.

use cudarc::driver::sys::{
    self, CUtensorMapDataType as DataType, CUtensorMapL2promotion as Promotion, CUtensorMapSwizzle as Swizzle,
};
use warploom_layout::DType;

use super::Gpu;
use crate::Result;
use crate::driver::describe;
use crate::plan::TensorMap;

const MAX_RANK: usize = 5;
const LINE_BYTES: u64 = 128;
/// Fetching two lines at a miss speeds up the reading of a tensor larger than this, and delays the start of a smaller one.
const STREAMED_BYTES: u64 = 16 << 20;
/// A ring has all of so short a row in flight at once, and asking for its lines twice costs 5% of memory's speed.
const SHORT_ROW_BYTES: u64 = 512;

pub(super) fn encode(gpu: &Gpu, map: &TensorMap, buffer_address: u64, values: &[u64]) -> Result<sys::CUtensorMap> {
    let mut address = buffer_address.wrapping_add(values[map.offset_bytes]);
    let (mut extents, mut strides) = ([1; MAX_RANK], [16; MAX_RANK]);
    if map.extents.iter().any(|&extent| values[extent] == 0) {
        // The hardware has no empty tensor, so one element that does no harm stands in.
        address = gpu.void(map.is_stored_to)?;
    } else {
        extents.iter_mut().zip(&map.extents).for_each(|(extent, &slot)| *extent = values[slot]);
        strides.iter_mut().zip(&map.stride_bytes).for_each(|(stride, &slot)| *stride = values[slot]);
    }
    let swizzle = match map.swizzle_bytes {
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        _ => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    let (mut encoded, rank, steps) = (sys::CUtensorMap { opaque: [0; 16] }, map.extents.len(), [1; MAX_RANK]);
    let promotion = promotion(map.dtype, &extents[..rank], &strides);
    // SAFETY: each array has at least `rank` entries, and the driver only writes the descriptor.
    let status = unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut encoded,
            data_type(map.dtype),
            rank as u32,
            address as *mut _,
            extents.as_ptr(),
            strides.as_ptr(),
            map.box_extents.as_ptr(),
            steps.as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            promotion,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    status.result().map(|()| encoded).map_err(|error| {
        let (extents, strides, boxes) = (&extents[..rank], &strides[..rank - 1], &map.box_extents);
        let what = format!("at {address:#x}, extents {extents:?}, strides of {strides:?} bytes, box {boxes:?}");
        describe(error, &format!("encoding a tensor map of {} {what}", map.dtype))
    })
}

/// How much L2 fetches at a miss. The `strides` are in bytes, of every mode but the innermost.
fn promotion(dtype: DType, extents: &[u64], strides: &[u64]) -> Promotion {
    let is_large =
        extents[1..].iter().zip(strides).any(|(extent, &stride)| extent.saturating_mul(stride) > STREAMED_BYTES);
    // Rows that straddle lines ask for two already, and doubling those costs up to a sixth of a product's speed.
    let has_whole_lines = strides.iter().all(|stride| stride.is_multiple_of(LINE_BYTES));
    match is_large && has_whole_lines && extents[0].saturating_mul(u64::from(dtype.bits() / 8)) > SHORT_ROW_BYTES {
        true => Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        false => Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    }
}

/// Reductions need the true type; for the rest only the width matters.
fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::F16 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        DType::BF16 => DataType::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        DType::F32 | DType::TF32 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        DType::F64 => DataType::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        DType::U16 | DType::I16 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        DType::U32 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        DType::I32 => DataType::CU_TENSOR_MAP_DATA_TYPE_INT32,
        DType::U64 => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        DType::I64 => DataType::CU_TENSOR_MAP_DATA_TYPE_INT64,
        _ => DataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_aligned_rows_of_a_large_tensor_fetch_two_lines() {
        let fetches_two = |extents: &[u64], strides: &[u64]| {
            promotion(DType::BF16, extents, strides) == Promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B
        };
        assert!(fetches_two(&[4096, 14336], &[8192]));
        assert!(!fetches_two(&[1024, 1024], &[2048]));
        assert!(!fetches_two(&[4104, 14336], &[8208]));
        // The heads of a paged cache.
        assert!(!fetches_two(&[128, 8, 16, 16384], &[256, 2048, 32768]));
    }
}
