//! Reads a command as the user would type it in a shell, and writes one back in that form.
//!
//! A leading `cd` and leading variables are taken apart, so that a recording knows its folder and
//! its script. Any other shell syntax is left to a shell.

use std::path::{Path, PathBuf};

use hotfuse_workspace::{UnclosedQuote, absolute, join_command, split_command};
use itertools::Itertools;

/// Many lines begin with `source .venv/bin/activate`, which a plain `sh` lacks.
const SHELL: [&str; 2] = ["bash", "-c"];
const AND: &str = "&&";
const PYTHON_PATH: &str = "PYTHONPATH=";

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CommandLine {
    /// The program and its arguments.
    pub(crate) words: Vec<String>,
    /// The absolute folder that the line changes to.
    pub(crate) folder: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum MalformedCommand {
    #[error(transparent)]
    UnclosedQuote(#[from] UnclosedQuote),
    #[error("the command changes to `{0}`, and the project has no such folder")]
    NoFolder(String),
}

impl CommandLine {
    /// Reads a `line` that is typed in the folder `root`.
    pub(crate) fn parse(line: &str, root: &Path) -> Result<Self, MalformedCommand> {
        let Some((name, rest)) = leading_cd(line) else {
            let words = words_to_run(line)?;
            return Ok(Self {
                words,
                folder: None,
            });
        };
        let folder = absolute(&root.join(&name));
        if !folder.is_dir() {
            return Err(MalformedCommand::NoFolder(name));
        }
        // A recording can only name a folder inside the project.
        let is_inside = folder.starts_with(root);
        Ok(Self {
            words: words_to_run(if is_inside { rest } else { line })?,
            folder: is_inside.then_some(folder),
        })
    }
}

/// The line that runs the recorded `words` in `folder`, which is a path from the project's root.
pub(crate) fn line_of_recording(words: &[String], folder: &Path) -> String {
    let command = match words {
        [shell, flag, code] if [shell, flag] == SHELL && needs_shell(code) => code.clone(),
        [env, first, ..] if env == "env" && is_plain_assignment(first) => quoted(&words[1..]),
        _ => join_command(words),
    };
    if folder.as_os_str().is_empty() {
        return command;
    }
    let folder = join_command(&[folder.display().to_string()]);
    format!("cd {folder} {AND} {command}")
}

/// The line that the `command` setting stands for. The settings keep only its words.
pub(crate) fn line_of_setting(words: &[String]) -> String {
    let mut commands = words.split(|word| word == AND).map(quoted);
    commands.join(&format!(" {AND} "))
}

/// Quotes one command. A shell sees an assignment only if its name is outside the quotes.
fn quoted(words: &[String]) -> String {
    let assignments = words.iter().map_while(|word| assignment(word));
    let mut parts = assignments
        .map(|(name, value)| format!("{name}={}", join_command(&[value.to_owned()])))
        .collect_vec();
    parts.push(join_command(&words[parts.len()..]));
    parts.join(" ")
}

/// The folder and the rest of `cd FOLDER && REST`.
fn leading_cd(line: &str) -> Option<(String, &str)> {
    let (first, rest) = line.split_once(AND)?;
    match split_command(first).ok()?.as_slice() {
        [cd, folder] if cd == "cd" && !needs_shell(first) => Some((folder.clone(), rest.trim())),
        _ => None,
    }
}

fn words_to_run(line: &str) -> Result<Vec<String>, UnclosedQuote> {
    let line = keeping_python_path(line);
    let mut words = split_command(&line)?;
    if needs_shell(&line) {
        return Ok([SHELL.map(str::to_owned).as_slice(), &[line]].concat());
    }
    if words.first().is_some_and(|word| assignment(word).is_some()) {
        words.insert(0, "env".to_owned());
    }
    Ok(words)
}

/// The recorder is loaded from the inherited `PYTHONPATH`, so a leading assignment has to keep it.
fn keeping_python_path(line: &str) -> String {
    let Some((before, value)) = line.split_once(PYTHON_PATH) else {
        return line.to_owned();
    };
    let only_assigns = |words: Vec<String>| words.iter().all(|word| assignment(word).is_some());
    let starts_word = before.is_empty() || before.ends_with(' ');
    let is_leading = starts_word && split_command(before).is_ok_and(only_assigns);
    if is_leading && !value.contains("PYTHONPATH") {
        format!("{before}{PYTHON_PATH}\"$PYTHONPATH\":{value}")
    } else {
        line.to_owned()
    }
}

/// The name and the value of `NAME=value`.
fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

fn is_plain_assignment(word: &str) -> bool {
    assignment(word).is_some() && !word.starts_with(PYTHON_PATH)
}

/// Whether `line` has an operator, a redirection or something to expand.
fn needs_shell(line: &str) -> bool {
    let mut quote = None;
    let mut previous = ' ';
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (_, '$' | '`') | (None, '|' | '&' | ';' | '<' | '>' | '*') => return true,
            (None, '~') if matches!(previous, ' ' | '=' | ':') => return true,
            (None, '\'' | '"') => quote = Some(character),
            _ => {}
        }
        previous = character;
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_runs_as_in_a_shell_and_is_shown_again_as_it_was_typed() {
        let project = tempfile::tempdir().unwrap();
        let root = absolute(project.path());
        std::fs::create_dir(root.join("my sub")).unwrap();
        let cases = [
            ("python 'a b.py' '$1'", "", "python,a b.py,$1"),
            ("A=1 B='x y' python a.py", "", "env,A=1,B=x y,python,a.py"),
            ("cd 'my sub' && A=1 python", "my sub", "env,A=1,python"),
            ("python a.py > log", "", "bash,-c,python a.py > log"),
            ("python ~/a.py", "", "bash,-c,python ~/a.py"),
            ("python \"$A\"", "", "bash,-c,python \"$A\""),
            ("cd .. && python a.py", "", "bash,-c,cd .. && python a.py"),
        ];
        for (line, folder, words) in cases {
            let parsed = CommandLine::parse(line, &root).unwrap();
            assert_eq!(parsed.words.join(","), words);
            assert_eq!(parsed.folder.unwrap_or(root.clone()), root.join(folder));
            assert_eq!(line_of_recording(&parsed.words, folder.as_ref()), line);
        }
        assert!(matches!(
            CommandLine::parse("cd absent && python a.py", &root),
            Err(MalformedCommand::NoFolder(_))
        ));
    }

    #[test]
    fn a_leading_python_path_keeps_the_inherited_one() {
        assert_eq!(
            words_to_run("A=1 PYTHONPATH=src python a.py").unwrap()[2],
            "A=1 PYTHONPATH=\"$PYTHONPATH\":src python a.py"
        );
        for line in [
            "PYTHONPATH=.:$PYTHONPATH python",
            "python a.py PYTHONPATH=.",
        ] {
            assert_eq!(keeping_python_path(line), line);
        }
    }

    #[test]
    fn a_setting_keeps_its_folder_and_its_variables() {
        let line = "cd sub && A='x y' python a.py";
        assert_eq!(line_of_setting(&split_command(line).unwrap()), line);
    }
}
