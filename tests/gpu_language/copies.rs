//! Asynchronous copies and their edges.

use warploom::prelude::*;
use warploom::{CacheHint, PredicatedTiles};

use crate::{counting, device, device_with, error_of, run};

/// Moves the tile of `x` at `coord` to the same place in `y` through shared memory.
#[kernel]
fn through_tma(x: In<u32>, y: Out<u32>, shape: Vec<usize>, coord: Vec<usize>, adds: bool) {
    let staged = smem::<u32>(Layout::row_major(&shape[..]));
    let arrived = instr::Mbarriers::new(1);
    arrived.init(1);
    instr::proxy_fence();
    instr::tma_load(&x.tile(shape.clone(), coord.clone()), &staged, &arrived.at(0));
    arrived.at(0).arrive_expecting(staged.size() * 4);
    arrived.at(0).wait(0);
    let destination = y.tile(shape, coord);
    if adds {
        assert!(destination.can_tma_reduce_add());
        instr::tma_reduce_add(&staged, &destination)
    } else {
        instr::tma_store(&staged, &destination)
    }
    instr::bulk_commit();
    instr::bulk_wait(0);
}

#[test]
fn tma_loads_zeros_from_an_empty_tensor_and_stores_nothing_to_one() {
    let device = device_with(Feature::Tma);
    let x = counting(&device, &[4, 8][..]);
    let mut y = device.upload(&[7; 32], (4, 8)).unwrap();
    run(&device, through_tma(&x, &mut y.view_mut().narrow(0, 0, 0).unwrap(), vec![4, 8], vec![0, 0], false));
    assert_eq!(device.download(&y).unwrap(), [7; 32]);
    run(&device, through_tma(&x.narrow(1, 0, 0).unwrap(), &mut y, vec![4, 8], vec![0, 0], false));
    assert_eq!(device.download(&y).unwrap(), [0; 32]);
}

#[test]
fn tma_copies_ragged_tiles_of_rank_one_to_five() {
    let device = device_with(Feature::Tma);
    let cases: [[&[usize]; 3]; 5] = [
        [&[900], &[512], &[1]],
        [&[600, 12], &[512, 8], &[1, 1]],
        [&[3, 5, 8], &[2, 4, 4], &[1, 0, 1]],
        [&[2, 3, 4, 8], &[1, 2, 3, 8], &[1, 1, 1, 0]],
        [&[3, 2, 3, 2, 4], &[2, 1, 2, 2, 4], &[0, 1, 1, 0, 0]],
    ];
    for (number, [extents, shape, coord]) in cases.into_iter().enumerate() {
        let (x, adds) = (counting(&device, extents), number % 2 == 1);
        let mut y = device.upload(&vec![7; x.len()], extents).unwrap();
        run(&device, through_tma(&x, &mut y, shape.to_vec(), coord.to_vec(), adds));
        let expected = (0..x.len()).map(|at| {
            let is_inside = |mode: usize| at / x.strides()[mode] % extents[mode] / shape[mode] == coord[mode];
            if (0..extents.len()).all(is_inside) { at as u32 + 7 * u32::from(adds) } else { 7 }
        });
        assert!(device.download(&y).unwrap().into_iter().eq(expected), "{shape:?} of {extents:?}");
    }
}

#[test]
fn tma_is_refused_where_it_cannot_honour_an_edge() {
    let device = device_with(Feature::Tma);
    let (x, mut y) = (counting(&device, &[8, 24]), counting(&device, &[8, 24]));
    let mut first_columns = y.view_mut().narrow(1, 0, 17).unwrap();
    let error = error_of(&device, through_tma(&x, &mut first_columns, vec![8, 32], vec![0, 0], false));
    assert!(error.contains("do not end at multiples of 16 bytes"), "{error}");
    let error = error_of(&device, through_tma(&counting(&device, &[8, 17]), &mut y, vec![8, 32], vec![0, 0], false));
    assert!(error.contains("not aligned to 16 bytes"), "{error}");
}

#[kernel]
fn through_bulk(x: In<u32>, y: Out<u32>) {
    let part = grid(x.dim(0).div_ceil(64));
    let staged = smem::<u32>(Layout::col_major(64));
    let arrived = instr::Mbarriers::new(1);
    arrived.init(1);
    instr::proxy_fence();
    arrived.at(0).arrive_expecting(instr::bulk_load(&x.tile(64, part), &staged, &arrived.at(0)));
    arrived.at(0).wait(0);
    instr::bulk_store(&staged, &y.tile(64, part).with_cache(CacheHint::Streaming));
    instr::bulk_commit();
    instr::bulk_wait(0);
}

