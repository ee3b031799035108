//! Layouts as grids of labelled cells, printed as a table or drawn as SVG.

mod svg;
mod table;

use crate::{
    CoordLayout, CopyAtom, DType, IntTuple, Layout, MmaAtom, Operand, Side, SwizzledLayout,
    error::{Result, ensure, error},
    upcast,
};

/// The most cells that a picture may have.
pub const MAX_CELLS: usize = 1 << 16;

/// A layout as a grid. `Display` prints it as a table, and [`Picture::to_svg`] draws it.
///
/// The first mode runs down the rows and the others along the columns; a single mode is one row.
///
/// ```
/// # use warploom_layout::{Picture, layout};
/// let table = Picture::offsets(layout!((2, 3):(3, 1)))?.to_string();
/// assert_eq!(table, "(2,3):(3,1)\n  | 0 1 2\n--+------\n0 | 0 1 2\n1 | 3 4 5\n");
/// # Ok::<(), warploom_layout::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Picture {
    /// The title, then what the cells mean.
    captions: Vec<String>,
    rows: usize,
    columns: usize,
    /// Column-major.
    cells: Vec<Cell>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Cell {
    /// A space separates lines.
    label: String,
    /// In turns of the colour wheel.
    hue: Option<f64>,
}

/// Neighbouring numbers get colours that are far apart.
fn distinct_hue(number: usize) -> f64 {
    number as f64 * 0.381_966
}

fn title(layout: &SwizzledLayout) -> String {
    match (layout.swizzle().is_identity(), layout.offset()) {
        (true, 0) => layout.layout().to_string(),
        (true, offset) => format!("{}@{offset}", layout.layout()),
        (false, _) => layout.to_string(),
    }
}

impl Picture {
    fn blank(title: String, shape: &IntTuple) -> Result<Self> {
        let size = shape.size()? as usize;
        ensure!(
            size <= MAX_CELLS,
            Limit,
            "a picture has at most {MAX_CELLS} cells, and {shape} has {size}: take a tile of it"
        );
        ensure!(size > 0, Invalid, "the shape {shape} is empty, so there is nothing to show");
        let rows = if shape.rank() > 1 { shape.0.mode(0)?.product()? as usize } else { 1 };
        Ok(Self { captions: vec![title], rows, columns: size / rows, cells: vec![Cell::default(); size] })
    }

    fn of_offsets(layout: &SwizzledLayout, cell: impl Fn(i64) -> Cell) -> Result<Self> {
        let mut picture = Self::blank(title(layout), &layout.shape())?;
        picture.cells = layout.offsets()?.map(cell).collect();
        Ok(picture)
    }

    /// The offset of each coordinate, coloured from the least to the greatest.
    pub fn offsets(layout: impl Into<SwizzledLayout>) -> Result<Self> {
        let layout = layout.into();
        let offsets = layout.offsets()?.take(MAX_CELLS).map(|offset| offset as f64);
        let (least, greatest) = (offsets.clone().fold(f64::MAX, f64::min), offsets.fold(f64::MIN, f64::max));
        let hue = |offset: i64| 0.66 * (greatest - offset as f64) / (greatest - least).max(1.0);
        Self::of_offsets(&layout, |offset| Cell { label: offset.to_string(), hue: Some(hue(offset)) })
    }

    /// The bank of shared memory in which each element of `dtype` starts.
    pub fn banks(layout: impl Into<SwizzledLayout>, dtype: DType) -> Result<Self> {
        let mut picture = Self::of_offsets(&layout.into(), |offset| {
            let bank = offset.wrapping_mul(dtype.bits().into()) >> 5 & 31;
            Cell { label: bank.to_string(), hue: Some(bank as f64 / 32.0) }
        })?;
        picture.captions.push(format!("shared-memory bank of each {dtype}"));
        Ok(picture)
    }

    /// The coordinate that each cell stands for; those past the edge have no colour.
    pub fn coordinates(layout: &CoordLayout) -> Result<Self> {
        let mut picture = Self::blank(layout.to_string(), &layout.shape())?;
        for (index, cell) in picture.cells.iter_mut().enumerate() {
            *cell = Cell { label: layout.eval(index)?.to_string(), hue: layout.is_inside(index)?.then_some(0.55) };
        }
        Ok(picture)
    }

    /// The thread and value at each place of a `[rows, columns]` tile, coloured by thread.
    /// `layout` maps `(thread, value)` to a column-major index.
    pub fn thread_values(layout: &Layout, tile: [usize; 2]) -> Result<Self> {
        Self::of_threads(layout, tile, |index| index)
    }

    fn of_threads(layout: &Layout, tile: [usize; 2], cell_of: impl Fn(usize) -> usize) -> Result<Self> {
        ensure!(layout.rank() == 2, Invalid, "{layout} is not a (thread, value) layout: it needs two modes");
        let most = 16 * MAX_CELLS;
        ensure!(layout.size() <= most, Limit, "a picture shows at most {most} values, and {layout} has more");
        let mut picture = Self::blank(layout.to_string(), &tile.into())?;
        let (threads, size) = (layout.mode(0)?.size(), picture.cells.len());
        let mut shared = false;
        for (number, index) in layout.offsets()?.enumerate() {
            let (thread, value) = (number % threads, number / threads);
            let inside = usize::try_from(index).ok().filter(|&index| index < size);
            let outside = || {
                error!(
                    OutOfRange,
                    "value {value} of thread {thread} has index {index}, outside the tile of {} by {}",
                    tile[0],
                    tile[1]
                )
            };
            let cell = &mut picture.cells[cell_of(inside.ok_or_else(outside)?)];
            if cell.label.is_empty() {
                *cell = Cell { label: format!("T{thread} V{value}"), hue: Some(distinct_hue(thread)) };
            } else if !cell.label.ends_with('+') {
                cell.label.push('+');
                shared = true;
            }
        }
        picture
            .captions
            .push(format!("thread and value of each element{}", if shared { "; + has other owners too" } else { "" }));
        Ok(picture)
    }

    /// The fragments of one operand of a matrix instruction.
    pub fn mma_fragments(atom: &MmaAtom, operand: Operand) -> Result<Self> {
        let mut picture = Self::thread_values(atom.layout(operand), operand.modes().map(|mode| atom.shape()[mode]))?;
        let [rows, columns] = operand.modes().map(|mode| ["M", "N", "K"][mode]);
        picture.captions[1].insert_str(0, &format!("{operand:?}, {rows} by {columns}: "));
        Ok(picture)
    }

    /// The fragments of one side of a copy instruction, in elements of `dtype`. A row is 16 bytes,
    /// or a lane of tensor memory.
    pub fn copy_fragments(atom: &CopyAtom, side: Side, dtype: DType) -> Result<Self> {
        let bits = if side == Side::Source { atom.source() } else { atom.destination() };
        let layout = upcast(bits, dtype.bits() as usize)?;
        let row_bits = atom.tmem_addresses().map_or(Ok(128), |addresses| addresses.mode(0).map(|row| row.size()))?;
        let columns = row_bits.div_ceil(dtype.bits() as usize);
        let rows = layout.cosize().div_ceil(columns);
        let mut picture = Self::of_threads(&layout, [rows, columns], |index| index / columns + index % columns * rows)?;
        picture.captions[1].insert_str(0, &format!("{side:?}, in {dtype}: "));
        Ok(picture)
    }

    fn cell(&self, row: usize, column: usize) -> &Cell {
        &self.cells[column * self.rows + row]
    }
}
