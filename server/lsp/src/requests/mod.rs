//! One file for each request.

pub(crate) mod code_action;
pub(crate) mod code_lens;
pub(crate) mod command;
pub(crate) mod experiment;
pub(crate) mod hover;
pub(crate) mod inlay_hint;
pub(crate) mod onnx;
pub(crate) mod views;
