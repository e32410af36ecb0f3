//! Findings as a SARIF 2.1 log, for code scanning.

use std::path::Path;

use hotfuse_workspace::rules::{Finding, Fix, Severity};
use hotfuse_workspace::syntax::{Edit, TextRange};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::check::{Checked, CheckedFile};
use crate::json;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

pub(crate) fn log(checked: &Checked<'_>) -> String {
    let Checked {
        files,
        checker,
        profiled,
        ..
    } = checked;
    let run_findings = checked.run_findings();
    let findings = || {
        files
            .iter()
            .flat_map(|file| file.findings.iter().map(move |finding| (file, finding)))
    };
    let ids = findings()
        .map(|(_, finding)| finding.rule.as_str())
        .chain(run_findings.iter().map(|finding| finding.rule))
        .sorted()
        .dedup()
        .collect_vec();
    // Code scanning drops a result without a location.
    let in_profile = run_findings.iter().map(|finding| {
        let path = profiled.map(|profiled| uri(&profiled.run.path.display().to_string()));
        json!({
            "ruleId": finding.rule,
            "level": level(finding.severity),
            "message": { "text": plain(&finding.message.to_string()) },
            "locations": [{ "physicalLocation": { "artifactLocation": { "uri": path } } }],
            "properties": { "cost_us": finding.cost.map(|cost| cost.total().as_micros()) },
        })
    });
    let rule = |id: &&str| {
        let (summary, page) = checker.rules.documentation(id).unwrap_or_default();
        json!({ "id": id, "shortDescription": { "text": summary }, "help": { "text": page, "markdown": page } })
    };
    json::document(&json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "hotfuse", "version": env!("CARGO_PKG_VERSION"), "rules": ids.iter().map(rule).collect::<Value>() } },
            "columnKind": "unicodeCodePoints",
            "results": findings().map(|(file, finding)| result(file, finding)).chain(in_profile).collect::<Value>(),
        }],
    }))
}

fn result(file: &CheckedFile, finding: &Finding) -> Value {
    let artifact = json!({ "uri": uri(&file.path) });
    let region = |range: TextRange| {
        let start = file.text.position(range.start);
        let end = file.text.position(range.end);
        json!({ "startLine": start.line, "startColumn": start.column, "endLine": end.line, "endColumn": end.column })
    };
    let replacement = |edit: &Edit| json!({ "deletedRegion": region(edit.range), "insertedContent": { "text": edit.text } });
    let fix = |fix: &Fix| {
        json!({
            "description": { "text": format!("{} ({})", fix.title, fix.applicability.as_str()) },
            "artifactChanges": [{ "artifactLocation": artifact, "replacements": fix.edits.iter().map(replacement).collect::<Value>() }],
        })
    };
    json!({
        "ruleId": finding.rule,
        "level": level(finding.severity),
        "message": { "text": plain(&finding.full_message(&file.findings).to_string()) },
        "locations": [{ "physicalLocation": { "artifactLocation": artifact, "region": region(finding.range) } }],
        "fixes": finding.fixed_by(&file.findings).fixes.iter().map(fix).collect::<Value>(),
        "properties": { "cost_us": finding.cost.map(|cost| cost.total().as_micros()) },
    })
}

fn level(severity: Severity) -> &'static str {
    if severity == Severity::Warning {
        "warning"
    } else {
        "note"
    }
}

/// SARIF reads `[text](target)` in a message as a link.
fn plain(message: &str) -> String {
    message.replace("](", "\\](")
}

fn uri(path: &str) -> String {
    let slashed = path.replace(std::path::MAIN_SEPARATOR, "/");
    let escaped = utf8_percent_encode(
        slashed.trim_start_matches("./").trim_start_matches('/'),
        ESCAPED_IN_PATHS,
    );
    if Path::new(path).is_absolute() {
        format!("file:///{escaped}")
    } else {
        escaped.to_string()
    }
}
