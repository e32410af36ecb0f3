//! Stands in for `self` and for other objects: their tensors, layers and methods.

use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::{FunctionId, TextRange};
use itertools::Itertools;

use super::Inputs;
use super::guesses::guess;
use super::seen::{as_tensor, literal, seen};
use crate::function::{FunctionModel, lists};
use crate::trial::context::globals_in;
use crate::trial::references::{Reference, references, statement_text};

/// Those that are one operator, and have no setting that a profile leaves out.
const ACTIVATIONS: &str = "hardswish mish relu sigmoid silu tanh";

impl Inputs<'_> {
    /// Gives the stand-in for the object `owner` the attribute that `reference` reads.
    pub(super) fn attribute(
        &mut self,
        owner: ValueId,
        variable: &str,
        reference: &Reference<'_>,
    ) -> Result<(), String> {
        const HOLDER: &str = "make.holder()";
        let body = self.body;
        let mut target = variable.to_owned();
        let mut values = vec![owner];
        for (position, &name) in reference.path.iter().enumerate().skip(1) {
            if self
                .lines
                .entry(target.clone())
                .or_insert_with(|| HOLDER.to_owned())
                != HOLDER
                || name == "training"
            {
                return Ok(());
            }
            target = format!("{target}.{name}");
            let is_it = |&id: &ValueId| matches!(body.op(id), Op::Attribute(base, found) if found == name && values.contains(base));
            values = body.flow.ids().filter(is_it).collect();
            let tensors = values
                .iter()
                .flat_map(|&id| seen(body, id))
                .unique()
                .collect_vec();
            let is_of_self =
                position == 1 && *body.op(owner) == Op::Parameter(0) && body.function().has_self();
            let method = body
                .function()
                .class
                .filter(|_| is_of_self)
                .and_then(|class| body.module.method(class, name));
            let is_last = position + 1 == reference.path.len();
            if self.lines.contains_key(&target) {
                continue;
            } else if let Some(method) = method {
                return self.method(owner, variable, &target, method);
            } else if !tensors.is_empty() {
                self.tensor(&target, &tensors);
            } else if let Some(code) = self
                .by_definition(&values, &target)
                .or_else(|| seen_activation(body, &values))
            {
                self.lines.insert(target.clone(), code);
            } else if name.contains("drop") && !calls_of(body, &values).is_empty() {
                self.lines
                    .insert(target.clone(), "make.dropout()".to_owned());
            } else if is_last && reference.is_called {
                return Err(format!(
                    "`{target}` cannot be rebuilt from the source and the profile"
                ));
            } else if is_last {
                let code = guess(body, &values, &target)?;
                self.lines.insert(target.clone(), code);
            }
        }
        Ok(())
    }

    fn method(
        &mut self,
        owner: ValueId,
        variable: &str,
        target: &str,
        id: FunctionId,
    ) -> Result<(), String> {
        let module = self.body.module;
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
        self.lines.insert(target.to_owned(), code);
        self.methods.insert(
            target.to_owned(),
            statement_text(module, range).replacen(
                &format!("{}(", function.name),
                &format!("{name}("),
                1,
            ),
        );
        self.globals.extend(globals_in(module, range));
        let own_name = function
            .parameters
            .first()
            .filter(|_| function.has_self())
            .map(|first| first.name.as_str());
        let uses = references(&module.text()[range])
            .into_iter()
            .filter(|found| Some(found.path[0]) == own_name);
        uses.into_iter()
            .try_for_each(|reference| self.attribute(owner, variable, &reference))
    }

    /// From the one assignment to an attribute: a constant, or a layer of `torch.nn`.
    fn by_definition(&mut self, values: &[ValueId], target: &str) -> Option<String> {
        let body = self.body;
        let &id = values.first()?;
        let definition = body.definition(id)?;
        let seen_call = calls_of(body, values)
            .into_iter()
            .flat_map(|call| body.seen_calls(call))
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
                    return body
                        .constant(id)
                        .filter(|number| number.is_finite())
                        .map(|number| format!("{number:?}"));
                }
                self.globals.extend(globals_in(body.module, value.range));
                let code = format!("({})", body.text(value.range));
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
fn calls_of(body: &FunctionModel<'_>, values: &[ValueId]) -> Vec<ValueId> {
    let callee = |call: ValueId| match body.op(call) {
        Op::Call { callee, .. } => body.flow.value(call).layer.or(Some(*callee)),
        _ => body.flow.value(call).layer,
    };
    body.flow
        .ids()
        .filter(|&call| callee(call).is_some_and(|callee| values.contains(&callee)))
        .collect()
}

/// For an activation that a configuration chose, the function that the profile saw it run.
fn seen_activation(body: &FunctionModel<'_>, values: &[ValueId]) -> Option<String> {
    let operators = calls_of(body, values)
        .into_iter()
        .flat_map(|call| body.seen_operators(call));
    let name = operators
        .unique()
        .exactly_one()
        .ok()?
        .strip_prefix("aten::")?;
    lists(ACTIVATIONS, name).then(|| format!("make.nn.functional.{name}"))
}
