//! A finding, drawn as rustc draws a warning.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use hotfuse_workspace::rules::{Finding, Severity};

use crate::check::CheckedFile;
use crate::output::printable;

pub(crate) fn render(file: &CheckedFile, finding: &Finding) -> String {
    let level = match finding.severity {
        Severity::Warning => Level::WARNING,
        Severity::Information => Level::INFO,
        Severity::Hint => Level::NOTE.with_name("hint"),
    };
    let lines = file.module.full_lines(finding.range);
    let snippet = Snippet::source(&file.module.text()[lines])
        .path(printable(&file.path))
        .line_start(file.module.line(lines.start) as usize)
        .fold(false)
        .annotation(
            AnnotationKind::Primary.span(finding.range.start - lines.start..finding.range.end - lines.start),
        );
    let fixes = finding
        .fixes
        .iter()
        .map(|fix| Level::HELP.message(format!("{} ({} fix)", fix.title, fix.applicability.as_str())));
    let group = level
        .primary_title(printable(&finding.headline))
        .id(&finding.rule)
        .element(snippet)
        .elements(finding.notes.iter().map(|note| Level::NOTE.message(printable(note))))
        .elements(fixes);
    Renderer::styled().render(&[group]) + "\n\n"
}
