//! Finds the user's own names for values.

use hotfuse_semantic::flow::{Op, ValueId};

use crate::Original;

impl Original<'_> {
    /// The variable that the region assigns `id` to.
    pub(crate) fn variable_of(&self, id: ValueId) -> Option<&str> {
        if self.inputs.contains_key(&id) {
            return None;
        }
        let bindings = self.facts.flow.bindings_of(id);
        let mut own = bindings.map(|(_, binding)| binding).filter(|binding| {
            let statement = binding.statement;
            statement.is_some_and(|range| self.region.statements.contains(&range))
        });
        own.next().map(|binding| binding.name.as_str())
    }

    /// A name for `id`: its variable, or else that of the value that it is made from.
    pub(crate) fn stem_of(&self, id: ValueId) -> &str {
        if let Some(parameter) = self.inputs.get(&id) {
            return parameter;
        }
        if let Some(variable) = self.variable_of(id) {
            return variable;
        }
        let facts = self.facts;
        let made_from = match facts.op(id) {
            Op::Attribute(_, name) | Op::Outer(name) => return name,
            Op::Call { callee, arguments } => match facts.op(*callee) {
                Op::Attribute(receiver, _) => Some(*receiver),
                _ => arguments.first().map(|&(_, value)| value),
            },
            op => op
                .operands()
                .into_iter()
                .find(|&operand| self.literal(operand).is_none()),
        };
        match (made_from, facts.flow.value(id).globals.first()) {
            (_, Some(global)) => global,
            (Some(source), None) => self.stem_of(source),
            (None, None) => "value",
        }
    }

    /// Whether `a` and `b` are one value, or two readings of one parameter.
    pub(crate) fn is_same_input(&self, a: ValueId, b: ValueId) -> bool {
        let parameter = self.inputs.get(&a);
        a == b || parameter.is_some() && parameter == self.inputs.get(&b)
    }
}
