//! Tells which recordings are the ranks of one run.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use hotfuse_profile::Recording;
use itertools::Itertools;

/// The longest time between the files of one rank and those of the next. It is generous because
/// torch_npu takes minutes to analyse a large profile.
const MAX_GAP: Duration = Duration::from_secs(30 * 60);
/// Files that were written or copied within this time of each other may be in any order.
const SAME_MOMENT: Duration = Duration::from_secs(20);

/// Words that, followed by a number, name the folder of one rank.
const RANK_WORDS: [&str; 4] = ["rank", "worker", "node", "device"];

/// The newest run's recording of each rank, ordered by rank. `found` must have the newest first.
pub(crate) fn of_newest_run(found: &[Recording]) -> Vec<Recording> {
    let Some(newest) = found.first() else {
        return Vec::new();
    };
    let mut ranks = vec![newest];
    let mut superseded = Vec::new();
    for other in found
        .iter()
        .skip(1)
        .filter(|other| may_be_same_run(newest, other))
    {
        if ranks.iter().any(|taken| taken.rank == other.rank) {
            superseded.push(other);
        } else if ranks
            .last()
            .is_some_and(|last| time_between(last, other) <= MAX_GAP)
        {
            ranks.push(other);
        }
    }
    // If an older run had more ranks, its extra ranks are still in the list. Drop them. They are
    // closer in time to that run's superseded recordings than to the newest recording.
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

fn may_be_same_run(newest: &Recording, other: &Recording) -> bool {
    let world_sizes = newest.world_size.zip(other.world_size);
    other.is_readable()
        && newest.rank.is_some()
        && other.rank.is_some()
        && world_sizes.is_none_or(|(one, other)| one == other)
        && run_folder(other) == run_folder(newest)
}

fn time_between(one: &Recording, other: &Recording) -> Duration {
    one.modified
        .duration_since(other.modified)
        .unwrap_or_else(|later| later.duration())
}

/// A path that is the same for all ranks of a run. The ranks' recordings lie side by side, or in
/// folders whose names differ only in a number, such as `rank_3`.
fn run_folder(recording: &Recording) -> Option<PathBuf> {
    Some(recording.path.parent()?.iter().map(without_rank).collect())
}

fn without_rank(folder_name: &OsStr) -> String {
    let name = folder_name.to_string_lossy().to_lowercase();
    if RANK_WORDS.iter().any(|word| has_number_after(&name, word)) {
        name.replace(|letter: char| letter.is_ascii_digit(), "")
    } else {
        name
    }
}

fn has_number_after(name: &str, word: &str) -> bool {
    name.split(word).skip(1).any(|rest| {
        rest.trim_start_matches(['_', '-'])
            .starts_with(|letter: char| letter.is_ascii_digit())
    })
}
