//! Neighbouring 16-bit floats are computed two to an instruction, with the results that each would have alone.

use warploom::Float;
use warploom::prelude::*;

use super::edges::edges;
use super::{ARCHES, device};

const OPERATIONS: usize = 8;

/// Each block applies every operation to `width` neighbouring triples.
#[kernel]
fn apply<T: Real>(x: In<T>, y: Out<T>, width: usize) {
    let at = grid(x.dim(1).div_ceil(32 * width)) * 32 + threads(32).thread();
    let [a, b, c] = [0, 1, 2].map(|row| x.slice((row, ..)).tile(width, at).load().values());
    let results = |i: usize| -> [Val<T>; OPERATIONS] {
        let (a, b, c) = (a[i], b[i], c[i]);
        [a + b, a - b, a * b, a.mul_add(b, c), -a, a.abs(), a.min(b), (a * b - c).max(c)]
    };
    for operation in 0..OPERATIONS {
        y.slice((operation, ..)).tile(width, at).store(&Fragment::from_fn([width], |[i]| results(i)[operation]));
    }
}

fn check<T: Real + Float>() {
    let (device, edges) = (device(), edges(T::DTYPE));
    let count = edges.len().pow(3).next_multiple_of(8);
    let operand = |at: usize| T::from_raw(edges[at % count / edges.len().pow((at / count) as u32) % edges.len()]);
    let x = device.upload(&(0..3 * count).map(operand).collect::<Vec<_>>(), (3, count)).unwrap();
    let mut y = device.zeros::<T>((OPERATIONS, count)).unwrap();
    let [alone, paired] = [1, 2].map(|width| {
        apply(&x, &mut y, width).launch(&device).unwrap();
        let bits = |value: T| (!value.to_f64().is_nan()).then(|| value.to_raw());
        device.download(&y).unwrap().into_iter().map(bits).collect::<Vec<_>>()
    });
    assert!(alone == paired);
    for arch in ARCHES {
        let kernel = apply(&x, &mut y, 2).specialize(arch).unwrap();
        let (source, ty) = (kernel.source(), T::DTYPE);
        let is_paired = source.contains(&format!("fma.rn.{ty}x2")) && !source.contains(&format!(".{ty} "));
        assert_eq!(is_paired, arch.has(warploom::Feature::HalfInstructions), "{source}");
        kernel.compile().unwrap();
    }
}

#[test]
fn pairs_agree_with_single_values() {
    check::<f16>();
    check::<bf16>();
}

#[kernel]
fn alternate(x: InOut<f16>, iterations: usize) {
    let step = |value: Val<f16>| (0..iterations).fold(value, |value, _| -(value * value));
    x.tile(2, 0).store(&x.tile(2, 0).load().map(step));
}

#[test]
fn a_long_chain_with_shared_operands_compiles_and_runs() {
    let device = device();
    let mut x = device.upload(&[f16::ONE, f16::ZERO], 2).unwrap();
    // NVRTC needs more stack for this than a thread has.
    alternate(&mut x, 1000).cubin(Arch::Sm90).unwrap();
    alternate(&mut x, 1000).launch(&device).unwrap();
    assert_eq!(device.download(&x).unwrap(), [-f16::ONE, f16::ZERO]);
}

#[kernel]
fn widen<T: Real>(x: In<warploom::e4m3>, y: Out<T>) {
    let lane = threads(32).thread();
    y.tile(8, lane).store(&x.tile(8, lane).load().cast());
}

#[test]
fn pairs_of_e4m3_widen_exactly() {
    fn check<T: Real + Float>(device: &Device) {
        let all = Vec::from_iter((0..256).map(|n| warploom::e4m3::from_raw(n * 77 % 256)));
        let (x, mut y) = (device.upload(&all, 256).unwrap(), device.zeros::<T>(256).unwrap());
        widen(&x, &mut y).launch(device).unwrap();
        let bits = |value: f64| (!value.is_nan()).then(|| value.to_bits());
        let found = device.download(&y).unwrap().into_iter().map(|value| bits(value.to_f64()));
        assert!(found.eq(all.iter().map(|value| bits(value.to_f64()))));
        for arch in ARCHES {
            let kernel = widen(&x, &mut y).specialize(arch).unwrap();
            assert_eq!(kernel.source().matches("f16x2_from_e4m3x2(").count(), 1 + 4, "{arch}");
            kernel.cubin().unwrap();
        }
    }
    check::<f16>(&device());
    check::<bf16>(&device());
}
