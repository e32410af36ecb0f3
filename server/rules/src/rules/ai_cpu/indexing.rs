use hotfuse_diagnosis::checks;
use hotfuse_ops::{Arg, Element, Operator};
use hotfuse_rewrite::code::{Build, args, torch};
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_semantic::{Truth, Use};
use hotfuse_syntax::ast::BinaryOperator::Sub;

use super::{is_read, whole_reduction_of};
use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::patterns::halves::last_index;
use crate::patterns::masks::{is_mask, masked};
use crate::registry::{Raised, Tier, rule};
use crate::rules::search::{each_value, finds_positions, has_name_with};

rule! {
    /// Indexing of one axis with a tensor of integers.
    ///
    /// `x[:, idx]` becomes `x.index_select(1, idx)`, which runs `GatherV2` in the place of `Index`. An
    /// index that may have several dimensions is flattened, and the result gets its shape back.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: the index must hold no negative number, and be on the tensor's device.
    INDEX_TO_INDEX_SELECT {
        id: "index-to-index-select",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        tier: Tier::Respelling,
        check: indexed,
    }
}

rule! {
    /// A `gather` on tensors of one dimension.
    ///
    /// `a.gather(0, i)` becomes `a.index_select(0, i)`, which avoids `GatherElements`.
    ///
    /// ## Preconditions
    ///
    /// Both have one dimension. Where only the profile shows that, the fix is unsafe.
    GATHER_TO_INDEX_SELECT {
        id: "gather-to-index-select",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        tier: Tier::Respelling,
        check: gathered,
    }
}

rule! {
    /// An assignment through a tensor of indices.
    ///
    /// That runs `IndexPut`, often on the AI CPU. A mask with `torch.where`, or `scatter_`, may be faster.
    /// With few indices the original often wins, and repeated indices have no defined order, so there is no
    /// fix.
    INDEX_PUT_INDICES {
        id: "index-put-indices",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        tier: Tier::Respelling,
        check: stored_by_index,
    }
}

rule! {
    /// An operator whose result has a size that depends on the data.
    ///
    /// `nonzero`, `torch.where` with one argument, `masked_select`, `unique` and `x[mask]` make the host
    /// wait until the size is known. Keep working with the mask, and extract once, at the end.
    NONZERO_SYNC {
        id: "nonzero-sync",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        is_minor: true,
        tier: Tier::Respelling,
        check: sized_by_data,
    }
}

rule! {
    /// A sum of one-hot vectors, where a scatter would do.
    ///
    /// `F.one_hot(i, n).sum(1)` becomes a `scatter_` into zeros if `i` comes from `topk`, and else a
    /// `scatter_add_`, which counts repeats as the sum does.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: the indices must have two dimensions, and a wrong one no longer raises the
    /// same error.
    ONE_HOT_SUM {
        id: "one-hot-sum",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        tier: Tier::Respelling,
        check: counted,
    }
}

rule! {
    /// A `repeat_interleave` by a fixed count, over all elements.
    ///
    /// ## Example
    ///
    /// ```python
    /// return torch.repeat_interleave(x, 3)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return x.reshape(-1, 1).expand(-1, 3).reshape(-1)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The count is a Python integer. The result may share memory with the input, so nothing may write to
    /// it.
    REPEAT_INTERLEAVE_EXPAND {
        id: "repeat-interleave-expand",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        remedy_for: &[&checks::AICPU_OPERATOR],
        tier: Tier::Respelling,
        check: interleaved,
    }
}

const FASTER_KERNEL: &str = "`index_select` runs a faster kernel.";

fn indexed(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, indexed_by_tensor)
}

