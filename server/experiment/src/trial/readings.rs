//! Decides whether two runs computed the same.
//!
//! A run's [`Results`] are readings of its first steps. A candidate may differ from the baseline by
//! the rounding of the run's dtype, plus a multiple of what the baseline's own runs differ by.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;

/// How many times the baseline's own spread a candidate may differ by.
const SPREAD_FACTOR: f64 = 4.0;
/// Gradients, outputs and updates are read up to this step. Losses are read for longer.
const LAST_CHECKED_STEP: u32 = 3;
/// A reading that is smaller than this share of the usual one is mostly rounding error. Its
/// difference is therefore taken relative to this share, and not to its own size.
const MIN_RELATIVE_SIZE: f64 = 0.1;
/// Two runs of a repeatable script differ by at most this in their first step, or by their rounding.
const MAX_FIRST_STEP_SPREAD: f64 = 1e-3;
/// Two runs of a repeatable script differ by at most this in their other checked steps.
const MAX_LATER_SPREAD: f64 = 0.3;
/// How far a fix that is meant to change results may move a loss or an output.
const MAX_INTENDED_CHANGE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Quantity {
    Loss,
    /// What the model returns, in a script that does not train.
    Output,
    Gradient,
    /// How the optimized weights changed over two steps.
    Update,
    /// How the other weights and the buffers changed, such as an average of the model.
    State,
}

/// The coarsest arithmetic of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Precision {
    #[default]
    Float32,
    Float16,
    BFloat16,
}

/// One tensor, as `hotfuse_trial/sketches.py` reduces it.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Reading {
    step: u32,
    kind: Quantity,
    name: String,
    values: Vec<f64>,
    /// How many elements are infinite, or not a number.
    n_extreme: u64,
    /// For a change of weights, the norm of the weights themselves.
    #[serde(default)]
    size: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Results {
    pub(super) precision: Precision,
    pub(super) readings: Vec<Reading>,
}

/// The first place where two runs differ by more than they may.
#[derive(Clone, Debug, PartialEq)]
pub struct Disagreement {
    pub step: u32,
    pub quantity: Quantity,
    /// The parameter's or the output's name. Empty where there is only one.
    pub name: String,
    /// The relative difference. It is infinite if the tensors cannot even be compared.
    pub difference: f64,
    pub allowed: f64,
}

/// Why a baseline cannot show whether a fix keeps the results.
#[derive(Clone, Debug, PartialEq)]
pub enum Unusable {
    NoResults,
    LossNotFinite,
    NotRepeatable(Disagreement),
}

/// The readings that are compared together: those of one quantity in one step.
type Group = (u32, Quantity);

struct Difference<'a> {
    name: &'a str,
    relative: f64,
}

/// The baseline's results, and how much its own runs differ.
pub struct Reference {
    results: Results,
    spreads: BTreeMap<Group, f64>,
}

impl Reference {
    /// Takes two runs of the unchanged script.
    pub fn new(first: Results, second: &Results) -> Result<Self, Unusable> {
        let is_result = |reading: &&Reading| reading.kind < Quantity::Update;
        if !first.readings.iter().any(|reading| is_result(&reading)) {
            return Err(Unusable::NoResults);
        }
        let losses = first.of_kind(Quantity::Loss).collect_vec();
        if !losses.is_empty() && losses.iter().all(|loss| loss.n_extreme > 0) {
            return Err(Unusable::LossNotFinite);
        }
        let mut reference = Self {
            results: first,
            spreads: BTreeMap::new(),
        };
        let max_spread = |group @ (step, _): Group| match step {
            1 => reference.rounding(group).max(MAX_FIRST_STEP_SPREAD),
            2..=LAST_CHECKED_STEP => reference.rounding(group).max(MAX_LATER_SPREAD),
            _ => f64::MAX,
        };
        if let Some(disagreement) = reference.first_disagreement(second, max_spread) {
            return Err(Unusable::NotRepeatable(disagreement));
        }
        reference.widen(second);
        Ok(reference)
    }

    /// Takes in one more run that counts as computing the same.
    pub fn widen(&mut self, other: &Results) {
        for (group, difference) in differences(&self.results, other) {
            if difference.relative.is_finite() {
                let spread = self.spreads.entry(group).or_default();
                *spread = spread.max(difference.relative);
            }
        }
    }

    pub fn disagreement(&self, candidate: &Results) -> Option<Disagreement> {
        self.first_disagreement(candidate, |group| self.allowed(group))
    }

