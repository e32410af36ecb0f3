//! The operators that a compiler can fuse with their neighbours into one kernel.

use crate::{Operator, TensorOperation};

/// The part that an operator plays in a fused kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fusion {
    /// Each element of the result comes from one element of each input, after broadcasting.
    Pointwise,
    /// The operator combines elements along some axes, as a mean or a softmax does.
    Reduction,
    /// The result holds its inputs side by side.
    Join,
    /// The operator only changes how the input is indexed.
    View,
}

impl Operator {
    /// `None` for an operator that stays a kernel of its own, draws random numbers, or gives a
    /// shape that depends on the data.
    pub fn fusion(self) -> Option<Fusion> {
        use Operator::*;

        Some(match self {
            _ if self.operation() == Some(TensorOperation::Elementwise) => Fusion::Pointwise,
            Celu | Erfc | Logsigmoid | Ndtr | Softsign => Fusion::Pointwise,
            Amax | Amin | Logsumexp | Mean | Norm | Std | StdMean | Sum | Var | VarMean => {
                Fusion::Reduction
            }
            LayerNorm | LogSoftmax | Normalize | RmsNorm | Softmax => Fusion::Reduction,
            Cat | Stack => Fusion::Join,
            Chunk | Narrow | Split | Unbind => Fusion::View,
            Contiguous | Detach | Expand | ExpandAs | Permute | Transpose => Fusion::View,
            Flatten | Reshape | ReshapeAs | Squeeze | Unflatten | Unsqueeze | View | ViewAs => {
                Fusion::View
            }
            _ => return None,
        })
    }
}
