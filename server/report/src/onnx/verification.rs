//! What the comparison of two models' outputs showed.

use hotfuse_engine::onnx::{DEFAULT_LEVEL, OutputComparison, SizeOutcome, SizeTrial, Verification};
use itertools::Itertools;

pub fn verification_sentence(verification: &Verification) -> String {
    match verification {
        Verification::NotRequested => {
            "The result is not verified: --verify was not given.".to_owned()
        }
        Verification::Compared(comparison) => comparison_sentence(comparison),
        Verification::DiffersAfterLossyPasses {
            reason,
            passes,
            without,
        } => {
            let passes = passes.join(", ");
            let cause = match without {
                OutputComparison::Different { reason } => {
                    format!("It also differs without {passes}: {reason}.")
                }
                _ => format!(
                    "That is expected of {passes}. Without: {}",
                    comparison_sentence(without)
                ),
            };
            format!("The tuned model differs: {reason}. {cause}")
        }
    }
}

/// What to do on the command line about a model that differs after tuning at `level`.
pub fn difference_remedy(verification: &Verification, level: u8) -> &'static str {
    if verification.differs_only_by_lossy_passes() {
        "leave out --verify to accept a lossy result"
    } else if level > DEFAULT_LEVEL {
        "this level rounds differently, which a model may amplify; try --opt-level 2, or --ignore"
    } else {
        "find the pass with --ignore, and report it"
    }
}

fn comparison_sentence(comparison: &OutputComparison) -> String {
    match comparison {
        OutputComparison::Equal {
            runtime,
            n_runs,
            max_abs_error,
            trials,
        } => format!(
            "Verified: onnxruntime {runtime} on the CPU gives the same outputs in {n_runs} runs on \
             random inputs (largest difference {max_abs_error:.1e}), {}",
            sizes_tried(trials)
        ),
        OutputComparison::Different { reason } => format!("The tuned model differs: {reason}."),
        OutputComparison::NotVerified { reason } => {
            format!("The result is not verified: {reason}.")
        }
    }
}

fn sizes_tried(trials: &[SizeTrial]) -> String {
    use SizeOutcome::{Equal, Refused, Undefined};

    if trials.iter().all(|trial| trial.label.is_empty()) {
        return "at the inputs' fixed sizes.".to_owned();
    }
    let (varied, usual): (Vec<_>, Vec<_>) = trials.iter().partition(|trial| trial.is_variation);
    let lists = [
        ("at", &usual, Equal),
        ("Also at the last of those with", &varied, Equal),
        ("The original refuses that with", &varied, Refused),
        (
            "Not compared, as the original's outputs vary, with",
            &varied,
            Undefined,
        ),
        ("The original refuses", &usual, Refused),
    ];
    let mut sentences = Vec::new();
    for (opening, trials, outcome) in lists {
        let labels = trials
            .iter()
            .filter(|trial| trial.outcome == outcome)
            .map(|trial| &trial.label)
            .join("; ");
        if !labels.is_empty() {
            sentences.push(format!("{opening} {labels}."));
        }
    }
    sentences.join(" ")
}
