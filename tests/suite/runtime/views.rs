//! Buffers hold what was uploaded, and each view shows the elements that it should.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warploom::prelude::*;
use warploom::{DType, e2m1, e4m3, i2, i4, i6, tf32, u1};

use super::{assert_refused, axpy, counting, device};

#[test]
fn every_width_of_element_comes_back_as_it_went() {
    fn round_trip<T: Element>(device: &Device) {
        let raw = |i: u64| if T::DTYPE == DType::Bool { i % 2 } else { i.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 3 };
        let values: Vec<T> = (0..21).map(|i| T::from_raw(raw(i))).collect();
        let back = device.download(&device.upload(&values, (3, 7)).unwrap()).unwrap();
        assert!(back.iter().map(|it| it.to_raw()).eq(values.iter().map(|it| it.to_raw())), "{}", T::DTYPE);
    }
    let trips = [round_trip::<bool>, round_trip::<u1>, round_trip::<i2>, round_trip::<e2m1>, round_trip::<i6>];
    let wider = [round_trip::<e4m3>, round_trip::<bf16>, round_trip::<tf32>, round_trip::<i64>];
    trips.iter().chain(&wider).for_each(|trip| trip(&device()));
}

#[test]
fn nibbles_are_packed_low_first_and_can_be_viewed_from_an_odd_one() {
    let device = device();
    let values: Vec<_> = (-8..0).map(i4::wrapping).collect();
    let nibbles = device.upload(&values, 8).unwrap();
    assert_eq!(device.download(&nibbles.recast::<u8>().unwrap()).unwrap(), [0x98, 0xBA, 0xDC, 0xFE]);
    assert_eq!(device.download(&nibbles.narrow(0, 1, 6).unwrap()).unwrap(), values[1..7]);
    assert_refused(nibbles.narrow(0, 1, 6).unwrap().recast::<u8>(), "does not start where a u8 may");
}

#[test]
fn views_show_the_right_elements() -> warploom::Result<()> {
    let device = device();
    let x = device.upload(&[0, 1, 2, 3, 4, 5], (2, 3))?;
    assert_eq!(device.download(&x.transposed())?, [0, 3, 1, 4, 2, 5]);
    assert_eq!(device.download(&x.narrow(1, 1, 2)?)?, [1, 2, 4, 5]);
    assert!(device.download(&x.narrow(0, 2, 0)?)?.is_empty());
    assert_eq!(device.download(&x.select(1, 2)?.select(0, 1)?)?, [5]);
    assert_eq!(device.download(&x.select(0, 1)?.broadcast((2, 3))?)?, [3, 4, 5, 3, 4, 5]);
    assert_eq!(device.download(&x.narrow(1, 0, 1)?.broadcast((2, 2))?)?, [0, 0, 3, 3]);
    assert_eq!(device.download(&x.strided(1, (2, 2), (2, 1))?)?, [1, 2, 3, 4]);
    assert_eq!(device.download(&x.reshape((1, 2, 3))?.permuted([2, 0, 1])?)?, [0, 3, 1, 4, 2, 5]);
    Ok(())
}

#[test]
fn interleaved_parts_of_one_buffer_go_to_one_launch() -> warploom::Result<()> {
    let device = device();
    let mut fused = device.upload(&counting(9), (3, 3))?;
    let [first, mut second, _] = fused.view_mut().unbind(1)?;
    axpy(10.0, &first, &mut second, 32).launch(&device)?;
    let (mut top, _) = fused.view_mut().split_at(0, 1)?;
    device.write(&mut top, &[-1.0; 3])?;
    assert_eq!(device.download(&fused)?, [-1.0, -1.0, -1.0, 3.0, 34.0, 5.0, 6.0, 67.0, 8.0]);
    Ok(())
}

#[test]
fn a_wrong_shape_or_view_is_refused_with_the_cause() {
    let device = device();
    let mut x = device.zeros::<f32>((4, 6)).unwrap();
    assert_refused(device.upload(&[1, 2, 3], (2, 2)), "holds 4 elements, but 3 were given");
    assert_refused(device.zeros::<u8>([1; 9]), "at most 8 modes");
    assert_refused(device.zeros::<u8>((usize::MAX, usize::MAX)), "too large");
    assert_refused(device.zeros::<u64>(1 << 47), "1125899906842624 bytes");
    assert_refused(x.narrow(1, 5, usize::MAX), "from position 5 of mode 1");
    assert_refused(x.select(2, 0), "has no mode 2");
    assert_refused(x.permuted([1, 1]), "each mode");
    assert_refused(x.reshape(25), "element counts differ");
    assert_refused(x.transposed().reshape(24), "without a copy");
    assert_refused(x.broadcast((5, 6)), "cannot broadcast");
    assert_refused(x.strided(1, (4, 6), (6, 1)), "does not fit in 24 elements");
    assert_refused(x.transposed().strided(0, 2, 1), "contiguous");
    assert_refused(x.view_mut().strided(0, (4, 6), (5, 1)), "overlap itself");
    assert_refused(x.view_mut().split_at(0, 5), "cannot take 5");
    assert_refused(x.view_mut().unbind::<3>(0), "not 3 long");
    assert_refused(device.write(&mut x.view_mut().transposed(), &[0.0; 24]), "contiguous");
    assert_refused(device.download(&Buffer::<f32>::stand_in(3).unwrap()), "stand-in");
    assert_eq!(device.download(&x).unwrap(), [0.0; 24]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// A reshape succeeds exactly when strides exist for it, and then keeps the order of the elements.
    #[test]
    fn reshaping_a_view_keeps_its_order(
        extents in [1..5usize, 1..5usize, 1..5usize],
        pads in [0..2usize, 0..2usize, 0..2usize],
        order in Just(vec![0, 1, 2]).prop_shuffle(),
        cuts in [0..8usize, 0..8usize],
    ) {
        let device = Device::emulator(Arch::Sm90);
        let padded = [0, 1, 2].map(|mode| extents[mode] + pads[mode]);
        let whole = device.upload(&(0..padded.iter().product()).collect::<Vec<usize>>(), padded)?;
        let view = (0..3).try_fold(whole.view(), |view, mode| view.narrow(mode, 0, extents[mode]))?.permuted(order)?;
        let divisor = |of: usize, nth| (1..=of).filter(|&it| of.is_multiple_of(it)).cycle().nth(nth).unwrap();
        let a = divisor(view.len(), cuts[0]);
        let b = divisor(view.len() / a, cuts[1]);
        let c = view.len() / a / b;

        let offsets = device.download(&view)?;
        let step = |at: usize| offsets[at] as isize - offsets[0] as isize;
        let has_strides = (0..view.len()).all(|at| {
            let part = |index: usize, unit| if index == 0 { 0 } else { index as isize * step(unit) };
            step(at) == part(at / (b * c), b * c) + part(at / c % b, c) + part(at % c, 1)
        });
        match view.reshape((a, b, c)) {
            Ok(reshaped) => prop_assert_eq!(device.download(&reshaped)?, offsets),
            Err(_) => prop_assert!(!has_strides),
        }
    }
}
