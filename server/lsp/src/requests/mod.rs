//! The answers to requests and commands. Each converts between the protocol and the engine.

pub(crate) mod annotations;
pub(crate) mod code_action;
pub(crate) mod compare;
pub(crate) mod control;
pub(crate) mod experiment;
pub(crate) mod onnx;
pub(crate) mod ticked;
pub(crate) mod tuning;
pub(crate) mod views;
pub(crate) mod writing;
