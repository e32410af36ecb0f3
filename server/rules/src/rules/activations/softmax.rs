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

fn softmax(body: &FunctionModel<'_>) -> Vec<Match> {
    let formula = |row: &Row| row.map(|x| (x - log_sum_exp(row)).exp());
    reports(
        body,
        "softmax",
        &operator::SOFTMAX,
        formula,
        |step, axis| (step.layout == Layout::Full).then(|| format!("({}, dim={axis})", step.x)),
    )
}

fn log_softmax(body: &FunctionModel<'_>) -> Vec<Match> {
    let formula = |row: &Row| row.map(|x| x - log_sum_exp(row));
    reports(
        body,
        "log-softmax",
        &operator::LOG_SOFTMAX,
        formula,
        |step, axis| (step.layout == Layout::Full).then(|| format!("({}, dim={axis})", step.x)),
    )
}

fn logsumexp(body: &FunctionModel<'_>) -> Vec<Match> {
    let found = reports(
        body,
        "logsumexp",
        &operator::LOGSUMEXP,
        |row| row.map(|_| log_sum_exp(row)),
        |step, axis| {
            let keepdim = if step.layout == Layout::Kept {
                ", keepdim=True"
            } else {
                ""
            };
            // `logsumexp(x).unsqueeze(axis)` is fused already.
            (step.layout != Layout::Full && step.uses(body, Operator::Exp))
                .then(|| format!("({}, dim={axis}{keepdim})", step.x))
        },
    );
    found
        .into_iter()
        .map(|report| report.low_gain("it runs several kernels itself"))
        .collect()
}

fn reports(
    body: &FunctionModel<'_>,
    name: &str,
    operator: &'static FusedOperator,
    formula: impl Fn(&Row) -> Row,
    arguments: impl Fn(&Step, ValueId) -> Option<String>,
) -> Vec<Match> {
    let report = |step: Step| {
        let axis = step.axis.filter(|_| {
            step.n_operators(body) > 1
                && step.computes(&PROBE, &formula)
                && step.keeps_gradients(body)
                && body.is_torch_chain(&step.chain)
        })?;
        let axis = body.items(axis).map_or(axis, |axes| axes[0]);
        let defaults_to_several = matches!(*body.op(axis), Op::Parameter(position) if body.function().parameters[position].default.as_ref().is_some_and(|default| matches!(default.kind, ExprKind::Sequence(_))));
        let call = FusedCall {
            operator,
            inputs: &[step.x],
            rest: arguments(&step, axis)?,
        };
        let mut offer = CandidateFix::fused(body, step.root, &step.chain, call)
            .refuse_if(defaults_to_several, format!("`{axis}` may be several axes"))
            .dtypes(
                body,
                Verdict::uniform(body, operator, step.root, &step.chain, &[step.x], &[]),
            );
        // These take only one axis themselves.
        if !step.uses(body, [Operator::LogSoftmax, Operator::Softmax]) {
            offer = offer.needs(body, Condition::SingleAxis(axis));
        }
        // Code that has a fused operator already takes its steps apart for a reason.
        (offer.change.is_ok()
            || !step.uses(
                body,
                [Operator::LogSoftmax, Operator::Logsumexp, Operator::Softmax],
            ))
        .then(|| Match::unfused(name, &step.chain).offer(offer))
    };
    Match::best_readings(
        body,
        PROBE.run(body).into_iter().filter_map(report).collect(),
    )
}
