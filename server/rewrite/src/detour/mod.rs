//! Writes a fix that is right on only one path through its function.
//!
//! The statements from the chain's first to its last become the `else` of a new `if`, which tests
//! for the path. The first arm holds the same statements as that path runs them, with the fix.
//! Every other path therefore runs the code that it ran before.

mod header;

use hotfuse_semantic::flow::{ValueId, Visit};
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{Edit, FunctionKind, TextRange};
use itertools::Itertools;

pub use self::header::PathTests;
use crate::change::{Refusal, edited};
use crate::code::Code;
use crate::guard::has_line_start_in_string;
use crate::layout::{LineWidth, indent_step, indentation, whole_lines, with_parentheses};
use crate::liveness::Dead;
use crate::replacement::{OldCode, Replacement};
use crate::spelling::Speller;

/// How many statements that have no part in the chain a fix may write twice.
const MAX_REPEATED: usize = 8;

pub(crate) struct Detour<'a> {
    facts: &'a FunctionFacts<'a>,
    root: ValueId,
    /// What the rule wants tested, beside the path.
    required: &'a [Code],
    /// The lines that become the `else`.
    lines: TextRange,
    /// The state of the function at the start of `lines`, where the new `if` makes its tests.
    start: Visit,
    /// The statements that the path runs within `lines`, in order.
    steps: Vec<(TextRange, Role)>,
}

/// What becomes of a statement on the path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Other code needs it, so it is written twice.
    Kept,
    /// Only the old chain needs it.
    Dead,
    /// It deletes or checks a step of the old chain.
    Dropped,
    /// It computes the chain's result.
    Root,
}

impl<'a> Detour<'a> {
    /// Returns `None` if the flow takes nothing for granted, so that the fix suits every path.
    pub(crate) fn of(
        facts: &'a FunctionFacts<'a>,
        replacement: &'a Replacement,
        dead: &Dead,
        speller: &Speller<'_>,
    ) -> Result<Option<Self>, Refusal> {
        let route = &facts.flow.route;
        let old = &replacement.old;
        let suits_every_path = route.assumptions.is_empty() && replacement.required.is_empty();
        if suits_every_path && route.skipped.is_empty() {
            return Ok(None);
        }
        let statement = facts.flow.value(old.root).statement;
        let siblings = siblings(facts, statement).ok_or_else(no_room)?;
        let stale = stale_statements(facts, old, dead, speller);
        if suits_every_path && stale.is_empty() {
            return Ok(None);
        }

        let position_of = |inner: &TextRange| {
            let mut ranges = siblings.iter().map(|sibling| sibling.range);
            ranges.position(|range| range.start <= inner.start && inner.start < range.end)
        };
        let involved = dead.statements.iter().chain(&stale).chain([&statement]);
        let positions: Option<Vec<_>> = involved.map(position_of).collect();
        let extremes = positions.and_then(|all| all.into_iter().minmax().into_option());
        let (first, last) = extremes.ok_or_else(no_room)?;
        let span = &siblings[first..=last];

        let is_among =
            |all: &[TextRange], step: TextRange| all.iter().any(|other| other.start == step.start);
        let role = |step: TextRange| {
            if step.start == statement.start {
                Role::Root
            } else if is_among(&dead.statements, step) {
                Role::Dead
            } else if is_among(&stale, step) {
                Role::Dropped
            } else {
                Role::Kept
            }
        };
        let steps = flattened(facts, span).into_iter();
        let detour = Self {
            facts,
            root: old.root,
            required: &replacement.required,
            lines: whole_lines(facts.module, span[0].range.cover(siblings[last].range))?,
            start: route.visit(span[0].range).ok_or_else(no_room)?,
            steps: steps.map(|step| (step, role(step))).collect(),
        };
        let n_gone = detour.steps.len() - detour.with_role(Role::Kept).count();
        if n_gone != dead.statements.len() + stale.len() + 1
            || detour.with_role(Role::Kept).count() > MAX_REPEATED
            || has_line_start_in_string(facts.module, detour.lines)
        {
            return Err(no_room());
        }
        Ok(Some(detour))
    }

