//! `y = a * x + y`, on the GPU if there is one and otherwise on the emulator: `cargo run --example axpy`.

use warploom::prelude::*;

#[kernel]
fn axpy(a: Val<f32>, x: In<f32>, y: InOut<f32>, block_size: usize) {
    require(x.dim(0) == y.dim(0), "`x` and `y` must be equally long");
    let block = threads(block_size);
    let i = grid(x.dim(0).div_ceil(block_size)) * block_size + block.thread();
    if i < x.dim(0) {
        y[i] += a * x[i];
    }
}

fn main() -> warploom::Result<()> {
    let device = Device::from_env()?;
    let values: Vec<f32> = (0..1000).map(|i| i as f32).collect();
    let x = device.upload(&values, values.len())?;
    let mut y = device.upload(&values, values.len())?;

    axpy(2.0, &x, &mut y, 256).launch(&device)?;

    let result = device.download(&y)?;
    assert!(result.iter().zip(&values).all(|(y, x)| *y == 3.0 * x));
    println!("y = {:?}.. on {device}", &result[..4]);
    Ok(())
}
