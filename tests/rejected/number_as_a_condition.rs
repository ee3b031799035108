use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    if n {
        y[0] = 0.0;
    }
}

fn main() {}
