//! Inside a kernel: matrices that may have a batch mode in front, and places in them.

use warploom::Tensor;
use warploom::layout::Gmem;
use warploom::prelude::*;

/// Where a tile of a GEMM's result starts, in elements.
#[derive(Clone, Copy)]
pub struct TileOrigin {
    /// Which product of the batch, or which group.
    pub batch: Val<usize>,
    /// The first row.
    pub row: Val<usize>,
    /// The first column.
    pub column: Val<usize>,
}

#[device]
impl TileOrigin {
    /// The tile of `shape` that starts here, masked at the matrix's edges.
    pub fn tile<T, A>(self, matrices: &Tensor<T, Gmem, A>, shape: [usize; 2]) -> Tensor<T, Gmem, A> {
        matrix_of(matrices, self.batch).skip(0, self.row).skip(1, self.column).tile(shape, (0, 0))
    }
}

/// One matrix of a batch. A tensor of two modes is the same matrix for all.
#[device]
pub fn matrix_of<T, A>(matrices: &Tensor<T, Gmem, A>, batch: Val<usize>) -> Tensor<T, Gmem, A> {
    if matrices.rank() == 2 {
        return matrices.clone();
    }
    matrices.slice((batch, .., ..))
}

/// `[batches, m, n, k]` of `a * b`, where `widen` gives the first three from those of `d`. It refuses the launch unless the shapes
/// agree and K is positive.
#[device]
pub(super) fn sizes_before<A, B, D, R>(
    a: &In<A>,
    b: &In<B>,
    d: &Tensor<D, Gmem, R>,
    widen: impl Fn([Val<usize>; 3]) -> [Val<usize>; 3],
) -> [Val<usize>; 4] {
    const SHAPES: &str = "`a`, `b` and `d` must be M×K, K×N and M×N, after any batch mode that they share with `d`";
    require(d.rank() <= 3 && [a.rank(), b.rank()].iter().all(|rank| (2..=d.rank()).contains(rank)), SHAPES);
    let ([batches, m, n], [a_batches, a_rows, k], [b_batches, b_rows, b_columns]) =
        (widen(sizes(d)), sizes(a), sizes(b));
    require((a_rows == m) & (b_rows == k) & (b_columns == n), SHAPES);
    require((a_batches == batches) | (a.rank() == 2), SHAPES);
    require((b_batches == batches) | (b.rank() == 2), SHAPES);
    require((k > 0) & (batches > 0), "K and the number of batches must be positive");
    [batches, m, n, k]
}

/// `[m, n, k]` of a grouped product. It refuses the launch unless the shapes agree.
#[device]
pub(super) fn group_sizes<A, B, D>(
    (a, b, d): (&In<A>, &In<B>, &InOut<D>),
    counts: &In<u32>,
    widen: impl Fn([Val<usize>; 3]) -> [Val<usize>; 3],
) -> [Val<usize>; 3] {
    const SHAPES: &str = "`a`, `b`, `counts` and `d` must be M×K, G×K×N, G and M×N, with K and G positive";
    require([a.rank(), b.rank(), counts.rank(), d.rank()] == [2, 3, 1, 2], SHAPES);
    let ([groups, m, n], k) = (widen([counts.dim(0), d.dim(0), d.dim(1)]), a.dim(1));
    require((a.dim(0) == m) & (b.dim(0) == groups) & (b.dim(1) == k) & (b.dim(2) == n), SHAPES);
    require((k > 0) & (groups > 0), SHAPES);
    [m, n, k]
}

/// `[batches, rows, columns]`.
#[track_caller]
pub(super) fn sizes<T, A>(matrices: &Tensor<T, Gmem, A>) -> [Val<usize>; 3] {
    match matrices.rank() {
        2 => [1.into(), matrices.dim(0), matrices.dim(1)],
        _ => [0, 1, 2].map(|mode| matrices.dim(mode)),
    }
}
