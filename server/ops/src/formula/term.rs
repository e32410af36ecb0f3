//! The expressions that formulas are written in.

use std::ops::{Add, Div, Mul, Neg, Sub};

/// A function of numbers that a kernel's language has, or can be taught in a few lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Primitive {
    Abs,
    Add,
    Cos,
    Div,
    Equal,
    Erf,
    Exp,
    Expm1,
    Less,
    LessEqual,
    Log,
    Log1p,
    /// As in torch, the result is NaN if either operand is. The same holds for `Minimum`.
    Maximum,
    Minimum,
    Mul,
    Neg,
    Pow,
    Rsqrt,
    Sigmoid,
    Sin,
    Sqrt,
    Sub,
    Tanh,
    /// Takes a condition, the value where it holds, and the value elsewhere.
    Where,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    Argument(usize),
    Number(f64),
    /// In a gradient, the operator's result.
    Result,
    /// In a gradient, the gradient of the operator's result.
    Gradient,
    /// In a clamp's gradient, the share that the input gets where it equals the bound. This share
    /// differs between releases of torch.
    ShareAtBound,
    Apply(Primitive, Vec<Term>),
}

impl Primitive {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }

    /// A comparison gives 1 where it holds, and 0 elsewhere.
    pub fn evaluate(self, operands: &[f64]) -> f64 {
        let at = |position: usize| operands[position];
        match self {
            Self::Abs => at(0).abs(),
            Self::Add => at(0) + at(1),
            Self::Cos => at(0).cos(),
            Self::Div => at(0) / at(1),
            Self::Equal => f64::from(at(0) == at(1)),
            Self::Erf => libm::erf(at(0)),
            Self::Exp => at(0).exp(),
            Self::Expm1 => at(0).exp_m1(),
            Self::Less => f64::from(at(0) < at(1)),
            Self::LessEqual => f64::from(at(0) <= at(1)),
            Self::Log => at(0).ln(),
            Self::Log1p => at(0).ln_1p(),
            Self::Maximum => at(0).max(at(1)),
            Self::Minimum => at(0).min(at(1)),
            Self::Mul => at(0) * at(1),
            Self::Neg => -at(0),
            Self::Pow => at(0).powf(at(1)),
            Self::Rsqrt => at(0).sqrt().recip(),
            Self::Sigmoid => crate::scalar::sigmoid(at(0)),
            Self::Sin => at(0).sin(),
            Self::Sqrt => at(0).sqrt(),
            Self::Sub => at(0) - at(1),
            Self::Tanh => at(0).tanh(),
            Self::Where => at(if at(0) == 0.0 { 2 } else { 1 }),
        }
    }

    pub(super) fn of(self, operand: Term) -> Term {
        Term::Apply(self, vec![operand])
    }

    pub(super) fn between(self, left: impl Into<Term>, right: impl Into<Term>) -> Term {
        Term::Apply(self, vec![left.into(), right.into()])
    }
}

/// The first argument.
pub(super) fn x() -> Term {
    Term::Argument(0)
}

pub(super) fn second() -> Term {
    Term::Argument(1)
}

pub(super) fn third() -> Term {
    Term::Argument(2)
}

/// The result.
pub(super) fn y() -> Term {
    Term::Result
}

pub(super) fn grad() -> Term {
    Term::Gradient
}

pub(super) fn when(condition: Term, then: impl Into<Term>, otherwise: impl Into<Term>) -> Term {
    let operands = vec![condition, then.into(), otherwise.into()];
    Term::Apply(Primitive::Where, operands)
}

impl From<f64> for Term {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl Neg for Term {
    type Output = Self;

    fn neg(self) -> Self {
        Primitive::Neg.of(self)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),+) => {$(
        impl<Right: Into<Term>> $name<Right> for Term {
            type Output = Term;

            fn $method(self, right: Right) -> Term {
                Primitive::$name.between(self, right)
            }
        }

        impl $name<Term> for f64 {
            type Output = Term;

            fn $method(self, right: Term) -> Term {
                Primitive::$name.between(self, right)
            }
        }
    )+};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
