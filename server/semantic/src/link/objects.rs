//! What a node may evaluate to: which function, which class, an instance of what.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::modules::prefixes;
use super::{ClassRef, FileId, Files, FunctionRef, Hierarchy, Modules, NodeRef};
use crate::summary::{Call, Name, Node, NodeId};

/// A node with more possible objects than this counts as unknown, which keeps linking linear.
const MAX_OBJECTS: usize = 24;
/// Likewise for a longer chain of nodes, which bounds the recursion.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Object {
    /// A Python number, string, truth value or `None`.
    Plain,
    /// A tensor, a container or a namespace of options.
    Data,
    Module(FileId),
    Function(FunctionRef),
    Class(ClassRef),
    /// Of this class, or of one that derives from it.
    Instance(ClassRef),
    Super(ClassRef),
    /// An instance of a class of `torch.nn`.
    Layer {
        class: Name,
        is_in_place: bool,
    },
    /// Something of a package that is not in the model, by its path.
    Library(Name),
    /// It comes from code outside the project. It may be an object of the project, but calling it is a library's call.
    Foreign,
    Unknown,
}

impl Object {
    fn is_callable(&self) -> bool {
        matches!(
            self,
            Self::Function(_) | Self::Class(_) | Self::Instance(_) | Self::Layer { .. }
        )
    }
}

