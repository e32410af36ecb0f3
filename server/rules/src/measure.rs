//! Finds out what the code of a match cost.

mod stated;

use std::cmp::Reverse;

use hotfuse_attribution::{Cost, FileCosts, Sequence, Slot, Totals};
use hotfuse_diagnosis::{Diagnoses, PlacedDiagnosis, Severity};
use hotfuse_ops::Operator;
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator;

pub(crate) use self::stated::{Stated, freed_memory};
use crate::finding::{Measurement, RunFinding, Share};
use crate::function::FunctionModel;
use crate::matches::{Costing, Match};
use crate::registry::Rule;

#[derive(Clone, Copy)]
pub enum Measurements<'a> {
    /// A profile with stacks gives the cost of each expression.
    Placed(&'a FileCosts, Totals),
    /// A profile without stacks gives only the order in which operators ran.
    Sequence(&'a Sequence, Totals),
}

impl<'a> Measurements<'a> {
    pub(crate) fn totals(self) -> Totals {
        let (Self::Placed(_, totals) | Self::Sequence(_, totals)) = self;
        totals
    }

    /// The cost of each expression, if the profile has stacks.
    pub fn costs(self) -> Option<&'a FileCosts> {
        if let Self::Placed(costs, _) = self {
            Some(costs)
        } else {
            None
        }
    }
}

/// What the profile's own checks found.
#[derive(Clone, Copy)]
pub struct Diagnosed<'a> {
    pub diagnoses: &'a Diagnoses,
    /// The parts of the diagnoses that fall in this file.
    pub in_file: &'a [PlacedDiagnosis],
    /// Whether this file is the script that was run. Nothing tells unless some checked file is
    /// known to be that script.
    pub is_entry: Truth,
}

/// What the profile shows of a match, and the severity that follows from the measurement.
pub(crate) struct Measured {
    pub(crate) measurement: Measurement,
    pub(crate) severity: Severity,
    pub(crate) cost: Option<Cost>,
    /// The expressions whose costs add up to `cost`.
    pub(crate) ranges: Vec<TextRange>,
}

impl Measured {
    pub(crate) fn without_cost(measurement: Measurement, severity: Severity) -> Self {
        Self {
            measurement,
            severity,
            cost: None,
            ranges: Vec::new(),
        }
    }

    fn costing(
        cost: Cost,
        totals: Totals,
        measurement: impl FnOnce(Box<Share>) -> Measurement,
    ) -> Self {
        Self {
            measurement: measurement(Share::boxed(cost, totals)),
            severity: Severity::of_heat(totals.heat(&cost)),
            cost: Some(cost),
            ranges: Vec::new(),
        }
    }
}

pub(crate) fn measure(
    measurements: Option<Measurements<'_>>,
    model: &FunctionModel<'_>,
    found: &Match,
) -> Measured {
    match (found.costing, measurements) {
        (Costing::Measured(cost), Some(measurements)) => {
            Measured::costing(cost, measurements.totals(), Measurement::Exact)
        }
        (Costing::Unmeasured, _) | (_, None) => {
            Measured::without_cost(Measurement::NoProfile, Severity::Information)
        }
        (_, Some(Measurements::Placed(_, totals))) => by_place(model, found, totals),
        (_, Some(Measurements::Sequence(sequence, totals))) => {
            by_sequence(model, found, sequence, totals)
        }
    }
}

/// Measures code that can remedy what one of the rule's causes found in the profile. The result has
/// no cost, because the cause's own finding reports the cost, which must count only once.
pub(crate) fn by_diagnosis(diagnosed: Option<Diagnosed<'_>>, rule: &Rule) -> Option<Measured> {
    let diagnoses = diagnosed?.diagnoses;
    let most_severe = diagnoses
        .iter()
        .filter(|(_, diagnosis)| rule.causes().any(|check| check.id == diagnosis.rule))
        .filter_map(|(id, diagnosis)| RunFinding::new(diagnoses, id, diagnosis.cost()))
        .min_by_key(|finding| Reverse(finding.severity))?;
    let measurement = Measurement::RemedyFor {
        rule: most_severe.rule.to_owned(),
        headline: most_severe.message.headline(),
    };
    Some(Measured::without_cost(measurement, most_severe.severity))
}

/// Measures code that is the cause of what its own rule found in the profile.
pub(crate) fn by_own_diagnosis(diagnosed: Option<Diagnosed<'_>>, rule: &Rule) -> Option<Measured> {
    let diagnosis = diagnosed?.diagnoses.by(rule.profile_check?).next()?;
    Some(Measured {
        measurement: Measurement::Diagnosed(diagnosis.subject.clone()),
        severity: diagnosis.severity,
        cost: diagnosis.stake.map(Cost::of_communication),
        ranges: Vec::new(),
    })
}

/// Measures an optimizer whose steps are not called in the function that makes it.
pub(crate) fn by_optimizer(diagnosed: Option<Diagnosed<'_>>, class: &str) -> Option<Measured> {
    let diagnoses = diagnosed?.diagnoses;
    let cost = diagnoses.optimizer(class)?.cost;
    Some(Measured::costing(
        cost,
        diagnoses.totals,
        Measurement::Exact,
    ))
}

