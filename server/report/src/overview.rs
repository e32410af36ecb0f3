//! The overview in words: how long a step takes, where that time goes, and what to do first.

use hotfuse_attribution::{Part, Phase, PhaseKind};
use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::overview::{AccountRow, Action, ActionPlace, Overview, Problem, Remedy};
use hotfuse_profile::Stacks;
use hotfuse_workspace::RunSummary;
use itertools::Itertools;
use serde::Serialize;
use ts_rs::TS;

use crate::table::Table;
use crate::{printable, short_path};

/// What a report says where there is nothing to do first.
pub const NOTHING_TO_DO: &str = "No finding promises to save 1% of the time.";

const MAX_LISTED_PHASES: usize = 5;
const MAX_LISTED_STEPS: usize = 6;

/// `L` is how the front end points at source.
#[derive(Serialize, TS)]
pub struct OverviewText<L> {
    /// How long a step takes, as a sentence.
    pub headline: String,
    /// The parts of a step, the largest first.
    pub account: Vec<AccountText>,
    /// Sentences on the kinds of steps. Empty if all steps are alike.
    pub phases: Vec<String>,
    /// What to do first.
    pub first: Vec<ActionText<L>>,
}

#[derive(Serialize, TS)]
pub struct AccountText {
    /// The part's name for programs.
    pub key: &'static str,
    pub name: &'static str,
    pub time: String,
    pub percent: String,
    /// From 0 to 1.
    pub share: f64,
}

#[derive(Serialize, TS)]
pub struct ActionText<L> {
    pub rule: Option<String>,
    /// What was found and what it costs, without a full stop.
    pub problem: String,
    /// Whole sentences.
    pub remedy: String,
    /// Such as `model.py:12`.
    pub place: Option<String>,
    pub location: Option<L>,
}

impl<L> OverviewText<L> {
    pub fn new(overview: &Overview<'_>, locate: impl Fn(&ActionPlace<'_>) -> Option<L>) -> Self {
        let run = overview.run;
        let first = overview.actions.iter().map(|action| ActionText {
            rule: action.rule().map(str::to_owned),
            problem: problem(run, action),
            remedy: remedy(action),
            place: action
                .place
                .map(|place| format!("{}:{}", short_path(place.file_name), place.shown_line)),
            location: action.place.as_ref().and_then(&locate),
        });
        Self {
            headline: headline(run),
            account: overview
                .account
                .iter()
                .map(|row| AccountText::new(run, row))
                .collect(),
            phases: phases(run),
            first: first.collect(),
        }
    }
}

impl AccountText {
    fn new(run: &RunSummary, row: &AccountRow) -> Self {
        let percent = if row.share < 0.0005 {
            "<0.1%".to_owned()
        } else {
            format!("{:.1}%", row.share * 100.0)
        };
        Self {
            key: part_key(row.part),
            name: part_name(row.part, run),
            time: row.time.to_string(),
            percent,
            share: row.share,
        }
    }
}

/// The overview for a terminal.
pub(crate) fn text(overview: &Overview<'_>) -> String {
    let words = OverviewText::<()>::new(overview, |_| None);
    let path = printable(&overview.run.path.display().to_string());
    let mut text = format!(
        "Profile: {path} ({})\n\n{}\n",
        overview.run.description(),
        words.headline
    );

    let mut account = Table::new(&["", ""], &[""]);
    for row in words.account {
        account.push([row.time, row.percent, row.name.to_owned()]);
    }
    text += &account.body();
    if !words.phases.is_empty() {
        text += &format!("\n{}\n", words.phases.join("\n  "));
    }

    let heading = if words.first.is_empty() {
        NOTHING_TO_DO
    } else {
        "Do first"
    };
    text += &format!("\n{heading}\n");
    for (number, action) in (1..).zip(&words.first) {
        text += &format!("  {number}. {}.\n", printable(&action.problem));
        text += &format!("     {}\n", printable(&action.remedy));
        let origin = action.place.iter().chain(&action.rule).join(", ");
        if !origin.is_empty() {
            text += &format!("     ({})\n", printable(&origin));
        }
    }
    text
}

