//! Addresses, as C++ pointers or as the 32-bit shared addresses that PTX takes.
//!
//! The displacement is added last, and to a pointer rather than to an offset that might wrap, so that the compiler
//! can put it in the instruction and share the rest among neighbouring accesses.

use super::helper::Effect;
use super::{Expr, Printer, types};
use crate::ir::{Address, DType, Def, Memory, Scalar};

/// The type that a pointer to memory of such elements points to.
pub fn pointee(element: DType) -> DType {
    if element.bits() < 8 { DType::U8 } else { types::stored(element) }
}

/// `base + index + displacement`, counted in `ty`s.
struct Pointer {
    base: Expr,
    index: Option<Expr>,
    displacement: u64,
    ty: DType,
}

impl Pointer {
    fn sum(self) -> Expr {
        let indexed = self.index.into_iter().fold(self.base, |base, index| base.binary("+", index));
        indexed.unless_neutral("+", self.displacement, 0)
    }
}

impl Printer<'_> {
    fn is_read_only(&self, memory: Memory) -> bool {
        matches!(memory, Memory::Global(buffer) if !self.kernel[buffer].writable)
    }

    /// How an `asm` that loads from `memory` must be ordered.
    pub(super) fn effect_of_load(&self, memory: Memory) -> Effect {
        if self.is_read_only(memory) { Effect::Ordered } else { Effect::Memory }
    }

    fn pointer_type(&self, memory: Memory, pointee: &str) -> String {
        format!("{}{pointee}*", if self.is_read_only(memory) { "const " } else { "" })
    }

    fn pointer_parts(&self, address: &Address) -> Pointer {
        let (name, element) = match address.memory {
            Memory::Global(buffer) => (&self.signature.buffers[buffer.index()], self.kernel[buffer].ty),
            Memory::Shared(piece) => (&self.signature.shared_pointers[piece.index()], self.kernel[piece].ty),
        };
        let (mut base, mut ty) = (Expr::atom(name), pointee(element));
        if let Some(rank) = address.block_rank {
            let mapped = self.helpers.ptx("pointer_in_block").returns(DType::U64, 1).pointer("local", base);
            let mapped = mapped.input("rank", DType::U32, self.bare(rank));
            base = mapped.call(Effect::Pure, "mapa.u64 $result, $local, $rank;");
            base = base.cast_to(&self.pointer_type(address.memory, types::name(ty)));
        }
        let (unit, constant) = (u64::from(address.unit_bytes), self.constant(address.offset));
        let displacement = address.displacement_bytes.wrapping_add(constant.unwrap_or(0).wrapping_mul(unit));
        let mut size = u64::from(ty.bits() / 8);
        if !displacement.is_multiple_of(size) || constant.is_none() && !unit.is_multiple_of(size) {
            (base, ty, size) = (base.cast_to(&self.pointer_type(address.memory, "u8")), DType::U8, 1);
        }
        let index = constant.is_none().then(|| {
            let scale = unit / size;
            let may_wrap = self.kernel[address.offset].facts.max * i128::from(scale) > u32::MAX.into();
            let is_global = matches!(address.memory, Memory::Global(_));
            let wide = scale > 1 && may_wrap && is_global;
            let offset = if wide { self.exactly(address.offset, DType::U64) } else { self.value(address.offset) };
            offset.unless_neutral("*", scale, 1)
        });
        Pointer { base, index, displacement: displacement / size, ty }
    }

    /// A pointer of no particular type.
    pub(super) fn pointer(&self, address: &Address) -> Expr {
        self.pointer_parts(address).sum()
    }

    /// The place that holds `len` values of type `ty`.
    pub(super) fn place(&self, address: &Address, ty: DType, len: usize) -> Expr {
        match self.pointer_parts(address) {
            pointer if len > 1 || pointer.ty != types::stored(ty) => {
                pointer.sum().cast_to(&self.pointer_type(address.memory, &types::vector(ty, len))).prefix("*")
            }
            Pointer { base, index: None, displacement, .. } => base.subscript(displacement),
            Pointer { base, index: Some(index), displacement: 0, .. } => base.subscript(index),
            Pointer { base, index: Some(index), displacement, .. } => base.binary("+", index).subscript(displacement),
        }
    }

    /// An address in this block's shared memory or, with a rank, in the cluster's.
    pub(super) fn shared_address(&self, address: &Address) -> Expr {
        let Memory::Shared(piece) = address.memory else { unreachable!("the instruction takes shared memory") };
        let mut local = Expr::atom(&self.signature.shared_addresses[piece.index()]);
        let (unit, constant) = (u64::from(address.unit_bytes), self.constant(address.offset));
        if constant.is_none() {
            let (offset, factor) = match &self.kernel[address.offset].def {
                Def::Pure(Scalar::Mul, operands) if self.plan.is_inlined(address.offset) => {
                    let factor = self.constant(operands[1]).filter(|&factor| factor < 1 << 20);
                    factor.map_or((address.offset, 1), |factor| (operands[0], factor))
                }
                _ => (address.offset, 1),
            };
            local = local.binary("+", self.exactly(offset, DType::U32).unless_neutral("*", factor * unit, 1));
        }
        let displacement = address.displacement_bytes.wrapping_add(constant.unwrap_or(0).wrapping_mul(unit));
        let local = local.unless_neutral("+", displacement & u64::from(u32::MAX), 0);
        let Some(rank) = address.block_rank else { return local };
        let mapped = self.helpers.ptx("address_in_block").returns(DType::U32, 1).input("local", DType::U32, local);
        let mapped = mapped.input("rank", DType::U32, self.bare(rank));
        mapped.call(Effect::Pure, "mapa.shared::cluster.u32 $result, $local, $rank;")
    }
}

/// The state space of an address, as PTX names it.
pub fn space(address: &Address) -> &'static str {
    match address.memory {
        Memory::Global(_) => "global",
        Memory::Shared(_) if address.block_rank.is_some() => "shared::cluster",
        Memory::Shared(_) => "shared",
    }
}
