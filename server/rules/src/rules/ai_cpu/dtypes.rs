use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;

use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, rule};
use crate::rewrite::small;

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

fn wide_dtypes(body: &FunctionModel<'_>) -> Vec<Match> {
    let report = |id| {
        let (range, code) = replacement(body, id)?;
        let values = [vec![id], body.consumers(id)].concat();
        let offer = CandidateFix::of(
            "Use a dtype that the vector cores have",
            small::overwrite(body, id, range, code),
        );
        Some(
            Match::new("A dtype for the AI CPU", &values)
                .at(body.range(id))
                .note("Operators on it do not run on the vector cores.")
                .offer(offer),
        )
    };
    body.own_values().filter_map(report).collect()
}

/// What to write, and where, for `id` to have a dtype that the vector cores have.
fn replacement(body: &FunctionModel<'_>, id: ValueId) -> Option<(TextRange, &'static str)> {
    let range = body.range(id);
    if let Some(before) = body
        .text(range)
        .strip_suffix(".double()")
        .filter(|_| matches!(body.op(id), Op::Cast(..)))
    {
        return Some((
            TextRange::new(range.start + before.len(), range.end),
            ".float()",
        ));
    }
    if body.flow.callee_path(id) == Some("torch.from_numpy")
        && body.is_float64(id)
        && !body
            .users(id)
            .iter()
            .any(|&user| matches!(body.op(user), Op::Cast(..)))
    {
        return Some((TextRange::empty(range.end), ".float()"));
    }
    let dtype = match *body.op(id) {
        Op::Cast(_, dtype) => dtype,
        _ => body
            .flow
            .passed(id, "dtype", None)
            .filter(|_| body.is_torch_tensor(id))?,
    };
    let Op::Imported(path) = body.op(dtype) else {
        return None;
    };
    let code = match path.as_str() {
        "torch.float64" | "torch.double" | "builtins.float" => "torch.float32",
        "torch.int16" | "torch.short" => "torch.int32",
        "torch.complex128" | "torch.cdouble" => "torch.complex64",
        _ => return None,
    };
    range
        .contains(body.range(dtype))
        .then(|| (body.range(dtype), code))
        .filter(|_| body.is_own(dtype))
}

fn argmin(body: &FunctionModel<'_>) -> Vec<Match> {
    let is_on_ai_cpu = |&id: &ValueId| {
        body.subject_of(id, Operator::Argmin).is_some()
            && body
                .places_of(&[id], None)
                .iter()
                .any(|place| place.inclusive.n_ai_cpu_kernels > 0)
    };
    let report = |id| {
        Match::new("`argmin` on the AI CPU", &[id])
            .note("From CANN 7.0.RC1 it runs on the AI Core; upgrade.")
    };
    body.own_values().filter(is_on_ai_cpu).map(report).collect()
}
