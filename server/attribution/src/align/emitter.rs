//! What each kind of expression leaves in a trace.
//!
//! This module rates each possible event with a penalty, which is zero for the expected event and
//! grows as an event becomes less likely. Only the relative sizes of penalties matter. As a guide,
//! 1 or 2 is common, 6 to 8 is rare, and 24 is the penalty for leaving an operator unexplained.

use hotfuse_ops::Operator;
use hotfuse_profile::SpanKind;

use super::events::{Event, Operand};
use super::names::{
    is_called_by_name, is_constructor, is_conversion, is_hook, is_wrapped, is_wrapper, names_agree,
    runs_operator,
};

pub(super) type Penalty = u32;

/// The penalty for something that the source cannot have done. It outweighs any sum of ordinary
/// penalties.
pub(super) const MISFIT: Penalty = 1 << 24;

/// Something in a function that may cause events.
#[derive(Clone, Debug)]
pub(super) enum Emitter {
    Call(Call),
    Operator(OperatorUse),
    /// One index of a subscript. torch applies a subscript's indices one after another.
    Index {
        index: Index,
        on: Tensorness,
    },
    /// The last stage of a subscript, which gathers by tensor indices or stores a value.
    IndexEnd {
        is_store: bool,
        has_unknown_index: bool,
        on: Tensorness,
    },
    /// A subscript that selects everything, and so gives an alias instead of applying its indices.
    Alias {
        on: Tensorness,
    },
    Attribute {
        name: String,
        /// Whether the attribute is a parameter, a buffer or a submodule, which
        /// `nn.Module.__getattr__` serves.
        is_registered: bool,
    },
    /// The test of an `if`, a `while`, an `and` or an `or`.
    Truth {
        on: Tensorness,
    },
    /// A `for` loop taking its next item.
    Next,
    /// Any other implicit call by Python, such as for unpacking, formatting or entering a context.
    Protocol,
    /// The frame of a comprehension, before Python 3.12.
    Comprehension,
}

/// An arithmetic, logical or comparison operator.
#[derive(Clone, Debug)]
pub(super) struct OperatorUse {
    /// The names that the operator's event may have.
    pub(super) names: &'static [&'static str],
    pub(super) is_in_place: bool,
    pub(super) on: Tensorness,
    /// Whether an operand is a tensor on every path.
    pub(super) is_certain: bool,
    pub(super) number: NumberOperand,
}

/// Whether one of an operator's operands is a Python number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NumberOperand {
    Present,
    Absent,
    Unknown,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    /// The last part of the callee's name, or the empty string if the callee has no name.
    pub(super) name: String,
    pub(super) callee: CalleeKind,
    /// The small integers among the call's arguments.
    pub(super) literals: Vec<i8>,
    /// The number of positional arguments, or `None` if some are starred.
    pub(super) n_positional: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum CalleeKind {
    /// A function of torch, or an undecorated function of this file. Its event has the same name.
    Function,
    TensorMethod,
    /// An object made from the class of this name.
    Instance(String),
    /// A class, a generator function or one of NumPy's ufuncs, whose call need not leave an event.
    Class,
    /// A container's method, such as `update` or `append`. Such a callee is never a module.
    ContainerMethod,
    /// An imported function, or a method of another object. Such a callee is seldom a module.
    Routine,
    /// A variable, or an attribute of `self`.
    Unknown,
}

/// What the source shows about whether a value is a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tensorness {
    Tensor,
    Unknown,
    NotTensor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Index {
    /// The full slice `:`, which some versions of torch apply and some skip.
    Everything,
    Slice,
    NewAxis,
    Integer,
    Unknown,
}

