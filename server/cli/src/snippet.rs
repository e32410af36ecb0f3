//! Findings, drawn as rustc draws a warning.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use hotfuse_workspace::folded_line;
use hotfuse_workspace::rules::{Finding, RunFinding, Severity};

use crate::check::{Checked, CheckedFile};
use crate::output::printable;

/// Of a longer finding, only the ends are shown.
const MAX_LINES: usize = 12;

pub(crate) fn report(checked: &Checked<'_>) -> String {
    let is_shown = |(file, finding): &(&CheckedFile, &Finding)| {
        !checked.checker.folds(finding, file.is_followed)
    };
    let (shown, folded): (Vec<_>, Vec<_>) = checked.findings().into_iter().partition(is_shown);
    let (unplaced, background): (Vec<&RunFinding>, Vec<_>) = checked
        .run_findings()
        .iter()
        .partition(|finding| !checked.checker.rules.folds(finding.rule));
    let folded = folded.iter().map(|(_, finding)| finding.rule.as_str());
    let folded = folded.chain(background.iter().map(|finding| finding.rule));
    let folded = folded_line(folded)
        .map(|line| format!("{} `--select RULE` shows them.\n\n", printable(&line)));
    let opening = checked
        .opening
        .as_ref()
        .map(|opening| opening.text() + "\n");
    let placed = shown
        .into_iter()
        .map(|(file, finding)| render(file, finding));
    let unplaced = unplaced.into_iter().map(|finding| {
        let notes = finding
            .message
            .sentences()
            .into_iter()
            .map(|note| Level::NOTE.message(printable(&note)));
        drawn(
            Group::with_title(
                level(finding.severity)
                    .primary_title(printable(&finding.message.headline()))
                    .id(finding.rule),
            )
            .elements(notes),
        )
    });
    let skipped: String = checked
        .skipped()
        .iter()
        .map(|(missing, ids)| format!("  {}: {}\n", ids.join(", "), missing.explanation()))
        .collect();
    opening
        .into_iter()
        .chain(placed)
        .chain(unplaced)
        .chain(folded)
        .chain((!skipped.is_empty()).then(|| format!("Not checked:\n{skipped}\n")))
        .collect()
}

fn level(severity: Severity) -> Level<'static> {
    match severity {
        Severity::Warning => Level::WARNING,
        Severity::Information => Level::INFO,
        Severity::Hint => Level::NOTE.with_name("hint"),
    }
}

fn drawn(group: Group<'_>) -> String {
    Renderer::styled().render(&[group]) + "\n\n"
}

fn render(file: &CheckedFile, finding: &Finding) -> String {
    let lines = file.text.full_lines(finding.range);
    let snippet = Snippet::source(&file.text.text()[lines])
        .path(printable(&file.path))
        .line_start(file.text.line(lines.start) as usize)
        .fold(file.text.text()[lines].lines().count() > MAX_LINES)
        .annotation(
            AnnotationKind::Primary
                .span(finding.range.start - lines.start..finding.range.end - lines.start),
        );
    let message = finding.full_message(&file.findings);
    let fixes = finding.fixed_by(&file.findings).fixes.iter().map(|fix| {
        Level::HELP.message(format!(
            "{} ({} fix)",
            fix.title,
            fix.applicability.as_str()
        ))
    });
    let group = level(finding.severity)
        .primary_title(printable(&message.headline()))
        .id(&finding.rule)
        .element(snippet)
        .elements(
            message
                .sentences()
                .into_iter()
                .map(|note| Level::NOTE.message(printable(&note))),
        )
        .elements(fixes);
    drawn(group)
}
