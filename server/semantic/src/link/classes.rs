//! Which classes derive from which, and what methods each has.

use foldhash::{HashMap, HashSet};

use super::{ClassRef, Files, FunctionRef};
use crate::summary::Name;

#[derive(Debug, Default)]
pub(crate) struct Hierarchy {
    bases: HashMap<ClassRef, Vec<ClassRef>>,
    subclasses: HashMap<ClassRef, Vec<ClassRef>>,
    methods: HashMap<ClassRef, Vec<(Name, FunctionRef)>>,
}

impl Hierarchy {
    pub(super) fn with_methods(files: Files<'_>) -> Self {
        let mut hierarchy = Self::default();
        for (at, function) in files.functions() {
            if let Some(index) = function.class {
                let class = ClassRef {
                    file: at.file,
                    index,
                };
                hierarchy
                    .methods
                    .entry(class)
                    .or_default()
                    .push((function.name.clone(), at));
            }
        }
        hierarchy
    }

    pub(super) fn add_base(&mut self, class: ClassRef, base: ClassRef) {
        self.bases.entry(class).or_default().push(base);
        self.subclasses.entry(base).or_default().push(class);
    }

    /// `class` and its ancestors in the project, the nearest first.
    pub(crate) fn lineage(&self, class: ClassRef) -> Vec<ClassRef> {
        reachable(&self.bases, vec![class])
    }

    /// `class` and all that derive from it.
    pub(crate) fn descendants(&self, class: ClassRef) -> Vec<ClassRef> {
        reachable(&self.subclasses, vec![class])
    }

    /// Every class whose methods can run on an instance of `class`: its ancestors, its descendants and their mixins.
    pub(crate) fn family(&self, class: ClassRef) -> Vec<ClassRef> {
        reachable(&self.bases, self.descendants(class))
    }

    pub(crate) fn own_methods<'a>(
        &'a self,
        class: ClassRef,
        name: &'a str,
    ) -> impl Iterator<Item = FunctionRef> + 'a {
        let methods = self.methods.get(&class).into_iter().flatten();
        methods
            .filter(move |(own, _)| **own == *name)
            .map(|(_, method)| *method)
    }

    /// The method of the first of `classes` that has one.
    pub(super) fn first_method(&self, classes: &[ClassRef], name: &str) -> Option<FunctionRef> {
        classes
            .iter()
            .find_map(|&class| self.own_methods(class, name).next())
    }
}

/// In breadth-first order.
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
