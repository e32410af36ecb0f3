//! Finds a name for a module's member at some place in a file, and adds an import if it must.

use hotfuse_semantic::ProjectView;
use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::{Edit, FunctionId, Import, Meaning, Module, TextRange};

use crate::change::Refusal;
use crate::code::{Member, Package};
use crate::printer::{Names, Source};

pub struct Importer<'a> {
    module: &'a Module,
    function: FunctionId,
    /// The offset of the code that needs the names.
    offset: usize,
    /// The project, if a star import can carry a new name out of this file, or can replace that
    /// name inside this file.
    shared_with: Option<&'a ProjectView<'a>>,
    /// Whether to call torch_npu's operators through `torch.ops.npu`, where torch_npu registers
    /// them. A file that must also run without torch_npu then need not import torch_npu.
    pub(crate) avoids_torch_npu: bool,
    /// The imports that the names given so far need.
    pub edits: Vec<Edit>,
    /// Whether a name was asked for that only a new, unconditional import of torch could give.
    lacks_torch: bool,
}

impl Names for Importer<'_> {
    fn value(&mut self, _: ValueId) -> Option<Source> {
        None
    }

    fn member(&mut self, Member { package, path }: Member) -> Option<String> {
        if package == Package::TorchNpu && self.avoids_torch_npu {
            return Some(self.name_for(Package::Torch, &format!("ops.npu.{path}")));
        }
        Some(self.name_for(package, path))
    }
}

impl<'a> Importer<'a> {
    pub(crate) fn new(facts: &FunctionFacts<'a>, offset: usize) -> Self {
        let mut importer = Self::outside_project(facts.module, facts.flow.function, offset);
        if facts.project.is_star_imported() || !facts.module.star_imports().is_empty() {
            importer.shared_with = Some(facts.project);
        }
        importer
    }

    /// Makes an importer for code that names only whole packages, or imports that the user chose.
    /// Such names cannot collide with the names of other files.
    pub fn outside_project(module: &'a Module, function: FunctionId, offset: usize) -> Self {
        Self {
            module,
            function,
            offset,
            shared_with: None,
            avoids_torch_npu: false,
            edits: Vec::new(),
            lacks_torch: false,
        }
    }

