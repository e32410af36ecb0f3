//! A frame's children, reduced to what tells expressions apart.

use foldhash::HashMap;
use hotfuse_profile::{Argument, DType, InputsId, Profile, SpanId, SpanKind, Symbol};
use indexmap::IndexSet;
use itertools::Itertools;

use super::names::{is_hook, is_wrapper};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Event<'a> {
    pub(super) kind: SpanKind,
    /// A module's class, a function's name, or an operator's name without its namespace.
    pub(super) name: &'a str,
    /// For a decorator's wrapper, the name of the function inside it.
    pub(super) wrapped: Option<&'a str>,
    /// Whether any operator ran during the event.
    pub(super) has_cost: bool,
    /// The operator's arguments. A C function gets the arguments of the first operator that it ran.
    /// The list is empty if shapes were not recorded.
    pub(super) operands: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Tensor,
    /// A Python number, which torch may have wrapped in a tensor. The value is kept only for a
    /// small integer.
    Number(Option<i8>),
    /// A list of numbers. A large number is stored as `None`, because large numbers are sizes that
    /// change from call to call.
    List(Vec<Option<i8>>),
    Other,
}

/// The largest integer that is compared with the source's literals.
pub(super) const MAX_LITERAL: f64 = 8.0;

/// One child of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Child {
    pub(super) event_idx: usize,
    pub(crate) line: Option<u32>,
}

/// Numbers the distinct events, so that equal calls have equal lists of children.
pub(crate) struct Events<'a> {
    profile: &'a Profile,
    distinct: IndexSet<Event<'a>, foldhash::fast::RandomState>,
    known: HashMap<EventKey, usize>,
    is_wrapper: HashMap<Symbol, bool>,
}

/// The data that an [`Event`] is computed from. This key is much cheaper to build and to hash than
/// the event.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EventKey {
    kind: SpanKind,
    name: Symbol,
    inputs: InputsId,
    has_cost: bool,
    wrapped: Option<Symbol>,
}

impl<'a> Events<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            distinct: IndexSet::default(),
            known: HashMap::default(),
            is_wrapper: HashMap::default(),
        }
    }

    /// Describes the span `id`. `costly` says for each span whether any operator ran in it.
    pub(crate) fn child(&mut self, id: SpanId, costly: &[bool]) -> Child {
        let has_cost = costly[id.index()];
        let wrapped = self.wrapped(id, costly);
        let profile = self.profile;
        let span = self.profile.span(id);
        let inputs = match span.kind {
            SpanKind::Builtin => profile
                .children(id)
                .next()
                .map(|operator| profile.span(operator).inputs),
            _ => Some(span.inputs),
        };
        let key = EventKey {
            kind: span.kind,
            name: span.name,
            inputs: inputs.unwrap_or_default(),
            has_cost,
            wrapped: wrapped.map(|inner| profile.span(inner).name),
        };
        let event_idx = *self.known.entry(key).or_insert_with(|| {
            let (kind, name) = identity(profile, id);
            let operands = profile.arguments(key.inputs).iter().map(operand).collect();
            let wrapped = wrapped.map(|inner| identity(profile, inner).1);
            self.distinct
                .insert_full(Event {
                    kind,
                    name,
                    wrapped,
                    has_cost,
                    operands,
                })
                .0
        });
        Child {
            event_idx,
            line: span.call_line(),
        }
    }

    /// If `id` is a decorator's wrapper, returns the call that it wraps, skipping any further
    /// wrappers in between.
    ///
    /// Gives `None` unless each wrapper has exactly one child that ran operators.
    fn wrapped(&mut self, id: SpanId, costly: &[bool]) -> Option<SpanId> {
        let mut inner = id;
        while self.is_wrapper(inner) {
            let children = self.profile.children(inner);
            inner = children
                .filter(|child| costly[child.index()])
                .exactly_one()
                .ok()?;
        }
        (inner != id).then_some(inner)
    }

    fn is_wrapper(&mut self, id: SpanId) -> bool {
        let span = self.profile.span(id);
        if span.kind != SpanKind::Frame {
            return false;
        }
        *self.is_wrapper.entry(span.name).or_insert_with(|| {
            let (_, name) = identity(self.profile, id);
            is_wrapper(name) || is_hook(name)
        })
    }

    pub(super) fn get(&self, child: Child) -> &Event<'a> {
        &self.distinct[child.event_idx]
    }
}

/// The class in a module's recorded name: `Linear` for `Linear_0`.
pub fn module_class(instance: &str) -> &str {
    match instance.rsplit_once('_') {
        Some((class, counter)) if counter.bytes().all(|byte| byte.is_ascii_digit()) => class,
        _ => instance,
    }
}

/// The kind and the name that a span has as an [`Event`].
fn identity(profile: &Profile, id: SpanId) -> (SpanKind, &str) {
    let span = profile.span(id);
    let name = profile.name(id);
    match span.kind {
        SpanKind::Module => (span.kind, module_class(name)),
        SpanKind::Frame => match profile
            .frame(span.name)
            .map_or(name, |frame| frame.function)
        {
            // These frames stand for a module's call in a profile that does not name the module's
            // class.
            "_call_impl" | "_wrapped_call_impl" => (SpanKind::Module, ""),
            function => (span.kind, function),
        },
        SpanKind::Operator => (span.kind, name.rsplit("::").next().unwrap_or(name)),
        _ => (span.kind, name),
    }
}

fn operand(argument: &Argument) -> Operand {
    let small = |text: &str| {
        let number: f64 = text.trim().parse().ok()?;
        (number.fract() == 0.0 && number.abs() <= MAX_LITERAL).then_some(number as i8)
    };
    match argument {
        Argument::Tensor(tensor) => match tensor.dtype {
            DType::Float64 if tensor.shape.is_empty() => Operand::Number(None),
            // This argument may be a Python integer, but is just as likely a tensor that counts
            // something.
            dtype if !dtype.is_floating() && tensor.shape.is_empty() => Operand::Other,
            _ => Operand::Tensor,
        },
        Argument::Scalar(Some(value)) => match value.strip_prefix('[') {
            Some(list) => Operand::List(list.trim_end_matches(']').split(',').map(small).collect()),
            None => Operand::Number(small(value)),
        },
        Argument::Scalar(None) | Argument::Tensors(_) | Argument::Other => Operand::Other,
    }
}
