//! `compare`: what changed from one profile to another, per step, and whether that is more than noise.

mod choice;
mod conclusion;
mod control;
mod html;
mod json;
mod likeness;
mod rows;
mod side;
mod spread;
mod totals;
mod verdict;

use std::path::{Path, PathBuf};

use hotfuse_workspace::attribution::PhaseKind;
use hotfuse_workspace::{Run, phase_name};
use itertools::Itertools;

pub use self::choice::load_pair;
pub use self::conclusion::Gate;
use self::control::{Clock, Control};
pub use self::rows::Row;
use self::rows::{Rows, add_operators, add_places, join_edited, largest};
pub use self::side::Side;
pub use self::totals::Change;
pub use self::verdict::{Judgement, Verdict};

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
    /// What makes them unfit to be compared.
    pub obstacles: Vec<String>,
    /// The kind of the compared steps, where the runs have several.
    kind: Option<PhaseKind>,
}

impl Comparison {
    /// Each run is placed on its `files`, with the text that it saved where it saved one. `root` shortens paths.
    pub fn new(runs: [&Run; 2], files: [Vec<PathBuf>; 2], root: &Path) -> Self {
        let kind = side::compared_kind(runs);
        let sides = runs.map(|run| Side::new(run, kind));
        let mut operators = Rows::new();
        let mut functions = Rows::new();
        let mut sites = Rows::new();
        for (side_idx, run) in runs.into_iter().enumerate() {
            let placed = run.place(run.as_recorded(&run.sources_among(&files[side_idx])));
            add_operators(&mut operators, side_idx, &placed);
            add_places(&mut functions, &mut sites, side_idx, &placed, root);
        }
        join_edited(&mut sites);

        let control_by = |is_device: bool| {
            Control::new(
                runs,
                &sides,
                if is_device {
                    Clock::Device
                } else {
                    Clock::Host
                },
            )
        };
        let control = control_by(sides.iter().all(|side| side.scale.has_kernels));
        let step_time =
            sides[0]
                .wall_times()
                .zip(sides[1].wall_times())
                .and_then(|(before, after)| {
                    let is_by_host = control.clock == Clock::Device
                        && !sides.iter().all(Side::is_bound_by_device);
                    let by_host = is_by_host.then(|| control_by(false));
                    Change::of_times(
                        "Step time",
                        [before, after],
                        by_host.as_ref().unwrap_or(&control),
                    )
                });
        let compute_time = Change::of_times(
            "Compute time",
            sides.each_ref().map(Side::compute_times),
            &control,
        );
        let ranked = |rows: Rows| {
            let rows = rows.into_values().map(|row| row.per_step(&sides, &control));
            rows.sorted_by_key(|row| std::cmp::Reverse(row.change()))
                .collect()
        };
        let mut obstacles = likeness::obstacles(runs);
        if kind.is_some_and(|kind| !sides.iter().all(|side| side.has_kind(kind))) {
            obstacles.push("their steps are of different kinds".to_owned());
        }
        Self {
            totals: step_time
                .into_iter()
                .chain(compute_time)
                .chain(totals::others(&sides))
                .collect(),
            operators: ranked(operators),
            functions: ranked(functions),
            sites: ranked(sites),
            warnings: likeness::warnings(runs),
            obstacles,
            kind: kind.filter(|&kind| sides.iter().all(|side| side.has_kind(kind))),
            sides,
        }
    }

    /// The totals, in sentences.
    pub fn summary(&self) -> Vec<String> {
        let kind = self.kind.map(|kind| {
            format!(
                "The steps are unlike, so times are those of the {} steps.",
                phase_name(kind)
            )
        });
        self.totals
            .iter()
            .map(Change::sentence)
            .chain(kind)
            .collect()
    }

    /// The operators, the functions and the sites that changed most, and by more than their noise.
    pub fn largest_changes(&self, n_rows: usize) -> [Vec<&Row>; 3] {
        [&self.operators, &self.functions, &self.sites].map(|rows| largest(rows, n_rows))
    }

    /// What the figures of the rows cover.
    pub fn period(&self) -> String {
        let plain = self
            .sides
            .iter()
            .max_by_key(|side| side.scale.n_steps)
            .map_or("", |side| side.scale.period());
        self.kind.map_or(plain.to_owned(), |kind| {
            format!("per {} step", phase_name(kind))
        })
    }
}

fn count(value: f64) -> String {
    if value.fract() == 0.0 {
        format!("{value:.0}")
    } else {
        format!("{value:.1}")
    }
}
