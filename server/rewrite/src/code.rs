//! The Python expressions that fixes write, as trees.
//!
//! A rule builds `torch.where(mask, x, 0).sum()` as
//! `torch("where").call(args![mask, x, 0]).method("sum", args![])`. It does not know what the file
//! calls `torch` or `x`, or where parentheses are needed: the printer decides that.

use std::fmt;
use std::ops::{RangeFrom, RangeTo};

use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

pub use crate::{args, tuple};

#[derive(Clone, Debug, PartialEq)]
pub enum Code {
    /// A value of the function's dataflow. It is printed as its variable, or as its own source.
    Value(ValueId),
    Int(i64),
    Float(f64),
    Bool(bool),
    /// A string literal that needs no escapes.
    Str(String),
    None,
    Ellipsis,
    /// One of Python's built-in names, such as `isinstance`.
    Builtin(&'static str),
    Member(Member),
    Attribute(Box<Code>, String),
    Call(Box<Code>, Vec<Argument>),
    Index(Box<Code>, Vec<Code>),
    Slice {
        start: Option<i32>,
        end: Option<i32>,
    },
    Tuple(Vec<Code>),
    /// `*items`, in a call or a tuple.
    Starred(Box<Code>),
    Negate(Box<Code>),
    Invert(Box<Code>),
    Not(Box<Code>),
    Binary(Box<Code>, BinaryOperator, Box<Code>),
    /// A comparison, which may be chained as `2 <= rank <= 8` is.
    Compare(Box<Code>, Vec<(Comparison, Code)>),
    And(Vec<Code>),
    Or(Vec<Code>),
    Conditional {
        then: Box<Code>,
        test: Box<Code>,
        otherwise: Box<Code>,
    },
    /// An expression that is always in parentheses.
    Parenthesized(Box<Code>),
    /// An expression that is in parentheses unless it is an atom, for the reader's sake.
    Grouped(Box<Code>),
    /// A placeholder for old source that stays, and that the new code is written around.
    Kept,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub keyword: Option<String>,
    pub value: Code,
}

/// The arguments of a call, written as in Python: `args![x, dim = -1]`.
#[macro_export]
macro_rules! args {
    (@[$($done:expr),*]) => { vec![$($done),*] };
    (@[$($done:expr),*] $keyword:ident = $value:expr $(, $($rest:tt)*)?) => {
        $crate::args!(
            @[$($done,)* $crate::code::Argument::keyword(stringify!($keyword), $value)]
            $($($rest)*)?
        )
    };
    (@[$($done:expr),*] $value:expr $(, $($rest:tt)*)?) => {
        $crate::args!(
            @[$($done,)* $crate::code::Argument::positional($value)] $($($rest)*)?
        )
    };
    ($($arguments:tt)*) => { $crate::args!(@[] $($arguments)*) };
}

/// A Python tuple: `tuple![1, x.shape().at(0)]`.
#[macro_export]
macro_rules! tuple {
    ($($item:expr),* $(,)?) => {
        $crate::code::Code::Tuple(vec![$($crate::code::Code::from($item)),*])
    };
}

impl Argument {
    pub fn positional(value: impl Into<Code>) -> Self {
        Self {
            keyword: None,
            value: value.into(),
        }
    }

    pub fn keyword(keyword: &str, value: impl Into<Code>) -> Self {
        Self {
            keyword: Some(keyword.to_owned()),
            value: value.into(),
        }
    }
}

/// A module that new code may use, whether or not the file imports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Package {
    Acl,
    Contextlib,
    Functional,
    Functools,
    Os,
    Torch,
    TorchNpu,
}

impl Package {
    pub const fn member(self, path: &'static str) -> Member {
        Member {
            package: self,
            path,
        }
    }

    /// The path by which the module is imported.
    pub fn path(self) -> &'static str {
        match self {
            Self::Acl => "acl",
            Self::Contextlib => "contextlib",
            Self::Functional => "torch.nn.functional",
            Self::Functools => "functools",
            Self::Os => "os",
            Self::Torch => "torch",
            Self::TorchNpu => "torch_npu",
        }
    }

    /// The name under which people usually import the module.
    pub fn usual_name(self) -> &'static str {
        match self {
            Self::Functional => "F",
            _ => self.path(),
        }
    }

    /// Whether importing the module fails without torch.
    pub fn needs_torch(self) -> bool {
        matches!(self, Self::Functional | Self::Torch | Self::TorchNpu)
    }
}

/// A function, a class or a constant of a known module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub package: Package,
    /// The member's path below its module, such as `silu` or `jit.is_tracing`.
    pub path: &'static str,
}

impl Member {
    /// Whether `resolved`, a full dotted path such as `torch.nn.functional.silu`, names this
    /// member.
    pub fn is_at(self, resolved: &str) -> bool {
        let below = resolved.strip_prefix(self.package.path());
        below.and_then(|below| below.strip_prefix('.')) == Some(self.path)
    }
}

/// The usual spelling, for messages: `F.silu`.
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.package.usual_name(), self.path)
    }
}

pub const fn torch(path: &'static str) -> Member {
    Package::Torch.member(path)
}

pub const fn functional(path: &'static str) -> Member {
    Package::Functional.member(path)
}

pub const fn torch_npu(path: &'static str) -> Member {
    Package::TorchNpu.member(path)
}

/// Builds a larger expression around `self`.
pub trait Build: Into<Code> {
    fn attribute(self, name: &str) -> Code {
        Code::Attribute(boxed(self), name.to_owned())
    }

    fn call(self, arguments: Vec<Argument>) -> Code {
        Code::Call(boxed(self), arguments)
    }

