//! Puts new code under a test, and keeps the old code on the other branch.

use hotfuse_semantic::flow::{EffectKind, Form, Op, ValueId};
use hotfuse_syntax::ast::StmtKind;
use hotfuse_syntax::{Edit, FunctionKind, Meaning, TextRange, apply_edits};
use itertools::Itertools;

use super::importer::Importer;
use super::layout::{Layout, deeper};
use super::liveness::Dead;
use super::spelling::{Hoisted, Speller};
use super::{Change, Replacement, blocks, template};
use crate::function::FunctionModel;

/// The parts of a guarded fix, as source.
struct Parts {
    /// Assignments that go before the test, since both it and the two branches read their values.
    hoisted: Vec<Hoisted>,
    clauses: Vec<String>,
    code: String,
    dead: Dead,
}

impl Replacement {
    /// `clauses` are templates. They may test `optional` values, which the chain reads only under a condition.
    pub(crate) fn guarded(
        &self,
        body: &FunctionModel<'_>,
        clauses: &[String],
        optional: &[ValueId],
        is_portable: bool,
    ) -> Option<Change> {
        let tested = clauses
            .iter()
            .flat_map(|clause| template::values(body, clause))
            .sorted()
            .dedup()
            .collect_vec();
        let is_optional = |id: ValueId| optional.iter().any(|&other| body.flow.same(id, other));
        if !tested
            .iter()
            .all(|&id| self.is_always_computed(body, id) || is_optional(id))
        {
            return None;
        }
        let is_hidden =
            |name: &&str| body.module.meaning(body.flow.function, name) != Meaning::Builtin;
        let mut hidden = ["float", "hasattr", "int", "isinstance"]
            .into_iter()
            .filter(is_hidden);
        if hidden.any(|name| {
            clauses
                .iter()
                .any(|clause| clause.split(['(', ')', ',', ' ']).contains(&name))
        }) {
            return None;
        }
        let mut speller = Speller::new(body, self.root);
        let mut importer = Importer::new(body, self.range.start);
        for &id in tested.iter().filter(|&&id| !is_cheap(body, id)) {
            speller.hoist(id)?;
        }
        // torch_npu registers its operators with torch, so a file that must run without it need not import it.
        let code = match self.code.strip_prefix("torch_npu.") {
            Some(call) if is_portable => format!("torch.ops.npu.{call}"),
            _ => self.code.clone(),
        };
        let code = template::expand(&code, false, &mut speller, &mut importer).ok()?;
        // The test repeats what the code names. That is harmless, since all of it is cheap or hoisted.
        let n_moved = speller.moved.len();
        let clauses = clauses
            .iter()
            .map(|clause| template::expand(clause, false, &mut speller, &mut importer).ok());
        let clauses = clauses
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .unique()
            .collect();
        speller.moved.truncate(n_moved);
        let dead = self.dead_statements(body, &speller).ok()?;
        let relies_on = speller.needed_statements();
        let parts = Parts {
            hoisted: speller.hoisted,
            clauses,
            code,
            dead,
        };

        let in_line = self.as_expression(body, &parts);
        let edits = match in_line {
            Some(edit) if Layout::new(body.module, false).fits(edit.range, &edit.text) => {
                vec![edit]
            }
            _ => self
                .as_statement(body, &parts)
                .or(in_line.map(|edit| vec![edit]))?,
        };
        Some(Change {
            edits,
            imports: importer.finish().ok()?,
            removed: parts.dead.statements,
            relies_on,
        })
    }

    /// Whether evaluating `id` where the root is computed cannot raise where the old code did not.
    fn is_always_computed(&self, body: &FunctionModel<'_>, id: ValueId) -> bool {
        let value = body.flow.value(id);
        body.flow.blocks_around(self.root).contains(&value.block)
            && (!value.is_conditional || body.flow.value(self.root).is_conditional)
    }

