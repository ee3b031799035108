//! What stands in the attribute's parentheses.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, GenericParam, Generics, Ident, Path, Result, Token, Type, bracketed};

pub struct Options {
    /// For each type parameter, in the function's order.
    pub types: Vec<(Ident, Vec<Type>)>,
    pub backward: Option<Path>,
    /// The name of a variant of `Autocast`.
    pub autocast: TokenStream,
}

impl Options {
    pub fn parse(tokens: TokenStream, generics: &Generics) -> Result<Self> {
        let (mut listed, mut backward, mut autocast) = (Vec::new(), None, quote!(Widest));
        let mut seen = Vec::new();
        let parser = syn::meta::parser(|meta| {
            let (name, value) = (meta.path.require_ident()?.clone(), meta.value()?);
            if seen.contains(&name) {
                return Err(meta.error(format!("`{name}` is given twice")));
            }
            seen.push(name.clone());
            if name == "backward" {
                backward = Some(value.parse()?);
            } else if name == "autocast" {
                autocast = match value.parse::<Ident>()? {
                    policy if policy == "lower" => quote!(Lower),
                    policy if policy == "f32" => quote!(F32),
                    policy => return Err(Error::new(policy.span(), "`autocast` is `lower` or `f32`")),
                };
            } else if generics.type_params().any(|parameter| parameter.ident == name) {
                let list;
                bracketed!(list in value);
                listed.push((name, Vec::from_iter(Punctuated::<Type, Token![,]>::parse_separated_nonempty(&list)?)));
            } else {
                return Err(meta.error("expected `backward`, `autocast` or one of the function's type parameters"));
            }
            Ok(())
        });
        parser.parse2(tokens)?;

        let types = generics.params.iter().filter_map(|parameter| match parameter {
            GenericParam::Lifetime(_) => None,
            GenericParam::Const(_) => Some(Err(Error::new_spanned(parameter, "an operator has no const parameters"))),
            GenericParam::Type(syn::TypeParam { ident, .. }) => {
                let unlisted = format!("list the types that `{ident}` may be: `#[operator({ident} = [f16, f32])]`");
                let found = listed.iter().find(|(name, _)| name == ident).cloned();
                Some(found.ok_or_else(|| Error::new(ident.span(), unlisted)))
            }
        });
        Ok(Options { types: types.collect::<Result<_>>()?, backward, autocast })
    }

    /// Each way to choose one type for every type parameter.
    pub fn instantiations(&self) -> Vec<Vec<&Type>> {
        self.types.iter().fold(vec![Vec::new()], |chosen, (_, types)| {
            chosen.iter().flat_map(|before| types.iter().map(move |next| [before, &[next][..]].concat())).collect()
        })
    }
}
