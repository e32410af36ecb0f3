//! Finds a file's classes, methods and globals by name, without scanning the file for each look-up.

use foldhash::{HashMap, HashSet};

use crate::ast::{Expr, ExprKind, StmtKind};
use crate::{ClassId, FunctionId, Module};

#[derive(Debug, Default)]
pub(crate) struct Members {
    classes: HashMap<String, Vec<ClassId>>,
    /// The classes that list a base of this name.
    subclasses: HashMap<String, Vec<ClassId>>,
    /// The functions of each class, in source order.
    methods: HashMap<ClassId, Vec<FunctionId>>,
    /// The last definition of each method name in each class.
    methods_by_name: HashMap<ClassId, HashMap<String, FunctionId>>,
    /// The position, among the top-level statements, of the first assignment to each name.
    assignments: HashMap<String, usize>,
}

impl Members {
    pub(crate) fn new(module: &Module) -> Self {
        let mut members = Self::default();
        for (id, class) in module.classes() {
            members
                .classes
                .entry(class.name.clone())
                .or_default()
                .push(id);
            for base in module.base_names(id) {
                members
                    .subclasses
                    .entry(base.to_owned())
                    .or_default()
                    .push(id);
            }
        }
        for (id, function) in module.functions() {
            if let Some(class) = function.class {
                members.methods.entry(class).or_default().push(id);
                let by_name = members.methods_by_name.entry(class).or_default();
                by_name.insert(function.name.clone(), id);
            }
        }
        for (position, statement) in module.function(FunctionId::MODULE).body.iter().enumerate() {
            if let StmtKind::Assign { targets, .. } = &statement.kind
                && let [target] = &targets[..]
                && let ExprKind::Name(name) = &target.kind
            {
                members.assignments.entry(name.clone()).or_insert(position);
            }
        }
        members
    }
}

impl Module {
    pub fn classes_named(&self, name: &str) -> &[ClassId] {
        self.members().classes.get(name).map_or(&[], Vec::as_slice)
    }

    /// `class` and then those of its ancestors that this file defines.
    pub fn lineage(&self, class: ClassId) -> Vec<ClassId> {
        let mut lineage = vec![class];
        let mut next = 0;
        while let Some(&subclass) = lineage.get(next) {
            for name in self.base_names(subclass) {
                // In `class A(A)`, the base is another class of the same name.
                let mut namesakes = self.classes_named(name).iter();
                if let Some(&base) = namesakes.find(|base| !lineage.contains(base)) {
                    lineage.push(base);
                }
            }
            next += 1;
        }
        lineage
    }

    /// The classes of this file that inherit from `class`, directly or not.
    pub fn subclasses(&self, class: ClassId) -> Vec<ClassId> {
        let mut found = Vec::new();
        let mut seen = HashSet::from_iter([class]);
        let mut pending = vec![class];
        while let Some(base) = pending.pop() {
            let candidates = self.members().subclasses.get(&self.class(base).name);
            for &candidate in candidates.into_iter().flatten() {
                // The candidate's base may be another class of the same name.
                if seen.insert(candidate) && self.lineage(candidate).contains(&class) {
                    found.push(candidate);
                    pending.push(candidate);
                }
            }
        }
        found
    }

    /// The functions that the body of `class` defines, in source order.
    pub fn methods(&self, class: ClassId) -> &[FunctionId] {
        self.members()
            .methods
            .get(&class)
            .map_or(&[], Vec::as_slice)
    }

    /// The method that an instance of `class` has under `name`, if this file defines it.
    pub fn method(&self, class: ClassId, name: &str) -> Option<FunctionId> {
        let defined_in = |owner| {
            self.members()
                .methods_by_name
                .get(&owner)?
                .get(name)
                .copied()
        };
        self.lineage(class).into_iter().find_map(defined_in)
    }

    /// The value of the first top-level statement of the form `name = value`.
    pub(crate) fn top_level_value(&self, name: &str) -> Option<&Expr> {
        let position = *self.members().assignments.get(name)?;
        match &self.function(FunctionId::MODULE).body[position].kind {
            StmtKind::Assign { value, .. } => Some(value),
            _ => None,
        }
    }

    /// The bases of `class` that are plain names, and so may be classes of this file.
    fn base_names(&self, class: ClassId) -> impl Iterator<Item = &str> {
        self.class(class)
            .bases
            .iter()
            .filter_map(|base| match &base.kind {
                ExprKind::Name(name) => Some(name.as_str()),
                _ => None,
            })
    }
}
