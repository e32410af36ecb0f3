//! The sentences that all the reports of `tune` share.

use std::time::Duration;

use hotfuse_engine::tune::{
    Candidate, Disagreement, MAX_STARTS, Outcome, Progress, Quantity, Ratios, Rejection, Stop,
    TuneOptions, Tuning, Unwritable,
};
use hotfuse_engine::verify::VerdictText;
use hotfuse_profile::Nanos;
use itertools::Itertools;

use crate::{abridged, bytes, counted, short_path};

const MAX_EXCEPTION_WIDTH: usize = 160;

/// What the user should know before the script first starts.
pub fn announcement(options: &TuneOptions) -> String {
    format!(
        "the script will start about 10 times and at most {MAX_STARTS}, each time for a few steps, \
         within {}. What Python, torch.save and safetensors write goes to a scratch folder, and \
         trackers are offline. Network requests, the writes of other programs and native code, and \
         caches of downloads and compiled code cannot be held back",
        long_time(options.budget.0)
    )
}

pub fn progress(progress: Progress<'_>) -> String {
    match progress {
        Progress::Recording => "run 1: recording".to_owned(),
        Progress::Found { n_candidates } => {
            format!("found {} to try", counted(n_candidates, "fix", "fixes"))
        }
        Progress::Starting {
            number,
            candidates: [],
        } => format!("run {number}: unchanged"),
        Progress::Starting { number, candidates } => {
            let rules = candidates.iter().map(|candidate| &candidate.rule);
            let counts = rules.sorted().dedup_with_count();
            let mut names = counts.map(|(count, rule)| match count {
                1 => rule.clone(),
                _ => format!("{count} {rule}"),
            });
            format!("run {number}: {}", names.join(", "))
        }
        Progress::Measured {
            step,
            peak_memory_bytes,
        } => format!("  {} a step, {}", time(step), memory(peak_memory_bytes)),
        Progress::Rejected(cause) => format!("  {}", rejection(cause)),
    }
}

/// The result in one sentence.
pub fn conclusion(tuning: &Tuning) -> String {
    let n_kept = tuning.kept().count();
    if tuning.candidates.is_empty() {
        return "Nothing was kept: no rule has a fix for the code that ran.".to_owned();
    }
    if n_kept == 0 {
        return "Nothing was kept: no fix was shown to make the run faster or smaller.".to_owned();
    }
    let results = if tuning.kept().any(|kept| kept.changes_results) {
        "with slightly different results, as you selected"
    } else {
        "with the same results"
    };
    let kept = counted(n_kept, "fix", "fixes");
    format!("Kept {kept}: {}, {results}.", gain(tuning))
}

/// For example "1.85× as fast in 52% less memory".
fn gain(tuning: &Tuning) -> String {
    if let (Some(ratio), Some(change)) = (tuning.speed_up(), memory_change(tuning))
        && ratio < 1.0
    {
        let price = (ratio.recip() - 1.0) * 100.0;
        return format!("{change} memory, at a price of {price:.0}% more time per step");
    }
    let speed = match tuning.speed_up() {
        Some(ratio) => format!("{ratio:.2}× as fast"),
        None => "as fast".to_owned(),
    };
    match memory_change(tuning) {
        Some(change) => format!("{speed} in {change} memory"),
        None => speed,
    }
}

/// For example "52% less". Returns `None` for a change under one percent.
pub(super) fn memory_change(tuning: &Tuning) -> Option<String> {
    let before = tuning.baseline.peak_memory_bytes?.max(1);
    let change = tuning.tuned.peak_memory_bytes? as f64 / before as f64 - 1.0;
    let direction = if change < 0.0 { "less" } else { "more" };
    (change.abs() >= 0.01).then(|| format!("{:.0}% {direction}", change.abs() * 100.0))
}

/// How the figures were measured, what compiling costs, and why the search stopped.
pub(super) fn notes(tuning: &Tuning) -> Vec<String> {
    let mut notes = vec![format!(
        "Measured on {} in {} and {}. A change of time under {:.0}% counts as noise.",
        tuning.device,
        counted(tuning.n_starts, "run", "runs"),
        long_time(tuning.duration),
        tuning.noise * 100.0
    )];
    if tuning.is_noisy() {
        notes.push("That much noise can hide a gain. Tune again on an idle machine.".to_owned());
    }
    if let Some(compile_time) = tuning.compile_time {
        let repayment = match tuning.n_steps_to_repay() {
            Some(n_steps) => format!(", which {n_steps} steps repay"),
            None => String::new(),
        };
        notes.push(format!(
            "Compiling adds {} to the start{repayment}. It takes longer where torch's cache is empty.",
            long_time(compile_time)
        ));
    }
    if let Some(stop) = &tuning.stop {
        notes.push(format!(
            "The search ended early, because {}. What is kept had been proved by then.",
            stop_cause(stop)
        ));
    }
    notes
}

