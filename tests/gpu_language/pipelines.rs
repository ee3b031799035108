//! Releasing a stage is safe whatever read it.

use warploom::group::Relay;
use warploom::prelude::*;

use crate::device_with;

const WORDS: usize = 1024;
const READS: usize = 8;

/// Every word of step `k` is `k`. The reads queue behind scattered stores and conflict in one bank, and their values
/// are not used until the next step, so they are still in flight at the release.
#[kernel]
fn count_stale_reads(x: In<u32>, noise: Out<u32>, stale: InOut<u32>, readers: usize, is_relayed: bool) {
    let (number, block) = (grid(noise.dim(0)), threads(64 + readers));
    let pipeline = Pipeline::new(&block, 2, 1, if is_relayed { 32 } else { readers });
    let relay = is_relayed.then(|| Relay::new(&block, 2, readers));
    let stages = smem::<u32>(Layout::col_major((WORDS, 2)));
    block.roles(|roles| {
        roles.role(32, |producer| {
            if producer.elect() {
                for step in 0..x.dim(0) {
                    pipeline.produce(|stage| stage.load(&x.slice((step, ..)).tile(WORDS, 0), &stages));
                }
            }
        });
        roles.role(32, |_| {
            for _ in 0..x.dim(0) {
                relay.iter().for_each(|relay| relay.pass_on(&pipeline));
            }
        });
        roles.rest(|group| {
            let (last, thread) = (Fragment::filled(READS, u32::MAX), group.thread());
            let mut count = 0u32;
            for step in 0..x.dim(0) {
                let stage = pipeline.wait();
                count += last.map(|word| (word + 1 != step as u32) as u32).reduce_all(|a, b| a + b);
                for n in 0..READS {
                    noise[(number, (thread * READS + n) * 33)] = step as u32;
                    last[n] = stage.of(&stages)[(thread * 32 + n * 5) % WORDS];
                }
                relay.as_ref().map_or_else(|| pipeline.release(), |relay| relay.release(stage));
            }
            stale.atomic(0).fetch_add(count);
        });
    });
}

#[test]
fn tma_waits_for_the_ordinary_reads_of_a_released_stage() {
    let device = device_with(Feature::Tma);
    let (steps, blocks) = if device.is_emulator() { (5, 1) } else { (400, 4 * device.sm_count()) };
    let x = device.upload(&Vec::from_iter((0..steps * WORDS).map(|at| (at / WORDS) as u32)), (steps, WORDS)).unwrap();
    for (readers, is_relayed) in [(128, false), (960, false), (128, true), (960, true)] {
        let (mut noise, mut stale) = (device.zeros((blocks, readers * READS * 33)).unwrap(), device.zeros(1).unwrap());
        count_stale_reads(&x, &mut noise, &mut stale, readers, is_relayed).launch(&device).unwrap();
        assert_eq!(device.download(&stale).unwrap(), [0], "{readers} readers, relayed: {is_relayed}");
    }
}

#[test]
fn a_stage_that_only_wgmma_reads_costs_no_fence() {
    #[kernel]
    fn square(a: In<f16>, d: Out<f32>, also_loads: bool) {
        let block = threads(128);
        let (pipeline, stages) = (Pipeline::new(&block, 1, 1, 128), operand_stages(&a, (64, 64), 1));
        let (sums, unrelated) = (block.accumulator((64, 64)), smem::<f32>(128));
        unrelated[block.thread()] = 1.0;
        if block.elect() {
            pipeline.produce(|stage| stage.load(&a.tile((64, 64), (0, 0)), &stages));
        }
        pipeline.consume(|stage| {
            block.start_gemm(&sums, &stage.of(&stages), &stage.of(&stages), true);
            block.wait_gemm(0);
            sums *= if also_loads { stage.of(&stages)[0] as f32 } else { unrelated[block.thread()] };
        });
        sums.store(&d.tile((64, 64), (0, 0)));
    }

    let (a, mut d) = (Buffer::stand_in((64, 64)).unwrap(), Buffer::stand_in((64, 64)).unwrap());
    for also_loads in [false, true] {
        assert_eq!(square(&a, &mut d, also_loads).source(Arch::Sm90).unwrap().contains("fence.proxy"), also_loads);
    }
}

#[test]
fn tma_loads_need_no_call_and_keep_setmaxnreg_on_any_target() {
    #[kernel]
    fn relay(x: In<u32>, y: Out<u32>) {
        let block = threads(256);
        let pipeline = Pipeline::new(&block, 2, 1, 128);
        let stages = smem::<u32>(Layout::row_major((2, 4, 32))).permuted(&[1, 2, 0]);
        block.roles(|roles| {
            roles.role_with_registers(128, 40, |producer| {
                if producer.elect() {
                    pipeline.produce(|stage| stage.load(&x.tile((4, 32), (0, 0)), &stages));
                }
            });
            roles.rest(|group| pipeline.consume(|stage| group.copy(&stage.of(&stages), &y.tile((4, 32), (0, 0)))));
        });
    }

    let (x, mut y) = (Buffer::stand_in((4, 32)).unwrap(), Buffer::stand_in((4, 32)).unwrap());
    for arch in [Arch::Sm90, Arch::Sm100, Arch::Sm120] {
        let kernel = relay(&x, &mut y).specialize(arch).unwrap();
        let (source, report) = (kernel.source(), kernel.report().unwrap());
        assert!(source.contains("cp.async.bulk.tensor") && source.contains("setmaxnreg"), "{source}");
        assert!(report.calls.is_empty() && report.warnings.is_empty(), "{arch}: {report}");
    }
}
