//! What the profile saw of each value.

use std::collections::BTreeSet;

use foldhash::HashMap;
use hotfuse_attribution::{Cost, Freshness, FunctionCost, Place, Precision};
use hotfuse_profile::{Argument, Tensor};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::{FunctionId, TextRange};

use super::FunctionModel;

/// Finds the places of one function. Each `usize` in this struct is an index into the file's
/// places, which are in source order.
#[derive(Default)]
pub(super) struct PlaceIndex {
    /// The places of this function.
    own: Vec<usize>,
    /// The places of this function that are lines, or the function as a whole.
    coarse: Vec<usize>,
    /// The places of this function's expressions, by the value that each expression gives.
    by_value: HashMap<ValueId, Vec<usize>>,
}

impl<'a> FunctionModel<'a> {
    /// The tensors that the profile recorded where operators took `id` as an argument.
    pub(crate) fn seen_tensors(&self, id: ValueId) -> Vec<Tensor> {
        self.seen(id).into_iter().filter_map(tensor).collect()
    }

    /// The arguments that the profile recorded where operators took `id`.
    pub fn seen(&self, id: ValueId) -> Vec<&'a Argument> {
        if self.costs.is_none() {
            return Vec::new();
        }
        let (in_helpers, own): (Vec<_>, Vec<_>) = self
            .consumers(id)
            .into_iter()
            .partition(|&user| self.is_from_helper(user));
        let seen = self.seen_by(id, &own);
        // The arguments that were recorded in a helper come from all of the helper's callers, so
        // they are used only if this function's own operators recorded none.
        if seen.is_empty() {
            self.seen_by(id, &in_helpers)
        } else {
            seen
        }
    }

    fn seen_by(&self, id: ValueId, users: &[ValueId]) -> Vec<&'a Argument> {
        let mut seen = Vec::new();
        for &user in users {
            for arguments in self.seen_calls(user) {
                let position = self.position(id, user, arguments);
                seen.extend(position.and_then(|position| arguments.get(position)));
            }
        }
        seen
    }

    /// Whether the profile saw a tensor indexed with `id` as a mask.
    pub fn is_seen_as_mask(&self, id: ValueId) -> bool {
        let is_indexed_with = |&&user: &&ValueId| match self.op(user) {
            Op::Index(_, indices) => indices[..] == [id],
            _ => false,
        };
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

    /// Whether every tensor that the profile saw as `id` passes a test, as far as [the profile is
    /// trusted](Self::by_profile).
    pub(crate) fn seen_to(&self, id: ValueId, passes: impl Fn(&Tensor) -> bool) -> Truth {
        self.by_profile(Truth::of(&self.seen_tensors(id), passes))
    }

    /// The operators that ran for `id`, including those in the code that it called.
    pub fn seen_operators(&self, id: ValueId) -> &'a [String] {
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
    pub fn seen_calls(&self, id: ValueId) -> Vec<&'a [Argument]> {
        let sites = self.place_of(id).into_iter().flat_map(|place| &place.sites);
        // `x[:, i]` runs one view for each index, and each view takes the result of the one before.
        let is_plain = !matches!(self.op(id), Op::Index(..)) || sites.clone().count() == 1;
        sites
            .filter(|_| is_plain)
            .flat_map(|site| &site.inputs)
            .map(|(arguments, _)| &arguments[..])
            .collect()
    }

    /// The position of `id` among the recorded `arguments` of its `user`.
    fn position(&self, id: ValueId, user: ValueId, arguments: &[Argument]) -> Option<usize> {
        match *self.op(user) {
            // The profile records the tensor before the number, whichever side of the operator the
            // tensor was written on.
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

    /// Whether indexing with `indices` passes the whole tensor to a single operator.
    fn is_one_operator(&self, indices: &[ValueId]) -> bool {
        let is_idle = |&&index: &&ValueId| *self.op(index) == Op::Ellipsis || self.is_colon(index);
        indices.iter().filter(|index| !is_idle(index)).count() == 1
    }

    /// The figures of a function of this file, if it ran.
    pub(crate) fn function_cost(&self, function: FunctionId) -> Option<&'a FunctionCost> {
        let header = self.module.function(function).header;
        self.costs?
            .functions
            .iter()
            .find(|cost| cost.header == header)
    }

    /// Whether the function still is as it was when it was profiled. `None` if it did not run.
    pub fn freshness(&self) -> Option<Freshness> {
        self.function_cost(self.flow.function)
            .map(|cost| cost.freshness)
    }

    /// The places of this function that hold the cost of these values, or that lie `within` a
    /// range.
    pub(crate) fn places_of(
        &self,
        values: &[ValueId],
        within: Option<TextRange>,
    ) -> Vec<&'a Place> {
        let index = self.place_index();
        let mut found: BTreeSet<usize> = within
            .into_iter()
            .flat_map(|range| self.places_within(range))
            .collect();
        for &value in values {
            found.extend(index.by_value.get(&value).into_iter().flatten());
            let range = self.range(value);
            found.extend(
                self.places_within(range)
                    .filter(|&position| self.places()[position].range == range),
            );
        }
        let places = found.into_iter().map(|position| &self.places()[position]);
        places
            .filter(|place| place.precision == Precision::Expression)
            .collect()
    }

    /// The places of these expressions, in any function of the file.
    pub(crate) fn places_at(&self, ranges: &[TextRange]) -> Vec<&'a Place> {
        let places = if ranges.is_empty() {
            &[]
        } else {
            self.places()
        };
        places
            .iter()
            .filter(|place| {
                place.precision == Precision::Expression && ranges.contains(&place.range)
            })
            .collect()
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
        let coarse = &self.place_index().coarse;
        self.freshness() != Some(Freshness::Current)
            || coarse
                .iter()
                .any(|&position| may_hide_some(&self.places()[position]))
    }

    /// The places of the whole file.
    fn places(&self) -> &'a [Place] {
        self.costs.map_or(&[], |costs| &costs.places)
    }

    /// The positions of this function's places that lie in `range`.
    fn places_within(&self, range: TextRange) -> impl Iterator<Item = usize> {
        let places = self.places();
        let own = &self.place_index().own;
        let first = own.partition_point(|&position| places[position].range.start < range.start);
        own[first..]
            .iter()
            .copied()
            .take_while(move |&position| places[position].range.start <= range.end)
            .filter(move |&position| range.contains(places[position].range))
    }

    fn place_index(&self) -> &PlaceIndex {
        self.places.get_or_init(|| {
            let mut index = PlaceIndex::default();
            let Some(costs) = self.costs else {
                return index;
            };
            let header = self.function().header;
            for (position, place) in costs.places.iter().enumerate() {
                if costs.function_of(place).header != header {
                    continue;
                }
                index.own.push(position);
                if place.precision != Precision::Expression {
                    index.coarse.push(position);
                } else if let Some(value) = self.flow.value_at(place.range) {
                    index.by_value.entry(value).or_default().push(position);
                }
            }
            index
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
                    && self.places_within(value.statement).next().is_some()
            }
            Form::Foreign | Form::Implied => false,
            Form::Expression | Form::Statement(_) => true,
        };
        if !has_run_here {
            return None;
        }
        let first = costs
            .places
            .partition_point(|place| place.range.start < value.range.start);
        costs.places[first..]
            .iter()
            .take_while(|place| place.range.start == value.range.start)
            .find(|place| place.range == value.range && place.precision == Precision::Expression)
    }
}

fn tensor(argument: &Argument) -> Option<Tensor> {
    match argument {
        Argument::Tensor(tensor) if !argument.may_be_number() => Some(tensor.clone()),
        _ => None,
    }
}
