//! A function as a graph of values, in which equal maths looks equal.
//!
//! Names are resolved, variables are followed across reassignment, small helpers are inlined, and
//! the spellings of one operator become one [`Op`]. The graph also keeps what a rewrite must know:
//! which statement binds which value, who reads it, and what has side effects in between.

mod attributes;
mod build;
mod calls;
mod changes;
mod expressions;
mod inline;
mod kinds;
mod layers;

mod torch;

use std::fmt;

use foldhash::{HashMap, HashSet};
use hotfuse_ops::{Arg, Operator};
use smallvec::{SmallVec, smallvec};

pub use self::attributes::Definition;
pub use self::changes::Changes;
pub use self::inline::{InlinedCall, Inlinee, NoSources, Sources};
pub use self::kinds::{Kind, Kinds};

use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};
use hotfuse_syntax::{FunctionId, Module};

#[derive(Debug)]
pub struct Flow {
    pub function: FunctionId,
    values: Vec<Value>,
    pub bindings: Vec<Binding>,
    pub reads: Vec<Read>,
    pub effects: Vec<Effect>,
    /// Variables that code outside the function's own statements may read.
    pub escaping: HashSet<String>,
    /// How many items each unpacked value has.
    pub lengths: HashMap<ValueId, usize>,
    /// The calls whose helper's values stand in their place.
    pub inlined_calls: Vec<InlinedCall>,
    /// The parent of each block; block 0 is the function's body.
    blocks: Vec<BlockId>,
    by_range: HashMap<TextRange, ValueId>,
    /// `self.name = value`.
    stores: Vec<(String, ValueId)>,
}

/// Values are numbered in evaluation order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(usize);

/// `$7`: how a value stands in text that is completed later, when its spelling is known.
impl fmt::Display for ValueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", self.0)
    }
}

/// A run of statements at one indentation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockId(usize);

#[derive(Debug)]
pub struct Value {
    pub op: Op,
    /// The source that computed it; inside the helper, if it was inlined.
    pub range: TextRange,
    pub form: Form,
    pub block: BlockId,
    /// The statement of this function that was running.
    pub statement: TextRange,
    /// Whether its spelling exists only in torch, which proves its operands to be tensors.
    pub is_torch: bool,
    /// The submodule whose call it is: `self.norm`.
    pub layer: Option<ValueId>,
    /// For a number, the global variables that it was worked out from.
    pub globals: Vec<String>,
    n_effects_before: usize,
    /// In an arm of a conditional expression, which its block does not show.
    pub is_conditional: bool,
}

/// What a value's `range` covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Expression,
    /// A whole statement that gives the value to this variable: `h *= w`, or `if c: h = h.half()`.
    Statement(String),
    /// An expression of this helper.
    Inlined(FunctionId),
    /// An expression of a helper in another file, which `range` cannot point into.
    Foreign,
    /// A step that has no source of its own.
    Implied,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// By position.
    Parameter(usize),
    /// A name from outside the function that is neither an import nor a constant.
    Outer(String),
    Imported(String),
    Int(f64),
    Float(f64),
    Bool(bool),
    None,
    Ellipsis,
    /// With its text, if it is a plain literal.
    Str(Option<String>),
    Attribute(ValueId, String),
    Sequence(Vec<ValueId>),
    /// A container of unknown length, made from these values: a comprehension, or `[*a, b]`.
    Container(Vec<ValueId>),
    /// `base[indices]`, or one item of an unpacked value. `x.size(i)` is `x.shape[i]`.
    Index(ValueId, Vec<ValueId>),
    /// Start, stop and step, or nothing for a bare `:`.
    Slice(Vec<ValueId>),
    Starred(ValueId),
    /// Also the methods and functions that do the same. Roots, squares and reciprocals are powers.
    Binary(BinaryOperator, ValueId, ValueId),
    Negate(ValueId),
    /// `~x`.
    Invert(ValueId),
    /// `not x`.
    Not(ValueId),
    Compare(Comparison, ValueId, ValueId),
    /// `.to(dtype)`, `.float()` or `.type_as(other)`: the input, and a `torch.*` dtype or some `.dtype`.
    Cast(ValueId, ValueId),
    /// A torch function or method whose signature we know, with its arguments in that order.
    Torch(Operator, Vec<Option<ValueId>>),
    Call {
        callee: ValueId,
        arguments: Vec<(Option<String>, ValueId)>,
    },
    Select {
        test: ValueId,
        then: ValueId,
        otherwise: ValueId,
    },
    /// One of these, by the path taken. At the top of a loop, only the first round's is listed.
    Merge(Vec<ValueId>),
    /// What a loop takes from this iterable.
    Item(ValueId),
    Unknown(Vec<ValueId>),
}

