//! Finds the line of Python that made a node, from the stack or the scope that the exporter
//! recorded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hotfuse_attribution::path_components;
use hotfuse_onnx::{Origin, StackFrame};
use hotfuse_workspace::{Project, Source, absolute, python_files_in};
use itertools::Itertools;

use crate::onnx::scopes::Classes;

/// Scopes are looked up only in a project with fewer files than this. In a larger project, the few
/// names in a scope cannot identify a line.
const MAX_FILES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SourceLine {
    /// An absolute path, with links resolved.
    pub(super) path: PathBuf,
    pub(super) line: usize,
    /// The line without its indentation, by which an editor follows the line through edits.
    pub(super) text: String,
}

/// Finds the source lines of nodes. The finder reads no file until a node has a stack or a scope,
/// and remembers every answer.
pub(super) struct SourceFinder<'a> {
    project: &'a Project,
    /// The folder that is searched: the project's root, or the model's folder if that is outside.
    root: PathBuf,
    files: Option<Vec<PathBuf>>,
    /// The local file for each path that the exporter recorded.
    resolved: HashMap<String, Option<PathBuf>>,
    texts: HashMap<PathBuf, String>,
    /// The source line that was found for each stack and scope.
    lines: HashMap<(String, Option<String>), Option<SourceLine>>,
    classes: Option<Classes>,
    /// The source line that was found for each scope, keyed by the scope without its layer numbers.
    calls: HashMap<String, Option<SourceLine>>,
}

impl SourceLine {
    /// The line's number in the current `source`. If exactly one line has the same text, that line
    /// is taken. Otherwise the old number is kept, provided that the line with that number still
    /// has the text.
    pub(super) fn line_in(&self, source: &str) -> Option<usize> {
        let lines = (1..)
            .zip(source.lines())
            .filter(|(_, line)| line.trim() == self.text);
        match lines.map(|(number, _)| number).collect_vec()[..] {
            [only] => Some(only),
            ref all => all.contains(&self.line).then_some(self.line),
        }
    }
}

impl<'a> SourceFinder<'a> {
    pub(super) fn new(project: &'a Project, model: &Path) -> Self {
        let model = absolute(model);
        let root = match model.parent() {
            Some(folder) if !model.starts_with(&project.root) => folder.to_owned(),
            _ => project.root.clone(),
        };
        Self {
            project,
            root,
            files: None,
            resolved: HashMap::new(),
            texts: HashMap::new(),
            lines: HashMap::new(),
            classes: None,
            calls: HashMap::new(),
        }
    }

    /// The innermost line that made the node: in the project, or else in an installed package other
    /// than torch.
    pub(super) fn line_of(&mut self, origin: &Origin) -> Option<SourceLine> {
        let key = (origin.stack.clone(), origin.scope.clone());
        if !self.lines.contains_key(&key) {
            let found = self.search(origin);
            self.lines.insert(key.clone(), found);
        }
        self.lines.get(&key)?.clone()
    }

    fn search(&mut self, origin: &Origin) -> Option<SourceLine> {
        let frames = origin.frames();
        if frames.is_empty() {
            return self.by_scope(origin.scope.as_deref().filter(|scope| !scope.is_empty())?);
        }
        frames
            .iter()
            // The frames outside torch's tracer belong to the script that called the exporter.
            .take_while(|frame| {
                !is_in_package(frame, &["torch", "jit"])
                    && !is_in_package(frame, &["torch", "onnx"])
            })
            .filter(|frame| !is_in_package(frame, &["torch"]))
            // The project's frames come before those of installed packages.
            .sorted_by_key(|frame| package_path(frame.path).is_some())
            .find_map(|frame| self.locate(frame))
    }

    fn locate(&mut self, frame: &StackFrame<'_>) -> Option<SourceLine> {
        if !self.resolved.contains_key(frame.path) {
            let found = self.resolve(frame.path);
            self.resolved.insert(frame.path.to_owned(), found);
        }
        let path = self.resolved.get(frame.path)?.clone()?;
        let source = self.text(&path);
        let text = frame
            .text
            .or_else(|| source.lines().nth(frame.line.checked_sub(1)?))?
            .trim()
            .to_owned();
        let recorded = SourceLine {
            path,
            line: frame.line,
            text,
        };
        Some(SourceLine {
            line: recorded.line_in(source)?,
            ..recorded
        })
    }

    /// Finds the local file for a recorded path. The recorded path comes from the machine that
    /// exported the model, so this picks the local file whose path shares the longest ending with
    /// the recorded path.
    fn resolve(&mut self, recorded: &str) -> Option<PathBuf> {
        if package_path(recorded).is_some() {
            return self.project.installed_file(recorded);
        }
        if Path::new(recorded).is_absolute() && Path::new(recorded).is_file() {
            return Some(absolute(Path::new(recorded)));
        }
        let parts = path_components(recorded);
        let n_shared = |file: &&PathBuf| {
            file.iter()
                .rev()
                .zip(parts.iter().rev())
                .take_while(|(a, b)| a == *b)
                .count()
        };
        self.files()
            .iter()
            .filter(|file| n_shared(file) > 0)
            .max_set_by_key(n_shared)
            .into_iter()
            .exactly_one()
            .ok()
            .cloned()
    }

    fn by_scope(&mut self, scope: &str) -> Option<SourceLine> {
        if self.classes.is_none() {
            let mut classes = Classes::default();
            let files = self.files().to_vec();
            if files.len() < MAX_FILES {
                for path in files {
                    classes.add(&path, self.text(&path));
                }
            }
            self.classes = Some(classes);
        }
        // One line calls every layer of a list, so the layers' numbers are dropped.
        let scope = scope
            .split('.')
            .filter(|part| part.parse::<usize>().is_err())
            .join(".");
        let classes = self.classes.as_ref()?;
        self.calls
            .entry(scope)
            .or_insert_with_key(|scope| classes.call_of(scope))
            .clone()
    }

    fn files(&mut self) -> &[PathBuf] {
        self.files.get_or_insert_with(|| {
            python_files_in(self.project, &self.root, MAX_FILES).unwrap_or_default()
        })
    }

    fn text(&mut self, path: &Path) -> &str {
        self.texts.entry(path.to_owned()).or_insert_with(|| {
            Source::read(path)
                .map(|source| source.text)
                .unwrap_or_default()
        })
    }
}

/// The part of a path below site-packages.
fn package_path(path: &str) -> Option<Vec<&str>> {
    let parts = path_components(path);
    Some(parts[parts.iter().rposition(|part| part.ends_with("-packages"))? + 1..].to_vec())
}

/// Whether the frame's file is below `folders` in site-packages.
fn is_in_package(frame: &StackFrame<'_>, folders: &[&str]) -> bool {
    package_path(frame.path).is_some_and(|path| path.starts_with(folders))
}
