//! A tensor that stands for one of a GEMM's result's shape, as in NumPy.

use warploom::prelude::*;

use super::{TileOrigin, matrix_of};

/// It has the last of the result's batches, rows and columns, and may be constant along any.
#[derive(Argument)]
pub(super) struct Broadcast<T: Element> {
    pub(super) values: In<T>,
    pub(super) modes: Modes,
}

/// How a [`Broadcast`] lies in the result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Modes {
    /// Along the batches, rows and columns of the result that it was given for.
    varies: [bool; 3],
    /// Whether the kernel computes the transpose of that result.
    is_transposed: bool,
}

impl Modes {
    /// A result's `extents`, if known, keep a residual of one row on the kernel that serves any number of rows.
    pub(super) fn new(shape: &[usize], strides: &[usize], extents: Option<[usize; 3]>, is_transposed: bool) -> Self {
        let varies = std::array::from_fn(|mode| {
            let own = (shape.len() + mode).checked_sub(3);
            own.is_some_and(|own| strides[own] != 0 && (shape[own] != 1 || extents.is_some_and(|all| all[mode] == 1)))
        });
        Modes { varies, is_transposed }
    }

    /// Of a tensor that has all three modes, at the result's extents.
    pub(super) fn of_whole(strides: &[usize]) -> Self {
        Modes { varies: [true, strides[1] != 0, strides[2] != 0], is_transposed: false }
    }

    /// Whether the tensor has as many different elements as the result.
    pub(super) fn is_full(self) -> bool {
        self.varies[1..] == [true; 2]
    }
}

#[device]
impl<T: Element> Broadcast<T> {
    /// Refuses a tensor that does not broadcast to `[batches, rows, columns]`.
    pub(super) fn require_shape(&self, [batches, rows, columns]: [Val<usize>; 3]) {
        const SHAPE: &str = "a tensor of the epilogue does not broadcast to the result's shape";
        let (rank, Modes { varies, is_transposed }) = (self.values.rank(), self.modes);
        let extents = if is_transposed { [batches, columns, rows] } else { [batches, rows, columns] };
        require(rank <= 3, SHAPE);
        for own in 0..rank {
            let (given, mode) = (self.values.dim(own), own + 3 - rank);
            require((given == extents[mode]) | ((given == 1) & !varies[mode]), SHAPE);
        }
    }

    /// The values that go with `acc`, with an extent of 1 along a mode where they do not vary.
    pub(super) fn load(&self, acc: &Tile<f32>, origin: TileOrigin) -> Tile<f32> {
        let Modes { varies: [by_batch, down, across], is_transposed } = self.modes;
        let values = (self.values.rank()..2).fold(self.values.clone(), |values, _| values.broadcast(0, 1));
        let matrix = matrix_of(&values, if by_batch { origin.batch } else { Val::from(0usize) });
        let (matrix, varies) =
            if is_transposed { (matrix.transposed(), [across, down]) } else { (matrix.clone(), [down, across]) };
        let along = |mode: usize, start: Val<usize>| match varies[mode] {
            true => (start, acc.shape::<2>()[mode]),
            false => (Val::from(0usize), 1),
        };
        let ((row, rows), (column, columns)) = (along(0, origin.row), along(1, origin.column));
        acc.load_alike(&TileOrigin { row, column, ..origin }.tile(&matrix, [rows, columns])).cast()
    }
}
