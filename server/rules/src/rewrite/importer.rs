//! Finds a name for a function at some place in a file, adding an import if none serves.

use hotfuse_python::{Edit, FunctionId, Import, Meaning, Module, TextRange};

/// How to write `path` in `function` at offset `at`, and the import that this needs.
pub(super) fn name_for(
    module: &Module,
    function: FunctionId,
    path: &str,
    at: usize,
) -> (String, Option<Edit>) {
    let (package, name) = path.rsplit_once('.').unwrap_or(("", path));
    let means =
        |name: &str, target: &str| module.meaning(function, name) == Meaning::Imported(target.to_owned());
    let through = |import: &Import| {
        let rest =
            path.strip_prefix(&import.target).filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
        means(&import.name, &import.target).then(|| format!("{}{rest}", import.name))
    };
    let shortest = preceding(module, at).filter_map(through).min_by_key(|text| text.matches('.').count());
    let is_free = |alias: &str| means(alias, package) || module.mentions(alias).next().is_none();
    let usual = if package == "torch.nn.functional" { "F" } else { package };
    let alias = match shortest {
        Some(text) if text.matches('.').count() <= 1 || !is_free(usual) => return (text, None),
        _ if is_free(usual) => usual.to_owned(),
        _ => {
            let stem = package.rsplit('.').next().unwrap_or(package);
            (1..)
                .map(|count| format!("{}{stem}", "_".repeat(count)))
                .find(|alias| is_free(alias))
                .unwrap_or_default()
        }
    };
    let statement =
        if alias == package { format!("import {package}") } else { format!("import {package} as {alias}") };
    (format!("{alias}.{name}"), Some(insertion(module, &statement, package, at)))
}

/// The imports that have certainly run before the code at `at` does.
fn preceding(module: &Module, at: usize) -> impl Iterator<Item = &Import> {
    module.imports().iter().filter(move |import| import.is_top_level && import.statement.end <= at)
}

/// With torch's imports, where an import sorter would put it. torch_npu must come after torch.
fn insertion(module: &Module, statement: &str, package: &str, at: usize) -> Edit {
    let (text, newline) = (module.text(), module.newline());
    let last = |is_wanted: &dyn Fn(&Import) -> bool| {
        let ends_line = |import: &&Import| {
            let rest = &text[import.statement.end..module.full_lines(import.statement).end];
            rest.ends_with(['\n', '\r']) && (rest.trim().is_empty() || rest.trim_start().starts_with('#'))
        };
        preceding(module, at)
            .filter(ends_line)
            .filter(|import| is_wanted(import))
            .map(|import| import.statement)
            .max()
    };
    let is_torch = |import: &Import| import.target.split('.').next() == Some("torch");
    let sorts_before =
        |import: &Import| text[import.statement].starts_with("import") && import.target.as_str() < package;
    let after = last(&|import| is_torch(import) && sorts_before(import))
        .or_else(|| last(&is_torch))
        .or_else(|| last(&|_| true));
    let (offset, gap) = match after {
        Some(import) => (module.full_lines(import).end, ""),
        None => {
            let mut top_level = module.function(FunctionId::MODULE).body.iter();
            let enclosing = top_level.rfind(|statement| statement.range.start <= at);
            (enclosing.map_or(0, |statement| module.lines().line_start(statement.range.start)), newline)
        }
    };
    Edit { range: TextRange::empty(offset), text: format!("{statement}{newline}{gap}") }
}
