//! What the old code reads or calls and the new code does not: constants, helpers and submodules.

use foldhash::HashMap;
use hotfuse_semantic::flow::{InlinedCall, Inlinee, Op, ValueId};
use hotfuse_semantic::{Answer, Mode};
use itertools::Itertools;

use crate::function::FunctionModel;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Dropped {
    /// An attribute of `self` whose value the rule relied on.
    Constant(String),
    /// A global whose value the rule relied on.
    Global(String),
    /// A top-level helper function.
    Function(String),
    /// A function of torch, which a project may patch.
    TorchFunction(&'static str),
    /// A helper method, which a subclass may override.
    Method(String),
    /// A submodule that is no longer called. `attribute` is `None` if the code constructs the
    /// submodule in the place where it calls the submodule.
    Submodule {
        class: String,
        attribute: Option<String>,
    },
}

/// The constants, helpers and submodules that are no longer used once `chain` is replaced by code
/// that names only the `kept` values.
pub(crate) fn dropped_by(
    model: &FunctionModel<'_>,
    chain: &[ValueId],
    kept: &[ValueId],
) -> Vec<Dropped> {
    let lost = lost_values(model, chain, kept);
    let mut dropped = Vec::new();
    for &id in &lost {
        dropped.extend(dropped_with(model, id));
    }
    for call in lost_calls(model, &lost, kept) {
        dropped.push(match &call.inlinee {
            Inlinee::Function(name) => Dropped::Function(name.clone()),
            Inlinee::Method(name) => Dropped::Method(name.clone()),
            Inlinee::Submodule { class, layer } => Dropped::Submodule {
                class: class.clone(),
                attribute: attribute_name(model, *layer),
            },
        });
    }
    dropped.into_iter().unique().collect()
}

/// `chain`, and every value that it is computed from and that the new code no longer needs.
fn lost_values(model: &FunctionModel<'_>, chain: &[ValueId], kept: &[ValueId]) -> Vec<ValueId> {
    // The new code still computes whatever a kept value depends on, so those values are not lost.
    // Numbers are the exception: the chain may use the same number elsewhere, where the rule relied
    // on its value and the new code no longer reads it.
    let is_kept = |id: ValueId| {
        kept.iter().any(|&other| model.flow.same(id, other))
            || !model.kinds.of(id).is_number()
                && kept.iter().any(|&other| model.depends_on(other, id))
    };
    let mut lost = chain.to_vec();
    let mut next = 0;
    while let Some(&id) = lost.get(next) {
        for operand in model.op(id).operands() {
            if !lost.contains(&operand) && !is_kept(operand) {
                lost.push(operand);
            }
        }
        next += 1;
    }
    lost
}

/// The inlined calls of helpers that the new code no longer makes, in evaluation order.
fn lost_calls<'a>(
    model: &FunctionModel<'a>,
    lost: &[ValueId],
    kept: &[ValueId],
) -> Vec<&'a InlinedCall> {
    /// Positions in the flow's list of inlined calls.
    struct CallsByResult(HashMap<ValueId, Vec<usize>>);

    let calls = &model.flow.inlined_calls;
    if calls.is_empty() {
        return Vec::new();
    }
    let CallsByResult(by_result) = model.memoised(|| {
        let mut by_result: HashMap<_, Vec<_>> = HashMap::default();
        for (position, call) in calls.iter().enumerate() {
            by_result.entry(call.result).or_default().push(position);
        }
        CallsByResult(by_result)
    });
    let giving = |result: &ValueId| by_result.get(result).into_iter().flatten().copied();
    // If a helper returns its argument unchanged, the new code can keep that value and still drop
    // the call. `lost` does not reveal such calls, so we look for them among the kept values.
    let passed_through = kept
        .iter()
        .flat_map(|&id| model.flow.copies(id))
        .flat_map(giving)
        .filter(|&position| calls[position].returns_its_input);
    lost.iter()
        .flat_map(giving)
        .chain(passed_through)
        .sorted()
        .map(|position| &calls[position])
        .collect()
}

/// The globals, the function, the submodule and the attribute that the lost value `id` relied on.
fn dropped_with(model: &FunctionModel<'_>, id: ValueId) -> Vec<Dropped> {
    let value = model.flow.value(id);
    let mut dropped: Vec<_> = value.globals.iter().cloned().map(Dropped::Global).collect();
    if let Op::Torch(operator, _) = value.op {
        dropped.push(Dropped::TorchFunction(operator.name()));
    }
    dropped.extend(dropped_layer(model, id));
    if let Some(name) = attribute_name(model, id)
        && let Some(definition) = model.definition(id)
        && definition.layer_class().is_none()
    {
        dropped.push(Dropped::Constant(name));
        let assigned = definition.flow.value(definition.value);
        dropped.extend(assigned.globals.iter().cloned().map(Dropped::Global));
    }
    dropped
}

/// The submodule, or the attribute that holds a function, which `call` calls.
fn dropped_layer(model: &FunctionModel<'_>, call: ValueId) -> Option<Dropped> {
    let value = model.flow.value(call);
    let layer = match value.op {
        Op::Call { callee, .. } => value.layer.unwrap_or(callee),
        _ => value.layer?,
    };
    let made_here = model
        .flow
        .callee_path(layer)
        .and_then(|path| path.strip_prefix("torch.nn."));
    let attribute = attribute_name(model, layer);
    match model.layer_class(layer).or(made_here) {
        Some(class) => Some(Dropped::Submodule {
            class: class.to_owned(),
            attribute,
        }),
        // The attribute holds a function, as after `self.act = F.silu`.
        None if value.layer.is_some() => attribute.map(Dropped::Constant),
        None => None,
    }
}

/// Returns `name` if `id` is `self.name`.
fn attribute_name(model: &FunctionModel<'_>, id: ValueId) -> Option<String> {
    match model.op(id) {
        Op::Attribute(owner, name) if model.is_self(*owner) => Some(name.clone()),
        _ => None,
    }
}

impl Dropped {
    /// Whether other code in the project changes this constant, helper or submodule, such as by
    /// reassigning, patching or overriding it. The fix would bypass that change.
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
                // FSDP gathers a sharded parameter in a hook of its module, which the fix would
                // bypass.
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

/// The attributes of the `torch.nn` class `class` that the old code reads at run time and the new
/// code does not. The new code would miss a later assignment to one of them.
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
