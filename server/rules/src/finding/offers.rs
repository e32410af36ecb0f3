//! Turns the candidate fixes of a match into fixes, and into notes that say how far to trust them.

use hotfuse_rewrite::{Change, describe};
use hotfuse_semantic::Extent;
use itertools::Itertools;

use super::fix::Guarded;
use super::{Applicability, Fix, FixId, Note, WhichFix};
use crate::conditions::{Condition, Doubt};
use crate::fixes::{Variant, variants};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::Rule;

pub(super) fn notes_and_fixes(
    model: &FunctionModel<'_>,
    rule: &Rule,
    found: &Match,
) -> (Vec<Note>, Vec<Fix>) {
    let syntax_error = model.module.syntax_error();
    let feasible = found
        .candidates
        .iter()
        .filter(|_| syntax_error.is_none())
        .filter_map(|offer| Some((offer, offer.change.as_ref().ok()?)))
        .collect_vec();
    let first = feasible
        .first()
        .map(|(offer, _)| *offer)
        .or(found.candidates.first());

    let mut notes = Vec::new();
    if found.is_chain
        && let Some(operator) = first.and_then(|offer| offer.operator)
    {
        notes.push(Note::FusedOperator(operator.callee.to_string()));
    }
    for sentence in &found.notes {
        notes.push(Note::Explanation(fill(model, found, sentence)));
    }
    if let Some(first) = first {
        if let Some(offset) = syntax_error {
            let line = model.module.line(offset);
            notes.push(Note::NoFix(format!("line {line} has a syntax error")));
        } else if let Err(reason) = &first.change {
            notes.push(Note::NoFix(fill(model, found, reason)));
        }
    }

    // The best variant of each candidate comes before the other variants of any candidate.
    let mut best_fixes = Vec::new();
    let mut lesser_fixes = Vec::new();
    for (position, &(offer, plain)) in feasible.iter().enumerate() {
        let is_first = position == 0;
        let mut variants = variants(model, offer, plain).into_iter();
        let Some(best) = variants.next() else {
            continue;
        };
        let which = if is_first {
            WhichFix::First
        } else {
            let operator = offer.operator.map(|operator| operator.callee.to_string());
            WhichFix::Other { operator }
        };
        let applicability = applicability(rule, offer, &best);
        if applicability != Applicability::Safe {
            notes.push(Note::Risk {
                fix: which,
                applicability,
                open_conditions: clauses(model, found, &best.open),
            });
        }
        if is_first {
            notes.extend(guard_notes(model, found, offer, &best));
        }

        let id = FixId::new(model.module, model.flow.function, &plain.edits);
        let best_has_guard = best.guard.is_some();
        let to_fix = |variant| {
            let title = title(offer, &variant, best_has_guard);
            let applicability = self::applicability(rule, offer, &variant);
            fix(id.clone(), title, applicability, variant, plain)
        };
        best_fixes.push(to_fix(best));
        let lesser = variants.filter(|variant| is_first || tests_the_device(variant));
        lesser_fixes.extend(lesser.map(to_fix));
    }
    best_fixes.extend(lesser_fixes);
    (notes, best_fixes)
}

/// Replaces each placeholder in `template`, such as `$7`, with the source text of its value.
fn fill(model: &FunctionModel<'_>, found: &Match, template: &str) -> String {
    describe(model, found.values.last().copied(), template)
}

fn tests_the_device(variant: &Variant) -> bool {
    variant
        .guard
        .as_ref()
        .is_some_and(|guard| guard.tests_the_device)
}

fn applicability(rule: &Rule, offer: &CandidateFix, variant: &Variant) -> Applicability {
    if rule.changes_results || offer.changes_results {
        Applicability::ChangesResults
    } else if variant.open.is_empty() {
        Applicability::Safe
    } else {
        Applicability::Unsafe
    }
}

fn title(offer: &CandidateFix, variant: &Variant, best_has_guard: bool) -> String {
    let suffix = if tests_the_device(variant) {
        " on an NPU, and keep this code for other devices"
    } else if best_has_guard && variant.guard.is_none() {
        ", without a guard"
    } else {
        ""
    };
    format!("{}{suffix}", offer.title)
}

/// `plain` is the candidate's change without any guard.
fn fix(
    id: FixId,
    title: String,
    applicability: Applicability,
    variant: Variant,
    plain: &Change,
) -> Fix {
    let mut fix = Fix::new(id, title, applicability, variant.change);
    let keeps_old_code = variant.guard.is_some() || variant.argument_tests.is_some();
    fix.guard = keeps_old_code.then(|| Guarded {
        argument_tests: variant.argument_tests,
        plain_edits: plain.edits.clone(),
    });
    fix
}

/// Says what the guard of the best variant tests, and whether the fixed code needs an NPU.
fn guard_notes(
    model: &FunctionModel<'_>,
    found: &Match,
    offer: &CandidateFix,
    best: &Variant,
) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut covered = offer.open.clone();
    covered.retain(|open| !best.open.contains(open));
    if !covered.is_empty() {
        notes.push(Note::Guard(clauses(model, found, &covered)));
    }
    let is_for_npu = offer.operator.is_some_and(|operator| operator.is_for_npu());
    if is_for_npu && !tests_the_device(best) {
        notes.push(Note::NeedsNpu);
    }
    notes
}

/// Writes a clause for each open condition. The conditions that are open only because a part of the
/// project was not read share one clause.
fn clauses(model: &FunctionModel<'_>, found: &Match, open: &[(Condition, Doubt)]) -> Vec<String> {
    let mut clauses = Vec::new();
    for (condition, doubt) in open {
        let wording = fill(model, found, &condition.to_string());
        let clause = match doubt {
            Doubt::NothingTells => wording,
            Doubt::At(location) => format!("{wording} (see {location})"),
            Doubt::Unread => format!(
                "no other code of the project depends on this chain ({})",
                why_unread(model)
            ),
        };
        if !clauses.contains(&clause) {
            clauses.push(clause);
        }
    }
    clauses
}

fn why_unread(model: &FunctionModel<'_>) -> String {
    match model.project.extent() {
        Extent::Whole | Extent::Pending => "hotfuse is still reading it".to_owned(),
        Extent::TooLarge(limit) => {
            format!("it has more than {limit} Python files, which hotfuse does not read")
        }
        Extent::WithoutLibrary => {
            "without a profile, hotfuse does not read the rest of a large library".to_owned()
        }
        Extent::Without(path) => format!("{} could not be read", path.display()),
    }
}
