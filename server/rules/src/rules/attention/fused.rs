use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Tensor;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode, Use};
use hotfuse_syntax::ast::BinaryOperator;

use super::pattern::{self, Attention, AxisOrder};
use crate::conditions::{self, Claim, Condition};
use crate::dtypes::Verdict;
use crate::function::{Element, FunctionModel};
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::masks::Mask;
use crate::patterns::scores::{Factor, Step, Test, has_shallow_fill, product};
use crate::registry::rule;
use crate::release::NpuRelease;
use crate::rewrite::Refusal;
use crate::rewrite::code::{Argument, Build, Code, args, tuple};

rule! {
    /// Attention written as two matrix products around a softmax.
    ///
    /// The chain stores a score for each pair of positions. The fused kernels do not. `scale` is always
    /// passed, masks change their polarity as needed, and dropout stays off in evaluation.
    ///
    /// On Ascend the same call reaches the fused kernel when its mask is boolean or absent, so it comes
    /// first. `torch_npu.npu_fusion_attention` is the second fix, and is always unsafe.
    ///
    /// ## Example
    ///
    /// ```python
    /// scores = q @ k.transpose(-2, -1) / math.sqrt(d)
    /// scores = scores.masked_fill(mask == 0, float("-inf"))
    /// return scores.softmax(dim=-1) @ v
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.scaled_dot_product_attention(
    ///     q, k, v, attn_mask=mask != 0, scale=1.0 / math.sqrt(d)
    /// )
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The weights are not returned or used again, and nothing else comes between the products, such as a
    ///   soft cap or a head mask.
    /// - With dropout the fix is unsafe: the random stream changes.
    /// - No row is hidden whole. Such a row gave NaN or the mean of the values, and now gives zeros. A visible
    ///   `tril` or `triu` proves that. No guard tests it, since that would make the host wait.
    /// - A fill above -1e8, such as -1e4, is far below every score. Nothing proves that.
    /// - A mask is no larger than the scores, and an added one is a floating tensor of the query's dtype.
    /// - On Ascend, the key and the value have one shape, with the query's batch and heads. Before CANN 9.1
    ///   the kernel does not broadcast a boolean mask, so the fix expands it.
    ///
    /// A causal mask is passed as a mask, because `is_causal` is wrong with a key cache.
    ATTENTION { id: "unfused-attention", aliases: &["sdpa", "npu-fusion-attention"], check: check }
}

const MAX_HEADS: i64 = 256;
const MAX_WIDTH: i64 = 768;

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    // A library's eager attention exists to return its weights.
    if model.function().name.contains("eager") {
        return Vec::new();
    }
    let to_match = |attention: Attention| {
        let on_npu = model
            .is_for_ascend()
            .then(|| npu_candidate(model, &attention))
            .flatten();
        let matched = Match::unfused("attention", &attention.chain)
            .with_fix(portable_candidate(model, &attention))
            .with_fix(on_npu);
        let weights = attention
            .dropout
            .map_or(attention.softmax, |(dropout, _)| dropout);
        let keeps_weights = matched.offers[0].change.is_err()
            && (model.escapes(weights) || model.escapes(attention.softmax));
        if keeps_weights {
            matched.note("It gives no weights, so take this path only when those are asked for.")
        } else {
            matched
        }
    };
    let readings = model
        .own_values()
        .flat_map(|root| pattern::readings(model, root))
        .filter(|attention| model.is_torch_chain(&attention.chain));
    Match::best_readings(model, readings.map(to_match).collect())
}

