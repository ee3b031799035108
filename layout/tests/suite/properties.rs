//! Each operation's law on random layouts: nested, broadcast, reversed and of any size.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use warploom_layout::*;

use crate::{laws, offsets};

const CASES: u32 = 1500;

/// Runs `property`, which returns whether the operation had a result, and requires that a fair share do.
#[track_caller]
pub fn check<S: Strategy>(inputs: S, property: impl Fn(S::Value) -> bool) {
    let config = Config { cases: CASES, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let results = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        results.update(|results| results + u32::from(property(input)));
        Ok(())
    });
    outcome.unwrap();
    assert!(results.get() > CASES / 10, "only {} of {CASES} cases had a result", results.get());
}

/// Up to four leaves. Most strides follow on from each other in some order, as real ones do.
pub fn layouts(negative: bool) -> impl Strategy<Value = Layout> {
    let leaf = (prop::sample::select(&[1i64, 2, 2, 3, 4, 4, 5, 6][..]), 0..4usize, 0..12, 0..20i64);
    (prop::collection::vec(leaf, 1..5), 0..4usize, 0..4usize).prop_map(move |(leaves, begin, length)| {
        let mut order: Vec<_> = (0..leaves.len()).collect();
        order.sort_by_key(|&leaf| leaves[leaf].1);
        let (mut strides, mut span) = (vec![0; leaves.len()], 1);
        for leaf in order {
            let (extent, _, kind, any) = leaves[leaf];
            strides[leaf] = match kind {
                0 => 0,
                1 => any,
                2 => 2 * span,
                3 if negative => -span,
                _ => span,
            };
            span = span.max(strides[leaf].abs() * extent);
        }
        let flat = Layout::new(leaves.iter().map(|leaf| leaf.0).collect::<IntTuple>(), strides).unwrap();
        let fallback = if flat.rank() == 1 { flat.mode(0).unwrap() } else { flat.clone() };
        group(&flat, begin..begin + length).unwrap_or(fallback)
    })
}

#[test]
fn evaluation_agrees_at_every_depth() {
    check(layouts(true), |layout| {
        for (index, offset) in offsets(&layout).into_iter().enumerate() {
            let coord = idx2crd(index, layout.shape()).unwrap();
            assert_eq!(crd2idx(&coord, layout.shape()), Ok(index as i64));
            assert_eq!(
                [layout.eval(index).unwrap(), layout.eval(coord).unwrap(), laws::at(&layout, index as i64)],
                [offset; 3]
            );
        }
        let offsets = offsets(&layout);
        assert_eq!(layout.cosize() as i64, offsets.iter().max().unwrap() - offsets.iter().min().unwrap() + 1);
        assert_eq!(layout.to_string().parse(), Ok(layout));
        true
    });
}

#[test]
fn reshaping_keeps_the_function() {
    check(layouts(true), |layout| {
        let (all, coalesced) = (offsets(&layout), coalesce(&layout).unwrap());
        let by_mode = coalesce_by(&layout, vec![1; layout.rank()]).unwrap();
        for same in [&coalesced, &by_mode, &flatten(&layout).unwrap(), &group(&layout, 0..1).unwrap()] {
            assert_eq!(offsets(same), all);
        }
        assert_eq!((coalesce(&coalesced).unwrap(), by_mode.rank()), (coalesced, layout.rank()));
        let filtered = offsets(&filter(&layout).unwrap());
        assert!(
            filtered.iter().all(|offset| all.contains(offset)) && all.iter().all(|offset| filtered.contains(offset))
        );
        true
    });
}

#[test]
fn slices_and_selections_see_the_same_elements() {
    check((layouts(true), layouts(true), any::<usize>()), |(a, b, seed)| {
        let (both, row) = (Layout::from_modes([a.clone(), b.clone()]).unwrap(), seed % a.size());
        let ((sliced, start), transposed) = (slice(&both, (row, ..)).unwrap(), select(&both, &[1, 0]).unwrap());
        for column in 0..b.size() {
            assert_eq!(Ok(start + sliced.eval(column).unwrap()), both.eval((row, column)));
            assert_eq!(transposed.eval((column, row)), both.eval((row, column)));
        }
        assert_eq!(dice(&both, (row, ..)), Layout::from_modes([a]));
        true
    });
}

#[test]
fn composition_obeys_its_law() {
    check((layouts(true), layouts(true)), |(a, b)| {
        composition(&a, &b).map(|result| assert!(laws::composition(&a, &b, &result))).is_ok()
    });
}

#[test]
fn complement_obeys_its_law() {
    check((layouts(true), 1..300usize), |(layout, cotarget)| {
        complement(&layout, cotarget).map(|result| assert!(laws::complement_of(&layout, cotarget, &result))).is_ok()
    });
}

