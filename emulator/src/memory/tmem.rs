//! A block's tensor memory: its words, its allocations, and who last used each part.

use std::ops::Range;

use smallvec::SmallVec;
use warploom_codegen::ir::SiteId;

use crate::order::Stamp;

pub const LANES: usize = 128;
pub const COLUMNS: usize = 512;
/// No instruction moves fewer lanes, so they share a history.
pub const LANES_IN_CELL: usize = 16;

/// A rectangle of words.
#[derive(Clone, PartialEq, Eq)]
pub struct Region {
    pub lanes: Range<usize>,
    pub columns: Range<usize>,
}

impl Region {
    /// The lane is in the upper half of an address, and the column in the lower.
    pub fn at(address: u64, lanes: usize, columns: usize) -> Self {
        let (lane, column) = ((address >> 16) as usize, (address & 0xFFFF) as usize);
        Region { lanes: lane..lane + lanes, columns: column..column + columns }
    }

    /// The first lane and the column of each of its cells.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        self.lanes
            .clone()
            .step_by(LANES_IN_CELL)
            .flat_map(|lane| self.columns.clone().map(move |column| (lane, column)))
    }
}

/// An access.
#[derive(Clone, Copy, PartialEq)]
pub struct Use {
    pub stamp: Stamp,
    /// The address and N, if it is a product's accumulator.
    pub accumulator: Option<(u64, usize)>,
}

/// The last write, and each agent's last read since.
#[derive(Clone, Default)]
pub struct Cell {
    pub write: Option<Use>,
    pub reads: SmallVec<[Use; 1]>,
}

#[derive(Clone)]
pub struct Allocation {
    pub columns: Range<usize>,
    /// Where it was made or, once it is released, where that was.
    pub site: SiteId,
}

/// It takes no space until the first allocation.
#[derive(Default)]
pub struct TensorMemory {
    words: Vec<u32>,
    cells: Vec<Cell>,
    pub live: Vec<Allocation>,
    pub released: Vec<Allocation>,
    pub latest: Option<Allocation>,
    /// Where the block promised to allocate no more.
    pub closed: Option<SiteId>,
}

impl TensorMemory {
    /// Takes the highest free columns, so that a kernel which counts on address zero shows.
    pub fn allocate(&mut self, count: usize, site: SiteId) -> Option<usize> {
        let is_free = |&first: &usize| {
            self.live.iter().all(|other| other.columns.end <= first || first + count <= other.columns.start)
        };
        let first = (0..COLUMNS).step_by(count).rfind(is_free)?;
        self.words.resize(LANES * COLUMNS, 0);
        self.cells.resize(LANES / LANES_IN_CELL * COLUMNS, Cell::default());
        self.latest = Some(Allocation { columns: first..first + count, site });
        self.live.extend(self.latest.clone());
        Some(first)
    }

    pub fn word(&mut self, lane: usize, column: usize) -> &mut u32 {
        &mut self.words[lane * COLUMNS + column]
    }

    pub fn cell(&self, (lane, column): (usize, usize)) -> &Cell {
        &self.cells[lane / LANES_IN_CELL * COLUMNS + column]
    }

    pub fn cell_mut(&mut self, (lane, column): (usize, usize)) -> &mut Cell {
        &mut self.cells[lane / LANES_IN_CELL * COLUMNS + column]
    }
}
