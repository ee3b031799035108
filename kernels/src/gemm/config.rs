//! What the GEMM is specialised on.

/// The tile, pipeline and cluster of a GEMM. The default suits large matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GemmConfig {
    pub(super) tile: [usize; 3],
    pub(super) stages: usize,
    pub(super) cluster: usize,
    pub(super) band_rows: usize,
}

const WARPGROUP_ROWS: usize = 64;
/// More would leave too few registers for anything else.
const MAX_SUMS_PER_THREAD: usize = 192;

impl Default for GemmConfig {
    fn default() -> Self {
        GemmConfig { tile: [128, 256, 64], stages: 4, cluster: 2, band_rows: 16 }
    }
}

impl GemmConfig {
    /// Configs worth tuning among, the default first: six tiles, each with two depths and two cluster sizes.
    pub fn candidates() -> Vec<Self> {
        let tiles = [(128, 256, 4), (256, 128, 4), (128, 192, 4), (128, 128, 6), (64, 256, 4), (64, 128, 8)];
        let config = |((m, n, stages), fewer_stages, cluster): ((_, _, usize), usize, _)| {
            GemmConfig::default().with_tile(m, n, 64).with_stages(stages - fewer_stages).with_cluster(cluster)
        };
        warploom::tune::grid((tiles, [0, 1], [2, 1])).into_iter().map(config).collect()
    }

    /// Each block computes `m` by `n` of the result at a time, in steps of `k`.
    pub fn with_tile(self, m: usize, n: usize, k: usize) -> Self {
        GemmConfig { tile: [m, n, k], ..self }
    }

    /// Shared memory holds the operands of this many steps.
    pub fn with_stages(self, stages: usize) -> Self {
        GemmConfig { stages, ..self }
    }

    /// This many blocks, one above the other, share their loads of B.
    pub fn with_cluster(self, cluster: usize) -> Self {
        GemmConfig { cluster, ..self }
    }

    /// Blocks walk down this many rows of tiles before they move across.
    pub fn with_band_rows(self, band_rows: usize) -> Self {
        GemmConfig { band_rows, ..self }
    }

    /// `[m, n, k]`.
    pub fn tile(&self) -> [usize; 3] {
        self.tile
    }

    /// See [`GemmConfig::with_stages`].
    pub fn stages(&self) -> usize {
        self.stages
    }

    /// See [`GemmConfig::with_cluster`].
    pub fn cluster(&self) -> usize {
        self.cluster
    }

    /// The warpgroups that multiply. Two keep the tensor cores busier than one.
    pub(super) fn warpgroups(&self) -> usize {
        match self.tile[0] / WARPGROUP_ROWS {
            count @ (1 | 3) => count,
            _ => 2,
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        let [m, n, k] = self.tile;
        let is_tile = [(m, WARPGROUP_ROWS), (n, 8), (k, 16)]
            .iter()
            .all(|&(size, unit)| size.is_multiple_of(unit) && (unit..=256).contains(&size));
        is_tile && m * n <= MAX_SUMS_PER_THREAD * 128 * self.warpgroups().min(2) && self.stages >= 2
    }

    pub(super) fn rules(&self) -> String {
        let ([m, n, k], stages) = (self.tile, self.stages);
        format!(
            "a GEMM cannot have the tile {m}x{n}x{k} with {stages} stages: M, N and K are multiples of 64, 8 and 16 up to \
             256, M times N is at most {}, and there are 2 stages or more",
            MAX_SUMS_PER_THREAD * 256
        )
    }
}
