//! The fix of `constant-in-forward`, which moves each table into a function under `lru_cache`.

use std::cmp::Reverse;

use hotfuse_rewrite::code::Package;
use hotfuse_rewrite::{Change, Definer, Refusal, edits};
use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::{Mode, Use};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{Edit, TextRange, apply_edits};
use itertools::Itertools;

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::CandidateFix;
use crate::patterns::table::{Input, Table};
use crate::platform::Version;

/// How many versions of one table are kept. This is enough for the eight devices of one machine.
const N_KEPT: usize = 8;

/// The modes that run a function on stand-ins for tensors, which must not get into a cache.
const TRACING_MODES: [Mode; 6] = [
    Mode::Script,
    Mode::Trace,
    Mode::SymbolicTrace,
    Mode::Export,
    Mode::OnnxExport,
    Mode::Transform,
];

/// Caches the tables that hold one of these `operators`. Returns `None` if none can be taken out.
pub(super) fn cached(model: &FunctionModel<'_>, operators: &[ValueId]) -> Option<CandidateFix> {
    let mut tables = Table::all(model);
    tables.retain(|table| {
        let holds = |&id: &ValueId| table.ranges().any(|range| range.contains(model.range(id)));
        operators.iter().any(holds) && has_steady_inputs(model, table)
    });
    let removed = unread_steps(model, &tables);
    tables.retain(|table| {
        !removed
            .iter()
            .any(|step| step.range.contains(table.root.range))
    });
    if tables.is_empty() {
        return None;
    }
    let mut candidate = CandidateFix::of("Build it once", moved(model, &tables, &removed))
        .since_torch(model, Version(1, 9))
        .assume(Claim::SteadyDefaults);
    for mode in TRACING_MODES {
        candidate = candidate.refuse_in_own_code(model, mode, "a cache cannot go with that");
    }
    for table in &tables {
        let root = model.value_of(table.root)?;
        if let Some(location) = model.later_use(root, Use::Write).location() {
            candidate = candidate.refuse(format!("{location} may change the table in place"));
        }
        candidate = candidate
            .needs_unused(model, root, Use::Write)
            .needs_numbers(model, table.inputs.iter().filter_map(|input| input.number));
    }
    Some(candidate)
}

/// Whether each input has the same value at the table's root as where the table reads it.
fn has_steady_inputs(model: &FunctionModel<'_>, table: &Table<'_>) -> bool {
    let Some(last) = model.statements_around(table.root.range).pop() else {
        return false;
    };
    let is_steady = |input: &Input<'_>| {
        let read = input.expression.range;
        let Some(own) = model.statements_around(read).pop() else {
            return false;
        };
        let between = TextRange::new(own.range.start, last.range.start);
        let bound = model
            .module
            .names_bound_within(model.flow.function, between);
        let assigns_it = |statement: &&Stmt| {
            let is_input = |target: &Expr| {
                matches!(target.kind, ExprKind::Attribute { .. })
                    && model.text(read).starts_with(model.text(target.range))
            };
            between.contains(statement.range)
                && match &statement.kind {
                    StmtKind::Assign { targets, .. } => targets.iter().any(is_input),
                    StmtKind::Update { target, .. } => is_input(target),
                    _ => false,
                }
        };
        let variable = model.module.names(read).next();
        !variable.is_some_and(|name| bound.contains(name))
            && !model.statements().iter().any(assigns_it)
    };
    // A loop may assign an input again after a step outside the loop has read it.
    let loop_of = |range| model.loop_around(range).map(|outer| outer.range);
    table.ranges().map(loop_of).all_equal() && table.inputs.iter().all(is_steady)
}

