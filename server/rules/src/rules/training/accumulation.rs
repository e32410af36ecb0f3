use hotfuse_diagnosis::checks;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{Raised, rule};
use crate::rewrite::blocks::{Lines, whole_lines};
use crate::rewrite::code::{Build, Package, args};
use crate::rewrite::{Change, Refusal};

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
    /// The model's name in the source.
    network: &'a str,
    backward: ValueId,
    /// The loop's own statements, from the model's call to the backward pass.
    statements: TextRange,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |backward: ValueId| {
        let outer = model.loop_around(model.range(backward))?;
        let pass = pass_in(model, outer, backward).filter(|_| !controls_syncing(model))?;
        let is_last = test_for_last_pass(model, outer, &pass)?;
        let candidate = CandidateFix::of(
            "Sync only in the last pass",
            under_no_sync(model, &pass, &is_last),
        )
        .assume(Claim::GradientsUnreadBetweenPasses);
        let matched = Match::new(
            "Gradients are averaged across ranks in every pass",
            &[pass.backward],
        );
        Some(
            matched
                .note("Under `no_sync()`, a pass only adds to this rank's gradients.")
                .with_fix(candidate),
        )
    };
    model
        .own_values()
        .filter(|&id| model.called_name(id) == Some("backward"))
        .filter_map(to_match)
        .collect()
}

/// Whether the function decides for itself when gradients are averaged.
fn controls_syncing(model: &FunctionModel<'_>) -> bool {
    let is_switch = |id| matches!(model.op(id), Op::Attribute(_, name) if name == "no_sync" || name == "require_backward_grad_sync");
    let assigns = |statement: &&Stmt| {
        let StmtKind::Assign { targets, .. } = &statement.kind else {
            return false;
        };
        targets
            .iter()
            .any(|target| target.last_name() == Some("require_backward_grad_sync"))
    };
    model.own_values().any(is_switch) || model.statements().iter().any(assigns)
}

fn pass_in<'a>(model: &FunctionModel<'a>, outer: &Stmt, backward: ValueId) -> Option<Pass<'a>> {
    let StmtKind::Loop {
        body: statements, ..
    } = &outer.kind
    else {
        return None;
    };
    let is_diagnosed = model.is_diagnosed(&checks::MISSING_NO_SYNC);
    let is_wrapped = |id: ValueId| model.called_name(id) == Some("DistributedDataParallel");
    let model_of = |call: ValueId| {
        let Op::Call { callee, .. } = *model.op(call) else {
            return None;
        };
        let name = model.text(model.range(call)).split('(').next()?.trim();
        // A model that is passed in is known only by the profile.
        let is_passed_in =
            is_diagnosed && matches!(model.op(callee), Op::Parameter(_)) && name.contains("model");
        (is_wrapped(callee) || is_passed_in).then_some((call, name))
    };
    let mut calls = model
        .own_values()
        .filter(|&id| id < backward && outer.range.contains(model.range(id)));
    let (call, network) = calls
        .find_map(model_of)
        .filter(|(_, name)| name.chars().all(|c| c.is_alphanumeric() || c == '_'))?;
    let around = |id| {
        statements
            .iter()
            .find(|statement| statement.range.contains(model.range(id)))
    };
    Some(Pass {
        network,
        backward,
        statements: around(call)?.range.cover(around(backward)?.range),
    })
}

/// Source that is true in the pass after which the optimizer steps. `None` if it steps after each.
fn test_for_last_pass(model: &FunctionModel<'_>, outer: &Stmt, pass: &Pass<'_>) -> Option<String> {
    let StmtKind::Loop {
        target,
        head,
        body: statements,
        ..
    } = &outer.kind
    else {
        return None;
    };
    let steps = |range: TextRange| {
        model
            .own_values()
            .any(|id| model.called_name(id) == Some("step") && range.contains(model.range(id)))
    };
    let mut later = statements
        .iter()
        .filter(|statement| statement.range.start >= pass.statements.end);
    match later.find(|statement| steps(statement.range)) {
        Some(update) => test_of_update(model, update, pass),
        None if steps(outer.range) => None,
        None => {
            let after = TextRange::new(
                outer.range.end,
                model.function().range.end.max(outer.range.end),
            );
            test_of_count(model, target.as_ref()?, head).filter(|_| steps(after))
        }
    }
}

/// The test of `if (index + 1) % n == 0: optimizer.step()`, if it would give the same before the pass.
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
    let text = model.text(test.range);
    let is_settled = model
        .module
        .names(test.range)
        .all(|name| !changed.contains(&name) && name != "self");
    (is_settled && text.contains('%') && !text.contains('\n')).then(|| text.to_owned())
}

/// `index == n - 1`, for a loop over `range(n)`.
fn test_of_count(model: &FunctionModel<'_>, target: &Expr, head: &Expr) -> Option<String> {
    let (ExprKind::Name(index), ExprKind::Call { callee, arguments }) = (&target.kind, &head.kind)
    else {
        return None;
    };
    let [count] = &arguments[..] else { return None };
    match &count.value.kind {
        _ if model.text(callee.range) != "range" => None,
        ExprKind::Int(number) => Some(format!("{index} == {}", number - 1.0)),
        _ => count
            .value
            .dotted_path()
            .map(|_| format!("{index} == {} - 1", model.text(count.value.range))),
    }
}

fn under_no_sync(
    model: &FunctionModel<'_>,
    pass: &Pass<'_>,
    is_last: &str,
) -> Result<Change, Refusal> {
    let lines = whole_lines(model.module, pass.statements)?;
    let mut writer = Lines::before(model.module, model.flow.function, pass.statements)?;
    let nothing = writer.print(&Package::Contextlib.member("nullcontext").call(args![]));
    let opening = format!(
        "with {nothing} if {is_last} else {}.no_sync():",
        pass.network
    );
    Ok(writer.source(0, &opening).indented(lines).replacing(lines))
}
