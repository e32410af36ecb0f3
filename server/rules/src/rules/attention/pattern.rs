//! Recognises `dropout(softmax(scores(q @ k.T))) @ v`.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};

use super::baddbmm;
use super::einsum::{self, AxisOrder, Operand, Similarity, WeightedSum};
use super::heads::{self, Split};
use super::megatron::SoftmaxLayer;
use crate::function::FunctionModel;
use crate::patterns::masks::Mask;
use crate::patterns::scores::{Adjustment, Factor, Scores, Switch, regrouping};
use crate::patterns::transposition::transposition;
use crate::rules::search::scaled_by_number;

#[derive(Clone)]
pub(super) struct Attention {
    /// The product of the weights and the value.
    pub(super) root: ValueId,
    pub(super) query: Operand,
    pub(super) key: Operand,
    pub(super) value: Operand,
    /// Brings a fused kernel's result into the order of axes that the source has.
    pub(super) result_order: AxisOrder,
    /// The factors on the query or the key, before their product.
    early_factors: Vec<Factor>,
    pub(super) scores: Scores,
    pub(super) softmax: ValueId,
    /// The layer that `softmax` calls, if that is no plain softmax.
    pub(super) layer: Option<SoftmaxLayer>,
    pub(super) split: Option<Split>,
    pub(super) dropout: Option<DropoutCall>,
    /// The rank that the source's positive axes imply, where nothing else proves it.
    pub(super) rank: Option<usize>,
    /// Whether `bmm` or `baddbmm` proves that the operands have three dimensions.
    pub(super) is_batched: bool,
    pub(super) chain: Vec<ValueId>,
}

#[derive(Clone, Copy)]
pub(super) struct DropoutCall {
    pub(super) call: ValueId,
    /// The test of the `if` that the call is under.
    pub(super) test: Option<ValueId>,
}

/// A call that is taken for a dropout only because of its name, since the code that makes the layer
/// cannot be seen.
pub(super) struct UnseenDropout {
    pub(super) layer: ValueId,
    input: ValueId,
}

/// The steps from the softmax to the product with the value.
struct Weights {
    softmax: ValueId,
    dropout: Option<DropoutCall>,
    /// The steps after the softmax, the last first.
    chain: Vec<ValueId>,
}

impl Attention {
    /// Every factor that scales the scores, with the test that it is applied under.
    pub(super) fn factors(&self) -> impl Iterator<Item = (Factor, Option<Switch>)> {
        let early = self.early_factors.iter().map(|&factor| (factor, None));
        early.chain(self.scores.factors())
    }

    pub(super) fn masks(&self) -> Vec<(Adjustment, Option<Switch>)> {
        masks(&self.scores)
    }

    pub(super) fn biases(&self) -> impl Iterator<Item = ValueId> {
        self.scores
            .steps
            .iter()
            .filter_map(|&(step, _)| match step {
                Adjustment::Bias(bias) => Some(bias),
                _ => None,
            })
    }
}

/// The steps that hide scores or add a bias, each with the test that it is done under.
pub(super) fn masks(scores: &Scores) -> Vec<(Adjustment, Option<Switch>)> {
    let mut steps = scores.steps.clone();
    steps.retain(|(step, _)| !matches!(step, Adjustment::Scale(_)));
    steps
}

/// The narrowest reading of each attention in the function.
pub(super) fn all(model: &FunctionModel<'_>) -> impl Iterator<Item = Attention> {
    model.own_values().filter_map(|root| narrowest(model, root))
}

/// The readings that end at `root`. They take in more or fewer of the steps before the first
/// product: the transposition of the key, and a factor on the query or the key.
pub(super) fn readings(model: &FunctionModel<'_>, root: ValueId) -> Vec<Attention> {
    let Some(narrow) = narrowest(model, root) else {
        return Vec::new();
    };
    let mut readings = vec![narrow.clone()];
    readings.extend(with_transposition(model, narrow));
    let sides: [fn(&mut Attention) -> &mut Operand; 2] =
        [|reading| &mut reading.query, |reading| &mut reading.key];
    for side in sides {
        for reading in readings.clone() {
            readings.extend(with_factor(model, reading, side));
        }
    }
    for reading in readings.clone() {
        readings.extend(with_optional_upcast(model, reading));
    }
    let with_views = |reading| heads::readings(model, reading);
    readings.into_iter().flat_map(with_views).collect()
}

