//! Edits that leave a call or a statement in its place.

use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{Edit, TextRange};

use super::importer::Importer;
use super::layout::Layout;
use super::spelling::Speller;
use super::{Change, Refusal, template};
use crate::function::FunctionModel;

/// Puts `code` in the place of `range`. Its values are spelled as they are where `at` is computed.
pub(crate) fn overwrite(
    body: &FunctionModel<'_>,
    at: ValueId,
    range: TextRange,
    code: &str,
) -> Result<Change, Refusal> {
    let mut speller = Speller::new(body, at);
    let mut importer = Importer::new(body, range.start);
    let text = template::expand(code, true, &mut speller, &mut importer)?;
    match speller.shadowed_name(&[]) {
        Some(name) => Err(format!("`{name}` is assigned again in between")),
        None if body
            .module
            .comments(range)
            .iter()
            .any(|comment| range.contains(*comment)) =>
        {
            Err("it would lose a comment".to_owned())
        }
        None if range.length() == 0 || text.is_empty() => {
            Ok(Change::new(vec![Edit { range, text }], importer.finish()?))
        }
        None => Ok(Change::new(
            vec![Layout::new(body.module, false).fitted(range, &text)],
            importer.finish()?,
        )),
    }
}

/// `text` is source, not a template.
pub(crate) fn insert(offset: usize, text: String) -> Result<Change, Refusal> {
    Ok(Change::new(
        vec![Edit {
            range: TextRange::empty(offset),
            text,
        }],
        Vec::new(),
    ))
}

/// All of these changes as one.
pub(crate) fn together(
    changes: impl IntoIterator<Item = Result<Change, Refusal>>,
) -> Result<Change, Refusal> {
    changes
        .into_iter()
        .try_fold(Change::default(), |mut all, change| {
            let change = change?;
            all.edits.extend(change.edits);
            all.imports.extend(change.imports);
            Ok(all)
        })
}

/// Adds `argument` at the end of the `call`. Its values are spelled as they are where `at` is computed.
pub(crate) fn add_argument(
    body: &FunctionModel<'_>,
    call: ValueId,
    at: ValueId,
    argument: &str,
) -> Result<Change, Refusal> {
    let range = body.range(call);
    let arguments = body.module.arguments(body.range(call));
    if arguments
        .iter()
        .any(|&written| body.text(written).starts_with("**"))
    {
        return Err("the call's `**` may hold that argument already".to_owned());
    }
    match arguments.last() {
        Some(last) if last.end < range.end => overwrite(
            body,
            at,
            TextRange::empty(last.end),
            &format!(", {argument}"),
        ),
        Some(_) => Err("the call's only argument is a generator".to_owned()),
        None => overwrite(body, at, TextRange::empty(range.end - 1), argument),
    }
}

/// Takes those of these keyword arguments out of the `call` that it has.
pub(crate) fn remove_keywords(
    body: &FunctionModel<'_>,
    call: ValueId,
    keywords: &[&str],
) -> Result<Change, Refusal> {
    let arguments = body.module.arguments(body.range(call));
    let goes = |written: TextRange| {
        body.text(written)
            .split_once('=')
            .is_some_and(|(name, _)| keywords.contains(&name.trim()))
    };
    let removal = |(position, &written): (usize, &TextRange)| {
        let range = match position.checked_sub(1) {
            Some(previous) => TextRange::new(arguments[previous].end, written.end),
            None => TextRange::new(
                written.start,
                arguments
                    .get(1)
                    .map_or(body.range(call).end - 1, |next| next.start),
            ),
        };
        overwrite(body, call, range, "")
    };
    together(
        arguments
            .iter()
            .enumerate()
            .filter(|(_, written)| goes(**written))
            .map(removal),
    )
}

/// Removes a statement. One that is alone in its block becomes `pass`.
pub(crate) fn remove_statement(
    body: &FunctionModel<'_>,
    statement: &Stmt,
) -> Result<Change, Refusal> {
    let outer = body
        .statements_around(statement.range)
        .into_iter()
        .flat_map(Stmt::blocks);
    let block = outer
        .chain([&body.function().body[..]])
        .find(|block| block.iter().any(|sibling| sibling.range == statement.range));
    let sibling = block.unwrap_or_default().iter().find(|sibling| {
        sibling.range != statement.range && !matches!(sibling.kind, StmtKind::Define(_))
    });
    let Some(sibling) = sibling else {
        return Ok(Change::new(
            vec![Edit {
                range: statement.range,
                text: "pass".to_owned(),
            }],
            Vec::new(),
        ));
    };
    let edits = Layout::new(body.module, false).remove_statements(&[statement.range])?;
    Ok(Change {
        edits,
        removed: vec![statement.range],
        relies_on: vec![sibling.range],
        ..Change::default()
    })
}
