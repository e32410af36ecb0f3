use hotfuse_ops::{Arg, DType, Element, Operator};
use hotfuse_rewrite::code::{Argument, Build, Code, args};
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Definition, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Mul;

use crate::conditions::{Claim, Condition, Status};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::registry::{Tier, rule};
use crate::rules::search::each_value;

rule! {
    /// A negative log-likelihood of a log-softmax.
    ///
    /// The call runs the same kernels, so the gain is small. The forms with `gather` and with soft targets
    /// are found too.
    ///
    /// ## Example
    ///
    /// ```python
    /// return F.nll_loss(F.log_softmax(x, dim=1), target)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.cross_entropy(x, target)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The classes are on axis 1, which is the last only for two dimensions.
    CROSS_ENTROPY {
        id: "unfused-cross-entropy",
        aliases: &["cross-entropy"],
        tier: Tier::Compound,
        check: cross_entropy,
    }
}

rule! {
    /// A binary cross entropy of a sigmoid.
    ///
    /// The results differ once the sigmoid saturates: the old loss clamps its logarithm at -100 and loses
    /// its gradient. On an NPU the new loss gives its target no gradient.
    ///
    /// ## Example
    ///
    /// ```python
    /// return F.binary_cross_entropy(torch.sigmoid(x), target)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.binary_cross_entropy_with_logits(x, target)
    /// ```
    BCE_WITH_LOGITS {
        id: "bce-with-logits",
        changes_results: true,
        tier: Tier::Compound,
        check: binary_cross_entropy,
    }
}

rule! {
    /// A cross entropy that Ascend can run as one kernel.
    ///
    /// `F.cross_entropy(x, target)` becomes `torch_npu.npu_cross_entropy_loss(x, target)[0].squeeze(0)`.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe, and needs the source or the profile to show logits of two dimensions and
    /// integer targets. Every target must be a class: the operator does not document -100, so the losses of
    /// language models are not reported. Nor are those with class weights or smoothing, for which it has no
    /// backward.
    NPU_CROSS_ENTROPY { id: "npu-cross-entropy", is_for_ascend: true, check: on_npu }
}

/// A loss, as a function of its first input.
struct Loss {
    input: ValueId,
    /// The arguments after the input.
    arguments: Vec<Argument>,
    chain: Vec<ValueId>,
    form: LossForm,
}

/// How a loss is written. The two forms that are written out hold their targets.
#[derive(Clone, Copy, PartialEq)]
enum LossForm {
    Called,
    /// The targets are classes, which a `gather` picks.
    Gathered(ValueId),
    /// The targets are probabilities, which weight a sum.
    Soft(ValueId),
}

fn cross_entropy(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, of_log_softmax)
}

fn of_log_softmax(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let loss = called_loss(model, root, Operator::NllLoss, "NLLLoss")
        .or_else(|| written_loss(model, root))?;
    let log_softmax = loss.input;
    let x = model.input_of(log_softmax, Operator::LogSoftmax)?;
    let axis = class_axis(model, log_softmax)?;
    // `F.cross_entropy` has its classes on axis 1, which is the last only in a matrix.
    let needs_matrix = axis == -1 || loss.form != LossForm::Called;
    let is_matrix = model
        .has_rank(x, 2..=2)
        .or(model.has_rank(log_softmax, 2..=2));
    if needs_matrix && is_matrix.is_no() {
        return None;
    }
    let chain = [&loss.chain[..], &[log_softmax]].concat();
    let operator = match loss.form {
        LossForm::Soft(_) => &operator::SOFT_CROSS_ENTROPY,
        LossForm::Called | LossForm::Gathered(_) => &operator::CROSS_ENTROPY,
    };
    let call = FusedCall::new(operator, &[x], [args![x], loss.arguments].concat());
    let mut candidate = CandidateFix::fused(model, root, &chain, call);
    if needs_matrix {
        candidate = candidate.needs(model, Condition::Rank(x, 2..=2));
    }
    candidate = with_target_conditions(candidate, model, x, loss.form);
    if candidate.is_refused() {
        return None;
    }
    Some(
        Match::unfused("cross entropy", &chain)
            .low_gain_if(loss.form == LossForm::Called, "it runs the same kernels")
            .with_fix(candidate),
    )
}

