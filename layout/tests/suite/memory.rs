//! Packed arrays, pointers, host tensors and predicates.

use proptest::prelude::*;
use warploom_layout::*;

use crate::properties::check;

#[test]
fn seven_i4_viewed_from_element_one() {
    let mut array: PackedArray<i4> = (-8..=-2).map(i4::wrapping).collect();
    let view = array.as_mut_slice().range(1..).unwrap();
    assert!(view.iter().map(i4::get).eq(-7..=-2));
    assert_eq!((view.first(), view.last(), view.get(6)), (i4::new(-7), i4::new(-2), None));
    view.set(0, i4::MAX).unwrap();
    assert!(view.set(6, i4::MAX).is_err());
    assert_eq!(array.as_bytes(), [0x78, 0xba, 0xdc, 0x0e]);
}

fn behaves_as_a_vec<T: SubByte>() {
    check(
        (prop::collection::vec(0..64u64, 1..40), any::<[usize; 3]>(), 0..64u64),
        |(raws, [start, length, skip], new)| {
            let element = |raw| T::from_raw(raw % (1 << T::BITS));
            let mut model: Vec<T> = raws.into_iter().map(element).collect();
            let mut array: PackedArray<T> = model.iter().copied().collect();
            let start = start % model.len();
            let (range, skip) = (start..start + length % (model.len() - start + 1), skip % 8);

            let view = array.as_mut_slice().range(range.clone()).unwrap();
            assert!(view.iter().rev().skip(skip).eq(model[range.clone()].iter().copied().rev().skip(skip)));
            assert_eq!(
                (view.iter().nth(skip), view.iter().len()),
                (model[range.clone()].get(skip).copied(), range.len())
            );
            view.fill(element(new));
            model[range.clone()].fill(element(new));
            view.refs().rev().step_by(3).for_each(|reference| reference.set(T::default()));
            model[range].iter_mut().rev().step_by(3).for_each(|value| *value = T::default());
            assert_eq!(array.as_bytes(), model.iter().copied().collect::<PackedArray<T>>().as_bytes());
            assert!(array.iter().eq(model.iter().copied()));

            array.clear();
            assert_eq!(array, PackedArray::zeroed(model.len()).unwrap());
            true
        },
    );
}

