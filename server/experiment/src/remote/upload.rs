//! Copies the project to another machine. Credentials are not copied, and a large copy needs the
//! user's consent.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hotfuse_workspace::{Project, project_files};
use itertools::Itertools;
use tempfile::NamedTempFile;

use super::{Remote, Transfer};
use crate::console::{Consent, Console, Stream};
use crate::error::Error;
use crate::secrets::is_credential_file;

/// A copy of more bytes than this is only made if the user agrees.
const MAX_UNASKED_BYTES: u64 = 1_000_000_000;
/// These options make rsync copy nothing, and print the size and path of each file it would copy.
const DRY_RUN: [&str; 3] = ["--dry-run", "--8-bit-output", "--out-format=%l %n"];

/// The keys and credentials that were left out of a copy.
#[derive(Clone, Debug)]
pub struct SkippedCredentials {
    /// The project's copy, as `host:folder`.
    pub destination: String,
    /// The skipped files, as paths from the project's root.
    pub files: Vec<PathBuf>,
}

/// A copy that needs the user's consent.
#[derive(Clone, Debug)]
pub struct LargeCopy {
    /// The project's copy, as `host:folder`.
    pub destination: String,
    pub n_bytes: u64,
    /// The top-level files and folders that would be copied, the largest first.
    pub parts: Vec<CopyPart>,
}

/// A file or a folder at the project's top level, and how much of it would be copied.
#[derive(Clone, Debug, Default)]
pub struct CopyPart {
    /// The name of the file or folder. A folder's name ends with a slash.
    pub name: String,
    pub n_files: usize,
    pub n_bytes: u64,
}

impl Remote<'_> {
    pub(super) fn copy_project(&self, console: Console<'_>) -> Result<(), Error> {
        let upload = Upload::of(self.project)?;
        let list = file_list(&upload.files).map_err(Error::writing(&env::temp_dir()))?;
        if !upload.credentials.is_empty() {
            (console.note_credentials)(&SkippedCredentials {
                destination: self.destination(),
                files: upload.credentials,
            });
        }
        let files_from = format!("--files-from={}", list.path().display());
        let mut options = vec![
            "--links",
            "--perms",
            "--times",
            "--omit-dir-times",
            "--from0",
            &files_from,
        ];
        if upload.n_bytes > MAX_UNASKED_BYTES {
            self.ask_if_much_is_new(&options, console)?;
        }
        // By default rsync compares only sizes and whole seconds, and a quick edit can keep both.
        options.push("--checksum");
        let transfer = Transfer::Send(&self.project.root);
        self.rsync(transfer, &self.folder, &options, console)
    }

    /// Asks for the user's consent if the files to send exceed [`MAX_UNASKED_BYTES`]. Files that
    /// are already on the host do not count. A dry run finds those files by their sizes and times,
    /// without reading any file.
    fn ask_if_much_is_new(&self, options: &[&str], console: Console<'_>) -> Result<(), Error> {
        let listing = RefCell::new(String::new());
        let collect = |stream, line: &str| {
            if stream == Stream::Output {
                listing.borrow_mut().push_str(line);
            }
        };
        let collecting = Console {
            echo: &collect,
            ..console
        };
        let transfer = Transfer::Send(&self.project.root);
        self.rsync(
            transfer,
            &self.folder,
            &[options, &DRY_RUN].concat(),
            collecting,
        )?;

        let parts = parts_in(&listing.take());
        let copy = LargeCopy {
            destination: self.destination(),
            n_bytes: parts.iter().map(|part| part.n_bytes).sum(),
            parts,
        };
        if copy.n_bytes <= MAX_UNASKED_BYTES
            || (console.ask_to_copy)(&copy, console.monitor) == Consent::Given
        {
            return Ok(());
        }
        Err(Error::new(
            format!(
                "the large copy to {} was not agreed to, so nothing was copied",
                copy.destination
            ),
            "list what the run does not need under `exclude` in the settings, or agree with --yes on the command line",
        ))
    }

    fn destination(&self) -> String {
        format!("{}:{}", self.host, self.folder)
    }
}

/// The project's files, as paths from its root.
#[derive(Default)]
struct Upload {
    files: Vec<PathBuf>,
    /// These files are not copied.
    credentials: Vec<PathBuf>,
    /// The total size of `files`.
    n_bytes: u64,
}

impl Upload {
    fn of(project: &Project) -> Result<Self, Error> {
        let mut upload = Self::default();
        for path in project_files(project)?.sorted() {
            let Ok(metadata) = path.symlink_metadata() else {
                // The file has been deleted since the walk.
                continue;
            };
            let relative = path.strip_prefix(&project.root).unwrap_or(&path).to_owned();
            // A link is copied as a link, so it cannot reveal the file that it leads to.
            if metadata.is_file() && is_credential_file(&project.root, &relative, metadata.len()) {
                upload.credentials.push(relative);
            } else {
                upload.n_bytes += metadata.len();
                upload.files.push(relative);
            }
        }
        Ok(upload)
    }
}

/// Writes the list that rsync reads with `--files-from` and `--from0`.
fn file_list(files: &[PathBuf]) -> io::Result<NamedTempFile> {
    let mut content = Vec::new();
    for file in files {
        // Without the `./`, rsync takes a name that begins with `#` or `;` for a comment.
        content.extend(Path::new(".").join(file).as_os_str().as_encoded_bytes());
        content.push(0);
    }
    let mut list = NamedTempFile::new()?;
    list.write_all(&content)?;
    Ok(list)
}

/// Sums the listing of a [`DRY_RUN`] by top-level file or folder, the largest first.
fn parts_in(listing: &str) -> Vec<CopyPart> {
    let mut parts: BTreeMap<&str, CopyPart> = BTreeMap::new();
    for line in listing.lines() {
        if let Some((size, path)) = line.split_once(' ')
            && let Ok(n_bytes) = size.parse::<u64>()
            && !path.ends_with('/')
        {
            let name = path.split_inclusive('/').next().unwrap_or(path);
            let part = parts.entry(name).or_insert_with(|| CopyPart {
                name: name.to_owned(),
                ..CopyPart::default()
            });
            part.n_files += 1;
            part.n_bytes += n_bytes;
        }
    }
    parts
        .into_values()
        .sorted_by_key(|part| Reverse(part.n_bytes))
        .collect()
}
