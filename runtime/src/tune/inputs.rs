//! The tensors that tuned work reads: whether they can show a mistake, and which of them noise can stand in for.

use std::ops::Range;

use warploom_layout::DType;

use super::probe::{Probe, Sign};
use super::survey::Survey;
use super::uses::Use;
use super::variety::Variety;
use crate::kernel::Access;
use crate::tensor::Origin;
use crate::{Device, Result};

/// Memory that the work reads. Views that overlap are one input, so that noise in its place looks the same through all.
struct Input {
    /// The first view of it.
    tensor: Use,
    addresses: Range<u64>,
    /// The poorest of its views'.
    variety: Variety,
    /// Integers may be indices or lengths, which noise would lead astray. Data that only some candidates read, such as a
    /// packed copy, would no longer match what the others do.
    is_replaceable: bool,
}

impl Input {
    fn is_written(&self) -> bool {
        self.tensor.access != Access::Read
    }

    fn overlaps(&self, origin: Origin, addresses: &Range<u64>) -> bool {
        self.tensor.raw().origin() == origin
            && self.addresses.start < addresses.end
            && addresses.start < self.addresses.end
    }

    fn dtype(&self) -> DType {
        self.tensor.raw().dtype
    }
}

/// Which inputs noise replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    None,
    /// The others may have a structure that the work relies on.
    Dull,
    All,
}

pub(super) struct Inputs(Vec<Input>);

impl Inputs {
    pub fn examine(device: &Device, survey: &Survey) -> Result<Self> {
        let views = survey.distinct_uses();
        let is_result = |view: &Use| views.iter().any(|it| it.access != Access::Read && it.may_overlap(view));
        let mut inputs: Vec<Input> = Vec::new();
        for &view in &views {
            if view.is_dropped() || view.access == Access::Write || (view.access == Access::Read && is_result(view)) {
                continue;
            }
            let variety = view.hold(|tensor| Variety::of(device, tensor))?;
            let mut input = Input { tensor: view.clone(), addresses: view.addresses(), variety, is_replaceable: false };
            let merges =
                |it: &mut Input| view.access == Access::Read && it.overlaps(view.raw().origin(), &view.addresses());
            for earlier in inputs.extract_if(.., merges).collect::<Vec<_>>().into_iter().rev() {
                let (a, b) = (&earlier.addresses, &input.addresses);
                let addresses = a.start.min(b.start)..a.end.max(b.end);
                input = Input { addresses, variety: earlier.variety.min(input.variety), ..earlier };
            }
            inputs.push(input);
        }
        for input in &mut inputs {
            let reads = |it: &Use| it.access != Access::Write && input.overlaps(it.raw().origin(), &it.addresses());
            let is_shared = survey.built().all(|launches| launches.iter().flat_map(|it| &it.tensors).any(reads));
            input.is_replaceable = is_shared && input.dtype().is_float();
        }
        Ok(Inputs(inputs))
    }

    pub fn are_none(&self) -> bool {
        self.0.is_empty()
    }

    fn is_replaced(input: &Input, reach: Reach) -> bool {
        input.is_replaceable && (reach == Reach::All || (reach == Reach::Dull && input.variety != Variety::Varied))
    }

    pub fn count_replaced(&self, reach: Reach) -> usize {
        self.0.iter().filter(|input| Inputs::is_replaced(input, reach)).count()
    }

    /// Why a mistake could hide behind the inputs that stay as they are.
    pub fn doubt(&self, reach: Reach) -> Option<String> {
        let mut kept = self.0.iter().filter(|input| !Inputs::is_replaced(input, reach));
        // A sum that starts from zero is ordinary.
        if let Some(blank) = kept.find(|input| input.variety == Variety::Blank && !input.is_written()) {
            return Some(format!("`{}` holds no finite value but zero", blank.tensor.name));
        }
        let is_dull = |input: &Input| input.variety <= Variety::Constant && !Inputs::is_replaced(input, reach);
        let (mut tensors, is_many) = (self.0.iter(), |input: &&Input| input.tensor.raw().geometry.len() > 1);
        let many = tensors.find(is_many).filter(|_| self.0.iter().filter(is_many).all(is_dull))?;
        Some(format!("all elements of `{}` are equal, as in every other input", many.tensor.name))
    }

    pub fn probe(&self, device: &Device, reach: Reach, sign: Sign) -> Result<Probe> {
        let mut probe = Probe::new(sign);
        for input in self.0.iter().filter(|input| Inputs::is_replaced(input, reach)) {
            match input.is_written() {
                true => probe.overwrite(device, &input.tensor)?,
                false => probe.substitute(device, input.tensor.raw(), input.addresses.clone())?,
            }
        }
        Ok(probe)
    }
}