fn indexed_by_tensor(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let (x, axis, index) = last_index(model, root)?;
    let are_integers = holds_indices(model, index, root);
    let is_tensor = model.is_torch_tensor(x)
        || model
            .seen_operators(root)
            .iter()
            .any(|name| name == "aten::index");
    let is_tuple = model.called_operator(index) == Some(Operator::Nonzero)
        && model.flow.passed(index, "as_tuple", None).is_some();
    if are_integers.is_refuted() || !is_tensor || is_tuple || !is_read(model, root) {
        return None;
    }
    let code = match model.rank(index) {
        Some(1) => x.method("index_select", args![axis, index]),
        _ => x
            .method(
                "index_select",
                args![axis, index.method("flatten", args![])],
            )
            .method("unflatten", args![axis, index.shape()]),
    };
    let candidate = CandidateFix::exact(model, "Replace with index_select", root, &[root], code)
        .require(are_integers, Claim::Indices(index))
        .refuse_if(
            may_be_negative(model, index),
            format!("`{index}` may hold negative numbers"),
        )
        .assume(Claim::NoNegativeIndex { index, tensor: x });
    Some(
        Match::new("Indexing with a tensor", &[root])
            .note(FASTER_KERNEL)
            .with_fix(candidate),
    )
}

/// Whether `index`, which `subscript` uses, is a tensor of integers. The status is open for a
/// parameter that only looks like such a tensor, by its name or by the operator that ran.
fn holds_indices(model: &FunctionModel<'_>, index: ValueId, subscript: ValueId) -> Status {
    let seen = model.seen_operators(subscript);
    let kind = model.kinds.of(index);
    let is_tensor = kind.is_tensor()
        || *kind == Kind::Unknown && seen.iter().any(|name| name.starts_with("aten::index"));
    if !is_tensor || !is_mask(model, index).is_no() || model.rank(index) == Some(0) {
        return Status::REFUTED;
    }
    let holds_integers = model.holds(index, Element::Integer);
    if holds_integers != Truth::Unknown {
        return holds_integers.into();
    }
    let is_named_so = ["idx", "index", "indices"]
        .iter()
        .any(|word| has_name_with(model, index, word));
    // A list as an index would show more operators, since it is made into a tensor first.
    let was_tensor = seen
        .iter()
        .filter(|name| *name != "aten::slice")
        .eq(["aten::index"]);
    let is_likely = matches!(model.op(index), Op::Parameter(_)) && (is_named_so || was_tensor);
    Status::refuted_if(!is_likely)
}

/// Whether the source writes a negative number or a difference into the index.
fn may_be_negative(model: &FunctionModel<'_>, index: ValueId) -> bool {
    if matches!(model.op(index), Op::Negate(_) | Op::Binary(Sub, ..)) {
        return true;
    }
    if model.called_operator(index) == Some(Operator::Tensor)
        && let Some(data) = model.flow.passed(index, "data", Some(0))
        && let Some(items) = model.items(data)
    {
        return items
            .iter()
            .any(|&item| model.constant(item).is_none_or(|number| number < 0.0));
    }
    model.function().name != "__init__"
        && model.ask_definition(index, |init, value| Some(may_be_negative(init, value)))
            == Some(true)
}

fn gathered(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, gather_of_vector)
}

fn gather_of_vector(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let x = model.input_of(root, Operator::Gather)?;
    let index = model.argument(root, Arg::Index)?;
    // `gather` raises unless `x` and `index` have the same rank, so knowing either rank is enough.
    if model.rank(x).or(model.rank(index)) != Some(1) {
        return None;
    }
    let code = x.method("index_select", args![0, index]);
    let candidate = CandidateFix::exact(model, "Replace with index_select", root, &[root], code);
    Some(
        Match::new("A gather over one dimension", &[root])
            .note(FASTER_KERNEL)
            .with_fix(candidate),
    )
}

fn stored_by_index(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, store_through_indices)
}

fn store_through_indices(model: &FunctionModel<'_>, place: ValueId) -> Option<Match> {
    let Op::Index(_, indices) = model.op(place) else {
        return None;
    };
    if is_read(model, place) || masked(model, place).is_some() {
        return None;
    }
    let was_seen = model
        .seen_operators(place)
        .iter()
        .any(|name| name.starts_with("aten::index_put"));
    if !was_seen
        && indices
            .iter()
            .all(|&index| holds_indices(model, index, place).is_refuted())
    {
        return None;
    }
    Some(
        Match::new("Assignment through indices", &[place]).note(
            "With many indices, try a mask with `torch.where`, or `scatter_`, and time both.",
        ),
    )
}

