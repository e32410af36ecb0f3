//! Writes a fixed function of an installed library into a module of the user's, where an upgrade cannot lose it.

use hotfuse_python::syntax::StmtKind;
use hotfuse_python::{FunctionId, FunctionKind, Import, Meaning, Module, TextRange};
use itertools::Itertools;

/// What the user imports.
pub const PATCH_MODULE: &str = "hotfuse_patches";

const RUNTIME: &str = include_str!("runtime.py");

/// Where an installed file comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    pub distribution: String,
    pub version: String,
    /// `transformers.models.llama.modeling_llama`.
    pub module: String,
}

/// Whether `patches`, the text of the patch module, replaces `function` already.
pub fn is_patched(patches: &str, library: &Library, module: &Module, function: FunctionId) -> bool {
    let without_layout = |text: &str| text.split_whitespace().collect::<String>().replace('\'', "\"");
    let named =
        format!("_replaces({:?},{:?}", library.module, module.qualified_name(outermost(module, function)));
    without_layout(patches).contains(&named)
}

/// The patch module with one more function: `function` of `original`, as it is in `fixed`.
///
/// `None` for code that has no name to be reached by.
pub fn with_patch(
    patches: Option<&str>,
    library: &Library,
    original: &Module,
    function: FunctionId,
    fixed: &Module,
) -> Option<String> {
    let name = original.qualified_name(outermost(original, function));
    let is_it = |&(id, found): &(FunctionId, &hotfuse_python::Function)| {
        found.kind == FunctionKind::Def
            && found.parent == Some(FunctionId::MODULE)
            && fixed.qualified_name(id) == name
    };
    let (id, function) = fixed.functions().filter(is_it).exactly_one().ok()?;
    let class = function.class.map(|class| fixed.class(class));
    let top = class.map_or(function.range, |class| class.range);
    fixed.function(FunctionId::MODULE).body.iter().find(|statement| statement.range == top)?;

    let definition = TextRange::new(function.header.start, function.range.end);
    let indentation = &fixed.text()[fixed.lines().line_start(definition.start)..definition.start];
    let own_name = class.map_or(&function.name, |class| &class.name);
    let globals = fixed
        .names(definition)
        .unique()
        .filter(|name| name != own_name && fixed.is_global(id, name))
        .sorted()
        .collect_vec();
    let absolute = |name: &str| {
        fixed
            .imports()
            .iter()
            .find(|import| import.name == name && import.is_top_level && !import.target.starts_with('.'))
    };
    let added = globals.iter().filter(|name| original.meaning(FunctionId::MODULE, name) == Meaning::Builtin);

    let mut lines = vec![format!("_require({:?}, {:?})", library.distribution, library.version)];
    lines.extend(
        globals.iter().filter_map(|name| absolute(name)).map(|import| import_statement(fixed, import)),
    );
    let own =
        globals.iter().filter(|name| absolute(name).is_none() && is_always_bound(fixed, name)).join(", ");
    lines.extend((!own.is_empty()).then(|| format!("from {} import {own}", library.module)));
    lines.push("\n".to_owned());
    lines.extend(class.map(|class| format!("class {}:", class.name)));
    let imports: String = added.map(|name| format!(", {name}={name}")).collect();
    lines.push(format!("{indentation}@_replaces({:?}, {name:?}{imports})", library.module));
    lines.push(format!("{indentation}{}", fixed.text()[definition].replace("\r\n", "\n")));
    Some(format!("{}\n\n\n{}\n", patches.unwrap_or(RUNTIME).trim_end(), lines.join("\n")))
}

/// A nested function's code is part of that of the function around it.
fn outermost(module: &Module, function: FunctionId) -> FunctionId {
    let around = std::iter::successors(Some(function), |&id| module.function(id).parent);
    around.take_while(|&id| id != FunctionId::MODULE).last().unwrap_or(function)
}

fn import_statement(module: &Module, import: &Import) -> String {
    let Import { name, target, .. } = import;
    match target.rsplit_once('.').filter(|_| module.text()[import.statement].starts_with("from")) {
        Some((package, last)) if last == name => format!("from {package} import {name}"),
        Some((package, last)) => format!("from {package} import {last} as {name}"),
        None if name == target => format!("import {name}"),
        None => format!("import {target} as {name}"),
    }
}

/// What only an `if` or a `try` binds may be missing, and is left to the library's own globals.
fn is_always_bound(module: &Module, name: &str) -> bool {
    module.imports().iter().any(|import| import.name == name && import.is_top_level)
        || module.function(FunctionId::MODULE).body.iter().any(|statement| match &statement.kind {
            StmtKind::Define(defined) => defined == name,
            StmtKind::Assign { targets, .. } => {
                targets.iter().any(|target| target.bound_names().contains(&name))
            }
            _ => false,
        })
}
