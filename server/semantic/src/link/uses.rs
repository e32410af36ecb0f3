//! What becomes of tensors after they leave a function.
//!
//! Each use that a fused operator could disturb is followed backwards, through views, returns,
//! arguments and attributes, to every function that may have returned the used tensor.

use hotfuse_ops::is_spatial;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::call_graph::{CallGraph, Targets};
use super::object::Object;
use super::resolver::Resolver;
use super::{ClassRef, FileLine, Files, FunctionRef, NodeRef};
use crate::summary::{Call, Name, Node, NodeId, Slot};

/// A use of a tensor that may behave differently for the result of a fused operator than for the
/// result of the chain that the operator replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Use {
    /// The code changes the tensor in place.
    Write,
    /// The code relies on the strides: by `.view`, or by drawing random numbers in the order of
    /// memory.
    View,
    /// The code relies on the strides in a way that a contiguous tensor may not suit, such as
    /// `.view` on a transposition.
    ReorderedView,
    /// The code rounds, compares or sorts the values, so that their last bits matter.
    Rounding,
}

/// For each use that reaches a result, an argument or an attribute, a line that makes the use.
#[derive(Debug, Default)]
pub(crate) struct Fates {
    pub(crate) of_results: HashMap<(Use, FunctionRef), FileLine>,
    /// The uses of arguments, by the call and the argument's position as written.
    pub(crate) of_arguments: HashMap<(Use, NodeRef, usize), FileLine>,
    pub(crate) of_attributes: HashMap<(Use, Name), FileLine>,
    /// Uses of the result of a call that may run any function.
    pub(crate) of_unknown_results: Vec<(Use, FileLine)>,
    /// The parameters whose tensor is changed in place after the function has returned.
    pub(crate) overwritten_inputs: HashMap<NodeRef, FileLine>,
    /// Writes to a tensor that was passed to a call that may run any function.
    pub(crate) overwritten_unknown_inputs: Vec<FileLine>,
}

/// A use that is being followed backwards to the origin of its tensor.
#[derive(Clone, Copy)]
struct TracedUse {
    kind: Use,
    /// The use may come after any call before this node, in the function at hand.
    horizon: NodeId,
    direction: Direction,
    site: FileLine,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    /// The use is in this function or in a function that it calls, so the use concerns the
    /// arguments of every caller.
    Outwards,
    /// The use is in a caller, so it concerns the arguments of that caller alone.
    Inwards,
}

