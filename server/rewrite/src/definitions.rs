//! Adds functions and classes to the top level of a file, for a fix to call.

use foldhash::HashMap;
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::ast::StmtKind;
use hotfuse_syntax::{Edit, FunctionId, Module, TextRange};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::change::{Change, Refusal};
use crate::code::Package;
use crate::importer::Importer;
use crate::layout::{INDENT, indent_step, indentation};

/// Collects the definitions that one function needs. They go above the top-level statement that
/// holds the function.
pub struct Definer<'a> {
    module: &'a Module,
    /// The start of the line above which the definitions go.
    offset: usize,
    /// One level of indentation, in the style of the file.
    indent: &'static str,
    importer: Importer<'a>,
    definitions: Vec<Definition>,
}

/// One new top-level function or class.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    name: String,
    pub(crate) place: TextRange,
    /// The blank lines that the code above `place` lacks.
    gap: String,
    /// The source, with two blank lines after it.
    text: String,
    /// Whether other fixes that need the same definition use this one.
    is_shared: bool,
}

impl<'a> Definer<'a> {
    /// Refuses unless torch is certain to be imported above the definitions. A decorator or a base
    /// class runs when the file is imported, which must keep working where torch is optional.
    pub fn new(facts: &FunctionFacts<'a>) -> Result<Self, Refusal> {
        let module = facts.module;
        if facts.flow.function == FunctionId::MODULE {
            return Err("the code is in no function".to_owned());
        }
        let offset = line_above(module, facts.function().range.start);
        let importer = Importer::new(facts, offset).at_top_level();
        if !importer.imports_torch_already() {
            return Err(
                "it would need an import of torch, which this file can do without".to_owned(),
            );
        }
        let body = facts.function().body.first();
        let indentation = body.map_or("", |first| indentation(module, first.range.start));
        Ok(Self {
            module,
            offset,
            indent: indent_step(indentation),
            importer,
            definitions: Vec::new(),
        })
    }

    /// How a definition can write the `member` of a `package`.
    pub fn spell(&mut self, package: Package, member: &str) -> String {
        self.importer.name_for(package, member)
    }

    /// Adds a definition that all fixes of the file share, and returns its name.
    ///
    /// The name is `stem` after an underscore, which keeps it out of star imports. `write` gets the
    /// name, and gives the source with `\n` for line ends and four spaces for each level.
    pub fn shared(&mut self, stem: &str, write: impl Fn(&str) -> String) -> String {
        self.add(stem, true, write)
    }

    /// Like [`Self::shared`], for a definition that only this fix may use.
    pub fn own(&mut self, stem: &str, write: impl Fn(&str) -> String) -> String {
        self.add(stem, false, write)
    }

    /// The change that writes the definitions and their imports.
    pub fn finish(self) -> Result<Change, Refusal> {
        let mut change = Change::new(Vec::new(), self.importer.finish()?);
        change.definitions = self.definitions;
        Ok(change)
    }

    fn add(&mut self, stem: &str, is_shared: bool, write: impl Fn(&str) -> String) -> String {
        let mut name = format!("_{stem}");
        for count in 2.. {
            if self.is_free(&name) {
                break;
            }
            if is_shared && self.is_defined_above(&name, &self.in_style(&write(&name))) {
                return name;
            }
            name = format!("_{stem}_{count}");
        }
        let newline = self.module.newline();
        self.definitions.push(Definition {
            text: self.in_style(&write(&name)) + &newline.repeat(3),
            name: name.clone(),
            place: TextRange::empty(self.offset),
            gap: newline.repeat(self.n_missing_blank_lines()),
            is_shared,
        });
        name
    }

    /// Whether the file has neither `name`, nor a numbered name that [`written_once`] may put in
    /// its place. Strings and comments count too, since that function replaces words.
    fn is_free(&self, name: &str) -> bool {
        let text = self.module.text();
        let is_taken = text.match_indices(name).any(|(start, _)| {
            let word = text[start..].split(|c| !is_in_word(c)).next();
            let suffix = word.and_then(|word| word.strip_prefix(name));
            let is_numbered = |suffix: &str| suffix.chars().all(|c| c == '_' || c.is_ascii_digit());
            !text[..start].ends_with(is_in_word) && suffix.is_some_and(is_numbered)
        });
        !is_taken && self.definitions.iter().all(|other| other.name != name)
    }

    /// Whether an earlier fix has written exactly this definition.
    fn is_defined_above(&self, name: &str, source: &str) -> bool {
        let top_level = &self.module.function(FunctionId::MODULE).body;
        top_level.iter().any(|statement| {
            matches!(&statement.kind, StmtKind::Define(defined) if defined == name)
                && statement.range.end <= self.offset
                && self.module.text()[statement.range].trim_end() == source
        })
    }

    /// `source` with the line ends and the indentation of the file.
    fn in_style(&self, source: &str) -> String {
        let restyled = |line: &str| {
            let code = line.trim_start_matches(INDENT);
            let depth = (line.len() - code.len()) / INDENT.len();
            self.indent.repeat(depth) + code
        };
        let lines = source.trim_end().lines();
        lines.map(restyled).join(self.module.newline())
    }

