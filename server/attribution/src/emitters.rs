//! Finds the files whose code called the operators, without reading any source.

use foldhash::HashMap;
use hotfuse_profile::{Profile, SpanId, SpanKind, Symbol};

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
            (!is_plumbing(path)).then_some(path)
        })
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