impl Emitter {
    /// The penalty for running without leaving any event. `traces_calls` says that the profile has
    /// an event for every call of a function.
    pub(super) fn silence(&self, traces_calls: bool) -> Penalty {
        match self {
            Self::Call(call) => match call.callee {
                CalleeKind::Class => 0,
                _ if !traces_calls => 1,
                CalleeKind::Function | CalleeKind::TensorMethod | CalleeKind::Instance(_) => MISFIT,
                // A call leaves no event if `lru_cache` answers it from the cache.
                CalleeKind::ContainerMethod | CalleeKind::Routine => 6,
                CalleeKind::Unknown => 12,
            },
            Self::Operator(operator) => match operator.on {
                _ if operator.is_certain && traces_calls => MISFIT,
                Tensorness::Tensor => 8,
                Tensorness::Unknown if operator.number != NumberOperand::Present => 2,
                Tensorness::Unknown | Tensorness::NotTensor => 0,
            },
            Self::Index {
                index: Index::NewAxis | Index::Integer,
                on: Tensorness::Tensor,
            } => 8,
            Self::Index {
                index: Index::Slice,
                on: Tensorness::Tensor,
            } => 2,
            Self::IndexEnd { is_store: true, .. } => 12,
            Self::Truth {
                on: Tensorness::Tensor,
            } => 2,
            Self::Alias { .. } => MISFIT,
            Self::Attribute {
                is_registered: true,
                ..
            } if traces_calls => 2,
            _ => 0,
        }
    }

    /// The penalty for causing `event` as this emitter's first event, or `None` if it cannot.
    pub(super) fn first(&self, event: &Event<'_>) -> Option<Penalty> {
        let is_frame = event.kind == SpanKind::Frame;
        let is_operator = event.kind == SpanKind::Operator;
        match self {
            Self::Call(call) => call.first(event),
            Self::Operator(operator) if is_operator => operator.as_aten_operator(event),
            Self::Operator(operator) if is_frame => operator.as_python_method(event),
            Self::Index { index, on } if is_operator => {
                let fit = match (index, event.name) {
                    (Index::Slice, "slice")
                    | (Index::NewAxis, "unsqueeze")
                    | (Index::Integer, "select") => 0,
                    (Index::Everything, "slice") | (Index::Unknown, "select" | "slice") => 2,
                    (Index::Unknown, name) if is_conversion(name) => 4,
                    (Index::Unknown, "unsqueeze") | (Index::Slice, "item") => 5,
                    _ => return None,
                };
                Some(fit + on.doubt())
            }
            Self::IndexEnd {
                is_store,
                has_unknown_index,
                on,
            } if is_operator => {
                let fit = match (event.name, is_store, has_unknown_index) {
                    ("index", false, true)
                    | ("index_put_" | "masked_fill_", true, true)
                    | ("copy_" | "fill_", true, _) => 0,
                    ("alias", true, _) => 2,
                    // An index that is annotated as an integer may really be a tensor of integers.
                    ("index", false, false) | ("index_put_", true, false) => 10,
                    (name, true, _) if is_conversion(name) => 4,
                    _ => return None,
                };
                Some(fit + on.doubt())
            }
            Self::IndexEnd { is_store, .. } if is_frame => match (event.name, is_store) {
                ("__getitem__" | "__class_getitem__" | "__missing__", false)
                | ("__setitem__", true) => Some(0),
                (name, _) => (is_hook(name) || is_wrapper(name)).then_some(6),
            },
            Self::Attribute {
                name,
                is_registered,
            } => match event.name {
                "__getattr__" if is_frame => Some(if *is_registered { 0 } else { 1 }),
                "__getattribute__" | "__setattr__" | "__get__" if is_frame => Some(1),
                property if is_frame && property == name => {
                    Some(if event.has_cost { 2 } else { 1 })
                }
                other if is_frame => (is_wrapper(other) || is_hook(other)).then_some(12),
                "numpy_T" | "permute" if is_operator && name == "T" => Some(0),
                "detach" if is_operator && name == "data" => Some(0),
                "transpose" if is_operator && name == "mT" => Some(0),
                "matrix_H" if is_operator && name == "H" => Some(0),
                op => (is_operator && op == name && matches!(op, "mT" | "mH" | "real" | "imag"))
                    .then_some(0),
            },
            Self::Alias { on } => (is_operator && event.name == "alias").then_some(on.doubt()),
            Self::Truth { on } => match event.name {
                "is_nonzero" | "item" if is_operator => Some(on.doubt()),
                name => (is_frame && (matches!(name, "__bool__" | "__len__") || is_hook(name)))
                    .then_some(1),
            },
            Self::Next => {
                protocol(event).map(|penalty| if is_frame { penalty / 2 } else { penalty })
            }
            Self::Protocol => {
                protocol(event).map(|penalty| penalty + 2 * Penalty::from(event.name == "__next__"))
            }
            Self::Comprehension => (is_frame && event.name.ends_with("comp>")).then_some(0),
            _ => None,
        }
    }

