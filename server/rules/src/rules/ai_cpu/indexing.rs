use hotfuse_diagnosis::checks;
use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::Use;
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Sub;

use super::is_read;
use crate::conditions::{Claim, Condition};
use crate::function::{Element, FunctionModel};
use crate::matches::{CandidateFix, Match};
use crate::patterns::halves::last_index;
use crate::patterns::masks::{is_mask, masked};
use crate::registry::{Raised, rule};
use crate::rewrite::code::{Build, args, torch};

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
        check: interleaved,
    }
}

/// Whether `index` is a tensor of integers; `None` if only its name, or the operator that ran, suggests so.
fn holds_indices(model: &FunctionModel<'_>, index: ValueId, user: ValueId) -> Option<bool> {
    let is_named_so = model.flow.bindings.iter().any(|binding| {
        binding.value == index
            && ["idx", "index", "indices"]
                .iter()
                .any(|word| binding.name.contains(word))
    });
    let is_tensor = model.kinds.of(index).is_tensor()
        || *model.kinds.of(index) == Kind::Unknown
            && model
                .seen_operators(user)
                .iter()
                .any(|name| name.starts_with("aten::index"));
    match model.holds(index, Element::Integer) {
        _ if !is_tensor || is_mask(model, index) != Some(false) || model.rank(index) == Some(0) => {
            Some(false)
        }
        None => {
            // A list as an index is first made into a tensor.
            let is_seen = model
                .seen_operators(user)
                .iter()
                .filter(|name| *name != "aten::slice")
                .eq(["aten::index"]);
            (!is_named_so && !is_seen || !matches!(model.op(index), Op::Parameter(_)))
                .then_some(false)
        }
        known => known,
    }
}

