//! Finds the line that calls the module at a path such as `blocks.fc`, by reading the project's
//! classes as text.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::onnx::sources::SourceLine;

#[derive(Default)]
pub(super) struct Classes(Vec<Class>);

struct Class {
    name: String,
    path: PathBuf,
    /// The lines of the class's body, each with its number counted from 1.
    lines: Vec<(usize, String)>,
}

impl Classes {
    /// Adds the classes that a file defines.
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

    /// The line that calls the innermost module of `scope` that the classes identify. `None` if
    /// several classes fit and disagree on the line.
    pub(super) fn call_of(&self, scope: &str) -> Option<SourceLine> {
        let attributes = scope.split('.').collect_vec();
        let first = attributes.first()?;
        // A chain has one class for each attribute so far. Each class holds its attribute, and is
        // built by the previous class in the chain. The longest chains describe the model best.
        let mut chains = self
            .0
            .iter()
            .filter(|class| class.holds(first))
            .map(|class| vec![class])
            .collect_vec();
        for (outer, inner) in attributes.iter().tuple_windows() {
            let longer = chains
                .iter()
                .flat_map(|chain| self.extensions(chain, outer, inner))
                .take(self.0.len())
                .collect_vec();
            if longer.is_empty() {
                break;
            }
            chains = longer;
        }
        let innermost_call = |chain: &Vec<&Class>| {
            chain
                .iter()
                .zip(&attributes)
                .rev()
                .find_map(|(class, name)| class.call(name))
        };
        chains.iter().map(innermost_call).all_equal_value().ok()?
    }

    /// Extends `chain` by each class that its last class builds for the attribute `outer`, and
    /// that holds the attribute `inner`.
    fn extensions<'a>(
        &'a self,
        chain: &[&'a Class],
        outer: &str,
        inner: &str,
    ) -> Vec<Vec<&'a Class>> {
        let Some(last) = chain.last() else {
            return Vec::new();
        };
        let statements = last.assignments(outer).join("\n");
        self.0
            .iter()
            .filter(|class| words(&statements).contains(&class.name.as_str()) && class.holds(inner))
            .map(|class| [chain, &[class]].concat())
            .collect()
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

    /// The only line that calls the attribute, or else the only loop over it.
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

/// The line without its comment.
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
