//! Which classes derive from which, and what methods each has.

use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};

use super::{ClassRef, Files, FunctionRef};
use crate::summary::Name;

#[derive(Debug, Default)]
pub(crate) struct Hierarchy {
    methods: PerClass<Vec<(Name, FunctionRef)>>,
    bases: HashMap<ClassRef, Vec<ClassRef>>,
    subclasses: HashMap<ClassRef, Vec<ClassRef>>,
    /// A cache of each class's relatives, which is emptied whenever a base is added.
    relatives: OnceLock<PerClass<Relatives>>,
}

/// One value for each class, indexed by the file and then by the class's position in the file.
type PerClass<T> = Vec<Vec<T>>;

/// The classes that are related to one class. Each list is worked out on first use, because a
/// library's base class can have thousands of descendants.
#[derive(Clone, Debug, Default)]
struct Relatives {
    lineage: OnceLock<Vec<ClassRef>>,
    descendants: OnceLock<Vec<ClassRef>>,
    family: OnceLock<Vec<ClassRef>>,
}

impl Hierarchy {
    /// All classes with their methods, and no bases yet.
    pub(super) fn with_methods(files: Files<'_>) -> Self {
        let mut hierarchy = Self::default();
        for (_, summary) in files.iter() {
            hierarchy
                .methods
                .push(vec![Vec::new(); summary.classes.len()]);
        }
        for (method, function) in files.functions() {
            if let Some(class) = function.class {
                let methods = &mut hierarchy.methods[method.file as usize][class as usize];
                methods.push((function.name.clone(), method));
            }
        }
        hierarchy
    }

    pub(super) fn add_base(&mut self, class: ClassRef, base: ClassRef) {
        self.bases.entry(class).or_default().push(base);
        self.subclasses.entry(base).or_default().push(class);
        self.relatives.take();
    }

    /// `class` and its ancestors in the project, the nearest first.
    pub(crate) fn lineage(&self, class: ClassRef) -> &[ClassRef] {
        let lineage = &self.relatives(class).lineage;
        lineage.get_or_init(|| reachable(&self.bases, vec![class]))
    }

    /// `class` and all classes that derive from it.
    pub(crate) fn descendants(&self, class: ClassRef) -> &[ClassRef] {
        let descendants = &self.relatives(class).descendants;
        descendants.get_or_init(|| reachable(&self.subclasses, vec![class]))
    }

    /// Every class whose methods can run on an instance of `class`: its ancestors, its descendants
    /// and their mixins.
    pub(crate) fn family(&self, class: ClassRef) -> &[ClassRef] {
        let family = &self.relatives(class).family;
        family.get_or_init(|| reachable(&self.bases, self.descendants(class).to_vec()))
    }

    /// The methods of this name in the body of `class` itself.
    pub(crate) fn own_methods<'a>(
        &'a self,
        class: ClassRef,
        name: &'a str,
    ) -> impl Iterator<Item = FunctionRef> + 'a {
        let methods = self.methods[class.file as usize][class.index as usize].iter();
        methods
            .filter(move |(own, _)| **own == *name)
            .map(|(_, method)| *method)
    }

    /// The method called `name` in the first of `classes` that defines such a method.
    pub(super) fn first_method(&self, classes: &[ClassRef], name: &str) -> Option<FunctionRef> {
        classes
            .iter()
            .find_map(|&class| self.own_methods(class, name).next())
    }

    pub(super) fn constructor(&self, class: ClassRef) -> Option<FunctionRef> {
        self.first_method(self.lineage(class), "__init__")
    }

    fn relatives(&self, class: ClassRef) -> &Relatives {
        let all = self.relatives.get_or_init(|| {
            let empty = |classes: &Vec<_>| vec![Relatives::default(); classes.len()];
            self.methods.iter().map(empty).collect()
        });
        &all[class.file as usize][class.index as usize]
    }
}

/// `classes`, followed by every class that is reachable from them along `edges`, in breadth-first
/// order.
fn reachable(
    edges: &HashMap<ClassRef, Vec<ClassRef>>,
    mut classes: Vec<ClassRef>,
) -> Vec<ClassRef> {
    let mut seen: HashSet<_> = classes.iter().copied().collect();
    let mut next = 0;
    while let Some(class) = classes.get(next) {
        let neighbours = edges.get(class).into_iter().flatten().copied();
        classes.extend(neighbours.filter(|&neighbour| seen.insert(neighbour)));
        next += 1;
    }
    classes
}
