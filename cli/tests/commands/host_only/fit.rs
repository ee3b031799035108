//! `warploom fit`, on a driver that gives every run the same time.

use std::fs;
use std::path::Path;

use super::Driver;
use crate::{error_of, output_of, warploom};

#[test]
fn measuring_and_refitting_give_one_table_that_the_benchmarks_take() {
    let (folder, driver) = (tempfile::tempdir().unwrap(), Driver::whole());
    let run = |line: &str| {
        let mut command = driver.under(warploom(&Vec::from_iter(line.split(' '))), &[("GPUS", "075")]);
        command.current_dir(&folder);
        command
    };
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    output_of(&mut run("fit -o first.tsv --times times.json --kinds f16 --shapes 4"));
    output_of(&mut run("fit -o second.tsv --from times.json"));
    assert_eq!(read("first.tsv"), read("second.tsv"));
    assert!(read("first.tsv").starts_with("# Fitted to 4 products on \"Stand-in\""));
    output_of(&mut run("bench core --list --costs first.tsv"));

    fs::write(folder.path().join("other.json"), read("times.json").replace("stages", "steps")).unwrap();
    for (line, cause) in [
        ("fit -o third.tsv --from other.json", "no timed config is a candidate"),
        ("fit -o third.tsv --from first.tsv", "cannot read \"first.tsv\""),
        ("fit -o third.tsv --device emulator", "timing needs a GPU"),
        ("fit -o times.json --from times.json", "cannot write"),
        ("bench core --list --costs times.json", "no table of costs"),
    ] {
        let error = error_of(&mut run(line));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_shipped_table_picks_well_by_real_times_and_a_fit_mends_a_wrong_one() {
    let folder = tempfile::tempdir().unwrap();
    let read = |path: &str| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
    let mut times: serde_json::Value = serde_json::from_str(&read("measurements/h200.json")).unwrap();
    // All of them would take minutes in a debug build.
    times["products"] = times["products"].as_array().unwrap().iter().step_by(7).cloned().collect();
    fs::write(folder.path().join("times.json"), times.to_string()).unwrap();
    let shipped = read("../ops/src/cost/costs.tsv");
    let wrong = shipped.replace("\nreduction\t", "\nreduction\t9").replace("\nstep\t", "\nstep\t20");
    let losses_from = |table: &str| {
        fs::write(folder.path().join("start.tsv"), table).unwrap();
        let mut fit = warploom(&["fit", "-o", "costs.tsv", "--from", "times.json", "--costs", "start.tsv"]);
        let output = fit.current_dir(&folder).output().unwrap();
        let report = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{report}");
        Vec::from_iter(report.split_whitespace().filter_map(|it| it.strip_suffix('%')?.parse::<f32>().ok()))
    };
    let losses = [losses_from(&shipped), losses_from(&wrong)].concat();
    let [refitted, shipped, mended, wrong] = losses[..] else { panic!("{losses:?}") };
    assert!(refitted.max(shipped) < 3.0 && mended < wrong / 2.0, "{losses:?}");
}
