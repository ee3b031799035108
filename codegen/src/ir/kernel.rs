//! A specialised kernel: its body, the storage it names, and the launch it asks for.

use warploom_layout::{SwizzledLayout, idx2crd};

use super::{Activity, Block, BufferId, DType, Failure, FailureId, Note, Site, TensorMapId, Value, ValueId};
use crate::Arch;

#[derive(Clone, Debug)]
pub struct Kernel {
    /// The Rust function's name.
    pub name: &'static str,
    pub arch: Arch,
    pub values: Vec<Value>,
    pub registers: Vec<Registers>,
    /// The tensor arguments in the order of declaration, then scratch.
    pub buffers: Vec<Buffer>,
    /// The run-time scalars in the order of declaration, used or not.
    pub scalars: Vec<ValueId>,
    pub shared: Vec<Shared>,
    pub tensor_maps: Vec<TensorMap>,
    pub sites: Vec<Site>,
    pub failures: Vec<Failure>,
    /// For a tile program, its plan.
    pub notes: Vec<Note>,
    /// For a kernel that is being profiled, what its marks stand for.
    pub activities: Vec<Activity>,
    /// The parameters of the device function, in order: only what its body uses.
    pub parameters: Vec<Parameter>,
    pub launch: Launch,
    pub body: Block,
}

/// Mutable state of one thread: a variable, or an array with constant indices.
#[derive(Clone, Debug)]
pub struct Registers {
    pub name: Option<&'static str>,
    /// The name of what they are a part of, such as a pipeline. The generated source puts it before theirs.
    pub owner: Option<&'static str>,
    pub ty: DType,
    pub len: u32,
}

/// A piece of global memory.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: &'static str,
    pub ty: DType,
    pub writable: bool,
    pub source: BufferSource,
}

#[derive(Clone, Debug)]
pub enum BufferSource {
    /// The address is that of the argument's first element.
    Argument(TensorFacts),
    /// Supplied by the runtime for one launch, aligned to 256 bytes. The host evaluates `elements`.
    Scratch { elements: ValueId, contents: ScratchContents },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScratchContents {
    Unwritten,
    /// Zeroed before each launch.
    Zeros,
    /// Zero before each launch, and again after it.
    Counters,
}

/// All that a kernel is specialised on for one tensor argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorFacts {
    pub rank: u8,
    /// The mode whose stride is 1.
    pub unit_mode: Option<u8>,
    /// A power of two, at most 16, that divides the address and the other modes' strides in bytes.
    /// It is 0 if a stride of a sub-byte tensor is no whole number of bytes.
    pub align_bytes: u8,
    /// The same for the bytes that the unit mode spans.
    pub extent_align_bytes: u8,
    /// Whether an extent, a stride or an offset, in elements, reaches 2³¹. None may reach 2⁴⁸.
    pub wide: bool,
}

/// A piece of the block's shared memory. Pieces overlap where the kernel reuses memory.
#[derive(Clone, Debug)]
pub struct Shared {
    pub name: Option<&'static str>,
    /// As [`Registers::owner`].
    pub owner: Option<&'static str>,
    pub ty: DType,
    pub layout: SwizzledLayout,
    /// From [`super::Input::SharedBase`].
    pub offset_bytes: u32,
    pub bytes: u32,
    /// Whether it is an array of mbarriers.
    pub holds_barriers: bool,
}

impl Shared {
    /// The coordinate of the element stored at this byte of the piece, such as `(3,17)`, for reports.
    pub fn coordinate_at(&self, byte: u32) -> String {
        let offset = i64::from(byte * 8 / self.ty.bits());
        let index = self.layout.offsets().ok().and_then(|mut offsets| offsets.position(|other| other == offset));
        let extents: Vec<_> = self.layout.layout().modes().map(|mode| mode.size()).collect();
        match index.map(|index| (index, idx2crd(index, &extents[..]))) {
            Some((index, _)) if extents.len() == 1 => index.to_string(),
            Some((_, Ok(coordinate))) => coordinate.to_string(),
            _ => format!("padding at byte {byte}"),
        }
    }
}

/// A tiled TMA descriptor, which the host evaluates and encodes at launch. Its modes run innermost first.
///
/// An extent may be zero, which the hardware cannot encode: loads must then give zeros, and stores do nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub buffer: BufferId,
    /// At least a byte wide.
    pub ty: DType,
    /// From the buffer's address.
    pub offset_bytes: ValueId,
    pub extents: Vec<ValueId>,
    /// Of every mode but the innermost, which is dense.
    pub stride_bytes: Vec<ValueId>,
    pub box_extents: Vec<u32>,
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
    pub is_stored_to: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parameter {
    /// A pointer.
    Buffer(BufferId),
    /// An [`super::Input`] from the host, passed as this type: its own, or `U32` for a `U64` known to fit.
    /// A type of under 8 bits is passed in a byte.
    Value(ValueId, DType),
    /// 128 bytes, aligned to 64, passed by value.
    TensorMap(TensorMapId),
    /// A pointer to the host-mapped `u32` in which a failed check stores its [`FailureId`] plus one.
    FailureWord,
}

/// The host evaluates the values here at each launch; they depend on inputs from the host alone.
#[derive(Clone, Debug)]
pub struct Launch {
    /// A multiple of `cluster`. Zero means that there is nothing to launch.
    pub blocks: ValueId,
    pub threads: u32,
    /// Blocks in a cluster.
    pub cluster: u32,
    pub shared_bytes: u32,
    /// The second argument of `__launch_bounds__`.
    pub min_blocks_per_sm: Option<u32>,
    /// Whether the kernel may start before the stream's previous one ends (programmatic dependent launch).
    pub starts_early: bool,
    /// Conditions on the arguments; a launch for which one is false is refused.
    pub requirements: Vec<(ValueId, FailureId)>,
}
