//! Writes a fixed function of an installed library into a module of the user's, where an upgrade cannot lose it.

mod loading;

use hotfuse_syntax::ast::StmtKind;
use hotfuse_syntax::{FunctionId, FunctionKind, Import, Meaning, Module, TextRange};
use itertools::Itertools;

pub use self::loading::{load_patches, loads_patches};

/// What the user imports.
pub const PATCH_MODULE: &str = "hotfuse_patches";

const RUNTIME: &str = include_str!("runtime.py");
/// How a section names its library's version. Stored modules of 0.1.0 have the second.
const SECTION_HEADS: [&str; 2] = ["_is_installed(\"", "_require(\""];

/// Where an installed file comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Library {
    pub distribution: String,
    pub version: String,
    /// `transformers.models.llama.modeling_llama`.
    pub module: String,
}

impl Library {
    /// `transformers`.
    pub fn package(&self) -> &str {
        self.module.split('.').next().unwrap_or_default()
    }
}

/// A function of the patch module.
pub struct PatchedFunction {
    /// The module of the function that it replaces.
    pub module: String,
    /// Its qualified name, there and here.
    pub name: String,
    /// The library's version that its section is for.
    version: String,
}

/// Those in `patches`, the text of the patch module.
pub fn patched_functions(patches: &str) -> Vec<PatchedFunction> {
    // A formatter may have changed the layout and the quotes.
    let text = patches
        .split_whitespace()
        .collect::<String>()
        .replace('\'', "\"");
    let two_strings = |call: &str| {
        call.split('"')
            .skip(1)
            .step_by(2)
            .map(str::to_owned)
            .next_tuple::<(_, _)>()
    };
    let function = |(offset, _)| {
        let (module, name) = two_strings(&text[offset..])?;
        let head = SECTION_HEADS
            .iter()
            .filter_map(|head| text[..offset].rfind(head))
            .max()?;
        Some(PatchedFunction {
            module,
            name,
            version: two_strings(&text[head..])?.1,
        })
    };
    text.match_indices("@_replaces(\"")
        .filter_map(function)
        .collect()
}

/// Whether `patches` replaces `function` already, in this version of its library.
pub fn is_patched(patches: &str, library: &Library, module: &Module, function: FunctionId) -> bool {
    let name = module.qualified_name(outermost(module, function));
    patched_functions(patches).iter().any(|patched| {
        patched.module == library.module
            && patched.name == name
            && patched.version == library.version
    })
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
    let is_it = |&(id, found): &(FunctionId, &hotfuse_syntax::Function)| {
        found.kind == FunctionKind::Def
            && found.parent == Some(FunctionId::MODULE)
            && fixed.qualified_name(id) == name
    };
    let (id, function) = fixed.functions().filter(is_it).exactly_one().ok()?;
    let class = function.class.map(|class| fixed.class(class));
    let top = class.map_or(function.range, |class| class.range);
    fixed
        .function(FunctionId::MODULE)
        .body
        .iter()
        .find(|statement| statement.range == top)?;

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
        fixed.imports().iter().find(|import| {
            import.name == name && import.is_top_level && !import.target.starts_with('.')
        })
    };
    let added = globals
        .iter()
        .filter(|name| original.meaning(FunctionId::MODULE, name) == Meaning::Builtin);

    let mut lines = globals
        .iter()
        .filter_map(|name| absolute(name))
        .map(|import| import_statement(fixed, import))
        .collect_vec();
    let own = globals
        .iter()
        .filter(|name| absolute(name).is_none() && is_always_bound(fixed, name))
        .join(", ");
    lines.extend((!own.is_empty()).then(|| format!("from {} import {own}", library.module)));
    lines.push(String::new());
    lines.extend(class.map(|class| format!("class {}:", class.name)));
    let imports: String = added.map(|name| format!(", {name}={name}")).collect();
    lines.push(format!(
        "{indentation}@_replaces({:?}, {name:?}{imports})",
        library.module
    ));
    lines.push(format!(
        "{indentation}{}\n",
        fixed.text()[definition].replace("\r\n", "\n")
    ));
    let head = format!(
        "if _is_installed({:?}, {:?}):",
        library.distribution, library.version
    );
    Some(format!(
        "{}\n\n\n{head}\n{}",
        with_runtime(patches).trim_end(),
        indented(lines.join("\n").trim_start_matches('\n'))
    ))
}

/// A stored module of 0.1.0 lacks the test that new sections stand under. Its own sections stay as they are.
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

/// One level deeper. Strings that span lines stay as they are.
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

/// A nested function's code is part of that of the function around it.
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

/// What only an `if` or a `try` binds may be missing, and is left to the library's own globals.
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
