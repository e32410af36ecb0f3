//! The hotspots, and the findings that no file can show, as a Markdown page for any client.

use hotfuse_workspace::profile::Monitor;
use hotfuse_workspace::rules::Severity;
use hotfuse_workspace::{OpenCosts, Overview, folded_line};
use itertools::Itertools;
use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::{Location, Url};

use crate::markup::Markup;
use crate::views::View;
use crate::views::hotspots::Hotspots;
use crate::views::survey::Survey;

const N_HOTSPOTS: usize = 15;

pub(crate) fn page(view: &View, costs: &OpenCosts) -> Result<String> {
    let survey = Survey::new(view, &Monitor::default())?;
    let run = costs.run();
    let checker = &view.snapshot.checker;
    let mut text = Markup::new(true);
    text.paragraph("# hotfuse report".to_owned());
    text.paragraph(format!(
        "From {} ({}).",
        text.code(&run.path.display().to_string()),
        run.description()
    ));
    write_overview(&mut text, &survey);
    let rows = Hotspots::new(view)
        .map(|hotspots| hotspots.expressions())
        .unwrap_or_default();
    if !rows.is_empty() {
        text.paragraph("## Hottest expressions".to_owned());
    }
    for row in rows.into_iter().take(N_HOTSPOTS) {
        let line = row
            .location
            .as_ref()
            .map_or(1, |location| location.range.start.line + 1);
        let place = text.link(&row.place, row.location.map(|location| location.uri), line);
        text.paragraph(format!(
            "- {place} {}: {}",
            text.code(&row.name),
            run.scale.describe(&row.cost)
        ));
    }
    let findings = survey
        .run_findings()
        .into_iter()
        .filter(|finding| !checker.rules.folds(finding.rule));
    for (severity, findings) in &findings.chunk_by(|finding| finding.severity) {
        text.paragraph(
            match severity {
                Severity::Warning => "## Warnings without a source line",
                Severity::Information => "## Information without a source line",
                Severity::Hint => "## Hints without a source line",
            }
            .to_owned(),
        );
        for finding in findings {
            let page = checker
                .page_file(finding.rule)
                .and_then(|path| Url::from_file_path(path).ok());
            text.paragraph(format!(
                "- {}: {}",
                text.link(finding.rule, page, 1),
                text.prose(&finding.message.to_string())
            ));
        }
    }
    if let Some(line) = folded_line(survey.folded_rules().into_iter()) {
        text.paragraph(text.prose(&line));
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
    Ok(text.finish().value + "\n")
}

fn write_overview(text: &mut Markup, survey: &Survey<'_>) {
    let Some(overview) = survey.overview() else {
        return;
    };
    text.paragraph(text.prose(&overview.headline));
    for row in &overview.account {
        text.paragraph(format!(
            "- {}, {}: {}",
            row.time,
            text.prose(&row.percent()),
            row.name
        ));
    }
    for sentence in &overview.phases {
        text.paragraph(text.prose(sentence));
    }
    text.paragraph("## Do first".to_owned());
    if overview.first.is_empty() {
        text.paragraph(text.prose(Overview::NOTHING_TO_DO));
    }
    for (number, action) in (1..).zip(&overview.first) {
        let link = |(name, location): (String, Location)| {
            text.link(&name, Some(location.uri), location.range.start.line + 1)
        };
        let place = survey.place_of(action).map(link).unwrap_or_default();
        text.paragraph(format!(
            "{number}. {} {place}",
            text.prose(&action.message())
        ));
    }
}
