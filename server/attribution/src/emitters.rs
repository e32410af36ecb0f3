//! The files whose own code called the operators, known before any source is read.

use foldhash::HashMap;
use hotfuse_profile::{Profile, SpanId, SpanKind, Symbol};

use crate::cost::Cost;
use crate::files::is_plumbing;
use crate::ledger::Ledger;

/// By their recorded paths, the most expensive first. torch's own files pass their cost on to their callers.
pub fn emitting_files(profile: &Profile, ledger: &Ledger) -> Vec<(String, Cost)> {
    let mut paths: HashMap<Symbol, Option<&str>> = HashMap::default();
    let mut path_of = |id: SpanId| {
        let span = Some(profile.span(id)).filter(|span| span.kind == SpanKind::Frame)?;
        let path = || {
            profile
                .frame(span.name)
                .map(|frame| frame.path)
                .filter(|path| !is_plumbing(path))
        };
        *paths.entry(span.name).or_insert_with(path)
    };
    let mut costs: HashMap<&str, Cost> = HashMap::default();
    for charge in &ledger.charges {
        if let Some(path) = charge
            .owner
            .and_then(|owner| profile.ancestors(owner).find_map(&mut path_of))
        {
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
