//! Works out what a node may evaluate to: which function, which class, an instance of what.

use std::rc::Rc;

use foldhash::HashMap;
use smallvec::smallvec;

use super::call_graph::CallGraph;
use super::call_sites::CallSites;
use super::evaluations::Evaluations;
use super::members::{Member, MemberIndex, OwnValues};
use super::modules::prefixes;
use super::object::{MAX_OBJECTS, Object, Objects, Symbols, layer_class, normalised};
use super::{ClassRef, FileId, Files, FunctionRef, Hierarchy, Modules, NodeRef};
use crate::summary::{Call, Node, NodeId};

/// A node at the end of a chain of more nodes than this counts as unknown. The limit bounds the
/// recursion.
const MAX_DEPTH: usize = 64;
/// How many star imports in a row are followed. Star imports may form a cycle.
const MAX_STAR_IMPORTS: usize = 4;

pub(super) struct Resolver<'a> {
    files: Files<'a>,
    modules: &'a Modules,
    pub(super) hierarchy: Hierarchy,
    pub(super) symbols: Symbols,
    members: MemberIndex<'a>,
    sites: &'a CallSites<'a>,
    /// The calls that were found so far, which tell what parameters may hold.
    calls: Rc<CallGraph>,
    /// The result of [`Self::passed_to`] for each function.
    known_arguments: HashMap<FunctionRef, Rc<[Vec<NodeRef>]>>,
    known_instance_calls: HashMap<ClassRef, Objects>,
    known: Evaluations<'a>,
    known_modules: HashMap<(FileId, &'a str), Rc<[FileId]>>,
    depth: usize,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(files: Files<'a>, modules: &'a Modules, sites: &'a CallSites<'a>) -> Self {
        let mut resolver = Self {
            files,
            modules,
            hierarchy: Hierarchy::with_methods(files),
            symbols: Symbols::default(),
            members: MemberIndex::new(files),
            sites,
            calls: Rc::new(CallGraph::empty(files)),
            known_arguments: HashMap::default(),
            known_instance_calls: HashMap::default(),
            known: Evaluations::new(files),
            known_modules: HashMap::default(),
            depth: 0,
        };
        resolver.resolve_bases();
        resolver
    }

    fn resolve_bases(&mut self) {
        for (file, summary) in self.files.iter() {
            for (index, class) in (0..).zip(&summary.classes) {
                let derived = ClassRef::new(file, index);
                for &node in &class.bases {
                    for object in self.objects(NodeRef::new(file, node)) {
                        if let Object::Class(base) = object
                            && base != derived
                        {
                            self.hierarchy.add_base(derived, base);
                        }
                    }
                }
            }
        }
        self.members.forget_classes();
        self.forget_objects();
    }

    /// Replaces what is known of the callers. This also forgets every evaluated node, because
    /// parameters may now hold more objects.
    pub(super) fn set_calls(&mut self, calls: Rc<CallGraph>) {
        self.calls = calls;
        self.known_arguments.clear();
        self.forget_objects();
    }

    fn forget_objects(&mut self) {
        self.known_instance_calls.clear();
        self.known.clear();
    }

    pub(super) fn is_number(&mut self, at: NodeRef) -> bool {
        self.objects(at)[..] == [Object::Plain]
    }

    pub(super) fn objects(&mut self, at: NodeRef) -> Objects {
        let mut objects = Objects::new();
        self.add_objects(at, &mut objects);
        objects
    }

    fn add_objects(&mut self, at: NodeRef, all: &mut Objects) {
        match self.known.get(at) {
            Some(known) => all.extend_from_slice(known),
            None => self.add_new_objects(at, all),
        }
    }

    fn add_new_objects(&mut self, at: NodeRef, all: &mut Objects) {
        if self.depth >= MAX_DEPTH {
            all.push(Object::Unknown);
            return;
        }
        loop {
            self.known.open(at);
            self.depth += 1;
            let objects = normalised(self.evaluate(at));
            self.depth -= 1;
            self.known.close(at, &objects);
            if self.depth > 0 || self.known.settle() {
                all.extend_from_slice(&objects);
                return;
            }
        }
    }

    fn union(&mut self, nodes: impl IntoIterator<Item = NodeRef>) -> Objects {
        let mut all = Objects::new();
        for node in nodes {
            self.add_objects(node, &mut all);
            if all.len() > 4 * MAX_OBJECTS {
                all = normalised(all);
            }
        }
        all
    }

    fn evaluate(&mut self, at: NodeRef) -> Objects {
        let file = at.file;
        let here = move |&node: &NodeId| NodeRef::new(file, node);
        match self.files.node(at) {
            Node::Plain => smallvec![Object::Plain],
            Node::Unknown => smallvec![Object::Unknown],
            Node::Fresh
            | Node::LaidOutLike(_)
            | Node::Gathered(_)
            | Node::Contiguous(_)
            | Node::Reordered(_) => smallvec![Object::Data],
            &Node::Parameter { function, position } => {
                self.parameter(at, FunctionRef::new(file, function), position)
            }
            &Node::Receiver { class } => smallvec![Object::Instance(ClassRef::new(file, class))],
            &Node::Super { class } => smallvec![Object::Super(ClassRef::new(file, class))],
            &Node::Function(index) => smallvec![Object::Function(FunctionRef::new(file, index))],
            &Node::Class(index) => smallvec![Object::Class(ClassRef::new(file, index))],
            Node::Imported(path) => self.imported(file, path),
            Node::StarImported(name) => self
                .star_imported(file, name, 0)
                .unwrap_or_else(|| smallvec![Object::Foreign]),
            Node::Attribute(owner, name) => {
                let owners = self.objects(here(owner));
                self.attribute_of_any(&owners, name)
            }
            Node::Call(call) => {
                let mut results = Objects::new();
                for callee in self.objects(here(&call.callee)) {
                    results.extend_from_slice(&self.result(file, callee, call));
                }
                results
            }
            Node::Either(options) => self.union(options.iter().map(here)),
            Node::View(inner) => self.objects(here(inner)),
            Node::Container(items) => {
                let mut objects = self.union(items.iter().map(here));
                objects.push(Object::Data);
                objects
            }
            Node::Narrowed { value, classes } => self.narrowed(here(value), here(classes)),
            Node::Elementwise(operands) => {
                let mut objects = self.union(operands.iter().map(here));
                for object in &mut objects {
                    if *object != Object::Plain && !object.is_callable() {
                        *object = Object::Data;
                    }
                }
                objects
            }
        }
    }

    fn parameter(&mut self, at: NodeRef, owner: FunctionRef, position: u32) -> Objects {
        let function = self.files.function(owner);
        let parameter = &function.parameters[position as usize];
        let by_parameter = self.passed_to(owner);
        let passed = &by_parameter[position as usize];
        let is_unused = passed.is_empty() && parameter.default.is_none();
        let default = parameter.default.map(|node| NodeRef::new(at.file, node));
        let mut objects = self.union(passed.iter().copied().chain(default));
        // torch calls a module's `forward` on behalf of callers that the model may not have found.
        let has_hidden_callers = matches!(&*function.name, "forward" | "__call__")
            || self.calls.escaped.contains(&owner);
        if has_hidden_callers {
            objects.push(Object::Unknown);
        } else if is_unused && parameter.is_hinted_number {
            objects.push(Object::Plain);
        } else if is_unused {
            objects.push(Object::Foreign);
        }
        objects
    }

    /// The nodes that callers pass for each parameter of `function`.
    fn passed_to(&mut self, function: FunctionRef) -> Rc<[Vec<NodeRef>]> {
        let known = self.known_arguments.entry(function).or_insert_with(|| {
            let signature = self.sites.signature(function);
            let mut passed = vec![Vec::new(); self.files.function(function).parameters.len()];
            let callers = self.calls.callers[function].iter();
            for caller in callers.filter(|caller| !caller.is_indirect) {
                let file = self.sites.site(caller.call).at.file;
                for argument in self.sites.arguments(caller.call) {
                    for index in signature.filled_by(argument.slot) {
                        passed[index].push(NodeRef::new(file, argument.node));
                    }
                }
            }
            passed.into()
        });
        Rc::clone(known)
    }

    /// The objects of `value`, given that it passed an `isinstance` test for `classes`.
    fn narrowed(&mut self, value: NodeRef, classes: NodeRef) -> Objects {
        let classes = self.objects(classes);
        let instances = classes.into_iter().map(|class| self.instance_of(class));
        match instances.collect() {
            Some(instances) => instances,
            None => self.objects(value),
        }
    }

    fn instance_of(&mut self, class: Object) -> Option<Object> {
        match class {
            Object::Data => Some(Object::Data),
            Object::Class(class) => Some(Object::Instance(class)),
            Object::Library(path) => {
                let path = self.symbols.name(path).clone();
                let class = layer_class(&path)?;
                // Private and abstract classes of `torch.nn` have subclasses of other names.
                let is_abstract = class == "Module" || class.starts_with('_');
                (!is_abstract).then(|| self.layer(class, false))
            }
            _ => None,
        }
    }

    fn layer(&mut self, class: &str, is_in_place: bool) -> Object {
        let class = self.symbols.intern(class);
        Object::Layer { class, is_in_place }
    }

    fn find_modules(&mut self, importer: FileId, path: &'a str) -> Rc<[FileId]> {
        let known = self.known_modules.entry((importer, path));
        let found = known.or_insert_with(|| self.modules.find(importer, path).into());
        Rc::clone(found)
    }

    fn imported(&mut self, importer: FileId, path: &'a str) -> Objects {
        for prefix in prefixes(path) {
            let modules = self.find_modules(importer, prefix);
            if modules.is_empty() {
                continue;
            }
            let mut objects: Objects = modules.iter().copied().map(Object::Module).collect();
            for name in path[prefix.len()..].split('.') {
                if !name.is_empty() {
                    objects = normalised(self.attribute_of_any(&objects, name));
                }
            }
            return objects;
        }
        smallvec![Object::Library(self.symbols.intern(path))]
    }

    fn global(&mut self, file: FileId, name: &str, n_star_imports: usize) -> Option<Objects> {
        match self.files.summary(file).globals.get(name) {
            Some(&node) => Some(self.objects(NodeRef::new(file, node))),
            None => self.star_imported(file, name, n_star_imports),
        }
    }

    /// The objects that the star imports of `importer` bind to `name`. Returns `None` if no star
    /// import gives this name.
    fn star_imported(
        &mut self,
        importer: FileId,
        name: &str,
        n_star_imports: usize,
    ) -> Option<Objects> {
        if n_star_imports >= MAX_STAR_IMPORTS {
            return None;
        }
        let mut all: Option<Objects> = None;
        for &source in self.modules.star_sources(importer) {
            if let Some(objects) = self.global(source, name, n_star_imports + 1) {
                all.get_or_insert_default().extend(objects);
            }
        }
        all
    }

    fn attribute_of_any(&mut self, owners: &[Object], name: &'a str) -> Objects {
        let mut objects = Objects::new();
        for &owner in owners {
            objects.extend_from_slice(&self.attribute(owner, name));
        }
        objects
    }

    fn attribute(&mut self, owner: Object, name: &'a str) -> Objects {
        match owner {
            Object::Plain | Object::Data => smallvec![Object::Data],
            Object::Module(file) => self
                .global(file, name, 0)
                .unwrap_or_else(|| smallvec![Object::Unknown]),
            Object::Class(class) | Object::Instance(class) => self.class_attribute(class, name),
            Object::Super(class) => {
                let ancestors = &self.hierarchy.lineage(class)[1..];
                let method = self.hierarchy.first_method(ancestors, name);
                smallvec![method.map_or(Object::Foreign, Object::Function)]
            }
            Object::Layer { .. } if name == "forward" => smallvec![owner],
            Object::Layer { .. } if matches!(name, "weight" | "bias") => smallvec![Object::Data],
            Object::Library(path) => {
                let path = [self.symbols.name(path), name].join(".");
                smallvec![Object::Library(self.symbols.intern(&path))]
            }
            Object::Function(_) | Object::Layer { .. } | Object::Foreign | Object::Unknown => {
                let members = self.members.named(name);
                if members.len() > MAX_OBJECTS {
                    return smallvec![Object::Unknown];
                }
                let members = members.to_vec();
                let mut objects = self.member_objects(&members);
                // A library's object may have an attribute of this name too.
                objects.push(Object::Foreign);
                objects
            }
        }
    }

    pub(super) fn own_values(&self) -> OwnValues<'_> {
        OwnValues {
            hierarchy: &self.hierarchy,
            members: &self.members,
        }
    }

    fn class_attribute(&mut self, class: ClassRef, name: &'a str) -> Objects {
        if let Some(known) = self.known.attribute((class, name)) {
            return known.clone();
        }
        let members = self.members.of_class(&self.hierarchy, class, name);
        let mut objects = match members.definitions {
            Some(definitions) => self.member_objects(&definitions),
            None => smallvec![Object::Unknown],
        };
        if members.may_be_foreign {
            objects.push(Object::Foreign);
        }
        let objects = normalised(objects);
        self.known.set_attribute((class, name), objects.clone());
        objects
    }

    fn member_objects(&mut self, members: &[Member]) -> Objects {
        let mut objects = Objects::new();
        for &member in members {
            match member {
                Member::Value(node) => self.add_objects(node, &mut objects),
                Member::Method(method) if self.files.function(method).is_property => {
                    self.add_objects(self.files.returned(method), &mut objects);
                }
                Member::Method(method) => objects.push(Object::Function(method)),
            }
        }
        objects
    }

    /// The functions that calling an instance of `class` may run.
    pub(super) fn instance_calls(&mut self, class: ClassRef) -> Objects {
        if let Some(known) = self.known_instance_calls.get(&class) {
            return known.clone();
        }
        let mut objects = self.class_attribute(class, "forward");
        objects.extend(self.class_attribute(class, "__call__"));
        objects.retain(|object| matches!(object, Object::Function(_) | Object::Unknown));
        self.known_instance_calls.insert(class, objects.clone());
        objects
    }

    /// The functions, classes and modules among a call's arguments.
    pub(super) fn callable_arguments(&mut self, file: FileId, call: &Call) -> Objects {
        let arguments = call.arguments.iter();
        let mut objects = self.union(arguments.map(|&(_, node)| NodeRef::new(file, node)));
        objects.retain(|object| object.is_callable());
        objects
    }

    /// The objects that `call` may return if the called object is `callee`.
    fn result(&mut self, file: FileId, callee: Object, call: &Call) -> Objects {
        match callee {
            Object::Plain | Object::Data | Object::Instance(_) | Object::Layer { .. } => {
                smallvec![Object::Data]
            }
            Object::Function(function) => self.objects(self.files.returned(function)),
            Object::Class(class) => smallvec![Object::Instance(class)],
            Object::Library(path) => {
                let path = self.symbols.name(path).clone();
                self.library_result(file, &path, call)
            }
            // An unknown class that takes `inplace=True` is an activation, as in `act_layer(..)`.
            _ if call.asks_in_place => smallvec![self.layer("ReLU", true), Object::Unknown],
            Object::Module(_) | Object::Super(_) | Object::Foreign | Object::Unknown => {
                smallvec![Object::Unknown]
            }
        }
    }

    fn library_result(&mut self, file: FileId, path: &str, call: &Call) -> Objects {
        if path.starts_with("argparse.") || path.ends_with(".Parameter") {
            return smallvec![Object::Data];
        }
        // A wrapper such as `nn.Sequential` or `partial` stands for what it wraps.
        let mut objects = self.callable_arguments(file, call);
        match layer_class(path) {
            Some(class) => objects.push(self.layer(class, call.asks_in_place)),
            None if objects.is_empty() => objects.push(Object::Unknown),
            None => {}
        }
        objects
    }
}