    /// Like [`Self::disagreement`], for a fix that is meant to change results a little.
    pub fn gross_disagreement(&self, candidate: &Results) -> Option<Disagreement> {
        self.first_disagreement(candidate, |group @ (_, quantity)| match quantity {
            Quantity::Loss | Quantity::Output => self.allowed(group).max(MAX_INTENDED_CHANGE),
            Quantity::Gradient | Quantity::Update | Quantity::State => f64::MAX,
        })
    }

    fn first_disagreement(
        &self,
        other: &Results,
        allowed: impl Fn(Group) -> f64,
    ) -> Option<Disagreement> {
        let (group, difference) = differences(&self.results, other)
            .into_iter()
            .find(|(group, difference)| difference.relative > allowed(*group))?;
        Some(Disagreement {
            step: group.0,
            quantity: group.1,
            name: difference.name.to_owned(),
            difference: difference.relative,
            allowed: allowed(group),
        })
    }

    fn allowed(&self, group: Group) -> f64 {
        self.rounding(group) + SPREAD_FACTOR * self.spreads.get(&group).unwrap_or(&0.0)
    }

    /// The relative difference that another order of the same arithmetic can cause.
    fn rounding(&self, (step, quantity): Group) -> f64 {
        let precision = self.results.precision;
        let [float32, float16, bfloat16] = match quantity {
            Quantity::Loss => [1e-5, 2e-3, 1e-2],
            Quantity::Output => [1e-4, 1e-2, 4e-2],
            Quantity::Gradient => [2e-4, 2e-2, 8e-2],
            Quantity::Update | Quantity::State => [2e-2, 0.3, 0.5],
        };
        let (at_first, growth): (f64, f64) = match precision {
            Precision::Float32 => (float32, 10.0),
            Precision::Float16 => (float16, 2.0),
            Precision::BFloat16 => (bfloat16, 2.0),
        };
        // Training carries the errors of one step into the next.
        match (quantity, step) {
            (Quantity::Loss | Quantity::Gradient, 2..=LAST_CHECKED_STEP) => at_first * growth,
            (Quantity::Loss, 2..) => at_first * growth * growth,
            _ => at_first,
        }
    }
}

impl Results {
    fn of_kind(&self, kind: Quantity) -> impl Iterator<Item = &Reading> {
        self.readings
            .iter()
            .filter(move |reading| reading.kind == kind)
    }

    fn groups(&self) -> BTreeMap<Group, Vec<&Reading>> {
        let by_group = |reading: &&Reading| (reading.step, reading.kind);
        let groups = self.readings.iter().into_group_map_by(by_group);
        groups.into_iter().collect()
    }

    /// The median size of the readings of one kind that are not zero.
    fn usual_size(&self, kind: Quantity) -> f64 {
        let sizes = self
            .of_kind(kind)
            .map(|reading| root_mean_square(&reading.values))
            .filter(|&size| size > 0.0)
            .sorted_by(f64::total_cmp)
            .collect_vec();
        sizes.get(sizes.len() / 2).copied().unwrap_or_default()
    }
}

/// The largest difference in each group of the baseline, in the order of the steps.
fn differences<'a>(baseline: &'a Results, other: &Results) -> Vec<(Group, Difference<'a>)> {
    let other_groups = other.groups();
    let mut found = Vec::new();
    for (group @ (step, quantity), old) in baseline.groups() {
        let new = other_groups.get(&group).map_or(&[][..], Vec::as_slice);
        let difference = match quantity {
            // The baseline may have run on into an unfinished step.
            Quantity::Loss if step > LAST_CHECKED_STEP && new.len() != old.len() => continue,
            Quantity::Loss | Quantity::Output | Quantity::Gradient => {
                largest_difference(&old, new, MIN_RELATIVE_SIZE * baseline.usual_size(quantity))
            }
            Quantity::Update | Quantity::State => overall_difference(&old, new),
        };
        found.push((group, difference));
    }
    found
}

/// Compares the readings one by one, in their order.
fn largest_difference<'a>(old: &[&'a Reading], new: &[&Reading], min_size: f64) -> Difference<'a> {
    let mut largest = Difference {
        name: "",
        relative: 0.0,
    };
    if old.len() != new.len() {
        largest.relative = f64::INFINITY;
        return largest;
    }
    for (old, new) in old.iter().zip(new) {
        let distance = match old.minus(new) {
            Some(change) => root_mean_square(&change),
            None => f64::INFINITY,
        };
        let relative = distance / root_mean_square(&old.values).max(min_size);
        // The quotient is not a number if both readings are zero, and then compares as false.
        if relative > largest.relative {
            largest = Difference {
                name: &old.name,
                relative,
            };
        }
    }
    largest
}

