use hotfuse_ops::{DType, Operator};
use hotfuse_profile::Argument;
use hotfuse_rewrite::blocks::{Lines, whole_lines};
use hotfuse_rewrite::code::torch;
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Stmt, StmtKind};

use crate::conditions::{Claim, Status};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::patterns::average::{Average, Step};
use crate::platform::Version;
use crate::registry::{TrialKind, rule};
use crate::rules::search::values_within;

rule! {
    /// A Python loop that updates or measures each parameter in turn.
    ///
    /// Each parameter costs a few launches. For a moving average, the fix lets the loop only collect the
    /// tensors, and then updates them all with `torch._foreach_mul_` and `torch._foreach_add_`, or with
    /// `torch._foreach_lerp_`. Other loops get advice: `torch._foreach_norm`, for example, gives all the norms.
    ///
    /// ## Preconditions
    ///
    /// These functions need torch 2.0, and their underscore means that they may change. The factors must be
    /// Python numbers. No tensor may occur twice, as tied weights do in a state dict. The averages must not
    /// be in half precision, where `torch._foreach_mul_` on a CPU rounds the decay itself.
    FOREACH_LOOP {
        id: "foreach-loop",
        trial: TrialKind::Average,
        check: parameter_loops,
    }
}

/// The methods of a module that give each of its parameters once.
const PARAMETER_LISTS: [&str; 2] = ["named_parameters", "parameters"];

fn parameter_loops(model: &FunctionModel<'_>) -> Vec<Match> {
    let name = &model.function().name;
    let runs_once = ["init", "load", "reset"]
        .iter()
        .any(|word| name.contains(word));
    if runs_once {
        return Vec::new();
    }
    let statements = model.statements().into_iter();
    statements
        .filter_map(|statement| parameter_loop(model, statement))
        .collect()
}

fn parameter_loop<'a>(model: &FunctionModel<'a>, statement: &'a Stmt) -> Option<Match> {
    let StmtKind::Loop {
        target: Some(_),
        head,
        ..
    } = &statement.kind
    else {
        return None;
    };
    let average = Average::of(model, statement);
    let is_over_parameters = comes_from(model, head.range, &PARAMETER_LISTS);
    let is_over_state = average.is_some() && comes_from(model, head.range, &["state_dict"]);
    if !is_over_parameters && !is_over_state {
        return None;
    }
    let is_norm = |id| model.input_of(id, Operator::Norm).is_some();
    let work = match &average {
        Some(average) => values_within(model, average.statements),
        None => {
            let mut work = values_within(model, statement.range);
            work.retain(|&id| is_norm(id) || is_update(model, id));
            work
        }
    };
    let twin = if is_norm(*work.first()?) {
        "torch._foreach_norm"
    } else {
        "torch._foreach_lerp_"
    };
    let matched = Match::new("Kernels are launched for each parameter in turn", &work);
    let Some(average) = average else {
        return Some(matched.note(format!(
            "`{twin}` and its kin take whole lists of one device and dtype."
        )));
    };
    let candidate = foreach_fix(model, statement, &average, &work);
    let matched = matched
        .at(average.statements)
        .note("torch's `_foreach` functions update a whole list in a few kernels.");
    Some(matched.with_fix(candidate))
}

/// Whether the code in `range` calls one of these methods, or reads a list or a dict that was made
/// from such a call.
fn comes_from(model: &FunctionModel<'_>, range: TextRange, methods: &[&str]) -> bool {
    let calls_one = |range| {
        let mut methods = methods.iter();
        methods.any(|name| model.module.is_mentioned(name, range))
    };
    let mut reads = model.flow.reads_within(range);
    calls_one(range)
        || reads.any(|read| {
            let binding = &model.flow.bindings[read.binding];
            let is_collection = matches!(model.op(binding.value), Op::Container(_))
                || model.called_name(binding.value).is_some_and(|name| {
                    matches!(name, "OrderedDict" | "dict" | "list" | "tuple")
                        || methods.contains(&name)
                });
            is_collection && calls_one(model.range(binding.value))
        })
}

/// Whether `id` changes a tensor in place by arithmetic, as a moving average does.
fn is_update(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let flow = model.flow;
    let is_arithmetic = |id| matches!(model.op(id), Op::Binary(..));
    match model.called_name(id) {
        Some("lerp_") => true,
        Some("copy_") => flow.passed(id, "src", Some(0)).is_some_and(is_arithmetic),
        _ => flow.is_in_place(id) && flow.value(id).is_torch && is_arithmetic(model.computed(id)),
    }
}

