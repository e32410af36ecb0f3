//! Places compiled work on the lines that it was compiled from.

mod kernels;
mod lines;

use foldhash::HashMap;
use hotfuse_profile::{BreakCause, LineId, Nanos, Profile, RecompileCause, SpanKind};
use hotfuse_syntax::TextRange;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub(crate) use self::kernels::place_launches;
pub(crate) use self::lines::TracedPlaces;
use crate::attribute::function_name;
use crate::files::{SourceFile, is_plumbing, path_components};
use crate::ledger::Ledger;
use crate::places::FileCosts;

/// What `torch.compile` made of one file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CompiledCode {
    /// The qualified names of the functions that ran only compiled.
    pub functions: Vec<String>,
    pub graph_breaks: Vec<PlacedBreak>,
    pub recompilations: Vec<PlacedRecompilation>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacedBreak {
    pub range: TextRange,
    /// The whole lines of `range`, as they ran. An edit around the expression, even of its
    /// indentation, may have removed the break.
    pub source: String,
    pub cause: BreakCause,
    /// The file and the line of the break, if it is in unchecked code that `range` calls.
    pub beneath: Option<(String, u32)>,
    /// The host's time between the graphs on either side, in one step.
    pub time_outside: Option<Nanos>,
}

/// The recompilations that have one place and one cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacedRecompilation {
    pub range: TextRange,
    pub cause: RecompileCause,
    /// How many there were from the start of the run, and how long they took.
    pub count: usize,
    pub duration: Nanos,
    /// The part of `duration` that fell into the chosen steps.
    pub duration_in_steps: Nanos,
}

impl CompiledCode {
    /// The same facts after an edit. `moved` gives a range's new place, unless the edit touched it.
    pub(crate) fn followed(&self, moved: impl Fn(TextRange) -> Option<TextRange>) -> Self {
        let mut followed = self.clone();
        let follow = |range: &mut TextRange| moved(*range).map(|new| *range = new).is_some();
        followed
            .graph_breaks
            .retain_mut(|found| follow(&mut found.range));
        followed
            .recompilations
            .retain_mut(|found| follow(&mut found.range));
        followed
    }
}

/// Says for each span whether it runs as a part of compiled code.
pub(crate) fn compiled_spans(profile: &Profile) -> Vec<bool> {
    let mut is_compiled = vec![false; profile.spans().len()];
    let mut is_users_code = HashMap::default();
    for (id, span) in profile.spans() {
        let is_inside = span
            .parent()
            .is_some_and(|parent| is_compiled[parent.index()]);
        is_compiled[id.index()] = match span.kind {
            SpanKind::Compiled | SpanKind::Generated => true,
            SpanKind::Backward => profile.name(id).starts_with("CompiledFunctionBackward"),
            // At a graph break, a region calls the user's functions as they are.
            SpanKind::Frame if is_inside && !profile.is_rewritten(id) => {
                !*is_users_code.entry(span.name).or_insert_with(|| {
                    profile.frame(span.name).is_some_and(|frame| {
                        frame.path.ends_with(".py")
                            && !is_plumbing(frame.path)
                            && !is_generated(frame.path)
                    })
                })
            }
            _ => is_inside,
        };
    }
    is_compiled
}

/// Whether a recorded path names code that the compiler wrote.
pub(crate) fn is_generated(path: &str) -> bool {
    /// Inductor names a file after a hash of this many characters.
    const HASH_LENGTH: usize = 52;
    let name = path_components(path)
        .pop()
        .and_then(|name| name.strip_suffix(".py"));
    let is_hash = |name: &str| {
        name.len() == HASH_LENGTH && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    name.is_some_and(is_hash) || path.starts_with("<eval_with_key>")
}

/// Adds to each file's `costs` what the compiler made of that file.
pub(crate) fn annotate(
    profile: &Profile,
    ledger: &Ledger,
    files: &[SourceFile],
    traced: &TracedPlaces,
    costs: &mut [FileCosts],
) {
    let notes = &profile.compiler;
    let functions = notes
        .compiled_lines
        .iter()
        .filter_map(|&line| Some(traced.get(line)?.function));
    for function in functions.unique() {
        let name = function_name(&files[function.file_idx].module, function.id);
        let costs = &mut costs[function.file_idx];
        if !costs.has_eager_work(&name) {
            costs.compiled.functions.push(name);
        }
    }

    let innermost = |traceback: &[LineId]| {
        traceback
            .iter()
            .rev()
            .find_map(|&line| Some((line, traced.get(line)?)))
    };
    for found in &notes.graph_breaks {
        let Some((line, place)) = innermost(&found.traceback) else {
            continue;
        };
        let deepest = found.traceback.last().filter(|&&last| last != line);
        let deepest = deepest.map(|last| &notes.lines[last.index()]);
        let module = &files[place.function.file_idx].module;
        let range = place.range(files);
        costs[place.function.file_idx]
            .compiled
            .graph_breaks
            .push(PlacedBreak {
                range,
                source: module.text()[module.full_lines(range)]
                    .trim_end()
                    .to_owned(),
                cause: found.cause.clone(),
                beneath: deepest.and_then(|line| {
                    Some((path_components(&line.path).pop()?.to_owned(), line.number))
                }),
                time_outside: found
                    .time_outside
                    .map(|time| Nanos(time.0 / profile.steps.len().max(1) as i64)),
            });
    }

    for found in &notes.recompilations {
        let Some((_, place)) = innermost(&found.traceback) else {
            continue;
        };
        let range = place.range(files);
        let placed = &mut costs[place.function.file_idx].compiled.recompilations;
        let known = placed
            .iter()
            .position(|known| known.range == range && known.cause == found.cause);
        let position = known.unwrap_or_else(|| {
            placed.push(PlacedRecompilation {
                range,
                cause: found.cause.clone(),
                count: 0,
                duration: Nanos::ZERO,
                duration_in_steps: Nanos::ZERO,
            });
            placed.len() - 1
        });
        placed[position].count += 1;
        placed[position].duration += found.duration;
        if found.start.is_some_and(|start| ledger.covers(start)) {
            placed[position].duration_in_steps += found.duration;
        }
    }
}

impl FileCosts {
    /// Whether the function of this name called an operator outside compiled code.
    fn has_eager_work(&self, function: &str) -> bool {
        let own = self
            .places
            .iter()
            .filter(|place| self.function_of(place).name == function);
        own.flat_map(|place| &place.sites)
            .any(|site| site.label.is_none())
    }
}
