//! Turns a rule's match into a finding. This module measures the match, decides whether to report
//! it, and adds the fixes.

use hotfuse_attribution::Freshness;
use hotfuse_semantic::flow::{Form, ValueId};
use hotfuse_syntax::TextRange;

use super::offers::notes_and_fixes;
use super::{Finding, Measurement, Message, Note, Severity, Subject, Withheld};
use crate::check::Context;
use crate::function::FunctionModel;
use crate::matches::Match;
use crate::measure::{self, Measured, Measurements, operator_names};
use crate::registry::{Raised, Rule};

impl Finding {
    /// Makes the finding for a match. Returns `None` if the rule does not report such a match, for
    /// example because the code costs too little. `precedence` is the rule's position in
    /// [`RULES`](crate::RULES).
    pub(crate) fn of_match(
        context: &Context<'_>,
        model: &FunctionModel<'_>,
        rule: &Rule,
        found: &Match,
        precedence: usize,
    ) -> Option<Self> {
        let range = found.range.or_else(|| source_range(model, &found.values))?;
        let diagnosed = match rule.raised {
            Raised::WhereDiagnosed => measure::by_diagnosis(context.diagnosed, rule),
            Raised::WithDiagnosis => measure::by_own_diagnosis(context.diagnosed, rule),
            _ => None,
        };
        let is_diagnosed = diagnosed.is_some();
        let measured = diagnosed.unwrap_or_else(|| measure_code(context, model, rule, found));
        let is_raised = match rule.raised {
            Raised::Always | Raised::WithDiagnosis => true,
            Raised::WhereMeasured => measured.cost.is_some(),
            Raised::WhereHot => measured.cost.is_some() && measured.severity > Severity::Hint,
            Raised::WhereDominant => is_dominant(context, &measured),
            Raised::WhereDiagnosed => is_diagnosed,
            Raised::OnRequest => false,
        };
        if !is_raised && !context.rules.names(rule.id) {
            return None;
        }

        // Code that the profile did not see may have run inside a graph, where it is fused already.
        let may_be_compiled = context
            .diagnosed
            .is_some_and(|diagnosed| diagnosed.diagnoses.has_opaque_graphs);
        if may_be_compiled
            && found.is_chain
            && matches!(measured.measurement, Measurement::NeverRan)
        {
            return None;
        }

        let (mut notes, fixes) = notes_and_fixes(model, rule, found);
        let (freed_bytes, sentence) = measure::freed_memory(model, rule, found, &measured);
        notes.extend(sentence.map(Note::Explanation));
        // A rule that offers no fix gives advice instead, which the user can act on too.
        let can_be_mended =
            found.candidates.is_empty() || (!fixes.is_empty() && !rule.changes_results);
        let stake = match measured.cost {
            Some(cost) if can_be_mended && !found.has_low_gain => {
                cost.weight() + cost.communication
            }
            _ => Default::default(),
        };
        let severity = if found.has_low_gain {
            measured.severity.lowered()
        } else {
            measured.severity
        };
        let has_changed = model
            .freshness()
            .is_some_and(|freshness| freshness != Freshness::Current);
        // Only a fix that replaces operators is withheld, because code that sets a run up may have
        // run before the recording began.
        let mut offers = found.candidates.iter();
        let replaces_operators =
            rule.is_last_resort || offers.any(|offer| offer.replacement.is_some());
        let never_ran = matches!(measured.measurement, Measurement::NeverRan);
        Some(Self {
            rule: rule.id.to_owned(),
            range,
            function: model.flow.function,
            severity,
            message: Message {
                subject: subject(model, found),
                measurement: measured.measurement,
                notes,
            },
            cost: measured.cost,
            fixes,
            stake,
            freed_bytes,
            measured_ranges: measured.ranges,
            is_outdated: has_changed && !is_diagnosed,
            withheld: (never_ran && replaces_operators).then_some(Withheld::NeverRan),
            diagnosis: None,
            remedy: None,
            verdict: None,
            precedence,
        })
    }
}

/// Whether any match of `rule` in this function could be reported. If none could, the rule is
/// skipped, which saves building its fixes.
pub(crate) fn may_be_raised(context: &Context<'_>, model: &FunctionModel<'_>, rule: &Rule) -> bool {
    let is_possible = match rule.raised {
        Raised::Always | Raised::WithDiagnosis => true,
        Raised::WhereMeasured | Raised::WhereHot => match context.measurements {
            Some(Measurements::Placed(..)) => model.freshness().is_some(),
            Some(Measurements::Sequence(..)) => true,
            None => false,
        },
        Raised::WhereDominant => context.measurements.is_some(),
        Raised::WhereDiagnosed => rule.causes().any(|check| model.is_diagnosed(check)),
        Raised::OnRequest => false,
    };
    is_possible || context.rules.names(rule.id)
}

fn is_dominant(context: &Context<'_>, measured: &Measured) -> bool {
    const MIN_HEAT: f64 = 0.1;

    let totals = context.measurements.map(Measurements::totals);
    totals
        .zip(measured.cost)
        .is_some_and(|(totals, cost)| totals.heat(&cost) >= MIN_HEAT)
}

fn measure_code(
    context: &Context<'_>,
    model: &FunctionModel<'_>,
    rule: &Rule,
    found: &Match,
) -> Measured {
    if let Some(stated) = &found.stated {
        return stated.measured();
    }
    if rule.is_mistake {
        return Measured::without_cost(Measurement::NotNeeded, Severity::Warning);
    }
    if let Some(class) = &found.idle_optimizer
        && let Some(measured) = measure::by_optimizer(context.diagnosed, class)
    {
        return measured;
    }
    measure::measure(context.measurements, model, found)
}

fn subject(model: &FunctionModel<'_>, found: &Match) -> Subject {
    let mut subject = Subject::named(&found.subject);
    if found.is_chain {
        for &id in &found.values {
            let recorded = operator_names(model, id).and_then(|names| names.first().copied());
            let name = recorded.or(model.called_name(id));
            subject.operators.extend(name.map(str::to_owned));
        }
    }
    subject
}

/// The text that the values cover in their own function. A value from a helper counts at its call.
fn source_range(model: &FunctionModel<'_>, values: &[ValueId]) -> Option<TextRange> {
    let range = |&id: &ValueId| match model.flow.value(id).form {
        Form::Expression | Form::Statement(_) => Some(model.range(id)),
        Form::Inlined(_) | Form::Foreign => model.flow.expression_of(id),
        Form::Implied => None,
    };
    values.iter().filter_map(range).reduce(TextRange::cover)
}