    fn method(self, name: &str, arguments: Vec<Argument>) -> Code {
        self.attribute(name).call(arguments)
    }

    /// Builds `self[index]`. A range such as `..-2` is a slice.
    fn at(self, index: impl Into<Code>) -> Code {
        self.indexed(vec![index.into()])
    }

    /// Builds `self[a, b]`.
    fn indexed(self, indices: Vec<Code>) -> Code {
        Code::Index(boxed(self), indices)
    }

    fn shape(self) -> Code {
        self.attribute("shape")
    }

    fn dtype(self) -> Code {
        self.attribute("dtype")
    }

    fn dim(self) -> Code {
        self.method("dim", Vec::new())
    }

    fn float(self) -> Code {
        self.method("float", Vec::new())
    }

    fn starred(self) -> Code {
        Code::Starred(boxed(self))
    }

    /// Builds `-self`.
    fn negated(self) -> Code {
        Code::Negate(boxed(self))
    }

    /// Builds `~self`.
    fn inverted(self) -> Code {
        Code::Invert(boxed(self))
    }

    fn binary(self, operator: BinaryOperator, right: impl Into<Code>) -> Code {
        Code::Binary(boxed(self), operator, boxed(right))
    }

    fn plus(self, right: impl Into<Code>) -> Code {
        self.binary(BinaryOperator::Add, right)
    }

    fn minus(self, right: impl Into<Code>) -> Code {
        self.binary(BinaryOperator::Sub, right)
    }

    fn times(self, right: impl Into<Code>) -> Code {
        self.binary(BinaryOperator::Mul, right)
    }

    fn compare(self, comparison: Comparison, right: impl Into<Code>) -> Code {
        Code::Compare(boxed(self), vec![(comparison, right.into())])
    }

    fn equals(self, right: impl Into<Code>) -> Code {
        self.compare(Comparison::Equal, right)
    }

    /// Builds `least <= self <= most`.
    fn between(self, least: impl Into<Code>, most: impl Into<Code>) -> Code {
        let bounds = [self.into(), most.into()].map(|right| (Comparison::LessEqual, right));
        Code::Compare(boxed(least), bounds.into())
    }

    /// Builds `self if test else otherwise`.
    fn if_else(self, test: impl Into<Code>, otherwise: impl Into<Code>) -> Code {
        Code::Conditional {
            then: boxed(self),
            test: boxed(test),
            otherwise: boxed(otherwise),
        }
    }

    fn parenthesized(self) -> Code {
        Code::Parenthesized(boxed(self))
    }

    fn grouped(self) -> Code {
        Code::Grouped(boxed(self))
    }
}

impl Build for Code {}
impl Build for &Code {}
impl Build for ValueId {}
impl Build for Member {}

/// Builds `not test`.
pub fn not(test: impl Into<Code>) -> Code {
    Code::Not(boxed(test))
}

fn boxed(code: impl Into<Code>) -> Box<Code> {
    Box::new(code.into())
}

impl Code {
    /// `value` if the old code gives one, and else the `default`.
    pub fn value_or(value: Option<ValueId>, default: impl Into<Self>) -> Self {
        value.map_or_else(|| default.into(), Self::Value)
    }

    /// The values of the dataflow that the code reads, from left to right.
    pub fn values(&self) -> Vec<ValueId> {
        let mut values = Vec::new();
        self.visit(&mut |part| {
            if let Self::Value(id) = part {
                values.push(*id);
            }
        });
        values
    }

    /// Calls `visitor` with this expression and with each one inside it, from left to right.
    pub fn visit(&self, visitor: &mut impl FnMut(&Self)) {
        visitor(self);
        for part in self.parts() {
            part.visit(visitor);
        }
    }

    fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Value(_)
            | Self::Int(_)
            | Self::Float(_)
            | Self::Bool(_)
            | Self::Str(_)
            | Self::None
            | Self::Ellipsis
            | Self::Builtin(_)
            | Self::Member(_)
            | Self::Slice { .. }
            | Self::Kept => Vec::new(),
            Self::Attribute(inner, _)
            | Self::Starred(inner)
            | Self::Negate(inner)
            | Self::Invert(inner)
            | Self::Not(inner)
            | Self::Parenthesized(inner)
            | Self::Grouped(inner) => vec![inner],
            Self::Binary(left, _, right) => vec![left, right],
            Self::Conditional {
                then,
                test,
                otherwise,
            } => vec![then, test, otherwise],
            Self::Tuple(items) | Self::And(items) | Self::Or(items) => items.iter().collect(),
            Self::Index(base, indices) => std::iter::once(&**base).chain(indices).collect(),
            Self::Call(callee, arguments) => {
                let values = arguments.iter().map(|argument| &argument.value);
                std::iter::once(&**callee).chain(values).collect()
            }
            Self::Compare(first, rest) => {
                let others = rest.iter().map(|(_, operand)| operand);
                std::iter::once(&**first).chain(others).collect()
            }
        }
    }
}

macro_rules! conversions {
    ($($source:ident: $type:ty => $code:expr,)*) => {$(
        impl From<$type> for Code {
            fn from($source: $type) -> Self {
                $code
            }
        }
    )*};
}

conversions! {
    code: &Code => code.clone(),
    id: ValueId => Self::Value(id),
    member: Member => Self::Member(member),
    number: i32 => Self::Int(number.into()),
    number: i64 => Self::Int(number),
    number: usize => Self::Int(number as i64),
    number: f64 => Self::Float(number),
    truth: bool => Self::Bool(truth),
    text: &str => Self::Str(text.to_owned()),
    range: RangeFrom<i32> => Self::Slice { start: Some(range.start), end: None },
    range: RangeTo<i32> => Self::Slice { start: None, end: Some(range.end) },
}
