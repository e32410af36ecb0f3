//! The few things to do first: each rule's findings together, by the time at stake.

use std::cmp::Reverse;

use hotfuse_attribution::{Part, PhaseKind};
use hotfuse_profile::Nanos;
use hotfuse_rules::{Finding, Message, RunFinding, Severity};
use hotfuse_syntax::TextRange;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::run::RunSummary;

const MAX_ACTIONS: usize = 3;
/// Of the steps' wall time.
const MIN_SHARE: f64 = 0.01;
const MIN_RECOMPUTATION_SHARE: f64 = 0.1;
const MIN_SMALL_OPERATOR_SHARE: f64 = 0.4;

/// A finding, with the file that it is in. The caller numbers its files.
pub struct Located<'a> {
    pub file_idx: usize,
    pub finding: &'a Finding,
}

pub struct Action {
    /// `None` for advice that rests on the account alone.
    pub rule: Option<String>,
    /// What was found, and what it costs. It has no full stop.
    pub problem: String,
    /// Whole sentences.
    pub remedy: String,
    /// The most that it can save, over all the steps.
    pub stake: Nanos,
    /// The file's index and the range of its most expensive place. `None` if it has no line.
    pub place: Option<(usize, TextRange)>,
}

impl Action {
    pub fn message(&self) -> String {
        format!("{}. {}", self.problem, self.remedy)
            .trim_end()
            .to_owned()
    }
}

/// A finding of either kind that has time at stake.
struct Candidate<'a> {
    rule: &'a str,
    message: &'a Message,
    remedy: String,
    stake: Nanos,
    place: Option<(usize, TextRange)>,
}

pub(super) fn actions(
    run: &RunSummary,
    findings: &[Located<'_>],
    run_findings: &[&RunFinding],
) -> Vec<Action> {
    let worthwhile = findings
        .iter()
        .filter(|located| located.finding.severity > Severity::Hint);
    let placed = worthwhile.filter_map(|&Located { file_idx, finding }| {
        let in_file = findings.iter().filter(|other| other.file_idx == file_idx);
        let fixed_by = finding.fixed_by(in_file.map(|other| other.finding));
        if fixed_by.withheld.is_some() {
            return None;
        }
        let fix = fixed_by
            .fix()
            .map(|fix| format!("{} ({} fix).", fix.title, fix.applicability.as_str()));
        let advice = match finding.diagnosis {
            Some(_) => finding.message.advice(),
            None => finding.message.notes.first().map(ToString::to_string),
        };
        Some(Candidate {
            rule: &finding.rule,
            message: &finding.message,
            remedy: fix.or(advice)?,
            stake: finding.stake,
            place: Some((file_idx, finding.range)),
        })
    });
    let unplaced = run_findings
        .iter()
        .filter(|finding| finding.severity > Severity::Hint)
        .filter_map(|finding| {
            let remedy = finding.message.advice()?;
            Some(Candidate {
                rule: finding.rule,
                message: &finding.message,
                remedy,
                stake: finding.stake,
                place: None,
            })
        });
    let mut by_rule = IndexMap::<&str, Vec<Candidate<'_>>>::new();
    for candidate in placed
        .chain(unplaced)
        .filter(|candidate| candidate.stake > Nanos::ZERO)
    {
        by_rule.entry(candidate.rule).or_default().push(candidate);
    }

    let whole = run
        .diagnoses
        .timeline
        .account
        .map_or(run.scale.whole.total(), |account| account.total());
    let mut actions = Vec::new();
    let mut groups = by_rule.into_values().collect_vec();
    while actions.len() < MAX_ACTIONS {
        let Some(largest) = groups
            .iter()
            .position_min_by_key(|group| Reverse(total(group)))
        else {
            break;
        };
        let group = groups.remove(largest);
        if total(&group).share_of(whole) < MIN_SHARE {
            break;
        }
        // Two rules may be about the same code, whose time can be saved only once.
        for other in &mut groups {
            other.retain(|candidate| !group.iter().any(|taken| taken.overlaps(candidate)));
        }
        actions.extend(action(run, &group, whole));
    }
    actions.extend(recomputation(run));
    if actions.is_empty() {
        actions.extend(many_small_operators(run));
    }
    actions.sort_by_key(|action| Reverse(action.stake));
    actions.truncate(MAX_ACTIONS);
    actions
}

fn recomputation(run: &RunSummary) -> Option<Action> {
    let account = run.diagnoses.timeline.account?;
    let stake = account[Part::Recomputation];
    let share = account.share_of(Part::Recomputation);
    let time = format!("{} {}", run.scale.per_step(stake), run.scale.period());
    (share >= MIN_RECOMPUTATION_SHARE).then(|| Action {
        rule: None,
        problem: format!(
            "Checkpointing runs forward code again for {time}, {:.0}% of the time",
            share * 100.0
        ),
        remedy: "If memory allows, checkpoint fewer blocks, or none.".to_owned(),
        stake,
        place: None,
    })
}

/// For a step that goes to small operators, none of whose chains has a fix.
fn many_small_operators(run: &RunSummary) -> Option<Action> {
    let timeline = &run.diagnoses.timeline;
    let account = timeline
        .account
        .filter(|_| !timeline.steps.is_empty() && !run.is_compiled)?;
    let (stake, subject) = if run.scale.has_kernels {
        (account[Part::SmallOperators], "Small operators")
    } else {
        (
            account[Part::SmallOperators] + account[Part::Host],
            "Small operators and the Python between them",
        )
    };
    let share = stake.share_of(account.total());
    let is_decoding = timeline
        .phases
        .iter()
        .any(|phase| phase.kind == PhaseKind::Decode);
    let remedy = if is_decoding {
        "Decode more sequences at a time, or compile the model with a static cache."
    } else {
        "No single fix covers them. Compile the model's repeated block, which fuses them."
    };
    let problem = format!(
        "{subject} take {} per step, {:.0}% of it",
        run.scale.per_step(stake),
        share * 100.0
    );
    (share >= MIN_SMALL_OPERATOR_SHARE).then(|| Action {
        rule: None,
        problem,
        remedy: remedy.to_owned(),
        stake,
        place: None,
    })
}

fn total(group: &[Candidate<'_>]) -> Nanos {
    group.iter().map(|candidate| candidate.stake).sum()
}

fn action(run: &RunSummary, group: &[Candidate<'_>], whole: Nanos) -> Option<Action> {
    let lead = group
        .iter()
        .min_by_key(|candidate| Reverse(candidate.stake))?;
    let stake = total(group).min(whole);
    let problem = match group.len() {
        1 => lead.message.headline(),
        n_findings => format!(
            "{}, and {} more like it: {} {} in all, {:.1}% of the time",
            lead.message.title(),
            n_findings - 1,
            run.scale.per_step(stake),
            run.scale.period(),
            stake.share_of(whole) * 100.0
        ),
    };
    Some(Action {
        rule: Some(lead.rule.to_owned()),
        problem,
        remedy: lead.remedy.clone(),
        stake,
        place: lead.place,
    })
}

impl Candidate<'_> {
    fn overlaps(&self, other: &Self) -> bool {
        let places = self.place.zip(other.place);
        places.is_some_and(|((file, range), (other_file, other_range))| {
            file == other_file && range.touches(other_range)
        })
    }
}
