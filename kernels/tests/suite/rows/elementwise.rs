use warploom_kernels::elementwise;

use super::device;

#[test]
fn follows_strides_and_broadcasts_at_any_rank() {
    let device = device();
    let shapes: [&[usize]; 6] = [&[], &[5001], &[33, 7], &[2, 3, 40], &[3, 1, 5, 2, 4], &[4, 0, 2]];
    for shape in shapes {
        let len: usize = shape.iter().product();
        let reversed: Vec<_> = shape.iter().copied().rev().collect();
        let values: Vec<_> = (0..len as i32).collect();
        let (a, stored) = (device.upload(&values, shape).unwrap(), device.upload(&values, &reversed[..]).unwrap());
        let b = stored.permuted(&(0..shape.len()).rev().collect::<Vec<_>>()[..]).unwrap();
        let (c, mut y) = (device.upload(&[9], 1).unwrap(), device.zeros::<i64>(shape).unwrap());
        let scalar = c.select(0, 0).unwrap();
        elementwise(&device, [&a, &b, &scalar], &mut y, |[a, b, c]| (a * 10_000 + b - c).cast())
            .unwrap_or_else(|error| panic!("{error}"));
        let expected = values.iter().zip(device.download(&b).unwrap()).map(|(a, b)| i64::from(a * 10_000 + b - 9));
        assert!(device.download(&y).unwrap().into_iter().eq(expected), "{shape:?}");
    }
}

#[test]
fn refuses_an_input_that_does_not_broadcast() {
    let device = device();
    let (x, mut y) = (device.zeros::<f32>(3).unwrap(), device.zeros::<f32>((2, 4)).unwrap());
    let error = elementwise(&device, [&x], &mut y, |[x]| x).unwrap_err().to_string();
    assert!(error.contains("broadcast"), "{error}");
}

#[test]
fn the_function_sees_only_elements_that_exist() {
    let device = device();
    for shape in [(1, 3), (1, 4097), (5, 12)] {
        let len = shape.0 * shape.1;
        let [x, divisor] = [6, 2].map(|value| device.upload(&vec![value; len], shape).unwrap());
        let mut y = device.zeros::<i32>((shape.0, shape.1 + 4)).unwrap();
        let mut y = y.view_mut().narrow(1, 0, shape.1).unwrap();
        elementwise(&device, [&x, &divisor], &mut y, |[x, divisor]| x / divisor).unwrap();
        assert_eq!(device.download(&y).unwrap(), vec![3; len]);
    }
}
