//! Stores to attributes and hooks, indexed by the objects that they may be made on.

use foldhash::{HashMap, HashSet};

use super::{ClassRef, FileLine, Object, Objects};
use crate::summary::Name;

/// A store or a hook, with the objects that it may be made on.
#[derive(Debug)]
pub(crate) struct Alteration {
    pub(crate) owners: Objects,
    /// The attribute by which the source names the owner: `norm` for `block.norm`.
    pub(crate) through: Option<Name>,
    /// Whether the stored value is certain to be no tensor.
    pub(crate) stores_number: bool,
    pub(crate) site: FileLine,
}

/// Stores or hooks, indexed by class. Thousands of classes store `self.weight`, so a question about
/// one class must not visit every store.
#[derive(Debug, Default)]
pub(crate) struct Alterations {
    all: Vec<Alteration>,
    /// Positions in `all`, by the classes among the owners.
    by_class: HashMap<ClassRef, Vec<usize>>,
    /// The positions of the alterations whose owner may be any object.
    on_anything: Vec<usize>,
}

impl Alterations {
    pub(super) fn push(&mut self, alteration: Alteration) {
        let position = self.all.len();
        for &owner in &alteration.owners {
            match owner {
                Object::Instance(class) | Object::Class(class) | Object::Super(class) => {
                    self.by_class.entry(class).or_default().push(position);
                }
                Object::Foreign | Object::Unknown => self.on_anything.push(position),
                _ => {}
            }
        }
        self.all.push(alteration);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Alteration> {
        self.all.iter()
    }

    /// The alterations that may be made on a class in `family` or on its instances, in the order of
    /// the files. An alteration whose owner is unknown counts only if `can_meet` accepts its line.
    pub(crate) fn on(
        &self,
        family: &HashSet<ClassRef>,
        can_meet: impl Fn(FileLine) -> bool,
    ) -> Vec<&Alteration> {
        let known = family.iter().filter_map(|class| self.by_class.get(class));
        let mut positions: Vec<usize> = known.flatten().copied().collect();
        let unknown = self.on_anything.iter();
        positions.extend(unknown.filter(|&&position| can_meet(self.all[position].site)));
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|at| &self.all[at]).collect()
    }
}
