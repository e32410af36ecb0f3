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
    /// Whether an operator ran in it.
    pub(super) has_cost: bool,
    /// Those of the operator that it is or that it directly ran; empty when not recorded.
    pub(super) operands: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Tensor,
    /// A Python number, which torch may have wrapped in a tensor; with its value if that is small.
    Number(Option<i8>),
    /// A list of numbers. Large ones are sizes, which change from call to call, so they are left out.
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
    known: HashMap<(SpanKind, Symbol, InputsId, bool, Option<Symbol>), usize>,
    is_wrapper: HashMap<Symbol, bool>,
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

    /// `costly` says of each span whether an operator ran in it.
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
        let key = (
            span.kind,
            span.name,
            inputs.unwrap_or_default(),
            has_cost,
            wrapped.map(|inner| profile.span(inner).name),
        );
        let event_idx = *self.known.entry(key).or_insert_with(|| {
            let (kind, name) = identity(profile, id);
            let operands = profile.arguments(key.2).iter().map(operand).collect();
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

    /// The call beneath any number of wrappers, if each has just one child that ran operators.
    fn wrapped(&mut self, id: SpanId, costly: &[bool]) -> Option<SpanId> {
        let profile = self.profile;
        let mut inner = id;
        let passes_on = |name| is_wrapper(name) || is_hook(name);
        while profile.span(inner).kind == SpanKind::Frame
            && *self
                .is_wrapper
                .entry(profile.span(inner).name)
                .or_insert_with(|| passes_on(identity(profile, inner).1))
        {
            inner = profile
                .children(inner)
                .filter(|child| costly[child.index()])
                .exactly_one()
                .ok()?;
        }
        (inner != id).then_some(inner)
    }

    pub(super) fn get(&self, child: Child) -> &Event<'a> {
        &self.distinct[child.event_idx]
    }
}

/// `Linear` for `Linear_0`.
pub(crate) fn module_class(instance: &str) -> &str {
    let is_counter =
        |(_, counter): &(&str, &str)| counter.bytes().all(|byte| byte.is_ascii_digit());
    instance
        .rsplit_once('_')
        .filter(is_counter)
        .map_or(instance, |(class, _)| class)
}

fn identity(profile: &Profile, id: SpanId) -> (SpanKind, &str) {
    let span = profile.span(id);
    let name = profile.name(id);
    match span.kind {
        SpanKind::Module => (span.kind, module_class(name)),
        SpanKind::Frame => match profile
            .frame(span.name)
            .map_or(name, |frame| frame.function)
        {
            // A module's call in a profile that does not name its class.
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
            // A Python integer, or as likely a tensor that counts something.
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