    fn n_missing_blank_lines(&self) -> usize {
        let above = self.module.text()[..self.offset].lines().rev().take(2);
        2 - above.take_while(|line| line.trim().is_empty()).count()
    }
}

/// The start of the top-level statement that holds `offset`, or of the comment that heads that
/// statement. The marker of a notebook's cell is no such comment.
fn line_above(module: &Module, offset: usize) -> usize {
    let top_level = &module.function(FunctionId::MODULE).body;
    let n_started = top_level.partition_point(|statement| statement.range.start <= offset);
    let mut started = top_level[..n_started].iter().rev();
    let statement = started.next().map_or(0, |found| found.range.start);
    let limit = started.next().map_or(0, |previous| previous.range.end);
    let mut start = module.lines().line_start(statement);
    while start > 0 {
        let above = module.lines().line_start(start - 1);
        let line = &module.text()[above..start];
        if above < limit || !line.starts_with('#') || line.contains("%%") {
            break;
        }
        start = above;
    }
    start
}

/// The edits that write the definitions of `changes`, and then the changes' own edits.
///
/// A shared definition is written once, above its first user. Each fix chose its names without
/// knowing the other fixes, so any other definition whose name is taken gets a number.
pub(crate) fn written_once<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<Edit> {
    let first_place = |change: &&Change| change.definitions.first().map(|first| first.place);
    let changes = changes.into_iter().sorted_by_key(first_place).collect_vec();
    let mut n_uses: HashMap<String, usize> = HashMap::default();
    let mut names_by_text: HashMap<String, String> = HashMap::default();
    let mut written: Vec<Edit> = Vec::new();
    let mut edits = Vec::new();
    for change in changes {
        let mut renamings = Vec::new();
        for definition in &change.definitions {
            let text = renamed(&definition.text, &renamings);
            if let Some(name) = names_by_text.get(&text).filter(|_| definition.is_shared) {
                renamings.push((definition.name.as_str(), name.clone()));
                continue;
            }
            let name = unused_name(&definition.name, &mut n_uses);
            names_by_text.insert(text, name.clone());
            renamings.push((definition.name.as_str(), name));
            let is_first = written.last().map(|last| last.range) != Some(definition.place);
            let gap = if is_first { &definition.gap } else { "" };
            written.push(Edit {
                range: definition.place,
                text: format!("{gap}{}", renamed(&definition.text, &renamings)),
            });
        }
        edits.extend(change.edits.iter().map(|edit| Edit {
            range: edit.range,
            text: renamed(&edit.text, &renamings),
        }));
    }
    written.extend(edits);
    written
}

/// `wanted`, or else `wanted` with a number. `n_uses` counts how often each name was asked for.
fn unused_name(wanted: &str, n_uses: &mut HashMap<String, usize>) -> String {
    let count = n_uses.entry(wanted.to_owned()).or_default();
    *count += 1;
    match *count {
        1 => wanted.to_owned(),
        count => unused_name(&format!("{wanted}_{count}"), n_uses),
    }
}

/// `text`, in which each whole word that has a renaming is replaced.
fn renamed(text: &str, renamings: &[(&str, String)]) -> String {
    let mut result = String::with_capacity(text.len());
    for piece in text.split_inclusive(|c| !is_in_word(c)) {
        let word = piece.trim_end_matches(|c| !is_in_word(c));
        let renaming = renamings.iter().find(|(old, _)| *old == word);
        result += renaming.map_or(word, |(_, new)| new);
        result += &piece[word.len()..];
    }
    result
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use hotfuse_syntax::apply_edits;

    use super::*;

    /// A change that defines `_f` at `offset`, and calls it there.
    fn calling(offset: usize, body: &str, is_shared: bool) -> Change {
        let mut change = Change::of_edit(Edit {
            range: TextRange::new(offset, offset + 1),
            text: "_f(x._ff)".to_owned(),
        });
        change.definitions.push(Definition {
            name: "_f".to_owned(),
            place: TextRange::empty(offset),
            gap: String::new(),
            text: format!("def _f(): {body}\n"),
            is_shared,
        });
        change
    }

    fn applied(changes: &[Change]) -> String {
        apply_edits("a\nb\n", &Change::edits_of(changes))
    }

    #[test]
    fn a_shared_definition_is_written_once_above_its_first_user() {
        assert_eq!(
            applied(&[calling(2, "1", true), calling(0, "1", true)]),
            "def _f(): 1\n_f(x._ff)\n_f(x._ff)\n"
        );
    }

    #[test]
    fn other_definitions_never_share_a_name() {
        assert_eq!(
            applied(&[calling(0, "1", true), calling(2, "2", true)]),
            "def _f(): 1\n_f(x._ff)\ndef _f_2(): 2\n_f_2(x._ff)\n"
        );
        assert_eq!(
            applied(&[calling(0, "1", false), calling(2, "1", false)]),
            "def _f(): 1\n_f(x._ff)\ndef _f_2(): 1\n_f_2(x._ff)\n"
        );
    }
}
