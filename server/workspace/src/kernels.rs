//! Finds and extends the module that holds a file's generated kernels.

use std::path::Path;
use std::sync::Arc;

use hotfuse_kernels::{
    KernelHome, KernelHomes, NameTaken, NewKernel, addition, is_kernel_module, module_name,
};

use crate::checker::FileChecker;
use crate::environment::library_of;
use crate::error::Error;
use crate::lock::ProjectLock;
use crate::notebook::is_notebook;
use crate::rewriting::FileChange;
use crate::source::Source;
use crate::walk::absolute;

/// How many numbered names are tried if the user's own files have the plainer ones.
const MAX_NAMESAKES: usize = 9;

impl KernelHomes for FileChecker<'_> {
    fn kernel_home(&self) -> Result<KernelHome<'_>, String> {
        let path = self.path.filter(|path| !is_notebook(path));
        let path = path.ok_or("only a saved Python file can import a module of kernels")?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let library = library_of(path);
        // A library's kernels are imported by the patch module, and so lie beside that.
        let (importer, stem) = match &library {
            Some(library) => (
                self.checker.patch_module(),
                format!("{}_{stem}", library.package()),
            ),
            None => (path.to_owned(), stem.into_owned()),
        };
        let plain = module_name(&stem);
        let numbered = (2..=MAX_NAMESAKES).map(|count| format!("{plain}_{count}"));
        for name in std::iter::once(plain.clone()).chain(numbered) {
            let path = importer.with_file_name(format!("{name}.py"));
            let text = match self.imports.follow(&importer, &format!(".{name}")) {
                Some(found) if found.path.is_none() => Some(""),
                Some(found) if found.path.as_ref() == Some(&path) => {
                    found.module.as_ref().map(|module| module.text())
                }
                _ => None,
            };
            if let Some(text) = text.filter(|text| may_extend(&path, text)) {
                return Ok(KernelHome {
                    name,
                    path,
                    is_beside: library.is_none(),
                    text,
                });
            }
        }
        Err(format!("`{plain}.py` and its namesakes are taken"))
    }
}

/// A cloned repository could use a link to make hotfuse write outside the project.
fn may_extend(path: &Path, text: &str) -> bool {
    !path.is_symlink() && (text.trim().is_empty() || is_kernel_module(text))
}

/// What adding `kernels`, which all go into one module, does to that module as it is on disk.
pub fn kernel_change(kernels: &[NewKernel]) -> Result<Option<FileChange>, Error> {
    let Some(path) = kernels.first().map(|first| first.path.clone()) else {
        return Ok(None);
    };
    let old = read_module(&path)?.map(Arc::new);
    let mut new_text = old.as_ref().map(|old| old.text.clone()).unwrap_or_default();
    new_text += &kernel_addition(&path, &new_text, kernels)?;
    Ok(Some(FileChange {
        path,
        old,
        new_text,
    }))
}

impl FileChecker<'_> {
    /// Adds `kernels` to their module. Returns a warning about how the file was replaced, if any.
    pub fn write_kernels(&self, kernels: &[NewKernel]) -> Result<Option<String>, Error> {
        if kernels.is_empty() {
            return Ok(None);
        }
        let _lock = ProjectLock::acquire(&self.checker.root)?;
        match kernel_change(kernels)? {
            Some(change) if change.old_text() != change.new_text => change.write(),
            _ => Ok(None),
        }
    }
}

pub(crate) fn read_module(path: &Path) -> Result<Option<Source>, Error> {
    if !path.exists() && !path.is_symlink() {
        return Ok(None);
    }
    Source::read(path).map(Some)
}

/// The text that adds `kernels` at the end of `text`, which is the module at `path`.
pub fn kernel_addition(path: &Path, text: &str, kernels: &[NewKernel]) -> Result<String, Error> {
    let changed = |cause: String| Error::new(path, cause, "check the code again");
    if !may_extend(path, text) {
        return Err(changed("it is no longer a module of kernels".to_owned()));
    }
    addition(text, kernels.iter().map(|new| &new.kernel))
        .map_err(|NameTaken(name)| changed(format!("it already has another `{name}`")))
}

/// The path of a module of kernels, spelled like `file_name` if the two files share a folder.
pub fn name_beside(file_name: &str, module: &Path) -> String {
    let beside = Path::new(file_name).with_file_name(module.file_name().unwrap_or_default());
    let is_beside = absolute(file_name.as_ref()).parent() == module.parent();
    let path = if is_beside { &beside } else { module };
    path.display().to_string()
}