fn by_place(model: &FunctionModel<'_>, found: &Match, totals: Totals) -> Measured {
    let never_ran = Measured::without_cost(Measurement::NeverRan, Severity::Hint);
    let Some(function) = model.function_cost(model.flow.function) else {
        return never_ran;
    };
    let mut places = model.places_of(&found.values, found.range);
    if !places.is_empty() {
        places.extend(model.places_at(&found.elsewhere));
    }
    let is_partial = model.may_hide_cost(&found.values);
    if places.is_empty() && !is_partial {
        return never_ran;
    }
    if places.is_empty() {
        let measurement = Measurement::OnlyFunction {
            name: function.name.clone(),
            share: Share::boxed(function.inclusive, totals),
        };
        let severity = Severity::of_heat(totals.heat(&function.inclusive));
        return Measured::without_cost(measurement, severity.min(Severity::Information));
    }
    let cost = places.iter().map(|place| place.inclusive).sum();
    let measurement = if is_partial {
        Measurement::AtLeast
    } else {
        Measurement::Exact
    };
    Measured {
        ranges: places.iter().map(|place| place.range).collect(),
        ..Measured::costing(cost, totals, measurement)
    }
}

fn by_sequence(
    model: &FunctionModel<'_>,
    found: &Match,
    sequence: &Sequence,
    totals: Totals,
) -> Measured {
    let slots = slots(model, &found.values);
    // A single operator could come from anywhere in the program.
    let n_required = slots.iter().filter(|slot| !slot.is_optional).count();
    if !found.is_chain || sequence.is_empty() || n_required < 2 {
        return Measured::without_cost(Measurement::NoStacks, Severity::Information);
    }
    let Some((cost, n_runs)) = sequence.find(&slots) else {
        return Measured::without_cost(Measurement::SequenceNotFound, Severity::Hint);
    };
    Measured::costing(cost, totals, |share| Measurement::BySequence {
        share,
        n_runs,
    })
}

/// The chain's operators as a profile would list them. Each slot also counts the function's other
/// operators that may have run just before it.
fn slots(model: &FunctionModel<'_>, chain: &[ValueId]) -> Vec<Slot> {
    let (Some(&first), Some(&root)) = (chain.first(), chain.last()) else {
        return Vec::new();
    };
    let mut slots = Vec::new();
    let mut n_skippable = 0;
    for id in model.flow.ids_between(first, root) {
        let names = operator_names(model, id)
            .filter(|names| !names.iter().all(|name| Sequence::ignores(name)));
        let Some(names) = names.filter(|_| chain.contains(&id)) else {
            let may_compute = names.is_some()
                || matches!(model.op(id), Op::Call { .. }) && !model.kinds.of(id).is_number();
            n_skippable += usize::from(may_compute);
            continue;
        };
        let value = model.flow.value(id);
        let n_skippable = std::mem::take(&mut n_skippable);
        let is_optional = value.is_conditional || value.block != model.flow.value(root).block;
        let slot = |names| Slot {
            names,
            is_optional,
            n_skippable,
        };
        // torch computes `1 / x` as `x.reciprocal() * 1`.
        if let Op::Binary(BinaryOperator::Div, dividend, _) = *model.op(id)
            && model.kinds.of(dividend).is_number()
        {
            slots.extend([slot(&["reciprocal"]), slot(&["mul"])]);
        } else {
            slots.push(slot(names));
        }
    }
    slots
}

/// The names that torch may record for `id`, the usual one first. `None` if `id` runs no operator.
pub(crate) fn operator_names(
    model: &FunctionModel<'_>,
    id: ValueId,
) -> Option<&'static [&'static str]> {
    let is_method = model.flow.value(id).is_torch;
    Some(match *model.op(id) {
        _ if model.kinds.of(id).is_number() || model.flow.is_in_place(id) => return None,
        Op::Binary(BinaryOperator::Add, ..) => Operator::Add.aten_names(),
        Op::Binary(BinaryOperator::Sub, ..) => Operator::Sub.aten_names(),
        Op::Binary(BinaryOperator::Mul, ..) => Operator::Mul.aten_names(),
        Op::Binary(BinaryOperator::Div, ..) => Operator::Div.aten_names(),
        Op::Binary(BinaryOperator::MatMul, ..) => &["matmul"],
        Op::Binary(BinaryOperator::Pow, _, exponent) => match model.flow.number(exponent) {
            Some(0.5) if is_method => &["sqrt", "pow"],
            Some(-0.5) if is_method => &["rsqrt", "pow"],
            _ => &["pow", "square", "reciprocal"],
        },
        Op::Invert(_) | Op::Binary(BinaryOperator::Xor, ..) => &["bitwise_not"],
        Op::Compare(..) if model.kinds.of(id).is_tensor() => &["eq", "ne", "lt", "le", "gt", "ge"],
        Op::Negate(_) => &["neg"],
        Op::Cast(..) => &["to"],
        Op::Torch(operator, _) => operator.aten_names(),
        _ => return None,
    })
}
