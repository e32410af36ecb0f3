use hotfuse_ops::Operator;
use hotfuse_rewrite::code::torch;
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;

use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, Tier, rule};
use crate::rules::search::each_value;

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
        tier: Tier::Respelling,
        check: wide_dtypes,
    }
}

rule! {
    /// An `argmin` that the profile shows on the AI CPU.
    ///
    /// It runs on the AI Core from CANN 7.0.RC1. Upgrade CANN.
    AICPU_ARGMIN {
        id: "aicpu-argmin",
        is_for_ascend: true,
        tier: Tier::Respelling,
        check: argmin,
    }
}

fn wide_dtypes(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, wide_tensor)
}

fn wide_tensor(model: &FunctionModel<'_>, id: ValueId) -> Option<Match> {
    let change = of_double_call(model, id)
        .or_else(|| of_numpy_array(model, id))
        .or_else(|| of_dtype_argument(model, id))?;
    let values = [vec![id], model.consumers(id)].concat();
    let matched = Match::new("A dtype for the AI CPU", &values)
        .at(model.range(id))
        .note("Operators on it do not run on the vector cores.");
    Some(matched.with_fix(CandidateFix::of(
        "Use a dtype that the vector cores have",
        change,
    )))
}

/// Turns `x.double()` into `x.float()`.
fn of_double_call(model: &FunctionModel<'_>, id: ValueId) -> Option<Result<Change, Refusal>> {
    let Op::Cast(..) = model.op(id) else {
        return None;
    };
    let range = model.range(id);
    let receiver = model.text(range).strip_suffix(".double()")?;
    let call = TextRange::new(range.start + receiver.len(), range.end);
    Some(edits::overwrite_text(model, call, ".float()"))
}

/// Casts the result of `torch.from_numpy`, if the profile saw float64 and the source has no cast.
fn of_numpy_array(model: &FunctionModel<'_>, id: ValueId) -> Option<Result<Change, Refusal>> {
    let is_cast = |&user: &ValueId| matches!(model.op(user), Op::Cast(..));
    let stays_float64 = model.flow.callee_path(id)? == "torch.from_numpy"
        && model.is_float64(id)
        && !model.users(id).iter().any(is_cast);
    stays_float64.then(|| Ok(edits::insert(model.range(id).end, ".float()")))
}

/// Changes the dtype in `x.to(dtype)`, or in a `dtype=` argument.
fn of_dtype_argument(model: &FunctionModel<'_>, id: ValueId) -> Option<Result<Change, Refusal>> {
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
    let supported = match path.as_str() {
        "torch.float64" | "torch.double" | "builtins.float" => torch("float32"),
        "torch.int16" | "torch.short" => torch("int32"),
        "torch.complex128" | "torch.cdouble" => torch("complex64"),
        _ => return None,
    };
    let is_written_here = model.is_own(dtype) && model.range(id).contains(model.range(dtype));
    is_written_here.then(|| edits::overwrite(model, id, model.range(dtype), supported))
}

fn argmin(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, call| {
        model.subject_of(call, Operator::Argmin)?;
        let places = model.places_of(&[call], None);
        if places
            .iter()
            .all(|place| place.inclusive.n_ai_cpu_kernels == 0)
        {
            return None;
        }
        Some(
            Match::new("`argmin` on the AI CPU", &[call])
                .note("From CANN 7.0.RC1 it runs on the AI Core; upgrade."),
        )
    })
}
