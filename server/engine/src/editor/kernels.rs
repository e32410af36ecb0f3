//! The edit of the second file that a fix with a kernel changes.

use std::path::Path;

use hotfuse_kernels::{KernelHomes, NewKernel};
use hotfuse_syntax::{Edit, Module, TextRange};
use hotfuse_workspace::kernel_addition;
use url::Url;

use super::{Encoding, FileEdit, Snapshot};

impl Snapshot {
    /// `edit` of the file at `path`, after the edit that adds `kernels` to their module as it is now.
    /// `None` if the module no longer has room for them.
    pub(super) fn with_kernels(
        &self,
        path: Option<&Path>,
        edit: FileEdit,
        kernels: &[NewKernel],
        encoding: Encoding,
    ) -> Option<Vec<FileEdit>> {
        let Some(first) = kernels.first() else {
            return Some(vec![edit]);
        };
        let checker = self.checker.file(path, None);
        let home = checker.kernel_home().ok();
        let home = home.filter(|home| home.path == first.path)?;
        let addition = Edit {
            range: TextRange::empty(home.text.len()),
            text: kernel_addition(&home.path, home.text, kernels).ok()?,
        };
        let of_module = FileEdit {
            uri: Url::from_file_path(&home.path).ok()?,
            version: None,
            is_new: !home.path.exists(),
            edits: encoding.text_edits(&Module::parse(home.text.to_owned()), &[addition]),
        };
        Some(vec![of_module, edit])
    }
}
