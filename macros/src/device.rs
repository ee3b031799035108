//! `#[device]`: finds the functions of an item and has their bodies rewritten.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Attribute, Block, Error, ImplItem, Item, ItemFn, Result, Signature, TraitItem, parse_quote};

use crate::body::{self, Role};
use crate::path::Library;

pub fn expand(arguments: TokenStream, item: TokenStream) -> Result<TokenStream> {
    if !arguments.is_empty() {
        return Err(Error::new_spanned(arguments, "`#[device]` takes no arguments"));
    }
    let library = Library::find();
    let mut item: Item = syn::parse2(item)?;
    let stage = |attributes: &mut Vec<Attribute>, signature: &mut Signature, block: &mut Block| {
        // A method that has the attribute itself is rewritten when that one expands.
        if attributes.iter().any(|attribute| is_named(attribute, "device")) {
            return Ok(());
        }
        if !attributes.iter().any(|attribute| is_named(attribute, "track_caller")) {
            attributes.push(parse_quote!(#[track_caller]));
        }
        rewrite(&library, Role::Function, attributes, signature, block)
    };
    match &mut item {
        Item::Fn(function) => stage(&mut function.attrs, &mut function.sig, &mut function.block)?,
        Item::Impl(block) => {
            for item in &mut block.items {
                if let ImplItem::Fn(method) = item
                    && method.sig.constness.is_none()
                {
                    stage(&mut method.attrs, &mut method.sig, &mut method.block)?;
                }
            }
        }
        Item::Trait(definition) => {
            for item in &mut definition.items {
                if let TraitItem::Fn(method) = item
                    && let Some(block) = &mut method.default
                {
                    stage(&mut method.attrs, &mut method.sig, block)?;
                }
            }
        }
        _ => return Err(Error::new_spanned(item, "`#[device]` goes on a function, an `impl` block or a trait")),
    }
    Ok(item.into_token_stream())
}

/// The function with its body rewritten as a kernel's, in which `return` ends the thread.
pub fn kernel_body(mut function: ItemFn) -> Result<ItemFn> {
    rewrite(&Library::find(), Role::Kernel, &mut function.attrs, &mut function.sig, &mut function.block)?;
    // A kernel has no other way to take its tensors.
    function.attrs.push(parse_quote!(#[allow(clippy::needless_pass_by_value)]));
    Ok(function)
}

fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|segment| segment.ident == name)
}

fn rewrite(
    library: &Library,
    role: Role,
    attributes: &mut Vec<Attribute>,
    signature: &mut Signature,
    block: &mut Block,
) -> Result<()> {
    if let Some(keyword) = signature.constness {
        return Err(Error::new(keyword.span, "device code cannot be `const`"));
    }
    if let Some(keyword) = signature.asyncness {
        return Err(Error::new(keyword.span, "device code cannot be `async`"));
    }
    let enter = match role {
        Role::Kernel => quote!(),
        Role::Function if library.is_own_code() => quote!(let __call = __stage::enter_library(::core::file!());),
        Role::Function => quote!(let __call = __stage::enter();),
    };
    let body = body::rewrite(role, !library.is_shipped(), signature, block);
    let statements = quote! {
        #[allow(unused_imports)]
        use #library::__private::stage::{self as __stage, fallbacks::*};
        #enter
        #body
    };
    block.stmts = vec![syn::Stmt::Expr(syn::Expr::Verbatim(statements), None)];
    // Generated calls carry the user's spans, for `#[track_caller]`, so lints take them for the user's code.
    attributes.push(parse_quote! {
        #[allow(unused_parens, unused_braces, unreachable_code, clippy::borrow_deref_ref, clippy::double_parens, clippy::unit_arg, clippy::semicolon_if_nothing_returned)]
    });
    Ok(())
}
