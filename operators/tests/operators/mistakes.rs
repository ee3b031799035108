//! Backward passes that do not fit.

use warploom::{Result, prelude::*};
use warploom_operators::operator;

macro_rules! misfits {
    ($($forward:ident, $backward:ident($($parameters:tt)*), $cause:literal;)*) => {
        #[test]
        #[allow(unused_variables)]
        fn a_backward_pass_that_does_not_fit_is_named() {$(
            #[operator(backward = $backward)]
            fn $forward(device: &Device, x: &DeviceTensor<f32>, #[like(x)] y: &mut DeviceTensor<f32>) -> Result<()> {
                Ok(())
            }

            #[operator]
            fn $backward(device: &Device, $($parameters)*) -> Result<()> {
                Ok(())
            }

            let error = $forward::OPERATOR.gradients().err().unwrap().to_string();
            assert!(error.contains($cause), "{error}");
        )*}
    };
}

misfits! {
    a, unknown_input(dy: &DeviceTensor<f32>, #[like(dy)] d_x: &mut DeviceTensor<f32>), "`dy` is no argument or result";
    b, unknown_result(d_y: &DeviceTensor<f32>, #[like(d_y)] dx: &mut DeviceTensor<f32>), "its result `dx` is not";
    c, no_gradient(x: &DeviceTensor<f32>, #[like(x)] d_x: &mut DeviceTensor<f32>), "the gradient of no result";
    d, in_place(d_y: &mut DeviceTensor<f32>), "it changes `d_y`";
}
