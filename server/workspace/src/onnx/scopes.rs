//! From a module's path, such as `blocks.fc`, to the line that calls it, by reading the classes as text.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::onnx::SourceLine;

#[derive(Default)]
pub(super) struct Classes(Vec<Class>);

struct Class {
    name: String,
    path: PathBuf,
    /// Numbered from 1.
    lines: Vec<(usize, String)>,
}

impl Classes {
    pub(super) fn add(&mut self, path: &Path, text: &str) {
        let indentation = |line: &str| line.len() - line.trim_start().len();
        let lines = (1..)
            .zip(text.lines())
            .filter(|(_, line)| !code(line).trim().is_empty())
            .collect_vec();
        for (index, (_, header)) in lines.iter().enumerate() {
            let Some(name) = header
                .trim_start()
                .strip_prefix("class ")
                .and_then(|rest| words(rest).next())
            else {
                continue;
            };
            let is_inside = |(_, line): &&(usize, &str)| {
                indentation(line) > indentation(header) || line.starts_with(')')
            };
            let body = lines[index + 1..].iter().take_while(is_inside);
            let lines = body
                .map(|(number, line)| (*number, (*line).to_owned()))
                .collect();
            self.0.push(Class {
                name: name.to_owned(),
                path: path.to_owned(),
                lines,
            });
        }
    }

    /// The call of the innermost module on the path that the classes single out.
    pub(super) fn call_of(&self, scope: &str) -> Option<SourceLine> {
        let attributes = scope.split('.').collect_vec();
        // Each chain is the classes that hold the attributes so far. The longest is the model's.
        let holders = self
            .0
            .iter()
            .filter(|class| attributes.first().is_some_and(|first| class.holds(first)));
        let mut chains = holders.map(|class| vec![class]).collect_vec();
        for (outer, inner) in attributes.iter().tuple_windows() {
            let extended = |chain: &Vec<_>| {
                let built = chain
                    .last()
                    .map(|last: &&Class| last.assignments(outer).join("\n"))
                    .unwrap_or_default();
                let fits =
                    |class: &&Class| words(&built).contains(&&*class.name) && class.holds(inner);
                self.0
                    .iter()
                    .filter(fits)
                    .map(|class| [chain.clone(), vec![class]].concat())
                    .collect_vec()
            };
            let longer = chains
                .iter()
                .flat_map(extended)
                .take(self.0.len())
                .collect_vec();
            if longer.is_empty() {
                break;
            }
            chains = longer;
        }
        let call = |chain: &Vec<&Class>| {
            chain
                .iter()
                .zip(&attributes)
                .rev()
                .find_map(|(class, name)| class.call(name))
        };
        chains.iter().map(call).all_equal_value().ok()?
    }
}

impl Class {
    fn holds(&self, attribute: &str) -> bool {
        !self.assignments(attribute).is_empty()
    }

    /// The lines of the statements that set the attribute or append to it.
    fn assignments(&self, attribute: &str) -> Vec<&str> {
        let mut found = Vec::new();
        let mut depth = 0;
        for line in self.lines.iter().map(|(_, line)| code(line)) {
            let sets = |rest: &str| {
                rest.starts_with(".append(") || rest.trim_start().starts_with(['=', ':'])
            };
            let begins =
                line.trim_start().starts_with("self.") && after(line, attribute).is_some_and(sets);
            if depth > 0 || begins {
                depth += line.matches(['(', '[']).count();
                depth = depth.saturating_sub(line.matches([')', ']']).count());
                found.push(line);
            }
        }
        found
    }

    /// Its only call, or else the only loop over it.
    fn call(&self, attribute: &str) -> Option<SourceLine> {
        let is_called =
            |rest: &str| rest.starts_with('(') || rest.starts_with('[') && rest.contains("](");
        let uses = || {
            self.lines
                .iter()
                .filter_map(|line| Some((line, after(code(&line.1), attribute)?)))
        };
        let mut calls = uses().filter(|(_, rest)| is_called(rest)).collect_vec();
        if calls.is_empty() {
            calls.extend(uses().filter(|((_, line), _)| line.trim_start().starts_with("for ")));
        }
        let ((line, text), _) = calls.into_iter().exactly_one().ok()?;
        Some(SourceLine {
            path: self.path.clone(),
            line: *line,
            text: text.trim().to_owned(),
        })
    }
}

fn code(line: &str) -> &str {
    line.split('#').next().unwrap_or(line)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_in_word(character))
        .filter(|word| !word.is_empty())
}

/// What follows `self.attribute` in the line.
fn after<'a>(line: &'a str, attribute: &str) -> Option<&'a str> {
    let rests = line
        .match_indices("self.")
        .filter_map(|(at, prefix)| line[at + prefix.len()..].strip_prefix(attribute));
    rests.into_iter().find(|rest| !rest.starts_with(is_in_word))
}
