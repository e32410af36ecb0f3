//! The hotspots as the trees of an editor's side panel.

use std::path::Path;

use hotfuse_attribution::{Cost, Gauge, Precision, Scale, Totals};
use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::editor::Advice;
use hotfuse_engine::hotspots::{
    HotExpression, HotFile, HotFunction, HotModule, HotOperator, Hotspots,
};
use hotfuse_profile::Nanos;
use hotfuse_syntax::{Text, TextRange};
use hotfuse_workspace::{HotLibrary, path_in_packages};
use serde::Serialize;
use ts_rs::TS;

use super::place_name;
use crate::{abridged, memory};

/// The most rows in a list, and the most children of a row.
const MAX_ROWS: usize = 50;
const CODE_WIDTH: usize = 80;

/// Turns a range in the text of the file at an absolute path into the editor's kind of location.
pub type Locator<'a, L> = &'a dyn Fn(&Path, &Text, TextRange) -> Option<L>;

/// Every list is ranked, as are the children of every row.
#[derive(Serialize, TS)]
pub struct HotspotTrees<L> {
    pub expressions: Vec<HotspotRow<L>>,
    pub functions: Vec<HotspotRow<L>>,
    pub modules: Vec<HotspotRow<L>>,
    pub operators: Vec<HotspotRow<L>>,
    pub libraries: Vec<HotspotRow<L>>,
    /// What the figures are, if the settings ask for memory.
    pub remark: Option<String>,
}

#[derive(Serialize, TS)]
pub struct HotspotRow<L> {
    pub name: String,
    /// Such as `model.py:12`. Empty or a remark for a row without a location.
    pub place: String,
    pub location: Option<L>,
    /// The compute time, or the memory.
    pub cost: CostFigures,
    /// The figure that the list is ranked by: compute, copies, and the time that the device idled.
    pub ranking: CostFigures,
    /// What `ranking` consists of, in words.
    pub explanation: String,
    /// For an operator, the checklist's advice that concerns it.
    pub advice: Vec<Advice>,
    pub children: Vec<HotspotRow<L>>,
}

/// A cost per step, ready to be shown.
#[derive(Serialize, TS)]
pub struct CostFigures {
    /// A time, or a number of bytes in a list that is ranked by memory.
    pub time: String,
    pub percent: String,
    /// From 0 to 1.
    pub heat: f64,
}

impl CostFigures {
    pub fn new(totals: Totals, cost: &Cost) -> Self {
        Self {
            time: totals.per_step(cost.compute()).to_string(),
            percent: totals.percent(cost),
            heat: totals.heat(cost),
        }
    }

    fn of_memory(peak: u64, cost: &Cost) -> Self {
        let n_bytes = cost.memory.weight();
        Self {
            time: memory::size(n_bytes),
            percent: memory::percent(n_bytes, peak),
            heat: Scale::Memory { peak }.heat(cost),
        }
    }

    /// The figures of [`Cost::weight`].
    pub fn of_weight(totals: Totals, cost: &Cost) -> Self {
        let as_compute = |cost: &Cost| Cost {
            forward: cost.weight(),
            ..Cost::default()
        };
        let whole = as_compute(&totals.whole);
        Self::new(Totals { whole, ..totals }, &as_compute(cost))
    }
}

/// Such as `1.20 ms per step, 8.4% of compute time; 3.00 ms with the device idle`.
fn explanation(totals: Totals, cost: &Cost) -> String {
    let mut parts = vec![totals.describe(cost)];
    for (time, what) in [
        (cost.copy, "in copies"),
        (cost.idle, "with the device idle"),
    ] {
        if time > Nanos::ZERO {
            parts.push(format!("{} {what}", totals.per_step(time)));
        }
    }
    parts.join("; ")
}

impl<L: Clone> HotspotTrees<L> {
    pub fn new(hotspots: &Hotspots<'_>, locate: Locator<'_, L>) -> Self {
        let rows = RowBuilder {
            scale: hotspots.scale,
            locate,
        };
        Self {
            expressions: top(hotspots.expressions(), |hot| {
                rows.expression(hot, hot.place.own())
            }),
            functions: top(hotspots.functions(), |hot| rows.function(hot)),
            modules: top(&hotspots.modules(), |hot| rows.module(hot)),
            operators: top(hotspots.operators(), |hot| rows.operator(&hot)),
            libraries: top(&hotspots.libraries, |hot| rows.library(hot)),
            remark: (hotspots.gauge == Gauge::Memory).then(|| remark_on_memory(hotspots)),
        }
    }
}

fn remark_on_memory(hotspots: &Hotspots<'_>) -> String {
    match hotspots.memory() {
        Ok(account) => format!(
            "{} Rows show bytes at that peak, or kept for backward if more.",
            memory::headline(account)
        ),
        Err(cause) => format!(
            "This is time, because {cause}. To see memory, {}.",
            cause.remedy()
        ),
    }
}

