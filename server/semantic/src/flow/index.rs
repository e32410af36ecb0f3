//! Looks up the users, bindings, reads and effects of a value without a scan of the function.
//!
//! Each index is built on first use, so the [`Builder`](super::build::Builder) must not use an
//! index while the flow is incomplete.

use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use hotfuse_syntax::TextRange;
use smallvec::SmallVec;

use super::copies::Copies;
use super::{Binding, Effect, EffectKind, Flow, Read, ValueId};

#[derive(Debug, Default)]
pub(super) struct Indexes {
    pub(super) copies: OnceLock<Copies>,
    users: OnceLock<Vec<SmallVec<[ValueId; 2]>>>,
    expressions: OnceLock<HashMap<ValueId, TextRange>>,
    variables: OnceLock<Variables>,
    effects: OnceLock<Effects>,
}

/// Each `usize` in this struct is an index into [`Flow::bindings`].
#[derive(Debug, Default)]
struct Variables {
    by_value: HashMap<ValueId, Vec<usize>>,
    by_name: HashMap<String, Vec<usize>>,
    merges_by_source: HashMap<usize, Vec<usize>>,
    reads_by_binding: HashMap<usize, Vec<Read>>,
    reads_in_source_order: Vec<Read>,
}

#[derive(Debug, Default)]
struct Effects {
    /// The first value evaluated after the last in-place change of each target.
    last_mutations: HashMap<ValueId, ValueId>,
    unseen_calls: HashSet<ValueId>,
    /// Indices into [`Flow::effects`], sorted by where each effect starts.
    in_source_order: Vec<usize>,
}

impl Flow {
    /// The values that take `id` as an operand, in evaluation order.
    pub fn users(&self, id: ValueId) -> &[ValueId] {
        let users = self.indexes.users.get_or_init(|| {
            let mut users = vec![SmallVec::new(); self.values.len()];
            for user in self.ids() {
                for operand in self.op(user).operands() {
                    users[operand.0].push(user);
                }
            }
            users
        });
        &users[id.0]
    }

    /// The first expression of this function that gives `id`. If `id` is the result of an inlined
    /// helper, the expression is the call of the helper.
    pub fn expression_of(&self, id: ValueId) -> Option<TextRange> {
        let expressions = self.indexes.expressions.get_or_init(|| {
            let order = |range: TextRange| (range.end, range.length());
            let mut expressions = HashMap::default();
            for (&range, &value) in &self.by_range {
                if self.value(value).statement.contains(range) {
                    let first = expressions.entry(value).or_insert(range);
                    if order(range) < order(*first) {
                        *first = range;
                    }
                }
            }
            expressions
        });
        expressions.get(&id).copied()
    }

    /// Whether any variable holds `id`.
    pub fn is_named(&self, id: ValueId) -> bool {
        self.variables().by_value.contains_key(&id)
    }

    /// The bindings that give `id` to a variable, in evaluation order, each with its index.
    pub fn bindings_of(&self, id: ValueId) -> impl DoubleEndedIterator<Item = (usize, &Binding)> {
        self.bindings_at(or_empty(self.variables().by_value.get(&id)))
    }

