//! The law of each operation, checked at every coordinate with no use of the algebra.

use std::collections::BTreeSet;

use warploom_layout::{Layout, complement};

use crate::offsets;

/// `layout(index)`, where the last leaf keeps counting.
pub fn at(layout: &Layout, mut index: i64) -> i64 {
    let (extents, strides) = (layout.shape().leaves(), layout.stride().leaves());
    let mut offset = 0;
    for (leaf, (extent, stride)) in extents.iter().zip(strides).enumerate() {
        offset += stride * if leaf + 1 == extents.len() { index } else { index % extent };
        index /= extent;
    }
    offset
}

fn image(layout: &Layout) -> BTreeSet<i64> {
    offsets(layout).into_iter().collect()
}

/// Whether copies of `block` that start at the offsets of `starts` share no offset.
fn disjoint(block: &Layout, starts: &Layout) -> bool {
    let (block, starts) = (image(block), image(starts));
    let all: BTreeSet<_> = starts.iter().flat_map(|start| block.iter().map(move |offset| start + offset)).collect();
    all.len() == block.len() * starts.len()
}

pub fn composition(a: &Layout, b: &Layout, result: &Layout) -> bool {
    let same_modes = b.depth() == 0 || b.modes().map(|mode| mode.size()).eq(result.modes().map(|mode| mode.size()));
    same_modes && offsets(b).into_iter().map(|index| at(a, index)).eq(offsets(result))
}

pub fn complement_of(layout: &Layout, cotarget: usize, result: &Layout) -> bool {
    let reached = Layout::from_modes([layout.clone(), result.clone()]).unwrap().cosize();
    offsets(result).is_sorted_by(|a, b| a < b) && disjoint(layout, result) && reached >= cotarget
}

pub fn divide(layout: &Layout, tile: &Layout, result: &Layout) -> bool {
    let starts = offsets(&complement(tile, layout.size()).unwrap());
    let (used, unused) = starts.split_at(result.mode(1).unwrap().size());
    let indices = used.iter().flat_map(|start| offsets(tile).into_iter().map(move |index| start + index));
    unused.iter().all(|&start| start >= layout.size() as i64)
        && indices.map(|index| at(layout, index)).eq(offsets(result))
}

pub fn product(block: &Layout, arrangement: &Layout, copies: &Layout) -> bool {
    let starts = complement(block, 2 * block.cosize() * arrangement.cosize()).unwrap();
    let as_many = image(copies).len() == image(arrangement).len();
    let forward = offsets(arrangement).iter().all(|&index| index >= 0);
    composition(&starts, arrangement, copies) && (!forward || as_many && disjoint(block, copies))
}

pub fn right_inverse(layout: &Layout, result: &Layout) -> bool {
    offsets(result)
        .into_iter()
        .zip(0..)
        .all(|(index, offset)| index < layout.size() as i64 && at(layout, index) == offset)
}

pub fn left_inverse(layout: &Layout, result: &Layout) -> bool {
    let injective = image(layout).len() == layout.size();
    let undoes = |(offset, index)| {
        if injective { at(result, offset) == index } else { at(layout, at(result, offset)) == offset }
    };
    offsets(layout).into_iter().zip(0..).all(undoes)
}

/// For strides that are not negative.
pub fn upcast(layout: &Layout, factor: usize, result: &Layout) -> bool {
    image(result) == offsets(layout).into_iter().map(|offset| offset / factor as i64).collect()
}

/// For strides that are not negative.
pub fn downcast(layout: &Layout, factor: usize, result: &Layout) -> bool {
    let factor = factor as i64;
    let mut parts: Vec<_> =
        offsets(layout).into_iter().flat_map(|offset| offset * factor..(offset + 1) * factor).collect();
    let mut found = offsets(result);
    parts.sort_unstable();
    found.sort_unstable();
    parts == found
}
