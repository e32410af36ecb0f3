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

fn lerp(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |root| {
        let (start, end, weight, chain) = body
            .commuted(root, Add)
            .into_iter()
            .find_map(|terms| by_difference(body, terms).or_else(|| by_complement(body, terms)))?;
        let chain = [chain, vec![root]].concat();
        let is_number = body.is_python_number(weight) == Some(true);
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
            .all(|&id| body.holds(id, Element::Float) != Some(false));
        // A mask of zeros and ones selects, and may well be an integer.
        if !is_array(body, start)
            || !is_array(body, end)
            || !is_floating
            || is_mask(body, weight).is_none()
        {
            return None;
        }
        let offer = fused(
            body,
            &operator::LERP,
            root,
            &chain,
            &tensors,
            format!("({start}, {end}, {weight})"),
        );
        let offer = offer.numbers(body, is_number.then_some(weight));
        Some(Match::unfused("interpolation", &chain).offer(offer))
    };
    body.own_values().filter_map(report).collect()
}

/// The two ends, the weight of the second, and the operators.
type Interpolation = (ValueId, ValueId, ValueId, Vec<ValueId>);

/// `a + w * (b - a)`.
fn by_difference(
    body: &FunctionModel<'_>,
    (start, term): (ValueId, ValueId),
) -> Option<Interpolation> {
    factors(body, term)
        .into_iter()
        .find_map(|(weight, difference)| match *body.op(difference) {
            Op::Binary(Sub, end, again) if body.flow.same(start, again) => {
                Some((start, end, weight, vec![difference, term]))
            }
            _ => None,
        })
}

/// `(1 - w) * a + w * b`.
fn by_complement(
    body: &FunctionModel<'_>,
    (first, second): (ValueId, ValueId),
) -> Option<Interpolation> {
    itertools::iproduct!(factors(body, first), factors(body, second)).find_map(
        |((rest, start), (weight, end))| {
            let is_complement = match *body.op(rest) {
                Op::Binary(Sub, one, again) => {
                    body.is_number(one, 1.0) && body.flow.same(weight, again)
                }
                _ => body
                    .flow
                    .number(rest)
                    .zip(body.flow.number(weight))
                    .is_some_and(|(rest, weight)| (rest + weight - 1.0).abs() < 1e-12),
            };
            let computed = (!body.kinds.of(rest).is_number()).then_some(rest);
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

fn addcmul(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |(root, a, term, is_subtracted)| {
        let mut chain = vec![term, root];
        let mut number = None;
        let mut unscaled = |id| match scaled(body, id).filter(|_| number.is_none()) {
            Some((factor, tensor)) => {
                number = Some(factor);
                chain.push(id);
                tensor
            }
            None => id,
        };
        let product = unscaled(term);
        let Op::Binary(operator @ (Mul | Div), b, c) = *body.op(product) else {
            return None;
        };
        let b = unscaled(b);
        let c = if operator == Mul { unscaled(c) } else { c };
        chain.push(product);
        // As a sum of two products, a rotary embedding can still be fused for Ascend.
        let mut steps = body
            .ancestry(root)
            .into_iter()
            .filter(|&id| body.flow.value(id).statement == body.flow.value(root).statement)
            .chain([b, c]);
        let is_rotary = steps.any(|id| rotation(body, body.uncast(id)).is_some());
        if is_rotary
            || !body.is_own(product)
            || ![a, b, c]
                .iter()
                .all(|&id| is_array(body, id) && body.holds(id, Element::Float) != Some(false))
        {
            return None;
        }
        let value = match (number, is_subtracted) {
            (None, false) => String::new(),
            (None, true) => ", value=-1".to_owned(),
            (Some(number), _) => {
                format!(", value={}{number}", if is_subtracted { "-" } else { "" })
            }
        };
        let called = if operator == Mul {
            &operator::ADDCMUL
        } else {
            &operator::ADDCDIV
        };
        let offer = fused(
            body,
            called,
            root,
            &chain,
            &[a, b, c],
            format!("({a}, {b}, {c}{value})"),
        )
        .numbers(body, number);
        Some(
            Match::unfused("product and sum", &chain)
                .low_gain(SMALL_GAIN)
                .offer(offer),
        )
    };
    Match::best_readings(body, sums(body).filter_map(report).collect())
}

fn add_alpha(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |(root, a, term, is_subtracted)| {
        let (factor, b) =
            scaled(body, term).filter(|&(_, b)| is_array(body, a) && is_array(body, b))?;
        let elements = [a, b].map(|id| body.holds(id, Element::Float));
        let is_on_indices = elements.contains(&Some(false))
            || *body.kinds.of(factor) == Kind::Int && !elements.contains(&Some(true));
        // A factor that turns a mask into a bias would overflow as the `alpha` of half tensors.
        let is_huge = body.ancestry(factor).iter().any(|&id| {
            body.called_name(id) == Some("finfo")
                || body.constant(id).is_some_and(|number| number.abs() >= 1e4)
        });
        if is_on_indices || is_huge || body.consumers(term).len() > 1 {
            return None;
        }
        let operator = if is_subtracted {
            &operator::SUB
        } else {
            &operator::ADD
        };
        let offer = fused(
            body,
            operator,
            root,
            &[term, root],
            &[a, b],
            format!("({a}, {b}, alpha={factor})"),
        )
        .numbers(body, [factor]);
        Some(
            Match::unfused("scaled sum", &[term, root])
                .low_gain(SMALL_GAIN)
                .offer(offer),
        )
    };
    Match::best_readings(body, sums(body).filter_map(report).collect())
}

/// A call of `operator`, whose `tensors` must all have one floating dtype.
fn fused(
    body: &FunctionModel<'_>,
    operator: &'static FusedOperator,
    root: ValueId,
    chain: &[ValueId],
    tensors: &[ValueId],
    rest: String,
) -> CandidateFix {
    let offer = CandidateFix::fused(
        body,
        root,
        chain,
        FusedCall {
            operator,
            inputs: tensors,
            rest,
        },
    )
    .dtypes(
        body,
        Verdict::uniform(body, operator, root, chain, tensors, &[]),
    );
    // Masks and counts take part in such sums, and the `dtypes` setting says nothing of those.
    tensors.iter().fold(offer, |offer, &tensor| {
        offer.require(
            body.is_floating(tensor).then_some(true),
            Claim::Floating(tensor),
        )
    })
}

/// Each sum or difference, one term, the other, and whether that is subtracted.
fn sums(body: &FunctionModel<'_>) -> impl Iterator<Item = (ValueId, ValueId, ValueId, bool)> {
    body.own_values().flat_map(|root| match *body.op(root) {
        Op::Binary(Sub, a, term) => vec![(root, a, term, true)],
        _ => body
            .commuted(root, Add)
            .into_iter()
            .map(|(a, term)| (root, a, term, false))
            .collect(),
    })
}

fn factors(body: &FunctionModel<'_>, id: ValueId) -> Vec<(ValueId, ValueId)> {
    if body.is_own(id) {
        body.commuted(id, Mul)
    } else {
        Vec::new()
    }
}

/// The Python number and the other factor of a product.
fn scaled(body: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    factors(body, id)
        .into_iter()
        .find(|&(factor, _)| body.is_python_number(factor) == Some(true))
}

/// A tensor of torch's that is not known to be a single number, as a loss is.
fn is_array(body: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_loss = || {
        body.flow
            .bindings
            .iter()
            .any(|binding| binding.value == id && binding.name.contains("loss"))
    };
    body.is_torch_tensor(id) && body.rank(id).map_or_else(|| !is_loss(), |rank| rank > 0)
}
