//! The results of `check`, in each of its formats.

mod github;
mod json;
mod sarif;
mod summary;
mod text;

pub use self::github::github;
pub use self::json::json;
pub use self::sarif::sarif;
pub use self::summary::summary;
pub use self::text::{diff, text};
