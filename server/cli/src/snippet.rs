//! Findings, drawn as rustc draws a warning.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use hotfuse_workspace::rules::{Finding, Severity};

use crate::check::{Checked, CheckedFile};
use crate::output::printable;

/// Of a longer finding, only the ends are shown.
const MAX_LINES: usize = 12;

pub(crate) fn report(checked: &Checked<'_>) -> String {
    let placed =
        checked.files.iter().flat_map(|file| file.findings.iter().map(|finding| render(file, finding)));
    let unplaced = checked.run_findings.iter().map(|finding| {
        let notes = finding.notes.iter().map(|note| Level::NOTE.message(printable(note)));
        drawn(
            Group::with_title(
                level(finding.severity).primary_title(printable(&finding.headline)).id(finding.rule),
            )
            .elements(notes),
        )
    });
    let skipped: String = checked
        .skipped()
        .iter()
        .map(|(missing, ids)| format!("  {}: {}\n", ids.join(", "), missing.explanation()))
        .collect();
    placed
        .chain(unplaced)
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
            AnnotationKind::Primary.span(finding.range.start - lines.start..finding.range.end - lines.start),
        );
    let fixes = finding
        .fixes
        .iter()
        .map(|fix| Level::HELP.message(format!("{} ({} fix)", fix.title, fix.applicability.as_str())));
    let group = level(finding.severity)
        .primary_title(printable(&finding.headline))
        .id(&finding.rule)
        .element(snippet)
        .elements(finding.notes.iter().map(|note| Level::NOTE.message(printable(note))))
        .elements(fixes);
    drawn(group)
}
