//! The hotspots, and the findings that no file can show, as a Markdown page for any client.

use hotfuse_workspace::OpenCosts;
use hotfuse_workspace::rules::Severity;
use itertools::Itertools;
use tower_lsp::lsp_types::Url;

use crate::markup::Markup;
use crate::views::View;
use crate::views::hotspots::Hotspots;

const N_HOTSPOTS: usize = 15;

pub(crate) fn page(view: &View, costs: &OpenCosts) -> String {
    let (run, checker, mut text) = (costs.run(), &view.snapshot.checker, Markup::new(true));
    text.paragraph("# hotfuse report".to_owned());
    text.paragraph(format!("From {} ({}).", text.code(&run.path.display().to_string()), run.description()));
    let rows = Hotspots::new(view).map(|hotspots| hotspots.expressions()).unwrap_or_default();
    if !rows.is_empty() {
        text.paragraph("## Hottest expressions".to_owned());
    }
    for row in rows.into_iter().take(N_HOTSPOTS) {
        let line = row.location.as_ref().map_or(1, |location| location.range.start.line + 1);
        let place = text.link(&row.place, row.location.map(|location| location.uri), line);
        text.paragraph(format!("- {place} {}: {}", text.code(&row.name), run.scale.describe(&row.cost)));
    }
    let findings = costs.placed().run_findings(checker);
    for (severity, findings) in &findings.into_iter().chunk_by(|finding| finding.severity) {
        text.paragraph(
            match severity {
                Severity::Warning => "## Warnings without a source line",
                Severity::Information => "## Information without a source line",
                Severity::Hint => "## Hints without a source line",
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
