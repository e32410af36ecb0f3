//! The statements by which values leave a function's variables.

use foldhash::HashMap;
use hotfuse_syntax::ast::{Expr, ExprKind, StmtKind};

use super::FunctionFacts;
use crate::flow::ValueId;

pub(super) type Exits = HashMap<ValueId, Vec<Exit>>;

pub(super) enum Exit {
    Returned,
    /// The value is an element of the comprehension that this function is the body of.
    Collected,
    /// The value is assigned to a target that binds no variable.
    Stored,
    /// The value, or a part of it, is assigned to an attribute of this name.
    Attribute(String),
    /// The value is assigned to an item of this container: `items[key] = value`.
    Item(ValueId),
}

impl FunctionFacts<'_> {
    pub(super) fn exits(&self, id: ValueId) -> &[Exit] {
        let exits = self.exits.get_or_init(|| self.find_exits());
        exits.get(&id).map_or(&[], Vec::as_slice)
    }

    fn find_exits(&self) -> Exits {
        let is_comprehension = self.function().name.starts_with('<');
        let mut all = Exits::default();
        for statement in self.statements() {
            let (expr, exits) = match &statement.kind {
                StmtKind::Return(Some(result)) => (result, vec![Exit::Returned]),
                StmtKind::Expr(element) if is_comprehension => (element, vec![Exit::Collected]),
                StmtKind::Assign { targets, value } => (value, self.exits_through(targets)),
                _ => continue,
            };
            if let Some(value) = self.value_of(expr) {
                all.entry(value).or_default().extend(exits);
            }
        }
        all
    }

    fn exits_through(&self, targets: &[Expr]) -> Vec<Exit> {
        let mut exits = Vec::new();
        for target in targets {
            if target.bound_names().is_empty() {
                exits.push(Exit::Stored);
            }
            add_attributes(target, &mut exits);
            if let ExprKind::Subscript { base, .. } = &target.kind
                && let Some(container) = self.value_of(base)
                && !self.kinds.of(container).is_tensor()
            {
                exits.push(Exit::Item(container));
            }
        }
        exits
    }
}

/// Adds the attributes that assigning to `target` sets.
fn add_attributes(target: &Expr, exits: &mut Vec<Exit>) {
    match &target.kind {
        ExprKind::Attribute { name, .. } => exits.push(Exit::Attribute(name.clone())),
        ExprKind::Sequence(items) => {
            for item in items {
                add_attributes(item, exits);
            }
        }
        _ => {}
    }
}