fn portable_candidate(model: &FunctionModel<'_>, attention: &Attention) -> CandidateFix {
    let (query, scale) = query_and_scale(model, attention);
    let mut arguments = args![query, attention.key.code(), attention.value.code()];
    let mask = mask_code(model, attention);
    if let Ok(Some(mask)) = &mask {
        arguments.extend(args![attn_mask = mask]);
    }
    if let Some(dropout) = Dropout::of(model, attention) {
        arguments.extend(args![dropout_p = dropout.drop_probability()]);
    }
    arguments.extend(args![scale = scale]);
    let mut candidate = checked_candidate(model, attention, &operator::ATTENTION, arguments)
        .refuse_if(mask.is_err(), mask.err().unwrap_or_default());
    for (step, _) in &attention.scores.steps {
        let (mask, keeps_rows) = match *step {
            // A row that is hidden whole keeps its result here, but a fused backward rounds its gradients away.
            Step::Bias(bias) => {
                candidate = candidate.require(
                    model
                        .holds(bias, Element::Float)
                        .filter(|&holds| !holds)
                        .or(Some(true)),
                    Claim::Floating(bias),
                );
                (
                    bias,
                    keeps_every_row(
                        model,
                        attention,
                        Mask {
                            value: bias,
                            hides: true,
                        },
                    )
                    .filter(|&keeps| keeps),
                )
            }
            Step::Hide(mask) => (mask.value, keeps_every_row(model, attention, mask)),
            Step::Totals(_) => continue,
        };
        candidate = candidate
            .require(keeps_rows, Claim::NoHiddenRow)
            .require_or_test(
                model.has_rank(mask, 2..).filter(|&fits| !fits),
                Claim::MaskFitsScores,
                mask_tests(model, attention, mask),
            );
    }
    if model.is_for_ascend() {
        let fits = have_one_shape(model, attention).filter(|&fits| !fits);
        candidate =
            candidate.require_or_test(fits, Claim::HeadsOfOneShape, head_tests(model, attention));
    }
    candidate
}

/// Tests that a mask is one matrix, with no more dimensions than the query.
fn mask_tests(
    model: &FunctionModel<'_>,
    attention: &Attention,
    mask: ValueId,
) -> Vec<conditions::Test> {
    let query = model.with_same_shape(attention.query.id);
    // `~m` and `m == 0` have the shape of `m`, which the new code reads anyway.
    let mask = model.with_same_shape(
        Mask {
            value: mask,
            hides: true,
        }
        .operand(model),
    );
    let rows = attention.query.code().shape().at(-2);
    let columns = attention.key.code().shape().at(-2);
    let last_matrix = mask.shape().at(-2).times(mask.shape().at(-1));
    let tests = [
        mask.dim().between(2, query.dim()),
        mask.method("numel", args![]).equals(last_matrix),
        mask.shape().at(-2..).equals(tuple![rows, columns]),
    ];
    tests
        .into_iter()
        .map(|code| conditions::Test::Sizes(code, vec![mask]))
        .collect()
}

/// Ascend's kernel neither broadcasts nor takes wider values, and torch_npu hands it such inputs all the same.
fn head_tests(model: &FunctionModel<'_>, attention: &Attention) -> Vec<conditions::Test> {
    let Attention {
        query, key, value, ..
    } = attention;
    let tests = [
        query
            .code()
            .shape()
            .at(..-2)
            .equals(key.code().shape().at(..-2)),
        key.code().shape().equals(value.code().shape()),
    ];
    let sizes = tests
        .into_iter()
        .map(|code| conditions::Test::Sizes(code, Vec::new()));
    let not_empty =
        [query, key].map(|operand| conditions::Test::NotEmpty(model.with_same_shape(operand.id)));
    sizes.chain(not_empty).collect()
}

/// What the profile saw of that.
fn have_one_shape(model: &FunctionModel<'_>, attention: &Attention) -> Option<bool> {
    let (query, key) = model
        .seen_pairs(attention.scores.input)
        .into_iter()
        .next()?;
    let (_, value) = model.seen_pairs(attention.root).into_iter().next()?;
    let (
        [batch, heads, _, width],
        [key_batch, key_heads, ..],
        [value_batch, value_heads, _, value_width],
    ) = (&query.shape[..], &key.shape[..], &value.shape[..])
    else {
        return None;
    };
    let takes_heads = key_heads == value_heads && (key_heads == heads || *key_heads == 1);
    Some(batch == key_batch && batch == value_batch && takes_heads && value_width <= width)
}

