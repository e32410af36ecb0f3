//! The findings that no open file can show, as a Markdown page.

use hotfuse_workspace::OpenCosts;
use hotfuse_workspace::rules::Severity;
use itertools::Itertools;
use tower_lsp::lsp_types::Url;

use crate::folder::Snapshot;
use crate::markup::Markup;

pub(crate) fn page(snapshot: &Snapshot, costs: &OpenCosts) -> String {
    let (run, checker, mut text) = (costs.run(), &snapshot.checker, Markup::new(true));
    text.paragraph("# hotfuse: findings without a source line".to_owned());
    text.paragraph(format!("From {} ({}).", text.code(&run.path.display().to_string()), run.description()));
    let findings = costs.placed().run_findings(checker);
    if findings.is_empty() {
        text.paragraph("There are none.".to_owned());
    }
    for (severity, findings) in &findings.into_iter().chunk_by(|finding| finding.severity) {
        text.paragraph(
            match severity {
                Severity::Warning => "## Warnings",
                Severity::Information => "## Information",
                Severity::Hint => "## Hints",
            }
            .to_owned(),
        );
        for finding in findings {
            let page = checker.page_file(finding.rule).and_then(|path| Url::from_file_path(path).ok());
            text.paragraph(format!(
                "- {}: {}",
                text.link(finding.rule, page, 1),
                text.prose(&finding.message())
            ));
        }
    }
    let skipped = run.diagnoses.skipped(&checker.rules);
    if !skipped.is_empty() {
        text.paragraph("## Not checked".to_owned());
    }
    for (missing, ids) in skipped {
        text.paragraph(format!(
            "- {}: {}.",
            ids.iter().map(|id| text.code(id)).join(", "),
            text.prose(missing.explanation())
        ));
    }
    text.finish().value + "\n"
}
