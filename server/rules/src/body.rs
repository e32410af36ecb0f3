//! One function as a rule sees it: its dataflow, and what the profile saw of each value.

use foldhash::HashMap;
use hotfuse_attribution::{Cost, FileCosts, Freshness, FunctionCost, Place, Precision};
use hotfuse_profile::{Argument, Tensor};
use hotfuse_python::flow::{Flow, Form, Kinds, Op, ValueId};
use hotfuse_python::syntax::BinaryOperator;
use hotfuse_python::{FunctionId, Module};

use crate::check::Context;
use crate::platform::Platform;

pub(crate) struct Body<'a> {
    pub(crate) module: &'a Module,
    pub(crate) platform: Platform,
    pub(crate) flow: Flow,
    pub(crate) kinds: Kinds,
    costs: Option<&'a FileCosts>,
    users: HashMap<ValueId, Vec<ValueId>>,
}

impl<'a> Body<'a> {
    pub(crate) fn new(context: &Context<'a>, function: FunctionId) -> Self {
        let flow = Flow::new(context.module, function);
        let mut users: HashMap<_, Vec<_>> = HashMap::default();
        for id in flow.ids() {
            flow.op(id).operands().into_iter().for_each(|operand| users.entry(operand).or_default().push(id));
        }
        Self {
            module: context.module,
            platform: context.platform,
            kinds: Kinds::new(context.module, &flow),
            flow,
            costs: context.measurements.map(|measurements| measurements.costs),
            users,
        }
    }

    pub(crate) fn op(&self, id: ValueId) -> &Op {
        self.flow.op(id)
    }

    /// The values that take `id` as an operand.
    pub(crate) fn users(&self, id: ValueId) -> &[ValueId] {
        self.users.get(&id).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_number(&self, id: ValueId, number: f64) -> bool {
        self.flow.number(id) == Some(number)
    }

    /// `id`, then what it is a cast of, and so on.
    pub(crate) fn through_casts(&self, id: ValueId) -> Vec<ValueId> {
        let input = |id: &ValueId| if let Op::Cast(input, _) = self.op(*id) { Some(*input) } else { None };
        std::iter::successors(Some(id), input).collect()
    }

    pub(crate) fn uncast(&self, id: ValueId) -> ValueId {
        self.through_casts(id).pop().unwrap_or(id)
    }

    /// Both orders of the operands of a sum or a product.
    pub(crate) fn commuted(&self, id: ValueId, operator: BinaryOperator) -> Vec<(ValueId, ValueId)> {
        match *self.op(id) {
            Op::Binary(found, left, right) if found == operator => vec![(left, right), (right, left)],
            _ => Vec::new(),
        }
    }

    pub(crate) fn is_last_axis(&self, axis: ValueId) -> bool {
        match self.op(axis) {
            Op::Sequence(axes) => matches!(axes[..], [only] if self.is_last_axis(only)),
            _ => self.is_number(axis, -1.0),
        }
    }

    /// The tensors that the profile saw as `id`, where operators took it.
    pub(crate) fn seen_tensors(&self, id: ValueId) -> Vec<Tensor> {
        let tensor = |argument: &Argument| {
            if let Argument::Tensor(tensor) = argument { Some(tensor.clone()) } else { None }
        };
        self.seen(id).into_iter().filter_map(tensor).collect()
    }

    pub(crate) fn seen(&self, id: ValueId) -> Vec<&'a Argument> {
        let mut seen = Vec::new();
        for &user in self.users(id) {
            let inputs =
                self.place_of(user).into_iter().flat_map(|place| &place.sites).flat_map(|site| &site.inputs);
            seen.extend(
                inputs.filter_map(|(arguments, _)| arguments.get(self.position(id, user, arguments)?)),
            );
        }
        seen
    }

    /// Where `id` stands among the recorded `arguments` of its `user`.
    fn position(&self, id: ValueId, user: ValueId, arguments: &[Argument]) -> Option<usize> {
        let is_in_place_result =
            self.flow.value(id).form == Form::Implied && matches!(self.op(id), Op::Binary(..));
        match *self.op(user) {
            // The tensor comes first, whichever side it was written on.
            Op::Binary(_, left, right) if arguments.get(1).is_some_and(Argument::may_be_number) => {
                let is_tensor =
                    |side, other| self.kinds.of(side).is_tensor() || self.kinds.of(other).is_number();
                let tensor = [(left, right), (right, left)]
                    .into_iter()
                    .find(|&(side, other)| is_tensor(side, other))?
                    .0;
                Some(usize::from(id != tensor))
            }
            Op::Binary(_, left, _) => Some(usize::from(id != left)),
            Op::Cast(input, _) if input == id && !is_in_place_result => Some(0),
            Op::Torch(_, ref arguments) if arguments[0] == Some(id) => Some(0),
            _ => None,
        }
    }

    /// The figures of a function of this file, if it ran.
    pub(crate) fn function_cost(&self, function: FunctionId) -> Option<&'a FunctionCost> {
        let header = self.module.function(function).header;
        self.costs?.functions.iter().find(|cost| cost.header == header)
    }

    /// The cost of these values, and whether more of it may hide in figures for whole lines or the function.
    pub(crate) fn cost_of(&self, values: &[ValueId]) -> Option<(Cost, bool)> {
        let (costs, function) = (self.costs?, self.function_cost(self.flow.function)?);
        let places =
            || costs.places.iter().filter(|place| costs.function_of(place).header == function.header);
        let is_counted = |place: &&Place| {
            place.precision == Precision::Expression
                && (self.flow.value_at(place.range).is_some_and(|value| values.contains(&value))
                    || values.iter().any(|&value| self.flow.value(value).range == place.range))
        };
        let may_hide_some = |place: &Place| match place.precision {
            Precision::Expression => false,
            Precision::Line => {
                values.iter().any(|&value| self.flow.value(value).statement.touches(place.range))
            }
            Precision::Function => true,
        };
        let is_partial = function.freshness != Freshness::Current || places().any(may_hide_some);
        let counted: Vec<_> = places().filter(is_counted).map(|place| place.inclusive).collect();
        (!counted.is_empty()).then(|| (counted.into_iter().sum(), is_partial))
    }

    /// Any edit may have changed the dtypes that reach an expression, so only untouched functions testify.
    fn place_of(&self, id: ValueId) -> Option<&'a Place> {
        let is_current =
            |function| self.function_cost(function).is_some_and(|cost| cost.freshness == Freshness::Current);
        let (costs, value) = (self.costs?, self.flow.value(id));
        // In-place arithmetic is recorded where its result is.
        let value = match (&value.form, self.users(id)) {
            (Form::Implied, &[result]) if matches!(value.op, Op::Binary(..)) => self.flow.value(result),
            _ => value,
        };
        let has_run_here = match value.form {
            Form::Inlined(helper) => {
                is_current(helper) && costs.places.iter().any(|place| value.statement.contains(place.range))
            }
            _ => true,
        };
        let is_here = |place: &&Place| place.range == value.range && place.precision == Precision::Expression;
        costs.places.iter().find(is_here).filter(|_| has_run_here && is_current(self.flow.function))
    }
}
