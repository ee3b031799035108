//! A check that only some threads or roles of a program make neither hangs the others nor lets a guarded store pass.

use warploom::emulator::Options;
use warploom::prelude::*;
use warploom::{Call, Error, Kernel, Result};

/// On an emulator, each block starts only once the one before it has ended, and none does after a hang.
fn devices() -> Vec<Device> {
    let one_block_at_a_time = Options::default().with_sm_count(1);
    let serial = |device: Device| match device.is_emulator() {
        true => Device::emulator_with(device.arch(), one_block_at_a_time.clone()),
        false => device,
    };
    super::devices().into_iter().map(serial).collect()
}

#[track_caller]
fn fail(device: &Device, call: Call<impl Kernel>, cause: &str) {
    let error = call.launch(device).and_then(|()| device.synchronize()).unwrap_err();
    assert!(matches!(error, Error::Check(_)) && error.to_string().contains(cause), "{error}");
}

#[test]
fn an_assertion_on_one_element_guards_the_whole_store() -> Result<()> {
    #[kernel(tiles)]
    fn guarded(x: In<i32>, y: Out<i32>) {
        let i = grid(2);
        load(x.tile(256, i)).for_each(|[_], value| assert!(value < 100, "too large"));
        store(y.tile(256, i), 7);
    }

    for device in devices() {
        let x = device.upload(&Vec::from_iter((0..512).map(|at| 100 * i32::from(at == 200))), 512)?;
        let mut y = device.zeros(512)?;
        fail(&device, guarded(&x, &mut y), "too large");
        assert_eq!(device.download(&y)?, [[0; 256], [7; 256]].concat());
    }
    Ok(())
}

#[test]
fn one_bad_index_ends_a_loop_for_every_thread() -> Result<()> {
    #[kernel(tiles)]
    fn stride(x: In<i32>, indices: In<i32>, y: Out<i32>, is_inside: bool) {
        let i = grid(2);
        let least = || gather(&x, 0, load(indices.tile(64, i))).min_all();
        let (mut reached, before) = (0, (!is_inside).then(least));
        while reached < 10 {
            reached += before.unwrap_or_else(least);
        }
        y[i] = reached;
    }

    for (device, is_inside) in devices().into_iter().zip([false, true, false, true]) {
        let indices = device.upload(&Vec::from_iter((0..128).map(|at| 999 * i32::from(at == 50))), 128)?;
        let (x, mut y) = (device.upload(&[5], 1)?, device.zeros(2)?);
        fail(&device, stride(&x, &indices, &mut y, is_inside), "index out of range");
        assert_eq!(device.download(&y)?, [0, 10]);
    }
    Ok(())
}

#[test]
fn the_loader_does_not_wait_for_warps_that_an_assertion_on_a_tile_has_stopped() -> Result<()> {
    #[kernel(tiles)]
    fn ragged(lengths: In<i32>, a: In<f16>, d: Out<f32>, is_counted: bool) {
        let i = grid(2);
        assert!(load(lengths.tile(1, i)).min_all() >= 0, "a negative length");
        let (mut acc, mut step, steps) = (zeros::<f32>((64, 8)), 0usize, lengths[i] as usize);
        let product = |step: Val<usize>| dot(load(a.tile((64, 16), (0, step))), load(a.tile((16, 8), (0, 0))));
        if is_counted {
            for step in 0..steps {
                acc += product(step);
            }
        } else {
            while step != steps {
                acc += product(step);
                step += 1;
            }
        }
        store(d.tile((64, 8), (i, 0)), acc);
    }

    // The other targets have no loader.
    for device in devices().into_iter().filter(|device| device.arch().has(Feature::Tma)) {
        let (lengths, a) = (device.upload(&[-1, 1], 2)?, device.upload(&[f16::ONE; 64 * 16], (64, 16))?);
        let mut d = device.zeros((128, 8))?;
        fail(&device, ragged(&lengths, &a, &mut d, true), "a negative length");
        assert_eq!(device.download(&d)?, [[0.0; 512], [16.0; 512]].concat());
        // Its 65,536 iterations of grace would take the emulator long.
        let plan = ragged(&lengths, &a, &mut d, false).explain(device.arch())?;
        assert!(!plan.contains("loads ahead"), "{plan}");
        assert!(ragged(&lengths, &a, &mut d, true).explain(device.arch())?.contains("loads ahead"));
    }
    Ok(())
}