/// The factors of a matrix product that may give the scores.
fn similarity_factors(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    let accumulated = || {
        model
            .accumulated_product(id)
            .map(|[_, left, right]| (left, right))
    };
    model.matrix_product(id).or_else(accumulated)
}

fn is_batched_product(model: &FunctionModel<'_>, id: ValueId) -> bool {
    model.input_of(id, Operator::Bmm).is_some() || model.accumulated_product(id).is_some()
}

/// Whether `id` is a softmax, or makes the layer for one.
pub(super) fn is_softmax(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_called_directly = || {
        let mut users = model.flow.ids().filter(|&user| user > id);
        users.any(|user| model.flow.value(user).layer == Some(id))
    };
    model.input_of(id, Operator::Softmax).is_some()
        || model.flow.callee_path(id) == Some("torch.nn.Softmax") && !is_called_directly()
}

fn narrowest(model: &FunctionModel<'_>, root: ValueId) -> Option<Attention> {
    let WeightedSum {
        weights,
        value,
        result_order,
    } = match model.matrix_product(root) {
        Some((weights, value)) => WeightedSum {
            weights,
            value: Operand::plain(value),
            result_order: AxisOrder::Same,
        },
        None => einsum::weighted_sum(model, root)?,
    };
    let Weights {
        softmax,
        dropout,
        chain,
    } = back_to_softmax(model, weights)?;
    let is_product =
        |id| similarity_factors(model, id).is_some() || einsum::similarity(model, id).is_some();
    let layer = SoftmaxLayer::called_by(model, softmax);
    let input = layer.map_or(model.input_of(softmax, Operator::Softmax), |call| {
        Some(call.scores)
    })?;
    let mut scores = baddbmm::with_own_steps(model, Scores::behind(model, input, &is_product)?)?;
    if let Some(call) = layer {
        // The layer's factor would scale an earlier bias too.
        if !masks(&scores).is_empty() {
            return None;
        }
        let mask = Mask {
            value: call.mask,
            hides: true,
        };
        scores.steps.push((Adjustment::Hide(mask), None));
    }
    let Similarity { query, key, rank } = match similarity_factors(model, scores.input) {
        Some((query, key)) => Similarity {
            query: Operand::plain(query),
            key: Operand::in_order(key, AxisOrder::Transposed(-2, -1)),
            rank: None,
        },
        None => einsum::similarity(model, scores.input)?,
    };

    // The softmax must be over the last axis. A positive axis is the last axis for only one rank.
    let known_rank = rank
        .or(model.input_of(root, Operator::Bmm).map(|_| 3))
        .or_else(|| model.rank(scores.input));
    let axis = match layer {
        Some(_) => -1,
        None => model.axis_number(model.argument(softmax, Arg::Dim)?)?,
    };
    let mut implied_rank = None;
    if axis != -1 {
        // Between two views, the softmax has another rank than the products.
        if chain.iter().any(|&id| regrouping(model, id).is_some()) {
            return None;
        }
        let needed = usize::try_from(axis + 1).ok()?;
        if known_rank.is_none() && needed > 2 {
            implied_rank = transposition(model, key.id)?.1;
        }
        if known_rank.or(implied_rank) != Some(needed) {
            return None;
        }
    }
    Some(Attention {
        is_batched: is_batched_product(model, root) && is_batched_product(model, scores.input),
        chain: [&[root], &chain[..], &[softmax, scores.input], &scores.chain].concat(),
        root,
        query,
        key,
        value,
        result_order,
        early_factors: Vec::new(),
        scores,
        softmax,
        layer,
        split: None,
        dropout,
        rank: implied_rank,
    })
}

