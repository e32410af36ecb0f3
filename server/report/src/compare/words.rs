//! The sentences and figures that all formats of a comparison share.

use std::path::Path;

use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::compare::{
    Aspect, Comparison, CostChange, Judgement, Metric, Mismatch, Presence, SpeedVerdict,
    TotalChange,
};
use hotfuse_profile::Nanos;
use hotfuse_workspace::path_in_packages;
use itertools::Itertools;

use crate::bytes;
use crate::overview::phase_name;

/// A change of the machine's speed is mentioned only if it is at least this fraction.
const MIN_MENTIONED_MACHINE_CHANGE: f64 = 0.03;
/// The smallest fraction that is not written as `0.0%`.
const MIN_VISIBLE_FRACTION: f64 = 0.0005;

/// Everything that makes the runs hard or unfit to compare, each as a clause.
pub fn warnings(comparison: &Comparison) -> Vec<String> {
    [obstacles(comparison), caveats(comparison)].concat()
}

/// The error for `--fail-above`, when these totals rose by more than `limit` percent.
pub fn gate_failure(totals: &[&TotalChange], limit: f64) -> String {
    let figures = totals
        .iter()
        .map(|total| {
            format!(
                "{} is {}",
                metric_name(total.metric).to_lowercase(),
                percent_change(total)
            )
        })
        .join(" and ");
    format!("{figures}, and --fail-above allows {limit}%")
}

pub fn gate_undecided(comparison: &Comparison) -> String {
    format!("--fail-above cannot tell: {}", reason(comparison))
}

pub(super) fn obstacles(comparison: &Comparison) -> Vec<String> {
    comparison.obstacles.iter().map(mismatch).collect()
}

pub(super) fn caveats(comparison: &Comparison) -> Vec<String> {
    let caveats = comparison.caveats.iter().map(mismatch);
    caveats
        .chain(comparison.profile_warnings.iter().cloned())
        .collect()
}

fn mismatch(mismatch: &Mismatch) -> String {
    let differ = |subject: &str, [before, after]: [String; 2]| {
        format!("the {subject} differ: {before}, then {after}")
    };
    match mismatch {
        Mismatch::Values(aspect, values) => {
            let values = values.clone();
            match aspect {
                Aspect::Command => differ("commands", values.map(|command| format!("`{command}`"))),
                Aspect::Device => differ("devices", values),
                Aspect::Processor => differ("processors", values),
                Aspect::RankCount => differ("numbers of ranks", values),
                Aspect::Rank => differ("ranks", values),
                Aspect::ParameterCount => {
                    differ("models", values.map(|count| format!("{count} parameters")))
                }
                Aspect::TorchVersion => differ("versions of torch", values),
                Aspect::ThreadCount => differ("thread counts", values),
            }
        }
        Mismatch::Hosts(hosts) => differ(
            "hosts",
            hosts
                .clone()
                .map(|host| host.unwrap_or("this one".to_owned())),
        ),
        Mismatch::Shapes(calls) => {
            let calls = calls
                .each_ref()
                .map(|call| format!("`{}` of {}", call.operator, call.shapes.join(" and ")));
            differ("shapes", calls)
        }
        Mismatch::KindsOfSteps => "their steps are of different kinds".to_owned(),
        Mismatch::OnlyOneMarksSteps => {
            "only one of the profiles marks its steps, so the other counts as one step".to_owned()
        }
    }
}

/// The verdict, such as `Verdict: faster.`, followed by the reason.
pub(super) fn conclusion(comparison: &Comparison) -> String {
    let reason = reason(comparison);
    let mut letters = reason.chars();
    let capital = letters.next().unwrap_or_default().to_uppercase();
    format!(
        "Verdict: {}. {capital}{}.",
        comparison.verdict(),
        letters.as_str()
    )
}

/// Why the verdict is what it is, as a clause.
fn reason(comparison: &Comparison) -> String {
    if !comparison.obstacles.is_empty() {
        return obstacles(comparison).join("; ");
    }
    let Some((
        total,
        Judgement {
            verdict,
            bounds: Some(bounds),
            machine_change,
            ..
        },
    )) = comparison.deciding_total()
    else {
        return "one step shows no spread, so record several".to_owned();
    };
    let mut reason = format!(
        "{} changed by {}",
        metric_name(total.metric).to_lowercase(),
        interval(bounds)
    );
    if let Some(change) = machine_change
        && change.abs() >= MIN_MENTIONED_MACHINE_CHANGE
    {
        let change = signed_percent(change);
        reason += &format!(", apart from the {change} by which the untouched operators moved");
    }
    if verdict == SpeedVerdict::Inconclusive {
        reason += "; more steps or a quieter machine would tell";
    }
    reason
}

fn interval(bounds: [f64; 2]) -> String {
    let [least, most] = bounds.map(signed_percent);
    if bounds
        .iter()
        .all(|bound| bound.abs() < MIN_VISIBLE_FRACTION)
    {
        "nothing".to_owned()
    } else if least == most {
        least
    } else {
        format!("between {least} and {most}")
    }
}

