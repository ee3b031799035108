//! A result's shape, as data that a framework can evaluate on symbolic sizes.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{BinOp, Error, Expr, Ident, RangeLimits, Result};

use crate::parameter::{Parameter, Role};

/// The position of the argument `name`. Results are not counted, since the caller does not pass them.
pub fn argument(name: &Ident, parameters: &[Parameter], fits: impl Fn(&Parameter) -> bool) -> Option<usize> {
    parameters.iter().filter(|it| !it.is_result()).position(|it| it.name == *name && fits(it))
}

/// A `Modes` for one entry of `#[shape(..)]`.
pub fn modes(entry: &Expr, parameters: &[Parameter]) -> Result<TokenStream> {
    if let Expr::Index(index) = entry
        && let Expr::Range(range) = &*index.index
        && let RangeLimits::HalfOpen(_) = range.limits
    {
        let tensor = tensor(&index.expr, parameters)?;
        let start = range.start.as_ref().map_or(quote!(0), |start| quote!(#start));
        let end = range.end.as_ref().map_or(quote!(None), |end| quote!(Some(#end)));
        return Ok(quote!(Modes::Range { tensor: #tensor, start: #start, end: #end }));
    }
    extent(entry, parameters).map(|extent| quote!(Modes::One(#extent)))
}

fn extent(expression: &Expr, parameters: &[Parameter]) -> Result<TokenStream> {
    let unknown = || {
        Error::new_spanned(expression, "an extent is `x[mode]`, an integer, a scalar parameter, or + - * / of those")
    };
    Ok(match expression {
        Expr::Paren(inner) => extent(&inner.expr, parameters)?,
        Expr::Lit(number) => quote!(Extent::Constant(#number)),
        Expr::Index(index) => {
            let (tensor, mode) = (tensor(&index.expr, parameters)?, &index.index);
            quote!(Extent::Of { tensor: #tensor, mode: #mode })
        }
        Expr::Path(path) => {
            let is_scalar = |it: &Parameter| matches!(it.role, Role::Scalar { .. }) && !it.is_optional;
            let scalar = argument(path.path.require_ident()?, parameters, is_scalar).ok_or_else(unknown)?;
            quote!(Extent::Scalar(#scalar))
        }
        Expr::Binary(binary) => {
            let operation = match binary.op {
                BinOp::Add(_) => quote!(Add),
                BinOp::Sub(_) => quote!(Subtract),
                BinOp::Mul(_) => quote!(Multiply),
                BinOp::Div(_) => quote!(Divide),
                _ => return Err(unknown()),
            };
            let (left, right) = (extent(&binary.left, parameters)?, extent(&binary.right, parameters)?);
            quote!(Extent::Apply(Arithmetic::#operation, &#left, &#right))
        }
        _ => return Err(unknown()),
    })
}

fn tensor(expression: &Expr, parameters: &[Parameter]) -> Result<usize> {
    let name = if let Expr::Path(path) = expression { path.path.get_ident() } else { None };
    name.and_then(|name| argument(name, parameters, |it| it.is_given_tensor() && !it.is_optional))
        .ok_or_else(|| Error::new_spanned(expression, "expected a tensor that the caller always passes"))
}