    /// The penalty for causing `event` after an earlier event, or `None` if the emitter cannot.
    pub(super) fn again(&self, event: &Event<'_>) -> Option<Penalty> {
        match self {
            Self::Call(Call {
                callee: CalleeKind::Class,
                ..
            })
            | Self::Next
            | Self::Protocol => self.first(event).map(|first| first + 1),
            // Any name may refer to a class, whose call runs both `__new__` and `__init__`.
            Self::Call(call) if event.kind == SpanKind::Frame && is_constructor(event.name) => {
                call.first(event).map(|first| first + 1)
            }
            Self::Call(_) if event.name == "<genexpr>" => Some(1),
            // If the trace has no event for the call itself, the operators that the call ran appear
            // directly under the caller's frame. One call can then explain several events.
            Self::Call(call) if event.kind.is_work() => call.first(event).map(|first| first + 4),
            // A variable may hold a whole tuple of indices.
            Self::Index {
                index: Index::Unknown,
                ..
            }
            | Self::IndexEnd { .. } => self.first(event).map(|first| first + 2),
            Self::Index { .. } if event.name == "item" => Some(6),
            _ => None,
        }
    }
}

/// The penalty for an event that no expression explains, such as a destructor, an import or a
/// decorator's own work. The penalty is [`MISFIT`] if the event must have come from an expression,
/// because the source has then changed since the profile was recorded.
pub(super) fn stray(event: &Event<'_>) -> Penalty {
    // Arithmetic and indexing run these operators. If no expression fits such an operator, the
    // source has changed.
    let is_syntax = |name: &str| {
        use Operator::{Add, Div, Matmul, Mul, Neg, Select, Sub};
        matches!(name, "slice" | "index")
            || matches!(
                Operator::named_or_in_place(name),
                Some(Add | Sub | Mul | Div | Matmul | Neg | Select)
            )
    };
    match event.kind {
        _ if !event.has_cost => 4,
        SpanKind::Operator if !is_syntax(event.name) => 24,
        SpanKind::Frame if event.name.starts_with('_') || is_wrapper(event.name) => 24,
        SpanKind::Launch | SpanKind::Backward | SpanKind::Compiled | SpanKind::Generated => 24,
        _ => MISFIT,
    }
}

impl OperatorUse {
    /// The penalty for having run the aten operator `event`.
    fn as_aten_operator(&self, event: &Event<'_>) -> Option<Penalty> {
        // `add_` is the in-place form of `add`, but `__and__` is a name of its own.
        let plain_name = event
            .name
            .strip_suffix('_')
            .filter(|name| !name.ends_with('_'));
        if !self.names.contains(&plain_name.unwrap_or(event.name)) {
            return None;
        }
        let ran_in_place = plain_name.is_some() || event.name.starts_with("__i");
        let form = match (self.is_in_place, ran_in_place) {
            (false, true) => return None,
            // `number += tensor` falls back on the plain operator.
            (true, false) => 4,
            _ => 0,
        };
        let operands = match (self.number, &event.operands[..]) {
            (NumberOperand::Present, [Operand::Tensor, Operand::Tensor, ..]) => 8,
            (NumberOperand::Absent, [Operand::Number(_), ..] | [_, Operand::Number(_), ..]) => 5,
            _ => 0,
        };
        Some(form + self.on.doubt() + operands)
    }

