use hotfuse_ops::Operator;
use hotfuse_profile::Tensor;
use hotfuse_rewrite::code::{Build, args};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Add;

use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::norm::{may_be_bias, weight_fits};
use crate::patterns::optional::optional_operand;
use crate::patterns::scores::{self, Factor};
use crate::patterns::transposition::transposition;
use crate::registry::{Tier, rule};
use crate::rules::search::scaled_by_number;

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
    LINEAR {
        id: "unfused-linear",
        aliases: &["linear"],
        is_minor: true,
        tier: Tier::Product,
        check: linear,
    }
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
    ADDMM {
        id: "unfused-addmm",
        aliases: &["addmm"],
        is_minor: true,
        tier: Tier::Product,
        check: addmm,
    }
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
    BADDBMM {
        id: "unfused-baddbmm",
        aliases: &["baddbmm"],
        is_minor: true,
        tier: Tier::Product,
        check: baddbmm,
    }
}

/// A matrix product with a term added to it: `left @ right * factor + addend`.
struct Sum {
    root: ValueId,
    product: ValueId,
    left: ValueId,
    right: ValueId,
    factor: Option<Factor>,
    addend: ValueId,
    chain: Vec<ValueId>,
}

/// A matrix product whose factors have a fixed rank, and the operator that also adds to it.
struct ProductKind {
    /// The function that takes only factors of this rank.
    function: Operator,
    rank: usize,
    fused: &'static FusedOperator,
}

const MATRICES: ProductKind = ProductKind {
    function: Operator::Mm,
    rank: 2,
    fused: &operator::ADDMM,
};
const BATCHES: ProductKind = ProductKind {
    function: Operator::Bmm,
    rank: 3,
    fused: &operator::BADDBMM,
};

/// How the weight of a linear layer is stored.
#[derive(Clone, Copy, PartialEq)]
enum Weight {
    /// The weight is stored as `F.linear` takes it. The source transposes it for the product.
    OutputsFirst(ValueId),
    /// The weight is stored as the matrix product takes it, so the fix must transpose it.
    InputsFirst(ValueId),
}

fn linear(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut readings = Vec::new();
    for mut sum in sums(model) {
        if sum.factor.is_some() || !may_be_bias(model, sum.addend) {
            continue;
        }
        // `F.linear` takes `None` for a bias, so it also replaces an `if bias is not None`.
        if let Some(choice) = choice_of_bias(model, &sum) {
            sum.root = choice;
            sum.chain.push(choice);
        }
        if let Some((weight, None | Some(2))) = transposition(model, sum.right) {
            readings.extend(linear_layer(model, &sum, Weight::OutputsFirst(weight)));
        } else if has_factors_of(model, &sum, &MATRICES) {
            // The rule `unfused-addmm` fixes this sum without a transposition.
            continue;
        }
        readings.extend(linear_layer(model, &sum, Weight::InputsFirst(sum.right)));
    }
    Match::best_readings(model, readings)
}

/// The value that is `sum` if its addend is not `None`, and else the product alone.
fn choice_of_bias(model: &FunctionModel<'_>, sum: &Sum) -> Option<ValueId> {
    model.users(sum.root).iter().copied().find(|&user| {
        let Op::Select {
            test,
            then,
            otherwise,
        } = *model.op(user)
        else {
            return false;
        };
        model.is_own(user) && optional_operand(model, test, then, otherwise) == Some(sum.addend)
    })
}

fn linear_layer(model: &FunctionModel<'_>, sum: &Sum, stored: Weight) -> Option<Match> {
    let x = sum.left;
    let bias = sum.addend;
    let mut chain = sum.chain.clone();
    let (weight, argument) = match stored {
        Weight::OutputsFirst(weight) => {
            chain.push(sum.right);
            (weight, weight.into())
        }
        Weight::InputsFirst(weight) => (weight, weight.attribute("T")),
    };
    let is_matrix = match Status::from(model.has_rank(weight, 2..=2)) {
        Status::Open(_) => Status::proved_if(model.input_of(sum.product, Operator::Mm).is_some()),
        decided => decided,
    };
    if is_matrix.is_refuted() || !is_matrix.is_proved() && !seems_a_weight(model, stored, x) {
        return None;
    }
    let call = FusedCall::new(&operator::LINEAR, &[x], args![x, argument, bias]);
    let may_broadcast = !weight_fits(model, bias, None).is_no();
    let mut candidate = CandidateFix::fused(model, sum.root, &chain, call)
        .require(
            Status::decided(may_broadcast),
            Claim::BroadcastsToProduct(bias),
        )
        .needs(model, Condition::Rank(bias, 1..=1))
        .needs_one_dtype(model, &[x, weight, bias]);
    if !is_matrix.is_proved() {
        candidate = candidate.needs(model, Condition::Rank(weight, 2..=2));
    }
    Some(Match::unfused("linear layer", &chain).with_fix(candidate))
}

