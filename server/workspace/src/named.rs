//! Refuses a named file that is not Python. Many other formats parse as Python, have no findings,
//! and would be reported as clean.

use std::path::Path;

use hotfuse_syntax::Module;

use crate::error::Error;
use crate::source::Source;

pub(crate) fn require_python(path: &Path) -> Result<(), Error> {
    let extension = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    match extension.as_str() {
        "py" | "pyi" | "pyw" => Ok(()),
        "ipynb" => require_python_notebook(path),
        "onnx" => Err(Error::new(
            path,
            "not a Python file",
            "`hotfuse onnx` reads ONNX models",
        )),
        _ if is_python_script(path)? => Ok(()),
        _ => Err(Error::new(
            path,
            "not a Python file",
            "name Python files, or folders to search for them; a profile goes after --profile",
        )),
    }
}

/// A notebook that cannot be read passes, so that its error does not stop the check of other files.
fn require_python_notebook(path: &Path) -> Result<(), Error> {
    let notebook = Source::read(path).ok().and_then(|source| source.notebook);
    match notebook.and_then(|notebook| notebook.other_language) {
        Some(language) => Err(Error::new(
            path,
            format!("the notebook's language is {language}"),
            "hotfuse reads only Python, so leave this notebook out",
        )),
        None => Ok(()),
    }
}

/// Whether the content of a file without a Python extension shows that the file is Python.
fn is_python_script(path: &Path) -> Result<bool, Error> {
    // The path may be a pipe, and reading a pipe now would leave nothing for the check to read.
    if !path.is_file() {
        return Ok(false);
    }
    // A file that cannot be opened gets an error that says so. A file that cannot be decoded is not
    // Python.
    std::fs::File::open(path).map_err(|error| Error::reading(path, &error))?;
    let Ok(source) = Source::read(path) else {
        return Ok(false);
    };
    let first_line = source.text.lines().next().unwrap_or_default();
    if first_line.starts_with("#!") && first_line.contains("python") {
        return Ok(true);
    }
    let module = Module::parse(source.text);
    Ok(!module.imports().is_empty() && module.syntax_error().is_none())
}
