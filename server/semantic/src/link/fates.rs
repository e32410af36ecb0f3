//! What becomes of tensors after they leave a function.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::call_graph::CallGraph;
use super::call_sites::CallSites;
use super::resolver::Resolver;
use super::uses::Search;
use super::{FileLine, Files, FunctionRef, NodeRef, Object};
use crate::summary::Name;

/// A project with fewer arguments than this is searched on one thread. Such a project may be linked
/// at each keystroke, and must not wait for threads that are busy.
const MIN_ARGUMENTS_FOR_THREADS: usize = 50_000;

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

impl Fates {
    pub(super) fn new(
        files: Files<'_>,
        sites: &CallSites<'_>,
        calls: &CallGraph,
        resolver: &mut Resolver<'_>,
    ) -> Self {
        // A write never turns into a read, nor a read into a write, so the searches are independent.
        let mut writes = Search::new(files, sites, calls, &[Use::Write]);
        let mut reads = Search::new(
            files,
            sites,
            calls,
            &[Use::View, Use::ReorderedView, Use::Rounding],
        );
        let own_values = resolver.own_values();
        join(sites, || writes.run(own_values), || reads.run(own_values));
        follow_hooks(files, resolver, &mut writes, &mut reads);
        let own_values = resolver.own_values();
        let (writes, mut fates) = join(
            sites,
            || writes.finish(own_values),
            || reads.finish(own_values),
        );

        fates.of_results.extend(writes.of_results);
        fates.of_arguments.extend(writes.of_arguments);
        fates.of_attributes.extend(writes.of_attributes);
        fates.of_unknown_results.extend(writes.of_unknown_results);
        fates.overwritten_inputs = writes.overwritten_inputs;
        fates.overwritten_unknown_inputs = writes.overwritten_unknown_inputs;
        fates
    }
}

/// Does both jobs, side by side if the project is large.
fn join<T: Send>(
    sites: &CallSites<'_>,
    first: impl FnOnce() -> T + Send,
    second: impl FnOnce() -> T + Send,
) -> (T, T) {
    if sites.n_arguments() < MIN_ARGUMENTS_FOR_THREADS {
        (first(), second())
    } else {
        rayon::join(first, second)
    }
}

/// Follows the uses that hooks make. A hook is handed its module's inputs and result, so the hook's
/// uses of its parameters concern that module.
fn follow_hooks(
    files: Files<'_>,
    resolver: &mut Resolver<'_>,
    writes: &mut Search<'_>,
    reads: &mut Search<'_>,
) {
    for (file, summary) in files.iter() {
        for hook in &summary.hooks {
            let callbacks = resolver.objects(NodeRef::new(file, hook.callback));
            let owners = resolver.objects(NodeRef::new(file, hook.owner));
            let written = writes.uses_by(&callbacks);
            let read = reads.uses_by(&callbacks);
            if written.is_empty() && read.is_empty() {
                continue;
            }
            for owner in owners {
                let callees = match owner {
                    Object::Instance(class) => resolver.instance_calls(class),
                    _ => smallvec![owner],
                };
                writes.follow_hook(&written, &callees);
                reads.follow_hook(&read, &callees);
            }
        }
    }
}
