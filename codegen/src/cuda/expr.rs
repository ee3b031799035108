//! C++ expressions as text, with the parentheses that the grammar or a reader needs.

use std::fmt::{self, Display, Write};

use super::types;
use crate::ir::DType;

/// How tightly an expression holds together, loosest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Conditional,
    Or,
    And,
    BitOr,
    BitXor,
    BitAnd,
    Comparison,
    Shift,
    Sum,
    Product,
    Prefix,
    Atom,
}

#[derive(Clone, Debug)]
pub struct Expr {
    text: String,
    binding: Binding,
    /// For a binary operation: the length of the left operand's text, and the operator.
    split: Option<(usize, &'static str)>,
}

impl Expr {
    /// A name, a literal, or anything else that never needs parentheses.
    pub fn atom(text: impl Display) -> Expr {
        let text = text.to_string();
        let binding = if text.starts_with('-') { Binding::Prefix } else { Binding::Atom };
        Expr { text, binding, split: None }
    }

    fn at_least(self, binding: Binding) -> String {
        if self.binding >= binding { self.text } else { format!("({})", self.text) }
    }

    pub fn binary(self, operator: &'static str, right: Expr) -> Expr {
        use Binding::*;
        // Few readers know how shifts and bitwise operators rank, so their operands are bracketed.
        let (binding, operands) = match operator {
            "*" | "/" | "%" => (Product, Prefix),
            "+" | "-" => (Sum, Product),
            "<<" | ">>" => (Shift, Prefix),
            "&" => (BitAnd, Prefix),
            "^" => (BitXor, Prefix),
            "|" => (BitOr, Prefix),
            "&&" => (And, Comparison),
            "||" => (Or, Comparison),
            _ => (Comparison, Shift),
        };
        let chains = self.binding == binding && binding != Comparison;
        let mut text = if chains { self.text } else { self.at_least(operands) };
        let split = Some((text.len(), operator));
        let _ = write!(text, " {operator} {}", right.at_least(operands));
        Expr { text, binding, split }
    }

    /// Applies an operator whose right operand is a number, unless that is `neutral`.
    pub fn unless_neutral(self, operator: &'static str, number: u64, neutral: u64) -> Expr {
        if number == neutral { self } else { self.binary(operator, Expr::atom(number)) }
    }

    pub fn prefix(self, operator: &str) -> Expr {
        let would_fuse = operator == "-" && self.text.starts_with('-');
        let operand = self.at_least(if would_fuse { Binding::Atom } else { Binding::Prefix });
        Expr { text: format!("{operator}{operand}"), binding: Binding::Prefix, split: None }
    }

    pub fn cast(self, ty: DType) -> Expr {
        self.cast_to(types::name(ty))
    }

    pub fn cast_to(self, type_name: &str) -> Expr {
        self.prefix(&format!("({type_name})"))
    }

    pub fn subscript(self, index: impl Display) -> Expr {
        Expr::atom(format!("{}[{index}]", self.at_least(Binding::Atom)))
    }

    pub fn choose(self, if_true: Expr, if_false: Expr) -> Expr {
        let text = format!("{} ? {} : {if_false}", self.at_least(Binding::Or), if_true.at_least(Binding::Or));
        Expr { text, binding: Binding::Conditional, split: None }
    }

    /// The statement that stores this in `target`, in the compound form where there is one.
    pub fn assigned_to(self, target: &str) -> String {
        match self.split {
            Some((left, operator))
                if self.text[..left] == *target
                    && self.binding > Binding::And
                    && self.binding != Binding::Comparison =>
            {
                format!("{target} {operator}={};", &self.text[left + 1 + operator.len()..])
            }
            _ => format!("{target} = {self};"),
        }
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut text = String::new();
    for (index, item) in items.into_iter().enumerate() {
        let _ = write!(text, "{}{item}", if index == 0 { "" } else { ", " });
    }
    text
}

/// A string literal that holds exactly `text`.
pub fn quoted(text: &str) -> String {
    let mut literal = String::from('"');
    for byte in text.bytes() {
        match byte {
            b'\n' => literal.push_str("\\n"),
            // Two question marks can open a trigraph.
            b'?' if literal.ends_with('?') => literal.push_str("\\?"),
            b'"' | b'\\' => literal.extend(['\\', byte.into()]),
            b' '..=b'~' => literal.push(byte.into()),
            _ => literal.push_str(&format!("\\{byte:03o}")),
        }
    }
    literal + "\""
}
