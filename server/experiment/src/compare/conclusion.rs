//! The verdict in words, and what `--fail-above` makes of it.

use super::{Change, Comparison, Judgement, Verdict};

/// A smaller change of the control is not worth a mention.
const MIN_TOLD_MACHINE_CHANGE: f64 = 0.03;

/// Whether a change stays within a limit.
pub enum Gate {
    Passed,
    /// With the figure that is above it, as a clause.
    Failed(String),
    /// With the reason, as a clause.
    CannotTell(String),
}

impl Comparison {
    pub fn verdict(&self) -> Verdict {
        if !self.obstacles.is_empty() {
            return Verdict::NotComparable;
        }
        self.deciding()
            .map_or(Verdict::Inconclusive, |(_, judgement)| judgement.verdict)
    }

    /// `Verdict: faster.`, and the reason in sentences.
    pub fn conclusion(&self) -> String {
        let reason = self.reason();
        let mut letters = reason.chars();
        let first = letters.next().unwrap_or_default().to_uppercase();
        format!(
            "Verdict: {}. {first}{}.",
            self.verdict().as_str(),
            letters.as_str()
        )
    }

    /// Whether step time or compute time surely rose by more than `percent`.
    pub fn gate(&self, percent: f64) -> Gate {
        if !self.obstacles.is_empty() {
            return Gate::CannotTell(self.reason());
        }
        let limit = percent / 100.0;
        let is_above = |(_, judgement): &(&Change, Judgement)| {
            let is_sure = judgement.verdict == Verdict::Slower && judgement.change > limit + 1e-9;
            // A negative limit asks for a gain.
            is_sure || limit < 0.0 && judgement.bounds.is_some_and(|[least, _]| least > limit)
        };
        let failures = self.judged().filter(is_above).map(|(change, _)| {
            format!(
                "{} is {}",
                change.name.to_lowercase(),
                change.percent_text()
            )
        });
        let failures: Vec<_> = failures.collect();
        let is_below = |(change, judgement): (&Change, Judgement)| {
            let most = judgement
                .bounds
                .map(|[_, most]| most.max(change.percent() / 100.0));
            most.is_some_and(|most| most <= limit)
                || judgement.verdict == Verdict::NoChange && change.percent() <= percent
        };
        if !failures.is_empty() {
            Gate::Failed(failures.join(" and "))
        } else if self.deciding().is_some_and(is_below) {
            Gate::Passed
        } else {
            Gate::CannotTell(self.reason())
        }
    }

    fn judged(&self) -> impl Iterator<Item = (&Change, Judgement)> {
        self.totals
            .iter()
            .filter_map(|change| Some((change, change.judgement?)))
    }

    /// Step time, or else compute time: the first of which something can be said.
    fn deciding(&self) -> Option<(&Change, Judgement)> {
        self.judged()
            .find(|(_, judgement)| judgement.bounds.is_some())
    }

    fn reason(&self) -> String {
        if !self.obstacles.is_empty() {
            return self.obstacles.join("; ");
        }
        let Some((
            change,
            judgement @ Judgement {
                bounds: Some([least, most]),
                ..
            },
        )) = self.deciding()
        else {
            return "one step shows no spread, so record several".to_owned();
        };
        let percent = |fraction: f64| format!("{:+.1}%", fraction * 100.0);
        let range = if most.abs().max(least.abs()) < 0.0005 {
            "by nothing".to_owned()
        } else if percent(least) == percent(most) {
            format!("by {}", percent(least))
        } else {
            format!("by between {} and {}", percent(least), percent(most))
        };
        let machine = judgement
            .machine_change
            .filter(|change| change.abs() >= MIN_TOLD_MACHINE_CHANGE);
        let machine = machine.map(|change| {
            format!(
                ", apart from the {} by which the untouched operators moved",
                percent(change)
            )
        });
        let advice = if judgement.verdict == Verdict::Inconclusive {
            "; more steps or a quieter machine would tell"
        } else {
            ""
        };
        format!(
            "{} changed {range}{}{advice}",
            change.name.to_lowercase(),
            machine.unwrap_or_default()
        )
    }
}
