//! One file's questions about the rest of its project.
//!
//! Classes and functions are asked for by name, so the answers stay valid while the file is being fixed.

use std::cell::OnceCell;
use std::fmt;
use std::path::PathBuf;

use crate::flow::Changes;
use foldhash::HashSet;
use hotfuse_syntax::{Class, FunctionId, Module};

use crate::link::{
    Change, ClassRef, FileId, Files, FunctionRef, NodeRef, Object, Site, Use, layer_class,
};
use crate::mode::Mode;
use crate::model::{Extent, Origin, ProjectModel};

/// Whether the project does something. The variants are ordered by how much they speak against a fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Answer {
    No,
    /// The model lacks part of the project.
    Unread,
    /// The code there may do it.
    Perhaps(Location),
    Yes(Location),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Location {
    /// From its folder of packages or the project's root, if it lies in one.
    pub path: PathBuf,
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.line)
    }
}

impl Answer {
    pub fn is_yes(&self) -> bool {
        matches!(self, Self::Yes(_))
    }

    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Perhaps(location) | Self::Yes(location) => Some(location),
            Self::No | Self::Unread => None,
        }
    }
}

pub struct ProjectView<'a> {
    model: &'a ProjectModel,
    /// `None` if the model lacks the file.
    file: Option<FileId>,
    companions: OnceCell<Option<HashSet<FileId>>>,
}

impl<'a> ProjectView<'a> {
    pub(crate) fn new(model: &'a ProjectModel, file: Option<FileId>) -> Self {
        Self {
            model,
            file,
            companions: OnceCell::new(),
        }
    }

    /// What an [`Answer::Unread`] lacks.
    pub fn extent(&self) -> &Extent {
        match self.file {
            None if self.model.extent == Extent::Whole => &Extent::Pending,
            Some(file) if self.model.files[file as usize].origin == Origin::LargeLibrary => {
                &Extent::WithoutLibrary
            }
            _ => &self.model.extent,
        }
    }

    /// It is certain where this file asks for the mode, or a file that imports this one does.
    pub fn runs_in(&self, mode: Mode) -> Answer {
        let sites = self
            .model
            .linked
            .modes
            .get(&mode)
            .map_or(&[][..], Vec::as_slice);
        let is_near = |site: &Site| {
            self.file.is_some_and(|own| {
                site.file == own || self.model.linked.modules.imports_directly(site.file, own)
            })
        };
        self.answer(sites.iter().copied().find(is_near), sites.iter().copied())
    }

    pub fn is_star_imported(&self) -> bool {
        self.file
            .is_none_or(|file| self.model.linked.modules.is_star_imported(file))
            || *self.extent() != Extent::Whole
    }

    /// Whether any file has a global with the name of this package that is something else.
    pub fn reuses_name_of(&self, package: &str) -> bool {
        let mut summaries = self
            .files_defining(package)
            .map(|file| self.files().summary(file));
        summaries.any(|summary| !summary.is_import_of(summary.globals[package], package))
    }

    /// Whether instances of `class` can hold anything under `name` but what one assignment in this file gives.
    pub fn reassigns(&self, class: &str, name: &str) -> Answer {
        let family = self.family(class);
        let stores = self.stores_on(&family, name).map(|store| store.site);
        let mut definitions: Vec<_> = stores
            .chain(self.method_sites(family.iter().copied(), name))
            .collect();
        // The expected assignment is the first in this file.
        if let Some(expected) = definitions
            .iter()
            .position(|site| Some(site.file) == self.file)
        {
            definitions.remove(expected);
        }
        self.answer(
            definitions.first().copied(),
            self.unnamed_stores_on(&family),
        )
    }

    /// Whether some instance of `class` has another method of this name than `class` has.
    pub fn overrides(&self, class: &str, name: &str) -> Answer {
        let hierarchy = &self.model.linked.hierarchy;
        let family = self.family(class);
        let mut rivals = family.clone();
        for own in self.classes(class) {
            // The class's own method hides those of its ancestors. An inherited one may be hidden by any of them.
            let is_own_method = hierarchy.own_methods(own, name).next().is_some();
            for ancestor in hierarchy.lineage(own) {
                if is_own_method || Some(ancestor.file) == self.file {
                    rivals.remove(&ancestor);
                }
            }
        }
        let stored = self.stores_on(&family, name).map(|store| store.site);
        let certain = stored
            .chain(self.method_sites(rivals.into_iter(), name))
            .min_by_key(|site| (site.file, site.line));
        self.answer(certain, self.unnamed_stores_on(&family))
    }

