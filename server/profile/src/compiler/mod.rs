//! What `torch.compile` did in a run.
//!
//! The trace shows the compiled regions, and the kernels and library calls in them. The compile
//! [`log`] that torch writes under `TORCH_TRACE` adds the source lines of each kernel, the graph
//! breaks, and the reasons for compiling again.

mod events;
mod graphs;
mod join;
mod log;
mod reasons;
mod spans;
mod traceback;

use std::path::Path;

use serde::{Deserialize, Serialize};

use self::log::Log;
pub(crate) use self::log::logs_beside;
pub use self::reasons::{BreakCause, RecompileCause};
use self::spans::Marker;
pub(crate) use self::spans::{
    classify_python, drop_compilers_work, is_marker, span_kind, take_markers,
};
use crate::model::{Profile, SpanId, SpanKind};
use crate::time::Nanos;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CompilerNotes {
    /// The source lines that the other fields refer to.
    pub lines: Vec<TracedLine>,
    /// A line of each function that the compiler put into a graph.
    pub compiled_lines: Vec<LineId>,
    pub graph_breaks: Vec<GraphBreak>,
    pub recompilations: Vec<Recompilation>,
    /// Whether compiled code ran of which no log says what functions it holds.
    pub is_opaque: bool,
    pub provenances: Vec<Provenance>,
    /// Each kernel or library call whose source is known, with an index into `provenances`.
    pub launches: Vec<(SpanId, u32)>,
    #[serde(skip)]
    markers: Vec<Marker>,
    /// The ids of the trace's processes, which tell its log from the logs of other runs.
    #[serde(skip)]
    processes: Vec<u64>,
}

/// An index into [`CompilerNotes::lines`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LineId(u32);

/// A line of source as the compiler saw it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TracedLine {
    pub path: String,
    pub number: u32,
    pub function: String,
    /// The line's text without its indentation. It is empty where the log does not quote it.
    pub code: String,
    /// The expression, as a range of the characters of `code`.
    pub columns: Option<(usize, usize)>,
}

/// The expressions that one kernel or library call computes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Provenance {
    /// The calls that led to each expression, the outermost first.
    pub tracebacks: Vec<Vec<LineId>>,
    /// Whether several functions compiled to this same graph. torch's cache then gives all of them
    /// the lines of the first.
    pub may_be_borrowed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GraphBreak {
    /// The calls that led to the break, the outermost first.
    pub traceback: Vec<LineId>,
    pub cause: BreakCause,
    /// The host's time between the graphs on either side, in all steps. `None` if no graph was seen
    /// to resume here.
    pub time_outside: Option<Nanos>,
}

/// One compilation of a function that had been compiled before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recompilation {
    /// The function's first line, followed by the line that read the changed value if that is known.
    pub traceback: Vec<LineId>,
    pub cause: RecompileCause,
    pub duration: Nanos,
    /// When it began, if that was during the recording.
    pub start: Option<Nanos>,
}

impl LineId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl CompilerNotes {
    pub(crate) fn new<'a>(markers: Vec<Marker>, processes: impl Iterator<Item = &'a str>) -> Self {
        Self {
            markers,
            processes: processes.filter_map(|id| id.parse().ok()).collect(),
            ..Self::default()
        }
    }
}

impl Profile {
    /// The compiled region that `id` is a part of. For backward work, that is the region which ran
    /// the forward pass.
    pub fn region_of(&self, id: SpanId) -> Option<SpanId> {
        let is_region = |&outer: &SpanId| spans::is_region(self.name(outer));
        let around = |id| std::iter::once(id).chain(self.ancestors(id));
        let nearest = around(id)
            .find(|outer| is_region(outer) || self.span(*outer).kind == SpanKind::Backward)?;
        if is_region(&nearest) {
            return Some(nearest);
        }
        around(self.span(nearest).forward()?).find(is_region)
    }

    /// Whether the frame `id` runs the code that the compiler wrote in the place of a function's own.
    pub fn is_rewritten(&self, id: SpanId) -> bool {
        let span = self.span(id);
        let is_in_region = |parent| {
            self.span(parent).kind == SpanKind::Compiled && spans::is_region(self.name(parent))
        };
        span.kind == SpanKind::Frame && span.parent().is_some_and(is_in_region)
    }
}

/// Fills in the profile's [`CompilerNotes`], with the help of the log beside `path` if there is one.
pub(crate) fn look_inside(profile: &mut Profile, path: &Path) {
    let mut kinds = profile.spans.iter().map(|span| span.kind);
    if !kinds.any(|kind| matches!(kind, SpanKind::Compiled | SpanKind::Compilation)) {
        return;
    }
    let markers = std::mem::take(&mut profile.compiler.markers);
    let found = Log::beside(path, &profile.compiler.processes);
    let warning = warning(&found, profile);
    profile.warnings.extend(warning);

    let mut log = found.unwrap_or_default();
    let (provenances, launches) = join::launches(profile, &log, &markers);
    let graph_breaks = events::graph_breaks(profile, &mut log);
    let recompilations = events::recompilations(profile, &mut log);
    let is_opaque = log.compiled_lines.is_empty();
    let compiled_lines = events::compiled_lines(profile, &mut log);
    profile.compiler = CompilerNotes {
        lines: log.lines.into_list(),
        compiled_lines,
        graph_breaks,
        recompilations,
        is_opaque,
        provenances,
        launches,
        ..CompilerNotes::default()
    };
    spans::shorten_names(profile);
}

/// Says why compiled code cannot be placed on its own lines, and how to record that.
fn warning(found: &Result<Log, log::Absence>, profile: &Profile) -> Option<String> {
    const CONSEQUENCE: &str = "compiled code is shown on the call that launched it";
    const HOW_TO_RECORD: &str = "use `hotfuse record`, or set INDUCTOR_PROVENANCE=1, and TORCH_TRACE to the profile's folder";
    let cause = match found {
        Ok(log) if log.is_damaged => {
            return Some("a part of the compile log is damaged, so some compiled code may be shown on the call that launched it".to_owned());
        }
        Ok(log) if log.lacks_provenance() => {
            let version = profile.versions.torch.as_deref();
            let version =
                version.map_or_else(String::new, |version| format!(" (this is {version})"));
            return Some(format!(
                "the compile log does not say which lines each kernel came from, so {CONSEQUENCE}; that needs torch 2.9 or later{version}, and INDUCTOR_PROVENANCE=1, which `hotfuse record` sets"
            ));
        }
        Ok(_) => return None,
        Err(_) if profile.stacks == crate::Stacks::None => return None,
        Err(absence) => absence,
    };
    Some(format!("{cause}, so {CONSEQUENCE}; {HOW_TO_RECORD}"))
}
