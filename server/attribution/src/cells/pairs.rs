//! Finds the cells of one version of a notebook in another, in whatever order.

use foldhash::{HashMap, HashSet};
use itertools::{Itertools, iproduct};

/// An edited cell still has this share of its words, of which a fix removes few.
const MIN_KEPT: f64 = 0.7;
/// The words that two versions of a cell share are this share of all their words.
const MIN_SHARED: f64 = 0.3;

/// For each of the `old` sources, the index of the `new` one that it has become, if any.
pub fn pair_cells(old: &[&str], new: &[&str]) -> Vec<Option<usize>> {
    // Equal cells are paired from the last to the first.
    let mut unpaired: HashMap<&str, Vec<usize>> = HashMap::default();
    for (new_idx, source) in new.iter().enumerate() {
        unpaired.entry(source.trim_end()).or_default().push(new_idx);
    }
    let take_equal = |source: &&str| unpaired.get_mut(source.trim_end())?.pop();
    let mut partners = old.iter().rev().map(take_equal).collect_vec();
    partners.reverse();

    let edited = partners.iter().positions(Option::is_none);
    let edited = edited.map(|idx| (idx, words(old[idx]))).collect_vec();
    let free = unpaired.into_values().flatten().sorted();
    let free = free.map(|idx| (idx, words(new[idx]))).collect_vec();
    let similar = iproduct!(&edited, &free)
        .filter_map(|((old_idx, old), (new_idx, new))| {
            Some((similarity(old, new)?, *old_idx, *new_idx))
        })
        .sorted_by(|a, b| b.0.total_cmp(&a.0));
    let mut taken = HashSet::default();
    for (_, old_idx, new_idx) in similar {
        if partners[old_idx].is_none() && taken.insert(new_idx) {
            partners[old_idx] = Some(new_idx);
        }
    }
    partners
}

fn words(source: &str) -> HashSet<&str> {
    let words = source.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).collect()
}

/// `None` for the words of two different cells.
fn similarity(old: &HashSet<&str>, new: &HashSet<&str>) -> Option<f64> {
    let n_shared = old.intersection(new).count();
    let kept = n_shared as f64 / old.len().min(new.len()) as f64;
    let shared = n_shared as f64 / (old.len() + new.len() - n_shared) as f64;
    (kept >= MIN_KEPT && shared >= MIN_SHARED).then_some(shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_found_where_it_moved_to_unless_it_is_gone() {
        let old = [
            "y = f(x, a, b)",
            "import torch",
            "gone = 1",
            "",
            "y = f(x, a, c)",
        ];
        let new = [
            "y = f(x, a, c)\n",
            "new = 2",
            "z = f(x, a, b)",
            "import torch",
        ];
        assert_eq!(
            pair_cells(&old, &new),
            [Some(2), Some(3), None, None, Some(0)]
        );
    }
}