    /// Whether a top-level name, of this file or of one that it imports, is bound again from elsewhere.
    pub fn replaces(&self, name: &str) -> Answer {
        let is_on_module = |change: &&Change| {
            change.owners.iter().any(|owner| {
                matches!(
                    owner,
                    Object::Module(_) | Object::Library(_) | Object::Foreign | Object::Unknown
                )
            })
        };
        let certain = self
            .named_stores(name)
            .filter(is_on_module)
            .map(|store| store.site)
            .find(|&site| self.can_meet(site));
        // An unknown owner with a computed name is most often a configuration, unless its file loads modules by name.
        let may_be_module = |store: &&Change| {
            self.files().summary(store.site.file).imports_by_name
                || store.owners.iter().any(is_module)
        };
        let stores = self.model.linked.unnamed_stores.iter();
        let unnamed = stores
            .filter(is_on_module)
            .filter(may_be_module)
            .map(|store| store.site);
        let own = self.file.and_then(|file| {
            Some(Site {
                file,
                line: self.files().summary(file).rebinds_globals?,
            })
        });
        self.answer(certain, unnamed.chain(own).chain(self.star_import_of(name)))
    }

    /// Whether a function of torch's is replaced: `torch.sigmoid = ..`.
    pub fn patches_torch(&self, name: &str) -> Answer {
        let is_on_torch = |change: &&Change| {
            change
                .owners
                .iter()
                .any(|owner| matches!(owner, Object::Library(path) if path.starts_with("torch")))
        };
        let on_torch = |stores: &mut dyn Iterator<Item = &Change>| {
            let site = stores
                .filter(is_on_torch)
                .map(|store| store.site)
                .find(|&site| self.can_meet(site));
            site.map(|site| self.location(site))
        };
        if let Some(location) = on_torch(&mut self.named_stores(name)) {
            return Answer::Yes(location);
        }
        let unnamed = on_torch(&mut self.model.linked.unnamed_stores.iter());
        unnamed
            .map_or(Answer::No, Answer::Perhaps)
            .max(self.may_run_in(Mode::Interception))
    }

    /// For a mode that casts doubt, and refutes nothing.
    fn may_run_in(&self, mode: Mode) -> Answer {
        self.runs_in(mode)
            .location()
            .cloned()
            .map_or(Answer::No, Answer::Perhaps)
    }

    /// The doubt that hangs over any tensor which other code gets.
    fn uses_any_tensor(&self, kind: Use) -> Answer {
        if kind == Use::Write {
            self.may_run_in(Mode::HiddenWrites)
        } else {
            Answer::No
        }
    }

    /// Whether a submodule has a hook, or gets one of these settings later.
    ///
    /// Its `class` is of `torch.nn` or of this file. `attribute` is the name that its owner keeps it under.
    pub fn alters_layers(&self, class: &str, attribute: Option<&str>, settings: &[&str]) -> Answer {
        let family = self.family(class);
        let is_of_class = |owner: &Object| match owner {
            Object::Layer { class: found, .. } => **found == *class,
            Object::Library(path) => layer_class(path) == Some(class),
            Object::Instance(found) | Object::Class(found) => family.contains(found),
            _ => false,
        };
        let linked = &self.model.linked;
        let stores = settings
            .iter()
            .chain(&["forward"])
            .flat_map(|name| self.named_stores(name));
        let changes: Vec<_> = stores
            .chain(&linked.hooks)
            .chain(&linked.unnamed_stores)
            .collect();
        let certain = changes.iter().find(|change| {
            let has_other_name = change
                .through
                .as_deref()
                .is_some_and(|name| Some(name) != attribute);
            change.owners.iter().any(is_of_class) && !has_other_name
        });
        let may_be_it = |owner: &Object| is_of_class(owner) || is_anything(owner);
        let possible = changes
            .iter()
            .filter(|change| change.owners.iter().any(may_be_it));
        let by_libraries = self.may_run_in(Mode::Instrumentation);
        self.answer(
            certain.map(|change| change.site),
            possible.map(|change| change.site),
        )
        .max(by_libraries)
    }

    /// Whether every store of `name` on instances of `class` is certain to store no tensor.
    pub fn is_number_attribute(&self, class: &str, name: &str) -> bool {
        let family = self.family(class);
        let stores: Vec<_> = self.stores_on(&family, name).collect();
        !stores.is_empty()
            && stores.iter().all(|store| store.stores_number)
            && self.answer(
                self.method_sites(family.iter().copied(), name).next(),
                self.unnamed_stores_on(&family),
            ) == Answer::No
    }

