//! What each operator, function and site cost in either profile.

use std::cmp::Reverse;
use std::path::Path;

use hotfuse_attribution::{Cost, FileCosts, Footprint, Precision, Site, SourceFile, StepSeries};
use hotfuse_patch::{PATCH_MODULE, patched_functions};
use hotfuse_profile::Nanos;
use hotfuse_syntax::ShownLine;
use hotfuse_workspace::{Placed, path_in_packages};
use indexmap::IndexMap;
use itertools::Itertools;

use super::control::Control;
use super::spread::Difference;
use super::verdict::is_within_noise;
use super::{AFTER, BEFORE, SIDES, Side};

/// The changes of all operators, of all functions, or of all sites.
pub struct CostChanges {
    /// Every change, with the largest regression first and the largest gain last.
    pub all: Vec<CostChange>,
}

/// An operator, a function, or a site: one operator at one place. Texts that do not apply are
/// empty.
#[derive(Default)]
pub struct CostChange {
    pub op: String,
    pub function: String,
    pub code: String,
    /// The file in the later profile, or else in the earlier one.
    pub path: String,
    /// The file in the earlier profile. It differs from `path` for a patched function.
    pub before_path: Option<String>,
    /// The line in the source that each profile ran. A line is `None` if its profile has no such
    /// place.
    pub lines: [Option<ShownLine>; 2],
    /// The number of calls in the whole of each profile. `times` also holds totals per profile.
    pub calls: [u64; 2],
    pub times: [Nanos; 2],
    pub calls_per_step: [f64; 2],
    pub times_per_step: [Nanos; 2],
    /// Half the width of the change's 95% interval across steps.
    pub spread: Option<Nanos>,
    /// Whether the calls are the same, and the time changed by no more than the variation between
    /// steps and the machine's speed explain.
    pub is_within_noise: bool,
    /// The memory that it allocated in each profile.
    pub memory: [Footprint; 2],
    by_step: [StepSeries; 2],
}

/// Which of the two runs an operator, a function or a site occurs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Both,
    New,
    Gone,
}

impl CostChanges {
    pub(super) fn new(changes: ChangesByKey, sides: &[Side; 2], control: &Control) -> Self {
        let mut all = changes.into_values().collect_vec();
        for change in &mut all {
            change.judge(sides, control);
        }
        all.sort_by_key(|change| Reverse(change.per_step()));
        Self { all }
    }

    /// The `count` largest changes that are more than noise, in the order of [`Self::all`]. Code
    /// that a patch replaced is among them in any case, since it is what the user changed.
    pub fn largest(&self, count: usize) -> Vec<&CostChange> {
        self.all
            .iter()
            .enumerate()
            .filter(|(_, change)| !change.is_within_noise || change.is_newly_patched())
            .sorted_by_key(|(_, change)| {
                let size = change.per_step().0.unsigned_abs();
                Reverse((change.is_newly_patched(), size))
            })
            .take(count)
            .sorted_by_key(|&(position, _)| position)
            .map(|(_, change)| change)
            .collect()
    }

    /// The `count` largest changes in memory, the largest first.
    pub fn largest_in_memory(&self, count: usize) -> Vec<&CostChange> {
        let size =
            |change: &CostChange| change.peak_change().abs().max(change.saved_change().abs());
        let changed = self.all.iter().filter(|change| size(change) > 0);
        changed
            .sorted_by_key(|change| Reverse(size(change)))
            .take(count)
            .collect()
    }
}

impl CostChange {
    fn is_newly_patched(&self) -> bool {
        let is_patch = |path: &str| Path::new(path).file_stem() == Some(PATCH_MODULE.as_ref());
        is_patch(&self.path)
            && self
                .before_path
                .as_deref()
                .is_some_and(|path| !is_patch(path))
    }

    /// The change of the time per step. A positive change is a regression.
    pub fn per_step(&self) -> Nanos {
        self.times_per_step[AFTER] - self.times_per_step[BEFORE]
    }

