//! Works out which expression caused each child of a frame.
//!
//! At best a profile says which line made a call, and `a * b` leaves no Python event at all. But a
//! frame's children come in the order of evaluation, so they trace a path through the function's
//! [`Graph`]. Each way to explain the children has a penalty, and the path with the lowest total
//! names each child's expression. Where paths tie, the answer is only a line or the whole function.

mod describe;
mod emitter;
mod events;
mod graph;
mod names;
mod search;

use foldhash::HashMap;
use hotfuse_profile::{Profile, SpanKind, Stacks};
use hotfuse_syntax::{Cell, FunctionId, Module, TextRange};
use itertools::Itertools;

use self::emitter::{MISFIT, Penalty};
pub use self::events::module_class;
pub(crate) use self::events::{Child, Events};
use self::graph::{Graph, Point};
pub(crate) use self::search::Cut;
use self::search::{Move, Options};

/// The most cells that one search may hold. A search needs one cell for each pair of an event and a
/// state. A call that needs more cells is aligned in pieces.
const MAX_CELLS: usize = 4 << 20;
/// The penalty for an event that is recorded on another line of a multi-line expression, as older
/// versions of Python report it.
const OTHER_LINE: Penalty = 3;

/// What a profile's frames can be expected to show.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tracing {
    /// Whether every call of a Python or a C function is recorded as an event.
    traces_calls: bool,
    /// Whether one frame may stand for several calls in a row.
    merges_calls: bool,
}

impl Tracing {
    pub(crate) fn of(profile: &Profile) -> Self {
        Self {
            traces_calls: profile
                .spans()
                .any(|(_, span)| span.kind == SpanKind::Builtin),
            merges_calls: profile.stacks == Stacks::CallSites,
        }
    }
}

/// Where one child came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    Expression(TextRange),
    Line(u32),
    Function,
}

pub(crate) struct Alignment {
    /// The origin of each child.
    pub(crate) origins: Vec<Origin>,
    /// The lines of the children that have both a recorded line and a single cause.
    pub(crate) lines: Vec<MovedLine>,
    pub(crate) penalty: Penalty,
}

/// One line's number at the time of the recording, and its number now.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MovedLine {
    pub(crate) recorded: u32,
    pub(crate) present: u32,
}

/// Aligns calls with one function.
pub(crate) struct Aligner {
    graph: Graph,
}

impl Aligner {
    pub(crate) fn new(module: &Module, function: FunctionId, tracing: Tracing) -> Self {
        Self {
            graph: Graph::new(module, function, tracing),
        }
    }

    /// Aligns calls that each run some of the top-level statements of a notebook's cell.
    pub(crate) fn of_cell(module: &Module, cell: Cell, tracing: Tracing) -> Self {
        Self {
            graph: Graph::of_cell(module, cell, tracing),
        }
    }

    /// The lines of the function that can cause an event.
    pub(crate) fn lines(&self) -> impl Iterator<Item = u32> {
        self.graph
            .points
            .iter()
            .map(|point| point.own_line)
            .unique()
    }

    /// Finds the origin of each of a call's `children`, or gives `None` if the function cannot have
    /// made that call.
    ///
    /// `shift` is how many lines the function has moved down since the recording. If `shift` is
    /// `None`, the recorded lines are ignored.
    pub(crate) fn align(
        &self,
        events: &Events<'_>,
        children: &[Child],
        shift: Option<i64>,
        cut: Cut,
    ) -> Option<Alignment> {
        let line_of = |child: &Child| u32::try_from(i64::from(child.line?) + shift?).ok();
        let options: HashMap<_, _> = children
            .iter()
            .unique()
            .map(|child| (*child, self.options(events, *child, line_of(child))))
            .collect();
        let pieces: Vec<_> = children
            .chunks((MAX_CELLS / self.graph.n_states).max(64))
            .collect();
        let mut alignment = Alignment {
            origins: Vec::with_capacity(children.len()),
            lines: Vec::new(),
            penalty: 0,
        };
        for (position, piece) in pieces.iter().enumerate() {
            let cut = Cut {
                at_start: cut.at_start || position > 0,
                at_end: cut.at_end || position + 1 < pieces.len(),
            };
            let paths = search::search(
                &self.graph,
                &piece.iter().map(|child| &options[child]).collect_vec(),
                cut,
            );
            if paths.penalty >= MISFIT {
                return None;
            }
            alignment.penalty = alignment.penalty.saturating_add(paths.penalty);
            for (causes, child) in paths.causes.iter().zip(*piece) {
                alignment.origins.push(self.origin(causes, line_of(child)));
                if let (Some(recorded), &[Some(point_idx)]) = (child.line, &causes[..]) {
                    let present = self.graph.points[point_idx].own_line;
                    alignment.lines.push(MovedLine { recorded, present });
                }
            }
        }
        Some(alignment)
    }

    /// Every move of the graph that can explain `child`, whose line in the present source is
    /// `line`.
    fn options(&self, events: &Events<'_>, child: Child, line: Option<u32>) -> Options {
        let event = events.get(child);
        let mut moves = Vec::new();
        let mut line_has_points = false;
        for (point_idx, point) in self.graph.points.iter().enumerate() {
            let Some(distance) = line_penalty(point, line) else {
                continue;
            };
            line_has_points = true;
            let move_from = |from, penalty| Move {
                point_idx,
                from,
                to: point.to,
                penalty: penalty + distance,
            };
            if let Some(penalty) = point.emitter.first(event) {
                moves.push(move_from(point.from, penalty));
            }
            if let Some(penalty) = point.emitter.again(event) {
                moves.push(move_from(point.to, penalty));
            }
        }
        // An operator cannot have come from a line on which nothing runs, so the source has
        // changed.
        let stray = if event.has_cost && line.is_some() && !line_has_points {
            MISFIT
        } else {
            emitter::stray(event)
        };
        Options { moves, stray }
    }

    /// The most exact origin that all of an event's possible `causes` have in common.
    fn origin(&self, causes: &[Option<usize>], recorded_line: Option<u32>) -> Origin {
        let points: Option<Vec<_>> = causes
            .iter()
            .map(|cause| Some(&self.graph.points[(*cause)?]))
            .collect();
        let Some(points) = points else {
            return Origin::Function;
        };
        if let Ok(range) = points.iter().map(|point| point.range).all_equal_value() {
            return Origin::Expression(range);
        }
        let shared_line = points
            .iter()
            .map(|point| point.own_line)
            .all_equal_value()
            .ok();
        recorded_line
            .or(shared_line)
            .map_or(Origin::Function, Origin::Line)
    }
}

/// The penalty for `point` causing an event on `line`, or `None` if the point is not on that line.
fn line_penalty(point: &Point, line: Option<u32>) -> Option<Penalty> {
    match line {
        Some(line) if line != point.own_line => (point.first_line..=point.last_line)
            .contains(&line)
            .then_some(OTHER_LINE),
        _ => Some(0),
    }
}
