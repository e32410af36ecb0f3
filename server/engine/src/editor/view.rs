//! A whole folder at one moment.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_syntax::{Edit, Module, Text, TextRange};
use hotfuse_workspace::{OpenModules, absolute, cached_page, path_in_packages};
use url::Url;

use super::document::open_modules;
use super::{Document, Encoding, FileEdit, Location, Snapshot};

/// A snapshot of a folder, together with the open documents. The text of an open document is used
/// instead of the file on disk.
pub struct View {
    pub snapshot: Arc<Snapshot>,
    pub documents: Vec<Arc<Document>>,
    pub encoding: Encoding,
}

impl View {
    pub fn open_modules(&self) -> OpenModules {
        open_modules(&self.documents)
    }

    /// Where a range of `text`, which belongs to the file at `path`, lies for the editor.
    pub fn location(&self, path: &Path, text: &Text, range: TextRange) -> Option<Location> {
        Some(Location {
            uri: self.uri(path)?,
            range: self.encoding.range(text, range),
        })
    }

    /// The path from the folder's root, or for a library's file, from its folder of packages.
    pub fn short_path(&self, path: &Path) -> String {
        let short = path_in_packages(path).or(path.strip_prefix(self.snapshot.root()).ok());
        short.unwrap_or(path).display().to_string()
    }

    pub(super) fn document(&self, path: &Path) -> Option<&Arc<Document>> {
        self.documents
            .iter()
            .find(|document| document.path.as_deref() == Some(path))
    }

    /// The address of a file, in the editor's own spelling if the file is open.
    pub(super) fn uri(&self, path: &Path) -> Option<Url> {
        match self.document(path) {
            Some(document) => Some(document.uri.clone()),
            None => Url::from_file_path(path).ok(),
        }
    }

    pub(super) fn file_edit(
        &self,
        path: &Path,
        module: &Module,
        edits: &[Edit],
    ) -> Option<FileEdit> {
        Some(FileEdit {
            uri: self.uri(path)?,
            version: self.document(path).map(|document| document.version),
            is_new: false,
            edits: self.encoding.text_edits(module, edits),
        })
    }
}

/// The absolute path with links resolved, by which documents and folders are compared.
pub fn resolve(path: &Path) -> PathBuf {
    absolute(path)
}

/// The [resolved](resolve) path of a `file:` address.
pub fn resolve_uri(uri: &Url) -> Option<PathBuf> {
    Some(resolve(&uri.to_file_path().ok()?))
}

/// Writes a page to the user's cache folder, for the editor to open. `None` if that fails.
pub fn cache_page(name: &str, text: &str) -> Option<PathBuf> {
    cached_page(name, text)
}
