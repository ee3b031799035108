use warploom::prelude::*;

#[kernel]
fn wrong(n: Val<usize>) {
    let _name = if n > 0 { "some" } else { "none" };
}

fn main() {}
