//! A step's parts and phases, in words.

use std::cmp::Reverse;

use hotfuse_attribution::{Part, Phase, PhaseKind};
use hotfuse_profile::{Nanos, Stacks};
use itertools::Itertools;

use crate::run::RunSummary;

const MAX_LISTED_PHASES: usize = 5;
const MAX_LISTED_STEPS: usize = 6;

pub struct AccountRow {
    pub part: Part,
    pub name: &'static str,
    /// In one step.
    pub time: Nanos,
    /// From 0 to 1.
    pub share: f64,
}

impl AccountRow {
    /// `8.4%`.
    pub fn percent(&self) -> String {
        if self.share < 0.0005 {
            "<0.1%".to_owned()
        } else {
            format!("{:.1}%", self.share * 100.0)
        }
    }
}

/// The name that JSON has for it.
pub fn part_key(part: Part) -> &'static str {
    match part {
        Part::Products => "products",
        Part::SmallOperators => "small_operators",
        Part::Optimizer => "optimizer",
        Part::Recomputation => "recomputation",
        Part::Copies => "copies",
        Part::Communication => "communication",
        Part::DataLoading => "data_loading",
        Part::Host => "host",
    }
}

pub fn phase_name(kind: PhaseKind) -> &'static str {
    match kind {
        PhaseKind::Compilation => "compilation",
        PhaseKind::Training => "training",
        PhaseKind::Accumulation => "accumulation",
        PhaseKind::Forward => "forward",
        PhaseKind::Prefill => "prefill",
        PhaseKind::Decode => "decode",
        PhaseKind::Unknown => "other",
    }
}

fn part_name(part: Part, run: &RunSummary) -> &'static str {
    let is_traced = run.stacks == Stacks::Calls;
    match part {
        Part::Products => "matrix products and attention",
        Part::SmallOperators => "small operators",
        Part::Optimizer => "optimizer",
        Part::Recomputation => "recomputation",
        Part::Copies => "copies",
        Part::Communication => "uncovered communication",
        Part::DataLoading => "data loading",
        Part::Host if run.scale.has_kernels => "waiting for the host",
        Part::Host if is_traced => "Python between operators, slowed by the profiler",
        Part::Host => "Python between operators",
    }
}

pub(super) fn headline(run: &RunSummary) -> String {
    let timeline = &run.diagnoses.timeline;
    let Some(account) = timeline.account else {
        return "The profile has no start times, so a step's wall time is not measured.".to_owned();
    };
    let time = run.scale.per_step(account.total());
    match timeline.steps.len() {
        0 => {
            format!("The profile marks no steps. From its first work to its last it takes {time}.")
        }
        1 => format!("The step takes {time}."),
        _ if timeline.phases.len() > 1 => {
            format!("A step takes {time}, as the mean of unlike steps.")
        }
        _ => format!("A step takes {time}."),
    }
}

pub(super) fn rows(run: &RunSummary) -> Vec<AccountRow> {
    let Some(account) = run.diagnoses.timeline.account else {
        return Vec::new();
    };
    let row = |part: Part| AccountRow {
        part,
        name: part_name(part, run),
        time: run.scale.per_step(account[part]),
        share: account.share_of(part),
    };
    let rows = Part::ALL
        .into_iter()
        .map(row)
        .filter(|row| row.time > Nanos::ZERO);
    rows.sorted_by_key(|row| Reverse(row.time)).collect()
}

pub(super) fn phases(run: &RunSummary) -> Vec<String> {
    let phases = &run.diagnoses.timeline.phases;
    if phases.len() < 2 {
        return Vec::new();
    }
    let mut sentences = vec![format!(
        "The steps are of {} kinds. `--step` shows one step alone.",
        phases.len()
    )];
    sentences.extend(
        phases
            .iter()
            .take(MAX_LISTED_PHASES)
            .map(|phase| sentence(run, phase)),
    );
    if phases.len() > MAX_LISTED_PHASES {
        sentences.push("The JSON report has the other kinds.".to_owned());
    }
    sentences
}

fn sentence(run: &RunSummary, phase: &Phase) -> String {
    let mut numbers = phase
        .steps
        .iter()
        .take(MAX_LISTED_STEPS)
        .map(|step| step.number)
        .join(", ");
    if phase.steps.len() > MAX_LISTED_STEPS {
        numbers += &format!(" and {} more", phase.steps.len() - MAX_LISTED_STEPS);
    }
    let (noun, each) = if phase.steps.len() == 1 {
        ("Step", "")
    } else {
        ("Steps", " each")
    };
    let unit = if phase.kind == PhaseKind::Unknown {
        "kernels"
    } else {
        "operator calls"
    };
    let is_cold = run.process().is_some_and(|process| process.starts_cold)
        && phase.steps.iter().any(|step| step.index == 0);
    let remark = if is_cold {
        ", with the model's start-up"
    } else {
        ""
    };
    format!(
        "{noun} {numbers}: {}, {}{each} in {} {unit}{remark}.",
        phase_name(phase.kind),
        phase.mean_time(),
        phase.n_calls
    )
}
