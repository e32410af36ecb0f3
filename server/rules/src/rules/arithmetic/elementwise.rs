use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Div, Mul, Sub};

use crate::conditions::Claim;
use crate::dtypes::Verdict;
use crate::function::{Element, FunctionModel};
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::masks::is_mask;
use crate::patterns::rotation::rotation;
use crate::registry::{Raised, rule};
use crate::rewrite::code::{Argument, Build, args};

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
    LERP { id: "unfused-lerp", aliases: &["lerp"], is_minor: true, check: lerp }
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
    ADD_ALPHA { id: "unfused-add-alpha", aliases: &["add-alpha"], is_minor: true, check: add_alpha }
}

const SMALL_GAIN: &str = "it saves one elementwise kernel";

fn lerp(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |root| {
        let (start, end, weight, chain) =
            model.commuted(root, Add).into_iter().find_map(|terms| {
                by_difference(model, terms).or_else(|| by_complement(model, terms))
            })?;
        let chain = [chain, vec![root]].concat();
        let is_number = model.is_python_number(weight) == Some(true);
        let tensors = [
            &[start, end][..],
            if is_number {
                &[]
            } else {
                std::slice::from_ref(&weight)
            },
        ]
        .concat();
        let is_floating = tensors
            .iter()
            .all(|&id| model.holds(id, Element::Float) != Some(false));
        // A mask of zeros and ones selects, and may well be an integer.
        if !is_array(model, start)
            || !is_array(model, end)
            || !is_floating
            || is_mask(model, weight).is_none()
        {
            return None;
        }
        let candidate = fused(
            model,
            &operator::LERP,
            root,
            &chain,
            &tensors,
            args![start, end, weight],
        );
        let candidate = candidate.numbers(model, is_number.then_some(weight));
        Some(Match::unfused("interpolation", &chain).with_fix(candidate))
    };
    model.own_values().filter_map(to_match).collect()
}

/// The two ends, the weight of the second, and the operators.
type Interpolation = (ValueId, ValueId, ValueId, Vec<ValueId>);

/// `a + w * (b - a)`.
fn by_difference(
    model: &FunctionModel<'_>,
    (start, term): (ValueId, ValueId),
) -> Option<Interpolation> {
    factors(model, term)
        .into_iter()
        .find_map(|(weight, difference)| match *model.op(difference) {
            Op::Binary(Sub, end, again) if model.flow.same(start, again) => {
                Some((start, end, weight, vec![difference, term]))
            }
            _ => None,
        })
}

/// `(1 - w) * a + w * b`.
fn by_complement(
    model: &FunctionModel<'_>,
    (first, second): (ValueId, ValueId),
) -> Option<Interpolation> {
    itertools::iproduct!(factors(model, first), factors(model, second)).find_map(
        |((rest, start), (weight, end))| {
            let is_complement = match *model.op(rest) {
                Op::Binary(Sub, one, again) => {
                    model.is_number(one, 1.0) && model.flow.same(weight, again)
                }
                _ => model
                    .flow
                    .number(rest)
                    .zip(model.flow.number(weight))
                    .is_some_and(|(rest, weight)| (rest + weight - 1.0).abs() < 1e-12),
            };
            let computed = (!model.kinds.of(rest).is_number()).then_some(rest);
            is_complement.then(|| {
                (
                    start,
                    end,
                    weight,
                    [first, second].into_iter().chain(computed).collect(),
                )
            })
        },
    )
}

