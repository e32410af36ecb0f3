//! What became of one fix, in words and as JSON.

use hotfuse_workspace::profile::Nanos;
use hotfuse_workspace::rules::Applicability;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Candidate;
use crate::bytes;

#[derive(Debug)]
pub struct Outcome {
    pub candidate: Candidate,
    pub status: Status,
    found: Found,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// These three give the same results.
    Faster,
    WithinNoise,
    Slower,
    /// It gives the same results, and could not be timed.
    Equal,
    /// It changes results, as its class says.
    Differs,
    Failed,
    Unchecked,
}

/// What the script printed of a case. Its fields are keys of the JSON report.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Found {
    equal: Option<bool>,
    max_abs_error: Option<f64>,
    before_us: Option<f64>,
    after_us: Option<f64>,
    reason: Option<String>,
    max_gradient_error: Option<f64>,
    checked_gradients: bool,
    /// `forward`, `forward and backward` or `a step`.
    timed: Option<String>,
    speed: Option<String>,
    before_peak_bytes: Option<i64>,
    after_peak_bytes: Option<i64>,
    device: Option<String>,
    torch_version: Option<String>,
    inputs: Vec<String>,
    assumed: Vec<String>,
    caveats: Vec<String>,
    modes: Modes,
}

/// What became of the project's other modes. Each is a phrase such as `under bfloat16 autocast`.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Modes {
    tried: Vec<String>,
    /// The fix's guard keeps the old code there.
    guarded: Vec<String>,
    untried: Vec<String>,
}

impl Modes {
    /// Each starts with a space.
    fn sentences(&self) -> String {
        let groups = [
            ("It also ran alike", &self.tried),
            ("Its guard keeps the old code", &self.guarded),
            ("It was not tried", &self.untried),
        ];
        let filled = groups.iter().filter(|(_, modes)| !modes.is_empty());
        filled
            .map(|(opening, modes)| format!(" {opening} {}.", modes.join(", ")))
            .collect()
    }
}

impl Outcome {
    pub(super) fn new(candidate: Candidate, result: Value) -> Self {
        let mut found: Found = serde_json::from_value(result).unwrap_or_default();
        match &candidate.trial {
            Err(reason) => found.reason = Some(reason.clone()),
            Ok(trial) if found.equal == Some(false) && !trial.doubtful_inputs.is_empty() => {
                let names = trial.doubtful_inputs.join("`, `");
                found = Found {
                    reason: Some(format!(
                        "the result depends on the true values of `{names}`, which no profile holds"
                    )),
                    ..Found::default()
                };
            }
            Ok(_) => {}
        }
        let status = match (found.equal, found.speed.as_deref()) {
            (None, _) => Status::Unchecked,
            (Some(false), _)
                if candidate.applicability == Applicability::ChangesResults
                    && found.after_us.is_some() =>
            {
                Status::Differs
            }
            (Some(false), _) => Status::Failed,
            (Some(true), Some("faster")) => Status::Faster,
            (Some(true), Some("slower")) => Status::Slower,
            (Some(true), Some(_)) => Status::WithinNoise,
            (Some(true), None) => Status::Equal,
        };
        Self {
            candidate,
            status,
            found,
        }
    }

    /// `2 faster, 1 failed`.
    pub fn tally(outcomes: &[Self]) -> String {
        let kinds = [
            (Status::Faster, "faster"),
            (Status::WithinNoise, "within noise"),
            (Status::Slower, "slower"),
            (Status::Equal, "equal but not timed"),
            (Status::Differs, "with other results, as declared"),
            (Status::Failed, "failed"),
            (Status::Unchecked, "not checked"),
        ];
        let counts = outcomes.iter().counts_by(|outcome| outcome.status);
        kinds
            .iter()
            .filter_map(|(status, words)| Some(format!("{} {words}", counts.get(status)?)))
            .join(", ")
    }

