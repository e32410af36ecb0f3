//! Small edits, which leave a call or a statement in its place.
//!
//! Where a function takes `at`, the values of the new code are named as they are where `at` is
//! computed.

use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{Edit, TextRange};

use crate::change::{Change, Refusal};
use crate::code::{Argument, Code};
use crate::layout::{LineWidth, comments_in, remove_statements};
use crate::printer::{Slot, print_arguments, print_around};
use crate::writer::{Writer, unnamed_input};

/// Puts `code` in the place of the expression at `range`.
pub fn overwrite(
    facts: &FunctionFacts<'_>,
    at: ValueId,
    range: TextRange,
    code: impl Into<Code>,
) -> Result<Change, Refusal> {
    let mut writer = Writer::new(facts, at, range.start);
    let text = writer.print(&code.into(), Slot::ATOM)?;
    finish(facts, writer, [Edit { range, text }])
}

/// Puts `code` in the place of `outer`, but keeps the source of `inner` where `code` has its
/// [`Code::Kept`]. Other edits may then change `inner`.
pub fn surround(
    facts: &FunctionFacts<'_>,
    at: ValueId,
    outer: TextRange,
    inner: TextRange,
    code: &Code,
) -> Result<Change, Refusal> {
    let mut writer = Writer::new(facts, at, outer.start);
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
    finish(facts, writer, edits)
}

/// Puts `text`, which names no value and no module, in the place of `range`.
pub fn overwrite_text(
    facts: &FunctionFacts<'_>,
    range: TextRange,
    text: &str,
) -> Result<Change, Refusal> {
    let edit = checked(
        facts,
        Edit {
            range,
            text: text.to_owned(),
        },
    )?;
    Ok(Change::of_edit(edit))
}

pub fn delete(facts: &FunctionFacts<'_>, range: TextRange) -> Result<Change, Refusal> {
    overwrite_text(facts, range, "")
}

pub fn insert(offset: usize, text: &str) -> Change {
    Change::of_edit(Edit {
        range: TextRange::empty(offset),
        text: text.to_owned(),
    })
}

/// Joins changes into one, or gives the first refusal among them.
pub fn together(
    changes: impl IntoIterator<Item = Result<Change, Refusal>>,
) -> Result<Change, Refusal> {
    let mut all = Change::default();
    for change in changes {
        let change = change?;
        all.edits.extend(change.edits);
        all.imports.extend(change.imports);
        all.definitions.extend(change.definitions);
    }
    Ok(all)
}

/// Adds arguments at the end of a `call`.
pub fn add_arguments(
    facts: &FunctionFacts<'_>,
    call: ValueId,
    at: ValueId,
    arguments: Vec<Argument>,
) -> Result<Change, Refusal> {
    let call = facts.range(call);
    let written = facts.module.arguments(call);
    if written
        .iter()
        .any(|&argument| facts.text(argument).starts_with("**"))
    {
        return Err("the call's `**` may hold that argument already".to_owned());
    }
    let (offset, separator) = match written.last() {
        Some(last) if last.end < call.end => (last.end, ", "),
        Some(_) => return Err("the call's only argument is a generator".to_owned()),
        None => (call.end - 1, ""),
    };
    let mut writer = Writer::new(facts, at, offset);
    let added = print_arguments(&arguments, &mut writer).ok_or_else(unnamed_input)?;
    let edit = Edit {
        range: TextRange::empty(offset),
        text: format!("{separator}{added}"),
    };
    finish(facts, writer, [edit])
}

/// Removes every argument of the `call` that has one of these keywords.
pub fn remove_keywords(
    facts: &FunctionFacts<'_>,
    call: ValueId,
    keywords: &[&str],
) -> Result<Change, Refusal> {
    let call = facts.range(call);
    let arguments = facts.module.arguments(call);
    let mut removals = Vec::new();
    for (position, &argument) in arguments.iter().enumerate() {
        let keyword = facts
            .text(argument)
            .split_once('=')
            .map(|(name, _)| name.trim());
        if !keyword.is_some_and(|keyword| keywords.contains(&keyword)) {
            continue;
        }
        // An argument is removed with the comma before it. The first argument is removed with the
        // comma after it.
        let range = if position > 0 {
            TextRange::new(arguments[position - 1].end, argument.end)
        } else {
            let end = arguments.get(1).map_or(call.end - 1, |next| next.start);
            TextRange::new(argument.start, end)
        };
        removals.push(delete(facts, range));
    }
    together(removals)
}

/// Removes a statement. A statement that is alone in its block becomes `pass`.
pub fn remove_statement(facts: &FunctionFacts<'_>, statement: &Stmt) -> Result<Change, Refusal> {
    let range = statement.range;
    let inner_blocks = facts
        .statements_around(range)
        .into_iter()
        .flat_map(Stmt::blocks);
    let block = inner_blocks
        .chain([&facts.function().body[..]])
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
        edits: remove_statements(facts.module, &[range])?,
        removed: vec![range],
        // The block would be empty if another fix removed the sibling too.
        relies_on: vec![sibling.range],
        ..Change::default()
    })
}

/// Makes a change of `edits`, whose text `writer` has printed.
fn finish(
    facts: &FunctionFacts<'_>,
    writer: Writer<'_>,
    edits: impl IntoIterator<Item = Edit>,
) -> Result<Change, Refusal> {
    if let Some(name) = writer.speller.shadowed_name(&[]) {
        return Err(format!("`{name}` is assigned again in between"));
    }
    let edits = edits.into_iter().map(|edit| checked(facts, edit));
    Ok(Change::new(
        edits.collect::<Result<_, _>>()?,
        writer.importer.finish()?,
    ))
}

/// Refuses an edit that would lose a comment, and wraps one that would make its line too long.
fn checked(facts: &FunctionFacts<'_>, edit: Edit) -> Result<Edit, Refusal> {
    if !comments_in(facts.module, edit.range).is_empty() {
        return Err("it would lose a comment".to_owned());
    }
    if edit.range.length() == 0 || edit.text.is_empty() {
        return Ok(edit);
    }
    Ok(LineWidth::of(facts.module).fitted(edit.range, &edit.text))
}