    /// `new if test else old`.
    fn as_expression(&self, body: &FunctionModel<'_>, parts: &Parts) -> Option<Edit> {
        let is_statement =
            !self.prefix.is_empty() || self.range == body.flow.value(self.root).statement;
        if is_statement || !parts.hoisted.is_empty() || !parts.dead.statements.is_empty() {
            return None;
        }
        let text = format!(
            "{} if {} else {}",
            parts.code,
            parts.clauses.join(" and "),
            body.text(self.range)
        );
        let is_whole_value = body
            .statements_around(self.range)
            .last()
            .is_some_and(|statement| match &statement.kind {
                StmtKind::Return(Some(value))
                | StmtKind::Assign { value, .. }
                | StmtKind::Update { value, .. } => value.range == self.range,
                _ => false,
            });
        let is_bare = is_whole_value && body.function().kind == FunctionKind::Def
            || body.module.parentheses_around(self.range).is_some();
        Some(Edit {
            range: self.range,
            text: if is_bare { text } else { format!("({text})") },
        })
    }

    /// An `if` whose `else` holds the root's statement and, before it, those that only the old code needs.
    fn as_statement(&self, body: &FunctionModel<'_>, parts: &Parts) -> Option<Vec<Edit>> {
        let module = body.module;
        let root = body.flow.value(self.root);
        let statement = root.statement;
        let is_simple = statement == self.range
            || body
                .statements_around(self.range)
                .last()
                .is_some_and(|inner| inner.range == statement && inner.blocks().is_empty());
        let has_statements = matches!(
            body.function().kind,
            FunctionKind::Def | FunctionKind::Module
        );
        let is_in_turn = self.can_hoist(body, parts) && self.can_move_down(body, &parts.dead);
        if !is_simple || !has_statements || root.is_conditional || !is_in_turn {
            return None;
        }
        let old_statements = parts
            .dead
            .statements
            .iter()
            .copied()
            .sorted()
            .chain([statement]);
        let old_lines: Vec<_> = old_statements
            .map(|statement| blocks::whole_lines(module, statement).ok())
            .collect::<Option<_>>()?;
        let own_lines = *old_lines.last()?;
        // Indenting would change a string that spans lines.
        if old_lines
            .iter()
            .any(|&lines| has_line_start_in_string(body, lines))
        {
            return None;
        }
        let layout = Layout::new(module, true);
        let indentation = layout.indentation(statement.start);
        let newline = module.newline();

        let mut text = String::new();
        for hoisted in &parts.hoisted {
            text += &format!("{indentation}{} = {}{newline}", hoisted.name, hoisted.text);
        }
        text += &layout.condition(&parts.clauses, indentation);
        let call = layout.fitted(
            layout.with_parentheses(self.range),
            &format!("{}{}", self.prefix, parts.code),
        );
        text += &indented(
            body,
            &edited(
                body,
                TextRange::new(own_lines.start, statement.end),
                vec![call],
            ),
            indentation,
        );
        text += &format!("{indentation}else:{newline}");
        let mut edits = Vec::new();
        let mut old = String::new();
        for (position, &lines) in old_lines.iter().enumerate() {
            // A comment between two of the old statements goes with them.
            let above = position
                .checked_sub(1)
                .map(|before| TextRange::new(old_lines[before].end, lines.start));
            let lines = above
                .filter(|&gap| has_no_code(body.text(gap)))
                .map_or(lines, |gap| gap.cover(lines));
            let names = parts
                .hoisted
                .iter()
                .filter(|hoisted| lines.contains(hoisted.range));
            old += &edited(
                body,
                lines,
                names
                    .map(|hoisted| Edit {
                        range: hoisted.range,
                        text: hoisted.name.clone(),
                    })
                    .collect(),
            );
            edits.push(Edit {
                range: lines,
                text: String::new(),
            });
        }
        text += &indented(body, &old, indentation);
        if !body.text(own_lines).ends_with('\n') {
            text.truncate(text.len() - newline.len());
        }
        edits.last_mut()?.text = text;
        Some(super::change::joined(edits))
    }

