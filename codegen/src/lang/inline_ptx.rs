//! Inline PTX: the way out to an instruction that the language lacks.

use std::sync::Arc;

use warploom_layout::Element;

use super::Val;
use crate::Error;
use crate::ir::{DType, InlinePtx, Op, PtxModel};
use crate::trace::{self, Node};

mod sealed {
    pub trait Sealed {}
}

/// The operands or the results of [`ptx`]: `()`, a [`Val`] of 16, 32 or 64 bits, or a tuple or an array of these.
pub trait PtxValues: sealed::Sealed + Sized + 'static {
    /// The same shape with plain values, as a model takes and gives them.
    type Plain;

    #[doc(hidden)]
    fn nodes(&self, nodes: &mut Vec<Node>);
    #[doc(hidden)]
    fn undefined() -> Self;
    #[doc(hidden)]
    fn decode(raws: &mut dyn Iterator<Item = u64>) -> Self::Plain;
    #[doc(hidden)]
    fn encode(plain: Self::Plain, raws: &mut Vec<u64>);
}

/// Runs PTX instructions. In `template`, `%0`, `%1` and so on stand for the results and then the operands.
///
/// The compiler keeps the statement in its place among memory accesses. The emulator cannot run it: see
/// [`ptx_with_model`]. Put temporary registers and labels between braces.
///
/// # Safety
/// The instructions must write every result and no operand, touch only memory that this kernel may, and not jump out.
#[track_caller]
pub unsafe fn ptx<Results: PtxValues>(template: &str, operands: impl PtxValues) -> Results {
    emit(template, operands, None)
}

/// [`ptx`], with a plain Rust function that the emulator runs in its place.
///
/// ```
/// # use warploom_codegen::{Arch, lang::*, trace};
/// # trace::kernel("example", Arch::Sm90, || {
/// # let (a, b) = (Val::from(1_u32), Val::from(2_u32));
/// // SAFETY: the instruction only computes its result.
/// let distance: Val<u32> = unsafe { ptx_with_model("sad.u32 %0, %1, %2, 0;", (a, b), |(a, b)| a.abs_diff(b)) };
/// # }).unwrap();
/// ```
///
/// # Safety
/// As for [`ptx`].
#[track_caller]
pub unsafe fn ptx_with_model<Operands: PtxValues, Results: PtxValues>(
    template: &str,
    operands: Operands,
    model: impl Fn(Operands::Plain) -> Results::Plain + Send + Sync + 'static,
) -> Results {
    let on_bits = move |operands: &[u64]| {
        let mut results = Vec::new();
        Results::encode(model(Operands::decode(&mut operands.iter().copied())), &mut results);
        results
    };
    emit(template, operands, Some(Arc::new(on_bits)))
}

#[track_caller]
fn emit<Results: PtxValues>(template: &str, operands: impl PtxValues, model: Option<PtxModel>) -> Results {
    let (outcome, mut nodes) = (Results::undefined(), Vec::new());
    outcome.nodes(&mut nodes);
    let result_count = nodes.len();
    operands.nodes(&mut nodes);

    let mut results = Vec::new();
    for node in &nodes {
        if node.ty().bits() < 16 {
            let help = if node.ty() == DType::Bool { "pass a u32 and use `setp`" } else { "cast it to a wider type" };
            trace::fail(Error::new(format!("inline PTX has no register of type {}", node.ty())).with_help(help));
        }
        results.push(node.id());
    }
    for piece in template.split('%').skip(1) {
        let digits = &piece[..piece.find(|c: char| !c.is_ascii_digit()).unwrap_or(piece.len())];
        if !digits.is_empty() && !digits.parse().is_ok_and(|number: usize| number < nodes.len()) {
            let cause = format!("the PTX names %{digits}, but has {} results and operands in all", nodes.len());
            trace::fail(Error::new(cause).with_help("number them from %0, results first"));
        }
    }
    let operands = results.split_off(result_count);
    trace::emit(Op::InlinePtx(Box::new(InlinePtx { template: template.into(), results, operands, model })));
    outcome
}

impl<T: Element> sealed::Sealed for Val<T> {}

impl<T: Element> PtxValues for Val<T> {
    type Plain = T;

    fn nodes(&self, nodes: &mut Vec<Node>) {
        nodes.push(self.node());
    }

    fn undefined() -> Self {
        Val::from_node(trace::result(T::DTYPE))
    }

    fn decode(raws: &mut dyn Iterator<Item = u64>) -> T {
        T::from_raw(raws.next().unwrap_or_default())
    }

    fn encode(plain: T, raws: &mut Vec<u64>) {
        raws.push(plain.to_raw());
    }
}

impl<V: PtxValues, const N: usize> sealed::Sealed for [V; N] {}

impl<V: PtxValues, const N: usize> PtxValues for [V; N] {
    type Plain = [V::Plain; N];

    fn nodes(&self, nodes: &mut Vec<Node>) {
        self.iter().for_each(|value| value.nodes(nodes));
    }

    fn undefined() -> Self {
        std::array::from_fn(|_| V::undefined())
    }

    fn decode(raws: &mut dyn Iterator<Item = u64>) -> Self::Plain {
        std::array::from_fn(|_| V::decode(raws))
    }

    fn encode(plain: Self::Plain, raws: &mut Vec<u64>) {
        plain.into_iter().for_each(|value| V::encode(value, raws));
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt)*))*) => {$(
        impl<$($part: PtxValues),*> sealed::Sealed for ($($part,)*) {}

        #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple has no parts")]
        impl<$($part: PtxValues),*> PtxValues for ($($part,)*) {
            type Plain = ($($part::Plain,)*);

            fn nodes(&self, nodes: &mut Vec<Node>) {
                $(self.$index.nodes(nodes);)*
            }

            fn undefined() -> Self {
                ($($part::undefined(),)*)
            }

            fn decode(raws: &mut dyn Iterator<Item = u64>) -> Self::Plain {
                ($($part::decode(raws),)*)
            }

            fn encode(plain: Self::Plain, raws: &mut Vec<u64>) {
                $($part::encode(plain.$index, raws);)*
            }
        }
    )*};
}

tuples!(() (A 0) (A 0 B 1) (A 0 B 1 C 2) (A 0 B 1 C 2 D 3) (A 0 B 1 C 2 D 3 E 4) (A 0 B 1 C 2 D 3 E 4 F 5));
