//! Has the tracer watch the plain values that a statement hands to calls, which could change them through a `&`.
//!
//! The questions go in statements of their own, before the user's, so that they alter no expression's types or
//! temporaries. They are answered in `warploom_codegen::lang::stage::effects`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprPath, FnArg, Ident, Pat, Signature, Type, UnOp};

use super::{Rewriter, shape};

/// What the code since the start of the statement has to be watched for.
#[derive(Default)]
pub struct Watches {
    /// The bindings that were in scope there.
    bindings: usize,
    /// Whether a binding has been used since, which might hold a mutable borrow of another.
    pub has_uses: bool,
    statements: Vec<TokenStream>,
}

/// What is known of a binding from how it is written.
#[derive(Clone, Copy, Default)]
pub struct Written {
    pub is_mutable: bool,
    /// Whether rustc knows its type from the start. Asking about a type that is still open would decide it.
    pub is_typed: bool,
    pub is_parameter: bool,
}

/// The methods by which `std`'s cells, locks, atomics and channels change.
fn changes_through_shared_reference(method: &Ident) -> bool {
    const NAMES: &str = "set replace replace_with swap take update borrow_mut try_borrow_mut get_or_init call_once \
        lock try_lock write try_write store compare_exchange compare_exchange_weak send try_send recv try_recv recv_timeout iter try_iter \
        with_borrow_mut";
    let name = method.to_string();
    name.starts_with("fetch_") || NAMES.split_whitespace().any(|known| known == name)
}

/// Whether the tokens name one of `std`'s cells, locks or atomics.
pub fn names_cell(tokens: TokenStream) -> bool {
    const NAMES: [&str; 7] = ["Cell", "RefCell", "OnceCell", "UnsafeCell", "Mutex", "RwLock", "OnceLock"];
    let is_atomic = |word: &str| word.strip_prefix("Atomic").is_some_and(|rest| rest.starts_with(['B', 'I', 'U', 'P']));
    shape::mentions(tokens, &|word| NAMES.contains(&word) || is_atomic(word))
}

/// The longest path of fields that an operand is reached through, its root, and whether the operand is that path.
fn place_of(operand: &Expr) -> Option<(&Expr, &ExprPath, bool)> {
    match shape::bare(operand) {
        whole @ Expr::Path(root) => Some((whole, root, true)),
        whole @ Expr::Field(field) => {
            place_of(&field.base).map(|(place, root, is_it)| (if is_it { whole } else { place }, root, is_it))
        }
        Expr::Index(syn::ExprIndex { expr, .. }) | Expr::Unary(syn::ExprUnary { op: UnOp::Deref(_), expr, .. }) => {
            place_of(expr).map(|(place, root, _)| (place, root, false))
        }
        _ => None,
    }
}