/// Adds the conditions on the targets. A loss that is written out accepts targets that
/// `F.cross_entropy` does not.
fn with_target_conditions(
    candidate: CandidateFix,
    model: &FunctionModel<'_>,
    x: ValueId,
    form: LossForm,
) -> CandidateFix {
    let logits = model.with_same_shape(x);
    match form {
        LossForm::Called => candidate,
        // Unlike `F.cross_entropy`, `gather` accepts int32 targets, and fewer targets than rows.
        LossForm::Gathered(target) => {
            let has_every_row = target.shape().equals(logits.shape().at(..1));
            let tests = vec![
                Test::Sizes(has_every_row, vec![target, logits]),
                Test::DtypeIn(target, vec![DType::Int64]),
            ];
            candidate
                .require_or_test(
                    Status::OPEN,
                    Claim::OneTargetPerRow { target, logits },
                    tests,
                )
                .needs_one_dtype(model, &[x])
        }
        // Unlike `F.cross_entropy`, a product broadcasts the targets.
        LossForm::Soft(target) => {
            let are_alike =
                Test::Sizes(target.shape().equals(logits.shape()), vec![target, logits]);
            candidate
                .require_or_test(
                    Status::OPEN,
                    Claim::SameShape(target, logits),
                    vec![are_alike],
                )
                .needs_one_dtype(model, &[x, target])
        }
    }
}

fn binary_cross_entropy(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, of_sigmoid)
}

fn of_sigmoid(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let loss = called_loss(model, root, Operator::BinaryCrossEntropy, "BCELoss")?;
    let x = model.input_of(loss.input, Operator::Sigmoid)?;
    let chain = [loss.input, root];
    let call = FusedCall::new(
        &operator::BCE_WITH_LOGITS,
        &[x],
        [args![x], loss.arguments].concat(),
    );
    let mut candidate = CandidateFix::fused(model, root, &chain, call);
    if let Some(target) = model.flow.passed(root, "target", Some(1)) {
        candidate = candidate.assume_if(model.is_for_ascend(), Claim::WithoutGradient(target));
    }
    Some(
        Match::unfused("binary cross entropy", &chain)
            .note("The two differ once the sigmoid saturates.")
            .with_fix(candidate),
    )
}

fn on_npu(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, in_two_kernels)
}

fn in_two_kernels(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    const MAX_ROWS: i64 = 200_000;

    let loss = called_loss(model, root, Operator::CrossEntropy, "CrossEntropyLoss")?;
    let x = loss.input;
    let target = model.flow.passed(root, "target", Some(1))?;
    let mut arguments = args![x, target];
    let mut is_reduced = true;
    if let Some(reduction) = model.flow.passed(root, "reduction", None) {
        let Op::Str(Some(name)) = model.op(reduction) else {
            return None;
        };
        arguments.extend(args![reduction = reduction]);
        is_reduced = name != "none";
    }
    let has_other_options = 1 + loss.arguments.len() != arguments.len();
    let has_too_many_rows = model
        .seen_to(x, |x| x.shape.first() <= Some(&MAX_ROWS))
        .is_no();
    let facts = [
        model.has_rank(x, 2..=2),
        model.holds(target, Element::Integer),
    ]
    .map(Status::from);
    if has_other_options
        || has_too_many_rows
        || facts.iter().any(Status::is_refuted)
        || is_over_tokens(model, x)
    {
        return None;
    }
    let mut call = FusedCall::new(&operator::NPU_CROSS_ENTROPY, &[x], arguments);
    // The fused operator returns a reduced loss with one dimension, whereas torch returns it with
    // no dimensions.
    if is_reduced {
        call = call.method("squeeze", args![0]);
    }
    let candidate = CandidateFix::fused(model, root, &[root], call)
        .refuse_if(
            !facts.iter().all(Status::is_proved),
            "nothing shows that the logits have two dimensions and the targets are classes; \
             record a profile with shapes",
        )
        .assume(Claim::NoIgnoredLabel(target))
        .since_a2(model);
    Some(
        Match::new("Cross entropy in two kernels", &[root])
            .note("`torch_npu.npu_cross_entropy_loss` is one.")
            .with_fix(candidate),
    )
}

/// Whether the loss seems to be a language model's, whose targets hold -100 for padding.
fn is_over_tokens(model: &FunctionModel<'_>, logits: ValueId) -> bool {
    let flattening = [Operator::Flatten, Operator::Reshape, Operator::View];
    model.input_of(model.uncast(logits), flattening).is_some()
        || model
            .project
            .runs_in(Mode::IgnoredLabels)
            .location()
            .is_some()
        || model
            .module
            .names(model.function().range)
            .any(|name| name.contains("vocab"))
}

