//! What a report's code cost, in figures and in words.

use hotfuse_attribution::{Cost, FileCosts, Sequence, Slot, Totals};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator;

use crate::diagnosis::Diagnoses;
use crate::finding::Severity;
use crate::function::FunctionModel;
use crate::matches::Match;

#[derive(Clone, Copy)]
pub enum Measurements<'a> {
    /// From a profile with stacks.
    Placed(&'a FileCosts, Totals),
    /// From one without.
    Sequence(&'a Sequence, Totals),
}

impl<'a> Measurements<'a> {
    pub(crate) fn costs(self) -> Option<&'a FileCosts> {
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
    /// Whether this file is the script that was run; `None` if the profile shows that of no checked file.
    pub is_entry: Option<bool>,
}

pub(crate) struct Measured {
    pub(crate) cost: Option<Cost>,
    /// The expressions that have that cost.
    pub(crate) ranges: Vec<TextRange>,
    pub(crate) words: String,
    pub(crate) severity: Severity,
    /// The profile has stacks, and none of them leads to this code.
    pub(crate) has_not_run: bool,
}

impl Measured {
    pub(crate) fn saying(words: String, severity: Severity) -> Self {
        Self {
            cost: None,
            ranges: Vec::new(),
            words,
            severity,
            has_not_run: false,
        }
    }

    fn not(reason: &str, severity: Severity) -> Self {
        Self::saying(format!("cost not measured{reason}"), severity)
    }

    fn not_run() -> Self {
        Self {
            has_not_run: true,
            ..Self::not(" (not seen in the profile)", Severity::Hint)
        }
    }

    fn of(cost: Cost, words: String, scale: Totals) -> Self {
        Self {
            cost: Some(cost),
            ..Self::saying(words, Severity::of_heat(scale.heat(&cost)))
        }
    }
}

pub(crate) fn measure(
    measurements: Option<Measurements<'_>>,
    body: &FunctionModel<'_>,
    report: &Match,
) -> Measured {
    match measurements {
        None => Measured::not("", Severity::Information),
        Some(Measurements::Placed(_, scale)) => by_place(body, report, scale),
        Some(Measurements::Sequence(sequence, scale)) => by_sequence(body, report, sequence, scale),
    }
}

/// For code that is the remedy of what one of these rules found. The cost stays with that finding.
pub(crate) fn by_diagnosis(diagnosed: Option<Diagnosed<'_>>, rules: &[&str]) -> Option<Measured> {
    let (rule, headline, severity) = diagnosed?.diagnoses.summary_of(rules)?;
    Some(Measured::saying(
        format!("see `{rule}`. {headline}"),
        severity,
    ))
}

/// For code that is the cause of what its own rule found in the profile.
pub(crate) fn by_own_diagnosis(diagnosed: Option<Diagnosed<'_>>, rule: &str) -> Option<Measured> {
    let diagnosis = diagnosed?.diagnoses.by(rule)?;
    let cost = diagnosis.stake.map(Cost::of_communication);
    Some(Measured {
        cost,
        ..Measured::saying(diagnosis.subject.clone(), diagnosis.severity)
    })
}

/// For an optimizer whose steps are not called where it is made.
pub(crate) fn by_optimizer(diagnosed: Option<Diagnosed<'_>>, class: &str) -> Option<Measured> {
    let diagnoses = diagnosed?.diagnoses;
    let cost = diagnoses.optimizer_cost(class)?;
    Some(Measured::of(
        cost,
        describe(&cost, diagnoses.scale),
        diagnoses.scale,
    ))
}

fn by_place(body: &FunctionModel<'_>, report: &Match, scale: Totals) -> Measured {
    let places = body.places_of(&report.values, report.range);
    let Some(function) = body.function_cost(body.flow.function) else {
        return Measured::not_run();
    };
    let is_partial = body.may_hide_cost(&report.values);
    if places.is_empty() && !is_partial {
        return Measured::not_run();
    } else if places.is_empty() {
        let reason = format!(
            " (all of `{}` took {})",
            function.name,
            scale.describe(&function.inclusive)
        );
        return Measured::not(
            &reason,
            Severity::of_heat(scale.heat(&function.inclusive)).min(Severity::Information),
        );
    }
    let cost: Cost = places.iter().map(|place| place.inclusive).sum();
    let words = format!(
        "{}{}",
        if is_partial { "at least " } else { "" },
        describe(&cost, scale)
    );
    Measured {
        ranges: places.iter().map(|place| place.range).collect(),
        ..Measured::of(cost, words, scale)
    }
}

fn by_sequence(
    body: &FunctionModel<'_>,
    report: &Match,
    sequence: &Sequence,
    scale: Totals,
) -> Measured {
    let slots = slots(body, &report.values);
    // One operator alone could come from anywhere.
    if !report.is_chain
        || sequence.is_empty()
        || slots.iter().filter(|slot| !slot.is_optional).count() < 2
    {
        return Measured::not(" (the profile has no stacks)", Severity::Information);
    }
    let Some((cost, n_runs)) = sequence.find(&slots) else {
        return Measured::not(
            " (its sequence of operators is not in the profile)",
            Severity::Hint,
        );
    };
    let words = format!(
        "{} (matched by sequence {} times {}; other code with these operators counts too)",
        describe(&cost, scale),
        scale.count_per_step(n_runs),
        scale.period()
    );
    Measured::of(cost, words, scale)
}

pub(crate) fn describe(cost: &Cost, scale: Totals) -> String {
    let (count, noun) = if cost.n_kernels > 0 {
        (cost.n_kernels, "kernel")
    } else {
        (cost.n_calls, "operator call")
    };
    let launches = match scale.count_per_step(count).as_str() {
        "0" => String::new(),
        "1" => format!(", in 1 {noun}"),
        count => format!(", in {count} {noun}s"),
    };
    // A wait or a copy has no kernel of its own to show for its time.
    let waits = match scale.has_kernels && cost.n_kernels == 0 {
        true => {
            format!(
                "; {} on the host and {} in copies",
                scale.per_step(cost.host),
                scale.per_step(cost.copy)
            )
        }
        false => String::new(),
    };
    format!("{}{launches}{waits}", scale.describe(cost))
}

/// The chain as a profile would list it. What else the function computes in between may be skipped.
fn slots(body: &FunctionModel<'_>, chain: &[ValueId]) -> Vec<Slot> {
    let (Some(&first), Some(&root)) = (chain.first(), chain.last()) else {
        return Vec::new();
    };
    let mut slots = Vec::new();
    let mut n_skippable = 0;
    for id in body.flow.ids().filter(|id| (first..=root).contains(id)) {
        let names = operator_names(body, id).filter(|names| !Sequence::ignores(names));
        let Some(names) = names.filter(|_| chain.contains(&id)) else {
            let may_compute = names.is_some()
                || matches!(body.op(id), Op::Call { .. }) && !body.kinds.of(id).is_number();
            n_skippable += usize::from(may_compute);
            continue;
        };
        let value = body.flow.value(id);
        let n_skippable = std::mem::take(&mut n_skippable);
        let is_optional = value.is_conditional || value.block != body.flow.value(root).block;
        if matches!(*body.op(id), Op::Binary(BinaryOperator::Div, number, _) if body.kinds.of(number).is_number())
        {
            slots.extend(["reciprocal", "mul"].map(|names| Slot {
                names,
                is_optional,
                n_skippable,
            }));
        } else {
            slots.push(Slot {
                names,
                is_optional,
                n_skippable,
            });
        }
    }
    slots
}

/// The names that torch may record for `id`, the usual one first. `None` if it runs no operator.
pub(crate) fn operator_names(body: &FunctionModel<'_>, id: ValueId) -> Option<&'static str> {
    let is_method = body.flow.value(id).is_torch;
    Some(match *body.op(id) {
        _ if body.kinds.of(id).is_number() || body.flow.is_in_place(id) => return None,
        Op::Binary(BinaryOperator::Add, ..) => "add",
        Op::Binary(BinaryOperator::Sub, ..) => "sub rsub subtract",
        Op::Binary(BinaryOperator::Mul, ..) => "mul multiply",
        Op::Binary(BinaryOperator::Div, ..) => "div divide true_divide",
        Op::Binary(BinaryOperator::MatMul, ..) => "matmul",
        Op::Binary(BinaryOperator::Pow, _, exponent) => match body.flow.number(exponent) {
            Some(0.5) if is_method => "sqrt pow",
            Some(-0.5) if is_method => "rsqrt pow",
            _ => "pow square reciprocal",
        },
        Op::Binary(BinaryOperator::Xor, ..) => "bitwise_not",
        Op::Compare(..) if body.kinds.of(id).is_tensor() => "eq ne lt le gt ge",
        Op::Negate(_) => "neg",
        Op::Cast(..) => "to",
        Op::Torch("norm", _) => "norm linalg_vector_norm linalg_norm",
        Op::Torch("cat", _) => "cat concat concatenate",
        Op::Torch(name, _) => name,
        _ => return None,
    })
}
