//! Statements and the names they bind. A `mut` binding that the body changes becomes a variable: the value `x` is then
//! written `x.value.current`, and the place `x` is `*x`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprMacro, ExprPath, Ident, Local, Pat, PatIdent, Stmt, Type};

use super::effects::{Written, names_cell};
use super::{Change, Rewriter, shape};

pub struct Binding {
    pub name: String,
    /// Its place in the order of bindings, if it may become a variable.
    pub number: Option<usize>,
    pub is_variable: bool,
    /// For a `let` with no value, the depth of its region.
    pub deferred_at: Option<usize>,
    pub written: Written,
}

/// The identifiers that a pattern binds.
pub fn bound_by(pattern: &mut Pat, visit: &mut dyn FnMut(&mut PatIdent)) {
    struct Finder<'a>(&'a mut dyn FnMut(&mut PatIdent));

    impl VisitMut for Finder<'_> {
        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            // By convention the others are constants and variants.
            if !binding.ident.unraw().to_string().starts_with(char::is_uppercase) || binding.mutability.is_some() {
                self.0(binding);
            }
            visit_mut::visit_pat_ident_mut(self, binding);
        }

        fn visit_type_mut(&mut self, _: &mut Type) {}
    }

    Finder(visit).visit_pat_mut(pattern);
}

