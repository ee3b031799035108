//! How the command line picks cases.

use anyhow::{Context, Result};

use super::cases::{Selected, listed};
use super::families::parse;

/// The listed cases whose suite or name starts with a prefix. Any other prefix is taken as a case of its own.
pub fn select(prefixes: &[String]) -> Result<Vec<Selected>> {
    if prefixes.is_empty() {
        return Ok(listed().map(|(_, case)| case).collect());
    }
    let mut selected: Vec<Selected> = Vec::new();
    for prefix in prefixes.iter().map(|prefix| prefix.trim().to_lowercase().replace('×', "x")) {
        // `64x64x64` is a size of its own, and not the start of `64x64x640`.
        let is_whole = parse(&prefix).is_ok();
        let matches = |suite: &str, name: &str| match is_whole {
            true => name == prefix,
            false => suite.starts_with(&prefix) || name.starts_with(&prefix),
        };
        let mut found: Vec<_> = listed().filter(|(suite, case)| matches(suite, &case.name)).map(|row| row.1).collect();
        if found.is_empty() {
            parse(&prefix).with_context(|| format!("no suite or case starts with {prefix:?} (see --list)"))?;
            found.push(Selected { name: prefix, need: None });
        }
        found.retain(|case| !selected.contains(case));
        selected.extend(found);
    }
    Ok(selected)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(prefixes: &[&str]) -> Vec<String> {
        let prefixes: Vec<_> = prefixes.iter().map(|prefix| prefix.to_string()).collect();
        select(&prefixes).unwrap().into_iter().map(|case| case.name).collect()
    }

    #[test]
    fn every_row_is_a_case_that_can_run() {
        let rows = include_str!("cases.tsv").lines().filter(|line| !line.starts_with('#')).count() - 1;
        assert_eq!(names(&[]).iter().filter(|name| parse(name).is_ok()).count(), rows);
        assert!(listed().all(|(_, case)| case.need.is_some()));
    }

    #[test]
    fn prefixes_pick_suites_names_and_new_sizes_once_each() {
        assert_eq!(names(&["core", "launch/warm"]).len(), 5);
        assert_eq!(names(&["gemm/bf16/8192x"]), ["gemm/bf16/8192x8192x8192", "gemm/bf16/8192x3072x768"]);
        assert_eq!(names(&["gemm/bf16/4096x4096x40"]), ["gemm/bf16/4096x4096x40"]);
        assert_eq!(names(&["softmax/bf16-as-sm86/64x64"]), ["softmax/bf16-as-sm86/64x64"]);
        assert!(select(&["gemm/bf16-as-sm61/64x64x64".into()]).is_err());
        assert_eq!(names(&["GEMM/bf16/3000×5120×640"]), ["gemm/bf16/3000x5120x640"]);
    }
}
