//! The code that a fix touches, before and after, as the bodies of two functions.

use hotfuse_rules::FunctionModel;
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{Edit, TextRange, apply_edits};
use itertools::Itertools;

use crate::indentation::{dedented, statement_text};
use crate::references::assigns;

pub(crate) struct Excerpt {
    pub(crate) old: String,
    pub(crate) new: String,
    /// The tests of the arguments that must pass before `new` runs.
    pub(crate) guard: Option<String>,
    /// The line of a decorator that the fix gives to the whole function, or else nothing.
    pub(crate) decorator: String,
    /// The ranges of the file that `old` was copied from.
    pub(crate) ranges: Vec<TextRange>,
}

const NO_EXPRESSION: &str = "the fix changes more than the statements of one function";

impl Excerpt {
    pub(crate) fn new(model: &FunctionModel<'_>, edits: &[Edit]) -> Result<Self, String> {
        let lines = model.module.full_lines(model.function().range);
        if edits.iter().any(|edit| !lines.contains(edit.range)) {
            return Err(NO_EXPRESSION.to_owned());
        }
        if let [edit] = edits
            && edit.range == TextRange::empty(lines.start)
        {
            return Ok(Self::of_decorator(model, &edit.text));
        }
        let (removals, changes): (Vec<_>, Vec<_>) = edits
            .iter()
            .cloned()
            .partition(|edit| is_on_whole_lines(model, edit) && !has_code(&edit.text));
        match changed_expression(model, &changes) {
            Some(range) => Ok(Self::of_expression(model, &removals, range, &changes)),
            None => Self::of_statements(model, edits),
        }
    }

    /// Makes the excerpt for a fix that decorates the function, and leaves its body as it is.
    fn of_decorator(model: &FunctionModel<'_>, decorator: &str) -> Self {
        let statements = model.function().body.iter();
        let ranges = statements.map(|statement| statement.range).collect_vec();
        let body = ranges
            .iter()
            .map(|&range| statement_text(model.module, range))
            .join("\n");
        Self {
            old: body.clone(),
            new: body,
            guard: None,
            decorator: decorator.replace('\r', ""),
            ranges,
        }
    }

    /// Makes the excerpt for a fix that changes the callee or the arguments of a `call`.
    pub(crate) fn of_call(model: &FunctionModel<'_>, call: TextRange, edits: &[Edit]) -> Self {
        Self::of_expression(model, &[], call, edits)
    }

    /// Makes the excerpt for a fix that replaces one expression, and perhaps removes statements
    /// that led up to it. The rest of that expression's statement is left out, since it may not be
    /// able to run alone.
    fn of_expression(
        model: &FunctionModel<'_>,
        removals: &[Edit],
        range: TextRange,
        changes: &[Edit],
    ) -> Self {
        let removed = removals
            .iter()
            .flat_map(|edit| statements_in(model, edit.range));
        let removed = removed
            .map(|statement| statement.range)
            .sorted()
            .collect_vec();
        let steps = removed
            .iter()
            .map(|&statement| statement_text(model.module, statement));
        Self {
            old: steps.chain([returning(model.text(range))]).join("\n"),
            new: returning(&edited(model, range, changes)),
            guard: None,
            decorator: String::new(),
            ranges: removed.into_iter().chain([range]).collect(),
        }
    }

    /// Makes the excerpt for a fix that replaces statements. The old and the new code both end by
    /// returning the variables that they set.
    fn of_statements(model: &FunctionModel<'_>, edits: &[Edit]) -> Result<Self, String> {
        let mut groups: Vec<TextRange> = Vec::new();
        for edit in edits.iter().sorted() {
            let lines = match model.statements_around(edit.range).pop() {
                _ if is_on_whole_lines(model, edit) => edit.range,
                Some(statement)
                    if statement.blocks().is_empty() || statement.range == edit.range =>
                {
                    model.module.full_lines(statement.range)
                }
                _ if statements_in(model, edit.range).is_empty() => {
                    return Err(NO_EXPRESSION.to_owned());
                }
                _ => model.module.full_lines(edit.range),
            };
            match groups.last_mut() {
                Some(last) if lines.start < last.end => *last = last.cover(lines),
                _ => groups.push(lines),
            }
        }
        let joined = |text: &dyn Fn(TextRange) -> String| {
            groups
                .iter()
                .map(|&group| dedented(&text(group)))
                .filter(|code| has_code(code))
                .join("\n")
        };
        let old = joined(&|group| model.text(group).to_owned());
        let new = joined(&|group| edited(model, group, edits));
        let statements = groups
            .iter()
            .flat_map(|&group| statements_in(model, group))
            .collect_vec();
        let returns = statements
            .last()
            .is_some_and(|last| matches!(last.kind, StmtKind::Return(_)));
        let results = groups.iter().flat_map(|&group| {
            let is_removed = !has_code(&edited(model, group, edits));
            let new = &new;
            let inside = statements_in(model, group)
                .into_iter()
                .flat_map(|outer| Stmt::walk(std::slice::from_ref(outer)));
            inside
                .flat_map(|statement| targets(model, statement))
                .filter(move |name| !is_removed || assigns(new, name))
        });
        let fused_arm = fused_arm(&old, &new);
        let results = results
            .filter(|name| fused_arm.is_none_or(|arm| assigns(arm, name)))
            .unique()
            .map(|name| format!("{name:?}: {name}"))
            .join(", ");
        let ending = |code: String| {
            if returns {
                code
            } else {
                format!("{code}\nreturn {{{results}}}")
                    .trim_start()
                    .to_owned()
            }
        };
        let ranges = statements.iter().map(|statement| statement.range).collect();
        Ok(Self {
            old: ending(old),
            new: ending(new),
            guard: None,
            decorator: String::new(),
            ranges,
        })
    }

