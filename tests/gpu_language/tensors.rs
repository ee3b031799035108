//! Views, their edges, and fragments.

use warploom::layout::{AlwaysTrue, PredicatePacking, PredicateVector, composition, layout};
use warploom::prelude::*;
use warploom::{Mask, layout::SwizzledLayout, smem_scope};

use crate::{counting, device, error_of, run};

#[kernel]
fn read_one(x: In<u32>, y: Out<u32>, i: Val<usize>) {
    y[0] = x[i] + 1;
}

#[test]
fn an_index_out_of_range_is_an_error_on_its_line_and_the_next_launch_works() {
    let device = device();
    let (x, mut y) = (counting(&device, &[5]), device.zeros::<u32>(1).unwrap());
    for index in [5, 1 << 32, usize::MAX] {
        let error = error_of(&device, read_one(&x, &mut y, index));
        assert!(error.contains("out of range for `x`") && error.contains("tensors.rs:11"), "{error}");
        assert_eq!(device.download(&y).unwrap(), [0]);
    }
    run(&device, read_one(&x, &mut y, 4));
    assert_eq!(device.download(&y).unwrap(), [5]);
}

#[kernel]
fn tile_of_a_tile(x: In<u32>, y: Out<u32>, outer: Val<usize>, inner: Val<usize>) {
    y.tile(4, 0).store(&x.tile(6, outer).tile(4, inner).load_or(99u32));
}

#[test]
fn a_tile_is_masked_at_every_edge_that_it_was_cut_from() {
    let device = device();
    let (x, mut y) = (counting(&device, &[15]), device.zeros::<u32>(4).unwrap());
    let cases =
        [(0, 1, [4, 5, 99, 99]), (2, 0, [12, 13, 14, 99]), (1, 2, [99; 4]), (3, 0, [99; 4]), (1 << 63, 0, [99; 4])];
    for (outer, inner, expected) in cases {
        run(&device, tile_of_a_tile(&x, &mut y, outer, inner));
        assert_eq!(device.download(&y).unwrap(), expected, "tile {inner} of tile {outer}");
    }
}

#[kernel]
fn copy_range(x: In<u32>, range: In<i32>, y: Out<u32>) {
    let rows = x.narrow(0, range[0], range[1]);
    threads(32).copy(&rows.tile((4, 4), (0, 0)), &y.tile((4, 4), (0, 0)));
}

#[test]
fn narrowing_by_device_values_masks_what_lies_outside() {
    let device = device();
    let (x, mut y) = (counting(&device, &[6, 4]), device.zeros::<u32>((4, 4)).unwrap());
    for (start, len, rows) in [(1, 2, 1..3), (4, 9, 4..6), (2, 0, 0..0), (i32::MAX, 3, 0..0), (7, 1, 0..0)] {
        run(&device, copy_range(&x, &device.upload(&[start, len], 2).unwrap(), &mut y));
        let expected: Vec<u32> = (4 * rows.start..4 * rows.end).chain([0; 16]).take(16).collect();
        assert_eq!(device.download(&y).unwrap(), expected, "{len} rows from {start}");
    }
}

#[kernel]
fn move_rows(x: In<u32>, from: In<i32>, to: In<u32>, y: Out<u32>) {
    threads(32).copy(&x.gather(0, &from).tile((8, 8), (0, 0)), &y.gather(0, &to).tile((8, 8), (0, 0)));
}

#[test]
fn copies_gather_and_scatter_rows_and_check_the_indices() {
    let device = device();
    let (x, mut y) = (counting(&device, &[5, 8]), device.zeros::<u32>((4, 8)).unwrap());
    let to = device.upload(&[3u32, 0, 1], 3).unwrap();
    run(&device, move_rows(&x, &device.upload(&[4, 4, 1], 3).unwrap(), &to, &mut y));
    let expected: Vec<u32> = (32..40).chain(8..16).chain([0; 8]).chain(32..40).collect();
    assert_eq!(device.download(&y).unwrap(), expected);
    for wild in [5, -1] {
        let error = error_of(&device, move_rows(&x, &device.upload(&[0, wild, 1], 3).unwrap(), &to, &mut y));
        assert!(error.contains("gather from `x`"), "{error}");
    }
}

