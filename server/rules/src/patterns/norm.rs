//! RMSNorm and LayerNorm over the last axis, with or without a weight and a bias.

use std::array;

use hotfuse_ops::Operator;
use hotfuse_rewrite::code::{Build, Code, tuple};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Pow, Sub};

use super::probe::{Formula, ORDINARY_ROWS, Probe, Row, RowShape, Side, mean};

use crate::function::FunctionModel;

const PROBE: Probe = Probe {
    rows: ORDINARY_ROWS,
    triggers: &[
        Operator::Mean,
        Operator::Norm,
        Operator::Std,
        Operator::StdMean,
        Operator::Sum,
        Operator::Var,
        Operator::VarMean,
    ],
    functions: &[Operator::Abs, Operator::Unsqueeze],
    max_sides: 3,
};

/// One way to read a piece of code as a norm.
#[derive(Clone)]
pub(crate) struct Norm {
    pub(crate) root: ValueId,
    pub(crate) x: ValueId,
    pub(crate) eps: Option<ValueId>,
    pub(crate) weight: Option<ValueId>,
    pub(crate) bias: Option<ValueId>,
    /// Whether the weight or the bias may be `None`.
    pub(crate) has_optional: bool,
    pub(crate) chain: Vec<ValueId>,
}

/// Each way to read code of this function as a norm. A centred norm is a LayerNorm.
pub(crate) fn readings(model: &FunctionModel<'_>, is_centred: bool) -> Vec<Norm> {
    let own = candidates(model).iter().filter(|step| step.is_own(model));
    own.filter_map(|step| recognise(model, step, is_centred))
        .collect()
}

/// Like [`readings`], but also returns the norms that lie entirely in an inlined helper or
/// submodule.
pub(crate) fn readings_with_helpers(model: &FunctionModel<'_>, is_centred: bool) -> Vec<Norm> {
    candidates(model)
        .iter()
        .filter_map(|step| recognise(model, step, is_centred))
        .collect()
}

/// Whether `id` is a root of a mean or a variance, as every norm takes.
pub(crate) fn is_anchor(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let Op::Binary(Pow, base, exponent) = *model.op(id) else {
        return false;
    };
    let is_statistic = |id| model.input_of(id, PROBE.triggers).is_some();
    let mut terms = model.commuted(base, Add).into_iter();
    model
        .flow
        .number(exponent)
        .is_some_and(|power| power.abs() == 0.5)
        && (is_statistic(base)
            || terms.any(|(term, _)| is_statistic(term) || matches!(model.op(term), Op::Merge(_))))
}

fn candidates<'a>(model: &'a FunctionModel<'_>) -> &'a [Formula] {
    struct Candidates(Vec<Formula>);
    &model
        .memoised(|| Candidates(PROBE.run_with_helpers(model)))
        .0
}

fn recognise(model: &FunctionModel<'_>, step: &Formula, is_centred: bool) -> Option<Norm> {
    // An `x` whose mean has been subtracted is a step inside a LayerNorm, not the input of an
    // RMSNorm.
    let was_centred = match *model.op(model.uncast(step.x)) {
        Op::Binary(Sub, _, mean) => model.input_of(mean, Operator::Mean).is_some(),
        _ => false,
    };
    if step.layout != RowShape::Full || was_centred || !model.is_last_axis(step.x, step.axis?) {
        return None;
    }
    let (scalars, rows): (Vec<Side>, Vec<Side>) =
        step.sides.iter().partition(|side| side.is_scalar);
    let eps = match scalars[..] {
        [] => None,
        [eps] if is_setting(model, eps.id) && !eps.is_optional => Some(eps),
        _ => return None,
    };
    let roles = match rows[..] {
        [] => vec![(None, None)],
        [only] => vec![(Some(only), None), (None, Some(only))],
        [one, other] => vec![(Some(one), Some(other)), (Some(other), Some(one))],
        _ => return None,
    };
    let formula = |row: &Row, weight: Option<Side>, bias: Option<Side>| {
        let centred = row.map(|x| if is_centred { x - mean(row) } else { x });
        let root = (mean(&centred.map(|x| x * x)) + eps.map_or(0.0, |eps| eps.row[0])).sqrt();
        array::from_fn(|at| {
            centred[at] / root * weight.map_or(1.0, |weight| weight.row[at])
                + bias.map_or(0.0, |bias| bias.row[at])
        })
    };
    let (weight, bias) = roles.into_iter().find(|&(weight, bias)| {
        (is_centred || bias.is_none()) && step.computes(&PROBE, |row| formula(row, weight, bias))
    })?;
    let [eps, weight, bias] = [eps, weight, bias].map(|side| side.map(|side| side.id));
    let is_plausible = weight.is_none_or(|weight| may_be_weight(model, weight))
        && bias.is_none_or(|bias| may_be_bias(model, bias));
    if !is_plausible || !model.is_torch_chain(&step.chain) {
        return None;
    }
    Some(Norm {
        root: step.root,
        x: step.x,
        eps,
        weight,
        bias,
        has_optional: rows.iter().any(|side| side.is_optional),
        chain: step.chain.clone(),
    })
}

