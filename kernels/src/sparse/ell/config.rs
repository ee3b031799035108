//! Which kernel multiplies a Blocked-ELL matrix, and with what tile.

use warploom::{Arch, Feature};

use super::rows;
use super::stream::warp_rows;
use super::value_ring::SLOTS;
use crate::GemmConfig;

/// A kernel for the Blocked-ELL product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EllConfig {
    /// Fetches the dense operand for each block, and multiplies with wgmma. It needs Hopper, and blocks that the
    /// tile's M and K divide. A cluster shares A, and the bands are of columns.
    Gather(GemmConfig),
    /// Streams all of the dense operand past many block rows. It needs Hopper, and blocks of 16 or a multiple of 32.
    Stream(GemmConfig),
    /// Gathers single rows of the dense operand, 32, 64 or 128 columns for each warp. It takes any block size and
    /// architecture.
    Rows(usize),
}

/// What is left of shared memory after barriers and indices.
const SHARED_BYTES: usize = 224 << 10;
/// The buffers of two warpgroups' `TileStore`s.
const OUTPUT_BYTES: usize = 32 << 10;

fn config([m, n, k]: [usize; 3], stages: usize, cluster: usize, band_rows: usize) -> GemmConfig {
    GemmConfig::default().with_tile(m, n, k).with_stages(stages).with_cluster(cluster).with_band_rows(band_rows)
}

fn gathering(tile @ [m, n, k]: [usize; 3], cluster: usize, band_columns: usize) -> GemmConfig {
    let stages = (SHARED_BYTES - OUTPUT_BYTES) / ((m + n) * k * 2);
    config(tile, stages, cluster, band_columns / n).with_ping_pong(m * n <= 128 * 128)
}

/// A wgmma has 64 rows, but as few as 8 columns: small blocks go in as its second operand.
fn swapped(block: usize, columns: usize, cluster: usize, band_columns: usize) -> EllConfig {
    let stages = ((SHARED_BYTES - OUTPUT_BYTES) / ((block + columns) * block * 2)).min(16);
    let config = config([columns, block, block], stages, cluster, band_columns / columns);
    EllConfig::Gather(config.with_ping_pong(true).with_swapped_operands(true))
}

impl EllConfig {
    /// What the autotuner chooses among for blocks of this size. The first is the default. One that defers its stores is
    /// refused for a result of 32 bits, or an epilogue that reads a matrix.
    pub fn candidates(block: usize, arch: Arch) -> Vec<Self> {
        let stream = |warps: usize, n: usize, k: usize, cluster| {
            let side = warp_rows(block);
            let stages = (SHARED_BYTES - (4 << 10) - warps * SLOTS * side * side * 2) / (n * k * 2);
            EllConfig::Stream(config([warps * side, n, k], stages, cluster, 16))
        };
        let gather = |tile, cluster, band_columns| EllConfig::Gather(gathering(tile, cluster, band_columns));
        let rows = [64, 128, 32].map(EllConfig::Rows);
        match block {
            _ if rows::shared_bytes(128) > arch.max_shared_bytes() => vec![rows[0], rows[2]],
            _ if !arch.has(Feature::Wgmma) => rows.into(),
            _ if block.is_multiple_of(128) => vec![
                gather([128, 256, 64], 2, 1024),
                EllConfig::Gather(gathering([128, 256, 64], 2, 1024).with_deferred_stores(true)),
                gather([128, 256, 64], 2, 512),
                gather([128, 256, 64], 1, 1024),
                gather([128, 128, 64], 2, 1024),
            ],
            _ if block.is_multiple_of(64) => vec![
                gather([64, 256, 64], 2, 512),
                gather([64, 256, 64], 2, 1024),
                gather([64, 256, 64], 1, 1024),
                gather([64, 128, 64], 2, 1024),
                swapped(64, 256, 2, 1024),
                stream(8, 128, 128, 2),
            ],
            _ if block.is_multiple_of(32) => vec![
                stream(8, 128, 128, 2),
                stream(12, 64, 128, 2),
                stream(12, 64, 256, 2),
                stream(12, 64, 256, 1),
                stream(16, 64, 256, 2),
                stream(8, 96, 256, 2),
                stream(8, 96, 128, 2),
                stream(8, 128, 192, 2),
                swapped(32, 256, 2, 1024),
                rows[1],
            ],
            16 => vec![
                stream(16, 128, 128, 2),
                stream(16, 128, 256, 2),
                stream(8, 256, 64, 2),
                stream(24, 64, 128, 2),
                rows[0],
            ],
            _ => rows.into(),
        }
    }
}