/// One assignment to a variable.
#[derive(Debug)]
pub struct Binding {
    pub name: String,
    pub value: ValueId,
    pub block: BlockId,
    /// The statement, if it does nothing but assign variables.
    pub statement: Option<TextRange>,
    /// Where paths join, the bindings that may still be in force.
    pub merges: Vec<usize>,
    /// The first value evaluated after it.
    pub before: ValueId,
}

#[derive(Clone, Copy, Debug)]
pub struct Read {
    /// An index into [`Flow::bindings`].
    pub binding: usize,
    pub range: TextRange,
}

#[derive(Clone, Copy, Debug)]
pub struct Effect {
    pub kind: EffectKind,
    pub range: TextRange,
    /// The first value evaluated after it.
    pub before: ValueId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EffectKind {
    /// `target` is changed in place; `result` is the arithmetic that did it, if it was that.
    Mutation {
        target: ValueId,
        result: Option<ValueId>,
    },
    /// Code that we cannot see runs, and is handed this call's operands.
    Call(ValueId),
    /// This value draws random numbers.
    Random(ValueId),
    /// Anything may happen: a `yield`, or a call made only for its effect.
    Opaque,
}

impl Flow {
    /// From the function's own file, with `self.name(..)` left as the call that it is.
    pub fn new(module: &Module, function: FunctionId) -> Self {
        build::flow(module, function, None)
    }

    /// Also sees through submodules that `__init__` defines, and through helpers in `sources`.
    /// What other code `changes` stays opaque.
    pub fn resolved(
        module: &Module,
        function: FunctionId,
        sources: &dyn Sources,
        changes: &dyn Changes,
    ) -> Self {
        build::flow(module, function, Some(build::Outside { sources, changes }))
    }

    /// The value that is written `$number`.
    pub fn id(&self, number: usize) -> Option<ValueId> {
        (number < self.values.len()).then_some(ValueId(number))
    }

    /// Whether `id` is the result of arithmetic that overwrote its first operand.
    pub fn is_in_place(&self, id: ValueId) -> bool {
        self.effects
            .iter()
            .any(|effect| matches!(effect.kind, EffectKind::Mutation { result, .. } if result == Some(id)))
    }

    /// A named argument of a [`Op::Torch`].
    pub fn argument(&self, id: ValueId, parameter: Arg) -> Option<ValueId> {
        let Op::Torch(operator, arguments) = self.op(id) else {
            return None;
        };
        arguments[operator.position(parameter)?]
    }

    /// The full path of the imported function that `id` is a call of.
    pub fn callee_path(&self, id: ValueId) -> Option<&str> {
        let Op::Call { callee, .. } = self.op(id) else {
            return None;
        };
        if let Op::Imported(path) = self.op(*callee) {
            Some(path)
        } else {
            None
        }
    }

    /// The receiver and the name of the method that `id` is a call of.
    pub fn method_call(&self, id: ValueId) -> Option<(ValueId, &str)> {
        let Op::Call { callee, .. } = self.op(id) else {
            return None;
        };
        if let Op::Attribute(receiver, name) = self.op(*callee) {
            Some((*receiver, name))
        } else {
            None
        }
    }

    /// An argument of an [`Op::Call`], by its keyword or else by its position.
    pub fn passed(&self, id: ValueId, keyword: &str, position: Option<usize>) -> Option<ValueId> {
        let Op::Call { arguments, .. } = self.op(id) else {
            return None;
        };
        let named = arguments
            .iter()
            .find(|(name, _)| name.as_deref() == Some(keyword));
        named
            .or_else(|| arguments.get(position?).filter(|(name, _)| name.is_none()))
            .map(|(_, value)| *value)
    }

    pub fn value(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }

