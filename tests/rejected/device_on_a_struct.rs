use warploom::prelude::*;

#[device]
struct Wrong;

fn main() {}
