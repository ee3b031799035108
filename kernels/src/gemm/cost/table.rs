//! A cost model as text: a row for each term, and a column for each family.

use std::fmt;
use std::str::FromStr;

use warploom::{Error, Result};

use super::CostModel;
use super::terms::NAMES;
use super::workload::Family;

impl Default for CostModel {
    fn default() -> Self {
        include_str!("costs.tsv").parse().expect("the shipped table is whole")
    }
}

impl fmt::Display for CostModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "term\t{}", Family::NAMES.join("\t"))?;
        for (row, name) in NAMES.iter().enumerate() {
            writeln!(f, "{name}\t{}", self.0.map(|terms| terms.values()[row].to_string()).join("\t"))?;
        }
        Ok(())
    }
}

/// Spaces or tabs part the columns, and `#` starts a comment.
impl FromStr for CostModel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal = |cause: String| Error::argument(format!("this is no table of costs: {cause}"));
        let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
        let mut rows = lines.map(|line| Vec::from_iter(line.split_whitespace())).filter(|row| !row.is_empty());
        if rows.next().is_none_or(|head| head[1..] != Family::NAMES) {
            return Err(refusal(format!("its first row must be `term {}`", Family::NAMES.join(" "))));
        }
        let (mut model, mut is_given) = (CostModel(Default::default()), [false; NAMES.len()]);
        for row in rows {
            let name = row[0];
            let term =
                NAMES.iter().position(|&it| it == name).ok_or_else(|| refusal(format!("{name:?} is no term")))?;
            if std::mem::replace(&mut is_given[term], true) {
                return Err(refusal(format!("`{name}` is given twice")));
            }
            let cost =
                |text: &&str| text.parse::<f32>().ok().filter(|cost| cost.is_finite() && cost.is_sign_positive());
            let costs = row[1..].iter().map(cost).collect::<Option<Vec<_>>>().filter(|all| all.len() == model.0.len());
            let costs =
                costs.ok_or_else(|| refusal(format!("`{name}` needs a number for each family, and none below 0")))?;
            model.0.iter_mut().zip(costs).for_each(|(terms, cost)| *terms.values_mut()[term] = cost);
        }
        match is_given.iter().position(|is_given| !is_given) {
            Some(term) => Err(refusal(format!("`{}` is missing", NAMES[term]))),
            None => Ok(model),
        }
    }
}
