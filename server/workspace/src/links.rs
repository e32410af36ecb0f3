//! Decides which symbolic links a fix may be written through.
//!
//! Hugging Face's model cache, for example, is a folder of links to shared files that are named
//! after their content. A fix through such a link would change every project that uses the file.

use std::fs;
use std::path::{Path, PathBuf};

use crate::walk::absolute;

/// Returns the target of `file` if `file` is a link that a fix must not follow.
///
/// `file` is one of the [`python_files`](crate::python_files) of the `named` paths. That list only
/// holds a link if the link's target is not in the list under its own name.
pub fn unchecked_target(file: &Path, named: &[PathBuf]) -> Option<PathBuf> {
    if !file.is_symlink() {
        return None;
    }
    let is_named = named
        .iter()
        .any(|path| path.strip_prefix(".").unwrap_or(path) == file);
    if is_named && is_alias_within_its_folder(file) {
        return None;
    }
    Some(absolute(file))
}

/// Whether `link` leads straight to a file in or beneath its own folder.
fn is_alias_within_its_folder(link: &Path) -> bool {
    let Ok(destination) = fs::read_link(link) else {
        return false;
    };
    let folder = absolute(&link.with_file_name("."));
    let target = folder.join(destination);
    !target.is_symlink() && absolute(&target).starts_with(&folder)
}