/// The steps whose variables only the tables read.
fn unread_steps<'a>(model: &FunctionModel<'a>, tables: &[Table<'a>]) -> Vec<&'a Stmt> {
    let flow = model.flow;
    let steps = tables.iter().flat_map(|table| table.steps.iter().copied());
    let mut moved = tables.iter().map(|table| table.root.range).collect_vec();
    let mut unread = Vec::new();
    for (step, binding) in steps
        .unique_by(|&(_, binding)| binding)
        .sorted_by_key(|(step, _)| Reverse(step.range))
    {
        let mut reads = flow.reads_of(binding).iter();
        if reads.all(|read| moved.iter().any(|range| range.contains(read.range)))
            && flow.merges_of(binding).next().is_none()
            && !flow.escaping.contains(&flow.bindings[binding].name)
        {
            moved.push(step.range);
            unread.push(step);
        }
    }
    unread
}

fn moved(
    model: &FunctionModel<'_>,
    tables: &[Table<'_>],
    removed: &[&Stmt],
) -> Result<Change, Refusal> {
    let mut definer = Definer::new(model)?;
    let cache = definer.spell(Package::Functools, "lru_cache");
    // A tensor that is made in inference mode could not be saved for a later backward pass.
    let mode = definer.spell(Package::Torch, "inference_mode");
    let mut changes = Vec::new();
    for table in tables {
        let parameters = parameters(model, table);
        let body = body(model, table, &parameters);
        let name = definer.shared(&stem(model, table), |name| {
            format!(
                "@{cache}(maxsize={N_KEPT}, typed=True)\n@{mode}(False)\ndef {name}({}):\n{body}",
                parameters.iter().map(|(_, name)| name).format(", ")
            )
        });
        let arguments = parameters.iter().map(|(source, _)| source).format(", ");
        let call = format!("{name}({arguments})");
        changes.push(edits::overwrite_text(model, table.root.range, &call));
    }
    changes.extend(
        removed
            .iter()
            .map(|step| edits::remove_statement(model, step)),
    );
    changes.push(definer.finish());
    edits::together(changes)
}

/// Names the helper after the variable that gets the table, or else after the kind of table.
fn stem(model: &FunctionModel<'_>, table: &Table<'_>) -> String {
    let root = model.value_of(table.root);
    let variable = root.and_then(|root| model.flow.bindings_of(root).next());
    let is_triangular = |range| {
        let names = |name| model.module.is_mentioned(name, range);
        names("tril") || names("triu")
    };
    match variable {
        Some((_, binding)) => format!("cached_{}", binding.name),
        None if table.ranges().any(is_triangular) => "cached_mask".to_owned(),
        None => "cached_table".to_owned(),
    }
}

/// The source of each distinct input, with its name in the helper.
fn parameters<'a>(model: &FunctionModel<'a>, table: &Table<'_>) -> Vec<(&'a str, String)> {
    let inputs = table.inputs.iter().map(|input| input.expression);
    let inputs = inputs.sorted_by_key(|input| input.range);
    let mut parameters: Vec<(&str, String)> = Vec::new();
    for input in inputs.unique_by(|input| model.text(input.range)) {
        let source = model.text(input.range);
        let wanted = input.last_name().unwrap_or("size");
        let is_free = |name: &String| {
            let is_taken = parameters.iter().any(|(_, other)| other == name)
                || model.module.owner_of(model.flow.function, name).is_some();
            name == source || !is_taken
        };
        let numbered = (2..).map(|count| format!("{wanted}_{count}"));
        let mut names = std::iter::once(wanted.to_owned()).chain(numbered);
        let name = names.find(is_free).unwrap_or_default();
        parameters.push((source, name));
    }
    parameters
}

/// The table's own source, with the parameters in the place of its inputs.
fn body(model: &FunctionModel<'_>, table: &Table<'_>, parameters: &[(&str, String)]) -> String {
    let rewritten = |range: TextRange| {
        let inputs = table.inputs.iter().map(|input| input.expression.range);
        let edit = |input: TextRange| {
            let (_, name) = parameters
                .iter()
                .find(|(old, _)| *old == model.text(input))?;
            Some(Edit {
                range: TextRange::new(input.start - range.start, input.end - range.start),
                text: name.clone(),
            })
        };
        let inside = inputs.filter(|&input| range.contains(input));
        let edits = inside.filter_map(edit).sorted().dedup().collect_vec();
        let line = model.text(model.module.full_lines(range));
        let indentation = &line[..line.len() - line.trim_start().len()];
        apply_edits(model.text(range), &edits)
            .lines()
            .map(|line| line.strip_prefix(indentation).unwrap_or(line))
            .join("\n    ")
    };
    let mut result = rewritten(table.root.range);
    if result.contains('\n') && !is_one_call(table.root) {
        result = format!("({result})");
    }
    let steps = table.steps.iter().map(|(step, _)| rewritten(step.range));
    steps
        .chain([format!("return {result}")])
        .map(|line| format!("    {line}"))
        .join("\n")
}

/// Whether `root` is a call of a plain name, whose line breaks are all inside its parentheses.
fn is_one_call(root: &Expr) -> bool {
    matches!(&root.kind, ExprKind::Call { callee, .. } if callee.dotted_path().is_some())
}
