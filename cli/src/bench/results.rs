//! Measurements, as a table or as lines of JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::cases::Selected;

#[derive(Clone, Default, Serialize)]
pub struct Measurement {
    pub peer: &'static str,
    pub ours_us: f64,
    pub peer_us: f64,
    /// For a sparse product, that of cuBLAS on the same matrix with its zeros.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dense_us: Option<f64>,
    /// The norm of our result's difference from the reference, over the norm of the reference.
    pub error: f64,
    /// The part of the config that the command line fixed, or the one that tuning chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// For the table: a rate, or what the compiler said.
    #[serde(skip)]
    pub remark: String,
}

#[derive(Serialize)]
struct Line<'a> {
    case: &'a str,
    #[serde(flatten)]
    measurement: &'a Measurement,
    device: &'a str,
}

pub struct Printer<'a> {
    device: &'a str,
    json: bool,
}

impl<'a> Printer<'a> {
    pub fn start(device: &'a str, json: bool) -> io::Result<Self> {
        if !json {
            writeln!(io::stdout(), "{device}")?;
            write_row(["case", "ours µs", "peer µs", "speedup", "need", "error", "peer", ""])?;
        }
        Ok(Self { device, json })
    }

    pub fn print(&self, case: &Selected, measurement: &Measurement) -> io::Result<()> {
        if self.json {
            let line = Line { case: &case.name, measurement, device: self.device };
            return writeln!(io::stdout(), "{}", serde_json::to_string(&line)?);
        }
        let Measurement { peer, ours_us, peer_us, dense_us, error, config, remark } = measurement;
        let dense = dense_us.map(|micros| format!("dense cuBLAS {micros:.2} µs"));
        let speedup = peer_us / ours_us;
        let missed = case.need.is_some_and(|need| !need.is_met(*ours_us, *peer_us)).then_some("MISSED");
        let remarks = [missed, Some(remark), dense.as_deref(), config.as_deref()].into_iter().flatten();
        write_row([
            &case.name,
            &format!("{ours_us:.2}"),
            &format!("{peer_us:.2}"),
            &format!("{speedup:.3}"),
            &case.need.map_or("-".to_owned(), |need| need.to_string()),
            &format!("{error:.1e}"),
            peer,
            &remarks.collect::<Vec<_>>().join("  "),
        ])
    }
}

fn write_row([case, ours, theirs, speedup, need, error, peer, remarks]: [&str; 8]) -> io::Result<()> {
    let row = format!("{case:<44}{ours:>11}{theirs:>11}{speedup:>9}{need:>7}{error:>9}  {peer:<16} {remarks}");
    writeln!(io::stdout(), "{}", row.trim_end())
}
