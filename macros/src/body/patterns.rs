//! Turns a `match` on numbers and booleans into comparisons, which work at either stage.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Expr, ExprMatch, Ident, Index, Lit, Pat, Path, RangeLimits, parse_quote_spanned};

/// What a pattern asks of a value, if it is made of scalars and tuples alone.
#[derive(Default)]
struct Test {
    conditions: Vec<TokenStream>,
    bindings: TokenStream,
}

fn is_upper_case(ident: &Ident) -> bool {
    let name = ident.to_string();
    name.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase)
}

/// `LIMIT` and `u32::MAX` are taken for constants, and `Kind::F16` for a variant.
fn is_constant(path: &Path) -> bool {
    let mut parts = path.segments.iter().rev().map(|segment| &segment.ident);
    parts.next().is_some_and(is_upper_case) && parts.all(|part| part.to_string().starts_with(char::is_lowercase))
}

impl Test {
    fn of(pattern: &Pat, subject: &TokenStream) -> Option<Test> {
        let mut test = Test::default();
        test.add(pattern, subject).map(|()| test)
    }

    fn add(&mut self, pattern: &Pat, subject: &TokenStream) -> Option<()> {
        let span = pattern.span();
        let scalar = quote_spanned!(span=> #subject.__scalar());
        let equals = |value: &dyn ToTokens| quote_spanned!(span=> (#scalar == #value));
        match pattern {
            Pat::Wild(_) => {}
            Pat::Paren(inner) => self.add(&inner.pat, subject)?,
            Pat::Lit(value) if matches!(value.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_)) => {
                self.conditions.push(equals(value));
            }
            Pat::Path(value) if is_constant(&value.path) => self.conditions.push(equals(value)),
            Pat::Ident(name) if is_upper_case(&name.ident) => self.conditions.push(equals(&name.ident)),
            Pat::Ident(name) if name.by_ref.is_none() && !name.ident.to_string().starts_with(char::is_uppercase) => {
                let (mutability, ident) = (name.mutability, &name.ident);
                self.bindings.extend(quote!(#[allow(unused)] let #mutability #ident = #subject;));
                name.subpat.iter().try_for_each(|(_, inner)| self.add(inner, subject))?;
            }
            Pat::Range(range) => {
                self.conditions.extend(range.start.iter().map(|start| quote_spanned!(span=> (#scalar >= #start))));
                self.conditions.extend(range.end.iter().map(|end| match range.limits {
                    RangeLimits::HalfOpen(_) => quote_spanned!(span=> (#scalar < #end)),
                    RangeLimits::Closed(_) => quote_spanned!(span=> (#scalar <= #end)),
                }));
            }
            Pat::Or(choices) => {
                let tests = choices.cases.iter().map(|case| Test::of(case, subject).filter(|t| t.bindings.is_empty()));
                let cases: Vec<_> = tests.map(|test| test.map(|test| test.condition(span))).collect::<Option<_>>()?;
                self.conditions.push(quote_spanned!(span=> (#(#cases)|*)));
            }
            Pat::Tuple(tuple) => {
                for (position, part) in tuple.elems.iter().enumerate() {
                    let position = Index { index: position as u32, span };
                    self.add(part, &quote_spanned!(span=> (#subject.#position)))?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn condition(&self, span: Span) -> TokenStream {
        let all = &self.conditions;
        if all.is_empty() { quote_spanned!(span=> true) } else { quote_spanned!(span=> (#(#all)&*)) }
    }
}

pub fn is_value_test(pattern: &Pat) -> bool {
    Test::of(pattern, &quote!(_)).is_some_and(|test| !test.conditions.is_empty())
}

pub fn compares_values(choice: &ExprMatch) -> bool {
    choice.arms.iter().all(|arm| arm.attrs.is_empty() && Test::of(&arm.pat, &quote!(_)).is_some())
        && choice.arms.iter().any(|arm| arm.guard.is_some() || is_value_test(&arm.pat))
}

/// The plain counterpart of the subject, as deep as any of the patterns looks into it.
fn stand_in(patterns: Vec<&Pat>, subject: TokenStream, span: Span) -> TokenStream {
    fn tuples<'a>(pattern: &'a Pat, found: &mut Vec<&'a syn::PatTuple>) {
        match pattern {
            Pat::Tuple(tuple) => found.push(tuple),
            Pat::Paren(inner) => tuples(&inner.pat, found),
            Pat::Or(choices) => choices.cases.iter().for_each(|case| tuples(case, found)),
            Pat::Ident(name) => name.subpat.iter().for_each(|(_, inner)| tuples(inner, found)),
            _ => {}
        }
    }

    let mut found = Vec::new();
    patterns.into_iter().for_each(|pattern| tuples(pattern, &mut found));
    let Some(first) = found.first() else { return quote_spanned!(span=> __stage::Subject(&#subject).plain()) };
    let parts = (0..first.elems.len()).map(|position| {
        let index = Index { index: position as u32, span };
        let parts = found.iter().filter_map(|tuple| tuple.elems.get(position)).collect();
        stand_in(parts, quote_spanned!(span=> (#subject.#index)), span)
    });
    quote_spanned!(span=> (#(#parts,)*))
}

/// An `if` chain on `subject`, not yet rewritten, for a match that [`compares_values`].
pub fn as_branches(choice: &ExprMatch, subject: &Ident) -> Expr {
    let span = choice.match_token.span;
    let mut chain: Option<TokenStream> = None;
    for arm in choice.arms.iter().rev() {
        let test = Test::of(&arm.pat, &subject.to_token_stream()).unwrap_or_default();
        let (at, bindings, body) = (arm.pat.span(), &test.bindings, &arm.body);
        let body = quote_spanned!(at=> { #bindings #body });
        let condition = test.condition(at);
        // Rust has checked that the arms cover everything, so the last needs no test.
        chain = match (&arm.guard, chain) {
            (Some(_), None) => None,
            (None, None) => Some(body),
            (None, Some(rest)) => Some(quote_spanned!(at=> if #condition #body else #rest)),
            (Some((_, guard)), Some(rest)) => {
                Some(quote_spanned!(at=> if #condition && ({ #bindings #guard }) #body else #rest))
            }
        };
    }
    let patterns: Vec<_> = choice.arms.iter().filter(|arm| arm.guard.is_none()).map(|arm| &arm.pat).collect();
    let plain = stand_in(patterns.clone(), subject.to_token_stream(), choice.expr.span());
    let end = choice.arms.last().map_or(span, |arm| arm.body.span());
    let arms = quote_spanned!(end=> #(#patterns => ()),*);
    let check = quote_spanned!(span=> match #plain { #arms });
    let coverage = quote!(#[allow(unused, clippy::all, clippy::pedantic)] let _ = || #check;);
    let mut block: syn::ExprBlock = parse_quote_spanned!(span=> { #chain });
    block.block.stmts.insert(0, syn::Stmt::Item(syn::Item::Verbatim(coverage)));
    Expr::Block(block)
}