    /// Whether the hoisted expressions can run first: nothing else with an effect comes before them.
    fn can_hoist(&self, body: &FunctionModel<'_>, parts: &Parts) -> bool {
        let Some(last) = parts.hoisted.iter().map(|hoisted| hoisted.range.end).max() else {
            return true;
        };
        let statement = body.flow.value(self.root).statement;
        let is_old = |range: TextRange| {
            statement.contains(range)
                || parts
                    .dead
                    .statements
                    .iter()
                    .any(|dead| dead.contains(range))
        };
        let is_hoisted = |range: TextRange| {
            parts
                .hoisted
                .iter()
                .any(|hoisted| hoisted.range.contains(range))
        };
        let mut effects = body
            .flow
            .effects
            .iter()
            .filter(|effect| is_old(effect.range) && effect.range.end <= last);
        parts.hoisted.iter().all(|hoisted| is_old(hoisted.range))
            && effects.all(|effect| {
                is_hoisted(effect.range) || matches!(effect.kind, EffectKind::Mutation { .. })
            })
    }

    /// Whether the dead statements can run after the live ones among them: none of those assigns a name that they use.
    fn can_move_down(&self, body: &FunctionModel<'_>, dead: &Dead) -> bool {
        let flow = body.flow;
        dead.statements.iter().all(|&moved| {
            let used = body.module.names(moved).collect_vec();
            let last_own = flow
                .bindings
                .iter()
                .rposition(|binding| binding.statement.is_some_and(|own| moved.contains(own)));
            let later = flow
                .bindings
                .iter()
                .enumerate()
                .skip(last_own.map_or(0, |index| index + 1));
            let mut overtaken = later.filter(|(index, binding)| {
                binding.before <= self.root && !dead.bindings.contains(index)
            });
            overtaken.all(|(_, binding)| {
                !used.contains(&binding.name.as_str())
                    || self.range.contains(flow.value(binding.value).statement)
            })
        })
    }
}

/// Whether naming `id` once more costs nothing and calls nothing.
fn is_cheap(body: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_named = body.flow.bindings.iter().any(|binding| binding.value == id);
    let is_written_anew = !matches!(body.flow.value(id).form, Form::Expression)
        && body.flow.expression_of(id).is_none();
    is_named
        || is_written_anew
        || match body.op(id) {
            Op::Attribute(owner, _) => is_cheap(body, *owner),
            Op::Int(_) | Op::Float(_) | Op::Outer(_) | Op::Imported(_) => true,
            op => {
                body.kinds.of(id).is_number()
                    && op.operands().into_iter().all(|operand| {
                        is_cheap(body, operand) || !body.kinds.of(operand).is_tensor()
                    })
            }
        }
}

/// The text of `range` with these edits, which are in the file's offsets.
fn edited(body: &FunctionModel<'_>, range: TextRange, edits: Vec<Edit>) -> String {
    let shifted = edits.into_iter().map(|edit| Edit {
        range: TextRange::new(edit.range.start - range.start, edit.range.end - range.start),
        ..edit
    });
    apply_edits(body.text(range), &shifted.sorted().collect_vec())
}

/// `code`, one level deeper than `indentation`, with every line ended.
fn indented(body: &FunctionModel<'_>, code: &str, indentation: &str) -> String {
    let line = |line: &str| {
        let step = if line.trim().is_empty() {
            ""
        } else {
            deeper(indentation)
        };
        format!("{step}{line}{}", body.module.newline())
    };
    code.lines().map(line).collect()
}

fn has_no_code(lines: &str) -> bool {
    lines
        .lines()
        .map(str::trim)
        .all(|line| line.is_empty() || line.starts_with('#'))
}

fn has_line_start_in_string(body: &FunctionModel<'_>, lines: TextRange) -> bool {
    let mut starts = body
        .text(lines)
        .match_indices('\n')
        .map(|(at, _)| lines.start + at + 1);
    starts.any(|start| start < lines.end && body.module.is_in_string(start))
}
