//! Ranks a run's expressions, functions, modules and operators. Every front end shows these lists.

mod findings;
mod memory;
mod modules;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hotfuse_attribution::{
    Attribution, Cost, FileCosts, FunctionCost, Gauge, OperatorCost, Place, Scale, Site, Submodule,
    Totals,
};
use hotfuse_profile::Nanos;
use hotfuse_syntax::Module;
use hotfuse_workspace::{HotLibrary, OpenCosts, OpenModules, Placed, Project, RunSummary};
use itertools::Itertools;

pub use self::findings::{HotFinding, HotspotResults};
pub use self::memory::{NoAllocations, PeakPart};
pub use self::modules::HotModule;
use crate::project_files::PlacedProfile;

pub struct Hotspots<'a> {
    pub run: &'a RunSummary,
    pub attribution: &'a Attribution,
    /// The files that the profile mentions. They are in the order of [`Attribution::files`], so the
    /// attribution's file indices also apply to this list.
    pub files: Vec<HotFile<'a>>,
    /// The hot files outside the checked paths, ranked.
    pub libraries: Vec<HotLibrary<'a>>,
    /// What every list is ranked by.
    pub scale: Scale,
    /// What the settings ask for. `scale` differs if the profile has no allocation events.
    pub gauge: Gauge,
}

/// A file that the profile mentions, with its costs.
pub struct HotFile<'a> {
    /// The index in [`Hotspots::files`].
    pub idx: usize,
    /// The absolute path.
    pub path: &'a Path,
    /// What the report calls the file.
    pub name: String,
    /// The text that `costs` refer to. In an editor it includes unsaved edits.
    pub module: Arc<Module>,
    pub costs: Cow<'a, FileCosts>,
    /// The text that the ranges in the [`Attribution`] itself refer to.
    attributed: &'a Module,
}

/// An expression that has a cost. Where the profile is less precise, this stands for a line or a
/// whole function.
#[derive(Clone, Copy)]
pub struct HotExpression<'a> {
    pub file: &'a HotFile<'a>,
    pub place: &'a Place,
}

#[derive(Clone, Copy)]
pub struct HotFunction<'a> {
    pub file: &'a HotFile<'a>,
    pub function: &'a FunctionCost,
    /// The index in [`FileCosts::functions`].
    pub idx: usize,
}

/// One operator, wherever it was called.
pub struct HotOperator<'a> {
    pub name: &'a str,
    pub cost: Cost,
    /// The places that call the operator, ranked.
    pub uses: Vec<OperatorUse<'a>>,
}

pub struct OperatorUse<'a> {
    /// The expression that calls the operator, or `None` for the calls that have no place in the
    /// files.
    pub expression: Option<HotExpression<'a>>,
    pub cost: Cost,
}

impl<'a> Hotspots<'a> {
    /// The hotspots in the files as they are on disk.
    pub fn new(project: &Project, profile: &'a PlacedProfile) -> Self {
        let placed = &profile.placed;
        let files = placed
            .sources
            .iter()
            .enumerate()
            .map(|(idx, source)| HotFile {
                idx,
                path: &source.path,
                name: profile.names[idx].clone(),
                module: source.module.clone(),
                costs: Cow::Borrowed(&placed.attribution.files[idx]),
                attributed: &source.module,
            });
        Self::of_files(project, &profile.run, placed, files.collect())
    }

    /// The hotspots at their places in the `open` texts. `name` says what to call a file.
    pub fn in_editor(
        project: &Project,
        costs: &'a OpenCosts,
        open: &OpenModules,
        name: impl Fn(&Path) -> String,
    ) -> Self {
        let files = costs
            .placed()
            .sources
            .iter()
            .enumerate()
            .map(|(idx, source)| {
                let module = open.get(&source.path).unwrap_or(&source.module).clone();
                let current_costs = match costs.measured(&source.path) {
                    Some(file_profile) => file_profile.costs_in(&module).into_owned(),
                    None => FileCosts::default(),
                };
                HotFile {
                    idx,
                    path: &source.path,
                    name: name(&source.path),
                    module,
                    costs: Cow::Owned(current_costs),
                    attributed: &source.module,
                }
            });
        Self::of_files(project, costs.run(), costs.placed(), files.collect())
    }

    fn of_files(
        project: &Project,
        run: &'a RunSummary,
        placed: &'a Placed,
        files: Vec<HotFile<'a>>,
    ) -> Self {
        let gauge = project.settings.hotspots_by.unwrap_or_default();
        let peak = placed.attribution.memory.as_ref().map(|memory| memory.peak);
        let scale = Scale::new(gauge, run.scale, peak);
        Self {
            run,
            attribution: &placed.attribution,
            files,
            libraries: ranked(scale, project.hot_libraries(run, placed), |library| {
                library.cost
            }),
            scale,
            gauge,
        }
    }

    pub fn totals(&self) -> Totals {
        self.run.scale
    }

