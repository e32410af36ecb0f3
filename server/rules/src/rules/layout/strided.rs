use hotfuse_ops::Operator;
use hotfuse_rewrite::edits;
use hotfuse_semantic::flow::{Op, ValueId};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, Tier, rule};
use crate::rules::search::each_value;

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
        tier: Tier::Respelling,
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
        tier: Tier::Respelling,
        check: transposed_reshapes,
    }
}

const RESHAPES: [Operator; 2] = [Operator::Reshape, Operator::View];
const REORDERINGS: [Operator; 2] = [Operator::Permute, Operator::Transpose];

fn strided_inputs(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, copied_by_each_reader)
}

fn copied_by_each_reader(model: &FunctionModel<'_>, strided: ValueId) -> Option<Match> {
    let x = model.input_of(strided, REORDERINGS)?;
    let mut readers = model.consumers(strided);
    readers.retain(|&reader| copies_strided_input(model, reader));
    readers.dedup();
    let is_torch = model.flow.value(strided).is_torch || model.is_torch_tensor(strided);
    if !is_torch || readers.len() < 2 || model.is_written_to(x, strided) {
        return None;
    }
    let range = model.range(strided);
    let change = edits::insert(range.end, ".contiguous()");
    let candidate =
        CandidateFix::of("Make it contiguous once", Ok(change)).assume(Claim::NotReliedOnAsView(x));
    let matched = Match::new(
        "A strided tensor with several readers",
        &[&readers[..], &[strided]].concat(),
    )
    .at(range)
    .note(format!(
        "Each of its {} readers copies it first.",
        readers.len()
    ));
    Some(matched.with_fix(candidate))
}

/// Whether `reader` is an operator that copies a strided input. A view does not, because it reads
/// no elements. Nor does a matrix product, which reads a transposed operand as it is.
fn copies_strided_input(model: &FunctionModel<'_>, reader: ValueId) -> bool {
    matches!(
        model.op(reader),
        Op::Binary(..) | Op::Torch(..) | Op::Negate(_) | Op::Invert(_)
    ) && !model.is_view(reader)
        && model.matrix_product(reader).is_none()
}

fn transposed_reshapes(model: &FunctionModel<'_>) -> Vec<Match> {
    Match::best_readings(model, each_value(model, transposed_reshape))
}

/// A transpose and a reshape in either order, perhaps with a `.contiguous()` between them.
fn transposed_reshape(model: &FunctionModel<'_>, last: ValueId) -> Option<Match> {
    let (input, first_kinds) = match model.input_of(last, RESHAPES) {
        Some(input) => (input, REORDERINGS),
        None => (model.input_of(last, REORDERINGS)?, RESHAPES),
    };
    let first = model.input_of(input, Operator::Contiguous).unwrap_or(input);
    model.input_of(first, first_kinds)?;
    Some(Match::new("A transpose next to a reshape", &[first, input, last]).note(
        "`torch_npu.npu_confusion_transpose` does both, and is slated for removal; keep this code.",
    ))
}