fn npu_candidate(model: &FunctionModel<'_>, attention: &Attention) -> Option<CandidateFix> {
    let masks: Vec<_> = attention
        .scores
        .steps
        .iter()
        .filter(|(step, _)| !matches!(step, Step::Totals(_)))
        .collect();
    let mask = match masks[..] {
        [] => None,
        [(Step::Hide(mask), test)] => Some((mask, test)),
        _ => return None,
    };
    let (query, scale) = query_and_scale(model, attention);
    let heads = &attention.query;
    let n_heads = heads.code().shape().at(1);
    let mut arguments = args![
        query,
        attention.key.code(),
        attention.value.code(),
        n_heads,
        "BNSD"
    ];
    if let Some((mask, test)) = mask {
        let hidden = mask.code(model, true);
        arguments.extend(match test {
            Some(test) => args![atten_mask = test.choose(hidden, Code::None)],
            None => args![atten_mask = hidden],
        });
    }
    arguments.extend(args![scale = scale]);
    if let Some(dropout) = Dropout::of(model, attention) {
        arguments.extend(args![keep_prob = dropout.keep_probability()]);
    }
    let pairs = model.seen_pairs(attention.scores.input);
    let fits = pairs.iter().map(|(q, k)| matches!((&q.shape[..], &k.shape[..]), ([b, n, _, d], [kb, kn, ..]) if (b, n) == (kb, kn) && *n <= MAX_HEADS && *d <= MAX_WIDTH)).min();
    let candidate = checked_candidate(model, attention, &operator::NPU_ATTENTION, arguments)
        .require(
            model
                .has_rank(heads.id, 4..=4)
                .filter(|&is_right| !is_right)
                .or(model.by_profile(fits)),
            Claim::FusedAttentionLayout,
        )
        .require(
            have_one_shape(model, attention).filter(|&fits| !fits),
            Claim::HeadsOfOneShape,
        )
        .since_a2(model);
    let Some((&mask, _)) = mask else {
        return Some(candidate);
    };
    let has_all_rows = model.seen_to(
        mask.value,
        |mask| matches!(mask.shape[..], [rows, _] | [_, _, rows, _] if rows > 1),
    );
    Some(
        candidate
            .require(has_all_rows, Claim::MaskHasEveryRow)
            .require(
                keeps_every_row(model, attention, mask).filter(|&keeps| !keeps),
                Claim::NoHiddenRow,
            ),
    )
}

