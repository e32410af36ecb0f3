//! Decides which source file each path in a profile refers to.
//!
//! Profiles often come from another machine, so only the ends of two paths can be expected to
//! agree. The functions that the profile saw in a file must therefore confirm the match.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hotfuse_profile::{Profile, SpanId, SpanKind, Stacks, Symbol, TracedLine};
use hotfuse_syntax::{Function, FunctionKind, Module};

use crate::align::module_class;
use crate::cells::{CellMatch, match_cells};

#[derive(Clone, Debug)]
pub struct SourceFile {
    /// The file's absolute path.
    pub path: PathBuf,
    pub module: Arc<Module>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileMatch {
    pub(crate) file_idx: usize,
    /// Whether every recorded function is still on its recorded line.
    pub(crate) is_in_place: bool,
    /// The cell that the frame ran, if the file is a notebook.
    pub(crate) cell: Option<CellMatch>,
}

impl FileMatch {
    /// A recorded line as a line of the file's text.
    pub(crate) fn line(self, recorded: Option<u32>) -> Option<u32> {
        recorded?.checked_add(self.cell.map_or(0, |cell| cell.n_lines_above))
    }

    /// Whether the frame can be a call of `function`.
    pub(crate) fn holds(self, function: &Function) -> bool {
        self.cell.is_none_or(|cell| cell.holds(function))
    }
}

/// Splits a recorded path into its folders and its file name, whether Windows or Unix wrote it.
pub fn path_components(path: &str) -> Vec<&str> {
    path.split(['/', '\\'])
        .filter(|part| !matches!(*part, "" | "." | ".."))
        .collect()
}

/// Maps the name of each frame to its source file, leaving out frames that have none.
///
/// `is_file` says whether a path exists on disk near the sources.
pub(crate) fn match_files(
    profile: &Profile,
    files: &[SourceFile],
    is_file: &dyn Fn(&Path) -> bool,
) -> HashMap<Symbol, FileMatch> {
    let recorded = recorded_files(profile, files);
    let mut matches = match_cells(profile, files);
    for (path, file_match) in best_matches(&recorded, files, is_file) {
        matches.extend(
            recorded[path]
                .frames
                .iter()
                .map(|&frame| (frame, file_match)),
        );
    }
    matches
}

/// Like [`match_files`], for the paths of the `lines` that the compiler saw.
pub(crate) fn match_traced_files<'a>(
    lines: &'a [TracedLine],
    files: &[SourceFile],
    is_file: &dyn Fn(&Path) -> bool,
) -> HashMap<&'a str, FileMatch> {
    let mut recorded: HashMap<_, RecordedFile<'_>> = HashMap::default();
    for line in lines {
        // A trace and its log spell one file's path differently, and both spellings must match.
        recorded
            .entry(line.path.as_str())
            .or_default()
            .sightings
            .insert(Sighting {
                function: &line.function,
                line: line.number,
                is_first_line: false,
            });
    }
    let (absolute, relative) = recorded.into_iter().partition(|(path, _)| is_rooted(path));
    [absolute, relative]
        .iter()
        .flat_map(|recorded| best_matches(recorded, files, is_file))
        .collect()
}

/// The source file of each recorded path that has exactly one.
fn best_matches<'a>(
    recorded: &HashMap<&'a str, RecordedFile<'_>>,
    files: &[SourceFile],
    is_file: &dyn Fn(&Path) -> bool,
) -> HashMap<&'a str, FileMatch> {
    let mut candidates = Vec::new();
    for (path, record) in recorded {
        for (file_idx, file) in files.iter().enumerate() {
            if let Some(rating) = rate(path, record, file, is_file) {
                candidates.push(Candidate {
                    path,
                    file_idx,
                    rating,
                });
            }
        }
    }
    let mut matches = HashMap::default();
    for candidate in &candidates {
        if candidates
            .iter()
            .any(|other| candidate.is_rivalled_by(other))
        {
            continue;
        }
        let file_match = FileMatch {
            file_idx: candidate.file_idx,
            is_in_place: candidate.rating.is_in_place,
            cell: None,
        };
        matches.insert(candidate.path, file_match);
    }
    matches
}

/// Returns the module's class if `frame` is the `forward` that a module's call ran.
pub(crate) fn enclosing_class(profile: &Profile, frame: SpanId) -> Option<&str> {
    let is_forward = |id: SpanId| profile.name(id).ends_with(": forward");
    if !is_forward(frame) {
        return None;
    }
    let outer = profile
        .ancestors(frame)
        .find(|&id| profile.span(id).kind == SpanKind::Module || is_forward(id))?;
    // One `forward` may call another directly, as in `super().forward(x)`.
    if is_forward(outer) {
        return None;
    }
    Some(module_class(profile.name(outer)))
}

