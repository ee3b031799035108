//! What the GEMM is specialised on.

use std::fmt;

use warploom::Arch;
use warploom::group::RegisterBudget;

/// The tile, pipeline, cluster and schedule of a GEMM. The default suits large matrices.
///
/// Every kernel has a tile, stages and bands. It refuses any other setting that it cannot follow.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GemmConfig {
    pub(super) tile: [usize; 3],
    pub(super) stages: usize,
    pub(super) cluster: [usize; 2],
    /// The default cluster is only for the kernels that can have one.
    pub(super) is_cluster_given: bool,
    pub(super) band_rows: usize,
    pub(super) is_ping_pong: bool,
    pub(super) splits: usize,
    pub(crate) is_swapped: bool,
    pub(super) blocks_per_sm: usize,
    pub(super) defers_stores: bool,
}

pub(super) const WARP: usize = 32;
pub(super) const WARPGROUP: usize = 128;
pub(super) const WARPGROUP_ROWS: usize = 64;
const MAX_THIN_COLUMNS: usize = 32;
const STORE_BUFFER_BYTES: usize = 8 << 10;
/// For barriers, and for what the driver keeps of each block's shared memory.
pub(super) const SPARE_BYTES: usize = 2 << 10;

impl Default for GemmConfig {
    fn default() -> Self {
        GemmConfig {
            tile: [128, 256, 64],
            stages: 4,
            cluster: [2, 1],
            is_cluster_given: false,
            band_rows: 16,
            is_ping_pong: false,
            splits: 1,
            is_swapped: false,
            blocks_per_sm: 1,
            defers_stores: false,
        }
    }
}

impl GemmConfig {
    /// Each block computes `m` by `n` of the result at a time, in steps of `k`.
    pub fn with_tile(self, m: usize, n: usize, k: usize) -> Self {
        GemmConfig { tile: [m, n, k], ..self }
    }

    /// Shared memory holds the operands of this many steps.
    pub fn with_stages(self, stages: usize) -> Self {
        GemmConfig { stages, ..self }
    }

    /// This many blocks, one above the other, share their loads of B. The default is 2 where the kernel can.
    pub fn with_cluster(self, cluster: usize) -> Self {
        self.with_cluster_shape(cluster, 1)
    }

    /// Clusters of `down` by `across` blocks, of which each column shares its loads of B, and each row those of A.
    pub fn with_cluster_shape(self, down: usize, across: usize) -> Self {
        GemmConfig { cluster: [down, across], is_cluster_given: true, ..self }
    }

    /// Blocks walk down this many rows of tiles before they move across.
    pub fn with_band_rows(self, band_rows: usize) -> Self {
        GemmConfig { band_rows, ..self }
    }

    /// Whether two warpgroups take whole tiles in turn, so that one multiplies while the other stores.
    pub fn with_ping_pong(self, is_ping_pong: bool) -> Self {
        GemmConfig { is_ping_pong, ..self }
    }

    /// Each tile of the last wave is split along K among up to this many blocks that would otherwise idle.
    pub fn with_splits(self, splits: usize) -> Self {
        GemmConfig { splits, ..self }
    }

    /// Whether [`Gemm`](super::Gemm) computes `Dᵀ = Bᵀ·Aᵀ`, which the other settings then describe. A tile's rows come
    /// in 64s and its columns in 8s, so this suits a small M.
    pub fn with_swapped_operands(self, is_swapped: bool) -> Self {
        GemmConfig { is_swapped, ..self }
    }

    /// Keeps to a share of the registers, so that this many blocks fit on a multiprocessor if their stages do. With
    /// two, a small product starts while the kernel before it still runs.
    pub fn with_blocks_per_sm(self, blocks_per_sm: usize) -> Self {
        GemmConfig { blocks_per_sm, ..self }
    }

    /// Whether a tile's result waits in registers, and goes out during the next tile's main loop. It pays if K is short,
    /// and takes a third longer to compile.
    pub fn with_deferred_stores(self, defers_stores: bool) -> Self {
        GemmConfig { defers_stores, ..self }
    }

    /// `[m, n, k]`.
    pub fn tile(&self) -> [usize; 3] {
        self.tile
    }

    /// See [`GemmConfig::with_stages`].
    pub fn stages(&self) -> usize {
        self.stages
    }

    /// The blocks in a cluster.
    pub fn cluster(&self) -> usize {
        self.cluster[0].saturating_mul(self.cluster[1])
    }

    /// See [`GemmConfig::with_cluster_shape`].
    pub fn cluster_shape(&self) -> [usize; 2] {
        self.cluster
    }

    /// See [`GemmConfig::with_band_rows`].
    pub fn band_rows(&self) -> usize {
        self.band_rows
    }

    /// See [`GemmConfig::with_splits`].
    pub fn splits(&self) -> usize {
        self.splits
    }