    /// The expressions that called operators directly, ranked by the cost of those operators.
    pub fn expressions(&self) -> Vec<HotExpression<'_>> {
        let costly = self.all_expressions().filter(|expression| {
            let cost = expression.place.own();
            match self.scale {
                Scale::Time(_) => cost.weight() + cost.communication > Nanos::ZERO,
                Scale::Memory { .. } => cost.memory.weight() > 0,
            }
        });
        ranked(self.scale, costly, |expression| expression.place.own())
    }

    /// The expressions that called checked functions, ranked by their inclusive cost.
    pub fn calls(&self) -> Vec<HotExpression<'_>> {
        let calls = self
            .all_expressions()
            .filter(|call| !call.place.callees.is_empty());
        ranked(self.scale, calls, |call| call.place.inclusive)
    }

    /// Each operator at each expression, ranked.
    pub fn sites(&self) -> Vec<(HotExpression<'_>, &Site)> {
        ranked(self.scale, self.all_sites(), |(_, site)| site.cost)
    }

    /// The layers inside torch's containers, each with the container's call, ranked.
    pub fn layers(&self) -> Vec<(HotExpression<'_>, &Submodule)> {
        let layers = self
            .all_expressions()
            .flat_map(|call| call.place.submodules.iter().map(move |layer| (call, layer)));
        ranked(self.scale, layers, |(_, layer)| layer.cost)
    }

    /// The functions that ran, ranked by their inclusive cost.
    pub fn functions(&self) -> Vec<HotFunction<'_>> {
        let functions = self.files.iter().flat_map(HotFile::functions);
        ranked(self.scale, functions, |hot| hot.function.inclusive)
    }

    /// The operators that have no place in the files, ranked.
    pub fn unplaced(&self) -> Vec<&OperatorCost> {
        ranked(self.scale, &self.attribution.unplaced, |operator| {
            operator.cost
        })
    }

    /// All operators, placed or not, ranked.
    pub fn operators(&self) -> Vec<HotOperator<'_>> {
        let mut uses = BTreeMap::<&str, Vec<OperatorUse<'_>>>::new();
        for (expression, site) in self.all_sites() {
            let placed = OperatorUse {
                expression: Some(expression),
                cost: site.cost,
            };
            uses.entry(&site.op).or_default().push(placed);
        }
        for operator in &self.attribution.unplaced {
            let unplaced = OperatorUse {
                expression: None,
                cost: operator.cost,
            };
            uses.entry(&operator.op).or_default().push(unplaced);
        }
        let operators = uses.into_iter().map(|(name, uses)| HotOperator {
            name,
            cost: uses.iter().map(|one| one.cost).sum(),
            uses: ranked(self.scale, uses, |one| one.cost),
        });
        ranked(self.scale, operators, |operator| operator.cost)
    }

    fn all_expressions(&self) -> impl Iterator<Item = HotExpression<'_>> {
        self.files.iter().flat_map(HotFile::expressions)
    }

    fn all_sites(&self) -> impl Iterator<Item = (HotExpression<'_>, &Site)> {
        self.all_expressions().flat_map(|expression| {
            expression
                .place
                .sites
                .iter()
                .map(move |site| (expression, site))
        })
    }
}

impl HotFile<'_> {
    /// The file's expressions that have a cost, in source order.
    pub fn expressions(&self) -> impl Iterator<Item = HotExpression<'_>> {
        self.costs
            .places
            .iter()
            .map(|place| HotExpression { file: self, place })
    }

    fn functions(&self) -> impl Iterator<Item = HotFunction<'_>> {
        let functions = self.costs.functions.iter().enumerate();
        functions.map(|(idx, function)| HotFunction {
            file: self,
            function,
            idx,
        })
    }
}

impl<'a> HotExpression<'a> {
    pub fn code(&self) -> &'a str {
        &self.file.module.text()[self.place.range]
    }

    pub fn function(&self) -> &'a FunctionCost {
        self.file.costs.function_of(self.place)
    }

    /// The ranked layers inside the container, if this expression calls one of torch's containers.
    pub fn layers(&self, scale: Scale) -> Vec<&'a Submodule> {
        ranked(scale, &self.place.submodules, |layer| layer.cost)
    }
}

impl<'a> HotFunction<'a> {
    /// The function's expressions, ranked by their inclusive cost.
    pub fn expressions(&self, scale: Scale) -> Vec<HotExpression<'a>> {
        let all = self.file.expressions();
        let own = all.filter(|expression| expression.place.function_idx == self.idx);
        ranked(scale, own, |expression| expression.place.inclusive)
    }
}

/// Ranks items by [`Scale::weight`], as every list of hotspots is ranked. Equal items keep their
/// order.
pub fn ranked<T>(
    scale: Scale,
    items: impl IntoIterator<Item = T>,
    cost: impl Fn(&T) -> Cost,
) -> Vec<T> {
    items
        .into_iter()
        .sorted_by_cached_key(|item| Reverse(scale.weight(&cost(item))))
        .collect()
}

/// The time by which findings are ranked. This time includes communication, because a fix can save
/// communication.
pub(crate) fn finding_weight(cost: &Cost) -> Nanos {
    cost.weight() + cost.communication
}
