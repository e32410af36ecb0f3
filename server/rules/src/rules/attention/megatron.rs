//! Megatron's softmax layer, which many projects copy. It scales, masks and normalises scores.

use hotfuse_rewrite::code::{Build, Code};
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use hotfuse_syntax::ast::Comparison::{Is, IsNot};

use crate::function::FunctionModel;

/// A call of a `FusedScaleMaskSoftmax`, which is known only by the name of its class.
#[derive(Clone, Copy)]
pub(super) struct SoftmaxLayer {
    pub(super) layer: ValueId,
    pub(super) scores: ValueId,
    pub(super) mask: ValueId,
    /// A term of the softmax's denominator, which later versions take.
    offset: Option<ValueId>,
}

impl SoftmaxLayer {
    pub(super) fn called_by(model: &FunctionModel<'_>, call: ValueId) -> Option<Self> {
        let Op::Call { callee, arguments } = model.op(call) else {
            return None;
        };
        let (scores, mask, offset) = match arguments[..] {
            [(None, scores), (None, mask)] => (scores, mask, None),
            [(None, scores), (None, mask), (None, offset)] => (scores, mask, Some(offset)),
            _ => return None,
        };
        let is_layer = matches!(model.kinds.of(*callee), Kind::Instance(class) if class == "FusedScaleMaskSoftmax");
        is_layer.then_some(Self {
            layer: *callee,
            scores,
            mask,
            offset,
        })
    }

    /// The factor that the layer applies.
    pub(super) fn scale(self) -> Code {
        Code::Or(vec![self.layer.attribute("scale"), Code::Float(1.0)])
    }

    /// What must be true for the layer to be a plain masked softmax. Without a mask, it may make
    /// a causal one.
    pub(super) fn tests(self) -> Vec<Code> {
        let has_no_offset = self.offset.map(|offset| offset.compare(Is, Code::None));
        let has_mask = self.mask.compare(IsNot, Code::None);
        std::iter::once(has_mask).chain(has_no_offset).collect()
    }
}
