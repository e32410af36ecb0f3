//! Withdraws the fixes that would be wrong only because the code is in a notebook.

use hotfuse_syntax::ast::StmtKind;
use hotfuse_syntax::{Edit, FunctionId, Module, TextRange, apply_edits, notebook_text};
use itertools::Itertools;

use crate::finding::{Finding, Fix, Note};

pub(super) fn withdraw_unfit_fixes(module: &Module, finding: &mut Finding) {
    let reasons = finding.fixes.iter().map(|fix| why_unfit(module, fix));
    let reasons = reasons.collect_vec();
    // The notes speak of the first fix, so the others cannot take its place.
    if let Some(Some(reason)) = reasons.first() {
        finding.fixes.clear();
        let notes = &mut finding.message.notes;
        notes.retain(|note| !matches!(note, Note::Risk { .. } | Note::Guard(_) | Note::NeedsNpu));
        notes.push(Note::NoFix((*reason).to_owned()));
    }
    let mut are_fit = reasons.iter().map(Option::is_none);
    finding.fixes.retain(|_| are_fit.next() == Some(true));
}

fn why_unfit(module: &Module, fix: &Fix) -> Option<&'static str> {
    let in_cell = |edit: &Edit| Some((module.cell_around(edit.range)?.number, edit.clone()));
    let Some(edits) = fix.edits.iter().map(in_cell).collect::<Option<Vec<_>>>() else {
        return Some("the code spans several cells, which can run apart");
    };
    if fix.edits.iter().any(|edit| is_near_magic(module, edit)) {
        return Some("a magic runs this code, or may read its variables");
    }
    let mut by_cell = edits.chunk_by(|(a, _), (b, _)| a == b);
    by_cell.find_map(|edits| {
        let edits = edits.iter().map(|(_, edit)| edit.clone()).collect_vec();
        why_cell_differs(module, edits)
    })
}

fn is_near_magic(module: &Module, edit: &Edit) -> bool {
    // `!echo {name}` can read any variable of the function that it is in.
    let reach = match module.function_at(edit.range) {
        FunctionId::MODULE => edit.range,
        function => module.function(function).range,
    };
    module.overlaps_magic(reach)
}

/// `edits` all lie in one cell.
fn why_cell_differs(module: &Module, mut edits: Vec<Edit>) -> Option<&'static str> {
    let lines = module.cell_around(edits.first()?.range)?.lines();
    for Edit { range, .. } in &mut edits {
        *range = TextRange::new(range.start - lines.start, range.end - lines.start);
    }
    let old = &module.text()[lines];
    let new = apply_edits(old, &edits);
    let is_headed = |source: &str| source.trim_start().starts_with("%%");
    let [before, after] = [old, &new].map(|source| Module::parse(notebook_text([(1, source)])));
    if !after.cell_errors().is_empty() || is_headed(old) != is_headed(&new) {
        return Some("the cell would no longer run");
    }
    (shows_a_value(&before) != shows_a_value(&after))
        .then_some("it would change which value the cell shows")
}

/// A notebook shows the value of a cell's last statement, if that is an expression.
fn shows_a_value(cell: &Module) -> bool {
    let last = cell.function(FunctionId::MODULE).body.last();
    last.is_some_and(|statement| matches!(statement.kind, StmtKind::Expr(_)))
}
