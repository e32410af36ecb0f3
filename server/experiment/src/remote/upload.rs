//! What goes into a project's copy on another machine, and the question before much does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hotfuse_workspace::{Project, project_files};
use itertools::Itertools;

use crate::error::Error;
use crate::secrets::is_credential_file;

/// More than this is copied only if the user agrees.
pub(super) const MAX_UNASKED_BYTES: u64 = 1_000_000_000;
/// Makes rsync print the lines that [`LargeCopy::from_dry_run`] reads: a size and a path.
pub(super) const DRY_RUN_FORMAT: &str = "--out-format=%l %n";
const N_LISTED: usize = 10;

/// All paths are from the project's root.
#[derive(Default)]
pub(super) struct Upload {
    files: Vec<PathBuf>,
    credentials: Vec<PathBuf>,
    pub(super) n_bytes: u64,
}

impl Upload {
    pub(super) fn of(project: &Project) -> Result<Self, Error> {
        let mut upload = Self::default();
        for path in project_files(project)?.sorted() {
            // The file has been deleted since the walk.
            let Ok(metadata) = path.symlink_metadata() else {
                continue;
            };
            let relative = path.strip_prefix(&project.root).unwrap_or(&path).to_owned();
            // A link is copied as a link, without what it leads to.
            if metadata.is_file() && is_credential_file(&project.root, &relative, metadata.len()) {
                upload.credentials.push(relative);
            } else {
                upload.n_bytes += metadata.len();
                upload.files.push(relative);
            }
        }
        Ok(upload)
    }

    /// For rsync's `--files-from` with `--from0`.
    pub(super) fn file_list(&self) -> Vec<u8> {
        let mut list = Vec::new();
        for file in &self.files {
            // rsync takes a name that begins with `#` or `;` for a comment.
            list.extend(Path::new(".").join(file).as_os_str().as_encoded_bytes());
            list.push(0);
        }
        list
    }

    /// `destination` is `host:folder`.
    pub(super) fn note_of_credentials(&self, destination: &str) -> Option<String> {
        if self.credentials.is_empty() {
            return None;
        }
        let mut names = self
            .credentials
            .iter()
            .take(N_LISTED)
            .map(|path| path.display())
            .join(", ");
        if self.credentials.len() > N_LISTED {
            names += &format!(" and {} more", self.credentials.len() - N_LISTED);
        }
        Some(format!(
            "keys and credentials are not copied: {names}; if the run needs one, put it in {destination} yourself"
        ))
    }
}

/// A copy that needs the user's consent.
#[derive(Clone, Debug)]
pub struct LargeCopy {
    /// `host:folder`.
    pub destination: String,
    n_bytes: u64,
    /// The files and folders at the project's top level, the largest first.
    parts: Vec<Part>,
}

#[derive(Clone, Debug, Default)]
struct Part {
    name: String,
    n_files: usize,
    n_bytes: u64,
}

impl LargeCopy {
    /// `None` if what rsync would send is little enough.
    pub(super) fn from_dry_run(output: &str, destination: String) -> Option<Self> {
        let mut parts: BTreeMap<&str, Part> = BTreeMap::new();
        for line in output.lines() {
            let Some((size, path)) = line.split_once(' ') else {
                continue;
            };
            let Ok(n_bytes) = size.parse::<u64>() else {
                continue;
            };
            if path.ends_with('/') {
                continue;
            }
            let name = path.split_inclusive('/').next().unwrap_or(path);
            let part = parts.entry(name).or_insert_with(|| Part {
                name: name.to_owned(),
                ..Part::default()
            });
            part.n_files += 1;
            part.n_bytes += n_bytes;
        }
        let n_bytes = parts.values().map(|part| part.n_bytes).sum();
        if n_bytes <= MAX_UNASKED_BYTES {
            return None;
        }
        let parts = parts
            .into_values()
            .sorted_by_key(|part| Reverse(part.n_bytes))
            .collect();
        Some(Self {
            destination,
            n_bytes,
            parts,
        })
    }

    /// The whole size, such as `1.50 GiB`.
    pub fn size(&self) -> String {
        crate::bytes(self.n_bytes as f64)
    }

    /// A line for each of the largest files and folders, and one for the rest.
    pub fn listing(&self) -> Vec<String> {
        let (listed, rest) = self.parts.split_at(self.parts.len().min(N_LISTED));
        let mut lines: Vec<_> = listed.iter().map(Part::line).collect();
        if !rest.is_empty() {
            let others = Part {
                name: "the rest".to_owned(),
                n_files: rest.iter().map(|part| part.n_files).sum(),
                n_bytes: rest.iter().map(|part| part.n_bytes).sum(),
            };
            lines.push(others.line());
        }
        lines
    }

    pub(super) fn refusal(&self) -> Error {
        Error::new(
            format!(
                "copying {} to {} was not agreed to, so nothing was copied",
                self.size(),
                self.destination
            ),
            "list what the run does not need under `exclude` in the settings, or agree with --yes on the command line",
        )
    }
}

impl Part {
    fn line(&self) -> String {
        let size = crate::bytes(self.n_bytes as f64);
        match self.n_files {
            1 => format!("{}: {size}", self.name),
            n_files => format!("{}: {size} in {n_files} files", self.name),
        }
    }
}
