//! The lines with which a script loads the patch module.

use hotfuse_syntax::{Edit, FunctionId, Import, Module, TextRange};

use crate::PATCH_MODULE;

/// Whether `script` has the lines that [`load_patches`] writes.
pub fn loads_patches(script: &Module) -> bool {
    let file_name = format!("\"{PATCH_MODULE}.py\"");
    let runs_it =
        |line: &str| line.trim_start().starts_with("runpy.run_path(") && line.contains(&file_name);
    script.imports_package(PATCH_MODULE) || script.text().lines().any(runs_it)
}

/// The edits that make `script` load the patch module, which patches `package`. The script lies
/// `depth` folders below the patch module.
///
/// Returns `None` if the script has no safe place for the new lines.
pub fn load_patches(script: &Module, package: &str, depth: usize) -> Option<Vec<Edit>> {
    let anchor = anchor(script, package).filter(|_| script.syntax_error().is_none())?;
    let lines = lines_of_its_own(script, anchor)?;
    let indentation = &script.text()[lines.start..anchor.start];
    let statements = if depth == 0 {
        vec![format!("import {PATCH_MODULE}  # noqa: F401")]
    } else {
        // The module is run by its path, because a new entry in `sys.path` could change what the
        // script's other imports find.
        let is_taken =
            |name: &&str| !script.imports_package(name) && script.mentions(name).next().is_some();
        if ["pathlib", "runpy"].iter().any(is_taken) {
            return None;
        }
        let path =
            format!("pathlib.Path(__file__).resolve().parents[{depth}] / \"{PATCH_MODULE}.py\"");
        vec![
            "import pathlib".to_owned(),
            "import runpy".to_owned(),
            format!("runpy.run_path(str({path}))"),
        ]
    };
    let mut text = String::new();
    if !script.text()[lines].ends_with('\n') {
        text += script.newline();
    }
    for statement in statements {
        text += &[indentation, &statement, script.newline()].concat();
    }
    Some(vec![Edit {
        range: TextRange::empty(lines.end),
        text,
    }])
}

/// The lines of `statement`, unless other code shares them.
fn lines_of_its_own(script: &Module, statement: TextRange) -> Option<TextRange> {
    let lines = script.full_lines(statement);
    let before = script.text()[lines.start..statement.start].trim();
    let after = script.text()[statement.end..lines.end].trim();
    let is_alone = before.is_empty() && (after.is_empty() || after.starts_with('#'));
    is_alone.then_some(lines)
}

/// The import after which to load the patch module. That module imports the library, which must not
/// happen sooner than it did before, because a script may set environment variables first.
fn anchor(script: &Module, package: &str) -> Option<TextRange> {
    let imports = script.imports();
    let is_of_package = |import: &&Import| import.loaded.split('.').next() == Some(package);
    let last_at_top = imports
        .iter()
        .rfind(|import| import.is_top_level)
        .map(|import| import.statement);
    if let Some(first) = imports
        .iter()
        .filter(is_of_package)
        .find(|import| import.is_top_level)
    {
        return Some(end_of_run(script, first.statement));
    }
    let in_function = |import: &&Import| script.function_at(import.statement) != FunctionId::MODULE;
    if let Some(first) = imports.iter().filter(is_of_package).find(in_function) {
        return Some(first.statement);
    }
    let later = TextRange::new(last_at_top?.end, script.text().len());
    // The script does not import the library itself. If it sets up its environment and imports more
    // after that, one of those later imports may be the first to load the library.
    let is_deferred = imports
        .iter()
        .any(|import| later.contains(import.statement));
    let sets_up_later = is_deferred
        && ["environ", "putenv", "sys.path"]
            .iter()
            .any(|word| script.text()[later].contains(word));
    last_at_top.filter(|_| !sets_up_later)
}

/// The last of the imports that follow `first` with no other statement between them.
fn end_of_run(script: &Module, first: TextRange) -> TextRange {
    let is_import = |range: &TextRange| {
        script
            .imports()
            .iter()
            .any(|import| import.statement == *range)
    };
    let statements = script
        .function(FunctionId::MODULE)
        .body
        .iter()
        .map(|statement| statement.range);
    statements
        .skip_while(|range| *range != first)
        .take_while(is_import)
        .last()
        .unwrap_or(first)
}
