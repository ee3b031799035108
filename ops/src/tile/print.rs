//! `println!("{tile}")`.

use std::fmt;

use warploom_codegen::lang::{Val, stage};
use warploom_layout::Element;

use super::Tile;
use super::any::AnyTile;

/// A larger tile shows only the ends of its long modes, as in NumPy.
const MAX_PRINTED: usize = 256;
const EDGE: usize = 3;

/// In `print!` and `println!` the device writes the elements, once for the whole tile. Elsewhere this gives what `Debug`
/// does.
impl<T: Element> fmt::Display for Tile<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_printer =
            || if let AnyTile::Registers(tile) = &self.any { tile.group.thread().eq(0) } else { true.into() };
        if !stage::prints_where(is_printer) {
            return fmt::Debug::fmt(self, f);
        }
        let whole = self.any.shape();
        let is_large = whole.iter().product::<usize>() > MAX_PRINTED;
        let shape: Vec<_> =
            whole.iter().map(|&extent| if is_large && extent > 2 * EDGE { EDGE } else { extent }).collect();
        let mut printer = Printer { tile: self, shape, windows: Vec::new() };
        printer.write(f, &mut Vec::new())
    }
}

struct Printer<'a, T> {
    tile: &'a Tile<T>,
    /// Of each of the windows that are shown.
    shape: Vec<usize>,
    /// The origin and the elements of those that have been fetched.
    windows: Vec<(Vec<usize>, Vec<Val<T>>)>,
}

impl<T: Element> Printer<'_, T> {
    /// Writes the elements whose coordinates start with `prefix`.
    fn write(&mut self, f: &mut fmt::Formatter<'_>, prefix: &mut Vec<usize>) -> fmt::Result {
        let (mode, whole) = (prefix.len(), self.tile.any.shape());
        let Some(&extent) = whole.get(mode) else { return fmt::Display::fmt(&self.element(prefix), f) };
        let separator = if mode + 1 == whole.len() { ", ".to_owned() } else { format!(",\n{}", " ".repeat(mode + 1)) };
        let shown = self.shape[mode];
        f.write_str("[")?;
        for index in (0..extent).filter(|&index| index < shown || index >= extent - shown) {
            match index {
                0 => {}
                _ if index == extent - shown => write!(f, "{separator}...{separator}")?,
                _ => f.write_str(&separator)?,
            }
            prefix.push(index);
            self.write(f, prefix)?;
            prefix.pop();
        }
        f.write_str("]")
    }

    fn element(&mut self, coord: &[usize]) -> Val<T> {
        let (whole, shape) = (self.tile.any.shape(), &self.shape);
        let origin: Vec<_> =
            (0..coord.len()).map(|m| if coord[m] < shape[m] { 0 } else { whole[m] - shape[m] }).collect();
        let number = (0..coord.len()).rfold(0, |number, m| number * shape[m] + coord[m] - origin[m]);
        let known = self.windows.iter().position(|(other, _)| *other == origin).unwrap_or_else(|| {
            let elements = self.tile.any.elements(origin.clone(), shape);
            self.windows.push((origin, elements.into_iter().map(Val::from_node).collect()));
            self.windows.len() - 1
        });
        self.windows[known].1[number]
    }
}
