//! What each operator, function and site cost in either profile.

use std::path::Path;

use hotfuse_workspace::attribution::{Cost, Precision, StepSeries};
use hotfuse_workspace::profile::Nanos;
use hotfuse_workspace::rules::{PATCH_MODULE, patched_functions};
use hotfuse_workspace::{Placed, path_in_packages};
use indexmap::IndexMap;
use itertools::Itertools;

use super::control::Control;
use super::spread::Difference;
use super::verdict::is_within_noise;
use super::{Side, count};

/// An operator, a function, or an operator at one place.
#[derive(Default)]
pub struct Row {
    pub op: String,
    /// By the later profile, where that has it. A patched function has two.
    pub path: String,
    pub before_path: Option<String>,
    pub function: String,
    pub code: String,
    /// In the source that each profile ran; `None` where it has no such place.
    pub lines: [Option<u32>; 2],
    /// Totals over each profile.
    pub(super) calls: [u64; 2],
    pub(super) times: [Nanos; 2],
    by_step: [StepSeries; 2],
    pub calls_per_step: [f64; 2],
    pub times_per_step: [Nanos; 2],
    /// Half the width of the change's 95% interval across steps.
    pub spread: Option<Nanos>,
    /// It made the same calls in both, and its time changed no more than the steps and the machine explain.
    pub is_within_noise: bool,
}

/// A row's operator, its file or installed module, its function and its code, and how many like it stand above it.
pub(super) type Rows = IndexMap<([String; 4], usize), Row>;

impl Row {
    /// Per step. Positive is slower.
    pub fn change(&self) -> Nanos {
        self.times_per_step[1] - self.times_per_step[0]
    }

    /// The change and its spread, the times before and after, and the calls.
    pub fn figures(&self) -> [String; 5] {
        let [before, after] = self.times_per_step;
        let change = self.change();
        let calls = self
            .calls_per_step
            .map(count)
            .into_iter()
            .dedup()
            .join(" → ");
        [
            format!("{}{change}", if change > Nanos::ZERO { "+" } else { "" }),
            self.spread
                .map(|spread| format!("± {spread}"))
                .unwrap_or_default(),
            before.to_string(),
            after.to_string(),
            calls,
        ]
    }

    /// `model.py:12`, by the later profile where that has it.
    pub fn place(&self) -> String {
        let path = Path::new(&self.path);
        let short = path_in_packages(path).unwrap_or(path);
        self.lines[1]
            .or(self.lines[0])
            .map_or(String::new(), |line| format!("{}:{line}", short.display()))
    }

    /// `new`, `gone`, or nothing.
    pub fn fate(&self) -> &'static str {
        match [0, 1].map(|side_idx| self.calls[side_idx] > 0 || self.times[side_idx] > Nanos::ZERO)
        {
            [false, true] => "new",
            [true, false] => "gone",
            _ => "",
        }
    }

    fn add(&mut self, side_idx: usize, n_calls: u64, cost: Cost, by_step: &StepSeries) {
        self.calls[side_idx] += n_calls;
        self.times[side_idx] += cost.total();
        self.by_step[side_idx] += by_step;
    }

    pub(super) fn per_step(self, sides: &[Side; 2], control: &Control) -> Self {
        let calls_per_step = [0, 1].map(|at| sides[at].count_per_step(self.calls[at]));
        let times_per_step =
            [0, 1].map(|at| sides[at].time_per_step(self.times[at], &self.by_step[at]));
        let values = [0, 1].map(|at| sides[at].values(&self.by_step[at]));
        let [before, after] = times_per_step.map(|time| time.0 as f64);
        let change = Difference {
            value: after - before,
            ..Difference::between([&values[0], &values[1]])
        };
        let is_same = calls_per_step[0] == calls_per_step[1] && self.fate().is_empty();
        Self {
            calls_per_step,
            times_per_step,
            spread: change.margin.map(|margin| Nanos(margin as i64)),
            is_within_noise: is_same && is_within_noise(change, before, control),
            ..self
        }
    }
}

/// Of the rows that changed by more than their noise, the `n_rows` that changed most, in their order.
pub(super) fn largest(rows: &[Row], n_rows: usize) -> Vec<&Row> {
    let changed = rows
        .iter()
        .enumerate()
        .filter(|(_, row)| !row.is_within_noise);
    let kept = changed
        .sorted_by_key(|(_, row)| std::cmp::Reverse(row.change().0.unsigned_abs()))
        .take(n_rows);
    kept.sorted_by_key(|(position, _)| *position)
        .map(|(_, row)| row)
        .collect()
}

