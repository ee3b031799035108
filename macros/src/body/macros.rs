//! Macro calls: `host!`, the macros that work at both stages, and the arguments of the rest.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Block, Expr, Ident, Lit, Macro, Pat, Token, parse_quote_spanned};

use super::{Rewriter, shape, unsupported};

type Arguments = Punctuated<Expr, Token![,]>;

/// The macros of `std` whose arguments are not evaluated.
const QUOTING: [&str; 9] =
    ["stringify", "concat", "cfg", "env", "option_env", "include", "include_str", "include_bytes", "compile_error"];

/// The names that a format string captures.
fn captured(format: &str) -> Vec<String> {
    let unescaped = format.replace("{{", "");
    let placeholders = unescaped.split('{').skip(1).filter_map(|rest| rest.split('}').next());
    let mut names: Vec<_> = placeholders.filter_map(|inside| inside.split(':').next()).map(str::to_owned).collect();
    names.sort();
    names.dedup();
    names
}

impl Rewriter {
    /// Whether the call is an expression that this module has anything to do with.
    pub(super) fn rewrites_macro(&self, call: &Macro) -> bool {
        let name = shape::macro_name(call);
        name == "host"
            || call.parse_body_with(Arguments::parse_terminated).is_ok() && is_from_std(&name)
            || self.mentions_variable(call)
    }

    fn mentions_variable(&self, call: &Macro) -> bool {
        shape::mentions(call.tokens.clone(), &|word| self.is_variable(word))
    }

    pub(super) fn macro_call(&mut self, mut call: Macro) -> TokenStream {
        let (name, span) = (shape::macro_name(&call), call.path.span());
        let arguments = call.parse_body_with(Arguments::parse_terminated);
        call.tokens = match (name.as_str(), arguments) {
            ("host", _) => match call.parse_body_with(Block::parse_within) {
                Ok(mut statements) => {
                    let outer = std::mem::replace(&mut self.is_plain, true);
                    self.statements(&mut statements);
                    self.is_plain = outer;
                    quote!(#(#statements)*)
                }
                Err(error) => error.into_compile_error(),
            },
            (name, _) if QUOTING.contains(&name) => call.tokens,
            ("matches", _) => match matches_as_match(span).parse2(call.tokens.clone()) {
                Ok(choice) => {
                    let choice = self.expr(choice);
                    return quote_spanned!(span=> (#choice));
                }
                Err(_) => call.tokens,
            },
            (name, Ok(arguments)) => {
                let arguments: Vec<_> = arguments.into_iter().collect();
                if let Some(staged) = self.staged_macro(name, &arguments, span) {
                    return staged;
                }
                self.macro_arguments(arguments)
            }
            (_, Err(_)) => match repetition.parse2(call.tokens.clone()) {
                Ok((element, count)) => {
                    let (element, count) = (self.expr(element), self.expr(count));
                    quote!(#element; #count)
                }
                Err(_) if self.mentions_variable(&call) => {
                    let message = "this macro's arguments are not expressions, so they cannot use a variable that is \
                                   assigned to; copy it with `let` first";
                    return unsupported(span, message);
                }
                Err(_) => call.tokens,
            },
        };
        quote_spanned!(span=> (#call))
    }

    /// Expressions, among which may be a format string and its named arguments.
    fn macro_arguments(&mut self, arguments: Vec<Expr>) -> TokenStream {
        let mut captures = Vec::new();
        let mut all = Vec::new();
        let mut has_format = false;
        for argument in arguments {
            match shape::bare(&argument) {
                Expr::Lit(syn::ExprLit { lit: Lit::Str(format), .. }) if !has_format => {
                    has_format = true;
                    let names = captured(&format.value()).into_iter().filter(|name| self.is_variable(name));
                    captures.extend(names.map(|name| Ident::new(&name, format.span())));
                }
                Expr::Assign(named) if has_format => {
                    let (name, value) = (&named.left, self.expr((*named.right).clone()));
                    captures.retain(|capture| *capture != name.to_token_stream().to_string());
                    all.push(quote!(#name = #value));
                    continue;
                }
                _ => {}
            }
            all.push(self.expr(argument));
        }
        let values = captures.iter().map(|name| self.read(name));
        quote!(#(#all),* #(, #captures = #values)*)
    }

    fn staged_macro(&mut self, name: &str, arguments: &[Expr], span: Span) -> Option<TokenStream> {
        if self.is_plain {
            return None;
        }
        if let Some(assertion) = name.strip_prefix("debug_").filter(|rest| rest.starts_with("assert")) {
            let check = self.staged_macro(assertion, arguments, span)?;
            return Some(quote!((if ::core::cfg!(debug_assertions) { #check })));
        }
        let message = |this: &mut Self, parts: &[Expr]| match parts {
            [] => quote!(::std::string::String::new()),
            _ => {
                let parts = this.macro_arguments(parts.to_vec());
                quote!(::std::format!(#parts))
            }
        };
        Some(match (name, arguments) {
            ("assert", [condition, rest @ ..]) => {
                let claim = quote!(::core::stringify!(#condition));
                let (condition, message) = (self.expr(condition.clone()), message(self, rest));
                quote_spanned!(span=> __stage::condition(#condition).assert(#claim, || #message))
            }
            ("assert_eq" | "assert_ne", [left, right, rest @ ..]) => {
                let op = if name == "assert_eq" { quote!(==) } else { quote!(!=) };
                let claim = quote!(::core::stringify!(#left #op #right));
                let (left, right, message) = (self.expr(left.clone()), self.expr(right.clone()), message(self, rest));
                let comparison = Ident::new(if name == "assert_eq" { "Equal" } else { "NotEqual" }, span);
                quote_spanned!(span=> __stage::Compare(&(#left), &(#right)).assert(__stage::#comparison, #claim, || #message))
            }
            ("print" | "println", _) => {
                let parts = if arguments.is_empty() { quote!("") } else { self.macro_arguments(arguments.to_vec()) };
                let ending = if name == "println" { "\n" } else { "" };
                let text = quote!(::core::format_args!(#parts));
                let on_host = quote!(|__text| ::std::print!("{__text}"));
                quote_spanned!(span=> __stage::print(#text, #ending, #on_host))
            }
            _ => return None,
        })
    }
}

/// The macros of `std` that take expressions and give one. Any other may declare names, so stays a statement.
fn is_from_std(name: &str) -> bool {
    const NAMES: &str = "assert assert_eq assert_ne debug_assert debug_assert_eq debug_assert_ne print println eprint \
        eprintln panic unreachable todo unimplemented write writeln dbg vec format matches";
    NAMES.split_whitespace().any(|known| known == name)
}

fn repetition(input: ParseStream) -> syn::Result<(Expr, Expr)> {
    let element = input.parse()?;
    input.parse::<Token![;]>()?;
    Ok((element, input.parse()?))
}

fn matches_as_match(span: Span) -> impl Parser<Output = Expr> {
    move |input: ParseStream| {
        let value: Expr = input.parse()?;
        input.parse::<Token![,]>()?;
        let pattern = Pat::parse_multi_with_leading_vert(input)?;
        let guard = input.parse::<Option<Token![if]>>()?.map(|_| input.parse::<Expr>()).transpose()?.into_iter();
        input.parse::<Option<Token![,]>>()?;
        Ok(parse_quote_spanned!(span=> match (#value) { #pattern #(if #guard)* => true, _ => false }))
    }
}
