//! Fitting the terms to measured times, by a search along one term at a time.

use std::time::Duration;

use warploom::cost::{CostTable, TERM_NAMES, Terms};

use super::{Candidate, CostModel, formula};

/// The candidates of one product that were timed.
type Timed = Vec<(Candidate, Duration)>;

/// Candidates this close in the logarithm of their modelled times count as about equally likely picks, which makes the loss smooth.
const PICK_SOFTNESS: f32 = 0.02;
/// The weight of the times' squared errors beside the picks' losses.
const ERROR_WEIGHT: f32 = 2.0;
/// The same for the error that a product's configs share. It changes no pick, and keeps the terms in nanoseconds.
const OFFSET_WEIGHT: f32 = 0.2;
/// Moving a term by its own size must save this fraction of one product's time, so a few products change little.
const INERTIA: f32 = 0.01;
/// As fractions of a term's size.
const STRIDES: [f32; 6] = [0.64, 0.32, 0.16, 0.08, 0.04, 0.02];
const MAX_SWEEPS: usize = 6;

/// In nanoseconds, as the formula is.
fn log_time(time: Duration) -> f32 {
    (1e9 * time.as_secs_f32()).max(f32::MIN_POSITIVE).ln()
}

fn least(values: impl IntoIterator<Item = f32>) -> f32 {
    values.into_iter().fold(f32::INFINITY, f32::min)
}

/// What the likely picks lose, plus the errors of the times.
fn smooth_loss(terms: &Terms, product: &Timed) -> f32 {
    let logs =
        |(it, time): &(Candidate, Duration)| (formula::time(terms, &it.workload, it.config).ln(), log_time(*time));
    let (modelled, measured): (Vec<_>, Vec<_>) = product.iter().map(logs).unzip();
    let (favourite, best, count) = (least(modelled.clone()), least(measured.clone()), product.len() as f32);
    let odds = Vec::from_iter(modelled.iter().map(|time| ((favourite - time) / PICK_SOFTNESS).exp()));
    let lost =
        odds.iter().zip(&measured).map(|(odds, time)| odds * (time - best)).sum::<f32>() / odds.iter().sum::<f32>();
    let errors = || modelled.iter().zip(&measured).map(|(modelled, measured)| modelled - measured);
    let offset = errors().sum::<f32>() / count;
    lost + OFFSET_WEIGHT * offset.powi(2)
        + ERROR_WEIGHT * errors().map(|error| (error - offset).powi(2)).sum::<f32>() / count
}

impl CostModel {
    /// By the geometric mean over the products, how much longer its favourite takes than the fastest: 0.01 for 1%.
    pub fn loss(&self, products: &[Timed]) -> f32 {
        let lost = |product: &Timed| {
            let (_, time) = product.iter().min_by(|a, b| self.nanoseconds(&a.0).total_cmp(&self.nanoseconds(&b.0)))?;
            Some(log_time(*time) - least(product.iter().map(|it| log_time(it.1))))
        };
        (products.iter().filter_map(lost).sum::<f32>() / products.len().max(1) as f32).exp_m1()
    }

    /// This model, moved towards the times of each product's candidates. A family that has none keeps its terms.
    pub fn fitted(&self, products: &[Timed]) -> Self {
        CostModel(CostTable(std::array::from_fn(|family| {
            let is_own = |product: &&Timed| product.first().is_some_and(|it| it.0.workload.family as usize == family);
            self.fitted_terms(self.0.0[family], &Vec::from_iter(products.iter().filter(is_own)))
        })))
    }

    fn fitted_terms(&self, start: Terms, products: &[&Timed]) -> Terms {
        // A term that is zero takes its size from the other families.
        let largest = |term: usize| self.0.0.iter().map(|terms| terms.values()[term]).fold(f32::MIN_POSITIVE, f32::max);
        let first = start.values();
        let sizes = Vec::from_iter(
            (0..TERM_NAMES.len()).map(|term| if first[term] > 0.0 { first[term] } else { largest(term) }),
        );
        let loss = |terms: &Terms| {
            let moves = terms
                .values()
                .into_iter()
                .zip(first)
                .zip(&sizes)
                .map(|((now, first), size)| (now - first).abs() / size);
            products.iter().map(|product| smooth_loss(terms, product)).sum::<f32>() + INERTIA * moves.sum::<f32>()
        };
        let (mut best, mut least_loss) = (start, loss(&start));
        for stride in STRIDES {
            for _ in 0..MAX_SWEEPS {
                let before = least_loss;
                for (term, sign) in (0..TERM_NAMES.len()).flat_map(|term| [(term, 1.0), (term, -1.0)]) {
                    let mut moved = best;
                    *moved.values_mut()[term] = (best.values()[term] + sign * stride * sizes[term]).max(0.0);
                    let loss = loss(&moved);
                    if loss < least_loss {
                        (best, least_loss) = (moved, loss);
                    }
                }
                if least_loss == before {
                    break;
                }
            }
        }
        best
    }
}
