//! The cheapest paths through a [`Graph`] that leave a given sequence of events.

use super::emitter::Penalty;
use super::graph::{Graph, State};

const IMPOSSIBLE: Penalty = Penalty::MAX;
/// A path must be better than every other by this much to be believed.
const MARGIN: Penalty = 2;

/// The ways to explain one event.
pub(super) struct Options {
    pub(super) moves: Vec<Move>,
    /// The penalty for leaving it unexplained.
    pub(super) stray: Penalty,
}

pub(super) struct Move {
    pub(super) point_idx: usize,
    pub(super) from: State,
    pub(super) to: State,
    pub(super) penalty: Penalty,
}

/// Whether the events may begin or end anywhere in the function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cut {
    pub(crate) at_start: bool,
    pub(crate) at_end: bool,
}

pub(super) struct Paths {
    pub(super) penalty: Penalty,
    /// For each event, the points that cause it on the best paths; `None` where one leaves it unexplained.
    pub(super) causes: Vec<Vec<Option<usize>>>,
}

/// Runs Viterbi's recurrence in both directions, which prices the best path through every single move.
pub(super) fn search(graph: &Graph, events: &[&Options], cut: Cut) -> Paths {
    let row = |is_cut: bool, states: &[State]| {
        let mut row = vec![if is_cut { 0 } else { IMPOSSIBLE }; graph.n_states];
        states.iter().for_each(|&state| row[state] = 0);
        row
    };
    let stayed = |row: &[Penalty], stray| {
        row.iter()
            .map(|so_far| so_far.saturating_add(stray))
            .collect::<Vec<_>>()
    };

    let mut before = vec![row(cut.at_start, &graph.starts)];
    spread_forward(graph, &mut before[0]);
    for (event_idx, options) in events.iter().enumerate() {
        let last = &before[event_idx];
        let mut next = stayed(&before[event_idx], options.stray);
        for step in &options.moves {
            next[step.to] = next[step.to].min(last[step.from].saturating_add(step.penalty));
        }
        spread_forward(graph, &mut next);
        before.push(next);
    }

    let mut after = row(cut.at_end, &graph.ends);
    spread_backward(graph, &mut after);
    let through = |before: &[Penalty], after: &[Penalty]| {
        before
            .iter()
            .zip(after)
            .map(|(before, after)| before.saturating_add(*after))
            .min()
            .unwrap_or(IMPOSSIBLE)
    };
    let penalty = through(&before[events.len()], &after);
    let is_close = |total: Penalty| total < penalty.saturating_add(MARGIN);
    let mut causes = vec![Vec::new(); events.len()];
    for (event_idx, options) in events.iter().enumerate().rev() {
        let mut earlier = stayed(&after, options.stray);
        if is_close(through(&before[event_idx], &earlier)) {
            causes[event_idx].push(None);
        }
        for step in &options.moves {
            let rest = after[step.to].saturating_add(step.penalty);
            earlier[step.from] = earlier[step.from].min(rest);
            if is_close(before[event_idx][step.from].saturating_add(rest)) {
                causes[event_idx].push(Some(step.point_idx));
            }
        }
        spread_backward(graph, &mut earlier);
        after = earlier;
    }
    Paths { penalty, causes }
}

fn spread_forward(graph: &Graph, row: &mut [Penalty]) {
    while relax(
        row,
        graph
            .jumps
            .iter()
            .map(|jump| (jump.from, jump.to, jump.penalty)),
    ) && graph.has_loop
    {}
}

fn spread_backward(graph: &Graph, row: &mut [Penalty]) {
    while relax(
        row,
        graph
            .jumps
            .iter()
            .rev()
            .map(|jump| (jump.to, jump.from, jump.penalty)),
    ) && graph.has_loop
    {}
}

/// Says whether anything improved. In source order, one round settles a graph without loops.
fn relax(row: &mut [Penalty], jumps: impl Iterator<Item = (State, State, Penalty)>) -> bool {
    let mut has_improved = false;
    for (source, target, penalty) in jumps {
        let total = row[source].saturating_add(penalty);
        has_improved |= total < row[target];
        row[target] = row[target].min(total);
    }
    has_improved
}