#[test]
fn inverses_obey_their_laws() {
    check(layouts(true), |layout| {
        assert!(laws::right_inverse(&layout, &right_inverse(&layout).unwrap()));
        left_inverse(&layout).map(|result| assert!(laws::left_inverse(&layout, &result))).is_ok()
    });
}

#[test]
fn divides_obey_their_law() {
    check((layouts(true), layouts(false)), |(layout, tile)| {
        logical_divide(&layout, &tile).map(|result| assert!(laws::divide(&layout, &tile, &result))).is_ok()
    });
}

#[test]
fn products_obey_their_law() {
    check((layouts(true), layouts(false)), |(block, arrangement)| {
        let Ok(result) = logical_product(&block, &arrangement) else { return false };
        assert_eq!(result.mode(0).as_ref(), Ok(&block));
        assert!(laws::product(&block, &arrangement, &result.mode(1).unwrap()));
        let (blocked, raked) =
            (blocked_product(&block, &arrangement).unwrap(), raked_product(&block, &arrangement).unwrap());
        for (zipped, of_block) in [(blocked, 0), (raked, 1)] {
            for (half, whole) in [(of_block, 0), (1 - of_block, 1)] {
                let halves = Layout::from_modes(zipped.modes().map(|pair| pair.mode(half).unwrap())).unwrap();
                assert_eq!(offsets(&halves), offsets(&result.mode(whole).unwrap()));
            }
        }
        true
    });
}

#[test]
fn zipped_tiled_and_flat_forms_rearrange_the_logical_one() {
    type Operation = fn(&Layout, (usize, usize)) -> Result<Layout>;
    let divides: [Operation; 4] = [logical_divide, zipped_divide, tiled_divide, flat_divide];
    let products: [Operation; 4] = [logical_product, zipped_product, tiled_product, flat_product];
    check(
        (layouts(true), 1..4usize, 1..4usize, prop::sample::select(vec![divides, products])),
        |(layout, m, n, [logical, others @ ..])| {
            let Ok(logical) = logical(&layout, (m, n)) else { return false };
            let half = |half| logical.modes().take(2).map(move |pair| pair.mode(half).unwrap());
            let expected = offsets(&Layout::from_modes(half(0).chain(half(1)).chain(logical.modes().skip(2))).unwrap());
            others.iter().for_each(|operation| assert_eq!(offsets(&operation(&layout, (m, n)).unwrap()), expected));
            true
        },
    );
}

#[test]
fn casts_obey_their_laws() {
    check((layouts(false), 1..7usize), |(layout, factor)| {
        upcast(&layout, factor).map(|result| assert!(laws::upcast(&layout, factor, &result))).is_ok()
    });
    check((layouts(false), 1..7usize), |(layout, factor)| {
        downcast(&layout, factor).map(|result| assert!(laws::downcast(&layout, factor, &result))).is_ok()
    });
}

#[test]
fn a_common_vector_is_contiguous_in_both() {
    check((layouts(true), layouts(true)), |(a, b)| {
        let common = max_common_layout(&a, &b).unwrap();
        for (index, offset) in offsets(&common).into_iter().zip(0..) {
            assert_eq!((laws::at(&a, index), laws::at(&b, index)), (offset, offset));
        }
        assert_eq!(max_common_vector(&a, &a), Ok(right_inverse(&a).unwrap().size()));
        common.size() > 1
    });
}

#[test]
fn tile_to_shape_repeats_the_block() {
    check((1..5usize, 1..5usize, 1..4usize, 1..4usize), |(rows, columns, down, across)| {
        let block = Layout::row_major((rows, columns));
        let tiled = tile_to_shape(&block, (rows * down, columns * across)).unwrap();
        for (row, column) in (0..rows * down).flat_map(|row| (0..columns * across).map(move |column| (row, column))) {
            let copy = row / rows + down * (column / columns);
            assert_eq!(
                tiled.eval((row, column)),
                Ok((copy * block.size() + row % rows * columns + column % columns) as i64)
            );
        }
        true
    });
}

#[test]
fn coordinate_tiles_name_the_elements_of_data_tiles() {
    check((1..12usize, 1..12usize, 1..6usize, 1..6usize, any::<usize>()), |(rows, columns, m, n, seed)| {
        let (data, tile) = (layout!((rows, columns):(100, 1)), seed % (rows.div_ceil(m) * columns.div_ceil(n)));
        let (elements, start) = local_tile(&data, (m, n), tile).unwrap();
        let coords = local_tile(&CoordLayout::identity((rows, columns)).unwrap(), (m, n), tile).unwrap();
        for (index, offset) in offsets(&elements).into_iter().enumerate() {
            let (row, column) = ((start + offset) as usize / 100, (start + offset) as usize % 100);
            assert_eq!(coords.eval(index), Ok((row, column).into()));
            assert_eq!(coords.is_inside(index), Ok(row < rows && column < columns));
        }
        true
    });
}
