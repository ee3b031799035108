//! Scales that change along K, so that each step's product is multiplied by its own before it is added.

use warploom::prelude::*;

use super::{GemmConfig, TileOrigin, matrix_of};

/// The side of the blocks of an operand that share a scale.
pub(super) const SCALE_BLOCK: usize = 128;

/// The scales of A, or of Bᵀ: one for each block of `rows` rows and [`SCALE_BLOCK`] of K.
#[derive(Argument)]
pub(super) struct BlockScales {
    pub(super) values: In<f32>,
    pub(super) rows: usize,
}

/// Those of the tile `acc` at `origin`.
pub(super) struct TileScales<'a> {
    pub(super) operands: &'a [Option<BlockScales>; 2],
    pub(super) acc: &'a Tile<f32>,
    pub(super) origin: TileOrigin,
}

#[device]
impl TileScales<'_> {
    /// Whether there are any, and the threads that hold the same rows need the same ones.
    pub(super) fn are_by_rows(&self) -> bool {
        let [of_a, of_b] = self.operands;
        of_b.as_ref().map_or(of_a.is_some(), |scales| scales.rows > 1)
    }

    /// Whether such tiles can start inside one of B's blocks, and end in the next.
    fn straddles(&self) -> bool {
        self.operands[1].as_ref().is_some_and(|scales| scales.rows > 1) && !self.acc.shape::<2>()[1].is_power_of_two()
    }

    /// The factors for the block of K round `k`: one for each operand that has any, and two of B's if the tile straddles
    /// them. They are zero past the end of K.
    pub(super) fn load(&self, k: Val<usize>) -> Vec<Tile<f32>> {
        let TileScales { acc, origin, .. } = *self;
        let load = |mode: usize, start: Val<usize>| {
            let BlockScales { values, rows } = self.operands[mode].as_ref()?;
            let extent = if mode == 1 && self.straddles() { 1 } else { acc.shape::<2>()[mode] };
            let all = matrix_of(values, origin.batch).skip(0, start / *rows);
            let scales = all.tile((extent.div_ceil(*rows), 1), (0, k / SCALE_BLOCK));
            let scales =
                if (2..extent).contains(rows) { scales.broadcast(0, *rows).reshape((extent, 1)) } else { scales };
            Some(acc.load_alike(&if mode == 0 { scales } else { scales.transposed() }))
        };
        let next = self.straddles().then(|| load(1, origin.column + SCALE_BLOCK)).flatten();
        [load(0, origin.row), load(1, origin.column), next].into_iter().flatten().collect()
    }

    /// Of the factors that were loaded.
    pub(super) fn product(&self, mut factors: Vec<Tile<f32>>) -> Option<Tile<f32>> {
        let TileScales { acc, origin, .. } = *self;
        if self.straddles() {
            // The blocks meet at a multiple of the grain, so a few selections serve all columns.
            let (columns, in_first) = (acc.shape::<2>()[1], SCALE_BLOCK - origin.column % SCALE_BLOCK);
            let (grain, second, first) = (1 << columns.trailing_zeros(), factors.pop()?.item(), factors.pop()?.item());
            let of_column = |column: Val<usize>| (column / grain < in_first / grain).select(first, second);
            factors.push(acc.filled_alike([1, columns], 0.0).columns().map(of_column));
        }
        factors.into_iter().reduce(|a, b| {
            // The product of a row and a column is to have the accumulator's layout.
            if b.shape() == [1, 1] { a.zip(&b, |a, b| a * b) } else { acc.zip_all([&a, &b], |_, [a, b]| a * b) }
        })
    }
}

/// Whether each step of each warpgroup lies in one block of A and two of B, where those have scales for blocks of `rows` rows.
pub(super) fn fits_blocks(config: GemmConfig, rows: [Option<usize>; 2]) -> bool {
    let [m, n, k] = config.tile;
    let fits = |rows: usize, is_inside: bool| SCALE_BLOCK.is_multiple_of(k) && (rows == 1 || is_inside);
    rows[0].is_none_or(|rows| fits(rows, rows.is_multiple_of(m / config.parts())))
        && rows[1].is_none_or(|rows| fits(rows, n <= rows + (1 << n.trailing_zeros()).min(rows / 2)))
}

/// The same for a tile program, whose tile may also cover several blocks.
pub(super) fn program_fits_blocks(tile: [usize; 3]) -> bool {
    tile.iter().all(|size| size.is_power_of_two()) && tile[2] <= SCALE_BLOCK
}
