//! Findings as workflow commands, which GitHub Actions shows on the changed lines.

use hotfuse_workspace::rules::{Finding, Severity};

use crate::check::{Checked, CheckedFile};

pub(crate) fn annotations(checked: &Checked<'_>) -> String {
    let placed = checked.files.iter().flat_map(|file| {
        file.findings
            .iter()
            .map(|finding| annotation(file, finding))
    });
    let unplaced = checked.run_findings().iter().map(|finding| {
        format!(
            "::{} title=hotfuse ({})::{}\n",
            level(finding.severity),
            finding.rule,
            data(&finding.message.to_string())
        )
    });
    placed.chain(unplaced).collect()
}

fn level(severity: Severity) -> &'static str {
    if severity == Severity::Warning {
        "warning"
    } else {
        "notice"
    }
}

fn annotation(file: &CheckedFile, finding: &Finding) -> String {
    let level = level(finding.severity);
    let start = file.text.position(finding.range.start);
    let end = file.text.position(finding.range.end);
    // GitHub drops an annotation that has columns and spans lines.
    let columns = if start.line == end.line {
        format!(",col={},endColumn={}", start.column, end.column)
    } else {
        String::new()
    };
    format!(
        "::{level} file={},line={},endLine={}{columns},title={}::{}\n",
        property(file.path.trim_start_matches("./")),
        start.line,
        end.line,
        property(&format!("hotfuse ({})", finding.rule)),
        data(&finding.full_message(&file.findings).to_string()),
    )
}

/// A line end in a path or a message would otherwise start a command of its own.
fn data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
