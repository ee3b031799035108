//! Keeps the function, and puts beside it a type of the same name that holds its description.

use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, ItemFn, Lit, Meta, Result};

use crate::options::Options;
use crate::parameter::{Parameter, Role, usable_name};
use crate::shape;

pub fn operator(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(item)?;
    let options = Options::parse(options, &function.sig.generics)?;
    let parameters = function.sig.inputs.iter_mut().skip(1).map(Parameter::take).collect::<Result<Vec<_>>>()?;
    let name = usable_name(&function.sig.ident)?;
    check(&name, &parameters, &options)?;

    let library = match crate_name("warploom-operators") {
        Ok(FoundCrate::Name(renamed)) => format_ident!("{renamed}"),
        _ => format_ident!("warploom_operators"),
    };
    let (results, arguments): (Vec<_>, Vec<_>) = parameters.iter().partition(|it| it.is_result());
    let described = arguments.iter().map(|it| describe_argument(it, &options));
    let described_results = results.iter().map(|it| describe_result(it, &parameters, &options));
    let described_results = described_results.collect::<Result<Vec<_>>>()?;
    let types = options.types.iter().map(|(_, types)| quote!(&[#(<#types as Element>::DTYPE),*]));
    let backward = options.backward.as_ref().map_or(quote!(None), |backward| quote!(Some(#backward::OPERATOR)));
    let (run, candle) = (run(&name, &parameters, &options), candle(&arguments, &results));
    let (text, doc, autocast, visibility) =
        (name.unraw().to_string(), doc(&function), &options.autocast, &function.vis);
    let about = format!("The operator that calls [`{text}()`].");
    Ok(quote! {
        #function

        #[doc = #about]
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #name {}

        #[allow(dead_code, clippy::too_many_arguments)]
        const _: () = {
            use ::#library::__private as __operators;
            impl #name {
                #[doc(hidden)]
                pub const OPERATOR: &'static __operators::Operator = {
                    use __operators::expansion::*;
                    &Operator {
                        name: #text,
                        doc: #doc,
                        types: &[#(#types),*],
                        arguments: &[#(#described),*],
                        results: &[#(#described_results),*],
                        autocast: Autocast::#autocast,
                        backward: #backward,
                        run: #run,
                    }
                };
            }
            __operators::with_torch!(__operators::inventory::submit!(__operators::Registered(#name::OPERATOR)););
            __operators::with_candle!(impl #name { #candle });
        };
    })
}

fn check(name: &Ident, parameters: &[Parameter], options: &Options) -> Result<()> {
    let refuse = |at: &Ident, cause: &str| Err(Error::new(at.span(), cause));
    let always_given = || parameters.iter().filter(|it| it.is_given_tensor() && !it.is_optional);
    if always_given().next().is_none() {
        return refuse(name, "an operator takes a `&Device` and then at least one tensor, which tells where it runs");
    }
    if let Some((open, _)) = options.types.iter().find(|(ty, _)| !always_given().any(|it| it.has_type(ty))) {
        return refuse(open, &format!("no tensor that the caller always passes tells what `{open}` is"));
    }
    match parameters.iter().find(|it| matches!(it.role, Role::Mutated)) {
        Some(mutated) if options.backward.is_some() => refuse(
            &mutated.name,
            "an operator with a backward pass changes no argument; make this a result with `#[like(..)]` or `#[shape(..)]`",
        ),
        None if !parameters.iter().any(Parameter::is_result) => {
            refuse(name, "an operator needs a `&mut` tensor to write")
        }
        _ => Ok(()),
    }
}

fn doc(function: &ItemFn) -> String {
    let lines = function.attrs.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => match &pair.value {
            Expr::Lit(syn::ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
            _ => None,
        },
        _ => None,
    });
    lines.map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned()).collect::<Vec<_>>().join("\n")
}

fn element_type(tensor: &Parameter, options: &Options) -> TokenStream {
    let ty = &tensor.ty;
    match options.types.iter().position(|(name, _)| tensor.has_type(name)) {
        Some(position) => quote!(ElementType::Generic(#position)),
        None => quote!(ElementType::Fixed(<#ty as Element>::DTYPE)),
    }
}

fn describe_argument(parameter: &Parameter, options: &Options) -> TokenStream {
    let Parameter { name, role, ty, is_optional } = parameter;
    let kind = match role {
        Role::Scalar { default } => {
            let default =
                default.as_ref().map_or(quote!(None), |value| quote!(Some(|| <#ty as Scalar>::number(#value))));
            quote!(Kind::Scalar { ty: <#ty as Scalar>::TYPE, default: #default })
        }
        _ => {
            let (element, is_mutated) = (element_type(parameter, options), matches!(role, Role::Mutated));
            quote!(Kind::Tensor { element: #element, is_mutated: #is_mutated })
        }
    };
    let name = name.unraw().to_string();
    quote!(Parameter { name: #name, kind: #kind, is_optional: #is_optional })
}

fn describe_result(result: &Parameter, parameters: &[Parameter], options: &Options) -> Result<TokenStream> {
    let shape = match &result.role {
        Role::Like(model) => {
            let fits = |it: &Parameter| it.is_given_tensor() && it.is_optional == result.is_optional;
            let unfit = "expected a tensor that the caller passes, and that is an `Option` just if this result is";
            let model = shape::argument(model, parameters, fits).ok_or_else(|| Error::new(model.span(), unfit))?;
            quote!(Shape::Like(#model))
        }
        Role::Shaped(entries) if !result.is_optional => {
            let modes = entries.iter().map(|entry| shape::modes(entry, parameters)).collect::<Result<Vec<_>>>()?;
            quote!(Shape::Modes(&[#(#modes),*]))
        }
        _ => return Err(Error::new(result.name.span(), "an optional result is `like` an optional argument")),
    };
    let (name, element) = (result.name.unraw().to_string(), element_type(result, options));
    Ok(quote!(Output { name: #name, element: #element, shape: #shape }))
}

/// Calls the instantiation that has the element types.
fn run(name: &Ident, parameters: &[Parameter], options: &Options) -> TokenStream {
    let local = |text: &str| Ident::new(text, Span::mixed_site());
    let (device, types, slots) = (local("device"), local("types"), local("slots"));
    let slot = |parameter: &Parameter| local(&format!("slot_{}", parameter.name.unraw()));
    let (results, arguments): (Vec<_>, Vec<_>) = parameters.iter().partition(|it| it.is_result());
    let in_order = arguments.into_iter().chain(results).map(slot);
    let passed = parameters.iter().map(|parameter| {
        let slot = slot(parameter);
        match (&parameter.role, parameter.is_optional) {
            (Role::Scalar { .. }, false) => quote!(#slot.scalar()?),
            (Role::Scalar { .. }, true) => quote!(#slot.present().map(|slot| slot.scalar()).transpose()?),
            (Role::Input, false) => quote!(&*#slot.view()?),
            (Role::Input, true) => quote!(#slot.present().map(|slot| slot.view()).transpose()?.as_deref()),
            (_, false) => quote!(&mut *#slot.view_mut()?),
            (_, true) => quote!(#slot.present().map(Slot::view_mut).transpose()?.as_deref_mut()),
        }
    });
    let passed: Vec<_> = passed.collect();
    let calls = options.instantiations().into_iter().map(|chosen| {
        let call = quote_spanned!(name.span()=> #name::<#(#chosen),*>(#device, #(#passed),*));
        quote!(if #types == [#(<#chosen as Element>::DTYPE),*] { return #call; })
    });
    quote!(|#device, #types, #slots| {
        if let [#(#in_order),*] = #slots { #(#calls)* }
        unreachable!("the arguments were checked against the description")
    })
}

/// The operator as a function of candle's tensors.
fn candle(arguments: &[&Parameter], results: &[&Parameter]) -> TokenStream {
    let tensor = quote!(__operators::candle::Tensor);
    let optional = |parameter: &Parameter, ty| if parameter.is_optional { quote!(Option<#ty>) } else { ty };
    let names: Vec<_> = arguments.iter().map(|it| &it.name).collect();
    let types = arguments.iter().map(|it @ Parameter { ty, .. }| {
        optional(it, if it.is_given_tensor() { quote!(&#tensor) } else { quote_spanned!(ty.span()=> #ty) })
    });
    let result_types = results.iter().map(|it| optional(it, tensor.clone()));
    let made = Ident::new("results", Span::mixed_site());
    let taken = results.iter().map(|it| match it.is_optional {
        true => quote!(#made.next().flatten()),
        false => quote!(#made.next().flatten().expect("only an optional result is absent")),
    });
    quote! {
        /// Calls it on candle's tensors.
        #[allow(unused_parens, unused_mut, unused_variables, clippy::double_parens)]
        pub fn candle(#(#names: #types),*) -> __operators::candle::Result<(#(#result_types),*)> {
            let mut #made = __operators::candle::call(Self::OPERATOR, vec![#(#names.into()),*])?.into_iter();
            Ok((#(#taken),*))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named() {
        let (input, result) = (quote!(x: &DeviceTensor<f32>), quote!(y: &mut DeviceTensor<f32>));
        for (options, generics, parameters, cause) in [
            (quote!(), quote!(<T>), quote!(x: &mut DeviceTensor<T>), "list the types that `T` may be"),
            (quote!(U = [f32]), quote!(), quote!(#result), "or one of the function's type parameters"),
            (quote!(T = [f32]), quote!(<T>), quote!(#input, #[like(x)] y: &mut DeviceTensor<T>), "tells what `T` is"),
            (quote!(autocast = half), quote!(), quote!(#result), "`lower` or `f32`"),
            (quote!(backward = g), quote!(), quote!(#input, #result), "changes no argument"),
            (quote!(), quote!(), quote!(#input), "needs a `&mut` tensor"),
            (quote!(), quote!(), quote!(n: usize, #[shape(n)] #result), "at least one tensor"),
            (quote!(), quote!(), quote!(#[like(y)] #input, #result), "a `&mut` tensor takes one `like`"),
            (quote!(), quote!(), quote!(#input, #[like(z)] #result), "a tensor that the caller passes"),
            (quote!(), quote!(), quote!(#input, #[shape(x[0] % 2)] #result), "an extent is"),
            (quote!(), quote!(), quote!(#result, name: &str), "expected `&DeviceTensor<_>` or a scalar"),
            (quote!(), quote!(), quote!(#result, lambda: f32), "`lambda` cannot be a name"),
        ] {
            let error =
                operator(options, quote!(fn f #generics(device: &Device, #parameters) {})).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
