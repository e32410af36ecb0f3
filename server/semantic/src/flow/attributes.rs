//! What `self.name` holds, from every assignment to it in the class and its relatives in this file.

use foldhash::HashMap;

use super::{Changes, Flow, Kind, Kinds, Op, ValueId};
use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};
use hotfuse_syntax::{ClassId, Function, Module};

#[derive(Debug, Default)]
pub(crate) struct Attributes {
    /// Each attribute's kind, and whether it may be `None`.
    kinds: HashMap<String, (Kind, bool)>,
    /// The methods that assign attributes.
    flows: Vec<Flow>,
}

/// The value of an attribute's only assignment.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    /// That of the assigning method.
    pub flow: &'a Flow,
    pub value: ValueId,
}

impl<'a> Definition<'a> {
    pub fn op(self) -> &'a Op {
        self.flow.op(self.value)
    }

    /// `Linear`, for `nn.Linear(..)`.
    pub fn layer_class(self) -> Option<&'a str> {
        self.flow
            .callee_path(self.value)?
            .strip_prefix("torch.nn.")?
            .rsplit('.')
            .next()
    }
}

impl Flow {
    /// For `self.name`, where this file assigns it exactly once, and nothing else does.
    pub fn definition<'a>(
        &self,
        module: &'a Module,
        changes: &dyn Changes,
        id: ValueId,
    ) -> Option<Definition<'a>> {
        let Op::Attribute(owner, name) = self.op(id) else {
            return None;
        };
        let attributes =
            (*self.op(*owner) == Op::Parameter(0)).then(|| Attributes::of_self(module, self))??;
        let stores = attributes
            .flows
            .iter()
            .flat_map(|flow| flow.stores.iter().map(move |store| (flow, store)));
        let mut found = stores
            .filter(|(_, (stored, _))| stored == name)
            .map(|(flow, &(_, value))| Definition { flow, value });
        let class = module.class(module.function(self.function).class?);
        found
            .next()
            .filter(|_| found.next().is_none() && !changes.reassigns_attribute(class, name))
    }
}

impl Attributes {
    /// `None` unless `flow` is a method's.
    pub(super) fn of_self<'a>(module: &'a Module, flow: &Flow) -> Option<&'a Self> {
        let function = module.function(flow.function);
        function
            .class
            .filter(|_| function.has_self())
            .and_then(|class| Self::of(module, class))
    }

    fn of(module: &Module, class: ClassId) -> Option<&Self> {
        module.class(class).memoised(|| {
            // An heir runs this class's methods on attributes of its own.
            let heirs = module
                .classes()
                .map(|(id, _)| id)
                .filter(|&id| module.lineage(id).contains(&class));
            let relatives: Vec<_> = module.lineage(class).into_iter().chain(heirs).collect();
            let mut attributes = Self::default();
            for (id, method) in module.functions() {
                if method.class.is_some_and(|owner| relatives.contains(&owner))
                    && method.has_self()
                    && may_store(module, method)
                {
                    attributes.add_stores(module, Flow::new(module, id));
                }
            }
            attributes
        })
    }

    pub(super) fn get(&self, name: &str) -> (Kind, bool) {
        self.kinds
            .get(name)
            .cloned()
            .unwrap_or((Kind::Unknown, false))
    }

    fn add_stores(&mut self, module: &Module, flow: Flow) {
        if flow.stores.is_empty() {
            return;
        }
        let kinds = Kinds::without_attributes(module, &flow);
        for (name, value) in &flow.stores {
            let (kind, may_be_none) = self.kinds.remove(name).unwrap_or((Kind::None, false));
            self.kinds.insert(
                name.clone(),
                (
                    kind.or(kinds.of(*value).clone()),
                    may_be_none || kinds.may_be_none(*value),
                ),
            );
        }
        self.flows.push(flow);
    }
}

/// Most methods store nothing, and that shows without following their dataflow.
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