/// A call of the `function`, or of an instance of `class` that was made without arguments.
fn called_loss(
    model: &FunctionModel<'_>,
    root: ValueId,
    function: Operator,
    class: &str,
) -> Option<Loss> {
    let Op::Call { callee, arguments } = model.op(root) else {
        return None;
    };
    let [(None, input), rest @ ..] = &arguments[..] else {
        return None;
    };
    if model.subject_of(root, function).is_none() && !is_plain_instance(model, *callee, class) {
        return None;
    }
    let mut arguments = Vec::new();
    for (keyword, value) in rest {
        if matches!(model.op(*value), Op::Starred(_)) {
            return None;
        }
        arguments.push(Argument {
            keyword: keyword.clone(),
            value: Code::Value(*value),
        });
    }
    Some(Loss {
        input: *input,
        arguments,
        chain: vec![root],
        form: LossForm::Called,
    })
}

/// Whether `id` is `torch.nn.<class>()`, either made in this function or assigned to an attribute.
fn is_plain_instance(model: &FunctionModel<'_>, id: ValueId, class: &str) -> bool {
    let here = Definition {
        flow: model.flow,
        value: id,
    };
    let Definition { flow, value } = model.definition(id).unwrap_or(here);
    let made = flow
        .callee_path(value)
        .and_then(|path| path.strip_prefix("torch.nn."));
    made == Some(class)
        && matches!(flow.op(value), Op::Call { arguments, .. } if arguments.is_empty())
}

/// Matches `-(target * log_p).sum(-1).mean()` or `-log_p.gather(1, target.unsqueeze(1)).mean()`.
/// The minus sign may be on any step.
fn written_loss(model: &FunctionModel<'_>, root: ValueId) -> Option<Loss> {
    let mut signs = Vec::new();
    let mut unsigned = |mut id| {
        while let Op::Negate(inner) = *model.op(id) {
            signs.push(id);
            id = inner;
        }
        id
    };
    let mean = unsigned(root);
    let per_row = unsigned(model.input_of(mean, Operator::Mean)?);
    let reduction = model
        .input_of(per_row, Operator::Squeeze)
        .unwrap_or(per_row);
    let reduced = model.input_of(reduction, [Operator::Gather, Operator::Sum])?;
    if model.argument(mean, Arg::Dim).is_some() || class_axis(model, reduction).is_none() {
        return None;
    }
    let mut chain = vec![mean, per_row, reduction];

    let (log_softmax, target, form) = if model.input_of(reduction, Operator::Gather).is_some() {
        let column = model.argument(reduction, Arg::Index)?;
        let target = gathered_target(model, reduced, column)?;
        chain.push(column);
        (reduced, target, LossForm::Gathered(target))
    } else {
        let product = unsigned(reduced);
        let is_log_softmax = |id| model.input_of(id, Operator::LogSoftmax).is_some();
        let (log_softmax, factor) = model
            .commuted(product, Mul)
            .into_iter()
            .find(|&(first, _)| is_log_softmax(first))?;
        let target = unsigned(factor);
        if !may_be_soft_target(model, target, product) {
            return None;
        }
        chain.push(product);
        (log_softmax, target, LossForm::Soft(target))
    };
    let [sign] = signs[..] else {
        return None;
    };
    chain.insert(0, sign);
    Some(Loss {
        input: log_softmax,
        arguments: args![target],
        chain,
        form,
    })
}

/// Returns `target`, if `column` is `target.unsqueeze(1)` and may have as many rows as
/// `log_softmax`.
fn gathered_target(
    model: &FunctionModel<'_>,
    log_softmax: ValueId,
    column: ValueId,
) -> Option<ValueId> {
    class_axis(model, column)?;
    let n_rows = |id| model.seen_tensors(id).first()?.shape.first().copied();
    if n_rows(column)
        .zip(n_rows(log_softmax))
        .is_some_and(|(picked, all)| picked != all)
    {
        return None;
    }
    model.input_of(column, Operator::Unsqueeze)
}

/// Whether `target` may be a floating matrix, of the shape of the other factor of `product`.
fn may_be_soft_target(model: &FunctionModel<'_>, target: ValueId, product: ValueId) -> bool {
    model.seen_pairs(product).iter().all(|(a, b)| a == b)
        && !model.holds(target, Element::Float).is_no()
        && !model.has_rank(target, 2..=2).is_no()
}

/// The `dim` of a `call`, if `dim` is 1 or -1 and so may be the axis of the classes.
fn class_axis(model: &FunctionModel<'_>, call: ValueId) -> Option<i64> {
    let axis = model.axis_number(model.argument(call, Arg::Dim)?)?;
    matches!(axis, 1 | -1).then_some(axis)
}
