//! Finds the files whose code called the operators, without reading any source.

use foldhash::HashMap;
use hotfuse_profile::{Profile, SpanId, SpanKind, Symbol};
use itertools::Itertools;

use crate::compiled::is_generated;
use crate::cost::Cost;
use crate::files::is_plumbing;
use crate::ledger::Ledger;

/// The recorded path and the cost of each file that called operators, the most expensive first.
///
/// An operator that is called from one of torch's own files counts for the file that called into
/// torch.
pub fn emitting_files(profile: &Profile, ledger: &Ledger) -> Vec<(String, Cost)> {
    let mut paths: HashMap<Symbol, Option<&str>> = HashMap::default();
    let mut path_of = |id: SpanId| {
        let span = profile.span(id);
        if span.kind != SpanKind::Frame {
            return None;
        }
        *paths.entry(span.name).or_insert_with(|| {
            let path = profile.frame(span.name)?.path;
            (!is_plumbing(path) && !is_generated(path)).then_some(path)
        })
    };
    let mut costs: HashMap<&str, Cost> = HashMap::default();
    let notes = &profile.compiler;
    let provenances: HashMap<_, _> = notes.launches.iter().copied().collect();
    for charge in &ledger.charges {
        // A generated kernel counts for each file that it was compiled from.
        let provenance = charge.in_graph.and_then(|span| provenances.get(&span));
        let tracebacks = provenance
            .into_iter()
            .flat_map(|&index| &notes.provenances[index as usize].tracebacks);
        let innermost = tracebacks.filter_map(|lines| {
            let mut paths = lines
                .iter()
                .map(|line| notes.lines[line.index()].path.as_str());
            paths.rfind(|path| !is_plumbing(path))
        });
        let mut paths = innermost.unique().collect_vec();
        if paths.is_empty() {
            paths.extend(
                charge
                    .owner
                    .and_then(|owner| profile.ancestors(owner).find_map(&mut path_of)),
            );
        }
        for path in paths {
            *costs.entry(path).or_default() += charge.cost;
        }
    }
    let mut files: Vec<_> = costs
        .into_iter()
        .map(|(path, cost)| (path.to_owned(), cost))
        .collect();
    files.sort_by(|(a, a_cost), (b, b_cost)| (b_cost.weight(), a).cmp(&(a_cost.weight(), b)));
    files
}