#[test]
fn a_bulk_copy_stops_at_the_edge() {
    let device = device_with(Feature::Tma);
    let mut y = device.zeros(144).unwrap();
    run(&device, through_bulk(&counting(&device, &[140]), &mut y.view_mut().narrow(0, 0, 140).unwrap()));
    assert!(device.download(&y).unwrap().into_iter().eq((0..140).chain([0; 4])));
}

#[kernel]
fn through_cp_async<T: Element>(x: In<T>, y: Out<T>) {
    let block = threads(96);
    let staged = smem::<T>(Layout::row_major((16, 32)).swizzled_for::<T>());
    block.copy_async(&x.tile((16, 32), (0, 0)).with_cache(CacheHint::Keep), &staged);
    instr::cp_async_commit();
    instr::cp_async_wait(0);
    block.sync();
    block.copy(&staged, &y.tile((16, 32), (0, 0)));
}

#[test]
fn cp_async_fills_past_the_edge_with_zeros_at_any_alignment() {
    let device = device();
    for columns in [24, 20, 18, 17] {
        let x = device.upload(&(1..=13 * columns as u16).collect::<Vec<_>>(), (13, columns)).unwrap();
        let mut y = device.upload(&[9; 16 * 32], (16, 32)).unwrap();
        run(&device, through_cp_async(&x, &mut y));
        let expected =
            (0..16 * 32).map(|at| if at / 32 < 13 && at % 32 < columns { at / 32 * columns + at % 32 + 1 } else { 0 });
        assert!(device.download(&y).unwrap().into_iter().map(usize::from).eq(expected), "{columns} columns");
    }
}

/// Copies the first `width` columns of four rows of `x`, tile by tile, and one tile more.
#[kernel]
fn tile_by_tile(x: In<u32>, rows: In<u32>, y: Out<u32>, width: usize) {
    let (warp, staged) = (threads(32), smem::<u32>(Layout::row_major((4, 32))));
    let tiles = PredicatedTiles::new(&warp, &x.gather(0, &rows).tile((4, width), (0, 0)), (4, 32));
    for step in rolled(0..width / 32 + 1) {
        tiles.copy_async(step, &staged, 0..tiles.vectors());
        instr::cp_async_commit();
        instr::cp_async_wait(0);
        warp.sync();
        warp.copy(&staged, &y.tile((4, 32), (0, step)));
        warp.sync();
    }
}

#[test]
fn predicated_tiles_stop_at_every_edge() {
    let device = device();
    let (stored, mut y) = (counting(&device, &[5, 72]), device.upload(&[9u32; 4 * 128], (4, 128)).unwrap());
    let (x, rows) = (stored.narrow(1, 0, 70).unwrap(), device.upload(&[4u32, 0, 2], 3).unwrap());
    run(&device, tile_by_tile(&x, &rows, &mut y, 96));
    let expected =
        |at: u32| if at / 128 < 3 && at % 128 < 70 { [4, 0, 2][at as usize / 128] * 72 + at % 128 } else { 0 };
    assert_eq!(device.download(&y).unwrap(), Vec::from_iter((0..4 * 128).map(expected)));

    assert!(error_of(&device, tile_by_tile(&x, &rows, &mut y, 160)).contains("an edge along K before the last"));
    let rows = device.upload(&[0, 1 << 30], 2).unwrap();
    assert!(error_of(&device, tile_by_tile(&x, &rows, &mut y, 96)).contains("index out of range for a gather"));
}

#[kernel]
fn prefetch_then_copy(x: In<u16>, y: Out<u16>) {
    let (row, block) = (grid(x.dim(0)), threads(64));
    if block.thread() == 0 {
        // The last row's neighbour is masked, and each other is cut short.
        instr::bulk_prefetch(&x.tile((1, 64), (row + 1, 0)).slice((0, ..)));
    }
    warploom::wait_for_previous_kernel();
    block.copy(&x.tile((1, 64), (row, 0)), &y.tile((1, 64), (row, 0)));
}

#[test]
fn a_bulk_prefetch_takes_rows_of_any_alignment_and_length() {
    let device = device_with(Feature::Tma);
    for len in [3, 37, 64] {
        let values = Vec::from_iter(0..9 * len as u16);
        let (x, mut y) = (device.upload(&values, (9, len)).unwrap(), device.zeros((9, len)).unwrap());
        run(&device, prefetch_then_copy(&x, &mut y));
        assert_eq!(device.download(&y).unwrap(), values);
    }
}
