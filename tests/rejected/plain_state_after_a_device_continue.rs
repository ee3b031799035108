use warploom::prelude::*;

#[kernel]
fn wrong(n: Val<usize>) {
    let mut kept = Vec::new();
    for j in 0..4 {
        if n < j {
            continue;
        }
        kept.push(j);
    }
}

fn main() {}
