//! Random shapes and layouts, and slopes by finite differences.

use fastrand::Rng;
use warploom::prelude::*;
use warploom::{View, ViewMut};

use super::{assert_close, device};

/// What lies round and between a tensor's elements.
const GUARD: f64 = 77.0;

/// Calls `$check::<T>($arguments)` with the float type that `$number` picks.
macro_rules! with_float {
    ($number:expr, $check:ident $arguments:tt) => {
        match $number % 4 {
            0 => $check::<bf16> $arguments,
            1 => $check::<f32> $arguments,
            2 => $check::<f16> $arguments,
            _ => $check::<f64> $arguments,
        }
    };
}
pub(super) use with_float;

/// Draws tensors for one device.
pub struct Draw {
    pub device: Device,
    pub rng: Rng,
    /// Whether they are contiguous, or else permuted, offset and with gaps.
    pub is_dense: bool,
}

pub struct Strided<T> {
    buffer: Buffer<T>,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl Draw {
    pub fn new(seed: u64, is_dense: bool) -> Self {
        Draw { device: device(), rng: Rng::with_seed(seed), is_dense }
    }

    /// Of `rank` modes, with a few dozen rows of `len` at most.
    pub fn shape(&mut self, rank: usize, len: usize) -> Vec<usize> {
        let most = [1, 40, 6, 3].get(rank - 1).copied().unwrap_or(2);
        (1..rank).map(|_| self.rng.usize(1..=most).max(self.rng.usize(1..=most))).chain([len]).collect()
    }

    /// The offset and the strides.
    fn layout(&mut self, shape: &[usize]) -> (usize, Vec<usize>) {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if !self.is_dense {
            let kept = usize::from(self.rng.u8(..4) > 0).min(order.len());
            self.rng.shuffle(&mut order[kept..]);
        }
        let mut gap = || if self.is_dense { 0 } else { [0, 0, 0, 1, 8][self.rng.usize(..5)] };
        let (mut strides, mut stride) = (vec![0; shape.len()], 1);
        for mode in order {
            strides[mode] = stride;
            stride = stride * shape[mode].max(1) + gap();
        }
        (gap(), strides)
    }

    fn place<T: Element>(&self, shape: &[usize], layout: (usize, Vec<usize>), values: &[T], guard: T) -> Strided<T> {
        let ((offset, strides), shape) = (layout, shape.to_vec());
        let places = offsets(offset, &shape, &strides);
        let mut all = vec![guard; places.iter().max().unwrap_or(&offset) + 9];
        places.iter().zip(values).for_each(|(&at, &value)| all[at] = value);
        Strided { buffer: self.device.upload(&all, all.len()).unwrap(), offset, shape, strides }
    }

    /// With these values, row by row.
    pub fn tensor<T: Element>(&mut self, shape: &[usize], values: &[T]) -> Strided<T> {
        let layout = self.layout(shape);
        self.place(shape, layout, values, T::default())
    }

    /// With numbers from −2 to 2, and now and then a mode along which they repeat.
    pub fn input<T: Real>(&mut self, shape: &[usize]) -> (Strided<T>, Vec<f64>) {
        let (offset, mut strides) = self.layout(shape);
        if !self.is_dense && self.rng.u8(..3) == 0 {
            strides[self.rng.usize(..shape.len())] = 0;
        }
        let values: Vec<_> = (0..shape.iter().product()).map(|_| T::from_f64(4.0 * self.rng.f64() - 2.0)).collect();
        let tensor = self.place(shape, (offset, strides), &values, T::from_f64(f64::NAN));
        let values = tensor.values(&self.device);
        (tensor, values)
    }

    pub fn output<T: Real>(&mut self, shape: &[usize]) -> Strided<T> {
        let layout = self.layout(shape);
        self.place(shape, layout, &[], T::from_f64(GUARD))
    }

    /// Checks the elements to within a rounding to `T` and the error of computing, relative to the reference or to
    /// `floor`, and that nothing else was written.
    #[track_caller]
    pub fn check<T: Real>(&self, tensor: &Strided<T>, expected: &[f64], floor: f64) {
        let mut all = self.device.download(&tensor.buffer).unwrap();
        let places = offsets(tensor.offset, &tensor.shape, &tensor.strides);
        let found: Vec<_> = places.iter().map(|&at| std::mem::replace(&mut all[at], T::from_f64(GUARD))).collect();
        assert_close(&found, expected, floor, if size_of::<T>() == 2 { 1.1 } else { 256.0 });
        assert!(all.iter().all(|value| value.to_f64() == GUARD), "something was written outside the tensor");
    }
}

/// Of each element, row by row.
fn offsets(first: usize, shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![first], |starts, (&extent, &stride)| {
        starts.iter().flat_map(|start| (0..extent).map(move |n| start + n * stride)).collect()
    })
}

impl<T: Element> Strided<T> {
    pub fn view(&self) -> View<'_, T> {
        self.buffer.strided(self.offset, &self.shape[..], &self.strides[..]).unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        self.buffer.view_mut().strided(self.offset, &self.shape[..], &self.strides[..]).unwrap()
    }
}

impl<T: Real> Strided<T> {
    pub fn values(&self, device: &Device) -> Vec<f64> {
        let all = device.download(&self.buffer).unwrap();
        offsets(self.offset, &self.shape, &self.strides).into_iter().map(|at| all[at].to_f64()).collect()
    }
}

/// Checks `gradient` against central differences of `forward(x) · dy`.
#[track_caller]
pub fn assert_slopes(gradient: &[f64], x: &[f64], dy: &[f64], mut forward: impl FnMut(&[f64]) -> Vec<f64>) {
    const STEP: f64 = 1e-5;
    assert_eq!(gradient.len(), x.len());
    for (at, found) in gradient.iter().enumerate() {
        let [below, above] = [-STEP, STEP].map(|step| {
            let mut moved = x.to_vec();
            moved[at] += step;
            forward(&moved).iter().zip(dy).map(|(y, dy)| y * dy).sum::<f64>()
        });
        let slope = (above - below) / (2.0 * STEP);
        assert!((found - slope).abs() < 1e-7, "element {at} is {found}, and the slope is {slope}");
    }
}

#[track_caller]
pub fn assert_refused(outcome: warploom::Result<()>, cause: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{outcome:?} lacks {cause:?}");
}
