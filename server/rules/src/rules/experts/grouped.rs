//! Puts grouped products beside a loop over experts.

use hotfuse_ops::Operator;
use hotfuse_rewrite::blocks::{Lines, whole_lines};
use hotfuse_rewrite::{Change, Refusal, edits};
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{EffectKind, Read, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Stmt, StmtKind};

use super::definitions::{Definitions, Helper};
use super::products::InLoop;
use super::routing::{Routing, Weights, Wrapping};
use super::rows::Rows;
use crate::conditions::{Claim, Condition};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::release::NpuRelease;
use crate::rules::search::{finds_positions, values_within};

const UNSUPPORTED_MODES: [Mode; 7] = [
    Mode::SecondDerivative,
    Mode::Transform,
    Mode::OnnxExport,
    Mode::Export,
    Mode::Trace,
    Mode::Script,
    Mode::SymbolicTrace,
];

/// A `for` loop that finds each expert's tokens, and adds its results back.
pub(super) fn expert_loop(model: &FunctionModel<'_>, statement: &Stmt) -> Option<Match> {
    let StmtKind::Loop {
        target: Some(_),
        head,
        body,
        otherwise,
    } = &statement.kind
    else {
        return None;
    };
    let mut inside = values_within(model, statement.range);
    inside.retain(|&id| {
        model
            .loop_around(model.range(id))
            .is_some_and(|outer| outer.range == statement.range)
    });
    if !inside.iter().any(|&id| finds_positions(model, id)) || is_fallback(model, statement) {
        return None;
    }
    let routing = Routing::of(model, head, body).filter(|_| otherwise.is_empty());
    let adds_back = |&id: &ValueId| {
        model.called_name(id).and_then(Operator::named_or_in_place) == Some(Operator::IndexAdd)
    };
    if routing.is_none() && !inside.iter().any(adds_back) {
        return None;
    }
    let header = TextRange::new(statement.range.start, head.range.end);
    let found = Match::new("A Python loop over experts", &inside).at(header).note(
        "`torch_npu.npu_grouped_matmul` runs them all in one kernel, on tokens sorted by expert. \
         It has no backward of its own.",
    );
    Some(found.with_fix(routing.map(|routing| fix(model, statement, &routing))))
}

/// Whether another branch runs the experts together already.
fn is_fallback(model: &FunctionModel<'_>, statement: &Stmt) -> bool {
    let tests = model.tests_around(statement.range);
    tests
        .iter()
        .any(|test| test.contains(Helper::CanGroup.stem()))
        || model
            .own_values()
            .any(|id| model.called_name(id) == Some("npu_moe_token_permute"))
}

fn fix(model: &FunctionModel<'_>, statement: &Stmt, routing: &Routing<'_>) -> CandidateFix {
    let title = "Run all experts with torch_npu.npu_grouped_matmul on an NPU, and keep the loop for other devices";
    let (change, claims) = match change(model, statement, routing) {
        Ok((change, claims)) => (Ok(change), claims),
        Err(refusal) => (Err(refusal), Vec::new()),
    };
    let is_too_old = model
        .platform
        .torch_npu
        .is_some_and(|release| release < NpuRelease::Cann83);
    let mut candidate = CandidateFix::of(title, change)
        .refuse_if(
            is_too_old,
            "it needs CANN 8.3, in which the permutations got their backward",
        )
        .since_a2(model)
        .assume(Claim::NamesExperts(routing.indices));
    for claim in claims {
        candidate = candidate.assume(claim);
    }
    for mode in UNSUPPORTED_MODES {
        candidate = candidate.needs(model, Condition::Avoids(mode));
    }
    candidate
}

