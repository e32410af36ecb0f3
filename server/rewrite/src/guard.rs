//! Puts new code under a test, and keeps the old code on the other branch.

use hotfuse_semantic::flow::{EffectKind, Form, Op, ValueId};
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::ast::StmtKind;
use hotfuse_syntax::{Edit, FunctionKind, Meaning, Module, Precedence, TextRange};
use itertools::Itertools;

use crate::change::{Change, edited, joined};
use crate::code::Code;
use crate::detour::Detour;
use crate::layout::{LineWidth, indent_step, indentation, whole_lines, with_parentheses};
use crate::liveness::Dead;
use crate::printer::Slot;
use crate::replacement::{OldCode, Replacement};
use crate::spelling::Hoisted;

/// What fixed code tests before it takes the new branch.
pub struct Guard<'a> {
    /// The tests that must all be true. They are evaluated in this order.
    pub clauses: &'a [Code],
    /// The values that the chain reads only if they are not `None`. The clauses may test these too.
    pub optional: &'a [ValueId],
    /// Whether the fixed file must still run where torch_npu is not installed.
    pub is_portable: bool,
}

impl Replacement {
    /// Makes the change that puts the new code under `guard`. Returns `None` if the guard could
    /// raise or change results where the old code did not.
    pub fn guarded(&self, facts: &FunctionFacts<'_>, guard: &Guard<'_>) -> Option<Change> {
        let tested = guard
            .clauses
            .iter()
            .flat_map(Code::values)
            .sorted()
            .dedup()
            .collect_vec();
        let is_optional = |id| {
            guard
                .optional
                .iter()
                .any(|&other| facts.flow.same(id, other))
        };
        let can_be_tested =
            |&id: &ValueId| is_always_computed(facts, id, self.old.root) || is_optional(id);
        let needs_hidden_builtin = guard
            .clauses
            .iter()
            .any(|clause| uses_hidden_builtin(facts, clause));
        if needs_hidden_builtin || !tested.iter().all(can_be_tested) {
            return None;
        }

        let mut writer = self.writer(facts);
        writer.importer.avoids_torch_npu = guard.is_portable;
        for &id in tested.iter().filter(|&&id| !is_cheap(facts, id)) {
            writer.speller.hoist(id)?;
        }
        let code = writer
            .print(&self.code, Slot::TighterThan(Precedence::Conditional))
            .ok()?;
        // The clauses repeat inputs of the new code. Those inputs are all cheap or hoisted into
        // variables, so the repeats do not count as moved source.
        let n_moved = writer.speller.moved.len();
        let n_needed = writer.speller.needed.len();
        let mut clauses = Vec::new();
        for clause in guard.clauses {
            let clause = writer.print(clause, Slot::Operand(Precedence::And)).ok()?;
            if !clauses.contains(&clause) {
                clauses.push(clause);
            }
        }
        writer.speller.moved.truncate(n_moved);

        let dead = self.old.dead_statements(facts, &writer.speller).ok()?;
        let relies_on = writer.speller.needed_statements();
        let detour = Detour::of(facts, self, &dead, &writer.speller).ok()?;
        let branches = Branches {
            facts,
            replacement: self,
            hoisted: writer.speller.hoisted,
            clauses,
            code,
            dead,
        };
        let edits = match detour {
            Some(detour) => {
                let path = detour.tests(&mut writer.importer).ok()?.clauses;
                let tested = &writer.speller.needed[n_needed..];
                vec![branches.on_path(&detour, &path, tested)?]
            }
            None => branches.edits()?,
        };
        Some(Change {
            edits,
            imports: writer.importer.finish().ok()?,
            removed: branches.dead.statements,
            relies_on,
            ..Change::default()
        })
    }
}

/// The printed parts of a guarded fix, which can be laid out as an expression or as a statement.
struct Branches<'a> {
    facts: &'a FunctionFacts<'a>,
    replacement: &'a Replacement,
    /// Assignments that go before the test, because both the test and the branches read them.
    hoisted: Vec<Hoisted>,
    clauses: Vec<String>,
    code: String,
    /// The statements that move into the old branch.
    dead: Dead,
}

