//! Calls of submodules: with `self.act = nn.SiLU()` in `__init__`, `self.act(x)` is `F.silu(x)`.

use super::build::Builder;
use super::calls::Arguments;
use super::inline::{Helper, Inlinee};
use super::{Definition, Op, ValueId, torch};
use hotfuse_syntax::TextRange;

/// Each class of `torch.nn`, its function, and its constructor's parameters, which that function takes too.
const ACTIVATIONS: &[(&str, &str, &[&str])] = &[
    ("GELU", "gelu", &["approximate"]),
    ("Hardsigmoid", "hardsigmoid", &["inplace"]),
    ("Hardswish", "hardswish", &["inplace"]),
    ("LogSoftmax", "log_softmax", &["dim"]),
    ("Mish", "mish", &["inplace"]),
    ("ReLU", "relu", &["inplace"]),
    ("ReLU6", "relu6", &["inplace"]),
    ("SiLU", "silu", &["inplace"]),
    ("Sigmoid", "sigmoid", &[]),
    ("Softmax", "softmax", &["dim"]),
    ("Softplus", "softplus", &["beta", "threshold"]),
    ("Tanh", "tanh", &[]),
];

fn activation(class: &str) -> Option<(&'static str, &'static [&'static str])> {
    ACTIVATIONS
        .iter()
        .find(|(known, ..)| *known == class)
        .map(|&(_, function, parameters)| (function, parameters))
}

/// Whether making a layer of this class of `torch.nn` draws no random numbers.
pub(super) fn is_made_purely(class: &str) -> bool {
    activation(class).is_some() || torch::lists("Dropout GroupNorm LayerNorm RMSNorm", class)
}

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
            .and_then(activation)
        {
            return self.unnamed_layer_call(layer, function, arguments, range);
        }
        let definition = self.definition(layer)?;
        if let function @ Op::Imported(_) = definition.op() {
            let value = self.torch_call(function.clone(), arguments, range)?;
            self.flow.values[value.0].layer = Some(layer);
            return Some(value);
        }
        let [(None, input)] = arguments[..] else {
            return None;
        };
        let (function, settings) = self.layer_settings(layer, definition)?;
        let arguments = std::iter::once((None, input)).chain(settings).collect();
        let value =
            self.torch_call(Op::Imported(format!("torch.{function}")), &arguments, range)?;
        self.flow.values[value.0].layer = Some(layer);
        Some(value)
    }

    /// `nn.Softmax(dim=-1)(x)`.
    fn unnamed_layer_call(
        &mut self,
        layer: ValueId,
        (function, parameters): (&str, &[&str]),
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        let setting = |(position, name): (usize, &&str)| {
            Some((
                Some((*name).to_owned()),
                self.flow.passed(layer, name, Some(position))?,
            ))
        };
        let all = arguments
            .iter()
            .cloned()
            .chain(parameters.iter().enumerate().filter_map(setting))
            .collect();
        let value = self.torch_call(Op::Imported(format!("torch.{function}")), &all, range)?;
        self.flow.values[value.0].layer = Some(layer);
        Some(value)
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
        let mut named = module.classes().filter(|(_, class)| class.name == *name);
        let (class, _) = named
            .next()
            .filter(|(_, class)| class.decorators.is_empty() && named.next().is_none())?;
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

    /// Whether calling it changes nothing and draws no random numbers.
    pub(super) fn is_stateless_layer(&self, layer: ValueId) -> bool {
        self.definition(layer)
            .and_then(Definition::layer_class)
            .is_some_and(|class| {
                torch::lists(
                    "Conv1d Conv2d Conv3d GroupNorm Identity LayerNorm Linear RMSNorm",
                    class,
                )
            })
    }

    fn definition(&self, layer: ValueId) -> Option<Definition<'a>> {
        self.flow
            .definition(self.module, self.outside?.changes, layer)
    }

    fn layer_settings(
        &mut self,
        layer: ValueId,
        definition: Definition<'_>,
    ) -> Option<(&'static str, Arguments)> {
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
                "dropout",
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
                    "group_norm",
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
                    "layer_norm",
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
                    "rms_norm",
                    attributes(&[
                        ("normalized_shape", true),
                        ("weight", flag("elementwise_affine", 2, true)?),
                        ("eps", has_eps),
                    ]),
                )
            }
            class => {
                let (function, parameters) = activation(class)?;
                let setting =
                    |(position, name): (usize, &&'static str)| match passed(name, position)? {
                        literal @ (Op::Int(_) | Op::Float(_) | Op::Bool(_) | Op::Str(_)) => {
                            Some((*name, literal.clone()))
                        }
                        _ => Some(attribute(name)),
                    };
                (
                    function,
                    parameters.iter().enumerate().filter_map(setting).collect(),
                )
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
