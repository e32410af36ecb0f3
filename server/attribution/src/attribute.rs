//! Books each charge on the innermost checked place of its context, and adds up what lies beneath each.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use hotfuse_profile::{InputsId, Profile, Symbol};
use hotfuse_syntax::{FunctionId, FunctionKind, Module, TextRange};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::align::Origin;
use crate::call_paths::CallPaths;
use crate::contexts::{ContextId, Contexts, FunctionKey, Link};
use crate::cost::Cost;
use crate::files::{SourceFile, match_files};
use crate::flame::Flame;
use crate::ledger::{Charge, Label, Ledger};
use crate::locate::Locator;
use crate::places::{
    Callee, FileCosts, Freshness, FunctionCost, KernelCost, Place, Precision, Site, Submodule,
};
use crate::step::{StepSeries, step_index};

#[derive(Debug, Serialize, Deserialize)]
pub struct Attribution {
    /// One for each source file, in the order given.
    pub files: Vec<FileCosts>,
    /// What has no place in those files, dearest first.
    pub unplaced: Vec<OperatorCost>,
    /// The files that would take cost if they were checked, dearest first.
    pub unchecked: Vec<UncheckedFile>,
    pub flame: Flame,
    pub call_paths: CallPaths,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OperatorCost {
    pub op: String,
    pub label: Option<Label>,
    pub n_calls: u64,
    pub cost: Cost,
    /// The cost's total, step by step.
    pub by_step: StepSeries,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UncheckedFile {
    /// As the profile has it.
    pub path: String,
    pub cost: Cost,
}

impl Attribution {
    pub fn unplaced_cost(&self) -> Cost {
        self.unplaced.iter().map(|operator| operator.cost).sum()
    }
}

/// `is_file` answers for the disk around `files`, which tells packages of one name apart.
pub fn attribute(
    profile: &Profile,
    ledger: &Ledger,
    files: &[SourceFile],
    is_file: &dyn Fn(&Path) -> bool,
) -> Attribution {
    let contexts = Contexts::new(
        profile,
        Locator::new(profile, files, match_files(profile, files, is_file)),
    );
    let keys: Vec<_> = ledger
        .charges
        .iter()
        .map(|charge| key_of(profile, &contexts, charge))
        .collect();
    let tallies = tallies(profile, ledger, &keys);
    let mut books = Books::default();
    for (&(context, op), tally) in &tallies {
        books.enter(profile, &contexts, context, op, tally);
    }
    let unplaced = books.unplaced.iter().map(|(&op, tally)| OperatorCost {
        op: profile.text(op).to_owned(),
        label: tally.label,
        n_calls: tally.n_calls,
        cost: tally.cost,
        by_step: tally.by_step.clone(),
    });
    let unchecked = books.unchecked.iter().map(|(&path, &cost)| UncheckedFile {
        path: path.to_owned(),
        cost,
    });
    Attribution {
        files: (0..files.len())
            .map(|file_idx| books.file_costs(profile, &contexts, files, file_idx))
            .collect(),
        unplaced: unplaced
            .sorted_by_key(|operator| (Reverse(operator.cost.weight()), operator.op.clone()))
            .collect(),
        unchecked: unchecked
            .sorted_by_key(|file| Reverse(file.cost.weight()))
            .collect(),
        call_paths: CallPaths::new(&contexts, files, keys.iter().map(|(context, _)| *context)),
        flame: Flame::new(
            profile,
            &contexts,
            files,
            tallies
                .iter()
                .map(|(&(context, op), tally)| (context, op, tally.cost)),
        ),
    }
}

/// The charges of one operator, added up.
#[derive(Default)]
struct Tally {
    label: Option<Label>,
    n_calls: u64,
    cost: Cost,
    by_step: StepSeries,
    /// Without their names.
    kernels: HashMap<Symbol, KernelCost>,
    inputs: HashMap<InputsId, u64>,
    has_mask: bool,
}

impl Tally {
    fn absorb(&mut self, other: &Self) {
        self.label = self.label.or(other.label);
        self.n_calls += other.n_calls;
        self.has_mask |= other.has_mask;
        self.cost += other.cost;
        self.by_step += &other.by_step;
        for (&name, more) in &other.kernels {
            let kernel = self.kernels.entry(name).or_default();
            kernel.n_launches += more.n_launches;
            kernel.time += more.time;
            kernel.counters.absorb(&more.counters);
        }
        other
            .inputs
            .iter()
            .for_each(|(&inputs, count)| *self.inputs.entry(inputs).or_default() += count);
    }

    fn site(&self, profile: &Profile, op: Symbol) -> Site {
        let kernels = self.kernels.iter().map(|(&name, kernel)| KernelCost {
            name: profile.text(name).to_owned(),
            ..*kernel
        });
        // Records that differ only in what we do not read are the same arguments.
        let mut inputs: IndexMap<_, u64> = IndexMap::new();
        for (&id, count) in self.inputs.iter().sorted() {
            *inputs.entry(profile.arguments(id)).or_default() += count;
        }
        Site {
            has_mask: self.has_mask,
            op: profile.text(op).to_owned(),
            label: self.label,
            n_calls: self.n_calls,
            cost: self.cost,
            by_step: self.by_step.clone(),
            kernels: kernels
                .sorted_by_key(|kernel| (Reverse(kernel.time), kernel.name.clone()))
                .collect(),
            inputs: inputs
                .into_iter()
                .sorted_by_key(|&(_, count)| Reverse(count))
                .collect(),
        }
    }
}

/// Where a charge is booked, and under which operator.
fn key_of(profile: &Profile, contexts: &Contexts<'_>, charge: &Charge) -> (ContextId, Symbol) {
    match charge.recomputed {
        // Recomputation belongs to its own expression, if checked frames inside the node show that.
        Some(span) if contexts.was_rerun(span) => (contexts.of(span), profile.span(span).name),
        _ => (
            charge
                .owner
                .map(|owner| contexts.of(owner))
                .unwrap_or_default(),
            charge.op,
        ),
    }
}

/// `keys` has one for each charge.
fn tallies(
    profile: &Profile,
    ledger: &Ledger,
    keys: &[(ContextId, Symbol)],
) -> HashMap<(ContextId, Symbol), Tally> {
    let mut tallies: HashMap<_, Tally> = HashMap::default();
    for (charge_idx, (charge, &key)) in ledger.charges.iter().zip(keys).enumerate() {
        let tally = tallies.entry(key).or_default();
        let on_host = ledger
            .span_of(charge_idx)
            .filter(|_| !ledger.scale.has_kernels);
        if let Some(step_idx) =
            on_host.and_then(|span| step_index(profile, profile.span(span).start))
        {
            tally.by_step.add(step_idx, charge.cost.total());
        }
        tally.label = tally.label.or(charge.label);
        tally.cost += charge.cost;
        tally.has_mask |= charge.has_mask;
        if let Some(inputs) = charge.call {
            tally.n_calls += 1;
            *tally.inputs.entry(inputs).or_default() += 1;
        }
    }
    for &(task_idx, charge_idx) in ledger.kernels() {
        let task = &profile.tasks[task_idx];
        let tally = tallies.entry(keys[charge_idx]).or_default();
        if let Some(step_idx) = step_index(profile, profile.launch_time(task)) {
            tally.by_step.add(step_idx, task.duration);
        }
        let kernel = tally.kernels.entry(task.name).or_default();
        kernel.n_launches += 1;
        kernel.time += task.duration;
        profile
            .details
            .get(task_idx)
            .iter()
            .for_each(|details| kernel.counters.add(&details.counters));
    }
    tallies
}

#[derive(Default)]
struct Books<'a> {
    functions: BTreeMap<FunctionKey, FunctionBook>,
    unplaced: HashMap<Symbol, Tally>,
    unchecked: BTreeMap<&'a str, Cost>,
}

#[derive(Default)]
struct FunctionBook {
    own: Cost,
    inclusive: Cost,
    places: HashMap<Origin, PlaceBook>,
}

#[derive(Default)]
struct PlaceBook {
    sites: HashMap<Symbol, Tally>,
    inclusive: Cost,
    operators: HashSet<Symbol>,
    callees: BTreeMap<FunctionKey, Cost>,
    submodules: BTreeMap<String, Cost>,
}

impl<'a> Books<'a> {
    fn enter(
        &mut self,
        profile: &'a Profile,
        contexts: &Contexts<'_>,
        context: ContextId,
        op: Symbol,
        tally: &Tally,
    ) {
        if let Some(Link::Unchecked(frame)) = contexts
            .chain(context)
            .find(|link| !matches!(link, Link::Module(..)))
            && let Some(frame) = profile.frame(frame)
        {
            *self.unchecked.entry(frame.path).or_default() += tally.cost;
        }
        let places: Vec<_> = contexts.places(context).collect();
        let Some(&innermost) = places.first() else {
            return self.unplaced.entry(op).or_default().absorb(tally);
        };
        self.place(innermost)
            .sites
            .entry(op)
            .or_default()
            .absorb(tally);
        self.functions.entry(innermost.0).or_default().own += tally.cost;
        let beneath = contexts
            .chain(context)
            .take_while(|link| !matches!(link, Link::Source(..)));
        let modules = beneath.filter_map(|link| link.module_name()).collect_vec();
        // The outermost is the module that the place itself called.
        if modules.len() > 1 {
            let path = modules.iter().rev().skip(1).join(" › ");
            *self.place(innermost).submodules.entry(path).or_default() += tally.cost;
        }
        // Recursion must not count anything twice.
        for &place in places.iter().unique() {
            let book = self.place(place);
            book.inclusive += tally.cost;
            book.operators.insert(op);
        }
        for function in places.iter().map(|place| place.0).unique() {
            self.functions.entry(function).or_default().inclusive += tally.cost;
        }
        for (callee, caller) in places.windows(2).map(|pair| (pair[0].0, pair[1])).unique() {
            *self.place(caller).callees.entry(callee).or_default() += tally.cost;
        }
    }

