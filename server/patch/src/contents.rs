//! Reads which functions a patch module replaces.

use std::sync::LazyLock;

use hotfuse_syntax::{FunctionId, Module, Pattern};
use itertools::Itertools;

use crate::{Library, outermost};

/// A call of a plain name.
static CALLS: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new("(call function: (identifier) @callee) @call")
        .expect("the query suits the grammar")
});

/// A function of the patch module.
pub struct PatchedFunction {
    /// The library's module that holds the original function.
    pub module: String,
    /// The qualified name, which is the same in the library and in the patch module.
    pub name: String,
    /// The version of the library that the patch was made for.
    version: String,
}

/// The functions in `patches`, which is the text of the patch module.
pub fn patched_functions(patches: &str) -> Vec<PatchedFunction> {
    let module = Module::parse(patches.to_owned());
    let calls = CALLS
        .matches(&module)
        .into_iter()
        .sorted_by_key(|call| call["callee"]);
    let mut section_version = None;
    let mut functions = Vec::new();
    for call in calls {
        let arguments = module.arguments(call["call"]);
        let mut strings = arguments
            .into_iter()
            .map_while(|range| unquoted(&patches[range]));
        let Some((first, second)) = strings.next_tuple() else {
            continue;
        };
        match &patches[call["callee"]] {
            // A section begins by naming its library and version. hotfuse 0.1.0 wrote `_require`.
            "_is_installed" | "_require" => section_version = Some(second),
            "_replaces" => functions.extend(section_version.map(|version| PatchedFunction {
                module: first.to_owned(),
                name: second.to_owned(),
                version: version.to_owned(),
            })),
            _ => {}
        }
    }
    functions
}

/// The content of a string literal. A formatter may have changed its quotes.
fn unquoted(literal: &str) -> Option<&str> {
    literal.strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formatter_does_not_hide_a_patch() {
        let patches = "if _is_installed('layers', '1.2'):\n    @_replaces(\n        \
            'layers.norm',  # why\n        'Norm.forward',\n        F=F,\n    )\n    def \
            forward(self): ...\n";
        let found = patched_functions(patches);
        let found = found
            .iter()
            .map(|one| (&*one.module, &*one.name, &*one.version));
        assert_eq!(
            found.collect_vec(),
            [("layers.norm", "Norm.forward", "1.2")]
        );
    }
}
