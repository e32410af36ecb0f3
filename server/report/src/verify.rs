//! The reports and messages about the results of verifying fixes.

use std::collections::BTreeMap;

use hotfuse_engine::verify::{
    FixMeasurements, FixResult, FixStatus, Speed, TimedWork, VerdictText, Verification,
    VerifiedFix, VerifyPlan,
};
use hotfuse_profile::Nanos;
use hotfuse_syntax::ShownLine;
use itertools::Itertools;

use crate::{bytes, counted, printable};

/// Announces the work of a plan, such as "checking 3 fixes".
pub fn announcement(plan: &VerifyPlan<'_>) -> String {
    format!("checking {}", counted(plan.n_fixes(), "fix", "fixes"))
}

/// The report for a terminal: a paragraph for each fix, and then the totals.
pub fn text(verification: &Verification) -> String {
    let mut text = String::new();
    for VerifiedFix { result, verdict } in &verification.results {
        let FixResult {
            path,
            cell,
            line,
            rule,
            fix,
            ..
        } = result;
        let line = ShownLine {
            cell: *cell,
            line: *line,
        };
        text += &printable(&format!("{path}:{line}: {rule}: {fix}"));
        text += &format!("\n  {}\n", printable(verdict));
        for line in details(&result.measurements) {
            text += &format!("  {}\n", printable(&line));
        }
        text.push('\n');
    }
    let fixes = counted(verification.results.len(), "fix", "fixes");
    text += &format!("{fixes} (target: {})", verification.target.as_str());
    if !verification.results.is_empty() {
        text += &format!(": {}", tally(verification));
    }
    text + ".\n"
}

/// The one message that an editor shows.
pub fn message(verification: &Verification) -> String {
    match verification.results.as_slice() {
        [] => "there is no fix to verify here".to_owned(),
        [only] => only.verdict.clone(),
        all => format!(
            "{} fixes: {}. Each finding has its verdict.",
            all.len(),
            tally(verification)
        ),
    }
}

/// The warning for verdicts that could not be saved, if there is one.
pub fn storing_warning(verification: &Verification) -> Option<String> {
    let error = verification.storing_error.as_ref()?;
    Some(format!(
        "{error}; `check` will not know these results; {}",
        error.remedy
    ))
}

/// The verdict that is saved for a fix, and that its finding shows from then on.
pub fn verdict(result: &FixResult) -> VerdictText {
    VerdictText {
        label: label(result),
        sentence: sentence(result),
    }
}

/// Counts the results by outcome, such as "2 faster, 1 failed".
fn tally(verification: &Verification) -> String {
    let mut counts: BTreeMap<FixStatus, usize> = BTreeMap::new();
    for fix in &verification.results {
        *counts.entry(fix.result.status).or_default() += 1;
    }
    counts
        .into_iter()
        .map(|(status, count)| format!("{count} {}", status_in_tally(status)))
        .join(", ")
}

fn status_in_tally(status: FixStatus) -> &'static str {
    match status {
        FixStatus::Faster => "faster",
        FixStatus::WithinNoise => "within noise",
        FixStatus::Slower => "slower",
        FixStatus::Equal => "equal but not timed",
        FixStatus::Differs => "with other results, as declared",
        FixStatus::Failed => "failed",
        FixStatus::Unchecked => "not checked",
    }
}

fn label(result: &FixResult) -> String {
    match result.status {
        FixStatus::Faster | FixStatus::Slower => speed(&result.measurements),
        FixStatus::WithinNoise => "within noise".to_owned(),
        FixStatus::Equal => "same results".to_owned(),
        FixStatus::Differs => format!("other results, {}", speed(&result.measurements)),
        FixStatus::Failed => "failed".to_owned(),
        FixStatus::Unchecked => "could not check".to_owned(),
    }
}