/// An expression for whether `value`, a reference, may lead to a `&mut`.
pub fn borrows_mutably(value: &dyn ToTokens, span: Span) -> TokenStream {
    quote_spanned!(span=> __stage::Borrows(#value).unless_clone().mutably())
}

/// An expression for whether the function can change plain values of its caller's.
pub fn changes_callers_state(signature: &Signature) -> TokenStream {
    let (generics, clause) = (&signature.generics, &signature.generics.where_clause);
    let says = |tokens: TokenStream, words: &[&str]| shape::mentions(tokens, &|word| words.contains(&word));
    // Neither a `Fn` nor a value that is only converted can change anything, whatever it holds.
    let is_harmless = |ty: &Type| {
        let name = ty.to_token_stream().to_string();
        let own = generics.type_params().filter(|parameter| parameter.ident == name).map(ToTokens::to_token_stream);
        let stated = clause.iter().flat_map(|clause| &clause.predicates).filter_map(|predicate| match predicate {
            syn::WherePredicate::Type(it) if it.bounded_ty.to_token_stream().to_string() == name => Some(quote!(#it)),
            _ => None,
        });
        let all = quote!(#ty #(#own)* #(#stated)*);
        says(all.clone(), &["Fn", "Into", "Coordinate", "static"]) && !says(all, &["mut"])
    };
    let questions = signature.inputs.iter().flat_map(|input| match input {
        FnArg::Receiver(syn::Receiver { self_token, .. }) => {
            vec![borrows_mutably(&quote!(&#self_token), self_token.span)]
        }
        FnArg::Typed(typed) if is_harmless(&typed.ty) => Vec::new(),
        FnArg::Typed(typed) => {
            let mut names = Vec::new();
            super::bindings::bound_by(&mut Pat::clone(&typed.pat), &mut |binding| names.push(binding.ident.clone()));
            names.iter().map(|name| borrows_mutably(&quote!(&#name), name.span())).collect()
        }
    });
    quote!(false #(| #questions)*)
}

impl Rewriter {
    /// Rewrites code that runs as one piece, and gives the statements that must come before it.
    pub(super) fn watching<R>(&mut self, code: impl FnOnce(&mut Self) -> R) -> (R, TokenStream) {
        let fresh = Watches { bindings: self.bindings.len(), ..Watches::default() };
        let outer = std::mem::replace(&mut self.watches, fresh);
        let result = code(self);
        let own = std::mem::replace(&mut self.watches, outer);
        self.watches.has_uses |= own.has_uses;
        (result, own.statements.into_iter().collect())
    }

    /// [`Self::watching`] for an expression, which then becomes a block.
    pub(super) fn watched_expr(&mut self, expr: Expr) -> TokenStream {
        let span = expr.span();
        match self.watching(|this| this.expr(expr)) {
            (tokens, watches) if watches.is_empty() => tokens,
            (tokens, watches) => quote_spanned!(span=> ({ #watches #tokens })),
        }
    }

    /// The statements that follow a `let` which makes a cell.
    pub(super) fn watch_cells(&self, pattern: &mut Pat) -> TokenStream {
        let mut statements = TokenStream::new();
        super::bindings::bound_by(pattern, &mut |syn::PatIdent { ident, .. }| {
            if self.watches_plain_state && !self.is_variable(&ident.to_string()) {
                let watch = quote_spanned!(ident.span()=> __stage::WatchedCell::new(&#ident));
                // It is declared after the local, and so is dropped before it.
                statements.extend(quote! {
                    #[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)]
                    let __watched = unsafe { #watch };
                });
            }
        });
        statements
    }

    /// Notes the receiver of `method`, or else an argument.
    pub(super) fn watch(&mut self, operand: &Expr, method: Option<&Ident>) {
        let (operand, is_borrowed) = match shape::bare(operand) {
            Expr::Reference(borrow) if borrow.mutability.is_none() => (&*borrow.expr, true),
            other => (other, false),
        };
        let Some((place, root, is_whole)) = place_of(operand).filter(|_| self.watches_plain_state) else { return };
        let (span, changes) = (operand.span(), method.is_some_and(changes_through_shared_reference));
        let name = root.path.segments.last().map(|segment| segment.ident.unraw().to_string()).unwrap_or_default();
        let position =
            self.bindings.iter().rposition(|binding| root.path.get_ident().is_some() && binding.name == name);
        let ask = |question: &str| {
            let question = Ident::new(question, span);
            quote_spanned!(span=> __stage::Operand(&#place).#question();)
        };
        let Some(binding) = position.map(|position| &self.bindings[position]) else {
            // A static can change at any time, so only its type and its use tell.
            if !name.contains(char::is_lowercase) && is_whole && (changes || is_borrowed && method.is_none()) {
                self.watches.statements.push(ask("changed"));
            }
            return;
        };
        let Written { is_mutable, is_typed, is_parameter } = binding.written;
        let is_out_of_reach = position >= Some(self.watches.bindings) || binding.deferred_at.is_some();
        if is_out_of_reach || binding.is_variable || is_mutable && self.watches.has_uses {
            return;
        }
        let is_field = matches!(place, Expr::Field(_));
        let is_named_field = matches!(place, Expr::Field(syn::ExprField { member: syn::Member::Named(_), .. }));
        let statements = [
            (changes && is_whole).then(|| ask("changed")),
            match (is_parameter && !is_field, is_typed || is_named_field || method.is_some()) {
                (true, _) => (!is_mutable).then(|| ask("target_watched")),
                (false, true) => (!(is_parameter && is_mutable)).then(|| ask("watched")),
                (false, false) => is_borrowed.then(|| quote_spanned!(span=> __stage::watch(&#place);)),
            },
        ];
        for statement in statements.into_iter().flatten() {
            if self.watches.statements.iter().all(|known| known.to_string() != statement.to_string()) {
                self.watches.statements.push(statement);
            }
        }
    }
}