fn foreach_fix(
    model: &FunctionModel<'_>,
    outer: &Stmt,
    average: &Average<'_>,
    work: &[ValueId],
) -> CandidateFix {
    let reads_state = comes_from(model, outer.range, &["state_dict"]);
    let skips_integers = ["is_floating_point", "requires_grad"]
        .iter()
        .any(|name| model.module.is_mentioned(name, outer.range));
    let is_distinct = !reads_state && is_parameter(model, outer, average.target);
    let factors = average.steps.iter().map(|step| step.factor());
    let change = collected(model, outer, average);
    let mut candidate = CandidateFix::of("Update all tensors at once", change)
        .since_torch(model, Version(2, 0))
        .refuse_in_own_code(model, Mode::Sharding, "a list cannot mix kinds of shards")
        .needs_numbers(model, factors.filter_map(|factor| model.value_of(factor)))
        .require(Status::proved_if(is_distinct), Claim::DistinctTensors)
        .assume_if(average.rebinds_data, Claim::AveragesAreUnshared);
    let scales = |step: &Step<'_>| matches!(step, Step::Scale(_));
    if average.steps.iter().any(scales) {
        candidate = candidate.require(is_wide(model, work), Claim::WideAverages);
    }
    // Unlike `mul_`, `copy_` takes a floating result for an integer buffer.
    let may_copy_integers = model.module.is_mentioned("copy_", average.statements);
    candidate.refuse_if(
        reads_state && !skips_integers && (may_copy_integers || average.rebinds_data),
        "a state dict may hold integers, which cannot be scaled in place",
    )
}

/// Whether the updated tensor comes from a list of parameters, which has no tensor twice.
fn is_parameter(model: &FunctionModel<'_>, outer: &Stmt, target: &str) -> bool {
    let StmtKind::Loop { head, .. } = &outer.kind else {
        return false;
    };
    let is_listed = |range| comes_from(model, range, &PARAMETER_LISTS);
    match target.split_once('[') {
        Some((table, _)) => {
            let mut mentions = model.module.mentions(table);
            mentions.any(|name| outer.range.contains(name) && is_listed(name))
        }
        None => {
            let lists = model.module.arguments(head.range);
            !lists.is_empty() && lists.into_iter().all(is_listed)
        }
    }
}

/// Whether the tensors of the update are in float32 or float64.
fn is_wide(model: &FunctionModel<'_>, work: &[ValueId]) -> Status {
    let is_half = |argument: &Argument| match argument {
        Argument::Tensor(tensor) => tensor.dtype.is_half(),
        _ => false,
    };
    let calls = work.iter().flat_map(|&id| model.seen_calls(id));
    if calls.flatten().any(is_half) {
        return Status::REFUTED;
    }
    let declared = model.platform.declared.dtypes;
    Status::proved_if(declared.is_some_and(|dtypes| !dtypes.iter().any(DType::is_half)))
}

/// Lets the loop fill two lists, and updates those after it.
fn collected(
    model: &FunctionModel<'_>,
    outer: &Stmt,
    average: &Average<'_>,
) -> Result<Change, Refusal> {
    let (module, function) = (model.module, model.flow.function);
    let [targets, sources] = ["averages", "latest"].map(|name| unused_name(model, name));
    let loop_lines = whole_lines(module, outer.range)?;
    let update_lines = whole_lines(module, average.statements)?;
    let mut comments = module.comments(update_lines);
    comments.retain(|&comment| update_lines.contains(comment));
    let lists = Lines::before(module, function, outer.range)?
        .source(0, &format!("{targets}, {sources} = [], []"))
        .replacing(TextRange::empty(loop_lines.start));
    let mut appends = Lines::before(module, function, average.statements)?;
    for comment in comments {
        appends = appends.source(0, model.text(comment).trim_end());
    }
    let appends = appends
        .source(0, &format!("{targets}.append({})", average.target))
        .source(0, &format!("{sources}.append({})", average.source))
        .replacing(update_lines);

    let mut lines = Lines::before(module, function, outer.range)?;
    let calls = average.calls(
        [&targets, &sources],
        |name| lines.print(&torch(name).into()),
        |factor| model.text(factor).to_owned(),
    );
    // These functions refuse an empty list.
    lines = lines.source(0, &format!("if {targets}:"));
    for call in &calls {
        lines = lines.source(1, call);
    }
    let update = lines.replacing(TextRange::empty(loop_lines.end));
    edits::together([Ok(lists), Ok(appends), Ok(update)])
}

/// `wanted`, with a number if the function has that name or the file has it as a global.
fn unused_name(model: &FunctionModel<'_>, wanted: &str) -> String {
    let is_free = |name: &String| {
        !model.module.is_mentioned(name, model.function().range)
            && model.module.owner_of(model.flow.function, name).is_none()
    };
    let numbered = (2..).map(|count| format!("{wanted}_{count}"));
    let mut names = std::iter::once(wanted.to_owned()).chain(numbered);
    names.find(is_free).unwrap_or_default()
}