    /// The change of the bytes that are alive at the peak.
    pub fn peak_change(&self) -> i128 {
        i128::from(self.memory[AFTER].at_peak) - i128::from(self.memory[BEFORE].at_peak)
    }

    /// The change of the bytes that are kept for backward.
    pub fn saved_change(&self) -> i128 {
        i128::from(self.memory[AFTER].saved) - i128::from(self.memory[BEFORE].saved)
    }

    /// The line in [`Self::path`].
    pub fn line(&self) -> Option<ShownLine> {
        self.lines[AFTER].or(self.lines[BEFORE])
    }

    pub fn presence(&self) -> Presence {
        match SIDES.map(|side| self.calls[side] > 0 || self.times[side] > Nanos::ZERO) {
            [false, true] => Presence::New,
            [true, false] => Presence::Gone,
            _ => Presence::Both,
        }
    }

    fn add(&mut self, side: usize, n_calls: u64, cost: Cost, by_step: &StepSeries) {
        self.calls[side] += n_calls;
        self.times[side] += cost.total();
        self.by_step[side] += by_step;
        self.memory[side] += cost.memory;
    }

    fn add_site(&mut self, side: usize, site: &Site, path: &str, line: ShownLine) {
        self.lines[side] = Some(line);
        self.path = path.to_owned();
        if side == BEFORE {
            self.before_path = Some(path.to_owned());
        }
        self.add(side, site.n_calls, site.cost, &site.by_step);
    }

    fn take_earlier_side(&mut self, earlier: Self) {
        self.before_path = earlier.before_path;
        self.lines[BEFORE] = earlier.lines[BEFORE];
        self.calls[BEFORE] = earlier.calls[BEFORE];
        self.times[BEFORE] = earlier.times[BEFORE];
        self.memory[BEFORE] = earlier.memory[BEFORE];
        self.by_step[BEFORE] = earlier.by_step[BEFORE].clone();
    }

    /// Works out the figures per step, and whether the change is noise.
    fn judge(&mut self, sides: &[Side; 2], control: &Control) {
        self.calls_per_step = SIDES.map(|side| sides[side].count_per_step(self.calls[side]));
        self.times_per_step =
            SIDES.map(|side| sides[side].time_per_step(self.times[side], &self.by_step[side]));
        let values = SIDES.map(|side| sides[side].values(&self.by_step[side]));
        let [before, after] = self.times_per_step.map(|time| time.0 as f64);
        let difference = Difference {
            value: after - before,
            margin: Difference::between([&values[BEFORE], &values[AFTER]]).margin,
        };
        let has_same_calls = self.calls_per_step[BEFORE] == self.calls_per_step[AFTER]
            && self.presence() == Presence::Both;
        self.spread = difference.margin.map(|margin| Nanos(margin as i64));
        self.is_within_noise = has_same_calls && is_within_noise(difference, before, control);
    }
}

/// Identifies an operator, a function or a site in both profiles. The key has no line number,
/// because lines move with every fix.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct ChangeKey {
    op: String,
    /// The file's path, or the module's name for installed code.
    home: String,
    function: String,
    code: String,
    /// How many sites with the same operator and code come earlier in the function.
    occurrence: usize,
}

type ChangesByKey = IndexMap<ChangeKey, CostChange>;

/// Pairs up the operators, functions and sites of two profiles.
pub(super) struct ChangeCollector<'a> {
    pub(super) operators: ChangesByKey,
    pub(super) functions: ChangesByKey,
    pub(super) sites: ChangesByKey,
    /// Paths are made relative to this folder.
    base: &'a Path,
}

impl<'a> ChangeCollector<'a> {
    pub(super) fn new(base: &'a Path) -> Self {
        Self {
            operators: IndexMap::new(),
            functions: IndexMap::new(),
            sites: IndexMap::new(),
            base,
        }
    }

    pub(super) fn add(&mut self, side: usize, placed: &Placed) {
        for operator in &placed.attribution.unplaced {
            let change = self.operator(&operator.op);
            change.add(side, operator.n_calls, operator.cost, &operator.by_step);
        }
        for (source, costs) in placed.sources.iter().zip(&placed.attribution.files) {
            self.add_file(side, source, costs);
        }
    }

