use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::ExprKind;

use crate::conditions::Condition;
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::probe::{Layout, ORDINARY_ROWS, Probe, Row, Step, log_sum_exp};
use crate::registry::rule;
use crate::rewrite::code::{Argument, args};

rule! {
    /// Softmax written out, with or without subtracting the maximum.
    ///
    /// A divisor with an `eps` in it is another function, and is not reported.
    ///
    /// ## Example
    ///
    /// ```python
    /// weights = torch.exp(x)
    /// return weights / weights.sum(-1, keepdim=True)
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.softmax(x, dim=-1)
    /// ```
    SOFTMAX { id: "unfused-softmax", aliases: &["softmax"], check: softmax }
}

rule! {
    /// The logarithm of a softmax.
    ///
    /// The call stays finite where the chain underflows.
    ///
    /// ## Example
    ///
    /// ```python
    /// return torch.log(F.softmax(x, dim=-1))
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return F.log_softmax(x, dim=-1)
    /// ```
    LOG_SOFTMAX { id: "unfused-log-softmax", aliases: &["log-softmax"], check: log_softmax }
}

rule! {
    /// The logarithm of a sum of exponentials.
    ///
    /// The call stays finite where the chain overflows. It runs several kernels itself.
    ///
    /// ## Example
    ///
    /// ```python
    /// return torch.log(torch.exp(x).sum(-1))
    /// ```
    ///
    /// It becomes:
    ///
    /// ```python
    /// return torch.logsumexp(x, dim=-1)
    /// ```
    LOGSUMEXP { id: "unfused-logsumexp", aliases: &["logsumexp"], check: logsumexp }
}

const PROBE: Probe = Probe {
    rows: ORDINARY_ROWS,
    triggers: &[
        Operator::Exp,
        Operator::LogSoftmax,
        Operator::Logsumexp,
        Operator::Softmax,
    ],
    functions: &[
        Operator::Amax,
        Operator::Detach,
        Operator::Log,
        Operator::Max,
        Operator::Reshape,
        Operator::Squeeze,
        Operator::Sum,
        Operator::Unsqueeze,
        Operator::View,
    ],
    max_sides: 0,
};

fn softmax(model: &FunctionModel<'_>) -> Vec<Match> {
    let formula = |row: &Row| row.map(|x| (x - log_sum_exp(row)).exp());
    matches(
        model,
        "softmax",
        &operator::SOFTMAX,
        formula,
        |step, axis| (step.layout == Layout::Full).then(|| args![step.x, dim = axis]),
    )
}

fn log_softmax(model: &FunctionModel<'_>) -> Vec<Match> {
    let formula = |row: &Row| row.map(|x| x - log_sum_exp(row));
    matches(
        model,
        "log-softmax",
        &operator::LOG_SOFTMAX,
        formula,
        |step, axis| (step.layout == Layout::Full).then(|| args![step.x, dim = axis]),
    )
}

fn logsumexp(model: &FunctionModel<'_>) -> Vec<Match> {
    let found = matches(
        model,
        "logsumexp",
        &operator::LOGSUMEXP,
        |row| row.map(|_| log_sum_exp(row)),
        |step, axis| {
            match step.layout {
                // `logsumexp(x).unsqueeze(axis)` is fused already.
                _ if !step.uses(model, Operator::Exp) => None,
                Layout::Full => None,
                Layout::Kept => Some(args![step.x, dim = axis, keepdim = true]),
                _ => Some(args![step.x, dim = axis]),
            }
        },
    );
    found
        .into_iter()
        .map(|matched| matched.low_gain("it runs several kernels itself"))
        .collect()
}

fn matches(
    model: &FunctionModel<'_>,
    name: &str,
    operator: &'static FusedOperator,
    formula: impl Fn(&Row) -> Row,
    arguments: impl Fn(&Step, ValueId) -> Option<Vec<Argument>>,
) -> Vec<Match> {
    let to_match = |step: Step| {
        let axis = step.axis.filter(|_| {
            step.n_operators(model) > 1
                && step.computes(&PROBE, &formula)
                && step.keeps_gradients(model)
                && model.is_torch_chain(&step.chain)
        })?;
        let axis = model.items(axis).map_or(axis, |axes| axes[0]);
        let defaults_to_several = matches!(*model.op(axis), Op::Parameter(position) if model.function().parameters[position].default.as_ref().is_some_and(|default| matches!(default.kind, ExprKind::Sequence(_))));
        let call = FusedCall::new(operator, &[step.x], arguments(&step, axis)?);
        let mut candidate = CandidateFix::fused(model, step.root, &step.chain, call)
            .refuse_if(defaults_to_several, format!("`{axis}` may be several axes"))
            .dtypes(
                model,
                Verdict::uniform(model, operator, step.root, &step.chain, &[step.x], &[]),
            );
        // These take only one axis themselves.
        if !step.uses(model, [Operator::LogSoftmax, Operator::Softmax]) {
            candidate = candidate.needs(model, Condition::SingleAxis(axis));
        }
        // Code that has a fused operator already takes its steps apart for a reason.
        (candidate.change.is_ok()
            || !step.uses(
                model,
                [Operator::LogSoftmax, Operator::Logsumexp, Operator::Softmax],
            ))
        .then(|| Match::unfused(name, &step.chain).with_fix(candidate))
    };
    Match::best_readings(
        model,
        PROBE.run(model).into_iter().filter_map(to_match).collect(),
    )
}
