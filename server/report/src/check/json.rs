//! The findings as JSON.

use hotfuse_engine::check::CheckResults;
use serde::Serialize;

use crate::finding_json::FindingJson;
use crate::json_document;
use crate::summary_json::SummaryJson;

#[derive(Serialize)]
struct CheckJson<'a> {
    summary: Option<SummaryJson<'a>>,
    target: &'static str,
    findings: Vec<FindingJson<'a>>,
    skipped_checks: Vec<SkippedCheckJson>,
}

#[derive(Serialize)]
struct SkippedCheckJson {
    rule: &'static str,
    reason: &'static str,
}

pub fn json(results: &CheckResults) -> String {
    let in_files = results.findings().into_iter();
    let in_files =
        in_files.map(|(file, finding)| FindingJson::in_file(file.as_file_findings(), finding));
    let in_run = results.run_findings().into_iter().map(FindingJson::in_run);
    let mut skipped_checks = Vec::new();
    for (missing, rules) in results.skipped_rules() {
        for rule in rules {
            skipped_checks.push(SkippedCheckJson {
                rule,
                reason: missing.explanation(),
            });
        }
    }
    let profiled = results.overview().zip(results.profile.as_ref());
    json_document(&CheckJson {
        summary: profiled
            .map(|(overview, profile)| SummaryJson::new(&overview, &profile.placed.attribution)),
        target: results.settings.platform.target.as_str(),
        findings: in_files.chain(in_run).collect(),
        skipped_checks,
    })
}
