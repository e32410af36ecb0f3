//! Looks up the reply to a question in the linked model.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use hotfuse_syntax::ShownLine;

use super::answer::{Answer, Location};
use super::question::{Argument, FunctionName, Layers, Member, Predicate, Question};
use crate::link::{
    Alteration, Alterations, ClassRef, FileId, FileLine, Files, FunctionRef, Linked, NodeRef,
    Object, Use, layer_class,
};
use crate::mode::Mode;
use crate::model::{Extent, Origin, ProjectModel};
use crate::summary::Name;

/// Answers the questions that one file asks about the project.
pub(super) struct Inquiry<'a> {
    model: &'a ProjectModel,
    linked: &'a Linked,
    files: Files<'a>,
    /// The asking file, or `None` if the model lacks that file.
    file: Option<FileId>,
    /// The files that can run in one program with the asking file. `None` stands for all files.
    companions: OnceCell<Option<HashSet<FileId>>>,
    definitions: OnceCell<Definitions>,
}

/// The asking file's classes and functions, by name. A file may define one name several times.
#[derive(Default)]
struct Definitions {
    classes: HashMap<Name, Vec<ClassRef>>,
    functions: HashMap<FunctionName, Vec<FunctionRef>>,
}

impl Definitions {
    fn of(file: FileId, files: Files<'_>) -> Self {
        let summary = files.summary(file);
        let mut definitions = Self::default();
        for (index, class) in (0..).zip(&summary.classes) {
            let namesakes = definitions.classes.entry(class.name.clone()).or_default();
            namesakes.push(ClassRef::new(file, index));
        }
        for (index, function) in (0..).zip(&summary.functions) {
            let class = function.class.map(|class| &summary.classes[class as usize]);
            let name = FunctionName {
                class: class.map(|class| class.name.to_string()),
                name: function.name.to_string(),
            };
            let namesakes = definitions.functions.entry(name).or_default();
            namesakes.push(FunctionRef::new(file, index));
        }
        definitions
    }
}

impl<'a> Inquiry<'a> {
    pub(super) fn new(model: &'a ProjectModel, file: Option<FileId>) -> Self {
        Self {
            model,
            linked: &model.linked,
            files: Files(&model.files),
            file,
            companions: OnceCell::new(),
            definitions: OnceCell::new(),
        }
    }

    pub(super) fn answer(&self, question: &Question) -> Answer {
        match question {
            Question::RunsIn(mode) => self.runs_in(*mode),
            Question::ItselfRunsIn(mode) => self.itself_runs_in(*mode),
            Question::Reassigns(member) => self.reassigns(member),
            Question::Overrides(member) => self.overrides(member),
            Question::Replaces(name) => self.replaces(name),
            Question::PatchesTorch(name) => self.patches_torch(name),
            Question::AltersLayers(layers) => self.alters_layers(layers),
            Question::UsesResult(function, kind) => self.uses_result(function, *kind),
            Question::UsesArgument(argument, kind) => self.uses_argument(argument, *kind),
            Question::UsesAttribute(name, kind) => {
                let key = (*kind, name.as_str().into());
                self.perhaps(self.linked.fates.of_attributes.get(&key).copied())
            }
            Question::OverwritesInput(function, position) => {
                self.overwrites_input(function, *position)
            }
        }
    }

    pub(super) fn proves(&self, predicate: &Predicate) -> bool {
        match predicate {
            Predicate::IsInstalled => self.file.is_some_and(|file| self.is_installed(file)),
            Predicate::ReusesNameOf(package) => self.linked.reused_names.contains(package.as_str()),
            Predicate::IsNumberAttribute(member) => self.is_number_attribute(member),
            Predicate::IsNumberParameter(function, position) => {
                self.is_number_parameter(function, *position)
            }
        }
    }

