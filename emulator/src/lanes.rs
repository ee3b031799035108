//! The 32 lanes of a warp: a value in each, and sets of them.

/// The bits of one value in every lane.
pub type Lanes = [u64; 32];

/// A set of lanes, one bit each.
pub type Mask = u32;

pub const ALL: Mask = !0;

/// The lanes of a set, in order.
pub fn each(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| first(mask))?;
        mask &= mask - 1;
        Some(lane)
    })
}

pub fn first(mask: Mask) -> usize {
    mask.trailing_zeros() as usize % 32
}

/// The lanes for which `holds` is true.
pub fn those(holds: impl Fn(usize) -> bool) -> Mask {
    (0..32).fold(0, |mask, lane| mask | Mask::from(holds(lane)) << lane)
}

pub fn assign(to: &mut Lanes, from: &Lanes, mask: Mask) {
    match mask {
        ALL => *to = *from,
        _ => each(mask).for_each(|lane| to[lane] = from[lane]),
    }
}
