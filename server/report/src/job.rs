//! The messages of a job about copying a project to another machine.

use hotfuse_engine::job::{CopyPart, LargeCopy, SkippedCredentials};
use itertools::Itertools;

use crate::bytes;

/// How many files or folders a message names. The others are only counted.
const N_LISTED: usize = 10;

pub fn skipped_credentials(skipped: &SkippedCredentials) -> String {
    let SkippedCredentials { destination, files } = skipped;
    let mut names = files
        .iter()
        .take(N_LISTED)
        .map(|path| path.display())
        .join(", ");
    if files.len() > N_LISTED {
        names += &format!(" and {} more", files.len() - N_LISTED);
    }
    format!(
        "keys and credentials are not copied: {names}; \
         if the run needs one, put it in {destination} yourself"
    )
}

/// Lists a copy for a terminal. The text has the copy's size, and a line for each of its largest
/// parts.
pub fn copy_listing(copy: &LargeCopy) -> String {
    let size = bytes(copy.n_bytes as f64);
    let parts = largest_parts(copy).join("\n  ");
    format!("{size} is to be copied to {}:\n  {parts}", copy.destination)
}

/// The question about a copy for an editor's dialog, which has only one line.
pub fn copy_question(copy: &LargeCopy) -> String {
    let size = bytes(copy.n_bytes as f64);
    let parts = largest_parts(copy).join("; ");
    format!("copy {size} to {}? {parts}", copy.destination)
}

fn largest_parts(copy: &LargeCopy) -> Vec<String> {
    let (listed, rest) = copy.parts.split_at(copy.parts.len().min(N_LISTED));
    let mut lines: Vec<_> = listed.iter().map(part_line).collect();
    if !rest.is_empty() {
        lines.push(part_line(&CopyPart {
            name: "the rest".to_owned(),
            n_files: rest.iter().map(|part| part.n_files).sum(),
            n_bytes: rest.iter().map(|part| part.n_bytes).sum(),
        }));
    }
    lines
}

fn part_line(part: &CopyPart) -> String {
    let size = bytes(part.n_bytes as f64);
    match part.n_files {
        1 => format!("{}: {size}", part.name),
        n_files => format!("{}: {size} in {n_files} files", part.name),
    }
}
