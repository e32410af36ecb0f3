//! Writes the definitions behind both fixes, and the call that makes a projection lazy.

use hotfuse_rewrite::code::Package;
use hotfuse_rewrite::{Change, Definer, Refusal, edits, source_of};
use hotfuse_syntax::{Edit, TextRange};

use super::projection::{Projection, Spelling};
use crate::function::FunctionModel;

/// A head, followed by one definition for each of [`STEMS`].
const SOURCE: &str = include_str!("lazy_logits.py");

/// The names of the definitions in [`SOURCE`], without their underscore. Only a layer needs the
/// last.
const STEMS: [&str; 6] = [
    "ChunkedCrossEntropy",
    "HeadInputs",
    "LazyLogits",
    "LazyProjection",
    "lazy_linear",
    "lazy_logits",
];

/// Adds the definitions of the direct fix, and returns the name of the function to call.
pub(super) fn define_head_loss(definer: &mut Definer<'_>) -> String {
    let loss = definer.spell(Package::Functional, "cross_entropy");
    let source = include_str!("head_loss.py").replace("F.cross_entropy", &loss);
    define(
        definer,
        &source,
        &[
            "loss_and_grads",
            "HeadLoss",
            "can_skip_call",
            "head_cross_entropy",
        ],
    )
}

/// Makes `projection` give lazy logits. `is_kept` says that they may be read after an optimizer's
/// step.
pub(super) fn made_lazy(
    model: &FunctionModel<'_>,
    projection: &Projection,
    is_kept: bool,
) -> Result<Change, Refusal> {
    let mut definer = Definer::new(model)?;
    let n_definitions = match projection.spelling {
        Spelling::Layer(_) => STEMS.len(),
        Spelling::Function | Spelling::Product { .. } => STEMS.len() - 1,
    };
    let function = define(&mut definer, SOURCE, &STEMS[..n_definitions]);
    let option = if is_kept { "" } else { ", is_kept=False" };
    let range = model.range(projection.id);
    let unspelled = || "its inputs cannot be named".to_owned();

    if let Spelling::Product { hidden, weight } = projection.spelling {
        let source = |id| source_of(model, projection.id, id).ok_or_else(unspelled);
        let call = format!(
            "{function}({}, {}{option})",
            source(hidden)?,
            source(weight)?
        );
        return edits::together([definer.finish(), edits::overwrite_text(model, range, &call)]);
    }
    // The arguments stay in place, so that other fixes can change them.
    let arguments = model.module.arguments(range);
    let (first, last) = arguments
        .first()
        .zip(arguments.last())
        .ok_or_else(unspelled)?;
    let before = model.text(TextRange::new(range.start, first.start));
    let (callee, gap) = before
        .split_once('(')
        .filter(|(callee, gap)| !callee.is_empty() && !gap.contains(['(', ')']))
        .ok_or_else(unspelled)?;
    let opening = match projection.spelling {
        Spelling::Layer(_) if gap.is_empty() => format!("{function}({callee}, "),
        Spelling::Layer(_) => format!("{function}({gap}{callee},"),
        _ => format!("{function}("),
    };
    let replaced = TextRange::new(range.start, range.start + callee.len() + 1);
    let mut change = Change::new(vec![edit(replaced, opening)], Vec::new());
    if !is_kept {
        let end = TextRange::empty(last.end);
        change.edits.push(edit(end, option.to_owned()));
    }
    edits::together([definer.finish(), Ok(change)])
}

fn edit(range: TextRange, text: String) -> Edit {
    Edit { range, text }
}

/// Adds the definitions of `source` that have these stems, and returns the name of the last.
fn define(definer: &mut Definer<'_>, source: &str, stems: &[&str]) -> String {
    let tag = definer.spell(Package::Torch, "Tag");
    let torch = tag.strip_suffix(".Tag").unwrap_or("torch");
    let mut names = vec![("torch".to_owned(), torch.to_owned())];
    let untyped = source
        .replace("\r\n", "\n")
        .replace("known: Any", "known")
        .replace(": Any = ", "=")
        .replace(": Any", "")
        .replace(" -> Any", "");
    for (stem, source) in stems.iter().zip(untyped.split("\n\n\n").skip(1)) {
        let own = format!("_{stem}");
        let name = definer.shared(stem, |name| {
            renamed(source, |word| {
                let known = names.iter().find(|(old, _)| old == word);
                let other = known.map(|(_, new)| new.as_str());
                if word == own { Some(name) } else { other }
            })
        });
        names.push((own, name));
    }
    names.pop().map(|(_, name)| name).unwrap_or_default()
}

/// `source`, in which each word that has a new name is replaced.
fn renamed<'a>(source: &str, new_name: impl Fn(&str) -> Option<&'a str>) -> String {
    let ends_word = |c: char| !c.is_alphanumeric() && c != '_';
    let mut text = String::with_capacity(source.len());
    for piece in source.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        text += new_name(word).unwrap_or(word);
        text += &piece[word.len()..];
    }
    text
}