/// A call of `operator`, with the conditions that both fused kernels have.
fn checked_candidate(
    model: &FunctionModel<'_>,
    attention: &Attention,
    operator: &'static FusedOperator,
    arguments: Vec<Argument>,
) -> CandidateFix {
    let Attention {
        root,
        query,
        key,
        value,
        result_order,
        chain,
        ..
    } = attention;
    let operands = [query.id, key.id, value.id];
    let mut call = FusedCall::new(operator, &operands, arguments)
        .map(|result| result_order.applied_to(result));
    // The fused kernels return another memory layout than a matrix product does.
    if model.later_use(*root, Use::View) != Answer::No {
        call = call.method("contiguous", args![]);
    }
    let biases = attention.scores.steps.iter().filter_map(|(step, _)| {
        if let Step::Bias(bias) = step {
            Some(*bias)
        } else {
            None
        }
    });
    let inputs: Vec<_> = operands.into_iter().chain(biases.take(2)).collect();
    let mut candidate = CandidateFix::fused(model, *root, chain, call)
        .dtypes(
            model,
            Verdict::uniform(model, operator, *root, chain, &inputs, &[]),
        )
        .refuse_if(
            has_larger_mask(model, attention),
            "the mask is larger than the scores",
        );
    // A matrix product also takes vectors. The key has been transposed, so it is none.
    if model
        .input_of(*root, [Operator::Bmm, Operator::Einsum, Operator::Mm])
        .is_none()
        || model
            .input_of(
                attention.scores.input,
                [Operator::Bmm, Operator::Einsum, Operator::Mm],
            )
            .is_none()
    {
        for operand in [query, value] {
            candidate = candidate.needs(model, Condition::Rank(operand.id, 2..=usize::MAX));
        }
    }
    // A tensor can be divided by a width of zero, and the number in `scale` cannot.
    let factors = attention
        .early_factors
        .iter()
        .copied()
        .chain(attention.scores.factors().map(|(factor, _)| factor));
    for factor in factors.filter(|factor| factor.divides && !is_tensor(model, *factor)) {
        if let Some(measured) = [query, key]
            .into_iter()
            .find(|operand| model.depends_on(factor.value, operand.id))
        {
            candidate = candidate.needs(model, Condition::NotEmpty(measured.id));
        }
    }
    // An einsum's result is not contiguous, so no copy restores its strides.
    if model.input_of(*root, Operator::Einsum).is_some() {
        candidate = candidate.needs(
            model,
            Condition::ResultUnused {
                root: *root,
                kind: Use::View,
                input: None,
            },
        );
    }
    // Its gradients have other strides too.
    if model
        .project
        .runs_in(Mode::ViewedGradients)
        .location()
        .is_some()
    {
        candidate = candidate.assume(Claim::GradientsAreNotViewed);
    }
    if has_shallow_fill(model, chain) {
        candidate = candidate.assume(Claim::ScoresAboveFill);
    }
    // An einsum also broadcasts the axis that it sums over.
    let summed_axes = [
        (
            attention.scores.input,
            query
                .code()
                .shape()
                .at(-1)
                .equals(key.code().shape().at(-1)),
        ),
        (
            *root,
            key.code()
                .shape()
                .at(-2)
                .equals(value.code().shape().at(-2)),
        ),
    ];
    let einsums = summed_axes
        .into_iter()
        .filter(|(product, _)| model.input_of(*product, Operator::Einsum).is_some());
    let tests: Vec<_> = einsums
        .map(|(_, code)| conditions::Test::Sizes(code, Vec::new()))
        .collect();
    if !tests.is_empty() {
        candidate = candidate.require_or_test(None, Claim::SummedAxesMatch, tests);
    }
    if key.order != AxisOrder::Same && model.matrix_product(attention.scores.input).is_some() {
        candidate = candidate.needs(model, Condition::Rank(key.id, 2..=usize::MAX));
    }
    if let Some((layer, _)) = attention
        .dropout
        .and_then(|(call, _)| pattern::unseen_dropout(model, call))
    {
        candidate = candidate.assume(Claim::IsDropout(layer));
    }
    if let Some(rank) = attention.rank {
        candidate = candidate.needs(model, Condition::Rank(key.id, rank..=rank));
        // A positive axis of the softmax counts from the scores' first axis.
        candidate = candidate.needs(model, Condition::Rank(query.id, rank..=rank));
    }
    for factor in attention
        .early_factors
        .iter()
        .copied()
        .chain(attention.scores.factors().map(|(factor, _)| factor))
    {
        candidate = match is_tensor(model, factor) {
            // A tensor with a dimension can widen the query's dtype.
            true => candidate.require_or_test(
                None,
                Claim::ScalarFactor(factor.value),
                vec![conditions::Test::Rank(factor.value, 0..=0)],
            ),
            false => candidate.needs(model, Condition::Number(factor.value)),
        };
    }
    match Dropout::of(model, attention) {
        Some(_) => candidate.assume(Claim::OtherRandomNumbers),
        None => candidate,
    }
}

fn is_tensor(model: &FunctionModel<'_>, factor: Factor) -> bool {
    model.is_python_number(factor.value) == Some(false)
}

