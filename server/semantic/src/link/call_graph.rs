//! What each call may run.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::object::{Object, Symbols, layer_class};
use super::resolver::{Callers, Resolver};
use super::{FileId, Files, FunctionRef, NodeRef};
use crate::summary::{Call, Name, Slot};

/// The limit on the passes over all calls. Several passes are needed, because a function that is
/// passed as an argument is found one round after the call that passes it.
const MAX_ROUNDS: usize = 4;

#[derive(Default)]
pub(super) struct CallGraph {
    pub(super) targets: HashMap<NodeRef, Targets>,
    pub(super) callers: HashMap<FunctionRef, Vec<NodeRef>>,
}

#[derive(Default)]
pub(super) struct Targets {
    pub(super) functions: SmallVec<[FunctionRef; 2]>,
    /// The classes of `torch.nn` whose instances may be called.
    pub(super) layers: SmallVec<[Name; 1]>,
    /// Whether any layer in `layers` overwrites its input.
    pub(super) is_in_place: bool,
    /// A library calls the functions, with the arguments in an order of its own:
    /// `checkpoint(block, x)`.
    pub(super) is_indirect: bool,
    /// The call makes a dataclass or a named tuple, which holds the arguments.
    pub(super) is_record: bool,
    /// The call may run any function.
    pub(super) is_unknown: bool,
}

impl Targets {
    /// How the function that runs receives an argument that was written in `slot`.
    pub(super) fn slot<'a>(&self, slot: &'a Slot) -> &'a Slot {
        if self.is_indirect {
            &Slot::Spread
        } else {
            slot
        }
    }

    fn add(&mut self, resolver: &mut Resolver<'_>, callee: Object) {
        match callee {
            Object::Function(function) => self.functions.push(function),
            Object::Class(class) => match resolver.hierarchy.constructor(class) {
                Some(constructor) => self.functions.push(constructor),
                None => self.is_record = true,
            },
            Object::Instance(class) => {
                for method in resolver.instance_calls(class) {
                    self.add(resolver, method);
                }
            }
            Object::Layer { class, is_in_place } => {
                self.layers.push(resolver.symbols.name(class).clone());
                self.is_in_place |= is_in_place;
            }
            Object::Unknown => self.is_unknown = true,
            _ => {}
        }
    }
}

pub(super) fn build(files: Files<'_>, resolver: &mut Resolver<'_>) -> CallGraph {
    let mut graph = CallGraph::default();
    for _ in 0..MAX_ROUNDS {
        let mut round = Round::default();
        round.graph.targets.reserve(graph.targets.len());
        for (at, function) in files.functions() {
            for (node, call) in files.summary(at.file).calls_in(function) {
                round.add_call(files, resolver, NodeRef::new(at.file, node), call);
            }
        }
        let is_settled = round.graph.callers == graph.callers;
        resolver.set_callers(round.callers);
        graph = round.graph;
        if is_settled {
            break;
        }
    }
    graph
}

/// One pass over all calls, which uses what the previous pass found out about parameters.
#[derive(Default)]
struct Round {
    graph: CallGraph,
    callers: Callers,
}

impl Round {
    fn add_call(
        &mut self,
        files: Files<'_>,
        resolver: &mut Resolver<'_>,
        at: NodeRef,
        call: &Call,
    ) {
        let callees = resolver.objects(NodeRef::new(at.file, call.callee));
        let mut targets = Targets::default();
        for &callee in &callees {
            targets.add(resolver, callee);
        }
        for &function in &targets.functions {
            for (slot, node) in &call.arguments {
                for parameter in files.function(function).parameters_for(slot) {
                    let parameter = NodeRef::new(function.file, parameter.node);
                    self.callers
                        .arguments
                        .entry(parameter)
                        .or_default()
                        .push(NodeRef::new(at.file, *node));
                }
            }
        }
        if callees
            .iter()
            .any(|&callee| may_call_its_arguments(callee, &resolver.symbols))
        {
            self.add_callbacks(resolver, at.file, call, &mut targets);
        }
        for &function in &targets.functions {
            self.graph.callers.entry(function).or_default().push(at);
        }
        // `namedtuple` makes a class that the model does not know.
        targets.is_record |= targets.is_unknown && call.names_a_class();
        if !targets.functions.is_empty()
            || !targets.layers.is_empty()
            || targets.is_unknown
            || targets.is_record
        {
            self.graph.targets.insert(at, targets);
        }
    }

    fn add_callbacks(
        &mut self,
        resolver: &mut Resolver<'_>,
        file: FileId,
        call: &Call,
        targets: &mut Targets,
    ) {
        let mut callbacks = Targets::default();
        for callback in resolver.callable_arguments(file, call) {
            callbacks.add(resolver, callback);
        }
        self.callers.escaped.extend(&callbacks.functions);
        if targets.functions.is_empty() && !callbacks.functions.is_empty() {
            targets.functions = callbacks.functions;
            targets.is_indirect = true;
        }
    }
}

fn may_call_its_arguments(callee: Object, symbols: &Symbols) -> bool {
    match callee {
        Object::Library(path) => {
            let path = symbols.name(path);
            layer_class(path).is_none()
                && !matches!(
                    &**path,
                    "builtins.staticmethod" | "builtins.classmethod" | "builtins.property"
                )
        }
        Object::Foreign | Object::Unknown => true,
        _ => false,
    }
}
