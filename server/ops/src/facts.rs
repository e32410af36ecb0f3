//! The columns of the table of operators.

use crate::formula::Formula;
use crate::{Arg, Element, TensorOperation};

/// How many dimensions an operator's result has. If the result is a tuple, the rule applies to each
/// item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankRule {
    /// The result has as many dimensions as the input.
    Same,
    OneMore,
    OneFewer,
    Fixed(usize),
    /// The result has one dimension for each of the sizes or axes in the second argument.
    OfSizes,
    /// The input is a list, and the result has as many dimensions as the list's first tensor.
    OfFirstItem,
    /// The result has one dimension if no axis is given.
    Flattened,
    /// The result has no dimensions if no axis is given. With an axis and `keepdim=True`, the
    /// result has as many dimensions as the input.
    Reduced,
    /// With `keepdim=True`, the result has as many dimensions as the input.
    SameWithKeepdim,
    /// The result has no dimensions, unless `reduction=` is given.
    Loss,
}

/// What sort of number an operator's result holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementRule {
    /// The result holds the same sort of number as the input.
    Same,
    Always(Element),
    /// The result holds floating numbers, unless `dtype=` is given.
    DefaultDType,
}

/// The arguments whose dtypes are promoted to give the dtype of a floating result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promotion {
    Input,
    /// The items of the input, which is a list.
    Items,
    /// The two arguments that follow the condition.
    Branches,
}

/// One row of the table of operators. Each field is explained at the method that sets the field.
pub(crate) struct Facts {
    pub(crate) name: &'static str,
    pub(crate) aliases: [Option<&'static str>; 2],
    pub(crate) numpy_alias: Option<&'static str>,
    pub(crate) aten_names: &'static [&'static str],
    pub(crate) parameters: &'static [Arg],
    pub(crate) operation: Option<TensorOperation>,
    pub(crate) activation_layer: Option<&'static str>,
    pub(crate) rank: Option<RankRule>,
    pub(crate) element: Option<ElementRule>,
    pub(crate) promotion: Promotion,
    pub(crate) inplace_position: Option<usize>,
    pub(crate) scalar: Option<fn(f64) -> f64>,
    pub(crate) formula: Option<fn() -> Formula>,
    pub(crate) is_variadic: bool,
    pub(crate) is_method: bool,
    pub(crate) is_query_method: bool,
    pub(crate) is_numpy_method: bool,
    pub(crate) is_torch_only: bool,
    pub(crate) returns_tuple: bool,
    pub(crate) is_widened_by_autocast: bool,
    pub(crate) takes_dtype: bool,
    pub(crate) is_random: bool,
    pub(crate) updates_arguments: bool,
    pub(crate) saves_input: bool,
    pub(crate) is_recorded_in_order: bool,
}

