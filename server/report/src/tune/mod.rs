//! The reports of `hotfuse tune`.

mod html;
mod json;
mod text;
mod words;

pub use self::html::html;
pub use self::json::{CandidateJson, FiguresJson, TuningJson};
pub use self::text::text;
pub use self::words::{announcement, conclusion, progress, verdict};