    /// Whether every caller is certain to pass no tensor for this parameter.
    pub fn is_number_parameter(
        &self,
        module: &Module,
        function: FunctionId,
        position: usize,
    ) -> bool {
        let parameters = self.parameters(module, function, position);
        let is_number = |parameter| self.model.linked.number_parameters.contains(parameter);
        *self.extent() == Extent::Whole
            && !parameters.is_empty()
            && parameters.iter().all(is_number)
    }

    /// Whether callers make this use of what `function` returns.
    pub fn uses_result(&self, module: &Module, function: FunctionId, kind: Use) -> Answer {
        let fates = &self.model.linked.fates;
        let functions = self.functions(module, function);
        let known = functions
            .iter()
            .filter_map(|&function| fates.of_results.get(&(kind, function)));
        let unknown = fates
            .of_unknown_results
            .iter()
            .filter(|(found, _)| *found == kind)
            .map(|(_, site)| site);
        // Python calls these where the source shows no call.
        let implicit = functions.iter().filter_map(|&function| {
            let found = self.files().function(function);
            let is_special = found.name.starts_with("__")
                && found.name.ends_with("__")
                && &*found.name != "__call__";
            (found.is_property || is_special).then_some(Site {
                file: function.file,
                line: found.line,
            })
        });
        let sites = known.chain(unknown).copied().chain(implicit);
        self.answer_for(!functions.is_empty(), sites)
            .max(self.uses_any_tensor(kind))
    }

    /// Whether this use is made of an argument that `function` passes to a callee of this name.
    pub fn uses_argument(
        &self,
        module: &Module,
        function: FunctionId,
        callee: &str,
        position: usize,
        kind: Use,
    ) -> Answer {
        let functions = self.functions(module, function);
        let mut sites = Vec::new();
        for &function in &functions {
            for (node, call) in self
                .files()
                .summary(function.file)
                .calls_in(self.files().function(function))
            {
                let key = (
                    kind,
                    NodeRef {
                        file: function.file,
                        node,
                    },
                    position,
                );
                if call.name.as_deref() == Some(callee) {
                    sites.extend(self.model.linked.fates.of_arguments.get(&key));
                }
            }
        }
        self.answer_for(!functions.is_empty(), sites.into_iter())
            .max(self.uses_any_tensor(kind))
    }

    /// Whether this use is made of an attribute of this name.
    pub fn uses_attribute(&self, name: &str, kind: Use) -> Answer {
        self.answer(
            None,
            self.model
                .linked
                .fates
                .of_attributes
                .get(&(kind, name.into()))
                .copied()
                .into_iter(),
        )
    }

    /// Whether a caller changes the tensor that it passed for this parameter in place, after the call.
    pub fn overwrites_input(
        &self,
        module: &Module,
        function: FunctionId,
        position: usize,
    ) -> Answer {
        let fates = &self.model.linked.fates;
        let parameters = self.parameters(module, function, position);
        let known = parameters
            .iter()
            .filter_map(|parameter| fates.overwritten_inputs.get(parameter));
        self.answer_for(
            !parameters.is_empty(),
            known.chain(&fates.overwritten_unknown_inputs).copied(),
        )
    }

    /// A line of this file.
    pub fn own_line(&self, line: u32) -> Location {
        match self.file {
            Some(file) => self.location(Site { file, line }),
            None => Location {
                path: "this file".into(),
                line,
            },
        }
    }

