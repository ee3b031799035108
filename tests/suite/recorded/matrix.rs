//! Probes of `ldmatrix`, `stmatrix`, `mma.sync` and `wgmma`.

use warploom::__private::ir::{self, MatrixOp, Op, WgmmaA};
use warploom::__private::trace;
use warploom::DType;
use warploom::prelude::*;

use super::case::{self, Agreement, Case, elements, noise};
use super::raw::{self, INPUT, OUTPUT, RawGroup, SHARED, id, ids, word};

/// What a wgmma finds in shared memory. The input goes on with five rows of registers, then the two descriptors.
const IMAGE_BYTES: u32 = 48 << 10;
const DESCRIPTORS: u32 = IMAGE_BYTES + 5 * 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    K,
    Mn,
    Registers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wgmma {
    ty: [DType; 2],
    n: u32,
    major: [Major; 2],
    selector: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Move { stores: bool, count: usize, transpose: bool },
    Mma { ty: [DType; 2], k: u32 },
    Wgmma(Wgmma),
}

fn emit(op: MatrixOp) {
    trace::emit(Op::Matrix(op));
}

fn acc_type(operand: DType) -> DType {
    if operand.is_integer() { DType::I32 } else { DType::F32 }
}

impl Instruction {
    pub fn emit(self) {
        match self {
            Instruction::Move { stores, count, transpose } => {
                let group = RawGroup::new(32, 512);
                group.fill(512);
                let row = raw::at(SHARED, (group.thread * 13 + 5) % 32 * 16);
                if stores {
                    let values: Vec<_> = (0..count).map(|row| group.own_word(512, row as u32).node()).collect();
                    emit(MatrixOp::Store { values: ids(&values), row, transpose });
                    group.sync();
                    group.copy((SHARED, word(0)), (OUTPUT, word(0)), 512);
                } else {
                    let results = raw::results(count, DType::U32);
                    emit(MatrixOp::Load { results: ids(&results), row, transpose });
                    group.output(&results);
                }
            }
            Instruction::Mma { ty: [a_type, b_type], k } => {
                let (group, sum) = (RawGroup::new(32, 16), acc_type(a_type));
                let rows = |first: u32, count: u32| {
                    (first..first + count).map(|row| id(group.own_word(0, row))).collect::<ir::Operands>()
                };
                let (a, b) = (rows(0, k * a_type.bits() / 64), rows(4, k * a_type.bits() / 128));
                let c = [1.0, -2.0, 3.0, 4.0].map(|value| trace::constant(sum, sum.encode(value)));
                let d = raw::results(4, sum);
                emit(MatrixOp::Mma(Box::new(ir::Mma {
                    k,
                    a_type,
                    b_type,
                    a,
                    b,
                    c: ids(&c),
                    d: ids(&d),
                    sparsity: None,
                })));
                group.output(&d);
            }
            Instruction::Wgmma(wgmma) => wgmma.emit(),
        }
    }
}

impl Wgmma {
    /// The same product twice: once to overwrite the accumulator, and once to add to it.
    fn emit(self) {
        let group = RawGroup::new(128, IMAGE_BYTES);
        group.fill(IMAGE_BYTES);
        let base =
            Val::<u64>::from_node(trace::input(ir::Input::SharedBase, DType::U64, ir::Facts::of_type(DType::U32)))
                % (1 << 18)
                / 16;
        let [a, b] = [0, 8].map(|byte| id(raw::load::<u64>(INPUT, word(DESCRIPTORS + byte)) + base));
        let (fragment, sums) =
            (trace::declare(None, DType::U32, 5), trace::declare(None, acc_type(self.ty[0]), self.n / 2));
        (0..5).for_each(|row| fragment.write(row, group.own_word(IMAGE_BYTES, row).node()));
        let sparsity = self.selector.map(|selector| (fragment.register(4), selector));
        emit(MatrixOp::WgmmaFence);
        for accumulate in [false, true] {
            emit(MatrixOp::Wgmma(Box::new(ir::Wgmma {
                n: self.n,
                a_type: self.ty[0],
                b_type: self.ty[1],
                a: match self.major[0] {
                    Major::Registers => WgmmaA::Registers([0, 1, 2, 3].map(|index| fragment.register(index))),
                    _ => WgmmaA::Descriptor(a),
                },
                b,
                transpose_a: self.major[0] == Major::Mn,
                transpose_b: self.major[1] == Major::Mn,
                accumulator: (0..self.n / 2).map(|index| sums.register(index)).collect(),
                accumulate: id(Val::from(accumulate)),
                sparsity,
            })));
        }
        emit(MatrixOp::WgmmaCommit);
        emit(MatrixOp::WgmmaWait { pending: 0 });
        group.output(&(0..self.n / 2).map(|index| sums.read(index)).collect::<Vec<_>>());
    }

