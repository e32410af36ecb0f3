//! Finds the assignments that nothing will read once a chain is replaced.

use std::collections::BTreeMap;

use foldhash::HashSet;
use hotfuse_semantic::flow::{Binding, Flow, Form, ValueId};
use hotfuse_syntax::TextRange;

use crate::effects::Effects;

#[derive(Default)]
pub(crate) struct Dead {
    /// The dead statements, with the latest first.
    pub(crate) statements: Vec<TextRange>,
    /// The bindings that the dead statements make, as indices into the flow's bindings.
    pub(crate) bindings: Vec<usize>,
}

/// Finds the statements that only the old code needs. `replaced` is the source that is overwritten,
/// and `needed` are the bindings that the new code reads.
pub(crate) fn dead_statements(
    flow: &Flow,
    root: ValueId,
    replaced: TextRange,
    needed: &[usize],
    effects: &Effects<'_>,
) -> Dead {
    let mut search = Search {
        flow,
        root,
        replaced,
        needed,
        dead: Dead::default(),
        pending: BTreeMap::new(),
    };
    search.add_statements_read_in(replaced);
    // A statement's bindings are read only by later statements. So the search goes backwards, and
    // decides on a statement after all the later statements.
    while let Some((statement, binding)) = search.pending.pop_last() {
        let bindings = bindings_in(flow, statement, binding);
        if bindings
            .iter()
            .all(|&binding| search.is_dead(binding, statement))
            && effects.is_removable(statement)
        {
            search.dead.statements.push(statement);
            search.dead.bindings.extend(bindings);
            search.add_statements_read_in(statement);
        }
    }
    search.dead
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
            let mut gone = self
                .dead
                .statements
                .iter()
                .chain([&self.replaced, &statement]);
            gone.any(|gone| gone.contains(range))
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