    /// The bindings of the variable `name`, in evaluation order, each with its index.
    pub fn bindings_named<'a>(
        &'a self,
        name: &str,
    ) -> impl DoubleEndedIterator<Item = (usize, &'a Binding)> + use<'a> {
        self.bindings_at(or_empty(self.variables().by_name.get(name)))
    }

    /// The bindings that list `binding` among their [`Binding::merges`], each with its index.
    pub fn merges_of(&self, binding: usize) -> impl DoubleEndedIterator<Item = (usize, &Binding)> {
        self.bindings_at(or_empty(self.variables().merges_by_source.get(&binding)))
    }

    /// The bindings that may be in force when `at` is evaluated, the latest first.
    pub fn bindings_before(&self, at: ValueId) -> impl Iterator<Item = (usize, &Binding)> {
        let blocks = self.blocks_around(at);
        let n_earlier = self
            .bindings
            .partition_point(|binding| binding.before <= at);
        let earlier = self.bindings[..n_earlier].iter().enumerate().rev();
        earlier.filter(move |(_, binding)| blocks.contains(&binding.block))
    }

    /// The first binding of `name` in [`Self::bindings_before`].
    pub fn binding_in_force(&self, name: &str, at: ValueId) -> Option<(usize, &Binding)> {
        let blocks = self.blocks_around(at);
        let named = or_empty(self.variables().by_name.get(name));
        let n_earlier = named.partition_point(|&index| self.bindings[index].before <= at);
        self.bindings_at(&named[..n_earlier])
            .rfind(|(_, binding)| blocks.contains(&binding.block))
    }

    /// The reads of a binding, in evaluation order.
    pub fn reads_of(&self, binding: usize) -> &[Read] {
        or_empty(self.variables().reads_by_binding.get(&binding))
    }

    /// The reads that lie in `range`, in source order.
    pub fn reads_within(&self, range: TextRange) -> impl Iterator<Item = &Read> {
        let reads = &self.variables().reads_in_source_order;
        let first = reads.partition_point(|read| read.range.start < range.start);
        reads[first..]
            .iter()
            .take_while(move |read| read.range.start <= range.end)
            .filter(move |read| range.contains(read.range))
    }

    /// The effects that happen after `first` is evaluated and before `last` is.
    pub fn effects_between(&self, first: ValueId, last: ValueId) -> &[Effect] {
        let start = self
            .effects
            .partition_point(|effect| effect.before <= first);
        let end = self.effects.partition_point(|effect| effect.before <= last);
        &self.effects[start..end.max(start)]
    }

    /// Every value from the function's first to `last`.
    pub fn ids_up_to(&self, last: ValueId) -> impl DoubleEndedIterator<Item = ValueId> + use<> {
        (0..=last.0).map(ValueId)
    }

    /// The effects that lie in `range`, in source order.
    pub fn effects_within(&self, range: TextRange) -> impl Iterator<Item = &Effect> {
        let order = &self.effect_index().in_source_order;
        let first = order.partition_point(|&index| self.effects[index].range.start < range.start);
        order[first..]
            .iter()
            .map(|&index| &self.effects[index])
            .take_while(move |effect| effect.range.start <= range.end)
            .filter(move |effect| range.contains(effect.range))
    }

    /// The effect that happened last before `id` was evaluated.
    pub fn effect_before(&self, id: ValueId) -> Option<&Effect> {
        self.effects[..self.value(id).n_effects_before].last()
    }

    /// The first value evaluated after the last in-place change of `target`.
    pub fn last_mutation(&self, target: ValueId) -> Option<ValueId> {
        self.effect_index().last_mutations.get(&target).copied()
    }

    /// Whether `id` is a call of code that the flow cannot see.
    pub fn is_unseen_call(&self, id: ValueId) -> bool {
        self.effect_index().unseen_calls.contains(&id)
    }

    fn bindings_at<'a>(
        &'a self,
        indices: &'a [usize],
    ) -> impl DoubleEndedIterator<Item = (usize, &'a Binding)> {
        indices.iter().map(|&index| (index, &self.bindings[index]))
    }

    fn variables(&self) -> &Variables {
        self.indexes.variables.get_or_init(|| Variables::new(self))
    }

    fn effect_index(&self) -> &Effects {
        self.indexes.effects.get_or_init(|| Effects::new(self))
    }
}

impl Variables {
    fn new(flow: &Flow) -> Self {
        let mut variables = Self::default();
        for (index, binding) in flow.bindings.iter().enumerate() {
            variables
                .by_value
                .entry(binding.value)
                .or_default()
                .push(index);
            variables
                .by_name
                .entry(binding.name.clone())
                .or_default()
                .push(index);
            for &source in &binding.merges {
                variables
                    .merges_by_source
                    .entry(source)
                    .or_default()
                    .push(index);
            }
        }
        for &read in &flow.reads {
            variables
                .reads_by_binding
                .entry(read.binding)
                .or_default()
                .push(read);
        }
        variables.reads_in_source_order = flow.reads.clone();
        variables
            .reads_in_source_order
            .sort_by_key(|read| read.range.start);
        variables
    }
}

impl Effects {
    fn new(flow: &Flow) -> Self {
        let mut effects = Self::default();
        effects.in_source_order.extend(0..flow.effects.len());
        effects
            .in_source_order
            .sort_by_key(|&index| flow.effects[index].range.start);
        for effect in &flow.effects {
            match effect.kind {
                EffectKind::Mutation { target, .. } => {
                    effects.last_mutations.insert(target, effect.before);
                }
                EffectKind::Call(call) => {
                    effects.unseen_calls.insert(call);
                }
                EffectKind::Random(_) | EffectKind::Opaque => {}
            }
        }
        effects
    }
}

fn or_empty<T>(items: Option<&Vec<T>>) -> &[T] {
    items.map_or(&[], Vec::as_slice)
}
