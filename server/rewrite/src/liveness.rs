//! Finds the assignments that nothing will read once a chain is replaced.

use std::collections::BTreeMap;

use foldhash::HashSet;
use hotfuse_semantic::flow::{Binding, Flow, Form, ValueId};
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::TextRange;

use crate::effects::Effects;
use crate::replacement::OldCode;

#[derive(Default)]
pub(crate) struct Dead {
    pub(crate) statements: Vec<TextRange>,
    /// The bindings that the dead statements make, as indices into the flow's bindings.
    pub(crate) bindings: Vec<usize>,
}

/// Finds the statements that only the `old` code needs. `needed` are the bindings that the new code
/// reads. Returns `None` if the old assignment of a second result cannot go.
pub(crate) fn dead_statements(
    facts: &FunctionFacts<'_>,
    old: &OldCode,
    needed: &[usize],
    effects: &Effects<'_>,
) -> Option<Dead> {
    let flow = facts.flow;
    let mut search = Search {
        flow,
        root: old.root,
        replaced: old.range,
        needed,
        dead: Dead::default(),
        pending: BTreeMap::new(),
    };
    search.add_statements_read_in(old.range);
    if let Some(second) = old.second_result {
        let statement = flow.bindings[second].statement?;
        let in_force = flow.binding_in_force(&flow.bindings[second].name, old.root)?;
        let can_go = in_force.0 == second
            && in_force.1.block == flow.value(old.root).block
            && bindings_in(flow, statement, second) == [second]
            && !needed.contains(&second)
            && effects.is_removable(statement);
        can_go.then(|| search.remove(statement, vec![second]))?;
    }
    // A statement's bindings are read only by later statements. So the search goes backwards, and
    // decides on a statement after all the later statements.
    while let Some((statement, binding)) = search.pending.pop_last() {
        let bindings = bindings_in(flow, statement, binding);
        if !search.dead.statements.contains(&statement)
            && bindings
                .iter()
                .all(|&binding| search.is_dead(binding, statement))
            && effects.is_removable(statement)
        {
            search.remove(statement, bindings);
        }
    }
    let mut second_reads = old
        .second_result
        .iter()
        .flat_map(|&second| flow.reads_of(second));
    second_reads
        .all(|read| read.range.start >= old.range.start || search.is_gone(read.range))
        .then_some(search.dead)
}

struct Search<'a> {
    flow: &'a Flow,
    root: ValueId,
    replaced: TextRange,
    needed: &'a [usize],
    dead: Dead,
    /// The statements that have lost a reader, each with one of its bindings.
    pending: BTreeMap<TextRange, usize>,
}

impl Search<'_> {
    fn remove(&mut self, statement: TextRange, bindings: Vec<usize>) {
        let flow = self.flow;
        let reads = bindings.iter().flat_map(|&binding| flow.reads_of(binding));
        let idle: Vec<_> = reads
            .filter_map(|read| self.idle_reader(read.range))
            .collect();
        self.dead.statements.push(statement);
        self.dead.bindings.extend(bindings);
        self.add_statements_read_in(statement);
        for (reader, bindings) in idle {
            if !self.dead.statements.contains(&reader) {
                self.remove(reader, bindings);
            }
        }
    }

    /// The assignment around `read` and its bindings, if only checks that the flow skips need it.
    fn idle_reader(&self, read: TextRange) -> Option<(TextRange, Vec<usize>)> {
        let flow = self.flow;
        if flow.route.skipped.is_empty() || read.end > self.replaced.start {
            return None;
        }
        let (index, binding) = flow
            .bindings_before(self.root)
            .find(|(_, binding)| binding.statement.is_some_and(|own| own.contains(read)))?;
        let statement = binding.statement?;
        let bindings = bindings_in(flow, statement, index);
        let is_unread = |&index: &usize| {
            flow.reads_of(index).is_empty()
                && flow.merges_of(index).next().is_none()
                && !flow.escaping.contains(&flow.bindings[index].name)
                && !self.needed.contains(&index)
        };
        let is_idle = binding.block == flow.value(self.root).block
            && bindings.iter().all(is_unread)
            && flow.effects_within(statement).next().is_none();
        is_idle.then_some((statement, bindings))
    }

    fn is_gone(&self, read: TextRange) -> bool {
        let mut gone = self.dead.statements.iter().chain([&self.replaced]);
        gone.any(|gone| gone.contains(read)) || self.is_decided_test(read)
    }

    /// Queues the assignments of the root's block that the source at `gone` reads.
    fn add_statements_read_in(&mut self, gone: TextRange) {
        let block = self.flow.value(self.root).block;
        for read in self.flow.reads_within(gone) {
            let binding = &self.flow.bindings[read.binding];
            if let Some(statement) = binding.statement
                && binding.block == block
                && binding.before <= self.root
                && statement.end <= gone.start
            {
                self.pending.insert(statement, read.binding);
            }
        }
    }

    /// Whether nothing will read `binding`, which `statement` makes: neither directly, nor after
    /// a place where paths merge.
    fn is_dead(&self, binding: usize, statement: TextRange) -> bool {
        let mut seen = HashSet::default();
        let mut pending = vec![binding];
        while let Some(next) = pending.pop() {
            if !self.dead.bindings.contains(&next) && self.is_read(next, statement) {
                return false;
            }
            for (index, merge) in self.flow.merges_of(next) {
                if !self.is_root_itself(merge) && seen.insert(index) {
                    pending.push(index);
                }
            }
        }
        true
    }

    /// Whether code that stays reads `binding`, not counting `statement`.
    fn is_read(&self, binding: usize, statement: TextRange) -> bool {
        let is_gone = |range| {
            statement.contains(range) || self.is_gone(range) || self.idle_reader(range).is_some()
        };
        self.needed.contains(&binding)
            || self
                .flow
                .escaping
                .contains(&self.flow.bindings[binding].name)
            || self
                .flow
                .reads_of(binding)
                .iter()
                .any(|read| !is_gone(read.range))
    }

    /// Whether `read` is in the test of an `if` that the flow's path decides. The fixed code makes
    /// that test before the chain, and leaves the `if` out.
    fn is_decided_test(&self, read: TextRange) -> bool {
        let block = self.flow.value(self.root).block;
        let mut decided = self.flow.route.decided.iter();
        read.end <= self.replaced.start
            && decided.any(|known| {
                known.block == block && known.tests.iter().any(|test| test.contains(read))
            })
    }

    /// Whether `merge` is made by an `if` statement that is the root, and so is replaced too.
    fn is_root_itself(&self, merge: &Binding) -> bool {
        let root = self.flow.value(self.root);
        merge.value == self.root
            && matches!(root.form, Form::Statement(_))
            && merge.statement == Some(root.range)
    }
}

/// All bindings that `statement` makes. They lie next to `known`, which is one of them.
fn bindings_in(flow: &Flow, statement: TextRange, known: usize) -> Vec<usize> {
    let owner = |index: usize| flow.bindings[index].statement;
    let may_be_inside = |&index: &usize| owner(index).is_none_or(|own| statement.contains(own));
    let earlier = (0..known).rev().take_while(may_be_inside);
    let later = (known..flow.bindings.len()).take_while(may_be_inside);
    earlier
        .chain(later)
        .filter(|&index| owner(index).is_some())
        .collect()
}
