use foldhash::HashSet;
use hotfuse_ops::Element;
use hotfuse_rewrite::code::{Argument, Build, args};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Div, Mul, Sub};

use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::lineage::descendants;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::masks::is_mask;
use crate::patterns::rotation::rotation;
use crate::registry::{Raised, Tier, rule};
use crate::rules::search::{each_value, has_name_with};

rule! {
    /// A linear interpolation written out.
    ///
    /// A moving average that updates `e` in place is `e.lerp_(p, 1 - decay)`.
    ///
    /// ## Example
    ///
    /// ```python
    /// return a + 0.25 * (b - a)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.lerp(a, b, 0.25)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// Both ends, and a weight that is a tensor, have one floating dtype. Infinite values give other
    /// results.
    LERP {
        id: "unfused-lerp",
        aliases: &["lerp"],
        is_minor: true,
        tier: Tier::Arithmetic,
        check: lerp,
    }
}

rule! {
    /// A tensor plus the product or the quotient of two others.
    ///
    /// ## Example
    ///
    /// ```python
    /// return a + 0.5 * b * c
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.addcmul(a, b, c, value=0.5)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// All three are tensors of one floating dtype.
    ADDCMUL {
        id: "unfused-addcmul",
        aliases: &["addcmul"],
        raised: Raised::WhereHot,
        is_minor: true,
        tier: Tier::Arithmetic,
        check: addcmul,
    }
}

rule! {
    /// A tensor plus a multiple of another.
    ///
    /// ## Example
    ///
    /// ```python
    /// return a + 0.5 * b
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.add(a, b, alpha=0.5)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The factor is a Python number, and the tensors have one floating dtype.
    ADD_ALPHA {
        id: "unfused-add-alpha",
        aliases: &["add-alpha"],
        is_minor: true,
        tier: Tier::Arithmetic,
        check: add_alpha,
    }
}

const SMALL_GAIN: &str = "it saves one elementwise kernel";

/// A linear interpolation, `start + weight * (end - start)`, however it is written.
struct Interpolation {
    start: ValueId,
    end: ValueId,
    weight: ValueId,
    /// The operators before the final sum.
    steps: Vec<ValueId>,
}

/// A sum or a difference: `base + term` or `base - term`.
struct Sum {
    root: ValueId,
    base: ValueId,
    term: ValueId,
    is_difference: bool,
}

fn lerp(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, interpolation)
}

fn interpolation(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let read = |(first, second)| {
        by_difference(model, first, second).or_else(|| by_complement(model, first, second))
    };
    let Interpolation {
        start,
        end,
        weight,
        steps,
    } = model.commuted(root, Add).into_iter().find_map(read)?;
    let is_number = model.is_python_number(weight).is_yes();
    let tensors = if is_number {
        vec![start, end]
    } else {
        vec![start, end, weight]
    };
    // A weight that is named as a mask selects by zeros and ones, and may well be an integer.
    let may_be_mask = is_mask(model, weight) == Truth::Unknown;
    if may_be_mask
        || !is_array(model, start)
        || !is_array(model, end)
        || !tensors.iter().all(|&id| may_be_floating(model, id))
    {
        return None;
    }
    let chain = [steps, vec![root]].concat();
    let mut candidate = fused(
        model,
        &operator::LERP,
        root,
        &chain,
        &tensors,
        args![start, end, weight],
    );
    if is_number {
        candidate = candidate.needs(model, Condition::Number(weight));
    }
    Some(Match::unfused("interpolation", &chain).with_fix(candidate))
}

/// Matches `start + term`, where `term` is `weight * (end - start)`.
fn by_difference(
    model: &FunctionModel<'_>,
    start: ValueId,
    term: ValueId,
) -> Option<Interpolation> {
    for (weight, difference) in factors(model, term) {
        if let Op::Binary(Sub, end, again) = *model.op(difference)
            && model.flow.same(start, again)
        {
            return Some(Interpolation {
                start,
                end,
                weight,
                steps: vec![difference, term],
            });
        }
    }
    None
}

