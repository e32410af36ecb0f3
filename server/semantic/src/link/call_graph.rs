//! What each call may run.

use foldhash::{HashMap, HashSet};

use super::objects::{Object, Resolver, layer_class};
use super::{FileId, Files, FunctionRef, NodeRef};
use crate::summary::{Call, Name, Slot};

/// A function that is passed as an argument is found one round after the call that passes it.
const MAX_ROUNDS: usize = 4;

#[derive(Default)]
pub(super) struct CallGraph {
    pub(super) targets: HashMap<NodeRef, Targets>,
    pub(super) callers: HashMap<FunctionRef, Vec<NodeRef>>,
}

#[derive(Default)]
pub(super) struct Targets {
    pub(super) functions: Vec<FunctionRef>,
    /// Classes of `torch.nn`.
    pub(super) layers: Vec<Name>,
    /// One of those layers overwrites its input.
    pub(super) is_in_place: bool,
    /// A library calls the functions, with the arguments in an order of its own: `checkpoint(block, x)`.
    pub(super) is_indirect: bool,
    /// It makes a dataclass or a named tuple, which holds the arguments.
    pub(super) is_record: bool,
    /// It may run any function.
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

    fn add(&mut self, resolver: &mut Resolver<'_>, callee: &Object) {
        match *callee {
            Object::Function(function) => self.functions.push(function),
            Object::Class(class) => match resolver.constructor(class) {
                Some(constructor) => self.functions.push(constructor),
                None => self.is_record = true,
            },
            Object::Instance(class) => resolver
                .instance_calls(class)
                .iter()
                .for_each(|method| self.add(resolver, method)),
            Object::Layer {
                ref class,
                is_in_place,
            } => {
                self.layers.push(class.clone());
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
        for (at, function) in files.functions() {
            for (node, call) in files.summary(at.file).calls_in(function) {
                round.add_call(
                    files,
                    resolver,
                    NodeRef {
                        file: at.file,
                        node,
                    },
                    call,
                );
            }
        }
        let is_settled = round.graph.callers == graph.callers;
        resolver.set_callers(round.arguments, round.escaped);
        graph = round.graph;
        if is_settled {
            break;
        }
    }
    graph
}

#[derive(Default)]
struct Round {
    graph: CallGraph,
    arguments: HashMap<NodeRef, Vec<NodeRef>>,
    escaped: HashSet<FunctionRef>,
}

impl Round {
    fn add_call(
        &mut self,
        files: Files<'_>,
        resolver: &mut Resolver<'_>,
        at: NodeRef,
        call: &Call,
    ) {
        let callees = resolver.objects(NodeRef {
            file: at.file,
            node: call.callee,
        });
        let mut targets = Targets::default();
        callees
            .iter()
            .for_each(|callee| targets.add(resolver, callee));
        for &function in &targets.functions {
            for (slot, node) in &call.arguments {
                for parameter in files.function(function).parameters_for(slot) {
                    let parameter = NodeRef {
                        file: function.file,
                        node: parameter.node,
                    };
                    self.arguments.entry(parameter).or_default().push(NodeRef {
                        file: at.file,
                        node: *node,
                    });
                }
            }
        }
        if callees.iter().any(may_call_its_arguments) {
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
        resolver
            .callable_arguments(file, call)
            .iter()
            .for_each(|callback| callbacks.add(resolver, callback));
        self.escaped.extend(&callbacks.functions);
        if targets.functions.is_empty() && !callbacks.functions.is_empty() {
            targets.functions = callbacks.functions;
            targets.is_indirect = true;
        }
    }
}

fn may_call_its_arguments(callee: &Object) -> bool {
    match callee {
        Object::Library(path) => {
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
