//! A model of a whole project: what its files import, store, hook and call, and the modes that they
//! run in.
//!
//! Each file is reduced to a [`Summary`], which knows nothing of other files. A [`ProjectModel`]
//! joins the summaries, and a [`ProjectView`] answers one file's questions about the rest. This
//! crate reads no files itself.

pub mod flow;
pub mod function;
mod link;
mod mode;
mod model;
pub mod region;
mod summary;
mod truth;
mod view;

pub use link::Use;
pub use mode::Mode;
pub use model::{Extent, Origin, ProjectFile, ProjectModel};
pub use summary::Summary;
pub use summary::tensor_api::is_whole_dtype;
pub use truth::Truth;
pub use view::{Answer, Location, ProjectView, Transcript};
