//! What only a GPU shows of tuning: times, and the records that keep them.

use std::process::Command;
use std::time::{Duration, Instant};

use warploom::Result;
use warploom::prelude::*;
use warploom::tune::Options;

use super::gpu;

/// Gives 1 whatever the number of steps.
#[kernel]
fn converge(y: Out<f32>, one: Val<f32>, steps: usize, unused_edit: bool) {
    let mut sum = one;
    for _ in rolled(0..steps) {
        sum = sum.mul_add(0.5, one * 0.5);
    }
    y[0] = if unused_edit { sum * one } else { sum };
}

#[test]
#[ignore = "needs a GPU"]
fn the_fastest_wins_and_a_record_serves_until_the_kernel_changes() -> Result<()> {
    let records = tempfile::tempdir().unwrap();
    let device = gpu().with_tuning(Options::default().with_records_in(records.path()));
    let mut y = device.zeros(1)?;
    let mut rank = |is_edited| {
        let work = |device: &Device, steps| converge(&mut y, 1.0, steps, is_edited).launch(device);
        device.tuner("converge").rank((), [200_000, 1000, 100_000], work)
    };
    let first = rank(false)?;
    assert_eq!((*first.winner(), first.is_recalled()), (1000, false), "{first}");
    let second = rank(false)?;
    assert_eq!((second.entries(), second.is_recalled()), (first.entries(), true));
    assert!(!rank(true)?.is_recalled());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn timed_alone_a_slow_host_is_no_part_of_a_candidates_time() -> Result<()> {
    const HOST: Duration = Duration::from_micros(20);
    let records = tempfile::tempdir().unwrap();
    let device = gpu().with_tuning(Options::default().with_records_in(records.path()));
    let mut y = device.zeros(1)?;
    let ranking = device.tuner("slow host").rank((), [200, 190, 1], |device, steps| {
        let start = Instant::now();
        while start.elapsed() < HOST {}
        converge(&mut y, 1.0, steps, false).launch(device)
    })?;
    let (winner, outcome) = &ranking.entries()[0];
    assert!(*winner == 1 && outcome.micros().is_some_and(|micros| micros < 5.0), "{ranking}");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_second_process_compiles_and_times_nothing() -> Result<()> {
    const CHILD: &str = "WARPLOOM_TEST_CHILD";
    if std::env::var_os(CHILD).is_some() {
        let (device, mut runs) = (gpu(), 0);
        let mut y = device.zeros(1)?;
        device.autotune("processes", (), [5000, 50], |device, steps| {
            runs += 1;
            converge(&mut y, 1.0, steps, false).launch(device)
        })?;
        assert_eq!(device.download(&y)?, [1.0]);
        println!("{} compiles, {runs} runs", warploom::cache::counts().compiles);
        return Ok(());
    }
    let (cache, this_test) = (tempfile::tempdir().unwrap(), std::thread::current().name().unwrap().to_owned());
    let child = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([&this_test, "--exact", "--ignored", "--nocapture"]).env(CHILD, "1");
        let output =
            command.env("WARPLOOM_CACHE_DIR", cache.path()).env_remove("WARPLOOM_TUNING_DIR").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    // The candidates, and the kernel that empties the cache.
    assert!(child().contains("3 compiles"));
    // One dry run of each candidate, which launches nothing, and then the winner.
    assert!(child().contains("0 compiles, 3 runs"));
    Ok(())
}
