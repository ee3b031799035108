//! The grammar of expressions. Each is worked out as it is read.
//!
//! ```text
//! chain   = term {"o" term}
//! term    = primary [":" primary ["@" integer]]
//! primary = integer | "_" | "(" list ")" | "<" list ">" | name ["(" list ")" | "<" list ">"]
//! ```

use super::{MAX_TEXT_BYTES, Value, operations, scan::Scanner};
use crate::{
    Coord, IntTuple, Layout, MAX_DEPTH, Tiler,
    error::{Result, ensure, error},
};

pub(super) fn whole(text: &str) -> Result<Value> {
    ensure!(text.len() <= MAX_TEXT_BYTES, Limit, "an expression may be at most {MAX_TEXT_BYTES} bytes long");
    let mut parser = Parser { scanner: Scanner::new(text), depth: 0 };
    let value = parser.chain()?;
    if parser.scanner.rest().is_empty() { Ok(value) } else { Err(parser.scanner.expected("the end of the expression")) }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    depth: usize,
}

/// A link of `a o b o c`.
enum Link {
    Value(Value),
    /// A printed pointer, with the bits of its element. A swizzle before it acts on bytes.
    Pointer(u32),
}

impl Parser<'_> {
    fn chain(&mut self) -> Result<Value> {
        let mut links = Vec::new();
        loop {
            links.push(match self.pointer()? {
                Some(bits) => Link::Pointer(bits),
                None => Link::Value(self.term()?),
            });
            let swizzled_pointer =
                matches!(links.last(), Some(Link::Value(Value::Swizzle(_)))) && self.scanner.take("_");
            if !(swizzled_pointer || self.scanner.take("o") || self.scanner.take("\u{2218}")) {
                break;
            }
        }
        let Some(Link::Value(mut inner)) = links.pop() else { return Err(self.scanner.expected("`o` and a layout")) };
        let mut element_bits = None;
        for link in links.into_iter().rev() {
            match link {
                Link::Pointer(bits) => element_bits = Some(bits),
                Link::Value(Value::Swizzle(swizzle)) => {
                    let swizzle = element_bits.take().map_or(Ok(swizzle), |bits| swizzle.recast(8, bits))?;
                    inner = operations::swizzle_after(swizzle, inner)?;
                }
                Link::Value(Value::Tuple(offset)) => {
                    inner = Value::Slice(inner.try_into()?, Value::Tuple(offset).integer()?)
                }
                Link::Value(outer) => inner = operations::call("composition", &[outer, inner])?,
            }
        }
        Ok(inner)
    }

    /// `smem_ptr[16b](unset)` and the like.
    fn pointer(&mut self) -> Result<Option<u32>> {
        if !["ptr[", "gmem_ptr[", "smem_ptr[", "rmem_ptr["].into_iter().any(|opening| self.scanner.take(opening)) {
            return Ok(None);
        }
        let bits = self.scanner.integer()?.and_then(|bits| u32::try_from(bits).ok());
        let bits = bits.ok_or_else(|| self.scanner.expected("the bits of an element"))?;
        self.scanner.expect("b](")?;
        self.scanner.word();
        self.scanner.expect(")").map(|()| Some(bits))
    }

    fn term(&mut self) -> Result<Value> {
        let start = self.scanner.rest();
        let first = self.primary()?;
        if !self.scanner.take(":") {
            return Ok(first);
        }
        let stride = self.primary()?;
        let layout = IntTuple::try_from(first).and_then(|shape| Layout::new(shape, IntTuple::try_from(stride)?));
        let layout = layout.map_err(|error| self.scanner.locate(start, error))?;
        if !self.scanner.take("@") {
            return Ok(Value::Layout(layout));
        }
        Ok(Value::Slice(layout, self.scanner.integer()?.ok_or_else(|| self.scanner.expected("an offset"))?))
    }

    fn primary(&mut self) -> Result<Value> {
        let start = self.scanner.rest();
        let value = if let Some(integer) = self.scanner.integer()? {
            Value::Tuple(integer.into())
        } else if let Some(members) = self.list("(", ")")? {
            Value::tuple(members).map_err(|error| self.scanner.locate(start, error))?
        } else if let Some(members) = self.list("<", ">")? {
            let modes: Result<Vec<_>> = members.into_iter().map(Tiler::try_from).collect();
            Value::Tiler(modes.map_err(|error| self.scanner.locate(start, error))?.into())
        } else if start.starts_with('?') {
            return Err(self
                .scanner
                .locate(start, error!(Syntax, "`?` is a run-time value: put a number in its place")));
        } else {
            self.named()?
        };
        // C++ makes a value of a type with `{}`.
        self.scanner.take("{}");
        Ok(value)
    }

    fn named(&mut self) -> Result<Value> {
        let _namespace = self.scanner.take("cute::") || self.scanner.take("cute.");
        let start = self.scanner.rest();
        if let Some(integer) = self.scanner.integer()? {
            return Ok(Value::Tuple(integer.into()));
        }
        if self.scanner.take("SW_") {
            return self.pycute_swizzle();
        }
        let name = self.scanner.word();
        let value = match name {
            "" => return Err(self.scanner.expected("an integer, a tuple, a layout or an operation")),
            "_" | "None" => Ok(Value::Coord(Coord::from(..))),
            _ if name.contains("SM_") || name.contains("_TMEM_") => {
                name.parse().map(|atom| Value::Copy(Box::new(atom)))
            }
            _ if name.starts_with("SM") => name.parse().map(|atom| Value::Mma(Box::new(atom))),
            _ => match operations::usage(name) {
                Ok(usage) => {
                    let arguments =
                        if self.scanner.rest().starts_with('<') { self.list("<", ">") } else { self.list("(", ")") };
                    return operations::call(
                        name,
                        &arguments?.ok_or_else(|| self.scanner.expected(&format!("`(`, as in {usage}")))?,
                    );
                }
                Err(error) => Err(error),
            },
        };
        value.map_err(|error| self.scanner.locate(start, error))
    }

    /// The `3_4_3` of `SW_3_4_3`.
    fn pycute_swizzle(&mut self) -> Result<Value> {
        let mut number =
            || Ok(Value::Tuple(self.scanner.integer()?.ok_or_else(|| self.scanner.expected("an integer"))?.into()));
        operations::call("Swizzle", &[number()?, number()?, number()?])
    }

    fn list(&mut self, open: &str, close: &str) -> Result<Option<Vec<Value>>> {
        let start = self.scanner.rest();
        if !self.scanner.take(open) {
            return Ok(None);
        }
        if self.depth == MAX_DEPTH {
            return Err(self.scanner.locate(start, error!(Limit, "brackets may be nested at most {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let mut members = Vec::new();
        while !self.scanner.take(close) {
            let _keyword = self.scanner.take("stride=");
            members.push(self.chain()?);
            let rest = self.scanner.rest();
            if rest.starts_with('@') {
                let error =
                    error!(Syntax, "strides along an axis are not read: start from make_identity_tensor(SHAPE)");
                return Err(self.scanner.locate(rest, error));
            }
            if !self.scanner.take(",") && !rest.starts_with(close) {
                return Err(self.scanner.expected(&format!("`,` or `{close}`")));
            }
        }
        self.depth -= 1;
        Ok(Some(members))
    }
}
