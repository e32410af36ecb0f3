//! The checklist of what to tune, as the editors' plugins display it.

use hotfuse_attribution::Totals;
use hotfuse_engine::editor::{
    Checklist, ChecklistFix, ChecklistItem, Location, OtherCheck, Survey, Unchecked,
};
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
    /// Whether the code is in an installed package, which `tuneEdit` does not change.
    pub is_installed: bool,
    pub fix: Option<TuneFix>,
    /// What `verify` found of the fix, in a word or two.
    pub verdict: Option<String>,
}

#[derive(Serialize, TS)]
pub struct TuneFix {
    /// What `tuneEdit` takes. It is valid until the file changes.
    pub id: String,
    pub title: String,
    #[ts(type = r#""safe" | "unsafe" | "changes-results""#)]
    pub applicability: &'static str,
    /// The change as a unified diff.
    pub diff: String,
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
                .map(|(totals, cost)| CostFigures::new(totals, &cost)),
            place: place.map(|place| format!("{}:{}", place.file_name, place.line)),
            location: place.and_then(|place| place.location.clone()),
            is_installed: place.is_some_and(|place| place.is_installed),
            fix: item.fix.map(TuneFix::new),
            verdict: place.and_then(|place| place.remedy.verdict.clone()),
        }
    }
}

impl TuneFix {
    fn new(ChecklistFix { id, fix, diff }: ChecklistFix<'_>) -> Self {
        Self {
            id,
            title: fix.title.clone(),
            applicability: fix.applicability.as_str(),
            diff,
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
