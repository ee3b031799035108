//! A thread whose check has failed writes no more results and comes to an end, and so does its block.

use std::sync::atomic::Ordering::{Acquire, Release};

use warploom::prelude::*;
use warploom::{Call, Kernel, Scope};

/// Launches a kernel that must fail with `cause`.
#[track_caller]
fn fail(device: &Device, call: Call<impl Kernel>, cause: &str) {
    let error = call.launch(device).and_then(|()| device.synchronize()).unwrap_err();
    assert!(matches!(error, warploom::Error::Check(_)) && error.to_string().contains(cause), "{error}");
}

#[test]
fn no_result_follows_a_failed_check() {
    #[kernel]
    fn guarded(y: InOut<u32>, limit: Val<usize>) {
        let thread = threads(4).thread();
        y[(0, thread)] = 1;
        assert!(thread < limit, "too far");
        y[(1, thread)] = 2;
        y.atomic((2, thread)).fetch_add(3);
        assert!(thread < limit, "a later check");
    }

    let device = Device::from_env().unwrap();
    let mut y = device.zeros((3, 4)).unwrap();
    fail(&device, guarded(&mut y, 3), "too far");
    assert_eq!(device.download(&y).unwrap(), [1, 1, 1, 1, 2, 2, 2, 0, 3, 3, 3, 0]);
}