#[kernel]
fn through_layout(x: In<u32>, y: Out<u32>, inner: Layout) {
    let view = x.tile((4, 6), (0, 0)).compose(&inner);
    for i in Val::from(0)..view.size() {
        y[i] = view[i];
    }
}

#[test]
fn a_kernel_composes_layouts_as_the_host_does() {
    let device = device();
    let x = counting(&device, &[4, 6]);
    for inner in [layout!((2, 3):(2, 8)), layout!(((2, 2), 3):((12, 1), 4)), layout!(24:1), layout!((3, 2):(0, 1))] {
        let mut y = device.zeros::<u32>(inner.size()).unwrap();
        run(&device, through_layout(&x, &mut y, inner.clone()));
        let host = composition(&Layout::row_major((4, 6)), &inner).unwrap();
        assert_eq!(
            device.download(&y).unwrap(),
            host.offsets().unwrap().map(|n| n as u32).collect::<Vec<_>>(),
            "{inner}"
        );
    }
}

#[kernel]
fn swizzled_offsets(y: Out<u16>, layout: SwizzledLayout) {
    let block = threads(64);
    let [rows, columns] = [24, 64];
    smem_scope(|| {
        let tile = smem::<u16>(&layout);
        for row in 0..rows {
            tile.slice((row, ..)).set(block.thread(), (block.thread() + row * columns) as u16);
        }
    });
    block.sync();
    block.copy(&smem::<u16>(Layout::col_major(rows * columns)), &y.tile(rows * columns, 0));
}

#[test]
fn a_kernel_swizzles_as_the_host_does() {
    let device = device();
    let layout = Layout::row_major((24, 64)).swizzled_for::<f16>();
    let mut y = device.zeros::<u16>(24 * 64).unwrap();
    run(&device, swizzled_offsets(&mut y, layout.clone()));
    let stored = device.download(&y).unwrap();
    assert_eq!(stored[72], 64);
    assert!((0..24 * 64).all(|n| stored[layout.eval((n / 64, n % 64)).unwrap() as usize] == n as u16));
}

#[kernel]
fn fragments(x: In<u32>, y: Out<u32>, column: Val<usize>) {
    let values = x.tile((2, 3), (0, 0)).load();
    let sums = values.reduce(1, |a, b| a + b);
    let mixed = values
        .zip(&sums.broadcast(1, 3), |value, sum| 10 * sum + value)
        .map_indexed(|[i, j], value| value + (1000 * (i + j)) as u32);
    for _ in 0..column {
        mixed *= 2u32;
    }
    mixed[(1, column)] = mixed[(0, column)];
    y.tile((2, 3), (0, 0)).store(&mixed);
}

#[test]
fn fragments_map_zip_reduce_and_take_device_indices() {
    let device = device();
    let (x, mut y) = (counting(&device, &[2, 3]), device.zeros::<u32>((2, 3)).unwrap());
    run(&device, fragments(&x, &mut y, 1));
    assert_eq!(device.download(&y).unwrap(), [60, 2062, 4064, 2246, 2062, 6250]);
    assert!(error_of(&device, fragments(&x, &mut y, 3)).contains("out of range"));
}

#[kernel]
fn mask_words(y: Out<u32>, index: Val<usize>, packing: PredicatePacking) {
    let (some, others) = (Mask::new(packing, false), Mask::new(packing, true));
    some.set(index, true);
    some.set(3, true);
    others.set(3, false);
    let both = &some & &others;
    y.tile(packing.words(), 0).store(both.words());
    y[packing.words()] = both.is_zero() as u32 + 2 * (&some | &others).get(3) as u32;
}

#[test]
fn a_mask_is_packed_as_a_predicate_vector_is() {
    let device = device();
    let packing = PredicatePacking::new(21, 3, 2).unwrap();
    for index in [0, 3, 11, 12, 20] {
        let mut y = device.zeros::<u32>(3).unwrap();
        run(&device, mask_words(&mut y, index, packing));
        let mut host = PredicateVector::new(packing, false);
        host.set(index, index != 3).unwrap();
        assert_eq!(device.download(&y).unwrap(), [host.words(), &[2 + u32::from(host.is_zero())]].concat());
    }
}

#[kernel]
fn guarded_copy(x: In<u32>, y: Out<u32>, is_guarded: bool) {
    let (from, to) = (x.tile((4, 4), (0, 0)).transposed(), y.tile((4, 4), (0, 0)).transposed());
    if is_guarded { from.copy_if(&from.mask(), &to) } else { from.copy_if(&AlwaysTrue, &to) }
}