    /// Gives the names that hold outside every function.
    pub(crate) fn at_top_level(self) -> Self {
        Self {
            function: FunctionId::MODULE,
            ..self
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

    /// Makes `name` stand for `package`. Returns `false` if the file uses `name` for something
    /// else.
    pub fn bind(&mut self, name: &str, package: &str) -> bool {
        if !self.is_free(name, package) {
            return false;
        }
        let is_imported =
            self.means(name, package) && self.preceding().any(|import| import.name == name);
        if !is_imported {
            self.import(name, package);
        }
        true
    }

    /// How to write the `member` of a `package`.
    pub(crate) fn name_for(&mut self, package: Package, member: &str) -> String {
        let full_path = format!("{}.{member}", package.path());
        let existing = self.shortest_spelling(&full_path);
        if let Some(spelling) = &existing
            && n_dots(spelling) <= n_dots(member) + 1
        {
            return spelling.clone();
        }
        let may_import = !package.needs_torch() || self.imports_torch_already();
        let alias = if may_import && self.may_use_usual_name(package) {
            package.usual_name().to_owned()
        } else if let Some(spelling) = existing {
            return spelling;
        } else if may_import {
            self.private_alias(package)
        } else {
            self.lacks_torch = true;
            return full_path;
        };
        self.import(&alias, package.path());
        format!("{alias}.{member}")
    }

    /// The shortest way to write `full_path` with the imports that the file has.
    fn shortest_spelling(&self, full_path: &str) -> Option<String> {
        let through = |import: &Import| {
            let rest = full_path.strip_prefix(&import.target)?;
            let is_prefix = rest.is_empty() || rest.starts_with('.');
            (is_prefix && self.is_reliable(import)).then(|| format!("{}{rest}", import.name))
        };
        let mut spellings: Vec<_> = self.preceding().filter_map(through).collect();
        // An import under `try` or `if` is known to have succeeded if the function has already used
        // the imported name.
        if !self.imports_torch_already() {
            let nested = self
                .module
                .imports()
                .iter()
                .filter(|import| !import.is_top_level && import.statement.end <= self.offset);
            spellings.extend(
                nested.filter_map(|import| through(import).filter(|_| self.has_used(&import.name))),
            );
        }
        spellings
            .into_iter()
            .min_by_key(|spelling| n_dots(spelling))
    }

    /// Whether the name of `import` still stands for its target when the new code runs.
    fn is_reliable(&self, import: &Import) -> bool {
        let mut star_imports = self.module.star_imports().iter();
        let may_be_replaced = import.name != import.loaded
            && import.name != "torch"
            && star_imports.any(|star| star.statement > import.statement);
        // A function's own import of a name hides the file's import of that name, even before the
        // function's import has run.
        let is_imported_later = self
            .own_import(&import.name)
            .is_some_and(|own| own.statement.end > self.offset);
        !may_be_replaced && !is_imported_later && self.means(&import.name, &import.target)
    }

    /// Whether the function names `name` in the statement of the new code, or in an earlier one.
    fn has_used(&self, name: &str) -> bool {
        let statements = &self.module.function(self.function).body;
        let n_started =
            statements.partition_point(|statement| statement.range.start <= self.offset);
        let Some(last) = statements[..n_started].last() else {
            return false;
        };
        self.module
            .is_mentioned(name, statements[0].range.cover(last.range))
    }

    fn may_use_usual_name(&self, package: Package) -> bool {
        let is_alias = package.usual_name() != package.path();
        let may_collide = self
            .shared_with
            .is_some_and(|project| is_alias || project.reuses_name_of(package.path()));
        !may_collide && self.is_free(package.usual_name(), package.path())
    }

    /// A free name that starts with an underscore, which keeps it out of star imports.
    fn private_alias(&self, package: Package) -> String {
        let mut alias = package
            .path()
            .rsplit('.')
            .next()
            .unwrap_or_default()
            .to_owned();
        loop {
            alias.insert(0, '_');
            if self.is_free(&alias, package.path()) {
                return alias;
            }
        }
    }

    /// The imports that have certainly run before the new code does.
    fn preceding(&self) -> impl Iterator<Item = &'a Import> {
        self.above().filter(|import| self.is_needed_by_cell(import))
    }

    fn above(&self) -> impl Iterator<Item = &'a Import> {
        let imports = self.module.imports().iter();
        imports.filter(|import| import.is_top_level && import.statement.end <= self.offset)
    }

    /// Whether the cell of the new code cannot run without the cell of `import`, because it uses a
    /// name that only that cell imports. The first cell that imports from torch counts too. Any
    /// other cell of a notebook may have been skipped.
    fn is_needed_by_cell(&self, import: &Import) -> bool {
        let module = self.module;
        let Some(own) = module.cell_at(self.offset) else {
            return true;
        };
        let cell_of = |import: &Import| module.cell_at(import.statement.start);
        let imports = module.imports().iter();
        let (in_cell, elsewhere): (Vec<_>, Vec<_>) =
            imports.partition(|other| cell_of(other) == cell_of(import));
        let is_needed = |candidate: &&Import| {
            module.is_mentioned(&candidate.name, own.source)
                && elsewhere.iter().all(|other| other.name != candidate.name)
        };
        let first_of_torch = self.above().find(|other| top_package(other) == "torch");
        cell_of(import) == Some(own)
            || cell_of(import) == first_of_torch.and_then(cell_of)
            || module.is_mentioned(&import.name, own.source)
            || in_cell.iter().any(is_needed)
    }

    pub(crate) fn imports_torch_already(&self) -> bool {
        self.above()
            .any(|import| matches!(top_package(import), "torch" | "torch_npu"))
    }

