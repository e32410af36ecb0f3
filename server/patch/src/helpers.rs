//! Copies the top-level functions and classes that a fix adds into a section of the patch module.
//!
//! A replaced function runs with the library's globals, but a helper runs with those of the patch
//! module, which all sections share. So each name that a helper defines or reads must mean one
//! thing in the whole patch module.

use std::collections::{BTreeMap, BTreeSet};

use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{Edit, FunctionId, Meaning, Module, TextRange, apply_edits};
use itertools::Itertools;

use crate::{Library, absolute_import};

/// The helpers that one fixed function needs.
pub(crate) struct Helpers<'a> {
    fixed: &'a Module,
    /// The definitions in the fixed file, in their order.
    definitions: BTreeSet<TextRange>,
    /// The name of each helper in the patch module.
    names: BTreeMap<&'a str, String>,
    /// The name in the patch module of each other global that the helpers read.
    aliases: BTreeMap<&'a str, String>,
    /// The statements that bind the aliases.
    pub(crate) imports: Vec<String>,
}

impl<'a> Helpers<'a> {
    /// Finds the helpers among `globals`, which the fixed function reads, and all that those need.
    pub(crate) fn of(
        patches: &str,
        library: &Library,
        original: &Module,
        fixed: &'a Module,
        globals: &[&'a str],
    ) -> Self {
        let mut helpers = Self {
            fixed,
            definitions: BTreeSet::new(),
            names: BTreeMap::new(),
            aliases: BTreeMap::new(),
            imports: Vec::new(),
        };
        let mut pending = globals.to_vec();
        let mut read = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if let Some(range) = new_definition(original, fixed, name)
                && helpers.definitions.insert(range)
            {
                let new_name = helpers.free_name(patches, name, |_| false);
                helpers.names.insert(name, new_name);
                let names = fixed.names(range).unique();
                let names = names.filter(|name| uses(fixed, name, range).next().is_some());
                pending.extend(names.inspect(|name| read.extend([*name])));
            }
        }
        for name in read {
            if !helpers.has(name) {
                helpers.import(patches, library, name);
            }
        }
        helpers
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// The name under which the patch module has the fixed file's global `name`.
    pub(crate) fn name_of<'n>(&'n self, name: &'n str) -> &'n str {
        self.names.get(name).map_or(name, String::as_str)
    }

    /// The source of each helper.
    pub(crate) fn sources(&self) -> impl Iterator<Item = String> {
        let source = |&range: &TextRange| self.renamed(range, &[&self.names, &self.aliases]);
        self.definitions.iter().map(source)
    }

    /// The source of the fixed function at `range`, which calls the helpers by their new names.
    pub(crate) fn caller(&self, range: TextRange) -> String {
        self.renamed(range, &[&self.names])
    }

    /// Imports a global for the helpers. Only a package keeps its own name, because another section
    /// may bind any other name to something else.
    fn import(&mut self, patches: &str, library: &Library, name: &'a str) {
        let target = absolute_import(self.fixed, name).map(|import| import.target.as_str());
        if target == Some(name) {
            self.imports.push(format!("import {name}"));
            return;
        }
        let statement = |alias: &str| match target.map(|path| (path, path.rsplit_once('.'))) {
            Some((_, Some((package, last)))) => format!("from {package} import {last} as {alias}"),
            Some((package, None)) => format!("import {package} as {alias}"),
            None => format!("from {} import {name} as {alias}", library.module),
        };
        let is_reusable = |alias: &str| patches.contains(&(statement(alias) + "\n"));
        let alias = self.free_name(patches, name, is_reusable);
        self.imports.push(statement(&alias));
        self.aliases.insert(name, alias);
    }

    /// A private name for the global `old`, which means nothing else in either module.
    fn free_name(&self, patches: &str, old: &str, is_reusable: impl Fn(&str) -> bool) -> String {
        let wanted = format!("_{}", old.trim_start_matches('_'));
        let is_free = |name: &String| {
            let mut words = patches.split(|c: char| !c.is_alphanumeric() && c != '_');
            let mut given = self.names.values().chain(self.aliases.values());
            (!words.any(|word| word == name) || is_reusable(name))
                && !given.any(|other| other == name)
                && (name == old || self.fixed.mentions(name).next().is_none())
        };
        let numbered = (2..).map(|count| format!("{wanted}_{count}"));
        let mut names = std::iter::once(wanted.clone()).chain(numbered);
        names.find(is_free).unwrap_or_default()
    }

    fn renamed(&self, range: TextRange, renamings: &[&BTreeMap<&str, String>]) -> String {
        let mut edits = Vec::new();
        for (old, new) in renamings.iter().copied().flatten() {
            edits.extend(uses(self.fixed, old, range).map(|found| Edit {
                range: TextRange::new(found.start - range.start, found.end - range.start),
                text: new.clone(),
            }));
        }
        edits.sort();
        apply_edits(&self.fixed.text()[range], &edits).replace("\r\n", "\n")
    }
}

/// The top-level definition of `name`, if the fix has added it.
fn new_definition(original: &Module, fixed: &Module, name: &str) -> Option<TextRange> {
    if original.meaning(FunctionId::MODULE, name) != Meaning::Builtin {
        return None;
    }
    let defines =
        |statement: &&Stmt| matches!(&statement.kind, StmtKind::Define(defined) if defined == name);
    let top_level = &fixed.function(FunctionId::MODULE).body;
    Some(top_level.iter().find(defines)?.range)
}

/// The places in `range` where `name` stands for the global, and for no attribute or keyword.
fn uses(module: &Module, name: &str, range: TextRange) -> impl Iterator<Item = TextRange> {
    let text = module.text();
    module.mentions(name).filter(move |&found| {
        let after = text[found.end..].trim_start();
        range.contains(found)
            && !text[..found.start].ends_with('.')
            && (!after.starts_with('=') || after.starts_with("=="))
            && module.is_global(module.function_at(found), name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{patched_functions, with_patch};

    const HEAD: &str = "import torch\n\ndef half(x): return x / 2\n\n";

    /// `patches` with a section in which `name` calls a helper that returns `result`.
    fn patched(patches: Option<&str>, module: &str, name: &str, result: &str) -> String {
        let library = Library {
            distribution: "layers".to_owned(),
            version: "1.2".to_owned(),
            module: module.to_owned(),
        };
        let original = Module::parse(format!("{HEAD}def {name}(x): return {result}\n"));
        let fixed = Module::parse(format!(
            "{HEAD}@torch.compile\ndef _chain(x): return {result}\n\n\
            def {name}(x): return _chain(x)\n"
        ));
        let (function, _) = original.functions().next_back().unwrap();
        with_patch(patches, &library, &original, function, &fixed).unwrap()
    }

    #[test]
    fn the_helpers_of_two_sections_share_no_name() {
        let first = patched(None, "layers.a", "f", "half(x).half()");
        let both = patched(Some(&first), "layers.b", "g", "-half(x)");
        let expected = [
            "from layers.a import half as _half\n",
            "@torch.compile\n    def _chain(x): return _half(x).half()\n",
            "@_replaces(\"layers.a\", \"f\", _chain=_chain)\n",
            "from layers.b import half as _half_2\n",
            "def _chain_2(x): return -_half_2(x)\n",
            "_chain_2=_chain_2)\n    def g(x): return _chain_2(x)\n",
        ];
        for text in expected {
            assert!(both.contains(text), "{text} is not in {both}");
        }
        assert_eq!(patched_functions(&both).len(), 2);
    }
}
