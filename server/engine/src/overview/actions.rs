//! Chooses the few things to do first. The findings of one rule count together, and are weighed by
//! the time that fixing them could save.

use std::cmp::Reverse;

use hotfuse_attribution::{Part, PhaseKind};
use hotfuse_profile::Nanos;
use hotfuse_rules::{Finding, Fix, Message, RunFinding, Severity};
use hotfuse_syntax::{ShownLine, TextRange};
use hotfuse_workspace::RunSummary;
use indexmap::IndexMap;
use itertools::Itertools;

use super::FileFindings;

const MAX_ACTIONS: usize = 3;
/// A rule's findings become an action only if they reach this share of the steps' wall time.
const MIN_FINDINGS_SHARE: f64 = 0.01;
const MIN_RECOMPUTATION_SHARE: f64 = 0.1;
const MIN_SMALL_OPERATOR_SHARE: f64 = 0.4;

pub struct Action<'a> {
    pub problem: Problem<'a>,
    /// The most that acting can save, over all the steps.
    pub stake: Nanos,
    /// The stake as a share of the steps' time, from 0 to 1.
    pub share: f64,
    /// The most expensive of the places concerned. `None` if the problem has no source line.
    pub place: Option<ActionPlace<'a>>,
}

pub enum Problem<'a> {
    /// One rule's findings. The message and the remedy come from the most expensive finding.
    Findings {
        rule: &'a str,
        count: usize,
        message: &'a Message,
        remedy: Remedy<'a>,
    },
    /// Activation checkpointing runs much of the forward pass again.
    Recomputation,
    /// Much of a step goes to small operators, and no finding covers them.
    SmallOperators { is_decoding: bool },
}

#[derive(Clone)]
pub enum Remedy<'a> {
    Fix(&'a Fix),
    /// A finding's own advice, in whole sentences.
    Advice(String),
}

#[derive(Clone, Copy)]
pub struct ActionPlace<'a> {
    /// An index into the files that the overview was made from.
    pub file_idx: usize,
    pub file_name: &'a str,
    pub range: TextRange,
    /// The line in the file's whole text.
    pub line: u32,
    pub shown_line: ShownLine,
}

impl<'a> Action<'a> {
    /// The rule that the action comes from. Returns `None` for advice that rests only on how a
    /// step's time is divided.
    pub fn rule(&self) -> Option<&'a str> {
        match self.problem {
            Problem::Findings { rule, .. } => Some(rule),
            Problem::Recomputation | Problem::SmallOperators { .. } => None,
        }
    }
}

pub(super) fn first_actions<'a>(
    run: &RunSummary,
    files: &[FileFindings<'a>],
    run_findings: &[&'a RunFinding],
) -> Vec<Action<'a>> {
    let mut actions = actions_for_findings(run, savings_by_rule(files, run_findings));
    actions.extend(recomputation(run));
    if actions.is_empty() {
        actions.extend(small_operators(run));
    }
    actions.sort_by_key(|action| Reverse(action.stake));
    actions.truncate(MAX_ACTIONS);
    actions
}

/// A finding, with or without a source line, that says how to save some time.
struct Saving<'a> {
    rule: &'a str,
    message: &'a Message,
    remedy: Remedy<'a>,
    stake: Nanos,
    place: Option<ActionPlace<'a>>,
}

impl<'a> Saving<'a> {
    fn in_file(
        finding: &'a Finding,
        all_in_file: &'a [Finding],
        place: ActionPlace<'a>,
    ) -> Option<Self> {
        let fixed_by = finding.fixed_by(all_in_file);
        if finding.severity == Severity::Hint || fixed_by.withheld.is_some() {
            return None;
        }
        let remedy = match (fixed_by.fix(), finding.diagnosis) {
            (Some(fix), _) => Remedy::Fix(fix),
            (None, Some(_)) => Remedy::Advice(finding.message.advice()?),
            (None, None) => Remedy::Advice(finding.message.notes.first()?.to_string()),
        };
        Some(Self {
            rule: &finding.rule,
            message: &finding.message,
            remedy,
            stake: finding.stake,
            place: Some(place),
        })
    }

