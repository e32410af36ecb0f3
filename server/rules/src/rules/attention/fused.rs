use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::Tensor;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::{Answer, Mode, Use};

use super::pattern::{self, Attention};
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

fn check(body: &FunctionModel<'_>) -> Vec<Match> {
    // A library's eager attention exists to return its weights.
    if body.function().name.contains("eager") {
        return Vec::new();
    }
    let report = |attention: Attention| {
        let on_npu = body
            .is_for_ascend()
            .then(|| npu_offer(body, &attention))
            .flatten();
        let report = Match::unfused("attention", &attention.chain)
            .offer(portable_offer(body, &attention))
            .offer(on_npu);
        let weights = attention
            .dropout
            .map_or(attention.softmax, |(dropout, _)| dropout);
        let keeps_weights = report.offers[0].change.is_err()
            && (body.escapes(weights) || body.escapes(attention.softmax));
        if keeps_weights {
            report.note("It gives no weights, so take this path only when those are asked for.")
        } else {
            report
        }
    };
    let readings = body
        .own_values()
        .flat_map(|root| pattern::readings(body, root))
        .filter(|attention| body.is_torch_chain(&attention.chain));
    Match::best_readings(body, readings.map(report).collect())
}

fn portable_offer(body: &FunctionModel<'_>, attention: &Attention) -> CandidateFix {
    let mask = mask_code(body, attention);
    let mask_argument = mask
        .iter()
        .flatten()
        .map(|mask| format!(", attn_mask={mask}"))
        .collect::<String>();
    let dropout = dropout_code(body, attention, |p| p, "0.0")
        .map(|p| format!(", dropout_p={p}"))
        .unwrap_or_default();
    let (query, scale) = query_and_scale(body, attention);
    let call = format!(
        "({query}, {}, {}{mask_argument}{dropout}, scale={scale})",
        attention.key, attention.value
    );
    let mut offer = checked_offer(body, attention, &operator::ATTENTION, &call)
        .refuse_if(mask.is_err(), mask.err().unwrap_or_default());
    for (step, _) in &attention.scores.steps {
        let (mask, keeps_rows) = match *step {
            // A row that is hidden whole keeps its result here, but a fused backward rounds its gradients away.
            Step::Bias(bias) => {
                offer = offer.require(
                    body.holds(bias, Element::Float)
                        .filter(|&holds| !holds)
                        .or(Some(true)),
                    Claim::Floating(bias),
                );
                (
                    bias,
                    keeps_every_row(
                        body,
                        attention,
                        Mask {
                            value: bias,
                            hides: true,
                        },
                    )
                    .filter(|&keeps| keeps),
                )
            }
            Step::Hide(mask) => (mask.value, keeps_every_row(body, attention, mask)),
            Step::Totals(_) => continue,
        };
        offer = offer
            .require(keeps_rows, Claim::NoHiddenRow)
            .require_or_test(
                body.has_rank(mask, 2..).filter(|&fits| !fits),
                Claim::MaskFitsScores,
                mask_tests(body, attention, mask),
            );
    }
    if body.is_for_ascend() {
        let fits = have_one_shape(body, attention).filter(|&fits| !fits);
        offer = offer.require_or_test(fits, Claim::HeadsOfOneShape, head_tests(body, attention));
    }
    offer
}

/// Tests that a mask is one matrix, with no more dimensions than the query.
fn mask_tests(
    body: &FunctionModel<'_>,
    attention: &Attention,
    mask: ValueId,
) -> Vec<conditions::Test> {
    let query = body.with_same_shape(attention.query.id);
    // `~m` and `m == 0` have the shape of `m`, which the new code reads anyway.
    let mask = body.with_same_shape(
        Mask {
            value: mask,
            hides: true,
        }
        .operand(body),
    );
    let key = &attention.key;
    let tests = [
        format!("2 <= {mask}.dim() <= {query}.dim()"),
        format!("{mask}.numel() == {mask}.shape[-2] * {mask}.shape[-1]"),
        format!(
            "{mask}.shape[-2:] == ({}.shape[-2], {key}.shape[-2])",
            attention.query
        ),
    ];
    tests
        .into_iter()
        .map(|code| conditions::Test::Sizes(code, vec![mask]))
        .collect()
}

/// Ascend's kernel neither broadcasts nor takes wider values, and torch_npu hands it such inputs all the same.
fn head_tests(body: &FunctionModel<'_>, attention: &Attention) -> Vec<conditions::Test> {
    let Attention {
        query, key, value, ..
    } = attention;
    let tests = [
        format!("{query}.shape[:-2] == {key}.shape[:-2]"),
        format!("{key}.shape == {value}.shape"),
    ];
    let sizes = tests
        .into_iter()
        .map(|code| conditions::Test::Sizes(code, Vec::new()));
    let not_empty =
        [query, key].map(|operand| conditions::Test::NotEmpty(body.with_same_shape(operand.id)));
    sizes.chain(not_empty).collect()
}