fn row<'a>(rows: &'a mut Rows, key: [&str; 4], position: usize) -> &'a mut Row {
    let key = key.map(str::to_owned);
    let [op, _, function, code] = key.clone();
    rows.entry((key, position)).or_insert_with(|| Row {
        op,
        function,
        code,
        ..Row::default()
    })
}

pub(super) fn add_operators(operators: &mut Rows, side_idx: usize, placed: &Placed) {
    for found in &placed.attribution.unplaced {
        row(operators, [&found.op, "", "", ""], 0).add(
            side_idx,
            found.n_calls,
            found.cost,
            &found.by_step,
        );
    }
    let places = placed
        .attribution
        .files
        .iter()
        .flat_map(|file| &file.places);
    for site in places.flat_map(|place| &place.sites) {
        row(operators, [&site.op, "", "", ""], 0).add(
            side_idx,
            site.n_calls,
            site.cost,
            &site.by_step,
        );
    }
}

/// `transformers.activations`, for an installed file.
fn installed_module(path: &Path) -> Option<String> {
    let parts = path_in_packages(path)?.with_extension("");
    Some(
        parts
            .iter()
            .map(|part| part.to_string_lossy())
            .filter(|part| part != "__init__")
            .join("."),
    )
}

/// A site is the same in both profiles if its function and its code are: lines move with every fix.
pub(super) fn add_places(
    functions: &mut Rows,
    sites: &mut Rows,
    side_idx: usize,
    placed: &Placed,
    root: &Path,
) {
    for (source, costs) in placed.sources.iter().zip(&placed.attribution.files) {
        let module = &source.module;
        let path = source
            .path
            .strip_prefix(root)
            .unwrap_or(&source.path)
            .display()
            .to_string();
        let is_patch_module = source
            .path
            .file_stem()
            .is_some_and(|stem| stem == PATCH_MODULE);
        let patches = if is_patch_module {
            patched_functions(module.text())
        } else {
            Vec::new()
        };
        let own_home = installed_module(&source.path).unwrap_or_else(|| path.clone());
        for place in &costs.places {
            let function = costs.function_of(place);
            // A patched function is at home in its library, where its original is.
            let patch = patches.iter().find(|patch| patch.name == function.name);
            let home = patch.map_or(&own_home, |patch| &patch.module);
            let code = match place.precision {
                Precision::Function => format!("(somewhere in {})", function.name),
                _ => module.text()[place.range].split_whitespace().join(" "),
            };
            for site in &place.sites {
                let key = [site.op.as_str(), home, &function.name, &code];
                let is_taken = |position: &usize| {
                    sites
                        .get(&(key.map(str::to_owned), *position))
                        .is_some_and(|row| row.lines[side_idx].is_some())
                };
                let position = (0..).take_while(is_taken).count();
                for (row, offset) in [
                    (row(sites, key, position), place.range.start),
                    (
                        row(functions, ["", home, &function.name, ""], 0),
                        function.header.start,
                    ),
                ] {
                    row.lines[side_idx] = Some(module.line(offset));
                    row.path.clone_from(&path);
                    if side_idx == 0 {
                        row.before_path = Some(path.clone());
                    }
                    row.add(side_idx, site.n_calls, site.cost, &site.by_step);
                }
            }
        }
    }
}

/// A fix to its arguments changes the code of `self.down(..)`, but it is still the same site.
pub(super) fn join_edited(sites: &mut Rows) {
    let identity = |[op, home, function, code]: &[String; 4]| {
        [
            op,
            home,
            function,
            code.split('(').next().unwrap_or_default(),
        ]
        .map(str::to_owned)
    };
    let one_sided = sites.iter().filter(|(_, row)| !row.fate().is_empty());
    for keys in one_sided
        .map(|(key, _)| (identity(&key.0), key.clone()))
        .into_group_map()
        .into_values()
    {
        let (gone, new): (Vec<_>, Vec<_>) = keys
            .into_iter()
            .partition(|key| sites[key].lines[1].is_none());
        for (gone, new) in gone.iter().zip(&new).filter(|_| gone.len() == new.len()) {
            if let Some(old) = sites.shift_remove(gone) {
                let row = &mut sites[new];
                (row.lines[0], row.calls[0], row.times[0]) =
                    (old.lines[0], old.calls[0], old.times[0]);
                [row.by_step[0], _] = old.by_step;
                row.before_path = old.before_path;
            }
        }
    }
}
