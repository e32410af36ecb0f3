//! Graph breaks and recompilations, with their reasons from the log and their cost from the trace.

use foldhash::HashMap;
use itertools::Itertools;

use super::log::Log;
use super::spans::{is_region, region_id};
use super::{BreakCause, GraphBreak, LineId, Recompilation, RecompileCause};
use crate::frame::Frame;
use crate::model::{Profile, SpanId, SpanKind};
use crate::time::Nanos;

/// The frames that run in the place of compiled functions.
fn rewritten_frames(profile: &Profile) -> impl Iterator<Item = (SpanId, Frame<'_>)> {
    let rewritten = profile.spans().filter(|&(id, _)| profile.is_rewritten(id));
    rewritten.filter_map(|(id, span)| Some((id, profile.frame(span.name)?)))
}

pub(super) fn compiled_lines(profile: &Profile, log: &mut Log) -> Vec<LineId> {
    let mut lines = std::mem::take(&mut log.compiled_lines);
    let frames = rewritten_frames(profile).unique_by(|&(id, _)| profile.span(id).name);
    lines.extend(frames.map(|(_, frame)| log.lines.of_frame(frame)));
    let launches = log.graphs.iter().flat_map(|graph| &graph.launches);
    lines.extend(launches.flat_map(|launch| &launch.tracebacks).flatten());
    lines.into_iter().unique().collect()
}

pub(super) fn graph_breaks(profile: &Profile, log: &mut Log) -> Vec<GraphBreak> {
    let mut pauses: HashMap<LineId, Nanos> = HashMap::default();
    for (id, frame) in rewritten_frames(profile) {
        if let Some((_, line)) = frame.resumption() {
            let line = log.lines.of_frame(Frame {
                line: Some(line),
                ..frame
            });
            *pauses.entry(line).or_default() += pause_before(profile, id);
        }
    }
    if log.breaks.is_empty() {
        let seen = pauses.into_iter().sorted();
        return seen
            .map(|(line, time)| GraphBreak {
                traceback: vec![line],
                cause: BreakCause::Unknown,
                time_outside: Some(time),
            })
            .collect();
    }

    // A trace's paths lack the folder that they were imported from.
    let pause_at = |logged: &LineId| {
        let logged = log.lines.get(*logged);
        pauses.iter().find_map(|(&seen, &time)| {
            let seen = log.lines.get(seen);
            (seen.number == logged.number && logged.path.ends_with(&seen.path)).then_some(time)
        })
    };
    let position = |line: &LineId| (&log.lines.get(*line).path, log.lines.get(*line).number);
    log.breaks
        .iter()
        .filter(|(_, cause)| *cause != BreakCause::Requested)
        .unique_by(|(traceback, _)| traceback.last().map(position))
        .map(|(traceback, cause)| GraphBreak {
            traceback: traceback.clone(),
            cause: cause.clone(),
            time_outside: traceback.iter().rev().find_map(pause_at),
        })
        .collect()
}

/// The time from the end of the last graph before the `resumed` frame to that frame's start,
/// without any compiling.
fn pause_before(profile: &Profile, resumed: SpanId) -> Nanos {
    let start = profile.span(resumed).start;
    let Some(broken) = profile
        .ancestors(resumed)
        .find(|&outer| profile.is_rewritten(outer))
    else {
        return Nanos::ZERO;
    };
    let mut pause = start - profile.span(broken).start;
    for id in profile.subtree(broken).take_while(|&id| id < resumed) {
        let span = profile.span(id);
        match span.kind {
            SpanKind::Compiled if !is_region(profile.name(id)) => {
                pause = pause.min(start - span.end())
            }
            SpanKind::Compilation => pause = pause - span.duration,
            _ => {}
        }
    }
    pause.max(Nanos::ZERO)
}

/// What the trace shows of one compilation.
struct Seen {
    region: SpanId,
    start: Nanos,
    duration: Nanos,
}

pub(super) fn recompilations(profile: &Profile, log: &mut Log) -> Vec<Recompilation> {
    let is_repeat = |id: &str| !id.ends_with("/0");
    let mut seen = seen_compilations(profile);
    let mut all = Vec::new();
    for logged in log
        .compilations
        .iter()
        .filter(|logged| is_repeat(&logged.id))
    {
        let seen = seen.remove(logged.id.as_str());
        all.push(Recompilation {
            traceback: logged.traceback.clone(),
            cause: logged.cause.clone(),
            duration: seen.as_ref().map_or(logged.duration, |seen| seen.duration),
            start: seen.map(|seen| seen.start),
        });
    }
    let unlogged = seen.into_iter().filter(|(id, _)| is_repeat(id));
    for (_, seen) in unlogged.sorted_by_key(|(_, seen)| seen.start) {
        let mut frames = profile
            .children(seen.region)
            .filter_map(|child| profile.frame(profile.span(child).name));
        all.extend(frames.next().map(|frame| Recompilation {
            traceback: vec![log.lines.of_frame(frame)],
            cause: RecompileCause::Unknown,
            duration: seen.duration,
            start: Some(seen.start),
        }));
    }
    all
}

/// The compilations during the recording, by their ids. A forward pass is compiled just before its
/// region first runs, and a backward pass inside its own first node.
fn seen_compilations(profile: &Profile) -> HashMap<&str, Seen> {
    let mut seen: HashMap<&str, Seen> = HashMap::default();
    for (id, span) in profile
        .spans()
        .filter(|(_, span)| span.kind == SpanKind::Compilation)
    {
        let is_for_backward = profile
            .ancestors(id)
            .any(|outer| profile.name(outer).starts_with("CompiledFunctionBackward"));
        let region = if is_for_backward {
            profile.region_of(id)
        } else {
            let mut later = (id.0 + 1..profile.spans.len() as u32).map(SpanId);
            later.find(|&next| {
                matches!(
                    profile.span(next).kind,
                    SpanKind::Compiled | SpanKind::Compilation
                )
            })
        };
        if let Some(region) = region
            && let Some(compilation) = region_id(profile.name(region))
        {
            let first = Seen {
                region,
                start: span.start,
                duration: Nanos::ZERO,
            };
            seen.entry(compilation).or_insert(first).duration += span.duration;
        }
    }
    seen
}
