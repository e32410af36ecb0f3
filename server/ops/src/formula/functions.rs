//! The elementary functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, LOG10_E};

use super::Formula;
use super::term::Primitive::{
    Abs, Cos, Equal, Erf, Exp, Expm1, Less, Log, Log1p, Sigmoid, Sin, Sqrt, Tanh,
};
use super::term::{Term, grad, when, x, y};

pub fn abs() -> Formula {
    let if_negative = when(Less.between(x(), 0.0), -1.0, 0.0);
    let sign = when(Less.between(0.0, x()), 1.0, if_negative);
    Formula::unary(Abs.of(x()), grad() * sign)
}

pub fn cos() -> Formula {
    Formula::unary(Cos.of(x()), grad() * -Sin.of(x()))
}

pub fn sin() -> Formula {
    Formula::unary(Sin.of(x()), grad() * Cos.of(x()))
}

pub fn erf() -> Formula {
    let slope = FRAC_2_SQRT_PI * Exp.of(-(x() * x()));
    Formula::unary(Erf.of(x()), grad() * slope)
}

pub fn ndtr() -> Formula {
    Formula::unary(normal_distribution(), grad() * normal_density())
}

pub fn exp() -> Formula {
    Formula::unary(Exp.of(x()), grad() * y())
}

pub fn expm1() -> Formula {
    Formula::unary(Expm1.of(x()), grad() * (y() + 1.0))
}

pub fn log() -> Formula {
    Formula::unary(Log.of(x()), grad() / x())
}

pub fn log10() -> Formula {
    Formula::unary(Log.of(x()) * LOG10_E, grad() * LOG10_E / x())
}

pub fn log1p() -> Formula {
    Formula::unary(Log1p.of(x()), grad() / (x() + 1.0))
}

pub fn log2() -> Formula {
    Formula::unary(Log.of(x()) * LOG2_E, grad() * LOG2_E / x())
}

pub fn sigmoid() -> Formula {
    Formula::unary(Sigmoid.of(x()), grad() * (1.0 - y()) * y())
}

pub fn tanh() -> Formula {
    Formula::unary(Tanh.of(x()), grad() * (1.0 - y() * y()))
}

/// The square root that ends a norm or a standard deviation, whose gradient at zero is zero.
pub fn root_of_sum() -> Formula {
    let gradient = when(Equal.between(y(), 0.0), 0.0, grad() / (2.0 * y()));
    Formula::unary(Sqrt.of(x()), gradient)
}

pub(super) fn normal_distribution() -> Term {
    0.5 * (1.0 + Erf.of(x() * FRAC_1_SQRT_2))
}

pub(super) fn normal_density() -> Term {
    0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * Exp.of(-0.5 * (x() * x()))
}
