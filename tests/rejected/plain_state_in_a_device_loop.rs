use warploom::prelude::*;

#[kernel]
fn wrong(n: Val<usize>) {
    let mut name = String::new();
    for _ in 0..n {
        name += "x";
    }
}

fn main() {}
