//! The table as text: a row for each term, and a column for each family.

use std::fmt;
use std::str::FromStr;

use super::{CostTable, Family, TERM_NAMES};

impl Default for CostTable {
    fn default() -> Self {
        include_str!("costs.tsv").parse().expect("the shipped table is whole")
    }
}

impl fmt::Display for CostTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "term\t{}", Family::NAMES.join("\t"))?;
        for (row, name) in TERM_NAMES.iter().enumerate() {
            writeln!(f, "{name}\t{}", self.0.map(|terms| terms.values()[row].to_string()).join("\t"))?;
        }
        Ok(())
    }
}

/// Spaces or tabs part the columns, and `#` starts a comment.
impl FromStr for CostTable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refusal = |cause: String| format!("this is no table of costs: {cause}");
        let lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split('#').next());
        let mut rows = lines.map(|line| Vec::from_iter(line.split_whitespace())).filter(|row| !row.is_empty());
        if rows.next().is_none_or(|head| head[1..] != Family::NAMES) {
            return Err(refusal(format!("its first row must be `term {}`", Family::NAMES.join(" "))));
        }
        let (mut table, mut is_given) = (CostTable(Default::default()), [false; TERM_NAMES.len()]);
        for row in rows {
            let name = row[0];
            let term =
                TERM_NAMES.iter().position(|&it| it == name).ok_or_else(|| refusal(format!("{name:?} is no term")))?;
            if std::mem::replace(&mut is_given[term], true) {
                return Err(refusal(format!("`{name}` is given twice")));
            }
            let cost =
                |text: &&str| text.parse::<f32>().ok().filter(|cost| cost.is_finite() && cost.is_sign_positive());
            let costs = row[1..].iter().map(cost).collect::<Option<Vec<_>>>().filter(|all| all.len() == table.0.len());
            let costs =
                costs.ok_or_else(|| refusal(format!("`{name}` needs a number for each family, and none below 0")))?;
            table.0.iter_mut().zip(costs).for_each(|(terms, cost)| *terms.values_mut()[term] = cost);
        }
        match is_given.iter().position(|is_given| !is_given) {
            Some(term) => Err(refusal(format!("`{}` is missing", TERM_NAMES[term]))),
            None => Ok(table),
        }
    }
}