    fn case(self, swizzle_bytes: u32, rounds: bool) -> Case {
        let Wgmma { ty: [a, b], n, major: [a_major, b_major], selector } = self;
        let sparse = selector.map_or(String::new(), |selector| format!(".sp{selector}"));
        let name = format!("wgmma{sparse} {a}.{b} n{n} {a_major:?}.{b_major:?} swizzle {swizzle_bytes}");
        let mut input = operands(&name, IMAGE_BYTES as usize / 4 + 512, a, rounds);
        let codes: &[u32] = if a == DType::TF32 { &[4, 14] } else { &[4, 8, 9, 12, 13, 14] };
        let metadata =
            |random: u32| (0..32).step_by(4).map(|at| codes[(random >> at) as usize % codes.len()] << at).sum();
        input.extend(noise("metadata", 128).into_iter().map::<u32, _>(metadata));
        for (start, major, row_bytes) in
            [(1024, a_major, 32), (8192, b_major, if selector.is_some() { 64 } else { 32 })]
        {
            // A kernel steps along K by adding to the address, inside a swizzled row.
            let step = if major == Major::K { swizzle_bytes.saturating_sub(row_bytes) } else { 0 };
            let (leading, stride) = if swizzle_bytes == 0 { (272, 592) } else { (2048, 1024) };
            let mode = [0, 128, 64, 32].iter().position(|&bytes| bytes == swizzle_bytes).unwrap() as u32;
            input.extend([(start + step) >> 4 | leading << 12, stride >> 4 | mode << 30]);
        }
        product_case(name, Instruction::Wgmma(self), input, 64 * n as usize, a, rounds)
    }
}

/// Operands whose sums are exact in any order, unless `rounds`.
fn operands(seed: &str, words: usize, ty: DType, rounds: bool) -> Vec<u32> {
    match ty {
        _ if ty.is_integer() => noise(seed, words),
        _ if rounds => elements(seed, words, ty, |byte| (f64::from(byte) * 0.77).sin()),
        DType::TF32 => {
            let exact = elements(seed, words, ty, |byte| f64::from(byte % 3) + 1.0);
            exact.iter().zip(noise("ignored bits", words)).map(|(exact, junk)| exact | junk & 0x8000_1FFF).collect()
        }
        // Also small as the other 8-bit float.
        _ => elements(seed, words, ty, |byte| [-2.0, -1.5, -1.0, 0.0, 1.0, 1.5, 2.0][usize::from(byte % 7)]),
    }
}

fn product_case(name: String, instruction: Instruction, input: Vec<u32>, sums: usize, ty: DType, rounds: bool) -> Case {
    let agreement = match ty.bits() {
        _ if ty.is_integer() => Agreement::Bits,
        _ if !rounds => Agreement::ExactSums,
        8 => Agreement::Within(2f32.powi(-7)),
        _ => Agreement::Within(2f32.powi(-17)),
    };
    let name = if rounds { name + " rounding" } else { name };
    Case { name, instruction: case::Instruction::Matrix(instruction), input, output: vec![0; sums], agreement }
}

pub fn cases() -> Vec<Case> {
    use DType::{BF16, E4M3, E5M2, F16, I8, TF32, U8};
    use Major::{K, Mn, Registers};
    let mut cases = Vec::new();
    for (stores, count, transpose) in (0..12).map(|case| (case / 6 == 1, 1 << (case % 3), case / 3 % 2 == 1)) {
        let name =
            format!("{}matrix x{count}{}", if stores { "st" } else { "ld" }, if transpose { " trans" } else { "" });
        let instruction = case::Instruction::Matrix(Instruction::Move { stores, count, transpose });
        cases.push(Case {
            input: noise(&name, 256),
            name,
            instruction,
            output: vec![0; 128],
            agreement: Agreement::Bits,
        });
    }
    let types = [[F16; 2], [BF16; 2], [TF32; 2], [E4M3; 2], [E5M2; 2], [E4M3, E5M2], [I8; 2], [U8, I8]];
    for ty @ [a, b] in types {
        let rounds_too: &[bool] = if a == b && a.is_float() { &[false, true] } else { &[false] };
        let halves: &[u32] = if matches!(a, E4M3 | E5M2) { &[1] } else { &[1, 2] };
        for (k, &rounds) in halves.iter().flat_map(|half| rounds_too.iter().map(move |r| (256 / a.bits() / half, r))) {
            let name = format!("mma {a}.{b} k{k}");
            cases.push(product_case(
                name.clone(),
                Instruction::Mma { ty, k },
                operands(&name, 192, a, rounds),
                128,
                a,
                rounds,
            ));
        }
        let majors: &[[Major; 2]] = match a {
            BF16 => &[[K, K], [K, Mn], [Mn, K], [Mn, Mn], [Registers, K], [Registers, Mn]],
            F16 => &[[K, K], [Mn, Mn], [Registers, K]],
            _ if a == b => &[[K, K], [Registers, K]],
            _ => &[[K, K]],
        };
        for (&major, n) in majors.iter().zip([32, 256, 8, 136, 64, 24]) {
            let n = if a.is_integer() { 32 } else { n };
            cases.extend([0, 32, 64, 128].map(|swizzle| Wgmma { ty, n, major, selector: None }.case(swizzle, false)));
        }
        if rounds_too.len() == 2 {
            cases.push(Wgmma { ty, n: 32, major: [K, K], selector: None }.case(128, true));
        }
    }
    let sparse = [
        (BF16, [K, K], 0),
        (F16, [Registers, Mn], 1),
        (BF16, [Mn, Mn], 1),
        (TF32, [K, K], 1),
        (E4M3, [K, K], 0),
        (I8, [Registers, K], 0),
    ];
    for (ty, major, selector) in sparse {
        let wgmma = Wgmma { ty: [ty; 2], n: 32, major, selector: Some(selector) };
        cases.extend([0, 32, 64, 128].map(|swizzle| wgmma.case(swizzle, false)));
    }
    cases
}
