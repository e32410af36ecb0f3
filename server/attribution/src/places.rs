//! The result of attribution for one source file.

use std::collections::BTreeMap;

use hotfuse_profile::{Argument, MeanCounters, Nanos};
use hotfuse_syntax::{Module, TextRange};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::compiled::CompiledCode;
use crate::cost::Cost;
use crate::ledger::Label;
use crate::step::StepSeries;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileCosts {
    /// The places that cost something, in source order.
    pub places: Vec<Place>,
    pub functions: Vec<FunctionCost>,
    /// The run's peak in bytes, if the profile shows where memory was allocated.
    pub peak_memory: Option<u64>,
    pub compiled: CompiledCode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Precision {
    Expression,
    Line,
    Function,
}

impl Precision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Expression => "expression",
            Self::Line => "line",
            Self::Function => "function",
        }
    }
}

/// An expression, a line or a function's header that cost something.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub range: TextRange,
    pub precision: Precision,
    /// An index into [`FileCosts::functions`].
    pub function_idx: usize,
    /// The operators that this place ran itself, the most expensive first.
    pub sites: Vec<Site>,
    /// The cost of the sites, plus the cost of the checked functions which this place called.
    pub inclusive: Cost,
    /// The names of all the operators that `inclusive` covers.
    pub operators: Vec<String>,
    /// The checked functions that this place called, the most expensive first.
    pub callees: Vec<Callee>,
    /// The layers inside the torch container that the place calls, such as an `nn.Sequential`, the
    /// most expensive first. The list is empty if the place calls no container.
    pub submodules: Vec<Submodule>,
    /// The generated kernels that compute this place, but whose time counts at another.
    pub shared_kernels: Vec<SharedKernel>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedKernel {
    pub op: String,
    /// The cost of the whole kernel.
    pub cost: Cost,
    /// The kernel's first expression, whose site has the cost.
    pub counted_at: Sharer,
}

/// One of the expressions that a generated kernel computes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sharer {
    /// An index into the files that were attributed.
    pub file_idx: usize,
    pub line: u32,
    pub function: String,
    pub code: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submodule {
    /// The modules from the container inwards, such as `TransformerEncoderLayer › Linear`.
    pub path: String,
    pub cost: Cost,
}

impl Place {
    /// The cost of the place's own sites, without the functions that it called.
    pub fn own(&self) -> Cost {
        self.sites.iter().map(|site| site.cost).sum()
    }
}

/// One operator at one place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    pub op: String,
    pub label: Option<Label>,
    /// How often the operator was called in the forward pass.
    pub n_calls: u64,
    pub cost: Cost,
    /// The cost's total, step by step.
    pub by_step: StepSeries,
    /// The kernels that the operator launched, the most expensive first.
    pub kernels: Vec<KernelCost>,
    /// Each set of arguments that the operator ran with and how often, the most frequent first.
    pub inputs: Vec<(Vec<Argument>, u64)>,
    /// Whether the operator was seen to index with a boolean tensor.
    pub has_mask: bool,
    /// The other expressions of a generated kernel. Nothing shows how its time divides among them.
    pub shared_with: Vec<Sharer>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KernelCost {
    pub name: String,
    pub n_launches: u64,
    pub time: Nanos,
    pub counters: MeanCounters,
}

/// A checked function that a place called, directly or through unchecked code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Callee {
    /// An index into the files that were attributed.
    pub file_idx: usize,
    pub name: String,
    pub line: u32,
    pub cost: Cost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionCost {
    /// The qualified name, such as `Class.method`.
    pub name: String,
    /// Whether the function is a `def`, and not a lambda, a comprehension or a file's top level.
    pub is_def: bool,
    pub header: TextRange,
    pub range: TextRange,
    pub freshness: Freshness,
    pub own: Cost,
    pub inclusive: Cost,
}

/// Whether a function's source still agrees with the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Freshness {
    /// The function's body explains what was recorded.
    Current,
    /// The function was current and has been edited since. Expressions that the edit did not touch
    /// keep their measured costs.
    Edited,
    /// The function's body cannot have made the recorded calls, so only the function as a whole has
    /// a measured cost.
    Stale,
}

/// The places that start on one line, added up.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineCost {
    pub own: Cost,
    pub inclusive: Cost,
}

impl FileCosts {
    /// The cost of each line, by line number. `module` must be the text that these ranges refer to.
    pub fn lines(&self, module: &Module) -> BTreeMap<u32, LineCost> {
        let mut lines: BTreeMap<u32, LineCost> = BTreeMap::new();
        let by_line = self
            .places
            .iter()
            .filter(|place| place.precision != Precision::Function);
        for (number, places) in by_line.into_group_map_by(|place| module.line(place.range.start)) {
            // A lambda's cost is already included in the cost of the call which it was passed to.
            // So only the places of the outermost function add to the line's inclusive cost.
            let outermost = places.iter().map(|place| place.function_idx).min();
            let outer = places
                .iter()
                .filter(|place| Some(place.function_idx) == outermost);
            let own = places.iter().map(|place| place.own()).sum();
            lines.insert(
                number,
                LineCost {
                    own,
                    inclusive: outer.map(|place| place.inclusive).sum(),
                },
            );
        }
        lines
    }

    pub fn function_of(&self, place: &Place) -> &FunctionCost {
        &self.functions[place.function_idx]
    }

    /// The innermost place at `offset`.
    pub fn place_at(&self, offset: usize) -> Option<&Place> {
        let around = self
            .places
            .iter()
            .filter(|place| place.range.contains(TextRange::empty(offset)));
        around.min_by_key(|place| (place.range.end == offset, place.range.length()))
    }
}
