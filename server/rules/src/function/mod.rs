//! One function as a rule sees it: its dataflow, what is known of each value, and the code around it.

mod evidence;
mod facts;
mod fate;
mod proofs;
mod ranks;
mod surroundings;

use std::cell::OnceCell;

use foldhash::HashMap;
use hotfuse_attribution::FileCosts;
pub(crate) use hotfuse_ops::Element;
use hotfuse_ops::{Arg, Operator, OperatorSet};
use hotfuse_semantic::ProjectView;
use hotfuse_semantic::flow::{Definition, Flow, Form, Kinds, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;
pub(crate) use hotfuse_syntax::lists;
use hotfuse_syntax::{Function, Module};

use crate::check::Context;
use crate::measure::Diagnosed;
use crate::patterns::activation::Activation;
use crate::platform::{Platform, Target};

pub(crate) struct FunctionModel<'a> {
    pub(crate) module: &'a Module,
    pub(crate) project: &'a ProjectView<'a>,
    pub(crate) platform: Platform,
    pub(crate) flow: &'a Flow,
    pub(crate) kinds: Kinds,
    costs: Option<&'a FileCosts>,
    /// `None` for a function that is only looked into.
    context: Option<&'a Context<'a>>,
    users: OnceCell<HashMap<ValueId, Vec<ValueId>>>,
    trust: Trust,
    /// Several rules build on them.
    pub(crate) activations: OnceCell<Vec<Activation>>,
}

/// What the profile may say of a value. It saw one mode of the code, so it proves nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    /// Only that something does not hold.
    Refutes,
    /// Also that it does. Whatever is found in this way is unsafe.
    Suggests,
}

impl<'a> FunctionModel<'a> {
    pub(crate) fn new(
        module: &'a Module,
        project: &'a ProjectView<'a>,
        flow: &'a Flow,
        platform: Platform,
        costs: Option<&'a FileCosts>,
    ) -> Self {
        let kinds = Kinds::new(module, flow);
        Self {
            module,
            project,
            platform,
            flow,
            kinds,
            costs,
            context: None,
            users: OnceCell::new(),
            trust: Trust::Refutes,
            activations: OnceCell::new(),
        }
    }

    pub(crate) fn in_context(self, context: &'a Context<'a>) -> Self {
        Self {
            context: Some(context),
            ..self
        }
    }

    /// Takes the ranks and dtypes in the profile for facts.
    pub(crate) fn trusting_the_profile(self) -> Self {
        Self {
            trust: Trust::Suggests,
            ..self
        }
    }

    /// What may be made of the profile's answer to whether something holds.
    pub(crate) fn by_profile(&self, holds: Option<bool>) -> Option<bool> {
        holds.filter(|&holds| !holds || self.trust == Trust::Suggests)
    }

    /// A fact that only the profile shows, if those count.
    pub(crate) fn suggested<T>(&self, ask: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.trust == Trust::Suggests {
            ask()
        } else {
            None
        }
    }

