use warploom::prelude::*;

#[kernel]
fn wrong(n: Val<usize>) {
    let mut sizes = Vec::new();
    if n > 0 {
        sizes.push(1);
    }
}

fn main() {}
