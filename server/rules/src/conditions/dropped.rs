//! What the old code reads or calls and the new code does not: constants, helpers and submodules.

use std::collections::BTreeSet;

use hotfuse_semantic::flow::{Inlinee, Op, ValueId};
use hotfuse_semantic::{Answer, Mode};
use itertools::Itertools;

use crate::function::FunctionModel;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dropped {
    /// An attribute of `self` whose value the rule relied on.
    Constant(String),
    Global(String),
    /// A top-level helper.
    Function(String),
    TorchFunction(&'static str),
    Method(String),
    /// A submodule that is no longer called. `attribute` is `None` for one that is made on the spot.
    Submodule {
        class: String,
        attribute: Option<String>,
    },
}

/// What replacing `chain` by code that names only the `kept` values leaves out.
pub(crate) fn dropped_by(
    model: &FunctionModel<'_>,
    chain: &[ValueId],
    kept: &[ValueId],
) -> Vec<Dropped> {
    let is_named = |id: ValueId| kept.iter().any(|&other| model.flow.same(id, other));
    // The tensors behind a named value are still computed.
    let behind: BTreeSet<_> = kept.iter().flat_map(|&id| model.ancestry(id)).collect();
    let is_kept =
        |id: ValueId| is_named(id) || behind.contains(&id) && !model.kinds.of(id).is_number();
    // An operand that the new code names in another place, such as `m` of `~m`, ends the search too.
    let mut lost = chain.to_vec();
    let mut next = 0;
    while let Some(&id) = lost.get(next) {
        let operands = model
            .op(id)
            .operands()
            .into_iter()
            .filter(|operand| !is_kept(*operand));
        let new = operands
            .filter(|operand| !lost.contains(operand))
            .collect_vec();
        lost.extend(new);
        next += 1;
    }
    let mut dropped = Vec::new();
    for &id in &lost {
        dropped.extend(of_value(model, id));
    }
    for call in &model.flow.inlined_calls {
        // A helper that returns its argument leaves no value of its own to be lost.
        if lost.contains(&call.result) || call.returns_its_input && is_named(call.result) {
            dropped.push(match &call.inlinee {
                Inlinee::Function(name) => Dropped::Function(name.clone()),
                Inlinee::Method(name) => Dropped::Method(name.clone()),
                Inlinee::Submodule { class, layer } => Dropped::Submodule {
                    class: class.clone(),
                    attribute: attribute_name(model, *layer),
                },
            });
        }
    }
    dropped.into_iter().unique().collect()
}

fn of_value(model: &FunctionModel<'_>, id: ValueId) -> Vec<Dropped> {
    let value = model.flow.value(id);
    let mut dropped: Vec<_> = value.globals.iter().cloned().map(Dropped::Global).collect();
    if let Op::Torch(operator, _) = value.op {
        dropped.push(Dropped::TorchFunction(operator.name()));
    }
    let callee = if let Op::Call { callee, .. } = value.op {
        Some(callee)
    } else {
        None
    };
    if let Some(layer) = value.layer.or(callee) {
        let made_here = model
            .flow
            .callee_path(layer)
            .and_then(|path| path.strip_prefix("torch.nn."));
        match (
            model.layer_class(layer).or(made_here),
            attribute_name(model, layer),
        ) {
            (Some(class), attribute) => dropped.push(Dropped::Submodule {
                class: class.to_owned(),
                attribute,
            }),
            // `self.act = F.silu`.
            (None, Some(name)) if value.layer.is_some() => dropped.push(Dropped::Constant(name)),
            (None, _) => {}
        }
    }
    if let Some((name, definition)) = attribute_name(model, id).zip(model.definition(id))
        && definition.layer_class().is_none()
    {
        dropped.push(Dropped::Constant(name));
        dropped.extend(
            definition
                .flow
                .value(definition.value)
                .globals
                .iter()
                .cloned()
                .map(Dropped::Global),
        );
    }
    dropped
}

/// `name`, for `self.name`.
fn attribute_name(model: &FunctionModel<'_>, id: ValueId) -> Option<String> {
    match model.op(id) {
        Op::Attribute(owner, name) if model.is_self(*owner) => Some(name.clone()),
        _ => None,
    }
}

impl Dropped {
    /// Whether the project makes it something else than this function's source shows.
    pub(super) fn changes(&self, model: &FunctionModel<'_>) -> Answer {
        let own_class = model.class_name().unwrap_or_default();
        match self {
            Self::Constant(name) => model.project.reassigns(own_class, name),
            Self::Global(name) | Self::Function(name) => model.project.replaces(name),
            Self::TorchFunction(name) => model.project.patches_torch(name),
            Self::Method(name) => model.project.overrides(own_class, name),
            Self::Submodule { class, attribute } => {
                let altered =
                    model
                        .project
                        .alters_layers(class, attribute.as_deref(), settings_of(class));
                let replaced = attribute
                    .as_ref()
                    .map_or(Answer::No, |name| model.project.reassigns(own_class, name));
                let gathered = if has_parameters(class) {
                    model.project.runs_in(Mode::Sharding)
                } else {
                    Answer::No
                };
                altered.max(replaced).max(gathered)
            }
        }
    }
}

/// The attributes of a class of `torch.nn` that a fix does not go on reading.
fn settings_of(class: &str) -> &'static [&'static str] {
    match class {
        "GELU" => &["approximate"],
        "LogSoftmax" | "Softmax" => &["dim"],
        "Softplus" => &["beta", "threshold"],
        "ReLU6" => &["inplace", "min_val", "max_val"],
        "BCELoss" | "CrossEntropyLoss" | "NLLLoss" => {
            &["ignore_index", "label_smoothing", "reduction", "weight"]
        }
        "GroupNorm" | "LayerNorm" => &["bias", "weight"],
        "RMSNorm" => &["eps", "normalized_shape", "weight"],
        _ => &["inplace"],
    }
}

fn has_parameters(class: &str) -> bool {
    class.ends_with("Norm")
}
