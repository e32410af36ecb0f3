//! Finds a name for a function at some place in a file, adding an import if none serves.

use hotfuse_python::{Edit, FunctionId, Import, Meaning, Module, TextRange};

/// How templates name a module, and the module's path.
const MODULES: [(&str, &str); 6] = [
    ("F", "torch.nn.functional"),
    ("acl", "acl"),
    ("math", "math"),
    ("os", "os"),
    ("torch", "torch"),
    ("torch_npu", "torch_npu"),
];

pub(crate) struct Importer<'a> {
    module: &'a Module,
    function: FunctionId,
    at: usize,
    /// The imports that the names given so far need.
    pub(crate) edits: Vec<Edit>,
}

impl<'a> Importer<'a> {
    /// For code in `function` at offset `at`.
    pub(crate) fn new(module: &'a Module, function: FunctionId, at: usize) -> Self {
        Self { module, function, at, edits: Vec::new() }
    }

    /// `code`, with each dotted name that starts at one of the [`MODULES`] written as this file can.
    pub(crate) fn qualify(&mut self, code: &str) -> String {
        let is_in_name = |character: char| character.is_alphanumeric() || "_.".contains(character);
        let mut qualified = String::new();
        for token in code.split_inclusive(|character| !is_in_name(character)) {
            let name = token.trim_end_matches(|character| !is_in_name(character));
            let known = name
                .split_once('.')
                .and_then(|(first, rest)| Some((MODULES.iter().find(|(usual, _)| *usual == first)?, rest)));
            qualified += &known
                .map_or(name.to_owned(), |(&(usual, package), rest)| self.name_for(usual, package, rest));
            qualified += &token[name.len()..];
        }
        qualified
    }

    /// Makes sure that `name` stands for `package`; fails if the file uses it for something else.
    pub(crate) fn bind(&mut self, name: &str, package: &str) -> bool {
        let is_imported =
            self.means(name, package) && preceding(self.module, self.at).any(|import| import.name == name);
        if !is_imported && self.is_free(name, package) {
            self.import(name, package);
        }
        self.is_free(name, package)
    }

    /// How to write `package.name`, where people usually call the package `usual`.
    fn name_for(&mut self, usual: &str, package: &str, name: &str) -> String {
        let path = format!("{package}.{name}");
        let through = |import: &Import| {
            let rest =
                path.strip_prefix(&import.target).filter(|rest| rest.is_empty() || rest.starts_with('.'))?;
            self.means(&import.name, &import.target).then(|| format!("{}{rest}", import.name))
        };
        let n_dots = |text: &str| text.matches('.').count();
        let alias = match preceding(self.module, self.at).filter_map(through).min_by_key(|text| n_dots(text))
        {
            Some(text) if n_dots(&text) <= n_dots(name) + 1 || !self.is_free(usual, package) => return text,
            _ if self.is_free(usual, package) => usual.to_owned(),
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

    fn import(&mut self, alias: &str, package: &str) {
        let statement = if alias == package {
            format!("import {package}")
        } else {
            format!("import {package} as {alias}")
        };
        self.edits.push(insertion(self.module, &statement, package, self.at));
    }

    fn means(&self, name: &str, target: &str) -> bool {
        self.module.meaning(self.function, name) == Meaning::Imported(target.to_owned())
    }

    /// `from torch import nn` mentions `torch` without using it.
    fn is_unused(&self, name: &str) -> bool {
        let is_in_path =
            |mention| self.module.imports().iter().any(|import| import.statement.contains(mention));
        self.module.meaning(self.function, name) == Meaning::Builtin
            && self.module.mentions(name).all(is_in_path)
    }

    /// A function that imports the name itself hides the file's, even before that import has run.
    fn is_free(&self, alias: &str, package: &str) -> bool {
        let own = self.module.function(self.function).range;
        let is_imported_later = |import: &Import| {
            self.function != FunctionId::MODULE && import.name == alias && own.contains(import.statement)
        };
        self.means(alias, package) && !self.module.imports().iter().any(is_imported_later)
            || self.is_unused(alias)
    }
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
