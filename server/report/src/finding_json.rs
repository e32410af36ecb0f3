//! A finding, in the JSON of both `check` and `hotspots`.

use hotfuse_engine::overview::FileFindings;
use hotfuse_rules::{Finding, Fix, RunFinding};
use hotfuse_syntax::{Text, TextRange};
use hotfuse_workspace::name_beside;
use serde::Serialize;

/// One finding as JSON. The path and the range are null for a finding that has no source line.
#[derive(Serialize)]
pub(crate) struct FindingJson<'a> {
    rule: &'a str,
    severity: &'static str,
    message: String,
    path: Option<&'a str>,
    #[serde(flatten)]
    range: RangeJson,
    cost_us: Option<f64>,
    /// The most bytes that the fix could free. Null where none were measured.
    freed_bytes: Option<u64>,
    fix: Option<FixJson<'a>>,
    other_fixes: Vec<FixJson<'a>>,
}

#[derive(Serialize)]
struct FixJson<'a> {
    title: &'a str,
    applicability: &'static str,
    edits: Vec<EditJson<'a>>,
}

#[derive(Serialize)]
struct EditJson<'a> {
    /// The file, if it is another than the finding's. That file may not exist yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(flatten)]
    range: RangeJson,
    text: &'a str,
}

/// A range in a file. Lines and columns count from 1, columns are in characters, and the end is
/// exclusive.
#[derive(Default, Serialize)]
pub(crate) struct RangeJson {
    /// In a notebook, the cell's position among all cells, from 1. Lines count within the cell.
    #[serde(skip_serializing_if = "Option::is_none")]
    cell: Option<u32>,
    line: Option<u32>,
    column: Option<u32>,
    end_line: Option<u32>,
    end_column: Option<u32>,
}

impl<'a> FindingJson<'a> {
    pub(crate) fn in_file(file: FileFindings<'a>, finding: &'a Finding) -> Self {
        let fixes = &finding.fixed_by(file.findings).fixes;
        let mut fixes = fixes.iter().map(|fix| FixJson::new(file, fix));
        Self {
            rule: &finding.rule,
            severity: finding.severity.as_str(),
            message: finding.full_message(file.findings).to_string(),
            path: Some(file.name),
            range: RangeJson::new(file.text, finding.range),
            cost_us: finding.cost.map(|cost| cost.total().as_micros()),
            freed_bytes: (finding.freed_bytes > 0).then_some(finding.freed_bytes),
            fix: fixes.next(),
            other_fixes: fixes.collect(),
        }
    }

    pub(crate) fn in_run(finding: &RunFinding) -> Self {
        Self {
            rule: finding.rule,
            severity: finding.severity.as_str(),
            message: finding.message.to_string(),
            path: None,
            range: RangeJson::default(),
            cost_us: finding.cost.map(|cost| cost.total().as_micros()),
            freed_bytes: None,
            fix: None,
            other_fixes: Vec::new(),
        }
    }
}

impl<'a> FixJson<'a> {
    fn new(file: FileFindings<'_>, fix: &'a Fix) -> Self {
        let edits = fix.edits.iter().map(|edit| EditJson {
            path: None,
            range: RangeJson::new(file.text, edit.range),
            text: &edit.text,
        });
        let of_modules = fix.kernels().iter().map(|new| EditJson {
            path: Some(name_beside(file.name, &new.path)),
            range: RangeJson {
                cell: None,
                line: Some(new.line),
                column: Some(new.column),
                end_line: Some(new.line),
                end_column: Some(new.column),
            },
            text: &new.text,
        });
        Self {
            title: &fix.title,
            applicability: fix.applicability.as_str(),
            edits: edits.chain(of_modules).collect(),
        }
    }
}

impl RangeJson {
    pub(crate) fn new(text: &Text, range: TextRange) -> Self {
        let (cell, [start, end]) = text.shown_range(range);
        Self {
            cell,
            line: Some(start.line),
            column: Some(start.column),
            end_line: Some(end.line),
            end_column: Some(end.column),
        }
    }
}