/// Whether a frame entered at `line` can be a call of `function`.
pub(crate) fn starts_on(module: &Module, function: &Function, line: u32) -> bool {
    function.kind == FunctionKind::Module
        || (module.line(function.range.start)..=module.line(function.header.start)).contains(&line)
}

/// Whether `line` is anywhere inside `function`.
pub(crate) fn spans_line(module: &Module, function: &Function, line: u32) -> bool {
    (module.line(function.range.start)..=module.line(function.range.end)).contains(&line)
}

/// What a profile says about one path.
#[derive(Default)]
struct RecordedFile<'a> {
    frames: HashSet<Symbol>,
    sightings: HashSet<Sighting<'a>>,
    /// The classes of the modules whose `forward` is in this file.
    classes: HashSet<&'a str>,
}

/// A function that the profile saw at a line.
#[derive(PartialEq, Eq, Hash)]
struct Sighting<'a> {
    function: &'a str,
    line: u32,
    /// Whether `line` is where the function starts, and not just somewhere inside it.
    is_first_line: bool,
}

/// A recorded path, and a source file that it may refer to.
struct Candidate<'a> {
    path: &'a str,
    file_idx: usize,
    rating: Rating,
}

impl Candidate<'_> {
    /// Whether `other` claims the same path or the same file, and fits at least as well.
    fn is_rivalled_by(&self, other: &Self) -> bool {
        if other.rating < self.rating {
            return false;
        }
        match (self.path == other.path, self.file_idx == other.file_idx) {
            (true, false) => true,
            // One file may be recorded under both a relative and an absolute path.
            (false, true) => !(self.rating.is_in_place && is_same_path(self.path, other.path)),
            _ => false,
        }
    }
}

fn is_same_path(a: &str, b: &str) -> bool {
    let a = path_components(a);
    let b = path_components(b);
    a.ends_with(&b) || b.ends_with(&a)
}

/// How well a source file fits a recorded path. Earlier fields matter more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rating {
    n_shared_components: usize,
    is_in_place: bool,
    n_confirmed: usize,
}

/// Collects what the profile says about each path whose file name is that of a source file.
fn recorded_files<'a>(
    profile: &'a Profile,
    files: &[SourceFile],
) -> HashMap<&'a str, RecordedFile<'a>> {
    let names: HashSet<_> = files
        .iter()
        .filter_map(|file| file.path.file_name()?.to_str())
        .collect();
    let mut frames = HashMap::default();
    let mut recorded: HashMap<_, RecordedFile<'_>> = HashMap::default();
    for (id, span) in profile
        .spans()
        .filter(|(_, span)| span.kind == SpanKind::Frame)
    {
        let frame = *frames.entry(span.name).or_insert_with(|| {
            let frame = profile.frame(span.name)?;
            let file_name = path_components(frame.path).pop()?;
            names.contains(file_name).then_some(frame)
        });
        let Some(frame) = frame else {
            continue;
        };
        let record = recorded.entry(frame.path).or_default();
        record.frames.insert(span.name);
        record.classes.extend(enclosing_class(profile, id));
        let sighting = |line, is_first_line| Sighting {
            function: frame.source_name(),
            line,
            is_first_line: is_first_line && frame.resumption().is_none(),
        };
        if profile.stacks == Stacks::CallSites || frame.line.is_none() {
            let lines = profile
                .children(id)
                .filter_map(|child| profile.span(child).call_line());
            record
                .sightings
                .extend(lines.map(|line| sighting(line, false)));
        } else {
            record
                .sightings
                .extend(frame.line.map(|line| sighting(line, !span.was_running)));
        }
    }
    // If no frame of a file has a line, only the functions' names can confirm a match. Line 0 makes
    // each function look as if it had moved.
    for record in recorded
        .values_mut()
        .filter(|record| record.sightings.is_empty())
    {
        let frames = record.frames.iter().filter_map(|&name| profile.frame(name));
        record.sightings = frames
            .map(|frame| Sighting {
                function: frame.function,
                line: 0,
                is_first_line: true,
            })
            .collect();
    }
    recorded
}

