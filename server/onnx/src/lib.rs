//! ONNX models, the passes that tune them, and drawings of both. Nothing here knows Python syntax
//! or a profile.
//!
//! Load a [`Model`], let a [`Choice`] decide which of the [`PASSES`] run, [`Model::tune`] it, and
//! save it.

mod bodies;
mod change;
mod choice;
mod declare;
mod dim;
mod draw;
mod dtype;
mod edit;
mod error;
mod external;
mod fold;
mod graph;
mod header;
mod infer;
mod limits;
mod model;
mod node;
mod op;
mod opset;
mod origin;
mod passes;
mod proto;
mod query;
mod tensor;
mod tune;

pub use change::Change;
pub use choice::{Choice, Decision};
pub use draw::{Sketch, escaped};
pub use error::Error;
pub use header::Header;
pub use model::Model;
pub use origin::Origin;
pub use passes::{PASSES, Pass};
pub use tune::{Unwatched, Watcher};
