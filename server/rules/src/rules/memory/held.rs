use hotfuse_profile::Nanos;
use hotfuse_rewrite::blocks::Lines;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, TextRange};
use itertools::Itertools;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::registry::{TrialKind, rule};

rule! {
    /// A large tensor that only a variable keeps alive through the backward pass.
    ///
    /// The usual case is the logits: a cross entropy saves its own result, and not its input. The fix deletes
    /// the variable before the call of `backward`. It is reported where a profile with allocation events shows
    /// such tensors to be 2% of the peak or more, and no later code reads the variable.
    ///
    /// ## Preconditions
    ///
    /// At a file's top level the fix is unsafe, because another file or a later cell could read the variable.
    HELD_THROUGH_BACKWARD {
        id: "held-through-backward",
        trial: TrialKind::Setup,
        check: check,
    }
}

const MIN_SHARE: f64 = 0.02;

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    if model.peak_memory().is_none() || model.freshness().is_none() {
        return Vec::new();
    }
    let inner = model.statements().into_iter().flat_map(Stmt::blocks);
    let mut matches = Vec::new();
    for block in inner.chain([&model.function().body[..]]) {
        let Some(position) = block.iter().position(starts_backward) else {
            continue;
        };
        let earlier = assignments(&block[..position]);
        matches.extend(
            earlier
                .into_iter()
                .filter_map(|assignment| held(model, assignment, &block[position])),
        );
    }
    matches
}

/// Whether a statement is `loss.backward()`, or a framework's `engine.backward(loss)`.
fn starts_backward(statement: &Stmt) -> bool {
    match &statement.kind {
        StmtKind::Expr(Expr {
            kind: ExprKind::Call { callee, .. },
            ..
        }) => callee.last_name() == Some("backward"),
        _ => false,
    }
}

/// The assignments that are certain to run when these statements do.
fn assignments(statements: &[Stmt]) -> Vec<&Stmt> {
    let of_statement = |statement| match statement {
        &Stmt {
            kind: StmtKind::Assign { .. },
            ..
        } => vec![statement],
        Stmt {
            kind: StmtKind::With { body, .. },
            ..
        } => assignments(body),
        _ => Vec::new(),
    };
    statements.iter().flat_map(of_statement).collect()
}

fn held(model: &FunctionModel<'_>, assignment: &Stmt, backward: &Stmt) -> Option<Match> {
    let StmtKind::Assign { targets, value } = &assignment.kind else {
        return None;
    };
    let places = model.places_of(&[], Some(value.range));
    // A batch is saved as well as held, which only a recording of hotfuse's own can show.
    let computed = places
        .iter()
        .filter(|place| place.inclusive.backward > Nanos::ZERO);
    let n_bytes = computed.map(|place| place.inclusive.memory.unsaved()).sum();
    if model.share_of_peak(n_bytes) < MIN_SHARE {
        return None;
    }
    let names = targets.iter().flat_map(Expr::bound_names).unique();
    let names = names
        .filter(|name| is_dead_at(model, name, assignment, backward))
        .collect_vec();
    if names.is_empty() {
        return None;
    }

    let names = names.join(", ");
    let change = Lines::before(model.module, model.flow.function, backward.range).map(|lines| {
        let line_start = model.module.lines().line_start(backward.range.start);
        lines
            .source(0, &format!("del {names}"))
            .replacing(TextRange::empty(line_start))
    });
    let candidate = CandidateFix::of(format!("Delete `{names}` before the backward pass"), change)
        .assume_if(
            model.flow.function == FunctionId::MODULE,
            Claim::GlobalIsUnread,
        );
    let matched = Match::new(
        format!("`{names}` stays alive through the backward pass, which does not need it"),
        &[],
    );
    Some(
        matched
            .at(assignment.range)
            .freeing(model, n_bytes)
            .with_fix(candidate),
    )
}

/// Whether nothing can read the variable that `assignment` binds, once `backward` starts.
fn is_dead_at(model: &FunctionModel<'_>, name: &str, assignment: &Stmt, backward: &Stmt) -> bool {
    let module = model.module;
    let function = model.function().range;
    let is_dynamic = ["locals", "vars", "globals", "eval", "exec"]
        .into_iter()
        .flat_map(|builtin| module.mentions(builtin))
        .any(|mention| {
            function.contains(mention) && !module.text()[..mention.start].ends_with('.')
        });
    let between = TextRange::new(assignment.range.end, backward.range.start);
    let rebinds = |statement: &&Stmt| match &statement.kind {
        StmtKind::Assign { targets, .. } | StmtKind::Delete(targets) => {
            between.contains(statement.range)
                && targets
                    .iter()
                    .any(|target| target.bound_names().contains(&name))
        }
        _ => false,
    };
    if is_dynamic || model.statements().iter().any(rebinds) {
        return false;
    }

    // An earlier mention runs again in a loop, and may be a `global` declaration outside one.
    let StmtKind::Assign { value, .. } = &assignment.kind else {
        return false;
    };
    let lifetime = assignment.range.cover(between);
    let variables = module.mentions(name).filter(|&mention| {
        function.contains(mention) && !module.text()[..mention.start].ends_with('.')
    });
    variables
        .into_iter()
        .all(|mention| match module.function_at(mention) {
            own if own == model.flow.function => {
                lifetime.contains(mention) && !value.range.contains(mention)
            }
            inner => has_own_variable(model, inner, name),
        })
}

/// Whether `name` in the function `id` is a variable of that function.
fn has_own_variable(model: &FunctionModel<'_>, id: FunctionId, name: &str) -> bool {
    let function = model.module.function(id);
    let source = model.text(function.range);
    let is_bound = function
        .parameters
        .iter()
        .any(|parameter| parameter.name == name)
        || model
            .module
            .names_bound_within(id, function.range)
            .contains(&name);
    is_bound && !source.contains("global ") && !source.contains("nonlocal ")
}