#[test]
fn nor_does_a_tma_store() {
    #[kernel]
    fn guarded(y: Out<u32>, is_fine: Val<bool>) {
        let staged = smem::<u32>(32);
        staged.fill(7u32);
        instr::proxy_fence();
        assert!(is_fine);
        instr::tma_store(&staged, &y.tile(32, 0));
        instr::bulk_commit();
        instr::bulk_wait(0);
    }

    let device = crate::device_as(Arch::Sm90);
    let mut y = device.zeros(32).unwrap();
    fail(&device, guarded(&mut y, false), "is_fine");
    assert_eq!(device.download(&y).unwrap(), [0; 32]);
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
enum Runaway {
    Alone,
    Counted,
    AfterTheCheck,
    BeforeABarrier,
    Nested,
    WithShuffles,
    WithTheBlocksBarrier,
    WithANamedBarrier,
    WithAPipeline,
    ForAFlag,
}

/// Block 0 looks for a 5 that `x` lacks, and block 1 finds one at once. The emulator starts block 1 only when block 0
/// has ended, so its result shows that.
#[kernel]
fn search(x: In<u32>, y: InOut<u32>, kind: Runaway, far: Val<usize>) {
    let (block, number) = (threads(128), grid(2));
    let (thread, wanted) = (block.thread(), (number == 0).select(5, x[0]));
    let mut i = 0usize;
    let search_through = |group: &Group| {
        let found = group.smem::<bool>(1);
        loop {
            if group.thread() == 0 {
                found[0] = x[i] == wanted;
            }
            group.sync();
            let is_found = found[0];
            group.sync();
            if is_found {
                break;
            }
            i += 1;
        }
    };
    match kind {
        Runaway::Alone | Runaway::BeforeABarrier => {
            while x[i] != wanted {
                i += 1;
            }
            if kind == Runaway::BeforeABarrier {
                block.sync();
            }
        }
        Runaway::Counted => {
            for j in 0..far {
                if x[j] == wanted {
                    break;
                }
            }
        }
        Runaway::AfterTheCheck => {
            let step = x[(number == 0).select(9, 0usize)] as usize;
            while i < 3 {
                i += step;
            }
        }
        Runaway::Nested => {
            while x[i] != wanted {
                while x[i] != wanted {
                    i += 1;
                }
            }
            block.sync();
        }
        Runaway::WithShuffles => loop {
            let value = if block.lane() == 0 { x[i] } else { 0 };
            if instr::shuffle(value, 0) == wanted {
                break;
            }
            i += 1;
        },
        Runaway::WithTheBlocksBarrier => search_through(&block),
        Runaway::WithANamedBarrier => search_through(&block.split(64)),
        Runaway::WithAPipeline => {
            let pipeline = Pipeline::new(&block, 2, 32, 96);
            let each_iteration = |body: &dyn Fn()| {
                while x[i] != wanted {
                    body();
                    i += 1;
                }
            };
            block.roles(|roles| {
                roles.role(32, |_| each_iteration(&|| pipeline.produce(|_| {})));
                roles.rest(|_| each_iteration(&|| pipeline.consume(|_| {})));
            });
        }
        Runaway::ForAFlag => {
            let flag = y.atomic(2 + number);
            if thread == 0 {
                assert!(x[0] == wanted, "index out of range for `x`");
                flag.clone().ordered(Release, Scope::Device).store(1u32);
            } else if thread == 32 {
                while flag.clone().ordered(Acquire, Scope::Device).load() == 0 {}
            }
        }
    }
    if thread == 0 {
        y[number] = 1;
    }
}

#[test]
fn no_loop_runs_for_ever() {
    use Runaway::*;
    let from_env = Device::from_env().unwrap();
    let one_block_at_a_time = warploom::emulator::Options::default().with_sm_count(1);
    let device = if from_env.is_emulator() { Device::emulator_with(Arch::Sm90, one_block_at_a_time) } else { from_env };
    let x = device.upload(&[1, 2, 3], 3).unwrap();
    let kinds = [Alone, Counted, AfterTheCheck, BeforeABarrier, Nested, WithShuffles, WithTheBlocksBarrier];
    for kind in kinds.into_iter().chain([WithANamedBarrier, WithAPipeline, ForAFlag]) {
        let mut y = device.zeros(4).unwrap();
        fail(&device, search(&x, &mut y, kind, usize::MAX), "index out of range for `x`");
        assert_eq!(device.download(&y).unwrap()[..2], [0, 1], "{kind:?}");
        search(&x, &mut y, kind, 0).cubin(Arch::Sm90).unwrap();
    }
}

#[test]
fn proven_checks_cost_nothing() {
    #[kernel]
    fn double(y: InOut<u32>) {
        let mut i = 0;
        while i < y.dim(0) {
            y[i] *= 2;
            i += 1;
        }
    }

    let source = double(&mut Buffer::stand_in(8).unwrap()).source(Arch::Sm90).unwrap();
    assert!(!source.contains("failed"), "{source}");
}

#[test]
fn a_loop_does_not_count_to_an_end_that_an_assertion_has_refused() {
    #[kernel(tiles)]
    fn program(x: In<f16>, offsets: In<u32>, y: Out<f32>) {
        let i = grid(1);
        let (start, end) = (offsets[i], offsets[i + 1]);
        assert!(start <= end, "offsets must not decrease");
        let mut acc = zeros::<f32>((64, 64));
        for step in 0..end - start {
            let rows = load(x.tile((64, 64), (0, step as usize)));
            acc += dot(&rows, rows.transposed());
        }
        store(y.tile((64, 64), (0, 0)), acc);
    }

    #[kernel]
    fn explicit(offsets: In<u32>, y: Out<u32>) {
        let (start, end) = (offsets[0], offsets[1]);
        assert!(y.dim(0) > 0 && end - start < 100, "offsets must not decrease");
        let mut hash = 1u32;
        for step in end..start - 6 {
            hash = hash * 31 + step;
        }
        y[0] = hash;
    }

    let device = Device::from_env().unwrap();
    let (x, offsets) = (device.zeros((64, 64)).unwrap(), device.upload(&[5, 3], 2).unwrap());
    fail(&device, program(&x, &offsets, &mut device.zeros((64, 64)).unwrap()), "must not decrease");
    fail(&device, explicit(&offsets, &mut device.zeros(1).unwrap()), "must not decrease");
}
