//! What each call may run.

use std::rc::Rc;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::call_sites::{CallId, CallSites, Slot};
use super::object::{Object, Symbols, layer_class};
use super::resolver::Resolver;
use super::{FileId, Files, FunctionRef, FunctionTable, NodeRef};
use crate::summary::{Call, Name};

/// The limit on the passes over all calls. Several passes are needed, because a function that is
/// passed as an argument is found one round after the call that passes it.
const MAX_ROUNDS: usize = 4;

pub(super) struct CallGraph {
    /// What each call may run, by its [`CallId`].
    targets: Vec<Targets>,
    pub(super) callers: FunctionTable<Vec<Caller>>,
    /// The functions that code outside the model may call.
    pub(super) escaped: HashSet<FunctionRef>,
}

/// A call that may run some function, with what a search needs to know of the call's [`Targets`].
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) call: CallId,
    pub(super) is_indirect: bool,
    pub(super) runs_sequential: bool,
}

impl Caller {
    /// How the function that runs receives an argument that was written in `slot`.
    pub(super) fn slot(self, slot: Slot) -> Slot {
        if self.is_indirect { Slot::Spread } else { slot }
    }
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
    /// Describes `call`, whose targets these are.
    pub(super) fn caller(&self, call: CallId) -> Caller {
        Caller {
            call,
            is_indirect: self.is_indirect,
            runs_sequential: self.layers.iter().any(|class| &**class == "Sequential"),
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

pub(super) fn build(
    files: Files<'_>,
    sites: &CallSites<'_>,
    resolver: &mut Resolver<'_>,
) -> Rc<CallGraph> {
    let mut graph = Rc::new(CallGraph::empty(files));
    // Each round uses what the previous round found out about parameters.
    for _ in 0..MAX_ROUNDS {
        let mut next = CallGraph::empty(files);
        next.targets.reserve(graph.targets.len());
        for (id, at, call) in sites.iter() {
            next.add_call(resolver, id, at.file, call);
        }
        let is_settled = files
            .functions()
            .all(|(function, _)| next.calls_of(function).eq(graph.calls_of(function)));
        graph = Rc::new(next);
        resolver.set_calls(Rc::clone(&graph));
        if is_settled {
            break;
        }
    }
    graph
}

impl CallGraph {
    pub(super) fn empty(files: Files<'_>) -> Self {
        Self {
            targets: Vec::new(),
            callers: FunctionTable::new(files),
            escaped: HashSet::default(),
        }
    }

    pub(super) fn targets(&self, call: CallId) -> &Targets {
        &self.targets[call as usize]
    }

    fn calls_of(&self, function: FunctionRef) -> impl Iterator<Item = CallId> {
        self.callers[function].iter().map(|caller| caller.call)
    }

    fn add_call(&mut self, resolver: &mut Resolver<'_>, id: CallId, file: FileId, call: &Call) {
        let callees = resolver.objects(NodeRef::new(file, call.callee));
        let mut targets = Targets::default();
        for &callee in &callees {
            targets.add(resolver, callee);
        }
        if callees
            .iter()
            .any(|&callee| may_call_its_arguments(callee, &resolver.symbols))
        {
            self.add_callbacks(resolver, file, call, &mut targets);
        }
        let caller = targets.caller(id);
        for &function in &targets.functions {
            self.callers[function].push(caller);
        }
        // `namedtuple` makes a class that the model does not know.
        targets.is_record |= targets.is_unknown && call.names_a_class();
        self.targets.push(targets);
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
        self.escaped.extend(&callbacks.functions);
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
