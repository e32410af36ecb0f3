//! What each operator, function and site cost in either profile.

use std::path::Path;

use hotfuse_workspace::Placed;
use hotfuse_workspace::attribution::{Cost, Precision};
use hotfuse_workspace::profile::Nanos;
use indexmap::IndexMap;
use itertools::Itertools;

use super::{Side, count};

/// An operator, a function, or an operator at one place.
#[derive(Default)]
pub struct Row {
    pub op: String,
    pub path: String,
    pub function: String,
    pub code: String,
    /// In the source that each profile ran; `None` where it has no such place.
    pub lines: [Option<u32>; 2],
    /// Totals over each profile.
    pub(super) calls: [u64; 2],
    pub(super) times: [Nanos; 2],
    pub calls_per_step: [f64; 2],
    pub times_per_step: [Nanos; 2],
}

/// A row's operator, path, function and code, and how many like it stand above it.
pub(super) type Rows = IndexMap<([String; 4], usize), Row>;

impl Row {
    /// Per step. Positive is slower.
    pub fn change(&self) -> Nanos {
        self.times_per_step[1] - self.times_per_step[0]
    }

    /// The change, the times before and after, and the calls.
    pub fn figures(&self) -> [String; 4] {
        let ([before, after], change) = (self.times_per_step, self.change());
        let calls = self.calls_per_step.map(count).into_iter().dedup().join(" → ");
        [
            format!("{}{change}", if change > Nanos::ZERO { "+" } else { "" }),
            before.to_string(),
            after.to_string(),
            calls,
        ]
    }

    /// `model.py:12`, by the later profile where that has it.
    pub fn place(&self) -> String {
        self.lines[1].or(self.lines[0]).map_or(String::new(), |line| format!("{}:{line}", self.path))
    }

    /// `new`, `gone`, or nothing.
    pub fn fate(&self) -> &'static str {
        match [0, 1].map(|side_idx| self.calls[side_idx] > 0 || self.times[side_idx] > Nanos::ZERO) {
            [false, true] => "new",
            [true, false] => "gone",
            _ => "",
        }
    }

    pub(super) fn add(&mut self, side_idx: usize, n_calls: u64, cost: Cost) {
        self.calls[side_idx] += n_calls;
        self.times[side_idx] += cost.total();
    }

    pub(super) fn per_step(self, sides: &[Side; 2]) -> Self {
        Self {
            calls_per_step: [0, 1].map(|at| sides[at].count_per_step(self.calls[at])),
            times_per_step: [0, 1].map(|at| sides[at].scale.per_step(self.times[at])),
            ..self
        }
    }
}

/// Of the rows that changed, the `n_rows` that changed most, in their order.
pub(super) fn largest(rows: &[Row], n_rows: usize) -> Vec<&Row> {
    let changed = rows
        .iter()
        .enumerate()
        .filter(|(_, row)| row.change() != Nanos::ZERO || row.calls_per_step[0] != row.calls_per_step[1]);
    let kept =
        changed.sorted_by_key(|(_, row)| std::cmp::Reverse(row.change().0.unsigned_abs())).take(n_rows);
    kept.sorted_by_key(|(position, _)| *position).map(|(_, row)| row).collect()
}

pub(super) fn row<'a>(rows: &'a mut Rows, key: [&str; 4], position: usize) -> &'a mut Row {
    let key = key.map(str::to_owned);
    let [op, path, function, code] = key.clone();
    rows.entry((key, position)).or_insert_with(|| Row { op, path, function, code, ..Row::default() })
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
        let (module, path) =
            (&source.module, source.path.strip_prefix(root).unwrap_or(&source.path).display().to_string());
        for place in &costs.places {
            let function = costs.function_of(place);
            let code = match place.precision {
                Precision::Function => format!("(somewhere in {})", function.name),
                _ => module.text()[place.range].split_whitespace().join(" "),
            };
            for site in &place.sites {
                let key = [site.op.as_str(), &path, &function.name, &code];
                let is_taken = |position: &usize| {
                    sites
                        .get(&(key.map(str::to_owned), *position))
                        .is_some_and(|row| row.lines[side_idx].is_some())
                };
                let position = (0..).take_while(is_taken).count();
                for (row, offset) in [
                    (row(sites, key, position), place.range.start),
                    (row(functions, ["", &path, &function.name, ""], 0), function.header.start),
                ] {
                    row.lines[side_idx] = Some(module.line(offset));
                    row.add(side_idx, site.n_calls, site.cost);
                }
            }
        }
    }
}

/// A fix to its arguments changes the code of `self.down(..)`, but it is still the same site.
pub(super) fn join_edited(sites: &mut Rows) {
    let identity = |row: &Row| {
        let callee = row.code.split('(').next().unwrap_or_default();
        [&row.op, &row.path, &row.function, callee].map(str::to_owned)
    };
    let one_sided = sites.iter().filter(|(_, row)| !row.fate().is_empty());
    for keys in one_sided.map(|(key, row)| (identity(row), key.clone())).into_group_map().into_values() {
        let (gone, new): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| sites[key].lines[1].is_none());
        for (gone, new) in gone.iter().zip(&new).filter(|_| gone.len() == new.len()) {
            if let Some(old) = sites.shift_remove(gone) {
                let row = &mut sites[new];
                (row.lines[0], row.calls[0], row.times[0]) = (old.lines[0], old.calls[0], old.times[0]);
            }
        }
    }
}
