//! Remembers what each node evaluates to, also where nodes depend on each other in a cycle.
//!
//! A node that is met again during its own evaluation is *assumed* to have some objects, at first
//! none. If it turns out to have more, all that was worked out since is forgotten, and the query runs
//! again with the larger assumption. No answer therefore rests on half a cycle.

use std::ops::Range;

use foldhash::HashMap;

use super::object::{Object, Objects, normalised};
use super::{ClassRef, Files, NodeRef, NodeTable};

/// After this many rounds, the nodes of a cycle that still grows count as unknown.
const MAX_ROUNDS: usize = 4;

type AttributeKey<'a> = (ClassRef, &'a str);

#[derive(Clone, Default)]
enum State {
    #[default]
    New,
    /// The node is being evaluated.
    Open,
    /// The node's objects lie at this range of [`Evaluations::objects`].
    Known(Range<u32>),
}

pub(super) struct Evaluations<'a> {
    states: NodeTable<State>,
    objects: Vec<Object>,
    attributes: HashMap<AttributeKey<'a>, Objects>,
    query: Query<'a>,
}

/// What the running query has assumed, and what may rest on that.
#[derive(Default)]
struct Query<'a> {
    assumed: HashMap<NodeRef, Objects>,
    provisional_nodes: Vec<NodeRef>,
    provisional_attributes: Vec<AttributeKey<'a>>,
    has_assumed_too_little: bool,
    n_rounds: usize,
}

impl<'a> Evaluations<'a> {
    pub(super) fn new(files: Files<'_>) -> Self {
        Self {
            states: NodeTable::new(files),
            objects: Vec::new(),
            attributes: HashMap::default(),
            query: Query::default(),
        }
    }

    pub(super) fn clear(&mut self) {
        self.states.reset();
        self.objects.clear();
        self.attributes.clear();
    }

    /// The objects of a node that is evaluated, or the assumed ones of a node that is being so.
    pub(super) fn get(&mut self, at: NodeRef) -> Option<&[Object]> {
        match &self.states[at] {
            State::New => None,
            State::Open => Some(self.query.assumed.entry(at).or_default()),
            State::Known(range) => Some(&self.objects[range.start as usize..range.end as usize]),
        }
    }

    pub(super) fn open(&mut self, at: NodeRef) {
        self.states[at] = State::Open;
    }

    pub(super) fn close(&mut self, at: NodeRef, objects: &[Object]) {
        let start = self.objects.len() as u32;
        self.objects.extend_from_slice(objects);
        self.states[at] = State::Known(start..self.objects.len() as u32);

        let query = &mut self.query;
        if query.assumed.is_empty() {
            return;
        }
        query.provisional_nodes.push(at);
        if let Some(assumed) = query.assumed.get_mut(&at)
            && !assumed.contains(&Object::Unknown)
            && objects.iter().any(|object| !assumed.contains(object))
        {
            *assumed = normalised(assumed.iter().chain(objects).copied().collect());
            query.has_assumed_too_little = true;
        }
    }

    pub(super) fn attribute(&self, key: AttributeKey<'a>) -> Option<&Objects> {
        self.attributes.get(&key)
    }

    pub(super) fn set_attribute(&mut self, key: AttributeKey<'a>, objects: Objects) {
        self.attributes.insert(key, objects);
        if !self.query.assumed.is_empty() {
            self.query.provisional_attributes.push(key);
        }
    }

    /// Ends a round of the outermost evaluation. Returns false if that has to run again.
    pub(super) fn settle(&mut self) -> bool {
        let query = &mut self.query;
        if !query.has_assumed_too_little {
            if !query.assumed.is_empty() {
                *query = Query::default();
            }
            return true;
        }
        for at in query.provisional_nodes.drain(..) {
            self.states[at] = State::New;
        }
        for key in query.provisional_attributes.drain(..) {
            self.attributes.remove(&key);
        }
        query.has_assumed_too_little = false;
        query.n_rounds += 1;
        if query.n_rounds >= MAX_ROUNDS {
            for assumed in query.assumed.values_mut() {
                assumed.push(Object::Unknown);
            }
        }
        false
    }
}
