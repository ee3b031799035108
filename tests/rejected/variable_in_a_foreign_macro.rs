use warploom::prelude::*;

#[macro_export]
macro_rules! pick {
    (take $name:ident) => {
        $name
    };
}

#[kernel]
fn wrong(y: Out<f32>, n: Val<usize>) {
    let mut at = 0;
    at += n;
    y[pick!(take at)] = 0.0;
}

fn main() {}
