//! Indexing, assignment and mutable borrows. Each operand is evaluated once, an assignment's right side first.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut;
use syn::{Expr, ExprAssign, ExprBinary, ExprIndex, ExprReference, Ident, Stmt, parse_quote_spanned};

use super::operators::{compound, span_of};
use super::{Change, Rewriter, shape, unsupported};

/// Evaluates `body` with `name` bound to `value`, whose temporaries live as long.
pub fn with_value(value: TokenStream, name: &Ident, body: TokenStream) -> TokenStream {
    let choice = quote!(match (#value) { #name => #body });
    quote_spanned!(name.span()=> (#choice))
}

/// The binding that a place is part of, unless a `*` comes between.
fn root(place: &Expr) -> Option<&syn::ExprPath> {
    match shape::bare(place) {
        Expr::Path(path) => Some(path),
        Expr::Field(field) => root(&field.base),
        Expr::Index(index) => root(&index.expr),
        _ => None,
    }
}

/// The methods of `std`'s collections that need their receiver mutable. An element is otherwise indexed for reading.
fn mutates(method: &Ident) -> bool {
    const NAMES: &str = "push pop insert remove extend extend_from_slice append clear truncate resize retain drain \
        swap sort sort_by sort_by_key sort_unstable reverse fill copy_from_slice take replace push_str entry";
    let name = method.to_string();
    name.ends_with("_mut") || NAMES.split_whitespace().any(|known| known == name)
}

impl Rewriter {
    fn note(&mut self, place: &Expr, change: fn(usize) -> Change) {
        let binding = root(place).and_then(|root| self.binding_of(root));
        let number = binding.filter(|binding| binding.deferred_at != Some(self.region_depth)).and_then(|b| b.number);
        if !self.is_plain {
            self.changed.extend(number.map(change));
        }
    }

    fn is_in_variable(&self, place: &Expr) -> bool {
        root(place).is_some_and(|root| self.variable(root).is_some())
    }

    pub(super) fn index(&mut self, index: ExprIndex) -> TokenStream {
        let span = index.bracket_token.span.join();
        let is_variable = matches!(shape::bare(&index.expr), Expr::Path(path) if self.variable(path).is_some());
        if let Expr::Range(_) = shape::bare(&index.index) {
            let (base, range) = (self.expr(*index.expr), self.expr(*index.index));
            return quote_spanned!(span=> #base[#range]);
        }
        if !self.is_in_variable(&index.expr) {
            let (base, position) = (self.expr(*index.expr), self.expr(*index.index));
            return quote_spanned!(span=> (*#base.__at(#position)));
        }
        // The index may assign to the variable, which is therefore read afterwards.
        let is_nested = matches!(shape::bare(&index.expr), Expr::Index(_));
        let base = match shape::into_bare(*index.expr) {
            name if is_variable => quote_spanned!(name.span()=> #name.value),
            base => self.expr(base),
        };
        let (position, key) = (self.expr(*index.index), self.temporary("index", span));
        if is_nested {
            return quote_spanned!(span=> (*#base.__at(#position)));
        }
        let element = with_value(position, &key, quote_spanned!(span=> #base.__at(#key)));
        quote_spanned!(span=> (*#element))
    }

    /// A place with Rust's own indexing, which takes `&` or `&mut` as its use demands.
    fn native_place(&mut self, place: Expr, variable: fn(&Self, &syn::ExprPath) -> TokenStream) -> TokenStream {
        match shape::into_bare(place) {
            Expr::Path(path) if self.variable(&path).is_some() => variable(self, &path),
            Expr::Field(syn::ExprField { base, dot_token, member, .. }) => {
                let base = self.native_place(*base, variable);
                quote!(#base #dot_token #member)
            }
            Expr::Index(index) => {
                let (base, position) = (self.native_place(*index.expr, variable), self.expr(*index.index));
                quote_spanned!(index.bracket_token.span.join()=> #base[#position])
            }
            other => {
                let (span, other) = (other.span(), self.expr(other));
                quote_spanned!(span=> (#other))
            }
        }
    }

    fn written_place(&mut self, place: Expr) -> TokenStream {
        self.native_place(place, |_, name| quote_spanned!(name.span()=> (*#name)))
    }

    fn borrowed_place(&mut self, place: Expr) -> TokenStream {
        self.native_place(place, |this, name| this.read(name))
    }

    fn lent_place(&mut self, place: Expr) -> TokenStream {
        self.native_place(place, |_, name| quote_spanned!(name.span()=> (*#name.lend())))
    }

    /// Lends each variable that the header of a `for` runs through with `&mut` or `iter_mut`, for the whole loop.
    pub(super) fn lend_to_loop(&mut self, source: &mut Expr) {
        let place = match source {
            Expr::Reference(borrow) if borrow.mutability.is_some() => &mut *borrow.expr,
            Expr::MethodCall(call) if call.method == "iter_mut" => &mut *call.receiver,
            Expr::MethodCall(call) => {
                self.lend_to_loop(&mut call.receiver);
                return call.args.iter_mut().for_each(|argument| self.lend_to_loop(argument));
            }
            Expr::Paren(inner) => return self.lend_to_loop(&mut inner.expr),
            _ => return,
        };
        if root(place).is_some() {
            self.note(place, Change::Assigned);
            *place = Expr::Verbatim(self.lent_place(std::mem::replace(place, Expr::PLACEHOLDER)));
        }
    }

    pub(super) fn mutable_borrow(&mut self, borrow: ExprReference) -> TokenStream {
        let ExprReference { and_token, mutability, expr, .. } = borrow;
        let place = match root(&expr) {
            Some(_) => self.borrowed_place(*expr),
            None if matches!(shape::bare(&expr), Expr::Index(_) | Expr::Field(_)) => self.borrowed_place(*expr),
            None => self.expr(*expr),
        };
        quote_spanned!(and_token.span=> (#and_token #mutability #place))
    }

    /// A call, whose `&mut` arguments may borrow variables: each is read before it and written back after it.
    pub(super) fn call(&mut self, mut call: Expr) -> TokenStream {
        let span = call.span();
        let arguments = match &mut call {
            Expr::Call(call) => {
                // A closure may own a cell.
                if matches!(&*call.func, Expr::Path(path) if self.binding_of(path).is_some()) {
                    let func = &call.func;
                    self.watch(&syn::parse_quote_spanned!(span=> &#func), None);
                }
                visit_mut::VisitMut::visit_expr_mut(self, &mut call.func);
                &mut call.args
            }
            Expr::MethodCall(call) => {
                let receiver = std::mem::replace(&mut *call.receiver, Expr::PLACEHOLDER);
                self.watch(&receiver, Some(&call.method));
                let is_part = matches!(shape::bare(&receiver), Expr::Index(_) | Expr::Field(_));
                let is_changed = is_part && mutates(&call.method);
                let receiver = if is_changed { self.borrowed_place(receiver) } else { self.expr(receiver) };
                *call.receiver = Expr::Verbatim(receiver);
                &mut call.args
            }
            _ => return call.into_token_stream(),
        };
        let mut lends = false;
        for argument in arguments {
            self.watch(argument, None);
            let tokens = match std::mem::replace(argument, Expr::PLACEHOLDER) {
                Expr::Reference(borrow) if borrow.mutability.is_some() && root(&borrow.expr).is_some() => {
                    self.note(&borrow.expr, Change::Lent);
                    lends |= self.is_in_variable(&borrow.expr);
                    let place = self.lent_place(*borrow.expr);
                    let (and_token, mutability) = (borrow.and_token, borrow.mutability);
                    quote!(#and_token #mutability #place)
                }
                mut other => {
                    self.take_variable(&mut other, "__passed");
                    self.expr(other)
                }
            };
            *argument = Expr::Verbatim(tokens);
        }
        if !lends {
            return call.into_token_stream();
        }
        let block = quote!({ let __result = #call; __result });
        quote_spanned!(span=> (#block))
    }

    pub(super) fn assignment(&mut self, assignment: ExprAssign) -> TokenStream {
        let span = assignment.eq_token.span;
        let place = shape::into_bare(*assignment.left);
        if !self.is_plain && matches!(place, Expr::Tuple(_) | Expr::Array(_)) {
            let mut assignments = Vec::new();
            let pattern = self.destructure(place, &mut assignments);
            let value = self.value(*assignment.right);
            self.statements(&mut assignments);
            let choice = quote!(match (#value) { #pattern => { #(#assignments)* } });
            return quote_spanned!(span=> (#choice));
        }
        if !self.is_plain && matches!(place, Expr::Struct(_) | Expr::Call(_)) {
            return unsupported(place.span(), "device code cannot assign to a struct pattern; assign to each field");
        }
        self.note(&place, Change::Assigned);
        let is_exact = shape::takes_type_from_use(&assignment.right) || shape::may_coerce(&assignment.right);
        let set = Ident::new(if is_exact { "set_exactly" } else { "set" }, span);
        let value = self.value(*assignment.right);
        let name = self.temporary("value", span);
        let is_plain = self.is_plain && !self.is_in_variable(&place);
        let store = match place {
            // Its type may be unknown so far, which a method call cannot bear.
            Expr::Path(path) if self.variable(&path).is_some_and(|binding| binding.deferred_at.is_some()) => {
                quote_spanned!(span=> __stage::Local::#set(&#path, #name))
            }
            Expr::Path(path) if self.variable(&path).is_some() => quote_spanned!(span=> #path.#set(#name)),
            Expr::Path(_) | Expr::Infer(_) => return quote_spanned!(span=> (#place = #value)),
            place if is_plain => {
                let place = self.expr(place);
                return quote_spanned!(span=> (#place = #value));
            }
            Expr::Index(index) => {
                let (base, position) = (self.written_place(*index.expr), self.expr(*index.index));
                quote_spanned!(index.bracket_token.span.join()=> #base.__slot(#position).#set(#name))
            }
            place => {
                let place = self.written_place(place);
                quote_spanned!(span=> #place.__place().#set(#name))
            }
        };
        with_value(value, &name, store)
    }

    /// The pattern for the left side of `(a, b) = ..`, and an assignment for each of its places.
    fn destructure(&mut self, place: Expr, assignments: &mut Vec<Stmt>) -> TokenStream {
        let span = place.span();
        let mut all =
            |parts: Vec<Expr>| parts.into_iter().map(|p| self.destructure(p, assignments)).collect::<Vec<_>>();
        match shape::into_bare(place) {
            Expr::Tuple(tuple) => {
                let parts = all(tuple.elems.into_iter().collect());
                quote_spanned!(span=> (#(#parts,)*))
            }
            Expr::Array(array) => {
                let parts = all(array.elems.into_iter().collect());
                quote_spanned!(span=> [#(#parts),*])
            }
            ignored @ (Expr::Infer(_) | Expr::Range(_)) => ignored.into_token_stream(),
            place => {
                let name = self.temporary("part", Span::mixed_site());
                assignments.push(parse_quote_spanned!(span=> #place = #name;));
                name.into_token_stream()
            }
        }
    }

    pub(super) fn compound_assignment(&mut self, assignment: ExprBinary) -> TokenStream {
        let ExprBinary { left, op, right, .. } = assignment;
        let span = span_of(&op);
        self.note(&left, Change::Assigned);
        let value = self.value(*right);
        if self.is_plain && !self.is_in_variable(&left) {
            let place = self.expr(*left);
            return quote_spanned!(span=> (#place #op #value));
        }
        let operator = Ident::new(compound(&op).unwrap_or_default(), span);
        let name = self.temporary("value", span);
        let update = match shape::into_bare(*left) {
            Expr::Index(index) => {
                let (base, position) = (self.written_place(*index.expr), self.expr(*index.index));
                quote_spanned!(span=> #base.__update_at(#position, __stage::operator::#operator, #name))
            }
            place => {
                let place = self.written_place(place);
                quote_spanned!(span=> #place.__update(__stage::operator::#operator, #name))
            }
        };
        with_value(value, &name, update)
    }
}
