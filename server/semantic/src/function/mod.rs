//! What the source and the project show of one function's values. This module knows nothing of
//! rules or profiles.

mod aliases;
mod callees;
mod constants;
mod elements;
mod exits;
mod fate;
mod forks;
mod handling;
mod memo;
mod operations;
mod ranks;
mod statements;
mod tensors;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use hotfuse_ops::Element;
use hotfuse_syntax::{Function, FunctionId, Module};

pub use self::forks::Crossing;
pub use self::memo::Memo;
use crate::flow::{AssigningMethod, Definition, Flow, Form, Kinds, Op, ValueId};
use crate::{Answer, ProjectView};

/// One function's dataflow, and all that follows from it about each value.
///
/// Each fact is worked out when it is first asked for, and then kept.
pub struct FunctionFacts<'a> {
    pub module: &'a Module,
    pub project: &'a ProjectView<'a>,
    pub flow: &'a Flow,
    pub kinds: Arc<Kinds>,
    /// The method that these facts describe, if the method is analysed only to learn about an
    /// attribute that it assigns.
    assigning_method: Option<FunctionId>,
    observations: HashMap<ValueId, Observation>,
    /// The remembered answers, which are shared with the facts of the methods that assign
    /// attributes.
    memos: Rc<Memos>,
    certain_kinds: OnceCell<Kinds>,
    exits: OnceCell<exits::Exits>,
    later_uses: RefCell<HashMap<handling::Carrier, Answer>>,
}

/// What a recorded run showed of one value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    pub is_tensor: bool,
    pub rank: Option<usize>,
    pub element: Option<Element>,
}

/// Identifies a value of the function itself (`None`), or of a method that assigns an attribute.
type Key = (Option<FunctionId>, ValueId);

/// The remembered answers to each question. Each memo is explained at the function that reads the
/// memo.
#[derive(Default)]
struct Memos {
    constant: Memo<Key, Option<f64>>,
    rank: Memo<Key, Option<usize>>,
    element: Memo<Key, Option<Element>>,
    is_torch_tensor: Memo<Key, bool>,
    is_never_a_tensor: Memo<Key, bool>,
    has_torch_ancestor: Memo<Key, bool>,
    last_write: Memo<Key, Option<ValueId>>,
    last_contiguous: Memo<Key, Option<ValueId>>,
    stalest_view: Memo<Key, Option<Option<ValueId>>>,
    is_viewed_transposed: Memo<Key, bool>,
    escapes: Memo<Key, bool>,
    later_write: Memo<Key, Option<Answer>>,
    is_from_outside: Memo<Key, bool>,
    depends_on: Memo<(Key, ValueId), bool>,
}

impl<'a> FunctionFacts<'a> {
    pub fn new(module: &'a Module, project: &'a ProjectView<'a>, flow: &'a Flow) -> Self {
        let kinds = Arc::new(Kinds::new(module, flow));
        Self::from_parts(module, project, flow, kinds, Rc::default())
    }

    /// The facts of the same function, with `observations` assumed to be true. Conclusions from the
    /// observations hold only for runs like the observed run.
    pub fn assuming(&self, observations: HashMap<ValueId, Observation>) -> Self {
        Self {
            observations,
            ..Self::from_parts(
                self.module,
                self.project,
                self.flow,
                Arc::clone(&self.kinds),
                Rc::default(),
            )
        }
    }

    fn from_parts(
        module: &'a Module,
        project: &'a ProjectView<'a>,
        flow: &'a Flow,
        kinds: Arc<Kinds>,
        memos: Rc<Memos>,
    ) -> Self {
        Self {
            module,
            project,
            flow,
            kinds,
            assigning_method: None,
            observations: HashMap::default(),
            memos,
            certain_kinds: OnceCell::new(),
            exits: OnceCell::new(),
            later_uses: RefCell::default(),
        }
    }

    /// The method that assigns the attribute `id`, and the value that it assigns, if the whole
    /// project has just that one assignment.
    pub fn assignment(&self, id: ValueId) -> Option<(Self, ValueId)> {
        let Definition { flow, value } = self.definition(id)?;
        Some((self.look_into(flow.function)?, value))
    }

    fn look_into(&self, id: FunctionId) -> Option<Self> {
        let method = AssigningMethod::of(self.module, id)?;
        let kinds = method.kinds(self.module);
        let memos = Rc::clone(&self.memos);
        Some(Self {
            assigning_method: Some(id),
            ..Self::from_parts(self.module, self.project, &method.flow, kinds, memos)
        })
    }

