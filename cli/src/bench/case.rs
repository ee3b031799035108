//! What every case can do.

use anyhow::{Result, bail};
use warploom::Device;

use super::cases::Selected;
use super::results::Measurement;
use crate::choices::Config;
use crate::search::{Ranked, Search};

pub type Print<'a> = dyn FnMut(&Selected, &Measurement) -> Result<()> + 'a;

pub trait Case {
    /// Checks and times the case: once for each of `configs` if it has such a config, and otherwise once.
    fn measure(&self, gpu: &Device, configs: &[Config]) -> Result<Vec<Measurement>>;

    /// Prints the measurements. A case that is a set of others can name each, and print it as it comes.
    fn report(&self, gpu: &Device, case: &Selected, configs: &[Config], print: &mut Print) -> Result<()> {
        self.measure(gpu, configs)?.iter().try_for_each(|measurement| print(case, measurement))
    }

    /// Ranks the candidate configs of the case's kernel.
    fn tune(&self, _: &Device, _: &Search) -> Result<Ranked> {
        bail!("it has no config to tune")
    }
}
