//! Keeps the old code as the path for devices other than an NPU.

use hotfuse_python::flow::{Op, ValueId};
use hotfuse_python::{Edit, FunctionKind, TextRange, apply_edits};

use super::Change;
use super::layout::{Layout, deeper};
use crate::body::Body;

/// Both paths get all the statements from the chain's first to its last, so neither needs reordering.
pub(super) fn keep_old_path(body: &Body<'_>, root: ValueId, change: &Change) -> Option<Change> {
    let (module, statement) = (body.module, body.flow.value(root).statement);
    let span = change.removed.iter().copied().fold(statement, TextRange::cover);
    let lines = change.edits.iter().map(|edit| edit.range).fold(module.full_lines(span), TextRange::cover);
    let (old, indentation) = (body.text(lines), Layout::new(module, false).indentation(span.start));
    let after = body.text(TextRange::new(span.end, lines.end)).trim();
    // Indenting would change a string that spans lines.
    if lines.start + indentation.len() != span.start
        || !after.is_empty() && !after.starts_with('#')
        || old.contains("\"\"\"")
        || old.contains("'''")
        || old.contains("\\\n")
        || body.function().kind != FunctionKind::Def
    {
        return None;
    }
    let shift = |edit: Edit| Edit {
        range: TextRange::new(edit.range.start - lines.start, edit.range.end - lines.start),
        ..edit
    };
    let edits: Vec<_> = super::change::joined(change.edits.clone()).into_iter().map(shift).collect();
    let newline = module.newline();
    let indented = |code: &str| -> String {
        let indent = |line: &str| {
            if line.trim().is_empty() {
                newline.to_owned()
            } else {
                format!("{}{line}{newline}", deeper(indentation))
            }
        };
        code.lines().map(indent).collect()
    };
    let text = format!(
        "{indentation}if {}.device.type == \"npu\":{newline}{}{indentation}else:{newline}{}",
        witness(body, root, span)?,
        indented(&apply_edits(old, &edits)),
        indented(old),
    );
    Some(Change::new(vec![Edit { range: lines, text }], change.imports.clone()))
}

/// A variable that holds one of the chain's tensors before `span` begins.
fn witness<'a>(body: &Body<'a>, root: ValueId, span: TextRange) -> Option<&'a str> {
    let ancestry = body.ancestry(root);
    let reads = body.flow.reads.iter().filter(|read| span.contains(read.range));
    let is_tensor = |id: ValueId| {
        let is_layer_input = |&user: &ValueId| matches!(body.op(user), Op::Call { callee, .. } if body.layer_class(*callee).is_some());
        !body.kinds.may_be_none(id)
            && (body.kinds.of(id).is_tensor()
                || body.is_torch_tensor(id)
                || body.users(id).iter().any(is_layer_input))
    };
    let mut bindings = reads.map(|read| &body.flow.bindings[read.binding]);
    let found = bindings.find(|binding| {
        body.flow.value(binding.value).statement.start < span.start
            && binding.statement.is_none_or(|statement| statement.end <= span.start)
            && ancestry.contains(&binding.value)
            && is_tensor(binding.value)
    });
    found.map(|binding| binding.name.as_str())
}