fn addcmul(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |(root, a, term, is_subtracted)| {
        let mut chain = vec![term, root];
        let mut number = None;
        let mut unscaled = |id| match scaled(model, id).filter(|_| number.is_none()) {
            Some((factor, tensor)) => {
                number = Some(factor);
                chain.push(id);
                tensor
            }
            None => id,
        };
        let product = unscaled(term);
        let Op::Binary(operator @ (Mul | Div), b, c) = *model.op(product) else {
            return None;
        };
        let b = unscaled(b);
        let c = if operator == Mul { unscaled(c) } else { c };
        chain.push(product);
        // As a sum of two products, a rotary embedding can still be fused for Ascend.
        let mut steps = model
            .ancestry(root)
            .into_iter()
            .filter(|&id| model.flow.value(id).statement == model.flow.value(root).statement)
            .chain([b, c]);
        let is_rotary = steps.any(|id| rotation(model, model.uncast(id)).is_some());
        if is_rotary
            || !model.is_own(product)
            || ![a, b, c]
                .iter()
                .all(|&id| is_array(model, id) && model.holds(id, Element::Float) != Some(false))
        {
            return None;
        }
        let arguments = match (number, is_subtracted) {
            (None, false) => args![a, b, c],
            (None, true) => args![a, b, c, value = -1],
            (Some(number), false) => args![a, b, c, value = number],
            (Some(number), true) => args![a, b, c, value = number.negated()],
        };
        let called = if operator == Mul {
            &operator::ADDCMUL
        } else {
            &operator::ADDCDIV
        };
        let candidate =
            fused(model, called, root, &chain, &[a, b, c], arguments).numbers(model, number);
        Some(
            Match::unfused("product and sum", &chain)
                .low_gain(SMALL_GAIN)
                .with_fix(candidate),
        )
    };
    Match::best_readings(model, sums(model).filter_map(to_match).collect())
}

fn add_alpha(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |(root, a, term, is_subtracted)| {
        let (factor, b) =
            scaled(model, term).filter(|&(_, b)| is_array(model, a) && is_array(model, b))?;
        let elements = [a, b].map(|id| model.holds(id, Element::Float));
        let is_on_indices = elements.contains(&Some(false))
            || *model.kinds.of(factor) == Kind::Int && !elements.contains(&Some(true));
        // A factor that turns a mask into a bias would overflow as the `alpha` of half tensors.
        let is_huge = model.ancestry(factor).iter().any(|&id| {
            model.called_name(id) == Some("finfo")
                || model.constant(id).is_some_and(|number| number.abs() >= 1e4)
        });
        if is_on_indices || is_huge || model.consumers(term).len() > 1 {
            return None;
        }
        let operator = if is_subtracted {
            &operator::SUB
        } else {
            &operator::ADD
        };
        let candidate = fused(
            model,
            operator,
            root,
            &[term, root],
            &[a, b],
            args![a, b, alpha = factor],
        )
        .numbers(model, [factor]);
        Some(
            Match::unfused("scaled sum", &[term, root])
                .low_gain(SMALL_GAIN)
                .with_fix(candidate),
        )
    };
    Match::best_readings(model, sums(model).filter_map(to_match).collect())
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
    let candidate = CandidateFix::fused(
        model,
        root,
        chain,
        FusedCall::new(operator, tensors, arguments),
    )
    .dtypes(
        model,
        Verdict::uniform(model, operator, root, chain, tensors, &[]),
    );
    // Masks and counts take part in such sums, and the `dtypes` setting says nothing of those.
    tensors.iter().fold(candidate, |candidate, &tensor| {
        candidate.require(
            model.is_floating(tensor).then_some(true),
            Claim::Floating(tensor),
        )
    })
}

/// Each sum or difference, one term, the other, and whether that is subtracted.
fn sums(model: &FunctionModel<'_>) -> impl Iterator<Item = (ValueId, ValueId, ValueId, bool)> {
    model.own_values().flat_map(|root| match *model.op(root) {
        Op::Binary(Sub, a, term) => vec![(root, a, term, true)],
        _ => model
            .commuted(root, Add)
            .into_iter()
            .map(|(a, term)| (root, a, term, false))
            .collect(),
    })
}

fn factors(model: &FunctionModel<'_>, id: ValueId) -> Vec<(ValueId, ValueId)> {
    if model.is_own(id) {
        model.commuted(id, Mul)
    } else {
        Vec::new()
    }
}

/// The Python number and the other factor of a product.
fn scaled(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    factors(model, id)
        .into_iter()
        .find(|&(factor, _)| model.is_python_number(factor) == Some(true))
}

/// A tensor of torch's that is not known to be a single number, as a loss is.
fn is_array(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_loss = || {
        model
            .flow
            .bindings
            .iter()
            .any(|binding| binding.value == id && binding.name.contains("loss"))
    };
    model.is_torch_tensor(id) && model.rank(id).map_or_else(|| !is_loss(), |rank| rank > 0)
}
