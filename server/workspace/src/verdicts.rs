//! Stores what `hotfuse verify` found in the project, so that findings can show those verdicts.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use hotfuse_rules::{Finding, FixId, Note, Withheld};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::atomic;
use crate::error::Error;
use crate::lock::ProjectLock;
use crate::manifest::Versioned;

/// The folder under a project's root that holds recordings and verdicts. Git ignores the folder.
pub const OWN_FOLDER: &str = ".hotfuse";
const FILE: &str = "verdicts.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    /// The absolute path of the fix's file. The path is stored relative to the project's root if
    /// the file lies under the root.
    pub path: PathBuf,
    /// The fix that was verified. An edit to the code changes the id, so the verdict then no longer
    /// applies.
    pub fix: FixId,
    pub has_failed: bool,
    /// Whether both the old and the new code ran.
    pub was_checked: bool,
    #[serde(default)]
    pub is_slower: bool,
    /// The short form of the verdict, such as `1.50× faster`.
    pub label: String,
    pub sentence: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Verdicts {
    verdicts: Vec<Verdict>,
}

/// When verdicts were last stored under `root`.
pub fn verdicts_changed_at(root: &Path) -> Option<SystemTime> {
    file_under(root).metadata().ok()?.modified().ok()
}

/// Makes the project's own folder if it is missing.
pub fn own_folder(root: &Path) -> io::Result<PathBuf> {
    let folder = root.join(OWN_FOLDER);
    fs::create_dir_all(&folder)?;
    let ignore_file = folder.join(".gitignore");
    if !ignore_file.exists()
        && let Err(error) = atomic::create(&ignore_file, b"*\n")
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    Ok(folder)
}

/// Stores new verdicts. A fix that failed stays withdrawn until it is checked again, and passes.
pub fn store_verdicts(root: &Path, new: Vec<Verdict>) -> Result<(), Error> {
    let path = file_under(root);
    let failed =
        |cause: String| Error::new(&path, cause, "make its folder writable, or delete the file");
    let _lock = ProjectLock::acquire(root)?;
    let mut stored = if path.exists() {
        Versioned::read(&path, VERSION).map_err(failed)?
    } else {
        Verdicts::default()
    };
    for verdict in new {
        let path = verdict
            .path
            .strip_prefix(root)
            .unwrap_or(&verdict.path)
            .to_owned();
        let verdict = Verdict { path, ..verdict };
        match stored
            .verdicts
            .iter_mut()
            .find(|old| old.path == verdict.path && old.fix == verdict.fix)
        {
            Some(old) if old.was_checked && !verdict.was_checked => {}
            Some(old) => *old = verdict,
            None => stored.verdicts.push(verdict),
        }
    }
    let write = || {
        let content = serde_json::to_vec_pretty(&Versioned {
            version: VERSION,
            content: &stored,
        })?;
        atomic::write(&path, &content).map(drop)
    };
    write().map_err(|error: io::Error| failed(format!("cannot be written: {error}")))
}

pub(crate) fn file_under(root: &Path) -> PathBuf {
    root.join(OWN_FOLDER).join(FILE)
}

/// The folders that may hold verdicts for the file at `path`: the project's root, and every folder
/// above the file. All are searched because an editor's root and a command's root may differ.
pub(crate) fn roots_for<'a>(root: &'a Path, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    std::iter::once(root)
        .chain(path.ancestors().skip(1))
        .unique()
}

/// Adds each fix's verdict to its finding, removes the fixes that failed, and withholds a fix that
/// was slower.
pub(crate) fn apply(root: &Path, path: &Path, findings: &mut [Finding]) {
    let mut verdicts = Vec::new();
    for root in roots_for(root, path) {
        let stored: Verdicts = Versioned::read(&file_under(root), VERSION).unwrap_or_default();
        let is_for_path = |verdict: &Verdict| root.join(&verdict.path) == path;
        verdicts.extend(
            stored
                .verdicts
                .into_iter()
                .filter(is_for_path)
                .map(migrated),
        );
    }
    if verdicts.is_empty() {
        return;
    }
    for finding in findings {
        apply_to(finding, &verdicts);
    }
}

/// Sets `is_slower` for a verdict from version 0.1.0, in which only the label says that a fix was
/// slower.
fn migrated(verdict: Verdict) -> Verdict {
    Verdict {
        is_slower: verdict.is_slower || verdict.label.ends_with("× slower"),
        ..verdict
    }
}

fn apply_to(finding: &mut Finding, verdicts: &[Verdict]) {
    let mut told = Vec::new();
    for (position, fix) in std::mem::take(&mut finding.fixes).into_iter().enumerate() {
        let verdict = verdicts
            .iter()
            .filter(|verdict| verdict.fix == fix.id)
            .min_by_key(|verdict| !verdict.has_failed);
        let has_failed = verdict.is_some_and(|verdict| verdict.has_failed);
        if position == 0 && has_failed {
            finding
                .message
                .notes
                .retain(|note| !note.describes_first_fix());
        }
        // The finding shows the verdict of the first fix that remains. If no fix remains, the
        // finding shows why the first fix was removed.
        if position == 0 || finding.fixes.is_empty() && !has_failed {
            finding.verdict = verdict.map(|verdict| verdict.label.clone());
        }
        if finding.fixes.is_empty()
            && !has_failed
            && verdict.is_some_and(|verdict| verdict.is_slower)
        {
            finding.withheld = Some(Withheld::Slower);
        }
        // The guarded and the unguarded form of a fix share a verdict, which is noted only once.
        if let Some(verdict) = verdict.filter(|_| !told.contains(&fix.id)) {
            finding.message.notes.push(Note::Verdict {
                fix_title: (position > 0).then(|| fix.title.clone()),
                sentence: verdict.sentence.clone(),
            });
            told.push(fix.id.clone());
        }
        if !has_failed {
            finding.fixes.push(fix);
        }
    }
}
