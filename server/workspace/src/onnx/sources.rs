//! The Python line that made a node, from the stack or the scope that the exporter recorded.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hotfuse_attribution::path_components;
use hotfuse_onnx::Origin;
use itertools::Itertools;

use crate::onnx::scopes::Classes;
use crate::project::Project;
use crate::source::Source;
use crate::walk::{absolute, excluded, walk};

/// In a larger project, a scope's few words cannot single out a line.
const MAX_FILES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceLine {
    /// Absolute.
    pub path: PathBuf,
    pub line: usize,
    /// Without its indentation. It lets an editor follow the line through edits.
    pub text: String,
}

struct Frame<'a> {
    path: &'a str,
    line: usize,
    /// The line as it was at the export.
    text: Option<&'a str>,
}

/// Reads nothing until a node has a stack or a scope.
pub(super) struct Finder<'a> {
    project: &'a Project,
    root: PathBuf,
    files: Option<Vec<PathBuf>>,
    resolved: HashMap<String, Option<PathBuf>>,
    texts: HashMap<PathBuf, String>,
    lines: HashMap<(String, Option<String>), Option<SourceLine>>,
    classes: Option<Classes>,
    calls: HashMap<String, Option<SourceLine>>,
}

impl SourceLine {
    /// Where it is in `source` now: at its old place, or else at the only line with its text.
    pub fn line_in(&self, source: &str) -> Option<usize> {
        let lines = (1..)
            .zip(source.lines())
            .filter(|(_, line)| line.trim() == self.text);
        match lines.map(|(number, _)| number).collect_vec()[..] {
            [only] => Some(only),
            ref all => all.contains(&self.line).then_some(self.line),
        }
    }
}

impl<'a> Finder<'a> {
    pub(super) fn new(project: &'a Project, model: &Path) -> Self {
        let model = absolute(model);
        let root = model
            .parent()
            .filter(|_| !model.starts_with(&project.root))
            .unwrap_or(&project.root)
            .to_owned();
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

    /// The innermost line in the project, or else in an installed package other than torch.
    pub(super) fn line_of(&mut self, origin: &Origin) -> Option<SourceLine> {
        let key = (origin.stack.clone(), origin.scope.clone());
        if !self.lines.contains_key(&key) {
            let found = self.search(origin);
            self.lines.insert(key.clone(), found);
        }
        self.lines.get(&key)?.clone()
    }

    fn search(&mut self, origin: &Origin) -> Option<SourceLine> {
        let frames = frames(&origin.stack);
        if frames.is_empty() {
            return self.by_scope(origin.scope.as_deref().filter(|scope| !scope.is_empty())?);
        }
        let is_in = |frame: &Frame<'_>, folders: &[&str]| {
            package_path(frame.path).is_some_and(|path| path.starts_with(folders))
        };
        // Beyond the tracer lies only the script that called the exporter.
        let traced = frames.iter().take_while(|frame| {
            !is_in(frame, &["torch", "jit"]) && !is_in(frame, &["torch", "onnx"])
        });
        let ranked = traced
            .filter(|frame| !is_in(frame, &["torch"]))
            .sorted_by_key(|frame| is_in(frame, &[]));
        ranked.into_iter().find_map(|frame| self.locate(frame))
    }

    fn locate(&mut self, frame: &Frame<'_>) -> Option<SourceLine> {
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

    /// The paths are the exporting machine's, so the file with the longest common ending wins.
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
            for path in Some(self.files().to_vec())
                .filter(|files| files.len() < MAX_FILES)
                .unwrap_or_default()
            {
                classes.add(&path, self.text(&path));
            }
            self.classes = Some(classes);
        }
        // Every layer of a stack is called by the same line.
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
        let list = || {
            excluded(self.project)
                .map(|excluded| walk(&self.root, excluded).take(MAX_FILES).collect())
        };
        self.files.get_or_insert_with(|| list().unwrap_or_default())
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

/// Innermost first.
fn frames(stack: &str) -> Vec<Frame<'_>> {
    let lines = stack.lines().map(str::trim).collect_vec();
    let of_traceback = |index: usize| {
        let (path, rest) = lines[index]
            .strip_prefix("File \"")?
            .rsplit_once("\", line ")?;
        let text = lines
            .get(index + 1)
            .copied()
            .filter(|text| !text.is_empty() && !text.starts_with("File \""));
        Some(Frame {
            path,
            line: rest.split(',').next()?.parse().ok()?,
            text,
        })
    };
    let of_doc_string = |index: usize| {
        let (path, line) = lines[index].rsplit_once("): ")?.0.rsplit_once('(')?;
        path.ends_with(".py").then_some(Frame {
            path,
            line: line.parse().ok()?,
            text: None,
        })
    };
    (0..lines.len())
        .rev()
        .filter_map(of_traceback)
        .chain((0..lines.len()).filter_map(of_doc_string))
        .collect()
}
