//! The report as a Markdown page, which any editor can open. It has the overview, the hotspots, and
//! the findings that no source file can show.

use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::editor::{Location, Survey, View};
use hotfuse_engine::hotspots::Hotspots;
use hotfuse_rules::Severity;
use itertools::Itertools;

use super::markup::{Format, Markup};
use super::overview_text;
use crate::folded_line;
use crate::hotspots::expression_name;
use crate::overview::{NOTHING_TO_DO, OverviewText};

const N_HOTSPOTS: usize = 15;

pub fn report_page(survey: &Survey<'_>) -> String {
    let mut text = Markup::new(Format::Markdown);
    text.paragraph("# hotfuse report");
    if let Some(hotspots) = survey.view.hotspots() {
        let path = text.code(&hotspots.run.path.display().to_string());
        text.paragraph(format!("From {path} ({}).", hotspots.run.description()));
        if let Some(overview) = overview_text(survey) {
            write_overview(&mut text, &overview);
        }
        write_hotspots(&mut text, survey.view, &hotspots);
    }
    write_run_findings(&mut text, survey);
    write_skipped_rules(&mut text, survey);
    text.finish() + "\n"
}

fn write_overview(text: &mut Markup, overview: &OverviewText<Location>) {
    text.paragraph(text.prose(&overview.headline));
    for row in &overview.account {
        let percent = text.prose(&row.percent);
        text.paragraph(format!("- {}, {percent}: {}", row.time, row.name));
    }
    for sentence in &overview.phases {
        text.paragraph(text.prose(sentence));
    }

    text.paragraph("## Do first");
    if overview.first.is_empty() {
        text.paragraph(text.prose(NOTHING_TO_DO));
    }
    for (number, action) in (1..).zip(&overview.first) {
        let message = text.prose(format!("{}. {}", action.problem, action.remedy).trim_end());
        let link = match &action.place {
            Some(place) => link(text, place, action.location.as_ref()),
            None => String::new(),
        };
        text.paragraph(format!("{number}. {message} {link}"));
    }
}

fn write_hotspots(text: &mut Markup, view: &View, hotspots: &Hotspots<'_>) {
    let expressions = hotspots.expressions();
    if !expressions.is_empty() {
        text.paragraph("## Hottest expressions");
    }
    for hot in expressions.into_iter().take(N_HOTSPOTS) {
        let range = hot.place.range;
        let place = format!(
            "{}:{}",
            hot.file.name,
            hot.file.module.shown_line(range.start)
        );
        let location = view.location(hot.file.path, &hot.file.module, range);
        let link = link(text, &place, location.as_ref());
        let code = text.code(&expression_name(hot));
        let cost = hotspots.totals().describe(&hot.place.own());
        text.paragraph(format!("- {link} {code}: {cost}"));
    }
}

fn write_run_findings(text: &mut Markup, survey: &Survey<'_>) {
    let findings = survey.listed_run_findings();
    for group in findings.chunk_by(|a, b| a.severity == b.severity) {
        text.paragraph(match group[0].severity {
            Severity::Warning => "## Warnings without a source line",
            Severity::Information => "## Information without a source line",
            Severity::Hint => "## Hints without a source line",
        });
        for finding in group {
            let page = survey.view.snapshot.rule_page(finding.rule);
            let rule = text.link(finding.rule, page.as_ref(), 1);
            let message = text.prose(&finding.message.to_string());
            text.paragraph(format!("- {rule}: {message}"));
        }
    }
    if let Some(line) = folded_line(survey.folded_rules().into_iter()) {
        text.paragraph(text.prose(&line));
    }
}

fn write_skipped_rules(text: &mut Markup, survey: &Survey<'_>) {
    let skipped = survey.skipped_rules();
    if !skipped.is_empty() {
        text.paragraph("## Not checked");
    }
    for (missing, ids) in skipped {
        let rules = ids.iter().map(|id| text.code(id)).join(", ");
        let reason = text.prose(missing.explanation());
        text.paragraph(format!("- {rules}: {reason}."));
    }
}

fn link(text: &Markup, name: &str, location: Option<&Location>) -> String {
    match location {
        Some(Location { uri, range }) => text.link(name, Some(uri), range.start.line + 1),
        None => text.code(name),
    }
}
