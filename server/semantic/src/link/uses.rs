//! Follows each use that a fused operator could disturb backwards, through views, returns,
//! arguments and attributes, to every function that may have returned the used tensor.

use foldhash::{HashMap, HashSet};

use super::call_graph::{CallGraph, Caller};
use super::call_sites::{CallId, CallSites, Slot};
use super::layers::{is_transparent, passes};
use super::members::OwnValues;
use super::object::Object;
use super::overwrites::Overwrites;
use super::visits::{Direction, TracedUse, UseSet, Visits};
use super::{ClassRef, Fates, FileLine, Files, FunctionRef, FunctionTable, NodeRef, Use};
use crate::summary::{Call, Name, Node, NodeId};

pub(super) struct Search<'a> {
    files: Files<'a>,
    sites: &'a CallSites<'a>,
    calls: &'a CallGraph,
    /// The kinds of use that this search follows.
    kinds: &'a [Use],
    fates: Fates,
    pending: Vec<(NodeRef, TracedUse)>,
    visits: Visits,
    /// The uses that have left through each argument of [`CallSites`].
    left: Vec<UseSet>,
    /// The uses that each function, or a function that it calls, makes of its parameters.
    parameter_uses: HashMap<(Use, NodeRef), TracedUse>,
    /// The calls through which a use has entered each function.
    entries: FunctionTable<Vec<(Caller, TracedUse)>>,
    /// The indices of the parameters that a use has reached from each function's result.
    passed_through: FunctionTable<Vec<(Use, u32)>>,
    /// The values stored in each attribute, by its name.
    fields: HashMap<&'a str, Vec<NodeRef>>,
    /// The calls of constructors, by the keywords that they pass. The key `None` holds the calls
    /// that fill a record by position.
    constructions: HashMap<Option<&'a str>, Vec<CallId>>,
    followed_fields: HashSet<(Use, Name)>,
}

impl<'a> Search<'a> {
    /// A search that is about to follow the project's uses of these `kinds`.
    pub(super) fn new(
        files: Files<'a>,
        sites: &'a CallSites<'a>,
        calls: &'a CallGraph,
        kinds: &'a [Use],
    ) -> Self {
        let mut search = Self {
            files,
            sites,
            calls,
            kinds,
            fates: Fates::default(),
            pending: Vec::new(),
            visits: Visits::new(files),
            left: vec![UseSet::default(); sites.n_arguments()],
            parameter_uses: HashMap::default(),
            entries: FunctionTable::new(files),
            passed_through: FunctionTable::new(files),
            fields: HashMap::default(),
            constructions: HashMap::default(),
            followed_fields: HashSet::default(),
        };
        search.start();
        search
    }

    /// Follows the uses that are still pending, and gives all that was found.
    pub(super) fn finish(mut self, own_values: OwnValues<'_>) -> Fates {
        self.run(own_values);
        if self.kinds.contains(&Use::Write) {
            let overwrites = Overwrites {
                files: self.files,
                sites: self.sites,
                calls: self.calls,
                visits: &self.visits,
                fates: &mut self.fates,
            };
            overwrites.find();
        }
        self.fates
    }

    fn start(&mut self) {
        let sites = self.sites;
        let mut calls = sites.iter().peekable();
        for (file, summary) in self.files.iter() {
            for found in &summary.uses {
                if !self.kinds.contains(&found.kind) {
                    continue;
                }
                let site = FileLine::new(file, found.line);
                let traced = TracedUse {
                    kind: found.kind,
                    horizon: found.horizon,
                    direction: Direction::Outwards,
                    site,
                };
                self.pending
                    .push((NodeRef::new(file, found.tensor), traced));
            }
            for store in &summary.stores {
                if let Some(name) = &store.name {
                    self.fields
                        .entry(name)
                        .or_default()
                        .push(NodeRef::new(file, store.value));
                }
            }
            while let Some((id, at, call)) = calls.next_if(|(_, at, _)| at.file == file) {
                self.start_at_call(id, at, call);
            }
        }
    }

    fn start_at_call(&mut self, id: CallId, at: NodeRef, call: &Call) {
        let targets = self.calls.targets(id);
        if call.names_a_class() {
            for argument in self.sites.arguments(id) {
                let keyword = match argument.slot {
                    Slot::Keyword(keyword) => Some(self.sites.keyword(keyword)),
                    _ if targets.is_record => None,
                    _ => continue,
                };
                self.constructions.entry(keyword).or_default().push(id);
            }
        }
        let is_random = targets.layers.iter().any(|class| class.contains("Dropout"));
        let kinds = [
            (Use::Write, targets.is_in_place),
            (Use::View, is_random),
            (Use::ReorderedView, is_random),
        ];
        for (kind, is_made) in kinds {
            if !is_made || !self.kinds.contains(&kind) {
                continue;
            }
            let site = FileLine::new(at.file, call.line);
            let traced = TracedUse {
                kind,
                horizon: at.node,
                direction: Direction::Outwards,
                site,
            };
            self.leave_through(id, traced, |_| true);
            self.enter_neighbours(targets.caller(id), traced);
        }
    }

