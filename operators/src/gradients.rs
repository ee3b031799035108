//! How a backward operator is wired to its forward one: by names, with `d_x` for the gradient of `x`, and
//! `d_x_and_y` for one that two inputs share.

use crate::error::{Error, Result};
use crate::signature::{Kind, Operator};

/// Where an argument of the backward operator comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Argument(usize),
    Result(usize),
    /// That of a result.
    Gradient(usize),
}

pub struct Gradients {
    pub backward: &'static Operator,
    pub sources: Vec<Source>,
    /// For each argument of the forward operator, the result of the backward one that is its gradient.
    pub of_arguments: Vec<Option<usize>>,
}

impl Operator {
    pub fn gradients(&self) -> Result<Option<Gradients>> {
        let Some(backward) = self.backward else { return Ok(None) };
        let misfit = |cause: String| Error::Type(format!("`{}` cannot be its backward pass: {cause}", backward.name));
        let argument = |name: &str| self.arguments.iter().position(|it| it.name == name);
        let result = |name: &str| self.results.iter().position(|it| it.name == name);

        let mut sources = Vec::new();
        for parameter in backward.arguments {
            let name = parameter.name;
            if parameter.is_mutated() {
                return Err(misfit(format!("it changes `{name}`, which needs `#[like(..)]` to be a result")));
            }
            let gradient = || name.strip_prefix("d_").and_then(result).map(Source::Gradient);
            let source = argument(name).map(Source::Argument).or(result(name).map(Source::Result)).or_else(gradient);
            let unknown = || misfit(format!("`{name}` is no argument or result, and not `d_` and a result's name"));
            sources.push(source.ok_or_else(unknown)?);
        }
        if !sources.iter().any(|source| matches!(source, Source::Gradient(_))) {
            return Err(misfit("it takes the gradient of no result, as `d_` and that result's name".into()));
        }

        let mut of_arguments = vec![None; self.arguments.len()];
        for (position, gradient) in backward.results.iter().enumerate() {
            let is_tensor = |&at: &usize| matches!(self.arguments[at].kind, Kind::Tensor { .. });
            let names = gradient.name.strip_prefix("d_").unwrap_or_default();
            let unknown = || misfit(format!("its result `{}` is not `d_` and an input's name", gradient.name));
            let inputs = if argument(names).is_some() { vec![names] } else { names.split("_and_").collect() };
            for input in inputs {
                of_arguments[argument(input).filter(is_tensor).ok_or_else(unknown)?] = Some(position);
            }
        }
        Ok(Some(Gradients { backward, sources, of_arguments }))
    }
}
