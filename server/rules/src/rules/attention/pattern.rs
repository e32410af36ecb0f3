//! Recognises `dropout(softmax(scores(q @ k.T))) @ v`.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};

use super::einsum::{self, AxisOrder, Operand, Similarity, WeightedSum};
use crate::function::FunctionModel;
use crate::patterns::scores::{Adjustment, Factor, Scores, Switch};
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
    pub(super) dropout: Option<DropoutCall>,
    /// The rank that the source's positive axes imply, where nothing else proves it.
    pub(super) rank: Option<usize>,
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
    readings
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
        |id| model.matrix_product(id).is_some() || einsum::similarity(model, id).is_some();
    let scores = Scores::behind(
        model,
        model.input_of(softmax, Operator::Softmax)?,
        &is_product,
    )?;
    let Similarity { query, key, rank } = match model.matrix_product(scores.input) {
        Some((query, key)) => Similarity {
            query: Operand::plain(query),
            key: Operand {
                id: key,
                order: AxisOrder::Transposed(-2, -1),
            },
            rank: None,
        },
        None => einsum::similarity(model, scores.input)?,
    };

    // The softmax must be over the last axis. A positive axis is the last axis for only one rank.
    let known_rank = rank
        .or(model.input_of(root, Operator::Bmm).map(|_| 3))
        .or_else(|| model.rank(scores.input));
    let axis = model.axis_number(model.argument(softmax, Arg::Dim)?)?;
    let mut implied_rank = None;
    if axis != -1 {
        let needed = usize::try_from(axis + 1).ok()?;
        if known_rank.is_none() && needed > 2 {
            implied_rank = transposition(model, key.id)?.1;
        }
        if known_rank.or(implied_rank) != Some(needed) {
            return None;
        }
    }
    Some(Attention {
        chain: [&[root], &chain[..], &[softmax, scores.input], &scores.chain].concat(),
        root,
        query,
        key,
        value,
        result_order,
        early_factors: Vec::new(),
        scores,
        softmax,
        dropout,
        rank: implied_rank,
    })
}

/// Follows the attention weights back through casts and at most one dropout.
fn back_to_softmax(model: &FunctionModel<'_>, weights: ValueId) -> Option<Weights> {
    let mut chain = Vec::new();
    let mut dropout = None;
    let mut dropout_test = None;
    let mut step = weights;
    while model.input_of(step, Operator::Softmax).is_none() {
        chain.push(step);
        step = match *model.op(step) {
            Op::Cast(input, _) => input,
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
    model.matrix_product(attention.scores.input)?;
    let transposed = attention.key.id;
    let (key, implied_rank) = transposition(model, transposed)?;
    let known_rank = model
        .input_of(attention.scores.input, Operator::Bmm)
        .map(|_| 3)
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