impl Sighting<'_> {
    /// Whether `module` has this function on this line.
    fn is_confirmed_by(&self, module: &Module) -> bool {
        let is_there = |function: &Function| {
            // A generator is entered again where it last yielded, which can be any line.
            if self.is_first_line && !function.is_generator {
                starts_on(module, function, self.line)
            } else {
                function.kind == FunctionKind::Module || spans_line(module, function, self.line)
            }
        };
        let is_function = module
            .functions()
            .any(|(_, function)| function.name == self.function && is_there(function));
        // The body of a class runs in a frame that is named after the class.
        is_function
            || module
                .classes()
                .any(|(_, class)| class.name == self.function)
    }
}

impl RecordedFile<'_> {
    /// Whether names alone suggest that this recorded file is `module`, although the file's lines
    /// have moved.
    fn is_recognisable_in(&self, module: &Module) -> bool {
        let known: Vec<_> = self
            .sightings
            .iter()
            .map(|sighting| sighting.function)
            .filter(|&name| {
                module
                    .functions()
                    .any(|(_, function)| function.name == name)
            })
            .collect();
        let is_distinctive =
            |name: &&str| !name.starts_with(['<', '_']) && !matches!(*name, "forward" | "main");
        let has_class = module
            .classes()
            .any(|(_, class)| self.classes.contains(class.name.as_str()));
        known.len() * 2 > self.sightings.len() && (has_class || known.iter().any(is_distinctive))
    }
}

/// Rates how well `file` fits the recorded `path`, or gives `None` if it must be another file.
fn rate(
    path: &str,
    record: &RecordedFile<'_>,
    file: &SourceFile,
    is_file: &dyn Fn(&Path) -> bool,
) -> Option<Rating> {
    let components = path_components(path);
    let n_shared = components
        .iter()
        .rev()
        .zip(file.path.iter().rev())
        .take_while(|(recorded, local)| **recorded == *local)
        .count();
    if n_shared == 0 {
        return None;
    }
    let sightings = &record.sightings;
    let n_confirmed = sightings
        .iter()
        .filter(|sighting| sighting.is_confirmed_by(&file.module))
        .count();
    let rating = Rating {
        n_shared_components: n_shared,
        is_in_place: n_confirmed == sightings.len(),
        n_confirmed,
    };
    let Some(&recorded_folder) = components.iter().rev().nth(n_shared) else {
        // The whole recorded path matches the end of the local path.
        return Some(rating);
    };

    // Read from the end, the paths first differ at `recorded_folder` and `local_folder`. If the
    // recorded folder exists on this machine too, the profile means the file in that folder.
    let local_folder = file.path.ancestors().nth(n_shared)?;
    let recorded_tail: PathBuf = components[components.len() - n_shared - 1..]
        .iter()
        .collect();
    if local_folder
        .parent()
        .is_some_and(|parent| is_file(&parent.join(recorded_tail)))
    {
        return None;
    }

    // A checkout may be renamed, but a package keeps its name. So if the local folder is a package
    // and the recorded path gives its packages by name, the two paths are files of two different
    // packages.
    let is_installed = components.iter().any(|part| part.ends_with("-packages"));
    let names_packages = is_installed || !is_rooted(path);
    let differs_in_package =
        is_file(&local_folder.join("__init__.py")) && !recorded_folder.ends_with("-packages");
    if differs_in_package && (names_packages || !rating.is_in_place) {
        return None;
    }

    if n_shared > 1 {
        return Some(rating);
    }
    // Only the file names agree, so the contents have to decide.
    let is_mostly_confirmed = n_confirmed * 2 > sightings.len();
    let fits = !is_torch(path) && (is_mostly_confirmed || record.is_recognisable_in(&file.module));
    fits.then_some(rating)
}

fn is_rooted(path: &str) -> bool {
    path.starts_with(['/', '\\', '.']) || path.get(1..2) == Some(":")
}

/// Whether a recorded path is a file of torch or torch_npu.
pub fn is_torch(path: &str) -> bool {
    let components = path_components(path);
    let package = components
        .iter()
        .rposition(|part| part.ends_with("-packages"))
        .map_or(0, |at| at + 1);
    matches!(components.get(package), Some(&"torch" | &"torch_npu"))
}

/// Whether a recorded path is code that users do not edit: torch's own, or the hooks that hotfuse
/// adds to a run.
pub fn is_plumbing(path: &str) -> bool {
    let is_hook = |folder: &&str| matches!(*folder, "hotfuse_record" | "hotfuse_layer");
    is_torch(path) || path_components(path).iter().any(is_hook)
}
