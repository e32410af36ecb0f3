//! Small edits, which leave a call or a statement in its place.
//!
//! Where a function takes `at`, the values of the new code are named as they are where `at` is
//! computed.

use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{Edit, TextRange};

use super::change::{Change, Refusal};
use super::code::{Argument, Code};
use super::layout::{LineWidth, comments_in, remove_statements};
use super::printer::{Slot, print_arguments, print_around};
use super::writer::{Writer, unnamed_input};
use crate::function::FunctionModel;

/// Puts `code` in the place of the expression at `range`.
pub(crate) fn overwrite(
    model: &FunctionModel<'_>,
    at: ValueId,
    range: TextRange,
    code: impl Into<Code>,
) -> Result<Change, Refusal> {
    let mut writer = Writer::new(model, at, range.start);
    let text = writer.print(&code.into(), Slot::ATOM)?;
    finish(model, writer, [Edit { range, text }])
}

/// Puts `code` in the place of `outer`, but keeps the source of `inner` where `code` has its
/// [`Code::Kept`]. Other edits may then change `inner`.
pub(crate) fn surround(
    model: &FunctionModel<'_>,
    at: ValueId,
    outer: TextRange,
    inner: TextRange,
    code: &Code,
) -> Result<Change, Refusal> {
    let mut writer = Writer::new(model, at, outer.start);
    let [before, after] = print_around(code, &mut writer).ok_or_else(unnamed_input)?;
    let edits = [
        Edit {
            range: TextRange::new(outer.start, inner.start),
            text: before,
        },
        Edit {
            range: TextRange::new(inner.end, outer.end),
            text: after,
        },
    ];
    finish(model, writer, edits)
}

/// Puts `text`, which names no value and no module, in the place of `range`.
pub(crate) fn overwrite_text(
    model: &FunctionModel<'_>,
    range: TextRange,
    text: &str,
) -> Result<Change, Refusal> {
    let edit = checked(
        model,
        Edit {
            range,
            text: text.to_owned(),
        },
    )?;
    Ok(Change::of_edit(edit))
}

pub(crate) fn delete(model: &FunctionModel<'_>, range: TextRange) -> Result<Change, Refusal> {
    overwrite_text(model, range, "")
}

pub(crate) fn insert(offset: usize, text: &str) -> Change {
    Change::of_edit(Edit {
        range: TextRange::empty(offset),
        text: text.to_owned(),
    })
}

/// Joins changes into one, or gives the first refusal among them.
pub(crate) fn together(
    changes: impl IntoIterator<Item = Result<Change, Refusal>>,
) -> Result<Change, Refusal> {
    let mut all = Change::default();
    for change in changes {
        let change = change?;
        all.edits.extend(change.edits);
        all.imports.extend(change.imports);
    }
    Ok(all)
}

/// Adds arguments at the end of a `call`.
pub(crate) fn add_arguments(
    model: &FunctionModel<'_>,
    call: ValueId,
    at: ValueId,
    arguments: Vec<Argument>,
) -> Result<Change, Refusal> {
    let call = model.range(call);
    let written = model.module.arguments(call);
    if written
        .iter()
        .any(|&argument| model.text(argument).starts_with("**"))
    {
        return Err("the call's `**` may hold that argument already".to_owned());
    }
    let (offset, separator) = match written.last() {
        Some(last) if last.end < call.end => (last.end, ", "),
        Some(_) => return Err("the call's only argument is a generator".to_owned()),
        None => (call.end - 1, ""),
    };
    let mut writer = Writer::new(model, at, offset);
    let added = print_arguments(&arguments, &mut writer).ok_or_else(unnamed_input)?;
    let edit = Edit {
        range: TextRange::empty(offset),
        text: format!("{separator}{added}"),
    };
    finish(model, writer, [edit])
}

/// Removes every argument of the `call` that has one of these keywords.
pub(crate) fn remove_keywords(
    model: &FunctionModel<'_>,
    call: ValueId,
    keywords: &[&str],
) -> Result<Change, Refusal> {
    let call = model.range(call);
    let arguments = model.module.arguments(call);
    let mut removals = Vec::new();
    for (position, &argument) in arguments.iter().enumerate() {
        let keyword = model
            .text(argument)
            .split_once('=')
            .map(|(name, _)| name.trim());
        if !keyword.is_some_and(|keyword| keywords.contains(&keyword)) {
            continue;
        }
        // An argument takes the comma before it along. The first takes the one after it.
        let range = if position > 0 {
            TextRange::new(arguments[position - 1].end, argument.end)
        } else {
            let end = arguments.get(1).map_or(call.end - 1, |next| next.start);
            TextRange::new(argument.start, end)
        };
        removals.push(delete(model, range));
    }
    together(removals)
}

/// Removes a statement. One that is alone in its block becomes `pass`.
pub(crate) fn remove_statement(
    model: &FunctionModel<'_>,
    statement: &Stmt,
) -> Result<Change, Refusal> {
    let range = statement.range;
    let inner_blocks = model
        .statements_around(range)
        .into_iter()
        .flat_map(Stmt::blocks);
    let block = inner_blocks
        .chain([&model.function().body[..]])
        .find(|block| {
            block
                .binary_search_by_key(&range, |sibling| sibling.range)
                .is_ok()
        });
    let is_other =
        |sibling: &&Stmt| sibling.range != range && !matches!(sibling.kind, StmtKind::Define(_));
    let Some(sibling) = block.unwrap_or_default().iter().find(is_other) else {
        return Ok(Change::of_edit(Edit {
            range,
            text: "pass".to_owned(),
        }));
    };
    Ok(Change {
        edits: remove_statements(model.module, &[range])?,
        imports: Vec::new(),
        removed: vec![range],
        // The block would be empty if another fix removed the sibling too.
        relies_on: vec![sibling.range],
    })
}

/// Makes a change of `edits`, whose text `writer` has printed.
fn finish(
    model: &FunctionModel<'_>,
    writer: Writer<'_>,
    edits: impl IntoIterator<Item = Edit>,
) -> Result<Change, Refusal> {
    if let Some(name) = writer.speller.shadowed_name(&[]) {
        return Err(format!("`{name}` is assigned again in between"));
    }
    let edits = edits.into_iter().map(|edit| checked(model, edit));
    Ok(Change::new(
        edits.collect::<Result<_, _>>()?,
        writer.importer.finish()?,
    ))
}

/// Refuses an edit that would lose a comment, and wraps one that would make its line too long.
fn checked(model: &FunctionModel<'_>, edit: Edit) -> Result<Edit, Refusal> {
    if !comments_in(model.module, edit.range).is_empty() {
        return Err("it would lose a comment".to_owned());
    }
    if edit.range.length() == 0 || edit.text.is_empty() {
        return Ok(edit);
    }
    Ok(LineWidth::of(model.module).fitted(edit.range, &edit.text))
}
