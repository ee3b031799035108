use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>, limit: i32) {
    if n < limit {
        y[0] = 0.0;
    }
}

fn main() {}