impl Facts {
    /// Starts a row of the table. `names` holds a single name, which is the operator's usual name.
    pub(crate) const fn new(
        names: &'static [&'static str; 1],
        parameters: &'static [Arg],
        operation: Option<TensorOperation>,
    ) -> Self {
        Self {
            name: names[0],
            aliases: [None; 2],
            numpy_alias: None,
            aten_names: names,
            parameters,
            operation,
            activation_layer: None,
            rank: None,
            element: None,
            promotion: Promotion::Input,
            inplace_position: None,
            scalar: None,
            formula: None,
            is_variadic: false,
            is_method: false,
            is_query_method: false,
            is_numpy_method: false,
            is_torch_only: false,
            returns_tuple: false,
            is_widened_by_autocast: false,
            takes_dtype: false,
            is_random: false,
            updates_arguments: false,
            saves_input: false,
            is_recorded_in_order: false,
        }
    }

    /// Another name of the operator. A row may have two.
    pub(crate) const fn alias(mut self, name: &'static str) -> Self {
        let free = if self.aliases[0].is_none() { 0 } else { 1 };
        assert!(
            self.aliases[free].is_none(),
            "a row has two aliases at most"
        );
        self.aliases[free] = Some(name);
        self
    }

    /// Another name of the operator, under which both tensors and NumPy's arrays have the method.
    pub(crate) const fn numpy_alias(mut self, name: &'static str) -> Self {
        self.numpy_alias = Some(name);
        self
    }

    /// The names that a profile may record, the usual one first. The default is the row's name.
    pub(crate) const fn aten(mut self, names: &'static [&'static str]) -> Self {
        self.aten_names = names;
        self
    }

    /// The class of `torch.nn` that calls the operator. Its constructor takes the parameters
    /// that follow the input.
    pub(crate) const fn activation_layer(mut self, class: &'static str) -> Self {
        self.activation_layer = Some(class);
        self
    }

    /// How many dimensions the result has.
    pub(crate) const fn rank(mut self, rule: RankRule) -> Self {
        self.rank = Some(rule);
        self
    }

    /// The result has the dtype of the input.
    pub(crate) const fn keeps_dtype(mut self) -> Self {
        self.element = Some(ElementRule::Same);
        self
    }

    /// The result holds this sort of number, whatever the input holds.
    pub(crate) const fn gives(mut self, element: Element) -> Self {
        self.element = Some(ElementRule::Always(element));
        self
    }

    /// The operator makes a tensor of torch's default dtype.
    pub(crate) const fn default_dtype(mut self) -> Self {
        self.element = Some(ElementRule::DefaultDType);
        self
    }

    /// The arguments that decide a floating result's dtype. The default is the input alone.
    pub(crate) const fn promotes(mut self, promotion: Promotion) -> Self {
        self.promotion = promotion;
        self
    }

    /// The position of the `inplace` parameter, for an operator without a signature.
    pub(crate) const fn inplace_at(mut self, position: usize) -> Self {
        self.inplace_position = Some(position);
        self
    }

    /// What the operator computes for one number, which lets the numeric probe evaluate it.
    pub(crate) const fn scalar(mut self, function: fn(f64) -> f64) -> Self {
        self.scalar = Some(function);
        self
    }

    /// The operator's value and its gradients, which let a generated kernel compute it.
    pub(crate) const fn formula(mut self, formula: fn() -> Formula) -> Self {
        self.formula = Some(formula);
        self
    }

    /// The last parameter takes all remaining arguments, as in `x.view(2, -1)`.
    pub(crate) const fn variadic(mut self) -> Self {
        self.is_variadic = true;
        self
    }

    /// A method of this name most likely belongs to a tensor, and returns one.
    pub(crate) const fn method(mut self) -> Self {
        self.is_method = true;
        self
    }

    /// The tensor method changes nothing, and returns something other than one tensor.
    pub(crate) const fn query_method(mut self) -> Self {
        self.is_query_method = true;
        self
    }

    /// NumPy's arrays or Python's own types have a method of this name too.
    pub(crate) const fn numpy_method(mut self) -> Self {
        self.is_numpy_method = true;
        self
    }

    /// No other library has a method of this name, so a call proves a tensor to be torch's.
    pub(crate) const fn torch_only(mut self) -> Self {
        self.is_torch_only = true;
        self
    }

    /// The result is a tuple of tensors.
    pub(crate) const fn returns_tuple(mut self) -> Self {
        self.returns_tuple = true;
        self
    }

    /// Autocast on an accelerator runs the operator in float32.
    pub(crate) const fn autocast_widens(mut self) -> Self {
        self.is_widened_by_autocast = true;
        self
    }

    /// A `dtype=` argument casts the input first.
    pub(crate) const fn takes_dtype(mut self) -> Self {
        self.takes_dtype = true;
        self
    }

    /// The operator draws random numbers.
    pub(crate) const fn random(mut self) -> Self {
        self.is_random = true;
        self
    }

    /// The operator may change a further argument in place, such as running statistics.
    pub(crate) const fn updates_arguments(mut self) -> Self {
        self.updates_arguments = true;
        self
    }

    /// The backward pass keeps the input, and fails if the input has been changed in place.
    pub(crate) const fn saves_input(mut self) -> Self {
        self.saves_input = true;
        self
    }

    /// A profile lists all arguments in the order of the signature, not only the input.
    pub(crate) const fn recorded_in_order(mut self) -> Self {
        self.is_recorded_in_order = true;
        self
    }
}
