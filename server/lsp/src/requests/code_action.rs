//! `textDocument/codeAction`.

use hotfuse_workspace::rules::{Applicability, Finding, Fix, PATCH_MODULE, Target, wrap_in_dump};
use hotfuse_workspace::syntax::{Edit, TextRange};
use itertools::Itertools;
use similar::{DiffTag, TextDiff};
use tower_lsp::lsp_types::{
    CodeAction, CodeActionKind, CodeActionOrCommand, CodeActionParams, Command,
};

use super::{command, experiment, views};
use crate::analysis::Analysis;
use crate::features::Features;
use crate::{from_proto, to_proto};

const OWN_FIX_ALL: CodeActionKind = CodeActionKind::new("source.fixAll.hotfuse");
const REPORT: CodeActionKind = CodeActionKind::new("source.report.hotfuse");
pub(crate) const KINDS: [CodeActionKind; 5] = [
    CodeActionKind::QUICKFIX,
    CodeActionKind::REFACTOR_REWRITE,
    CodeActionKind::SOURCE_FIX_ALL,
    OWN_FIX_ALL,
    REPORT,
];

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
    let module = &analysis.module;
    let range = from_proto::range(
        module.text(),
        module.lines(),
        params.range,
        features.encoding,
    );
    let is_wanted = |kind: &CodeActionKind| only.is_empty() || is_asked_for(kind);
    if is_wanted(&CodeActionKind::QUICKFIX) {
        // Anywhere on a finding's lines will do: few people aim the cursor.
        let is_near = |finding: &&Finding| {
            module.line(finding.range.start) <= module.line(range.end)
                && module.line(range.start) <= module.line(finding.range.end)
        };
        let near = analysis.findings.iter().filter(is_near);
        // The finding under the cursor comes first.
        let near = near
            .sorted_by_key(|finding| !finding.range.touches(range))
            .collect_vec();
        // A diagnosis may have the fix of another finding.
        let fixes = near
            .iter()
            .flat_map(|finding| quick_fixes(analysis, finding, features));
        actions.extend(fixes.unique_by(|action| {
            (
                action.title.clone(),
                format!("{:?}", (&action.edit, &action.command)),
            )
        }));
        let verify = near
            .iter()
            .filter_map(|finding| experiment::verify_command(analysis, finding));
        actions.extend(verify.map(|command| running(command, CodeActionKind::QUICKFIX)));
        actions.extend(
            near.iter()
                .find_map(|finding| owner_report(analysis, finding, features)),
        );
    }
    // Unasked, it shows beside a quick fix that it would outdo; some clients have no other way to reach it.
    let n_fixable = analysis
        .findings
        .iter()
        .filter(|finding| analysis.snapshot.checker.would_fix(finding))
        .count();
    let unasked = (only.is_empty() && !actions.is_empty() && n_fixable > 1)
        .then_some(CodeActionKind::SOURCE_FIX_ALL);
    let kind = [CodeActionKind::SOURCE_FIX_ALL, OWN_FIX_ALL]
        .into_iter()
        .find(is_asked_for)
        .or(unasked);
    actions.extend(kind.and_then(|kind| fix_all(analysis, kind, features)));
    actions.extend(
        is_wanted(&CodeActionKind::REFACTOR_REWRITE)
            .then(|| dump(analysis, range, features))
            .flatten(),
    );
    // Unasked, these show only on the first line: they are no reason for a light bulb on every one.
    let wants_report = is_asked_for(&REPORT) || only.is_empty() && module.line(range.end) == 1;
    actions.extend(
        overviews(analysis)
            .into_iter()
            .filter(|_| wants_report && analysis.snapshot.costs.is_some()),
    );
    actions
        .into_iter()
        .map(CodeActionOrCommand::CodeAction)
        .collect()
}

fn running(command: Command, kind: CodeActionKind) -> CodeAction {
    CodeAction {
        title: command.title.clone(),
        kind: Some(kind),
        command: Some(command),
        ..CodeAction::default()
    }
}

