use hotfuse_attribution::PlacedBreak;
use hotfuse_diagnosis::{Severity, TotalsWording};
use hotfuse_profile::{BreakCause, Nanos};
use hotfuse_rewrite::blocks::{Lines, whole_lines};
use hotfuse_rewrite::code::{Build, Package, args};
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{BinaryOperator, Expr, ExprKind, Stmt, StmtKind};
use itertools::Itertools;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::measure::Stated;
use crate::platform::Version;
use crate::registry::{TrialKind, rule};
use crate::rules::search::values_within;

rule! {
    /// A line at which `torch.compile` ends its graph, and runs Python.
    ///
    /// Nothing is fused across a break, and each graph has a cost of its own to enter. The finding gives the
    /// host's time between the two graphs. What the lost fusion costs is not measured. The reason comes from
    /// the [compile log](../compiled-runs.md), from torch 2.6. A break that the code asks for, as with
    /// `torch.compiler.disable`, is not reported.
    ///
    /// | Cause | Fix |
    /// |---|---|
    /// | an `if` on a tensor, whose branches only assign one variable | `torch.where`, which computes both branches |
    /// | `.item()`, whose number only goes into arithmetic | `.detach()`, which keeps the number a tensor |
    /// | `print` or a logger | skip the call in compiled code |
    ///
    /// ## Preconditions
    ///
    /// Each fix is unsafe. With `torch.where`, an infinity in the branch that is not taken spoils the gradient.
    GRAPH_BREAK {
        id: "graph-break",
        reads_compiled_code: true,
        trial: TrialKind::WholeModule,
        check: check,
    }
}

const IS_COMPILING_SINCE: Version = Version(2, 3);

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let breaks = model
        .compiled_code()
        .into_iter()
        .flat_map(|code| &code.graph_breaks);
    breaks
        .filter(|found| model.module.function_at(found.range) == model.flow.function)
        .filter(|found| model.text(model.module.full_lines(found.range)).trim_end() == found.source)
        .map(|found| graph_break(model, found))
        .collect()
}

fn graph_break(model: &FunctionModel<'_>, found: &PlacedBreak) -> Match {
    let (reason, advice) = words(&found.cause);
    let subject = match &found.beneath {
        Some((file, line)) => format!("Graph break beneath this call, at {file}:{line}{reason}"),
        None => format!("Graph break{reason}"),
    };
    let matched = Match::new(subject, &[])
        .at(found.range)
        .stating(figures(model, found))
        .note(advice);
    if found.beneath.is_some() {
        return matched;
    }
    matched.with_fix(
        statement_on(model, found.range).and_then(|statement| match found.cause {
            BreakCause::Branch => without_branch(model, statement),
            BreakCause::ReadsValue => without_item(model, statement),
            BreakCause::Output => without_output(model, statement),
            _ => None,
        }),
    )
}

/// A clause that follows "Graph break", and a sentence of advice.
fn words(cause: &BreakCause) -> (String, &'static str) {
    let (reason, advice) = match cause {
        BreakCause::Branch => (
            "a branch depends on a tensor's value",
            "Choose with `torch.where` or `torch.cond`, or test a Python value.",
        ),
        BreakCause::ReadsValue => (
            "a tensor's value is read into Python",
            "Keep the value a tensor, or read it outside the compiled code.",
        ),
        BreakCause::Output => (
            "the compiler cannot print or log",
            "Move the call out of the compiled code, or skip it under `torch.compiler.is_compiling()`.",
        ),
        BreakCause::ShapeFromValues => (
            "a result's shape depends on a tensor's values",
            "Mask with `torch.where`, which keeps the shape.",
        ),
        BreakCause::SkippedCall | BreakCause::Requested => (
            "the compiler does not look into a function that is called",
            "Move the call out of the compiled code, or register it with `torch.library.custom_op`.",
        ),
        BreakCause::Other(text) => {
            return (
                format!(" (torch says: {text})"),
                "Move this code out of the compiled function, or write it with torch's operators.",
            );
        }
        BreakCause::Unknown => {
            return (
                String::new(),
                "To see the reason, use `hotfuse record` under torch 2.6 or later.",
            );
        }
    };
    (format!(", because {reason}"), advice)
}

fn figures(model: &FunctionModel<'_>, found: &PlacedBreak) -> Stated {
    let totals = model
        .diagnosed()
        .map(|diagnosed| diagnosed.diagnoses.totals);
    let Some((time, totals)) = found.time_outside.zip(totals) else {
        return Stated::new(
            Severity::Information,
            "cost not measured (no graph was seen to resume here)",
        );
    };
    let words = format!("{time} {} between the two graphs", totals.period());
    Stated::new(Severity::Warning, words)
        .costing(Nanos(time.0.saturating_mul(totals.n_steps.max(1) as i64)))
}

/// The innermost statement at the start of `range`.
fn statement_on<'a>(model: &FunctionModel<'a>, range: TextRange) -> Option<&'a Stmt> {
    model
        .statements_around(TextRange::new(range.start, range.start + 1))
        .pop()
}

