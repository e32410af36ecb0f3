//! Puts a finding's message into English. Every front end and every format uses these words.

use std::fmt;

use hotfuse_diagnosis::{TotalsWording, describe_cost};

use super::{Applicability, Measurement, Message, Note, PatchState, Share, Subject, WhichFix};

impl Message {
    /// What was found, for example `Unfused SiLU (sigmoid, mul)`.
    pub fn title(&self) -> String {
        self.subject.to_string()
    }

    /// What the profile shows of the subject, or why it shows nothing.
    pub fn evidence(&self) -> Option<String> {
        evidence(&self.measurement)
    }

    /// The title and the evidence, without a full stop.
    pub fn headline(&self) -> String {
        match self.evidence() {
            Some(evidence) => format!("{}: {evidence}", self.subject),
            None => self.title(),
        }
    }

    /// The notes, each as one or more whole sentences.
    pub fn sentences(&self) -> Vec<String> {
        self.notes.iter().map(Note::to_string).collect()
    }

    /// The first note of a check of the profile that says what to do.
    pub fn advice(&self) -> Option<String> {
        let advice = self
            .notes
            .iter()
            .find(|note| matches!(note, Note::Advice(_)));
        advice.map(Note::to_string)
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.", self.headline())?;
        for note in &self.notes {
            write!(f, " {note}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.operators.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{} ({})", self.name, self.operators.join(", "))
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe_cost(&self.cost, self.totals))
    }
}

fn evidence(measurement: &Measurement) -> Option<String> {
    let not_measured = |reason: &str| format!("cost not measured ({reason})");
    let words = match measurement {
        Measurement::NotNeeded => return None,
        Measurement::NoProfile => "cost not measured".to_owned(),
        Measurement::NeverRan => not_measured("not seen in the profile"),
        Measurement::NoStacks => not_measured("the profile has no stacks"),
        Measurement::SequenceNotFound => {
            not_measured("its sequence of operators is not in the profile")
        }
        Measurement::OnlyFunction { name, share } => {
            let time = share.totals.describe(&share.cost);
            not_measured(&format!("all of `{name}` took {time}"))
        }
        Measurement::Exact(share) => share.to_string(),
        Measurement::AtLeast(share) => format!("at least {share}"),
        Measurement::BySequence { share, n_runs } => format!(
            "{share} (matched by sequence {} times {}; other code with these operators counts too)",
            share.totals.count_per_step(*n_runs),
            share.totals.period()
        ),
        Measurement::Diagnosed(figures) => figures.clone(),
        Measurement::RemedyFor { rule, headline } => format!("see `{rule}`. {headline}"),
    };
    Some(words)
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Explanation(sentence) | Self::Advice(sentence) => f.write_str(sentence),
            Self::FusedOperator(path) => write!(f, "`{path}` computes it in one call."),
            Self::NoFix(reason) => write!(f, "No fix: {reason}."),
            Self::Risk {
                fix,
                applicability,
                open_conditions,
            } => {
                let conditions = open_conditions.join("; that ");
                if *applicability != Applicability::ChangesResults {
                    write!(f, "{fix} is unsafe: check that {conditions}.")
                } else if open_conditions.is_empty() {
                    write!(f, "{fix} changes results.")
                } else {
                    write!(f, "{fix} changes results; also check that {conditions}.")
                }
            }
            Self::Guard(conditions) => write!(
                f,
                "The fix keeps this code under a guard, which tests that {}.",
                conditions.join("; that ")
            ),
            Self::NeedsNpu => f.write_str("The fixed code needs an NPU."),
            Self::Verdict {
                fix_title,
                sentence,
            } => match fix_title {
                Some(title) => write!(f, "For \"{title}\": {sentence}"),
                None => f.write_str(sentence),
            },
            Self::Patch(state) => state.fmt(f),
        }
    }
}

/// A fix as the subject of a sentence.
impl fmt::Display for WhichFix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::First => f.write_str("The fix"),
            Self::Other { operator: None } => f.write_str("The other fix"),
            Self::Other {
                operator: Some(path),
            } => write!(f, "The other fix, `{path}`,"),
        }
    }
}

impl fmt::Display for PatchState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unpatched { distribution } => write!(
                f,
                "An edit here is lost when {distribution} is upgraded; a patch module is not."
            ),
            Self::ProfiledWithoutPatch => f.write_str(
                "Your patch module has this function, but the profile was recorded without that \
                 patch.",
            ),
            Self::Patched => {
                f.write_str("Your patch module has this function, for the scripts that import it.")
            }
        }
    }
}
