//! CuTe's layout algebra, swizzles and element types, with no GPU.
