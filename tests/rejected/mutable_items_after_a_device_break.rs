use warploom::prelude::*;

#[kernel]
fn wrong(n: Val<usize>) {
    let mut sizes = vec![1, 2];
    for size in &mut sizes {
        if n == 0 {
            break;
        }
        *size = 0;
    }
}

fn main() {}
