use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    let name = if n > 0 { "some" } else { "none" };
    y[name.len()] = 0.0;
}

fn main() {}
