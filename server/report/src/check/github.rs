//! The findings as workflow commands, which GitHub Actions shows on the changed lines.

use hotfuse_engine::check::{CheckResults, CheckedFile};
use hotfuse_rules::{Finding, Severity};

pub fn github(results: &CheckResults) -> String {
    let mut commands = String::new();
    for (file, finding) in results.findings_by_file() {
        let mut message = finding.full_message(&file.findings).to_string();
        if file.text.is_notebook() {
            let line = file.text.shown_line(finding.range.start);
            message.insert_str(0, &format!("{line}: "));
        }
        commands += &command(
            finding.severity,
            &location(file, finding),
            &finding.rule,
            &message,
        );
    }
    for finding in results.run_findings() {
        commands += &command(
            finding.severity,
            "",
            finding.rule,
            &finding.message.to_string(),
        );
    }
    commands
}

fn command(severity: Severity, location: &str, rule: &str, message: &str) -> String {
    let level = match severity {
        Severity::Warning => "warning",
        Severity::Information | Severity::Hint => "notice",
    };
    let title = escape_property(&format!("hotfuse ({rule})"));
    format!(
        "::{level} {location}title={title}::{}\n",
        escape_data(message)
    )
}

/// The properties that place an annotation, each followed by a comma.
fn location(file: &CheckedFile, finding: &Finding) -> String {
    let path = escape_property(file.name.trim_start_matches("./"));
    // GitHub counts the lines of a notebook's JSON, so the message names the place instead.
    if file.text.is_notebook() {
        return format!("file={path},");
    }
    let start = file.text.position(finding.range.start);
    let end = file.text.position(finding.range.end);
    let mut properties = format!("file={path},line={},endLine={},", start.line, end.line);
    // GitHub drops an annotation that has columns and spans lines.
    if start.line == end.line {
        properties += &format!("col={},endColumn={},", start.column, end.column);
    }
    properties
}

/// Escapes text for a workflow command. An unescaped line end in a path or a message would start
/// another command.
fn escape_data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
