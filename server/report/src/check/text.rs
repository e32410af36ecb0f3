//! The findings for a terminal, drawn as rustc draws a warning.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use hotfuse_engine::check::{CheckResults, CheckedFile};
use hotfuse_rules::{Finding, Message, RunFinding, Severity};

use super::summary;
use crate::{folded_line, overview, printable};

/// If a finding has more lines than this, only its first and last lines are shown.
const MAX_LINES: usize = 12;

/// The findings as text. The text has colour codes, which the caller removes unless it writes to a
/// terminal.
pub fn text(results: &CheckResults) -> String {
    let mut text = String::new();
    if let Some(overview) = results.overview() {
        text += &overview::text(&overview);
        text += "\n";
    }
    let mut folded_rules = Vec::new();
    for (file, finding) in results.findings() {
        if results.settings.folds(finding, file.is_followed) {
            folded_rules.push(finding.rule.as_str());
        } else {
            text += &draw_in_file(file, finding);
        }
    }
    for finding in results.run_findings() {
        if results.settings.rules.folds(finding.rule) {
            folded_rules.push(finding.rule);
        } else {
            text += &draw_in_run(finding);
        }
    }
    if let Some(line) = folded_line(folded_rules.into_iter()) {
        text += &format!("{} `--select RULE` shows them.\n\n", printable(&line));
    }
    let skipped = results.skipped_rules();
    if !skipped.is_empty() {
        text += "Not checked:\n";
        for (missing, rules) in skipped {
            text += &format!("  {}: {}\n", rules.join(", "), missing.explanation());
        }
        text += "\n";
    }
    text + &summary(results) + "\n"
}

/// The fixes of all files as one unified diff.
pub fn diff(results: &CheckResults) -> String {
    results
        .files
        .iter()
        .map(|file| file.diff.as_str())
        .collect()
}

fn draw_in_file(file: &CheckedFile, finding: &Finding) -> String {
    let lines = file.text.full_lines(finding.range);
    let code = &file.text.text()[lines];
    let span = finding.range.start - lines.start..finding.range.end - lines.start;
    let first = file.text.shown_line(lines.start);
    let cell = first.cell.map(|cell| format!(":cell {cell}"));
    let snippet = Snippet::source(code)
        .path(printable(&file.name) + &cell.unwrap_or_default())
        .line_start(first.line as usize)
        .fold(code.lines().count() > MAX_LINES)
        .annotation(AnnotationKind::Primary.span(span));
    let fixes = finding.fixed_by(&file.findings).fixes.iter().map(|fix| {
        Level::HELP.message(format!(
            "{} ({} fix)",
            fix.title,
            fix.applicability.as_str()
        ))
    });
    let message = finding.full_message(&file.findings);
    let group = titled(finding.severity, &finding.rule, &message).element(snippet);
    draw(with_notes(group, &message).elements(fixes))
}

fn draw_in_run(finding: &RunFinding) -> String {
    let group = titled(finding.severity, finding.rule, &finding.message);
    draw(with_notes(group, &finding.message))
}

fn titled<'a>(severity: Severity, rule: &'a str, message: &Message) -> Group<'a> {
    let level = match severity {
        Severity::Warning => Level::WARNING,
        Severity::Information => Level::INFO,
        Severity::Hint => Level::NOTE.with_name("hint"),
    };
    Group::with_title(level.primary_title(printable(&message.headline())).id(rule))
}

fn with_notes<'a>(group: Group<'a>, message: &Message) -> Group<'a> {
    let notes = message.sentences().into_iter();
    group.elements(notes.map(|note| Level::NOTE.message(printable(&note))))
}

fn draw(group: Group<'_>) -> String {
    Renderer::styled().render(&[group]) + "\n\n"
}
