//! The ways to write a linear projection.

use hotfuse_profile::Argument;
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;

use crate::function::FunctionModel;
use crate::patterns::transposition::transposition;

/// With fewer classes, the logits are hardly larger than the other activations.
const MIN_CLASSES: i64 = 1024;

/// The names under which models keep their last layer.
const HEADS: [&str; 8] = [
    "head",
    "lm_head",
    "embed_out",
    "output",
    "output_layer",
    "output_projection",
    "proj_out",
    "unembed",
];

/// A name that holds one of these words shows that a layer has an output for each word.
const VOCABULARY: [&str; 6] = ["lm_head", "ntok", "n_tok", "num_tok", "vocab", "wte"];

/// A name that holds one of these words shows that a layer has few outputs.
const CLASSIFIER: [&str; 3] = ["classifier", "num_classes", "num_labels"];

pub(super) struct Projection {
    pub(super) id: ValueId,
    pub(super) spelling: Spelling,
}

#[derive(Clone, Copy)]
pub(super) enum Spelling {
    /// `layer(hidden)`.
    Layer(ValueId),
    /// `F.linear(hidden, ..)`.
    Function,
    /// `hidden @ weight.T`.
    Product { hidden: ValueId, weight: ValueId },
}

#[derive(Clone, Copy)]
struct Size {
    n_classes: i64,
    width: i64,
}

impl Projection {
    pub(super) fn at(model: &FunctionModel<'_>, id: ValueId) -> Option<Self> {
        let value = model.flow.value(id);
        if value.form != Form::Expression || value.layer.is_some() {
            return None;
        }
        let spelling = match *model.op(id) {
            Op::Binary(BinaryOperator::MatMul, hidden, transposed) => {
                let (weight, Some(2)) = transposition(model, transposed)? else {
                    return None;
                };
                if !value.range.contains(model.range(transposed)) {
                    return None;
                }
                Spelling::Product { hidden, weight }
            }
            Op::Call {
                callee,
                ref arguments,
            } => {
                let is_spread =
                    |&(_, value): &(_, ValueId)| matches!(model.op(value), Op::Starred(_));
                if arguments.first()?.0.is_some() || arguments.iter().any(is_spread) {
                    return None;
                } else if model.flow.callee_path(id) == Some("torch.nn.functional.linear") {
                    Spelling::Function
                } else if arguments.len() == 1 && may_be_linear(model, id, callee) {
                    Spelling::Layer(callee)
                } else {
                    return None;
                }
            }
            _ => return None,
        };
        Some(Self { id, spelling })
    }

    /// The size of the weight that the profile saw most often.
    fn seen_size(&self, model: &FunctionModel<'_>) -> Option<Size> {
        let Argument::Tensor(weight) = model.seen_calls(self.id).first()?.get(1)? else {
            return None;
        };
        match (self.spelling, &weight.shape[..]) {
            (Spelling::Product { .. }, &[width, n_classes]) | (_, &[n_classes, width]) => {
                Some(Size { n_classes, width })
            }
            _ => None,
        }
    }

    /// Whether the names or the sizes tell a language model's head from the last layer of a block.
    pub(super) fn is_to_a_vocabulary(&self, model: &FunctionModel<'_>) -> bool {
        let is_wide = |size: Size| size.n_classes >= MIN_CLASSES.max(size.width.saturating_mul(9));
        self.mentions(model, &VOCABULARY) || self.seen_size(model).is_some_and(is_wide)
    }

    /// Whether there may be enough classes to gain from. A selected rule skips only classifiers.
    pub(super) fn may_be_large(&self, model: &FunctionModel<'_>, is_selected: bool) -> bool {
        match self.seen_size(model) {
            Some(size) if size.n_classes >= MIN_CLASSES => true,
            Some(_) if !is_selected => false,
            _ => !self.mentions(model, &CLASSIFIER),
        }
    }

    /// Whether one of `words` is in the projection, or in the number of outputs of its layer.
    fn mentions(&self, model: &FunctionModel<'_>, words: &[&str]) -> bool {
        let n_outputs = match self.spelling {
            Spelling::Layer(layer) => model.definition(layer).and_then(|made| {
                let call = made.flow.value(made.value).range;
                model.module.arguments(call).get(1).copied()
            }),
            Spelling::Function | Spelling::Product { .. } => None,
        };
        n_outputs
            .into_iter()
            .chain([model.range(self.id)])
            .map(|range| model.text(range).to_lowercase())
            .any(|text| words.iter().any(|word| text.contains(word)))
    }
}

/// Whether `layer` seems to be an `nn.Linear`. The new code tests that, so a guess is enough.
fn may_be_linear(model: &FunctionModel<'_>, call: ValueId, layer: ValueId) -> bool {
    let Op::Attribute(_, name) = model.op(layer) else {
        return false;
    };
    match (model.seen_operators(call), model.definition(layer)) {
        (_, Some(definition)) if matches!(definition.op(), Op::Call { .. }) => {
            definition.layer_class() == Some("Linear")
        }
        ([], _) => HEADS.contains(&name.as_str()),
        (seen, _) => seen == ["aten::linear"],
    }
}
