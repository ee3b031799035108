use warploom::prelude::*;

#[kernel]
fn wrong(n: Val<usize>) {
    let mut start = n;
    std::ops::RangeFrom { start } = n..;
}

fn main() {}
