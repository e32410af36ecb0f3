//! The answers to requests and commands. Each converts between the protocol and the engine.

pub(crate) mod annotations;
pub(crate) mod code_action;
pub(crate) mod compare;
pub(crate) mod control;
pub(crate) mod experiment;
pub(crate) mod onnx;
pub(crate) mod views;
pub(crate) mod writing;

use std::sync::Arc;

use serde_json::Value;
use tower_lsp::jsonrpc::{Error, Result};

use crate::state::State;

/// The commands that have no row in [`crate::protocol`].
pub(crate) const UNTYPED: &[&str] = &[onnx::ITEMS, onnx::TUNE];

pub(crate) async fn untyped(state: &Arc<State>, name: &str, argument: &Value) -> Result<Value> {
    match name {
        onnx::ITEMS => onnx::items(state, argument).await,
        onnx::TUNE => onnx::tune(state, argument).await,
        _ => Err(Error::invalid_params(format!("unknown command `{name}`"))),
    }
}
