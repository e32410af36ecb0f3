//! Works out which expression caused each child of a frame.
//!
//! A profile says at best which line made a call, and `a * b` leaves no Python event at all. But the
//! children come in evaluation order, so they spell a path through the function's [`Graph`]. The best
//! path names their expressions; where paths tie, the answer is a line or the function, not a guess.

mod describe;
mod emitter;
mod events;
mod graph;
mod names;
mod search;

use foldhash::HashMap;
use hotfuse_profile::{Profile, SpanKind, Stacks};
use hotfuse_syntax::{FunctionId, Module, TextRange};
use itertools::Itertools;

use self::emitter::{MISFIT, Penalty};
pub(crate) use self::events::{Child, Events, module_class};
use self::graph::{Graph, Point};
pub(crate) use self::search::Cut;
use self::search::{Move, Options};

/// Bounds the search's memory. A longer call is aligned in pieces.
const MAX_CELLS: usize = 4 << 20;
/// For a line inside the expression other than its own, as older Pythons report.
const OTHER_LINE: Penalty = 3;

/// What a profile's frames can be expected to show.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tracing {
    /// Every call, of a Python or a C function, is an event.
    traces_calls: bool,
    /// One frame may stand for several calls in a row.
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
    /// One for each child.
    pub(crate) origins: Vec<Origin>,
    /// The recorded line and the present line of each child that has both.
    pub(crate) lines: Vec<(u32, u32)>,
    pub(crate) penalty: Penalty,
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

    /// The lines on which something can happen.
    pub(crate) fn lines(&self) -> impl Iterator<Item = u32> {
        self.graph
            .points
            .iter()
            .map(|point| point.own_line)
            .unique()
    }

    /// `None` if the function cannot have made this call. `shift` is how far it has moved down since the
    /// recording; without one, recorded lines are not used.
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
            let origins = paths
                .causes
                .iter()
                .zip(*piece)
                .map(|(causes, child)| self.origin(causes, line_of(child)));
            alignment.origins.extend(origins);
            let lines =
                paths
                    .causes
                    .iter()
                    .zip(*piece)
                    .filter_map(|(causes, child)| match causes[..] {
                        [Some(point_idx)] => {
                            Some((child.line?, self.graph.points[point_idx].own_line))
                        }
                        _ => None,
                    });
            alignment.lines.extend(lines);
        }
        Some(alignment)
    }

    fn options(&self, events: &Events<'_>, child: Child, line: Option<u32>) -> Options {
        let event = events.get(child);
        let mut moves = Vec::new();
        for (point_idx, point) in self.graph.points.iter().enumerate() {
            let Some(distance) = line_penalty(point, line) else {
                continue;
            };
            let step = |from, penalty| Move {
                point_idx,
                from,
                to: point.to,
                penalty: penalty + distance,
            };
            moves.extend(
                point
                    .emitter
                    .first(event)
                    .map(|penalty| step(point.from, penalty)),
            );
            moves.extend(
                point
                    .emitter
                    .again(event)
                    .map(|penalty| step(point.to, penalty)),
            );
        }
        let is_on_idle_line = event.has_cost
            && self
                .graph
                .points
                .iter()
                .all(|point| line_penalty(point, line).is_none());
        Options {
            moves,
            stray: if is_on_idle_line && line.is_some() {
                MISFIT
            } else {
                emitter::stray(event)
            },
        }
    }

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

fn line_penalty(point: &Point, line: Option<u32>) -> Option<Penalty> {
    match line {
        Some(line) if line != point.own_line => (point.first_line..=point.last_line)
            .contains(&line)
            .then_some(OTHER_LINE),
        _ => Some(0),
    }
}
