//! What elementwise operators compute for one number, where Rust has no such function.

use std::f64::consts::SQRT_2;

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

pub fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn logsigmoid(x: f64) -> f64 {
    -softplus(-x)
}

pub fn hardsigmoid(x: f64) -> f64 {
    (x + 3.0).clamp(0.0, 6.0) / 6.0
}

/// The distribution function of the standard normal distribution.
pub fn ndtr(x: f64) -> f64 {
    libm::erfc(-x / SQRT_2) / 2.0
}

pub fn relu(x: f64) -> f64 {
    x.max(0.0)
}

pub fn relu6(x: f64) -> f64 {
    relu(x).min(6.0)
}