    /// Answers a question about `id` from `memo`, which `rule` fills.
    fn recall<T: Clone + Default>(
        &self,
        memo: &Memo<Key, T>,
        id: ValueId,
        rule: impl Fn(&Self, ValueId) -> T,
    ) -> T {
        memo.get((self.assigning_method, id), |(method, id)| match method {
            Some(other) if method != self.assigning_method => self
                .look_into(other)
                .map(|facts| rule(&facts, id))
                .unwrap_or_default(),
            _ => rule(self, id),
        })
    }

    fn observation(&self, id: ValueId) -> Observation {
        self.observations.get(&id).copied().unwrap_or_default()
    }

    pub fn is_self(&self, id: ValueId) -> bool {
        self.flow.is_self(self.module, id)
    }

    /// The values that take `id` as an operand.
    pub fn users(&self, id: ValueId) -> &'a [ValueId] {
        self.flow.users(id)
    }

    /// Whether `id` is `source`, or is computed from it.
    pub fn depends_on(&self, id: ValueId, source: ValueId) -> bool {
        // A value's operands are all older than the value.
        if id <= source {
            return id == source;
        }
        let key = ((self.assigning_method, id), source);
        self.memos.depends_on.get(key, |((_, id), source)| {
            self.op(id)
                .operands()
                .iter()
                .any(|&operand| self.depends_on(operand, source))
        })
    }

    /// `id`, and all that it is computed from. This walks back through the whole function, so
    /// prefer [`Self::depends_on`] for a question about one value.
    pub fn ancestry(&self, id: ValueId) -> BTreeSet<ValueId> {
        let mut found = BTreeSet::new();
        let mut pending = vec![id];
        while let Some(next) = pending.pop() {
            if found.insert(next) {
                pending.extend(self.op(next).operands());
            }
        }
        found
    }

    /// What the attribute `id` is set to, if the whole project assigns it exactly once.
    pub fn definition(&self, id: ValueId) -> Option<Definition<'a>> {
        self.flow.definition(self.module, self.project, id)
    }

    /// The name of the class that this function is a method of.
    pub fn class_name(&self) -> Option<&'a str> {
        Some(&self.module.class(self.function().class?).name)
    }

    pub fn function(&self) -> &'a Function {
        self.module.function(self.flow.function)
    }

    pub fn op(&self, id: ValueId) -> &'a Op {
        self.flow.op(id)
    }

    /// The values whose source is in this function, and not in an inlined helper.
    pub fn own_values(&self) -> impl Iterator<Item = ValueId> {
        self.flow.ids().filter(|&id| self.is_own(id))
    }

    pub fn is_own(&self, id: ValueId) -> bool {
        matches!(
            self.flow.value(id).form,
            Form::Expression | Form::Statement(_)
        )
    }

    pub fn is_from_helper(&self, id: ValueId) -> bool {
        matches!(self.flow.value(id).form, Form::Inlined(_) | Form::Foreign)
    }

    /// The users of `id` that read its elements, which `x.shape` does not. For a method call, the
    /// consumer is the call and not the look-up of the method.
    pub fn consumers(&self, id: ValueId) -> Vec<ValueId> {
        let consumer = |&user: &ValueId| match self.op(user) {
            Op::Attribute(_, name) if !matches!(name.as_str(), "T" | "mT" | "data") => {
                self.users(user).iter().copied().find(|&call| {
                    self.flow
                        .method_call(call)
                        .is_some_and(|(receiver, _)| receiver == id)
                })
            }
            _ => Some(user),
        };
        self.users(id).iter().filter_map(consumer).collect()
    }

    /// The class of `torch.nn` that the attribute `id` is set to: `Linear` for `nn.Linear(..)`.
    pub fn layer_class(&self, id: ValueId) -> Option<&str> {
        self.definition(id)?
            .layer_class()
            .filter(|class| *class != "Parameter")
    }

    /// Whether `user` runs whenever its operand `id` has been computed.
    pub fn is_on_every_path(&self, user: ValueId, id: ValueId) -> bool {
        let user = self.flow.value(user);
        user.block == self.flow.value(id).block && !user.is_conditional
    }

    /// Whether `id` is an attribute of `self` that is not assigned exactly once.
    pub fn is_reassigned_elsewhere(&self, id: ValueId) -> bool {
        matches!(self.op(id), Op::Attribute(owner, _) if self.is_self(*owner))
            && self.definition(id).is_none()
    }
}