    pub fn op(&self, id: ValueId) -> &Op {
        &self.value(id).op
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ValueId> + use<> {
        (0..self.values.len()).map(ValueId)
    }

    /// The value of the expression at `range`.
    pub fn value_at(&self, range: TextRange) -> Option<ValueId> {
        self.by_range.get(&range).copied()
    }

    /// The first expression of this function that gives `id`: for an inlined result, the helper's call.
    pub fn expression_of(&self, id: ValueId) -> Option<TextRange> {
        let ranges = self
            .by_range
            .iter()
            .filter(|(_, value)| **value == id)
            .map(|(range, _)| *range);
        ranges
            .filter(|range| self.value(id).statement.contains(*range))
            .min_by_key(|range| (range.end, range.length()))
    }

    pub fn number(&self, id: ValueId) -> Option<f64> {
        match self.op(id) {
            Op::Int(number) | Op::Float(number) => Some(*number),
            _ => None,
        }
    }

    /// Whether two values are certain to be equal: the same computation, with no side effect between.
    pub fn same(&self, a: ValueId, b: ValueId) -> bool {
        let mut pairs = vec![(a, b)];
        // Real spellings repeat a few steps at most; the budget keeps generated code cheap.
        for _ in 0..64 {
            let Some((a, b)) = pairs.pop() else {
                return true;
            };
            let first = self.value(a);
            let second = self.value(b);
            let is_constant = first.op.operands().is_empty() && !matches!(first.op, Op::Outer(_));
            if a == b {
                continue;
            }
            // A global that equals a literal now may be changed later.
            if !first.op.is_like(&second.op)
                || first.globals != second.globals
                || !is_constant && first.n_effects_before != second.n_effects_before
            {
                return false;
            }
            pairs.extend(first.op.operands().into_iter().zip(second.op.operands()));
        }
        false
    }

    /// The block of `id`, and those around it.
    pub fn blocks_around(&self, id: ValueId) -> Vec<BlockId> {
        let enclosing = |block: &BlockId| (block.0 > 0).then(|| self.blocks[block.0]);
        std::iter::successors(Some(self.value(id).block), enclosing).collect()
    }

    /// The bindings that may be in force when `at` is evaluated, the latest first.
    pub fn bindings_before(&self, at: ValueId) -> impl Iterator<Item = (usize, &Binding)> {
        let blocks = self.blocks_around(at);
        let bindings = self.bindings.iter().enumerate().rev();
        bindings.filter(move |(_, binding)| binding.before <= at && blocks.contains(&binding.block))
    }
}

impl Op {
    pub fn operands(&self) -> SmallVec<[ValueId; 4]> {
        match self {
            Self::Parameter(_) | Self::Outer(_) | Self::Imported(_) => SmallVec::new(),
            Self::Int(_)
            | Self::Float(_)
            | Self::Bool(_)
            | Self::None
            | Self::Ellipsis
            | Self::Str(_) => SmallVec::new(),
            Self::Attribute(only, _)
            | Self::Negate(only)
            | Self::Invert(only)
            | Self::Not(only)
            | Self::Item(only)
            | Self::Starred(only) => {
                smallvec![*only]
            }
            Self::Binary(_, left, right)
            | Self::Compare(_, left, right)
            | Self::Cast(left, right) => {
                smallvec![*left, *right]
            }
            Self::Sequence(all)
            | Self::Container(all)
            | Self::Slice(all)
            | Self::Merge(all)
            | Self::Unknown(all) => SmallVec::from_slice(all),
            Self::Index(base, indices) => std::iter::once(base).chain(indices).copied().collect(),
            Self::Torch(_, arguments) => arguments.iter().flatten().copied().collect(),
            Self::Call { callee, arguments } => std::iter::once(*callee)
                .chain(arguments.iter().map(|(_, value)| *value))
                .collect(),
            Self::Select {
                test,
                then,
                otherwise,
            } => smallvec![*test, *then, *otherwise],
        }
    }

    /// Whether equal operands would give equal results.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Attribute(_, a), Self::Attribute(_, b)) => a == b,
            (Self::Binary(a, ..), Self::Binary(b, ..)) => a == b,
            (Self::Negate(_), Self::Negate(_))
            | (Self::Invert(_), Self::Invert(_))
            | (Self::Not(_), Self::Not(_))
            | (Self::Cast(..), Self::Cast(..)) => true,
            (Self::Compare(a, ..), Self::Compare(b, ..)) => a == b,
            (Self::Index(_, a), Self::Index(_, b))
            | (Self::Sequence(a), Self::Sequence(b))
            | (Self::Slice(a), Self::Slice(b)) => a.len() == b.len(),
            (Self::Torch(a, first), Self::Torch(b, second)) => {
                a == b
                    && !a.is_random()
                    && first
                        .iter()
                        .map(Option::is_some)
                        .eq(second.iter().map(Option::is_some))
            }
            (
                Self::Str(None)
                | Self::Container(_)
                | Self::Unknown(_)
                | Self::Merge(_)
                | Self::Item(_)
                | Self::Call { .. },
                _,
            ) => false,
            _ => self == other,
        }
    }
}