    fn place(&mut self, (function, origin): (FunctionKey, Origin)) -> &mut PlaceBook {
        self.functions
            .entry(function)
            .or_default()
            .places
            .entry(origin)
            .or_default()
    }

    fn file_costs(
        &self,
        profile: &Profile,
        contexts: &Contexts<'_>,
        files: &[SourceFile],
        file_idx: usize,
    ) -> FileCosts {
        let module = &files[file_idx].module;
        let callee = |(&(file_idx, id), &cost): (&FunctionKey, &Cost)| {
            let module = &files[file_idx].module;
            Callee {
                file_idx,
                name: function_name(module, id),
                line: module.line(module.function(id).header.start),
                cost,
            }
        };
        let mut costs = FileCosts::default();
        for (&(_, id), book) in self
            .functions
            .range((file_idx, FunctionId::MODULE)..(file_idx + 1, FunctionId::MODULE))
        {
            for (&origin, place) in &book.places {
                let (range, precision) = extent(module, id, origin);
                let sites = place
                    .sites
                    .iter()
                    .map(|(&op, tally)| tally.site(profile, op));
                costs.places.push(Place {
                    range,
                    precision,
                    function_idx: costs.functions.len(),
                    sites: sites
                        .sorted_by_key(|site| (Reverse(site.cost.weight()), site.op.clone()))
                        .collect(),
                    inclusive: place.inclusive,
                    operators: place
                        .operators
                        .iter()
                        .map(|&op| profile.text(op).to_owned())
                        .sorted()
                        .collect(),
                    submodules: place
                        .submodules
                        .iter()
                        .map(|(path, &cost)| Submodule {
                            path: path.clone(),
                            cost,
                        })
                        .sorted_by_key(|submodule| Reverse(submodule.cost.weight()))
                        .collect(),
                    callees: place
                        .callees
                        .iter()
                        .map(callee)
                        .sorted_by_key(|callee| Reverse(callee.cost.weight()))
                        .collect(),
                });
            }
            costs.functions.push(FunctionCost {
                name: function_name(module, id),
                is_def: module.function(id).kind == FunctionKind::Def,
                header: module.function(id).header,
                range: module.function(id).range,
                freshness: if contexts.is_stale((file_idx, id)) {
                    Freshness::Stale
                } else {
                    Freshness::Current
                },
                own: book.own,
                inclusive: book.inclusive,
            });
        }
        costs
            .places
            .sort_by_key(|place| (place.range, place.precision));
        costs
    }
}

/// `Class.method`, or `Class.method.<lambda>`.
pub(crate) fn function_name(module: &Module, id: FunctionId) -> String {
    let function = module.function(id);
    match (function.kind, function.parent) {
        (FunctionKind::Lambda | FunctionKind::Comprehension, Some(parent))
            if parent != FunctionId::MODULE =>
        {
            format!("{}.{}", function_name(module, parent), function.name)
        }
        _ => module.qualified_name(id),
    }
}

pub(crate) fn extent(
    module: &Module,
    function: FunctionId,
    origin: Origin,
) -> (TextRange, Precision) {
    match origin {
        Origin::Expression(range) => (range, Precision::Expression),
        Origin::Line(line) => {
            let range = module.lines().range(line, module.text());
            let text = &module.text()[range];
            let start = range.end - text.trim_start().len();
            (
                TextRange::new(start, start + text.trim().len()),
                Precision::Line,
            )
        }
        Origin::Function => (module.function(function).header, Precision::Function),
    }
}