fn owner_report(analysis: &Analysis, finding: &Finding, features: Features) -> Option<CodeAction> {
    let run = analysis.snapshot.costs.as_ref()?.run();
    let diagnosis = finding.diagnosis?;
    (!run.diagnoses.get(diagnosis)?.kernels.is_empty()).then(|| CodeAction {
        diagnostics: Some(vec![to_proto::diagnostic(
            analysis,
            finding,
            features.encoding,
        )]),
        ..running(
            command::write_shapes(analysis, diagnosis),
            CodeActionKind::QUICKFIX,
        )
    })
}

fn overviews(analysis: &Analysis) -> [CodeAction; 2] {
    let hottest = views::go_to_hotspot(
        "Go to the hottest expression".to_owned(),
        &analysis.uri,
        None,
    );
    [command::show_report(analysis), hottest].map(|command| running(command, REPORT))
}

fn dump(analysis: &Analysis, selection: TextRange, features: Features) -> Option<CodeAction> {
    let is_for_ascend = analysis.snapshot.checker.platform.target == Target::Ascend
        || analysis.module.imports_package("acl");
    let edits = (is_for_ascend && selection.length() > 0)
        .then(|| wrap_in_dump(&analysis.module, selection))??;
    Some(CodeAction {
        title: "Dump these operators' arguments, with acl.op.start_dump_args".to_owned(),
        kind: Some(CodeActionKind::REFACTOR_REWRITE),
        edit: Some(to_proto::workspace_edit(analysis, &edits, features)),
        ..CodeAction::default()
    })
}

fn quick_fixes(analysis: &Analysis, finding: &Finding, features: Features) -> Vec<CodeAction> {
    let fixed_by = finding.fixed_by(&analysis.findings);
    let Some(first) = fixed_by.fix() else {
        return Vec::new();
    };
    let checker = analysis.checker();
    let action = |fix: &Fix, place: &str| CodeAction {
        title: match fix.applicability {
            Applicability::Safe => format!("{}{place}", fix.title),
            Applicability::Unsafe => format!("{}{place} (unsafe: see what to check)", fix.title),
            Applicability::ChangesResults => format!("{}{place} (changes results)", fix.title),
        },
        kind: Some(CodeActionKind::QUICKFIX),
        diagnostics: Some(vec![to_proto::diagnostic(
            analysis,
            finding,
            features.encoding,
        )]),
        ..CodeAction::default()
    };
    let patch = checker
        .patch(&analysis.module, &analysis.findings, fixed_by)
        .map(|_| CodeAction {
            command: Some(command::write_patch(analysis, fixed_by)),
            ..action(first, &format!(", in {PATCH_MODULE}.py"))
        });
    let place = if checker.is_installed() {
        ", in the installed file, until its next upgrade"
    } else {
        ""
    };
    let edit = |fix: &Fix| CodeAction {
        edit: Some(to_proto::workspace_edit(analysis, &fix.edits, features)),
        ..action(fix, place)
    };
    let mut actions: Vec<_> = patch
        .into_iter()
        .chain(fixed_by.fixes.iter().map(edit))
        .collect();
    actions[0].is_preferred = Some(first.applicability == Applicability::Safe);
    actions
}

fn fix_all(analysis: &Analysis, kind: CodeActionKind, features: Features) -> Option<CodeAction> {
    // Editors run this on save, which must not edit a library unasked.
    let checker = Some(analysis.checker()).filter(|checker| !checker.is_installed())?;
    let fixed = checker.fix_all(&analysis.module, &analysis.findings)?;
    let edits = line_edits(analysis.module.text(), fixed.module.text());
    Some(CodeAction {
        title: format!(
            "Apply all of hotfuse's fixes in this file ({})",
            fixed.n_fixes
        ),
        kind: Some(kind),
        edit: Some(to_proto::workspace_edit(analysis, &edits, features)),
        ..CodeAction::default()
    })
}

/// Replacing only the changed lines keeps the editor's cursor, folds and marks.
fn line_edits(old: &str, new: &str) -> Vec<Edit> {
    let diff = TextDiff::from_lines(old, new);
    let mut edits = Vec::new();
    let mut offset = 0;
    for op in diff.ops() {
        let start = offset;
        offset += diff.old_slices()[op.old_range()]
            .iter()
            .map(|line| line.len())
            .sum::<usize>();
        if op.tag() != DiffTag::Equal {
            edits.push(Edit {
                range: TextRange::new(start, offset),
                text: diff.new_slices()[op.new_range()].concat(),
            });
        }
    }
    edits
}