impl Norm {
    pub(crate) fn eps_code(&self) -> Code {
        Code::value_or(self.eps, 0.0)
    }

    /// Code for the `normalized_shape` argument. The code avoids `x.float().shape`, which would
    /// cast a second time.
    pub(crate) fn shape_code(&self, model: &FunctionModel<'_>) -> Code {
        let measured = if model.flow.is_named(self.x) {
            self.x
        } else {
            model.uncast(self.x)
        };
        tuple![measured.shape().at(-1)]
    }
}

/// Whether `id` is a constant, a parameter or an attribute, and not a tensor that this function
/// computes.
fn is_setting(model: &FunctionModel<'_>, id: ValueId) -> bool {
    !model.kinds.of(id).is_tensor() || matches!(model.op(id), Op::Attribute(..))
}

/// Finds `weight` in `weight.float()` or `1 + weight`.
pub(crate) fn weight_source(model: &FunctionModel<'_>, weight: ValueId) -> ValueId {
    let uncast = model.uncast(weight);
    let offset = model
        .commuted(uncast, Add)
        .into_iter()
        .find(|&(number, _)| model.kinds.of(number).is_number());
    offset.map_or(uncast, |(_, tensor)| model.uncast(tensor))
}

/// Whether the weight is one value for each channel of `x`.
pub(crate) fn weight_fits(model: &FunctionModel<'_>, weight: ValueId, x: Option<ValueId>) -> Truth {
    let source = weight_source(model, weight);
    let seen = [model.seen_tensors(weight), model.seen_tensors(source)].concat();
    if seen.is_empty() {
        return match model.kinds.of(source) {
            Kind::Tensor { .. } | Kind::Unknown => model.has_rank(source, 1..=1),
            _ => Truth::No,
        };
    }
    let widths: Vec<_> = x
        .iter()
        .flat_map(|&x| model.seen_tensors(x))
        .filter_map(|x| x.shape.last().copied())
        .collect();
    Truth::of(
        &seen,
        |weight| matches!(weight.shape[..], [width] if width > 1 || widths.contains(&width)),
    )
}

/// Whether `factor` may be a norm's weight. A gate or a mask multiplies a norm just as a weight
/// does, so without proof the factor must look like a stored parameter.
fn may_be_weight(model: &FunctionModel<'_>, factor: ValueId) -> bool {
    looks_stored(
        model,
        factor,
        &["alpha", "g", "gain", "gamma", "scale", "w", "weight"],
    )
}

/// Whether `term` may be a bias. A residual is added just as a bias is, so without proof the term
/// must look like a stored parameter.
pub(crate) fn may_be_bias(model: &FunctionModel<'_>, term: ValueId) -> bool {
    looks_stored(model, term, &["b", "beta", "bias"])
}

fn looks_stored(model: &FunctionModel<'_>, id: ValueId, names: &[&str]) -> bool {
    weight_fits(model, id, None).or_guess(|| match model.op(weight_source(model, id)) {
        Op::Attribute(..) | Op::Outer(_) => true,
        Op::Parameter(position) => {
            let name = model.function().parameters[*position].name.to_lowercase();
            let word = name
                .trim_end_matches(|character: char| character.is_ascii_digit())
                .rsplit('_')
                .next()
                .unwrap_or_default();
            // A module's own scale is an attribute. A scale that is passed to `forward` is computed
            // from a conditioning input.
            names.contains(&word) && !(word == "scale" && model.function().name == "forward")
        }
        _ => false,
    })
}