struct Search<'a, 'r> {
    files: Files<'a>,
    calls: &'a CallGraph,
    resolver: &'a mut Resolver<'r>,
    fates: Fates,
    pending: Vec<(NodeRef, TracedUse)>,
    visited: HashMap<(Use, Direction, NodeRef), TracedUse>,
    /// The calls through which a use has entered each function.
    entries: HashMap<FunctionRef, Vec<(NodeRef, TracedUse)>>,
    /// The parameters that a use has reached from each function's result.
    passed_through: HashMap<FunctionRef, Vec<(Use, NodeId)>>,
    /// The values stored in each attribute, by its name.
    fields: HashMap<&'a str, Vec<NodeRef>>,
    /// The calls of constructors, by the keywords that they pass. The key `None` holds the calls
    /// that fill a record by position.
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
            for (node, call) in summary
                .functions
                .iter()
                .flat_map(|function| summary.calls_in(function))
            {
                self.start_at_call(NodeRef::new(file, node), call);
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
            let site = FileLine::new(at.file, call.line);
            let traced = TracedUse {
                kind,
                horizon: at.node,
                direction: Direction::Outwards,
                site,
            };
            self.leave_through(at, traced, |_, _| true);
            self.enter_neighbours(targets, traced);
        }
    }

    fn run(&mut self) {
        while let Some((at, traced)) = self.pending.pop() {
            let key = (traced.kind, traced.direction, at);
            // A node is visited again only for a write that may come after more calls.
            let is_known = self
                .visited
                .get(&key)
                .is_some_and(|known| traced.kind != Use::Write || known.horizon >= traced.horizon);
            if !is_known && at.node != NodeId::PLAIN && at.node != NodeId::UNKNOWN {
                self.visited.insert(key, traced);
                self.step(at, traced);
            }
        }
    }

    fn step(&mut self, at: NodeRef, mut traced: TracedUse) {
        let sources = match (self.files.node(at), traced.kind) {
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
                return self.follow_attribute(at, *owner, name, traced);
            }
            (Node::Call(_), _) => return self.follow_result(at, traced),
            (
                &Node::Parameter {
                    function: index, ..
                },
                _,
            ) => {
                return self.follow_parameter(FunctionRef::new(at.file, index), at.node, traced);
            }
            _ => &[],
        };
        self.pending.extend(
            sources
                .iter()
                .map(|&node| (NodeRef::new(at.file, node), traced)),
        );
    }

    fn follow_attribute(&mut self, at: NodeRef, owner: NodeId, name: &Name, traced: TracedUse) {
        let later = TracedUse {
            horizon: NodeId::END,
            direction: Direction::Outwards,
            ..traced
        };
        let values = match *self.files.summary(at.file).node(owner) {
            Node::Receiver { class: index } => self
                .resolver
                .own_values(ClassRef::new(at.file, index), name),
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
        self.pending
            .extend(values.into_iter().map(|value| (value, later)));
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
        for (index, call) in calls.into_iter().enumerate() {
            self.leave_through(call, traced, |_, slot| match slot {
                Slot::Keyword(keyword) => **keyword == *name,
                _ => index >= n_by_keyword,
            });
        }
    }

    fn follow_result(&mut self, call: NodeRef, traced: TracedUse) {
        let Some(targets) = self.calls.targets.get(&call) else {
            return;
        };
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
                .any(|class| passes(class, traced.kind) && !is_wrapper(class))
        {
            self.leave_through(call, traced, |_, _| true);
        }
        for &function in &targets.functions {
            self.enter(function, traced);
            self.entries
                .entry(function)
                .or_default()
                .push((call, traced));
            for (kind, parameter) in self
                .passed_through
                .get(&function)
                .cloned()
                .unwrap_or_default()
            {
                self.pass_through(call, function, parameter, kind, traced);
            }
        }
    }

    /// Follows `traced` to what `function` returns.
    fn enter(&mut self, function: FunctionRef, traced: TracedUse) {
        self.fates
            .of_results
            .entry((traced.kind, function))
            .or_insert(traced.site);
        let returned = self.files.returned(function);
        self.pending.push((
            returned,
            TracedUse {
                horizon: NodeId::END,
                direction: Direction::Inwards,
                ..traced
            },
        ));
    }

    /// Follows `traced` to the results of all members, if the call may run an `nn.Sequential`. Any
    /// member of such a stack may be handed the result of any other member.
    fn enter_neighbours(&mut self, targets: &Targets, traced: TracedUse) {
        if targets.layers.iter().any(|class| &**class == "Sequential") {
            for &function in &targets.functions {
                self.enter(function, traced);
            }
        }
    }

    fn follow_parameter(&mut self, function: FunctionRef, parameter: NodeId, traced: TracedUse) {
        if traced.direction == Direction::Inwards {
            self.passed_through
                .entry(function)
                .or_default()
                .push((traced.kind, parameter));
            for (call, entered) in self.entries.get(&function).cloned().unwrap_or_default() {
                self.pass_through(call, function, parameter, traced.kind, entered);
            }
            return;
        }
        for &call in self.calls.callers.get(&function).into_iter().flatten() {
            let in_caller = TracedUse {
                horizon: call.node,
                ..traced
            };
            self.leave_by_parameter(call, function, parameter, in_caller);
            self.enter_neighbours(&self.calls.targets[&call], traced);
        }
    }

    /// Follows `entered`, a use of the result of `call`, back to the argument that fills
    /// `parameter`. The result comes from that parameter, and the use has reached the parameter as
    /// a use of `kind`.
    fn pass_through(
        &mut self,
        call: NodeRef,
        function: FunctionRef,
        parameter: NodeId,
        kind: Use,
        entered: TracedUse,
    ) {
        if kind == entered.kind || (entered.kind, kind) == (Use::View, Use::ReorderedView) {
            self.leave_by_parameter(call, function, parameter, TracedUse { kind, ..entered });
        }
    }

    fn leave_by_parameter(
        &mut self,
        call: NodeRef,
        function: FunctionRef,
        parameter: NodeId,
        traced: TracedUse,
    ) {
        let function = self.files.function(function);
        self.leave_through(call, traced, |targets, slot| {
            function
                .parameters_for(targets.slot(slot))
                .any(|filled| filled.node == parameter)
        });
    }

    /// Follows `traced` to the arguments of a call that `is_wanted` accepts.
    fn leave_through(
        &mut self,
        at: NodeRef,
        traced: TracedUse,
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
                    .entry((traced.kind, at, position))
                    .or_insert(traced.site);
                self.pending.push((NodeRef::new(at.file, *node), traced));
            }
        }
    }

    /// Follows the uses that hooks make. A hook is handed its module's inputs and result, so the
    /// hook's uses of its parameters concern that module.
    fn follow_hooks(&mut self) {
        for (file, summary) in self.files.iter() {
            for hook in &summary.hooks {
                let callbacks = self.resolver.objects(NodeRef::new(file, hook.callback));
                let uses: Vec<_> = callbacks
                    .iter()
                    .flat_map(|callback| self.uses_of_parameters(callback))
                    .collect();
                for owner in self.resolver.objects(NodeRef::new(file, hook.owner)).iter() {
                    for &traced in &uses {
                        self.enter_hooked(owner, traced);
                    }
                }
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

    fn enter_hooked(&mut self, owner: &Object, traced: TracedUse) {
        match *owner {
            Object::Instance(class) => {
                for method in &self.resolver.instance_calls(class) {
                    self.enter_hooked(method, traced);
                }
            }
            Object::Function(function) => self.enter(function, traced),
            Object::Foreign | Object::Unknown => self
                .fates
                .of_unknown_results
                .push((traced.kind, traced.site)),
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
                let at = NodeRef::new(caller.file, node);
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
                            let parameter = NodeRef::new(function.file, parameter.node);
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
    fn write_after(&self, call: NodeRef, tensor: NodeId) -> Option<FileLine> {
        let mut pending = vec![tensor];
        let mut seen = HashSet::default();
        while let Some(node) = pending.pop() {
            let at = NodeRef::new(call.file, node);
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
                // Any method may write to an attribute, at any time.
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

/// Whether this class of `torch.nn` only holds other modules.
fn is_wrapper(class: &str) -> bool {
    matches!(
        class,
        "DataParallel" | "DistributedDataParallel" | "ModuleDict" | "ModuleList" | "Sequential"
    )
}

/// Whether a use of the result of this class of `torch.nn` also concerns the layer's input.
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
