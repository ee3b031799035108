//! Casts between every two element types.

use warploom::layout::DType;
use warploom_codegen::ir::Scalar;
use warploom_codegen::trace;

use super::differential::{Bound, Case, Table};
use super::edges::conversion_edges;

/// A number rounded once. An integer keeps its 52 leading bits, and a trace of the rest so that it is no false tie.
fn converted(from: DType, to: DType, raw: u64) -> u64 {
    let spare = 64 - from.bits();
    let whole = if from.is_signed() { i128::from((raw << spare) as i64 >> spare) } else { raw.into() };
    match to {
        _ if from == to => raw,
        _ if from.is_float() => to.encode(from.decode(raw)),
        DType::F64 => (whole as f64).to_bits(),
        _ if to.is_float() => {
            let lost = 1_i128 << (128 - whole.unsigned_abs().leading_zeros()).saturating_sub(52);
            to.encode((whole / lost * 2 + (whole % lost).signum()) as f64 * lost as f64 / 2.0)
        }
        _ => whole as u64 & (u64::MAX >> (64 - to.bits())),
    }
}

fn casts_from(from: DType) -> Vec<Case> {
    let values = conversion_edges(from);
    let case = |text, result, expected: &dyn Fn(u64) -> u64, traced| {
        let rows = values.iter().map(|&raw| ([raw, 0, 0], expected(raw))).collect();
        Case { text, operands: vec![from], result, bound: Bound::Exact, rows, traced }
    };
    let mut cases = Vec::new();
    for &to in DType::ALL.iter().filter(|&&to| to != DType::Bool) {
        let cast = move |operands: &[_]| trace::pure(Scalar::Cast, to, operands);
        cases.push(case(format!("a as {to}"), to, &|raw| converted(from, to, raw), Box::new(cast)));
    }
    for to in [DType::F16, DType::BF16, DType::E4M3, DType::E5M2].into_iter().filter(|_| from == DType::F32) {
        // The bits of a NaN are open, so only numbers are packed. The other half holds 1.5.
        let (packed, other) = (if to.bits() == 16 { DType::U32 } else { DType::U16 }, from.encode(1.5));
        let pack = move |operands: &[_]| {
            trace::pure(Scalar::CastPair(to), packed, &[operands[0], trace::constant(from, other)])
        };
        let expected = |raw| converted(from, to, raw) | to.encode(1.5) << to.bits();
        let mut pair = case(format!("(a, 1.5) as {to}x2"), packed, &expected, Box::new(pack));
        pair.rows.retain(|([raw, ..], _)| !from.decode(*raw).is_nan());
        cases.push(pair);
    }
    cases
}

#[test]
fn every_cast_rounds_once() {
    DType::ALL.iter().for_each(|&from| Table(casts_from, from).check());
}

#[test]
fn host_only_every_cast_compiles() {
    DType::ALL.iter().for_each(|&from| Table(casts_from, from).compile());
}
