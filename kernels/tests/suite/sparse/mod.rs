//! The sparse kernels, against plain references.

mod csr;
mod ell;
mod source;
mod two_four;

use fastrand::Rng;
use warploom::prelude::*;
use warploom::{Float, View, ViewMut};
use warploom_kernels::Epilogue;

/// Integers from -4 to 4: every type holds them, f32 sums their products exactly, and many of them tie.
fn small_integers<T: Float>(len: usize, rng: &mut Rng) -> Vec<T> {
    (0..len).map(|_| T::from_f32(rng.i8(-4..=4).into())).collect()
}

/// A matrix in either major, whose lines are followed by `padding` elements that nothing may use.
struct Stored<T: Element> {
    buffer: Buffer<T>,
    line: usize,
    column_major: bool,
}

impl<T: Float> Stored<T> {
    const GUARD: f32 = 999.0;

    fn new(device: &Device, values: &[T], (rows, columns): (usize, usize), column_major: bool, padding: usize) -> Self {
        let (lines, line) = if column_major { (columns, rows) } else { (rows, columns) };
        let element = |i: usize, j: usize| match j < line {
            true => values[if column_major { j * columns + i } else { i * columns + j }],
            false => T::from_f32(Self::GUARD),
        };
        let all: Vec<_> = (0..lines).flat_map(|i| (0..line + padding).map(move |j| element(i, j))).collect();
        Stored { buffer: device.upload(&all, (lines, line + padding)).unwrap(), line, column_major }
    }

    fn view(&self) -> View<'_, T> {
        let view = self.buffer.narrow(1, 0, self.line).unwrap();
        if self.column_major { view.transposed() } else { view }
    }

    fn view_mut(&mut self) -> ViewMut<'_, T> {
        let view = self.buffer.view_mut().narrow(1, 0, self.line).unwrap();
        if self.column_major { view.transposed() } else { view }
    }

    /// The matrix in row-major order, once the padding is seen to be intact.
    #[track_caller]
    fn download(&self, device: &Device) -> Vec<T> {
        let padding = self.buffer.narrow(1, self.line, self.buffer.shape()[1] - self.line).unwrap();
        assert!(ok(device.download(&padding)).iter().all(|&value| value == T::from_f32(Self::GUARD)));
        ok(device.download(&self.view()))
    }
}

/// `unwrap`, showing the error as a user sees it.
#[track_caller]
fn ok<T>(result: warploom::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
fn assert_fails<T>(result: warploom::Result<T>, words: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(words), "{message}");
}

/// The dense side of `c = alpha * a * b + beta * c`, and the check of its result.
struct Product<T: Element, D: Element> {
    sizes: [usize; 3],
    b: Stored<T>,
    c: Stored<D>,
    scales: (f32, f32),
}

impl<T: Float, D: Float> Product<T, D> {
    /// Draws the majors, paddings and scales. Where beta is zero, C starts as NaN.
    fn new(device: &Device, sizes @ [m, n, k]: [usize; 3], rng: &mut Rng) -> Self {
        let scales = [(1.0, 0.0), (0.5, -2.0)][rng.usize(..2)];
        let old = if scales.1 == 0.0 { vec![D::from_f32(f32::NAN); m * n] } else { small_integers(m * n, rng) };
        let b = Stored::new(device, &small_integers(k * n, rng), (k, n), rng.bool(), [0, 8, 3][rng.usize(..3)]);
        Product { sizes, b, c: Stored::new(device, &old, (m, n), rng.bool(), [0, 8, 3][rng.usize(..3)]), scales }
    }

    #[track_caller]
    fn check(
        mut self,
        device: &Device,
        a: &[T],
        what: impl std::fmt::Debug,
        multiply: impl FnOnce(&DeviceTensor<T>, &mut DeviceTensor<D>, Epilogue<D>) -> warploom::Result<()>,
    ) {
        let ([m, n, k], (alpha, beta)) = (self.sizes, self.scales);
        let (old, b): (_, Vec<_>) =
            (self.c.download(device), self.b.download(device).iter().map(|x| x.to_f32()).collect());
        let mut sums = vec![0.0; m * n];
        for (at, a) in a.iter().map(|a| a.to_f32()).enumerate().filter(|(_, a)| *a != 0.0) {
            sums[at / k * n..][..n].iter_mut().zip(&b[at % k * n..]).for_each(|(sum, b)| *sum += a * b);
        }
        let update =
            |(sum, old): (f32, D)| D::from_f32(alpha * sum + if beta == 0.0 { 0.0 } else { beta * old.to_f32() });
        ok(multiply(&self.b.view(), &mut self.c.view_mut(), Epilogue::default().alpha(alpha).accumulate(beta)));
        assert!(sums.into_iter().zip(old).map(update).eq(self.c.download(device)), "{:?}, {what:?}", self.sizes);
    }
}