    pub(super) fn run(&mut self, own_values: OwnValues<'_>) {
        while let Some((at, traced)) = self.pending.pop() {
            if self.visits.is_new(at, traced) {
                self.visits.insert(at, traced);
                self.step(at, traced, own_values);
            }
        }
    }

    fn step(&mut self, at: NodeRef, mut traced: TracedUse, own_values: OwnValues<'_>) {
        let node = self.files.node(at);
        // The first parameter of a method is a receiver or a class.
        let may_be_parameter = matches!(
            node,
            Node::Parameter { .. } | Node::Receiver { .. } | Node::Class(_)
        );
        if may_be_parameter && traced.direction == Direction::Outwards {
            self.parameter_uses.insert((traced.kind, at), traced);
        }
        let sources = match (node, traced.kind) {
            (Node::Either(all) | Node::Container(all), _) => &all[..],
            (Node::View(input) | Node::Narrowed { value: input, .. }, _) => {
                std::slice::from_ref(input)
            }
            (Node::Reordered(input), kind) => {
                traced.kind = if kind == Use::View {
                    Use::ReorderedView
                } else {
                    kind
                };
                std::slice::from_ref(input)
            }
            (Node::Contiguous(input), Use::Write | Use::Rounding) => std::slice::from_ref(input),
            (Node::Elementwise(all), Use::View | Use::ReorderedView | Use::Rounding) => all,
            (Node::LaidOutLike(input), Use::View | Use::ReorderedView) => {
                std::slice::from_ref(input)
            }
            (Node::Gathered(all), Use::Rounding) => all,
            (Node::Attribute(owner, name), _) => {
                return self.follow_attribute(at, *owner, name, traced, own_values);
            }
            (Node::Call(_), _) => return self.follow_result(at, traced),
            (&Node::Parameter { function, position }, _) => {
                let function = FunctionRef::new(at.file, function);
                return match traced.direction {
                    Direction::Inwards => self.return_to_entries(function, position, traced.kind),
                    Direction::Outwards => self.follow_to_callers(function, position, traced),
                };
            }
            _ => &[],
        };
        for &node in sources {
            self.push(NodeRef::new(at.file, node), traced);
        }
    }

    fn push(&mut self, at: NodeRef, traced: TracedUse) {
        if self.visits.is_new(at, traced) {
            self.pending.push((at, traced));
        }
    }

    fn follow_attribute(
        &mut self,
        at: NodeRef,
        owner: NodeId,
        name: &Name,
        traced: TracedUse,
        own_values: OwnValues<'_>,
    ) {
        let later = TracedUse {
            horizon: NodeId::END,
            direction: Direction::Outwards,
            ..traced
        };
        let values = match *self.files.summary(at.file).node(owner) {
            Node::Receiver { class } => own_values.of(ClassRef::new(at.file, class), name),
            _ if self.followed_fields.insert((traced.kind, name.clone())) => {
                self.follow_constructions(name, later);
                self.fields.get(&**name).cloned().unwrap_or_default()
            }
            _ => Vec::new(),
        };
        self.fates
            .of_attributes
            .entry((traced.kind, name.clone()))
            .or_insert(traced.site);
        for value in values {
            self.push(value, later);
        }
    }

    /// Follows `traced` to the arguments of constructors that may have become the attribute `name`.
    fn follow_constructions(&mut self, name: &str, traced: TracedUse) {
        let mut calls = self
            .constructions
            .get(&Some(name))
            .cloned()
            .unwrap_or_default();
        let n_by_keyword = calls.len();
        if self.followed_fields.insert((traced.kind, Name::from(""))) {
            calls.extend(self.constructions.get(&None).into_iter().flatten());
        }
        let sites = self.sites;
        for (index, call) in calls.into_iter().enumerate() {
            self.leave_through(call, traced, |slot| match slot {
                Slot::Keyword(keyword) => sites.keyword(keyword) == name,
                _ => index >= n_by_keyword,
            });
        }
    }

    fn follow_result(&mut self, at: NodeRef, traced: TracedUse) {
        let Some(call) = self.sites.id(at) else {
            return;
        };
        let targets = self.calls.targets(call);
        let has_mixing_layer = targets
            .layers
            .iter()
            .any(|class| !passes(class, Use::Rounding));
        // Rounding is not followed into unknown code, or into a stack with a linear layer. The
        // rounded result of such a call is taken to be a whole model's prediction.
        if traced.kind == Use::Rounding && has_mixing_layer {
            return;
        }
        if targets.is_unknown && traced.kind != Use::Rounding {
            self.fates
                .of_unknown_results
                .push((traced.kind, traced.site));
        }
        if targets.is_in_place
            || targets.is_record
            || targets
                .layers
                .iter()
                .any(|class| is_transparent(class, traced.kind))
        {
            self.leave_through(call, traced, |_| true);
        }
        let caller = targets.caller(call);
        for &function in &targets.functions {
            self.enter(function, traced);
            self.entries[function].push((caller, traced));
            for position in 0..self.passed_through[function].len() {
                let (kind, parameter) = self.passed_through[function][position];
                self.pass_through(caller, function, parameter, kind, traced);
            }
        }
    }

