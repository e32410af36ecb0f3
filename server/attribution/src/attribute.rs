//! Books each charge on the innermost place of its context, and adds it to the inclusive cost of
//! the places further out.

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
use crate::compiled::{self, TracedPlaces};
use crate::contexts::{ContextId, Contexts, FunctionKey, Link, PlaceKey};
use crate::cost::{Cost, Footprint};
use crate::files::{SourceFile, match_files};
use crate::flame::Flame;
use crate::ledger::{Charge, KernelCharge, Label, Ledger};
use crate::locate::Locator;
use crate::memory::{Blocks, Holder, MemoryAccount};
use crate::places::{
    Callee, FileCosts, Freshness, FunctionCost, KernelCost, Place, Precision, SharedKernel, Sharer,
    Site, Submodule,
};
use crate::step::{StepSeries, step_index};

#[derive(Debug, Serialize, Deserialize)]
pub struct Attribution {
    /// The costs of each source file, in the order in which the files were given.
    pub files: Vec<FileCosts>,
    /// The operators that have no place in the given source files, the most expensive first.
    pub unplaced: Vec<OperatorCost>,
    /// The files that would get cost if they were checked too, the most expensive first.
    pub unchecked: Vec<UncheckedFile>,
    pub flame: Flame,
    pub call_paths: CallPaths,
    /// `None` for a profile without allocation events.
    pub memory: Option<MemoryAccount>,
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
    /// The path as the profile recorded it.
    pub path: String,
    pub cost: Cost,
}

impl Attribution {
    pub fn unplaced_cost(&self) -> Cost {
        self.unplaced.iter().map(|operator| operator.cost).sum()
    }
}

