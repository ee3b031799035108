use warploom::prelude::*;

#[kernel]
fn wrong(y: Out<f32>) {
    y[0] = 0.0;
}

fn main() -> warploom::Result<()> {
    let gpu = Device::emulator(Arch::Sm90);
    let mut y = gpu.zeros::<i32>(4)?;
    wrong(&mut y).launch(&gpu)
}
