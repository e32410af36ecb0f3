use hotfuse_ops::{Arg, Operator};
use hotfuse_profile::DType;
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Definition, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Mul;

use crate::conditions::{Claim, Condition, Test};
use crate::dtypes::Verdict;
use crate::function::{Element, FunctionModel};
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::registry::rule;
use crate::rewrite::code::{Argument, Build, Code, args};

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
    CROSS_ENTROPY { id: "unfused-cross-entropy", aliases: &["cross-entropy"], check: cross_entropy }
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
    BCE_WITH_LOGITS { id: "bce-with-logits", changes_results: true, check: binary_cross_entropy }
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

const MAX_ROWS: i64 = 200_000;

fn cross_entropy(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |root| {
        let Loss {
            input: log_softmax,
            arguments,
            mut chain,
            form,
        } = called_loss(model, root, Operator::NllLoss, "NLLLoss")
            .or_else(|| written_loss(model, root))?;
        let x = model.input_of(log_softmax, Operator::LogSoftmax)?;
        let axis = model.axis_number(model.argument(log_softmax, Arg::Dim)?)?;
        let needs_matrix = axis == -1 || form != LossForm::Called;
        let is_matrix = model
            .has_rank(x, 2..=2)
            .or(model.has_rank(log_softmax, 2..=2));
        if axis != 1 && axis != -1 || is_matrix == Some(false) && needs_matrix {
            return None;
        }
        chain.push(log_softmax);
        let operator = if matches!(form, LossForm::Soft(_)) {
            &operator::SOFT_CROSS_ENTROPY
        } else {
            &operator::CROSS_ENTROPY
        };
        let mut candidate = CandidateFix::fused(
            model,
            root,
            &chain,
            FusedCall::new(operator, &[x], [args![x], arguments].concat()),
        );
        if needs_matrix {
            candidate = candidate.needs(model, Condition::Rank(x, 2..=2));
        }
        let logits = model.with_same_shape(x);
        candidate = match form {
            LossForm::Called => candidate,
            // `gather` also takes fewer targets than rows, and int32.
            LossForm::Gathered(target) => {
                let test = Test::Sizes(
                    target.shape().equals(logits.shape().at(..1)),
                    vec![target, logits],
                );
                let is_long = Test::DtypeIn(target, vec![DType::Int64]);
                candidate
                    .require_or_test(
                        None,
                        Claim::OneTargetPerRow { target, logits },
                        vec![test, is_long],
                    )
                    .dtypes(
                        model,
                        Verdict::uniform(model, operator, root, &chain, &[x], &[]),
                    )
            }
            LossForm::Soft(target) => {
                let test = Test::Sizes(target.shape().equals(logits.shape()), vec![target, logits]);
                candidate
                    .require_or_test(None, Claim::SameShape(target, logits), vec![test])
                    .dtypes(
                        model,
                        Verdict::uniform(model, operator, root, &chain, &[x, target], &[]),
                    )
            }
        };
        let matched = Match::unfused("cross entropy", &chain)
            .low_gain((form == LossForm::Called).then_some("it runs the same kernels"));
        candidate
            .change
            .is_ok()
            .then(|| matched.with_fix(candidate))
    };
    model.own_values().filter_map(to_match).collect()
}

fn binary_cross_entropy(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |root| {
        let Loss {
            input: sigmoid,
            arguments,
            ..
        } = called_loss(model, root, Operator::BinaryCrossEntropy, "BCELoss")?;
        let x = model.input_of(sigmoid, Operator::Sigmoid)?;
        let call = FusedCall::new(
            &operator::BCE_WITH_LOGITS,
            &[x],
            [args![x], arguments].concat(),
        );
        let mut candidate = CandidateFix::fused(model, root, &[sigmoid, root], call);
        if let Some(target) = model
            .flow
            .passed(root, "target", Some(1))
            .filter(|_| model.is_for_ascend())
        {
            candidate = candidate.assume(Claim::WithoutGradient(target));
        }
        let matched = Match::unfused("binary cross entropy", &[sigmoid, root])
            .note("The two differ once the sigmoid saturates.");
        Some(matched.with_fix(candidate))
    };
    model.own_values().filter_map(to_match).collect()
}

struct Loss {
    input: ValueId,
    /// The arguments after the input.
    arguments: Vec<Argument>,
    chain: Vec<ValueId>,
    form: LossForm,
}

/// How a loss is written. The two written-out forms come with their targets.
#[derive(Clone, Copy, PartialEq)]
enum LossForm {
    Called,
    Gathered(ValueId),
    Soft(ValueId),
}

/// A call of the `function`, or of a `class` that was made without arguments.
fn called_loss(
    model: &FunctionModel<'_>,
    root: ValueId,
    function: Operator,
    class: &str,
) -> Option<Loss> {
    let Op::Call { callee, arguments } = model.op(root) else {
        return None;
    };
    let is_plain = |Definition { flow, value }| {
        Some(
            flow.callee_path(value)?.strip_prefix("torch.nn.")? == class
                && flow.op(value).operands().len() == 1,
        )
    };
    let is_loss = model.subject_of(root, function).is_some()
        || is_plain(Definition {
            flow: model.flow,
            value: *callee,
        })
        .or_else(|| is_plain(model.definition(*callee)?))
            == Some(true);
    let ((None, input), rest) = arguments.split_first().filter(|_| is_loss)? else {
        return None;
    };
    let argument = |(keyword, value): &(Option<String>, ValueId)| Argument {
        keyword: keyword.clone(),
        value: Code::Value(*value),
    };
    let is_spread = rest
        .iter()
        .any(|(_, value)| matches!(model.op(*value), Op::Starred(_)));
    let arguments = rest.iter().map(argument).collect();
    (!is_spread).then(|| Loss {
        input: *input,
        arguments,
        chain: vec![root],
        form: LossForm::Called,
    })
}

