//! The cost model's table, and fitting it.

use std::time::Duration;

use warploom::Result;
use warploom::emulator::Options;
use warploom::prelude::*;
use warploom_kernels::Gemm;
use warploom_kernels::cost::{Candidate, CostModel};

/// The shipped table, with other values for some terms of wgmma.
fn changed(terms: &[(&str, &str)]) -> String {
    let row = |line: &str| {
        let mut cells = Vec::from_iter(line.split('\t'));
        cells[1] = terms.iter().find(|term| term.0 == cells[0]).map_or(cells[1], |term| term.1);
        cells.join("\t") + "\n"
    };
    CostModel::default().to_string().lines().map(row).collect()
}

#[test]
fn a_fit_learns_another_card_and_leaves_the_other_families_alone() -> Result<()> {
    let card = &Device::emulator_with(Arch::Sm90, Options::default().with_sm_count(132));
    let truth: CostModel =
        changed(&[("reduction", "6000"), ("cluster_start", "2000"), ("step", "100"), ("late_start", "2500")])
            .parse()?;
    let numbers = &mut fastrand::Rng::with_seed(1);
    let timed = |_| {
        let [m, n, k] = [(); 3].map(|()| 8 * (2f64.powf(4.0 + 5.0 * numbers.f64()) as usize));
        let (a, b) = (Buffer::<f16>::stand_in((m, k))?, Buffer::<f16>::stand_in((n, k))?);
        let ranked = Gemm::new(&a, &b.transposed(), &mut *Buffer::<f16>::stand_in((m, n))?).all_candidates(card)?;
        let time = |it: &Candidate| (*it, Duration::from_nanos(truth.nanoseconds(it) as u64));
        Ok(ranked.iter().step_by(12).take(10).map(time).collect())
    };
    let products = (0..40).map(timed).collect::<Result<Vec<Vec<_>>>>()?;
    let ((seen, unseen), shipped) = (products.split_at(20), CostModel::default());
    let fitted = shipped.fitted(seen);
    let [before, after, least] = [&shipped, &fitted, &truth].map(|model| model.loss(unseen));
    assert!(before > 0.05 && after < before / 4.0 && least == 0.0, "{before} {after} {least}");

    let others = |model: &CostModel| {
        Vec::from_iter(model.to_string().lines().map(|row| row.splitn(3, '\t').last().map(str::to_owned)))
    };
    assert_eq!(others(&fitted), others(&shipped));
    assert_eq!(fitted.to_string().parse::<CostModel>()?, fitted);
    assert!(fitted.install().unwrap_err().to_string().contains("before any GEMM"));
    Ok(())
}

#[test]
fn a_table_may_be_retyped_and_a_faulty_one_says_why() {
    let clean = CostModel::default().to_string();
    let retyped = format!("\u{feff}# mine\n\n{}", clean.replace('\t', "  ").replace('\n', " # note\r\n"));
    assert_eq!(retyped.parse::<CostModel>().unwrap(), CostModel::default());
    for (text, cause) in [
        (String::new(), "its first row"),
        (clean.replace("fma", "dsp"), "its first row"),
        (clean.replace("latency", "latencies"), "\"latencies\" is no term"),
        (clean.replace("latency", "#"), "`latency` is missing"),
        (clean.replace("latency", "step"), "`step` is given twice"),
        (changed(&[("tile", "-1")]), "`tile` needs a number"),
        (changed(&[("tile", "NaN")]), "`tile` needs a number"),
        (changed(&[("tile", "")]), "`tile` needs a number"),
    ] {
        let refusal = text.parse::<CostModel>().unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
