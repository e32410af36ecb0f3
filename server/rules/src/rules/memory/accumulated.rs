use hotfuse_rewrite::edits;
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::{BinaryOperator, Expr, ExprKind, Stmt, StmtKind};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{TrialKind, rule};
use crate::rules::search::{each_statement, values_within};

rule! {
    /// A loss that is added up or collected in a loop, together with its autograd graph.
    ///
    /// The total then holds the graph of every step. The backward pass has released most of a graph's
    /// tensors, but its nodes pile up, and so does whatever a custom function stored on its context. The fix
    /// detaches the loss, which unlike `.item()` does not wait for the device.
    ///
    /// ## Preconditions
    ///
    /// The same loop must call `backward` on the loss, and nothing may differentiate the total. There is no fix
    /// in a project that retains a graph for a second backward pass.
    ACCUMULATED_GRAPH {
        id: "accumulated-graph",
        trial: TrialKind::Setup,
        check: check,
    }
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    if model
        .module
        .is_mentioned("backward", model.function().range)
    {
        each_statement(model, accumulated)
    } else {
        Vec::new()
    }
}

fn accumulated(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let (total, term) = accumulation(model, statement)?;
    let variable = unweighted(term)?;
    let loss = model.value_of(variable)?;
    let outer = model.loop_around(statement.range)?;

    let mut calls = values_within(model, outer.range).into_iter();
    if !calls.any(|call| differentiates(model, call, loss))
        || model.is_without_gradients(statement.range)
    {
        return None;
    }
    if is_differentiated(model, total) {
        return None;
    }

    let candidate = CandidateFix::of(
        "Detach the loss",
        Ok(edits::insert(variable.range.end, ".detach()")),
    )
    .require(
        model.project.itself_runs_in(Mode::RetainedGraph),
        Claim::TotalIsNotDifferentiated,
    )
    .require(
        model.project.itself_runs_in(Mode::SecondDerivative),
        Claim::TotalIsNotDifferentiated,
    );
    let subject = format!(
        "`{}` keeps the autograd graph of every step",
        model.text(total.range)
    );
    let matched = Match::new(subject, &[]).at(statement.range).costing(None);
    Some(
        matched
            .note("Memory then grows for as long as the loop runs.")
            .with_fix(candidate),
    )
}

/// The total and the term of `total += term`, `total = total + term` or `total.append(term)`.
fn accumulation<'s>(
    model: &FunctionModel<'_>,
    statement: &'s Stmt,
) -> Option<(&'s Expr, &'s Expr)> {
    match &statement.kind {
        StmtKind::Update {
            target,
            operator: BinaryOperator::Add,
            value,
        } => Some((target, value)),
        StmtKind::Assign { targets, value } => match (&targets[..], &value.kind) {
            (
                [target],
                ExprKind::Binary {
                    operator: BinaryOperator::Add,
                    left,
                    right,
                },
            ) => (model.text(left.range) == model.text(target.range)).then_some((target, right)),
            _ => None,
        },
        StmtKind::Expr(Expr {
            kind: ExprKind::Call { callee, arguments },
            ..
        }) => match (&callee.kind, &arguments[..]) {
            (ExprKind::Attribute { base, name }, [term]) if name == "append" => {
                Some((base, &term.value))
            }
            _ => None,
        },
        _ => None,
    }
}

/// The variable in `loss`, `loss * n` or `loss / n`.
fn unweighted(term: &Expr) -> Option<&Expr> {
    match &term.kind {
        ExprKind::Name(_) => Some(term),
        ExprKind::Binary {
            operator: BinaryOperator::Mul | BinaryOperator::Div,
            left,
            ..
        } => unweighted(left),
        _ => None,
    }
}

/// Whether `call` runs the backward pass from `loss`, or from a multiple of it.
fn differentiates(model: &FunctionModel<'_>, call: ValueId, loss: ValueId) -> bool {
    let Some((receiver, "backward")) = model.flow.method_call(call) else {
        return false;
    };
    let scaled = |&id: &ValueId| match *model.op(id) {
        Op::Binary(BinaryOperator::Mul | BinaryOperator::Div, left, _) => Some(left),
        _ if model.called_name(id) == Some("scale") => model.flow.passed(id, "outputs", Some(0)),
        _ => None,
    };
    let root = model.flow.passed(call, "loss", Some(0)).unwrap_or(receiver);
    std::iter::successors(Some(root), scaled).any(|id| id == loss)
}

/// Whether a backward pass or a derivative in this function may start from `total`.
fn is_differentiated(model: &FunctionModel<'_>, total: &Expr) -> bool {
    let Some(name) = total.last_name() else {
        return false;
    };
    let starts_from_total = |call: ValueId| {
        let ancestry = model.ancestry(call);
        let mut bindings = model.flow.bindings_named(name);
        bindings.any(|(_, binding)| ancestry.contains(&binding.value))
            || model.module.is_mentioned(name, model.range(call))
    };
    let mut calls = model
        .own_values()
        .filter(|&id| matches!(model.called_name(id), Some("backward" | "grad")));
    calls.any(starts_from_total)
}