/// Compares the changes of all weights as one vector. One weight alone says little, because Adam
/// makes a full step out of a gradient that is only rounding error.
fn overall_difference<'a>(old: &[&'a Reading], new: &[&Reading]) -> Difference<'a> {
    let mut new_by_name = new.iter().rev().into_group_map_by(|reading| &reading.name);
    let mut squared_distance = 0.0;
    let mut squared_change = 0.0;
    let mut squared_size = 0.0;
    for old in old {
        // A fix may add or remove a buffer. Each rank has a reading of the same name.
        let Some(new) = new_by_name.get_mut(&old.name).and_then(Vec::pop) else {
            continue;
        };
        let distance = old
            .minus(new)
            .map_or(f64::INFINITY, |change| sum_of_squares(&change));
        let change = sum_of_squares(&old.values);
        squared_distance += distance;
        squared_change += change;
        if distance + change > 0.0 {
            squared_size += old.size * old.size;
        }
    }
    let rounding = 2.0 * f64::from(f32::EPSILON) * squared_size.sqrt();
    let excess = squared_distance.sqrt() - rounding;
    Difference {
        name: "",
        relative: if excess > 0.0 {
            excess / squared_change.sqrt()
        } else {
            0.0
        },
    }
}

impl Reading {
    /// Returns `None` if the tensors differ in kind. A missing gradient counts as zeros.
    fn minus(&self, other: &Self) -> Option<Vec<f64>> {
        let lengths = [self.values.len(), other.values.len()];
        let is_comparable = lengths[0] == lengths[1] || lengths.contains(&0);
        if !is_comparable || self.n_extreme != other.n_extreme {
            return None;
        }
        let pairs = self.values.iter().zip_longest(&other.values);
        let pairs = pairs.map(|pair| pair.or(&0.0, &0.0));
        Some(pairs.map(|(own, other)| own - other).collect())
    }
}

fn sum_of_squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

fn root_mean_square(values: &[f64]) -> f64 {
    (sum_of_squares(values) / values.len().max(1) as f64).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A first step with a loss, a gradient, and a gradient that is only rounding error.
    fn run(loss: f64, gradient: &[f64], noise: f64) -> Results {
        let reading = |kind, name: &str, values: &[f64]| Reading {
            step: 1,
            kind,
            name: name.to_owned(),
            values: values.to_vec(),
            n_extreme: 0,
            size: 0.0,
        };
        Results {
            precision: Precision::Float32,
            readings: vec![
                reading(Quantity::Loss, "", &[loss]),
                reading(Quantity::Gradient, "weight", gradient),
                reading(Quantity::Gradient, "key_bias", &[noise]),
            ],
        }
    }

    fn baseline() -> Results {
        run(2.0, &[1.0, -1.0], 1e-9)
    }

    fn reference() -> Reference {
        Reference::new(baseline(), &baseline()).unwrap()
    }

    #[test]
    fn rounding_is_no_disagreement() {
        let rounded = run(2.000_001, &[1.000_001, -1.0], -1e-9);
        assert_eq!(reference().disagreement(&rounded), None);
    }

    #[test]
    fn a_wrong_gradient_is_found_though_the_loss_agrees() {
        for gradient in [&[1.002, -1.0][..], &[], &[1.0]] {
            let found = reference().disagreement(&run(2.0, gradient, 1e-9)).unwrap();
            assert_eq!(found.quantity, Quantity::Gradient);
            assert_eq!(found.name, "weight");
        }
    }

    #[test]
    fn the_baselines_own_spread_widens_what_is_allowed() {
        let mut reference = reference();
        reference.widen(&run(2.0, &[1.001, -1.0], 1e-9));
        assert_eq!(reference.disagreement(&run(2.0, &[1.002, -1.0], 0.0)), None);
        assert!(
            reference
                .disagreement(&run(2.0, &[1.02, -1.0], 0.0))
                .is_some()
        );
    }

    #[test]
    fn a_baseline_that_differs_from_itself_is_unusable() {
        let result = Reference::new(baseline(), &run(2.1, &[1.0, -1.0], 0.0));
        assert!(matches!(result, Err(Unusable::NotRepeatable(_))));
        let empty = Reference::new(Results::default(), &Results::default());
        assert!(matches!(empty, Err(Unusable::NoResults)));
    }
}
