//! The findings as a SARIF 2.1 log, for code scanning. The structs are named as in the standard.

use std::path::Path;

use hotfuse_engine::check::{CheckResults, CheckedFile};
use hotfuse_rules::{Finding, RunFinding, Severity};
use hotfuse_syntax::{Text, TextRange};
use hotfuse_workspace::name_beside;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::finding_json::RangeJson;
use crate::json_document;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

pub fn sarif(checked: &CheckResults) -> String {
    let mut results = checked
        .findings_by_file()
        .map(|(file, finding)| result_in_file(file, finding))
        .collect_vec();
    if let Some(overview) = checked.overview() {
        let profile = overview.run.path.display().to_string();
        results.extend(
            overview
                .run_findings
                .iter()
                .map(|finding| result_in_run(&profile, finding)),
        );
    }
    let ids = results.iter().map(|result| result.rule_id).sorted().dedup();
    let driver = ToolComponent {
        name: "hotfuse",
        version: env!("CARGO_PKG_VERSION"),
        rules: ids.map(|id| rule(checked, id)).collect(),
    };
    json_document(&Log {
        schema: "https://json.schemastore.org/sarif-2.1.0.json",
        version: "2.1.0",
        runs: [Run {
            tool: Tool { driver },
            column_kind: "unicodeCodePoints",
            results,
        }],
    })
}

fn rule<'a>(checked: &CheckResults, id: &'a str) -> ReportingDescriptor<'a> {
    let (summary, page) = checked.settings.rules.documentation(id).unwrap_or_default();
    ReportingDescriptor {
        id,
        short_description: PlainText { text: summary },
        help: Help {
            text: page.clone(),
            markdown: page,
        },
    }
}

fn result_in_file<'a>(file: &CheckedFile, finding: &'a Finding) -> SarifResult<'a> {
    if file.text.is_notebook() {
        return result_in_notebook(file, finding);
    }
    let fixes = finding.fixed_by(&file.findings).fixes.iter();
    SarifResult {
        rule_id: &finding.rule,
        level: level(finding.severity),
        message: message(&finding.full_message(&file.findings).to_string()),
        locations: [location(
            &file.name,
            Some(region(&file.text, finding.range)),
        )],
        fixes: Some(fixes.map(|found| fix(file, found)).collect()),
        properties: Properties {
            cost_us: finding.cost.map(|cost| cost.total().as_micros()),
            in_cell: None,
        },
    }
}

/// A region or a fix would count the lines of the notebook's JSON, so there is neither. The message,
/// a logical location and the properties name the cell.
fn result_in_notebook<'a>(file: &CheckedFile, finding: &'a Finding) -> SarifResult<'a> {
    let line = file.text.shown_line(finding.range.start);
    let cell = line.cell.map(|cell| LogicalLocation {
        name: format!("cell {cell}"),
    });
    SarifResult {
        rule_id: &finding.rule,
        level: level(finding.severity),
        message: message(&format!("{line}: {}", finding.full_message(&file.findings))),
        locations: [Location {
            logical_locations: cell.into_iter().collect(),
            ..location(&file.name, None)
        }],
        fixes: None,
        properties: Properties {
            cost_us: finding.cost.map(|cost| cost.total().as_micros()),
            in_cell: Some(RangeJson::new(&file.text, finding.range)),
        },
    }
}

/// The result for a finding without a source line. Code scanning drops a result that has no
/// location, so the profile's file serves as the location.
fn result_in_run<'a>(profile: &str, finding: &RunFinding) -> SarifResult<'a> {
    SarifResult {
        rule_id: finding.rule,
        level: level(finding.severity),
        message: message(&finding.message.to_string()),
        locations: [location(profile, None)],
        fixes: None,
        properties: Properties {
            cost_us: finding.cost.map(|cost| cost.total().as_micros()),
            in_cell: None,
        },
    }
}

