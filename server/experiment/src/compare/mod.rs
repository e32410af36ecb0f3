//! `compare`: what changed from one profile to another, per step.

mod html;
mod json;
mod rows;

use std::path::{Path, PathBuf};

use hotfuse_workspace::Run;
use hotfuse_workspace::attribution::{Cost, Scale};
use hotfuse_workspace::profile::Nanos;
use itertools::Itertools;

pub use self::rows::Row;
use self::rows::{Rows, add_places, join_edited, largest, row};
use crate::bytes;

pub struct Comparison {
    /// Before, and after.
    pub sides: [Side; 2],
    /// Those of step time, compute time, launches and memory that both profiles have.
    pub totals: Vec<Change>,
    /// Each of these has the regressions first, the largest of them first, and the largest gain last.
    pub operators: Vec<Row>,
    pub functions: Vec<Row>,
    pub sites: Vec<Row>,
    /// What makes the two hard to compare.
    pub warnings: Vec<String>,
}

pub struct Side {
    pub path: PathBuf,
    pub description: String,
    scale: Scale,
    /// The mean, where steps are marked.
    step_time: Option<Nanos>,
    peak_memory: Option<u64>,
}

/// One figure of a whole step.
pub struct Change {
    pub name: &'static str,
    pub values: [f64; 2],
    unit: Unit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Nanoseconds,
    Count,
    Bytes,
}

const STEP_TIME: &str = "Step time";
const COMPUTE_TIME: &str = "Compute time";

impl Comparison {
    /// Each run is placed on the text of `files` that it saved, where it saved one. `root` shortens paths.
    pub fn new(runs: [&Run; 2], files: &[PathBuf], root: &Path) -> Self {
        let sides = runs.map(Side::new);
        let (mut operators, mut functions, mut sites) = (Rows::new(), Rows::new(), Rows::new());
        for (side_idx, run) in runs.into_iter().enumerate() {
            let placed = run.place(run.as_recorded(&run.sources_among(files)));
            let unplaced =
                placed.attribution.unplaced.iter().map(|found| (&found.op, found.n_calls, found.cost));
            let places = placed.attribution.files.iter().flat_map(|file| &file.places);
            let at_places =
                places.flat_map(|place| &place.sites).map(|site| (&site.op, site.n_calls, site.cost));
            for (op, n_calls, cost) in unplaced.chain(at_places) {
                row(&mut operators, [op, "", "", ""], 0).add(side_idx, n_calls, cost);
            }
            add_places(&mut functions, &mut sites, side_idx, &placed, root);
        }
        join_edited(&mut sites);
        let ranked = |rows: Rows| {
            let rows = rows.into_values().map(|row| row.per_step(&sides));
            rows.sorted_by_key(|row| std::cmp::Reverse(row.change())).collect()
        };
        Self {
            totals: totals(&sides),
            operators: ranked(operators),
            functions: ranked(functions),
            sites: ranked(sites),
            warnings: warnings(runs),
            sides,
        }
    }

    /// The totals, in sentences.
    pub fn summary(&self) -> Vec<String> {
        let sentence = |change: &Change| {
            let [before, after] = change.texts();
            format!("{}: {before} → {after} ({}).", change.name, change.percent_text())
        };
        self.totals.iter().map(sentence).collect()
    }

    /// Step time or compute time, whichever rose more, if that is more than `percent`.
    pub fn regression_above(&self, percent: f64) -> Option<&Change> {
        let gated = self.totals.iter().filter(|change| [STEP_TIME, COMPUTE_TIME].contains(&change.name));
        gated.filter(|change| change.percent() > percent).max_by(|a, b| a.percent().total_cmp(&b.percent()))
    }

    /// The operators, the functions and the sites that changed most.
    pub fn largest_changes(&self, n_rows: usize) -> [Vec<&Row>; 3] {
        [&self.operators, &self.functions, &self.sites].map(|rows| largest(rows, n_rows))
    }

    /// What the figures of the rows cover.
    pub fn period(&self) -> &'static str {
        self.sides.iter().max_by_key(|side| side.scale.n_steps).map_or("", |side| side.scale.period())
    }
}

