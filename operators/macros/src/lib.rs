//! The attribute `#[operator]`. Use it through the `warploom-operators` crate.

mod expand;
mod options;
mod parameter;
mod shape;

use proc_macro::TokenStream;

/// Makes a function of a `&Device`, tensors and scalars an operator of PyTorch or candle.
///
/// | In the attribute | Meaning |
/// |---|---|
/// | `T = [f16, bf16]` | The element types that a type parameter may be |
/// | `backward = f` | The operator that gives the gradients |
/// | `autocast = lower` or `f32` | What PyTorch's autocast casts the inputs to, in place of the widest of them |
///
/// | On a parameter | Meaning |
/// |---|---|
/// | `#[like(x)]` | This `&mut` tensor is a result, with the shape of `x` |
/// | `#[shape(a[..-1], b[-1] / 2)]` | It is a result with these extents |
/// | `#[default(1e-6)]` | What Python passes for a scalar that is left out |
#[proc_macro_attribute]
pub fn operator(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::operator(options.into(), item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