    pub(super) fn extent(&self) -> &'a Extent {
        match self.file {
            None if self.model.extent == Extent::Whole => &Extent::Pending,
            Some(file) if self.model.files[file as usize].origin == Origin::LargeLibrary => {
                &Extent::WithoutLibrary
            }
            _ => &self.model.extent,
        }
    }

    pub(super) fn is_star_imported(&self) -> bool {
        match self.file {
            Some(file) if self.is_whole() => self.linked.modules.is_star_imported(file),
            _ => true,
        }
    }

    pub(super) fn own_line(&self, line: u32) -> Location {
        match self.file {
            Some(file) => self.location(FileLine::new(file, line)),
            None => Location {
                path: "this file".into(),
                line: ShownLine { cell: None, line },
            },
        }
    }

    fn runs_in(&self, mode: Mode) -> Answer {
        let sites = self.linked.modes.get(&mode).map_or(&[][..], Vec::as_slice);
        let certain = self.file.and_then(|own| {
            let modules = &self.linked.modules;
            let mut sites = sites.iter().copied();
            sites.find(|site| site.file == own || modules.imports_directly(site.file, own))
        });
        self.yes_or_perhaps(certain, sites.iter().copied())
    }

    fn itself_runs_in(&self, mode: Mode) -> Answer {
        let sites = self.linked.modes.get(&mode).into_iter().flatten().copied();
        self.perhaps(sites.filter(|site| !self.is_installed(site.file)))
    }

    fn is_installed(&self, file: FileId) -> bool {
        self.model.files[file as usize].origin != Origin::Project
    }

    /// Like [`Self::runs_in`], for a mode that casts doubt on a fix but never refutes the fix.
    fn may_run_in(&self, mode: Mode) -> Answer {
        match self.runs_in(mode) {
            Answer::Perhaps(location) | Answer::Yes(location) => Answer::Perhaps(location),
            Answer::No | Answer::Unread => Answer::No,
        }
    }

    fn reassigns(&self, Member { class, name }: &Member) -> Answer {
        let family = self.family(class);
        let stores = self.stores_on(&family, name);
        let mut definitions: Vec<_> = stores.iter().map(|store| store.site).collect();
        definitions.extend(self.method_sites(&family, name));
        // The first definition in the asking file is the one that the rule has seen.
        let is_own = |site: &FileLine| Some(site.file) == self.file;
        if let Some(expected) = definitions.iter().position(is_own) {
            definitions.remove(expected);
        }
        let certain = definitions.first().copied();
        self.yes_or_perhaps(certain, self.unnamed_stores_on(&family))
    }

    fn overrides(&self, Member { class, name }: &Member) -> Answer {
        let hierarchy = &self.linked.hierarchy;
        let family = self.family(class);
        let mut rivals = family.clone();
        for &own in self.classes(class) {
            // A method of the class itself hides the methods of that name in all ancestors. An
            // inherited method may itself be hidden by any ancestor in another file.
            let is_own_method = hierarchy.own_methods(own, name).next().is_some();
            for ancestor in hierarchy.lineage(own) {
                if is_own_method || Some(ancestor.file) == self.file {
                    rivals.remove(ancestor);
                }
            }
        }
        let stores = self.stores_on(&family, name);
        let stored = stores.iter().map(|store| store.site);
        let certain = stored.chain(self.method_sites(&rivals, name)).min();
        self.yes_or_perhaps(certain, self.unnamed_stores_on(&family))
    }

    fn replaces(&self, name: &str) -> Answer {
        let certain = self
            .named_stores(name)
            .filter(|store| may_be_on_module(store))
            .map(|store| store.site)
            .find(|&site| self.can_meet(site));
        // A store with a computed name on an unknown object most often fills a configuration. It
        // counts only if its file loads modules by name.
        let unnamed = self.linked.unnamed_stores.iter().filter(|store| {
            let loads_modules = self.files.summary(store.site.file).imports_by_name;
            store.owners.iter().any(|owner| owner.is_module())
                || loads_modules && may_be_on_module(store)
        });
        let by_exec = self.file.and_then(|file| {
            let line = self.files.summary(file).rebinds_globals?;
            Some(FileLine::new(file, line))
        });
        let possible = unnamed
            .map(|store| store.site)
            .chain(by_exec)
            .chain(self.star_import_of(name));
        self.yes_or_perhaps(certain, possible)
    }

    /// Another file's global that a star import may put in the place of the asking file's `name`.
    fn star_import_of(&self, name: &str) -> Option<FileLine> {
        let own = self.file?;
        let summary = self.files.summary(own);
        if summary.star_imports.is_empty() || !summary.globals.contains_key(name) {
            return None;
        }
        let mut definers = self.linked.globals.get(name)?.iter().copied();
        let rival =
            definers.find(|&file| file != own && self.linked.modules.is_star_imported(file))?;
        Some(FileLine::new(rival, 1))
    }

    fn patches_torch(&self, name: &str) -> Answer {
        if let Some(location) = self.first_on_torch(self.named_stores(name)) {
            return Answer::Yes(location);
        }
        let unnamed = self.first_on_torch(self.linked.unnamed_stores.iter());
        unnamed
            .map_or(Answer::No, Answer::Perhaps)
            .max(self.may_run_in(Mode::Interception))
    }

    fn first_on_torch(&self, mut stores: impl Iterator<Item = &'a Alteration>) -> Option<Location> {
        let is_torch = |owner: &Object| match *owner {
            Object::Library(path) => self.linked.symbols.name(path).starts_with("torch"),
            _ => false,
        };
        let store =
            stores.find(|store| store.owners.iter().any(is_torch) && self.can_meet(store.site))?;
        Some(self.location(store.site))
    }

    fn alters_layers(&self, layers: &Layers) -> Answer {
        let family = self.family(&layers.class);
        let symbols = &self.linked.symbols;
        let is_of_class = |owner: &Object| match *owner {
            Object::Layer { class, .. } => **symbols.name(class) == *layers.class,
            Object::Library(path) => layer_class(symbols.name(path)) == Some(&layers.class),
            Object::Instance(class) | Object::Class(class) => family.contains(&class),
            _ => false,
        };
        let names = layers
            .settings
            .iter()
            .map(String::as_str)
            .chain(["forward"]);
        let alterations: Vec<_> = names
            .flat_map(|name| self.named_stores(name))
            .chain(&self.linked.hooks)
            .chain(self.linked.unnamed_stores.iter())
            .collect();
        let certain = alterations.iter().find(|alteration| {
            let through = alteration.through.as_deref();
            let has_other_name = through.is_some() && through != layers.attribute.as_deref();
            !has_other_name && alteration.owners.iter().any(is_of_class)
        });
        let possible = alterations.iter().filter(|alteration| {
            let mut owners = alteration.owners.iter();
            owners.any(|owner| is_of_class(owner) || owner.may_be_anything())
        });
        let by_project = self.yes_or_perhaps(
            certain.map(|alteration| alteration.site),
            possible.map(|alteration| alteration.site),
        );
        by_project.max(self.may_run_in(Mode::Instrumentation))
    }

    fn is_number_attribute(&self, Member { class, name }: &Member) -> bool {
        let family = self.family(class);
        let stores = self.stores_on(&family, name);
        !stores.is_empty()
            && stores.iter().all(|store| store.stores_number)
            && self.method_sites(&family, name).is_empty()
            && self.perhaps(self.unnamed_stores_on(&family)) == Answer::No
    }

    fn is_number_parameter(&self, function: &FunctionName, position: usize) -> bool {
        let parameters = self.parameters(function, position);
        let numbers = &self.linked.number_parameters;
        self.is_whole()
            && !parameters.is_empty()
            && parameters.iter().all(|node| numbers.contains(node))
    }

    fn uses_result(&self, function: &FunctionName, kind: Use) -> Answer {
        let fates = &self.linked.fates;
        let functions = self.functions(function);
        let known = functions
            .iter()
            .filter_map(|&function| fates.of_results.get(&(kind, function)).copied());
        let unknown = fates
            .of_unknown_results
            .iter()
            .filter(|(found, _)| *found == kind)
            .map(|(_, site)| *site);
        let implicit = functions
            .iter()
            .filter_map(|&function| self.implicit_call_of(function));
        self.perhaps_about(functions, known.chain(unknown).chain(implicit))
            .max(self.uses_any_tensor(kind))
    }

    /// The line of `function`, if it is a property or a special method. Python calls such functions
    /// where the source shows no call.
    fn implicit_call_of(&self, function: FunctionRef) -> Option<FileLine> {
        let found = self.files.function(function);
        let name = &*found.name;
        let is_special = name.starts_with("__") && name.ends_with("__") && name != "__call__";
        (found.is_property || is_special).then_some(FileLine::new(function.file, found.line))
    }

    fn uses_argument(&self, argument: &Argument, kind: Use) -> Answer {
        let callers = self.functions(&argument.caller);
        let mut sites = Vec::new();
        for &caller in callers {
            let summary = self.files.summary(caller.file);
            for (node, call) in summary.calls_in(self.files.function(caller)) {
                if call.name.as_deref() == Some(&argument.callee) {
                    let key = (kind, NodeRef::new(caller.file, node), argument.position);
                    sites.extend(self.linked.fates.of_arguments.get(&key));
                }
            }
        }
        self.perhaps_about(callers, sites)
            .max(self.uses_any_tensor(kind))
    }

    /// Whether the project may make a use of this `kind` on every tensor that is handed to other
    /// code.
    fn uses_any_tensor(&self, kind: Use) -> Answer {
        match kind {
            Use::Write => self.may_run_in(Mode::HiddenWrites),
            Use::View | Use::ReorderedView | Use::Rounding => Answer::No,
        }
    }

    fn overwrites_input(&self, function: &FunctionName, position: usize) -> Answer {
        let fates = &self.linked.fates;
        let parameters = self.parameters(function, position);
        let known = parameters
            .iter()
            .filter_map(|parameter| fates.overwritten_inputs.get(parameter));
        let sites = known.chain(&fates.overwritten_unknown_inputs).copied();
        self.perhaps_about(&parameters, sites)
    }

    fn yes_or_perhaps(
        &self,
        certain: Option<FileLine>,
        possible: impl IntoIterator<Item = FileLine>,
    ) -> Answer {
        match certain {
            Some(site) => Answer::Yes(self.location(site)),
            None => self.perhaps(possible),
        }
    }

    /// Answers `Perhaps` if one of the `possible` lines can run with the asking file. Otherwise the
    /// answer is `No` if the model holds the whole project, and `Unread` if it does not.
    fn perhaps(&self, possible: impl IntoIterator<Item = FileLine>) -> Answer {
        match possible.into_iter().find(|&site| self.can_meet(site)) {
            Some(site) => Answer::Perhaps(self.location(site)),
            None if self.is_whole() => Answer::No,
            None => Answer::Unread,
        }
    }

    /// Like [`Self::perhaps`], but answers `Unread` if `subjects` is empty. The model lacks a
    /// question's subjects if the user typed the function after the model was made.
    fn perhaps_about<T>(
        &self,
        subjects: &[T],
        possible: impl IntoIterator<Item = FileLine>,
    ) -> Answer {
        if subjects.is_empty() {
            Answer::Unread
        } else {
            self.perhaps(possible)
        }
    }

    fn is_whole(&self) -> bool {
        *self.extent() == Extent::Whole
    }

    /// Whether the code at `site` can run in one program with the asking file.
    fn can_meet(&self, site: FileLine) -> bool {
        if self.is_installed(site.file) {
            return true;
        }
        let companions = self
            .companions
            .get_or_init(|| self.linked.modules.companions(self.files, self.file?));
        companions
            .as_ref()
            .is_none_or(|files| files.contains(&site.file))
    }

    fn location(&self, site: FileLine) -> Location {
        Location {
            path: self.model.shown_paths[site.file as usize].clone(),
            line: self.files.summary(site.file).cell_lines.shown(site.line),
        }
    }

    fn definitions(&self) -> &Definitions {
        self.definitions.get_or_init(|| match self.file {
            Some(file) => Definitions::of(file, self.files),
            None => Definitions::default(),
        })
    }

    fn classes(&self, name: &str) -> &[ClassRef] {
        let classes = self.definitions().classes.get(name);
        classes.map_or(&[], Vec::as_slice)
    }

    fn functions(&self, name: &FunctionName) -> &[FunctionRef] {
        let functions = self.definitions().functions.get(name);
        functions.map_or(&[], Vec::as_slice)
    }

    fn family(&self, class: &str) -> HashSet<ClassRef> {
        let classes = self.classes(class).iter();
        let families = classes.flat_map(|&class| self.linked.hierarchy.family(class));
        families.copied().collect()
    }

    fn parameters(&self, function: &FunctionName, position: usize) -> Vec<NodeRef> {
        let parameter_of = |&function: &FunctionRef| {
            let parameter = self.files.function(function).parameters.get(position)?;
            Some(NodeRef::new(function.file, parameter.node))
        };
        let functions = self.functions(function).iter();
        functions.filter_map(parameter_of).collect()
    }

    fn named_stores(&self, name: &str) -> impl Iterator<Item = &'a Alteration> + use<'a> {
        let stores = self.linked.named_stores.get(name);
        stores.into_iter().flat_map(Alterations::iter)
    }

    fn stores_on(&self, family: &HashSet<ClassRef>, name: &str) -> Vec<&'a Alteration> {
        match self.linked.named_stores.get(name) {
            Some(stores) => stores.on(family, |site| self.can_meet(site)),
            None => Vec::new(),
        }
    }

    fn unnamed_stores_on(&self, family: &HashSet<ClassRef>) -> Vec<FileLine> {
        let all = &self.linked.unnamed_stores;
        let stores = all.on(family, |site| self.can_meet(site));
        stores.iter().map(|store| store.site).collect()
    }

    /// Where these classes define a method of this name, in the order of the files.
    fn method_sites(&self, classes: &HashSet<ClassRef>, name: &str) -> Vec<FileLine> {
        let mut sites = Vec::new();
        for &class in classes {
            for method in self.linked.hierarchy.own_methods(class, name) {
                sites.push(FileLine::new(method.file, self.files.function(method).line));
            }
        }
        sites.sort_unstable();
        sites
    }
}

fn may_be_on_module(store: &Alteration) -> bool {
    let mut owners = store.owners.iter();
    owners.any(|owner| owner.is_module() || owner.may_be_anything())
}