/// A factor that is a tensor, such as a learned temperature, stays on the query and keeps its gradient.
fn query_and_scale(model: &FunctionModel<'_>, attention: &Attention) -> (Code, Code) {
    let factors = attention
        .early_factors
        .iter()
        .map(|&factor| (factor, None))
        .chain(attention.scores.factors());
    let (tensors, numbers): (Vec<_>, Vec<_>) =
        factors.partition(|(factor, _)| is_tensor(model, *factor));
    let mut query = attention.query.code();
    for (factor, test) in tensors {
        query = factor.applied_to(query, test);
    }
    (query, product(numbers))
}

/// The dropout on the attention weights, as code.
struct Dropout {
    probability: Code,
    /// It is applied only if all of these are true.
    switches: Vec<Code>,
}

impl Dropout {
    /// Returns `None` if the source has no dropout, or turns it off.
    fn of(model: &FunctionModel<'_>, attention: &Attention) -> Option<Self> {
        let (call, test) = attention.dropout?;
        let mut switches = Vec::from_iter(test.map(Code::Value));
        if let Some((layer, _)) = pattern::unseen_dropout(model, call) {
            switches.push(layer.attribute("training"));
            return Some(Self {
                probability: layer.attribute("p"),
                switches,
            });
        }
        let probability = model.argument(call, Arg::P);
        if probability.is_some_and(|p| model.is_number(p, 0.0)) {
            return None;
        }
        if let Some(training) = model.argument(call, Arg::Training) {
            match model.op(training) {
                Op::Bool(false) => return None,
                Op::Bool(true) => {}
                _ => switches.push(training.into()),
            }
        }
        Some(Self {
            probability: Code::value_or(probability, 0.5),
            switches,
        })
    }

    fn drop_probability(&self) -> Code {
        self.switched(self.probability.clone(), 0.0)
    }

    fn keep_probability(&self) -> Code {
        self.switched(Code::Int(1).minus(&self.probability), 1.0)
    }

    fn switched(&self, active: Code, inactive: f64) -> Code {
        match &self.switches[..] {
            [] => active,
            [only] => active.if_else(only, inactive),
            all => active.if_else(Code::And(all.to_vec()), inactive),
        }
    }
}

/// Several masks and biases as one `attn_mask` argument.
enum CombinedMask {
    Nothing,
    /// A boolean mask that is true where a score is kept.
    Kept(Code),
    /// A bias that is added to the scores.
    Added(Code),
}

impl CombinedMask {
    fn of(
        model: &FunctionModel<'_>,
        attention: &Attention,
        steps: impl Iterator<Item = Step>,
    ) -> Self {
        let combined = steps.fold(Self::Nothing, |all, step| all.with(model, step));
        // Before CANN 9.1, Ascend's kernel does not broadcast a boolean mask.
        let broadcasts = !model.is_for_ascend() || model.platform.has_npu_since(NpuRelease::Cann91);
        match combined {
            Self::Kept(kept) if !broadcasts => {
                let leading = attention.query.code().shape().at(..-1);
                let columns = attention.key.code().shape().at(-2);
                Self::Kept(kept.method("expand", args![leading.starred(), columns]))
            }
            _ => combined,
        }
    }

    fn with(self, model: &FunctionModel<'_>, step: Step) -> Self {
        let hide = |bias: Code, hidden: Code| {
            let lowest = Code::Builtin("float").call(args!["-inf"]);
            Self::Added(bias.method("masked_fill", args![hidden, lowest]))
        };
        match (self, step) {
            (Self::Added(bias), Step::Totals(factor)) => {
                Self::Added(factor.applied_to(bias.grouped(), None))
            }
            (unchanged, Step::Totals(_)) => unchanged,
            (Self::Nothing, Step::Bias(bias)) => Self::Added(bias.into()),
            (Self::Added(earlier), Step::Bias(bias)) => Self::Added(earlier.grouped().plus(bias)),
            (Self::Kept(kept), Step::Bias(bias)) => {
                hide(bias.into(), kept.parenthesized().inverted())
            }
            (Self::Nothing, Step::Hide(mask)) => Self::Kept(mask.code(model, false)),
            (Self::Kept(earlier), Step::Hide(mask)) => {
                let kept = mask.code(model, false).parenthesized();
                Self::Kept(earlier.parenthesized().binary(BinaryOperator::And, kept))
            }
            (Self::Added(bias), Step::Hide(mask)) => hide(bias, mask.code(model, true)),
        }
    }

