//! `#[kernel]`: wraps the user's function in one that takes host values and returns a `Call`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Error, FnArg, GenericParam, Ident, ItemFn, Pat, Result, ReturnType, Signature, Type, Visibility, parse_quote,
};

use crate::parameter::{Parameter, field, is_unaligned, launch_generics};
use crate::path::Library;

pub fn expand(attribute: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let is_tile_program = attribute.to_string() == "tiles";
    if !attribute.is_empty() && !is_tile_program {
        let message = "the only option of `#[kernel]` is `tiles`; a kernel describes its own launch";
        return Err(Error::new_spanned(attribute, message));
    }
    let library = Library::find();
    let mut function: ItemFn = syn::parse2(item)?;
    check(&function.sig)?;
    let attributes = std::mem::take(&mut function.attrs);
    let visibility = std::mem::replace(&mut function.vis, Visibility::Inherited);

    let signature = function.sig.clone();
    let generics = &signature.generics;
    let (mut names, mut written, mut parameters) = (Vec::new(), Vec::new(), Vec::new());
    for (position, input) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(input, "a kernel is a free function, and takes no `self`"));
        };
        names.push(match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            pattern => format_ident!("argument{position}", span = pattern.span()),
        });
        written.push(input);
        parameters.push(Parameter::new(&library, &input.ty, &input.attrs, generics)?);
    }

    let (mut inputs, mut values, mut binds, mut declarations) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (position, ((name, input), parameter)) in names.iter().zip(written).zip(&parameters).enumerate() {
        let ty = &input.ty;
        if parameter.is_generic_argument(generics) {
            inputs.push(quote!(#name: impl #library::Passes<'call, #ty>));
            values.push(quote!(#library::Passes::into_host(#name)));
        } else {
            let host_type = parameter.host_type();
            inputs.push(quote!(#name: #host_type));
            values.push(quote!(#name));
        }
        let value = field(&quote!(__values), position);
        binds.push(parameter.bind(&value));
        declarations.push(parameter.declare(&value, &name.unraw().to_string(), Some(&input.pat)));
    }

    let explicit = generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(parameter.ident.clone()),
        GenericParam::Const(parameter) => Some(parameter.ident.clone()),
        GenericParam::Lifetime(_) => None,
    });
    let mut outer = launch_generics(generics, &parameters);
    let mut captured = quote!();
    if parameters.iter().any(Parameter::borrows) {
        outer.params.insert(0, parse_quote!('call));
        captured = quote!(+ 'call);
    }
    let (outer_generics, _, where_clause) = outer.split_for_impl();

    let (name, unsafety) = (&signature.ident, &signature.unsafety);
    let text = name.unraw().to_string();
    function.sig.ident = Ident::new("__body", name.span());
    for input in &mut function.sig.inputs {
        if let FnArg::Typed(input) = input {
            input.attrs.retain(|attribute| !is_unaligned(attribute));
        }
    }
    let body = crate::device::kernel_body(function)?;
    let mut trace = quote!(_ = __body::<#(#explicit),*>(#(#declarations),*));
    if is_tile_program {
        trace = quote_spanned!(name.span()=> #library::__private::tile_program(&|| #trace));
    }
    Ok(quote! {
        #(#attributes)*
        #[allow(clippy::too_many_arguments, clippy::multiple_bound_locations, clippy::type_complexity)]
        #[allow(clippy::undocumented_unsafe_blocks)]
        #visibility #unsafety fn #name #outer_generics(#(#inputs),*) -> #library::Call<impl #library::Kernel #captured>
        #where_clause
        {
            #body
            let __values = (#(#values,)*);
            // The two closures go through the same parameters in the same order, which is what `call` asks.
            unsafe {
                #library::__private::launch::call(
                    #text,
                    __values,
                    |__values, __arguments| { #(#binds)* },
                    |__values| #trace,
                )
            }
        }
    })
}

fn check(signature: &Signature) -> Result<()> {
    match &signature.output {
        ReturnType::Type(_, ty) if !is_unit_or_result(ty) => Err(Error::new_spanned(
            ty,
            "a kernel returns nothing, or `Result<(), _>`; write its results to an `Out` tensor",
        )),
        _ => Ok(()),
    }
}

fn is_unit_or_result(ty: &Type) -> bool {
    match ty {
        Type::Tuple(unit) => unit.elems.is_empty(),
        Type::Path(path) => path.path.segments.last().is_some_and(|last| last.ident.to_string().ends_with("Result")),
        _ => false,
    }
}
