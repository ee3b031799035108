//! CuTe's layout algebra, swizzles and element types, with no GPU.

mod element;
mod space;

mod sealed {
    pub trait Sealed {}
}

pub use element::{
    DType, Element, Float, ParseDTypeError, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0, f16, i1, i2, i4, i6, tf32, u1,
    u2, u4, u6,
};
pub use space::{Gmem, Rmem, Smem, Space, Tmem};