    fn files(&self) -> Files<'a> {
        Files(&self.model.files)
    }

    /// Whether the code at `site` can run in one program with this file.
    fn can_meet(&self, site: Site) -> bool {
        let companions = self.companions.get_or_init(|| {
            self.model
                .linked
                .modules
                .companions(self.files(), self.file?)
        });
        self.model.files[site.file as usize].origin != Origin::Project
            || companions
                .as_ref()
                .is_none_or(|files| files.contains(&site.file))
    }

    fn location(&self, site: Site) -> Location {
        let path = &self.model.files[site.file as usize].path;
        let packages = path
            .ancestors()
            .find(|folder| folder.ends_with("site-packages"));
        Location {
            path: path
                .strip_prefix(packages.unwrap_or(&self.model.root))
                .unwrap_or(path)
                .to_owned(),
            line: site.line,
        }
    }

    fn answer(&self, certain: Option<Site>, mut possible: impl Iterator<Item = Site>) -> Answer {
        if let Some(site) = certain {
            Answer::Yes(self.location(site))
        } else if let Some(site) = possible.find(|&site| self.can_meet(site)) {
            Answer::Perhaps(self.location(site))
        } else if *self.extent() == Extent::Whole {
            Answer::No
        } else {
            Answer::Unread
        }
    }

    /// For a question about a function, which the model lacks if it was typed since.
    fn answer_for(&self, is_in_model: bool, possible: impl Iterator<Item = Site>) -> Answer {
        if is_in_model {
            self.answer(None, possible)
        } else {
            Answer::Unread
        }
    }

    fn classes(&self, name: &str) -> Vec<ClassRef> {
        let Some(file) = self.file else {
            return Vec::new();
        };
        let classes = (0..).zip(&self.files().summary(file).classes);
        classes
            .filter(|(_, class)| *class.name == *name)
            .map(|(index, _)| ClassRef { file, index })
            .collect()
    }

    fn family(&self, class: &str) -> HashSet<ClassRef> {
        self.classes(class)
            .into_iter()
            .flat_map(|class| self.model.linked.hierarchy.family(class))
            .collect()
    }

    /// Those with the name and the class of `id`.
    fn functions(&self, module: &Module, id: FunctionId) -> Vec<FunctionRef> {
        let Some(file) = self.file else {
            return Vec::new();
        };
        let summary = self.files().summary(file);
        let wanted = module.function(id);
        let class = wanted.class.map(|class| module.class(class).name.as_str());
        let functions = (0..).zip(&summary.functions).filter(|(_, function)| {
            *function.name == *wanted.name
                && function
                    .class
                    .map(|index| &*summary.classes[index as usize].name)
                    == class
        });
        functions
            .map(|(index, _)| FunctionRef { file, index })
            .collect()
    }

    fn parameters(&self, module: &Module, function: FunctionId, position: usize) -> Vec<NodeRef> {
        let parameter = |function: FunctionRef| {
            let parameter = self.files().function(function).parameters.get(position)?;
            Some(NodeRef {
                file: function.file,
                node: parameter.node,
            })
        };
        self.functions(module, function)
            .into_iter()
            .filter_map(parameter)
            .collect()
    }

    fn named_stores(&self, name: &str) -> impl Iterator<Item = &'a Change> + use<'a> {
        self.model
            .linked
            .named_stores
            .get(name)
            .into_iter()
            .flatten()
    }

    fn stores_on<'s>(
        &'s self,
        family: &'s HashSet<ClassRef>,
        name: &str,
    ) -> impl Iterator<Item = &'a Change> + use<'a, 's> {
        self.named_stores(name)
            .filter(move |store| self.may_be_on(store, family))
    }

    fn unnamed_stores_on<'s>(
        &'s self,
        family: &'s HashSet<ClassRef>,
    ) -> impl Iterator<Item = Site> + use<'a, 's> {
        self.model
            .linked
            .unnamed_stores
            .iter()
            .filter(move |store| self.may_be_on(store, family))
            .map(|store| store.site)
    }

    fn may_be_on(&self, change: &Change, family: &HashSet<ClassRef>) -> bool {
        change.owners.iter().any(|owner| match owner {
            Object::Instance(class) | Object::Class(class) | Object::Super(class) => {
                family.contains(class)
            }
            _ => is_anything(owner) && self.can_meet(change.site),
        })
    }

    fn method_sites<'s>(
        &'s self,
        classes: impl Iterator<Item = ClassRef> + 's,
        name: &'s str,
    ) -> impl Iterator<Item = Site> + 's {
        let methods =
            classes.flat_map(move |class| self.model.linked.hierarchy.own_methods(class, name));
        methods.map(|method| Site {
            file: method.file,
            line: self.files().function(method).line,
        })
    }

    /// Another file's global of this name, which a star import in this file may put in the place of its own.
    fn star_import_of(&self, name: &str) -> Option<Site> {
        let own = self
            .file
            .filter(|&own| !self.files().summary(own).star_imports.is_empty())?;
        let is_rival =
            |&file: &FileId| file != own && self.model.linked.modules.is_star_imported(file);
        let rival = self.files_defining(name).find(is_rival);
        rival
            .filter(|_| self.files().summary(own).globals.contains_key(name))
            .map(|file| Site { file, line: 1 })
    }

    fn files_defining(&self, name: &str) -> impl Iterator<Item = FileId> + use<'a> {
        self.model
            .linked
            .globals
            .get(name)
            .into_iter()
            .flatten()
            .copied()
    }
}

fn is_module(object: &Object) -> bool {
    matches!(object, Object::Module(_) | Object::Library(_))
}

fn is_anything(object: &Object) -> bool {
    matches!(object, Object::Foreign | Object::Unknown)
}

impl Changes for ProjectView<'_> {
    fn reassigns_attribute(&self, class: &Class, name: &str) -> bool {
        self.reassigns(&class.name, name).is_yes()
    }

    fn overrides_method(&self, class: &Class, name: &str) -> bool {
        self.overrides(&class.name, name).is_yes()
    }

    fn replaces_global(&self, name: &str) -> bool {
        self.replaces(name).is_yes()
    }
}