#[test]
fn a_mask_guards_a_ragged_copy() {
    let device = device();
    let x = counting(&device, &[3, 4]);
    for (is_guarded, last_row) in [(true, [12, 13, 14, 15]), (false, [0; 4])] {
        let mut y = counting(&device, &[4, 4]);
        run(&device, guarded_copy(&x, &mut y, is_guarded));
        assert_eq!(device.download(&y).unwrap(), (0..12).chain(last_row).collect::<Vec<_>>());
    }
}

#[kernel]
fn number_blocks(y: Out<u32>) {
    let (i, j) = grid((y.dim(0), y.dim(1)));
    y[(i, j)] = (i * y.dim(1) + j) as u32;
}

#[test]
fn a_grid_may_have_over_65535_blocks_on_any_axis() {
    let device = device();
    let mut y = device.zeros::<u32>((1, 66_000)).unwrap();
    run(&device, number_blocks(&mut y));
    assert!(device.download(&y).unwrap().into_iter().eq(0..66_000));
}

#[kernel]
fn mark(y: Out<u8>, row: Val<usize>) {
    y[(row, 0)] = 7u8;
}

#[test]
fn offsets_have_64_bits_only_where_32_may_not_do() {
    let source = |rows: usize| mark(&mut Buffer::stand_in((rows, 1 << 30)).unwrap(), 0).source(Arch::Sm90).unwrap();
    assert!(source(3).contains("u64 y_stride0"), "{}", source(3));
    assert!(source(1).contains("u32 y_stride0"), "{}", source(1));
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_may_have_over_four_billion_elements() {
    let device = Device::cuda(0).unwrap();
    let mut y = device.zeros::<u8>((5, 1 << 30)).unwrap();
    run(&device, mark(&mut y, 2));
    run(&device, mark(&mut y, 4));
    let first = |row| device.download(&y.select(0, row).unwrap().narrow(0, 0, 1).unwrap()).unwrap()[0];
    assert_eq!([0, 1, 2, 3, 4].map(first), [0, 0, 7, 0, 7]);
}

#[kernel]
fn aligned_window(x: In<u32>, starts: In<u32>, y: Out<u32>) {
    let start = (starts[0] as usize).expect_multiple_of(4);
    y.tile(4, 0).store(&x.skip(0, start).tile(4, 0).load());
}

#[test]
fn a_divisibility_hint_widens_loads_and_is_checked() {
    let device = device();
    let (x, mut y) = (counting(&device, &[16]), device.zeros::<u32>(4).unwrap());
    let starts = device.upload(&[8u32], 1).unwrap();
    assert!(aligned_window(&x, &starts, &mut y).ptx(Arch::Sm90).unwrap().contains("ld.global.v4"));
    run(&device, aligned_window(&x, &starts, &mut y));
    assert_eq!(device.download(&y).unwrap(), [8, 9, 10, 11]);
    assert!(
        error_of(&device, aligned_window(&x, &device.upload(&[6u32], 1).unwrap(), &mut y)).contains("multiple of 4")
    );
}

#[kernel]
fn copy_promised_vectors(x: In<u32>, y: Out<u32>, skipped: Val<usize>) {
    // SAFETY: only the emulator is given a start that is not aligned.
    y.tile(8, 0).store(&unsafe { x.skip(0, skipped).tile(8, 0).assume_whole_vectors() }.load());
}

#[test]
fn promised_vectors_have_no_test_and_the_emulator_holds_the_promise() {
    let device = device();
    let (x, mut y) = (counting(&device, &[16]), device.zeros::<u32>(8).unwrap());
    let source = copy_promised_vectors(&x, &mut y, 4).source(Arch::Sm90).unwrap();
    assert!(source.contains("const uint4*") && !source.contains("else"), "{source}");
    run(&device, copy_promised_vectors(&x, &mut y, 4));
    assert_eq!(device.download(&y).unwrap(), Vec::from_iter(4..12));

    let emulator = Device::emulator(Arch::Sm90);
    let (x, mut y) = (counting(&emulator, &[16]), emulator.zeros::<u32>(8).unwrap());
    let error = error_of(&emulator, copy_promised_vectors(&x, &mut y, 3));
    assert!(error.contains("aligned"), "{error}");
}
