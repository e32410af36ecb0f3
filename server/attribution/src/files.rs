//! Tells which source file a profile's path means. Profiles come from other machines, so only the end of
//! a path can agree, and the functions in the file have to bear it out.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hotfuse_profile::{Profile, SpanId, SpanKind, Stacks, Symbol};
use hotfuse_syntax::{Function, FunctionKind, Module};

use crate::align::module_class;

#[derive(Clone, Debug)]
pub struct SourceFile {
    /// Absolute.
    pub path: PathBuf,
    pub module: Arc<Module>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileMatch {
    pub(crate) file_idx: usize,
    /// Every recorded function is still on its recorded line.
    pub(crate) is_in_place: bool,
}

/// The folders and the name in a recorded path, whichever system wrote it.
pub fn path_components(path: &str) -> Vec<&str> {
    path.split(['/', '\\'])
        .filter(|part| !matches!(*part, "" | "." | ".."))
        .collect()
}

/// The file of each frame name that has one. `is_file` looks at the disk around the sources.
pub(crate) fn match_files(
    profile: &Profile,
    files: &[SourceFile],
    is_file: &dyn Fn(&Path) -> bool,
) -> HashMap<Symbol, FileMatch> {
    let recorded = recorded_files(profile, files);
    let mut pairs = Vec::new();
    for (path, record) in &recorded {
        let rate = |(file_idx, file)| {
            Some(Pair {
                path,
                file_idx,
                rating: rate(path, record, file, is_file)?,
            })
        };
        pairs.extend(files.iter().enumerate().filter_map(rate));
    }
    // One file may be recorded under several spellings of its path.
    let is_respelled = |a: &str, b: &str| {
        let a = path_components(a);
        let b = path_components(b);
        a.ends_with(&b) || b.ends_with(&a)
    };
    let is_unrivalled = |pair: &&Pair<'_>| {
        pairs.iter().all(
            |other| match (other.path == pair.path, other.file_idx == pair.file_idx) {
                (true, false) => other.rating < pair.rating,
                (false, true) => {
                    other.rating < pair.rating
                        || pair.rating.is_in_place && is_respelled(pair.path, other.path)
                }
                _ => true,
            },
        )
    };
    let mut matches = HashMap::default();
    for pair in pairs.iter().filter(is_unrivalled) {
        let found = FileMatch {
            file_idx: pair.file_idx,
            is_in_place: pair.rating.is_in_place,
        };
        matches.extend(
            recorded[pair.path]
                .frames
                .iter()
                .map(|&frame| (frame, found)),
        );
    }
    matches
}

/// The class of the module whose call led straight to this frame.
pub(crate) fn enclosing_class(profile: &Profile, frame: SpanId) -> Option<&str> {
    let is_forward = |id: SpanId| profile.name(id).ends_with(": forward");
    let outer = profile
        .ancestors(frame)
        .find(|&id| profile.span(id).kind == SpanKind::Module || is_forward(id))?;
    (is_forward(frame) && !is_forward(outer)).then(|| module_class(profile.name(outer)))
}

/// Whether a frame entered at `line` can be a call of `function`.
pub(crate) fn starts_on(module: &Module, function: &Function, line: u32) -> bool {
    function.kind == FunctionKind::Module
        || (module.line(function.range.start)..=module.line(function.header.start)).contains(&line)
}

pub(crate) fn spans_line(module: &Module, function: &Function, line: u32) -> bool {
    (module.line(function.range.start)..=module.line(function.range.end)).contains(&line)
}

/// What a profile says about one path.
#[derive(Default)]
struct Record<'a> {
    frames: HashSet<Symbol>,
    sightings: HashSet<Sighting<'a>>,
    classes: HashSet<&'a str>,
}

#[derive(PartialEq, Eq, Hash)]
struct Sighting<'a> {
    function: &'a str,
    line: u32,
    /// Otherwise the line is somewhere inside the function.
    is_first_line: bool,
}

struct Pair<'a> {
    path: &'a str,
    file_idx: usize,
    rating: Rating,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rating {
    n_shared_components: usize,
    is_in_place: bool,
    n_confirmed: usize,
}

