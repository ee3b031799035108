//! Vectors that are chosen as the kernel runs, for views of global memory whose alignment cannot be proven.

use warploom_layout::generic::{Leaf, Mode};

use super::access::Run;
use super::address::Place;
use super::vector::MAX_VECTOR_BITS;
use super::{Index, Vectors, View};
use crate::ir::{DType, Facts, Input, Memory};
use crate::lang::Val;
use crate::trace::{self, Node, Region};

const VECTOR_BYTES: usize = MAX_VECTOR_BITS as usize / 8;

impl View {
    /// How many elements lie between the view's first and the next multiple of 16 bytes.
    #[track_caller]
    pub(crate) fn distance_to_alignment(&self) -> Val<usize> {
        let element_bytes = self.ty.bits() as usize / 8;
        crate::lang::require(element_bytes > 0, "elements of under a byte have no address");
        (VECTOR_BYTES - self.address_bits(&self.first_place())) % VECTOR_BYTES / element_bytes
    }

    /// The place's address, modulo 16.
    #[track_caller]
    fn address_bits(&self, Place { address, .. }: &Place) -> Val<usize> {
        let align_bytes = self.as_global().map_or(u64::MAX, |global| global.align_bytes.into());
        let base = match address.memory {
            Memory::Global(buffer) if align_bytes < VECTOR_BYTES as u64 => {
                let facts = Facts { min: 0, max: VECTOR_BYTES as i128 - i128::from(align_bytes), divisor: align_bytes };
                Val::from_node(trace::input(Input::AddressBits(buffer), DType::U64, facts))
            }
            _ => Val::from(0usize),
        };
        let offset = Val::<usize>::from_node(trace::with(|builder| builder.node(address.offset))) % VECTOR_BYTES;
        (base + offset * usize::from(address.unit_bytes) + address.displacement_bytes as usize % VECTOR_BYTES)
            % VECTOR_BYTES
    }

    /// The length of the vectors that are worth a test: what the layout allows, if that is more than is proven.
    pub(super) fn hoped_vector_len(&self) -> Option<usize> {
        let unit =
            self.unit_axis().filter(|_| self.vectors != Vectors::Proven && !self.is_padded() && self.ty.bits() >= 8)?;
        let along =
            self.layout.leaves().into_iter().filter(|leaf| leaf.stride.axis() == Some(unit) && !leaf.extent.is(1));
        let (runs, others): (Vec<&Mode<_>>, Vec<_>) = along.partition(|leaf| leaf.stride.value().is(1));
        let [run] = runs[..] else { return None };
        let grains = others.iter().map(|leaf| leaf.stride.value().divisor()).chain([run.extent.value().divisor()]);
        let widest = u64::from(MAX_VECTOR_BITS / self.ty.bits());
        Some(grains.fold(widest, crate::values::gcd) as usize).filter(|&len| len > self.vector_len(&self.layout))
    }

    /// Does `access` with runs of `hoped` elements if each of them is aligned and masked as one, and otherwise with those
    /// that are proven.
    #[track_caller]
    pub(super) fn with_tested_runs(&self, hoped: usize, mut access: impl FnMut(usize)) {
        if self.vectors == Vectors::Promised {
            return access(hoped);
        }
        let (unit, mut locator) = (self.unit_axis().unwrap_or(0), self.locator());
        let is_vector = |Run { mut step, .. }| {
            let first = locator.place(&step);
            step[unit] = step[unit] + Index::Constant(hoped as i64 - 1);
            let is_aligned = (self.address_bits(&first) % (hoped * self.ty.bits() as usize / 8)).eq(0);
            is_aligned & (self.is_inside(&step) | !first.guard)
        };
        let all: Node = self.runs(hoped).into_iter().map(is_vector).fold(Val::from(true), |all, one| all & one).node();
        let [then, otherwise] = [(true, hoped), (false, self.vector_len(&self.layout))].map(|(taken, len)| {
            let mut arm = Region::arm(all, taken);
            arm.append(|| access(len));
            arm
        });
        trace::emit_if(all, then, otherwise);
    }
}