/// Places every charge of `ledger` on `files`.
///
/// `is_file` says whether a path exists on disk near `files`. It helps to tell apart files of the
/// same name in different packages.
pub fn attribute(
    profile: &Profile,
    ledger: &Ledger,
    files: &[SourceFile],
    is_file: &dyn Fn(&Path) -> bool,
) -> Attribution {
    let matches = match_files(profile, files, is_file);
    let mut contexts = Contexts::new(profile, Locator::new(profile, files, matches));
    let traced = TracedPlaces::new(&profile.compiler.lines, files, is_file);
    let sharers = compiled::place_launches(profile, files, &traced, &mut contexts);
    let keys: Vec<_> = ledger
        .charges
        .iter()
        .map(|charge| key_of(profile, &contexts, charge))
        .collect();
    let mut tallies = tallies(profile, ledger, &keys);
    for (charge, key) in ledger.charges.iter().zip(&keys) {
        if let Some(others) = charge.in_graph.and_then(|span| sharers.get(&span)) {
            tallies
                .entry(*key)
                .or_default()
                .sharers
                .extend(others.iter());
        }
    }
    let memory = Blocks::new(profile, ledger).map(|blocks| {
        let mut operators = Footprint::default();
        for (key, footprint) in blocks.footprints(|charge| keys[charge.index()]) {
            tallies.entry(key).or_default().cost.memory = footprint;
            operators += footprint;
        }
        blocks.account(operators, |charge| {
            holder(&contexts, files, keys[charge.index()].context)
        })
    });

    let mut books = Books::default();
    for (&TallyKey { context, op }, tally) in &tallies {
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
    let mut costs: Vec<_> = (0..files.len())
        .map(|file_idx| FileCosts {
            peak_memory: memory.as_ref().map(|memory| memory.peak),
            ..books.file_costs(profile, &contexts, files, file_idx)
        })
        .collect();
    compiled::annotate(profile, ledger, files, &traced, &mut costs);
    Attribution {
        files: costs,
        memory,
        unplaced: unplaced
            .sorted_by_key(|operator| (Reverse(operator.cost.weight()), operator.op.clone()))
            .collect(),
        unchecked: unchecked
            .sorted_by_key(|file| Reverse(file.cost.weight()))
            .collect(),
        call_paths: CallPaths::new(
            &contexts,
            files,
            keys.iter().map(|key| key.context).collect(),
        ),
        flame: Flame::new(
            profile,
            &contexts,
            files,
            tallies
                .iter()
                .map(|(key, tally)| (key.context, key.op, tally.cost)),
        ),
    }
}

/// The band of the memory chart that the work of `context` belongs to.
fn holder(contexts: &Contexts<'_>, files: &[SourceFile], context: ContextId) -> Holder {
    let Some(PlaceKey { function, .. }) = contexts.places(context).next() else {
        return Holder::Unplaced;
    };
    let file = &files[function.file_idx];
    if function.id == FunctionId::MODULE {
        return Holder::Function(
            file.path
                .file_name()
                .unwrap_or_default()
                .display()
                .to_string(),
        );
    }
    Holder::Function(function_name(&file.module, function.id))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TallyKey {
    context: ContextId,
    op: Symbol,
}

/// The sum of many charges of one operator.
#[derive(Default)]
struct Tally {
    label: Option<Label>,
    n_calls: u64,
    cost: Cost,
    by_step: StepSeries,
    /// The cost of each kernel, keyed by the kernel's name. `KernelCost::name` stays empty until
    /// [`Self::site`] fills it in.
    kernels: HashMap<Symbol, KernelCost>,
    inputs: HashMap<InputsId, u64>,
    has_mask: bool,
    /// The other expressions of a generated kernel.
    sharers: HashSet<PlaceKey>,
}

impl Tally {
    fn absorb(&mut self, other: &Self) {
        self.label = self.label.or(other.label);
        self.n_calls += other.n_calls;
        self.has_mask |= other.has_mask;
        self.sharers.extend(&other.sharers);
        self.cost += other.cost;
        self.by_step += &other.by_step;
        for (&name, more) in &other.kernels {
            let kernel = self.kernels.entry(name).or_default();
            kernel.n_launches += more.n_launches;
            kernel.time += more.time;
            kernel.counters.absorb(&more.counters);
        }
        for (&inputs, count) in &other.inputs {
            *self.inputs.entry(inputs).or_default() += count;
        }
    }

    fn site(&self, profile: &Profile, files: &[SourceFile], op: Symbol) -> Site {
        let kernels = self.kernels.iter().map(|(&name, kernel)| KernelCost {
            name: profile.text(name).to_owned(),
            ..*kernel
        });
        // Two recorded lists may differ only in what `arguments` drops, such as strides. The counts
        // of such lists are merged.
        let mut inputs: IndexMap<_, u64> = IndexMap::new();
        for (&id, count) in self.inputs.iter().sorted() {
            *inputs.entry(profile.arguments(id)).or_default() += count;
        }
        Site {
            has_mask: self.has_mask,
            shared_with: self
                .sharers
                .iter()
                .map(|place| place.sharer(files))
                .sorted()
                .collect(),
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

/// The context in which a charge is booked, and the operator that it is booked under.
fn key_of(profile: &Profile, contexts: &Contexts<'_>, charge: &Charge) -> TallyKey {
    // A recomputed operator is booked on its own expression, if the frames of the rerun show a
    // place in the source. So is a compiled kernel, if the compile log shows one.
    if let Some(span) = charge.recomputed.or(charge.in_graph)
        && contexts.has_own_place(span)
    {
        return TallyKey {
            context: contexts.of(span),
            op: profile.span(span).name,
        };
    }
    TallyKey {
        context: charge
            .owner
            .map(|owner| contexts.of(owner))
            .unwrap_or_default(),
        op: charge.op,
    }
}

/// Adds up the charges that have the same key. `keys` has one key for each charge.
fn tallies(profile: &Profile, ledger: &Ledger, keys: &[TallyKey]) -> HashMap<TallyKey, Tally> {
    let mut tallies: HashMap<_, Tally> = HashMap::default();
    for ((charge_id, charge), &key) in ledger.charges().zip(keys) {
        let tally = tallies.entry(key).or_default();
        if !ledger.totals.has_kernels
            && let Some(span) = ledger.span_of(charge_id)
            && let Some(step_idx) = step_index(profile, profile.span(span).start)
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
    for &KernelCharge { task_idx, charge } in ledger.kernels() {
        let task = &profile.tasks[task_idx];
        let tally = tallies.entry(keys[charge.index()]).or_default();
        if let Some(step_idx) = step_index(profile, profile.launch_time(task)) {
            tally.by_step.add(step_idx, task.duration);
        }
        let kernel = tally.kernels.entry(task.name).or_default();
        kernel.n_launches += 1;
        kernel.time += task.duration;
        if let Some(details) = profile.details.get(task_idx) {
            kernel.counters.add(&details.counters);
        }
    }
    tallies
}

/// The costs while they are being added up.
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
    /// The generated kernels that count at another place, by that place and their name.
    shared_kernels: HashMap<(PlaceKey, Symbol), Cost>,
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
        let innermost_frame = contexts
            .chain(context)
            .find(|link| !matches!(link, Link::Module(..)));
        if let Some(Link::Unchecked(frame)) = innermost_frame
            && let Some(frame) = profile.frame(frame)
        {
            *self.unchecked.entry(frame.path).or_default() += tally.cost;
        }
        let places: Vec<_> = contexts.places(context).collect();
        let Some(&innermost) = places.first() else {
            self.unplaced.entry(op).or_default().absorb(tally);
            return;
        };
        self.place(innermost)
            .sites
            .entry(op)
            .or_default()
            .absorb(tally);
        self.functions.entry(innermost.function).or_default().own += tally.cost;
        for &sharer in &tally.sharers {
            *self
                .place(sharer)
                .shared_kernels
                .entry((innermost, op))
                .or_default() += tally.cost;
        }
        let beneath = contexts
            .chain(context)
            .take_while(|link| !matches!(link, Link::Source(..)));
        let modules = beneath.filter_map(|link| link.module_name()).collect_vec();
        // The place itself calls the outermost module, so that module is not listed as a submodule.
        if modules.len() > 1 {
            let path = modules.iter().rev().skip(1).join(" › ");
            *self.place(innermost).submodules.entry(path).or_default() += tally.cost;
        }
        // A recursive call passes through a place several times, but its cost counts there only
        // once.
        for &place in places.iter().unique() {
            let book = self.place(place);
            book.inclusive += tally.cost;
            book.operators.insert(op);
        }
        for function in places.iter().map(|place| place.function).unique() {
            self.functions.entry(function).or_default().inclusive += tally.cost;
        }
        for (callee, caller) in places
            .windows(2)
            .map(|pair| (pair[0].function, pair[1]))
            .unique()
        {
            *self.place(caller).callees.entry(callee).or_default() += tally.cost;
        }
    }

    fn place(&mut self, PlaceKey { function, origin }: PlaceKey) -> &mut PlaceBook {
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
        let first_of = |file_idx| FunctionKey {
            file_idx,
            id: FunctionId::MODULE,
        };
        let mut costs = FileCosts::default();
        for (&key, book) in self
            .functions
            .range(first_of(file_idx)..first_of(file_idx + 1))
        {
            for (&origin, place) in &book.places {
                let place_key = PlaceKey {
                    function: key,
                    origin,
                };
                costs
                    .places
                    .push(place.finish(place_key, costs.functions.len(), profile, files));
            }
            let function = module.function(key.id);
            costs.functions.push(FunctionCost {
                name: function_name(module, key.id),
                is_def: function.kind == FunctionKind::Def,
                header: function.header,
                range: function.range,
                freshness: if contexts.is_stale(key) {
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

impl PlaceBook {
    fn finish(
        &self,
        key: PlaceKey,
        function_idx: usize,
        profile: &Profile,
        files: &[SourceFile],
    ) -> Place {
        let sites = self
            .sites
            .iter()
            .map(|(&op, tally)| tally.site(profile, files, op));
        let operators = self.operators.iter().map(|&op| profile.text(op).to_owned());
        let submodules = self.submodules.iter().map(|(path, &cost)| Submodule {
            path: path.clone(),
            cost,
        });
        let callees = self.callees.iter().map(|(callee, &cost)| {
            let module = &files[callee.file_idx].module;
            Callee {
                file_idx: callee.file_idx,
                name: function_name(module, callee.id),
                line: module.line(module.function(callee.id).header.start),
                cost,
            }
        });
        let shared_kernels = self
            .shared_kernels
            .iter()
            .map(|(&(owner, op), &cost)| SharedKernel {
                op: profile.text(op).to_owned(),
                cost,
                counted_at: owner.sharer(files),
            });
        Place {
            shared_kernels: shared_kernels
                .sorted_by_key(|kernel| (Reverse(kernel.cost.weight()), kernel.op.clone()))
                .collect(),
            range: key.range(files),
            precision: key.precision(),
            function_idx,
            sites: sites
                .sorted_by_key(|site| (Reverse(site.cost.weight()), site.op.clone()))
                .collect(),
            inclusive: self.inclusive,
            operators: operators.sorted().collect(),
            submodules: submodules
                .sorted_by_key(|submodule| Reverse(submodule.cost.weight()))
                .collect(),
            callees: callees
                .sorted_by_key(|callee| Reverse(callee.cost.weight()))
                .collect(),
        }
    }
}

/// A function's name for display, such as `Class.method` or `Class.method.<lambda>`.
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

impl PlaceKey {
    /// The source range of this place, which is the expression, the line without its indentation,
    /// or the function's header.
    pub(crate) fn range(self, files: &[SourceFile]) -> TextRange {
        let module = &files[self.function.file_idx].module;
        match self.origin {
            Origin::Expression(range) => range,
            Origin::Line(line) => {
                let range = module.lines().range(line, module.text());
                let text = &module.text()[range];
                let start = range.end - text.trim_start().len();
                TextRange::new(start, start + text.trim().len())
            }
            Origin::Function => module.function(self.function.id).header,
        }
    }

    fn sharer(self, files: &[SourceFile]) -> Sharer {
        let module = &files[self.function.file_idx].module;
        let range = self.range(files);
        Sharer {
            file_idx: self.function.file_idx,
            line: module.line(range.start),
            function: function_name(module, self.function.id),
            code: module.text()[range].to_owned(),
        }
    }

    fn precision(self) -> Precision {
        match self.origin {
            Origin::Expression(_) => Precision::Expression,
            Origin::Line(_) => Precision::Line,
            Origin::Function => Precision::Function,
        }
    }
}
