//! What a name stands for, through imports and aliases.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::ast::Expr;
use crate::definitions::FunctionId;
use crate::module::Module;
use crate::text::TextRange;

/// How many aliases in a row are followed.
const MAX_ALIASES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    /// An import, by its full path: `torch.nn.functional`.
    Imported(String),
    Function(FunctionId),
    Class,
    /// A constant that is assigned once.
    Number(f64),
    /// A name that nothing in the file binds.
    Builtin,
    /// A variable, or a name with several meanings.
    Variable,
}

/// The names that one function binds, wherever in its body.
#[derive(Debug, Default)]
pub struct Scope {
    binders: HashMap<String, Binder>,
    /// For each binding, the offset of its statement and the name that it binds.
    places: BTreeSet<(usize, String)>,
    /// The names that are bound more than once.
    rebound: HashSet<String>,
    /// The names that are declared `global` or `nonlocal`.
    pub shared: HashSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Binder {
    Is(Meaning),
    /// Another name for a dotted path, as in `F = torch.nn.functional`.
    Alias(Vec<String>),
}

impl Scope {
    pub(crate) fn note_place(&mut self, name: &str, offset: usize) {
        self.places.insert((offset, name.to_owned()));
    }

    /// The names that the statements in `range` bind.
    pub fn bound_within(&self, range: TextRange) -> BTreeSet<&str> {
        let places = self
            .places
            .range((range.start, String::new())..(range.end, String::new()));
        places.map(|(_, name)| name.as_str()).collect()
    }

    pub(crate) fn bind(&mut self, name: &str, binder: Binder) {
        if self.binders.contains_key(name) {
            self.rebound.insert(name.to_owned());
        }
        match self.binders.get_mut(name) {
            Some(earlier) if *earlier != binder => *earlier = Binder::Is(Meaning::Variable),
            Some(_) => {}
            None => {
                self.binders.insert(name.to_owned(), binder);
            }
        }
    }
}

impl Module {
    /// What `name` means inside `function`, whatever path the program took to get there.
    pub fn meaning(&self, function: FunctionId, name: &str) -> Meaning {
        self.follow(function, name, 0)
    }

    /// The full path of an imported thing: `torch.nn.functional.silu` for `F.silu`.
    pub fn imported_path(&self, function: FunctionId, expr: &Expr) -> Option<String> {
        self.follow_path(function, &expr.dotted_path()?, 0)
    }

    /// Whether `name`, as seen from `function`, is bound by the top level of the file.
    pub fn is_global(&self, function: FunctionId, name: &str) -> bool {
        self.owner_of(function, name) == Some(FunctionId::MODULE)
    }

    /// The function that owns the variable `name`, as seen from `function`. Returns `None` if
    /// nothing in the file binds the name.
    pub fn owner_of(&self, function: FunctionId, name: &str) -> Option<FunctionId> {
        let mut scopes = std::iter::successors(Some(function), |&id| self.function(id).parent);
        scopes.find(|&id| self.function(id).scope.binders.contains_key(name))
    }

    /// The names that the statements of `function` in `range` bind.
    pub fn names_bound_within(&self, function: FunctionId, range: TextRange) -> BTreeSet<&str> {
        self.function(function).scope.bound_within(range)
    }

    /// The value of the only assignment to a global, if `name` means that global inside `function`.
    pub fn global_value(&self, function: FunctionId, name: &str) -> Option<&Expr> {
        let top = self.function(FunctionId::MODULE);
        if !self.is_global(function, name) || top.scope.rebound.contains(name) {
            return None;
        }
        self.top_level_value(name)
    }

    fn follow(&self, function: FunctionId, name: &str, n_aliases: usize) -> Meaning {
        let mut scopes = std::iter::successors(Some(function), |&id| self.function(id).parent);
        match scopes.find_map(|id| Some((id, self.function(id).scope.binders.get(name)?))) {
            None => Meaning::Builtin,
            Some((_, Binder::Is(meaning))) => meaning.clone(),
            // The limit ends a cycle such as `a = b; b = a`.
            Some((owner, Binder::Alias(path))) if n_aliases < MAX_ALIASES => {
                let path: Vec<_> = path.iter().map(String::as_str).collect();
                self.follow_path(owner, &path, n_aliases + 1)
                    .map_or(Meaning::Variable, Meaning::Imported)
            }
            Some(_) => Meaning::Variable,
        }
    }

    fn follow_path(&self, function: FunctionId, path: &[&str], n_aliases: usize) -> Option<String> {
        let (first, rest) = path.split_first()?;
        let Meaning::Imported(mut full_path) = self.follow(function, first, n_aliases) else {
            return None;
        };
        for name in rest {
            full_path.push('.');
            full_path.push_str(name);
        }
        Some(full_path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meaning_in_last_function(source: &str, name: &str) -> Meaning {
        let module = Module::parse(source.to_owned());
        module.meaning(module.functions().next_back().unwrap().0, name)
    }

    #[test]
    fn imports_and_aliases_resolve_to_one_path() {
        for import in [
            "import torch.nn.functional as F",
            "from torch.nn import (init, functional as F)",
            "import torch.nn\nF = torch.nn.functional",
        ] {
            let meaning = meaning_in_last_function(&format!("{import}\ndef f(): pass\n"), "F");
            assert_eq!(
                meaning,
                Meaning::Imported("torch.nn.functional".into()),
                "{import}"
            );
        }
    }

    #[test]
    fn any_other_binding_shadows_an_import() {
        let shadows = [
            "def f(F): pass",
            "def f(x):\n    B, F = x.shape",
            "def f(x):\n    for F in x: pass",
            "def f(x):\n    with x as F: pass",
            "def f(x):\n    try: pass\n    except E as F: pass",
            "def g():\n    global F\n    F = 3\ndef f(): pass",
            "def g(F):\n    def f(): pass",
            "F = None\ndef f(): pass",
        ];
        for shadow in shadows {
            let meaning = meaning_in_last_function(
                &format!("import torch.nn.functional as F\n{shadow}\n"),
                "F",
            );
            assert_eq!(meaning, Meaning::Variable, "{shadow}");
        }
    }

    #[test]
    fn a_class_body_is_not_visible_to_its_methods() {
        assert_eq!(
            meaning_in_last_function("class A:\n    F = 1\n    def f(self): pass\n", "F"),
            Meaning::Builtin
        );
    }
}
