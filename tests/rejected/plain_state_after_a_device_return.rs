use warploom::prelude::*;

#[kernel]
fn wrong(n: Val<usize>) {
    let mut kept = Vec::new();
    let mut keep = |j: usize| {
        if n < j {
            return;
        }
        kept.push(j);
    };
    keep(1);
}

fn main() {}
