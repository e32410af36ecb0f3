//! Completes the templates that rules write: `F.silu($7)`.

use hotfuse_semantic::flow::ValueId;

use super::Refusal;
use super::importer::Importer;
use super::spelling::Speller;
use crate::function::FunctionModel;

/// A longer input is cut short in a message.
const MAX_QUOTED: usize = 48;

/// `is_operand` says whether the code around the template may bind more tightly than a value's text.
pub(super) fn expand(
    template: &str,
    is_operand: bool,
    speller: &mut Speller<'_>,
    importer: &mut Importer<'_>,
) -> Result<String, Refusal> {
    let mut code = String::new();
    for piece in pieces(template) {
        code += &match piece {
            Piece::Text(text) => importer.qualify(text),
            Piece::Value { number, is_alone } => {
                let text = speller
                    .body
                    .flow
                    .id(number)
                    .and_then(|id| speller.spell(id));
                let text =
                    text.ok_or("one of its inputs has no name where the result is computed")?;
                let is_all =
                    !is_operand && template == format!("${number}") && !text.contains('\n');
                if (is_alone || is_all) && !text.contains(" if ") {
                    text
                } else {
                    as_atom(text)
                }
            }
        };
    }
    Ok(code)
}

/// The values that a template names.
pub(super) fn values(body: &FunctionModel<'_>, template: &str) -> Vec<ValueId> {
    let value = |piece| {
        if let Piece::Value { number, .. } = piece {
            body.flow.id(number)
        } else {
            None
        }
    };
    pieces(template).into_iter().filter_map(value).collect()
}

/// Completes a sentence, with the names that the values have where `at` is computed.
pub(crate) fn describe(body: &FunctionModel<'_>, at: Option<ValueId>, template: &str) -> String {
    let name = |id| {
        let text = Speller::new(body, at.unwrap_or(id)).spell(id)?;
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        Some(
            text.char_indices()
                .nth(MAX_QUOTED)
                .map_or(text.clone(), |(end, _)| format!("{}…", &text[..end])),
        )
    };
    let word = |piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Value { number, .. } => body
            .flow
            .id(number)
            .and_then(name)
            .unwrap_or_else(|| "…".to_owned()),
    };
    // A path in a sentence has its dollar signs doubled.
    let parts = template
        .split("$$")
        .map(|part| pieces(part).into_iter().map(word).collect::<String>());
    parts.collect::<Vec<_>>().join("$")
}

enum Piece<'a> {
    Text(&'a str),
    /// It is alone if it is a whole argument or a whole test, and so needs no parentheses.
    Value {
        number: usize,
        is_alone: bool,
    },
}

fn pieces(template: &str) -> Vec<Piece<'_>> {
    let mut parts = template.split('$');
    let mut before = parts.next().unwrap_or_default();
    let mut pieces = vec![Piece::Text(before)];
    for part in parts {
        let after = part.trim_start_matches(|character: char| character.is_ascii_digit());
        let is_opened = before.trim_end().ends_with(['(', ',', '[']) || before.ends_with('=');
        let is_test = before.ends_with(" if ") && after.starts_with(" else ");
        let is_alone = is_opened && after.starts_with([')', ',', ']']) || is_test;
        pieces.extend(
            part[..part.len() - after.len()]
                .parse()
                .ok()
                .map(|number| Piece::Value { number, is_alone }),
        );
        pieces.push(Piece::Text(after));
        before = after;
    }
    pieces
}

pub(super) fn as_atom(text: String) -> String {
    if is_atom(&text) {
        text
    } else {
        format!("({text})")
    }
}

/// Whether `text` binds as tightly as a name does.
pub(crate) fn is_atom(text: &str) -> bool {
    let is_word = |character: char| character.is_alphanumeric() || "_.".contains(character);
    text.parse::<f64>().is_ok_and(f64::is_sign_positive)
        || outside_brackets(text)
            .all(|(_, character)| is_word(character) || "()[]\"'".contains(character))
}

/// The characters that no bracket and no quote encloses, with the outermost of those themselves.
pub(super) fn outside_brackets(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0_i32;
    let mut quote = None;
    text.char_indices().filter(move |&(_, character)| {
        let was_outside = depth == 0 && quote.is_none();
        match character {
            _ if quote == Some(character) => quote = None,
            _ if quote.is_some() => {}
            '"' | '\'' => quote = Some(character),
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            _ => {}
        }
        was_outside || depth == 0 && quote.is_none()
    })
}
