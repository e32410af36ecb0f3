use hotfuse_ops::Operator;
use hotfuse_rewrite::code::args;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::ExprKind;

use crate::conditions::Condition;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::probe::{Formula, ORDINARY_ROWS, Probe, Row, RowShape, log_sum_exp};
use crate::registry::{Tier, rule};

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
    SOFTMAX {
        id: "unfused-softmax",
        aliases: &["softmax"],
        tier: Tier::Formula,
        check: softmax,
    }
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
    LOG_SOFTMAX {
        id: "unfused-log-softmax",
        aliases: &["log-softmax"],
        tier: Tier::Formula,
        check: log_softmax,
    }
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
    LOGSUMEXP {
        id: "unfused-logsumexp",
        aliases: &["logsumexp"],
        tier: Tier::Formula,
        check: logsumexp,
    }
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
    let steps = steps_computing(model, formula).filter(|step| step.layout == RowShape::Full);
    Match::best_readings(
        model,
        steps.filter_map(|step| reading(model, step, "softmax", &operator::SOFTMAX)),
    )
}

fn log_softmax(model: &FunctionModel<'_>) -> Vec<Match> {
    let formula = |row: &Row| row.map(|x| x - log_sum_exp(row));
    let steps = steps_computing(model, formula).filter(|step| step.layout == RowShape::Full);
    Match::best_readings(
        model,
        steps.filter_map(|step| reading(model, step, "log-softmax", &operator::LOG_SOFTMAX)),
    )
}

fn logsumexp(model: &FunctionModel<'_>) -> Vec<Match> {
    let formula = |row: &Row| row.map(|_| log_sum_exp(row));
    // A chain without an `exp`, such as `logsumexp(x).unsqueeze(axis)`, is fused already.
    let readings = steps_computing(model, formula)
        .filter(|step| step.layout != RowShape::Full && step.uses(model, Operator::Exp))
        .filter_map(|step| reading(model, step, "logsumexp", &operator::LOGSUMEXP))
        .map(|matched| matched.low_gain("it runs several kernels itself"));
    Match::best_readings(model, readings)
}

/// The chains of several operators that compute `formula` of each row, with the same gradients.
fn steps_computing<'a>(
    model: &'a FunctionModel<'_>,
    formula: impl Fn(&Row) -> Row,
) -> impl Iterator<Item = &'a Formula> {
    /// The three rules share one run of the probe.
    struct Probed(Vec<Formula>);

    let Probed(steps) = model.memoised(|| Probed(PROBE.run(model)));
    steps.iter().filter(move |step| {
        step.axis.is_some()
            && step.n_operators(model) > 1
            && step.computes(&PROBE, &formula)
            && step.keeps_gradients(model)
            && model.is_torch_chain(&step.chain)
    })
}

fn reading(
    model: &FunctionModel<'_>,
    step: &Formula,
    name: &str,
    operator: &'static FusedOperator,
) -> Option<Match> {
    let written_axis = step.axis?;
    let axis = model
        .items(written_axis)
        .map_or(written_axis, |axes| axes[0]);
    let arguments = match step.layout {
        RowShape::Kept => args![step.x, dim = axis, keepdim = true],
        _ => args![step.x, dim = axis],
    };
    let call = FusedCall::new(operator, &[step.x], arguments);
    let mut candidate = CandidateFix::fused(model, step.root, &step.chain, call)
        .refuse_if(
            defaults_to_a_tuple(model, axis),
            format!("`{axis}` may be several axes"),
        )
        .needs_one_dtype(model, &[step.x]);
    // A softmax takes only one axis, so a softmax in the old code proves that `axis` is a single
    // axis.
    let has_softmax = step.uses(model, [Operator::LogSoftmax, Operator::Softmax]);
    if !has_softmax {
        candidate = candidate.needs(model, Condition::SingleAxis(axis));
    }
    // If the code already calls a fused operator and cannot be fixed, its author probably kept the
    // steps separate on purpose. Such code is not reported.
    if candidate.is_refused() && (has_softmax || step.uses(model, Operator::Logsumexp)) {
        return None;
    }
    Some(Match::unfused(name, &step.chain).with_fix(candidate))
}

/// Whether `id` is a parameter of the function whose default is a tuple or a list.
fn defaults_to_a_tuple(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let Op::Parameter(position) = *model.op(id) else {
        return false;
    };
    let default = model.function().parameters[position].default.as_ref();
    default.is_some_and(|default| matches!(default.kind, ExprKind::Sequence(_)))
}
