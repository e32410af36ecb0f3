//! `textDocument/codeAction`.

use hotfuse_workspace::python::{Edit, TextRange};
use hotfuse_workspace::rules::{Applicability, Finding};
use similar::{DiffTag, TextDiff};
use tower_lsp::lsp_types::{CodeAction, CodeActionKind, CodeActionOrCommand, CodeActionParams};

use crate::analysis::Analysis;
use crate::features::Features;
use crate::{from_proto, to_proto};

const OWN_FIX_ALL: CodeActionKind = CodeActionKind::new("source.fixAll.hotfuse");
pub(crate) const KINDS: [CodeActionKind; 3] =
    [CodeActionKind::QUICKFIX, CodeActionKind::SOURCE_FIX_ALL, OWN_FIX_ALL];

pub(crate) fn actions(
    analysis: &Analysis,
    params: &CodeActionParams,
    features: Features,
) -> Vec<CodeActionOrCommand> {
    let only = params.context.only.as_deref().unwrap_or_default();
    let is_asked_for = |kind: &CodeActionKind| {
        let includes = |wider: &CodeActionKind| {
            kind.as_str()
                .strip_prefix(wider.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        only.iter().any(includes)
    };
    let mut actions = Vec::new();
    if only.is_empty() || is_asked_for(&CodeActionKind::QUICKFIX) {
        let module = &analysis.module;
        let range = from_proto::range(module.text(), module.lines(), params.range, features.encoding);
        // Anywhere on a finding's lines will do: few people aim the cursor.
        let is_near = |finding: &&Finding| {
            module.line(finding.range.start) <= module.line(range.end)
                && module.line(range.start) <= module.line(finding.range.end)
        };
        actions.extend(
            analysis
                .findings
                .iter()
                .filter(is_near)
                .filter_map(|finding| quick_fix(analysis, finding, features)),
        );
    }
    // Unasked, it shows beside a quick fix that it would outdo; some clients have no other way to reach it.
    let n_fixable =
        analysis.findings.iter().filter(|finding| analysis.snapshot.checker.would_fix(finding)).count();
    let unasked =
        (only.is_empty() && !actions.is_empty() && n_fixable > 1).then_some(CodeActionKind::SOURCE_FIX_ALL);
    let kind = [CodeActionKind::SOURCE_FIX_ALL, OWN_FIX_ALL].into_iter().find(is_asked_for).or(unasked);
    actions.extend(kind.and_then(|kind| fix_all(analysis, kind, features)));
    actions.into_iter().map(CodeActionOrCommand::CodeAction).collect()
}

fn quick_fix(analysis: &Analysis, finding: &Finding, features: Features) -> Option<CodeAction> {
    let fix = finding.fix.as_ref()?;
    let is_safe = fix.applicability == Applicability::Safe;
    Some(CodeAction {
        title: if is_safe { fix.title.clone() } else { format!("{} (unsafe: see what to check)", fix.title) },
        kind: Some(CodeActionKind::QUICKFIX),
        diagnostics: Some(vec![to_proto::diagnostic(&analysis.module, finding, features.encoding)]),
        edit: Some(to_proto::workspace_edit(analysis, &fix.edits, features)),
        is_preferred: Some(is_safe),
        ..CodeAction::default()
    })
}

fn fix_all(analysis: &Analysis, kind: CodeActionKind, features: Features) -> Option<CodeAction> {
    let fixed = analysis.snapshot.checker.fix_all(
        &analysis.module,
        &analysis.findings,
        analysis.measured.as_ref(),
    )?;
    let edits = line_edits(analysis.module.text(), fixed.module.text());
    Some(CodeAction {
        title: format!("Apply all of hotfuse's fixes in this file ({})", fixed.n_fixes),
        kind: Some(kind),
        edit: Some(to_proto::workspace_edit(analysis, &edits, features)),
        ..CodeAction::default()
    })
}

/// Replacing only the changed lines keeps the editor's cursor, folds and marks.
fn line_edits(old: &str, new: &str) -> Vec<Edit> {
    let diff = TextDiff::from_lines(old, new);
    let (mut edits, mut offset) = (Vec::new(), 0);
    for op in diff.ops() {
        let start = offset;
        offset += diff.old_slices()[op.old_range()].iter().map(|line| line.len()).sum::<usize>();
        if op.tag() != DiffTag::Equal {
            edits.push(Edit {
                range: TextRange::new(start, offset),
                text: diff.new_slices()[op.new_range()].concat(),
            });
        }
    }
    edits
}
