//! `mma.sync`, with one shape and one order of elements on every target. A form that the hardware lacks is built from
//! those that it has.
//!
//! Lane `4 * g + t` holds rows `g` and `g + 8` of A, in alternate words, and column `g` of B. Its words of both cover the
//! same places along K, so it may reorder those as it likes, if it does so in both.

use super::matrix::words;
use super::{require_feature, shuffle};
use crate::Feature;
use crate::ir::{DType, MatrixOp, Mma, Op, Paired, Scalar, ValueId, acc_type};
use crate::lang::launch::own_thread;
use crate::lang::view::unpack_words;
use crate::lang::{Fragment, Val, require};
use crate::trace::{self, Node, ids};

/// Fails unless the tensor cores multiply `a` by `b` into `c`.
#[track_caller]
pub(super) fn require_product(instruction: &str, a: DType, b: DType, c: DType) {
    let exists = acc_type(a, b) == Some(c);
    require(exists, format_args!("{instruction} does not multiply {a} by {b} into {c}"));
}

/// `mma.sync` of shape m16 n8: adds `a * b` to the four elements of `accumulator`. The fragments' sizes give K, and they
/// list their elements in the order of `MmaAtom`'s values.
///
/// It multiplies f16, bf16, tf32, or e4m3 and e5m2, into f32, and i8 and u8 into i32. Every target takes them all: a type
/// that its tensor cores lack is converted exactly, which is slower.
#[track_caller]
pub fn mma_sync<A, B, C>(accumulator: &Fragment<C>, a: &Fragment<A>, b: &Fragment<B>) {
    let _call = trace::enter();
    let types = [a.dtype(), b.dtype()];
    require_product("mma.sync", types[0], types[1], accumulator.dtype());
    let (a, b, c) = (words(a), words(b), accumulator.nodes());
    let fits = c.len() == 4 && matches!((a.len(), b.len()), (4, 2) | (2, 1));
    require(fits, "mma.sync takes 4 registers of A and 2 of B, or half as many, and 4 of C");
    accumulator.view.store(&multiply(types, &a, &b, c));
}

/// `mma.sp` of shape m16 n8 k32: [`mma_sync`] for an A of f16 or bf16 that keeps two of each four along K.
///
/// `a` holds the kept elements, as for a K of 16. In each four lanes, the pair that `selector` names gives `metadata`: the
/// first lane for the first 16 columns, its lower half for the upper row. Each four bits, from the lowest, give the places
/// of two elements, the lower place in the lower bits.
#[track_caller]
pub fn mma_sparse<T>(
    accumulator: &Fragment<f32>,
    a: &Fragment<T>,
    (metadata, selector): (Val<u32>, u32),
    b: &Fragment<T>,
) {
    let _call = trace::enter();
    require_feature(Feature::SparseMma, "mma.sp");
    let ty = a.dtype();
    require(matches!(ty, DType::F16 | DType::BF16), format_args!("mma.sp takes f16 or bf16, not {ty}"));
    let (a, b, c) = (words(a), words(b), accumulator.nodes());
    let fits = [a.len(), b.len(), c.len()] == [4; 3] && selector < 2;
    require(fits, "mma.sp takes 4 registers each of A, B and C, and a selector of 0 or 1");
    accumulator.view.store(&instruction([ty; 2], &a, &b, &c, Some((metadata.node().id(), selector))));
}

