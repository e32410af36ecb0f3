//! Tells which recordings are the ranks of one run.

use std::path::PathBuf;
use std::time::Duration;

use hotfuse_profile::Recording;
use itertools::Itertools;

/// Between one rank's files and the next's. Analysing a large Ascend profile takes minutes.
const MAX_GAP: Duration = Duration::from_secs(30 * 60);
/// Files that are written, or copied, within this time say nothing by their order.
const SAME_MOMENT: Duration = Duration::from_secs(20);

/// One for each rank, in their order. `found` has the newest first.
pub(crate) fn of_newest_run(found: &[Recording]) -> Vec<Recording> {
    let Some(newest) = found.first() else {
        return Vec::new();
    };
    let may_belong = |other: &&Recording| {
        let sizes = newest.world_size.zip(other.world_size);
        other.is_readable()
            && other.rank.and(newest.rank).is_some()
            && sizes.is_none_or(|(one, other)| one == other)
            && run_folder(other) == run_folder(newest)
    };
    let mut ranks = vec![newest];
    let mut superseded = Vec::new();
    for other in found.iter().skip(1).filter(may_belong) {
        if ranks.iter().any(|taken| taken.rank == other.rank) {
            superseded.push(other);
        } else if ranks
            .last()
            .is_some_and(|last| time_between(last, other) <= MAX_GAP)
        {
            ranks.push(other);
        }
    }
    // An older run with more ranks has some that the newest did not supersede.
    ranks.retain(|rank| {
        let age = time_between(newest, rank);
        age <= SAME_MOMENT || superseded.iter().all(|old| age < time_between(old, rank))
    });
    ranks
        .into_iter()
        .sorted_by_key(|recording| recording.rank)
        .cloned()
        .collect()
}

fn time_between(one: &Recording, other: &Recording) -> Duration {
    one.modified
        .duration_since(other.modified)
        .unwrap_or_else(|later| later.duration())
}

/// Ranks lie side by side, or in folders whose names differ only in a number, such as `rank_3`.
fn run_folder(recording: &Recording) -> Option<PathBuf> {
    let without_rank = |name: &std::ffi::OsStr| {
        let name = name.to_string_lossy().to_lowercase();
        let is_numbered = |word: &&str| {
            let mut rests = name.split(word).skip(1);
            rests.any(|rest| {
                rest.trim_start_matches(['_', '-'])
                    .starts_with(|c: char| c.is_ascii_digit())
            })
        };
        if ["rank", "worker", "node", "device"].iter().any(is_numbered) {
            name.replace(|c: char| c.is_ascii_digit(), "")
        } else {
            name
        }
    };
    Some(recording.path.parent()?.iter().map(without_rank).collect())
}
