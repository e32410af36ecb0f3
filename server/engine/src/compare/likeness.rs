//! Finds what makes two runs unfit to be compared, or only hard to compare.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use hotfuse_attribution::is_product_operator;
use hotfuse_profile::{Argument, Nanos};
use hotfuse_workspace::{Run, join_command};
use itertools::Itertools;

use super::{AFTER, BEFORE};

/// Two runs of one job spend at least this share of their matrix products' time on the same shapes.
const MIN_SHARED_SHAPES: f64 = 0.2;

/// One way in which two runs differ.
pub enum Mismatch {
    Values(Aspect, [String; 2]),
    /// The ssh host of each run, or `None` for this machine.
    Hosts([Option<String>; 2]),
    /// The most expensive call of each run.
    Shapes([ShapedCall; 2]),
    KindsOfSteps,
    OnlyOneMarksSteps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Command,
    Device,
    Processor,
    RankCount,
    Rank,
    ParameterCount,
    TorchVersion,
    ThreadCount,
}

/// An operator with the shapes of its tensors. Dtypes are left out, since tuning changes them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShapedCall {
    pub operator: String,
    /// The shape of each tensor, written like `[16, 64]`.
    pub shapes: Vec<String>,
}

pub(super) fn obstacles(runs: [&Run; 2]) -> Vec<Mismatch> {
    let hosts = differing(runs, |run| Some(run.manifest.as_ref()?.remote.clone()));
    let all = [
        mismatch(runs, Aspect::Command, command),
        other_devices(runs),
        mismatch(runs, Aspect::Processor, |run| {
            run.process()?.processor.clone()
        }),
        hosts.map(Mismatch::Hosts),
        mismatch(runs, Aspect::RankCount, n_ranks),
        mismatch(runs, Aspect::Rank, |run| run.rank),
        mismatch(runs, Aspect::ParameterCount, |run| {
            run.process()?.n_parameters
        }),
        other_shapes(runs),
    ];
    all.into_iter().flatten().collect()
}

pub(super) fn caveats(runs: [&Run; 2]) -> Vec<Mismatch> {
    let marks_steps = differing(runs, |run| Some(!run.profile.steps.is_empty()));
    let all = [
        mismatch(runs, Aspect::TorchVersion, |run| {
            run.profile.versions.torch.clone()
        }),
        mismatch(runs, Aspect::ThreadCount, |run| {
            run.profile.signals.n_threads
        }),
        marks_steps.map(|_| Mismatch::OnlyOneMarksSteps),
    ];
    all.into_iter().flatten().collect()
}

pub(super) fn profile_warnings(runs: [&Run; 2]) -> Vec<String> {
    runs.iter()
        .flat_map(|run| &run.warnings)
        .unique()
        .cloned()
        .collect()
}

/// Both runs' values of a fact, if both know the fact and disagree on it.
fn differing<T: PartialEq>(runs: [&Run; 2], fact: impl Fn(&Run) -> Option<T>) -> Option<[T; 2]> {
    let before = fact(runs[BEFORE])?;
    let after = fact(runs[AFTER])?;
    (before != after).then_some([before, after])
}

fn mismatch<T: PartialEq + ToString>(
    runs: [&Run; 2],
    aspect: Aspect,
    fact: impl Fn(&Run) -> Option<T>,
) -> Option<Mismatch> {
    let values = differing(runs, fact)?;
    Some(Mismatch::Values(
        aspect,
        values.map(|value| value.to_string()),
    ))
}

/// Finds a difference between the runs' devices. A run names its device in up to four places, and
/// the first place in which the runs differ is reported.
fn other_devices(runs: [&Run; 2]) -> Option<Mismatch> {
    let names: [fn(&Run) -> Option<String>; 4] = [
        |run| Some(run.device.name().to_owned()),
        |run| Some(run.process()?.device.clone()),
        |run| Some(run.profile.signals.gpu.as_ref()?.name.clone()),
        |run| run.profile.signals.chip.clone(),
    ];
    names
        .into_iter()
        .find_map(|name| mismatch(runs, Aspect::Device, name))
}

fn n_ranks(run: &Run) -> Option<usize> {
    let n_processes = run.manifest.as_ref()?.processes.len();
    (n_processes > 0).then_some(n_processes)
}

/// The recorded command, in a form in which `python` equals `.venv/bin/python3`, and `train.py`
/// equals `./train.py`.
fn command(run: &Run) -> Option<String> {
    let (program, arguments) = run.manifest.as_ref()?.command.split_first()?;
    let program = Path::new(program).file_name()?.to_str()?;
    let program = if program.starts_with("python") {
        "python"
    } else {
        program
    };
    let mut words = vec![program.to_owned()];
    for argument in arguments {
        words.push(argument.strip_prefix("./").unwrap_or(argument).to_owned());
    }
    Some(join_command(&words))
}

type TimeByCall = HashMap<ShapedCall, Nanos>;

/// Reports a mismatch if the runs have few shapes in common. A fix changes the shapes of only a few
/// matrix products, whereas another batch size or model changes nearly all shapes.
fn other_shapes(runs: [&Run; 2]) -> Option<Mismatch> {
    let mut times = runs.map(|run| time_by_call(run, is_product_operator));
    if times.iter().any(HashMap::is_empty) {
        times = runs.map(|run| time_by_call(run, |_| true));
    }
    let [before, after] = &times;
    Some(Mismatch::Shapes([
        costliest_if_unlike(before, after)?,
        costliest_if_unlike(after, before)?,
    ]))
}

/// The most expensive of `own` calls, if little of their time goes to shapes that `other` has too.
fn costliest_if_unlike(own: &TimeByCall, other: &TimeByCall) -> Option<ShapedCall> {
    // An operator that only one run calls says nothing about shapes.
    let other_operators: HashSet<_> = other.keys().map(|call| &call.operator).collect();
    let calls = own
        .iter()
        .filter(|(call, _)| other_operators.contains(&call.operator));
    let whole: Nanos = calls.clone().map(|(_, &time)| time).sum();
    let shared: Nanos = calls
        .clone()
        .filter(|(call, _)| other.contains_key(call))
        .map(|(_, &time)| time)
        .sum();
    if whole == Nanos::ZERO || shared.share_of(whole) >= MIN_SHARED_SHAPES {
        return None;
    }
    let (costliest, _) = calls.max_by_key(|&(call, time)| (time, call))?;
    Some(costliest.clone())
}

fn time_by_call(run: &Run, is_wanted: fn(&str) -> bool) -> TimeByCall {
    let profile = &run.profile;
    // Adding up by interned ids first means that each distinct call is turned into text only once.
    let mut by_ids = HashMap::<_, Nanos>::new();
    for (span_id, charge) in run.ledger.calls() {
        let span = profile.span(span_id);
        *by_ids.entry((span.name, span.inputs)).or_default() += run.ledger.cost_of(charge).total();
    }
    let mut times = TimeByCall::new();
    for ((name, inputs), time) in by_ids {
        let operator = profile.text(name);
        let shapes = profile
            .arguments(inputs)
            .iter()
            .filter_map(shape)
            .collect_vec();
        if is_wanted(operator) && !shapes.is_empty() {
            *times
                .entry(ShapedCall {
                    operator: operator.to_owned(),
                    shapes,
                })
                .or_default() += time;
        }
    }
    times
}

fn shape(argument: &Argument) -> Option<String> {
    match argument {
        Argument::Tensor(tensor) => Some(format!("{:?}", tensor.shape)),
        _ => None,
    }
}
