use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use itertools::Itertools;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, rule};
use crate::rewrite::edits;

rule! {
    /// A transposed tensor that several operators read.
    ///
    /// An NPU copies a strided input for each of them. The fix appends `.contiguous()`, so that it is
    /// copied once.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: the result is no longer a view, so writes to either tensor no longer show
    /// in the other.
    CONTIGUOUS_ONCE {
        id: "contiguous-once",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        check: strided_inputs,
    }
}

rule! {
    /// A transpose next to a reshape, which the vendor's advisor offers to fuse.
    ///
    /// `torch_npu.npu_confusion_transpose` is slated for removal, and copies where the two views may not.
    /// Keep the code as it is.
    NPU_CONFUSION_TRANSPOSE {
        id: "npu-confusion-transpose",
        is_for_ascend: true,
        raised: Raised::OnRequest,
        check: transposed_reshapes,
    }
}

fn strided_inputs(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let x = model
            .input_of(id, [Operator::Permute, Operator::Transpose])
            .filter(|_| model.flow.value(id).is_torch || model.is_torch_tensor(id))?;
        // A matrix product reads a transposed operand as it is.
        let copies = |user: &ValueId| {
            matches!(
                model.op(*user),
                Op::Binary(..) | Op::Torch(..) | Op::Negate(_) | Op::Invert(_)
            ) && !model.is_view(*user)
                && model.matrix_product(*user).is_none()
        };
        let readers: Vec<_> = model
            .consumers(id)
            .into_iter()
            .filter(copies)
            .dedup()
            .collect();
        if readers.len() < 2 || model.is_written_to(x, id) {
            return None;
        }
        let candidate = CandidateFix::of(
            "Make it contiguous once",
            Ok(edits::insert(model.range(id).end, ".contiguous()")),
        )
        .assume(Claim::NotReliedOnAsView(x));
        let note = format!("Each of its {} readers copies it first.", readers.len());
        Some(
            Match::new(
                "A strided tensor with several readers",
                &[readers, vec![id]].concat(),
            )
            .at(model.range(id))
            .note(note)
            .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

fn transposed_reshapes(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let pair = |outer, inner| {
            let between = model.input_of(id, outer)?;
            let first = model
                .input_of(between, Operator::Contiguous)
                .unwrap_or(between);
            model.input_of(first, inner).map(|_| [first, between, id])
        };
        let reshapes = [Operator::Reshape, Operator::View];
        let reorderings = [Operator::Permute, Operator::Transpose];
        let values = pair(reshapes, reorderings).or_else(|| pair(reorderings, reshapes))?;
        Some(Match::new("A transpose next to a reshape", &values).note(
            "`torch_npu.npu_confusion_transpose` does both, and is slated for removal; keep this code.",
        ))
    };
    Match::best_readings(model, model.own_values().filter_map(to_match).collect())
}
