//! Run-time leaves give the function that constants give, or an error.

use std::fmt;

use proptest::prelude::*;
use warploom_layout::{
    ErrorKind, Layout, Result,
    generic::{self, Leaf, Op, Scaled, Tiler, Tree},
};

use crate::{
    laws, offsets, parse,
    properties::{check, layouts},
};

/// A value that the algebra can see only through facts, with the value it has on this run.
#[derive(Clone)]
struct Symbol {
    actual: i64,
    /// The expression, or `None` for a constant.
    name: Option<String>,
    range: (i64, i64),
    divisor: i64,
}

impl Symbol {
    fn new(name: impl Into<String>, actual: i64, range: (i64, i64), divisor: i64) -> Self {
        assert!((range.0..=range.1).contains(&actual) && actual % divisor == 0);
        Self { actual, name: Some(name.into()), range, divisor }
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name.clone().unwrap_or(self.actual.to_string()))
    }
}

impl Leaf for Symbol {
    fn constant(actual: i64) -> Self {
        Self { actual, name: None, range: (actual, actual), divisor: actual.abs().max(1) }
    }

    fn as_constant(&self) -> Option<i64> {
        self.name.is_none().then_some(self.actual)
    }

    fn apply(&self, op: Op, other: &Self) -> Result<Self> {
        let corners = [self.range.0, self.range.1].map(|a| [other.range.0, other.range.1].map(|b| op.fold(a, b).ok()));
        let monotonic = matches!(op, Op::Add | Op::Mul) || (matches!(op, Op::Div | Op::DivCeil) && other.range.0 > 0);
        let corners: Option<Vec<_>> = corners.concat().into_iter().collect();
        let range = match corners {
            Some(corners) if monotonic => (*corners.iter().min().unwrap(), *corners.iter().max().unwrap()),
            _ => (i64::MIN, i64::MAX),
        };
        let divisor = match (op, other.as_constant()) {
            (Op::Mul, _) => self.divisor.checked_mul(other.divisor).unwrap_or(1),
            (Op::Div, Some(by @ 1..)) if self.divisor % by == 0 => self.divisor / by,
            _ => 1,
        };
        Ok(Self::new(format!("{op:?}({self:?},{other:?})"), op.fold(self.actual, other.actual)?, range, divisor))
    }

    fn range(&self) -> (i64, i64) {
        self.range
    }

    fn is_multiple_of(&self, divisor: &Self) -> bool {
        divisor.known().is_some_and(|divisor| self.divisor % divisor == 0)
    }

    fn equals(&self, other: &Self) -> bool {
        self.name.is_some() && self.name == other.name
    }
}

/// Hides some leaves of `layout` behind facts of random strength. Equal values share a name.
fn hide(layout: &Layout, choices: &mut impl Iterator<Item = u8>) -> generic::Layout<Symbol> {
    layout.as_generic().unwrap().map(|&actual| {
        let divisor = (1..=actual.abs().min(4)).rfind(|divisor| actual % divisor == 0).unwrap_or(1);
        let (range, divisor) = match choices.next().unwrap() {
            0 => ((actual, actual), 1),
            1 => ((actual, actual + 100), divisor),
            2 => ((actual.min(1), actual + 1), divisor),
            3 => ((actual.min(0), 1000.max(actual)), 1),
            _ => return Symbol::constant(actual),
        };
        Symbol::new(format!("x{actual}"), actual, range, divisor)
    })
}

fn reveal(layout: &generic::Layout<Symbol>) -> Layout {
    layout.map(|leaf| leaf.actual).try_into().unwrap()
}

type Hidden = generic::Layout<Symbol>;

/// Checks `law` on the actual values of what `operation` gives for two partly hidden layouts.
#[track_caller]
fn check_hidden(
    negative: bool,
    operation: fn(&Hidden, &Hidden) -> Result<Hidden>,
    law: fn(&Layout, &Layout, &Layout) -> bool,
) {
    check((layouts(negative), layouts(negative), prop::collection::vec(0..12u8, 16)), |(a, b, choices)| {
        let mut choices = choices.into_iter();
        let result = operation(&hide(&a, &mut choices), &hide(&b, &mut choices));
        result.map(|result| assert!(law(&a, &b, &reveal(&result)), "{result} is {}", reveal(&result))).is_ok()
    });
}

#[test]
fn coalesce_and_composition() {
    check_hidden(true, |a, _| a.coalesce(), |a, _, result| offsets(a) == offsets(result));
    check_hidden(true, Hidden::compose, laws::composition);
}

#[test]
fn divides_and_products() {
    check_hidden(false, Hidden::divide, laws::divide);
    check_hidden(
        false,
        |a, b| a.logical_product(&Tiler::Layout(b.clone())),
        |a, b, result| laws::product(a, b, &result.mode(1).unwrap()),
    );
}