impl Branches<'_> {
    /// Prefers an expression that fits its line, then a statement, then a long expression.
    fn edits(&self) -> Option<Vec<Edit>> {
        let width = LineWidth::of(self.facts.module);
        match self.as_expression() {
            Some(edit) if width.fits(edit.range, &edit.text) => Some(vec![edit]),
            Some(edit) => Some(self.as_statement(&width).unwrap_or_else(|| vec![edit])),
            None => self.as_statement(&width),
        }
    }

    /// Writes a fix for one path, which the clauses `path` recognise. The guard joins those
    /// clauses if the bindings that it reads, which are `tested`, are there so early. Otherwise
    /// it gets an `if` of its own.
    fn on_path(&self, detour: &Detour<'_>, path: &[String], tested: &[usize]) -> Option<Edit> {
        if !self.has_room_for_statement() {
            return None;
        }
        let code = self.replacement.assigned(&self.code);
        if self.hoisted.is_empty() && detour.can_test_first(tested) {
            let clauses = path.iter().chain(&self.clauses).unique().cloned();
            let root = detour.root_with(self.old().range, &code, 1);
            return Some(detour.edit(&clauses.collect_vec(), &root));
        }
        if path.is_empty() || !self.can_hoist() || !self.can_move_dead_down() {
            return None;
        }
        let mut text = String::new();
        for hoisted in &self.hoisted {
            text += &format!("{} = {}\n", hoisted.name, hoisted.text);
        }
        text += &format!("{}\n", detour.inner_header(&self.clauses));
        text += &detour.nested(&detour.root_with(self.old().range, &code, 2));
        text += "else:\n";
        for statement in detour.dead().chain([self.statement()]) {
            let old = self.with_hoisted_names(statement);
            text += &detour.nested(&detour.dedented(statement, &old));
        }
        Some(detour.edit(path, &text))
    }

    fn old(&self) -> &OldCode {
        &self.replacement.old
    }

    /// The statement that computes the chain's result.
    fn statement(&self) -> TextRange {
        self.facts.flow.value(self.old().root).statement
    }

    /// Writes the fix as the expression `new if test else old`.
    fn as_expression(&self) -> Option<Edit> {
        let range = self.old().range;
        let is_statement = self.replacement.target.is_some() || range == self.statement();
        if is_statement || !self.hoisted.is_empty() || !self.dead.statements.is_empty() {
            return None;
        }
        let test = self.clauses.join(" and ");
        let mut text = format!("{} if {test} else {}", self.code, self.facts.text(range));
        if !is_delimited(self.facts, range) {
            text = format!("({text})");
        }
        Some(Edit { range, text })
    }

    /// An `if` whose `else` holds the dead statements, and then the statement of the result.
    fn as_statement(&self, width: &LineWidth<'_>) -> Option<Vec<Edit>> {
        if !self.has_room_for_statement() || !self.can_hoist() || !self.can_move_dead_down() {
            return None;
        }
        let module = self.facts.module;
        let newline = module.newline();
        let statement = self.statement();
        let indentation = indentation(module, statement.start);
        let old_lines = self.old_lines()?;
        let own_lines = *old_lines.last()?;

        let call = width.indented().fitted(
            with_parentheses(module, self.old().range),
            &self.replacement.assigned(&self.code),
        );
        let new_branch = edited(
            module,
            TextRange::new(module.lines().line_start(statement.start), statement.end),
            vec![call],
        );
        let old_branch: String = old_lines
            .iter()
            .map(|&lines| self.with_hoisted_names(lines))
            .collect();

        let mut text = String::new();
        for hoisted in &self.hoisted {
            text += &format!("{indentation}{} = {}{newline}", hoisted.name, hoisted.text);
        }
        text += &width.if_header(&self.clauses, indentation);
        text += &indented(&new_branch, indentation, newline);
        text += &format!("{indentation}else:{newline}");
        text += &indented(&old_branch, indentation, newline);
        // The file's last line may lack its line end.
        if !module.text()[own_lines].ends_with('\n') {
            text.truncate(text.len() - newline.len());
        }

        let mut edits = old_lines
            .into_iter()
            .map(|range| Edit {
                range,
                text: String::new(),
            })
            .collect_vec();
        edits.last_mut()?.text = text;
        Some(joined(edits))
    }

    /// Whether the result is always computed by a simple statement, which an `if` can enclose.
    fn has_room_for_statement(&self) -> bool {
        let facts = self.facts;
        let OldCode { root, range, .. } = *self.old();
        let statement = self.statement();
        let innermost = facts.statements_around(range).pop();
        let is_simple = statement == range
            || innermost.is_some_and(|inner| inner.range == statement && inner.blocks().is_empty());
        let has_statements = matches!(
            facts.function().kind,
            FunctionKind::Def | FunctionKind::Module
        );
        is_simple && has_statements && !facts.flow.value(root).is_conditional
    }

    /// The lines of each statement of the old branch, in order. Comments between two of these
    /// statements go with the later one.
    fn old_lines(&self) -> Option<Vec<TextRange>> {
        let module = self.facts.module;
        let dead = self.dead.statements.iter().copied().sorted();
        let mut all: Vec<TextRange> = Vec::new();
        for statement in dead.chain([self.statement()]) {
            let mut lines = whole_lines(module, statement).ok()?;
            // Indenting would change a string that spans lines.
            if has_line_start_in_string(module, lines) {
                return None;
            }
            if let Some(previous) = all.last()
                && has_no_code(&module.text()[previous.end..lines.start])
            {
                lines.start = previous.end;
            }
            all.push(lines);
        }
        Some(all)
    }

    /// The text of `lines`, with each hoisted expression replaced by its variable.
    fn with_hoisted_names(&self, lines: TextRange) -> String {
        let inside = self
            .hoisted
            .iter()
            .filter(|hoisted| lines.contains(hoisted.range));
        edited(
            self.facts.module,
            lines,
            inside.map(Hoisted::edit).collect(),
        )
    }

    /// Whether the hoisted expressions can run first. They can only if no other call of the old
    /// branch comes before them.
    fn can_hoist(&self) -> bool {
        let Some(last_end) = self.hoisted.iter().map(|hoisted| hoisted.range.end).max() else {
            return true;
        };
        let old_statements = [&self.dead.statements[..], &[self.statement()]].concat();
        let is_old = |range| old_statements.iter().any(|old| old.contains(range));
        let is_hoisted = |range| {
            self.hoisted
                .iter()
                .any(|hoisted| hoisted.range.contains(range))
        };
        let old_effects = old_statements
            .iter()
            .flat_map(|&old| self.facts.flow.effects_within(old));
        let mut overtaken = old_effects.filter(|effect| effect.range.end <= last_end);
        self.hoisted.iter().all(|hoisted| is_old(hoisted.range))
            && overtaken.all(|effect| {
                is_hoisted(effect.range) || matches!(effect.kind, EffectKind::Mutation { .. })
            })
    }

    /// Whether the dead statements can be moved below the live statements between them. They can
    /// only if no live statement assigns a name that they use.
    fn can_move_dead_down(&self) -> bool {
        self.dead
            .statements
            .iter()
            .all(|&statement| self.can_move_down(statement))
    }

    fn can_move_down(&self, moved: TextRange) -> bool {
        let flow = self.facts.flow;
        let used = self.facts.module.names(moved).collect_vec();
        let own = self.dead.bindings.iter().filter(|&&index| {
            flow.bindings[index]
                .statement
                .is_some_and(|own| moved.contains(own))
        });
        let first_later = own.max().map_or(0, |index| index + 1);
        let later = (first_later..).zip(&flow.bindings[first_later..]);
        for (index, binding) in later.take_while(|(_, binding)| binding.before <= self.old().root) {
            let is_replaced = self
                .old()
                .range
                .contains(flow.value(binding.value).statement);
            let stays = !is_replaced && !self.dead.bindings.contains(&index);
            if stays && used.contains(&binding.name.as_str()) {
                return false;
            }
        }
        true
    }
}

