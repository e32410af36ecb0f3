//! The operations that values are computed by.

use hotfuse_ops::Operator;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};
use smallvec::{SmallVec, smallvec};

use super::ValueId;

/// How one value is computed from earlier ones.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// A parameter of the function, by its position.
    Parameter(usize),
    /// A name from outside the function that is neither an import nor a constant.
    Outer(String),
    /// An imported name or a built-in, by its full path: `torch.nn.functional.silu`,
    /// `builtins.len`.
    Imported(String),
    Int(f64),
    Float(f64),
    Bool(bool),
    None,
    Ellipsis,
    /// A string, with its text if it is a plain literal.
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
    /// Arithmetic, whether written with a sign, a method or a function. Roots, squares and
    /// reciprocals become powers.
    Binary(BinaryOperator, ValueId, ValueId),
    Negate(ValueId),
    /// `~x`.
    Invert(ValueId),
    /// `not x`.
    Not(ValueId),
    Compare(Comparison, ValueId, ValueId),
    /// `.to(dtype)`, `.float()` or `.type_as(other)`: the input, and a `torch.*` dtype or some
    /// `.dtype`.
    Cast(ValueId, ValueId),
    /// A torch function or method that has a signature, with its arguments in the signature's
    /// order.
    Torch(Operator, Vec<Option<ValueId>>),
    /// Any other call, with the keyword of each argument that has one.
    Call {
        callee: ValueId,
        arguments: Vec<(Option<String>, ValueId)>,
    },
    /// `then if test else otherwise`, or an `if` statement that only assigns variables.
    Select {
        test: ValueId,
        then: ValueId,
        otherwise: ValueId,
    },
    /// One of these values, depending on the path taken. At the top of a loop, only the value of
    /// the first round is listed.
    Merge(Vec<ValueId>),
    /// What a loop takes from this iterable.
    Item(ValueId),
    /// Anything else, with the values that it reads.
    Unknown(Vec<ValueId>),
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
}