    fn in_run(finding: &'a RunFinding) -> Option<Self> {
        if finding.severity == Severity::Hint {
            return None;
        }
        Some(Self {
            rule: finding.rule,
            message: &finding.message,
            remedy: Remedy::Advice(finding.message.advice()?),
            stake: finding.stake,
            place: None,
        })
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self.place, other.place) {
            (Some(own), Some(other)) => {
                own.file_idx == other.file_idx && own.range.touches(other.range)
            }
            _ => false,
        }
    }
}

fn savings_by_rule<'a>(
    files: &[FileFindings<'a>],
    run_findings: &[&'a RunFinding],
) -> Vec<Vec<Saving<'a>>> {
    let mut savings = Vec::new();
    for (file_idx, file) in files.iter().enumerate() {
        for finding in file.findings {
            let place = ActionPlace {
                file_idx,
                file_name: file.name,
                range: finding.range,
                line: file.text.line(finding.range.start),
                shown_line: file.text.shown_line(finding.range.start),
            };
            savings.extend(Saving::in_file(finding, file.findings, place));
        }
    }
    savings.extend(
        run_findings
            .iter()
            .filter_map(|finding| Saving::in_run(finding)),
    );

    let mut by_rule = IndexMap::<&str, Vec<Saving<'a>>>::new();
    for saving in savings
        .into_iter()
        .filter(|saving| saving.stake > Nanos::ZERO)
    {
        by_rule.entry(saving.rule).or_default().push(saving);
    }
    by_rule.into_values().collect()
}

fn actions_for_findings<'a>(run: &RunSummary, mut groups: Vec<Vec<Saving<'a>>>) -> Vec<Action<'a>> {
    let whole = match run.diagnoses.timeline.account {
        Some(account) => account.total(),
        None => run.scale.whole.total(),
    };
    let mut actions = Vec::new();
    while actions.len() < MAX_ACTIONS
        && let Some(largest) = groups
            .iter()
            .position_min_by_key(|group| Reverse(total_stake(group)))
    {
        let group = groups.remove(largest);
        if total_stake(&group).share_of(whole) < MIN_FINDINGS_SHARE {
            break;
        }
        // Two rules may be about the same code, whose time can be saved only once.
        for other in &mut groups {
            other.retain(|saving| !group.iter().any(|taken| taken.overlaps(saving)));
        }
        actions.extend(action_for_group(&group, whole));
    }
    actions
}

fn total_stake(group: &[Saving<'_>]) -> Nanos {
    group.iter().map(|saving| saving.stake).sum()
}

fn action_for_group<'a>(group: &[Saving<'a>], whole: Nanos) -> Option<Action<'a>> {
    let largest = group.iter().min_by_key(|saving| Reverse(saving.stake))?;
    let stake = total_stake(group).min(whole);
    Some(Action {
        problem: Problem::Findings {
            rule: largest.rule,
            count: group.len(),
            message: largest.message,
            remedy: largest.remedy.clone(),
        },
        stake,
        share: stake.share_of(whole),
        place: largest.place,
    })
}

fn recomputation<'a>(run: &RunSummary) -> Option<Action<'a>> {
    let account = run.diagnoses.timeline.account?;
    let share = account.share_of(Part::Recomputation);
    (share >= MIN_RECOMPUTATION_SHARE).then(|| Action {
        problem: Problem::Recomputation,
        stake: account[Part::Recomputation],
        share,
        place: None,
    })
}

fn small_operators<'a>(run: &RunSummary) -> Option<Action<'a>> {
    let timeline = &run.diagnoses.timeline;
    // The remedy is to compile, which does not help a run that is compiled already.
    if timeline.steps.is_empty() || run.is_compiled {
        return None;
    }
    let account = timeline.account?;
    let mut stake = account[Part::SmallOperators];
    if !run.scale.has_kernels {
        // On a CPU, compiling the small operators also saves the time that Python spends between
        // them.
        stake += account[Part::Host];
    }
    let share = stake.share_of(account.total());
    let is_decoding = timeline
        .phases
        .iter()
        .any(|phase| phase.kind == PhaseKind::Decode);
    (share >= MIN_SMALL_OPERATOR_SHARE).then_some(Action {
        problem: Problem::SmallOperators { is_decoding },
        stake,
        share,
        place: None,
    })
}
