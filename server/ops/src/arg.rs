//! The parameters that occur in the signatures of operators.

use strum::{EnumString, IntoStaticStr};

/// A parameter of an operator. It parses from its keyword, and from the other keywords that torch
/// accepts for it, such as NumPy's `axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Arg {
    Approximate,
    Beta,
    Bias,
    Chunks,
    Condition,
    Correction,
    Diagonal,
    #[strum(to_string = "dim", serialize = "axis")]
    Dim,
    #[strum(to_string = "dim0")]
    Dim0,
    #[strum(to_string = "dim1")]
    Dim1,
    Dims,
    EndDim,
    Eps,
    Equation,
    Exponent,
    Index,
    Inplace,
    Input,
    K,
    #[strum(to_string = "keepdim", serialize = "keepdims")]
    Keepdim,
    Largest,
    Length,
    Mask,
    #[strum(to_string = "mat2")]
    Mat2,
    Max,
    MaxVal,
    Min,
    MinVal,
    NormalizedShape,
    NumClasses,
    NumGroups,
    Operands,
    Other,
    #[strum(to_string = "p", serialize = "ord")]
    P,
    Repeats,
    Shape,
    Sizes,
    Sorted,
    #[strum(to_string = "split_size", serialize = "split_size_or_sections")]
    SplitSize,
    Start,
    StartDim,
    Tensor,
    Tensors,
    Threshold,
    #[strum(to_string = "training", serialize = "train")]
    Training,
    Unbiased,
    Value,
    Weight,
}

impl Arg {
    pub fn keyword(self) -> &'static str {
        self.into()
    }
}
