//! Timelines of running kernels, and `Device::time`.

use serde_json::Value;
use warploom::prelude::*;
use warploom::profile::{ActivityKind, Profile, Row};
use warploom::{Result, span};

use super::{assert_refused, axpy, counting, device, gpu};

const TILE: usize = 64;
const MARKED_LINE: u32 = line!() + 7;

#[kernel(tiles)]
fn squashed_product(a: In<f16>, b: In<f16>, d: Out<f32>, has_span: bool) {
    let (i, j) = grid((d.dim(0).div_ceil(TILE), d.dim(1).div_ceil(TILE)));
    let mut acc = zeros::<f32>((TILE, TILE));
    for k in 0..a.dim(1).div_ceil(TILE) {
        acc += dot(load(a.tile((TILE, TILE), (i, k))), load(b.tile((TILE, TILE), (k, j))));
    }
    let squashed = {
        let _span = has_span.then(|| span("squash \"it\""));
        (acc * 0.001).tanh().sqrt()
    };
    store(d.tile((TILE, TILE), (i, j)), squashed);
}

/// With 5 steps in each of 2 blocks.
fn profile_of_product(device: &Device) -> Result<Profile> {
    let matrix = |rows, columns| {
        device.upload(&Vec::from_iter((0..rows * columns).map(|at| f16::from_f32((at % 7) as f32))), (rows, columns))
    };
    let (a, b) = (matrix(2 * TILE, 5 * TILE)?, matrix(5 * TILE, TILE)?);
    let (mut plain, mut marked) = (device.zeros((2 * TILE, TILE))?, device.zeros((2 * TILE, TILE))?);
    let profile = squashed_product(&a, &b, &mut marked, true).profile(device)?;
    squashed_product(&a, &b, &mut plain, true).launch(device)?;
    assert_eq!(device.download(&marked)?, device.download(&plain)?);
    Ok(profile)
}

fn count(rows: &[Row], role: &str, kind: ActivityKind) -> f64 {
    rows.iter().filter(|row| row.role == role && row.kind == kind).map(|row| row.count).sum()
}

#[test]
fn a_tile_program_shows_each_role_line_and_span() -> Result<()> {
    let profile = profile_of_product(&crate::device_as(Arch::Sm90))?;
    let rows = profile.kernels()[0].rows();
    assert_eq!(count(&rows, "loader", ActivityKind::Wait("an empty stage")), 5.0, "{profile}");
    assert_eq!(count(&rows, "consumers", ActivityKind::Wait("a full stage")), 5.0, "{profile}");
    assert_eq!(count(&rows, "consumers", ActivityKind::Product), 5.0, "{profile}");
    assert!(count(&rows, "loader", ActivityKind::Load) >= 5.0 && count(&rows, "consumers", ActivityKind::Load) == 0.0);
    assert_eq!(count(&rows, "loader", ActivityKind::Product), 0.0, "{profile}");
    let product = rows.iter().find(|row| row.kind == ActivityKind::Product).unwrap();
    assert_eq!(product.line, format!("{}:{MARKED_LINE}", file!()));
    let spanned = Vec::from_iter(rows.iter().filter(|row| row.span.is_some()).map(|row| (row.kind, &*row.line)));
    assert_eq!(spanned, [(ActivityKind::Compute, &*format!("{}:{}", file!(), MARKED_LINE + 4))], "{profile}");
    for role in rows.chunk_by(|a, b| a.role == b.role) {
        assert!((role.iter().map(|row| row.share).sum::<f64>() - 1.0).abs() < 1e-9, "{profile}");
    }
    Ok(())
}

#[test]
fn every_target_records_its_products_and_spans() -> Result<()> {
    for &arch in Arch::ALL {
        let profile = profile_of_product(&crate::device_as(arch))?;
        let products = profile.kernels()[0].rows().into_iter().filter(|row| row.kind == ActivityKind::Product);
        assert!(profile.kernels()[0].rows().iter().any(|row| row.span.is_some()), "{arch}: {profile}");
        assert!(products.map(|row| row.count).sum::<f64>() >= 5.0, "{arch}: {profile}");
    }
    Ok(())
}

#[test]
fn a_trace_is_json_whose_slices_follow_each_other() -> Result<()> {
    let (profile, mut text) = (profile_of_product(&device())?, Vec::new());
    profile.write_trace(&mut text).unwrap();
    let trace: Value = serde_json::from_slice(&text).unwrap();
    let of = |category: &'static str| {
        trace["traceEvents"].as_array().unwrap().iter().filter(move |it| it["cat"] == category)
    };
    assert!(of("span").count() >= 2 && of("span").all(|span| span["name"] == "squash \"it\""));
    let (slices, number) =
        (Vec::from_iter(of("activity")), |slice: &Value, field: &str| slice[field].as_f64().unwrap());
    let duration = 1e6 * profile.kernels()[0].duration().as_secs_f64();
    assert!(slices.len() > 20 && slices.iter().all(|it| number(it, "ts") < duration + 2.0));
    for pair in slices.windows(2).filter(|pair| pair[0]["tid"] == pair[1]["tid"]) {
        assert!((number(pair[0], "ts") + number(pair[0], "dur") - number(pair[1], "ts")).abs() < 1e-6, "{pair:?}");
    }
    Ok(())
}

