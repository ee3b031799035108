//! Text as people paste it, and pictures.

use warploom_layout::*;

use crate::answer;

#[test]
fn pasted_text_reads_as_plain_notation() {
    let swizzled = "Sw<3,3,3> o 0 o (8,64):(64,1)";
    for (pasted, plain) in [
        ("(_4,(_2,_3)):(_-1,(_4,8))", "(4,(2,3)):(-1,(4,8))"),
        ("\u{feff} (4, 2) : (1,\u{a0}\u{2212}4)\r\n", "(4,2):(1,-4)"),
        ("(4,):(1,)", "(4):(1)"),
        ("Layout((4, 2),(2, 1))", "(4,2):(2,1)"),
        ("cute::Layout<Shape<_4,Int<2>>, Stride<cute::_2,_1>>{}", "(4,2):(2,1)"),
        ("make_layout(make_shape(_4{}, Int<2>{}))", "(4,2):(1,4)"),
        ("cute.make_layout((4, 2), stride=(2, 1))", "(4,2):(2,1)"),
        ("gmem_ptr[16b](0x7f3a40000000) o (_4,8):(8,_1)", "(4,8):(8,1)"),
        ("Sw<3,3,3> o _0 o (_8,_64):(_64,_1)", swizzled),
        ("S<3,3,3> o 0 o (8,64):(64,1)", swizzled),
        ("SW_3_3_3 o 0 o (8, 64):(64, 1)", swizzled),
        ("ComposedLayout(Swizzle(3,3,3),0,Layout((8, 64),(64, 1)))", swizzled),
        ("composition(Swizzle<3,3,3>{}, (8,64):(64,1))", swizzled),
        ("Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)", swizzled),
        ("Sw<3,4,3>_smem_ptr[16b](0x7f0000000400) o (_8,_64):(_64,_1)", swizzled),
        ("SW_2_1_-3", "Sw<2,1,-3>"),
        ("(_3:_3, (_2,_4):(_1,_8))", "<3:3,(2,4):(1,8)>"),
        ("slice((None, 1), (4,2):(1,4))", "(4):(1)@4"),
        ("(_, (1,_))", "(_,(1,_))"),
        ("idx2crd(5, (2,3))", "(1,2)"),
        ("20:2 o (5,4):(4,1)", "(5,4):(8,2)"),
        ("coalesce((2,2):(1,2)@5)", "4:1@5"),
    ] {
        assert_eq!(answer(pasted), plain);
        assert_eq!(answer(plain), plain);
    }
}

#[test]
fn errors_name_their_cause_and_column() {
    for (text, message) in [
        ("", "column 1: expected an integer, a tuple, a layout or an operation, found the end"),
        ("(4 2)", "column 4: expected `,` or `)`, found `2`"),
        ("\u{a0}4:1)", "column 5: expected the end of the expression, found `)`"),
        ("size((4,2):(1,(2,2)))", "column 6: the shape (4,2) and the stride (1,(2,2)) are nested differently"),
        ("(?,4):(4,1)", "column 2: `?` is a run-time value: put a number in its place"),
        ("99999999999999999999:1", "column 1: the integer overflows 63 bits"),
        ("coalese(4:1)", "column 1: unknown operation `coalese`; try coalesce"),
        ("upcast(4:1)", "the arguments do not fit upcast(LAYOUT, FACTOR)"),
        ("upcast(4:1, -2)", "-2 is negative"),
        ("complement(<2,2>, 8)", "expected a plain layout, found <2,2>"),
    ] {
        assert_eq!(answer(text), format!("error: {message}"));
    }
}

#[test]
fn deep_nesting_is_refused_at_the_first_bracket_past_the_limit() {
    let nested = |depth| format!("{}2{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(nested(MAX_DEPTH).parse::<Layout>().unwrap().depth(), MAX_DEPTH);
    let error = evaluate(&nested(30_000)).unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::Limit, Some(MAX_DEPTH + 1)));
    assert_eq!(evaluate(&nested(MAX_TEXT_BYTES)).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_drawing_has_a_cell_for_each_element_and_an_escaped_title() {
    let svg = Picture::banks(Layout::row_major((8, 64)).swizzled_for::<f16>(), DType::F16).unwrap().to_svg();
    assert_eq!(svg.matches("<rect x=").count(), 512);
    assert!(svg.contains("Sw&lt;3,3,3&gt;") && !svg.contains("Sw<"));
}

#[test]
fn tables_show_owners_gaps_and_coordinates() {
    let last_row = |picture: Result<Picture>| {
        picture.unwrap().to_string().lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(last_row(Picture::thread_values(&layout!((2, 2):(0, 2)), [1, 3])), "0 | T0:V0+ . T0:V1+");
    let ldmatrix = Picture::copy_fragments(&CopyAtom::ldmatrix(1, false).unwrap(), Side::Destination, DType::U32);
    assert_eq!(last_row(ldmatrix), "7 | T28:V0 T29:V0 T30:V0 T31:V0");
    assert_eq!(last_row(Picture::coordinates(&CoordLayout::identity((2, 2)).unwrap())), "1 | (1,0) (1,1)");
    assert_eq!(Picture::thread_values(&layout!((2, 2):(1, 2)), [1, 3]).unwrap_err().kind(), ErrorKind::OutOfRange);
}
