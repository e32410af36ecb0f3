//! Guesses what a call calls, where the callee is passed in or comes from a configuration. A fix
//! that relies on such a guess tests it.

use hotfuse_syntax::ast::BinaryOperator;
use hotfuse_syntax::{FunctionId, Meaning, TextRange};
use itertools::Itertools;

use super::FunctionFacts;
use crate::flow::{Callee, Flow, Form, Kind, Op, ValueId};

/// How many callers are searched for a function that they pass.
const MAX_CALLERS: usize = 4;

impl FunctionFacts<'_> {
    pub(super) fn possible_callees(&self, call: ValueId) -> Vec<Callee> {
        let Op::Call { callee, .. } = *self.op(call) else {
            return Vec::new();
        };
        if self.flow.value(call).form != Form::Expression {
            return Vec::new();
        }
        let passed = self.passed_functions(callee).into_iter();
        let mut callees = passed.map(Callee::Function).collect_vec();
        callees.extend(self.annotated_class(callee).map(Callee::MethodOf));
        if self.is_configured_gate(call) {
            if self.is_from_act2fn(callee) {
                callees.push(Callee::SiluOfTransformers);
            } else {
                callees.extend([Callee::Silu, Callee::Gelu]);
            }
        }
        callees
    }

    /// Whether `call` is the `self.act(x)` of `self.act(x) * y`, where the source does not show
    /// which activation that is.
    pub fn is_configured_gate(&self, call: ValueId) -> bool {
        let Op::Call { callee, arguments } = self.op(call) else {
            return false;
        };
        let name = match self.op(*callee) {
            Op::Attribute(_, name) => name,
            Op::Parameter(position) => &self.function().parameters[*position].name,
            _ => return false,
        };
        let is_product =
            |&user: &ValueId| matches!(self.op(user), Op::Binary(BinaryOperator::Mul, ..));
        let is_method = |class| self.module.method(class, name).is_some();
        matches!(arguments[..], [(None, _)])
            && name
                .split('_')
                .any(|word| matches!(word, "act" | "activation"))
            && !matches!(self.kinds.of(*callee), Kind::Instance(_))
            && !self.function().class.is_some_and(is_method)
            && self.users(call).iter().any(is_product)
    }

    fn is_from_act2fn(&self, callee: ValueId) -> bool {
        self.definition(callee).is_some_and(|definition| {
            let Op::Index(table, _) = *definition.op() else {
                return false;
            };
            matches!(definition.flow.op(table), Op::Imported(name) | Op::Outer(name) if name.ends_with("ACT2FN"))
        })
    }

    /// The class of the file that `receiver` is annotated with, if `callee` is `receiver.method`.
    pub fn annotated_class(&self, callee: ValueId) -> Option<String> {
        let Op::Attribute(receiver, method) = self.op(callee) else {
            return None;
        };
        let Op::Parameter(position) = *self.op(*receiver) else {
            return None;
        };
        let annotation = self.function().parameters[position].annotation?;
        let name = self.text(annotation).trim_matches(['"', '\'']);
        let &[class] = self.module.classes_named(name) else {
            return None;
        };
        self.module.method(class, method)?;
        (self.module.meaning(self.flow.function, name) == Meaning::Class).then(|| name.to_owned())
    }

    /// The names of the functions that this file passes for `callee`, which is a parameter or an
    /// attribute that `__init__` sets to a parameter.
    pub fn passed_functions(&self, callee: ValueId) -> Vec<String> {
        let (id, op) = match self.definition(callee) {
            Some(definition) => (definition.flow.function, definition.op()),
            None => (self.flow.function, self.op(callee)),
        };
        let Op::Parameter(position) = *op else {
            return Vec::new();
        };
        let default = self.module.function(id).parameters[position]
            .default
            .as_ref();
        let default = default.filter(|default| default.dotted_path().is_some());
        self.arguments_for(id, position)
            .into_iter()
            .chain(default.map(|default| default.range))
            .map(|range| self.text(range))
            .filter(|name| self.names_a_function(name))
            .unique()
            .map(str::to_owned)
            .collect()
    }

    /// The global names that the file's calls of `function` pass for one of its parameters.
    fn arguments_for(&self, function: FunctionId, position: usize) -> Vec<TextRange> {
        let module = self.module;
        let function = module.function(function);
        let called = match function.class {
            Some(class) if function.name == "__init__" => &module.class(class).name,
            _ => &function.name,
        };
        let keyword = &function.parameters[position].name;
        let position = position.checked_sub(usize::from(function.has_self()));
        let callers = module
            .mentions(called)
            .filter(|mention| !function.header.contains(*mention))
            .map(|mention| module.function_at(mention))
            .unique();
        let mut arguments = Vec::new();
        for flow in callers.take(MAX_CALLERS).map(|id| Flow::new(module, id)) {
            for call in flow.ids() {
                if let Op::Call { callee, .. } = *flow.op(call)
                    && let Op::Outer(name) | Op::Attribute(_, name) = flow.op(callee)
                    && name == called
                    && let Some(argument) = flow.passed(call, keyword, position)
                    && let Op::Outer(_) | Op::Imported(_) = flow.op(argument)
                    && flow.value(argument).form == Form::Expression
                {
                    arguments.push(flow.value(argument).range);
                }
            }
        }
        arguments
    }

    /// Whether the dotted `name` is an import or a top-level function, inside this function.
    fn names_a_function(&self, name: &str) -> bool {
        let first = name.split('.').next().unwrap_or(name);
        let is_plain = name
            .chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == '.');
        is_plain
            && self.module.is_global(self.flow.function, first)
            && matches!(
                self.module.meaning(self.flow.function, first),
                Meaning::Function(_) | Meaning::Imported(_)
            )
    }
}