fn without_branch(model: &FunctionModel<'_>, statement: &Stmt) -> Option<CandidateFix> {
    let StmtKind::If {
        branches,
        otherwise,
    } = &statement.kind
    else {
        return None;
    };
    let [(test, body)] = &branches[..] else {
        return None;
    };
    let (name, then) = only_assignment(model, body)?;
    let otherwise = if otherwise.is_empty() {
        model
            .flow
            .binding_in_force(name, model.value_of(test)?)
            .map(|_| name)?
    } else {
        only_assignment(model, otherwise)
            .filter(|(other, _)| *other == name)?
            .1
    };
    if !is_boolean_tensor(test) || model.text(test.range).contains('\n') {
        return None;
    }
    let change = as_where(
        model,
        statement,
        name,
        [model.text(test.range), then, otherwise],
    );
    Some(CandidateFix::of("Choose with torch.where", change).assume(Claim::BranchesAreAlike))
}

/// The variable and the source of the value, if `block` is one assignment without side effects.
fn only_assignment<'a>(model: &FunctionModel<'a>, block: &[Stmt]) -> Option<(&'a str, &'a str)> {
    let [
        Stmt {
            kind: StmtKind::Assign { targets, value },
            ..
        },
    ] = block
    else {
        return None;
    };
    let [
        target @ Expr {
            kind: ExprKind::Name(_),
            ..
        },
    ] = &targets[..]
    else {
        return None;
    };
    // An index may be valid only in its own branch.
    let is_plain = |id| {
        !matches!(
            model.op(id),
            Op::Call { .. } | Op::Index(..) | Op::Sequence(_) | Op::None
        )
    };
    let is_pure = model.flow.effects_within(value.range).next().is_none()
        && values_within(model, value.range).into_iter().all(is_plain);
    let is_constant = matches!(
        value.kind,
        ExprKind::Int(_) | ExprKind::Float(_) | ExprKind::Bool(_) | ExprKind::Str(_)
    );
    let source = model.text(value.range);
    (is_pure && !is_constant && !source.contains('\n')).then(|| (model.text(target.range), source))
}

/// Whether a test of a tensor has the dtype that `torch.where` needs.
fn is_boolean_tensor(test: &Expr) -> bool {
    match &test.kind {
        ExprKind::Compare { rest, .. } => rest.len() == 1,
        ExprKind::Call { callee, .. } => matches!(
            callee.last_name(),
            Some("all" | "any" | "isfinite" | "isinf" | "isnan")
        ),
        _ => false,
    }
}

/// Replaces `statement`, and keeps its comments above the new line.
fn as_where(
    model: &FunctionModel<'_>,
    statement: &Stmt,
    name: &str,
    arguments: [&str; 3],
) -> Result<Change, Refusal> {
    let old = whole_lines(model.module, statement.range)?;
    let mut lines = Lines::before(model.module, model.flow.function, statement.range)?;
    for comment in model.module.comments(old) {
        lines = lines.source(0, model.text(comment).trim_end());
    }
    let choose = lines.print(&Package::Torch.member("where").into());
    Ok(lines
        .source(0, &format!("{name} = {choose}({})", arguments.join(", ")))
        .replacing(old))
}

fn without_item(model: &FunctionModel<'_>, statement: &Stmt) -> Option<CandidateFix> {
    const READ: &str = "item()";
    let reads = values_within(model, statement.range).into_iter();
    let read = reads.filter(|&id| {
        model.text(model.range(id)).ends_with(".item()") && model.called_name(id) == Some("item")
    });
    let read = read.exactly_one().ok()?;
    let variables = model.flow.bindings_of(read).collect_vec();
    let n_reads: usize = variables
        .iter()
        .map(|&(binding, _)| model.flow.reads_of(binding).len())
        .sum();
    let is_local = variables
        .iter()
        .all(|(_, binding)| !model.flow.escaping.contains(&binding.name));
    // A variable that is returned or stored has a read without a user.
    if !is_local || model.users(read).len() < n_reads.max(1) || !only_scales_tensors(model, read) {
        return None;
    }
    let end = model.range(read).end;
    let change = edits::overwrite_text(model, TextRange::new(end - READ.len(), end), "detach()");
    Some(CandidateFix::of("Keep the value a tensor", change).assume(Claim::ScalarMayBeTensor))
}

/// Whether all that is done with `number` is arithmetic whose other operand is no Python number.
fn only_scales_tensors(model: &FunctionModel<'_>, number: ValueId) -> bool {
    use BinaryOperator::{Add, Div, Mul, Sub};
    model
        .users(number)
        .iter()
        .all(|&user| match *model.op(user) {
            Op::Binary(Add | Sub | Mul | Div, left, right) => {
                let other = if left == number { right } else { left };
                model.kinds.of(other).is_tensor()
            }
            _ => false,
        })
}

fn without_output(model: &FunctionModel<'_>, statement: &Stmt) -> Option<CandidateFix> {
    let StmtKind::Expr(Expr {
        kind: ExprKind::Call { callee, .. },
        ..
    }) = &statement.kind
    else {
        return None;
    };
    if !matches!(
        callee.last_name()?,
        "print" | "debug" | "info" | "warning" | "log"
    ) {
        return None;
    }
    let change = whole_lines(model.module, statement.range).and_then(|old| {
        let mut lines = Lines::before(model.module, model.flow.function, statement.range)?;
        let is_compiling =
            lines.print(&Package::Torch.member("compiler.is_compiling").call(args![]));
        Ok(lines
            .source(0, &format!("if not {is_compiling}:"))
            .indented(old)
            .replacing(old))
    });
    let candidate = CandidateFix::of("Skip the call in compiled code", change);
    Some(
        candidate
            .since_torch(model, IS_COMPILING_SINCE)
            .assume(Claim::OutputMayBeLost),
    )
}
