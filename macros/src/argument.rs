//! `#[derive(Argument)]`: gives a struct of kernel parameters a twin that holds what the caller passes.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, Fields, Member, Result, parse_quote};

use crate::parameter::{Parameter, launch_generics};
use crate::path::Library;

pub fn expand(item: TokenStream) -> Result<TokenStream> {
    let library = Library::find();
    let input: DeriveInput = syn::parse2(item)?;
    let (name, visibility) = (&input.ident, &input.vis);
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(name, "`Argument` is derived for structs; an enum can be a constant"));
    };
    let parameters = data.fields.iter().map(|field| Parameter::new(&library, &field.ty, &field.attrs, &input.generics));
    let parameters = parameters.collect::<Result<Vec<_>>>()?;

    let generics = launch_generics(&input.generics, &parameters);
    let mut with_call = generics.clone();
    with_call.params.insert(0, parse_quote!('call));
    let twin_generics = if parameters.iter().any(Parameter::borrows) { &with_call } else { &generics };
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let (impl_with_call, twin_arguments) = (with_call.split_for_impl().0, twin_generics.split_for_impl().1);

    let (mut fields, mut binds, mut declarations) = (Vec::new(), Vec::new(), Vec::new());
    for ((field, member), parameter) in data.fields.iter().zip(data.fields.members()).zip(&parameters) {
        let docs = field.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
        let (visibility, label, colon, ty) = (&field.vis, &field.ident, &field.colon_token, parameter.host_type());
        fields.push(quote!(#(#docs)* #visibility #label #colon #ty));
        let value = quote!(__host.#member);
        let text = match &member {
            Member::Named(label) => label.unraw().to_string(),
            Member::Unnamed(position) => format!("field{}", position.index),
        };
        let declaration = parameter.declare(&value, &text, None);
        binds.push(parameter.bind(&value));
        declarations.push(quote!(#member: #declaration));
    }
    let fields = match data.fields {
        Fields::Unnamed(_) => quote!((#(#fields),*) #where_clause;),
        _ => quote!(#where_clause { #(#fields),* }),
    };

    let twin = format_ident!("{name}Args");
    let doc = format!("What a kernel's caller passes for a [`{name}`].");
    Ok(quote! {
        #[doc = #doc]
        #[allow(clippy::multiple_bound_locations)]
        #visibility struct #twin #twin_generics #fields

        #[automatically_derived]
        impl #impl_generics #library::Argument for #name #type_generics #where_clause {
            type Host<'call> = #twin #twin_arguments;

            fn bind<'call>(__host: &'call Self::Host<'_>, __arguments: &mut #library::__private::launch::Arguments<'call>) {
                #(#binds)*
            }

            fn declare(__host: &Self::Host<'_>) -> Self {
                Self { #(#declarations),* }
            }
        }

        #[automatically_derived]
        impl #impl_with_call #library::Passes<'call, #name #type_generics> for #twin #twin_arguments #where_clause {
            fn into_host(self) -> Self {
                self
            }
        }
    })
}
