//! What becomes of tensors after they leave a function.
//!
//! Each use that a fused operator could disturb is followed backwards, through views, returns, arguments and
//! attributes, to every function whose result it may be made on.

use hotfuse_ops::is_spatial;

use foldhash::{HashMap, HashSet};

use super::call_graph::{CallGraph, Targets};
use super::objects::{Object, Resolver};
use super::{ClassRef, Files, FunctionRef, NodeRef, Site};

use crate::summary::{Call, Name, Node, NodeId, Slot};

/// Something that code does with a tensor, and that can tell a fused operator's tensor from its chain's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Use {
    /// It changes the tensor in place.
    Write,
    /// It relies on the strides: by `.view`, or by drawing random numbers in the order of memory.
    View,
    /// It relies on them in a way that a contiguous tensor may not suit, such as `.view` on a transposition.
    ReorderedView,
    /// It rounds, compares or sorts the values, so that their last bits matter.
    Rounding,
}

#[derive(Debug, Default)]
pub(crate) struct Fates {
    pub(crate) of_results: HashMap<(Use, FunctionRef), Site>,
    /// By the call and the argument's position as written.
    pub(crate) of_arguments: HashMap<(Use, NodeRef, usize), Site>,
    pub(crate) of_attributes: HashMap<(Use, Name), Site>,
    /// Uses of the result of a call that may run any function.
    pub(crate) of_unknown_results: Vec<(Use, Site)>,
    /// The parameters whose tensor is changed in place after the function has returned.
    pub(crate) overwritten_inputs: HashMap<NodeRef, Site>,
    /// Writes to a tensor that was passed to a call that may run any function.
    pub(crate) overwritten_unknown_inputs: Vec<Site>,
}

/// A use, on its way back to where its tensor came from.
#[derive(Clone, Copy)]
struct Trail {
    kind: Use,
    /// The use may come after any call before this node, in the function at hand.
    horizon: NodeId,
    direction: Direction,
    site: Site,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    /// The use is in this function or in one that it calls, so it concerns the arguments of every caller.
    Outwards,
    /// The use is in a caller, so it concerns the arguments of that caller alone.
    Inwards,
}

struct Search<'a, 'r> {
    files: Files<'a>,
    calls: &'a CallGraph,
    resolver: &'a mut Resolver<'r>,
    fates: Fates,
    pending: Vec<(NodeRef, Trail)>,
    visited: HashMap<(Use, Direction, NodeRef), Trail>,
    /// The calls through which a trail has entered each function.
    entries: HashMap<FunctionRef, Vec<(NodeRef, Trail)>>,
    /// The parameters that a trail has reached from each function's result.
    passed_through: HashMap<FunctionRef, Vec<(Use, NodeId)>>,
    /// The values stored in each attribute, by its name.
    fields: HashMap<&'a str, Vec<NodeRef>>,
    /// The calls of constructors, by the keywords that they pass. `None` has the records that are filled by position.
    constructions: HashMap<Option<&'a str>, Vec<NodeRef>>,
    followed_fields: HashSet<(Use, Name)>,
}

impl Fates {
    pub(super) fn new(files: Files<'_>, calls: &CallGraph, resolver: &mut Resolver<'_>) -> Self {
        let mut search = Search {
            files,
            calls,
            resolver,
            fates: Self::default(),
            pending: Vec::new(),
            visited: HashMap::default(),
            entries: HashMap::default(),
            passed_through: HashMap::default(),
            fields: HashMap::default(),
            constructions: HashMap::default(),
            followed_fields: HashSet::default(),
        };
        search.start();
        search.run();
        search.follow_hooks();
        search.run();
        search.find_overwritten_inputs();
        search.fates
    }
}

