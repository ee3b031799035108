//! Composition of constants whose extents and strides do not divide each other.
//!
//! Each inner leaf is cut wherever counting along it first carries between digits of the outer
//! layout. The pieces are the composition if their sums never carry, or if every carry cancels.

use super::{Layout, Leaf, Mode, compose::Digits, tree::Short};
use crate::error::{Result, ensure, error};

/// The most coordinates that are tried one by one, so that no operation is slow.
pub(super) const MAX_TRIED: i64 = 1 << 20;

pub(super) fn compose<I: Leaf>(digits: &Digits<I>, extents: &[i64], inner: &Layout<i64>) -> Result<Layout<I>> {
    ensure!(!extents.contains(&0), Invalid, "the first is empty");
    let last = Mode { extent: I::constant(1), stride: digits.last_stride.clone() };
    let outer = Layout::flat(digits.bounded.iter().cloned().chain([last]));
    let mut places: Vec<i64> = Vec::new();
    for extent in extents {
        places.push(places.last().unwrap_or(&1).times(extent)?);
    }

    let mut pieces = Vec::new();
    let result = inner.graft(&mut |&Mode { mut extent, mut stride }| {
        if extent <= 1 {
            return Ok(Layout::strided(I::constant(extent), digits.idle_stride(&I::constant(stride))));
        }
        let mut images = Short::new();
        loop {
            let run =
                places.iter().filter_map(|place| place.over_ceil(&(stride % place).abs()).ok()).fold(extent, i64::min);
            // Where the run does not divide the extent, only cancelling carries can save it.
            let run = if extent % run == 0 { run } else { extent };
            pieces.push(Mode { extent: run, stride });
            images.push(Mode { extent: I::constant(run), stride: outer.at(&I::constant(stride))? });
            if run == extent {
                return Ok(Layout::from_leaves(images));
            }
            (extent, stride) = (extent / run, stride.times(&run)?);
        }
    })?;
    if places.iter().all(|&place| never_carries(&pieces, place)) {
        return Ok(result);
    }
    let outer = outer.to_constant().ok_or_else(|| error!(NoLayout, "its steps carry from one mode into the next"))?;
    check_carries_cancel(&outer, pieces, places.last().copied().unwrap_or(1)).map(|()| result)
}

/// Whether dividing any sum of the pieces by `place` is the same as dividing each of them.
fn never_carries(pieces: &[Mode<i64>], place: i64) -> bool {
    let reach = |sign: i64| {
        let of_sign = pieces.iter().filter(|piece| piece.stride.signum() == sign);
        of_sign.fold(0, |sum: i64, piece| {
            sum.saturating_add((piece.extent - 1).saturating_mul((piece.stride % place).abs()))
        })
    };
    let crosses = |sign: i64| pieces.iter().any(|piece| (piece.stride / place).signum() == sign);
    [1, -1].into_iter().all(|sign| reach(sign) < place && (reach(sign) == 0 || !crosses(-sign)))
}

fn check_carries_cancel(outer: &Layout<i64>, mut pieces: Vec<Mode<i64>>, period: i64) -> Result<()> {
    if pieces.iter().all(|piece| piece.stride >= 0) {
        // Whole periods add the same to both sides of the law.
        pieces.retain(|piece| piece.stride % period != 0);
        pieces.iter_mut().for_each(|piece| piece.extent = piece.extent.min(period.saturating_add(1)));
    }
    let indices = Layout::flat(pieces);
    let images = indices.try_map_leaves(|piece| outer.at(&piece.stride).map(|stride| Mode { stride, ..*piece }))?;
    let size = indices.size()?;
    // The last coordinate carries most, so it nearly always settles the matter.
    for coord in (0..size).rev().take(MAX_TRIED as usize) {
        let index = indices.at(&coord)?;
        let (wanted, linear) = (outer.at(&index)?, images.at(&coord)?);
        ensure!(
            wanted == linear,
            NoLayout,
            "the offsets fit no layout of that shape (index {index} has offset {wanted}, where the steps before it lead to {linear})"
        );
    }
    ensure!(
        size <= MAX_TRIED,
        Limit,
        "its steps carry between modes, and over {MAX_TRIED} coordinates would need checking"
    );
    Ok(())
}
