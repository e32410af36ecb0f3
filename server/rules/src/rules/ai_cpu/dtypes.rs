use hotfuse_ops::Operator;
use hotfuse_rewrite::code::torch;
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::flow::{Binding, Op, ValueId};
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
    /// The fix changes results, so `--fix` applies it only when `select` names the rule. One case is safe: a
    /// NumPy table that is moved to the device, indexed there, and then cast to float32, as the schedules of
    /// diffusion models are. The fix casts that table before it is moved, which gives the same numbers.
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
    let table = NumpyTable::of(model, id);
    let change = match &table {
        Some(_) => Ok(edits::insert(model.range(id).end, ".float()")),
        None => of_double_call(model, id).or_else(|| of_dtype_argument(model, id))?,
    };
    let mut candidate = CandidateFix::of("Use a dtype that the vector cores have", change);
    candidate.changes_results = !table.as_ref().is_some_and(|table| table.ends_in_float32);
    let steps = table.map_or_else(|| vec![id], |table| table.steps);
    let consumers = steps.iter().flat_map(|&step| model.consumers(step));
    let values: Vec<_> = steps.iter().copied().chain(consumers).collect();
    let matched = Match::new("A dtype for the AI CPU", &values)
        .at(model.range(id))
        .note("Operators on it do not run on the vector cores.");
    Some(matched.with_fix(candidate))
}

/// A float64 tensor that is made from an array of NumPy's, and computed with in that dtype.
struct NumpyTable {
    /// The tensor, and then each value that only moves or picks its numbers.
    steps: Vec<ValueId>,
    /// Whether nothing but a cast to float32 reads the last step.
    ends_in_float32: bool,
}

impl NumpyTable {
    fn of(model: &FunctionModel<'_>, id: ValueId) -> Option<Self> {
        let is_made = matches!(
            model.flow.callee_path(id)?,
            "torch.from_numpy" | "torch.as_tensor" | "torch.tensor"
        );
        if !is_made || model.flow.passed(id, "dtype", None).is_some() {
            return None;
        }
        let steps: Vec<_> =
            std::iter::successors(Some(id), |&step| next_step(model, step)).collect();
        let last = *steps.last()?;
        let cast = only_reader(model, last)
            .filter(|&user| matches!(*model.op(user), Op::Cast(input, _) if input == last));
        let picks = steps.iter().any(|&step| !model.is_move(step) && step != id);
        let is_float64 = steps.iter().any(|&step| model.is_float64(step));
        // `torch.tensor(.., device=..)` has moved the numbers before a cast can follow.
        let is_on_host = model.op(id).operands().len() == 2;
        (is_float64 && (picks || cast.is_none())).then(|| Self {
            ends_in_float32: is_on_host && cast.is_some_and(|cast| model.is_widened(cast)),
            steps,
        })
    }
}

/// The only reader of `id`, if it moves the numbers of `id` or picks some of them.
fn next_step(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let user = only_reader(model, id)?;
    let input = match *model.op(user) {
        Op::Index(base, _) => Some(base),
        _ if model.is_move(user) => model.flow.method_call(user).map(|(receiver, _)| receiver),
        _ => model
            .input_of(user, Operator::Gather)
            .or_else(|| model.subject_of(user, Operator::IndexSelect)),
    };
    (input == Some(id)).then_some(user)
}

/// The one operator that takes `id`, if no other code can see `id`.
fn only_reader(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let flow = model.flow;
    let is_private = |(index, binding): (usize, &Binding)| {
        flow.reads_of(index).len() == 1
            && !flow.escaping.contains(&binding.name)
            && flow.merges_of(index).next().is_none()
    };
    let &[user] = &model.consumers(id)[..] else {
        return None;
    };
    flow.bindings_of(id).all(is_private).then_some(user)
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
