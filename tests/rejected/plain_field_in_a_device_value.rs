use warploom::prelude::*;

#[derive(Clone, DeviceValue)]
struct Wrong {
    sum: Val<f32>,
    stages: usize,
}

fn main() {}