fn recorded_files<'a>(profile: &'a Profile, files: &[SourceFile]) -> HashMap<&'a str, Record<'a>> {
    let names: HashSet<_> = files
        .iter()
        .filter_map(|file| file.path.file_name()?.to_str())
        .collect();
    let mut frames = HashMap::default();
    let mut recorded: HashMap<_, Record<'_>> = HashMap::default();
    for (id, span) in profile
        .spans()
        .filter(|(_, span)| span.kind == SpanKind::Frame)
    {
        let Some(frame) = *frames.entry(span.name).or_insert_with(|| {
            let frame = profile.frame(span.name)?;
            names
                .contains(path_components(frame.path).last()?)
                .then_some(frame)
        }) else {
            continue;
        };
        let record = recorded.entry(frame.path).or_default();
        record.frames.insert(span.name);
        record.classes.extend(enclosing_class(profile, id));
        let sighting = |line, is_first_line| Sighting {
            function: frame.function,
            line,
            is_first_line,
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
    // Where no frame has a line, the names alone must bear the file out, as if every function had moved.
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

fn rate(
    path: &str,
    record: &Record<'_>,
    file: &SourceFile,
    is_file: &dyn Fn(&Path) -> bool,
) -> Option<Rating> {
    let components = path_components(path);
    let local = file.path.iter().rev();
    let n_shared = components
        .iter()
        .rev()
        .zip(local)
        .take_while(|(recorded, local)| **recorded == *local)
        .count();
    if n_shared == 0 {
        return None;
    }
    let module = &file.module;
    let named = |name| {
        module
            .functions()
            .map(|(_, function)| function)
            .filter(move |function| function.name == name)
    };
    let is_confirmed = |sighting: &&Sighting<'_>| {
        // A resumed generator is entered where it last yielded; a class body is a frame named after it.
        module.functions().any(|(_, function)| {
            function.name == sighting.function
                && match sighting.is_first_line && !function.is_generator {
                    true => starts_on(module, function, sighting.line),
                    false => {
                        function.kind == FunctionKind::Module
                            || spans_line(module, function, sighting.line)
                    }
                }
        }) || module
            .classes()
            .any(|(_, class)| class.name == sighting.function)
    };
    let n_sightings = record.sightings.len();
    let n_confirmed = record.sightings.iter().filter(is_confirmed).count();
    let rating = Rating {
        n_shared_components: n_shared,
        is_in_place: n_confirmed == n_sightings,
        n_confirmed,
    };
    let Some(&recorded_folder) = components.iter().rev().nth(n_shared) else {
        return Some(rating);
    };

    // The paths part at this folder. If the recorded one exists beside it, that is the file meant.
    let folder = file.path.ancestors().nth(n_shared)?;
    let recorded_tail: PathBuf = components[components.len() - n_shared - 1..]
        .iter()
        .collect();
    if folder
        .parent()
        .is_some_and(|parent| is_file(&parent.join(recorded_tail)))
    {
        return None;
    }
    let is_installed = components.iter().any(|part| part.ends_with("-packages"));
    let names_packages =
        is_installed || !(path.starts_with(['/', '\\', '.']) || path.get(1..2) == Some(":"));
    let parts_at_package =
        is_file(&folder.join("__init__.py")) && !recorded_folder.ends_with("-packages");
    if parts_at_package && (names_packages || !rating.is_in_place)
        || n_shared == 1 && is_torch(path)
    {
        return None;
    }
    let is_known = |sighting: &&Sighting<'_>| named(sighting.function.to_owned()).next().is_some();
    let known: Vec<_> = record.sightings.iter().filter(is_known).collect();
    let is_distinctive =
        |name: &str| !name.starts_with(['<', '_']) && !matches!(name, "forward" | "main");
    let is_recognised = known
        .iter()
        .any(|sighting| is_distinctive(sighting.function))
        || module
            .classes()
            .any(|(_, class)| record.classes.contains(class.name.as_str()));
    (n_shared > 1
        || n_confirmed * 2 > n_sightings
        || known.len() * 2 > n_sightings && is_recognised)
        .then_some(rating)
}

/// Whether a recorded path lies in torch or torch_npu, whose frames are plumbing to most users.
pub fn is_torch(path: &str) -> bool {
    let components = path_components(path);
    let package = components
        .iter()
        .rposition(|part| part.ends_with("-packages"))
        .map_or(0, |at| at + 1);
    matches!(components.get(package), Some(&"torch" | &"torch_npu"))
}

/// Likewise, or in the code that `hotfuse record` adds to a run.
pub fn is_plumbing(path: &str) -> bool {
    is_torch(path) || path_components(path).contains(&"hotfuse_record")
}
