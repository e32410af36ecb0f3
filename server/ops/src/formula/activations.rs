//! The activations of `torch.nn.functional`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Formula;
use super::functions::{normal_density, normal_distribution};
use super::term::Primitive::{
    Abs, Exp, Expm1, Less, LessEqual, Log1p, Maximum, Minimum, Sigmoid, Tanh,
};
use super::term::{Term, grad, second, third, when, x, y};

pub fn celu() -> Formula {
    let alpha = second;
    let value = where_positive(x(), alpha() * Expm1.of(x() / alpha()));
    let gradient = where_positive(grad(), grad() * Exp.of(x() / alpha()));
    Formula::unary(value, gradient).with_setting("alpha", 1.0)
}

pub fn elu() -> Formula {
    let alpha = second;
    let value = where_positive(x(), alpha() * Expm1.of(x()));
    let gradient = where_positive(grad(), grad() * alpha() * Exp.of(x()));
    Formula::unary(value, gradient).with_setting("alpha", 1.0)
}

pub fn selu() -> Formula {
    const ALPHA: f64 = 1.673_263_242_354_377_2;
    const SCALE: f64 = 1.050_700_987_355_480_5;

    let value = SCALE * where_positive(x(), ALPHA * Expm1.of(x()));
    let slope = SCALE * where_positive(1.0.into(), ALPHA * Exp.of(x()));
    Formula::unary(value, grad() * slope)
}

pub fn gelu() -> Formula {
    let slope = normal_distribution() + x() * normal_density();
    Formula::unary(x() * normal_distribution(), grad() * slope)
}

/// GELU with `approximate="tanh"`.
pub fn gelu_tanh() -> Formula {
    const SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f64 = 0.044_715;

    let bent = || Tanh.of(SCALE * (x() + CUBIC * (x() * x() * x())));
    let inner_slope = SCALE * (1.0 + 3.0 * CUBIC * (x() * x()));
    let slope = 0.5 * (1.0 + bent()) + 0.5 * x() * (1.0 - bent() * bent()) * inner_slope;
    Formula::unary(0.5 * x() * (1.0 + bent()), grad() * slope)
}

pub fn hardsigmoid() -> Formula {
    let gradient = when(Less.between(Abs.of(x()), 3.0), grad() / 6.0, 0.0);
    Formula::unary(ramp(), gradient)
}

pub fn hardswish() -> Formula {
    let unless_low = when(Less.between(x(), 3.0), grad() * (x() / 3.0 + 0.5), grad());
    let gradient = when(LessEqual.between(x(), -3.0), 0.0, unless_low);
    Formula::unary(x() * ramp(), gradient)
}

pub fn hardtanh() -> Formula {
    bounded(second(), third())
        .with_setting("min_val", -1.0)
        .with_setting("max_val", 1.0)
}

pub fn leaky_relu() -> Formula {
    let value = where_positive(x(), x() * second());
    let gradient = where_positive(grad(), grad() * second());
    Formula::unary(value, gradient).with_setting("negative_slope", 0.01)
}

pub fn logsigmoid() -> Formula {
    let value = Minimum.between(x(), 0.0) - Log1p.of(Exp.of(-Abs.of(x())));
    Formula::unary(value, grad() * Sigmoid.of(-x()))
}

pub fn mish() -> Formula {
    let gate = || Tanh.of(Log1p.of(Exp.of(x())));
    let slope = gate() + x() * Sigmoid.of(x()) * (1.0 - gate() * gate());
    Formula::unary(x() * gate(), grad() * slope)
}

pub fn relu() -> Formula {
    let gradient = when(LessEqual.between(x(), 0.0), 0.0, grad());
    Formula::unary(Maximum.between(x(), 0.0), gradient)
}

pub fn relu6() -> Formula {
    bounded(0.0.into(), 6.0.into())
}

pub fn silu() -> Formula {
    let gate = || Sigmoid.of(x());
    let gradient = grad() * gate() * (1.0 + x() * (1.0 - gate()));
    Formula::unary(x() * gate(), gradient)
}

pub fn softplus() -> Formula {
    let scaled = || x() * second();
    let is_linear = || Less.between(third(), scaled());
    let value = when(is_linear(), x(), Log1p.of(Exp.of(scaled())) / second());
    let gradient = when(is_linear(), grad(), grad() * Sigmoid.of(scaled()));
    Formula::unary(value, gradient)
        .with_setting("beta", 1.0)
        .with_setting("threshold", 20.0)
}

pub fn softsign() -> Formula {
    let divisor = || 1.0 + Abs.of(x());
    Formula::unary(x() / divisor(), grad() * (1.0 - Abs.of(y())) / divisor())
}

fn where_positive(then: Term, otherwise: Term) -> Term {
    when(Less.between(0.0, x()), then, otherwise)
}

/// Rises from 0 at -3 to 1 at 3.
fn ramp() -> Term {
    Minimum.between(Maximum.between(x() + 3.0, 0.0), 6.0) / 6.0
}

/// Unlike a clamp, this gives no gradient at a bound in any release of torch.
fn bounded(low: Term, high: Term) -> Formula {
    let value = Minimum.between(Maximum.between(x(), low.clone()), high.clone());
    let below_high = when(Less.between(x(), high), grad(), 0.0);
    Formula::unary(value, when(Less.between(low, x()), below_high, 0.0))
}
