//! Arithmetic, powers, and choices between values.

use super::Formula;
use super::term::Primitive::{Equal, Less, Log, Maximum, Minimum, Pow, Rsqrt, Sqrt};
use super::term::{Term, grad, second, third, when, x, y};

/// Up to this whole exponent, a power is written as a product.
const MAX_FACTORS: f64 = 4.0;

pub fn add() -> Formula {
    Formula::of(["input", "other"], x() + second(), [grad(), grad()])
}

pub fn sub() -> Formula {
    Formula::of(["input", "other"], x() - second(), [grad(), -grad()])
}

pub fn mul() -> Formula {
    let gradients = [grad() * second(), grad() * x()];
    Formula::of(["input", "other"], x() * second(), gradients)
}

pub fn div() -> Formula {
    let gradients = [grad() / second(), -grad() * (y() / second())];
    Formula::of(["input", "other"], x() / second(), gradients)
}

pub fn neg() -> Formula {
    Formula::unary(-x(), -grad())
}

pub fn addcmul() -> Formula {
    let factor = || Term::Argument(3);
    let value = x() + factor() * second() * third();
    let scaled = || grad() * factor();
    let gradients = [grad(), scaled() * third(), scaled() * second()];
    Formula::of(["input", "tensor1", "tensor2"], value, gradients).with_setting("value", 1.0)
}

pub fn addcdiv() -> Formula {
    let factor = || Term::Argument(3);
    let value = x() + factor() * second() / third();
    let scaled = || grad() * factor() / third();
    let gradients = [grad(), scaled(), -scaled() * (second() / third())];
    Formula::of(["input", "tensor1", "tensor2"], value, gradients).with_setting("value", 1.0)
}

pub fn lerp() -> Formula {
    let distance = || second() - x();
    // Starting from the nearer end keeps both ends exact.
    let value = when(
        Less.between(third(), 0.5),
        x() + third() * distance(),
        second() - distance() * (1.0 - third()),
    );
    let gradients = [
        grad() * (1.0 - third()),
        grad() * third(),
        grad() * distance(),
    ];
    Formula::of(["input", "end", "weight"], value, gradients)
}

pub fn pow() -> Formula {
    let slope = second() * Pow.between(x(), second() - 1.0);
    let of_base = when(Equal.between(second(), 0.0), 0.0, grad() * slope);
    let growth = || y() * Log.of(x());
    let at_zero = when(Less.between(second(), 0.0), growth(), 0.0);
    let of_exponent = grad() * when(Equal.between(x(), 0.0), at_zero, growth());
    let value = Pow.between(x(), second());
    Formula::of(["input", "exponent"], value, [of_base, of_exponent])
}

pub fn square() -> Formula {
    Formula::unary(x() * x(), grad() * (2.0 * x()))
}

pub fn sqrt() -> Formula {
    Formula::unary(Sqrt.of(x()), grad() / (2.0 * y()))
}

pub fn rsqrt() -> Formula {
    Formula::unary(Rsqrt.of(x()), -0.5 * grad() * (y() * y() * y()))
}

pub fn reciprocal() -> Formula {
    Formula::unary(1.0 / x(), -grad() * (y() * y()))
}

/// The power with this exponent, if it has a cheaper formula than [`pow`].
pub fn fixed_power(exponent: f64) -> Option<Formula> {
    let product = |n_factors: f64| (1..n_factors as u32).fold(x(), |so_far, _| so_far * x());
    let is_whole = exponent.fract() == 0.0;
    Some(match exponent {
        0.5 => sqrt(),
        -0.5 => rsqrt(),
        -1.0 => reciprocal(),
        _ if is_whole && (2.0..=MAX_FACTORS).contains(&exponent) => {
            let slope = exponent * product(exponent - 1.0);
            Formula::unary(product(exponent), grad() * slope)
        }
        _ if is_whole && (2.0..=MAX_FACTORS).contains(&-exponent) => {
            let slope = exponent / product(1.0 - exponent);
            Formula::unary(1.0 / product(-exponent), grad() * slope)
        }
        _ => return None,
    })
}

pub fn maximum() -> Formula {
    let gradients = [unless_below(x(), second()), unless_below(second(), x())];
    Formula::of(
        ["input", "other"],
        Maximum.between(x(), second()),
        gradients,
    )
}

pub fn minimum() -> Formula {
    let gradients = [unless_below(second(), x()), unless_below(x(), second())];
    Formula::of(
        ["input", "other"],
        Minimum.between(x(), second()),
        gradients,
    )
}

pub fn clamp_min() -> Formula {
    let gradients = [
        only_below(second(), x(), Term::ShareAtBound),
        only_below(x(), second(), 1.0 - Term::ShareAtBound),
    ];
    Formula::of(["input", "min"], Maximum.between(x(), second()), gradients)
}

pub fn clamp_max() -> Formula {
    let gradients = [
        only_below(x(), second(), Term::ShareAtBound),
        only_below(second(), x(), 1.0 - Term::ShareAtBound),
    ];
    Formula::of(["input", "max"], Minimum.between(x(), second()), gradients)
}

pub fn choice() -> Formula {
    let gradients = [0.0.into(), when(x(), grad(), 0.0), when(x(), 0.0, grad())];
    let value = when(x(), second(), third());
    Formula::of(["condition", "input", "other"], value, gradients)
}

pub fn masked_fill() -> Formula {
    let mask = second;
    let gradients = [
        when(mask(), 0.0, grad()),
        0.0.into(),
        when(mask(), grad(), 0.0),
    ];
    let value = when(mask(), third(), x());
    Formula::of(["input", "mask", "value"], value, gradients)
}

/// No gradient where `left` is below `right`, and half of it where the two are equal.
fn unless_below(left: Term, right: Term) -> Term {
    let kept = when(
        Equal.between(left.clone(), right.clone()),
        0.5 * grad(),
        grad(),
    );
    when(Less.between(left, right), 0.0, kept)
}

/// The gradient where `left` is below `right`, and its `share` where the two are equal.
fn only_below(left: Term, right: Term, share: Term) -> Term {
    let at_bound = when(
        Equal.between(left.clone(), right.clone()),
        grad() * share,
        0.0,
    );
    when(Less.between(left, right), grad(), at_bound)
}
