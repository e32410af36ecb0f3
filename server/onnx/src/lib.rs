//! ONNX models, the passes that tune them, and drawings of both. This crate knows nothing about
//! Python syntax or profiles.
//!
//! Load a [`Model`], and call [`Tuning::run`] to apply the [`PASSES`] that a [`Choice`] selects.
//! Then save the tuned model.

mod bodies;
mod change;
mod choice;
mod declare;
mod destination;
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
mod kernel_names;
mod knowledge_base;
mod limits;
mod model;
mod node;
mod op;
mod opset;
mod origin;
mod passes;
mod pipeline;
mod proto;
mod query;
mod stack;
mod tensor;
mod tuning;

pub use change::Change;
pub use choice::{Choice, Decision};
pub use draw::Sketch;
pub use error::Error;
pub use kernel_names::KernelNames;
pub use knowledge_base::KnowledgeBase;
pub use model::Model;
pub use origin::Origin;
pub use passes::{PASSES, Pass};
pub use pipeline::{Unwatched, Watcher};
pub use stack::StackFrame;
pub use tuning::{PassResult, Tuning};
