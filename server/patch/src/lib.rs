//! Writes a fixed function of an installed library into the project's patch module, where an
//! upgrade of the library cannot lose it. Nothing here reads or writes a file.

mod contents;
mod decorators;
mod helpers;
mod loading;

use hotfuse_syntax::ast::StmtKind;
use hotfuse_syntax::{Function, FunctionId, FunctionKind, Import, Meaning, Module, TextRange};
use itertools::Itertools;

pub use self::contents::{PatchedFunction, is_patched, patched_functions};
use self::helpers::Helpers;
pub use self::loading::{load_patches, loads_patches};

/// The name of the patch module, which the user's scripts import.
pub const PATCH_MODULE: &str = "hotfuse_patches";

/// The top of every patch module: the functions that its sections call.
const RUNTIME: &str = include_str!("runtime.py");

/// Where an installed file comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    pub distribution: String,
    pub version: String,
    /// The file's module, such as `transformers.models.llama.modeling_llama`.
    pub module: String,
}

impl Library {
    /// The top package, such as `transformers`.
    pub fn package(&self) -> &str {
        self.module.split('.').next().unwrap_or_default()
    }
}

/// The text of the patch module `patches`, with a new section that replaces `function` of
/// `original` by its version in `fixed`. The section also holds the top-level functions and classes
/// that only `fixed` has, as far as `function` needs them.
///
/// Returns `None` unless the function can be reached by one name, from the top level of its module.
/// A decorator that the fix adds goes around the original's own, which only works for a method.
pub fn with_patch(
    patches: Option<&str>,
    library: &Library,
    original: &Module,
    function: FunctionId,
    fixed: &Module,
) -> Option<String> {
    let name = original.qualified_name(outermost(original, function));
    let (id, function) = top_level_function(fixed, &name)?;
    let (_, unfixed) = top_level_function(original, &name)?;
    let decorators = decorators::added(unfixed, function);
    let class = function.class.map(|class| fixed.class(class));
    let definition = TextRange::new(function.header.start, function.range.end);
    let indentation = &fixed.text()[fixed.lines().line_start(definition.start)..definition.start];
    let own_name = class.map_or(&function.name, |class| &class.name);
    let globals = std::iter::once(&definition)
        .chain(&decorators)
        .flat_map(|&range| fixed.names(range))
        .unique()
        .filter(|name| name != own_name && fixed.is_global(id, name))
        .sorted()
        .collect_vec();
    let patches = with_runtime(patches);
    let helpers = Helpers::of(&patches, library, original, fixed, &globals);
    let imported = globals.iter().copied().filter(|name| !helpers.has(name));
    let imports = imports_of(fixed, library, &imported.collect_vec());
    let mut lines = imports
        .iter()
        .chain(&helpers.imports)
        .unique()
        .cloned()
        .collect_vec();
    lines.push(String::new());
    lines.extend(helpers.sources().map(|source| source + "\n"));
    lines.extend(class.map(|class| format!("class {}:", class.name)));
    // The library's module lacks the names that the fix adds, so the patch must add those names
    // to that module.
    let added = globals
        .iter()
        .filter(|name| original.meaning(FunctionId::MODULE, name) == Meaning::Builtin)
        .map(|name| helpers.name_of(name));
    let imports: String = added.map(|name| format!(", {name}={name}")).collect();
    lines.push(format!(
        "{indentation}@_replaces({:?}, {name:?}{imports})",
        library.module
    ));
    lines.push(format!("{indentation}{}\n", helpers.caller(definition)));
    let decorators = decorators.iter().map(|&range| helpers.caller(range));
    lines.extend(decorators::wrapping(
        library,
        fixed,
        function,
        &decorators.collect_vec(),
    )?);
    let head = format!(
        "if _is_installed({:?}, {:?}):",
        library.distribution, library.version
    );
    Some(format!(
        "{}\n\n\n{head}\n{}",
        patches.trim_end(),
        indented(lines.join("\n").trim_start_matches('\n'))
    ))
}

