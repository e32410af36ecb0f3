//! Finds a name for a function at some place in a file, adding an import if none serves.

use hotfuse_semantic::ProjectView;
use hotfuse_syntax::{Edit, FunctionId, Import, Meaning, Module, TextRange};

use super::Refusal;
use crate::function::FunctionModel;

/// How templates name a module, and the module's path.
const MODULES: [(&str, &str); 7] = [
    ("F", "torch.nn.functional"),
    ("acl", "acl"),
    ("contextlib", "contextlib"),
    ("math", "math"),
    ("os", "os"),
    ("torch", "torch"),
    ("torch_npu", "torch_npu"),
];

pub(crate) struct Importer<'a> {
    module: &'a Module,
    function: FunctionId,
    at: usize,
    /// Set if a star import can carry a new name out of this file, or replace it inside.
    shared_with: Option<&'a ProjectView<'a>>,
    /// The imports that the names given so far need.
    pub(crate) edits: Vec<Edit>,
    /// A name was asked for that only a new, unconditional import of torch could give.
    lacks_torch: bool,
}

impl<'a> Importer<'a> {
    /// For code at offset `at`.
    pub(crate) fn new(body: &FunctionModel<'a>, at: usize) -> Self {
        let shares_names =
            body.project.is_star_imported() || !body.module.star_imports().is_empty();
        let shared_with = shares_names.then_some(body.project);
        Self {
            shared_with,
            ..Self::outside_project(body.module, body.flow.function, at)
        }
    }

    /// For code that names only whole packages, or imports that the user chose.
    pub(crate) fn outside_project(module: &'a Module, function: FunctionId, at: usize) -> Self {
        Self {
            module,
            function,
            at,
            shared_with: None,
            edits: Vec::new(),
            lacks_torch: false,
        }
    }

    /// The imports to add.
    pub(crate) fn finish(self) -> Result<Vec<Edit>, Refusal> {
        if self.lacks_torch {
            return Err(
                "it would need an import of torch, which this file can do without".to_owned(),
            );
        }
        Ok(self.edits)
    }

    /// `code`, with each dotted name that starts at one of the [`MODULES`] written as this file can.
    pub(crate) fn qualify(&mut self, code: &str) -> String {
        let is_in_name = |character: char| character.is_alphanumeric() || "_.".contains(character);
        let mut qualified = String::new();
        for token in code.split_inclusive(|character| !is_in_name(character)) {
            let name = token.trim_end_matches(|character| !is_in_name(character));
            let known = name.split_once('.').and_then(|(first, rest)| {
                Some((MODULES.iter().find(|(usual, _)| *usual == first)?, rest))
            });
            qualified += &known.map_or(name.to_owned(), |(&(usual, package), rest)| {
                self.name_for(usual, package, rest)
            });
            qualified += &token[name.len()..];
        }
        qualified
    }

    /// Makes sure that `name` stands for `package`; fails if the file uses it for something else.
    pub(crate) fn bind(&mut self, name: &str, package: &str) -> bool {
        let is_imported = self.means(name, package)
            && preceding(self.module, self.at).any(|import| import.name == name);
        if !is_imported && self.is_free(name, package) {
            self.import(name, package);
        }
        self.is_free(name, package)
    }

    /// How to write `package.name`, where people usually call the package `usual`.
    fn name_for(&mut self, usual: &str, package: &str, name: &str) -> String {
        let path = format!("{package}.{name}");
        let through = |import: &Import| {
            let rest = path
                .strip_prefix(&import.target)
                .filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
            self.means(&import.name, &import.target)
                .then(|| format!("{}{rest}", import.name))
        };
        let n_dots = |text: &str| text.matches('.').count();
        let existing = self
            .usable_imports()
            .into_iter()
            .filter_map(through)
            .min_by_key(|text| n_dots(text));
        let may_import = !package.starts_with("torch") || self.needs_torch_already();
        let may_collide = self
            .shared_with
            .is_some_and(|project| usual != package || project.reuses_name_of(package));
        let may_add_alias = may_import && self.is_free(usual, package) && !may_collide;
        let alias = match existing {
            Some(text) if n_dots(&text) <= n_dots(name) + 1 || !may_add_alias => return text,
            _ if may_add_alias => usual.to_owned(),
            _ if !may_import => {
                self.lacks_torch = true;
                return path;
            }
            // A star import leaves out names with an underscore.
            _ => {
                let stem = package.rsplit('.').next().unwrap_or(package);
                (1..)
                    .map(|count| format!("{}{stem}", "_".repeat(count)))
                    .find(|alias| self.is_free(alias, package))
                    .unwrap_or_default()
            }
        };
        self.import(&alias, package);
        format!("{alias}.{name}")
    }

