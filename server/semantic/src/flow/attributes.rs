//! Works out what `self.name` holds, from every assignment to that attribute in the class and in
//! the class's relatives in this file.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{ClassId, Function, FunctionId, Module};

use super::{Changes, Flow, Kind, Kinds, Op, ValueId};

/// The value of an attribute's only assignment.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    /// The flow of the assigning method.
    pub flow: &'a Flow,
    pub value: ValueId,
}

impl<'a> Definition<'a> {
    pub fn op(self) -> &'a Op {
        self.flow.op(self.value)
    }

    /// The class of `torch.nn` that is assigned: `Linear` for `nn.Linear(..)`.
    pub fn layer_class(self) -> Option<&'a str> {
        self.flow
            .callee_path(self.value)?
            .strip_prefix("torch.nn.")?
            .rsplit('.')
            .next()
    }
}

/// The attributes of one class's instances.
#[derive(Default)]
pub(super) struct Attributes(HashMap<String, Attribute>);

pub(super) struct Attribute {
    pub(super) kind: Kind,
    pub(super) may_be_none: bool,
    /// The method and the value of the assignment, if this file assigns the attribute only once.
    only_assignment: Option<(FunctionId, ValueId)>,
}

/// A method that assigns attributes of `self`.
pub(crate) struct AssigningMethod {
    pub(crate) flow: Flow,
    /// The kinds of the method's values, inferred from the method alone. The kinds of the
    /// attributes are worked out from these local kinds.
    local_kinds: Kinds,
    kinds: OnceLock<Arc<Kinds>>,
}

/// The analysis of a class, which is kept for as long as the class's module lives.
struct ClassAnalysis {
    methods: HashMap<FunctionId, AssigningMethod>,
    attributes: OnceLock<Attributes>,
}

impl Flow {
    /// What `self.name` is set to, if this file assigns it exactly once and no other code does.
    pub fn definition<'a>(
        &self,
        module: &'a Module,
        changes: &dyn Changes,
        id: ValueId,
    ) -> Option<Definition<'a>> {
        let Op::Attribute(owner, name) = self.op(id) else {
            return None;
        };
        if !self.is_self(module, *owner) {
            return None;
        }
        let (method, value) = Attributes::of_self(module, self)?
            .get(name)?
            .only_assignment?;
        let class = module.class(module.function(self.function).class?);
        if changes.reassigns_attribute(class, name) {
            return None;
        }
        let flow = &AssigningMethod::of(module, method)?.flow;
        Some(Definition { flow, value })
    }

    /// Whether `id` is the `self` of a method.
    pub fn is_self(&self, module: &Module, id: ValueId) -> bool {
        *self.op(id) == Op::Parameter(0) && module.function(self.function).has_self()
    }
}

impl Attributes {
    /// The attributes of `self` in the function of `flow`. Returns `None` unless that function is a
    /// method.
    pub(super) fn of_self<'a>(module: &'a Module, flow: &Flow) -> Option<&'a Self> {
        let function = module.function(flow.function);
        let class = function.class.filter(|_| function.has_self())?;
        let analysis = ClassAnalysis::of(module, class)?;
        Some(analysis.attributes.get_or_init(|| Self::new(module, class)))
    }

    pub(super) fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.get(name)
    }

    fn new(module: &Module, class: ClassId) -> Self {
        // Subclasses count too, because a subclass runs this class's methods on attributes that the
        // subclass assigns.
        let relatives = module
            .lineage(class)
            .into_iter()
            .chain(module.subclasses(class));
        let mut methods: Vec<_> = relatives
            .flat_map(|relative| module.methods(relative))
            .collect();
        methods.sort();
        methods.dedup();
        let mut attributes = Self::default();
        for method in methods
            .into_iter()
            .filter_map(|&id| AssigningMethod::of(module, id))
        {
            for (name, value) in &method.flow.stores {
                attributes.add(name, method, *value);
            }
        }
        attributes
    }

    fn add(&mut self, name: &str, method: &AssigningMethod, value: ValueId) {
        let kind = method.local_kinds.of(value).clone();
        let may_be_none = method.local_kinds.may_be_none(value);
        let attribute = match self.0.remove(name) {
            None => Attribute {
                kind,
                may_be_none,
                only_assignment: Some((method.flow.function, value)),
            },
            Some(earlier) => Attribute {
                kind: earlier.kind.or(kind),
                may_be_none: earlier.may_be_none || may_be_none,
                only_assignment: None,
            },
        };
        self.0.insert(name.to_owned(), attribute);
    }
}

impl AssigningMethod {
    /// The analysis of `method`. Returns `None` unless `method` assigns an attribute.
    pub(crate) fn of(module: &Module, method: FunctionId) -> Option<&Self> {
        ClassAnalysis::of(module, module.function(method).class?)?
            .methods
            .get(&method)
    }

    pub(crate) fn kinds(&self, module: &Module) -> Arc<Kinds> {
        Arc::clone(
            self.kinds
                .get_or_init(|| Arc::new(Kinds::new(module, &self.flow))),
        )
    }

    fn new(module: &Module, id: FunctionId) -> Option<Self> {
        let function = module.function(id);
        if !function.has_self() || !may_store(module, function) {
            return None;
        }
        let flow = Flow::new(module, id);
        if flow.stores.is_empty() {
            return None;
        }
        Some(Self {
            local_kinds: Kinds::without_attributes(module, &flow),
            kinds: OnceLock::new(),
            flow,
        })
    }
}

impl ClassAnalysis {
    fn of(module: &Module, class: ClassId) -> Option<&Self> {
        module.class(class).memoised(|| Self {
            methods: module
                .methods(class)
                .iter()
                .filter_map(|&id| Some((id, AssigningMethod::new(module, id)?)))
                .collect(),
            attributes: OnceLock::new(),
        })
    }
}

/// Whether `method` may assign an attribute. Most methods assign none, and checking their syntax is
/// cheaper than building their dataflow.
fn may_store(module: &Module, method: &Function) -> bool {
    fn has_attribute(target: &Expr) -> bool {
        match &target.kind {
            ExprKind::Sequence(items) => items.iter().any(has_attribute),
            kind => !matches!(kind, ExprKind::Name(_) | ExprKind::Subscript { .. }),
        }
    }
    let stores = |statement: &Stmt| match &statement.kind {
        StmtKind::Assign { targets, .. } | StmtKind::Delete(targets) => {
            targets.iter().any(has_attribute)
        }
        StmtKind::Update { target, .. }
        | StmtKind::Loop {
            target: Some(target),
            ..
        } => has_attribute(target),
        StmtKind::With { items, .. } => items
            .iter()
            .flat_map(|(_, target)| target)
            .any(has_attribute),
        _ => false,
    };
    module.text()[method.range].contains("register_")
        || Stmt::walk(&method.body).into_iter().any(stores)
}