    /// Follows `traced` to what `function` returns.
    fn enter(&mut self, function: FunctionRef, traced: TracedUse) {
        self.fates
            .of_results
            .entry((traced.kind, function))
            .or_insert(traced.site);
        let inside = TracedUse {
            horizon: NodeId::END,
            direction: Direction::Inwards,
            ..traced
        };
        self.push(self.files.returned(function), inside);
    }

    /// Follows `traced` to the results of all members, if the call may run an `nn.Sequential`. Any
    /// member of such a stack may be handed the result of any other member.
    fn enter_neighbours(&mut self, caller: Caller, traced: TracedUse) {
        if caller.runs_sequential {
            for &function in &self.calls.targets(caller.call).functions {
                self.enter(function, traced);
            }
        }
    }

    /// Follows a use that led from the result of `function` to its `parameter` back into the calls
    /// whose result was used.
    fn return_to_entries(&mut self, function: FunctionRef, parameter: u32, kind: Use) {
        self.passed_through[function].push((kind, parameter));
        for position in 0..self.entries[function].len() {
            let (caller, entered) = self.entries[function][position];
            self.pass_through(caller, function, parameter, kind, entered);
        }
    }

    /// Follows a use that `function` makes of its `parameter` into every call of the function.
    fn follow_to_callers(&mut self, function: FunctionRef, parameter: u32, traced: TracedUse) {
        for &caller in &self.calls.callers[function] {
            let in_caller = TracedUse {
                horizon: self.sites.site(caller.call).at.node,
                ..traced
            };
            self.leave_by_parameter(caller, function, parameter, in_caller);
            self.enter_neighbours(caller, traced);
        }
    }

    /// Follows `entered`, a use of the result of `caller`, back to the argument that fills
    /// `parameter`. The result comes from that parameter, and the use has reached the parameter as
    /// a use of `kind`.
    fn pass_through(
        &mut self,
        caller: Caller,
        function: FunctionRef,
        parameter: u32,
        kind: Use,
        entered: TracedUse,
    ) {
        if kind == entered.kind || (entered.kind, kind) == (Use::View, Use::ReorderedView) {
            self.leave_by_parameter(caller, function, parameter, TracedUse { kind, ..entered });
        }
    }

    fn leave_by_parameter(
        &mut self,
        caller: Caller,
        function: FunctionRef,
        parameter: u32,
        traced: TracedUse,
    ) {
        let signature = self.sites.signature(function);
        self.leave_through(caller.call, traced, |slot| {
            signature.may_fill(caller.slot(slot), parameter)
        });
    }

    /// Follows `traced` to the arguments of a call that `is_wanted` accepts.
    fn leave_through(&mut self, call: CallId, traced: TracedUse, is_wanted: impl Fn(Slot) -> bool) {
        let site = self.sites.site(call);
        for (position, argument) in self.sites.arguments(call).iter().enumerate() {
            if !is_wanted(argument.slot) {
                continue;
            }
            // Most uses leave through an argument many times, and the map is slow to search.
            let left = &mut self.left[site.arguments.start as usize + position];
            if !left.contains(traced) {
                left.insert(traced);
                let key = (traced.kind, site.at, position);
                self.fates.of_arguments.entry(key).or_insert(traced.site);
            }
            self.push(NodeRef::new(site.at.file, argument.node), traced);
        }
    }

    /// The uses that these functions are known to make of their parameters.
    pub(super) fn uses_by(&self, callbacks: &[Object]) -> Vec<TracedUse> {
        let uses = callbacks
            .iter()
            .flat_map(|callback| self.uses_of_parameters(callback));
        uses.collect()
    }

    /// Follows the `uses` that a hook makes to the results of the `callees` that it is hooked on.
    pub(super) fn follow_hook(&mut self, uses: &[TracedUse], callees: &[Object]) {
        for &traced in uses {
            for &callee in callees {
                self.enter_hooked(callee, traced);
            }
        }
    }

    fn uses_of_parameters(&self, callback: &Object) -> Vec<TracedUse> {
        let &Object::Function(function) = callback else {
            return Vec::new();
        };
        let parameters = self.files.function(function).parameters.iter();
        let nodes = parameters.map(|parameter| NodeRef::new(function.file, parameter.node));
        let kinds = [Use::Write, Use::View, Use::ReorderedView, Use::Rounding];
        nodes
            .flat_map(|node| kinds.map(|kind| self.parameter_uses.get(&(kind, node)).copied()))
            .flatten()
            .collect()
    }

    fn enter_hooked(&mut self, callee: Object, traced: TracedUse) {
        match callee {
            Object::Function(function) => self.enter(function, traced),
            Object::Foreign | Object::Unknown => self
                .fates
                .of_unknown_results
                .push((traced.kind, traced.site)),
            _ => {}
        }
    }
}
