//! Puts a report into words, and its offers into fixes.

use itertools::Itertools;

use crate::body::Body;
use crate::finding::{Applicability, Fix};
use crate::measure::operator_names;
use crate::registry::Rule;
use crate::report::{Offer, Report};
use crate::rewrite::describe;

/// `Unfused SiLU (sigmoid, mul)`.
pub(crate) fn subject(body: &Body<'_>, report: &Report) -> String {
    let name =
        |&id: &_| operator_names(body, id).and_then(|names| names.split(' ').next()).or(body.called_name(id));
    match report.is_chain {
        true => format!("{} ({})", report.subject, report.values.iter().filter_map(name).join(", ")),
        false => report.subject.clone(),
    }
}

pub(crate) fn notes_and_fixes(body: &Body<'_>, rule: &Rule, report: &Report) -> (Vec<String>, Vec<Fix>) {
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
    let first = feasible.first().map(|(offer, _)| *offer).or(report.offers.first());

    let function = first.and_then(|offer| offer.function.as_ref()).filter(|_| report.is_chain);
    let mut notes = Vec::from_iter(function.map(|function| format!("`{function}` computes it in one call.")));
    notes.extend(report.notes.iter().cloned());
    let refusal = first.and_then(|offer| syntax_error.as_ref().or(offer.change.as_ref().err()));
    notes.extend(refusal.map(|reason| format!("No fix: {reason}.")));

    let (mut fixes, mut guarded) = (Vec::new(), Vec::new());
    for (position, &(offer, change)) in feasible.iter().enumerate() {
        let applicability = match offer.conditions.is_empty() {
            _ if rule.changes_results => Applicability::ChangesResults,
            true => Applicability::Safe,
            false => Applicability::Unsafe,
        };
        notes.extend(caveats(offer, applicability, position == 0));
        fixes.push(Fix::new(offer.title.clone(), applicability, change.clone()));
        let title = || format!("{} on an NPU, and keep this code for other devices", offer.title);
        guarded.extend(change.guarded().map(|both| Fix::new(title(), applicability, both).guarding(change)));
    }
    fixes.extend(guarded.into_iter().next());
    (notes.iter().map(|note| describe(body, report.values.last().copied(), note)).collect(), fixes)
}

fn caveats(offer: &Offer, applicability: Applicability, is_first: bool) -> Vec<String> {
    let name = match &offer.function {
        _ if is_first => "The fix".to_owned(),
        Some(function) => format!("The other fix, `{function}`,"),
        None => "The other fix".to_owned(),
    };
    let checks = format!("check that {}", offer.conditions.join("; that "));
    let risk = match applicability {
        Applicability::Safe => None,
        Applicability::Unsafe => Some(format!("{name} is unsafe: {checks}.")),
        Applicability::ChangesResults if offer.conditions.is_empty() => {
            Some(format!("{name} changes results."))
        }
        Applicability::ChangesResults => Some(format!("{name} changes results; also {checks}.")),
    };
    let needs = (is_first && !offer.needs.is_empty())
        .then(|| format!("The fixed code needs {}.", offer.needs.join(", and ")));
    risk.into_iter().chain(needs).collect()
}
