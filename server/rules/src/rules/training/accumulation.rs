use hotfuse_diagnosis::checks;
use hotfuse_rewrite::blocks::{Lines, whole_lines};
use hotfuse_rewrite::code::{Build, Package, args};
use hotfuse_rewrite::{Change, Refusal};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, rule};
use crate::rules::search::{each_value, values_within};

rule! {
    /// Gradient accumulation in which every backward pass averages the gradients across ranks.
    ///
    /// `DistributedDataParallel` does that unless the forward and the backward pass run under its `no_sync()`.
    /// Only the last pass before an update needs it. The fix puts the others under `no_sync()`.
    ///
    /// It knows an inner loop over `range(n)` with the update after it, and an update under an `if` at the end of
    /// the loop. Where the source shows neither, a profile still shows the repeated all-reduces.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: nothing may read the gradients between two passes, since each rank then has its
    /// own. The sum is also rounded in another order.
    MISSING_NO_SYNC {
        id: "missing-no-sync",
        raised: Raised::WithDiagnosis,
        check: check,
        profile_check: &checks::MISSING_NO_SYNC,
    }
}

/// One forward and backward pass in a loop.
struct Pass<'a> {
    /// The variable that holds the `DistributedDataParallel`.
    network: &'a str,
    wrapping: Wrapping,
    /// The loop's own statements, from the network's call to the backward pass.
    statements: TextRange,
}

/// When a network is a `DistributedDataParallel`.
#[derive(Clone, Copy)]
enum Wrapping {
    Always,
    /// The script also runs without the wrapper, such as on one device.
    Sometimes,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, synced_pass)
}

fn synced_pass(model: &FunctionModel<'_>, backward: ValueId) -> Option<Match> {
    if model.called_name(backward)? != "backward" {
        return None;
    }
    let outer = model.loop_around(model.range(backward))?;
    let pass = pass_in(model, outer, backward)?;
    if controls_syncing(model) {
        return None;
    }
    let is_last = test_for_last_pass(model, outer, &pass)?;
    let candidate = CandidateFix::of(
        "Sync only in the last pass",
        under_no_sync(model, &pass, &is_last),
    )
    .assume(Claim::GradientsUnreadBetweenPasses);
    let matched = Match::new(
        "Gradients are averaged across ranks in every pass",
        &[backward],
    )
    .note("Under `no_sync()`, a pass only adds to this rank's gradients.");
    Some(matched.with_fix(candidate))
}

/// Whether the function decides for itself when gradients are averaged.
fn controls_syncing(model: &FunctionModel<'_>) -> bool {
    const FLAG: &str = "require_backward_grad_sync";

    let reads_switch =
        |id| matches!(model.op(id), Op::Attribute(_, name) if name == "no_sync" || name == FLAG);
    let assigns_flag = |statement: &&Stmt| match &statement.kind {
        StmtKind::Assign { targets, .. } => targets
            .iter()
            .any(|target| target.last_name() == Some(FLAG)),
        _ => false,
    };
    model.own_values().any(reads_switch) || model.statements().iter().any(assigns_flag)
}

/// The pass in the loop `outer` that ends with the call `backward`.
fn pass_in<'a>(model: &FunctionModel<'a>, outer: &Stmt, backward: ValueId) -> Option<Pass<'a>> {
    let StmtKind::Loop { body, .. } = &outer.kind else {
        return None;
    };
    let mut earlier = values_within(model, outer.range)
        .into_iter()
        .filter(|&id| id < backward);
    let (forward, (network, wrapping)) =
        earlier.find_map(|call| Some((call, distributed_callee(model, call)?)))?;
    if !network
        .chars()
        .all(|character| character.is_alphanumeric() || character == '_')
    {
        return None;
    }
    let statement_of = |id| {
        body.iter()
            .map(|statement| statement.range)
            .find(|range| range.contains(model.range(id)))
    };
    Some(Pass {
        network,
        wrapping,
        statements: statement_of(forward)?.cover(statement_of(backward)?),
    })
}