    /// Whether the fix needs an `if` that tests for its path.
    pub(crate) fn has_tests(&self) -> bool {
        !self.facts.flow.route.assumptions.is_empty() || !self.required.is_empty()
    }

    /// The `del` statements and the checks of sizes that go with the old chain.
    pub(crate) fn dropped(&self) -> impl Iterator<Item = TextRange> {
        self.with_role(Role::Dropped)
    }

    /// The statements that only the old chain needs, in order.
    pub(crate) fn dead(&self) -> impl Iterator<Item = TextRange> {
        self.with_role(Role::Dead)
    }

    /// Whether tests that read these `bindings`, and are valid at the chain's result, can be made
    /// in the new `if` too.
    pub(crate) fn can_test_first(&self, bindings: &[usize]) -> bool {
        let root = self.facts.flow.value(self.root).statement;
        bindings.iter().all(|&index| index < self.start.n_bindings)
            && !self.may_leave_before(root.start)
    }

    /// The statement of the chain's result, with `code` in the place of `old`. The statement will
    /// be indented by `depth` more levels.
    pub(crate) fn root_with(&self, old: TextRange, code: &str, depth: usize) -> String {
        let module = self.facts.module;
        let width = (0..depth).fold(LineWidth::of(module), |width, _| width.indented());
        let statement = self.facts.flow.value(self.root).statement;
        let edit = width.fitted(with_parentheses(module, old), code);
        self.dedented(statement, &edited(module, statement, vec![edit]))
    }

    /// `text`, which stands for `statement`, without the indentation of that statement.
    pub(crate) fn dedented(&self, statement: TextRange, text: &str) -> String {
        let indentation = indentation(self.facts.module, statement.start);
        text.lines()
            .map(|line| line.strip_prefix(indentation).unwrap_or(line))
            .join("\n")
    }

    /// `code`, one level deeper.
    pub(crate) fn nested(&self, code: &str) -> String {
        prefixed(code, indent_step(self.indentation()), "\n")
    }

    /// The head of an `if` that will stand in the first arm of the new `if`.
    pub(crate) fn inner_header(&self, clauses: &[String]) -> String {
        let indentation = format!("{}{}", self.indentation(), indent_step(self.indentation()));
        let header = LineWidth::of(self.facts.module).if_header(clauses, &indentation);
        let lines = header.lines();
        lines
            .map(|line| line.strip_prefix(&indentation).unwrap_or(line))
            .join("\n")
    }

    /// The new `if`, which tests `clauses`. `root` takes the place of the result's statement.
    pub(crate) fn edit(&self, clauses: &[String], root: &str) -> Edit {
        let module = self.facts.module;
        let newline = module.newline();
        let indentation = self.indentation();
        let step = indent_step(indentation);

        let mut text = LineWidth::of(module).if_header(clauses, indentation);
        for &(statement, role) in &self.steps {
            let code = match role {
                Role::Kept => self.dedented(statement, self.facts.text(statement)),
                Role::Root => root.to_owned(),
                Role::Dead | Role::Dropped => continue,
            };
            text += &prefixed(&code, &format!("{indentation}{step}"), newline);
        }
        text += &format!("{indentation}else:{newline}");
        let old = self.facts.text(self.lines);
        text += &prefixed(old, step, newline);
        // The file's last line may lack its line end.
        if !old.ends_with('\n') {
            text.truncate(text.len() - newline.len());
        }
        Edit {
            range: self.lines,
            text,
        }
    }

    fn with_role(&self, wanted: Role) -> impl Iterator<Item = TextRange> {
        let steps = self.steps.iter().filter(move |(_, role)| *role == wanted);
        steps.map(|(statement, _)| *statement)
    }

    fn indentation(&self) -> &str {
        indentation(self.facts.module, self.start.statement.start)
    }

