//! Finds the paths of lowest penalty through a [`Graph`] that produce a given sequence of events.

use super::emitter::Penalty;
use super::graph::{Graph, State};

const IMPOSSIBLE: Penalty = Penalty::MAX;
/// A path counts as tied with the best path unless its penalty is at least this much higher.
const MARGIN: Penalty = 2;

/// The ways to explain one event.
pub(super) struct Options {
    pub(super) moves: Vec<Move>,
    /// The penalty for leaving the event unexplained.
    pub(super) stray: Penalty,
}

/// A transition of the graph that produces an event.
pub(super) struct Move {
    pub(super) point_idx: usize,
    pub(super) from: State,
    pub(super) to: State,
    pub(super) penalty: Penalty,
}

/// Whether the recording of a call is cut off at either end. The events of such a call may begin,
/// or end, anywhere in the function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cut {
    pub(crate) at_start: bool,
    pub(crate) at_end: bool,
}

pub(super) struct Paths {
    pub(super) penalty: Penalty,
    /// For each event, the points that cause it on the best paths. `None` stands for a path that
    /// leaves the event unexplained.
    pub(super) causes: Vec<Vec<Option<usize>>>,
}

/// Runs Viterbi's recurrence forwards and then backwards. Together, the two passes give the penalty
/// of the best path through every single move, which shows where other paths tie with the best.
pub(super) fn search(graph: &Graph, events: &[&Options], cut: Cut) -> Paths {
    // `before[i][state]` is the lowest penalty for reaching `state` with `i` events explained.
    let mut before = vec![initial_row(graph, &graph.starts, cut.at_start)];
    spread_forward(graph, &mut before[0]);
    for (event_idx, options) in events.iter().enumerate() {
        let last = &before[event_idx];
        let mut next = stayed(last, options.stray);
        for transition in &options.moves {
            next[transition.to] =
                next[transition.to].min(last[transition.from].saturating_add(transition.penalty));
        }
        spread_forward(graph, &mut next);
        before.push(next);
    }

    // `after[state]` is the lowest penalty for explaining the remaining events from `state` on.
    let mut after = initial_row(graph, &graph.ends, cut.at_end);
    spread_backward(graph, &mut after);
    let penalty = through(&before[events.len()], &after);
    let is_close = |total: Penalty| total < penalty.saturating_add(MARGIN);
    let mut causes = vec![Vec::new(); events.len()];
    for (event_idx, options) in events.iter().enumerate().rev() {
        let mut earlier = stayed(&after, options.stray);
        if is_close(through(&before[event_idx], &earlier)) {
            causes[event_idx].push(None);
        }
        for transition in &options.moves {
            let rest = after[transition.to].saturating_add(transition.penalty);
            earlier[transition.from] = earlier[transition.from].min(rest);
            if is_close(before[event_idx][transition.from].saturating_add(rest)) {
                causes[event_idx].push(Some(transition.point_idx));
            }
        }
        spread_backward(graph, &mut earlier);
        after = earlier;
    }
    Paths { penalty, causes }
}

/// Builds a row of penalties in which only `states` are possible, each with penalty zero. If the
/// call is cut off, every state has penalty zero.
fn initial_row(graph: &Graph, states: &[State], is_cut: bool) -> Vec<Penalty> {
    let mut row = vec![if is_cut { 0 } else { IMPOSSIBLE }; graph.n_states];
    for &state in states {
        row[state] = 0;
    }
    row
}

/// The next row for paths that stay in their state and leave an event unexplained.
fn stayed(row: &[Penalty], stray: Penalty) -> Vec<Penalty> {
    row.iter()
        .map(|penalty| penalty.saturating_add(stray))
        .collect()
}

/// The penalty of the best whole path, given the penalties for reaching each state (`before`) and
/// for finishing from each state (`after`).
fn through(before: &[Penalty], after: &[Penalty]) -> Penalty {
    before
        .iter()
        .zip(after)
        .map(|(before, after)| before.saturating_add(*after))
        .min()
        .unwrap_or(IMPOSSIBLE)
}

/// Follows the jumps, which produce no events. The jumps are in source order, so one round is
/// enough unless the graph has a loop.
fn spread_forward(graph: &Graph, row: &mut [Penalty]) {
    let jumps = graph
        .jumps
        .iter()
        .map(|jump| (jump.from, jump.to, jump.penalty));
    while relax(row, jumps.clone()) && graph.has_loop {}
}

/// Follows the jumps against their direction.
fn spread_backward(graph: &Graph, row: &mut [Penalty]) {
    let jumps = graph
        .jumps
        .iter()
        .rev()
        .map(|jump| (jump.to, jump.from, jump.penalty));
    while relax(row, jumps.clone()) && graph.has_loop {}
}

/// Lowers the penalty of each jump's target if the jump reaches that target with a lower penalty.
/// Returns whether anything improved.
fn relax(row: &mut [Penalty], jumps: impl Iterator<Item = (State, State, Penalty)>) -> bool {
    let mut has_improved = false;
    for (source, target, penalty) in jumps {
        let total = row[source].saturating_add(penalty);
        has_improved |= total < row[target];
        row[target] = row[target].min(total);
    }
    has_improved
}
