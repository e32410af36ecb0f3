//! The module in the user's project that holds a file's kernels.
//!
//! The module is the user's to edit, so text is only ever added at its end.

use std::path::PathBuf;
use std::sync::LazyLock;

use foldhash::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::python::words;

/// The imports at the top of every module.
const HEADER: &str = include_str!("../python/shared/header.py");
/// The files whose definitions kernels and their launches use.
const SHARED_FILES: [&str; 7] = [
    include_str!("../python/shared/requirements.py"),
    include_str!("../python/shared/tiling.py"),
    include_str!("../python/shared/launching.py"),
    include_str!("../python/shared/choosing.py"),
    include_str!("../python/shared/sampling.py"),
    include_str!("../python/shared/tiles.py"),
    include_str!("../python/shared/functions.py"),
];
const GAP: &str = "\n\n\n";

const DOCSTRING: &str = r#""""Fused operators, written in Triton.

Each `fused_` function launches its kernels where they apply, and runs the original code everywhere
else. To run the kernels on CPU tensors, set TRITON_INTERPRET=1. The operators come last in this
file, after the code that they share. If you change one, change its original and both its kernels.
""""#;

/// The definitions in [`SHARED_FILES`], each after its name.
static SHARED: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let mut blocks = Vec::new();
    for file in SHARED_FILES {
        let mut own = file.trim_end().split(GAP);
        // A constant follows the imports after only one blank line.
        blocks.extend(own.next().and_then(|top| top.rsplit("\n\n").next()));
        blocks.extend(own);
    }
    let named = |block| Some((defined_names(block).next()?, block));
    blocks.into_iter().filter_map(named).collect()
});

/// Python's built-ins that torch or `math` has a namesake of, and that the shared code may use.
const BUILT_INS: [&str; 10] = [
    "abs", "all", "any", "bool", "float", "int", "max", "min", "range", "sum",
];

/// The code for one fused operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// The function that the user's code calls.
    pub name: String,
    /// The statements that import what the original code names.
    pub(crate) imports: Vec<String>,
    pub(crate) source: String,
}

/// A kernel, with the edit that adds it to its module as that module was at the time of the check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewKernel {
    pub kernel: Kernel,
    /// The module's absolute path.
    pub path: PathBuf,
    /// The end of the module, counted from 1.
    pub line: u32,
    pub column: u32,
    /// What to insert there.
    pub text: String,
}

/// The module that a file's kernels go into.
pub struct KernelHome<'a> {
    pub name: String,
    pub path: PathBuf,
    /// Whether the module lies beside the file. The kernels for a library lie in the project's root.
    pub is_beside: bool,
    /// Empty if the module does not exist yet.
    pub text: &'a str,
}

/// Looks for a checked file's module of kernels, which only some checks need.
pub trait KernelHomes {
    /// An error says why the file cannot have such a module.
    fn kernel_home(&self) -> Result<KernelHome<'_>, crate::Refusal>;
}

/// The module has other code under this name.
#[derive(Debug, PartialEq, Eq)]
pub struct NameTaken(pub String);

impl KernelHome<'_> {
    pub(crate) fn add(&self, kernel: Kernel) -> Result<NewKernel, NameTaken> {
        let last_line = self.text.rsplit('\n').next().unwrap_or_default();
        Ok(NewKernel {
            text: addition(self.text, [&kernel])?,
            kernel,
            path: self.path.clone(),
            line: self.text.split('\n').count() as u32,
            column: last_line.chars().count() as u32 + 1,
        })
    }
}

/// The name of the module for the file with this stem.
pub fn module_name(stem: &str) -> String {
    let stem = words(stem).join("_");
    let stem = stem.trim_matches('_');
    if stem.is_ascii() && stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
        format!("{stem}_kernels")
    } else {
        "fused_kernels".to_owned()
    }
}

/// Whether `text` is a module of kernels. Such a module keeps the unfused code on purpose, and
/// its use of autograd and autocast says nothing about how the project runs.
pub fn is_kernel_module(text: &str) -> bool {
    text.contains("\nclass _DoesNotApply(") && text.contains("\ndef _run(")
}

/// Whether the module may import `path` as `name`.
pub(crate) fn means_the_same_in_module(name: &str, path: &str) -> bool {
    let is_standard = matches!(path.split('.').next(), Some("torch" | "math"));
    let is_taken =
        name.starts_with('_') || BUILT_INS.contains(&name) || words(HEADER).contains(&name);
    is_standard && (name == path || !is_taken)
}

/// Whether the code that all kernels share defines `name`.
pub(crate) fn is_shared(name: &str) -> bool {
    SHARED.iter().any(|&(shared, _)| shared == name)
}

/// The text to add at the end of the module `existing`, for it to have all of `kernels`.
pub fn addition<'a>(
    existing: &str,
    kernels: impl IntoIterator<Item = &'a Kernel>,
) -> Result<String, NameTaken> {
    let newline = if existing.contains("\r\n") {
        "\r\n"
    } else {
        "\n"
    };
    let existing = existing.replace("\r\n", "\n");
    let mut defined: HashSet<&str> = defined_names(&existing).collect();
    let mut new: Vec<&Kernel> = Vec::new();
    for kernel in kernels {
        if existing.contains(&kernel.source) || new.contains(&kernel) {
            continue;
        }
        if defined_names(&kernel.source).any(|name| !defined.insert(name)) {
            return Err(NameTaken(kernel.name.clone()));
        }
        new.push(kernel);
    }
    if new.is_empty() {
        return Ok(String::new());
    }

    let is_empty = existing.trim().is_empty();
    let known = if is_empty { HEADER } else { &existing };
    let imports = new.iter().flat_map(|kernel| &kernel.imports).unique();
    let mut imports = imports.filter(|&statement| !known.lines().contains(&statement.as_str()));
    let imports = imports.join("\n");
    let mut blocks = Vec::new();
    if is_empty {
        let own_imports = format!("import torch\n{imports}");
        let all = HEADER
            .trim_end()
            .replacen("import torch", own_imports.trim_end(), 1);
        blocks.push(format!("{DOCSTRING}\n\n{all}"));
    } else if !imports.is_empty() {
        blocks.push(imports);
    }
    blocks.extend(shared_code(&new, &defined).map(str::to_owned));
    blocks.extend(new.iter().map(|kernel| kernel.source.clone()));

    let n_line_ends = existing.chars().rev().take_while(|&c| c == '\n').count();
    let gap = if is_empty {
        ""
    } else {
        &GAP[n_line_ends.min(GAP.len())..]
    };
    Ok(format!("{gap}{}\n", blocks.join(GAP)).replace('\n', newline))
}

/// The shared definitions that `kernels` need, and that are not yet `defined`.
fn shared_code(kernels: &[&Kernel], defined: &HashSet<&str>) -> impl Iterator<Item = &'static str> {
    let mut needed = HashSet::default();
    let mut pending = kernels
        .iter()
        .map(|kernel| kernel.source.as_str())
        .collect_vec();
    while let Some(code) = pending.pop() {
        let used: HashSet<_> = words(code).collect();
        for &(name, block) in SHARED.iter() {
            if used.contains(name) && !defined.contains(name) && needed.insert(name) {
                pending.push(block);
            }
        }
    }
    let blocks = SHARED.iter();
    blocks
        .filter(move |(name, _)| needed.contains(name))
        .map(|&(_, block)| block)
}

/// The functions, classes and private variables at the top level of `text`.
fn defined_names(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| {
        let declared = line.strip_prefix("def ").or(line.strip_prefix("class "));
        words(declared.or(Some(line).filter(|line| line.starts_with('_')))?).next()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(name: &str, body: &str) -> Kernel {
        Kernel {
            name: name.to_owned(),
            imports: vec!["from torch import nn".to_owned()],
            source: format!("def {name}(x):\n    return _run({body})"),
        }
    }

    #[test]
    fn a_module_gets_each_shared_definition_once_and_only_if_it_is_used() {
        let first = addition("", [&kernel("fused_a", "x")]).unwrap();
        assert!(is_kernel_module(&first));
        assert!(!first.contains("def _tanh("));
        let second = addition(&first, [&kernel("fused_b", "_tanh(x)")]).unwrap();
        let added: Vec<_> = defined_names(&second).collect();
        assert_eq!(added, ["_expm1", "_tanh", "fused_b"]);
        assert!(!second.contains("import"));
    }

    #[test]
    fn an_edited_kernel_is_never_replaced() {
        let original = kernel("fused_a", "x");
        let module = addition("", [&original]).unwrap();
        assert_eq!(addition(&module, [&original]), Ok(String::new()));
        let edited = module.replace("_run(x)", "_run(2 * x)");
        let taken = NameTaken("fused_a".to_owned());
        assert_eq!(addition(&edited, [&original]), Err(taken));
    }

    #[test]
    fn an_addition_has_the_line_ends_of_its_module() {
        let module = addition("", [&kernel("fused_a", "x")]).unwrap();
        let saved = module.trim_end().replace('\n', "\r\n");
        assert_eq!(
            addition(&saved, [&kernel("fused_b", "x")]).unwrap(),
            "\r\n\r\n\r\ndef fused_b(x):\r\n    return _run(x)\r\n"
        );
    }
}