/// An expression's code on one short line.
pub fn expression_name(expression: HotExpression<'_>) -> String {
    match expression.place.precision {
        Precision::Function => format!("somewhere in {}", expression.function().name),
        Precision::Line | Precision::Expression => abridged(expression.code(), CODE_WIDTH),
    }
}

fn top<T, L>(
    ranked: impl IntoIterator<Item = T>,
    row: impl Fn(T) -> Option<HotspotRow<L>>,
) -> Vec<HotspotRow<L>> {
    ranked.into_iter().filter_map(row).take(MAX_ROWS).collect()
}

/// Builds the rows of the trees. Each method returns `None` for an item that has no cost apart from
/// communication.
struct RowBuilder<'a, L> {
    scale: Scale,
    locate: Locator<'a, L>,
}

impl<L: Clone> RowBuilder<'_, L> {
    fn unplaced(&self, name: &str, cost: Cost) -> Option<HotspotRow<L>> {
        let (figures, ranking, explanation) = match self.scale {
            Scale::Time(totals) => (
                CostFigures::new(totals, &cost),
                CostFigures::of_weight(totals, &cost),
                explanation(totals, &cost),
            ),
            Scale::Memory { peak } => (
                CostFigures::of_memory(peak, &cost),
                CostFigures::of_memory(peak, &cost),
                memory::describe(&cost.memory, peak).unwrap_or_default(),
            ),
        };
        (self.scale.weight(&cost) > 0).then(|| HotspotRow {
            name: name.to_owned(),
            place: String::new(),
            location: None,
            cost: figures,
            ranking,
            explanation,
            advice: Vec::new(),
            children: Vec::new(),
        })
    }

    fn placed(
        &self,
        name: &str,
        cost: Cost,
        file: &HotFile<'_>,
        range: TextRange,
    ) -> Option<HotspotRow<L>> {
        let mut row = self.unplaced(name, cost)?;
        row.place = place_name(file, range);
        row.location = (self.locate)(file.path, &file.module, range);
        Some(row)
    }

    fn expression(&self, hot: HotExpression<'_>, cost: Cost) -> Option<HotspotRow<L>> {
        let range = hot.place.range;
        let mut row = self.placed(&expression_name(hot), cost, hot.file, range)?;
        row.children = top(hot.layers(self.scale), |layer| {
            self.placed(&layer.path, layer.cost, hot.file, range)
        });
        Some(row)
    }

    fn function(&self, hot: HotFunction<'_>) -> Option<HotspotRow<L>> {
        let function = hot.function;
        let mut row = self.placed(
            &function.name,
            function.inclusive,
            hot.file,
            function.header,
        )?;
        row.children = top(hot.expressions(self.scale), |inner| {
            self.expression(inner, inner.place.inclusive)
        });
        Some(row)
    }

    fn module(&self, hot: &HotModule<'_>) -> Option<HotspotRow<L>> {
        let mut row = match hot.call {
            Some(call) => self.placed(
                &module_name(hot.class, call.code()),
                hot.cost,
                call.file,
                call.place.range,
            )?,
            None => self.unplaced(hot.class, hot.cost)?,
        };
        row.children = top(&hot.children, |child| self.module(child));
        Some(row)
    }

    fn operator(&self, hot: &HotOperator<'_>) -> Option<HotspotRow<L>> {
        let mut row = self.unplaced(hot.name, hot.cost)?;
        row.children = top(&hot.uses, |one| match one.expression {
            Some(expression) => self.expression(expression, one.cost),
            None => self.unplaced("outside the project's files", one.cost),
        });
        row.location = row.children.iter().find_map(|child| child.location.clone());
        if row.location.is_none() {
            // The only child would repeat the row's own figure.
            row.children.clear();
        }
        Some(row)
    }

    fn library(&self, library: &HotLibrary<'_>) -> Option<HotspotRow<L>> {
        let recorded = Path::new(library.recorded);
        let name = path_in_packages(recorded)
            .unwrap_or(recorded)
            .display()
            .to_string();
        let mut row = self.unplaced(&name, library.cost)?;
        match &library.installed {
            // The row leads to the start of the file, so the file need not be read.
            Some(path) => {
                row.location = (self.locate)(path, &Text::new(String::new()), TextRange::empty(0))
            }
            None => row.place = "not found here".to_owned(),
        }
        Some(row)
    }
}

/// `mlp: FeedForward` for the call `self.mlp(x)`, and only the class for any other call.
fn module_name(class: &str, call: &str) -> String {
    let callee = call.split('(').next().unwrap_or_default();
    match callee.strip_prefix("self.") {
        Some(attribute) => format!("{attribute}: {class}"),
        None => class.to_owned(),
    }
}
