//! One parameter of an operator, read from its type and attributes.

use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, FnArg, GenericArgument, Ident, Pat, PathArguments, Result, Token, Type};

/// Those that Rust allows as names, with `r#` if need be.
const PYTHON_KEYWORDS: &str = "and as assert async await break class continue def del elif else except finally for from \
                               global if import in is lambda nonlocal not or pass raise return try while with yield";

pub struct Parameter {
    pub name: Ident,
    pub role: Role,
    /// Of a tensor's elements, or of the scalar.
    pub ty: Type,
    pub is_optional: bool,
}

pub enum Role {
    Input,
    Mutated,
    Like(Ident),
    Shaped(Vec<Expr>),
    Scalar { default: Option<Box<Expr>> },
}

impl Parameter {
    /// It takes its own attributes off the function.
    pub fn take(argument: &mut FnArg) -> Result<Self> {
        let FnArg::Typed(typed) = argument else {
            return Err(Error::new_spanned(argument, "an operator is a free function"));
        };
        let Pat::Ident(pattern) = &*typed.pat else {
            return Err(Error::new_spanned(&typed.pat, "an operator's parameter needs a name"));
        };
        let name = usable_name(&pattern.ident)?;
        let inner = argument_of(&typed.ty, "Option");
        let (mut role, ty) = match inner.unwrap_or(&typed.ty) {
            Type::Reference(reference) => match argument_of(&reference.elem, "DeviceTensor") {
                Some(element) => (if reference.mutability.is_some() { Role::Mutated } else { Role::Input }, element),
                None => return Err(Error::new_spanned(reference, "expected `&DeviceTensor<_>` or a scalar")),
            },
            scalar => (Role::Scalar { default: None }, scalar),
        };
        let (ty, is_optional) = (ty.clone(), inner.is_some());

        let is_ours =
            |it: &mut syn::Attribute| ["like", "shape", "default"].iter().any(|name| it.path().is_ident(name));
        for attribute in typed.attrs.extract_if(.., is_ours) {
            let is = |name| attribute.path().is_ident(name);
            role = match role {
                Role::Mutated if is("like") => Role::Like(attribute.parse_args()?),
                Role::Mutated if is("shape") => Role::Shaped(Vec::from_iter(
                    attribute.parse_args_with(Punctuated::<Expr, Token![,]>::parse_terminated)?,
                )),
                Role::Scalar { default: None } if is("default") && !is_optional => {
                    Role::Scalar { default: Some(attribute.parse_args()?) }
                }
                _ => {
                    let rule =
                        "a `&mut` tensor takes one `like` or `shape`, and a scalar that is no `Option` one `default`";
                    return Err(Error::new_spanned(attribute, rule));
                }
            };
        }
        Ok(Parameter { name, role, ty, is_optional })
    }

    pub fn is_result(&self) -> bool {
        matches!(self.role, Role::Like(_) | Role::Shaped(_))
    }

    /// Whether the caller passes a tensor for it.
    pub fn is_given_tensor(&self) -> bool {
        matches!(self.role, Role::Input | Role::Mutated)
    }

    pub fn has_type(&self, name: &Ident) -> bool {
        matches!(&self.ty, Type::Path(path) if path.path.is_ident(name))
    }
}

pub fn usable_name(name: &Ident) -> Result<Ident> {
    let text = name.unraw().to_string();
    if !text.is_ascii() || PYTHON_KEYWORDS.split(' ').any(|keyword| keyword == text) {
        return Err(Error::new(name.span(), format!("`{text}` cannot be a name in PyTorch; choose another")));
    }
    Ok(name.clone())
}

/// The `T` of `wrapper<T>`.
fn argument_of<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let last = match ty {
        Type::Group(group) => return argument_of(&group.elem, wrapper),
        Type::Path(path) => path.path.segments.last().filter(|last| last.ident == wrapper)?,
        _ => return None,
    };
    let PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    let GenericArgument::Type(argument) = arguments.args.first()? else { return None };
    Some(argument)
}
