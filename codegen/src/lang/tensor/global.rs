//! Tensors in global memory: a kernel's arguments and its scratch.

use warploom_layout::generic::{Leaf, Tree};
use warploom_layout::{Element, Gmem};

use super::coordinate::integers;
use super::{Coordinate, InOut, Tensor, sealed};
use crate::ir::{Buffer, BufferId, BufferSource, DType, Facts, Input, ScratchContents, TensorFacts};
use crate::lang::launch::from_host;
use crate::lang::view::{Global, Index, Position, View};
use crate::trace;

const SCRATCH_ALIGN_BYTES: u32 = 256;
/// What scratch is called until a `let` names it.
pub(super) const UNNAMED: &str = "scratch";

fn add_buffer(buffer: Buffer) -> BufferId {
    trace::with(|builder| {
        builder.kernel.buffers.push(buffer);
        BufferId(builder.kernel.buffers.len() as u32 - 1)
    })
}

impl<T: Element, A: sealed::Rights> Tensor<T, Gmem, A> {
    /// Declares the kernel's next tensor argument.
    #[doc(hidden)]
    pub fn parameter(name: &'static str, facts: TensorFacts) -> Self {
        let source = BufferSource::Argument(facts);
        let buffer = add_buffer(Buffer { name, ty: T::DTYPE, writable: A::WRITES, source });
        let input = |input, align_bytes: u8| {
            let align_bits = 8 * u64::from(align_bytes).max(1);
            let divisor =
                if align_bytes == 0 { 1 } else { align_bits / crate::values::gcd(align_bits, T::DTYPE.bits().into()) };
            let max = (if facts.wide { 1 << 48 } else { 1 << 31 }) - i128::from(divisor);
            Index::Device(trace::input(input, DType::U64, Facts { min: 0, max, divisor }))
        };
        let (extents, strides): (Position, Position) = (0..facts.rank)
            .map(|mode| match facts.unit_mode == Some(mode) {
                true => (input(Input::Dim(buffer, mode), facts.extent_align_bytes), Index::Constant(1)),
                false => (input(Input::Dim(buffer, mode), 0), input(Input::Stride(buffer, mode), facts.align_bytes)),
            })
            .unzip();
        let (gathers, align_bytes) = (vec![None; extents.len()], facts.align_bytes.max(1).into());
        let root = Global { buffer, strides, gathers, paddings: Vec::new(), align_bytes, wide: facts.wide };
        Tensor::new(View::global(root, T::DTYPE, extents))
    }
}

/// A row-major tensor in global memory that all blocks share for this launch, with nothing written in it.
/// The host must be able to compute its shape from the arguments.
#[track_caller]
pub fn scratch<T: Element>(shape: impl Coordinate) -> InOut<T> {
    allocate(&integers(shape), ScratchContents::Unwritten)
}

/// [`scratch`] that is zero when the kernel starts.
#[track_caller]
pub fn zeroed_scratch<T: Element>(shape: impl Coordinate) -> InOut<T> {
    allocate(&integers(shape), ScratchContents::Zeros)
}

/// [`zeroed_scratch`] that the kernel must leave zero, which the emulator checks. A launch then costs no fill, and
/// can overlap the kernel before it.
#[track_caller]
pub fn counter_scratch(shape: impl Coordinate) -> InOut<u32> {
    allocate(&integers(shape), ScratchContents::Counters)
}

#[track_caller]
fn allocate<T: Element>(shape: &Tree<Index>, contents: ScratchContents) -> InOut<T> {
    let _call = trace::enter();
    let extents: Position = shape.leaves().into_iter().copied().collect();
    let mut strides = extents.clone();
    let mut elements = Index::Constant(1);
    for (stride, &extent) in strides.iter_mut().zip(&extents).rev() {
        *stride = elements;
        // Saturating makes a size that would wrap one that cannot be allocated.
        let fits = extent.val().le(usize::MAX / elements.val().max(1));
        let can_wrap = elements.range().1.checked_mul(extent.range().1).is_none();
        elements = elements * extent;
        if can_wrap {
            crate::lang::require(fits, "the scratch tensor is too large");
        }
    }
    let source = BufferSource::Scratch { elements: from_host(elements.val(), "the shape of scratch"), contents };
    let buffer = add_buffer(Buffer { name: UNNAMED, ty: T::DTYPE, writable: true, source });
    let (gathers, wide) = (vec![None; extents.len()], elements.range().1 >= 1 << 31);
    let root = Global { buffer, strides, gathers, paddings: Vec::new(), align_bytes: SCRATCH_ALIGN_BYTES, wide };
    Tensor::new(View::global(root, T::DTYPE, extents))
}
