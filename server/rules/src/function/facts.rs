//! What a value is: a constant, a Python number, a tensor of torch's, a mask.

use hotfuse_ops::{Arg, DType, Element, ElementRule, Operator};
use hotfuse_profile::{Argument, Tensor};
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use super::{FunctionModel, lists};

/// How far a question is followed through operands. Each step may branch in two.
pub(super) const MAX_DEPTH: u32 = 8;

impl FunctionModel<'_> {
    /// Also through attributes that `__init__` sets, and through `torch.tensor(number)`.
    pub(crate) fn constant(&self, id: ValueId) -> Option<f64> {
        self.constant_within(id, MAX_DEPTH)
    }

    fn constant_within(&self, id: ValueId, depth: u32) -> Option<f64> {
        let constant = |id| self.constant_within(id, depth.checked_sub(1)?);
        match *self.op(id) {
            _ if self
                .flow
                .value(id)
                .globals
                .iter()
                .any(|name| self.project.replaces(name).is_yes()) =>
            {
                None
            }
            Op::Int(number) | Op::Float(number) => Some(number),
            Op::Negate(operand) => Some(-constant(operand)?),
            Op::Binary(operator, left, right) => operator.apply(constant(left)?, constant(right)?),
            Op::Attribute(..) if self.kinds.of(id).is_number() => self
                .ask_definition(id, |init, value| {
                    init.constant_within(value, depth.checked_sub(1)?)
                }),
            Op::Call { .. } => match self.flow.callee_path(id)? {
                "math.sqrt" => Some(constant(self.flow.passed(id, "", Some(0))?)?.sqrt()),
                "torch.tensor" if self.flow.passed(id, "requires_grad", None).is_none() => {
                    constant(self.flow.passed(id, "data", Some(0))?)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// How the source or the profile suggests to read it; `None` if neither does. A type hint is no [proof](Self::is_never_a_tensor).
    pub(crate) fn is_python_number(&self, id: ValueId) -> Option<bool> {
        match self.kinds.of(id) {
            Kind::Unknown => self
                .seen(id)
                .into_iter()
                .map(Argument::may_be_number)
                .min()
                .or_else(|| self.is_size_arithmetic(id).then_some(true)),
            kind if kind.is_number() => {
                // torch wraps a Python integer in an int64 tensor without dimensions.
                let is_wrapped = |tensor: &Tensor| {
                    tensor.shape.is_empty() && tensor.dtype.element() != Some(Element::Float)
                };
                Some(self.flow.number(id).is_some() || self.seen_tensors(id).iter().all(is_wrapped))
            }
            _ => Some(false),
        }
    }

    /// `head_dim ** -0.5`, worked out in `__init__` from its arguments.
    fn is_size_arithmetic(&self, id: ValueId) -> bool {
        let is_derived = |init: &FunctionModel<'_>, value| {
            let options = if let Op::Merge(options) = init.op(value) {
                options.clone()
            } else {
                vec![value]
            };
            let is_torch = |&step: &ValueId| {
                init.flow.value(step).is_torch
                    || init
                        .flow
                        .callee_path(step)
                        .is_some_and(|path| path.starts_with("torch"))
            };
            Some(
                options
                    .into_iter()
                    .any(|option| matches!(init.op(option), Op::Binary(..)))
                    && !init.ancestry(value).iter().any(is_torch),
            )
        };
        self.ask_definition(id, is_derived).unwrap_or(false)
    }

    /// Whether it is certain to be a tensor of torch's. NumPy's arithmetic looks the same.
    pub(crate) fn is_torch_tensor(&self, id: ValueId) -> bool {
        self.is_torch_within(id, MAX_DEPTH / 2)
    }

    fn is_torch_within(&self, id: ValueId, depth: u32) -> bool {
        let is_torch = |id| depth > 0 && self.is_torch_within(id, depth - 1);
        let kind = self.kinds.of(id);
        if !kind.is_tensor() && *kind != Kind::Unknown {
            return false;
        }
        let is_made_by_torch = match self.op(id) {
            _ if self.flow.value(id).is_torch => kind.is_tensor(),
            Op::Parameter(position) => {
                let annotation = self.function().parameters[*position]
                    .annotation
                    .map_or("", |range| &self.module.text()[range]);
                let is_module_input = self.function().name == "forward"
                    && *position > 0
                    && (*position == 1 || kind.is_tensor());
                self.module.imports_package("torch")
                    && (annotation.contains("Tensor") && kind.is_tensor()
                        || annotation.is_empty() && is_module_input)
            }
            Op::Attribute(base, name) if lists("T mT data", name) => is_torch(*base),
            Op::Attribute(layer, name)
                if lists("weight bias", name) && self.layer_class(*layer).is_some() =>
            {
                true
            }
            Op::Attribute(..) => {
                self.ask_definition(id, |init, value| {
                    Some(depth > 0 && init.is_torch_within(value, depth - 1))
                }) == Some(true)
            }
            Op::Binary(_, left, right) | Op::Compare(_, left, right) => {
                is_torch(*left) || is_torch(*right)
            }
            Op::Index(base, _) => is_torch(
                self.input_of(
                    *base,
                    [
                        Operator::Chunk,
                        Operator::Split,
                        Operator::Unbind,
                        Operator::Topk,
                    ],
                )
                .unwrap_or(*base),
            ),
            Op::Negate(input) | Op::Invert(input) | Op::Cast(input, _) => is_torch(*input),
            Op::Torch(_, arguments) => arguments[0].is_some_and(is_torch),
            Op::Select {
                then, otherwise, ..
            } => is_torch(*then) && is_torch(*otherwise),
            Op::Call { callee, .. } => match self.op(*callee) {
                Op::Imported(path) => kind.is_tensor() && path.starts_with("torch"),
                Op::Attribute(receiver, name) => {
                    let is_torchs_own = Operator::named(name).is_some_and(Operator::is_torch_only);
                    kind.is_tensor()
                        && (is_torchs_own
                            || self.layer_class(*callee).is_some()
                            || is_torch(*receiver))
                }
                _ => false,
            },
            _ => false,
        };
        let is_given_to_torch = |&user: &ValueId| {
            self.flow.value(user).is_torch && self.op(user).operands().first() == Some(&id)
        };
        is_made_by_torch
            || self.users(id).iter().any(is_given_to_torch)
            || self.seen_to(id, |_| true) == Some(true)
    }

    /// Whether any step of a chain is certain to be torch's.
    pub(crate) fn is_torch_chain(&self, chain: &[ValueId]) -> bool {
        chain.iter().any(|&id| self.flow.value(id).is_torch)
            || chain.iter().any(|&id| self.is_torch_tensor(id))
    }

    /// `Linear`, for an attribute that `__init__` sets to an `nn.Linear`.
    pub(crate) fn layer_class(&self, id: ValueId) -> Option<&str> {
        self.definition(id)?
            .layer_class()
            .filter(|class| *class != "Parameter")
    }

    pub(crate) fn element(&self, id: ValueId) -> Option<Element> {
        self.element_within(id, MAX_DEPTH)
    }

    /// `None` if nothing tells.
    pub(crate) fn holds(&self, id: ValueId, element: Element) -> Option<bool> {
        let seen = self.seen_element(id).map(|seen| seen == element);
        self.element(id)
            .map(|found| found == element)
            .or(self.by_profile(seen))
    }

    fn seen_element(&self, id: ValueId) -> Option<Element> {
        if self.is_seen_as_mask(id) {
            return Some(Element::Bool);
        }
        let mut seen = self
            .seen_tensors(id)
            .into_iter()
            .map(|tensor| tensor.dtype.element());
        seen.next()?
            .filter(|&first| seen.all(|other| other == Some(first)))
    }

    fn element_within(&self, id: ValueId, depth: u32) -> Option<Element> {
        let element = |id| self.element_within(id, depth.checked_sub(1)?);
        let named = |dtype| match self.op(dtype) {
            Op::Imported(path) => DType::from_path(path)?.element(),
            Op::Attribute(tensor, _) => element(*tensor),
            _ => None,
        };
        let by_source = || match *self.op(id) {
            Op::Int(_) => Some(Element::Integer),
            Op::Float(_) => Some(Element::Float),
            Op::Compare(
                Comparison::In | Comparison::NotIn | Comparison::Is | Comparison::IsNot,
                ..,
            ) => None,
            Op::Compare(..) => Some(Element::Bool),
            Op::Cast(_, dtype) => named(dtype),

            Op::Binary(BinaryOperator::Div, ..) => Some(Element::Float),
            Op::Binary(_, left, right) => match (element(left), element(right)) {
                (Some(left), Some(right)) => Some(left.max(right)),
                (left, right) => left.or(right).filter(|&only| only == Element::Float),
            },
            Op::Negate(input) | Op::Invert(input) => element(input),
            Op::Index(base, ref indices) => match self.input_of(base, Operator::Topk) {
                Some(_) => self
                    .is_number(*indices.first()?, 1.0)
                    .then_some(Element::Integer),
                None => element(base),
            },
            Op::Attribute(base, ref name)
                if name == "indices" && matches!(self.op(base), Op::Torch(..)) =>
            {
                Some(Element::Integer)
            }
            Op::Attribute(..) => self.ask_definition(id, |init, value| {
                init.element_within(value, depth.checked_sub(1)?)
            }),
            Op::Torch(operator, ref arguments) => match operator.element()? {
                ElementRule::Same => element(arguments[0]?),
                ElementRule::Always(element) => Some(element),
                ElementRule::DefaultDType => Some(Element::Float),
            },
            Op::Call { callee, .. } => match self.called_name(id)? {
                _ if self.flow.passed(id, "dtype", None).is_some() => {
                    named(self.flow.passed(id, "dtype", None)?)
                }
                _ if self.layer_class(callee).is_some() => {
                    self.kinds.of(id).is_tensor().then_some(Element::Float)
                }
                "Parameter" => match self.flow.passed(id, "requires_grad", Some(1)) {
                    None => Some(Element::Float),
                    Some(_) => element(self.flow.passed(id, "data", Some(0))?),
                },
                "arange" => {
                    let is_whole = |position| {
                        self.flow
                            .passed(id, "", Some(position))
                            .is_none_or(|bound| *self.kinds.of(bound) == Kind::Int)
                    };
                    (0..3).all(is_whole).then_some(Element::Integer)
                }
                "to" if self.is_move(id) => element(self.subject_of(id, Operator::To)?),
                name => {
                    let operator = Operator::named(name).filter(|found| !found.has_signature())?;
                    match operator.element()? {
                        ElementRule::Same => element(self.subject_of(id, operator)?),
                        ElementRule::Always(element) => Some(element),
                        ElementRule::DefaultDType => self
                            .flow
                            .callee_path(id)
                            .filter(|path| path.starts_with("torch."))
                            .map(|_| Element::Float),
                    }
                }
            },
            _ => None,
        };
        // `masked_fill` and `where` take nothing but a boolean mask.
        let by_use = || {
            let is_mask = |&user: &ValueId| {
                self.argument(user, Arg::Mask)
                    .or(self.argument(user, Arg::Condition))
                    == Some(id)
                    && self.is_on_every_path(user, id)
            };
            self.users(id).iter().any(is_mask).then_some(Element::Bool)
        };
        by_source()
            .or_else(by_use)
            .or_else(|| self.suggested(|| self.seen_element(id)))
    }

    /// The device of `x.to(device)`, where the argument cannot be a dtype or a tensor.
    pub(crate) fn destination(&self, id: ValueId) -> Option<ValueId> {
        self.flow
            .method_call(id)
            .filter(|(_, name)| *name == "to")?;
        let is_device = |&device: &ValueId| match self.op(device) {
            Op::Str(_) => true,
            Op::Attribute(_, name) | Op::Outer(name) => {
                name.to_lowercase().ends_with("device") || name == "dev"
            }
            Op::Parameter(position) => {
                let name = &self.function().parameters[*position].name;
                name.ends_with("device") || name == "dev"
            }
            Op::Select { then, .. } => {
                matches!(self.op(*then), Op::Str(_))
                    || self.flow.callee_path(*then) == Some("torch.device")
            }
            _ => self.flow.callee_path(device) == Some("torch.device"),
        };
        self.flow
            .passed(id, "device", None)
            .or(self.flow.passed(id, "", Some(0)).filter(is_device))
    }

    /// Whether `id` is `x.to(device)`, `x.cuda()` or `x.npu()`, with no other argument.
    pub(crate) fn is_move(&self, id: ValueId) -> bool {
        let Op::Call { arguments, .. } = self.op(id) else {
            return false;
        };
        match self.flow.method_call(id) {
            Some((_, "cuda" | "npu")) => arguments.is_empty(),
            _ => arguments.len() == 1 && self.destination(id).is_some(),
        }
    }

    pub(crate) fn is_float64(&self, id: ValueId) -> bool {
        self.is_cast_to(id, DType::Float64)
            || self.seen_to(id, |tensor| tensor.dtype != DType::Float64) == Some(false)
    }

    fn is_cast_to(&self, id: ValueId, wanted: DType) -> bool {
        let Op::Cast(_, dtype) = *self.op(id) else {
            return false;
        };
        matches!(self.op(dtype), Op::Imported(path) if DType::from_path(path) == Some(wanted))
    }

    /// Whether `id` is a cast to float32.
    pub(crate) fn is_widened(&self, id: ValueId) -> bool {
        self.is_cast_to(id, DType::Float32)
    }
}
