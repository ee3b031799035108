//! Cases that other implementations get wrong, and the edges of size and shape.

use warploom_layout::*;

use crate::{answer, offsets, parse};

#[test]
fn offsets_that_fit_no_layout_are_an_error() {
    assert_eq!(composition(&layout!((4, 3):(1, 10)), layout!(4:3)).unwrap_err().kind(), ErrorKind::NoLayout);
    // Each leaf composes on its own, but their sum carries.
    assert_eq!(composition(&layout!((4, 3):(1, 10)), layout!((3, 3):(1, 1))).unwrap_err().kind(), ErrorKind::NoLayout);
}

#[test]
fn composition_goes_beyond_cutes_divisibility_rule() {
    assert_eq!(answer("composition((2,3):(1,2), (2,3):(3,1))"), "(2,3):(3,1)");
    assert_eq!(answer("composition((4,8):(1,10), 3:5)"), "3:11");
}

#[test]
fn copies_of_a_block_with_small_gaps_do_not_collide() {
    assert_eq!(answer("logical_product((4,4,4):(1,7,55), 2)"), "((4,4,4),2):((1,7,55),220)");
    assert_eq!(answer("complement((3,2):(1,4), 48)"), "7:8");
}

#[test]
fn a_left_inverse_spans_gaps() {
    let layout = layout!((4, 3):(16, 1));
    let inverse = left_inverse(&layout).unwrap();
    assert!(offsets(&layout).into_iter().map(|offset| inverse.eval(offset).unwrap()).eq(0..12));
}

#[test]
fn offsets_have_64_bits() {
    assert_eq!(layout!((3, 4):(1 << 30, 1)).eval((2, 0)), Ok(1 << 31));
    assert_eq!(
        answer("logical_divide((3000000000,3000000000):(3000000000,1), <1000,1000>)"),
        "((1000,3000000),(1000,3000000)):((3000000000,3000000000000),(1,1000))"
    );
}

#[test]
fn overflow_surfaces_when_a_layout_is_used() {
    for huge in [
        Layout::row_major((1u64 << 40, 1u64 << 40, 2)),
        Layout::col_major(usize::MAX),
        layout!((4, 4):(1, i64::MAX / 2)),
    ] {
        assert_eq!((huge.size(), huge.cosize()), (usize::MAX, usize::MAX));
        let uses = [
            huge.check(),
            huge.eval(0).map(drop),
            coalesce(&huge).map(drop),
            composition(&layout!(1:1), &huge).map(drop),
        ];
        assert!(uses.into_iter().all(|result| result.unwrap_err().kind() == ErrorKind::Overflow), "{huge}");
    }
    assert_eq!(Layout::row_major((-2, 3)).check().unwrap_err().to_string(), "the extent -2 is negative");
    assert_eq!(logical_product(&layout!((1u64 << 40):(1)), 1u64 << 40).unwrap_err().kind(), ErrorKind::Overflow);
}

#[test]
fn empty_layouts_have_no_elements() {
    let empty = Layout::row_major((0, 8));
    assert_eq!((empty.size(), empty.cosize(), offsets(&empty)), (0, 0, vec![]));
    assert_eq!(zipped_divide(&empty, (4, 4)), Ok(parse("((4,4),(0,2)):((8,1),(32,4))")));
    assert_eq!(empty.eval(0).unwrap_err().kind(), ErrorKind::OutOfRange);
}

#[test]
fn nesting_and_length_have_limits() {
    let nested = |depth| Layout::col_major((0..depth).fold(IntTuple::from(2), |inner, _| [inner].into())).check();
    assert_eq!((nested(MAX_DEPTH), nested(MAX_DEPTH + 1).unwrap_err().kind()), (Ok(()), ErrorKind::Limit));
    assert_eq!(Layout::col_major(vec![1; MAX_MODES + 1]).check().unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn no_operation_panics_on_extreme_arguments() {
    let max = i64::MAX - 1;
    let arguments = format!(
        "0 1 -1 {max} () (0,3) (_,{max}) _ 0:0 ():() 1:{max} 2:-{max} {max}:1 (2,0,2):(1,5,3) (3,2,1):(1,7,-{max}) \
         (3,3000000000):(3000000000,1) <> <0,_> Sw<3,3,3>o{max}o(4,4) 4:1@-{max} make_identity_tensor((0,{max}))"
    );
    let operations = "cosize eval slice idx2crd crd2idx coalesce filter select complement left_inverse right_inverse composition \
        zipped_divide flat_product blocked_product raked_product max_common_vector tile_to_shape upcast downcast";
    let mut results = 0;
    for (a, b) in arguments.split(' ').flat_map(|a| arguments.split(' ').map(move |b| (a, b))) {
        let calls = operations.split(' ').flat_map(|name| [format!("{name}({a})"), format!("{name}({a},{b})")]);
        let partitions = [
            format!("local_tile({a},{b},{b})"),
            format!("local_partition({a},{b},0)"),
            format!("partition_S({a},{b},{b},1,0)"),
            format!("partition_C({a},SM80_16x8x8_F32F16F16F32_TN,{b},0)"),
        ];
        results += calls.chain(partitions).filter(|call| evaluate(call).is_ok()).count();
    }
    assert!(results > 1000);
}

#[test]
fn the_macro_and_the_constructors_write_cutes_notation() {
    let pitch = 40usize;
    assert_eq!(layout!(((4), (2, 3,)):((-1), (pitch, 2 * (pitch + 1)))), parse("((4),(2,3)):((-1),(40,82))"));
    assert_eq!(layout!(4:-1), parse("4:-1"));
    assert_eq!(Layout::row_major((2, (3, 4), 1)), parse("(2,(3,4),1):(12,(4,1),0)"));
    assert_eq!(Layout::ordered((2, 3, 4), &[1, 2, 0]), Ok(parse("(2,3,4):(4,8,1)")));
}

#[test]
fn recasting_a_layout_scales_its_contiguous_mode() {
    assert_eq!(recast_layout(&layout!((4, 16):(16, 1)), 8, 32), Ok(layout!((4, 4):(4, 1))));
    assert_eq!(recast_layout(&layout!((4, 4):(4, 1)), 32, 8), Ok(layout!((4, 16):(16, 1))));
}
