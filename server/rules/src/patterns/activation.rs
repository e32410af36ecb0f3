//! Activation functions, as one call or as a chain, alone or times a gate.

use std::array;
use std::f64::consts::{FRAC_2_PI, SQRT_2};

use hotfuse_ops::{Arg, Operator, scalar};
use hotfuse_semantic::flow::{Op, ValueId};

use super::probe::{Formula, Probe, RowShape};
use crate::function::FunctionModel;

/// Operators that make a function piecewise. Sample numbers cannot show that such a function has no
/// further piece, so only a match of Hardsigmoid or Hardswish may use these operators.
const PIECEWISE: &[Operator] = &[
    Operator::Clamp,
    Operator::ClampMax,
    Operator::ClampMin,
    Operator::Hardsigmoid,
    Operator::Hardtanh,
    Operator::Maximum,
    Operator::Minimum,
    Operator::Relu,
    Operator::Relu6,
];

const PROBE: Probe = Probe {
    rows: &[
        [-0.013, 0.21, -0.47, 0.74, -0.98, 1.23, -1.51],
        [1.79, -2.07, 2.42, -2.71, 2.96, -2.95, 3.04],
        [-3.06, 3.9, -4.8, 6.3, -7.7, 13.0, -17.0],
        [0.55, -0.75, 1.0, 35.0, -41.0, 1e9, -1e9],
    ],
    triggers: &[
        Operator::Clamp,
        Operator::ClampMax,
        Operator::ClampMin,
        Operator::Erf,
        Operator::Erfc,
        Operator::Exp,
        Operator::Gelu,
        Operator::Hardsigmoid,
        Operator::Hardtanh,
        Operator::Logsigmoid,
        Operator::Ndtr,
        Operator::Relu6,
        Operator::Sigmoid,
        Operator::Silu,
        Operator::Softplus,
        Operator::Tanh,
    ],
    functions: &[
        Operator::Log,
        Operator::Log1p,
        Operator::Maximum,
        Operator::Minimum,
        Operator::Relu,
    ],
    max_sides: 1,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ActivationKind {
    ExactGelu,
    TanhGelu,
    QuickGelu,
    Hardsigmoid,
    Hardswish,
    Mish,
    Sigmoid,
    Silu,
}

pub(crate) struct Activation {
    pub(crate) function: ActivationKind,
    /// The value that the activation's result is multiplied by.
    pub(crate) gate: Option<ValueId>,
    pub(crate) step: Formula,
}

impl ActivationKind {
    const ALL: [Self; 8] = [
        Self::ExactGelu,
        Self::TanhGelu,
        Self::QuickGelu,
        Self::Hardsigmoid,
        Self::Hardswish,
        Self::Mish,
        Self::Sigmoid,
        Self::Silu,
    ];

    pub(super) fn at(self, x: f64) -> f64 {
        match self {
            Self::ExactGelu => x * libm::erfc(-x / SQRT_2) / 2.0,
            Self::TanhGelu => {
                x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0
            }
            Self::QuickGelu => x * scalar::sigmoid(1.702 * x),
            Self::Hardsigmoid => scalar::hardsigmoid(x),
            Self::Hardswish => x * scalar::hardsigmoid(x),
            Self::Mish => x * scalar::softplus(x).tanh(),
            Self::Sigmoid => scalar::sigmoid(x),
            Self::Silu => scalar::silu(x),
        }
    }
}

/// The activations of a function, including those in its inlined helpers.
pub(crate) fn activations<'a>(model: &'a FunctionModel<'_>) -> &'a [Activation] {
    model.memoised::<Vec<Activation>>(|| {
        PROBE
            .run_with_helpers(model)
            .into_iter()
            .filter_map(|step| recognise(model, step))
            .collect()
    })
}

fn recognise(model: &FunctionModel<'_>, step: Formula) -> Option<Activation> {
    let gate = step.sides.first().copied();
    if gate.is_some_and(|gate| gate.is_optional || gate.is_scalar) {
        return None;
    }
    let fits = |function: &ActivationKind| {
        step.computes(&PROBE, |row| {
            array::from_fn(|at| function.at(row[at]) * gate.map_or(1.0, |gate| gate.row[at]))
        }) && (matches!(
            function,
            ActivationKind::Hardsigmoid | ActivationKind::Hardswish
        ) || !step.uses(model, PIECEWISE))
    };
    let function = ActivationKind::ALL
        .into_iter()
        .find(fits)
        .filter(|_| step.layout == RowShape::Full && step.axis.is_none())?;
    model.is_torch_chain(&step.chain).then_some(Activation {
        function,
        gate: gate.map(|gate| gate.id),
        step,
    })
}

/// Which function a call of `F.gelu` is.
pub(crate) fn gelu_of(model: &FunctionModel<'_>, call: ValueId) -> Option<ActivationKind> {
    match model
        .argument(call, Arg::Approximate)
        .map(|name| model.op(name))
    {
        None => Some(ActivationKind::ExactGelu),
        Some(Op::Str(Some(name))) => Some(if name == "tanh" {
            ActivationKind::TanhGelu
        } else {
            ActivationKind::ExactGelu
        }),
        Some(_) => None,
    }
}
