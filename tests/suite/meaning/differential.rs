//! Runs one expression three ways, over every combination of its operands' edge values.

use warploom::layout::{DType, Element};
use warploom::prelude::*;
use warploom_codegen::trace::{self, Node};

use super::{ARCHES, device, from_word, to_word};

/// Operands beyond a case's own are zero.
pub type Operands = [u64; 3];

pub type Traced = dyn Fn(&[Node]) -> Node;

/// How far a result may be from plain Rust's. All NaNs are alike.
#[derive(Clone, Copy)]
pub enum Bound {
    Exact,
    /// Representable values between the two.
    Ulps(u64),
    /// The error may reach `relative * |expected| + absolute`.
    Within {
        relative: f64,
        absolute: f64,
    },
}

pub struct Case {
    pub text: String,
    pub operands: Vec<DType>,
    pub result: DType,
    pub bound: Bound,
    /// The operands to try, each with plain Rust's result.
    pub rows: Vec<(Operands, u64)>,
    pub traced: Box<Traced>,
}

/// Builds a [`Case`] from a closure's text: `|a: T, ..| body`, then optionally `, plain: other body` where Rust
/// spells it differently, `, if condition` where Rust would panic, and `, within bound`.
macro_rules! case {
    (|$($name:ident: $ty:ty),*| $body:expr $(, plain: $plain:expr)? $(, if $domain:expr)? $(, within $bound:expr)?) => {{
        #[warploom::device]
        fn on_device($($name: warploom::Val<$ty>),*) -> impl warploom::IntoVal {
            $body
        }

        $crate::meaning::differential::Case::new(
            stringify!($body),
            &[$(<$ty as warploom::layout::Element>::DTYPE),*],
            case!(@first $($bound,)? $crate::meaning::differential::Bound::Exact),
            |raws| {
                let mut raws = raws.into_iter();
                $(let $name = <$ty as warploom::layout::Element>::from_raw(raws.next()?);)*
                $($domain.then_some(())?;)?
                Some($crate::meaning::differential::typed(case!(@first $($plain,)? $body)))
            },
            |nodes| {
                let mut nodes = nodes.iter();
                warploom::IntoVal::into_val(on_device($(warploom::Val::<$ty>::from_node(*nodes.next().unwrap())),*)).node()
            },
        )
    }};
    (@first $first:expr $(, $second:expr)?) => { $first };
}

pub(super) use case;

pub fn typed<T: Element>(value: T) -> (DType, u64) {
    (T::DTYPE, value.to_raw())
}

impl Case {
    pub fn new(
        text: &str,
        operands: &[DType],
        bound: Bound,
        plain: fn(Operands) -> Option<(DType, u64)>,
        traced: fn(&[Node]) -> Node,
    ) -> Case {
        let mut combinations = vec![Operands::default()];
        for (position, &ty) in operands.iter().enumerate() {
            let values = if operands.len() == 1 { super::edges::conversion_edges(ty) } else { super::edges::edges(ty) };
            let with = |row: Operands, value| std::array::from_fn(|at| if at == position { value } else { row[at] });
            combinations =
                combinations.iter().flat_map(|&row| values.iter().map(move |&value| with(row, value))).collect();
        }
        let results: Vec<_> = combinations.into_iter().filter_map(|row| Some((row, plain(row)?))).collect();
        let (_, (result, _)) = results[0];
        let rows = results.into_iter().map(|(row, (_, raw))| (row, raw)).collect();
        Case { text: text.into(), operands: operands.into(), result, bound, rows, traced: Box::new(traced) }
    }

    fn agrees(&self, expected: u64, found: u64) -> bool {
        let (x, y) = (self.result.decode(expected), self.result.decode(found));
        match self.bound {
            _ if x.is_nan() || y.is_nan() => x.is_nan() && y.is_nan(),
            Bound::Exact => expected == found,
            Bound::Ulps(ulps) => expected.abs_diff(found) <= ulps,
            Bound::Within { relative, absolute } => {
                x == y || (x - y).abs() <= relative * x.abs().min(f64::MAX) + absolute
            }
        }
    }

