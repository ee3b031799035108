//! The attribute macros of Warploom. Use them through the `warploom` crate.

mod argument;
mod body;
mod derive;
mod device;
mod kernel;
mod parameter;
mod path;

use proc_macro::TokenStream;

/// Lets a function, or each method of an `impl` block or a trait, use Rust's syntax on device values.
///
/// The function keeps its signature. It is called, and so inlined, while a kernel is specialised.
#[proc_macro_attribute]
pub fn device(arguments: TokenStream, item: TokenStream) -> TokenStream {
    device::expand(arguments.into(), item.clone().into()).map_or_else(
        // The item stays, so that its callers raise no errors of their own and editors still see it.
        |error| TokenStream::from(error.into_compile_error()).into_iter().chain(item).collect(),
        Into::into,
    )
}

/// Lets a struct of device values be a variable, and the result of a device branch, loop or `return`.
///
/// The struct must be `Clone`, and `Copy` to be used by value once it is a variable. A field marked `#[constant]` is a
/// plain value that is the same on every path.
#[proc_macro_derive(DeviceValue, attributes(constant))]
pub fn device_value(input: TokenStream) -> TokenStream {
    derive::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Makes a function a kernel. Calling it with a device's tensors gives a `Call`, which can be launched or inspected.
#[proc_macro_attribute]
pub fn kernel(arguments: TokenStream, item: TokenStream) -> TokenStream {
    kernel::expand(arguments.into(), item.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a struct be a kernel's parameter. It is passed as its generated twin, whose name ends in `Args`.
#[proc_macro_derive(Argument, attributes(unaligned))]
pub fn argument(input: TokenStream) -> TokenStream {
    argument::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}
