use warploom::prelude::*;

#[kernel]
fn wrong(x: In<f32>, y: Out<f32>) {
    y[0] = x[0];
}

fn main() -> warploom::Result<()> {
    let gpu = Device::emulator(Arch::Sm90);
    let mut y = gpu.zeros(4)?;
    wrong(&y, &mut y).launch(&gpu)
}
