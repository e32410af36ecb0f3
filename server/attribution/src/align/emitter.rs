//! What each kind of expression leaves in a trace, as penalties: zero for the expected, more for the odd.

use hotfuse_profile::SpanKind;

use super::events::{Event, Operand};
use super::names::{
    is_called_by_name, is_constructor, is_conversion, is_hook, is_wrapped, is_wrapper, names_agree,
    runs_operator,
};

pub(super) type Penalty = u32;

/// For what this source cannot have done. It outweighs any sum of ordinary penalties.
pub(super) const MISFIT: Penalty = 1 << 24;

/// Something in a function that may cause events.
#[derive(Clone, Debug)]
pub(super) enum Emitter {
    Call(Call),
    /// An arithmetic, logical or comparison operator.
    Operator {
        names: &'static [&'static str],
        is_in_place: bool,
        on: Tensorness,
        /// An operand is a tensor on every path.
        is_certain: bool,
        has_number: Option<bool>,
    },
    /// One index of a subscript, which torch applies one after another.
    Index {
        index: Index,
        on: Tensorness,
    },
    /// What follows the indices: gathering by tensors, or storing.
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
        is_registered: bool,
    },
    /// The test of an `if`, a `while`, an `and` or an `or`.
    Truth {
        on: Tensorness,
    },
    /// A `for` loop taking its next item.
    Next,
    /// Another step of Python's own: unpacking, formatting, entering a context.
    Protocol,
    /// The frame of a comprehension, before Python 3.12.
    Comprehension,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    /// The last name of the callee; empty if it has none.
    pub(super) name: String,
    pub(super) callee: Callee,
    /// The small integers among its arguments.
    pub(super) literals: Vec<i8>,
    /// Unless some are starred.
    pub(super) n_positional: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Callee {
    /// A function of torch, or an undecorated one of this file: the event bears its name.
    Function,
    TensorMethod,
    /// An object made from the class of this name.
    Instance(String),
    /// A class, a generator function or one of NumPy's ufuncs, whose call need not leave an event.
    Class,
    /// `update`, `append` and the like, which are never modules.
    ContainerMethod,
    /// An imported function, or a method of another object: seldom a module.
    Routine,
    /// A variable, or an attribute of `self`.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tensorness {
    Tensor,
    Unknown,
    NotTensor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Index {
    /// `:`, which some versions of torch apply and some skip.
    Everything,
    Slice,
    NewAxis,
    Integer,
    Unknown,
}

impl Emitter {
    /// For leaving no event. `traces_calls` says that every call of a function is an event.
    pub(super) fn silence(&self, traces_calls: bool) -> Penalty {
        match self {
            Self::Call(call) => match call.callee {
                Callee::Class => 0,
                _ if !traces_calls => 1,
                Callee::Function | Callee::TensorMethod | Callee::Instance(_) => MISFIT,
                // A function behind `lru_cache` leaves nothing.
                Callee::ContainerMethod | Callee::Routine => 6,
                Callee::Unknown => 12,
            },
            Self::Operator {
                is_certain: true, ..
            } if traces_calls => MISFIT,
            Self::Operator {
                on: Tensorness::Tensor,
                ..
            } => 8,
            Self::Operator {
                on: Tensorness::Unknown,
                has_number,
                ..
            } => 2 * Penalty::from(*has_number != Some(true)),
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

    /// For causing `event`; `None` if it cannot.
    pub(super) fn first(&self, event: &Event<'_>) -> Option<Penalty> {
        let is_frame = event.kind == SpanKind::Frame;
        let is_operator = event.kind == SpanKind::Operator;
        match self {
            Self::Call(call) => call.first(event),
            Self::Operator {
                names,
                is_in_place,
                on,
                has_number,
                ..
            } if is_operator => {
                let name = event
                    .name
                    .strip_suffix('_')
                    .filter(|name| !name.ends_with('_'));
                names.contains(&name.unwrap_or(event.name)).then_some(())?;
                let was_in_place = name.is_some() || event.name.starts_with("__i");
                // `number += tensor` falls back on the plain operator.
                let form = match (*is_in_place, was_in_place) {
                    (false, true) => return None,
                    (true, false) => 4,
                    _ => 0,
                };
                Some(form + on.doubt() + number_mismatch(*has_number, &event.operands))
            }
            // Tensors implement some operators in Python, behind a wrapper.
            Self::Operator { names, on, .. } if is_frame => {
                let dunder = event
                    .name
                    .strip_prefix("__")
                    .and_then(|name| name.strip_suffix("__"));
                let is_named = |dunder: &str| {
                    let forms = [Some(dunder), dunder.strip_prefix(['r', 'i'])];
                    forms
                        .into_iter()
                        .flatten()
                        .any(|form| names.contains(&form))
                };
                match dunder {
                    Some(dunder) if is_named(dunder) => Some(on.doubt().min(2)),
                    _ if event.name == "wrapped" => {
                        Some(on.doubt() + if is_wrapped(names) { 0 } else { 6 })
                    }
                    _ if is_hook(event.name) => {
                        let is_named = event
                            .wrapped
                            .is_some_and(|inner| names.contains(&inner.trim_matches('_')));
                        Some(on.doubt() + if is_named { 0 } else { 8 })
                    }
                    _ => None,
                }
            }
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
                    // What is annotated as an integer may be a tensor of them.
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

    /// For causing `event` after another.
    pub(super) fn again(&self, event: &Event<'_>) -> Option<Penalty> {
        match self {
            Self::Call(Call {
                callee: Callee::Class,
                ..
            })
            | Self::Next
            | Self::Protocol => self.first(event).map(|first| first + 1),
            // A class may hide behind any name; a call whose own event is missing shows its operators.
            Self::Call(call) if event.kind == SpanKind::Frame && is_constructor(event.name) => {
                call.first(event).map(|first| first + 1)
            }
            Self::Call(_) if event.name == "<genexpr>" => Some(1),
            Self::Call(call) if event.kind >= SpanKind::Compiled => {
                call.first(event).map(|first| first + 4)
            }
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

/// For an event that nothing caused: a destructor, an import, a decorator.
pub(super) fn stray(event: &Event<'_>) -> Penalty {
    let is_syntax = |name: &str| {
        let name = name.strip_suffix('_').unwrap_or(name);
        matches!(
            name,
            "add" | "sub" | "mul" | "div" | "matmul" | "neg" | "slice" | "select" | "index"
        )
    };
    match event.kind {
        _ if !event.has_cost => 4,
        SpanKind::Operator if !is_syntax(event.name) => 24,
        SpanKind::Frame if event.name.starts_with('_') || is_wrapper(event.name) => 24,
        SpanKind::Launch | SpanKind::Backward | SpanKind::Compiled => 24,
        _ => MISFIT,
    }
}

impl Call {
    fn first(&self, event: &Event<'_>) -> Option<Penalty> {
        let is_named = [Some(event.name), event.wrapped]
            .into_iter()
            .flatten()
            .any(|name| names_agree(&self.name, name));
        match (event.kind, &self.callee) {
            (SpanKind::Module, Callee::Instance(class)) => {
                Some(if event.name.is_empty() || event.name == class {
                    0
                } else {
                    6
                })
            }
            (SpanKind::Module, Callee::Unknown) => Some(if event.name.is_empty() { 0 } else { 2 }),
            (SpanKind::Module, Callee::Routine) => Some(6),
            (SpanKind::Module, Callee::TensorMethod) => Some(8),
            (SpanKind::Module, _) => None,
            (SpanKind::Builtin | SpanKind::Frame, _) if is_named => {
                Some(self.argument_mismatch(event))
            }
            (SpanKind::Operator, callee)
                if *callee != Callee::Class
                    && (is_named || runs_operator(&self.name, event.name)) =>
            {
                Some(1 + self.argument_mismatch(event))
            }
            (SpanKind::Operator, Callee::Class)
                if is_conversion(event.name) && event.name != "item" =>
            {
                Some(4)
            }
            (SpanKind::Frame, Callee::Class) if is_constructor(event.name) => Some(0),
            (SpanKind::Frame, _) if event.name == "<genexpr>" => Some(1),
            (SpanKind::Frame, Callee::Class) if event.name == "__next__" => Some(4),
            (_, Callee::Class) => {
                protocol(event).or((event.kind != SpanKind::Builtin).then_some(18))
            }
            (SpanKind::Frame, Callee::Instance(_)) if event.name == "__call__" => Some(0),
            (SpanKind::Frame, Callee::Function | Callee::TensorMethod) => {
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
            (SpanKind::Frame, Callee::ContainerMethod | Callee::Routine)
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
            // `function(*args)` passes on whatever it is given.
            (SpanKind::Builtin, _)
                if is_called_by_name(event.name) && self.n_positional.is_some() =>
            {
                None
            }
            (SpanKind::Builtin, Callee::Unknown) => Some(7),
            (SpanKind::Builtin, Callee::Routine) => Some(14),
            (SpanKind::Builtin, _) => None,
            (SpanKind::Function, _) => Some(if self.name == "apply" { 0 } else { 6 }),
            (SpanKind::Operator, Callee::Function) if is_conversion(event.name) => Some(8),
            (SpanKind::Operator, Callee::Function | Callee::TensorMethod | Callee::Instance(_)) => {
                None
            }
            _ => Some(10),
        }
    }

    /// Tells `transpose(1, 2)` from `transpose(2, 3)`, and `view(a, b)` from `view(a, b, c)`.
    fn argument_mismatch(&self, event: &Event<'_>) -> Penalty {
        let mut recorded = Vec::new();
        let mut has_other_length = false;
        for operand in &event.operands {
            match operand {
                Operand::Number(value) => recorded.push(*value),
                Operand::List(values) => {
                    recorded.extend(values);
                    has_other_length |= matches!(
                        event.name,
                        "view" | "reshape" | "permute" | "expand" | "repeat"
                    ) && self.callee == Callee::TensorMethod
                        && self
                            .n_positional
                            .is_some_and(|count| count > 1 && count != values.len());
                }
                Operand::Tensor | Operand::Other => {}
            }
        }
        // Keywords may come in any order, so only a permutation is compared in order.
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
    fn doubt(self) -> Penalty {
        match self {
            Self::Tensor => 0,
            Self::Unknown => 2,
            // Annotations and defaults can mislead.
            Self::NotTensor => 14,
        }
    }
}

fn number_mismatch(has_number: Option<bool>, operands: &[Operand]) -> Penalty {
    match (has_number, operands) {
        (Some(true), [Operand::Tensor, Operand::Tensor, ..]) => 8,
        (Some(false), [Operand::Number(_), ..] | [_, Operand::Number(_), ..]) => 5,
        _ => 0,
    }
}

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
        // A generator, under its own name.
        (SpanKind::Frame, _) => Some(14),
        _ => None,
    }
}
