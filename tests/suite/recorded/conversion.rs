//! Probes of the conversions between element types, at ties, at the ends of each range and on random bits.

use warploom::__private::ir::Scalar;
use warploom::__private::trace::{self, Node};
use warploom::DType;

use super::case::{self, Agreement, Case, noise};
use super::raw::{self, INPUT, OUTPUT, RawGroup};

const VALUES: u32 = 1024;

const TARGETS: [DType; 16] = {
    use DType::*;
    [F64, F32, TF32, F16, BF16, E4M3, E5M2, E2M1, E2M3, E3M2, E8M0, I8, U8, I32, U32, I64]
};

/// Casts values of one type to each of [`TARGETS`], or `f32`s in pairs to one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    From(DType),
    Pairs(DType),
}

fn unsigned(bits: u32) -> DType {
    format!("u{bits}").parse().unwrap()
}

fn widened(value: Node) -> Node {
    trace::pure(Scalar::Cast, DType::U64, &[trace::pure(Scalar::Bitcast, unsigned(value.ty().bits()), &[value])])
}

impl Instruction {
    pub fn emit(self) {
        let byte = RawGroup::new(VALUES, 16).thread * 8;
        let load = |byte, ty: DType| {
            let bits = trace::pure(Scalar::Cast, unsigned(ty.bits()), &[raw::load::<u64>(INPUT, byte).node()]);
            trace::pure(Scalar::Bitcast, ty, &[bits])
        };
        let results = match self {
            Instruction::From(from) => {
                let value = load(byte, from);
                TARGETS.map(|to| trace::pure(Scalar::Cast, to, &[value])).to_vec()
            }
            Instruction::Pairs(to) => {
                let pair = [byte, byte ^ 8].map(|byte| load(byte, DType::F32));
                let packed = trace::pure(Scalar::CastPair(to), unsigned(2 * to.bits()), &pair);
                vec![trace::pure(Scalar::Cast, DType::U64, &[packed])]
            }
        };
        for (result, row) in results.into_iter().zip(0..) {
            raw::store(OUTPUT, byte + row * VALUES * 8, &[widened(result)]);
        }
    }

    /// The type of each row of the output.
    pub fn targets(self) -> &'static [DType] {
        match self {
            Instruction::From(_) => &TARGETS,
            Instruction::Pairs(_) => &[DType::U64],
        }
    }
}

fn input(ty: DType, with_nans: bool) -> Vec<u32> {
    let edges = [0.0, -0.0, f64::INFINITY, -f64::INFINITY, f64::NAN, 448.0, 464.0, 57344.0, 65520.0, 2147483648.0];
    let random = noise(ty.name(), 2 * VALUES as usize);
    let values = random.as_chunks().0.iter().enumerate().map(|(index, &[low, high])| match index % 3 {
        _ if index < edges.len() => ty.encode(edges[index]),
        0 => (u64::from(high) << 32 | u64::from(low)) >> (64 - ty.bits()),
        // Few significant bits, so that many lie halfway between two values of a narrower type.
        _ => ty.encode(f64::from(low as i32 >> (19 + high % 11)) * 2f64.powi((high >> 8) as i32 % 48 - 32)),
    });
    let values = values.map(|bits| if with_nans || !ty.decode(bits).is_nan() { bits } else { 0 });
    values.flat_map(|bits| [bits as u32, (bits >> 32) as u32]).collect()
}

pub fn cases() -> Vec<Case> {
    use DType::{BF16, E4M3, E5M2, F16, F32, F64, I32, U64};
    let singles = [F64, F32, F16, BF16, E4M3, E5M2, I32, U64]
        .map(|ty| (format!("cvt from {ty}"), Instruction::From(ty), input(ty, true)));
    let pairs =
        [F16, BF16, E4M3, E5M2].map(|ty| (format!("cvt pairs to {ty}"), Instruction::Pairs(ty), input(F32, false)));
    let case = |(name, instruction, input): (String, Instruction, _)| Case {
        name,
        instruction: case::Instruction::Conversion(instruction),
        input,
        output: vec![0; instruction.targets().len() * VALUES as usize * 2],
        agreement: Agreement::Values(instruction.targets()),
    };
    singles.into_iter().chain(pairs).map(case).collect()
}