    fn operator(&mut self, op: &str) -> &mut CostChange {
        entry(
            &mut self.operators,
            ChangeKey {
                op: op.to_owned(),
                ..ChangeKey::default()
            },
        )
    }

    fn add_file(&mut self, side: usize, source: &SourceFile, costs: &FileCosts) {
        let module = &source.module;
        let path = source.path.strip_prefix(self.base).unwrap_or(&source.path);
        let path = path.display().to_string();
        let is_patch_module = source
            .path
            .file_stem()
            .is_some_and(|stem| stem == PATCH_MODULE);
        let patches = if is_patch_module {
            patched_functions(module.text())
        } else {
            Vec::new()
        };
        let file_home = installed_module(&source.path).unwrap_or_else(|| path.clone());

        for place in &costs.places {
            let function = costs.function_of(place);
            // A patched function is paired with its original, so its home is its library.
            let patch = patches.iter().find(|patch| patch.name == function.name);
            let function_key = ChangeKey {
                home: patch.map_or(&file_home, |patch| &patch.module).clone(),
                function: function.name.clone(),
                ..ChangeKey::default()
            };
            let code = match place.precision {
                Precision::Function => format!("(somewhere in {})", function.name),
                _ => module.text()[place.range].split_whitespace().join(" "),
            };
            let line = module.shown_line(place.range.start);
            let function_line = module.shown_line(function.header.start);
            for site in &place.sites {
                let site_key = ChangeKey {
                    op: site.op.clone(),
                    code: code.clone(),
                    ..function_key.clone()
                };
                self.next_occurrence(site_key, side)
                    .add_site(side, site, &path, line);
                entry(&mut self.functions, function_key.clone()).add_site(
                    side,
                    site,
                    &path,
                    function_line,
                );
                self.operator(&site.op)
                    .add(side, site.n_calls, site.cost, &site.by_step);
            }
        }
    }

    /// The first of the sites with this key that has no figures for `side` yet.
    fn next_occurrence(&mut self, mut key: ChangeKey, side: usize) -> &mut CostChange {
        while self
            .sites
            .get(&key)
            .is_some_and(|site| site.lines[side].is_some())
        {
            key.occurrence += 1;
        }
        entry(&mut self.sites, key)
    }

    /// Pairs sites that are gone with new sites of the same callee, if there are equally many of
    /// each. A fix to the arguments of `self.down(..)` changes the call's code, but the call is
    /// still the same site.
    pub(super) fn join_edited_sites(&mut self) {
        let by_callee = self
            .sites
            .iter()
            .filter(|(_, site)| site.presence() != Presence::Both)
            .map(|(key, _)| (key.without_arguments(), key.clone()))
            .into_group_map();
        for keys in by_callee.into_values() {
            let (gone, new): (Vec<_>, Vec<_>) = keys
                .into_iter()
                .partition(|key| self.sites[key].lines[AFTER].is_none());
            if gone.len() != new.len() {
                continue;
            }
            for (gone, new) in gone.iter().zip(&new) {
                if let Some(earlier) = self.sites.shift_remove(gone) {
                    self.sites[new].take_earlier_side(earlier);
                }
            }
        }
    }
}

impl ChangeKey {
    fn without_arguments(&self) -> Self {
        let callee = self.code.split('(').next().unwrap_or_default();
        Self {
            code: callee.to_owned(),
            occurrence: 0,
            ..self.clone()
        }
    }
}

fn entry(changes: &mut ChangesByKey, key: ChangeKey) -> &mut CostChange {
    changes.entry(key).or_insert_with_key(|key| CostChange {
        op: key.op.clone(),
        function: key.function.clone(),
        code: key.code.clone(),
        ..CostChange::default()
    })
}

/// The dotted name of an installed file's module, such as `transformers.activations`.
fn installed_module(path: &Path) -> Option<String> {
    let module_path = path_in_packages(path)?.with_extension("");
    let parts = module_path.iter().map(|part| part.to_string_lossy());
    Some(parts.filter(|part| part != "__init__").join("."))
}