#[track_caller]
fn multiply(types: [DType; 2], a: &[Node], b: &[Node], c: Vec<Node>) -> Vec<Node> {
    let has = |feature| trace::arch().has(feature);
    let steps = a.chunks(2).zip(b.iter().copied());
    match types[0] {
        // The instruction's short form is newer than the oldest compilers.
        DType::E4M3 | DType::E5M2 if !has(Feature::Fp8Mma) || b.len() == 1 => steps.fold(c, |c, (a, b)| {
            let [top, bottom] = [a[0], a[1]].map(|word| fp8_as_f16(types[0], word));
            multiply([DType::F16; 2], &[top[0], bottom[0], top[1], bottom[1]], &fp8_as_f16(types[1], b), c)
        }),
        DType::F16 if !has(Feature::WideMma) => steps.fold(c, |c, (a, b)| instruction(types, a, &[b], &c, None)),
        DType::I8 | DType::U8 if !has(Feature::WideMma) => steps.fold(c, |c, (a, b)| {
            a.iter().zip(c.chunks(2)).flat_map(|(&a, c)| instruction(types, &[a], &[b], c, None)).collect()
        }),
        DType::BF16 if !has(Feature::Bf16Mma) => on_cuda_cores(types[0], a, b, c),
        DType::TF32 if !has(Feature::Tf32Mma) => on_cuda_cores(types[0], a, b, c),
        _ => instruction(types, a, b, &c, None),
    }
}

#[track_caller]
fn instruction(
    [a_type, b_type]: [DType; 2],
    a: &[Node],
    b: &[Node],
    c: &[Node],
    sparsity: Option<(ValueId, u32)>,
) -> Vec<Node> {
    let d: Vec<_> = c.iter().map(|sum| trace::result(sum.ty())).collect();
    let k = b.len() as u32 * 128 / a_type.bits();
    let mma = Mma { k, a_type, b_type, a: ids(a), b: ids(b), c: ids(c), d: ids(&d), sparsity };
    trace::emit(Op::Matrix(MatrixOp::Mma(Box::new(mma))));
    d
}

/// The product of a type whose range f16 cannot hold. A lane takes the words of each of four others in turn, in a loop,
/// which keeps the code of a whole tile's product small.
#[track_caller]
fn on_cuda_cores(ty: DType, a: &[Node], b: &[Node], c: Vec<Node>) -> Vec<Node> {
    let (lane, acc) = (own_thread().cast::<u32>() % 32u32, trace::declare(Some("acc"), DType::F32, 4));
    (0..).zip(c).for_each(|(index, sum)| acc.write(index, sum));
    trace::count(trace::label(), [0u32, 4, 1].map(|bound| Val::from(bound).node()), |iteration| {
        let elements = |word: Node, group: Val<u32>| {
            let word = shuffle(Val::<u32>::from_node(word), group * 4u32 + Val::<u32>::from_node(iteration)).node();
            unpack_words(ty, &[word]).into_iter().map(|it| trace::pure(Scalar::Cast, DType::F32, &[it])).collect()
        };
        for (a, &b) in a.chunks(2).zip(b) {
            let rows: [Vec<Node>; 2] = [a[0], a[1]].map(|word| elements(word, lane / 4u32));
            let columns = [0u32, 1].map(|column| elements(b, lane % 4u32 * 2u32 + column));
            for index in 0..4 {
                let terms = rows[index as usize / 2].iter().zip(&columns[index as usize % 2]);
                let add = |sum, (&a, &b)| trace::pure(Scalar::MulAdd, DType::F32, &[a, b, sum]);
                acc.write(index, terms.fold(acc.read(index), add));
            }
        }
    });
    (0..4).map(|index| acc.read(index)).collect()
}

/// The even bytes of a word of fp8, and its odd bytes, each as a pair of f16.
#[track_caller]
fn fp8_as_f16(ty: DType, word: Node) -> [Node; 2] {
    let both = |half: u32| half * 0x1_0001;
    let word = Val::<u32>::from_node(word);
    [word << 8u32, word].map(|high| {
        if ty == DType::E5M2 {
            return (high & both(0xff00)).node();
        }
        // In an f16's fields an e4m3 is 2⁻⁸ of its value, subnormals included. Only its NaN carries into the top bit of
        // the exponent, which makes it a NaN here too.
        let magnitude = (high & both(0x7f00)) >> 1u32;
        let scaled = (high & both(0x8000)) | magnitude | ((magnitude + both(0x80)) & both(0x4000));
        let factor = Val::from(both(DType::F16.encode(256.0) as u32));
        trace::pure(Scalar::Paired(Paired::Mul, DType::F16), DType::U32, &[scaled.node(), factor.node()])
    })
}