    /// Whether the path may return, or leave a loop, between the new `if` and `offset`. Code after
    /// such an exit may rely on it, as `cache.size` relies on `if cache is None: return`.
    fn may_leave_before(&self, offset: usize) -> bool {
        let is_exit = |statement: &&Stmt| {
            matches!(
                statement.kind,
                StmtKind::Break | StmtKind::Continue | StmtKind::Return(_)
            )
        };
        let statements = self.facts.statements().into_iter();
        statements.filter(is_exit).any(|exit| {
            self.lines.start <= exit.range.start
                && exit.range.end <= offset
                && self.facts.flow.route.visit(exit.range).is_some()
        })
    }
}

fn no_room() -> Refusal {
    "the chain is too scattered over the branches around it".to_owned()
}

/// The block that holds `statement` once the `if` statements that the path decides are gone.
fn siblings<'a>(facts: &FunctionFacts<'a>, statement: TextRange) -> Option<&'a [Stmt]> {
    let function = facts.function();
    if !matches!(function.kind, FunctionKind::Def) {
        return None;
    }
    let mut around = facts.statements_around(statement);
    around.pop()?;
    let is_undecided = |outer: &&Stmt| facts.flow.route.arm_of(outer.range).is_none();
    let Some(parent) = around.into_iter().rfind(is_undecided) else {
        return Some(&function.body);
    };
    let holds_it = |block: &&[Stmt]| block.iter().any(|inner| inner.range.contains(statement));
    parent.blocks().into_iter().find(holds_it)
}

/// The statements that the path runs in `block`, with each decided `if` replaced by its arm.
fn flattened(facts: &FunctionFacts<'_>, block: &[Stmt]) -> Vec<TextRange> {
    let route = &facts.flow.route;
    let mut steps = Vec::new();
    for statement in block {
        match route.arm_of(statement.range) {
            Some(arm) => steps.extend(flattened(facts, statement.blocks()[arm])),
            None => steps.extend(route.visit(statement.range).map(|_| statement.range)),
        }
    }
    steps
}

/// The statements that the flow skipped, and that cannot run beside the new code: they name a
/// variable that is no longer assigned, or delete one that the new code reads.
fn stale_statements(
    facts: &FunctionFacts<'_>,
    old: &OldCode,
    dead: &Dead,
    speller: &Speller<'_>,
) -> Vec<TextRange> {
    let flow = facts.flow;
    let root = flow.value(old.root).statement;
    let name_of = |&index: &usize| flow.bindings[index].name.as_str();
    let unassigned = dead.bindings.iter().map(name_of).collect_vec();
    let needed = speller.needed.iter().map(name_of).collect_vec();
    let mut assigned_again = facts.module.names_bound_within(flow.function, root);
    assigned_again.extend(old.second_result.iter().map(name_of));
    let first = dead.statements.iter().map(|dead| dead.start).min();
    let first = first.unwrap_or(root.start);
    let is_in_loop = facts.loop_around(root).is_some();

    let is_stale = |&skipped: &TextRange| {
        let is_before = skipped.start < root.start;
        let deletes_inputs = is_before && facts.text(skipped).starts_with("del");
        let sees_chain = first < skipped.start || is_in_loop;
        facts.module.names(skipped).any(|name| {
            let is_lost =
                unassigned.contains(&name) && (is_before || !assigned_again.contains(name));
            sees_chain && is_lost || deletes_inputs && needed.contains(&name)
        })
    };
    let is_gone = |skipped: &TextRange| {
        let mut gone = dead.statements.iter().chain([&old.range]);
        gone.any(|gone| gone.contains(*skipped))
    };
    let skipped = flow.route.skipped.iter().copied();
    skipped
        .filter(|skipped| !is_gone(skipped))
        .filter(is_stale)
        .collect()
}

/// `code` with `prefix` before each line that is not blank, and with every line ended.
fn prefixed(code: &str, prefix: &str, newline: &str) -> String {
    let mut text = String::new();
    for line in code.lines() {
        if !line.trim().is_empty() {
            text += prefix;
        }
        text.extend([line, newline]);
    }
    text
}
