//! The checklist of what to tune, as the editors' plugins display it.

use hotfuse_attribution::{Cost, Totals};
use hotfuse_engine::editor::{
    Checklist, ChecklistFix, ChecklistItem, Location, OtherCheck, Survey, Unchecked,
    WriteShapesArgs,
};
use hotfuse_profile::Nanos;
use serde::Serialize;
use ts_rs::TS;

use super::overview_text;
use crate::folded_line;
use crate::hotspots::CostFigures;
use crate::overview::OverviewText;

#[derive(Serialize, TS)]
pub struct TuneView {
    /// Where a step's time goes. There is no overview without a profile.
    pub overview: Option<OverviewText<Location>>,
    /// What is worth tuning: the warnings first, and then by cost.
    pub items: Vec<TuneItem>,
    /// A sentence on the findings that are only counted.
    pub folded: Option<String>,
    /// The rules that have no finding.
    pub others: Vec<TuneCheck>,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TuneItem {
    pub rule: String,
    #[ts(type = r#""hint" | "info" | "warning""#)]
    pub severity: &'static str,
    /// The name and the operators together, such as `Unfused SiLU (sigmoid, mul)`.
    pub title: String,
    pub name: String,
    /// The operators of a chain. Other findings have none.
    pub operators: Vec<String>,
    /// What the profile shows, without a full stop.
    pub evidence: Option<String>,
    /// Whole sentences.
    pub notes: Vec<String>,
    pub cost: Option<CostFigures>,
    /// Such as `model.py:12`.
    pub place: Option<String>,
    pub location: Option<Location>,
    /// Whether the code is in an installed package, whose fixes go to the patch module.
    pub is_installed: bool,
    pub fix: Option<TuneFix>,
    /// What `verify` found of the fix, in a word or two.
    pub verdict: Option<String>,
    /// The arguments of `writeShapes`, if the finding is about certain kernels.
    pub shapes: Option<WriteShapesArgs>,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TuneFix {
    /// What `applyTicked` and `tuneEdit` take. It is valid until the file changes.
    pub id: String,
    pub title: String,
    #[ts(type = r#""safe" | "unsafe" | "changes-results""#)]
    pub applicability: &'static str,
    /// The change as a unified diff.
    pub diff: String,
    /// False for a library's function that cannot go to the patch module, or is there already.
    pub can_apply: bool,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub struct TuneCheck {
    pub rule: String,
    pub summary: String,
    /// Why the rule could not be checked. Without a reason, it was checked, and all is fine.
    pub why_unchecked: Option<&'static str>,
}

impl TuneView {
    pub fn new(survey: &Survey<'_>) -> Self {
        let checklist = Checklist::new(survey);
        let items = checklist.items.into_iter();
        Self {
            overview: overview_text(survey),
            items: items
                .map(|item| TuneItem::new(item, checklist.totals))
                .collect(),
            folded: folded_line(survey.folded_rules().into_iter()),
            others: checklist.others.into_iter().map(TuneCheck::new).collect(),
        }
    }
}

impl TuneItem {
    fn new(item: ChecklistItem<'_>, totals: Option<Totals>) -> Self {
        let place = item.place.as_ref();
        Self {
            rule: item.rule.to_owned(),
            severity: item.severity.as_str(),
            title: item.message.title(),
            evidence: item.message.evidence(),
            notes: item.message.sentences(),
            name: item.message.subject.name,
            operators: item.message.subject.operators,
            cost: totals
                .zip(item.cost)
                .map(|(totals, cost)| figures(totals, &cost)),
            place: place.map(|place| format!("{}:{}", place.file_name, place.line)),
            location: place.and_then(|place| place.location.clone()),
            is_installed: place.is_some_and(|place| place.is_installed),
            fix: item.fix.map(TuneFix::new),
            verdict: place.and_then(|place| place.remedy.verdict.clone()),
            shapes: item.shapes,
        }
    }
}

/// A wait, a copy or communication has no compute time, and would read as costing nothing.
fn figures(totals: Totals, cost: &Cost) -> CostFigures {
    let mut figures = CostFigures::new(totals, cost);
    if cost.compute() == Nanos::ZERO {
        figures.time = totals
            .per_step(cost.weight() + cost.communication)
            .to_string();
        figures.percent.clear();
    }
    figures
}

impl TuneFix {
    fn new(listed: ChecklistFix<'_>) -> Self {
        Self {
            id: listed.id,
            title: listed.fix.title.clone(),
            applicability: listed.fix.applicability.as_str(),
            diff: listed.diff,
            can_apply: listed.can_apply,
        }
    }
}

impl TuneCheck {
    fn new(check: OtherCheck<'_>) -> Self {
        Self {
            rule: check.rule.to_owned(),
            summary: check.summary,
            why_unchecked: check.why_unchecked.map(|reason| match reason {
                Unchecked::NoProfile => "there is no profile",
                Unchecked::ProfileLacks(missing) => missing.explanation(),
            }),
        }
    }
}