/// Whether a factor of unproved rank is likely to be the weight matrix of a layer.
fn seems_a_weight(model: &FunctionModel<'_>, stored: Weight, x: ValueId) -> bool {
    let (Weight::OutputsFirst(weight) | Weight::InputsFirst(weight)) = stored;
    if let Some(rank) = model.likely_rank(weight) {
        return rank == 2;
    }
    matches!(stored, Weight::OutputsFirst(_))
        && matches!(
            model.op(weight),
            Op::Attribute(..) | Op::Outer(_) | Op::Parameter(_)
        )
        && !model.depends_on(x, weight)
}

fn addmm(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        sums(model)
            .iter()
            .filter_map(|sum| product_and_sum(model, sum, &MATRICES)),
    )
}

fn baddbmm(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(
        model,
        sums(model)
            .iter()
            .filter_map(|sum| product_and_sum(model, sum, &BATCHES)),
    )
}

fn product_and_sum(model: &FunctionModel<'_>, sum: &Sum, kind: &ProductKind) -> Option<Match> {
    let Sum {
        root,
        left,
        right,
        addend,
        ..
    } = *sum;
    let broadcasts = addend_broadcasts(model, sum, kind.rank);
    if broadcasts.is_refuted() || !has_factors_of(model, sum, kind) {
        return None;
    }
    let mut arguments = args![addend, left, right];
    if let Some(factor) = sum.factor {
        arguments.extend(args![alpha = scores::product([(factor, None)])]);
    }
    let call = FusedCall::new(kind.fused, &[left, right], arguments);
    let candidate = CandidateFix::fused(model, root, &sum.chain, call)
        .require(broadcasts, Claim::BroadcastsToProduct(addend))
        .needs_numbers(model, sum.factor.map(|factor| factor.value))
        .needs_one_dtype(model, &[left, right, addend]);
    Some(Match::unfused("matrix product and sum", &sum.chain).with_fix(candidate))
}

/// Whether the addend broadcasts to the product. A low rank does not prove that, because even a
/// vector widens a product that has one column.
fn addend_broadcasts(model: &FunctionModel<'_>, sum: &Sum, rank: usize) -> Status {
    let addition = model.computed(sum.root);
    let is_addend_first =
        matches!(*model.op(addition), Op::Binary(_, first, _) if first == sum.addend);
    let broadcasts = |(first, second): (Tensor, Tensor)| {
        let (addend, product) = if is_addend_first {
            (first, second)
        } else {
            (second, first)
        };
        let mut sizes = addend.shape.iter().rev().zip(product.shape.iter().rev());
        addend.shape.len() <= rank && sizes.all(|(size, full)| size == full || *size == 1)
    };
    let by_profile = model.by_profile(Truth::of(model.seen_pairs(addition), broadcasts));
    let by_source = || Truth::no_if(model.rank(sum.addend).is_some_and(|own| own > rank));
    by_profile.or_else(by_source).into()
}

/// Whether both factors are known to have the rank of this `kind`, and one batch size.
fn has_factors_of(model: &FunctionModel<'_>, sum: &Sum, kind: &ProductKind) -> bool {
    if model.input_of(sum.product, kind.function).is_some() {
        return true;
    }
    let rank = kind.rank;
    let fit = |(a, b): &(Tensor, Tensor)| {
        a.shape.len() == rank && b.shape.len() == rank && a.shape[..rank - 2] == b.shape[..rank - 2]
    };
    let by_profile = model.by_profile(Truth::of(&model.seen_pairs(sum.product), fit));
    // The source can show ranks, but not that two batch sizes are equal.
    by_profile.or_guess(|| {
        rank == 2 && model.rank(sum.left) == Some(2) && model.rank(sum.right) == Some(2)
    })
}

fn sums(model: &FunctionModel<'_>) -> Vec<Sum> {
    let mut sums = Vec::new();
    for root in model.own_values() {
        for (term, addend) in model.commuted(model.computed(root), Add) {
            sums.extend(sum_with_product(model, root, term, addend));
        }
    }
    sums
}

/// Matches `term + addend`, if `term` is a matrix product or a multiple of a matrix product.
fn sum_with_product(
    model: &FunctionModel<'_>,
    root: ValueId,
    term: ValueId,
    addend: ValueId,
) -> Option<Sum> {
    let (product, factor) = match scaled_by_number(model, term) {
        Some((product, factor)) => (product, Some(factor)),
        None => (term, None),
    };
    let (left, right) = model.matrix_product(product)?;
    let is_torch = model.flow.value(product).is_torch
        || [left, right, addend]
            .iter()
            .any(|&id| model.is_torch_tensor(id));
    if !is_torch || !model.is_own(product) || model.kinds.of(addend).is_number() {
        return None;
    }
    Some(Sum {
        root,
        product,
        left,
        right,
        factor,
        addend,
        chain: vec![product, term, model.computed(root), root],
    })
}
