//! `textDocument/codeAction`.

use hotfuse_engine::editor::{Analysis, FileEdit, FixAction, GoToHotspotArgs, QuickFix, Range};
use hotfuse_engine::verify::VerifyArgs;
use hotfuse_profile::Monitor;
use hotfuse_report::editor::quick_fix_title;
use hotfuse_rules::Finding;
use tower_lsp::lsp_types::{
    self as lsp, CodeAction, CodeActionKind, CodeActionOrCommand, CodeActionParams,
};

use crate::features::Features;
use crate::protocol::{Command, NoArgs};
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
    monitor: &Monitor,
) -> Vec<CodeActionOrCommand> {
    let only = params.context.only.as_deref().unwrap_or_default();
    let is_unfiltered = only.is_empty();
    let is_asked_for = |kind: &CodeActionKind| only.iter().any(|wider| includes(wider, kind));
    let range = from_proto::range(params.range);
    let builder = Builder { analysis, features };

    let mut actions = Vec::new();
    if is_unfiltered || is_asked_for(&CodeActionKind::QUICKFIX) {
        actions.extend(builder.for_findings(range));
    }

    // Some clients cannot ask for a kind of action. They are offered "fix all" beside a quick fix,
    // if the file has more than one fixable finding.
    let fix_all_kind = if is_unfiltered && !actions.is_empty() && analysis.n_fixable() > 1 {
        Some(CodeActionKind::SOURCE_FIX_ALL)
    } else {
        [CodeActionKind::SOURCE_FIX_ALL, OWN_FIX_ALL]
            .into_iter()
            .find(is_asked_for)
    };
    if let Some(kind) = fix_all_kind
        && let Some(all) = analysis.fix_all(monitor)
    {
        let title = format!(
            "Apply all of hotfuse's fixes in this file ({})",
            all.n_fixes
        );
        actions.push(builder.editing(title, kind, all.edits));
    }

    if (is_unfiltered || is_asked_for(&CodeActionKind::REFACTOR_REWRITE))
        && let Some(edit) = analysis.dump_edit(range)
    {
        let title = "Dump these operators' arguments, with acl.op.start_dump_args".to_owned();
        actions.push(builder.editing(title, CodeActionKind::REFACTOR_REWRITE, vec![edit]));
    }

    // Unless the client asks for the overviews, they are offered only on the first line. Otherwise
    // the editor would show its light bulb for code actions on every line.
    let wants_overviews = is_asked_for(&REPORT) || is_unfiltered && range.end.line == 0;
    if wants_overviews && analysis.snapshot.has_profile() {
        actions.extend(builder.overviews());
    }
    actions
        .into_iter()
        .map(CodeActionOrCommand::CodeAction)
        .collect()
}

/// Whether `wider` includes `kind`. Dots arrange the kinds in a hierarchy, so `source` includes
/// `source.fixAll`.
fn includes(wider: &CodeActionKind, kind: &CodeActionKind) -> bool {
    let rest = kind.as_str().strip_prefix(wider.as_str());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

struct Builder<'a> {
    analysis: &'a Analysis,
    features: Features,
}

impl Builder<'_> {
    /// The fixes of the findings near `range`, then the ways to verify them, then the report.
    fn for_findings(&self, range: Range) -> Vec<CodeAction> {
        let findings = self.analysis.findings_near(range);
        let fixes = self.analysis.quick_fixes(&findings);
        let mut actions: Vec<_> = fixes.into_iter().map(|fix| self.quick_fix(fix)).collect();
        for finding in &findings {
            if let Some(arguments) = VerifyArgs::for_finding(self.analysis, finding) {
                let title = format!("Verify the fix for {}", finding.rule);
                let command = Command::Verify.link(title, &self.analysis.uri, arguments);
                actions.push(running(command, CodeActionKind::QUICKFIX));
            }
        }
        actions.extend(
            findings
                .iter()
                .find_map(|finding| self.owner_report(finding)),
        );
        actions
    }

    fn quick_fix(&self, fix: QuickFix) -> CodeAction {
        let title = quick_fix_title(&fix);
        let action = match fix.action {
            FixAction::Edit(edits) => self.editing(title, CodeActionKind::QUICKFIX, edits),
            FixAction::EditInstalled(edit) => {
                self.editing(title, CodeActionKind::QUICKFIX, vec![edit])
            }
            FixAction::WritePatch(arguments) => {
                let command = Command::WritePatch.link(title, &self.analysis.uri, arguments);
                running(command, CodeActionKind::QUICKFIX)
            }
        };
        CodeAction {
            diagnostics: Some(vec![to_proto::diagnostic(fix.diagnostic)]),
            is_preferred: fix.is_preferred.then_some(true),
            ..action
        }
    }

    fn owner_report(&self, finding: &Finding) -> Option<CodeAction> {
        let arguments = self.analysis.shapes_arguments(finding)?;
        let title = "Write a report for the operator's owner".to_owned();
        let command = Command::WriteShapes.link(title, &self.analysis.uri, arguments);
        Some(CodeAction {
            diagnostics: Some(vec![to_proto::diagnostic(
                self.analysis.diagnostic(finding),
            )]),
            ..running(command, CodeActionKind::QUICKFIX)
        })
    }

    fn overviews(&self) -> [CodeAction; 2] {
        let uri = &self.analysis.uri;
        let title = "Show the hotspots, and the findings without a source line".to_owned();
        let report = Command::ShowReport.link(title, uri, NoArgs {});
        let title = "Go to the hottest expression".to_owned();
        let hottest = Command::GoToHotspot.link(title, uri, GoToHotspotArgs::default());
        [running(report, REPORT), running(hottest, REPORT)]
    }

    fn editing(&self, title: String, kind: CodeActionKind, edits: Vec<FileEdit>) -> CodeAction {
        CodeAction {
            title,
            kind: Some(kind),
            edit: Some(to_proto::workspace_edit(edits, self.features)),
            ..CodeAction::default()
        }
    }
}

fn running(command: lsp::Command, kind: CodeActionKind) -> CodeAction {
    CodeAction {
        title: command.title.clone(),
        kind: Some(kind),
        command: Some(command),
        ..CodeAction::default()
    }
}
