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
use crate::rewrite::code::{Build, args};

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

fn linear(model: &FunctionModel<'_>) -> Vec<Match> {
    let readings = |sum: Sum| {
        let transposed = transposition(model, sum.right)
            .filter(|(_, rank)| rank.is_none_or(|rank| rank == 2))
            .map(|(weight, _)| weight);
        let x = sum.left;
        let bias = sum.addend;
        let reading = |weight: ValueId, needs_transposing: bool, chain: &[ValueId]| {
            let is_matrix = model
                .has_rank(weight, 2..=2)
                .or(model.input_of(sum.product, Operator::Mm).map(|_| true));
            let is_stored = matches!(
                model.op(weight),
                Op::Attribute(..) | Op::Outer(_) | Op::Parameter(_)
            );
            let is_likely_matrix = is_matrix.or(model.likely_rank(weight).map(|rank| rank == 2));
            is_likely_matrix
                .unwrap_or(is_stored && !needs_transposing && !model.depends_on(x, weight))
                .then(|| {
                    let operator = &operator::LINEAR;
                    let stored = if needs_transposing {
                        weight.attribute("T")
                    } else {
                        weight.into()
                    };
                    let call = FusedCall::new(operator, &[x], args![x, stored, bias]);
                    let mut candidate = CandidateFix::fused(model, sum.root, chain, call)
                        .require(
                            weight_fits(model, bias, None)
                                .filter(|&fits| !fits)
                                .or(Some(true)),
                            Claim::BroadcastsToProduct(bias),
                        )
                        .needs(model, Condition::Rank(bias, 1..=1))
                        .dtypes(
                            model,
                            Verdict::uniform(
                                model,
                                operator,
                                sum.root,
                                chain,
                                &[x, weight, bias],
                                &[],
                            ),
                        );
                    if is_matrix != Some(true) {
                        candidate = candidate.needs(model, Condition::Rank(weight, 2..=2));
                    }
                    Match::unfused("linear layer", chain).with_fix(candidate)
                })
        };
        let is_linear = sum.factor.is_none()
            && may_be_bias(model, bias)
            && (transposed.is_some() || has_rank(model, &sum, Operator::Mm, 2) != Some(true));
        let direct = transposed
            .filter(|_| is_linear)
            .and_then(|weight| reading(weight, false, &[&sum.chain[..], &[sum.right]].concat()));
        direct.into_iter().chain(
            is_linear
                .then(|| reading(sum.right, true, &sum.chain))
                .flatten(),
        )
    };
    // `F.linear` takes `None` for a bias.
    let with_optional_bias = |sum: Sum| {
        let is_choice = |&id: &ValueId| matches!(*model.op(id), Op::Select { test, then, otherwise } if optional_operand(model, test, then, otherwise) == Some(sum.addend));
        match model
            .users(sum.root)
            .iter()
            .copied()
            .filter(|&id| model.is_own(id))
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
        model,
        sums(model)
            .map(with_optional_bias)
            .flat_map(readings)
            .collect(),
    )
}

fn addmm(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        sums(model)
            .filter_map(|sum| to_match(model, &sum, Operator::Mm, 2))
            .collect(),
    )
}

fn baddbmm(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        sums(model)
            .filter_map(|sum| to_match(model, &sum, Operator::Bmm, 3))
            .collect(),
    )
}

fn sums(model: &FunctionModel<'_>) -> impl Iterator<Item = Sum> {
    let sum = |root, term, addend| {
        let scaled = Factor::readings(model, term)
            .into_iter()
            .find(|(_, factor)| model.is_python_number(factor.value) == Some(true));
        let product = scaled.map_or(term, |(product, _)| product);
        let (left, right) = model
            .matrix_product(product)
            .filter(|_| model.is_own(product) && !model.kinds.of(addend).is_number())?;
        let is_torch = model.flow.value(product).is_torch
            || [left, right, addend]
                .iter()
                .any(|&id| model.is_torch_tensor(id));
        is_torch.then(|| Sum {
            root,
            product,
            left,
            right,
            factor: scaled.map(|(_, factor)| factor),
            addend,
            chain: vec![product, term, model.computed(root), root],
        })
    };
    model.own_values().flat_map(move |root| {
        model
            .commuted(model.computed(root), Add)
            .into_iter()
            .filter_map(move |(term, addend)| sum(root, term, addend))
    })
}

/// Whether both factors have this rank, and one batch size. The function of this name takes no others.
fn has_rank(model: &FunctionModel<'_>, sum: &Sum, function: Operator, rank: usize) -> Option<bool> {
    let pairs = model.seen_pairs(sum.product);
    let by_profile = pairs
        .iter()
        .map(|(a, b)| {
            a.shape.len() == rank
                && b.shape.len() == rank
                && a.shape[..rank - 2] == b.shape[..rank - 2]
        })
        .min();
    let by_source =
        || (rank == 2).then(|| Some(model.rank(sum.left)? == 2 && model.rank(sum.right)? == 2))?;
    model
        .input_of(sum.product, function)
        .map(|_| true)
        .or(model.by_profile(by_profile))
        .or_else(by_source)
}

fn to_match(
    model: &FunctionModel<'_>,
    sum: &Sum,
    function: Operator,
    rank: usize,
) -> Option<Match> {
    let Sum {
        root,
        left,
        right,
        addend,
        ref chain,
        ..
    } = *sum;
    let is_addend_first =
        matches!(*model.op(model.computed(root)), Op::Binary(_, first, _) if first == addend);
    let pairs = model
        .seen_pairs(model.computed(root))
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
    let fits = model.by_profile(pairs.map(broadcasts).min()).or(model
        .rank(addend)
        .filter(|&found| found > rank)
        .map(|_| false));
    if has_rank(model, sum, function, rank) != Some(true) || fits == Some(false) {
        return None;
    }
    let mut arguments = args![addend, left, right];
    if let Some(factor) = sum.factor {
        arguments.extend(args![alpha = scores::product([(factor, None)])]);
    }
    let operator = if rank == 2 {
        &operator::ADDMM
    } else {
        &operator::BADDBMM
    };
    let call = FusedCall::new(operator, &[left, right], arguments);
    let candidate = CandidateFix::fused(model, root, chain, call)
        .require(fits, Claim::BroadcastsToProduct(addend))
        .numbers(model, sum.factor.map(|factor| factor.value))
        .dtypes(
            model,
            Verdict::uniform(model, operator, root, chain, &[left, right, addend], &[]),
        );
    Some(Match::unfused("matrix product and sum", chain).with_fix(candidate))
}
