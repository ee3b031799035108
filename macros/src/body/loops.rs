//! `for`, `while` and `loop`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Expr, ExprForLoop, ExprLoop, ExprWhile, Ident, Label, parse_quote_spanned};

use super::Rewriter;
use super::branches::let_chain;
use super::effects::borrows_mutably;
use super::exits::{Kind, Target, settled};

/// What follows a device exit is conditional, so a loop with exits takes a body that cannot change plain values.
fn method(target: &Target, span: proc_macro2::Span) -> Ident {
    Ident::new(if target.is_broken || target.is_continued { "run_with_exits" } else { "run" }, span)
}

impl Rewriter {
    fn plain_loop(&mut self, label: Option<Label>, rest: impl FnOnce(&mut Self) -> TokenStream) -> TokenStream {
        let (rest, _) = self.scoped(|this| this.targeted(Kind::Loop, label.as_ref(), None, rest));
        quote!(#label #rest)
    }

    pub(super) fn for_(&mut self, each: ExprForLoop) -> TokenStream {
        let ExprForLoop { label, for_token, mut pat, mut expr, body, .. } = each;
        let span = for_token.span;
        self.lend_to_loop(&mut expr);
        let source = self.expr(*expr);
        if self.is_plain {
            return self.plain_loop(label, |this| {
                this.bind_plainly(&mut pat);
                let body = this.block(body);
                quote!(#for_token #pat in #source #body)
            });
        }
        let handle = self.temporary("loop", span);
        let name = match &*pat {
            syn::Pat::Ident(binding) => syn::ext::IdentExt::unraw(&binding.ident).to_string(),
            _ => "i".to_owned(),
        };
        let (((variables, body), target), leaves) = self.region(|this| {
            this.targeted(Kind::Loop, label.as_ref(), Some(&handle), |this| (this.bind(&mut pat), this.block(body)))
        });
        let run = method(&target, span);
        let source = quote_spanned!(span=> __stage::For(#source, #name));
        let question = (target.is_broken || target.is_continued).then(|| {
            let answer = borrows_mutably(&quote_spanned!(span=> __source), span);
            quote_spanned!(span=> |__source| #answer,)
        });
        let call = quote_spanned!(span=> .#run(#question |(#pat), #handle| { #variables #handle.end(#body) }));
        // The header's temporaries are dropped when the statement ends, which an exit may skip.
        let flow = match leaves {
            true => quote!({
                let __header = __stage::DropWatch::default();
                let __flow = match #source { __for => { let __mark = __header.mark(); __for #call } };
                __flow
            }),
            false => quote!({ let __flow = #source #call; __flow }),
        };
        settled(quote_spanned!(span=> (#flow)), leaves, span)
    }

    pub(super) fn while_(&mut self, repeat: ExprWhile) -> TokenStream {
        let ExprWhile { label, while_token, cond, body, .. } = repeat;
        let span = while_token.span;
        if self.is_plain {
            let iteration = parse_quote_spanned!(span=> if #cond #body else { break });
            return self.plain_loop(label, |this| {
                let iteration = this.expr(iteration);
                quote!(loop { #iteration })
            });
        }
        let handle = self.temporary("loop", span);
        let (((sample, iteration), target), leaves) = self.region(|this| {
            this.targeted(Kind::Loop, label.as_ref(), Some(&handle), |this| {
                if let_chain(&cond).is_some() {
                    let iteration: Expr = parse_quote_spanned!(span=> if #cond { let () = #body; true } else { false });
                    let iteration = this.watched_expr(iteration);
                    return (
                        quote!(__stage::condition(true)),
                        quote_spanned!(span=> #handle.go_on_if::<bool>(#iteration)),
                    );
                }
                let (condition, body) = (this.watched_expr(*cond), this.block(body));
                let iteration = quote_spanned!(span=> #handle.go_on_if(#condition)?; __stage::Flow::Continue(#body));
                (quote_spanned!(span=> __stage::condition(#condition)), iteration)
            })
        });
        let run = method(&target, span);
        // The copy of the condition never runs. Its type chooses the loop, and so what the closure may do.
        let sample = quote!(if false { ::core::option::Option::Some(#sample) } else { ::core::option::Option::None });
        settled(quote_spanned!(span=> __stage::While(#sample).#run(|#handle| { #iteration })), leaves, span)
    }

    pub(super) fn loop_(&mut self, repeat: ExprLoop) -> TokenStream {
        let ExprLoop { label, loop_token, body, .. } = repeat;
        let span = loop_token.span;
        if self.is_plain {
            return self.plain_loop(label, |this| {
                let body = this.block(body);
                quote!(#loop_token #body)
            });
        }
        let handle = self.temporary("loop", span);
        let ((body, target), leaves) =
            self.region(|this| this.targeted(Kind::Loop, label.as_ref(), Some(&handle), |this| this.block(body)));
        let value =
            settled(quote_spanned!(span=> __stage::repeat(|#handle| __stage::Flow::Continue(#body))), leaves, span);
        if target.is_broken { value } else { quote_spanned!(span=> __stage::never::<()>(#value)) }
    }
}