impl<'a> Search<'a, '_> {
    fn start(&mut self) {
        for (file, summary) in self.files.iter() {
            for found in &summary.uses {
                let site = Site {
                    file,
                    line: found.line,
                };
                let trail = Trail {
                    kind: found.kind,
                    horizon: found.horizon,
                    direction: Direction::Outwards,
                    site,
                };
                self.pending.push((
                    NodeRef {
                        file,
                        node: found.tensor,
                    },
                    trail,
                ));
            }
            for store in &summary.stores {
                if let Some(name) = &store.name {
                    self.fields.entry(name).or_default().push(NodeRef {
                        file,
                        node: store.value,
                    });
                }
            }
            for (node, call) in summary
                .functions
                .iter()
                .flat_map(|function| summary.calls_in(function))
            {
                self.start_at_call(NodeRef { file, node }, call);
            }
        }
    }

    fn start_at_call(&mut self, at: NodeRef, call: &'a Call) {
        let targets = self.calls.targets.get(&at);
        for (slot, _) in call.arguments.iter().filter(|_| call.names_a_class()) {
            match slot {
                Slot::Keyword(name) => self.constructions.entry(Some(name)).or_default().push(at),
                _ if targets.is_some_and(|targets| targets.is_record) => {
                    self.constructions.entry(None).or_default().push(at)
                }
                _ => {}
            }
        }
        let Some(targets) = targets else { return };
        let is_random = targets.layers.iter().any(|class| class.contains("Dropout"));
        let kinds = [
            (Use::Write, targets.is_in_place),
            (Use::View, is_random),
            (Use::ReorderedView, is_random),
        ];
        for (kind, _) in kinds.into_iter().filter(|(_, is_made)| *is_made) {
            let site = Site {
                file: at.file,
                line: call.line,
            };
            let trail = Trail {
                kind,
                horizon: at.node,
                direction: Direction::Outwards,
                site,
            };
            self.leave_through(at, trail, |_, _| true);
            self.enter_neighbours(targets, trail);
        }
    }

    fn run(&mut self) {
        while let Some((at, trail)) = self.pending.pop() {
            let key = (trail.kind, trail.direction, at);
            // Only writes depend on their order.
            let is_known = self
                .visited
                .get(&key)
                .is_some_and(|known| trail.kind != Use::Write || known.horizon >= trail.horizon);
            if !is_known && at.node != NodeId::PLAIN && at.node != NodeId::UNKNOWN {
                self.visited.insert(key, trail);
                self.step(at, trail);
            }
        }
    }

    fn step(&mut self, at: NodeRef, mut trail: Trail) {
        let sources = match (self.files.node(at), trail.kind) {
            (Node::Either(all) | Node::Container(all), _) => &all[..],
            (Node::View(input) | Node::Narrowed { value: input, .. }, _) => {
                std::slice::from_ref(input)
            }
            (Node::Reordered(input), kind) => {
                trail.kind = if kind == Use::View {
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
                return self.follow_attribute(at, *owner, name, trail);
            }
            (Node::Call(_), _) => return self.follow_result(at, trail),
            (
                &Node::Parameter {
                    function: index, ..
                },
                _,
            ) => {
                return self.follow_parameter(
                    FunctionRef {
                        file: at.file,
                        index,
                    },
                    at.node,
                    trail,
                );
            }
            _ => &[],
        };
        self.pending.extend(sources.iter().map(|&node| {
            (
                NodeRef {
                    file: at.file,
                    node,
                },
                trail,
            )
        }));
    }

    fn follow_attribute(&mut self, at: NodeRef, owner: NodeId, name: &Name, trail: Trail) {
        let later = Trail {
            horizon: NodeId::END,
            direction: Direction::Outwards,
            ..trail
        };
        let values = match *self.files.summary(at.file).node(owner) {
            Node::Receiver { class: index } => self.resolver.own_values(
                ClassRef {
                    file: at.file,
                    index,
                },
                Some(name),
            ),
            _ if self.followed_fields.insert((trail.kind, name.clone())) => {
                self.follow_constructions(name, later);
                self.fields.get(&**name).cloned().unwrap_or_default()
            }
            _ => Vec::new(),
        };
        self.fates
            .of_attributes
            .entry((trail.kind, name.clone()))
            .or_insert(trail.site);
        self.pending
            .extend(values.into_iter().map(|value| (value, later)));
    }

    /// Follows `trail` to the arguments of constructors that may have become the attribute `name`.
    fn follow_constructions(&mut self, name: &str, trail: Trail) {
        let mut calls = self
            .constructions
            .get(&Some(name))
            .cloned()
            .unwrap_or_default();
        let n_by_keyword = calls.len();
        if self.followed_fields.insert((trail.kind, Name::from(""))) {
            calls.extend(self.constructions.get(&None).into_iter().flatten());
        }
        for (index, call) in calls.into_iter().enumerate() {
            self.leave_through(call, trail, |_, slot| match slot {
                Slot::Keyword(keyword) => **keyword == *name,
                _ => index >= n_by_keyword,
            });
        }
    }

    fn follow_result(&mut self, call: NodeRef, trail: Trail) {
        let Some(targets) = self.calls.targets.get(&call) else {
            return;
        };
        let has_mixing_layer = targets
            .layers
            .iter()
            .any(|class| !passes(class, Use::Rounding));
        // A rounded result of unknown code, or of a stack with a linear layer, is a whole model's prediction.
        if trail.kind == Use::Rounding && has_mixing_layer {
            return;
        }
        if targets.is_unknown && trail.kind != Use::Rounding {
            self.fates.of_unknown_results.push((trail.kind, trail.site));
        }
        if targets.is_in_place
            || targets.is_record
            || targets
                .layers
                .iter()
                .any(|class| passes(class, trail.kind) && !is_wrapper(class))
        {
            self.leave_through(call, trail, |_, _| true);
        }
        for &function in &targets.functions {
            self.enter(function, trail);
            self.entries
                .entry(function)
                .or_default()
                .push((call, trail));
            for (kind, parameter) in self
                .passed_through
                .get(&function)
                .cloned()
                .unwrap_or_default()
            {
                self.pass_through(call, function, parameter, kind, trail);
            }
        }
    }

    /// Follows `trail` to what `function` returns.
    fn enter(&mut self, function: FunctionRef, trail: Trail) {
        self.fates
            .of_results
            .entry((trail.kind, function))
            .or_insert(trail.site);
        let returned = NodeRef {
            file: function.file,
            node: self.files.function(function).returned,
        };
        self.pending.push((
            returned,
            Trail {
                horizon: NodeId::END,
                direction: Direction::Inwards,
                ..trail
            },
        ));
    }

    /// In an `nn.Sequential`, any member may be handed the result of any other.
    fn enter_neighbours(&mut self, targets: &Targets, trail: Trail) {
        if targets.layers.iter().any(|class| &**class == "Sequential") {
            targets
                .functions
                .iter()
                .for_each(|&function| self.enter(function, trail));
        }
    }

    fn follow_parameter(&mut self, function: FunctionRef, parameter: NodeId, trail: Trail) {
        if trail.direction == Direction::Inwards {
            self.passed_through
                .entry(function)
                .or_default()
                .push((trail.kind, parameter));
            for (call, entered) in self.entries.get(&function).cloned().unwrap_or_default() {
                self.pass_through(call, function, parameter, trail.kind, entered);
            }
            return;
        }
        for &call in self.calls.callers.get(&function).into_iter().flatten() {
            let in_caller = Trail {
                horizon: call.node,
                ..trail
            };
            self.leave_by_parameter(call, function, parameter, in_caller);
            self.enter_neighbours(&self.calls.targets[&call], trail);
        }
    }

    /// Continues `entered`, a use of the result of `call`, where that result comes from a parameter as a use of `kind`.
    fn pass_through(
        &mut self,
        call: NodeRef,
        function: FunctionRef,
        parameter: NodeId,
        kind: Use,
        entered: Trail,
    ) {
        if kind == entered.kind || (entered.kind, kind) == (Use::View, Use::ReorderedView) {
            self.leave_by_parameter(call, function, parameter, Trail { kind, ..entered });
        }
    }

    fn leave_by_parameter(
        &mut self,
        call: NodeRef,
        function: FunctionRef,
        parameter: NodeId,
        trail: Trail,
    ) {
        let function = self.files.function(function);
        self.leave_through(call, trail, |targets, slot| {
            function
                .parameters_for(targets.slot(slot))
                .any(|filled| filled.node == parameter)
        });
    }

    /// Follows `trail` to those arguments of a call that `is_wanted`.
    fn leave_through(
        &mut self,
        at: NodeRef,
        trail: Trail,
        is_wanted: impl Fn(&Targets, &Slot) -> bool,
    ) {
        let Node::Call(call) = self.files.node(at) else {
            return;
        };
        let no_targets = Targets::default();
        let targets = self.calls.targets.get(&at).unwrap_or(&no_targets);
        for (position, (slot, node)) in call.arguments.iter().enumerate() {
            if is_wanted(targets, slot) {
                self.fates
                    .of_arguments
                    .entry((trail.kind, at, position))
                    .or_insert(trail.site);
                self.pending.push((
                    NodeRef {
                        file: at.file,
                        node: *node,
                    },
                    trail,
                ));
            }
        }
    }

    /// A hook is handed its module's inputs and result, and what it does with either concerns that module.
    fn follow_hooks(&mut self) {
        for (file, summary) in self.files.iter() {
            for hook in &summary.hooks {
                let callbacks = self.resolver.objects(NodeRef {
                    file,
                    node: hook.callback,
                });
                let trails: Vec<_> = callbacks
                    .iter()
                    .flat_map(|callback| self.uses_of_parameters(callback))
                    .collect();
                for owner in self
                    .resolver
                    .objects(NodeRef {
                        file,
                        node: hook.owner,
                    })
                    .iter()
                {
                    trails
                        .iter()
                        .for_each(|&trail| self.enter_hooked(owner, trail));
                }
            }
        }
    }

    fn uses_of_parameters(&self, callback: &Object) -> Vec<Trail> {
        let &Object::Function(function) = callback else {
            return Vec::new();
        };
        let parameters = self.files.function(function).parameters.iter();
        let nodes = parameters.map(|parameter| NodeRef {
            file: function.file,
            node: parameter.node,
        });
        let kinds = [Use::Write, Use::View, Use::ReorderedView, Use::Rounding];
        nodes
            .flat_map(|node| {
                kinds.map(|kind| {
                    self.visited
                        .get(&(kind, Direction::Outwards, node))
                        .copied()
                })
            })
            .flatten()
            .collect()
    }

    fn enter_hooked(&mut self, owner: &Object, trail: Trail) {
        match *owner {
            Object::Instance(class) => self
                .resolver
                .instance_calls(class)
                .iter()
                .for_each(|method| self.enter_hooked(method, trail)),
            Object::Function(function) => self.enter(function, trail),
            Object::Foreign | Object::Unknown => {
                self.fates.of_unknown_results.push((trail.kind, trail.site))
            }
            _ => {}
        }
    }

    /// Follows written tensors forwards, into the calls that took them before the write.
    fn find_overwritten_inputs(&mut self) {
        let mut pending: Vec<_> = self
            .files
            .functions()
            .map(|(function, _)| function)
            .collect();
        while let Some(caller) = pending.pop() {
            for (node, call) in self
                .files
                .summary(caller.file)
                .calls_in(self.files.function(caller))
            {
                let at = NodeRef {
                    file: caller.file,
                    node,
                };
                let Some(targets) = self.calls.targets.get(&at) else {
                    continue;
                };
                if targets.functions.is_empty() && !targets.is_unknown {
                    continue;
                }
                for (slot, argument) in &call.arguments {
                    let Some(site) = self.write_after(at, *argument) else {
                        continue;
                    };
                    if targets.is_unknown {
                        self.fates.overwritten_unknown_inputs.push(site);
                    }
                    for &function in &targets.functions {
                        for parameter in self
                            .files
                            .function(function)
                            .parameters_for(targets.slot(slot))
                        {
                            let parameter = NodeRef {
                                file: function.file,
                                node: parameter.node,
                            };
                            if self
                                .fates
                                .overwritten_inputs
                                .insert(parameter, site)
                                .is_none()
                            {
                                pending.push(function);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Where the memory of `tensor` is written to after `call`.
    fn write_after(&self, call: NodeRef, tensor: NodeId) -> Option<Site> {
        let mut pending = vec![tensor];
        let mut seen = HashSet::default();
        while let Some(node) = pending.pop() {
            let at = NodeRef {
                file: call.file,
                node,
            };
            if !seen.insert(node) {
                continue;
            }
            let writes = [Direction::Outwards, Direction::Inwards]
                .map(|direction| self.visited.get(&(Use::Write, direction, at)));
            let later = writes
                .into_iter()
                .flatten()
                .find(|write| write.horizon > call.node);
            if let Some(site) =
                later
                    .map(|write| write.site)
                    .or(self.fates.overwritten_inputs.get(&at).copied())
            {
                return Some(site);
            }
            match self.files.node(at) {
                Node::Either(all) | Node::Container(all) => pending.extend(all),
                Node::View(input)
                | Node::Reordered(input)
                | Node::Contiguous(input)
                | Node::Narrowed { value: input, .. } => pending.push(*input),
                // Any method may write to it, at any time.
                Node::Attribute(_, name) => {
                    if let Some(&site) = self.fates.of_attributes.get(&(Use::Write, name.clone())) {
                        return Some(site);
                    }
                }
                Node::Call(inner) if self.may_return_its_input(at) => {
                    pending.extend(inner.arguments.iter().map(|(_, node)| *node))
                }
                _ => {}
            }
        }
        None
    }

    fn may_return_its_input(&self, call: NodeRef) -> bool {
        let is_transparent = |class: &Name| passes(class, Use::Write) && !is_wrapper(class);
        self.calls
            .targets
            .get(&call)
            .is_some_and(|targets| targets.layers.iter().any(is_transparent))
    }
}

/// Classes of `torch.nn` that only hold other modules.
fn is_wrapper(class: &str) -> bool {
    matches!(
        class,
        "DataParallel" | "DistributedDataParallel" | "ModuleDict" | "ModuleList" | "Sequential"
    )
}

/// Whether a use of the result of this class of `torch.nn` concerns its input too.
fn passes(class: &str, kind: Use) -> bool {
    let may_return_input = is_wrapper(class)
        || class.contains("Dropout")
        || matches!(class, "Flatten" | "Identity" | "Unflatten");
    let is_elementwise = matches!(
        class,
        "ELU"
            | "GELU"
            | "Hardsigmoid"
            | "Hardswish"
            | "LeakyReLU"
            | "Mish"
            | "ReLU"
            | "ReLU6"
            | "SiLU"
            | "Sigmoid"
            | "Softplus"
            | "Tanh"
    );
    let keeps_layout = is_spatial(class)
        || matches!(
            class,
            "GroupNorm" | "PReLU" | "PixelShuffle" | "SyncBatchNorm" | "Upsample"
        );
    may_return_input
        || is_elementwise && kind != Use::Write
        || keeps_layout && matches!(kind, Use::View | Use::ReorderedView)
}
