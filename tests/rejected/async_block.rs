use warploom::prelude::*;

#[kernel]
fn wrong() {
    let _ = async {};
}

fn main() {}
