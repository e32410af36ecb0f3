//! Reads `baddbmm` as the first product of an attention, with its scale and its bias.

use hotfuse_semantic::flow::{Op, ValueId};

use crate::function::FunctionModel;
use crate::patterns::scores::{Adjustment, Factor, Scores, Switch};

/// Puts the scale and the bias of the `baddbmm` that `scores` come from before their other steps.
/// Returns `None` unless `beta` is 0 or 1 on every path.
pub(super) fn with_own_steps(model: &FunctionModel<'_>, mut scores: Scores) -> Option<Scores> {
    let Some([addend, ..]) = model.accumulated_product(scores.input) else {
        return Some(scores);
    };
    let passed = |keyword| model.flow.passed(scores.input, keyword, None);
    let mut steps = Vec::new();
    if let Some(value) = passed("alpha") {
        let factor = Factor {
            value,
            divides: false,
        };
        steps.push((Adjustment::Scale(factor), None));
    }
    match passed("beta") {
        Some(beta) if model.is_number(beta, 0.0) => {}
        Some(beta) if !model.is_number(beta, 1.0) => {
            let (bias, switch) = optional_bias(model, addend, beta)?;
            steps.push((Adjustment::Bias(bias), Some(switch)));
            scores.chain.push(addend);
        }
        _ => steps.push((Adjustment::Bias(addend), None)),
    }
    scores.steps.splice(..0, steps);
    Some(scores)
}

/// The bias and its condition, if one test chooses both `beta` and the addend: a mask with 1, or
/// a spare buffer with 0.
fn optional_bias(
    model: &FunctionModel<'_>,
    addend: ValueId,
    beta: ValueId,
) -> Option<(ValueId, Switch)> {
    let choice = |id| match *model.op(id) {
        Op::Select {
            test,
            then,
            otherwise,
        } => Some((test, [then, otherwise])),
        _ => None,
    };
    let (test, addends) = choice(addend)?;
    let (_, betas) = choice(beta).filter(|&(other, _)| model.flow.same(test, other))?;
    let added = (0..2)
        .find(|&arm| model.is_number(betas[arm], 1.0) && model.is_number(betas[1 - arm], 0.0))?;
    Some((addends[added], Switch::new(test, added == 1)))
}
