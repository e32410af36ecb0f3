//! A comparison as text, as JSON and as a page.

mod html;
mod json;
mod text;
mod words;

pub use self::html::html;
pub use self::json::{ComparisonDocument, json};
pub use self::text::text;
pub use self::words::{gate_failure, gate_undecided, warnings};
