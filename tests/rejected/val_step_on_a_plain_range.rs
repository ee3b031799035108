use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    for i in (0..64).step_by(n) {
        y[i] = 0.0;
    }
}

fn main() {}
