//! Which methods and stored values an attribute's name may stand for.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::object::MAX_OBJECTS;
use super::{ClassRef, Files, FunctionRef, Hierarchy, NodeRef};
use crate::summary::Node;

/// An attribute with more definitions than this counts as unknown, which keeps linking linear.
const MAX_DEFINITIONS: usize = 4 * MAX_OBJECTS;

#[derive(Clone, Copy)]
pub(super) enum Member {
    Value(NodeRef),
    Method(FunctionRef),
}

/// The definitions of one attribute of one class.
#[derive(Clone)]
pub(super) struct ClassMembers {
    /// The definitions, or `None` if there are more than [`MAX_DEFINITIONS`].
    pub(super) definitions: Option<Arc<[Member]>>,
    /// Whether code outside the project may set the attribute too.
    pub(super) may_be_foreign: bool,
}

/// Looks up what classes store on `self`. Unlike a resolver, it can be shared between threads.
#[derive(Clone, Copy)]
pub(super) struct OwnValues<'a> {
    pub(super) hierarchy: &'a Hierarchy,
    pub(super) members: &'a MemberIndex<'a>,
}

impl OwnValues<'_> {
    /// The values that methods of the family of `class` store under `name`.
    pub(super) fn of(self, class: ClassRef, name: &str) -> Vec<NodeRef> {
        self.members.own_values(self.hierarchy, class, Some(name))
    }
}

#[derive(Default)]
pub(super) struct MemberIndex<'a> {
    /// The values stored on `self` or in a class's body. The name is `None` where it is computed.
    own_stores: HashMap<Option<&'a str>, HashMap<ClassRef, Vec<NodeRef>>>,
    /// The values stored on any other object.
    outside_stores: HashMap<&'a str, Vec<NodeRef>>,
    /// Every stored value and every method, for looking up an attribute of an unknown object.
    by_name: HashMap<&'a str, Vec<Member>>,
    method_names: HashSet<&'a str>,
    by_class: HashMap<(ClassRef, &'a str), ClassMembers>,
}

impl<'a> MemberIndex<'a> {
    pub(super) fn new(files: Files<'a>) -> Self {
        let mut index = Self::default();
        for (file, summary) in files.iter() {
            for store in &summary.stores {
                let value = NodeRef::new(file, store.value);
                let name = store.name.as_deref();
                match (summary.node(store.owner), name) {
                    (&Node::Receiver { class } | &Node::Class(class), _) => {
                        let by_class = index.own_stores.entry(name).or_default();
                        by_class
                            .entry(ClassRef::new(file, class))
                            .or_default()
                            .push(value);
                    }
                    (_, Some(name)) => index.outside_stores.entry(name).or_default().push(value),
                    (_, None) => {}
                }
                if let Some(name) = name {
                    index.add(name, Member::Value(value));
                }
            }
        }
        for (method, function) in files.functions() {
            if function.class.is_some() {
                index.add(&function.name, Member::Method(method));
                index.method_names.insert(&function.name);
            }
        }
        index
    }

    fn add(&mut self, name: &'a str, member: Member) {
        self.by_name.entry(name).or_default().push(member);
    }

    /// The members of this name in every class.
    pub(super) fn named(&self, name: &str) -> &[Member] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The values that methods of the family of `class` store under `name`.
    fn own_values(
        &self,
        hierarchy: &Hierarchy,
        class: ClassRef,
        name: Option<&str>,
    ) -> Vec<NodeRef> {
        let Some(by_class) = self.own_stores.get(&name) else {
            return Vec::new();
        };
        let family = hierarchy.family(class).iter();
        let stores = family.filter_map(|relative| by_class.get(relative));
        stores.flatten().copied().collect()
    }

    /// Drops the results of [`Self::of_class`], which are outdated once the hierarchy has grown.
    pub(super) fn forget_classes(&mut self) {
        self.by_class.clear();
    }

    /// What `name` may stand for on an instance of `class`.
    pub(super) fn of_class(
        &mut self,
        hierarchy: &Hierarchy,
        class: ClassRef,
        name: &'a str,
    ) -> ClassMembers {
        if let Some(known) = self.by_class.get(&(class, name)) {
            return known.clone();
        }
        let inherited = hierarchy.first_method(hierarchy.lineage(class), name);
        let mut members = Vec::from_iter(inherited.map(Member::Method));
        // Most names are no method's, and a base class can have thousands of descendants.
        if self.method_names.contains(name) {
            for &subclass in hierarchy.descendants(class) {
                members.extend(hierarchy.own_methods(subclass, name).map(Member::Method));
            }
        }
        let mut values = self.own_values(hierarchy, class, Some(name));
        let is_undeclared = members.is_empty() && values.is_empty();
        if is_undeclared {
            values = self.own_values(hierarchy, class, None);
        }
        values.extend(self.outside_stores.get(name).into_iter().flatten());
        members.extend(values.into_iter().map(Member::Value));

        let found = ClassMembers {
            definitions: (members.len() <= MAX_DEFINITIONS).then(|| members.into()),
            // A class without a constructor is a dataclass or the like. Anyone may fill its fields.
            may_be_foreign: is_undeclared || hierarchy.constructor(class).is_none(),
        };
        self.by_class.insert((class, name), found.clone());
        found
    }
}
