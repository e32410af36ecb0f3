//! Calls of submodules: with `self.act = nn.SiLU()` in `__init__`, `self.act(x)` is `F.silu(x)`.

use hotfuse_ops::{Arg, Operator};
use hotfuse_syntax::TextRange;

use super::build::Builder;
use super::calls::Arguments;
use super::inline::{Helper, Inlinee};
use super::{Definition, Op, ValueId, torch};

impl<'a> Builder<'a> {
    pub(super) fn layer_call(
        &mut self,
        layer: ValueId,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        if let Some(function) = self
            .flow
            .callee_path(layer)
            .and_then(|path| path.strip_prefix("torch.nn."))
            .and_then(Operator::of_activation_layer)
        {
            return self.unnamed_layer_call(layer, function, arguments, range);
        }
        let definition = self.definition(layer)?;
        if let function @ Op::Imported(_) = definition.op() {
            return self.call_through_layer(layer, function.clone(), arguments, range);
        }
        let [(None, input)] = arguments[..] else {
            return None;
        };
        let (function, settings) = self.layer_settings(layer, definition)?;
        let arguments = std::iter::once((None, input)).chain(settings).collect();
        let function = Op::Imported(format!("torch.{function}"));
        self.call_through_layer(layer, function, &arguments, range)
    }

    fn call_through_layer(
        &mut self,
        layer: ValueId,
        function: Op,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let value = self.torch_call(function, arguments, range)?;
        self.flow.values[value.0].layer = Some(layer);
        Some(value)
    }

    /// A call of a layer that is made on the spot: `nn.Softmax(dim=-1)(x)`.
    fn unnamed_layer_call(
        &mut self,
        layer: ValueId,
        function: Operator,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let mut all = arguments.clone();
        for (position, parameter) in function.parameters()[1..].iter().enumerate() {
            let keyword = parameter.keyword();
            if let Some(value) = self.flow.passed(layer, keyword, Some(position)) {
                all.push((Some(keyword.to_owned()), value));
            }
        }
        let function = Op::Imported(format!("torch.{function}"));
        self.call_through_layer(layer, function, &all, range)
    }

    /// The `forward` of a submodule whose class is in this file.
    pub(super) fn forward_of(&self, layer: ValueId) -> Option<Helper<'a>> {
        let module = self.module;
        let definition = self.definition(layer)?;
        let Op::Call { callee, .. } = definition.op() else {
            return None;
        };
        let Op::Outer(name) = definition.flow.op(*callee) else {
            return None;
        };
        let &[class] = module.classes_named(name) else {
            return None;
        };
        if !module.class(class).decorators.is_empty() {
            return None;
        }
        let function = module
            .method(class, "forward")
            .filter(|_| module.method(class, "__call__").is_none())?;
        let inlinee = Inlinee::Submodule {
            class: name.clone(),
            layer,
        };
        Some(Helper {
            module,
            function,
            receiver: Some(layer),
            inlinee,
        })
    }

    /// Whether calling `layer` changes nothing and draws no random numbers.
    pub(super) fn is_stateless_layer(&self, layer: ValueId) -> bool {
        self.definition(layer)
            .and_then(Definition::layer_class)
            .is_some_and(torch::is_stateless_layer)
    }

    fn definition(&self, layer: ValueId) -> Option<Definition<'a>> {
        self.flow
            .definition(self.module, self.outside?.changes, layer)
    }

    /// The operator that a layer of `torch.nn` calls, and the arguments that the layer adds to its
    /// input.
    fn layer_settings(
        &mut self,
        layer: ValueId,
        definition: Definition<'_>,
    ) -> Option<(Operator, Arguments)> {
        let Op::Call { arguments, .. } = definition.op() else {
            return None;
        };
        if arguments
            .iter()
            .any(|(_, value)| matches!(definition.flow.op(*value), Op::Starred(_)))
        {
            return None;
        }
        let passed = |name, position| {
            definition
                .flow
                .passed(definition.value, name, Some(position))
                .map(|value| definition.flow.op(value))
        };
        let flag = |name, position, default| match passed(name, position) {
            Some(Op::Bool(truth)) => Some(*truth),
            Some(_) => None,
            None => Some(default),
        };
        let attribute = |name: &'static str| (name, Op::Attribute(layer, name.to_owned()));
        let attributes = |names: &[(&'static str, bool)]| {
            names
                .iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(name, _)| attribute(name))
                .collect()
        };
        let (function, settings): (_, Vec<_>) = match definition.layer_class()? {
            "Dropout" => (
                Operator::Dropout,
                vec![
                    attribute("p"),
                    attribute("training"),
                    ("inplace", Op::Bool(flag("inplace", 1, false)?)),
                ],
            ),
            "GroupNorm" => {
                let is_affine = flag("affine", 3, true)?;
                let has_bias = is_affine && flag("bias", 6, true)?;
                (
                    Operator::GroupNorm,
                    attributes(&[
                        ("num_groups", true),
                        ("weight", is_affine),
                        ("bias", has_bias),
                        ("eps", true),
                    ]),
                )
            }
            "LayerNorm" => {
                let is_affine = flag("elementwise_affine", 2, true)?;
                let has_bias = is_affine && flag("bias", 3, true)?;
                (
                    Operator::LayerNorm,
                    attributes(&[
                        ("normalized_shape", true),
                        ("weight", is_affine),
                        ("bias", has_bias),
                        ("eps", true),
                    ]),
                )
            }
            "RMSNorm" => {
                let has_eps = passed("eps", 1).is_some_and(|eps| *eps != Op::None);
                (
                    Operator::RmsNorm,
                    attributes(&[
                        ("normalized_shape", true),
                        ("weight", flag("elementwise_affine", 2, true)?),
                        ("eps", has_eps),
                    ]),
                )
            }
            class => {
                let function = Operator::of_activation_layer(class)?;
                let keywords = function.parameters()[1..].iter().copied().map(Arg::keyword);
                let setting =
                    |(position, name): (usize, &'static str)| match passed(name, position)? {
                        literal @ (Op::Int(_) | Op::Float(_) | Op::Bool(_) | Op::Str(_)) => {
                            Some((name, literal.clone()))
                        }
                        _ => Some(attribute(name)),
                    };
                (function, keywords.enumerate().filter_map(setting).collect())
            }
        };
        Some((
            function,
            settings
                .into_iter()
                .map(|(name, op)| (Some(name.to_owned()), self.implied(op)))
                .collect(),
        ))
    }
}