pub(crate) fn problem(run: &RunSummary, action: &Action<'_>) -> String {
    let time = run.scale.per_step(action.stake);
    let period = run.scale.period();
    let percent = action.share * 100.0;
    match action.problem {
        Problem::Findings {
            count: 1, message, ..
        } => message.headline(),
        Problem::Findings { count, message, .. } => format!(
            "{}, and {} more like it: {time} {period} in all, {percent:.1}% of the time",
            message.title(),
            count - 1
        ),
        Problem::Recomputation => format!(
            "Checkpointing runs forward code again for {time} {period}, {percent:.0}% of the time"
        ),
        Problem::SmallOperators { .. } => {
            let subject = if run.scale.has_kernels {
                "Small operators"
            } else {
                "Small operators and the Python between them"
            };
            format!("{subject} take {time} per step, {percent:.0}% of it")
        }
    }
}

pub(crate) fn remedy(action: &Action<'_>) -> String {
    match &action.problem {
        Problem::Findings { remedy, .. } => match remedy {
            Remedy::Fix(fix) => format!("{} ({} fix).", fix.title, fix.applicability.as_str()),
            Remedy::Advice(advice) => advice.clone(),
        },
        Problem::Recomputation => "If memory allows, checkpoint fewer blocks, or none.".to_owned(),
        Problem::SmallOperators { is_decoding: true } => {
            "Decode more sequences at a time, or compile the model with a static cache.".to_owned()
        }
        Problem::SmallOperators { is_decoding: false } => {
            "No single fix covers them. Compile the model's repeated block, which fuses them."
                .to_owned()
        }
    }
}

fn headline(run: &RunSummary) -> String {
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

fn phases(run: &RunSummary) -> Vec<String> {
    let phases = &run.diagnoses.timeline.phases;
    if phases.len() < 2 {
        return Vec::new();
    }
    let mut sentences = vec![format!(
        "The steps are of {} kinds. `--step` shows one step alone.",
        phases.len()
    )];
    for phase in phases.iter().take(MAX_LISTED_PHASES) {
        sentences.push(phase_sentence(run, phase));
    }
    if phases.len() > MAX_LISTED_PHASES {
        sentences.push("The JSON report has the other kinds.".to_owned());
    }
    sentences
}

fn phase_sentence(run: &RunSummary, phase: &Phase) -> String {
    let listed = phase.steps.iter().take(MAX_LISTED_STEPS);
    let mut numbers = listed.map(|step| step.number).join(", ");
    if phase.steps.len() > MAX_LISTED_STEPS {
        numbers += &format!(" and {} more", phase.steps.len() - MAX_LISTED_STEPS);
    }
    let kind = phase_name(phase.kind);
    let time = phase.mean_time();
    let mut sentence = if phase.steps.len() == 1 {
        format!("Step {numbers}: {kind}, {time}")
    } else {
        format!("Steps {numbers}: {kind}, {time} each")
    };
    // A step's kind is unknown only in a profile that has kernels but no operators.
    let unit = if phase.kind == PhaseKind::Unknown {
        "kernels"
    } else {
        "operator calls"
    };
    sentence += &format!(" in {} {unit}", phase.n_calls);
    let starts_cold = run.process().is_some_and(|process| process.starts_cold);
    if starts_cold && phase.steps.iter().any(|step| step.index == 0) {
        sentence += ", with the model's start-up";
    }
    sentence + "."
}

pub(crate) fn phase_name(kind: PhaseKind) -> &'static str {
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

/// What JSON and stylesheets call a part of a step.
pub(crate) fn part_key(part: Part) -> &'static str {
    match part {
        Part::Compilation => "compilation",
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

fn part_name(part: Part, run: &RunSummary) -> &'static str {
    match part {
        Part::Compilation => "compilation",
        Part::Products => "matrix products and attention",
        Part::SmallOperators => "small operators",
        Part::Optimizer => "optimizer",
        Part::Recomputation => "recomputation",
        Part::Copies => "copies",
        Part::Communication => "uncovered communication",
        Part::DataLoading => "data loading",
        Part::Host if run.scale.has_kernels => "waiting for the host",
        Part::Host if run.stacks == Stacks::Calls => {
            "Python between operators, slowed by the profiler"
        }
        Part::Host => "Python between operators",
    }
}
