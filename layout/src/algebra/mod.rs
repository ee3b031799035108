//! The operations of the algebra, under CuTe's names. Each obeys its law or returns an error.

mod domain;
mod offsets;
mod tileable;

pub use domain::{
    coalesce, coalesce_by, composition, dice, filter, filter_by, flat_divide, flatten, group, local_partition,
    local_tile, logical_divide, select, slice, tiled_divide, zipped_divide,
};
pub use offsets::{
    blocked_product, complement, crd2idx, downcast, flat_product, idx2crd, left_inverse, logical_product,
    max_common_layout, max_common_vector, raked_product, recast_layout, right_inverse, tile_to_shape,
    tile_to_shape_ordered, tiled_product, upcast, zipped_product,
};
pub use tileable::Tileable;