/// Matches `first + second`, where `first` is `(1 - weight) * start` and `second` is
/// `weight * end`.
fn by_complement(
    model: &FunctionModel<'_>,
    first: ValueId,
    second: ValueId,
) -> Option<Interpolation> {
    for (complement, start) in factors(model, first) {
        for (weight, end) in factors(model, second) {
            if !add_up_to_one(model, complement, weight) {
                continue;
            }
            let mut steps = vec![first, second];
            if !model.kinds.of(complement).is_number() {
                steps.push(complement);
            }
            return Some(Interpolation {
                start,
                end,
                weight,
                steps,
            });
        }
    }
    None
}

fn add_up_to_one(model: &FunctionModel<'_>, complement: ValueId, weight: ValueId) -> bool {
    if let Op::Binary(Sub, one, again) = *model.op(complement) {
        return model.is_number(one, 1.0) && model.flow.same(weight, again);
    }
    let numbers = model.flow.number(complement).zip(model.flow.number(weight));
    numbers.is_some_and(|(complement, weight)| (complement + weight - 1.0).abs() < 1e-12)
}

fn addcmul(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        sums(model)
            .iter()
            .filter_map(|sum| sum_with_product(model, sum)),
    )
}

/// Matches `a + number * b * c` or `a + number * b / c`. The number is optional, and may stand
/// anywhere in the product.
fn sum_with_product(model: &FunctionModel<'_>, sum: &Sum) -> Option<Match> {
    let mut chain = vec![sum.term, sum.root];
    let mut number = None;
    let mut unscaled = |id| match scaled(model, id) {
        Some((factor, tensor)) if number.is_none() => {
            number = Some(factor);
            chain.push(id);
            tensor
        }
        _ => id,
    };
    let product = unscaled(sum.term);
    let (operator, b, c) = match *model.op(product) {
        Op::Binary(Mul, b, c) => (&operator::ADDCMUL, unscaled(b), unscaled(c)),
        Op::Binary(Div, b, c) => (&operator::ADDCDIV, unscaled(b), c),
        _ => return None,
    };
    chain.push(product);
    let a = sum.base;
    let are_tensors = [a, b, c]
        .iter()
        .all(|&id| is_array(model, id) && may_be_floating(model, id));
    // A rotary embedding is left as a sum of two products, so that it can still be fused for
    // Ascend.
    if !model.is_own(product) || !are_tensors || has_rotation(model, sum.root, [b, c]) {
        return None;
    }
    let arguments = match number {
        Some(number) if sum.is_difference => args![a, b, c, value = number.negated()],
        Some(number) => args![a, b, c, value = number],
        None if sum.is_difference => args![a, b, c, value = -1],
        None => args![a, b, c],
    };
    let candidate = fused(model, operator, sum.root, &chain, &[a, b, c], arguments)
        .needs_numbers(model, number);
    Some(
        Match::unfused("product and sum", &chain)
            .low_gain(SMALL_GAIN)
            .with_fix(candidate),
    )
}

/// Whether one of the `factors`, or a step towards `root` in the same statement, rotates a tensor
/// as a rotary embedding does.
fn has_rotation(model: &FunctionModel<'_>, root: ValueId, factors: [ValueId; 2]) -> bool {
    let statement = model.flow.value(root).statement;
    let mut steps = vec![root];
    let mut next = 0;
    while let Some(&step) = steps.get(next) {
        for operand in model.op(step).operands() {
            if model.flow.value(operand).statement == statement && !steps.contains(&operand) {
                steps.push(operand);
            }
        }
        next += 1;
    }
    steps
        .into_iter()
        .chain(factors)
        .any(|id| rotation(model, model.uncast(id)).is_some())
}

fn add_alpha(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        sums(model)
            .iter()
            .filter_map(|sum| sum_with_multiple(model, sum)),
    )
}