    /// A word or two.
    pub fn label(&self) -> String {
        match self.status {
            Status::Faster | Status::Slower => self.speed(),
            Status::WithinNoise => "within noise".to_owned(),
            Status::Equal => "same results".to_owned(),
            Status::Differs => format!("other results, {}", self.speed()),
            Status::Failed => "failed".to_owned(),
            Status::Unchecked => "could not check".to_owned(),
        }
    }

    pub(super) fn is_slower(&self) -> bool {
        self.found.speed.as_deref() == Some("slower")
    }

    fn speed(&self) -> String {
        match (
            self.found.speed.as_deref(),
            self.found.before_us.zip(self.found.after_us),
        ) {
            (Some("faster"), Some((before, after))) => format!("{:.2}× faster", before / after),
            (Some("slower"), Some((before, after))) => format!("{:.2}× slower", after / before),
            _ => "time within noise".to_owned(),
        }
    }

    /// A few sentences.
    pub fn verdict(&self) -> String {
        let Found {
            reason,
            device,
            checked_gradients,
            caveats,
            ..
        } = &self.found;
        let reason = reason.as_deref().unwrap_or("the script gave no result");
        let device = device.as_deref().unwrap_or("?");
        let compared = match self
            .candidate
            .trial
            .as_ref()
            .is_ok_and(|trial| trial.needs_parameters)
        {
            true => "updates",
            false if *checked_gradients => "outputs and gradients",
            false => "outputs",
        };
        match self.status {
            Status::Unchecked => format!("Could not check the fix, because {reason}."),
            Status::Failed => {
                format!("The fix failed verification on {device}, and is not offered: {reason}.")
            }
            Status::Differs => {
                format!(
                    "Checked on {device}: {reason}, as this fix may; {}.",
                    self.performance()
                )
            }
            _ => {
                let caveats = caveats
                    .iter()
                    .map(|caveat| format!(" Unlike the old code, {caveat}."));
                format!(
                    "Verified on {device}: the same {compared} on random inputs of the recorded shapes; {}.{}{}",
                    self.performance(),
                    self.found.modes.sentences(),
                    caveats.collect::<String>()
                )
            }
        }
    }

    fn performance(&self) -> String {
        let found = &self.found;
        let (Some(before), Some(after)) = (found.before_us, found.after_us) else {
            return "it could not be timed".to_owned();
        };
        let speed = self.speed();
        let [before, after] = [before, after].map(|micros| Nanos((micros * 1000.0) as i64));
        let passes = found.timed.as_deref().unwrap_or_default();
        let peaks = found.before_peak_bytes.zip(found.after_peak_bytes);
        let memory = peaks.map(|(before, after)| {
            format!(
                ", peak memory {} → {}",
                bytes(before as f64),
                bytes(after as f64)
            )
        });
        format!(
            "{speed} ({before} → {after}, {passes}){}",
            memory.unwrap_or_default()
        )
    }

    /// Lines that say what it ran with.
    pub fn details(&self) -> Vec<String> {
        let found = &self.found;
        let errors = [
            ("outputs", found.max_abs_error),
            (
                "gradients",
                found.max_gradient_error.filter(|_| found.checked_gradients),
            ),
        ];
        let errors = errors
            .iter()
            .filter_map(|(name, error)| Some(format!("{:.1e} in {name}", (*error)?)))
            .collect();
        let lists = [
            ("inputs", &found.inputs),
            ("assumed", &found.assumed),
            ("largest error", &errors),
        ];
        lists
            .iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(name, items)| format!("{name}: {}", items.join(", ")))
            .collect()
    }

    pub fn json(&self) -> Value {
        let Candidate {
            rule,
            path,
            line,
            title,
            applicability,
            ..
        } = &self.candidate;
        let head = json!({ "rule": rule, "path": path.display().to_string(), "line": line });
        let tail = json!({ "fix": title, "applicability": applicability.as_str(), "status": self.status, "verdict": self.verdict() });
        let members = [head, json!(self.found), tail]
            .into_iter()
            .filter_map(|object| object.as_object().cloned());
        Value::Object(members.flatten().collect())
    }
}