    fn into_code(self) -> Code {
        match self {
            Self::Nothing => Code::None,
            Self::Kept(code) | Self::Added(code) => code,
        }
    }
}

/// The `attn_mask` argument, if one is needed. It can depend on one test.
fn mask_code(model: &FunctionModel<'_>, attention: &Attention) -> Result<Option<Code>, Refusal> {
    let steps = attention
        .scores
        .steps
        .iter()
        .skip_while(|(step, _)| matches!(step, Step::Totals(_)));
    let tests: Vec<Test> = steps.clone().filter_map(|(_, test)| *test).collect();
    if tests.iter().any(|test| *test != tests[0]) {
        return Err(
            "its masks depend on several conditions; combine them into one first".to_owned(),
        );
    }
    let all_steps = steps.clone().map(|&(step, _)| step);
    let with_test = CombinedMask::of(model, attention, all_steps).into_code();
    if with_test == Code::None {
        return Ok(None);
    }
    let Some(test) = tests.first() else {
        return Ok(Some(with_test));
    };
    let certain_steps = steps
        .filter(|(_, test)| test.is_none())
        .map(|&(step, _)| step);
    let without_test = CombinedMask::of(model, attention, certain_steps).into_code();
    // `mask if mask is not None else None` is just `mask`.
    let is_just_optional = without_test == Code::None
        && test
            .tested_for_none(model)
            .is_some_and(|mask| with_test == Code::Value(mask));
    if is_just_optional || with_test == without_test {
        return Ok(Some(with_test));
    }
    Ok(Some(test.choose(with_test, without_test)))
}

/// Whether every query keeps a key. Only a mask that stands alone can show that.
fn keeps_every_row(model: &FunctionModel<'_>, attention: &Attention, mask: Mask) -> Option<bool> {
    let masks = attention
        .scores
        .steps
        .iter()
        .filter(|(step, _)| !matches!(step, Step::Totals(_)));
    mask.keeps_first_column(model)
        .filter(|&keeps| !keeps || masks.count() == 1)
}

/// Whether the profile shows a mask with more elements than the scores, which the call does not take.
fn has_larger_mask(model: &FunctionModel<'_>, attention: &Attention) -> bool {
    let is_larger = |(scores, mask): (Tensor, Tensor)| {
        mask.shape.len() > scores.shape.len()
            || mask
                .shape
                .iter()
                .rev()
                .zip(scores.shape.iter().rev())
                .any(|(mask, scores)| mask > scores)
    };
    let is_mask_first = |id| {
        matches!(*model.op(id), Op::Binary(_, left, _) if left != attention.scores.input && !attention.scores.chain.contains(&left))
            || model.input_of(id, Operator::Where).is_some()
    };
    let pairs = |&id: &ValueId| {
        model
            .seen_pairs(id)
            .into_iter()
            .map(move |(a, b)| if is_mask_first(id) { (b, a) } else { (a, b) })
    };
    attention.scores.chain.iter().flat_map(pairs).any(is_larger)
}

/// The softmax and the chain of each attention in the function.
pub(super) fn softmaxes(model: &FunctionModel<'_>) -> Vec<(ValueId, Vec<ValueId>)> {
    let narrowest = |root| pattern::readings(model, root).into_iter().next();
    model
        .own_values()
        .filter_map(narrowest)
        .map(|attention| (attention.softmax, attention.chain))
        .collect()
}
