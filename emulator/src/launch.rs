//! What the runtime hands over for one launch: everything that the host has evaluated, and the memory.

use warploom_codegen::ir::ValueId;

/// One launch of a kernel.
#[derive(Debug, Default)]
pub struct Launch<'a> {
    /// Blocks in the grid.
    pub blocks: u64,
    /// The bits of the value of each `Parameter::Value`, zero-extended. Other entries are ignored.
    pub inputs: Vec<(ValueId, u64)>,
    /// One for each of the kernel's buffers, in order.
    pub buffers: Vec<View>,
    /// One for each of the kernel's tensor maps, in order.
    pub tensor_maps: Vec<TensorMapValues>,
    /// Global memory. Each counts as aligned to 256 bytes. Scratch has an allocation to itself.
    pub allocations: Vec<&'a mut [u8]>,
}

/// Where the elements of a buffer lie. Any other part of the allocation is out of range for that buffer.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// An index into [`Launch::allocations`].
    pub allocation: usize,
    /// Of the first element, from the start of the allocation.
    pub offset_bytes: u64,
    /// The size of each mode.
    pub extents: Vec<u64>,
    /// In elements.
    pub strides: Vec<u64>,
    /// Whether the previous kernel cannot be writing it, so that it may be read before the wait for that kernel.
    pub is_settled: bool,
}

/// The run-time fields of a tensor map, innermost mode first.
#[derive(Clone, Debug, Default)]
pub struct TensorMapValues {
    /// From the buffer's first element.
    pub offset_bytes: u64,
    /// The size of each mode, which may be zero.
    pub extents: Vec<u64>,
    /// Of every mode but the innermost.
    pub stride_bytes: Vec<u64>,
}