/// Matches `a + factor * b`.
fn sum_with_multiple(model: &FunctionModel<'_>, sum: &Sum) -> Option<Match> {
    let a = sum.base;
    let (factor, b) = scaled(model, sum.term)?;
    if !is_array(model, a) || !is_array(model, b) || model.consumers(sum.term).len() > 1 {
        return None;
    }
    let are_floating = [a, b].map(|id| Status::from(model.holds(id, Element::Float)));
    let is_on_indices = are_floating.iter().any(Status::is_refuted)
        || *model.kinds.of(factor) == Kind::Int && !are_floating.iter().any(Status::is_proved);
    if is_on_indices || may_be_huge(model, factor) {
        return None;
    }
    let operator = if sum.is_difference {
        &operator::SUB
    } else {
        &operator::ADD
    };
    let chain = [sum.term, sum.root];
    let candidate = fused(
        model,
        operator,
        sum.root,
        &chain,
        &[a, b],
        args![a, b, alpha = factor],
    )
    .needs_numbers(model, [factor]);
    Some(
        Match::unfused("scaled sum", &chain)
            .low_gain(SMALL_GAIN)
            .with_fix(candidate),
    )
}

/// Whether `factor` is computed from `finfo` or from a constant of magnitude 1e4 or more. Such a
/// factor turns a mask into a bias, and would overflow as the `alpha` of half-precision tensors.
fn may_be_huge(model: &FunctionModel<'_>, factor: ValueId) -> bool {
    struct FromHuge(HashSet<ValueId>);

    let is_huge = |id| {
        model.called_name(id) == Some("finfo")
            || model.constant(id).is_some_and(|number| number.abs() >= 1e4)
    };
    let FromHuge(from_huge) = model.memoised(|| FromHuge(descendants(model.flow, is_huge)));
    from_huge.contains(&factor)
}

/// A call of `operator`, whose `tensors` must all have one floating dtype.
fn fused(
    model: &FunctionModel<'_>,
    operator: &'static FusedOperator,
    root: ValueId,
    chain: &[ValueId],
    tensors: &[ValueId],
    arguments: Vec<Argument>,
) -> CandidateFix {
    let call = FusedCall::new(operator, tensors, arguments);
    let mut candidate =
        CandidateFix::fused(model, root, chain, call).needs_one_dtype(model, tensors);
    // A term of the sum may be a mask or a count, and the `dtypes` setting says nothing about the
    // dtypes of masks and counts.
    for &tensor in tensors {
        candidate = candidate.assume_if(!model.is_floating(tensor), Claim::Floating(tensor));
    }
    candidate
}

/// Each difference, and each sum with its terms in both orders.
fn sums(model: &FunctionModel<'_>) -> Vec<Sum> {
    let mut sums = Vec::new();
    for root in model.own_values() {
        if let Op::Binary(Sub, base, term) = *model.op(root) {
            sums.push(Sum {
                root,
                base,
                term,
                is_difference: true,
            });
        }
        for (base, term) in model.commuted(root, Add) {
            sums.push(Sum {
                root,
                base,
                term,
                is_difference: false,
            });
        }
    }
    sums
}

/// The factors of a product that this function writes itself, in both orders.
fn factors(model: &FunctionModel<'_>, id: ValueId) -> Vec<(ValueId, ValueId)> {
    if model.is_own(id) {
        model.commuted(id, Mul)
    } else {
        Vec::new()
    }
}

/// The Python number of a product, and its other factor.
fn scaled(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    factors(model, id)
        .into_iter()
        .find(|&(factor, _)| model.is_python_number(factor).is_yes())
}

fn may_be_floating(model: &FunctionModel<'_>, id: ValueId) -> bool {
    !model.holds(id, Element::Float).is_no()
}

/// Whether `id` is a tensor of torch's that does not seem to be a single number, as a loss is.
fn is_array(model: &FunctionModel<'_>, id: ValueId) -> bool {
    model.is_torch_tensor(id)
        && model
            .rank(id)
            .map_or_else(|| !has_name_with(model, id, "loss"), |rank| rank > 0)
}
