//! Formats the engine's results as text, JSON, SARIF, Markdown and HTML.
//!
//! Scripts and editors are written against this crate's JSON structs. Add keys to those structs,
//! but never rename or remove a key.

pub mod check;
pub mod compare;
pub mod editor;
mod finding_json;
pub mod hotspots;
pub mod job;
mod memory;
pub mod notice;
pub mod onnx;
pub mod overview;
pub mod record;
pub mod rules;
pub mod sequences;
pub mod shapes;
mod site;
mod summary_json;
pub mod table;
pub mod tune;
pub mod verify;
mod words;

pub use hotfuse_diagnosis::describe_bytes as bytes;
pub use words::{abridged, counted, folded_line, printable, short_path};

/// Indented JSON that ends in a newline.
pub fn json_document(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string_pretty(value);
    json.expect("the reports have only strings as keys, so they always serialize") + "\n"
}

fn html_document(page: &impl askama::Template) -> String {
    page.render()
        .expect("the pages only format strings and numbers, which cannot fail")
        + "\n"
}