/// Whether the old code has computed `id` whenever it computes `root`. If so, a test that reads
/// `id` at the root cannot raise where the old code did not.
fn is_always_computed(facts: &FunctionFacts<'_>, id: ValueId, root: ValueId) -> bool {
    let value = facts.flow.value(id);
    facts.flow.blocks_around(root).contains(&value.block)
        && (!value.is_conditional || facts.flow.value(root).is_conditional)
}

/// Whether `code` needs a built-in name, such as `float`, that the user's code has bound to
/// something else.
fn uses_hidden_builtin(facts: &FunctionFacts<'_>, code: &Code) -> bool {
    let mut is_hidden = false;
    code.visit(&mut |part| {
        if let Code::Builtin(name) = part {
            is_hidden |= facts.module.meaning(facts.flow.function, name) != Meaning::Builtin;
        }
    });
    is_hidden
}

/// Whether naming `id` once more costs nothing and calls nothing.
fn is_cheap(facts: &FunctionFacts<'_>, id: ValueId) -> bool {
    let flow = facts.flow;

    let is_written_anew =
        !matches!(flow.value(id).form, Form::Expression) && flow.expression_of(id).is_none();
    if flow.is_named(id) || is_written_anew {
        return true;
    }
    match facts.op(id) {
        Op::Attribute(owner, _) => is_cheap(facts, *owner),
        Op::Int(_) | Op::Float(_) | Op::Outer(_) | Op::Imported(_) => true,
        op => {
            let is_costly = |&operand: &ValueId| {
                facts.kinds.of(operand).is_tensor() && !is_cheap(facts, operand)
            };
            facts.kinds.of(id).is_number() && !op.operands().iter().any(is_costly)
        }
    }
}

/// Whether a conditional can stand at `range` without new parentheses.
fn is_delimited(facts: &FunctionFacts<'_>, range: TextRange) -> bool {
    let is_whole_value = match facts
        .statements_around(range)
        .pop()
        .map(|inner| &inner.kind)
    {
        Some(
            StmtKind::Return(Some(value))
            | StmtKind::Assign { value, .. }
            | StmtKind::Update { value, .. },
        ) => value.range == range,
        _ => false,
    };
    is_whole_value && facts.function().kind == FunctionKind::Def
        || facts.module.parentheses_around(range).is_some()
}

/// `code`, one level deeper than `indentation`, with every line ended.
fn indented(code: &str, indentation: &str, newline: &str) -> String {
    let mut text = String::new();
    for line in code.lines() {
        if !line.trim().is_empty() {
            text += indent_step(indentation);
        }
        text.extend([line, newline]);
    }
    text
}

fn has_no_code(lines: &str) -> bool {
    lines
        .lines()
        .map(str::trim)
        .all(|line| line.is_empty() || line.starts_with('#'))
}

pub(crate) fn has_line_start_in_string(module: &Module, lines: TextRange) -> bool {
    let breaks = module.text()[lines].match_indices('\n');
    let mut starts = breaks.map(|(offset, _)| lines.start + offset + 1);
    starts.any(|start| start < lines.end && module.is_in_string(start))
}