/// `-(target * log_p).sum(-1).mean()` or `-log_p.gather(1, target.unsqueeze(1)).mean()`, with the sign anywhere.
fn written_loss(model: &FunctionModel<'_>, root: ValueId) -> Option<Loss> {
    let mut chain = Vec::new();
    let mut n_signs = 0;
    let mut unsigned = |mut id| {
        while let Op::Negate(inner) = *model.op(id) {
            chain.push(std::mem::replace(&mut id, inner));
            n_signs += 1;
        }
        id
    };
    let is_class_axis = |id| {
        model
            .argument(id, Arg::Dim)
            .and_then(|axis| model.axis_number(axis))
            .is_some_and(|axis| axis == 1 || axis == -1)
    };
    let mean = unsigned(root);
    let picked = unsigned(
        model
            .input_of(mean, Operator::Mean)
            .filter(|_| model.argument(mean, Arg::Dim).is_none())?,
    );
    let squeezed = model.input_of(picked, Operator::Squeeze).unwrap_or(picked);
    let (log_softmax, target, last) = match model
        .input_of(squeezed, [Operator::Gather, Operator::Sum])
        .filter(|_| is_class_axis(squeezed))?
    {
        log_softmax if model.input_of(squeezed, Operator::Gather).is_some() => {
            let column = model
                .argument(squeezed, Arg::Index)
                .filter(|&column| is_class_axis(column))?;
            let n_rows = |id| {
                model
                    .seen_tensors(id)
                    .first()
                    .and_then(|tensor| tensor.shape.first().copied())
            };
            let has_all_rows = n_rows(column)
                .zip(n_rows(log_softmax))
                .is_none_or(|(picked, all)| picked == all);
            (
                log_softmax,
                model
                    .input_of(column, Operator::Unsqueeze)
                    .filter(|_| has_all_rows)?,
                column,
            )
        }
        terms => {
            let product = unsigned(terms);
            let (log_softmax, target) = model
                .commuted(product, Mul)
                .into_iter()
                .find(|&(factor, _)| model.input_of(factor, Operator::LogSoftmax).is_some())?;
            let is_alike = model.seen_pairs(product).iter().all(|(a, b)| a == b);
            (
                log_softmax,
                Some(unsigned(target)).filter(|&target| {
                    is_alike
                        && model.holds(target, Element::Float) != Some(false)
                        && model.has_rank(target, 2..=2) != Some(false)
                })?,
                product,
            )
        }
    };
    chain.extend([mean, picked, squeezed, last]);
    let form = if model.input_of(squeezed, Operator::Gather).is_some() {
        LossForm::Gathered(target)
    } else {
        LossForm::Soft(target)
    };
    (n_signs == 1).then(|| Loss {
        input: log_softmax,
        arguments: args![target],
        chain,
        form,
    })
}

fn on_npu(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |root| {
        let x = called_loss(model, root, Operator::CrossEntropy, "CrossEntropyLoss")?.input;
        let target = model.flow.passed(root, "target", Some(1))?;
        let reduction = model.flow.passed(root, "reduction", None);
        let is_plain = model.op(root).operands().len() == 3 + usize::from(reduction.is_some());
        let is_over_tokens = model
            .input_of(
                model.uncast(x),
                [Operator::Flatten, Operator::Reshape, Operator::View],
            )
            .is_some()
            || model
                .project
                .runs_in(Mode::IgnoredLabels)
                .location()
                .is_some()
            || model
                .module
                .names(model.function().range)
                .any(|name| name.contains("vocab"));
        let facts = [
            model.has_rank(x, 2..=2),
            model.holds(target, Element::Integer),
            model
                .seen_to(x, |x| x.shape.first() <= Some(&MAX_ROWS))
                .or(Some(true)),
        ];
        if !is_plain || is_over_tokens || facts.contains(&Some(false)) {
            return None;
        }
        let mut arguments = args![x, target];
        let mut is_reduced = true;
        if let Some(reduction) = reduction {
            let Op::Str(Some(name)) = model.op(reduction) else {
                return None;
            };
            arguments.extend(args![reduction = reduction]);
            is_reduced = name != "none";
        }
        let mut call = FusedCall::new(&operator::NPU_CROSS_ENTROPY, &[x], arguments);
        // The operator gives a reduced loss one dimension, where torch gives it none.
        if is_reduced {
            call = call.method("squeeze", args![0]);
        }
        let candidate = CandidateFix::fused(model, root, &[root], call)
            .refuse_if(facts.contains(&None), "nothing shows that the logits have two dimensions and the targets are classes; record a profile with shapes")
            .assume(Claim::NoIgnoredLabel(target))
            .since_a2(model);
        Some(
            Match::new("Cross entropy in two kernels", &[root])
                .note("`torch_npu.npu_cross_entropy_loss` is one.")
                .with_fix(candidate),
        )
    };
    model.own_values().filter_map(to_match).collect()
}