    pub(crate) fn diagnosed(&self) -> Option<Diagnosed<'a>> {
        self.context?.diagnosed
    }

    pub(crate) fn is_diagnosed(&self, rule: &str) -> bool {
        self.diagnosed().is_some_and(|diagnosed| {
            diagnosed
                .diagnoses
                .all
                .iter()
                .any(|diagnosis| diagnosis.rule == rule)
        })
    }

    /// Whether the settings let this rule run.
    pub(crate) fn runs(&self, rule: &str) -> bool {
        self.context
            .is_some_and(|context| context.rules.includes(rule))
    }

    /// Asks about the value that `__init__` gave to the attribute `id`.
    pub(crate) fn ask_definition<T>(
        &self,
        id: ValueId,
        ask: impl FnOnce(&FunctionModel<'_>, ValueId) -> Option<T>,
    ) -> Option<T> {
        let Definition { flow, value } = self.definition(id)?;
        ask(
            &FunctionModel::new(self.module, self.project, flow, self.platform, None),
            value,
        )
    }

    /// For `self.name`, where the whole project assigns it exactly once.
    pub(crate) fn definition(&self, id: ValueId) -> Option<Definition<'a>> {
        self.flow.definition(self.module, self.project, id)
    }

    pub(crate) fn is_self(&self, id: ValueId) -> bool {
        *self.op(id) == Op::Parameter(0) && self.function().has_self()
    }

    /// The class whose method this is.
    pub(crate) fn class_name(&self) -> Option<&'a str> {
        Some(&self.module.class(self.function().class?).name)
    }

    pub(crate) fn function(&self) -> &'a Function {
        self.module.function(self.flow.function)
    }

    pub(crate) fn is_for_ascend(&self) -> bool {
        self.platform.target == Target::Ascend
    }

    pub(crate) fn op(&self, id: ValueId) -> &'a Op {
        self.flow.op(id)
    }

    /// The values whose source is in this function, as against a helper.
    pub(crate) fn own_values(&self) -> impl Iterator<Item = ValueId> {
        self.flow.ids().filter(|&id| self.is_own(id))
    }

    pub(crate) fn is_own(&self, id: ValueId) -> bool {
        matches!(
            self.flow.value(id).form,
            Form::Expression | Form::Statement(_)
        )
    }

    pub(crate) fn is_from_helper(&self, id: ValueId) -> bool {
        matches!(self.flow.value(id).form, Form::Inlined(_) | Form::Foreign)
    }

    /// The values that take `id` as an operand.
    pub(crate) fn users(&self, id: ValueId) -> &[ValueId] {
        let all = || {
            let mut users: HashMap<_, Vec<_>> = HashMap::default();
            for id in self.flow.ids() {
                self.op(id)
                    .operands()
                    .into_iter()
                    .for_each(|operand| users.entry(operand).or_default().push(id));
            }
            users
        };
        self.users
            .get_or_init(all)
            .get(&id)
            .map_or(&[], Vec::as_slice)
    }

    /// Those of its users that read its elements: not `.shape`, or the looking up of a method.
    pub(crate) fn consumers(&self, id: ValueId) -> Vec<ValueId> {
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

    pub(crate) fn is_number(&self, id: ValueId, number: f64) -> bool {
        self.flow.number(id) == Some(number)
    }

    /// The first argument, if `id` is a call of one of these torch functions or methods.
    pub(crate) fn input_of(&self, id: ValueId, operators: impl OperatorSet) -> Option<ValueId> {
        match self.op(id) {
            Op::Torch(operator, arguments) if operators.has(*operator) => arguments[0],
            _ => None,
        }
    }

    pub(crate) fn argument(&self, id: ValueId, parameter: Arg) -> Option<ValueId> {
        self.flow.argument(id, parameter)
    }

    /// The value of a flag such as `keepdim`; `None` if it is no literal.
    pub(crate) fn flag(&self, id: ValueId, parameter: Arg, default: bool) -> Option<bool> {
        match self.argument(id, parameter).map(|flag| self.op(flag)) {
            None => Some(default),
            Some(Op::Bool(truth)) => Some(*truth),
            Some(_) => None,
        }
    }

    /// The name of the function or method that `id` is a call of.
    pub(crate) fn called_name(&self, id: ValueId) -> Option<&'a str> {
        match self.op(id) {
            Op::Torch(operator, _) => Some(operator.name()),
            Op::Call { callee, .. } => match self.op(*callee) {
                Op::Imported(name) | Op::Outer(name) | Op::Attribute(_, name) => {
                    name.rsplit('.').next()
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// The operator that `id` is a call of, judging by the called name alone.
    pub(crate) fn called_operator(&self, id: ValueId) -> Option<Operator> {
        match *self.op(id) {
            Op::Torch(operator, _) => Some(operator),
            _ => Operator::named(self.called_name(id)?),
        }
    }

    /// The tensor of `tensor.name(..)` or `torch.name(tensor, ..)`, for a function without a known signature.
    pub(crate) fn subject_of(&self, id: ValueId, operators: impl OperatorSet) -> Option<ValueId> {
        self.called_operator(id)
            .filter(|&called| operators.has(called))?;
        match self.flow.callee_path(id) {
            Some(path) => self
                .flow
                .passed(id, "input", Some(0))
                .filter(|_| path.starts_with("torch.")),
            None => self.flow.method_call(id).map(|(receiver, _)| receiver),
        }
    }

    pub(crate) fn items(&self, sequence: ValueId) -> Option<&'a [ValueId]> {
        if let Op::Sequence(items) = self.op(sequence) {
            Some(items)
        } else {
            None
        }
    }

    /// `id`, then what it is a cast of, and so on.
    pub(crate) fn through_casts(&self, id: ValueId) -> impl Iterator<Item = ValueId> + use<'a> {
        let flow = self.flow;
        std::iter::successors(Some(id), move |&id| match *flow.op(id) {
            Op::Cast(input, _) => Some(input),
            _ => None,
        })
    }

    pub(crate) fn uncast(&self, id: ValueId) -> ValueId {
        self.through_casts(id).last().unwrap_or(id)
    }

    /// The arithmetic behind `x += y`, or else `id` itself.
    pub(crate) fn computed(&self, id: ValueId) -> ValueId {
        match *self.op(id) {
            Op::Cast(input, _) if self.flow.is_in_place(id) => input,
            _ => id,
        }
    }

    /// Both orders of the operands of a sum or a product.
    pub(crate) fn commuted(
        &self,
        id: ValueId,
        operator: BinaryOperator,
    ) -> Vec<(ValueId, ValueId)> {
        match *self.op(id) {
            Op::Binary(found, left, right) if found == operator => {
                vec![(left, right), (right, left)]
            }
            _ => Vec::new(),
        }
    }

    /// The operands of `@`, `matmul`, `mm` or `bmm`.
    pub(crate) fn matrix_product(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        match self.op(id) {
            Op::Binary(BinaryOperator::MatMul, left, right) => Some((*left, *right)),
            Op::Torch(Operator::Mm | Operator::Bmm, arguments) => arguments[0].zip(arguments[1]),
            _ => None,
        }
    }

    /// The tensor and the axis of `tensor.shape[axis]`.
    pub(crate) fn size_query(&self, id: ValueId) -> Option<(ValueId, ValueId)> {
        let Op::Index(shape, indices) = self.op(id) else {
            return None;
        };
        match (self.op(*shape), &indices[..]) {
            (Op::Attribute(tensor, name), &[axis]) if name == "shape" => Some((*tensor, axis)),
            _ => None,
        }
    }
}
