use hotfuse_ops::Operator;
use hotfuse_profile::Tensor;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Add;

use crate::conditions::{Claim, Condition};
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::norm::{may_be_bias, weight_fits};
use crate::patterns::optional::optional_operand;
use crate::patterns::scores::{self, Factor};
use crate::patterns::transposition::transposition;
use crate::registry::rule;

rule! {
    /// A matrix product plus a bias.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x @ self.weight.T + self.bias
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.linear(x, self.weight, self.bias)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The weight has two dimensions and the bias one, and all three have one dtype. Under autocast the
    /// chain returns float32 and the call half, so there the fix is unsafe.
    LINEAR { id: "unfused-linear", aliases: &["linear"], is_minor: true, check: linear }
}

rule! {
    /// A product of two matrices plus a tensor.
    ///
    /// ## Example
    ///
    /// ```python
    /// return c + torch.mm(a, b)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.addmm(c, a, b)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// Both factors have exactly two dimensions, the added tensor broadcasts to their product, and all
    /// three have one dtype. Under autocast the fix is unsafe.
    ADDMM { id: "unfused-addmm", aliases: &["addmm"], is_minor: true, check: addmm }
}

rule! {
    /// A batched matrix product, perhaps scaled, plus a tensor.
    ///
    /// ## Example
    ///
    /// ```python
    /// return c + torch.bmm(a, b) * 0.5
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.baddbmm(c, a, b, alpha=0.5)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// Both factors have three dimensions and one batch size, the scale is a Python number, the added
    /// tensor broadcasts to the product, and all three have one dtype. Under autocast the fix is unsafe.
    BADDBMM { id: "unfused-baddbmm", aliases: &["baddbmm"], is_minor: true, check: baddbmm }
}

/// `left @ right * factor + addend`.
struct Sum {
    root: ValueId,
    product: ValueId,
    left: ValueId,
    right: ValueId,
    factor: Option<Factor>,
    addend: ValueId,
    chain: Vec<ValueId>,
}

fn linear(body: &FunctionModel<'_>) -> Vec<Match> {
    let readings = |sum: Sum| {
        let transposed = transposition(body, sum.right)
            .filter(|(_, rank)| rank.is_none_or(|rank| rank == 2))
            .map(|(weight, _)| weight);
        let x = sum.left;
        let bias = sum.addend;
        let reading = |weight: ValueId, suffix: &str, chain: &[ValueId]| {
            let is_matrix = body
                .has_rank(weight, 2..=2)
                .or(body.input_of(sum.product, Operator::Mm).map(|_| true));
            let is_stored = matches!(
                body.op(weight),
                Op::Attribute(..) | Op::Outer(_) | Op::Parameter(_)
            );
            let is_likely_matrix = is_matrix.or(body.likely_rank(weight).map(|rank| rank == 2));
            is_likely_matrix
                .unwrap_or(is_stored && suffix.is_empty() && !body.depends_on(x, weight))
                .then(|| {
                    let operator = &operator::LINEAR;
                    let call = FusedCall {
                        operator,
                        inputs: &[x],
                        rest: format!("({x}, {weight}{suffix}, {bias})"),
                    };
                    let mut offer = CandidateFix::fused(body, sum.root, chain, call)
                        .require(
                            weight_fits(body, bias, None)
                                .filter(|&fits| !fits)
                                .or(Some(true)),
                            Claim::BroadcastsToProduct(bias),
                        )
                        .needs(body, Condition::Rank(bias, 1..=1))
                        .dtypes(
                            body,
                            Verdict::uniform(
                                body,
                                operator,
                                sum.root,
                                chain,
                                &[x, weight, bias],
                                &[],
                            ),
                        );
                    if is_matrix != Some(true) {
                        offer = offer.needs(body, Condition::Rank(weight, 2..=2));
                    }
                    Match::unfused("linear layer", chain).offer(offer)
                })
        };
        let is_linear = sum.factor.is_none()
            && may_be_bias(body, bias)
            && (transposed.is_some() || has_rank(body, &sum, Operator::Mm, 2) != Some(true));
        let direct = transposed
            .filter(|_| is_linear)
            .and_then(|weight| reading(weight, "", &[&sum.chain[..], &[sum.right]].concat()));
        direct.into_iter().chain(
            is_linear
                .then(|| reading(sum.right, ".T", &sum.chain))
                .flatten(),
        )
    };
    // `F.linear` takes `None` for a bias.
    let with_optional_bias = |sum: Sum| {
        let is_choice = |&id: &ValueId| matches!(*body.op(id), Op::Select { test, then, otherwise } if optional_operand(body, test, then, otherwise) == Some(sum.addend));
        match body
            .users(sum.root)
            .iter()
            .copied()
            .filter(|&id| body.is_own(id))
            .find(is_choice)
        {
            Some(root) => Sum {
                root,
                chain: [&sum.chain[..], &[root]].concat(),
                ..sum
            },
            None => sum,
        }
    };
    Match::best_readings(
        body,
        sums(body)
            .map(with_optional_bias)
            .flat_map(readings)
            .collect(),
    )
}