#[test]
fn packed_arrays_behave_as_vectors_do() {
    behaves_as_a_vec::<bool>();
    behaves_as_a_vec::<u2>();
    behaves_as_a_vec::<i4>();
    behaves_as_a_vec::<i6>();
    assert_eq!(PackedArray::<u4>::zeroed(usize::MAX).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn pointers_print_their_space_and_width() {
    let values = [0f32; 4];
    let address = values.as_ptr().addr();
    let pointer = gmem_ptr(&values[..]);
    assert_eq!(gmem_ptr(pointer), pointer);
    assert_eq!(pointer.offset(1).unwrap().to_string(), format!("gmem_ptr[32b]({:#x})", address + 4));
    assert_eq!(
        rmem_ptr(&values[..]).recast::<u2>().unwrap().offset(3).unwrap().to_string(),
        format!("rmem_ptr[2b]({address:#x}.6)")
    );
    assert_eq!(
        smem_ptr(&values[..]).recast::<Sparse<u8, 4>>().unwrap().to_string(),
        format!("sparse<4>_smem_ptr[8b]({address:#x})")
    );
}

#[test]
fn recasts_move_between_whole_narrow_and_sparse_elements() {
    let bytes = [0x21u8, 0x43, 0x65, 0x87];
    let sparse = gmem_ptr(&bytes[..]).recast::<Sparse<u8, 4>>().unwrap();
    assert_eq!([3, 4, 15].map(|index| sparse.read(index).unwrap()), [0x21, 0x43, 0x87]);
    assert_eq!(sparse.offset(7).unwrap().offset(7), sparse.offset(14));
    assert_eq!(sparse.offset(8).unwrap().recast::<u16>().unwrap().read(0), Ok(0x8765));
    assert_eq!(sparse.recast::<u6>().unwrap().read(1), Ok(u6::wrapping(0b00_1100)));
    assert!(sparse.offset(1).unwrap().recast::<u8>().is_err() && sparse.offset(4).unwrap().recast::<u16>().is_err());
    assert!([-1, 16].into_iter().all(|index| sparse.read(index).unwrap_err().kind() == ErrorKind::OutOfRange));
}

#[test]
fn a_tensor_is_recast_with_its_layout() {
    let bytes: Vec<u8> = (0..32).collect();
    let matrix = HostTensor::new(gmem_ptr(&bytes[..]), layout!((2, 6):(16, 1))).unwrap();
    let recast = |layout: &SwizzledLayout| layout.layout().to_string();
    assert_eq!(recast(matrix.recast::<u4>().unwrap().layout()), "(2,12):(32,1)");
    assert_eq!(recast(matrix.recast::<Sparse<u16, 8>>().unwrap().layout()), "(2,24):(64,1)");
    assert_eq!(slice(&matrix, (1, ..)).unwrap().recast::<u16>().unwrap().to_vec(), Ok(vec![0x1110, 0x1312, 0x1514]));
    assert_eq!(recast(slice(&matrix, (0, ..)).unwrap().recast::<u6>().unwrap().layout()), "(8):(1)");
    assert!(matrix.recast::<u32>().unwrap_err().to_string().contains("whole elements"));
    assert_eq!(matrix.get((2, 0)).unwrap_err().kind(), ErrorKind::OutOfRange);
}

#[test]
fn predicates_guard_a_ragged_copy() {
    let (values, mut staged): (Vec<u32>, _) = ((1..=15).collect(), [0u32; 4]);
    let source =
        local_tile(&HostTensor::new(gmem_ptr(&values[..]), Layout::row_major((3, 5))).unwrap(), (2, 2), (1, 1))
            .unwrap();
    let coords = local_tile(&CoordLayout::identity((3, 5)).unwrap(), (2, 2), (1, 1)).unwrap();
    let mut inside = PredicateVector::new(PredicatePacking::dense(4).unwrap(), false);
    inside.iter_mut().for_each(|predicate| predicate.set(coords.is_inside(predicate.position()).unwrap()).unwrap());

    let tile = HostTensor::new(smem_ptr(&mut staged[..]), Layout::row_major((2, 2))).unwrap();
    assert!(tile.copy_from(&source, &AlwaysTrue).is_err());
    assert_eq!(tile.to_vec(), Ok(vec![0; 4]));
    tile.copy_from(&source, &inside).unwrap();
    assert_eq!((staged, size_of::<AlwaysTrue>()), ([13, 14, 0, 0], 0));
}

#[test]
fn predicates_combine_across_packings() {
    let mut narrow = PredicateVector::new(PredicatePacking::new(5, 1, 7).unwrap(), false);
    let mut cursor = narrow.cursor_mut(0);
    cursor.seek(4);
    cursor.retreat().set(true).unwrap();
    (cursor - 2).set(true).unwrap();
    assert!((cursor + 2).set(true).is_err());
    let full = PredicateVector::new(PredicatePacking::dense(3).unwrap(), true);
    assert_eq!(
        [&narrow & &full, &narrow | &full, &full & &narrow].map(|vector| vector.to_string()),
        ["01000", "11101", "010"]
    );
    assert!(PredicatePacking::new(4, 4, 5).is_err() && PredicatePacking::new(4, 0, 0).is_err());
}

#[test]
fn tensor_memory_has_edges() {
    let last = TmemPtr::<u32>::new(0x007F_01FF).unwrap();
    assert!([last.offset(1), last.offset(1 << 16), TmemPtr::new(0x0000_0200)].iter().all(Result::is_err));
    assert_eq!(
        last.offset(-511).unwrap().recast::<u8>().unwrap().offset(5).unwrap().to_string(),
        "tmem_[8b](0x407f.0001)"
    );
    assert_eq!(TmemPtr::<Sparse<u8, 8>>::new(0).unwrap().offset(64).unwrap().column(), 2);
}

#[test]
fn borrowed_bytes_hold_their_elements_from_the_lowest_bits_on() {
    let mut bytes = [0x21, 0x43];
    PackedSlice::from_bytes_mut(&mut bytes).set(1, u4::MAX).unwrap();
    assert_eq!(bytes, [0xf1, 0x43]);
    assert_eq!(PackedSlice::<u4, _>::from_bytes(&bytes).iter().nth(1), Some(u4::MAX));
}