pub(super) struct Resolver<'a> {
    files: Files<'a>,
    modules: &'a Modules,
    pub(super) hierarchy: Hierarchy,
    /// The values stored on `self` or in a class's body. A computed name is `None`.
    own_stores: HashMap<(ClassRef, Option<&'a str>), Vec<NodeRef>>,
    /// The values stored on any other object.
    outside_stores: HashMap<&'a str, Vec<NodeRef>>,
    /// Every stored value and every method, for an attribute of an unknown object.
    members: HashMap<&'a str, Vec<Member>>,
    /// What callers pass, by the parameter's node.
    arguments: HashMap<NodeRef, Vec<NodeRef>>,
    /// The functions that code outside the model may call.
    escaped: HashSet<FunctionRef>,
    known: HashMap<NodeRef, Arc<[Object]>>,
    known_attributes: HashMap<(ClassRef, &'a str), Vec<Object>>,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Member {
    Value(NodeRef),
    Method(FunctionRef),
}

impl<'a> Resolver<'a> {
    pub(super) fn new(files: Files<'a>, modules: &'a Modules) -> Self {
        let mut resolver = Self {
            files,
            modules,
            hierarchy: Hierarchy::with_methods(files),
            own_stores: HashMap::default(),
            outside_stores: HashMap::default(),
            members: HashMap::default(),
            arguments: HashMap::default(),
            escaped: HashSet::default(),
            known: HashMap::default(),
            known_attributes: HashMap::default(),
            depth: 0,
        };
        resolver.index_members();
        resolver.resolve_bases();
        resolver
    }

    fn index_members(&mut self) {
        for (file, summary) in self.files.iter() {
            for store in &summary.stores {
                let value = NodeRef {
                    file,
                    node: store.value,
                };
                let name = store.name.as_deref();
                match (summary.node(store.owner), name) {
                    (&Node::Receiver { class: index } | &Node::Class(index), _) => {
                        self.own_stores
                            .entry((ClassRef { file, index }, name))
                            .or_default()
                            .push(value);
                    }
                    (_, Some(name)) => self.outside_stores.entry(name).or_default().push(value),
                    (_, None) => {}
                }
                if let Some(name) = name {
                    self.members
                        .entry(name)
                        .or_default()
                        .push(Member::Value(value));
                }
            }
        }
        for (at, function) in self
            .files
            .functions()
            .filter(|(_, function)| function.class.is_some())
        {
            self.members
                .entry(&function.name)
                .or_default()
                .push(Member::Method(at));
        }
    }

    fn resolve_bases(&mut self) {
        for (file, summary) in self.files.iter() {
            for (index, class) in (0..).zip(&summary.classes) {
                let derived = ClassRef { file, index };
                for &node in &class.bases {
                    for object in self.objects(NodeRef { file, node }).iter() {
                        if let Object::Class(base) = *object
                            && base != derived
                        {
                            self.hierarchy.add_base(derived, base);
                        }
                    }
                }
            }
        }
        self.set_callers(HashMap::default(), HashSet::default());
    }

    /// Forgets all answers, since parameters may now hold more.
    pub(super) fn set_callers(
        &mut self,
        arguments: HashMap<NodeRef, Vec<NodeRef>>,
        escaped: HashSet<FunctionRef>,
    ) {
        self.arguments = arguments;
        self.escaped = escaped;
        self.known.clear();
        self.known_attributes.clear();
    }

    pub(super) fn is_number(&mut self, at: NodeRef) -> bool {
        *self.objects(at) == [Object::Plain]
    }

    pub(super) fn objects(&mut self, at: NodeRef) -> Arc<[Object]> {
        if let Some(known) = self.known.get(&at) {
            return known.clone();
        }
        if self.depth >= MAX_DEPTH {
            return Arc::new([Object::Unknown]);
        }
        // A cycle adds nothing to what enters it.
        self.known.insert(at, Arc::default());
        self.depth += 1;
        let objects: Arc<[Object]> = normalised(self.evaluate(at)).into();
        self.depth -= 1;
        self.known.insert(at, objects.clone());
        objects
    }

    fn union(&mut self, nodes: impl IntoIterator<Item = NodeRef>) -> Vec<Object> {
        let mut all = Vec::new();
        for node in nodes {
            all.extend_from_slice(&self.objects(node));
            if all.len() > 4 * MAX_OBJECTS {
                all = normalised(all);
            }
        }
        all
    }

    fn evaluate(&mut self, at: NodeRef) -> Vec<Object> {
        let file = at.file;
        let here = move |&node: &NodeId| NodeRef { file, node };
        match self.files.node(at) {
            Node::Plain => vec![Object::Plain],
            Node::Unknown => vec![Object::Unknown],
            Node::Fresh
            | Node::LaidOutLike(_)
            | Node::Gathered(_)
            | Node::Contiguous(_)
            | Node::Reordered(_) => vec![Object::Data],
            &Node::Parameter { function, position } => self.parameter(
                at,
                FunctionRef {
                    file,
                    index: function,
                },
                position,
            ),
            &Node::Receiver { class: index } => vec![Object::Instance(ClassRef { file, index })],
            &Node::Super { class: index } => vec![Object::Super(ClassRef { file, index })],
            &Node::Function(index) => vec![Object::Function(FunctionRef { file, index })],
            &Node::Class(index) => vec![Object::Class(ClassRef { file, index })],
            Node::Imported(path) => self.imported(file, path),
            Node::StarImported(name) => self
                .star_imported(file, name, 0)
                .unwrap_or_else(|| vec![Object::Foreign]),
            Node::Attribute(owner, name) => {
                let owners = self.objects(here(owner));
                owners
                    .iter()
                    .flat_map(|owner| self.attribute(owner, name))
                    .collect()
            }
            Node::Call(call) => {
                let callees = self.objects(here(&call.callee));
                callees
                    .iter()
                    .flat_map(|callee| self.result(file, callee, call))
                    .collect()
            }
            Node::Either(options) => self.union(options.iter().map(here)),
            Node::View(inner) => self.union([here(inner)]),
            Node::Container(items) => {
                [self.union(items.iter().map(here)), vec![Object::Data]].concat()
            }
            Node::Narrowed { value, classes } => self.narrowed(here(value), here(classes)),
            Node::Elementwise(operands) => {
                let keeps = |object: Object| {
                    if object == Object::Plain || object.is_callable() {
                        object
                    } else {
                        Object::Data
                    }
                };
                self.union(operands.iter().map(here))
                    .into_iter()
                    .map(keeps)
                    .collect()
            }
        }
    }

    fn parameter(&mut self, at: NodeRef, owner: FunctionRef, position: u32) -> Vec<Object> {
        let function = self.files.function(owner);
        let parameter = &function.parameters[position as usize];
        let passed = self.arguments.get(&at).cloned().unwrap_or_default();
        let is_unused = passed.is_empty() && parameter.default.is_none();
        let default = parameter.default.map(|node| NodeRef {
            file: at.file,
            node,
        });
        let mut objects = self.union(passed.into_iter().chain(default));
        // torch calls a module's `forward` for callers that the model may not have resolved.
        if matches!(&*function.name, "forward" | "__call__") || self.escaped.contains(&owner) {
            objects.push(Object::Unknown);
        } else if is_unused {
            objects.push(if parameter.is_hinted_number {
                Object::Plain
            } else {
                Object::Foreign
            });
        }
        objects
    }

    fn narrowed(&mut self, value: NodeRef, classes: NodeRef) -> Vec<Object> {
        let classes = self.objects(classes);
        let instance = |class: &Object| match class {
            Object::Data => Some(Object::Data),
            Object::Class(class) => Some(Object::Instance(*class)),
            // Private and abstract classes of `torch.nn` have subclasses of other names.
            Object::Library(path) => {
                let class = layer_class(path)
                    .filter(|class| *class != "Module" && !class.starts_with('_'))?;
                Some(Object::Layer {
                    class: class.into(),
                    is_in_place: false,
                })
            }
            _ => None,
        };
        classes
            .iter()
            .map(instance)
            .collect::<Option<_>>()
            .unwrap_or_else(|| self.union([value]))
    }

    fn imported(&mut self, importer: FileId, path: &'a Name) -> Vec<Object> {
        for prefix in prefixes(path) {
            let mut objects: Vec<_> = self
                .modules
                .find(importer, prefix)
                .into_iter()
                .map(Object::Module)
                .collect();
            if objects.is_empty() {
                continue;
            }
            for name in path[prefix.len()..]
                .split('.')
                .filter(|name| !name.is_empty())
            {
                objects = normalised(
                    objects
                        .iter()
                        .flat_map(|owner| self.attribute(owner, name))
                        .collect(),
                );
            }
            return objects;
        }
        vec![Object::Library(path.clone())]
    }

    fn global(&mut self, file: FileId, name: &str, depth: usize) -> Option<Vec<Object>> {
        match self.files.summary(file).globals.get(name) {
            Some(&node) => Some(self.union([NodeRef { file, node }])),
            None => self.star_imported(file, name, depth),
        }
    }

    fn star_imported(&mut self, importer: FileId, name: &str, depth: usize) -> Option<Vec<Object>> {
        // Star imports may form a cycle.
        const MAX_HOPS: usize = 4;
        let paths = self
            .files
            .summary(importer)
            .star_imports
            .iter()
            .filter(|_| depth < MAX_HOPS);
        let sources: Vec<_> = paths
            .flat_map(|path| self.modules.find(importer, path))
            .collect();
        sources
            .into_iter()
            .filter_map(|source| self.global(source, name, depth + 1))
            .reduce(|a, b| [a, b].concat())
    }

    fn attribute(&mut self, owner: &Object, name: &'a str) -> Vec<Object> {
        match *owner {
            Object::Plain | Object::Data => vec![Object::Data],
            Object::Module(file) => self
                .global(file, name, 0)
                .unwrap_or_else(|| vec![Object::Unknown]),
            Object::Class(class) | Object::Instance(class) => self.class_attribute(class, name),
            Object::Super(class) => {
                let method = self
                    .hierarchy
                    .first_method(&self.hierarchy.lineage(class)[1..], name);
                vec![method.map_or(Object::Foreign, Object::Function)]
            }
            Object::Layer { .. } if name == "forward" => vec![owner.clone()],
            Object::Layer { .. } if matches!(name, "weight" | "bias") => vec![Object::Data],
            Object::Library(ref path) => vec![Object::Library(format!("{path}.{name}").into())],
            Object::Function(_) | Object::Layer { .. } | Object::Foreign | Object::Unknown => {
                let members = self.members.get(name).map_or(&[][..], Vec::as_slice);
                if members.len() > MAX_OBJECTS {
                    return vec![Object::Unknown];
                }
                // A library's object may have an attribute of that name too.
                [self.member_objects(members.to_vec()), vec![Object::Foreign]].concat()
            }
        }
    }

    /// The values that methods of the family of `class` store under `name`.
    pub(super) fn own_values(&self, class: ClassRef, name: Option<&str>) -> Vec<NodeRef> {
        let stored = |relative| self.own_stores.get(&(relative, name));
        self.hierarchy
            .family(class)
            .into_iter()
            .filter_map(stored)
            .flatten()
            .copied()
            .collect()
    }

    fn class_attribute(&mut self, class: ClassRef, name: &'a str) -> Vec<Object> {
        if let Some(known) = self.known_attributes.get(&(class, name)) {
            return known.clone();
        }
        let inherited = self
            .hierarchy
            .first_method(&self.hierarchy.lineage(class), name);
        let overrides = self
            .hierarchy
            .descendants(class)
            .into_iter()
            .flat_map(|subclass| self.hierarchy.own_methods(subclass, name));
        let mut members: Vec<_> = inherited
            .into_iter()
            .chain(overrides)
            .map(Member::Method)
            .collect();
        members.extend(
            self.own_values(class, Some(name))
                .into_iter()
                .map(Member::Value),
        );
        let is_undeclared = members.is_empty();
        if is_undeclared {
            members.extend(self.own_values(class, None).into_iter().map(Member::Value));
        }
        members.extend(
            self.outside_stores
                .get(name)
                .into_iter()
                .flatten()
                .copied()
                .map(Member::Value),
        );
        let mut objects = if members.len() > 4 * MAX_OBJECTS {
            vec![Object::Unknown]
        } else {
            self.member_objects(members)
        };
        // Without a constructor of its own it is a dataclass or the like, whose fields anyone may fill.
        if is_undeclared || self.constructor(class).is_none() {
            objects.push(Object::Foreign);
        }
        let objects = normalised(objects);
        self.known_attributes.insert((class, name), objects.clone());
        objects
    }

    fn member_objects(&mut self, members: Vec<Member>) -> Vec<Object> {
        let mut objects = Vec::new();
        for member in members {
            match member {
                Member::Value(node) => objects.extend_from_slice(&self.objects(node)),
                Member::Method(method) if self.files.function(method).is_property => {
                    objects.extend(self.returned(method))
                }
                Member::Method(method) => objects.push(Object::Function(method)),
            }
        }
        objects
    }

    fn returned(&mut self, function: FunctionRef) -> Vec<Object> {
        self.union([NodeRef {
            file: function.file,
            node: self.files.function(function).returned,
        }])
    }

    pub(super) fn constructor(&self, class: ClassRef) -> Option<FunctionRef> {
        self.hierarchy
            .first_method(&self.hierarchy.lineage(class), "__init__")
    }

    /// What calling an instance of `class` may run.
    pub(super) fn instance_calls(&mut self, class: ClassRef) -> Vec<Object> {
        let mut objects = [
            self.class_attribute(class, "forward"),
            self.class_attribute(class, "__call__"),
        ]
        .concat();
        objects.retain(|object| matches!(object, Object::Function(_) | Object::Unknown));
        objects
    }

    /// The functions, classes and modules among a call's arguments.
    pub(super) fn callable_arguments(&mut self, file: FileId, call: &Call) -> Vec<Object> {
        let mut objects = self.union(
            call.arguments
                .iter()
                .map(|&(_, node)| NodeRef { file, node }),
        );
        objects.retain(Object::is_callable);
        objects
    }

    fn result(&mut self, file: FileId, callee: &Object, call: &Call) -> Vec<Object> {
        match *callee {
            Object::Plain | Object::Data | Object::Instance(_) | Object::Layer { .. } => {
                vec![Object::Data]
            }
            Object::Function(function) => self.returned(function),
            Object::Class(class) => vec![Object::Instance(class)],
            Object::Library(ref path)
                if path.starts_with("argparse.") || path.ends_with(".Parameter") =>
            {
                vec![Object::Data]
            }
            // A wrapper such as `nn.Sequential` or `partial` stands for what it wraps.
            Object::Library(ref path) => {
                let mut objects = self.callable_arguments(file, call);
                match layer_class(path) {
                    Some(class) => objects.push(Object::Layer {
                        class: class.into(),
                        is_in_place: call.asks_in_place,
                    }),
                    None if objects.is_empty() => objects.push(Object::Unknown),
                    None => {}
                }
                objects
            }
            // `act_layer(inplace=True)`.
            _ if call.asks_in_place => {
                vec![
                    Object::Layer {
                        class: "ReLU".into(),
                        is_in_place: true,
                    },
                    Object::Unknown,
                ]
            }
            Object::Module(_) | Object::Super(_) | Object::Foreign | Object::Unknown => {
                vec![Object::Unknown]
            }
        }
    }
}

/// `Softmax`, for `torch.nn.Softmax`.
pub(crate) fn layer_class(path: &str) -> Option<&str> {
    let class = path.strip_prefix("torch.nn.")?.rsplit('.').next()?;
    class
        .trim_start_matches('_')
        .starts_with(char::is_uppercase)
        .then_some(class)
}

fn normalised(mut objects: Vec<Object>) -> Vec<Object> {
    objects.sort();
    objects.dedup();
    if objects.len() > MAX_OBJECTS {
        vec![Object::Unknown]
    } else {
        objects
    }
}
