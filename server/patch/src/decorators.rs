//! Applies the decorators that a fix adds to a method. Swapping a function's code cannot do that.

use hotfuse_syntax::{Function, Module, TextRange};

use crate::Library;

/// The decorators that `fixed` has beyond those of `original`, from the innermost. A fix adds its
/// decorators below the function's own.
pub(crate) fn added(original: &Function, fixed: &Function) -> Vec<TextRange> {
    let new = fixed.decorators.iter().skip(original.decorators.len());
    new.rev().map(|decorator| decorator.range).collect()
}

/// The lines that wrap the library's `method` in each of the `decorators`, which are given as
/// source. Returns `None` for a plain function, which other modules may have imported by name.
pub(crate) fn wrapping(
    library: &Library,
    module: &Module,
    method: &Function,
    decorators: &[String],
) -> Option<Vec<String>> {
    if decorators.is_empty() {
        return Some(Vec::new());
    }
    let class = &module
        .class(method.class.filter(|_| method.has_self())?)
        .name;
    let attribute = format!("{class}.{}", method.name);
    let mut lines = vec![format!("from {} import {class}\n", library.module)];
    for decorator in decorators {
        lines.push(format!("{attribute} = {decorator}({attribute})\n"));
    }
    Some(lines)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::with_patch;

    fn patched(header: &str, body: &str) -> Option<String> {
        let library = Library {
            distribution: "layers".to_owned(),
            version: "1.2".to_owned(),
            module: "layers.a".to_owned(),
        };
        let indentation = if header.is_empty() { "" } else { "    " };
        let original = Module::parse(format!("import torch\n{header}{indentation}{body}"));
        let fixed = Module::parse(format!(
            "import torch\ndef _fast(f): return torch.compile(f)\n\
             {header}{indentation}@_fast\n{indentation}{body}"
        ));
        let (function, _) = original.functions().next_back().unwrap();
        with_patch(None, &library, &original, function, &fixed)
    }

    #[test]
    fn a_new_decorator_wraps_the_method_of_the_library() {
        let text = patched("class Block:\n    @traced\n", "def forward(self): ...\n").unwrap();
        assert!(text.contains("    def _fast(f): return torch.compile(f)\n"));
        assert!(text.ends_with(
            "    from layers.a import Block\n\n    Block.forward = _fast(Block.forward)\n"
        ));
    }

    #[test]
    fn a_plain_function_cannot_get_a_decorator() {
        assert_eq!(patched("", "def forward(x): ...\n"), None);
    }
}