/// The source of the callee of `call`, if the callee is a network wrapped in
/// `DistributedDataParallel`.
fn distributed_callee<'a>(model: &FunctionModel<'a>, call: ValueId) -> Option<(&'a str, Wrapping)> {
    let Op::Call { callee, .. } = *model.op(call) else {
        return None;
    };
    let source = model.text(model.range(call)).split('(').next()?.trim();
    let is_wrapper = |id| model.called_name(id) == Some("DistributedDataParallel");
    let may_be_wrapped = match model.op(callee) {
        Op::Select { .. } | Op::Merge(_) => model.op(callee).operands().into_iter().any(is_wrapper),
        // Only the profile can show that a network which is passed in is wrapped.
        Op::Parameter(_) => {
            source.contains("model") && model.is_diagnosed(&checks::MISSING_NO_SYNC)
        }
        _ => false,
    };
    if is_wrapper(callee) {
        return Some((source, Wrapping::Always));
    }
    may_be_wrapped.then_some((source, Wrapping::Sometimes))
}

/// A Python expression that is true in the pass after which the optimizer steps. Returns `None` if
/// the optimizer steps after every pass, or if the source does not show when it steps.
fn test_for_last_pass(model: &FunctionModel<'_>, outer: &Stmt, pass: &Pass<'_>) -> Option<String> {
    let StmtKind::Loop {
        target, head, body, ..
    } = &outer.kind
    else {
        return None;
    };
    let has_step = |range| {
        values_within(model, range)
            .into_iter()
            .any(|id| model.called_name(id) == Some("step"))
    };
    let mut later = body
        .iter()
        .filter(|statement| statement.range.start >= pass.statements.end);
    if let Some(update) = later.find(|statement| has_step(statement.range)) {
        return test_of_update(model, update, pass);
    }
    let after_loop = TextRange::new(
        outer.range.end,
        model.function().range.end.max(outer.range.end),
    );
    if has_step(outer.range) || !has_step(after_loop) {
        return None;
    }
    test_of_count(model, target.as_ref()?, head)
}

/// The test of `if (index + 1) % n == 0: optimizer.step()`, if that test would have the same value
/// when evaluated before the pass.
fn test_of_update(model: &FunctionModel<'_>, update: &Stmt, pass: &Pass<'_>) -> Option<String> {
    let StmtKind::If { branches, .. } = &update.kind else {
        return None;
    };
    let [(test, _)] = &branches[..] else {
        return None;
    };
    let between = TextRange::new(pass.statements.start, update.range.start);
    let changed = model
        .module
        .names_bound_within(model.flow.function, between);
    let is_settled = model
        .module
        .names(test.range)
        .all(|name| !changed.contains(&name) && name != "self");
    let source = model.text(test.range);
    (is_settled && source.contains('%') && !source.contains('\n')).then(|| source.to_owned())
}

/// Builds the test `index == n - 1` for a loop `for index in range(n)`.
fn test_of_count(model: &FunctionModel<'_>, target: &Expr, head: &Expr) -> Option<String> {
    let (ExprKind::Name(index), ExprKind::Call { callee, arguments }) = (&target.kind, &head.kind)
    else {
        return None;
    };
    let ("range", [count]) = (model.text(callee.range), &arguments[..]) else {
        return None;
    };
    if let ExprKind::Int(number) = count.value.kind {
        return Some(format!("{index} == {}", number - 1.0));
    }
    // Only a plain name or attribute can be evaluated again on every pass.
    count.value.dotted_path()?;
    Some(format!("{index} == {} - 1", model.text(count.value.range)))
}

/// Indents the pass under `with nullcontext() if is_last else network.no_sync():`.
fn under_no_sync(
    model: &FunctionModel<'_>,
    pass: &Pass<'_>,
    is_last: &str,
) -> Result<Change, Refusal> {
    let old = whole_lines(model.module, pass.statements)?;
    let mut lines = Lines::before(model.module, model.flow.function, pass.statements)?;
    let syncing = lines.print(&Package::Contextlib.member("nullcontext").call(args![]));
    let network = pass.network;
    let header = match pass.wrapping {
        Wrapping::Always => format!("with {syncing} if {is_last} else {network}.no_sync():"),
        Wrapping::Sometimes => format!(
            "with {syncing} if not hasattr({network}, \"no_sync\") or ({is_last}) else {network}.no_sync():"
        ),
    };
    Ok(lines.source(0, &header).indented(old).replacing(old))
}
