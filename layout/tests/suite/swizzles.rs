//! Swizzles: their unit, their slices and their bank conflicts.

use std::collections::BTreeSet;

use warploom_layout::*;

#[test]
fn the_128_byte_swizzle_sends_f16_element_64_to_element_72_at_byte_144() {
    let swizzle = SwizzleMode::Bytes128.for_elements(DType::F16).unwrap();
    assert_eq!((swizzle.apply(64), swizzle.recast(16, 8).unwrap().apply(128)), (72, 144));
    assert_eq!((swizzle.mode(DType::F16), swizzle.mode(DType::F32)), (Some(SwizzleMode::Bytes128), None));

    let values: Vec<u16> = (0..512).collect();
    let pointer = smem_ptr(&values[..]).swizzled(swizzle).unwrap();
    assert_eq!((pointer.read(64), pointer.offset(64).unwrap().byte_offset()), (Ok(72), 144));
    assert_eq!(pointer.recast::<u8>().unwrap().read(128), Ok(72));
    assert_eq!(crate::answer(&format!("eval({pointer} o 512:1, 64)")), "72");

    let table = Picture::offsets(Layout::row_major((8, 64)).swizzled(swizzle)).unwrap().to_string();
    assert!(table.contains("\n1 |  72  73"), "{table}");
}

#[test]
fn slices_and_partitions_of_24_swizzled_rows_keep_their_places() {
    let whole =
        tile_to_shape(&gmma_smem_atom(Major::K, SwizzleMode::Bytes128, DType::F16).unwrap(), (24, 128)).unwrap();
    let coords = CoordLayout::identity((24, 128)).unwrap();
    let agree = |part: Result<SwizzledLayout>, coords: Result<CoordLayout>| {
        let (part, coords) = (part.unwrap(), coords.unwrap());
        (0..part.size()).for_each(|index| assert_eq!(part.eval(index), whole.eval(coords.eval(index).unwrap())));
    };
    let threads = Layout::row_major((4, 8));
    let copy =
        TiledCopy::new(CopyAtom::vector(128).unwrap(), DType::F16, &threads, &Layout::row_major((1, 8))).unwrap();
    for index in 0..24 {
        agree(slice(&whole, (index, ..)), slice(&coords, (index, ..)));
        agree(local_tile(&whole, (4, 32), index), local_tile(&coords, (4, 32), index));
        agree(local_partition(&whole, &threads, index), local_partition(&coords, &threads, index));
        agree(copy.partition(Side::Source, &whole, index), copy.partition(Side::Source, &coords, index));
    }
}

/// Units of `unit_bytes` down a column fill all banks, stay whole, and stay inside the allocation.
fn assert_conflict_free<T: Element>(tile: &SwizzledLayout, columns: usize, unit_bytes: usize) {
    let bits = T::DTYPE.bits() as usize;
    let (per_unit, rows) = (unit_bytes * 8 / bits, 128 / unit_bytes);
    let at = |row, column| tile.eval((row, column)).unwrap() as usize;
    for (first, column) in
        (0..64).step_by(rows).flat_map(|row| (0..columns).step_by(per_unit).map(move |column| (row, column)))
    {
        let slots: BTreeSet<_> = (first..first + rows).map(|row| at(row, column) * bits / 8 % 128).collect();
        assert_eq!(slots.len(), rows, "{tile} at ({first},{column})");
        assert_eq!(at(first + 1, column + per_unit - 1), at(first + 1, column) + per_unit - 1);
    }
    assert_eq!(tile.storage_len(), Ok(tile.size()));
}

#[test]
fn a_chosen_swizzle_has_no_conflict_down_a_column() {
    fn for_type<T: Element>() {
        for row_bytes in [16, 32, 48, 64, 96, 128, 192, 256, 384, 1024] {
            let columns = row_bytes * 8 / T::DTYPE.bits() as usize;
            let plain = Layout::row_major((64, columns));
            assert_conflict_free::<T>(&plain.swizzled_for::<T>(), columns, 16);
            assert_conflict_free::<T>(
                &plain.swizzled_for_scalars::<T>(),
                columns,
                (T::DTYPE.bits() as usize / 8).max(4),
            );
            assert_eq!(
                Layout::col_major((columns, 64)).swizzled_for::<T>().swizzle(),
                plain.swizzled_for::<T>().swizzle()
            );
            if let Some(&mode) = SwizzleMode::ALL.iter().find(|mode| mode.row_bytes() == row_bytes) {
                assert_eq!(plain.swizzled_for::<T>().swizzle().mode(T::DTYPE), Some(mode));
            }
        }
    }
    for_type::<u4>();
    for_type::<f16>();
    for_type::<f32>();
    for_type::<f64>();
}

#[test]
fn storage_covers_a_partial_pattern() {
    let ragged = layout!((2, 8):(64, 1)).swizzled(Swizzle::on_elements(3, 3, 3).unwrap());
    assert_eq!((ragged.offsets().unwrap().max(), ragged.storage_len()), (Some(79), Ok(128)));
}

#[test]
fn impossible_swizzles_are_refused() {
    assert_eq!(Swizzle::on_elements(3, 3, 2).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(Swizzle::on_elements(3, 60, 3).unwrap_err().kind(), ErrorKind::Overflow);
    assert!(Swizzle::on_bytes(3, 1, 3, DType::F32).unwrap_err().to_string().contains("would split 32-bit elements"));
}