fn addmm(body: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        body,
        sums(body)
            .filter_map(|sum| report(body, &sum, Operator::Mm, 2))
            .collect(),
    )
}

fn baddbmm(body: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        body,
        sums(body)
            .filter_map(|sum| report(body, &sum, Operator::Bmm, 3))
            .collect(),
    )
}

fn sums(body: &FunctionModel<'_>) -> impl Iterator<Item = Sum> {
    let sum = |root, term, addend| {
        let scaled = Factor::readings(body, term)
            .into_iter()
            .find(|(_, factor)| body.is_python_number(factor.value) == Some(true));
        let product = scaled.map_or(term, |(product, _)| product);
        let (left, right) = body
            .matrix_product(product)
            .filter(|_| body.is_own(product) && !body.kinds.of(addend).is_number())?;
        let is_torch = body.flow.value(product).is_torch
            || [left, right, addend]
                .iter()
                .any(|&id| body.is_torch_tensor(id));
        is_torch.then(|| Sum {
            root,
            product,
            left,
            right,
            factor: scaled.map(|(_, factor)| factor),
            addend,
            chain: vec![product, term, body.computed(root), root],
        })
    };
    body.own_values().flat_map(move |root| {
        body.commuted(body.computed(root), Add)
            .into_iter()
            .filter_map(move |(term, addend)| sum(root, term, addend))
    })
}

/// Whether both factors have this rank, and one batch size. The function of this name takes no others.
fn has_rank(body: &FunctionModel<'_>, sum: &Sum, function: Operator, rank: usize) -> Option<bool> {
    let pairs = body.seen_pairs(sum.product);
    let by_profile = pairs
        .iter()
        .map(|(a, b)| {
            a.shape.len() == rank
                && b.shape.len() == rank
                && a.shape[..rank - 2] == b.shape[..rank - 2]
        })
        .min();
    let by_source =
        || (rank == 2).then(|| Some(body.rank(sum.left)? == 2 && body.rank(sum.right)? == 2))?;
    body.input_of(sum.product, function)
        .map(|_| true)
        .or(body.by_profile(by_profile))
        .or_else(by_source)
}

fn report(body: &FunctionModel<'_>, sum: &Sum, function: Operator, rank: usize) -> Option<Match> {
    let Sum {
        root,
        left,
        right,
        addend,
        ref chain,
        ..
    } = *sum;
    let is_addend_first =
        matches!(*body.op(body.computed(root)), Op::Binary(_, first, _) if first == addend);
    let pairs = body
        .seen_pairs(body.computed(root))
        .into_iter()
        .map(|(a, b)| if is_addend_first { (a, b) } else { (b, a) });
    let broadcasts = |(addend, product): (Tensor, Tensor)| {
        addend.shape.len() <= rank
            && addend
                .shape
                .iter()
                .rev()
                .zip(product.shape.iter().rev())
                .all(|(size, full)| size == full || *size == 1)
    };
    // Even a vector can widen a product that has one column.
    let fits = body.by_profile(pairs.map(broadcasts).min()).or(body
        .rank(addend)
        .filter(|&found| found > rank)
        .map(|_| false));
    if has_rank(body, sum, function, rank) != Some(true) || fits == Some(false) {
        return None;
    }
    let alpha = sum
        .factor
        .map(|factor| format!(", alpha={}", scores::product([(factor, None)])))
        .unwrap_or_default();
    let operator = if rank == 2 {
        &operator::ADDMM
    } else {
        &operator::BADDBMM
    };
    let call = FusedCall {
        operator,
        inputs: &[left, right],
        rest: format!("({addend}, {left}, {right}{alpha})"),
    };
    let offer = CandidateFix::fused(body, root, chain, call)
        .require(fits, Claim::BroadcastsToProduct(addend))
        .numbers(body, sum.factor.map(|factor| factor.value))
        .dtypes(
            body,
            Verdict::uniform(body, operator, root, chain, &[left, right, addend], &[]),
        );
    Some(Match::unfused("matrix product and sum", chain).offer(offer))
}