    /// The threads of a block on Hopper: a warpgroup that loads, and those that multiply.
    pub fn threads(&self) -> usize {
        WARPGROUP * (1 + if self.is_ping_pong { 2 } else { self.parts() })
    }

    /// The warpgroups that share the rows of one tile. Two keep the tensor cores busier than one.
    pub fn parts(&self) -> usize {
        match self.tile[0] / WARPGROUP_ROWS {
            _ if self.is_ping_pong => 1,
            count @ (1 | 3) => count,
            _ => 2,
        }
    }

    /// The registers of each thread of the warpgroup that loads.
    pub(super) fn producer_registers(&self) -> usize {
        if self.blocks_per_sm == 1 { 40 } else { 32 }
    }

    /// Whether the kernel's A is weights that each block streams past a few rows, so that memory bounds it.
    pub(super) fn is_thin(&self) -> bool {
        self.tile[1] <= MAX_THIN_COLUMNS && self.cluster() == 1
    }

    /// Of each consumer thread.
    pub(super) fn acc_registers(&self) -> usize {
        self.tile[0] * self.tile[1] / (WARPGROUP * self.parts())
    }

    fn registers(&self) -> RegisterBudget {
        RegisterBudget::new(self.threads(), self.blocks_per_sm, self.producer_registers())
    }

    /// The registers that a consumer thread has for accumulators and results.
    fn max_registers(&self) -> usize {
        self.registers().compute.min(232).saturating_sub(RegisterBudget::BESIDES_TILES)
    }

    /// Whether a result of this width has room in the registers beside the next tile's accumulators. Splits need those
    /// registers, and ping-pong overlaps its stores already.
    pub(super) fn can_defer(&self, result_bytes: usize) -> bool {
        self.max_registers() * 4 >= self.acc_registers() * (4 + result_bytes) && self.splits == 1 && !self.is_ping_pong
    }

    /// How many fit on Hopper beside so many store `buffers` for each warpgroup, given the bytes of an element of A, B and D.
    pub(super) fn most_stages(&self, arch: Arch, [a_bytes, b_bytes, d_bytes]: [usize; 3], buffers: usize) -> usize {
        let result_bytes = self.acc_registers() * WARPGROUP * d_bytes;
        let buffer_bytes = if result_bytes <= STORE_BUFFER_BYTES { result_bytes } else { buffers * STORE_BUFFER_BYTES };
        let reserved = SPARE_BYTES + buffer_bytes * (self.threads() / WARPGROUP - 1);
        let [m, n, k] = self.tile;
        (arch.max_shared_bytes() / self.blocks_per_sm.max(1)).saturating_sub(reserved)
            / ((m * a_bytes + n * b_bytes) * k).max(1)
    }

    /// The most elements that a tile can have, where each takes `copies` registers.
    fn max_elements(&self, copies: usize) -> usize {
        let instructions = self.tile[0].div_ceil(WARPGROUP_ROWS * self.parts()).clamp(1, 4);
        let acc = (self.max_registers() / copies).min(self.registers().max_wgmma_acc() * instructions);
        acc * WARPGROUP * self.parts()
    }

    pub(super) fn is_valid(&self, copies: usize) -> bool {
        let [m, n, k] = self.tile;
        let is_tile = [(m, WARPGROUP_ROWS), (n, 8), (k, 8)]
            .iter()
            .all(|&(size, unit)| size.is_multiple_of(unit) && (unit..=256).contains(&size));
        is_tile && m * n <= self.max_elements(copies) && self.stages >= 2
    }

    pub(super) fn rules(&self, copies: usize) -> String {
        let ([m, n, k], stages) = (self.tile, self.stages);
        format!(
            "a GEMM cannot have the tile {m}x{n}x{k} with {stages} stages: M, N and K are multiples of 64, 8 and 32 bytes \
             up to 256, M times N is at most {}, and there are 2 stages or more",
            self.max_elements(copies)
        )
    }
}

/// As in `128x256x64, 4 stages, cluster 2x1`. It tells apart any two that differ in effect, so tuning records can use it.
impl fmt::Debug for GemmConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [m, n, k] = self.tile;
        write!(f, "{m}x{n}x{k}, {} stages", self.stages)?;
        let settings = [
            (self.cluster != [1, 1]).then(|| format!("cluster {}x{}", self.cluster[0], self.cluster[1])),
            (self.band_rows != Self::default().band_rows).then(|| format!("bands of {}", self.band_rows)),
            self.is_ping_pong.then(|| "ping-pong".to_owned()),
            (self.splits != 1).then(|| format!("{} splits", self.splits)),
            (self.blocks_per_sm != 1).then(|| format!("{} per SM", self.blocks_per_sm)),
            self.defers_stores.then(|| "deferred".to_owned()),
            self.is_swapped.then(|| "swapped".to_owned()),
        ];
        settings.into_iter().flatten().try_for_each(|setting| write!(f, ", {setting}"))
    }
}
