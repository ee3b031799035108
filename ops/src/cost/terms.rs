//! The named terms of the cost model.

macro_rules! terms {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The costs of one [`Family`](super::Family). Each is in nanoseconds unless it says otherwise, and none is negative.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "one line describes each run of related terms")]
        pub struct Terms {
            $($(#[$doc])* pub $name: f32,)*
        }

        /// The names of the fields of [`Terms`].
        pub const TERM_NAMES: &[&str] = &[$(stringify!($name)),*];

        impl Terms {
            /// In the order of [`TERM_NAMES`].
            pub fn values_mut(&mut self) -> [&mut f32; TERM_NAMES.len()] {
                [$(&mut self.$name),*]
            }

            /// In the same order.
            pub fn values(&self) -> [f32; TERM_NAMES.len()] {
                [$(self.$name),*]
            }
        }
    };
}

terms! {
    /// One instruction of 64 rows and 32 bytes of K on the tensor cores, and more for each column of the tile.
    product,
    product_per_column,
    /// Reading or unpacking its operands, which bounds a narrow one.
    feed,
    feed_per_column,
    /// What it costs more with no other warpgroup to hide its latency.
    lone_warpgroup,
    /// The fraction by which power slows the tensor cores when all are busy.
    throttling,
    /// A step's barriers.
    step,
    /// One line of a stage: into its SM, and out of L2 when every SM asks for one.
    line_delivery,
    line_request,
    /// The same request, on the port that two neighbouring SMs share.
    pair_request,
    /// The fraction that a row costs more if it straddles two lines, and if it starts inside a sector.
    straddling_row,
    row_inside_sector,
    /// A row past the edge, in rows.
    row_of_zeros,
    /// A row whose request can merge with another block's for the same line, as it can outside clusters, in rows.
    merged_row_of_a,
    merged_row_of_b,
    /// Of a load, which the stages divide.
    latency,
    /// The power of the norm that joins a step's bounds. The lower it is, the more those that are close get in each other's way.
    step_norm,
    /// The fraction of the shorter of multiplying and loading that the longer does not hide.
    step_unhidden,
    /// Starting and ending a tile.
    tile,
    /// Two bytes of the result, and the fraction more: in the narrowest parts, transposed, both, off the lines, or with an epilogue.
    store,
    narrow_store,
    transposed_store,
    narrow_transposed_store,
    straddling_store,
    heavy_epilogue,
    /// The fraction of a store that still shows: deferred, in a ping-pong whose turns are too short, and at its end.
    deferred_store,
    ping_pong_store,
    ping_pong_last_store,
    /// A byte of global memory, and the fraction more for writes in the shortest runs, and for transposed ones.
    memory_byte,
    scattered_writes,
    transposed_writes,
    /// As for a step, but between the SMs' work and memory's.
    memory_norm,
    memory_unhidden,
    /// The fraction of the requests' time that nothing hides, and more if all the bytes that move are the result's.
    contention,
    contention_of_result,
    /// A split-K reduction: in all, and for each element: once, for each further share, for a whole wave, and if registers spill.
    reduction,
    reduction_per_element,
    reduction_per_share,
    reduction_per_wave,
    reduction_with_spills,
    /// Starting any kernel.
    launch,
    /// Starting clusters, and more where their multicast saves less than it seems to.
    cluster_start,
    cluster_start_on_whole_lines,
    /// Starting only once the kernel before has ended: more for clusters, and for a product so thin that only memory counts.
    late_start,
    late_cluster_start,
    late_thin_start,
}