    /// The penalty for having called the Python function `event`, as tensors do for some operators.
    fn as_python_method(&self, event: &Event<'_>) -> Option<Penalty> {
        let doubt = self.on.doubt();
        if self.has_special_method(event.name) {
            Some(doubt.min(2))
        } else if event.name == "wrapped" {
            Some(doubt + if is_wrapped(self.names) { 0 } else { 6 })
        } else if is_hook(event.name) {
            let inner = event.wrapped.map(|inner| inner.trim_matches('_'));
            let is_named = inner.is_some_and(|inner| self.names.contains(&inner));
            Some(doubt + if is_named { 0 } else { 8 })
        } else {
            None
        }
    }

    /// Whether `method` is this operator's special method, such as `__add__`, `__radd__` or
    /// `__iadd__`.
    fn has_special_method(&self, method: &str) -> bool {
        let Some(name) = method
            .strip_prefix("__")
            .and_then(|name| name.strip_suffix("__"))
        else {
            return false;
        };
        let plain_name = name.strip_prefix(['r', 'i']);
        self.names.contains(&name) || plain_name.is_some_and(|name| self.names.contains(&name))
    }
}

impl Call {
    fn first(&self, event: &Event<'_>) -> Option<Penalty> {
        let is_named = [Some(event.name), event.wrapped]
            .into_iter()
            .flatten()
            .any(|name| names_agree(&self.name, name));
        match (event.kind, &self.callee) {
            (SpanKind::Module, CalleeKind::Instance(class)) => {
                Some(if event.name.is_empty() || event.name == class {
                    0
                } else {
                    6
                })
            }
            (SpanKind::Module, CalleeKind::Unknown) => {
                Some(if event.name.is_empty() { 0 } else { 2 })
            }
            (SpanKind::Module, CalleeKind::Routine) => Some(6),
            (SpanKind::Module, CalleeKind::TensorMethod) => Some(8),
            (SpanKind::Module, _) => None,
            (SpanKind::Builtin | SpanKind::Frame, _) if is_named => {
                Some(self.argument_mismatch(event))
            }
            (SpanKind::Operator, callee)
                if *callee != CalleeKind::Class
                    && (is_named || runs_operator(&self.name, event.name)) =>
            {
                Some(1 + self.argument_mismatch(event))
            }
            (SpanKind::Operator, CalleeKind::Class)
                if is_conversion(event.name) && event.name != "item" =>
            {
                Some(4)
            }
            (SpanKind::Frame, CalleeKind::Class) if is_constructor(event.name) => Some(0),
            (SpanKind::Frame, _) if event.name == "<genexpr>" => Some(1),
            (SpanKind::Frame, CalleeKind::Class) if event.name == "__next__" => Some(4),
            (_, CalleeKind::Class) => {
                protocol(event).or((event.kind != SpanKind::Builtin).then_some(18))
            }
            (SpanKind::Frame, CalleeKind::Instance(_)) if event.name == "__call__" => Some(0),
            (SpanKind::Frame, CalleeKind::Function | CalleeKind::TensorMethod) => {
                let may_wrap_it = event
                    .wrapped
                    .is_none_or(|inner| inner.starts_with('_') || inner.contains(&self.name));
                (is_wrapper(event.name) && may_wrap_it
                    || is_constructor(event.name)
                    || is_hook(event.name))
                .then_some(6)
            }
            (SpanKind::Frame, _) if matches!(event.name, "__getattr__" | "__getattribute__") => {
                None
            }
            (SpanKind::Frame, CalleeKind::ContainerMethod | CalleeKind::Routine)
                if event.wrapped.is_some()
                    || !is_wrapper(event.name) && !is_constructor(event.name) =>
            {
                Some(9)
            }
            (SpanKind::Frame, _) => Some(if is_wrapper(event.name) || is_constructor(event.name) {
                3
            } else {
                6
            }),
            // Code calls functions such as `view` by their own names, and this call has another
            // name, so it cannot have caused the event. A call with starred arguments is exempt,
            // because a generic `function(*args)` may call any function.
            (SpanKind::Builtin, _)
                if is_called_by_name(event.name) && self.n_positional.is_some() =>
            {
                None
            }
            (SpanKind::Builtin, CalleeKind::Unknown) => Some(7),
            (SpanKind::Builtin, CalleeKind::Routine) => Some(14),
            (SpanKind::Builtin, _) => None,
            (SpanKind::Function, _) => Some(if self.name == "apply" { 0 } else { 6 }),
            (SpanKind::Operator, CalleeKind::Function) if is_conversion(event.name) => Some(8),
            (
                SpanKind::Operator,
                CalleeKind::Function | CalleeKind::TensorMethod | CalleeKind::Instance(_),
            ) => None,
            _ => Some(10),
        }
    }

