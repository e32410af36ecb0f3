//! Why a script cannot be tuned at all.

use std::fmt;

use hotfuse_experiment::{N_UNTIMED_STEPS, Quantity, TrialFailure, Unusable};

#[derive(Debug)]
pub enum Unmeasurable {
    /// The unchanged script did not get through a trial.
    Baseline(TrialFailure),
    /// The unchanged script's results cannot show whether a fix keeps them.
    Results(Unusable),
}

impl std::error::Error for Unmeasurable {}

impl fmt::Display for Unmeasurable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Baseline(TrialFailure::Crashed { cause, .. }) => {
                write!(f, "the script fails without any fix ({cause})")
            }
            Self::Baseline(TrialFailure::OutOfMemory) => {
                f.write_str("the script runs out of memory without any fix")
            }
            Self::Baseline(TrialFailure::TimedOut) => {
                f.write_str("the budget ran out before the unchanged script was measured")
            }
            Self::Baseline(TrialFailure::TooShort { n_steps }) => write!(
                f,
                "the script ended after {n_steps} of the {} steps that a trial needs",
                N_UNTIMED_STEPS + 1
            ),
            Self::Results(Unusable::NoResults) => {
                f.write_str("the script's steps have no loss, gradient or output to compare")
            }
            Self::Results(Unusable::LossNotFinite) => {
                f.write_str("the script's loss is not finite without any fix")
            }
            Self::Results(Unusable::NotRepeatable(disagreement)) => write!(
                f,
                "the script is not repeatable: with the same seeds, two runs differ in {} of step {}",
                match disagreement.quantity {
                    Quantity::Loss => "the loss",
                    Quantity::Output => "the output",
                    Quantity::Gradient => "the gradients",
                    Quantity::Update | Quantity::State => "the weights",
                },
                disagreement.step
            ),
        }
    }
}

impl Unmeasurable {
    pub(crate) fn remedy(&self) -> &'static str {
        match self {
            Self::Baseline(TrialFailure::Crashed { .. }) => {
                "see its output; it must run without hotfuse first"
            }
            Self::Baseline(TrialFailure::OutOfMemory) => "tune it with a smaller batch",
            Self::Baseline(TrialFailure::TimedOut) => {
                "raise the budget, or make the script start faster"
            }
            Self::Baseline(TrialFailure::TooShort { .. }) => "let it run longer",
            Self::Results(Unusable::NoResults) => "let the model return its tensors",
            Self::Results(Unusable::LossNotFinite) => "tune a run that trains",
            Self::Results(Unusable::NotRepeatable(_)) => {
                "seed every source of randomness with a fixed number, not with the time or the system"
            }
        }
    }

    pub(crate) fn process_output(&self) -> &str {
        match self {
            Self::Baseline(TrialFailure::Crashed { output, .. }) => output.trim_end(),
            _ => "",
        }
    }
}
