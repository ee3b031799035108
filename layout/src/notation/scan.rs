//! Reading text a token at a time, and pointing at what is wrong with it.

use crate::error::{Error, Result, error};

pub(super) struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, rest: text }
    }

    /// The text from the next token on.
    pub fn rest(&mut self) -> &'a str {
        self.rest = self.rest.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
        self.rest
    }

    /// Points `error` at the start of `rest`, which [`Self::rest`] gave.
    pub fn locate(&self, rest: &str, error: Error) -> Error {
        error.at_column(self.text[..self.text.len() - rest.len()].chars().count() + 1)
    }

    pub fn expected(&mut self, wanted: &str) -> Error {
        let rest = self.rest();
        let found = rest.chars().next().map_or("the end".into(), |c| format!("`{}`", c.escape_debug()));
        self.locate(rest, error!(Syntax, "expected {wanted}, found {found}"))
    }

    pub fn take(&mut self, token: &str) -> bool {
        self.rest().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// The letters, digits and underscores that come next, which may be none.
    pub fn word(&mut self) -> &'a str {
        let rest = self.rest();
        let word;
        (word, self.rest) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()));
        word
    }

    /// An integer, if one comes next. CuTe C++ prints its constants as `_4` and `_-4`.
    pub fn integer(&mut self) -> Result<Option<i64>> {
        let start = self.rest();
        let signed = start.strip_prefix('_').unwrap_or(start);
        let unsigned = signed.strip_prefix(['-', '\u{2212}']);
        let digits = unsigned.unwrap_or(signed);
        let (digits, rest) = digits.split_at(digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len()));
        if digits.is_empty() {
            return Ok(None);
        }
        let magnitude: i64 =
            digits.parse().map_err(|_| self.locate(start, error!(Overflow, "the integer overflows 63 bits")))?;
        self.rest = rest;
        Ok(Some(if unsigned.is_some() { -magnitude } else { magnitude }))
    }
}
