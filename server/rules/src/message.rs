//! Puts a report into words, and its offers into fixes.

use hotfuse_semantic::Extent;
use itertools::Itertools;

use crate::conditions::{Condition, Doubt};
use crate::finding::{Applicability, Fix};
use crate::fixes::{Variant, variants};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::measure::operator_names;
use crate::registry::Rule;
use crate::rewrite::{Change, describe};

/// `Unfused SiLU (sigmoid, mul)`.
pub(crate) fn subject(body: &FunctionModel<'_>, report: &Match) -> String {
    let name = |&id: &_| {
        operator_names(body, id)
            .and_then(|names| names.split(' ').next())
            .or(body.called_name(id))
    };
    match report.is_chain {
        true => format!(
            "{} ({})",
            report.subject,
            report.values.iter().filter_map(name).join(", ")
        ),
        false => report.subject.clone(),
    }
}

pub(crate) fn notes_and_fixes(
    body: &FunctionModel<'_>,
    rule: &Rule,
    report: &Match,
) -> (Vec<String>, Vec<Fix>) {
    let syntax_error = body
        .module
        .syntax_error()
        .map(|offset| format!("line {} has a syntax error", body.module.line(offset)));
    let feasible = report
        .offers
        .iter()
        .filter(|_| syntax_error.is_none())
        .filter_map(|offer| Some((offer, offer.change.as_ref().ok()?)));
    let feasible = feasible.collect_vec();
    let first = feasible
        .first()
        .map(|(offer, _)| *offer)
        .or(report.offers.first());

    let operator = first
        .and_then(|offer| offer.operator)
        .filter(|_| report.is_chain);
    let mut notes = Vec::from_iter(
        operator.map(|operator| format!("`{}` computes it in one call.", operator.path)),
    );
    notes.extend(report.notes.iter().cloned());
    let refusal = first.and_then(|offer| syntax_error.as_ref().or(offer.change.as_ref().err()));
    notes.extend(refusal.map(|reason| format!("No fix: {reason}.")));

    let mut fixes = Vec::new();
    // Each offer's best variant comes before any offer's others.
    let mut lesser_fixes = Vec::new();
    for (position, &(offer, plain)) in feasible.iter().enumerate() {
        let variants = variants(body, offer, plain);
        let name = match offer.operator {
            _ if position == 0 => "The fix".to_owned(),
            Some(operator) => format!("The other fix, `{}`,", operator.path),
            None => "The other fix".to_owned(),
        };
        notes.extend(
            variants
                .first()
                .and_then(|best| risk(body, &name, rule, best)),
        );
        if position == 0 {
            notes.extend(
                variants
                    .first()
                    .and_then(|best| guard_note(body, offer, best)),
            );
        }
        let leads_with_a_guard = variants.first().is_some_and(|best| best.guard.is_some());
        for (rank, variant) in variants.into_iter().enumerate() {
            let is_portable = variant
                .guard
                .as_ref()
                .is_some_and(|guard| guard.tests_the_device);
            let fix = fix(rule, offer, plain, variant, leads_with_a_guard);
            if rank == 0 {
                fixes.push(fix);
            } else if position == 0 || is_portable {
                lesser_fixes.push(fix);
            }
        }
    }
    fixes.extend(lesser_fixes);
    (
        notes
            .iter()
            .map(|note| describe(body, report.values.last().copied(), note))
            .collect(),
        fixes,
    )
}

fn applicability(rule: &Rule, variant: &Variant) -> Applicability {
    if rule.changes_results {
        Applicability::ChangesResults
    } else if variant.open.is_empty() {
        Applicability::Safe
    } else {
        Applicability::Unsafe
    }
}

fn fix(
    rule: &Rule,
    offer: &CandidateFix,
    plain: &Change,
    variant: Variant,
    leads_with_a_guard: bool,
) -> Fix {
    let suffix = match &variant.guard {
        Some(guard) if guard.tests_the_device => " on an NPU, and keep this code for other devices",
        None if leads_with_a_guard => ", without a guard",
        _ => "",
    };
    let fix = Fix::new(
        format!("{}{suffix}", offer.title),
        applicability(rule, &variant),
        variant.change,
    );
    match variant.guard {
        Some(guard) => fix.guarding(plain, guard.argument_tests),
        None => fix,
    }
}

/// `name` is the subject of the sentence.
fn risk(body: &FunctionModel<'_>, name: &str, rule: &Rule, variant: &Variant) -> Option<String> {
    let checks = format!(
        "check that {}",
        clauses(body, &variant.open).join("; that ")
    );
    match applicability(rule, variant) {
        Applicability::Safe => None,
        Applicability::Unsafe => Some(format!("{name} is unsafe: {checks}.")),
        Applicability::ChangesResults if variant.open.is_empty() => {
            Some(format!("{name} changes results."))
        }
        Applicability::ChangesResults => Some(format!("{name} changes results; also {checks}.")),
    }
}

/// Says what the guard of the best variant is there for, or else that the fixed code has no path for other devices.
fn guard_note(body: &FunctionModel<'_>, offer: &CandidateFix, best: &Variant) -> Option<String> {
    let covered = offer
        .open
        .iter()
        .filter(|open| !best.open.contains(open))
        .cloned()
        .collect_vec();
    let is_for_npu = offer.operator.is_some_and(|operator| operator.is_for_npu());
    let needs_an_npu = is_for_npu
        && !best
            .guard
            .as_ref()
            .is_some_and(|guard| guard.tests_the_device);
    let guard = (!covered.is_empty()).then(|| {
        format!(
            "The fix keeps this code under a guard, which tests that {}.",
            clauses(body, &covered).join("; that ")
        )
    });
    let device = needs_an_npu.then(|| "The fixed code needs an NPU.".to_owned());
    [guard, device]
        .into_iter()
        .flatten()
        .reduce(|first, second| format!("{first} {second}"))
}

/// Conditions that are open only because the project is not read whole count as one.
fn clauses(body: &FunctionModel<'_>, open: &[(Condition, Doubt)]) -> Vec<String> {
    let clause = |(condition, doubt): &(Condition, Doubt)| match doubt {
        Doubt::NothingTells => condition.to_string(),
        Doubt::At(location) => format!(
            "{condition} (see {})",
            location.to_string().replace('$', "$$")
        ),
        Doubt::Unread => {
            let reason = match body.project.extent() {
                Extent::Whole | Extent::Pending => "hotfuse is still reading it".to_owned(),
                Extent::TooLarge(limit) => {
                    format!("it has more than {limit} Python files, which hotfuse does not read")
                }
                Extent::WithoutLibrary => {
                    "without a profile, hotfuse does not read the rest of a large library"
                        .to_owned()
                }
                Extent::Without(path) => {
                    format!(
                        "{} could not be read",
                        path.display().to_string().replace('$', "$$")
                    )
                }
            };
            format!("no other code of the project depends on this chain ({reason})")
        }
    };
    open.iter().map(clause).unique().collect()
}