fn sized_by_data(model: &FunctionModel<'_>) -> Vec<Match> {
    let matched = |id| {
        Match::new("The result's size depends on the data", &[id])
            .note("The host waits for it. Keep the mask, and extract once at the end.")
    };
    model
        .own_values()
        .filter(|&id| is_sized_by_data(model, id))
        .map(matched)
        .collect()
}

fn is_sized_by_data(model: &FunctionModel<'_>, id: ValueId) -> bool {
    if finds_positions(model, id) || model.subject_of(id, Operator::Unique).is_some() {
        return true;
    }
    let is_selection = model.input_of(id, Operator::MaskedSelect).is_some()
        || masked(model, id).is_some() && is_read(model, id);
    // A selection that is summed up is left to `masked-select-reduce`, which has a fix.
    is_selection
        && !model
            .consumers(id)
            .iter()
            .any(|&user| whole_reduction_of(model, user).is_some())
}

fn counted(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, sum_of_one_hot)
}

fn sum_of_one_hot(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let one_hot = model.input_of(root, Operator::Sum)?;
    let indices = model.input_of(one_hot, Operator::OneHot)?;
    let n_classes = model.argument(one_hot, Arg::NumClasses)?;
    let axis = model.axis_number(model.argument(root, Arg::Dim)?)?;
    // With -1 classes, `one_hot` takes their number from the data.
    if !matches!(axis, 1 | -2)
        || model.is_number(n_classes, -1.0)
        || !model.flag(root, Arg::Keepdim, false).is_no()
    {
        return None;
    }
    let leading = indices.shape().at(..-1);
    let zeros = indices.method("new_zeros", args![leading.starred(), n_classes]);
    let code = if is_from_topk(model, indices) {
        zeros.method("scatter_", args![-1, indices, 1])
    } else {
        let ones = torch("ones_like").call(args![indices]);
        zeros.method("scatter_add_", args![-1, indices, ones])
    };
    let chain = [one_hot, root];
    let mut candidate = CandidateFix::exact(model, "Replace with a scatter", root, &chain, code);
    if axis == 1 {
        candidate = candidate.needs(model, Condition::Rank(indices, 2..=2));
    }
    Some(
        Match::new("A sum of one-hot vectors", &chain)
            .note("A scatter gives the same without the large tensor.")
            .with_fix(candidate.assume(Claim::ValidClasses)),
    )
}

/// Whether `indices` come from a `topk` over the last axis, so that no row repeats an index.
fn is_from_topk(model: &FunctionModel<'_>, indices: ValueId) -> bool {
    let (Op::Index(pair, _) | Op::Attribute(pair, _)) = *model.op(indices) else {
        return false;
    };
    model.input_of(pair, Operator::Topk).is_some()
        && model
            .argument(pair, Arg::Dim)
            .is_none_or(|axis| model.is_number(axis, -1.0))
}

fn interleaved(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, repeat_by_fixed_count)
}

fn repeat_by_fixed_count(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let x = model.input_of(root, Operator::RepeatInterleave)?;
    let count = model.argument(root, Arg::Repeats)?;
    let was_number = || {
        let calls = model.seen_calls(root);
        Truth::of(
            calls.first().and_then(|arguments| arguments.get(1)),
            |count| count.may_be_number(),
        )
    };
    if model.argument(root, Arg::Dim).is_some()
        || !model.is_python_number(count).or_else(was_number).is_yes()
    {
        return None;
    }
    let code = x
        .method("reshape", args![-1, 1])
        .method("expand", args![-1, count])
        .method("reshape", args![-1]);
    // If the count is one, or the input has a single element, the result is a view of the input.
    let candidate = CandidateFix::exact(model, "Replace with expand", root, &[root], code)
        .needs_numbers(model, [count])
        .needs_unused(model, root, Use::Write)
        .needs(model, Condition::InputUnwritten { input: x, root });
    Some(
        Match::new("`repeat_interleave` by a fixed count", &[root])
            .note("Expanding a view needs no index kernel.")
            .with_fix(candidate),
    )
}