/// What the profile saw of that.
fn have_one_shape(body: &FunctionModel<'_>, attention: &Attention) -> Option<bool> {
    let (query, key) = body.seen_pairs(attention.scores.input).into_iter().next()?;
    let (_, value) = body.seen_pairs(attention.root).into_iter().next()?;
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

fn npu_offer(body: &FunctionModel<'_>, attention: &Attention) -> Option<CandidateFix> {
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
    let mask_argument = mask.map(|(mask, test)| {
        let code = mask.code(body, true);
        format!(
            ", atten_mask={}",
            test.map_or(code.clone(), |test| test.choose(&code, "None"))
        )
    });
    let keep = dropout_code(body, attention, |p| format!("1 - {p}"), "1.0")
        .map(|keep| format!(", keep_prob={keep}"));
    let (query, scale) = query_and_scale(body, attention);
    let Attention {
        query: heads,
        key,
        value,
        ..
    } = attention;
    let call = format!(
        "({query}, {key}, {value}, {heads}.shape[1], \"BNSD\"{}, scale={scale}{})[0]",
        mask_argument.unwrap_or_default(),
        keep.unwrap_or_default()
    );
    let pairs = body.seen_pairs(attention.scores.input);
    let fits = pairs.iter().map(|(q, k)| matches!((&q.shape[..], &k.shape[..]), ([b, n, _, d], [kb, kn, ..]) if (b, n) == (kb, kn) && *n <= MAX_HEADS && *d <= MAX_WIDTH)).min();
    let offer = checked_offer(body, attention, &operator::NPU_ATTENTION, &call)
        .require(
            body.has_rank(heads.id, 4..=4)
                .filter(|&is_right| !is_right)
                .or(body.by_profile(fits)),
            Claim::FusedAttentionLayout,
        )
        .require(
            have_one_shape(body, attention).filter(|&fits| !fits),
            Claim::HeadsOfOneShape,
        )
        .since_a2(body);
    let Some((&mask, _)) = mask else {
        return Some(offer);
    };
    let has_all_rows = body.seen_to(
        mask.value,
        |mask| matches!(mask.shape[..], [rows, _] | [_, _, rows, _] if rows > 1),
    );
    Some(offer.require(has_all_rows, Claim::MaskHasEveryRow).require(
        keeps_every_row(body, attention, mask).filter(|&keeps| !keeps),
        Claim::NoHiddenRow,
    ))
}

/// What both calls need. `arguments` is the call after the operator's name.
fn checked_offer(
    body: &FunctionModel<'_>,
    attention: &Attention,
    operator: &'static FusedOperator,
    arguments: &str,
) -> CandidateFix {
    let Attention {
        root,
        query,
        key,
        value,
        suffix,
        chain,
        ..
    } = attention;
    // The fused kernels return another memory layout than a matrix product does.
    let is_viewed = body.later_use(*root, Use::View) != Answer::No;
    let rest = format!(
        "{arguments}{suffix}{}",
        if is_viewed { ".contiguous()" } else { "" }
    );
    let biases = attention.scores.steps.iter().filter_map(|(step, _)| {
        if let Step::Bias(bias) = step {
            Some(*bias)
        } else {
            None
        }
    });
    let operands = [query.id, key.id, value.id];
    let inputs: Vec<_> = operands.into_iter().chain(biases.take(2)).collect();
    let mut offer = CandidateFix::fused(
        body,
        *root,
        chain,
        FusedCall {
            operator,
            inputs: &operands,
            rest,
        },
    )
    .dtypes(
        body,
        Verdict::uniform(body, operator, *root, chain, &inputs, &[]),
    )
    .refuse_if(
        has_larger_mask(body, attention),
        "the mask is larger than the scores",
    );
    // A matrix product also takes vectors. The key has been transposed, so it is none.
    if body
        .input_of(*root, [Operator::Bmm, Operator::Einsum, Operator::Mm])
        .is_none()
        || body
            .input_of(
                attention.scores.input,
                [Operator::Bmm, Operator::Einsum, Operator::Mm],
            )
            .is_none()
    {
        for operand in [query, value] {
            offer = offer.needs(body, Condition::Rank(operand.id, 2..=usize::MAX));
        }
    }
    // A tensor can be divided by a width of zero, and the number in `scale` cannot.
    let factors = attention
        .early_factors
        .iter()
        .copied()
        .chain(attention.scores.factors().map(|(factor, _)| factor));
    for factor in factors.filter(|factor| factor.divides && !is_tensor(body, *factor)) {
        if let Some(measured) = [query, key]
            .into_iter()
            .find(|operand| body.depends_on(factor.value, operand.id))
        {
            offer = offer.needs(body, Condition::NotEmpty(measured.id));
        }
    }
    // An einsum's result is not contiguous, so no copy restores its strides.
    if body.input_of(*root, Operator::Einsum).is_some() {
        offer = offer.needs(
            body,
            Condition::ResultUnused {
                root: *root,
                kind: Use::View,
                input: None,
            },
        );
    }
    // Its gradients have other strides too.
    if body
        .project
        .runs_in(Mode::ViewedGradients)
        .location()
        .is_some()
    {
        offer = offer.assume(Claim::GradientsAreNotViewed);
    }
    if has_shallow_fill(body, chain) {
        offer = offer.assume(Claim::ScoresAboveFill);
    }
    // An einsum also broadcasts the axis that it sums over.
    let summed_axes = [
        (
            attention.scores.input,
            format!("{query}.shape[-1] == {key}.shape[-1]"),
        ),
        (*root, format!("{key}.shape[-2] == {value}.shape[-2]")),
    ];
    let einsums = summed_axes
        .into_iter()
        .filter(|(product, _)| body.input_of(*product, Operator::Einsum).is_some());
    let tests: Vec<_> = einsums
        .map(|(_, code)| conditions::Test::Sizes(code, Vec::new()))
        .collect();
    if !tests.is_empty() {
        offer = offer.require_or_test(None, Claim::SummedAxesMatch, tests);
    }
    if !key.suffix.is_empty() && body.matrix_product(attention.scores.input).is_some() {
        offer = offer.needs(body, Condition::Rank(key.id, 2..=usize::MAX));
    }
    if let Some((layer, _)) = attention
        .dropout
        .and_then(|(call, _)| pattern::unseen_dropout(body, call))
    {
        offer = offer.assume(Claim::IsDropout(layer));
    }
    if let Some(rank) = attention.rank {
        offer = offer.needs(body, Condition::Rank(key.id, rank..=rank));
        // A positive axis of the softmax counts from the scores' first axis.
        offer = offer.needs(body, Condition::Rank(query.id, rank..=rank));
    }
    for factor in attention
        .early_factors
        .iter()
        .copied()
        .chain(attention.scores.factors().map(|(factor, _)| factor))
    {
        offer = match is_tensor(body, factor) {
            // A tensor with a dimension can widen the query's dtype.
            true => offer.require_or_test(
                None,
                Claim::ScalarFactor(factor.value),
                vec![conditions::Test::Rank(factor.value, 0..=0)],
            ),
            false => offer.needs(body, Condition::Number(factor.value)),
        };
    }
    match dropout_code(body, attention, |p| p, "0.0") {
        Some(_) => offer.assume(Claim::OtherRandomNumbers),
        None => offer,
    }
}

fn is_tensor(body: &FunctionModel<'_>, factor: Factor) -> bool {
    body.is_python_number(factor.value) == Some(false)
}

/// A factor that is a tensor, such as a learned temperature, stays on the query and keeps its gradient.
fn query_and_scale(body: &FunctionModel<'_>, attention: &Attention) -> (String, String) {
    let factors = attention
        .early_factors
        .iter()
        .map(|&factor| (factor, None))
        .chain(attention.scores.factors());
    let (tensors, numbers): (Vec<_>, Vec<_>) =
        factors.partition(|(factor, _)| is_tensor(body, *factor));
    let on_query: String = tensors
        .into_iter()
        .map(|(factor, test)| factor.suffix(test))
        .collect();
    (format!("{}{on_query}", attention.query), product(numbers))
}

/// `active` turns the probability into the argument, which is `inactive` in evaluation.
fn dropout_code(
    body: &FunctionModel<'_>,
    attention: &Attention,
    active: fn(String) -> String,
    inactive: &str,
) -> Option<String> {
    let (call, test) = attention.dropout?;
    let (p, training) = match pattern::unseen_dropout(body, call) {
        Some((layer, _)) => (format!("{layer}.p"), Some(format!("{layer}.training"))),
        None => {
            let p = body.argument(call, Arg::P);
            let training = body.argument(call, Arg::Training);
            let is = |flag: &ValueId, truth| *body.op(*flag) == Op::Bool(truth);
            if p.is_some_and(|p| body.is_number(p, 0.0))
                || training.is_some_and(|flag| is(&flag, false))
            {
                return None;
            }
            (
                p.map_or("0.5".to_owned(), |p| p.to_string()),
                training
                    .filter(|flag| !is(flag, true))
                    .map(|flag| flag.to_string()),
            )
        }
    };
    let (code, tests): (_, Vec<_>) = (
        active(p),
        test.map(|test| test.to_string())
            .into_iter()
            .chain(training)
            .collect(),
    );
    Some(if tests.is_empty() {
        code
    } else {
        format!("{code} if {} else {inactive}", tests.join(" and "))
    })
}

/// The masks and biases so far, as code.
#[derive(Clone)]
enum Combined {
    Nothing,
    Kept(String),
    Added(String),
}

impl Combined {
    fn with(self, body: &FunctionModel<'_>, step: Step) -> Self {
        let hidden = |bias: &str, mask: &str| {
            Self::Added(format!("{bias}.masked_fill({mask}, float(\"-inf\"))"))
        };
        match (self, step) {
            (Self::Added(bias), Step::Totals(factor)) => {
                Self::Added(format!("({bias}{})", factor.suffix(None)))
            }
            (unchanged, Step::Totals(_)) => unchanged,
            (Self::Nothing, Step::Bias(bias)) => Self::Added(bias.to_string()),
            (Self::Added(earlier), Step::Bias(bias)) => {
                Self::Added(format!("({earlier} + {bias})"))
            }
            (Self::Kept(kept), Step::Bias(bias)) => {
                hidden(&bias.to_string(), &format!("~({kept})"))
            }
            (Self::Nothing, Step::Hide(mask)) => Self::Kept(mask.code(body, false)),
            (Self::Kept(kept), Step::Hide(mask)) => {
                Self::Kept(format!("({kept}) & ({})", mask.code(body, false)))
            }
            (Self::Added(bias), Step::Hide(mask)) => hidden(&bias, &mask.code(body, true)),
        }
    }

    fn code(&self) -> &str {
        match self {
            Self::Nothing => "None",
            Self::Kept(code) => code,
            Self::Added(code) => code
                .strip_prefix('(')
                .and_then(|inner| inner.strip_suffix(')'))
                .filter(|_| !code.ends_with("\"))"))
                .unwrap_or(code),
        }
    }
}

/// The `attn_mask` argument. It can depend on one test.
fn mask_code(body: &FunctionModel<'_>, attention: &Attention) -> Result<Option<String>, Refusal> {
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
    let combine = |is_true: bool| {
        steps
            .clone()
            .filter(|(_, test)| is_true || test.is_none())
            .fold(Combined::Nothing, |all, (step, _)| all.with(body, *step))
    };
    let [with, without] = [true, false].map(|is_true| match combine(is_true) {
        Combined::Kept(kept)
            if body.is_for_ascend() && !body.platform.has_npu_since(NpuRelease::Cann91) =>
        {
            let Attention { query, key, .. } = attention;
            let kept = if kept.contains([' ', '~']) {
                format!("({kept})")
            } else {
                kept
            };
            Combined::Kept(format!(
                "{kept}.expand(*{query}.shape[:-1], {key}.shape[-2])"
            ))
        }
        combined => combined,
    });
    let is_just_optional = |test: &Test| {
        without.code() == "None"
            && test
                .tested_for_none(body)
                .is_some_and(|mask| mask.to_string() == with.code())
    };
    Ok(match tests.first() {
        _ if matches!(with, Combined::Nothing) => None,
        Some(test) if !is_just_optional(test) && with.code() != without.code() => {
            Some(test.choose(with.code(), without.code()))
        }
        _ => Some(with.code().to_owned()),
    })
}

/// Whether every query keeps a key. Only a mask that stands alone can show that.
fn keeps_every_row(body: &FunctionModel<'_>, attention: &Attention, mask: Mask) -> Option<bool> {
    let masks = attention
        .scores
        .steps
        .iter()
        .filter(|(step, _)| !matches!(step, Step::Totals(_)));
    mask.keeps_first_column(body)
        .filter(|&keeps| !keeps || masks.count() == 1)
}

/// Whether the profile shows a mask with more elements than the scores, which the call does not take.
fn has_larger_mask(body: &FunctionModel<'_>, attention: &Attention) -> bool {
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
        matches!(*body.op(id), Op::Binary(_, left, _) if left != attention.scores.input && !attention.scores.chain.contains(&left))
            || body.input_of(id, Operator::Where).is_some()
    };
    let pairs = |&id: &ValueId| {
        body.seen_pairs(id)
            .into_iter()
            .map(move |(a, b)| if is_mask_first(id) { (b, a) } else { (a, b) })
    };
    attention.scores.chain.iter().flat_map(pairs).any(is_larger)
}

/// The softmax and the chain of each attention in the function.
pub(super) fn softmaxes(body: &FunctionModel<'_>) -> Vec<(ValueId, Vec<ValueId>)> {
    let narrowest = |root| pattern::readings(body, root).into_iter().next();
    body.own_values()
        .filter_map(narrowest)
        .map(|attention| (attention.softmax, attention.chain))
        .collect()
}
