//! Which two runs to compare.

use std::path::{Path, PathBuf};

use hotfuse_workspace::profile::Monitor;
use hotfuse_workspace::{Project, Run, Selection, absolute};

use crate::error::Error;

/// Loads the same rank of the runs before and after. One that is not named is the newest of the others.
pub fn load_pair(
    project: &Project,
    named: [Option<PathBuf>; 2],
    monitor: &Monitor,
) -> Result<[Run; 2], Error> {
    let [before, after] = choose(project, named)?;
    // The slowest rank of one run is slow by chance too, and would tend to look faster in the other.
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

fn choose(
    project: &Project,
    [before, after]: [Option<PathBuf>; 2],
) -> Result<[Selection; 2], Error> {
    let at = |path: &Path| Selection::newest_at(path, project).map_err(Error::from);
    let newest_but = |other: Option<&Selection>| {
        let all = Selection::all_at(&project.root, project).unwrap_or_default();
        let is_other = |found: &Selection| {
            other.is_some_and(|other| absolute(other.path()) == absolute(found.path()))
        };
        all.into_iter()
            .find(|found| !is_other(found))
            .ok_or_else(|| {
                Error::new(
                    "there are not two profiles to compare",
                    "record again after a fix",
                )
            })
    };
    let before = before.as_deref().map(at).transpose()?;
    let after = after
        .as_deref()
        .map_or_else(|| newest_but(before.as_ref()), at)?;
    Ok([before.map_or_else(|| newest_but(Some(&after)), Ok)?, after])
}