/// The only function with this qualified name, if the function or its class is defined at the top
/// level.
fn top_level_function<'a>(module: &'a Module, name: &str) -> Option<(FunctionId, &'a Function)> {
    let has_name = |&(id, function): &(FunctionId, &Function)| {
        function.kind == FunctionKind::Def
            && function.parent == Some(FunctionId::MODULE)
            && module.qualified_name(id) == name
    };
    let (id, function) = module.functions().filter(has_name).exactly_one().ok()?;
    let outer = function
        .class
        .map_or(function.range, |class| module.class(class).range);
    let mut top_level = module.function(FunctionId::MODULE).body.iter();
    top_level
        .any(|statement| statement.range == outer)
        .then_some((id, function))
}

/// The statements that import these globals of `module` into the patch module.
fn imports_of(module: &Module, library: &Library, globals: &[&str]) -> Vec<String> {
    let mut statements = Vec::new();
    let mut from_library = Vec::new();
    for &name in globals {
        if let Some(import) = absolute_import(module, name) {
            statements.push(import_statement(module, import));
        } else if is_always_bound(module, name) {
            from_library.push(name);
        }
    }
    if !from_library.is_empty() {
        statements.push(format!(
            "from {} import {}",
            library.module,
            from_library.join(", ")
        ));
    }
    statements
}

/// The import of `name`, if the patch module can repeat it.
fn absolute_import<'a>(module: &'a Module, name: &str) -> Option<&'a Import> {
    let mut imports = module.imports().iter();
    imports.find(|import| {
        import.name == name && import.is_top_level && !import.target.starts_with('.')
    })
}

/// Makes sure that the patch module defines what a new section calls. A patch module that was
/// written by hotfuse 0.1.0 lacks `_is_installed`.
fn with_runtime(patches: Option<&str>) -> String {
    const TEST: &str = "def _is_installed(";
    match patches {
        None => RUNTIME.to_owned(),
        Some(text) if text.contains(TEST) => text.to_owned(),
        Some(text) => {
            let definition = RUNTIME
                .split("\n\n\n")
                .find(|part| part.starts_with(TEST))
                .unwrap_or_default();
            format!("{}\n\n\nimport warnings\n\n\n{definition}", text.trim_end())
        }
    }
}

/// Indents code by one level. The lines inside a string stay as they are.
fn indented(code: &str) -> String {
    let module = Module::parse(code.to_owned());
    let mut text = String::new();
    let mut offset = 0;
    for line in code.split_inclusive('\n') {
        if !line.trim().is_empty() && !module.is_in_string(offset) {
            text += "    ";
        }
        text += line;
        offset += line.len();
    }
    text
}

/// The outermost function around `function`. A nested function can only be patched as a part of it.
fn outermost(module: &Module, function: FunctionId) -> FunctionId {
    let around = std::iter::successors(Some(function), |&id| module.function(id).parent);
    around
        .take_while(|&id| id != FunctionId::MODULE)
        .last()
        .unwrap_or(function)
}

fn import_statement(module: &Module, import: &Import) -> String {
    let Import { name, target, .. } = import;
    match target
        .rsplit_once('.')
        .filter(|_| module.text()[import.statement].starts_with("from"))
    {
        Some((package, last)) if last == name => format!("from {package} import {name}"),
        Some((package, last)) => format!("from {package} import {last} as {name}"),
        None if name == target => format!("import {name}"),
        None => format!("import {target} as {name}"),
    }
}

/// Whether importing `name` from the module cannot fail. A name that only an `if` or a `try` binds
/// may be missing. The patched code then finds it among the library's globals, as the original did.
fn is_always_bound(module: &Module, name: &str) -> bool {
    module
        .imports()
        .iter()
        .any(|import| import.name == name && import.is_top_level)
        || module
            .function(FunctionId::MODULE)
            .body
            .iter()
            .any(|statement| match &statement.kind {
                StmtKind::Define(defined) => defined == name,
                StmtKind::Assign { targets, .. } => targets
                    .iter()
                    .any(|target| target.bound_names().contains(&name)),
                _ => false,
            })
}