pub(super) fn reason(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Kept => "the run is better with it".to_owned(),
        Outcome::Rejected(cause) => rejection(cause),
        Outcome::Worse(ratios) => loss(*ratios),
        Outcome::NoGain => "no gain beyond the noise".to_owned(),
        Outcome::Unconfirmed => "later runs did not confirm its gain and its results".to_owned(),
        Outcome::TooSmall => "not tried: its code costs less than the noise".to_owned(),
        Outcome::Displaced => "another fix of the same code did as well or better".to_owned(),
        Outcome::NotAskedFor => {
            "not tried: it changes results, so its rule has to be selected".to_owned()
        }
        Outcome::Withdrawn(label) => format!("not tried again: {label}"),
        Outcome::NotTried(stop) => format!("not judged: {}", stop_cause(stop)),
    }
}

fn loss(Ratios { time, memory }: Ratios) -> String {
    if time >= memory {
        format!("slower: a step takes {time:.2}× as long")
    } else {
        format!("larger: it takes {memory:.2}× the memory")
    }
}

fn rejection(cause: &Rejection) -> String {
    match cause {
        Rejection::ChangesResults(found) => format!("changes results: {}", disagreement(found)),
        Rejection::Crashes(cause) => format!("crashes: {}", abridged(cause, MAX_EXCEPTION_WIDTH)),
        Rejection::RunsOutOfMemory => "runs out of memory".to_owned(),
        Rejection::Hangs { limit } => {
            format!("hangs, or is very slow: not done in {}", long_time(*limit))
        }
        Rejection::EndsEarly => "makes the script end early".to_owned(),
        Rejection::KeepsRecompiling => "keeps recompiling after the warm-up".to_owned(),
        Rejection::Unwritable(cause) => format!("cannot be applied: {}", unwritable(cause)),
    }
}

fn disagreement(found: &Disagreement) -> String {
    let name = &found.name;
    let subject = match found.quantity {
        Quantity::Loss => "the loss".to_owned(),
        Quantity::Output => format!("the model's output{name}"),
        Quantity::Gradient if name.is_empty() => "a gradient".to_owned(),
        Quantity::Gradient => format!("the gradient of {name}"),
        Quantity::Update => "the optimizer's update".to_owned(),
        Quantity::State => "a buffer or an average of weights".to_owned(),
    };
    let step = found.step;
    if found.difference.is_finite() {
        format!(
            "{subject} differs by {:.1e} in step {step}, and rounding explains {:.1e}",
            found.difference, found.allowed
        )
    } else {
        format!("{subject} differs in shape, or in being finite, in step {step}")
    }
}

fn unwritable(cause: &Unwritable) -> &str {
    match cause {
        Unwritable::Conflict => "it overlaps another fix",
        Unwritable::NotPatchable => "its function cannot be moved to the patch module",
        Unwritable::AlreadyPatched => "the patch module replaces its function already",
        Unwritable::NoEntryScript => "no script of the project can import the patch module",
        Unwritable::File(cause) => cause,
    }
}

fn stop_cause(stop: &Stop) -> &str {
    match stop {
        Stop::OutOfBudget => "the budget ran out",
        Stop::Cancelled => "it was cancelled",
        Stop::Broken(cause) => cause,
    }
}

/// What later checks say of a fix. Returns `None` if the run did not judge the fix.
pub fn verdict(tuning: &Tuning, outcome: &Outcome) -> Option<VerdictText> {
    let label = match outcome {
        Outcome::Kept => {
            let kept = counted(tuning.kept().count(), "kept fix", "kept fixes");
            return Some(VerdictText {
                label: "kept by tune".to_owned(),
                sentence: format!(
                    "`tune` kept this fix: with the {kept}, the run was {}.",
                    gain(tuning)
                ),
            });
        }
        Outcome::Rejected(Rejection::ChangesResults(_)) => "changed results in tune",
        Outcome::Rejected(Rejection::Unwritable(_)) => return None,
        Outcome::Rejected(_) => "failed in tune",
        Outcome::Worse(_) => "worse in tune",
        Outcome::NoGain | Outcome::Unconfirmed | Outcome::Displaced => "no gain in tune",
        Outcome::TooSmall | Outcome::NotAskedFor | Outcome::Withdrawn(_) | Outcome::NotTried(_) => {
            return None;
        }
    };
    Some(VerdictText {
        label: label.to_owned(),
        sentence: format!("`tune` dropped this fix ({}).", reason(outcome)),
    })
}

pub(super) fn place(candidate: &Candidate) -> String {
    let path = short_path(&candidate.file_name);
    format!("{}:{}", path.trim_start_matches("./"), candidate.line)
}

pub(super) fn time(duration: Duration) -> String {
    Nanos(duration.as_nanos() as i64).to_string()
}

pub(super) fn memory(peak_bytes: Option<u64>) -> String {
    peak_bytes.map_or("not measured".to_owned(), |peak| bytes(peak as f64))
}

fn long_time(duration: Duration) -> String {
    match duration.as_secs_f64().round() as u64 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds => format!("{} minutes", (seconds + 30) / 60),
    }
}