fn fix(file: &CheckedFile, fix: &hotfuse_rules::Fix) -> Fix {
    let replacements = fix.edits.iter().map(|edit| Replacement {
        deleted_region: region(&file.text, edit.range),
        inserted_content: PlainText {
            text: edit.text.clone(),
        },
    });
    let own = ArtifactChange {
        artifact_location: artifact(&file.name),
        replacements: replacements.collect(),
    };
    let modules = fix.kernels().iter().map(|new| ArtifactChange {
        artifact_location: artifact(&name_beside(&file.name, &new.path)),
        replacements: vec![Replacement {
            deleted_region: Region {
                start_line: new.line,
                start_column: new.column,
                end_line: new.line,
                end_column: new.column,
            },
            inserted_content: PlainText {
                text: new.text.clone(),
            },
        }],
    });
    Fix {
        description: PlainText {
            text: format!("{} ({})", fix.title, fix.applicability.as_str()),
        },
        artifact_changes: std::iter::once(own).chain(modules).collect(),
    }
}

fn level(severity: Severity) -> &'static str {
    match severity {
        Severity::Warning => "warning",
        Severity::Information | Severity::Hint => "note",
    }
}

/// SARIF reads `[text](target)` in a message as a link, so the bracket is escaped.
fn message(text: &str) -> PlainText {
    PlainText {
        text: text.replace("](", "\\]("),
    }
}

fn location(path: &str, region: Option<Region>) -> Location {
    Location {
        physical_location: PhysicalLocation {
            artifact_location: artifact(path),
            region,
        },
        logical_locations: Vec::new(),
    }
}

fn region(text: &Text, range: TextRange) -> Region {
    let start = text.position(range.start);
    let end = text.position(range.end);
    Region {
        start_line: start.line,
        start_column: start.column,
        end_line: end.line,
        end_column: end.column,
    }
}

fn artifact(path: &str) -> ArtifactLocation {
    let slashed = path.replace(std::path::MAIN_SEPARATOR, "/");
    let bare = slashed.trim_start_matches("./").trim_start_matches('/');
    let escaped = utf8_percent_encode(bare, ESCAPED_IN_PATHS);
    let scheme = if Path::new(path).is_absolute() {
        "file:///"
    } else {
        ""
    };
    ArtifactLocation {
        uri: format!("{scheme}{escaped}"),
    }
}

#[derive(Serialize)]
struct Log<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    version: &'static str,
    runs: [Run<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Run<'a> {
    tool: Tool<'a>,
    column_kind: &'static str,
    results: Vec<SarifResult<'a>>,
}

#[derive(Serialize)]
struct Tool<'a> {
    driver: ToolComponent<'a>,
}

#[derive(Serialize)]
struct ToolComponent<'a> {
    name: &'static str,
    version: &'static str,
    rules: Vec<ReportingDescriptor<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ReportingDescriptor<'a> {
    id: &'a str,
    short_description: PlainText,
    help: Help,
}

#[derive(Serialize)]
struct Help {
    text: String,
    markdown: String,
}

#[derive(Serialize)]
struct PlainText {
    text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SarifResult<'a> {
    rule_id: &'a str,
    level: &'static str,
    message: PlainText,
    locations: [Location; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    fixes: Option<Vec<Fix>>,
    properties: Properties,
}

#[derive(Serialize)]
struct Properties {
    cost_us: Option<f64>,
    #[serde(flatten)]
    in_cell: Option<RangeJson>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Location {
    physical_location: PhysicalLocation,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    logical_locations: Vec<LogicalLocation>,
}

#[derive(Serialize)]
struct LogicalLocation {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PhysicalLocation {
    artifact_location: ArtifactLocation,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<Region>,
}

#[derive(Serialize)]
struct ArtifactLocation {
    uri: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Region {
    start_line: u32,
    start_column: u32,
    end_line: u32,
    end_column: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fix {
    description: PlainText,
    artifact_changes: Vec<ArtifactChange>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ArtifactChange {
    artifact_location: ArtifactLocation,
    replacements: Vec<Replacement>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Replacement {
    deleted_region: Region,
    inserted_content: PlainText,
}
