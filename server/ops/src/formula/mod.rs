//! What pointwise operators compute, and their derivatives, in a few primitives.

pub mod activations;
pub mod arithmetic;
pub mod functions;
mod term;

pub use self::term::{Primitive, Term};

/// One pointwise operator. Where it has no derivative, the gradients are those that torch gives.
#[derive(Clone, Debug, PartialEq)]
pub struct Formula {
    /// The parameters in their positional order. [`Term::Argument`] counts in this list.
    pub parameters: Vec<Parameter>,
    pub value: Term,
    /// The gradient of each of the first parameters. The others take only Python numbers.
    pub gradients: Vec<Term>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parameter {
    pub keyword: &'static str,
    pub default: Option<f64>,
}

impl Formula {
    /// A function of `input` alone.
    fn unary(value: Term, gradient: Term) -> Self {
        Self::of(["input"], value, [gradient])
    }

    fn of<const N: usize>(keywords: [&'static str; N], value: Term, gradients: [Term; N]) -> Self {
        let required = |keyword| Parameter {
            keyword,
            default: None,
        };
        Self {
            parameters: keywords.map(required).to_vec(),
            value,
            gradients: gradients.to_vec(),
        }
    }

    /// Adds a parameter that takes a Python number.
    fn with_setting(mut self, keyword: &'static str, default: f64) -> Self {
        self.parameters.push(Parameter {
            keyword,
            default: Some(default),
        });
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Operator;

    fn evaluate(term: &Term, formula: &Formula, arguments: &[f64]) -> f64 {
        let (primitive, operands) = match term {
            Term::Argument(position) => return arguments[*position],
            Term::Number(number) => return *number,
            Term::Result => return evaluate(&formula.value, formula, arguments),
            Term::Gradient | Term::ShareAtBound => return 1.0,
            Term::Apply(primitive, operands) => (primitive, operands),
        };
        let value = |operand| evaluate(operand, formula, arguments);
        primitive.evaluate(&operands.iter().map(value).collect::<Vec<_>>())
    }

    #[test]
    fn each_gradient_is_the_slope_of_its_value() {
        const STEP: f64 = 1e-6;
        let in_table = Operator::ALL.iter().filter_map(|found| found.formula());
        let powers = [-3.0, -1.0, -0.5, 0.5, 2.0, 3.0].map(arithmetic::fixed_power);
        let others = [activations::gelu_tanh(), functions::root_of_sum()];
        let formulas = in_table.chain(powers.into_iter().flatten()).chain(others);
        for formula in formulas {
            let mut n_compared = 0;
            for point in [[0.3, 1.7, 0.6], [-1.3, 0.4, 2.2], [4.1, -0.8, 1.1]] {
                let defaults = formula.parameters.iter().zip(point);
                let arguments: Vec<_> = defaults
                    .map(|(parameter, value)| parameter.default.unwrap_or(value))
                    .chain([1.0])
                    .collect();
                for (position, gradient) in formula.gradients.iter().enumerate() {
                    let moved = |step: f64| {
                        let mut moved = arguments.clone();
                        moved[position] += step;
                        evaluate(&formula.value, &formula, &moved)
                    };
                    let slope = (moved(STEP) - moved(-STEP)) / (2.0 * STEP);
                    if slope.is_finite() {
                        let stated = evaluate(gradient, &formula, &arguments);
                        assert!((slope - stated).abs() < 1e-5, "{formula:?} at {point:?}");
                        n_compared += 1;
                    }
                }
            }
            assert!(n_compared > 0, "{formula:?}");
        }
    }
}
