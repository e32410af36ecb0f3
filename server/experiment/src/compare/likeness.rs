//! What makes two runs unfit to be compared, or only hard to.

use std::collections::HashMap;
use std::path::Path;

use hotfuse_workspace::attribution::is_product_operator;
use hotfuse_workspace::profile::{Argument, Nanos};
use hotfuse_workspace::{Run, join_command};
use itertools::Itertools;

/// Runs of one job spend at least this share of their products' time on the same shapes.
const MIN_SHARED_SHAPES: f64 = 0.2;

/// A clause for each of the command, the machine, the model and the shapes that differs.
pub(super) fn obstacles(runs: [&Run; 2]) -> Vec<String> {
    let gpu = |run: &Run| Some(run.profile.signals.gpu.as_ref()?.name.clone());
    let devices = difference(runs, "devices", |run| Some(run.device.name().to_owned()))
        .or_else(|| difference(runs, "devices", |run| Some(run.process()?.device.clone())))
        .or_else(|| difference(runs, "devices", gpu))
        .or_else(|| difference(runs, "devices", |run| run.profile.signals.chip.clone()));
    let host = |run: &Run| {
        Some(
            run.manifest
                .as_ref()?
                .remote
                .clone()
                .unwrap_or("this one".to_owned()),
        )
    };
    let n_ranks =
        |run: &Run| Some(run.manifest.as_ref()?.processes.len()).filter(|&count| count > 0);
    let all = [
        difference(runs, "commands", command),
        devices,
        difference(runs, "processors", |run| run.process()?.processor.clone()),
        difference(runs, "hosts", host),
        difference(runs, "numbers of ranks", |run| {
            Some(n_ranks(run)?.to_string())
        }),
        difference(runs, "ranks", |run| Some(run.rank?.to_string())),
        difference(runs, "models", |run| {
            Some(format!("{} parameters", run.process()?.n_parameters?))
        }),
        other_shapes(runs),
    ];
    all.into_iter().flatten().collect()
}

/// Differences that a user may have made on purpose, and the profiles' own warnings.
pub(super) fn warnings(runs: [&Run; 2]) -> Vec<String> {
    let steps = (runs[0].profile.steps.is_empty() != runs[1].profile.steps.is_empty()).then(|| {
        "only one of the profiles marks its steps, so the other counts as one step".to_owned()
    });
    let differences = [
        difference(runs, "versions of torch", |run| {
            run.profile.versions.torch.clone()
        }),
        difference(runs, "thread counts", |run| {
            Some(run.profile.signals.n_threads?.to_string())
        }),
        steps,
    ];
    differences
        .into_iter()
        .flatten()
        .chain(runs.iter().flat_map(|run| run.warnings.clone()))
        .unique()
        .collect()
}

fn difference(
    runs: [&Run; 2],
    name: &str,
    fact: impl Fn(&Run) -> Option<String>,
) -> Option<String> {
    let before = fact(runs[0])?;
    let after = fact(runs[1])?;
    (before != after).then(|| format!("the {name} differ: {before}, then {after}"))
}

/// `python` and `.venv/bin/python3` are the same program, as are `train.py` and `./train.py`.
fn command(run: &Run) -> Option<String> {
    let (program, arguments) = run.manifest.as_ref()?.command.split_first()?;
    let program = Path::new(program).file_name()?.to_str()?;
    let program = if program.starts_with("python") {
        "python"
    } else {
        program
    };
    let arguments = arguments
        .iter()
        .map(|word| word.strip_prefix("./").unwrap_or(word));
    let words = [program]
        .into_iter()
        .chain(arguments)
        .map(str::to_owned)
        .collect_vec();
    Some(format!("`{}`", join_command(&words)))
}

/// A fix changes the shapes of a few products. Another batch or another model changes nearly all.
fn other_shapes(runs: [&Run; 2]) -> Option<String> {
    let mut times = runs.map(|run| time_by_call(run, is_product_operator));
    if times.iter().any(HashMap::is_empty) {
        times = runs.map(|run| time_by_call(run, |_| true));
    }
    let mut heaviest = Vec::new();
    for (own, other) in [(&times[0], &times[1]), (&times[1], &times[0])] {
        // An operator that only one run calls says nothing of shapes.
        let others = other
            .keys()
            .map(|(operator, _)| operator)
            .unique()
            .collect_vec();
        let calls = own
            .iter()
            .filter(|((operator, _), _)| others.contains(&operator))
            .collect_vec();
        let whole: Nanos = calls.iter().map(|(_, time)| **time).sum();
        let shared: Nanos = calls
            .iter()
            .filter(|(call, _)| other.contains_key(call))
            .map(|(_, time)| **time)
            .sum();
        if whole == Nanos::ZERO || shared.share_of(whole) >= MIN_SHARED_SHAPES {
            return None;
        }
        let ((operator, shapes), _) = calls.into_iter().max_by_key(|&(call, time)| (time, call))?;
        heaviest.push(format!("`{operator}` of {shapes}"));
    }
    Some(format!("the shapes differ: {}", heaviest.join(", then ")))
}

/// By the operator and its tensors' shapes. Dtypes are left out, since tuning changes them.
fn time_by_call(run: &Run, is_wanted: fn(&str) -> bool) -> HashMap<(String, String), Nanos> {
    let profile = &run.profile;
    let calls = run
        .ledger
        .calls()
        .map(|(id, charge_idx)| (profile.span(id), run.ledger.cost_of(charge_idx)));
    let by_ids = calls
        .map(|(span, cost)| ((span.name, span.inputs), cost.total()))
        .into_grouping_map();
    let mut times = HashMap::new();
    for ((name, inputs), time) in by_ids.reduce(|sum, _, time| sum + time) {
        let shape = |argument| {
            if let Argument::Tensor(tensor) = argument {
                Some(tensor.shape)
            } else {
                None
            }
        };
        let shapes = profile
            .arguments(inputs)
            .into_iter()
            .filter_map(shape)
            .map(|shape| format!("{shape:?}"))
            .join(" and ");
        if is_wanted(profile.text(name)) && !shapes.is_empty() {
            *times
                .entry((profile.text(name).to_owned(), shapes))
                .or_default() += time;
        }
    }
    times
}
