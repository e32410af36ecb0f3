//! Completes the sentences of notes and conditions, in which `$7` stands for a value.

use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::function::FunctionFacts;
use itertools::Itertools;

use crate::source_of;

/// The source of a value is cut short after this many characters.
const MAX_QUOTED: usize = 48;

/// Puts the source of each value into `sentence`, as it reads where `at` is computed.
///
/// A [`ValueId`] formats as `$7`. A dollar sign of the sentence's own, as in a path, is doubled.
pub fn describe(facts: &FunctionFacts<'_>, at: Option<ValueId>, sentence: &str) -> String {
    sentence
        .split("$$")
        .map(|part| with_sources(facts, at, part))
        .join("$")
}

fn with_sources(facts: &FunctionFacts<'_>, at: Option<ValueId>, text: &str) -> String {
    let mut parts = text.split('$');
    let mut completed = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after = part.trim_start_matches(|character: char| character.is_ascii_digit());
        if let Ok(number) = part[..part.len() - after.len()].parse() {
            let id = facts.flow.id(number);
            let source = id.and_then(|id| source_of(facts, at.unwrap_or(id), id));
            completed += &source.map_or_else(|| "…".to_owned(), |source| abridged(&source));
        }
        completed += after;
    }
    completed
}

fn abridged(source: &str) -> String {
    let line = source.split_whitespace().join(" ");
    match line.char_indices().nth(MAX_QUOTED) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
