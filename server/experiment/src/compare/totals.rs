//! The figures of a whole step, before and after.

use hotfuse_workspace::attribution::Cost;
use hotfuse_workspace::profile::Nanos;

use super::control::Control;
use super::spread::{Difference, mean};
use super::verdict::{Judgement, Verdict};
use super::{Side, count};
use crate::bytes;

/// One figure of a whole step.
pub struct Change {
    pub name: &'static str,
    pub values: [f64; 2],
    /// Half the width of the change's 95% interval across steps, as a fraction of the earlier value.
    pub spread: Option<f64>,
    /// Only for step time and compute time.
    pub judgement: Option<Judgement>,
    unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Nanoseconds,
    Count,
    Bytes,
}

impl Change {
    /// `times` has one for each compared step of either run.
    pub(super) fn of_times(
        name: &'static str,
        times: [Vec<f64>; 2],
        control: &Control,
    ) -> Option<Self> {
        let times = [&times[0][..], &times[1][..]];
        let plain = Self::new(name, Unit::Nanoseconds, times.map(mean))?;
        let spread = Difference::between(times)
            .margin
            .map(|margin| margin / plain.values[0]);
        Some(Self {
            spread: spread.filter(|spread| spread.is_finite()),
            judgement: Judgement::new(times, control),
            ..plain
        })
    }

    fn new(name: &'static str, unit: Unit, values: [f64; 2]) -> Option<Self> {
        (values != [0.0; 2]).then_some(Self {
            name,
            values,
            spread: None,
            judgement: None,
            unit,
        })
    }

    /// Infinite where something has come from nothing.
    pub fn percent(&self) -> f64 {
        let [before, after] = self.values;
        if before == after {
            0.0
        } else {
            (after - before) / before * 100.0
        }
    }

    /// `+3.1%`, or `+3.1% ± 0.4%`.
    pub fn percent_text(&self) -> String {
        let spread = self
            .spread
            .filter(|&spread| spread >= 0.0005)
            .map(|spread| format!(" ± {:.1}%", spread * 100.0));
        match self.percent() {
            0.0 if spread.is_none() => "unchanged".to_owned(),
            percent if percent.is_infinite() => "new".to_owned(),
            percent => format!("{percent:+.1}%{}", spread.unwrap_or_default()),
        }
    }

    /// Whether it is a time whose change could be noise alone.
    pub fn may_be_noise(&self) -> bool {
        let is_sure = self
            .judgement
            .is_some_and(|judged| matches!(judged.verdict, Verdict::Faster | Verdict::Slower));
        self.unit == Unit::Nanoseconds
            && self.percent() != 0.0
            && self.percent().is_finite()
            && !is_sure
    }

    pub(super) fn sentence(&self) -> String {
        let [before, after] = self.texts();
        let doubt = if self.may_be_noise() {
            ", which may be noise"
        } else {
            ""
        };
        format!(
            "{}: {before} → {after} ({}){doubt}.",
            self.name,
            self.percent_text()
        )
    }

    pub(super) fn texts(&self) -> [String; 2] {
        self.values.map(|value| match self.unit {
            Unit::Nanoseconds => Nanos(value as i64).to_string(),
            Unit::Count => count(value),
            Unit::Bytes => bytes(value),
        })
    }
}

/// Those that both profiles have, apart from step time and compute time.
pub(super) fn others(sides: &[Side; 2]) -> impl Iterator<Item = Change> {
    let change = |name, unit, figure: &dyn Fn(&Side) -> Option<f64>| {
        Change::new(name, unit, [figure(&sides[0])?, figure(&sides[1])?])
    };
    let time = |name, part: fn(&Cost) -> Nanos| {
        change(name, Unit::Nanoseconds, &|side| {
            Some(side.scale.per_step(part(&side.scale.whole)).0 as f64)
        })
    };
    let all = [
        time("Communication", |cost| cost.communication),
        time("Copies", |cost| cost.copy),
        change("Kernel launches", Unit::Count, &|side| {
            Some(side.count_per_step(side.scale.whole.n_kernels))
        }),
        change("Operator calls", Unit::Count, &|side| {
            Some(side.count_per_step(side.scale.whole.n_calls))
        }),
        change("Peak memory", Unit::Bytes, &|side| {
            Some(side.peak_memory? as f64)
        }),
    ];
    all.into_iter().flatten()
}