    /// The penalty for recorded arguments that contradict the arguments in the source. This penalty
    /// tells `transpose(1, 2)` from `transpose(2, 3)`, and `view(a, b)` from `view(a, b, c)`.
    fn argument_mismatch(&self, event: &Event<'_>) -> Penalty {
        let mut recorded = Vec::new();
        let mut has_other_length = false;
        for operand in &event.operands {
            match operand {
                Operand::Number(value) => recorded.push(*value),
                Operand::List(values) => {
                    recorded.extend(values);
                    has_other_length |= self.callee == CalleeKind::TensorMethod
                        && Operator::named(event.name).is_some_and(Operator::is_variadic)
                        && self
                            .n_positional
                            .is_some_and(|count| count > 1 && count != values.len());
                }
                Operand::Tensor | Operand::Other => {}
            }
        }
        // Keyword arguments may be written in any order, so order matters only for `permute`.
        let lacks_literal = match event.name {
            "permute" if recorded.len() == self.literals.len() => {
                !recorded.iter().flatten().eq(&self.literals)
            }
            _ => {
                !recorded.is_empty()
                    && self
                        .literals
                        .iter()
                        .any(|&literal| !recorded.contains(&Some(literal)))
            }
        };
        6 * (Penalty::from(has_other_length) + Penalty::from(lacks_literal))
    }
}

impl Tensorness {
    /// The penalty for assuming that a value was a tensor, given what the source shows about the
    /// value.
    fn doubt(self) -> Penalty {
        match self {
            Self::Tensor => 0,
            Self::Unknown => 2,
            // A value that looks like no tensor may still be a tensor, because annotations and
            // default values can mislead.
            Self::NotTensor => 14,
        }
    }
}

/// The penalty for `event` being one of the calls that Python makes implicitly.
fn protocol(event: &Event<'_>) -> Option<Penalty> {
    match (event.kind, event.name) {
        (SpanKind::Operator, "item" | "unbind") => Some(2),
        (SpanKind::Operator, "is_nonzero") => Some(5),
        (SpanKind::Frame, "__getattr__" | "__getattribute__") => None,
        (SpanKind::Frame, "__getitem__") => Some(3),
        (
            SpanKind::Frame | SpanKind::Builtin,
            "__iter__" | "__next__" | "<genexpr>" | "__bool__" | "__len__" | "__enter__"
            | "__exit__" | "__format__" | "__repr__" | "__str__",
        ) => Some(1),
        // Resuming a generator leaves a frame with the generator's own name.
        (SpanKind::Frame, _) => Some(14),
        _ => None,
    }
}