    /// The first import of `name` inside the function.
    fn own_import(&self, name: &str) -> Option<&'a Import> {
        if self.function == FunctionId::MODULE {
            return None;
        }
        let function = self.module.function(self.function).range;
        let mut imports = self.module.imports().iter();
        imports.find(|import| import.name == name && function.contains(import.statement))
    }

    fn means(&self, name: &str, target: &str) -> bool {
        matches!(self.module.meaning(self.function, name), Meaning::Imported(path) if path == target)
    }

    /// Whether importing `package` as `alias` at the top of the file changes no other code.
    fn is_free(&self, alias: &str, package: &str) -> bool {
        self.means(alias, package) && self.own_import(alias).is_none() || self.is_unused(alias)
    }

    /// Whether nothing binds or reads `name`. For example, `from torch import nn` neither binds nor
    /// reads `torch`.
    fn is_unused(&self, name: &str) -> bool {
        let imports = self.module.imports();
        let is_in_import = |mention| {
            imports
                .iter()
                .any(|import| import.statement.contains(mention))
        };
        self.module.meaning(self.function, name) == Meaning::Builtin
            && self.module.mentions(name).all(is_in_import)
    }

    fn import(&mut self, alias: &str, package: &str) {
        let newline = self.module.newline();
        let line = if alias == package {
            format!("import {package}{newline}")
        } else {
            format!("import {package} as {alias}{newline}")
        };
        let (offset, text) = match self.import_to_follow(package) {
            Some(import) => (self.module.full_lines(import).end, line),
            None => (self.start_of_top_level_statement(), line + newline),
        };
        self.edits.push(Edit {
            range: TextRange::empty(offset),
            text,
        });
    }

    /// The existing import after which a new import of `package` goes. The place is among torch's
    /// imports, where an import sorter would put it. This order also puts torch_npu after torch, as
    /// is required.
    fn import_to_follow(&self, package: &str) -> Option<TextRange> {
        let sorts_before = |import: &Import| {
            self.module.text()[import.statement].starts_with("import")
                && import.target.as_str() < package
        };
        let best = self
            .preceding()
            .filter(|import| self.ends_its_line(import) && self.is_in_own_cell(import.statement))
            .max_by_key(|import| {
                let is_torch = top_package(import) == "torch";
                (is_torch, is_torch && sorts_before(import), import.statement)
            });
        best.map(|import| import.statement)
    }

    /// A new import goes into the cell of the new code, so that running that cell again is enough.
    fn is_in_own_cell(&self, range: TextRange) -> bool {
        let cell = self.module.cell_at(self.offset);
        cell.is_none_or(|cell| cell.source.contains(range))
    }

    fn ends_its_line(&self, import: &Import) -> bool {
        let line_end = self.module.full_lines(import.statement).end;
        let rest = &self.module.text()[import.statement.end..line_end];
        rest.ends_with(['\n', '\r'])
            && (rest.trim().is_empty() || rest.trim_start().starts_with('#'))
    }

    /// The start of the line of the top-level statement that holds the new code. In a notebook,
    /// of the first statement of its cell.
    fn start_of_top_level_statement(&self) -> usize {
        let top_level = &self.module.function(FunctionId::MODULE).body;
        let n_started = top_level.partition_point(|statement| statement.range.start <= self.offset);
        let mut started = top_level[..n_started].iter();
        let enclosing = if self.module.is_notebook() {
            started.find(|statement| self.is_in_own_cell(statement.range))
        } else {
            started.next_back()
        };
        enclosing.map_or(0, |statement| {
            self.module.lines().line_start(statement.range.start)
        })
    }
}

/// The top package of an import, such as `torch` for an import of `torch.nn.functional`.
fn top_package(import: &Import) -> &str {
    import.target.split('.').next().unwrap_or_default()
}

fn n_dots(path: &str) -> usize {
    path.matches('.').count()
}
