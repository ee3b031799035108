//! The kinds of kernel parameter, read from the type as it is written.
//!
//! Each kind has three pieces of code: the type that the caller passes, how that value is listed for a launch, and how
//! it is declared to the tracer. The last two go through the parts of a value in one order.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, Expr, GenericArgument, Generics, Index, Pat, PatSlice, PatTuple, PathArguments, Result, Type,
    TypeParamBound, WherePredicate,
};

use crate::path::Library;

#[rustfmt::skip]
const PRIMITIVES: &[&str] = &[
    "bool", "char", "u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize",
];

pub struct Parameter<'a> {
    library: &'a Library,
    ty: &'a Type,
    kind: Kind<'a>,
}

enum Kind<'a> {
    Tensor {
        element: &'a Type,
        access: TokenStream,
        is_written: bool,
        /// Whether the kernel is specialised on its alignment.
        is_aligned: bool,
    },
    Scalar(&'a Type),
    Function,
    Constant,
    /// A constant or a derived struct; only the type checker can tell which.
    Argument,
    Optional(Box<Parameter<'a>>),
    Array(Box<Parameter<'a>>, &'a Expr),
    Tuple(Vec<Parameter<'a>>),
}

impl<'a> Parameter<'a> {
    pub fn new(library: &'a Library, ty: &'a Type, attributes: &[Attribute], generics: &Generics) -> Result<Self> {
        let inner = |ty| Parameter::new(library, ty, attributes, generics);
        let unaligned = attributes.iter().find(|attribute| is_unaligned(attribute));
        let is_aligned = unaligned.map(|attribute| attribute.meta.require_path_only()).transpose()?.is_none();
        let tensor = |element, access, is_written| Kind::Tensor { element, access, is_written, is_aligned };
        let kind = match ty {
            Type::Group(group) => return inner(&group.elem),
            Type::Paren(paren) => return inner(&paren.elem),
            Type::Array(array) => Kind::Array(Box::new(inner(&array.elem)?), &array.len),
            Type::Tuple(tuple) if tuple.elems.is_empty() => Kind::Constant,
            Type::Tuple(tuple) => Kind::Tuple(tuple.elems.iter().map(inner).collect::<Result<_>>()?),
            Type::BareFn(_) => Kind::Constant,
            Type::Reference(reference) if reference.lifetime.as_ref().is_some_and(|it| it.ident == "static") => {
                Kind::Constant
            }
            Type::Reference(_) => {
                let help = "a kernel takes its parameters by value; a tensor is `In<T>`, `Out<T>` or `InOut<T>`";
                return Err(Error::new_spanned(ty, help));
            }
            _ => match (bounds_of(ty, generics), last_segment(ty)) {
                (Some(bounds), _) if bounds.iter().any(|it| matches!(&**it, "Fn" | "FnMut" | "FnOnce")) => {
                    Kind::Function
                }
                (Some(bounds), _) if bounds.iter().any(|it| it == "Argument") => match ty {
                    Type::ImplTrait(_) => {
                        return Err(Error::new_spanned(ty, "name this type with a generic parameter"));
                    }
                    _ => Kind::Argument,
                },
                (Some(_), _) => Kind::Constant,
                (None, Some((name, argument))) => match (&*name, argument) {
                    ("In", Some(element)) => tensor(element, quote!(Read), false),
                    ("Out", Some(element)) => tensor(element, quote!(Write), true),
                    ("InOut", Some(element)) => tensor(element, quote!(ReadWrite), true),
                    ("Val", Some(element)) => Kind::Scalar(element),
                    ("Option", Some(ty)) => Kind::Optional(Box::new(inner(ty)?)),
                    ("f32" | "f64", None) => {
                        let help = format!("a float cannot be a constant of a kernel; declare it as `Val<{name}>`");
                        return Err(Error::new_spanned(ty, help));
                    }
                    (name, None) if PRIMITIVES.contains(&name) => Kind::Constant,
                    _ => Kind::Argument,
                },
                (None, None) => Kind::Argument,
            },
        };
        if !is_aligned && matches!(kind, Kind::Scalar(_) | Kind::Function | Kind::Constant | Kind::Argument) {
            return Err(Error::new_spanned(ty, "`#[unaligned]` is for an `In`, an `Out` or an `InOut`"));
        }
        Ok(Parameter { library, ty, kind })
    }

    /// The bounds that the generic parameters in it need for a launch.
    pub fn bounds(&self, generics: &Generics) -> TokenStream {
        let (library, ty) = (self.library, self.ty);
        match &self.kind {
            _ if matches!(ty, Type::ImplTrait(_)) => quote!(),
            Kind::Function => quote!(#ty: ::core::marker::Copy,),
            Kind::Constant if bounds_of(ty, generics).is_some() => quote!(#ty: #library::Constant,),
            Kind::Optional(inner) | Kind::Array(inner, _) => inner.bounds(generics),
            Kind::Tuple(parts) => parts.iter().map(|part| part.bounds(generics)).collect(),
            _ => quote!(),
        }
    }

    /// Whether it is a generic `A: Argument`, which cannot be inferred from [`Self::host_type`].
    pub fn is_generic_argument(&self, generics: &Generics) -> bool {
        matches!(self.kind, Kind::Argument) && bounds_of(self.ty, generics).is_some()
    }

    /// Whether [`Self::host_type`] names the lifetime `'call`.
    pub fn borrows(&self) -> bool {
        match &self.kind {
            Kind::Tensor { .. } | Kind::Argument => true,
            Kind::Scalar(_) | Kind::Function | Kind::Constant => false,
            Kind::Optional(inner) | Kind::Array(inner, _) => inner.borrows(),
            Kind::Tuple(parts) => parts.iter().any(Parameter::borrows),
        }
    }

    pub fn host_type(&self) -> TokenStream {
        let (library, ty) = (self.library, self.ty);
        match &self.kind {
            Kind::Tensor { element, is_written: false, .. } => quote!(&'call #library::DeviceTensor<#element>),
            Kind::Tensor { element, is_written: true, .. } => quote!(&'call mut #library::DeviceTensor<#element>),
            Kind::Scalar(element) => quote!(#element),
            Kind::Function if matches!(ty, Type::ImplTrait(_)) => quote!(#ty + ::core::marker::Copy + 'static),
            Kind::Constant if matches!(ty, Type::ImplTrait(_)) => quote!(#ty + #library::Constant),
            Kind::Function | Kind::Constant => quote!(#ty),
            Kind::Argument => {
                let library = respanned(quote!(#library), ty.span());
                quote_spanned!(ty.span()=> <#ty as #library::Argument>::Host<'call>)
            }
            Kind::Optional(inner) => {
                let inner = inner.host_type();
                quote!(::core::option::Option<#inner>)
            }
            Kind::Array(inner, len) => {
                let inner = inner.host_type();
                quote!([#inner; #len])
            }
            Kind::Tuple(parts) => {
                let parts = parts.iter().map(Parameter::host_type);
                quote!((#(#parts,)*))
            }
        }
    }

    /// Statements that list the host value at the place `value` in `__arguments`.
    pub fn bind(&self, value: &TokenStream) -> TokenStream {
        let (library, ty, part) = (self.library, self.ty, quote!((*__part)));
        match &self.kind {
            Kind::Tensor { access, is_aligned, .. } => {
                quote!(__arguments.tensor(&*#value, #library::__private::launch::Access::#access, #is_aligned);)
            }
            Kind::Scalar(_) => quote!(__arguments.scalar(&#value);),
            Kind::Function => quote!(),
            Kind::Constant => quote!(__arguments.constant(&#value);),
            Kind::Argument => quote!(<#ty as #library::Argument>::bind(&#value, __arguments);),
            Kind::Optional(inner) => {
                let inner = inner.bind(&part);
                quote!(if let ::core::option::Option::Some(__part) = __arguments.optional(&#value) { #inner })
            }
            Kind::Array(inner, _) => {
                let inner = inner.bind(&part);
                quote!(for __part in &#value { #inner })
            }
            Kind::Tuple(parts) => parts.iter().enumerate().map(|(at, part)| part.bind(&field(value, at))).collect(),
        }
    }

    /// An expression for what the kernel's body gets. Its parts are called `name`, but for those that `pattern` names.
    pub fn declare(&self, value: &TokenStream, name: &str, pattern: Option<&Pat>) -> TokenStream {
        let (library, ty, part) = (self.library, self.ty, quote!((*__part)));
        let (name, patterns) = (&name_in(pattern).unwrap_or_else(|| name.into()), parts_of(pattern));
        match &self.kind {
            Kind::Tensor { is_aligned, .. } => {
                quote!(<#ty>::parameter(#name, #library::__private::launch::facts_of(&*#value, #is_aligned)))
            }
            Kind::Scalar(_) => quote!(<#ty>::parameter(#name)),
            Kind::Function => quote!(#library::__private::launch::no_captures(#value)),
            Kind::Constant => quote!(::core::clone::Clone::clone(&#value)),
            Kind::Argument => quote!(<#ty as #library::Argument>::declare(&#value)),
            Kind::Optional(inner) => {
                let inner = inner.declare(&part, name, None);
                quote!(#value.as_ref().map(|__part| #inner))
            }
            Kind::Array(inner, _) if !patterns.is_empty() => {
                let declare = |(at, pattern)| inner.declare(&quote!(#value[#at]), name, Some(pattern));
                let parts = patterns.into_iter().enumerate().map(declare);
                quote!([#(#parts,)*])
            }
            Kind::Array(inner, _) => {
                let inner = inner.declare(&part, name, None);
                quote!(#value.each_ref().map(|__part| #inner))
            }
            Kind::Tuple(parts) => {
                let declare = |(at, part): (_, &Self)| part.declare(&field(value, at), name, patterns.get(at).copied());
                let parts = parts.iter().enumerate().map(declare);
                quote!((#(#parts,)*))
            }
        }
    }
}

fn name_in(pattern: Option<&Pat>) -> Option<String> {
    let Pat::Ident(binding) = pattern? else { return None };
    Some(binding.ident.unraw().to_string())
}

/// The patterns of a tuple's or an array's parts, if each has one.
fn parts_of(pattern: Option<&Pat>) -> Vec<&Pat> {
    let is_rest = |part: &Pat| match part {
        Pat::Ident(binding) => binding.subpat.as_ref().is_some_and(|(_, inner)| matches!(**inner, Pat::Rest(_))),
        part => matches!(part, Pat::Rest(_)),
    };
    match pattern {
        Some(Pat::Tuple(PatTuple { elems, .. }) | Pat::Slice(PatSlice { elems, .. })) if !elems.iter().any(is_rest) => {
            elems.iter().collect()
        }
        _ => Vec::new(),
    }
}

pub fn is_unaligned(attribute: &Attribute) -> bool {
    attribute.path().is_ident("unaligned")
}

pub fn field(tuple: &TokenStream, position: usize) -> TokenStream {
    let position = Index::from(position);
    quote!(#tuple.#position)
}

fn respanned(tokens: TokenStream, span: Span) -> TokenStream {
    let respan = |mut token: proc_macro2::TokenTree| {
        token.set_span(token.span().located_at(span));
        token
    };
    tokens.into_iter().map(respan).collect()
}

/// The name of a type such as `a::B<C>`, and its type argument if it has exactly one.
fn last_segment(ty: &Type) -> Option<(String, Option<&Type>)> {
    let Type::Path(path) = ty else { return None };
    let segment = path.path.segments.last()?;
    let argument = match &segment.arguments {
        PathArguments::AngleBracketed(list) if list.args.len() == 1 => match &list.args[0] {
            GenericArgument::Type(argument) => Some(argument),
            _ => None,
        },
        _ => None,
    };
    Some((segment.ident.to_string(), argument))
}

/// The names of the traits that bound a type, if it is an `impl Trait` or one of the generic parameters.
fn bounds_of(ty: &Type, generics: &Generics) -> Option<Vec<String>> {
    let name = |bound: &TypeParamBound| match bound {
        TypeParamBound::Trait(bound) => Some(bound.path.segments.last()?.ident.to_string()),
        _ => None,
    };
    if let Type::ImplTrait(written) = ty {
        return Some(written.bounds.iter().filter_map(name).collect());
    }
    let is_named = |ty: &Type, name| matches!(ty, Type::Path(path) if path.qself.is_none() && path.path.is_ident(name));
    let declared = generics.type_params().find(|parameter| is_named(ty, &parameter.ident))?;
    let clauses = generics.where_clause.iter().flat_map(|clause| &clause.predicates).filter_map(|it| match it {
        WherePredicate::Type(clause) if is_named(&clause.bounded_ty, &declared.ident) => Some(&clause.bounds),
        _ => None,
    });
    Some(declared.bounds.iter().chain(clauses.flatten()).filter_map(name).collect())
}

/// Adds what a launch needs of the generic parameters: that types are `'static`, since they are part of its key.
pub fn launch_generics(generics: &Generics, parameters: &[Parameter<'_>]) -> Generics {
    let types = generics.type_params().map(|parameter| &parameter.ident);
    let bounds = parameters.iter().map(|parameter| parameter.bounds(generics));
    let added: syn::WhereClause = syn::parse_quote!(where #(#types: 'static,)* #(#bounds)*);
    let mut generics = generics.clone();
    generics.make_where_clause().predicates.extend(added.predicates);
    generics
}
