//! Turns new code for a chain of operators into edits of the file.
//!
//! A rule describes the new code as a [`Code`](code::Code) tree. A [`Replacement`] prints that
//! tree, adds the imports that it needs, and removes the statements that only the old code read.
//! It can also put the new code under a guard. When in doubt it gives a [`Refusal`] instead.

pub(crate) mod blocks;
mod change;
pub(crate) mod code;
pub(crate) mod edits;
mod effects;
mod guard;
mod importer;
mod layout;
mod liveness;
mod printer;
mod replacement;
mod sentence;
mod spelling;
mod writer;

pub(crate) use self::change::{Change, Refusal};
pub(crate) use self::guard::Guard;
pub(crate) use self::importer::Importer;
pub(crate) use self::replacement::{Replacement, can_replace};
pub(crate) use self::sentence::describe;
pub(crate) use self::spelling::source_of;