/// `value` as the declared type, for which a plain scalar may stand where that is a `Val`.
pub fn converted(value: TokenStream, ty: &Type) -> TokenStream {
    let is_named = !shape::mentions(ty.to_token_stream(), &|word| word == "impl");
    match shape::holds_val(ty) && is_named {
        true => quote_spanned!(value.span()=> __stage::Either::<_, #ty>::Then(#value).join()),
        false => value,
    }
}

impl Rewriter {
    pub(super) fn binding(&self, name: &str) -> Option<&Binding> {
        self.bindings.iter().rev().find(|binding| binding.name == name)
    }

    pub(super) fn binding_of(&self, path: &ExprPath) -> Option<&Binding> {
        self.binding(&path.path.get_ident().filter(|_| path.qself.is_none())?.unraw().to_string())
    }

    pub(super) fn variable(&self, path: &ExprPath) -> Option<&Binding> {
        self.binding_of(path).filter(|binding| binding.is_variable)
    }

    pub(super) fn is_variable(&self, name: &str) -> bool {
        self.binding(name.trim_start_matches("r#")).is_some_and(|binding| binding.is_variable)
    }

    pub(super) fn read(&self, name: &impl ToTokens) -> TokenStream {
        quote_spanned!(name.span()=> (#name.value.current))
    }

    /// If the expression, which Rust would move or copy, is a variable, has it take the value by `method`.
    pub(super) fn take_variable(&mut self, expr: &mut Expr, method: &str) {
        if let Expr::Path(path) = shape::bare(expr)
            && path.attrs.is_empty()
            && self.variable(path).is_some()
        {
            let method = Ident::new(method, path.span());
            self.watches.has_uses = true;
            *expr = Expr::Verbatim(quote_spanned!(path.span()=> #path.value.#method()));
        }
    }

    /// Rewrites an expression that Rust would move or copy.
    pub(super) fn value(&mut self, mut expr: Expr) -> TokenStream {
        self.take_variable(&mut expr, "__owned");
        self.expr(expr)
    }

    pub(super) fn scoped<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.bindings.len();
        let result = body(self);
        self.bindings.truncate(outer);
        result
    }

    /// Brings a name into scope, and gives the method that makes it a variable if it is one.
    fn declare(&mut self, ident: &Ident, may_vary: bool) -> Option<TokenStream> {
        self.bindings_seen += 1;
        let number = Some(self.bindings_seen).filter(|_| may_vary && !self.is_plain);
        let is = |change: fn(usize) -> Change| number.is_some_and(|number| self.changed.contains(&change(number)));
        let (name, span) = (ident.unraw().to_string(), ident.span());
        let method = match (is(Change::Assigned), is(Change::Lent)) {
            (true, _) => Some(quote_spanned!(span=> variable(#name))),
            (false, true) => Some(quote_spanned!(span=> lent_variable(#name))),
            (false, false) => None,
        };
        let written = Written { is_mutable: may_vary, ..Written::default() };
        self.bindings.push(Binding { name, number, is_variable: method.is_some(), deferred_at: None, written });
        method
    }

    /// Says of the bindings from number `first` on that they have the written type `ty`.
    pub(super) fn note_type(&mut self, first: usize, ty: &Type, is_parameter: bool) {
        let says = |words: &[&str]| shape::mentions(ty.to_token_stream(), &|word| words.contains(&word));
        for Binding { written, .. } in &mut self.bindings[first..] {
            *written =
                Written { is_mutable: written.is_mutable || says(&["mut"]), is_typed: !says(&["_"]), is_parameter };
        }
    }

    /// Brings `self` into scope.
    pub(super) fn bind_receiver(&mut self, receiver: &syn::Receiver) {
        let written = Written { is_mutable: receiver.mutability.is_some(), is_typed: true, is_parameter: true };
        self.bindings.push(Binding {
            name: "self".into(),
            number: None,
            is_variable: false,
            deferred_at: None,
            written,
        });
    }

    /// Brings a pattern's names into scope, and gives the statements that must follow it.
    pub(super) fn bind(&mut self, pattern: &mut Pat) -> TokenStream {
        let mut statements = TokenStream::new();
        let mut seen = Vec::new();
        bound_by(pattern, &mut |binding| {
            let (ident, mutability) = (&binding.ident, binding.mutability);
            // The alternatives of an or-pattern bind the same names.
            if !seen.contains(ident) {
                seen.push(ident.clone());
                if let Some(method) = self.declare(ident, mutability.is_some() && binding.by_ref.is_none()) {
                    let value = quote_spanned!(ident.span()=> __stage::initial(#ident).#method);
                    statements.extend(quote!(#[allow(unused_mut)] let #mutability #ident = #value;));
                }
            }
            if self.is_variable(&ident.to_string()) {
                binding.mutability = None;
            }
        });
        statements
    }

    /// Brings a pattern's names into scope, none of them a variable.
    pub(super) fn bind_plainly(&mut self, pattern: &mut Pat) {
        bound_by(pattern, &mut |binding| _ = self.declare(&binding.ident, false));
    }

    pub(super) fn statements(&mut self, statements: &mut Vec<Stmt>) {
        self.scoped(|this| {
            let count = statements.len();
            let mut watch = super::exits::DropWatch::default();
            for (position, statement) in std::mem::take(statements).into_iter().enumerate() {
                let is_last = position + 1 == count;
                let declares = matches!(statement, Stmt::Local(_));
                // What a `cfg` removes may name what does not exist.
                let has_attribute =
                    statement.to_token_stream().into_iter().next().is_some_and(|first| first.to_string() == "#");
                let ((tokens, leaves), watches) =
                    this.watching(|this| this.noting_exits(|this| this.statement(statement, is_last)));
                let watches = (!has_attribute).then_some(watches);
                let tokens = watch.before(this, leaves, declares).into_iter().chain(watches).chain([tokens]).collect();
                statements.push(Stmt::Expr(Expr::Verbatim(tokens), None));
            }
            statements.splice(..0, watch.opening().map(|tokens| Stmt::Expr(Expr::Verbatim(tokens), None)));
        });
    }

    fn statement(&mut self, statement: Stmt, is_last: bool) -> TokenStream {
        let (mut expr, semicolon) = match statement {
            Stmt::Local(local) => {
                let makes_cell = local.init.is_some() && local.attrs.is_empty() && names_cell(local.to_token_stream());
                let (mut pattern, mut tokens) = (local.pat.clone(), self.local(local));
                tokens.extend(makes_cell.then(|| self.watch_cells(&mut pattern)));
                return tokens;
            }
            Stmt::Item(item) => return item.into_token_stream(),
            Stmt::Macro(call) if !self.rewrites_macro(&call.mac) => return call.into_token_stream(),
            Stmt::Macro(call) => (Expr::Macro(ExprMacro { attrs: call.attrs, mac: call.mac }), call.semi_token),
            Stmt::Expr(expr, semicolon) => (expr, semicolon),
        };
        self.take_variable(&mut expr, "__owned");
        self.replace(&mut expr, is_last && semicolon.is_none());
        match (semicolon, is_last) {
            (None, false) => quote!(#expr;),
            _ => quote!(#expr #semicolon),
        }
    }

    fn local(&mut self, local: Local) -> TokenStream {
        let Local { attrs, let_token, pat, init, semi_token, .. } = local;
        let (mut pattern, ty) = match pat {
            Pat::Type(typed) => (*typed.pat, Some(*typed.ty)),
            pattern => (pattern, None),
        };
        let annotation = ty.as_ref().map(|ty| quote!(: #ty));
        let head = quote!(#(#attrs)* #let_token);
        let Some(init) = init else { return self.deferred(head, pattern, ty) };
        let is_plain = self.is_plain || matches!(&*init.expr, Expr::Macro(m) if shape::macro_name(&m.mac) == "host");
        let is_typed = ty.is_some() || !shape::takes_type_from_use(&init.expr);
        let is_named = is_typed && !is_plain && is_computed(&init.expr);
        let takes_annotation = shape::takes_type_from_use(&init.expr) || shape::may_coerce(&init.expr);
        if matches!(*init.expr, Expr::If(_)) && shape::may_coerce(&init.expr) {
            self.expected.clone_from(&ty);
        }
        // A closure that assigns to variables does so through `&`.
        let head = if matches!(*init.expr, Expr::Closure(_)) { quote!(#[allow(unused_mut)] #head) } else { head };
        let (is_pointer, lends) = (shape::is_pointer(&init.expr), shape::may_lend(&init.expr));
        let mut value = if takes_all(&pattern) { self.value(*init.expr) } else { self.expr(*init.expr) };
        if let Some((keyword, otherwise)) = init.diverge {
            let otherwise = self.expr(*otherwise);
            let variables = self.bind(&mut pattern);
            return quote!(#head #pattern #annotation = #value #keyword #otherwise; #variables);
        }
        if let Pat::Ident(PatIdent { by_ref: None, subpat: None, mutability, ident, .. }) = &pattern {
            let span = ident.span();
            if let Some(method) = self.declare(ident, mutability.is_some() && !is_plain) {
                let initial = match &ty {
                    Some(ty) if takes_annotation => quote_spanned!(span=> __stage::initial::<#ty, _>(#value)),
                    Some(ty) => quote_spanned!(span=> __stage::declared::<#ty, _>().initial(#value)),
                    None => quote_spanned!(span=> __stage::initial(#value)),
                };
                let value = quote_spanned!(span=> #initial.#method);
                return quote!(#[allow(unused_mut)] #head #mutability #ident = #value #semi_token);
            }
            let last = self.bindings.len() - 1;
            self.bindings[last].written.is_typed = is_pointer;
            self.bindings[last].written.is_mutable |= lends;
            if let Some(ty) = &ty {
                self.note_type(last, ty, false);
                value = converted(value, ty);
            }
            if is_named && ty.as_ref().is_none_or(shape::holds_val) {
                let name = ident.unraw().to_string();
                value = quote_spanned!(span=> __stage::Naming(#value).named(#name));
            }
            return quote!(#head #pattern #annotation = #value #semi_token);
        }
        if let Some(ty) = &ty {
            value = converted(value, ty);
        }
        let variables = self.bind(&mut pattern);
        let mut names = TokenStream::new();
        bound_by(&mut pattern, &mut |PatIdent { ident, .. }| {
            let name = ident.unraw().to_string();
            if is_typed && !is_plain && !name.starts_with('_') && !self.is_variable(&name) {
                names.extend(quote_spanned!(ident.span()=> __stage::Naming(&#ident).named(#name);));
            }
        });
        let conditions = attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        if conditions.count() > 0 {
            names = TokenStream::new();
        }
        quote!(#head #pattern #annotation = #value #semi_token #names #variables)
    }

    /// `let x;`. A closure cannot give `x` its first value, so if a region does, `x` is a variable.
    fn deferred(&mut self, head: TokenStream, mut pattern: Pat, ty: Option<Type>) -> TokenStream {
        if let Pat::Ident(PatIdent { by_ref: None, subpat: None, mutability, ident, .. }) = &pattern {
            let is_variable = self.declare(ident, true).is_some();
            // Any assignment makes a variable of a `mut` binding.
            let depth = if mutability.is_some() { usize::MAX } else { self.region_depth };
            self.bindings.last_mut().into_iter().for_each(|binding| binding.deferred_at = Some(depth));
            if is_variable {
                let name = ident.unraw().to_string();
                let value = match &ty {
                    Some(ty) => quote_spanned!(ident.span()=> __stage::unassigned_as::<#ty, _>(#name)),
                    None => quote_spanned!(ident.span()=> __stage::unassigned(#name)),
                };
                return quote!(#head #ident = #value;);
            }
        } else {
            self.bind_plainly(&mut pattern);
        }
        let annotation = ty.map(|ty| quote!(: #ty));
        quote!(#head #pattern #annotation;)
    }
}

/// Whether the pattern binds every part of its value, by value.
fn takes_all(pattern: &Pat) -> bool {
    match pattern {
        Pat::Ident(binding) => binding.by_ref.is_none() && binding.subpat.is_none(),
        Pat::Tuple(syn::PatTuple { elems, .. }) | Pat::Slice(syn::PatSlice { elems, .. }) => {
            elems.iter().all(takes_all)
        }
        _ => false,
    }
}

/// Whether the value is made here, so that passing it through a function neither moves a place nor drops a temporary
/// that the `let` would keep.
fn is_computed(expr: &Expr) -> bool {
    match shape::bare(expr) {
        Expr::Call(_) | Expr::MethodCall(_) | Expr::Binary(_) | Expr::Index(_) | Expr::Try(_) | Expr::Loop(_) => true,
        Expr::Unary(unary) => !matches!(unary.op, syn::UnOp::Deref(_)),
        Expr::Cast(cast) => !shape::may_coerce(&cast.expr),
        Expr::Unsafe(block) => shape::tail(&block.block).is_some_and(is_computed),
        Expr::If(_) | Expr::Match(_) => !shape::may_coerce(expr) && !shape::diverges(expr),
        _ => false,
    }
}