fn sentence(result: &FixResult) -> String {
    let measured = &result.measurements;
    let reason = measured
        .reason
        .as_deref()
        .unwrap_or("the script gave no result");
    let device = measured.device.as_deref().unwrap_or("?");
    let performance = performance(measured);
    match result.status {
        FixStatus::Unchecked => format!("Could not check the fix, because {reason}."),
        FixStatus::Failed => {
            format!("The fix failed verification on {device}, and is not offered: {reason}.")
        }
        FixStatus::Differs => {
            format!("Checked on {device}: {reason}, as this fix may; {performance}.")
        }
        FixStatus::Faster | FixStatus::WithinNoise | FixStatus::Slower | FixStatus::Equal => {
            let compared = what_was_compared(result);
            let remarks = remarks(measured);
            format!(
                "Verified on {device}: the same {compared} on random inputs of the recorded shapes; \
                 {performance}.{remarks}"
            )
        }
    }
}

fn what_was_compared(result: &FixResult) -> &'static str {
    if result.is_optimizer {
        "updates"
    } else if result.measurements.checked_gradients {
        "outputs and gradients"
    } else {
        "outputs"
    }
}

/// The sentences about other modes and about caveats. Each starts with a space.
fn remarks(measured: &FixMeasurements) -> String {
    let mut text = String::new();
    for (opening, modes) in [
        ("It also ran alike", &measured.modes.tried),
        ("Its guard keeps the old code", &measured.modes.guarded),
        ("It was not tried", &measured.modes.untried),
    ] {
        if !modes.is_empty() {
            text += &format!(" {opening} {}.", modes.join(", "));
        }
    }
    for caveat in &measured.caveats {
        text += &format!(" Unlike the old code, {caveat}.");
    }
    text
}

fn speed(measured: &FixMeasurements) -> String {
    match (measured.speed, measured.before_us, measured.after_us) {
        (Some(Speed::Faster), Some(before), Some(after)) => {
            format!("{:.2}× faster", before / after)
        }
        (Some(Speed::Slower), Some(before), Some(after)) => {
            format!("{:.2}× slower", after / before)
        }
        _ => "time within noise".to_owned(),
    }
}

/// Describes a fix's speed and memory use, such as "1.50× faster (300 µs → 200 µs, forward), peak
/// memory 2.00 MiB → 1.00 MiB".
fn performance(measured: &FixMeasurements) -> String {
    if measured.is_interpreted {
        return "its kernel ran in Triton's interpreter, so its speed is not measured".to_owned();
    }
    let (Some(before), Some(after), Some(timed)) =
        (measured.before_us, measured.after_us, measured.timed)
    else {
        return "it could not be timed".to_owned();
    };
    let [before, after] = [before, after].map(|micros| Nanos((micros * 1000.0) as i64));
    let work = match timed {
        TimedWork::Forward => "forward",
        TimedWork::ForwardAndBackward => "forward and backward",
        TimedWork::OptimizerStep => "a step",
    };
    let mut text = format!("{} ({before} → {after}, {work})", speed(measured));
    if let (Some(before), Some(after)) = (measured.before_peak_bytes, measured.after_peak_bytes) {
        text += &format!(
            ", peak memory {} → {}",
            bytes(before as f64),
            bytes(after as f64)
        );
    }
    text
}

/// The lines that say what a fix was run with, and how far apart the results were.
fn details(measured: &FixMeasurements) -> Vec<String> {
    let mut errors = Vec::new();
    if let Some(error) = measured.max_abs_error {
        errors.push(format!("{error:.1e} in outputs"));
    }
    if let Some(error) = measured.max_gradient_error {
        errors.push(format!("{error:.1e} in gradients"));
    }
    let mut lines = Vec::new();
    for (name, items) in [
        ("inputs", &measured.inputs),
        ("assumed", &measured.assumed),
        ("largest error", &errors),
    ] {
        if !items.is_empty() {
            lines.push(format!("{name}: {}", items.join(", ")));
        }
    }
    lines
}
