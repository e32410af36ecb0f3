//! Stands in for `self` and for other objects: their tensors, layers and methods.

use hotfuse_rules::FunctionModel;
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::{FunctionId, TextRange};
use itertools::Itertools;

use super::Inputs;
use super::guesses::guess;
use super::input::{Input, InputKind};
use super::seen::{as_tensor, literal, seen};
use crate::context::globals_in;
use crate::indentation::statement_text;
use crate::references::Reference;

/// The activations that are one operator, and have no setting that a profile leaves out.
const ACTIVATIONS: [&str; 6] = ["hardswish", "mish", "relu", "sigmoid", "silu", "tanh"];

impl Inputs<'_> {
    /// Gives the stand-in for the object `owner` the attribute that `reference` reads.
    pub(super) fn attribute(
        &mut self,
        owner: ValueId,
        variable: &str,
        reference: &Reference,
    ) -> Result<(), String> {
        let model = self.model;
        let mut target = variable.to_owned();
        let mut values = vec![owner];
        for (position, name) in reference.attributes.iter().enumerate() {
            let parent = self
                .lines
                .entry(target.clone())
                .or_insert_with(Input::holder);
            // A real object has its attributes already, and every stand-in object (a holder) has
            // `training`.
            if parent.kind != InputKind::Holder || name == "training" {
                return Ok(());
            }
            target = format!("{target}.{name}");
            let reads_it = |&id: &ValueId| match model.op(id) {
                Op::Attribute(base, found) => found == name && values.contains(base),
                _ => false,
            };
            values = model.flow.ids().filter(reads_it).collect();
            let tensors = values
                .iter()
                .flat_map(|&id| seen(model, id))
                .unique()
                .collect_vec();
            let is_of_self = position == 0
                && *model.op(owner) == Op::Parameter(0)
                && model.function().has_self();
            let method = model
                .function()
                .class
                .filter(|_| is_of_self)
                .and_then(|class| model.module.method(class, name));
            let is_last = position + 1 == reference.attributes.len();
            if self.lines.contains_key(&target) {
                continue;
            } else if let Some(method) = method {
                return self.method(owner, variable, &target, method);
            } else if !tensors.is_empty() {
                self.tensor(&target, &tensors);
            } else if let Some(code) = self
                .by_definition(&values, &target)
                .or_else(|| seen_activation(model, &values))
            {
                self.lines.insert(target.clone(), Input::derived(code));
            } else if name.contains("drop") && !calls_of(model, &values).is_empty() {
                self.lines
                    .insert(target.clone(), Input::derived("make.dropout()"));
            } else if is_last && reference.is_called {
                return Err(format!(
                    "`{target}` cannot be rebuilt from the source and the profile"
                ));
            } else if is_last {
                let code = guess(model, &values, &target)?;
                self.lines.insert(target.clone(), code);
            }
        }
        Ok(())
    }

    /// Copies the method `id` of `self` into the trial, with the attributes that it reads in turn.
    fn method(
        &mut self,
        owner: ValueId,
        variable: &str,
        target: &str,
        id: FunctionId,
    ) -> Result<(), String> {
        let module = self.model.module;
        let function = module.function(id);
        let range = TextRange::new(function.header.start, function.range.end);
        let name = format!("method_{}", function.name);
        let code = match function
            .decorators
            .iter()
            .filter_map(|decorator| decorator.last_name())
            .next()
        {
            None => format!("make.method({name}, {variable})"),
            Some("staticmethod") => name.clone(),
            Some(other) => return Err(format!("`{target}` is decorated with `{other}`")),
        };
        self.lines.insert(target.to_owned(), Input::derived(code));
        self.methods.insert(
            target.to_owned(),
            statement_text(module, range).replacen(
                &format!("{}(", function.name),
                &format!("{name}("),
                1,
            ),
        );
        self.globals
            .extend(globals_in(module, self.references, range));
        let own_name = function
            .parameters
            .first()
            .filter(|_| function.has_self())
            .map(|first| first.name.as_str());
        for reference in self.references.within(range) {
            if Some(reference.name.as_str()) == own_name {
                self.attribute(owner, variable, reference)?;
            }
        }
        Ok(())
    }

    /// Rebuilds a constant or a layer of `torch.nn` from the only assignment to its attribute.
    fn by_definition(&mut self, values: &[ValueId], target: &str) -> Option<String> {
        let model = self.model;
        let &id = values.first()?;
        let definition = model.definition(id)?;
        let seen_call = calls_of(model, values)
            .into_iter()
            .flat_map(|call| model.seen_calls(call))
            .next();
        let weights = seen_call
            .unwrap_or_default()
            .iter()
            .filter_map(as_tensor)
            .skip(1)
            .collect_vec();
        let dtype = weights
            .first()
            .map_or(String::new(), |weight| format!(", \"{}\"", weight.dtype));
        let value = definition.flow.value(definition.value);
        let argument = |keyword, position| {
            let passed = definition
                .flow
                .passed(definition.value, keyword, Some(position))?;
            Some(definition.flow.number(passed).map_or_else(
                || format!("make.number(\"{target}.{keyword}\")"),
                |number| number.to_string(),
            ))
        };
        let eps = |position| {
            argument("eps", position)
                .map(|eps| format!(", eps={eps}"))
                .unwrap_or_default()
        };
        let has_bias = if weights.len() > 1 { "True" } else { "False" };
        let layer = match (
            definition.layer_class(),
            weights.first().map(|weight| &weight.shape[..]),
        ) {
            (Some("Linear"), Some([n_out, n_in])) => {
                format!("Linear({n_in}, {n_out}, bias={has_bias})")
            }
            (Some("LayerNorm"), Some(shape)) => {
                format!("LayerNorm({shape:?}{}, bias={has_bias})", eps(1))
            }
            (Some("RMSNorm"), Some(shape)) => format!("RMSNorm({shape:?}{})", eps(1)),
            (Some("GroupNorm"), Some([n_channels])) => {
                let n_groups = seen_call?
                    .get(1)
                    .and_then(literal)
                    .or_else(|| argument("num_groups", 0))?;
                format!("GroupNorm({n_groups}, {n_channels}{})", eps(2))
            }
            (Some("Dropout"), _) => return Some("make.dropout()".to_owned()),
            (class, _) => {
                let is_local = definition
                    .flow
                    .reads
                    .iter()
                    .any(|read| value.range.contains(read.range));
                if value.form != Form::Expression || is_local || class == Some("Parameter") {
                    return model
                        .constant(id)
                        .filter(|number| number.is_finite())
                        .map(|number| format!("{number:?}"));
                }
                self.globals
                    .extend(globals_in(model.module, self.references, value.range));
                let code = format!("({})", model.text(value.range));
                let is_call = matches!(value.op, Op::Call { .. });
                return Some(if is_call {
                    format!("make.layer({target:?}, {code})")
                } else {
                    code
                });
            }
        };
        Some(format!("make.layer({target:?}, make.nn.{layer}{dtype})"))
    }
}

/// The calls of these attributes.
fn calls_of(model: &FunctionModel<'_>, values: &[ValueId]) -> Vec<ValueId> {
    let callee = |call: ValueId| match model.op(call) {
        Op::Call { callee, .. } => model.flow.value(call).layer.or(Some(*callee)),
        _ => model.flow.value(call).layer,
    };
    model
        .flow
        .ids()
        .filter(|&call| callee(call).is_some_and(|callee| values.contains(&callee)))
        .collect()
}

/// The function that the profile saw running, for an activation that a configuration chose.
fn seen_activation(model: &FunctionModel<'_>, values: &[ValueId]) -> Option<String> {
    let operators = calls_of(model, values)
        .into_iter()
        .flat_map(|call| model.seen_operators(call));
    let name = operators
        .unique()
        .exactly_one()
        .ok()?
        .strip_prefix("aten::")?;
    ACTIVATIONS
        .contains(&name)
        .then(|| format!("make.nn.functional.{name}"))
}
