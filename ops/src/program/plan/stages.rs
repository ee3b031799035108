//! How many stages hide the latency of memory.

use super::Plan;
use crate::cost::{CostTable, Family, Step};
use crate::register_tile::Multiplier;

/// Where the cost model has no measured latency, stages are added until they hold about this much.
const BYTES_IN_FLIGHT: usize = 192 << 10;
const LINE_BYTES: f32 = 128.0;
const WARPGROUP_ROWS: usize = 64;
/// The fewest leave room for a product that runs on into the next iteration.
const MODELLED_STAGES: std::ops::RangeInclusive<usize> = 4..=12;
/// A step may take this part longer than with the most stages.
const TOLERANCE: f32 = 0.005;

impl Plan {
    /// The most stages of so many bytes that are worth their memory.
    pub(super) fn useful_stages(&self, stage_bytes: usize) -> usize {
        let in_flight = BYTES_IN_FLIGHT / stage_bytes.max(1);
        if self.rings.is_empty() {
            return in_flight.min(4);
        }
        if self.products.is_empty() || self.products.values().any(|product| product.multiplier != Multiplier::Wgmma) {
            return in_flight.min(8);
        }
        let (terms, lines) = (CostTable::installed().of(Family::Wgmma), stage_bytes as f32 / LINE_BYTES);
        let mut times = Vec::from_iter(self.products.values().map(|product| {
            let ([m, n, k], across) = (product.shape, product.warps[1]);
            let depth_bytes = k * product.operands.bits() as usize / 8;
            terms.products((m.div_ceil(WARPGROUP_ROWS) * across) as f32, (n / across) as f32, depth_bytes as f32)
        }));
        // A sum of floats in one order gives one plan.
        times.sort_by(f32::total_cmp);
        let requests = lines * terms.merged_row_of_a * terms.line_request;
        let step = Step { products: times.iter().sum(), loading: lines * terms.line_delivery, requests };
        let (most, time) = (*MODELLED_STAGES.end(), |stages| terms.step_time(step, stages));
        MODELLED_STAGES.into_iter().find(|&stages| time(stages) <= time(most) * (1.0 + TOLERANCE)).unwrap_or(most)
    }
}