/// The change, and what it takes for granted.
fn change(
    model: &FunctionModel<'_>,
    statement: &Stmt,
    routing: &Routing<'_>,
) -> Result<(Change, Vec<Claim>), Refusal> {
    if model.loop_around(statement.range).is_some()
        || leaks(model, statement.range, statement, routing)
    {
        return Err("a variable of the loop is read after its round".to_owned());
    }
    if model.is_written_to(routing.indices, routing.one_hot.unwrap_or(routing.indices)) {
        return Err(format!("`{}` is changed in place", routing.indices));
    }
    let mut experts = InLoop::new(routing, Definitions::new(model)?, model);
    let mut rows = Rows::new(model);
    let code = grouped_code(model, &mut rows, &mut experts, routing).ok_or(
        "hotfuse cannot tell that an expert treats each token alone, between plain products",
    )?;

    let first = preparation(model, statement, routing);
    let old_lines =
        whole_lines(model.module, first)?.cover(whole_lines(model.module, statement.range)?);
    let mut lines = Lines::before(model.module, model.flow.function, first)?;
    for (position, line) in code.iter().enumerate() {
        lines = lines.source(usize::from(position > 0), line);
    }
    let branches = lines
        .source(0, "else:")
        .indented(old_lines)
        .replacing(old_lines);

    let mut claims = Vec::from_iter(
        rows.activations
            .iter()
            .map(|&layer| Claim::TreatsRowsAlone(layer)),
    );
    claims.extend(experts.modules.map(Claim::PlainExperts));
    Ok((
        edits::together([experts.definitions.finish(), Ok(branches)])?,
        claims,
    ))
}

/// The head of an `if`, and then the lines of its body.
fn grouped_code(
    model: &FunctionModel<'_>,
    rows: &mut Rows<'_>,
    experts: &mut InLoop<'_>,
    routing: &Routing<'_>,
) -> Option<Vec<String>> {
    if rows.visit(experts, routing.result)? != Wrapping::Bare {
        return None;
    }
    let work = kept_assignments(model, rows, routing)?;
    // The variables that the loop does not assign have one meaning throughout it.
    let outer = |id| {
        rows.text_of(routing.weighted, id)
            .filter(|_| model.flow.is_named(id) && !routing.varies(model, id))
    };
    let tokens = outer(experts.tokens?)?;
    let indices = outer(routing.indices)?;
    let mut weights = match routing.weights {
        Weights::BySlot(weights) => outer(weights)?,
        Weights::ByExpert(weights) if routing.no_expert.is_none() => {
            format!("{}.gather(1, {indices}.long())", outer(weights)?)
        }
        Weights::ByExpert(_) => return None,
    };
    let mut sorted_by = indices.clone();
    // A slot without an expert goes to the last one, and counts for nothing.
    if let Some(number) = routing.no_expert {
        let number = rows.text_of(routing.weighted, number)?;
        sorted_by = format!("{indices}.clamp(max={number} - 1)");
        weights = format!("{weights} * ({indices} < {number})");
    }
    let result = rows.text_of(routing.weighted, routing.result)?;
    let total = outer(routing.total)?;
    let n_experts = format!("len({})", experts.stack.as_ref()?);
    let [can_group, sort, sum] = [Helper::CanGroup, Helper::Sort, Helper::Sum]
        .map(|helper| experts.definitions.name(helper));
    let InLoop {
        row_name,
        order_name,
        ends_name,
        ..
    } = experts;

    let mut lines = vec![
        format!("if {can_group}({tokens}, {indices}, {n_experts}):"),
        format!(
            "{row_name}, {order_name}, {ends_name} = {sort}({tokens}, {sorted_by}, {n_experts})"
        ),
    ];
    lines.extend(work);
    lines.push(format!(
        "{total}.add_({sum}({result}, {order_name}, {weights}))"
    ));
    Some(lines)
}

