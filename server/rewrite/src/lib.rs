//! Turns new code for a chain of operators into edits of the file.
//!
//! A rule describes the new code as a [`Code`](code::Code) tree. A [`Replacement`] prints that
//! tree, adds the imports that it needs, and removes the statements that only the old code read.
//! It can also put the new code under a guard. When in doubt it gives a [`Refusal`] instead.

pub mod blocks;
mod change;
pub mod code;
mod definitions;
mod detour;
pub mod edits;
mod effects;
pub mod extraction;
mod guard;
mod importer;
mod layout;
mod liveness;
mod naming;
mod printer;
mod replacement;
mod sentence;
mod spelling;
mod writer;

pub use crate::change::{Change, ChangeSet, Refusal};
pub use crate::definitions::Definer;
pub use crate::detour::PathTests;
pub use crate::guard::Guard;
pub use crate::importer::Importer;
pub use crate::replacement::{Replacement, can_replace};
pub use crate::sentence::describe;
pub use crate::spelling::source_of;