#[test]
fn a_span_changes_no_code_and_marks_cost_no_spill_or_overlap() -> Result<()> {
    let (a, mut d, mut timeline) =
        (Buffer::stand_in((256, 256))?, Buffer::stand_in((256, 256))?, Buffer::stand_in((8, 128))?);
    let plain = squashed_product(&a, &a, &mut d, false).source(Arch::Sm90)?;
    let call = squashed_product(&a, &a, &mut d, true);
    assert_eq!(call.source(Arch::Sm90)?, plain);
    let marked = call.with_timeline(&mut timeline);
    let report = marked.report(Arch::Sm90)?;
    assert!(
        marked.source(Arch::Sm90)?.contains("%clock") && !report.spills() && report.warnings.is_empty(),
        "{report}"
    );
    Ok(())
}

#[kernel]
fn meet(iterations: Val<usize>, met: Out<usize>) {
    let block = threads(64);
    if block.thread() >= 32 {
        return;
    }
    for iteration in 0..iterations {
        met[block.thread()] = iteration;
        instr::fence(std::sync::atomic::Ordering::SeqCst, warploom::Scope::Block);
    }
}

#[test]
fn work_runs_once_and_a_full_timeline_says_so() -> Result<()> {
    let device = device();
    let (x, mut y, mut met) = (device.upload(&counting(100), 100)?, device.zeros(100)?, device.zeros(32)?);
    let profile = device.profile(|| {
        device.autotune("axpy", (), [32, 64], |device, threads| axpy(2.0, &x, &mut y, threads).launch(device))?;
        axpy(2.0, &x.narrow(0, 0, 0)?, &mut y.view_mut().narrow(0, 0, 0)?, 32).launch(&device)?;
        meet(3, &mut met).launch(&device)?;
        meet(40_000, &mut met).launch(&device)
    })?;
    assert_eq!(device.download(&y)?, Vec::from_iter(counting(100).iter().map(|x| 2.0 * x)));
    let [_, empty, short, long] = profile.kernels() else { panic!("{profile}") };
    assert_eq!((empty.name(), empty.rows()), ("axpy", Vec::new()));
    assert_eq!(count(&short.rows(), "all warps", ActivityKind::Store), 3.0, "{short}");
    assert_eq!([short, long].map(|it| it.to_string().contains("timeline was full")), [false, true]);
    Ok(())
}

#[test]
fn a_profile_refuses_what_it_cannot_wait_for_and_ends_with_its_work() -> Result<()> {
    let device = device();
    let (x, mut y) = (device.zeros(4)?, device.zeros(5)?);
    assert_refused(axpy(1.0, &x, &mut y, 32).profile(&device), "equally long");
    assert_refused(device.profile(|| device.profile(|| Ok(())).map(drop)), "inside another");
    assert_refused(device.capture(|| device.profile(|| Ok(())).map(drop)), "captur");
    let graph = device.capture(|| Ok(()))?;
    assert_refused(device.profile(|| graph.replay()), "no marks");
    assert_eq!(device.profile(|| Ok(()))?.kernels().len(), 0);
    assert_refused(Device::emulator(Arch::Sm90).time(|| Ok(())), "needs a GPU");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn timed_alone_work_grows_and_agrees_with_a_profile() -> Result<()> {
    let device = gpu();
    let (x, mut y) = (device.zeros(1 << 26)?, device.zeros(1 << 26)?);
    let mut time = |len| {
        let (x, mut y) = (x.narrow(0, 0, len)?, y.view_mut().narrow(0, 0, len)?);
        device.time(|| axpy(1.0, &x, &mut y, 256).launch(&device)).map(|time| time.as_secs_f64())
    };
    // The short one would fit in L2.
    let (short, long) = (time(1 << 21)?, time(1 << 26)?);
    assert!((16.0..40.0).contains(&(long / short)), "{short} and {long}");
    let mut met = device.zeros(32)?;
    let timed = device.time(|| meet(5000, &mut met).launch(&device))?;
    let profiled = meet(5000, &mut met).profile(&device)?.kernels()[0].duration();
    assert!(timed / 2 < profiled && profiled < 10 * timed, "{timed:?} and {profiled:?}");
    Ok(())
}