/// The new source of the assignments that the experts' work needs. Returns `None` if any other
/// assignment has an effect.
fn kept_assignments(
    model: &FunctionModel<'_>,
    rows: &Rows<'_>,
    routing: &Routing<'_>,
) -> Option<Vec<String>> {
    let weighting = model.flow.value(routing.weighted).statement;
    let mut lines = Vec::new();
    for assignment in &routing.assignments {
        let StmtKind::Assign { value, .. } = &assignment.kind else {
            return None;
        };
        let value = model.value_of(value)?;
        let is_needed = |id| rows.has_visited(id) || !routing.varies(model, id);
        let items = model.items(value).unwrap_or(std::slice::from_ref(&value));
        if items.iter().all(|&item| is_needed(item)) {
            let is_guarded =
                model.is_under_no_grad(assignment.range) != model.is_under_no_grad(weighting);
            if is_guarded || assignment.range.start >= weighting.start {
                return None;
            }
            let line = rows.rewritten(assignment.range);
            if line
                .split_once(" = ")
                .is_none_or(|(target, source)| target != source)
            {
                lines.push(line);
            }
            continue;
        }
        let is_harmless = |kind| match kind {
            EffectKind::Call(call) => {
                rows.has_visited(call) || model.called_operator(call) == Some(Operator::Tolist)
            }
            _ => false,
        };
        let mut effects = model.flow.effects_within(assignment.range);
        if items.iter().any(|&item| is_needed(item))
            || !effects.all(|effect| is_harmless(effect.kind))
        {
            return None;
        }
    }
    Some(lines)
}

/// The first of the statements before the loop that only make its mask, or else the loop itself.
fn preparation(model: &FunctionModel<'_>, statement: &Stmt, routing: &Routing<'_>) -> TextRange {
    let around = model.statements_around(statement.range);
    let mut blocks = around
        .iter()
        .flat_map(|outer| outer.blocks())
        .chain([&model.function().body[..]]);
    let siblings =
        blocks.find(|block| block.iter().any(|sibling| sibling.range == statement.range));
    let earlier = siblings
        .unwrap_or_default()
        .iter()
        .rev()
        .skip_while(|sibling| sibling.range.start >= statement.range.start);
    let makes_mask = |inner: &&Stmt| {
        match &inner.kind {
        StmtKind::With { .. } => true,
        StmtKind::Assign { targets, value } => {
            targets.iter().all(|target| !target.bound_names().is_empty())
                && model.value_of(value).is_some_and(|id| routing.varies(model, id))
                && model.flow.effects_within(inner.range).all(|effect| {
                    matches!(effect.kind, EffectKind::Call(call) if model.called_operator(call).is_some())
                })
        }
        _ => false,
    }
    };
    let prepares = |sibling: &&Stmt| {
        Stmt::walk(std::slice::from_ref(*sibling))
            .iter()
            .all(makes_mask)
            && !leaks(
                model,
                sibling.range.cover(statement.range),
                statement,
                routing,
            )
    };
    earlier
        .take_while(prepares)
        .last()
        .map_or(statement.range, |first| first.range)
}

/// Whether a variable that `range` assigns is read after that range, or by a later round of `the_loop`.
fn leaks(
    model: &FunctionModel<'_>,
    range: TextRange,
    the_loop: &Stmt,
    routing: &Routing<'_>,
) -> bool {
    let flow = model.flow;
    let scope = &model.function().scope;
    let assigned = scope.bound_within(range);
    let carried = scope.bound_within(the_loop.range);
    let is_leak = |read: &Read| {
        let binding = &flow.bindings[read.binding];
        let name = binding.name.as_str();
        if the_loop.range.contains(read.range) {
            // What one round hands to the next is bound outside the loop's body.
            return carried.contains(name) && binding.before <= routing.rounds.item;
        }
        let is_assigned_anew = binding.merges.is_empty()
            && binding.statement.is_some_and(|own| own.start >= range.end);
        read.range.start >= range.end && assigned.contains(name) && !is_assigned_anew
    };
    assigned.iter().any(|&name| flow.escaping.contains(name)) || flow.reads.iter().any(is_leak)
}
