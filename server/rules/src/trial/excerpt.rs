//! The code that a fix touches, before and after, as the bodies of two functions.

use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{Edit, TextRange, apply_edits};
use itertools::Itertools;

use super::references::{dedented, references, statement_text};
use crate::function::FunctionModel;

pub(super) struct Excerpt {
    pub(super) old: String,
    pub(super) new: String,
    /// What a guard tests of the arguments, before it lets `new` run.
    pub(super) guard: Option<String>,
    /// What `old` is made of.
    pub(super) ranges: Vec<TextRange>,
}

const NO_EXPRESSION: &str = "the fix changes more than the statements of one function";

impl Excerpt {
    pub(super) fn new(body: &FunctionModel<'_>, edits: &[Edit]) -> Result<Self, String> {
        let lines = body.module.full_lines(body.function().range);
        if edits.iter().any(|edit| !lines.contains(edit.range)) {
            return Err(NO_EXPRESSION.to_owned());
        }
        let (removals, changes): (Vec<_>, Vec<_>) = edits
            .iter()
            .cloned()
            .partition(|edit| is_on_whole_lines(body, edit) && !has_code(&edit.text));
        match changed_expression(body, &changes) {
            Some(range) => Ok(Self::of_expression(body, &removals, range, &changes)),
            None => Self::of_statements(body, edits),
        }
    }

    /// The rest of the expression's statement is left out: it is no part of the fix, and may not run alone.
    fn of_expression(
        body: &FunctionModel<'_>,
        removals: &[Edit],
        range: TextRange,
        changes: &[Edit],
    ) -> Self {
        let removed = removals
            .iter()
            .flat_map(|edit| statements_in(body, edit.range));
        let removed = removed
            .map(|statement| statement.range)
            .sorted()
            .collect_vec();
        let returning = |code: &str| match code.contains('\n') {
            true => format!("return ({})", code.replace('\r', "")),
            false => format!("return {code}"),
        };
        let steps = removed
            .iter()
            .map(|&statement| statement_text(body.module, statement));
        Self {
            old: steps.chain([returning(body.text(range))]).join("\n"),
            new: returning(&edited(body, range, changes)),
            guard: None,
            ranges: removed.into_iter().chain([range]).collect(),
        }
    }

    /// Both sides end by returning the variables that they set.
    fn of_statements(body: &FunctionModel<'_>, edits: &[Edit]) -> Result<Self, String> {
        let mut groups: Vec<TextRange> = Vec::new();
        for edit in edits.iter().sorted() {
            let lines = match body.statements_around(edit.range).pop() {
                _ if is_on_whole_lines(body, edit) => edit.range,
                Some(statement)
                    if statement.blocks().is_empty() || statement.range == edit.range =>
                {
                    body.module.full_lines(statement.range)
                }
                _ if statements_in(body, edit.range).is_empty() => {
                    return Err(NO_EXPRESSION.to_owned());
                }
                _ => body.module.full_lines(edit.range),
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
        let old = joined(&|group| body.text(group).to_owned());
        let new = joined(&|group| edited(body, group, edits));
        let statements = groups
            .iter()
            .flat_map(|&group| statements_in(body, group))
            .collect_vec();
        let returns = matches!(
            statements.last(),
            Some(Stmt {
                kind: StmtKind::Return(_),
                ..
            })
        );
        let results = groups.iter().flat_map(|&group| {
            let is_removed = !has_code(&edited(body, group, edits));
            let new = &new;
            let inside = statements_in(body, group)
                .into_iter()
                .flat_map(|outer| Stmt::walk(std::slice::from_ref(outer)));
            inside
                .flat_map(|statement| targets(body, statement))
                .filter(move |name| !is_removed || assigns(new, name))
        });
        let results = results
            .unique()
            .map(|name| format!("{name:?}: {name}"))
            .join(", ");
        let ending = |code: String| match returns {
            true => code,
            false => format!("{code}\nreturn {{{results}}}")
                .trim_start()
                .to_owned(),
        };
        let ranges = statements.iter().map(|statement| statement.range).collect();
        Ok(Self {
            old: ending(old),
            new: ending(new),
            guard: None,
            ranges,
        })
    }

    pub(super) fn holds(&self, range: TextRange) -> bool {
        self.ranges.iter().any(|own| own.contains(range))
    }

    /// What the old code computes, in its helpers too.
    pub(super) fn values(&self, body: &FunctionModel<'_>) -> Vec<ValueId> {
        let is_inside = |&id: &ValueId| match body.is_own(id) {
            true => self.holds(body.range(id)),
            false => self
                .ranges
                .iter()
                .any(|range| range.touches(body.flow.value(id).statement)),
        };
        body.flow.ids().filter(is_inside).collect()
    }
}

/// The smallest computation that holds all these edits.
fn changed_expression(body: &FunctionModel<'_>, edits: &[Edit]) -> Option<TextRange> {
    let covered = edits
        .iter()
        .map(|edit| edit.range)
        .reduce(TextRange::cover)?;
    let computes = |id: ValueId| {
        !matches!(body.op(id), Op::Attribute(..)) && !body.op(id).operands().is_empty()
    };
    let ranges = body.flow.ids().filter(|&id| computes(id)).filter_map(|id| {
        match body.flow.value(id).form {
            Form::Expression => Some(body.range(id)),
            Form::Inlined(_) | Form::Foreign => body.flow.expression_of(id),
            Form::Statement(_) | Form::Implied => None,
        }
    });
    let with_parentheses = |range| {
        body.module
            .parentheses_around(range)
            .filter(|&outer| outer == covered)
            .unwrap_or(range)
    };
    // What is added after an expression, such as another argument, is no part of it.
    let is_outside = |range: TextRange| {
        edits
            .iter()
            .any(|edit| edit.range == TextRange::empty(range.end))
    };
    let is_statement = body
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

fn edited(body: &FunctionModel<'_>, range: TextRange, edits: &[Edit]) -> String {
    // A line that is added between two groups is a group of its own.
    let is_inside = |edit: &&Edit| {
        range.contains(edit.range)
            && (edit.range == range || edit.range.length() > 0 || !is_on_whole_lines(body, edit))
    };
    let shifted = edits.iter().filter(is_inside).map(|edit| Edit {
        range: TextRange::new(edit.range.start - range.start, edit.range.end - range.start),
        text: edit.text.clone(),
    });
    apply_edits(body.text(range), &shifted.sorted().collect_vec())
}

fn is_on_whole_lines(body: &FunctionModel<'_>, edit: &Edit) -> bool {
    [edit.range.start, edit.range.end]
        .iter()
        .all(|&at| body.module.lines().line_start(at) == at)
        && (edit.text.is_empty() || edit.text.ends_with('\n'))
}

fn has_code(text: &str) -> bool {
    text.lines()
        .map(str::trim)
        .any(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The outermost ones.
fn statements_in<'a>(body: &FunctionModel<'a>, range: TextRange) -> Vec<&'a Stmt> {
    let inside = body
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

/// What a statement assigns, or changes in place.
fn targets<'a>(body: &FunctionModel<'a>, statement: &Stmt) -> Vec<&'a str> {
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
        .map(|range| body.text(range))
        .filter(|name| *name != "_")
        .collect()
}

pub(super) fn assigns(code: &str, name: &str) -> bool {
    let left_sides = code
        .lines()
        .filter_map(|line| Some(line.split_once(" = ")?.0));
    left_sides
        .flat_map(references)
        .any(|reference| reference.path == [name])
}