    /// A line about the first result that is not plain Rust's.
    fn mismatch(&self, stage: &str, results: &[u64]) -> Option<String> {
        let show = |ty: DType, raw: u64| format!("{:?}_{ty} ({raw:#x})", ty.decode(raw));
        let mut wrong = self.rows.iter().zip(results).filter(|&(&(_, expected), &found)| !self.agrees(expected, found));
        let ((row, expected), found) = wrong.next()?;
        let operands: Vec<_> = self.operands.iter().zip(row).map(|(&ty, &raw)| show(ty, raw)).collect();
        let [expected, found] = [expected, found].map(|&raw| show(self.result, raw));
        Some(format!(
            "{} of {} is {expected}, but {found} {stage}; {} more",
            self.text,
            operands.join(", "),
            wrong.count()
        ))
    }

    fn folded(&self) -> Vec<u64> {
        let mut results = Vec::new();
        let fold = |(row, _): &(Operands, u64)| {
            let operands: Vec<_> = self.operands.iter().zip(row).map(|(&ty, &raw)| trace::constant(ty, raw)).collect();
            let result = (self.traced)(&operands);
            assert_eq!(result.ty(), self.result, "{}", self.text);
            result.as_constant().unwrap_or_else(|| panic!("{} does not fold", self.text))
        };
        trace::kernel("folded", Arch::Sm90, || results.extend(self.rows.iter().map(fold))).unwrap();
        results
    }
}

/// A list of cases as a kernel's constant: the function that makes them, and its argument.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[allow(unpredictable_function_pointer_comparisons, reason = "functions that are merged make the same cases")]
pub struct Table(pub fn(DType) -> Vec<Case>, pub DType);

const THREADS: usize = 64;

/// Block `b` applies case `cases[b]` to its rows.
#[kernel]
fn apply(cases: In<u32>, operands: In<u64>, results: Out<u64>, table: Table) {
    let block = grid(cases.dim(0));
    let row = block * THREADS + instr::thread_index(THREADS);
    let (chosen, words) = (cases[block], [operands[(row, 0)], operands[(row, 1)], operands[(row, 2)]]);
    for (number, case) in table.0(table.1).iter().enumerate() {
        if chosen == number as u32 {
            results.set(row, Val::<u64>::from_node(on_words(case, words)));
        }
    }
}

fn on_words(case: &Case, words: [Val<u64>; 3]) -> Node {
    let operands: Vec<_> = case.operands.iter().zip(words).map(|(&ty, word)| from_word(ty, word.node())).collect();
    to_word((case.traced)(&operands))
}

impl Table {
    /// The results of each case on the device.
    fn run(self, device: &Device, cases: &[Case]) -> Vec<Vec<u64>> {
        let (mut numbers, mut words) = (Vec::new(), Vec::new());
        for (case, number) in cases.iter().zip(0_u32..) {
            let blocks = case.rows.len().div_ceil(THREADS);
            numbers.extend(std::iter::repeat_n(number, blocks));
            words.extend(case.rows.iter().cycle().take(blocks * THREADS).flat_map(|(row, _)| row));
        }
        let rows = numbers.len() * THREADS;
        let (numbers, words) =
            (device.upload(&numbers, numbers.len()).unwrap(), device.upload(&words, (rows, 3)).unwrap());
        let mut results = device.zeros(rows).unwrap();
        apply(&numbers, &words, &mut results, self).launch(device).unwrap();
        let mut results = device.download(&results).unwrap().into_iter();
        let take = |case: &Case| {
            let padded: Vec<_> = results.by_ref().take(case.rows.len().next_multiple_of(THREADS)).collect();
            padded[..case.rows.len()].to_vec()
        };
        cases.iter().map(take).collect()
    }

    /// Compares plain Rust with folding and with the device.
    pub fn check(self) {
        let cases = self.0(self.1);
        let on_device = self.run(&device(), &cases);
        let compare = |(case, results): (&Case, &Vec<u64>)| {
            [case.mismatch("folded", &case.folded()), case.mismatch("on the device", results)]
        };
        let mismatches: Vec<_> = cases.iter().zip(&on_device).flat_map(compare).flatten().collect();
        assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    }

    /// Compiles the cases with no warning.
    pub fn compile(self) {
        let (numbers, words) = (Buffer::stand_in(1).unwrap(), Buffer::stand_in((THREADS, 3)).unwrap());
        for arch in ARCHES {
            let mut results = Buffer::stand_in(THREADS).unwrap();
            let compiled = apply(&numbers, &words, &mut results, self).specialize(arch).unwrap().compile().unwrap();
            assert!(!compiled.log().contains("warning"), "{}", compiled.log());
        }
    }
}
