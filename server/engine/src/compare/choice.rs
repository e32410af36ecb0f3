//! Chooses the two runs to compare.

use std::path::PathBuf;

use hotfuse_profile::Monitor;
use hotfuse_workspace::{Project, Run, Selection, absolute};

use crate::error::Error;

/// Chooses the runs `before` and `after`. Where the user named no path, this takes the project's
/// newest run that is not already chosen.
pub(super) fn choose(
    project: &Project,
    [before, after]: [Option<PathBuf>; 2],
) -> Result<[Selection; 2], Error> {
    let before = before
        .map(|path| Selection::newest_at(&path, project))
        .transpose()?;
    let after = match after {
        Some(path) => Selection::newest_at(&path, project)?,
        None => newest_except(project, before.as_ref())?,
    };
    let before = match before {
        Some(before) => before,
        None => newest_except(project, Some(&after))?,
    };
    Ok([before, after])
}

fn newest_except(project: &Project, taken: Option<&Selection>) -> Result<Selection, Error> {
    let taken = taken.map(|taken| absolute(taken.path()));
    let all = Selection::all_at(&project.root, project).unwrap_or_default();
    all.into_iter()
        .find(|found| Some(absolute(found.path())) != taken)
        .ok_or(Error::NothingToCompare)
}

/// Loads the first rank that both runs have. The slowest rank of one run would be a biased choice:
/// it is partly slow by chance, and so would tend to look faster in the other run.
pub(super) fn load_same_rank(
    [before, after]: [Selection; 2],
    monitor: &Monitor,
) -> Result<[Run; 2], Error> {
    let rank = before
        .ranks()
        .into_iter()
        .find(|rank| after.ranks().contains(rank));
    let load = |selection: Selection| match rank {
        Some(rank) => selection.only_rank(rank).load(monitor),
        None => selection.load(monitor),
    };
    Ok([load(before)?, load(after)?])
}
