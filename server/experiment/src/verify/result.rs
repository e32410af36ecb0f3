//! What verifying one fix has shown. The fields of these types are the keys of the JSON report.

use std::path::PathBuf;

use hotfuse_rules::{Applicability, FixId};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use super::FixToVerify;

#[derive(Debug, Serialize, TS)]
pub struct FixResult {
    pub rule: String,
    /// The file's path as the user spelled it, for display.
    pub path: String,
    /// In a notebook, the cell that `line` counts in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    pub cell: Option<u32>,
    pub line: u32,
    #[serde(flatten)]
    pub measurements: FixMeasurements,
    /// The fix's title.
    pub fix: String,
    #[ts(type = r#""safe" | "unsafe" | "changes-results""#)]
    pub applicability: Applicability,
    pub status: FixStatus,
    #[serde(skip)]
    pub id: FixId,
    /// The file's exact path, which need not be valid Unicode.
    #[serde(skip)]
    pub file: PathBuf,
    /// Whether the code makes an optimizer, so that its updates were compared instead of outputs.
    #[serde(skip)]
    pub is_optimizer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum FixStatus {
    /// The results are the same, and the new code is faster.
    Faster,
    /// The results are the same, and the difference in time may be noise.
    WithinNoise,
    /// The results are the same, and the new code is slower.
    Slower,
    /// The results are the same, and the code could not be timed.
    Equal,
    /// The results differ, as the fix declares.
    Differs,
    /// The results differ although they should not, or the new code raises.
    Failed,
    /// The fix could not be checked.
    Unchecked,
}

/// What `python/verify/main.py` prints about one case.
#[derive(Debug, Default, Serialize, Deserialize, TS)]
#[serde(default)]
pub struct FixMeasurements {
    /// Whether both sides gave the same results. Null if they could not be compared.
    pub equal: Option<bool>,
    pub max_abs_error: Option<f64>,
    pub before_us: Option<f64>,
    pub after_us: Option<f64>,
    /// How the results differ, or why they could not be compared.
    pub reason: Option<String>,
    pub max_gradient_error: Option<f64>,
    pub checked_gradients: bool,
    pub timed: Option<TimedWork>,
    pub speed: Option<Speed>,
    /// Whether a kernel ran in Triton's interpreter, where it is not timed.
    pub is_interpreted: bool,
    pub before_peak_bytes: Option<i64>,
    pub after_peak_bytes: Option<i64>,
    pub device: Option<String>,
    pub torch_version: Option<String>,
    /// The name, dtype and shape of each input.
    pub inputs: Vec<String>,
    /// The values that had to be guessed, because neither the source nor the profile has them.
    pub assumed: Vec<String>,
    /// Differences that are not in the values, such as a result that shares an input's memory.
    pub caveats: Vec<String>,
    pub modes: ModeCoverage,
}

/// What each timed run consisted of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
pub enum TimedWork {
    #[serde(rename = "forward")]
    Forward,
    #[serde(rename = "forward and backward")]
    ForwardAndBackward,
    #[serde(rename = "a step")]
    OptimizerStep,
}

/// The new code's time, compared with the old code's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum Speed {
    Faster,
    WithinNoise,
    Slower,
}

/// The project's other ways of running, each as a phrase such as "under bfloat16 autocast".
#[derive(Debug, Default, Serialize, Deserialize, TS)]
pub struct ModeCoverage {
    /// In these modes, both sides ran and agreed.
    pub tried: Vec<String>,
    /// In these modes, the fix's guard keeps the old code.
    pub guarded: Vec<String>,
    /// These modes could not be tried.
    pub untried: Vec<String>,
}

impl FixMeasurements {
    /// `reason` completes the sentence "Could not check the fix, because ...".
    pub(super) fn unchecked(reason: String) -> Self {
        Self {
            reason: Some(reason),
            ..Self::default()
        }
    }

    fn status(&self, applicability: Applicability) -> FixStatus {
        let Some(is_equal) = self.equal else {
            return FixStatus::Unchecked;
        };
        if !is_equal {
            // If the new code has no measured time, it raised an exception, which no fix is allowed
            // to do.
            let has_run = self.after_us.is_some();
            if has_run && applicability == Applicability::ChangesResults {
                return FixStatus::Differs;
            }
            return FixStatus::Failed;
        }
        match self.speed {
            Some(Speed::Faster) => FixStatus::Faster,
            Some(Speed::WithinNoise) => FixStatus::WithinNoise,
            Some(Speed::Slower) => FixStatus::Slower,
            None => FixStatus::Equal,
        }
    }
}

impl FixResult {
    pub(super) fn new(fix: FixToVerify, mut measurements: FixMeasurements) -> Self {
        // A fix may rely on the true values of an input that was made up. A difference then says
        // nothing about the fix.
        if let Ok(trial) = &fix.trial
            && measurements.equal == Some(false)
            && !trial.doubtful_inputs.is_empty()
        {
            let names = trial.doubtful_inputs.join("`, `");
            measurements = FixMeasurements::unchecked(format!(
                "the result depends on the true values of `{names}`, which no profile holds"
            ));
        }
        Self {
            rule: fix.rule,
            path: fix.path.display().to_string(),
            cell: fix.line.cell,
            line: fix.line.line,
            status: measurements.status(fix.applicability),
            measurements,
            fix: fix.title,
            applicability: fix.applicability,
            id: fix.id,
            file: fix.path,
            is_optimizer: fix.trial.is_ok_and(|trial| trial.needs_parameters),
        }
    }
}
