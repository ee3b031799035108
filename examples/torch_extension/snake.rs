//! A PyTorch extension with one differentiable operator: the Snake activation, `x + sin²(alpha·x) / alpha`.
//!
//! ```sh
//! pip install . && pytest
//! ```

use warploom::{Result, prelude::*};
use warploom_operators::{operator, torch_module};

torch_module!(snake);

const TILE: usize = 1024;

#[device]
fn activation(x: Val<f32>, alpha: Val<f32>) -> Val<f32> {
    let sine = (alpha * x).sin();
    x + sine * sine / alpha
}

/// With `d_y`, it gives the gradient instead.
#[kernel(tiles)]
fn snake_tiles<T: Element>(x: In<T>, alpha: Val<f32>, d_y: Option<In<T>>, out: Out<T>) {
    let (i, j) = grid((x.dim(0), x.dim(1).div_ceil(TILE)));
    let x = load(x.tile((1, TILE), (i, j))).cast::<f32>();
    let result = match &d_y {
        None => x.map(|x| activation(x, alpha)),
        Some(d_y) => {
            let slope = x.map(|x| warploom::derivative(|x| activation(x, alpha), x));
            slope * load(d_y.tile((1, TILE), (i, j))).cast::<f32>()
        }
    };
    store(out.tile((1, TILE), (i, j)), result);
}

/// `x + sin²(alpha·x) / alpha`, for a matrix with any strides.
#[operator(T = [f16, bf16, f32], backward = snake_backward)]
fn snake<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    #[default(1.0)] alpha: f32,
    #[like(x)] y: &mut DeviceTensor<T>,
) -> Result<()> {
    snake_tiles(x, alpha, None, y).launch(device)
}

/// Its parameters are found by name: `x` and `alpha` are saved, and `d_y` is the gradient of `y`.
#[operator(T = [f16, bf16, f32])]
fn snake_backward<T: Element>(
    device: &Device,
    x: &DeviceTensor<T>,
    alpha: f32,
    d_y: &DeviceTensor<T>,
    #[like(x)] d_x: &mut DeviceTensor<T>,
) -> Result<()> {
    snake_tiles(x, alpha, Some(d_y), d_x).launch(device)
}
