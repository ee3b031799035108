//! The settings of a [`GemmConfig`] that only some kernels have.

use warploom::require;

use super::GemmConfig;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Setting {
    /// Blocks one above the other.
    Cluster,
    /// Blocks side by side.
    ClusterAcross,
    Splits,
    PingPong,
    BlocksPerSm,
    DeferredStores,
    SwappedOperands,
}

impl GemmConfig {
    /// The config of a `kernel` that has only these `settings`. It refuses to specialise with any other.
    #[track_caller]
    pub(crate) fn limited_to(self, kernel: &str, settings: &[Setting]) -> Self {
        let config =
            if self.is_cluster_given || settings.contains(&Setting::Cluster) { self } else { self.with_cluster(1) };
        let all = [
            (Setting::Cluster, config.cluster[0] != 1, "cluster", "with_cluster(1)"),
            (Setting::ClusterAcross, config.cluster[1] != 1, "cluster of several columns", "with_cluster_shape(.., 1)"),
            (Setting::Splits, config.splits != 1, "splits", "with_splits(1)"),
            (Setting::PingPong, config.is_ping_pong, "ping-pong", "with_ping_pong(false)"),
            (Setting::BlocksPerSm, config.blocks_per_sm != 1, "choice of blocks per SM", "with_blocks_per_sm(1)"),
            (Setting::DeferredStores, config.defers_stores, "deferred stores", "with_deferred_stores(false)"),
            (Setting::SwappedOperands, config.is_swapped, "choice of swapped operands", "with_swapped_operands(false)"),
        ];
        for (setting, is_set, name, remedy) in all {
            require(
                !is_set || settings.contains(&setting),
                format_args!("{kernel} has no {name}, unlike the config `{self:?}`\n  help: use `{remedy}`"),
            );
        }
        require(config.splits > 0, "a config has 1 split or more");
        require(config.band_rows > 0, "a config has bands of 1 row or more");
        config
    }
}