impl Side {
    fn new(run: &Run) -> Self {
        let (profile, scale) = (&run.profile, run.scale);
        let steps = profile.steps.iter().filter(|step| run.step.is_none_or(|number| number == step.number));
        let time: Nanos = steps.map(|step| step.end - step.start).sum();
        Self {
            path: run.path.clone(),
            description: run.description(),
            scale,
            step_time: (time > Nanos::ZERO && profile.has_start_times).then(|| scale.per_step(time)),
            peak_memory: profile
                .signals
                .peak_device_memory
                .or(profile.signals.peak_host_memory.filter(|_| !scale.has_kernels)),
        }
    }

    fn count_per_step(&self, count: u64) -> f64 {
        count as f64 / self.scale.n_steps.max(1) as f64
    }
}

impl Change {
    /// Infinite where something has come from nothing.
    pub fn percent(&self) -> f64 {
        let [before, after] = self.values;
        if before == after { 0.0 } else { (after - before) / before * 100.0 }
    }

    pub fn percent_text(&self) -> String {
        match self.percent() {
            0.0 => "unchanged".to_owned(),
            percent if percent.is_infinite() => "new".to_owned(),
            percent => format!("{percent:+.1}%"),
        }
    }

    fn texts(&self) -> [String; 2] {
        self.values.map(|value| match self.unit {
            Unit::Nanoseconds => Nanos(value as i64).to_string(),
            Unit::Count => count(value),
            Unit::Bytes => bytes(value),
        })
    }
}

fn totals(sides: &[Side; 2]) -> Vec<Change> {
    let change = |name, unit, figure: &dyn Fn(&Side) -> Option<f64>| {
        let values = [figure(&sides[0])?, figure(&sides[1])?];
        (values != [0.0; 2]).then_some(Change { name, values, unit })
    };
    let time = |name, part: fn(&Cost) -> Nanos| {
        change(name, Unit::Nanoseconds, &|side| Some(side.scale.per_step(part(&side.scale.whole)).0 as f64))
    };
    let all = [
        change(STEP_TIME, Unit::Nanoseconds, &|side| Some(side.step_time?.0 as f64)),
        time(COMPUTE_TIME, Cost::compute),
        time("Communication", |cost| cost.communication),
        time("Copies", |cost| cost.copy),
        change("Kernel launches", Unit::Count, &|side| Some(side.count_per_step(side.scale.whole.n_kernels))),
        change("Operator calls", Unit::Count, &|side| Some(side.count_per_step(side.scale.whole.n_calls))),
        change("Peak memory", Unit::Bytes, &|side| Some(side.peak_memory? as f64)),
    ];
    all.into_iter().flatten().collect()
}

fn warnings(runs: [&Run; 2]) -> Vec<String> {
    let differ = |fact: &dyn Fn(&Run) -> Option<String>| {
        fact(runs[0]).zip(fact(runs[1])).filter(|(before, after)| before != after)
    };
    let process = |run: &Run| run.manifest.as_ref()?.process(run.rank).cloned();
    let facts = [
        (
            "devices",
            differ(&|run| Some(format!("{:?}", run.device)))
                .or_else(|| differ(&|run| Some(process(run)?.device))),
        ),
        ("versions of torch", differ(&|run| run.profile.versions.torch.clone())),
        ("thread counts", differ(&|run| Some(process(run)?.threads.to_string()))),
    ];
    let differences = facts.into_iter().filter_map(|(name, pair)| {
        pair.map(|(before, after)| format!("the {name} differ: {before}, then {after}"))
    });
    let steps = (runs[0].profile.steps.is_empty() != runs[1].profile.steps.is_empty())
        .then(|| "only one of the profiles marks its steps, so the other counts as one step".to_owned());
    differences.chain(steps).chain(runs.iter().flat_map(|run| run.warnings.clone())).unique().collect()
}

fn count(value: f64) -> String {
    if value.fract() == 0.0 { format!("{value:.0}") } else { format!("{value:.1}") }
}
