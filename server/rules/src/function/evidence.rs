//! What the profile saw of each value.

use hotfuse_attribution::{Cost, Freshness, FunctionCost, Place, Precision};
use hotfuse_profile::{Argument, Tensor};
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::{FunctionId, TextRange};

use super::FunctionModel;

impl<'a> FunctionModel<'a> {
    /// The tensors that the profile saw as `id`, where operators took it.
    pub(crate) fn seen_tensors(&self, id: ValueId) -> Vec<Tensor> {
        self.seen(id).into_iter().filter_map(tensor).collect()
    }

    pub(crate) fn seen(&self, id: ValueId) -> Vec<&'a Argument> {
        let seen_by = |users: Vec<ValueId>| -> Vec<_> {
            let argument = |user| {
                self.seen_calls(user)
                    .into_iter()
                    .filter_map(move |arguments| arguments.get(self.position(id, user, arguments)?))
            };
            users.into_iter().flat_map(argument).collect()
        };
        // A helper's figures mix those of all its callers.
        let (in_helpers, own) = self
            .consumers(id)
            .into_iter()
            .partition(|&user| self.is_from_helper(user));
        Some(seen_by(own))
            .filter(|seen| !seen.is_empty())
            .unwrap_or_else(|| seen_by(in_helpers))
    }

    /// Whether the profile saw a tensor indexed with `id` as a mask.
    pub(crate) fn is_seen_as_mask(&self, id: ValueId) -> bool {
        let is_indexed_with = |user: &&ValueId| matches!(self.op(**user), Op::Index(_, indices) if indices[..] == [id]);
        let indexings = self
            .users(id)
            .iter()
            .filter(is_indexed_with)
            .filter_map(|&user| self.place_of(user));
        indexings
            .flat_map(|place| &place.sites)
            .any(|site| site.has_mask)
    }

    /// The first two arguments of each call of the operator `id`, where both are tensors.
    pub(crate) fn seen_pairs(&self, id: ValueId) -> Vec<(Tensor, Tensor)> {
        let pair =
            |arguments: &[Argument]| tensor(arguments.first()?).zip(tensor(arguments.get(1)?));
        self.seen_calls(id).into_iter().filter_map(pair).collect()
    }

    /// Whether every tensor that the profile saw as `id` passes, as far as [that counts](Self::by_profile).
    pub(crate) fn seen_to(&self, id: ValueId, passes: impl Fn(&Tensor) -> bool) -> Option<bool> {
        self.by_profile(self.seen_tensors(id).iter().map(passes).min())
    }

    /// The operators that ran for `id`, in whatever it called too.
    pub(crate) fn seen_operators(&self, id: ValueId) -> &'a [String] {
        self.place_of(id).map_or(&[], |place| &place.operators)
    }

    /// The kernels that ran for `id`.
    pub(crate) fn seen_kernels(&self, id: ValueId) -> Vec<&'a str> {
        let sites = self.place_of(id).into_iter().flat_map(|place| &place.sites);
        sites
            .flat_map(|site| &site.kernels)
            .map(|kernel| kernel.name.as_str())
            .collect()
    }

    /// The arguments of each kind of call that the profile saw of the operator `id`.
    pub(crate) fn seen_calls(&self, id: ValueId) -> Vec<&'a [Argument]> {
        let sites = self.place_of(id).into_iter().flat_map(|place| &place.sites);
        // `x[:, i]` runs a view for each index, on what the one before gave.
        let is_plain = !matches!(self.op(id), Op::Index(..)) || sites.clone().count() == 1;
        sites
            .filter(|_| is_plain)
            .flat_map(|site| &site.inputs)
            .map(|(arguments, _)| &arguments[..])
            .collect()
    }

    /// Where `id` stands among the recorded `arguments` of its `user`.
    fn position(&self, id: ValueId, user: ValueId, arguments: &[Argument]) -> Option<usize> {
        match *self.op(user) {
            // The tensor comes first, whichever side it was written on.
            Op::Binary(_, left, right) if arguments.get(1).is_some_and(Argument::may_be_number) => {
                let is_tensor = |side, other| {
                    self.kinds.of(side).is_tensor() || self.kinds.of(other).is_number()
                };
                let sides = [(left, right), (right, left)];
                let (tensor, _) = sides
                    .into_iter()
                    .find(|&(side, other)| is_tensor(side, other))?;
                Some(usize::from(id != tensor))
            }
            // `1 / x` is a reciprocal and a product.
            Op::Binary(_, left, _) if self.kinds.of(left).is_number() => (id != left).then_some(0),
            Op::Binary(_, left, _) => Some(usize::from(id != left)),
            Op::Cast(input, _) if input == id && !self.flow.is_in_place(user) => Some(0),
            Op::Negate(_) | Op::Invert(_) => Some(0),
            Op::Index(base, ref indices) if base == id && self.is_one_operator(indices) => Some(0),
            Op::Torch(operator, ref slots) => slots
                .iter()
                .position(|&slot| slot == Some(id))
                .filter(|&at| at == 0 || operator.is_recorded_in_order()),
            Op::Call {
                arguments: ref passed,
                ..
            } => match self.flow.callee_path(user) {
                Some(path) if path.starts_with("torch") => passed
                    .iter()
                    .take(2)
                    .position(|passed| *passed == (None, id)),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether indexing with these hands the whole tensor to a single operator.
    fn is_one_operator(&self, indices: &[ValueId]) -> bool {
        let is_idle = |&&index: &&ValueId| *self.op(index) == Op::Ellipsis || self.is_colon(index);
        indices.iter().filter(|index| !is_idle(index)).count() == 1
    }

    pub(crate) fn is_colon(&self, index: ValueId) -> bool {
        matches!(self.op(index), Op::Slice(bounds) if bounds.is_empty())
    }

    /// The figures of a function of this file, if it ran.
    pub(crate) fn function_cost(&self, function: FunctionId) -> Option<&'a FunctionCost> {
        let header = self.module.function(function).header;
        self.costs?
            .functions
            .iter()
            .find(|cost| cost.header == header)
    }

    /// How the function stands to the profile, if it is in it.
    pub(crate) fn freshness(&self) -> Option<Freshness> {
        self.function_cost(self.flow.function)
            .map(|cost| cost.freshness)
    }

    /// The places of this function that hold the cost of these values, or that lie `within` a range.
    pub(crate) fn places_of(
        &self,
        values: &[ValueId],
        within: Option<TextRange>,
    ) -> Vec<&'a Place> {
        let is_counted = |place: &&Place| {
            place.precision == Precision::Expression
                && (within.is_some_and(|within| within.contains(place.range))
                    || self
                        .flow
                        .value_at(place.range)
                        .is_some_and(|value| values.contains(&value))
                    || values
                        .iter()
                        .any(|&value| self.flow.value(value).range == place.range))
        };
        self.places().filter(is_counted).collect()
    }

    /// Whether more of these values' cost may hide in figures for whole lines, or for the function.
    pub(crate) fn may_hide_cost(&self, values: &[ValueId]) -> bool {
        let may_hide_some = |place: &Place| match place.precision {
            Precision::Expression => false,
            Precision::Line => values
                .iter()
                .any(|&value| self.flow.value(value).statement.touches(place.range)),
            Precision::Function => place.inclusive != Cost::default(),
        };
        self.freshness() != Some(Freshness::Current) || self.places().any(may_hide_some)
    }

    fn places(&self) -> impl Iterator<Item = &'a Place> {
        let header = self.function().header;
        self.costs.into_iter().flat_map(move |costs| {
            costs
                .places
                .iter()
                .filter(move |place| costs.function_of(place).header == header)
        })
    }

    fn place_of(&self, id: ValueId) -> Option<&'a Place> {
        let costs = self.costs?;
        let value = self.flow.value(id);
        // In-place arithmetic is recorded where its result is.
        let value = match self.users(id) {
            &[result] if self.computed(result) == id => self.flow.value(result),
            _ => value,
        };
        let has_run_here = match value.form {
            Form::Inlined(helper) => {
                self.function_cost(helper)
                    .is_some_and(|cost| cost.freshness == Freshness::Current)
                    && self
                        .places()
                        .any(|place| value.statement.contains(place.range))
            }
            Form::Foreign | Form::Implied => false,
            Form::Expression | Form::Statement(_) => true,
        };
        let is_here =
            |place: &&Place| place.range == value.range && place.precision == Precision::Expression;
        costs.places.iter().find(is_here).filter(|_| has_run_here)
    }
}

fn tensor(argument: &Argument) -> Option<Tensor> {
    match argument {
        Argument::Tensor(tensor) if !argument.may_be_number() => Some(tensor.clone()),
        _ => None,
    }
}
