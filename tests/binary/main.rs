//! The binary, driven from outside. These need only Rust; the tests in `tests/python` need torch and editors.
#![allow(
    clippy::unwrap_used,
    reason = "a helper that fails should fail its test"
)]

mod advice;
mod alignment;
mod bad_input;
mod check;
mod choosing;
mod comparison;
mod custom_rules;
mod damaged_sources;
mod damaged_tables;
mod damaged_traces;
mod diagnosis;
mod experiment;
mod files;
mod fixing;
mod following;
mod hotspots;
mod index;
mod installed;
mod kernels;
mod limits;
mod matching;
mod memory;
mod notebooks;
mod panels;
mod project_model;
mod real_profiles;
mod reports;
mod results;
mod server;
mod server_cancelling;
mod server_notebooks;
mod server_profiles;
mod setup;
mod soak;
mod steps;
mod stored;
mod support;
mod thresholds;
mod totals;
mod views;