    /// The imports whose names are certain to stand for their targets when the code runs.
    fn usable_imports(&self) -> Vec<&'a Import> {
        let module = self.module;
        let is_shadowed = |import: &Import| {
            import.name != import.loaded
                && import.name != "torch"
                && module
                    .star_imports()
                    .iter()
                    .any(|star| star.statement > import.statement)
        };
        let mut imports: Vec<_> = preceding(module, self.at).collect();
        // An import under `try` or `if` has succeeded wherever the function gets as far as running torch's operators.
        if !self.needs_torch_already() {
            let statements = module
                .function(self.function)
                .body
                .iter()
                .filter(|statement| statement.range.start <= self.at);
            let used: Vec<_> = statements
                .flat_map(|statement| module.names(statement.range))
                .collect();
            let is_used = |import: &&Import| {
                !import.is_top_level
                    && import.statement.end <= self.at
                    && used.contains(&import.name.as_str())
            };
            imports.extend(module.imports().iter().filter(is_used));
        }
        imports.retain(|import| !is_shadowed(import) && !self.is_imported_later(&import.name));
        imports
    }

    fn needs_torch_already(&self) -> bool {
        preceding(self.module, self.at)
            .any(|import| matches!(import.target.split('.').next(), Some("torch" | "torch_npu")))
    }

    fn import(&mut self, alias: &str, package: &str) {
        let statement = if alias == package {
            format!("import {package}")
        } else {
            format!("import {package} as {alias}")
        };
        self.edits
            .push(insertion(self.module, &statement, package, self.at));
    }

    fn means(&self, name: &str, target: &str) -> bool {
        self.module.meaning(self.function, name) == Meaning::Imported(target.to_owned())
    }

    /// `from torch import nn` mentions `torch` without using it.
    fn is_unused(&self, name: &str) -> bool {
        let is_in_path = |mention| {
            self.module
                .imports()
                .iter()
                .any(|import| import.statement.contains(mention))
        };
        self.module.meaning(self.function, name) == Meaning::Builtin
            && self.module.mentions(name).all(is_in_path)
    }

    /// A function that imports a name itself hides the file's, even before that import has run.
    fn is_imported_later(&self, name: &str) -> bool {
        let own = self.module.function(self.function).range;
        let mut inside = self
            .module
            .imports()
            .iter()
            .filter(|import| import.name == name && own.contains(import.statement));
        self.function != FunctionId::MODULE
            && inside
                .next()
                .is_some_and(|first| first.statement.end > self.at)
    }

    fn is_free(&self, alias: &str, package: &str) -> bool {
        let own = self.module.function(self.function).range;
        let is_own = |import: &Import| {
            self.function != FunctionId::MODULE
                && import.name == alias
                && own.contains(import.statement)
        };
        self.means(alias, package) && !self.module.imports().iter().any(is_own)
            || self.is_unused(alias)
    }
}

/// The imports that have certainly run before the code at `at` does.
fn preceding(module: &Module, at: usize) -> impl Iterator<Item = &Import> {
    module
        .imports()
        .iter()
        .filter(move |import| import.is_top_level && import.statement.end <= at)
}

/// With torch's imports, where an import sorter would put it. torch_npu must come after torch.
fn insertion(module: &Module, statement: &str, package: &str, at: usize) -> Edit {
    let text = module.text();
    let newline = module.newline();
    let last = |is_wanted: &dyn Fn(&Import) -> bool| {
        let ends_line = |import: &&Import| {
            let rest = &text[import.statement.end..module.full_lines(import.statement).end];
            rest.ends_with(['\n', '\r'])
                && (rest.trim().is_empty() || rest.trim_start().starts_with('#'))
        };
        preceding(module, at)
            .filter(ends_line)
            .filter(|import| is_wanted(import))
            .map(|import| import.statement)
            .max()
    };
    let is_torch = |import: &Import| import.target.split('.').next() == Some("torch");
    let sorts_before = |import: &Import| {
        text[import.statement].starts_with("import") && import.target.as_str() < package
    };
    let after = last(&|import| is_torch(import) && sorts_before(import))
        .or_else(|| last(&is_torch))
        .or_else(|| last(&|_| true));
    let (offset, gap) = match after {
        Some(import) => (module.full_lines(import).end, ""),
        None => {
            let mut top_level = module.function(FunctionId::MODULE).body.iter();
            let enclosing = top_level.rfind(|statement| statement.range.start <= at);
            (
                enclosing.map_or(0, |statement| {
                    module.lines().line_start(statement.range.start)
                }),
                newline,
            )
        }
    };
    Edit {
        range: TextRange::empty(offset),
        text: format!("{statement}{newline}{gap}"),
    }
}
