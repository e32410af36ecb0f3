use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;

use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, rule};
use crate::rewrite::code::torch;
use crate::rewrite::{Change, Refusal, edits};

rule! {
    /// A dtype that Ascend's vector cores do not have.
    ///
    /// Operators on float64, int16 and complex128 fall back to the AI CPU. The fix writes float32, int32 or
    /// complex64. The usual origins are `.double()`, `dtype=float` and `torch.from_numpy`. The cost is that
    /// of the tensor's making and of the operators that take it directly.
    ///
    /// ## Example
    ///
    /// ```python
    /// return x.double()
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return x.float()
    /// ```
    AICPU_DTYPE {
        id: "aicpu-dtype",
        is_for_ascend: true,
        raised: Raised::WhereMeasured,
        changes_results: true,
        check: wide_dtypes,
    }
}

rule! {
    /// An `argmin` that the profile shows on the AI CPU.
    ///
    /// It runs on the AI Core from CANN 7.0.RC1. Upgrade CANN.
    AICPU_ARGMIN { id: "aicpu-argmin", is_for_ascend: true, check: argmin }
}

fn wide_dtypes(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |id| {
        let change = narrowing(model, id)?;
        let values = [vec![id], model.consumers(id)].concat();
        let candidate = CandidateFix::of("Use a dtype that the vector cores have", change);
        Some(
            Match::new("A dtype for the AI CPU", &values)
                .at(model.range(id))
                .note("Operators on it do not run on the vector cores.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}

/// The edit that gives `id` a dtype that the vector cores have, if it has another one.
fn narrowing(model: &FunctionModel<'_>, id: ValueId) -> Option<Result<Change, Refusal>> {
    let range = model.range(id);
    if let Some(before) = model
        .text(range)
        .strip_suffix(".double()")
        .filter(|_| matches!(model.op(id), Op::Cast(..)))
    {
        let cast = TextRange::new(range.start + before.len(), range.end);
        return Some(edits::overwrite_text(model, cast, ".float()"));
    }
    if model.flow.callee_path(id) == Some("torch.from_numpy")
        && model.is_float64(id)
        && !model
            .users(id)
            .iter()
            .any(|&user| matches!(model.op(user), Op::Cast(..)))
    {
        return Some(Ok(edits::insert(range.end, ".float()")));
    }
    let dtype = match *model.op(id) {
        Op::Cast(_, dtype) => dtype,
        _ => model
            .flow
            .passed(id, "dtype", None)
            .filter(|_| model.is_torch_tensor(id))?,
    };
    let Op::Imported(path) = model.op(dtype) else {
        return None;
    };
    let narrower = match path.as_str() {
        "torch.float64" | "torch.double" | "builtins.float" => torch("float32"),
        "torch.int16" | "torch.short" => torch("int32"),
        "torch.complex128" | "torch.cdouble" => torch("complex64"),
        _ => return None,
    };
    let is_written_here = model.is_own(dtype) && range.contains(model.range(dtype));
    is_written_here.then(|| edits::overwrite(model, id, model.range(dtype), narrower))
}

fn argmin(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_on_ai_cpu = |&id: &ValueId| {
        model.subject_of(id, Operator::Argmin).is_some()
            && model
                .places_of(&[id], None)
                .iter()
                .any(|place| place.inclusive.n_ai_cpu_kernels > 0)
    };
    let to_match = |id| {
        Match::new("`argmin` on the AI CPU", &[id])
            .note("From CANN 7.0.RC1 it runs on the AI Core; upgrade.")
    };
    model
        .own_values()
        .filter(is_on_ai_cpu)
        .map(to_match)
        .collect()
}
