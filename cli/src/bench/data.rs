//! Random inputs and the comparison with a reference, made on the device: the host would take longer than the timing.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, ensure};
use warploom::Float;
use warploom::prelude::*;

const THREADS: usize = 256;
const BLOCKS: usize = 256;

pub fn fresh_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// A matrix of nearly normal values, with mean 0 and variance 1. The same seed gives the same matrix.
pub fn random<T: Float>(device: &Device, shape: (usize, usize), seed: u64) -> warploom::Result<Buffer<T>> {
    let mut matrix = device.uninit(shape)?;
    fill::<T, T>(device, &mut matrix, seed, 1.0)?;
    Ok(matrix)
}

/// What [`random`] gives for `T`, held in f32.
pub fn random_widened<T: Float>(device: &Device, shape: (usize, usize), seed: u64) -> Result<Buffer<f32>> {
    let mut matrix = device.uninit(shape)?;
    fill::<T, f32>(device, &mut matrix, seed, 1.0)?;
    Ok(matrix)
}

/// Fills an output with NaN, so that an element that is never written fails the comparison.
pub fn poison<T: Float>(device: &Device, output: &mut DeviceTensor<T>) -> Result<()> {
    Ok(fill::<T, T>(device, output, 0, f32::NAN)?)
}

fn fill<T: Float, Stored: Float>(
    device: &Device,
    x: &mut DeviceTensor<Stored>,
    seed: u64,
    scale: f32,
) -> warploom::Result<()> {
    let len = x.len();
    draw::<T, Stored>(&mut x.view_mut().reshape(len)?, seed, scale).launch(device)
}

#[kernel]
fn draw<T: Float, Stored: Float>(x: Out<Stored>, seed: Val<u64>, scale: Val<f32>) {
    let first = grid(x.dim(0).div_ceil(THREADS).min(BLOCKS * 8)) * THREADS + threads(THREADS).thread();
    for i in (first..x.dim(0)).step_by(BLOCKS * 8 * THREADS) {
        // SplitMix64 of the position. The seed is multiplied apart, so that near seeds do not give shifted copies.
        let state = i as u64 * 0x9E37_79B9_7F4A_7C15u64 + seed * 0xD134_2543_DE82_EF95u64;
        let state = (state ^ (state >> 30u32)) * 0xBF58_476D_1CE4_E5B9u64;
        let state = (state ^ (state >> 27u32)) * 0x94D0_49BB_1331_11EBu64;
        let bits = state ^ (state >> 31u32);
        // The sum of four uniform numbers from 0 to 1 has mean 2 and variance 1/3.
        let mut sum = 0.0f32;
        for part in 0..4u32 {
            sum += ((bits >> (16 * part)) as u16) as f32 / 65535.0;
        }
        x[i] = (((sum - 2.0) * 3f32.sqrt() * scale) as T) as Stored;
    }
}

/// The largest relative error of one rounding to `T`.
pub fn rounding_error<T: Float>() -> f64 {
    (T::from_raw(T::from_f64(1.0).to_raw() + 1).to_f64() - 1.0) / 2.0
}

/// The norm of `result - reference` over the norm of `reference`.
///
/// A norm would hide one wrong element among millions, so each must also lie within `tolerance` of its reference,
/// relative to that or to `typical`, whichever is larger.
pub fn relative_error<T: Float>(
    device: &Device,
    result: &DeviceTensor<T>,
    reference: &DeviceTensor<f32>,
    typical: f64,
    tolerance: f64,
) -> Result<f64> {
    let mut sums = device.uninit::<f64>((3, BLOCKS * THREADS))?;
    let (result, reference) = (result.reshape(result.len())?, reference.reshape(reference.len())?);
    compare(&result, &reference, &mut sums, typical, tolerance).launch(device)?;
    let sums: Vec<f64> = device.download(&sums)?.chunks(BLOCKS * THREADS).map(|row| row.iter().sum()).collect();
    ensure!(sums[2] == 0.0, "{} of {} elements are wrong", sums[2], result.len());
    Ok((sums[0] / sums[1].max(f64::MIN_POSITIVE)).sqrt())
}

/// Each thread's sums of squared differences, squared references and wrong elements.
#[kernel]
fn compare<T: Float>(result: In<T>, reference: In<f32>, sums: Out<f64>, typical: Val<f64>, tolerance: Val<f64>) {
    let thread = grid(BLOCKS) * THREADS + threads(THREADS).thread();
    let mut differences = 0.0f64;
    let mut references = 0.0f64;
    let mut wrong = 0.0f64;
    for i in (thread..result.dim(0)).step_by(BLOCKS * THREADS) {
        let expected = reference[i] as f64;
        let difference = result[i] as f64 - expected;
        differences += difference * difference;
        references += expected * expected;
        // NaN is not close.
        let close = difference.abs() <= tolerance * expected.abs().max(typical);
        wrong += if close { 0.0 } else { 1.0 };
    }
    sums[(0, thread)] = differences;
    sums[(1, thread)] = references;
    sums[(2, thread)] = wrong;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_values_are_standard_and_follow_the_seed() {
        let device = Device::emulator(Arch::Sm90);
        let values = |seed| device.download(&random_widened::<bf16>(&device, (50, 100), seed).unwrap()).unwrap();
        let (first, second) = (values(1), values(2));
        let mean = |term: &dyn Fn(usize) -> f32| (0..5000).map(term).sum::<f32>() / 5000.0;
        assert!(mean(&|i| first[i]).abs() < 0.05 && mean(&|i| first[i] * second[i]).abs() < 0.05);
        assert!((mean(&|i| first[i] * first[i]) - 1.0).abs() < 0.05);
        let narrow = device.download(&random::<bf16>(&device, (50, 100), 1).unwrap()).unwrap();
        assert!(narrow.iter().map(|value| value.to_f32()).eq(first));
    }

    #[test]
    fn one_wrong_or_unwritten_element_fails_the_comparison() {
        let device = Device::emulator(Arch::Sm90);
        let reference = device.upload(&[3.0f32, 4.0], 2).unwrap();
        let error =
            |result: [f32; 2]| relative_error(&device, &device.upload(&result, 2).unwrap(), &reference, 1.0, 0.2);
        assert_eq!(error([3.0, 4.5]).unwrap(), 0.1);
        assert_eq!(error([3.0, 5.0]).unwrap_err().to_string(), "1 of 2 elements are wrong");
        assert_eq!(error([f32::NAN, 4.0]).unwrap_err().to_string(), "1 of 2 elements are wrong");
    }
}
