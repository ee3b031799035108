use warploom::prelude::*;

#[kernel(tiles)]
fn decay(x: In<f32>, y: Out<f32>) {
    let i = grid(1);
    let mut weight = host!(1.0f32);
    let weighted = load(x.tile(8, i)).map(|x| {
        weight *= 2.0;
        x * weight
    });
    store(y.tile(8, i), weighted);
}

fn main() {}