fn indexed(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let (x, axis, index) = last_index(model, id).filter(|_| is_read(model, id))?;
        let are_integers = holds_indices(model, index, id);
        let is_tensor = model.is_torch_tensor(x)
            || model
                .seen_operators(id)
                .iter()
                .any(|name| name == "aten::index");
        if are_integers == Some(false)
            || !is_tensor
            || model.called_name(index) == Some("nonzero")
                && model.flow.passed(index, "as_tuple", None).is_some()
        {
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
        let candidate = CandidateFix::exact(model, "Replace with index_select", id, &[id], code)
            .require(are_integers, Claim::Indices(index))
            .refuse_if(
                may_be_negative(model, index),
                format!("`{index}` may hold negative numbers"),
            )
            .assume(Claim::NoNegativeIndex { index, tensor: x });
        Some(
            Match::new("Indexing with a tensor", &[id])
                .note("`index_select` runs a faster kernel.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

/// Whether the source writes a negative number or a difference into the index.
fn may_be_negative(model: &FunctionModel<'_>, index: ValueId) -> bool {
    let literals = model
        .flow
        .passed(index, "data", Some(0))
        .filter(|_| model.called_name(index) == Some("tensor"))
        .and_then(|list| model.items(list));
    matches!(model.op(index), Op::Negate(_) | Op::Binary(Sub, ..))
        || literals.is_some_and(|items| items.iter().any(|&item| model.constant(item) < Some(0.0)))
        || model.function().name != "__init__"
            && model.ask_definition(index, |init, value| Some(may_be_negative(init, value)))
                == Some(true)
}

fn gathered(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let x = model.input_of(id, Operator::Gather)?;
        let index = model.argument(id, Arg::Index)?;
        model
            .rank(x)
            .or(model.rank(index))
            .filter(|&rank| rank == 1)?;
        let candidate = CandidateFix::exact(
            model,
            "Replace with index_select",
            id,
            &[id],
            x.method("index_select", args![0, index]),
        );
        Some(
            Match::new("A gather over one dimension", &[id])
                .note("`index_select` runs a faster kernel.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn stored_by_index(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let Op::Index(_, indices) = model.op(id) else {
            return None;
        };
        let is_seen = model
            .seen_operators(id)
            .iter()
            .any(|name| name.starts_with("aten::index_put"));
        let has_indices = indices
            .iter()
            .any(|&index| holds_indices(model, index, id) != Some(false));
        (!is_read(model, id) && masked(model, id).is_none() && (is_seen || has_indices)).then(
            || {
                Match::new("Assignment through indices", &[id]).note(
                "With many indices, try a mask with `torch.where`, or `scatter_`, and time both.",
            )
            },
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn sized_by_data(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_sized_by_data = |&id: &ValueId| {
        let is_reduced = model.consumers(id).iter().any(|&user| {
            model
                .input_of(user, [Operator::Mean, Operator::Sum])
                .is_some()
                && model.argument(user, Arg::Dim).is_none()
        });
        model
            .subject_of(id, [Operator::Nonzero, Operator::Unique])
            .is_some()
            || model.input_of(id, Operator::Where).is_some()
                && model.argument(id, Arg::Input).is_none()
            || !is_reduced
                && (model.input_of(id, Operator::MaskedSelect).is_some()
                    || masked(model, id).is_some() && is_read(model, id))
    };
    let to_match = |id| {
        Match::new("The result's size depends on the data", &[id])
            .note("The host waits for it. Keep the mask, and extract once at the end.")
    };
    model
        .own_values()
        .filter(is_sized_by_data)
        .map(to_match)
        .collect()
}

fn counted(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |root| {
        let one_hot = model
            .input_of(root, Operator::Sum)
            .filter(|_| model.flag(root, Arg::Keepdim, false) == Some(false))?;
        let indices = model.input_of(one_hot, Operator::OneHot)?;
        let n_classes = model
            .argument(one_hot, Arg::NumClasses)
            .filter(|&count| !model.is_number(count, -1.0))?;
        let axis = model
            .axis_number(model.argument(root, Arg::Dim)?)
            .filter(|axis| [1, -2].contains(axis))?;
        let is_distinct = matches!(*model.op(indices), Op::Index(pair, _) | Op::Attribute(pair, _) if model.input_of(pair, Operator::Topk).is_some() && model.argument(pair, Arg::Dim).is_none_or(|axis| model.is_number(axis, -1.0)));
        let leading = indices.shape().at(..-1);
        let zeros = indices.method("new_zeros", args![leading.starred(), n_classes]);
        let code = if is_distinct {
            zeros.method("scatter_", args![-1, indices, 1])
        } else {
            let ones = torch("ones_like").call(args![indices]);
            zeros.method("scatter_add_", args![-1, indices, ones])
        };
        let mut candidate = CandidateFix::exact(
            model,
            "Replace with a scatter",
            root,
            &[one_hot, root],
            code,
        );
        if axis == 1 {
            candidate = candidate.needs(model, Condition::Rank(indices, 2..=2));
        }
        let candidate = candidate.assume(Claim::ValidClasses);
        Some(
            Match::new("A sum of one-hot vectors", &[one_hot, root])
                .note("A scatter gives the same without the large tensor.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn interleaved(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let x = model.input_of(id, Operator::RepeatInterleave)?;
        let count = model
            .argument(id, Arg::Repeats)
            .filter(|_| model.argument(id, Arg::Dim).is_none())?;
        model
            .is_python_number(count)
            .or_else(|| Some(model.seen_calls(id).first()?.get(1)?.may_be_number()))
            .filter(|&is_number| is_number)?;
        let code = x
            .method("reshape", args![-1, 1])
            .method("expand", args![-1, count])
            .method("reshape", args![-1]);
        // For a count of one, or a single element, the result is a view of the input.
        let candidate = CandidateFix::exact(model, "Replace with expand", id, &[id], code)
            .numbers(model, [count])
            .needs(
                model,
                Condition::ResultUnused {
                    root: id,
                    kind: Use::Write,
                    input: None,
                },
            )
            .needs(model, Condition::InputUnwritten { input: x, root: id });
        Some(
            Match::new("`repeat_interleave` by a fixed count", &[id])
                .note("Expanding a view needs no index kernel.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}