/// Follows the attention weights back through casts, views and at most one dropout.
fn back_to_softmax(model: &FunctionModel<'_>, weights: ValueId) -> Option<Weights> {
    let mut chain = Vec::new();
    let mut dropout = None;
    let mut dropout_test = None;
    let mut step = weights;
    while model.input_of(step, Operator::Softmax).is_none()
        && SoftmaxLayer::called_by(model, step).is_none()
    {
        chain.push(step);
        step = match *model.op(step) {
            Op::Cast(input, _) => input,
            Op::Torch(Operator::Reshape | Operator::View, _) => regrouping(model, step)?.0,
            // This arm matches a dropout or a cast under an `if`.
            Op::Select {
                test,
                then,
                otherwise,
            } if dropout_input(model, then).unwrap_or(model.uncast(then)) == otherwise => {
                dropout_test = dropout_input(model, then).map(|_| test);
                then
            }
            _ if dropout.is_none() => {
                dropout = Some(DropoutCall {
                    call: step,
                    test: dropout_test,
                });
                dropout_input(model, step)?
            }
            _ => return None,
        };
    }
    Some(Weights {
        softmax: step,
        dropout,
        chain,
    })
}

fn dropout_input(model: &FunctionModel<'_>, call: ValueId) -> Option<ValueId> {
    model
        .input_of(call, Operator::Dropout)
        .or_else(|| Some(unseen_dropout(model, call)?.input))
}

pub(super) fn unseen_dropout(model: &FunctionModel<'_>, call: ValueId) -> Option<UnseenDropout> {
    let Op::Call {
        callee: layer,
        ref arguments,
    } = *model.op(call)
    else {
        return None;
    };
    let [(None, input)] = arguments[..] else {
        return None;
    };
    let is_passed_in = || {
        model
            .definition(layer)
            .is_none_or(|made| matches!(made.op(), Op::Parameter(_)))
    };
    let name = match model.op(layer) {
        Op::Parameter(position) => &model.function().parameters[*position].name,
        Op::Attribute(_, name) if is_passed_in() => name,
        _ => return None,
    };
    let is_named_so = name.contains("dropout") || name.ends_with("drop");
    let ran_nothing_else = model
        .seen_operators(call)
        .iter()
        .all(|operator| operator == "aten::dropout");
    (is_named_so && ran_nothing_else).then_some(UnseenDropout { layer, input })
}

/// Takes the transposition of the key into the chain, so that the kernel gets the key itself.
fn with_transposition(model: &FunctionModel<'_>, mut attention: Attention) -> Option<Attention> {
    similarity_factors(model, attention.scores.input)?;
    let transposed = attention.key.id;
    let (key, implied_rank) = transposition(model, transposed)?;
    let known_rank = is_batched_product(model, attention.scores.input)
        .then_some(3)
        .or_else(|| model.rank(key));
    match (implied_rank, known_rank) {
        (Some(implied), Some(known)) if implied != known => return None,
        (Some(_), None) => attention.rank = implied_rank,
        _ => {}
    }
    attention.key = Operand::plain(key);
    attention.chain.push(transposed);
    Some(attention)
}

/// Takes `if upcast: q, k = q.float(), k.float()` into the chain. The kernels add up in float32
/// anyway, and want the value in the dtype of the query.
fn with_optional_upcast(model: &FunctionModel<'_>, mut attention: Attention) -> Option<Attention> {
    for operand in [&mut attention.query, &mut attention.key] {
        let Op::Select {
            then, otherwise, ..
        } = *model.op(operand.id)
        else {
            return None;
        };
        if !model.is_widened(then) || model.uncast(then) != model.uncast(otherwise) {
            return None;
        }
        attention.chain.extend([operand.id, then]);
        operand.id = otherwise;
    }
    Some(attention)
}

/// Takes a Python number that scales the query or the key into the chain.
fn with_factor(
    model: &FunctionModel<'_>,
    mut attention: Attention,
    side: fn(&mut Attention) -> &mut Operand,
) -> Option<Attention> {
    let scaled = side(&mut attention).id;
    let (tensor, factor) = scaled_by_number(model, scaled)?;
    side(&mut attention).id = tensor;
    attention.early_factors.push(factor);
    attention.chain.push(scaled);
    Some(attention)
}
