//! A tile with a halo.

use warploom::prelude::*;

use super::{compiles_cleanly, device, values};

const TILE: usize = 32;

/// The five-point Laplacian, with zeros round `x`.
#[kernel]
fn laplacian(x: In<f32>, y: Out<f32>) {
    let block = threads(256);
    let (i, j) = grid((x.dim(0).div_ceil(TILE), x.dim(1).div_ceil(TILE)));
    let staged = smem::<f32>(Layout::row_major((TILE + 2, TILE + 2)));
    block.copy(&x.padded((1, 1)).narrow(0, i * TILE, TILE + 2).narrow(1, j * TILE, TILE + 2), &staged);
    block.sync();

    let shifted = |down: usize, across: usize| staged.narrow(0, down, TILE).narrow(1, across, TILE);
    let centre = block.load(&shifted(1, 1));
    let at = |down, across| centre.load_alike(&shifted(down, across));
    (at(0, 1) + at(2, 1) + at(1, 0) + at(1, 2) - &centre * 4.0).store(&y.tile((TILE, TILE), (i, j)));
}

#[test]
fn sees_neighbours_across_tiles_and_zeros_past_edges() {
    let device = device();
    for (rows, columns) in [(1, 1), (32, 64), (37, 67)] {
        let x = values(rows * columns, 2);
        let at = |i: usize, j: usize| if i < rows && j < columns { x[i * columns + j] } else { 0.0 };
        let element = |(i, j): (usize, usize)| {
            at(i.wrapping_sub(1), j) + at(i + 1, j) + at(i, j.wrapping_sub(1)) + at(i, j + 1) - at(i, j) * 4.0
        };
        let expected: Vec<_> = (0..x.len()).map(|n| element((n / columns, n % columns))).collect();
        let mut y = device.zeros((rows, columns)).unwrap();
        laplacian(&device.upload(&x, (rows, columns)).unwrap(), &mut y).launch(&device).unwrap();
        assert_eq!(device.download(&y).unwrap(), expected, "{rows} by {columns}");
    }
    assert_eq!(device.take_advice().bank_conflicts(), 0);
}

#[test]
fn compiles() {
    let [x, mut y] = [(); 2].map(|()| Buffer::stand_in((100, 100)).unwrap());
    compiles_cleanly(laplacian(&x, &mut y), Arch::Sm80);
}