fn signed_percent(fraction: f64) -> String {
    format!("{:+.1}%", fraction * 100.0)
}

/// A sentence for each total.
pub(super) fn summary(comparison: &Comparison) -> Vec<String> {
    let mut sentences = Vec::new();
    for total in &comparison.totals {
        let name = metric_name(total.metric);
        let [before, after] = values(total);
        let doubt = if total.may_be_noise() {
            ", which may be noise"
        } else {
            ""
        };
        sentences.push(format!(
            "{name}: {before} → {after} ({}){doubt}.",
            percent_change(total)
        ));
    }
    if let Some(kind) = comparison.step_kind {
        let kind = phase_name(kind);
        sentences.push(format!(
            "The steps are unlike, so times are those of the {kind} steps."
        ));
    }
    sentences
}

/// What the figures of a row cover, such as `per step`.
pub(super) fn period(comparison: &Comparison) -> String {
    if let Some(kind) = comparison.step_kind {
        return format!("per {} step", phase_name(kind));
    }
    let [before, after] = comparison.sides.each_ref().map(|side| side.totals);
    let with_more_steps = if before.n_steps > after.n_steps {
        before
    } else {
        after
    };
    with_more_steps.period().to_owned()
}

pub(super) fn metric_name(metric: Metric) -> &'static str {
    match metric {
        Metric::StepTime => "Step time",
        Metric::ComputeTime => "Compute time",
        Metric::Communication => "Communication",
        Metric::Copies => "Copies",
        Metric::KernelLaunches => "Kernel launches",
        Metric::OperatorCalls => "Operator calls",
        Metric::PeakMemory => "Peak memory",
    }
}

/// The values before and after, with their unit.
pub(super) fn values(total: &TotalChange) -> [String; 2] {
    total.values.map(|value| match total.metric {
        Metric::PeakMemory => bytes(value),
        metric if metric.is_time() => Nanos(value as i64).to_string(),
        _ => count(value),
    })
}

/// The change of a total in percent, such as `+3.1%` or `+3.1% ± 0.4%`.
pub(super) fn percent_change(total: &TotalChange) -> String {
    let percent = total.percent();
    if percent.is_infinite() {
        return "new".to_owned();
    }
    match total
        .spread
        .filter(|&spread| spread >= MIN_VISIBLE_FRACTION)
    {
        Some(spread) => format!("{percent:+.1}% ± {:.1}%", spread * 100.0),
        None if percent == 0.0 => "unchanged".to_owned(),
        None => format!("{percent:+.1}%"),
    }
}

/// The cells that describe the change of one operator, function or site.
pub(super) struct ChangeCells {
    pub(super) change: String,
    pub(super) spread: String,
    pub(super) before: String,
    pub(super) after: String,
    pub(super) calls: String,
    /// `new` or `gone` for a row that occurs in only one run, and otherwise empty.
    pub(super) presence: &'static str,
    /// The file and the line, such as `model.py:12`. The cell is empty for an operator.
    pub(super) place: String,
}

impl ChangeCells {
    pub(super) fn new(change: &CostChange) -> Self {
        let [before, after] = change.times_per_step;
        let plus = if change.per_step() > Nanos::ZERO {
            "+"
        } else {
            ""
        };
        let path = Path::new(&change.path);
        let path = path_in_packages(path).unwrap_or(path).display();
        Self {
            change: format!("{plus}{}", change.per_step()),
            spread: change
                .spread
                .map(|spread| format!("± {spread}"))
                .unwrap_or_default(),
            before: before.to_string(),
            after: after.to_string(),
            calls: change
                .calls_per_step
                .map(count)
                .into_iter()
                .dedup()
                .join(" → "),
            presence: match change.presence() {
                Presence::Both => "",
                Presence::New => "new",
                Presence::Gone => "gone",
            },
            place: change
                .line()
                .map(|line| format!("{path}:{line}"))
                .unwrap_or_default(),
        }
    }
}

/// A count per step, which has a decimal only where the steps differ.
fn count(value: f64) -> String {
    if value.fract() == 0.0 {
        format!("{value:.0}")
    } else {
        format!("{value:.1}")
    }
}

/// One site's memory before and after, as the cells of a table.
pub(super) struct MemoryCells {
    pub(super) at_peak: String,
    pub(super) saved: String,
    pub(super) others: ChangeCells,
}

impl MemoryCells {
    pub(super) fn new(change: &CostChange) -> Self {
        let cell = |[before, after]: [u64; 2]| match (before, after) {
            (0, 0) => String::new(),
            _ if before == after => crate::memory::size(after),
            _ => format!(
                "{} → {}",
                crate::memory::size(before),
                crate::memory::size(after)
            ),
        };
        Self {
            at_peak: cell(change.memory.map(|footprint| footprint.at_peak)),
            saved: cell(change.memory.map(|footprint| footprint.saved)),
            others: ChangeCells::new(change),
        }
    }
}
