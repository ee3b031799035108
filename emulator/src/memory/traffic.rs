//! What one request of a warp costs: passes through the banks of shared memory, or sectors of global memory.

use crate::advice::Traffic;
use crate::lanes::{self, Lanes, Mask};

/// The distinct values of `address / unit` among some lanes, in order.
fn distinct(addresses: &Lanes, mask: Mask, unit: u64, mut visit: impl FnMut(u64)) {
    let (mut units, mut count) = ([0; 32], 0);
    for lane in lanes::each(mask) {
        units[count] = addresses[lane] >> unit.ilog2();
        count += 1;
    }
    units[..count].sort_unstable();
    units[..count].chunk_by(u64::eq).for_each(|same| visit(same[0]));
}

/// Shared memory serves 128 bytes a pass, one word from each of 32 banks. Wide accesses go by half or quarter warps.
///
/// With `may_pair`, twice as many lanes go at once if each asks for the same address as its neighbour one lane away, or
/// each as its neighbour two lanes away.
pub fn shared(addresses: &Lanes, mask: Mask, bytes: u64, may_pair: bool) -> Traffic {
    let unit = bytes.max(4);
    let paired = |distance: usize| {
        lanes::each(mask)
            .all(|lane| mask >> (lane ^ distance) & 1 == 0 || addresses[lane] == addresses[lane ^ distance])
    };
    let places = 128 / unit;
    let together = if may_pair && unit > 4 && (paired(1) || paired(2)) { 2 * places } else { places };
    let mut traffic = Traffic { requests: 1, ..Traffic::default() };
    for start in (0..32).step_by(together as usize) {
        let mut depths = [0u8; 32];
        let part = mask & (((1u64 << together) - 1) << start) as Mask;
        distinct(addresses, part, unit, |place| depths[(place & (places - 1)) as usize] += 1);
        let passes = u64::from(depths.into_iter().max().unwrap_or(0));
        traffic.wavefronts += passes;
        traffic.bank_conflicts += passes.saturating_sub(1);
    }
    traffic
}

pub fn global(addresses: &Lanes, mask: Mask, bytes: u64) -> Traffic {
    let (mut traffic, mut last) = (Traffic { requests: 1, ..Traffic::default() }, None);
    distinct(addresses, mask, bytes, |place| {
        let sector = Some(place * bytes / 32);
        traffic.bytes_used += bytes;
        traffic.sectors += u64::from(std::mem::replace(&mut last, sector) != sector);
    });
    traffic
}