#[test]
fn complements_and_inverses() {
    check_hidden(
        true,
        |a, b| a.complement(&b.shape()),
        |a, b, result| offsets(result) == offsets(&warploom_layout::complement(a, b.size()).unwrap()),
    );
    check_hidden(true, |a, _| a.right_inverse(), |a, _, result| laws::right_inverse(a, result));
    check_hidden(true, |a, _| a.left_inverse(), |a, _, result| laws::left_inverse(a, result));
    check_hidden(true, Hidden::max_common_layout, |a, b, result| {
        offsets(result)
            .into_iter()
            .zip(0..)
            .all(|(index, offset)| laws::at(a, index) == offset && laws::at(b, index) == offset)
    });
}

#[test]
fn casts() {
    check_hidden(false, |a, _| a.upcast(2), |a, _, result| laws::upcast(a, 2, result));
    check_hidden(false, |a, _| a.downcast(3), |a, _, result| laws::downcast(a, 3, result));
}

fn extent(name: &str, actual: i64, divisor: i64) -> Symbol {
    Symbol::new(name, actual, (0, 1 << 30), divisor)
}

#[test]
fn a_compact_layout_of_unknown_extents_composes_as_constants_do() {
    let (m, n, one) = (extent("m", 2, 1), extent("n", 3, 1), Symbol::constant(1));
    let outer = Hidden::col_major(&Tree::flat([m.clone(), n.clone()])).unwrap();
    let inner = Hidden::new(&Tree::flat([m, n.clone()]), &Tree::flat([n, one])).unwrap();
    assert_eq!(reveal(&outer.compose(&inner).unwrap()), parse("(2,3):(3,1)"));
}

#[test]
fn a_missing_fact_is_named() {
    let divide = |divisor| {
        let (shape, stride) =
            ([extent("rows", 24, divisor), extent("columns", 5, 1)], [Symbol::constant(1), extent("pitch", 32, 1)]);
        Hidden::new(&Tree::flat(shape), &Tree::flat(stride))?.logical_divide(&Tiler::Extent(Symbol::constant(8)))
    };
    assert_eq!(reveal(&divide(8).unwrap()), parse("(8,(3,5)):(1,(8,32))"));
    let error = divide(4).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::MissingFact);
    assert!(error.to_string().contains("8:1 is not known to lie inside the extent rows"), "{error}");
}

#[test]
fn a_coordinate_layout_of_unknown_extents_is_tiled_and_located() {
    let whole = generic::Layout::identity(&Tree::flat([extent("m", 100, 1), extent("n", 70, 1)]));
    let tile = Tree::flat([Some(Scaled::Plain(extent("i", 3, 1))), None]);
    let (tiles, coord) = whole.local_tile(&Tiler::from_shape(&Tree::flat([32, 16])).lift(), &tile).unwrap();
    let row_of_tiles = tiles.slice(&coord).unwrap();
    assert_eq!(row_of_tiles.to_string(), "(32,16,DivCeil(n,16)):(1@0,1@1,16@1)");
    let mut origin = [0, 0].map(Symbol::constant);
    tiles.advance(&mut origin, &coord).unwrap();
    assert_eq!(origin.map(|index| index.actual), [96, 0]);
    assert_eq!(
        reveal(&row_of_tiles.with_strides(&[80, 1].map(Symbol::constant)).unwrap()),
        parse("(32,16,5):(80,1,16)")
    );
    assert_eq!(reveal(&row_of_tiles.along_axis(1)), parse("(32,16,5):(0,1,16)"));
}

#[test]
fn swizzles_and_packings_agree_with_the_host() {
    use warploom_layout::{BitField, PredicatePacking, Swizzle};
    let (swizzle, packing) = (Swizzle::on_elements(2, 1, -3).unwrap(), PredicatePacking::new(200, 3, 2).unwrap());
    for index in 0..200 {
        let hidden = extent("index", index, 1);
        assert_eq!(swizzle.apply_generic(&hidden).unwrap().actual, index ^ (index & 6) << 3);
        let (word, bit) = packing.locate_generic(&hidden).unwrap();
        assert_eq!((word.actual, bit.actual), (index / 12, index / 3 % 4 * 8 + index % 3 + 2));
        for bits in [1, 2, 4, 6] {
            let ((byte, shift), field) = (
                BitField::locate_generic(&hidden, bits, 8).unwrap(),
                BitField::of_element(index as usize, bits).unwrap(),
            );
            assert_eq!((byte.actual as usize, shift.actual as u32), (field.bytes().start, field.shift()));
        }
    }
}
