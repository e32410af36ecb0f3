//! Operators and dtypes, and all that hotfuse knows of each.
//!
//! To teach hotfuse an operator, add one row to `table.rs`.

mod arg;
mod dtype;
mod facts;
pub mod formula;
mod fusion;
mod operation;
mod operator;
pub mod scalar;
mod table;

pub use arg::Arg;
pub use dtype::{DType, Element};
pub use facts::{ElementRule, Promotion, RankRule};
pub use fusion::Fusion;
pub use operation::{TensorOperation, is_spatial};
pub use operator::{
    OperatorSet, in_place_flag, is_numpy_method, is_query_method, is_tensor_method,
    may_write_arguments,
};
pub use table::Operator;
