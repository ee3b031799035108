//! The lines of the kernel's body, each with its depth and the place in the Rust source that it came from.

use std::fmt::Write;
use std::iter::{from_fn, repeat};

use crate::ir::{Kernel, SiteId};

const COLUMNS: usize = 120;

struct Line {
    text: String,
    depth: usize,
    site: Option<SiteId>,
}

#[derive(Default)]
pub struct Lines {
    lines: Vec<Line>,
    /// How many blocks are open within the function's own.
    pub depth: usize,
    /// The line of the latest variable to be declared.
    declaration: Option<usize>,
}

impl Lines {
    pub fn push(&mut self, text: String, site: impl Into<Option<SiteId>>) {
        self.lines.push(Line { text, depth: self.depth, site: site.into() });
    }

    pub fn declare(&mut self, text: String, site: SiteId) {
        self.declaration = Some(self.lines.len());
        self.push(text, site);
    }

    /// Adds an assignment. It takes in its variable's declaration, if only constants have been defined since that.
    pub fn assign(&mut self, mut text: String, site: SiteId) {
        if let Some(at) = self.declaration.take()
            && let [declaration, since @ ..] = &self.lines[at..]
            && let Some((ty, name)) = declaration.text.trim_end_matches(';').split_once(' ')
            && text.strip_prefix(name).is_some_and(|rest| rest.starts_with(" = "))
            && declaration.depth == self.depth
            && since.iter().all(|line| line.text.starts_with("const ") && !mentions(&line.text, name))
        {
            text = format!("{ty} {text}");
            self.lines.remove(at);
        }
        self.push(text, site);
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Puts braces round the lines from `start` on.
    pub fn enclose(&mut self, start: usize, site: SiteId) {
        self.lines[start..].iter_mut().for_each(|line| line.depth += 1);
        self.lines.insert(start, Line { text: "{".into(), depth: self.depth, site: Some(site) });
        self.push("}".into(), site);
    }

    /// Closes the block that the line at `start` opened. A body of one short statement joins that line.
    pub fn close(&mut self, start: usize, site: SiteId) {
        self.declaration = None;
        match &mut self.lines[start..] {
            [head, body] if head.text.len() + body.text.len() < 100 && is_plain_statement(&body.text) => {
                head.text.pop();
                head.text += &body.text;
                head.site = body.site;
                self.lines.pop();
            }
            _ => self.push("}".into(), site),
        }
    }

    /// The lines as they are printed: their indentation, their text and their site.
    fn printed(&self) -> impl Iterator<Item = (usize, &str, Option<SiteId>)> {
        self.lines.iter().flat_map(|line| {
            let indent = if line.text.is_empty() { 0 } else { 2 * line.depth + 2 };
            let (mut rest, mut indents) = (Some(&line.text[..]), [indent].into_iter().chain(repeat(indent + 4)));
            from_fn(move || {
                let (text, indent) = (rest?, indents.next()?);
                let end = break_point(text, COLUMNS.saturating_sub(indent));
                rest = end.map(|end| &text[end + 1..]);
                Some((indent, &text[..end.unwrap_or(text.len())], line.site))
            })
        })
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        self.printed().for_each(|(indent, line, _)| _ = writeln!(text, "{:indent$}{line}", ""));
        text
    }

    pub fn text_with_directives(&self, kernel: &Kernel) -> String {
        let (mut text, mut file) = (String::new(), None);
        for (indent, line, site) in self.printed() {
            if let Some(location) = site.map(|site| kernel[site].location()) {
                let _ = write!(text, "#line {}", location.line());
                if file.replace(location.file()) != Some(location.file()) {
                    let _ = write!(text, " \"{}\"", location.file().chars().map(path_character).collect::<String>());
                }
                text.push('\n');
            }
            let _ = writeln!(text, "{:indent$}{line}", "");
        }
        text
    }
}

/// The space at which to break a line that is longer than `room`: after the last of the least nested commas that fit.
fn break_point(text: &str, room: usize) -> Option<usize> {
    if text.len() <= room || text.contains('"') || text.starts_with("//") {
        return None;
    }
    let (mut depth, mut best) = (0, None);
    for (at, byte) in text.bytes().enumerate().take(room) {
        match byte {
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth -= 1,
            b',' if best.is_none_or(|(_, least)| depth <= least) => best = Some((at + 1, depth)),
            _ => {}
        }
    }
    best.map(|(at, _)| at)
}

fn mentions(text: &str, name: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
}

fn is_plain_statement(text: &str) -> bool {
    !["if ", "const ", "//"].iter().any(|start| text.starts_with(start))
}

/// A path is quoted again in the PTX, where no escape survives, so it must need none.
fn path_character(character: char) -> char {
    match character {
        '\\' => '/',
        '"' | '?' => '_',
        ' '..='~' => character,
        _ => '_',
    }
}
