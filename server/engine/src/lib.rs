//! The API that the command line and the language server share.
//!
//! The engine decides and ranks, and returns data. `hotfuse-report` puts that data into words.

pub mod check;
pub mod compare;
pub mod editor;
mod error;
pub mod hotspots;
pub mod job;
pub mod kernel;
mod notice;
pub mod onnx;
pub mod overview;
mod project_files;
pub mod record;
pub mod rules;
pub mod sequences;
pub mod shapes;
pub mod tune;
pub mod verify;

pub use error::Error;
pub use notice::{Notice, Observer};
pub use project_files::{PlacedProfile, ProjectFiles};
// The types that a front end needs in order to start a job.
pub use {
    hotfuse_attribution::Gauge,
    hotfuse_profile::Monitor,
    hotfuse_rules::{Kernels, Target},
    hotfuse_workspace::Settings,
};