    pub(crate) fn holds(&self, range: TextRange) -> bool {
        self.ranges.iter().any(|own| own.contains(range))
    }

    /// The values that the old code computes, including those in the helpers that it calls.
    pub(crate) fn values(&self, model: &FunctionModel<'_>) -> Vec<ValueId> {
        let is_inside = |&id: &ValueId| {
            if model.is_own(id) {
                return self.holds(model.range(id));
            }
            let call_site = model.flow.value(id).statement;
            self.ranges.iter().any(|range| range.touches(call_site))
        };
        model.flow.ids().filter(is_inside).collect()
    }
}

/// The first arm of `new`, if `new` is an `if` whose `else` is `old`. That arm does not assign the
/// steps of the chain, so they are no results.
fn fused_arm<'a>(old: &str, new: &'a str) -> Option<&'a str> {
    let (arm, otherwise) = new.split_once("\nelse:")?;
    let is_old = otherwise.split_whitespace().eq(old.split_whitespace());
    (is_old && arm.starts_with("if ")).then_some(arm)
}

fn returning(expression: &str) -> String {
    if expression.contains('\n') {
        format!("return ({})", expression.replace('\r', ""))
    } else {
        format!("return {expression}")
    }
}

/// The smallest computed expression that contains all the edits. `None` if they replace a
/// statement.
fn changed_expression(model: &FunctionModel<'_>, edits: &[Edit]) -> Option<TextRange> {
    let covered = edits
        .iter()
        .map(|edit| edit.range)
        .reduce(TextRange::cover)?;
    let computes = |id: ValueId| {
        !matches!(model.op(id), Op::Attribute(..)) && !model.op(id).operands().is_empty()
    };
    let ranges = model
        .flow
        .ids()
        .filter(|&id| computes(id))
        .filter_map(|id| match model.flow.value(id).form {
            Form::Expression => Some(model.range(id)),
            Form::Inlined(_) | Form::Foreign => model.flow.expression_of(id),
            Form::Statement(_) | Form::Implied => None,
        });
    let with_parentheses = |range| {
        model
            .module
            .parentheses_around(range)
            .filter(|&outer| outer == covered)
            .unwrap_or(range)
    };
    // Text that is inserted after an expression, such as another argument, is no part of it.
    let is_outside = |range: TextRange| {
        edits
            .iter()
            .any(|edit| edit.range == TextRange::empty(range.end))
    };
    let is_statement = model
        .statements()
        .iter()
        .any(|statement| covered.contains(statement.range));
    let around = ranges
        .map(with_parentheses)
        .filter(|&range| range.contains(covered) && !is_outside(range));
    around
        .min_by_key(|range| range.length())
        .filter(|_| !is_statement)
}

/// The text of `range`, after applying the edits that fall inside `range`.
fn edited(model: &FunctionModel<'_>, range: TextRange, edits: &[Edit]) -> String {
    // An edit that inserts whole lines at the edge of `range` does not count as inside it, unless
    // `range` is the edit's own empty range.
    let is_inside = |edit: &&Edit| {
        range.contains(edit.range)
            && (edit.range == range || edit.range.length() > 0 || !is_on_whole_lines(model, edit))
    };
    let shifted = edits.iter().filter(is_inside).map(|edit| Edit {
        range: TextRange::new(edit.range.start - range.start, edit.range.end - range.start),
        text: edit.text.clone(),
    });
    apply_edits(model.text(range), &shifted.sorted().collect_vec())
}

fn is_on_whole_lines(model: &FunctionModel<'_>, edit: &Edit) -> bool {
    [edit.range.start, edit.range.end]
        .iter()
        .all(|&at| model.module.lines().line_start(at) == at)
        && (edit.text.is_empty() || edit.text.ends_with('\n'))
}

fn has_code(text: &str) -> bool {
    text.lines()
        .map(str::trim)
        .any(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The outermost statements in `range`.
fn statements_in<'a>(model: &FunctionModel<'a>, range: TextRange) -> Vec<&'a Stmt> {
    let inside = model
        .statements()
        .into_iter()
        .filter(|statement| range.contains(statement.range))
        .collect_vec();
    let is_inner = |inner: &Stmt| {
        inside
            .iter()
            .any(|outer| outer.range != inner.range && outer.range.contains(inner.range))
    };
    inside
        .iter()
        .copied()
        .filter(|statement| !is_inner(statement))
        .collect()
}

/// The variables and attributes that a statement assigns, or changes in place.
fn targets<'a>(model: &FunctionModel<'a>, statement: &Stmt) -> Vec<&'a str> {
    fn changed(target: &Expr) -> Vec<TextRange> {
        match &target.kind {
            ExprKind::Sequence(items) => items.iter().flat_map(changed).collect(),
            ExprKind::Subscript { base, .. } => changed(base),
            ExprKind::Call { callee, .. } => match &callee.kind {
                ExprKind::Attribute { base, name } if name.ends_with('_') => changed(base),
                _ => Vec::new(),
            },
            _ => Vec::from_iter(target.dotted_path().map(|_| target.range)),
        }
    }
    let ranges = match &statement.kind {
        StmtKind::Assign { targets, .. } => targets.iter().flat_map(changed).collect(),
        StmtKind::Update { target, .. } | StmtKind::Expr(target) => changed(target),
        _ => Vec::new(),
    };
    ranges
        .into_iter()
        .map(|range| model.text(range))
        .filter(|name| *name != "_")
        .collect()
}
