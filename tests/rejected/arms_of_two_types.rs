use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    y[0] = if n > 0 { 1.0f32 } else { n };
}

fn main() {}
